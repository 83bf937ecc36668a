//! A configuration together with its drivers' own settings.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{
    Backend, CallLimits, Calls, ExternalKind, LaunchTimeout, Name, ProviderName, Sampler, Settings,
};
use slipway_model::config::Config;

/// All that a launcher is started or reloaded with.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub config: Config,
    /// One for each of the configuration's providers.
    pub backends: BTreeMap<ProviderName, BackendConfig>,
}

impl Deref for Setup {
    type Target = Config;
    fn deref(&self) -> &Config {
        &self.config
    }
}

/// How to reach one provider's backend.
#[derive(Clone, Debug)]
pub struct BackendConfig {
    pub settings: Arc<dyn Settings>,
    pub call_limits: CallLimits,
    pub launch_timeout: LaunchTimeout,
    /// How long requests wait for a fault of the backend to end.
    pub outage_timeout: Duration,
    /// What metrics call its nodes' resources.
    pub resource_kind: &'static str,
    /// The provider as written, with the files that it names. While that is unchanged, a reload keeps its backend.
    pub source: serde_json::Value,
}

impl BackendConfig {
    /// A backend for a command, with a gate of its own for calls.
    pub fn backend(&self) -> Arc<dyn Backend> {
        self.settings.clone().backend(Calls::new(self.call_limits))
    }

    /// The provider's sampler, with a gate of its own for calls. `None` if it has none.
    pub fn sampler(&self) -> Option<Box<dyn Sampler>> {
        self.settings.clone().sampler(Calls::new(self.call_limits))
    }

    /// What metrics call such resources, such as `instances`.
    pub fn plural_of(&self, kind: &ExternalKind) -> Name {
        match kind {
            ExternalKind::Node => self.resource_kind.into(),
            ExternalKind::Attachment(plural) => plural.clone(),
        }
    }
}
