//! A handler's `args` and `kwargs` in INI. Python evaluates them; we read literals, and products of numbers.

use anyhow::Context;

pub(super) struct Arguments<'a> {
    by_place: Vec<&'a str>,
    by_name: Vec<(&'a str, &'a str)>,
}

impl<'a> Arguments<'a> {
    pub fn new(args: &'a str, kwargs: &'a str) -> Self {
        let named = |item: &'a str| {
            let (name, code) = item.split_once([':', '='])?;
            Some((name.trim().trim_matches(['\'', '"']), code.trim()))
        };
        Self { by_place: items(args), by_name: items(kwargs).into_iter().filter_map(named).collect() }
    }

    /// The argument as written.
    pub fn code(&self, place: usize, name: &str) -> Option<&'a str> {
        let by_name = || self.by_name.iter().find(|(key, _)| *key == name).map(|(_, code)| *code);
        self.by_place.get(place).copied().or_else(by_name).filter(|code| *code != "None")
    }

    pub fn get<T>(&self, place: usize, name: &str, read: fn(&str) -> Option<T>) -> anyhow::Result<Option<T>> {
        let value =
            |code| read(code).with_context(|| format!("{name}: expected a plain value, found {code}"));
        self.code(place, name).map(value).transpose()
    }
}

/// What the commas separate within the outermost brackets.
fn items(code: &str) -> Vec<&str> {
    let (mut items, mut start, mut depth, mut quote) = (Vec::new(), 0, 0, None);
    for (at, character) in code.char_indices() {
        match (character, quote) {
            (_, Some(open)) => quote = (character != open).then_some(open),
            ('\'' | '"', _) => quote = Some(character),
            ('(' | '[' | '{', _) => {
                depth += 1;
                start = if depth == 1 { at + 1 } else { start };
            }
            (')' | ']' | '}', _) if depth > 1 => depth -= 1,
            (')' | ']' | '}' | ',', _) if depth == 1 => {
                items.push(code[start..at].trim());
                start = at + 1;
                if character != ',' {
                    break;
                }
            }
            _ => {}
        }
    }
    items.retain(|item| !item.is_empty());
    items
}

/// A plain string, or the name of a standard stream.
pub(super) fn text(code: &str) -> Option<String> {
    if ["sys.stdout", "sys.stderr"].contains(&code) {
        return Some(code.to_owned());
    }
    let quote = code.chars().next().filter(|first| ['\'', '"'].contains(first))?;
    let value = code[1..].strip_suffix(quote)?;
    (!value.contains([quote, '\\']) && !value.contains("%(")).then(|| value.to_owned())
}

/// Evaluates a number, such as `5`, `1e6` or `10 * 1024**2`.
pub(super) fn number(code: &str) -> Option<i64> {
    let code = code.strip_prefix('(').and_then(|it| it.strip_suffix(')')).unwrap_or(code);
    let plain = |text: &str| text.trim().replace('_', "").parse::<f64>().ok().filter(|it| it.is_finite());
    let factor = |text: &str| match text.split_once('^') {
        Some((base, exponent)) => Some(plain(base)?.powf(plain(exponent)?)),
        None => plain(text),
    };
    let product: Option<f64> = code.replace("**", "^").split('*').map(factor).product();
    product.filter(|_| !code.contains('^')).map(|product| product as i64)
}

pub(super) fn boolean(code: &str) -> Option<bool> {
    match code {
        "True" | "1" => Some(true),
        "False" | "0" => Some(false),
        _ => None,
    }
}
