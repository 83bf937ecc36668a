//! Text with fields in braces: `{name.attribute[key]!conversion:spec}`.

use std::borrow::Cow;

use serde_json::Value;

use crate::notation::{ascii, repr, to_str};
use crate::spec::{self, Spec};
use crate::{Error, MAX_OUTPUT, MAX_TEMPLATE, fail};

/// The one keyword argument that a template is filled from.
#[derive(Clone, Copy, Debug)]
pub struct Argument<'a> {
    pub name: &'a str,
    /// An object whose keys are reached by `.attribute`. What lies below is reached by `[key]` or `[index]`.
    pub attributes: &'a Value,
}

#[derive(Clone, Debug, Default)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Field(Field),
}

#[derive(Clone, Debug)]
struct Field {
    name: String,
    attribute: String,
    keys: Vec<String>,
    conversion: Option<fn(&Value) -> String>,
    /// It may hold fields of its own, one level deep.
    spec: Template,
}

impl Template {
    /// Refuses what no argument could fill.
    pub fn parse(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_TEMPLATE {
            return fail(format!("the template is longer than {} KiB", MAX_TEMPLATE >> 10));
        }
        Self::parse_within(text, 0)
    }

    fn parse_within(mut rest: &str, depth: u8) -> Result<Self, Error> {
        let (mut parts, mut text) = (Vec::new(), String::new());
        while let Some(at) = rest.find(['{', '}']) {
            text.push_str(&rest[..at]);
            let (brace, after) = rest[at..].split_at(1);
            if let Some(after_both) = after.strip_prefix(brace) {
                text.push_str(brace);
                rest = after_both;
            } else if brace == "}" {
                return fail("a } closes nothing; write }} for the character");
            } else if depth > 1 {
                return fail("fields are nested too deeply");
            } else {
                rest = after;
                let field = Field::parse(&mut rest, depth)?;
                parts.extend([Part::Text(std::mem::take(&mut text)), Part::Field(field)]);
            }
        }
        parts.push(Part::Text(text + rest));
        Ok(Self(parts))
    }

    pub fn fill(&self, argument: &Argument) -> Result<String, Error> {
        let mut filled = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => filled.push_str(text),
                Part::Field(field) => filled.push_str(&field.fill(argument)?),
            }
            if filled.len() > MAX_OUTPUT {
                return fail(format!("the result is longer than {} KiB", MAX_OUTPUT >> 10));
            }
        }
        Ok(filled)
    }
}

impl Field {
    /// Takes from just after the opening brace to just after the closing one.
    fn parse(rest: &mut &str, depth: u8) -> Result<Self, Error> {
        const ENDS_A_NAME: &[char] = &['.', '[', '!', ':', '{', '}'];
        let name = take_until(rest, ENDS_A_NAME)?.to_owned();
        let attribute = if skip(rest, '.') { take_until(rest, ENDS_A_NAME)? } else { "" }.to_owned();
        if name.is_empty() || attribute.is_empty() {
            return fail(
                "a field starts with a name and an attribute, as in {request.id}; write {{ for a brace",
            );
        }
        let mut keys = Vec::new();
        while skip(rest, '[') {
            keys.push(take_until(rest, &[']'])?.to_owned());
            skip(rest, ']');
        }
        if keys.iter().any(String::is_empty) {
            return fail("[] needs a key or an index");
        }
        if rest.starts_with('.') {
            return fail(format!("{name}.{attribute} has no attributes; write [key], without quotes"));
        }
        let conversion: Option<fn(&Value) -> String> = match skip(rest, '!') {
            false => None,
            true if skip(rest, 's') => Some(to_str),
            true if skip(rest, 'r') => Some(repr),
            true if skip(rest, 'a') => Some(ascii),
            true => return fail("the conversions are !s, !r and !a"),
        };
        let spec = Template::parse_within(if skip(rest, ':') { take_spec(rest) } else { "" }, depth + 1)?;
        if !skip(rest, '}') {
            return fail(format!("expected }} to close {{{name}.{attribute}"));
        }
        if let [Part::Text(constant)] = spec.0.as_slice() {
            Spec::parse(constant)?;
        }
        Ok(Self { name, attribute, keys, conversion, spec })
    }

    fn fill(&self, argument: &Argument) -> Result<String, Error> {
        let Self { name, attribute, .. } = self;
        if name != argument.name {
            return fail(format!("{name} is unknown; a field starts with {}", argument.name));
        }
        let Some(mut value) = argument.attributes.get(attribute).map(Cow::Borrowed) else {
            return fail(format!("{name} has no attribute {attribute}"));
        };
        for key in &self.keys {
            let item = match value {
                Cow::Borrowed(value) => item(value, key),
                Cow::Owned(value) => item(&value, key).map(|item| Cow::Owned(item.into_owned())),
            };
            let Some(item) = item else { return fail(format!("{name}.{attribute} has no [{key}]")) };
            value = item;
        }
        if let Some(convert) = self.conversion {
            value = Cow::Owned(convert(&value).into());
        }
        spec::format(&value, &self.spec.fill(argument)?)
    }
}

/// Digits are always an index, so they find nothing in a mapping, whose keys are text.
fn item<'a>(value: &'a Value, key: &str) -> Option<Cow<'a, Value>> {
    if !key.bytes().all(|byte| byte.is_ascii_digit()) {
        return value.get(key).map(Cow::Borrowed);
    }
    let index: usize = key.parse().ok()?;
    match value {
        Value::String(text) => Some(Cow::Owned(text.chars().nth(index)?.to_string().into())),
        other => other.get(index).map(Cow::Borrowed),
    }
}

fn skip(rest: &mut &str, c: char) -> bool {
    rest.strip_prefix(c).map(|after| *rest = after).is_some()
}

fn take_until<'a>(rest: &mut &'a str, ends: &[char]) -> Result<&'a str, Error> {
    let Some(end) = rest.find(ends) else { return fail("a field is not closed; write {{ for a brace") };
    let (taken, after) = rest.split_at(end);
    *rest = after;
    Ok(taken)
}

/// Takes up to the first closing brace that has no opening one.
fn take_spec<'a>(rest: &mut &'a str) -> &'a str {
    let mut open = 0_isize;
    let end = rest.find(|c| {
        open += isize::from(c == '{') - isize::from(c == '}');
        open < 0
    });
    let (spec, after) = rest.split_at(end.unwrap_or(rest.len()));
    *rest = after;
    spec
}
