//! What a scalar's text means in YAML 1.1, as PyYAML has it.

use std::sync::LazyLock;

use regex::Regex;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scalar {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    /// Dates too: no key wants one, and a backend gets them as text.
    Text,
    /// An unquoted `<<`.
    Merge,
}

static INT: LazyLock<Regex> =
    LazyLock::new(|| whole("[-+]?(0b[01_]+|0x[0-9a-fA-F_]+|0[0-7_]*|[1-9][0-9_]*(:[0-5]?[0-9])*)"));

static FLOAT: LazyLock<Regex> = LazyLock::new(|| {
    whole(
        r"([-+]?[0-9][0-9_]*\.[0-9_]* | \.[0-9][0-9_]*) ([eE][-+][0-9]+)?
        | [-+]?[0-9][0-9_]*(:[0-5]?[0-9])+\.[0-9_]*
        | [-+]?\.(inf|Inf|INF)
        | \.(nan|NaN|NAN)",
    )
});

fn whole(pattern: &str) -> Regex {
    Regex::new(&format!("(?x)^({pattern})$")).expect("the patterns are constants")
}

impl Scalar {
    /// The meaning of text without quotes or a tag.
    pub fn plain(text: &str) -> Self {
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Self::Bool(true),
            "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Self::Bool(false),
            "<<" => Self::Merge,
            _ if INT.is_match(text) => int(text).unwrap_or(Self::Text),
            _ if FLOAT.is_match(text) => float(text).unwrap_or(Self::Text),
            _ => Self::Text,
        }
    }

    /// The meaning of text under a standard tag such as `int`, if it suits the tag.
    pub fn tagged(tag: &str, text: &str) -> Option<Self> {
        match tag {
            "str" | "timestamp" => Some(Self::Text),
            "null" => Some(Self::Null),
            "bool" => Some(Self::plain(&text.to_lowercase())).filter(|value| matches!(value, Self::Bool(_))),
            "int" => int(text.trim()),
            "float" => float(text.trim()),
            "merge" => Some(Self::Merge),
            _ => None,
        }
    }
}

/// The sign, and the rest in lower case without underscores.
fn split_sign(text: &str) -> (i8, String) {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    (if text.starts_with('-') { -1 } else { 1 }, digits.replace('_', "").to_lowercase())
}

/// A number past 128 bits stays text, which loses no digit.
fn int(text: &str) -> Option<Scalar> {
    let (sign, digits) = split_sign(text);
    let magnitude = match digits.split_at_checked(2) {
        Some(("0b", binary)) => i128::from_str_radix(binary, 2).ok(),
        Some(("0o", octal)) => i128::from_str_radix(octal, 8).ok(),
        Some(("0x", hex)) => i128::from_str_radix(hex, 16).ok(),
        _ if digits.starts_with('0') => i128::from_str_radix(&digits, 8).ok(),
        _ => digits
            .split(':')
            .try_fold(0_i128, |sum, part| sum.checked_mul(60)?.checked_add(part.parse().ok()?)),
    };
    magnitude?.checked_mul(sign.into()).map(Scalar::Int)
}

fn float(text: &str) -> Option<Scalar> {
    let (sign, digits) = split_sign(text);
    let magnitude = match digits.as_str() {
        ".inf" => f64::INFINITY,
        ".nan" => f64::NAN,
        _ => digits.split(':').try_fold(0.0, |sum, part| Some(sum * 60.0 + part.parse::<f64>().ok()?))?,
    };
    Some(Scalar::Float(magnitude * f64::from(sign)))
}
