//! What a driver can tell of a launch without making one.

use serde::Serialize;
use serde_json::Value;

/// Stands where a launch would send a secret.
pub const HIDDEN: &str = "<hidden>";

/// One object that a launch creates.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    /// The object's kind, such as `Pod`.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// The admin's template that it comes from.
    pub file: Option<String>,
    /// The object, with [`HIDDEN`] for each secret, and words in angle brackets for what only a look-up gives.
    pub body: Value,
}

impl Part {
    /// An object that comes from no template.
    pub fn new(kind: &str, name: &str, body: Value) -> Self {
        Self { kind: kind.to_owned(), name: name.to_owned(), file: None, body }
    }
}

/// How bad the result of a check is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Nothing is wrong.
    Ok,
    /// Launches work but at a price, or the check could not be made.
    Warning,
    /// Launches will fail.
    Fault,
}

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnosis {
    /// How bad the result is.
    pub level: Level,
    /// What was checked, such as "login" or "label ci/lint".
    pub subject: String,
    /// What was found.
    pub message: String,
    /// What the admin can do about it.
    pub fix: Option<String>,
}

impl Diagnosis {
    /// A check that has passed.
    pub fn ok(subject: impl ToString, message: impl ToString) -> Self {
        Self { level: Level::Ok, subject: subject.to_string(), message: message.to_string(), fix: None }
    }

    /// A finding that lets launches work.
    pub fn warning(subject: impl ToString, message: impl ToString, fix: impl ToString) -> Self {
        Self { level: Level::Warning, fix: Some(fix.to_string()), ..Self::ok(subject, message) }
    }

    /// A finding that makes launches fail.
    pub fn fault(subject: impl ToString, message: impl ToString, fix: impl ToString) -> Self {
        Self { level: Level::Fault, ..Self::warning(subject, message, fix) }
    }
}
