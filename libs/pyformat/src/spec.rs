//! The format spec: `[[fill]align][sign][z][#][0][width][grouping][.precision][type]`.

use serde_json::Value;

use crate::{Error, MAX_WIDTH, fail, number, to_str};

const ALIGNMENTS: &str = "<>^=";

#[derive(Debug)]
pub(crate) struct Spec {
    fill: char,
    align: Option<char>,
    sign: Option<char>,
    no_negative_zero: bool,
    alternate: bool,
    zero_padded: bool,
    width: usize,
    grouping: Option<char>,
    precision: Option<usize>,
    kind: Option<char>,
}

/// Python's `format(value, spec)`.
pub(crate) fn format(value: &Value, spec: &str) -> Result<String, Error> {
    if spec.is_empty() {
        return Ok(to_str(value));
    }
    let parsed = Spec::parse(spec)?;
    let (formatted, what) = match value {
        Value::String(text) => (parsed.text(text), "text"),
        Value::Bool(value) => (parsed.integer((*value).into()), "a boolean"),
        Value::Number(number) => match number.as_i128() {
            Some(integer) => (parsed.integer(integer), "this whole number"),
            None => (number.as_f64().and_then(|float| parsed.float(float)), "a float"),
        },
        Value::Null => (None, "None"),
        Value::Array(_) => (None, "a list"),
        Value::Object(_) => (None, "a mapping"),
    };
    formatted.map_or_else(|| fail(format!("the format {spec:?} does not suit {what}")), Ok)
}

impl Spec {
    pub fn parse(spec: &str) -> Result<Self, Error> {
        let mut rest = spec;
        let mut chars = spec.chars();
        let fill = chars.next().filter(|_| chars.as_str().starts_with(|c| ALIGNMENTS.contains(c)));
        if fill.is_some() {
            rest = chars.as_str();
        }
        let align = take(&mut rest, ALIGNMENTS);
        let sign = take(&mut rest, "+- ");
        let no_negative_zero = take(&mut rest, "z").is_some();
        let alternate = take(&mut rest, "#").is_some();
        let zero_padded = fill.is_none() && take(&mut rest, "0").is_some();
        let width = take_size(&mut rest)?.unwrap_or(0);
        let grouping = take(&mut rest, ",_");
        let point = take(&mut rest, ".");
        let precision = take_size(&mut rest)?;
        let kind = take(&mut rest, "sbcdoxXneEfFgG%");
        if !rest.is_empty() || point.is_some() != precision.is_some() {
            return fail(format!("{spec:?} is not a valid format"));
        }
        let fill = fill.unwrap_or(if zero_padded { '0' } else { ' ' });
        Ok(Self {
            fill,
            align,
            sign,
            no_negative_zero,
            alternate,
            zero_padded,
            width,
            grouping,
            precision,
            kind,
        })
    }

    fn text(&self, text: &str) -> Option<String> {
        let numeric =
            self.sign.is_some() || self.grouping.is_some() || self.no_negative_zero || self.alternate;
        if numeric || self.align == Some('=') || !matches!(self.kind, None | Some('s')) {
            return None;
        }
        let shown: String = text.chars().take(self.precision.unwrap_or(usize::MAX)).collect();
        Some(self.pad(self.align.unwrap_or('<'), "", &shown))
    }

    fn integer(&self, value: i128) -> Option<String> {
        let magnitude = value.unsigned_abs();
        let (prefix, digits, group) = match (self.kind.unwrap_or('d'), self.grouping) {
            ('e' | 'E' | 'f' | 'F' | 'g' | 'G' | '%', _) => return self.float(value as f64),
            _ if self.precision.is_some() || self.no_negative_zero => return None,
            ('d', _) | ('n', None) => ("", magnitude.to_string(), 3),
            ('b', None | Some('_')) => ("0b", format!("{magnitude:b}"), 4),
            ('o', None | Some('_')) => ("0o", format!("{magnitude:o}"), 4),
            ('x', None | Some('_')) => ("0x", format!("{magnitude:x}"), 4),
            ('X', None | Some('_')) => ("0X", format!("{magnitude:X}"), 4),
            ('c', None) if self.sign.is_none() && !self.alternate => {
                ("", char::from_u32(value.try_into().ok()?)?.to_string(), 3)
            }
            _ => return None,
        };
        Some(self.number(value < 0, if self.alternate { prefix } else { "" }, &digits, group, ""))
    }

    fn float(&self, value: f64) -> Option<String> {
        let (magnitude, precision, alternate) = (value.abs(), self.precision.unwrap_or(6), self.alternate);
        let mut digits = match self.kind {
            Some('f' | 'F') => number::fixed(magnitude, precision, alternate),
            Some('e' | 'E') => number::scientific(magnitude, precision, alternate),
            Some('n') if self.grouping.is_some() => return None,
            Some('g' | 'G' | 'n') => number::general(magnitude, precision, alternate, false),
            Some('%') if (magnitude * 100.0).is_infinite() => "inf%".to_owned(),
            Some('%') => number::fixed(magnitude * 100.0, precision, alternate) + "%",
            Some(_) => return None,
            None if self.precision.is_some() => number::general(magnitude, precision, alternate, true),
            None => match number::shortest(magnitude) {
                digits if alternate && !digits.contains('.') => digits.replace('e', ".e"),
                digits => digits,
            },
        };
        let is_zero = digits.chars().take_while(|c| *c != 'e').all(|c| "0.%".contains(c));
        if matches!(self.kind, Some('E' | 'G')) {
            digits.make_ascii_uppercase();
        }
        let (whole, rest) =
            digits.split_at(digits.find(|c: char| !c.is_ascii_digit()).unwrap_or(digits.len()));
        Some(self.number(value.is_sign_negative() && !(is_zero && self.no_negative_zero), "", whole, 3, rest))
    }

    /// Lays out a number, with the digits of its `whole` part in groups of `group`.
    fn number(&self, negative: bool, prefix: &str, whole: &str, group: usize, rest: &str) -> String {
        let sign = if negative { Some('-') } else { self.sign.filter(|sign| *sign != '-') };
        let lead: String = sign.into_iter().chain(prefix.chars()).collect();
        let align = self.align.unwrap_or(if self.zero_padded { '=' } else { '>' });
        let Some(separator) = self.grouping.filter(|_| !whole.is_empty()) else {
            return self.pad(align, &lead, &format!("{whole}{rest}"));
        };
        // Zeros that pad a number are grouped with its digits.
        let padded = if (self.fill, align) == ('0', '=') { self.width } else { 0 };
        let least = padded.saturating_sub(lead.len() + rest.len());
        let mut reversed = Vec::new();
        for (index, digit) in whole.chars().rev().chain(std::iter::repeat('0')).enumerate() {
            if index >= whole.len() && reversed.len() >= least {
                break;
            }
            reversed.extend((index > 0 && index % group == 0).then_some(separator));
            reversed.push(digit);
        }
        self.pad(align, &lead, &reversed.into_iter().rev().chain(rest.chars()).collect::<String>())
    }

    fn pad(&self, align: char, lead: &str, body: &str) -> String {
        let missing = self.width.saturating_sub(lead.len() + body.chars().count());
        let (before, between, after) = match align {
            '<' => (0, 0, missing),
            '^' => (missing / 2, 0, missing - missing / 2),
            '=' => (0, missing, 0),
            _ => (missing, 0, 0),
        };
        let fill = |count| self.fill.to_string().repeat(count);
        format!("{}{lead}{}{body}{}", fill(before), fill(between), fill(after))
    }
}

fn take(rest: &mut &str, any_of: &str) -> Option<char> {
    let first = rest.chars().next().filter(|c| any_of.contains(*c))?;
    *rest = &rest[first.len_utf8()..];
    Some(first)
}

fn take_size(rest: &mut &str) -> Result<Option<usize>, Error> {
    let mut size = None;
    while let Some(digit) = take(rest, "0123456789").and_then(|digit| digit.to_digit(10)) {
        size = Some(size.unwrap_or(0) * 10 + digit as usize);
        if size > Some(MAX_WIDTH) {
            return fail(format!("a width or precision may be at most {MAX_WIDTH}"));
        }
    }
    Ok(size)
}
