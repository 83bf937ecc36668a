//! What a reader has to say about a file.

use std::fmt::{self, Write};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    /// Nothing is wrong, but the admin should know.
    Note,
    /// The file can be used, though probably not as it was meant.
    Warning,
    /// The file cannot be used.
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    pub file: String,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    /// The key's path, such as `providers[0].pools[1].name`. Empty if the finding concerns no key.
    pub path: String,
    pub message: String,
    /// Whether Nodepool's validator would fail the file for this too. A site's merge gate runs that validator, so
    /// only these findings may fail ours. It is apart from the severity, which is the launcher's view.
    pub gated: bool,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

/// One line, whatever the file's keys hold. The severity is left to the caller, as a log has its own.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, column, path, message, .. } = self;
        let separator = if path.is_empty() { "" } else { ": " };
        format!("{file}:{line}:{column}: {path}{separator}{message}").chars().try_for_each(|c| {
            if c.is_control() { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}
