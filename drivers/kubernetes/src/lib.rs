//! The `kubernetes` driver: a namespace for each node, with a pod in it if the label asks for one.
//!
//! [`config`] reads a provider and [`objects`] turns a label into manifests, both offline. [`cluster`] sends
//! them, and [`watch`] follows them until [`readiness`] is satisfied. [`Pods`] puts these together for pods in
//! any namespace, and [`Namespaces`] for a namespace to each node. The OpenShift drivers build on those two.

mod backend;
mod backoff;
pub mod cluster;
pub mod config;
mod location;
pub mod manifests;
pub mod objects;
pub mod owner;
mod pods;
pub mod preflight;
pub mod preview;
pub mod pull_secrets;
pub mod readiness;
mod roles;
mod teardown;
mod tenancy;
pub mod watch;

use std::sync::Arc;

use slipway_driver::{Backend, Calls, Driver, Name, Offer, Order, Part, Result, Settings};
use slipway_yaml::Section;

pub use crate::backend::Namespaces;
pub use crate::backoff::Backoff;
use crate::config::{Dialect, Provider};
pub use crate::location::{Clusters, Place};
pub use crate::pods::{Pods, Starting};
pub use crate::tenancy::Tenancy;

pub struct Kubernetes;

impl Driver for Kubernetes {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    fn read(&self, name: &Name, provider: &Section) -> Offer {
        let provider = Arc::new(Provider::read(name, provider, &Dialect::KUBERNETES));
        provider.offer(provider.clone())
    }
}

impl Settings for Provider {
    fn backend(self: Arc<Self>, calls: Calls) -> Arc<dyn Backend> {
        Arc::new(Namespaces::new(self, calls, tenancy::Plain))
    }

    fn variables(&self, order: &Order) -> serde_json::Value {
        preview::variables(self, order)
    }

    fn preview(&self, order: &Order) -> Result<Vec<Part>> {
        preview::namespace_node(self, &tenancy::Plain, order)
    }
}
