//! The `openshift` driver: the `kubernetes` driver with projects for namespaces.
//!
//! The launcher needs only to request projects and to get them. It becomes the admin of each, and sees no others.

mod mark;
mod projects;
mod registry;

use std::sync::Arc;

use slipway_driver::{Driver, ProviderConfig, ProviderName};
use slipway_kube::config::{Dialect, Provider, SCHEMA_SAMPLE};
use slipway_kube::namespaces::NamespaceSettings;
use slipway_yaml::Section;

use crate::projects::Projects;

pub struct OpenShift;

impl Driver for OpenShift {
    fn name(&self) -> &'static str {
        "openshift"
    }

    fn read(&self, name: &ProviderName, provider: &Section) -> ProviderConfig {
        let provider = Arc::new(Provider::read(name, provider, &Dialect::OPENSHIFT));
        let tenancy = |provider: &Provider| Projects::new(provider.name.clone());
        provider.config(Arc::new(NamespaceSettings { provider: provider.clone(), tenancy }))
    }

    fn schema_sample(&self) -> &'static str {
        SCHEMA_SAMPLE
    }
}
