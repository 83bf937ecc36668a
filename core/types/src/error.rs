//! A driver's failure, in the terms by which the core chooses its response.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// How long a deletion counts as under way. After that its room is not waited for.
pub const STUCK_AFTER: Duration = Duration::from_secs(60);

/// What the core should do about a failed call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The backend has no room now. The request waits, and no attempt is spent.
    NoRoom,
    /// The backend is at fault: it cannot be reached, fails with a 5xx, refuses our login, or gives an error that the
    /// driver does not know. The request waits or goes elsewhere, and no attempt is spent.
    Outage,
    /// This attempt failed, and another may work.
    TryAgain,
    /// No attempt will work until an admin changes something.
    Never,
    /// The resource no longer exists.
    Gone,
    /// A resource that is not the node's has its name. The request gets another node id, and no attempt is spent.
    NameTaken,
    /// The backend has accepted a deletion, and has not finished it within [`STUCK_AFTER`]. The message says what is
    /// in the way.
    Stuck,
}

/// Which other launches would fail in the same way. A circuit breaker holds up only these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ErrorScope {
    /// The launches of all of the provider's pools.
    Provider,
    /// The launches of the node's pool. After [`ErrorKind::Outage`], each label has a breaker of its own.
    #[default]
    Pool,
    /// The launches of the node's label, as when one instance type is scarce.
    Label,
    /// The launches of the node's label in its zone. A later try may be given another zone.
    Zone,
}

/// A failed call.
#[derive(Clone, Debug)]
pub struct Error {
    /// The response that it calls for.
    pub kind: ErrorKind,
    /// How far the fault reaches.
    pub scope: ErrorScope,
    /// The steps that failed and the backend's own words. It reaches logs and reports, so it never has a secret.
    pub message: String,
    /// The name under which metrics count it: one of Nodepool's words for what failed, such as `keyscan`.
    pub category: Option<&'static str>,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The result of a driver's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error without a cause.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, scope: ErrorScope::default(), message: message.into(), category: None, cause: None }
    }

    /// An error that has the text of its cause as its message.
    pub fn from_cause(kind: ErrorKind, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { message: cause.to_string(), cause: Some(Arc::new(cause)), ..Self::new(kind, "") }
    }

    /// The error from which this one was made, if that is a `T`. It is no `source`, since the message has its text.
    pub fn cause<T: std::error::Error + 'static>(&self) -> Option<&T> {
        self.cause.as_deref()?.downcast_ref()
    }

    /// Changes the response, and keeps the rest.
    #[must_use]
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Says how far the fault reaches.
    #[must_use]
    pub fn with_scope(self, scope: ErrorScope) -> Self {
        Self { scope, ..self }
    }

    /// Sets the [`Self::category`].
    #[must_use]
    pub fn counted_as(self, category: &'static str) -> Self {
        Self { category: Some(category), ..self }
    }

    /// Names the step that failed, such as "creating namespace ci-0000000042".
    #[must_use]
    pub fn during(self, step: impl fmt::Display) -> Self {
        Self { message: format!("{step}: {}", self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Causes cannot be compared, and their text is in the message.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.scope, &self.message, self.category)
            == (other.kind, other.scope, &other.message, other.category)
    }
}

impl Eq for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_outlasts_steps_and_a_change_of_kind() {
        let error = Error::from_cause(ErrorKind::TryAgain, std::io::Error::other("reset"));
        let error = error.during("listing").with_kind(ErrorKind::Outage).during("provider sky");
        assert_eq!(error.to_string(), "provider sky: listing: reset");
        assert_eq!(
            error.cause::<std::io::Error>().map(std::io::Error::kind),
            Some(std::io::ErrorKind::Other)
        );
    }
}
