//! The `openstack` driver: Nova servers and Zun capsules.
//!
//! [`config`] reads a provider, offline. [`session`] logs in with what [`clouds`] finds, and sends every call. `nova`
//! and `zun` are the two kinds of cloud, a [`region`] has one of each, and `backend` chooses among these.

mod attachments;
mod backend;
pub mod clouds;
pub mod config;
mod images;
mod names;
mod networks;
mod nova;
mod preflight;
mod preview;
pub mod region;
mod replies;
mod security_groups;
mod service;
pub mod session;
mod zun;

use std::path::Path;
use std::sync::Arc;

use slipway_driver::{
    Backend, Calls, Driver, LaunchSpec, LaunchTimeout, Part, ProviderConfig, ProviderName, Result, Sampler,
    Settings,
};
use slipway_yaml::Section;

use crate::backend::Project;
use crate::config::Provider;

pub struct OpenStack;

impl Driver for OpenStack {
    fn name(&self) -> &'static str {
        "openstack"
    }

    fn resource_kind(&self) -> &'static str {
        "instances"
    }

    fn exclude_file(&self, path: &Path) {
        clouds::exclude_file(path);
    }

    fn read(&self, name: &ProviderName, provider: &Section) -> ProviderConfig {
        let provider = Provider::read(name, provider);
        ProviderConfig {
            pools: provider.pools.iter().map(|(name, pool)| (name.clone(), pool.common.clone())).collect(),
            attempts: provider.attempts,
            launch_timeout: LaunchTimeout::EachAttempt(provider.launch_timeout),
            settings: Arc::new(provider),
        }
    }

    fn schema_sample(&self) -> &'static str {
        "diskimages: [{name: a}]\n\
         cloud-images: [{name: a}]\n\
         pools: [{name: a, labels: [{name: a}, {name: b, type: capsule, spec: {containers: [{image: a}]}}]}]"
    }
}

impl Settings for Provider {
    fn backend(self: Arc<Self>, calls: Calls) -> Arc<dyn Backend> {
        Arc::new(Project::new(self, calls))
    }

    fn sampler(self: Arc<Self>, calls: Calls) -> Option<Box<dyn Sampler>> {
        self.reads_diagnostics.then(|| Box::new(nova::Diagnostics::new(self, calls)) as _)
    }

    fn preview(&self, launch: &LaunchSpec) -> Result<Vec<Part>> {
        preview::preview(self, launch)
    }
}
