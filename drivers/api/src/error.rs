/// What the core should do about a failed call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The backend has no room now. The request waits, and no attempt is spent.
    NoRoom,
    /// The backend cannot be reached, fails with a 5xx, or refuses our login. The provider pauses, and no attempt is spent.
    Unreachable,
    /// This attempt failed, and another may work.
    TryAgain,
    /// No attempt will work until an admin changes something.
    Never,
    /// The resource no longer exists.
    Gone,
    /// A resource that is not the node's has its name. The request gets another node id, and no attempt is spent.
    NameTaken,
}

/// A failed call. The message reaches logs and reports: give the backend's own words, and never a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// For metrics: one of Nodepool's words for what failed, such as `keyscan`.
    pub category: Option<&'static str>,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), category: None }
    }

    #[must_use]
    pub fn counted_as(self, category: &'static str) -> Self {
        Self { category: Some(category), ..self }
    }

    /// Names the step that failed, such as "creating namespace ci-0000000042".
    #[must_use]
    pub fn during(self, step: impl std::fmt::Display) -> Self {
        Self { message: format!("{step}: {}", self.message), ..self }
    }
}
