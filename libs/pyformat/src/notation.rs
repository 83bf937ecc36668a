//! JSON values as Python prints them.

use serde_json::Value;

use crate::number;

/// Python's `str()`.
pub fn to_str(value: &Value) -> String {
    value.as_str().map_or_else(|| repr(value), str::to_owned)
}

/// Python's `repr()`.
pub fn repr(value: &Value) -> String {
    match value {
        Value::Null => "None".to_owned(),
        Value::Bool(true) => "True".to_owned(),
        Value::Bool(false) => "False".to_owned(),
        Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            Some(float) if float.is_sign_negative() => format!("-{}", number::shortest(-float)),
            Some(float) => number::shortest(float),
            None => number.to_string(),
        },
        Value::String(text) => quote(text),
        Value::Array(items) => format!("[{}]", items.iter().map(repr).collect::<Vec<_>>().join(", ")),
        Value::Object(entries) => {
            let entries = entries.iter().map(|(key, value)| format!("{}: {}", quote(key), repr(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
    }
}

/// Python's `ascii()`.
pub(crate) fn ascii(value: &Value) -> String {
    repr(value).chars().map(|c| if c.is_ascii() { c.to_string() } else { escape(c) }).collect()
}

fn quote(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut quoted = String::from(quote);
    for c in text.chars() {
        match c {
            '\t' | '\n' | '\r' | '\\' => quoted.extend(c.escape_default()),
            _ if c == quote => quoted.extend(['\\', c]),
            _ if is_printable(c) => quoted.push(c),
            _ => quoted.push_str(&escape(c)),
        }
    }
    quoted.push(quote);
    quoted
}

/// Rust's debug notation escapes the same Unicode categories as Python, and a combining mark only if it
/// comes first.
fn is_printable(c: char) -> bool {
    c.is_ascii_graphic() || String::from_iter([' ', c]).escape_debug().count() == 2
}

fn escape(c: char) -> String {
    match u32::from(c) {
        code @ ..=0xff => format!("\\x{code:02x}"),
        code @ ..=0xffff => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    }
}
