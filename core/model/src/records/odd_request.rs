//! Requests whose fields have other types than Zuul writes. YAML makes a number of a label such as `2204`.

use serde_json::{Value, json};

use crate::Draft;

/// Gives a field's value its usual type, if its meaning is clear.
type Mend = fn(Value) -> Option<Value>;

/// Each field, with what it should be.
const FIELDS: [(&str, &str, Mend); 9] = [
    ("node_types", "a list of labels", texts),
    ("nodes", "a list of node ids", texts),
    ("declined_by", "a list of pools", texts),
    ("requestor", "text", text),
    ("provider", "text", text),
    ("tenant_name", "text", text),
    // It only tags the log.
    ("event_id", "text", |value| text(value).or(Some(Value::Null))),
    ("relative_priority", "a whole number", whole_number),
    ("reuse", "true or false", flag),
];

/// Gives each field its usual type, or else empties it. Returns what is wrong with the first that had to be emptied.
pub(super) fn mend(request: &mut Draft) -> Option<String> {
    let mut flaw = None;
    for (key, expected, mend) in FIELDS {
        let value = request.get(key);
        if value.is_null() && key != "node_types" {
            continue;
        }
        let mended = mend(value).unwrap_or_else(|| {
            flaw.get_or_insert_with(|| format!("its {key} is not {expected}"));
            if key == "node_types" { json!([]) } else { Value::Null }
        });
        request.set(key, mended);
    }
    flaw
}

/// A fraction is not clear: `22.10` and `22.1` are the same number.
fn text(value: Value) -> Option<Value> {
    match value {
        Value::String(_) => Some(value),
        Value::Number(number) if !number.is_f64() => Some(number.to_string().into()),
        _ => None,
    }
}

fn texts(value: Value) -> Option<Value> {
    value.as_array()?.iter().cloned().map(text).collect()
}

fn whole_number(value: Value) -> Option<Value> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (number.fract() == 0.0).then(|| (number as i64).into())
}

fn flag(value: Value) -> Option<Value> {
    value.as_bool().or_else(|| Some(value.as_u64().filter(|number| *number <= 1)? == 1)).map(Value::from)
}
