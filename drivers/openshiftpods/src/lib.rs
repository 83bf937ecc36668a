//! The `openshiftpods` driver: a pod for each node, in the existing namespace that its pool is named after.
//!
//! It uses nothing of OpenShift's. Jobs share a namespace, so the question is which token each gets: a
//! `scoped` one for its own pod or, only if the admin asks for it, the launcher's, as with Nodepool.

mod backend;
mod own_token;
mod pod;
mod preflight;
mod preview;
mod rights;
mod scoped;

use std::sync::Arc;

use slipway_driver::{
    Backend, Calls, Driver, LaunchSpec, Part, ProviderConfig, ProviderName, Result, Sampler, Settings,
};
use slipway_kube::config::{Dialect, Provider};
use slipway_kube::usage;
use slipway_yaml::Section;

use crate::backend::SharedNamespaces;

pub struct OpenShiftPods;

impl Driver for OpenShiftPods {
    fn name(&self) -> &'static str {
        "openshiftpods"
    }

    fn read(&self, name: &ProviderName, section: &Section) -> ProviderConfig {
        let provider = Arc::new(Provider::read(name, section, &Dialect::OPENSHIFT_PODS));
        let credentials = JobCredentials::read(section).unwrap_or(JobCredentials::Scoped);
        provider.config(Arc::new(PodProvider { provider: provider.clone(), credentials }))
    }

    fn schema_sample(&self) -> &'static str {
        slipway_kube::config::SCHEMA_SAMPLE
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum JobCredentials {
    Scoped,
    Launcher,
}

impl JobCredentials {
    const KEY: &str = "job-credentials";

    fn read(provider: &Section) -> Option<Self> {
        match provider.get::<String>(Self::KEY)?.as_str() {
            "scoped" => Some(Self::Scoped),
            "launcher" => Some(Self::Launcher),
            other => {
                provider.error(Self::KEY, format!("expected scoped or launcher, found {other:?}"));
                None
            }
        }
    }
}

#[derive(Debug)]
struct PodProvider {
    provider: Arc<Provider>,
    credentials: JobCredentials,
}

impl Settings for PodProvider {
    fn backend(self: Arc<Self>, calls: Calls) -> Arc<dyn Backend> {
        Arc::new(SharedNamespaces::new(self.provider.clone(), self.credentials, calls))
    }

    fn sampler(self: Arc<Self>, calls: Calls) -> Option<Box<dyn Sampler>> {
        usage::sampler(&self.provider, calls, usage::Extent::Pod)
    }

    fn preview(&self, launch: &LaunchSpec) -> Result<Vec<Part>> {
        preview::preview(&self.provider, self.credentials, launch)
    }
}
