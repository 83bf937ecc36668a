//! Whether a provider's backend answers.

use slipway_model::time::Time;
use slipway_types::ProviderStatus;

/// The state of a provider's backend.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ProviderHealth {
    /// The first probe has yet to end.
    #[default]
    Starting,
    /// The backend answers, and its last probe found this.
    Up(ProviderStatus),
    /// The backend cannot be reached, or refuses the login.
    Down {
        /// The start of the outage.
        since: Time,
        /// The last error, in the backend's words.
        message: String,
        /// The outage has outlasted `outage-timeout`.
        is_overdue: bool,
    },
}

impl ProviderHealth {
    /// Whether the last probe has found the fixed host unusable.
    pub fn has_failed(&self, host: &slipway_types::HostId) -> bool {
        self.status().is_some_and(|status| matches!(status.hosts.get(host), Some(Err(_))))
    }

    /// The state's name in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Up(_) => "up",
            Self::Down { .. } => "down",
        }
    }

    /// What the last probe found, while the backend is up.
    pub fn status(&self) -> Option<&ProviderStatus> {
        if let Self::Up(status) = self { Some(status) } else { None }
    }
}
