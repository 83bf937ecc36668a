//! The `aws` driver: an EC2 instance for each node.
//!
//! [`config`] reads a provider, and [`requests`] turns a label into calls, both offline. [`api`] signs and sends them.
//! [`ec2`] is the [`slipway_cloud::Cloud`] of one region, and `backend` adds what an instance leaves behind.

pub mod api;
mod artifacts;
mod backend;
pub mod config;
pub mod ec2;
mod preflight;
mod requests;

use std::sync::Arc;

use slipway_driver::{
    Backend, Calls, Driver, LaunchSpec, LaunchTimeout, Part, ProviderConfig, ProviderName, Result, Settings,
};
use slipway_yaml::Section;

use crate::backend::Account;
use crate::config::Provider;

pub struct Aws;

impl Driver for Aws {
    fn name(&self) -> &'static str {
        "aws"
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
        "object-storage: {}\n\
         diskimages: [{name: a}]\n\
         cloud-images: [{name: a, image-filters: [{name: a}]}]\n\
         pools: [{name: a, labels: [{name: a, fleet: {}, iam-instance-profile: {}}]}]"
    }
}

impl Settings for Provider {
    fn backend(self: Arc<Self>, calls: Calls) -> Arc<dyn Backend> {
        Arc::new(Account::new(self, calls))
    }

    fn preview(&self, launch: &LaunchSpec) -> Result<Vec<Part>> {
        requests::preview(self, launch)
    }
}
