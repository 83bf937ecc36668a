//! The `kubernetes` driver: a namespace for each node, with a pod in it if the label asks for one.
//!
//! [`config`] reads a provider and [`objects`] turns a label into manifests, both offline. [`cluster`] sends
//! them, and [`watch`] follows them until [`readiness`] is satisfied. None of these assumes a namespace for
//! each node, so other drivers for Kubernetes clusters can build on them.

mod backend;
mod backoff;
pub mod cluster;
pub mod config;
pub mod objects;
pub mod readiness;
mod teardown;
pub mod watch;

use std::sync::Arc;

use slipway_driver::{Backend, Calls, Driver, LaunchTimeout, Name, Offer, Settings};
use slipway_yaml::Section;

use crate::backend::Namespaces;
use crate::config::Provider;

pub struct Kubernetes;

impl Driver for Kubernetes {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    fn read(&self, name: &Name, provider: &Section) -> Offer {
        let provider = Provider::read(name, provider);
        Offer {
            pools: provider.pools.iter().map(|(name, pool)| (name.clone(), pool.offer.clone())).collect(),
            attempts: provider.attempts,
            launch_timeout: LaunchTimeout::AllAttempts(config::LAUNCH_TIMEOUT),
            settings: Arc::new(provider),
        }
    }
}

impl Settings for Provider {
    fn backend(self: Arc<Self>, calls: Calls) -> Arc<dyn Backend> {
        Arc::new(Namespaces::new(self, calls))
    }
}
