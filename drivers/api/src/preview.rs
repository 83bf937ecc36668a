//! What a driver can tell of a launch without making one.

use serde::Serialize;
use serde_json::Value;

/// Stands where a launch would send a secret.
pub const HIDDEN: &str = "<hidden>";

/// One object that a launch creates.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub kind: String,
    pub name: String,
    /// The admin's template that it comes from.
    pub file: Option<String>,
    /// Has [`HIDDEN`] for each secret, and words in angle brackets for what only a look-up gives.
    pub body: Value,
}

impl Part {
    pub fn new(kind: &str, name: &str, body: Value) -> Self {
        Self { kind: kind.to_owned(), name: name.to_owned(), file: None, body }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Launches work but at a price, or the check could not be made.
    Warning,
    Fault,
}

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnosis {
    pub level: Level,
    /// Such as "login" or "label ci/lint".
    pub subject: String,
    pub message: String,
    pub fix: Option<String>,
}

impl Diagnosis {
    pub fn ok(subject: impl ToString, message: impl ToString) -> Self {
        Self { level: Level::Ok, subject: subject.to_string(), message: message.to_string(), fix: None }
    }

    pub fn warning(subject: impl ToString, message: impl ToString, fix: impl ToString) -> Self {
        Self { level: Level::Warning, fix: Some(fix.to_string()), ..Self::ok(subject, message) }
    }

    pub fn fault(subject: impl ToString, message: impl ToString, fix: impl ToString) -> Self {
        Self { level: Level::Fault, ..Self::warning(subject, message, fix) }
    }
}

impl crate::Order {
    /// The [`Diagnosis::subject`] for its label.
    pub fn subject(&self) -> String {
        format!("label {}/{}", self.pool, self.label)
    }
}

impl crate::Survey {
    /// Why the order's label cannot be launched.
    pub fn obstacle(&self, order: &crate::Order) -> Option<&crate::Error> {
        self.labels.get(&(order.pool.clone(), order.label.clone()))?.as_ref().err()
    }
}
