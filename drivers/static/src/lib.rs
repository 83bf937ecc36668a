//! The `static` driver: hosts that exist already, each with a number of slots.
//!
//! The core keeps the slots' records. This driver tells it which hosts are well: `config` reads them, a `prober`
//! tries each port in the background, `trust` verifies the keys, and `backend` answers from the `health` that the
//! probers record.

mod backend;
mod config;
mod health;
mod host;
mod pace;
mod preflight;
mod prober;
#[cfg(test)]
mod tests;
mod trust;
mod unusable;

use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{
    Backend, Calls, Driver, LaunchSpec, LaunchTimeout, Part, ProviderConfig, ProviderName, Result, Settings,
};
use slipway_yaml::Section;

use crate::backend::Fleet;
use crate::config::Provider;

pub struct Static;

impl Driver for Static {
    fn name(&self) -> &'static str {
        "static"
    }

    fn read(&self, name: &ProviderName, provider: &Section) -> ProviderConfig {
        let provider = Provider::read(name, provider);
        ProviderConfig {
            pools: provider.pools.clone(),
            // Nothing is launched.
            attempts: 1,
            launch_timeout: LaunchTimeout::EachAttempt(Duration::ZERO),
            settings: Arc::new(provider),
        }
    }

    fn schema_sample(&self) -> &'static str {
        "pools: [{name: a, nodes: [{name: a, labels: a}]}]"
    }
}

impl Settings for Provider {
    /// Probes bypass the provider's gate. It protects one shared API, and here it would let a few silent hosts
    /// hold up all others.
    fn backend(self: Arc<Self>, _: Calls) -> Arc<dyn Backend> {
        Arc::new(Fleet::new(self))
    }

    fn preview(&self, _: &LaunchSpec) -> Result<Vec<Part>> {
        Ok(Vec::new())
    }
}
