//! The `azure` driver: a virtual machine or a container group for each node.
//!
//! [`config`] reads a provider, and `requests` turns a label into its call, both offline. [`api`] logs in to the Resource
//! Manager and judges its errors. [`Machines`] and [`Groups`] are the two [`slipway_cloud::Cloud`]s of a resource group.

pub mod api;
pub mod config;
mod groups;
mod machines;
mod monitor;
mod requests;

use std::sync::Arc;

use slipway_cloud::{CloudBackend, Places};
use slipway_driver::{
    Backend, Calls, Driver, LaunchSpec, LaunchTimeout, Part, ProviderConfig, ProviderName, Result, Sampler,
    Settings,
};
use slipway_yaml::Section;

use crate::api::{Api, CONTAINER_GROUPS, MACHINES, ResourceGroup};
use crate::config::{Kind, Provider};
pub use crate::groups::Groups;
pub use crate::machines::Machines;

const LOGIN_ADVICE: &str = "check auth-path, location and resource-group. The identity must be a Contributor in that group, and a Reader of the subscription";

pub struct Azure;

impl Driver for Azure {
    fn name(&self) -> &'static str {
        "azure"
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
        "diskimages: [{name: a}]\n\
         cloud-images: [{name: a, image-reference: {}, image-filter: {}, community-gallery-image: {}, shared-gallery-image: {}}]\n\
         pools: [{name: a, labels: [{name: a, hardware-profile: {}}, {name: b, type: container-group}]}]"
    }
}

impl Settings for Provider {
    /// A place is a type of resource, a subscription and a resource group, with slashes between them. The subscription
    /// is empty if the file of `auth-path` could not be read yet.
    fn backend(self: Arc<Self>, calls: Calls) -> Arc<dyn Backend> {
        let own = self.identity.current_subscription(variable).unwrap_or_default();
        let place = |kind: api::Type| format!("{}/{own}/{}", kind.name, self.resource_group);
        let of_label =
            |kind: &Kind| place(if matches!(kind, Kind::Group(_)) { CONTAINER_GROUPS } else { MACHINES });
        let (labels, usual) =
            (self.labels().map(|(key, _, label)| (key, of_label(&label.kind))).collect(), place(MACHINES));
        let api = open(&self, &own, calls.clone());
        Arc::new(Places::new(labels, usual, LOGIN_ADVICE, move |place| {
            let (kind, (subscription, name)) =
                place.split_once('/').and_then(|(kind, rest)| Some((kind, rest.split_once('/')?)))?;
            let api =
                if subscription == own { api.clone() } else { open(&self, subscription, calls.clone()) };
            let group = ResourceGroup::new(api, name);
            match kind {
                _ if kind == MACHINES.name => {
                    Some(Arc::new(CloudBackend::new(Machines::new(self.clone(), group))))
                }
                _ if kind == CONTAINER_GROUPS.name => {
                    Some(Arc::new(CloudBackend::new(Groups::new(self.clone(), group))))
                }
                _ => None,
            }
        }))
    }

    fn sampler(self: Arc<Self>, calls: Calls) -> Option<Box<dyn Sampler>> {
        let group =
            self.reads_monitor.then(|| ResourceGroup::new(open(&self, "", calls), &self.resource_group))?;
        Some(Box::new(monitor::Monitor { provider: self, resource_group: group }))
    }

    fn preview(&self, launch: &LaunchSpec) -> Result<Vec<Part>> {
        requests::preview(self, launch)
    }
}

fn open(provider: &Provider, subscription: &str, calls: Calls) -> Arc<Api> {
    Arc::new(api::open(provider, Some(subscription).filter(|it| !it.is_empty()), calls, variable))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}
