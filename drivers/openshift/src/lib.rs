//! The `openshift` driver: the `kubernetes` driver with projects for namespaces.
//!
//! The launcher needs one right, to request projects. It becomes the admin of each, and sees no others.

mod mark;
mod projects;
mod registry;

use std::sync::Arc;

use slipway_driver::{Backend, Calls, Driver, Name, Offer, Order, Part, Result, Settings};
use slipway_kubernetes::Namespaces;
use slipway_kubernetes::config::{Dialect, Provider};
use slipway_yaml::Section;

use crate::projects::Projects;

pub struct OpenShift;

impl Driver for OpenShift {
    fn name(&self) -> &'static str {
        "openshift"
    }

    fn read(&self, name: &Name, provider: &Section) -> Offer {
        let provider = Arc::new(Provider::read(name, provider, &Dialect::OPENSHIFT));
        provider.offer(Arc::new(ProjectProvider(provider.clone())))
    }
}

#[derive(Debug)]
struct ProjectProvider(Arc<Provider>);

impl Settings for ProjectProvider {
    fn backend(self: Arc<Self>, calls: Calls) -> Arc<dyn Backend> {
        Arc::new(Namespaces::new(self.0.clone(), calls, Projects::new(self.0.name.clone())))
    }

    fn variables(&self, order: &Order) -> serde_json::Value {
        slipway_kubernetes::preview::variables(&self.0, order)
    }

    fn preview(&self, order: &Order) -> Result<Vec<Part>> {
        slipway_kubernetes::preview::namespace_node(&self.0, &Projects::new(self.0.name.clone()), order)
    }
}
