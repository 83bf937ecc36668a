//! The `kubernetes` driver: a namespace for each node, with a pod in it if the label asks for one.

use std::sync::Arc;

use slipway_driver::{Driver, ProviderConfig, ProviderName};
use slipway_kube::config::{Dialect, Provider, SCHEMA_SAMPLE};
use slipway_kube::namespaces::NamespaceSettings;
use slipway_kube::tenancy::Tenancy;
use slipway_yaml::Section;

pub struct Kubernetes;

impl Driver for Kubernetes {
    fn name(&self) -> &'static str {
        PlainNamespaces::DRIVER
    }

    fn read(&self, name: &ProviderName, provider: &Section) -> ProviderConfig {
        let provider = Arc::new(Provider::read(name, provider, &Dialect::KUBERNETES));
        provider
            .config(Arc::new(NamespaceSettings { provider: provider.clone(), tenancy: |_| PlainNamespaces }))
    }

    fn schema_sample(&self) -> &'static str {
        SCHEMA_SAMPLE
    }
}

struct PlainNamespaces;

impl Tenancy for PlainNamespaces {
    const DRIVER: &'static str = "kubernetes";
    const MAKES_US_ADMIN: bool = false;
    const CONNECTION_TYPE: &'static str = "namespace";
    const NAMES_CONNECTION: bool = true;
}
