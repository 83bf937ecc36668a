//! Typed access to a cloud's keys. An error names the key and never its value, which may be a secret.

use serde_json::Value;

#[derive(Clone, Copy)]
pub(super) struct Keys<'a>(pub &'a Value);

impl<'a> Keys<'a> {
    /// The key's text. `None` if absent, null or empty.
    pub fn text(self, key: &str) -> Result<Option<&'a str>, String> {
        match &self.0[key] {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
            _ => Err(format!("{key} must be text; put it in quotes")),
        }
    }

    /// The text of the first of these keys that has any.
    pub fn first(self, keys: impl IntoIterator<Item: AsRef<str>>) -> Result<Option<&'a str>, String> {
        keys.into_iter().find_map(|key| self.text(key.as_ref()).transpose()).transpose()
    }

    /// The key's texts, whether it has one or a list.
    pub fn texts(self, key: &str) -> Result<Vec<&'a str>, String> {
        let Value::Array(items) = &self.0[key] else { return Ok(Vec::from_iter(self.text(key)?)) };
        items
            .iter()
            .map(Value::as_str)
            .collect::<Option<_>>()
            .ok_or_else(|| format!("{key} must be a list of texts"))
    }

    pub fn flag(self, key: &str) -> Result<Option<bool>, String> {
        let parse = |text| boolean(text).ok_or_else(|| format!("{key} must be true or false"));
        self.text(key)?.map(parse).transpose()
    }

    /// A number above 0. To openstacksdk, 0 is the same as none.
    pub fn positive(self, key: &str) -> Result<Option<f64>, String> {
        let parse = |text: &str| {
            let number = text.trim().parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0);
            number.ok_or_else(|| format!("{key} must be a number from 0"))
        };
        Ok(self.text(key)?.map(parse).transpose()?.filter(|number| *number > 0.0))
    }

    pub fn list(self, key: &str) -> Result<&'a [Value], String> {
        match &self.0[key] {
            Value::Null => Ok(&[]),
            Value::Array(items) => Ok(items),
            _ => Err(format!("{key} must be a list")),
        }
    }
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// `-` and `_` are the same in a key.
pub(super) fn with_underscores(value: &Value) -> Value {
    match value {
        Value::Object(map) => {
            map.iter().map(|(key, it)| (key.replace('-', "_"), with_underscores(it))).collect()
        }
        Value::Array(items) => items.iter().map(with_underscores).collect(),
        other => other.clone(),
    }
}
