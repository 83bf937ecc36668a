//! The keys of one cluster, user or context in a kubeconfig. An error names the key and never its value.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde_json::Value;
use slipway_http::tls::Pem;

/// It has no `Debug`, since it may hold secrets.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Entry {
    pub keys: Value,
    /// The file that it is in. Relative paths start beside that.
    pub file: PathBuf,
}

impl Entry {
    /// The mapping under `key`, if there is one.
    pub fn part(&self, key: &str) -> Option<Self> {
        self.keys[key].is_object().then(|| Self { keys: self.keys[key].clone(), file: self.file.clone() })
    }

    /// The key's text without the space around it. `None` if that leaves nothing.
    pub fn text(&self, key: &str) -> Option<String> {
        text(&self.keys[key]).map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())
    }

    pub fn texts(&self, key: &str) -> impl Iterator<Item = String> {
        self.keys[key].as_array().into_iter().flatten().filter_map(text)
    }

    pub fn flag(&self, key: &str) -> Result<bool, String> {
        match &self.keys[key] {
            Value::Null => Ok(false),
            // Nodepool takes a quoted "false" for true, and kubectl refuses it.
            other => other.as_bool().ok_or_else(|| format!("{key} must be true or false, without quotes")),
        }
    }

    pub fn path(&self, key: &str) -> Option<PathBuf> {
        self.text(key).map(|path| self.file.parent().unwrap_or(Path::new("")).join(path))
    }

    /// What `KEY-data` holds in base64, or else the file that `KEY` names.
    pub fn pem(&self, key: &str) -> Result<Option<Pem>, String> {
        let name = format!("{key}-data");
        if let Some(mut encoded) = self.text(&name) {
            encoded.retain(|c| !c.is_whitespace() && c != '=');
            let bytes =
                BASE64_STANDARD_NO_PAD.decode(encoded).map_err(|_| format!("{name} is not base64"))?;
            return Ok(Some(Pem { name, bytes }));
        }
        self.path(key).map(|path| Pem::read(key, &path)).transpose()
    }
}

/// YAML makes a number of a name such as `2204`.
pub(super) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
