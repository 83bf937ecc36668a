//! Bounds on how deep a template's expressions and values can get, checked before the engine sees it.
//!
//! The engine parses, compiles and drops them by recursion, and a stack overflow ends the process. Fuel does not help.

use std::collections::HashMap;

use minijinja::machinery::{Token, tokenize};

/// The most tokens that one value may be built from, not counting those side by side in a list or a call.
const MAX_DEPTH: usize = 1000;
/// The engine joins lists lazily up to 32 deep, and then copies them whatever their size.
const MAX_JOINS: usize = 30;
const MAX_ELIFS: usize = 500;

#[derive(Clone, Copy, Default)]
struct Depth {
    tokens: usize,
    /// The uses of `+` and `chain`.
    joins: usize,
}

impl Depth {
    fn max(self, other: Self) -> Self {
        Self { tokens: self.tokens.max(other.tokens), joins: self.joins.max(other.joins) }
    }
}

/// The line of the first tag that is past a bound, and why. A syntax error is left to the engine.
pub(super) fn check(source: &str) -> Result<(), (usize, String)> {
    let (mut variables, mut tag, mut elifs) = (HashMap::<&str, Depth>::new(), Vec::new(), 0);
    let mut tokens = tokenize(source, false, Default::default()).map_while(Result::ok).peekable();
    while let Some((token, span)) = tokens.next() {
        match token {
            Token::TemplateData(_) | Token::VariableStart | Token::BlockStart => continue,
            Token::VariableEnd | Token::BlockEnd => {}
            token => {
                tag.push(token);
                // A tag without an end is parsed too.
                if tokens.peek().is_some() {
                    continue;
                }
            }
        }
        let refuse = |why| (span.start_line as usize, why);
        let depth = judge(&tag, &variables).map_err(refuse)?;
        variables
            .extend(Vec::from_iter(targets(&tag).map(|name| (name, depth.max(depth_of(name, &variables))))));
        elifs += usize::from(matches!(tag.first(), Some(Token::Ident("elif"))));
        if elifs > MAX_ELIFS {
            return Err(refuse(format!("a file may have at most {MAX_ELIFS} elifs")));
        }
        tag.clear();
    }
    Ok(())
}

fn depth_of(name: &str, variables: &HashMap<&str, Depth>) -> Depth {
    variables.get(name).copied().unwrap_or_default()
}

fn judge(tag: &[Token], variables: &HashMap<&str, Depth>) -> Result<Depth, String> {
    let name = |token: &Token| {
        if let Token::Ident(name) = token { depth_of(name, variables) } else { Depth::default() }
    };
    let (own, inherited) = (own_depth(tag), tag.iter().map(name).fold(Depth::default(), Depth::max));
    let depth = Depth { tokens: own.tokens + inherited.tokens, joins: own.joins + inherited.joins };
    let recurses = tag.windows(2).any(|pair| matches!(pair, [Token::Ident("loop"), Token::ParenOpen]));
    if depth.tokens > MAX_DEPTH {
        Err(format!("a value may be built from at most {MAX_DEPTH} filters, operators and operands in a row"))
    } else if depth.joins > MAX_JOINS {
        Err(format!("a value may be built with + or chain at most {MAX_JOINS} times; join text with ~"))
    } else if recurses && depth.joins > 0 {
        Err("a recursive loop may not pass on what + or chain has built".to_owned())
    } else {
        Ok(depth)
    }
}

/// The longest path through the tag's own expression.
fn own_depth(tag: &[Token]) -> Depth {
    // For each open bracket, the depth before it and the greatest of its items so far. Items outside brackets add
    // up, since each of a `with` can use the one before.
    let (mut brackets, mut depth) = (Vec::<(Depth, Depth)>::new(), Depth::default());
    for token in tag {
        depth.tokens += 1;
        match (token, brackets.last_mut()) {
            (Token::Plus | Token::Ident("chain"), _) => depth.joins += 1,
            (Token::ParenOpen | Token::BracketOpen | Token::BraceOpen, _) => brackets.push((depth, depth)),
            (Token::Comma, Some((before, deepest))) => (*deepest, depth) = (deepest.max(depth), *before),
            (Token::ParenClose | Token::BracketClose | Token::BraceClose, _) => {
                depth = brackets.pop().map_or(depth, |(_, deepest)| deepest.max(depth));
            }
            _ => {}
        }
    }
    brackets.into_iter().fold(depth, |depth, (_, deepest)| deepest.max(depth))
}

/// The variables that the tag may set.
fn targets<'t, 's>(tag: &'t [Token<'s>]) -> impl Iterator<Item = &'s str> + 't {
    let names = match tag {
        [Token::Ident("set" | "for"), rest @ ..] => {
            rest.split(|it| matches!(it, Token::Assign | Token::Ident("in"))).next().unwrap_or_default()
        }
        [Token::Ident("with"), rest @ ..] => rest,
        _ => &[],
    };
    names.iter().filter_map(|token| if let Token::Ident(name) = token { Some(*name) } else { None })
}
