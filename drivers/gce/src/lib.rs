//! The `gce` driver: a Compute Engine instance for each node.
//!
//! [`config`] reads a provider, and [`request`] turns a label into its call, both offline. [`api`] logs in and judges
//! errors. [`Zone`] is the [`slipway_cloud::Cloud`] of one zone of one project.

pub mod api;
mod catalog;
pub mod config;
mod instance;
mod request;
mod zone;

use std::sync::Arc;

use slipway_cloud::{CloudBackend, Places};
use slipway_driver::{
    Backend, Calls, Driver, LaunchSpec, LaunchTimeout, Part, ProviderConfig, ProviderName, Result, Settings,
};
use slipway_yaml::Section;

use crate::config::Provider;
pub use crate::zone::Zone;

const LOGIN_ADVICE: &str = "check project, zone and GOOGLE_APPLICATION_CREDENTIALS, and the account's roles";

pub struct Gce;

impl Driver for Gce {
    fn name(&self) -> &'static str {
        "gce"
    }

    fn resource_kind(&self) -> &'static str {
        "instances"
    }

    fn read(&self, name: &ProviderName, provider: &Section) -> ProviderConfig {
        let provider = Provider::read(name, provider);
        ProviderConfig {
            pools: provider.pools.iter().map(|(name, pool)| (name.clone(), pool.common.clone())).collect(),
            attempts: provider.timing.attempts,
            launch_timeout: LaunchTimeout::EachAttempt(provider.timing.launch_timeout),
            settings: Arc::new(provider),
        }
    }

    fn schema_sample(&self) -> &'static str {
        "cloud-images: [{name: a}]\npools: [{name: a, labels: [{name: a}]}]"
    }
}

impl Settings for Provider {
    /// A place is a project and a zone, with a slash between them.
    fn backend(self: Arc<Self>, calls: Calls) -> Arc<dyn Backend> {
        let home = format!("{}/{}", self.project, self.zone);
        let labels = self.labels().map(|(key, ..)| (key, home.clone())).collect();
        let api = Arc::new(api::open(self.timing.gap, calls, |name| std::env::var(name).ok()));
        Arc::new(Places::new(labels, home, LOGIN_ADVICE, move |place| {
            let (project, zone) = place.rsplit_once('/')?;
            Some(Arc::new(CloudBackend::new(Zone::new(self.clone(), api.clone(), project, zone))))
        }))
    }

    fn preview(&self, launch: &LaunchSpec) -> Result<Vec<Part>> {
        request::preview(self, launch)
    }
}
