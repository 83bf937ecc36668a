//! The `openstack` driver: Nova servers and Zun capsules.
//!
//! `config` reads a provider, offline. [`session`] logs in with what [`clouds`] finds, and sends every call.
//! `backend` hands each order to its kind of label, `servers` or `capsule`, and each deletion to the `region` that
//! its record names. The other modules serve all kinds.

mod access;
mod addresses;
mod attachments;
mod backend;
mod capsule;
pub mod clouds;
mod config;
mod images;
mod listing;
mod mark;
mod names;
mod networks;
mod preflight;
mod preview;
mod refusals;
mod region;
mod replies;
mod security_groups;
mod servers;
pub mod session;
mod tags;

use std::sync::Arc;

use slipway_driver::{Backend, Calls, Driver, LaunchTimeout, Name, Offer, Order, Part, Result, Settings};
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

    fn read(&self, name: &Name, provider: &Section) -> Offer {
        let provider = Provider::read(name, provider);
        Offer {
            pools: provider.pools.iter().map(|(name, pool)| (name.clone(), pool.offer.clone())).collect(),
            attempts: provider.attempts,
            launch_timeout: LaunchTimeout::EachAttempt(provider.launch_timeout),
            settings: Arc::new(provider),
        }
    }
}

impl Settings for Provider {
    fn backend(self: Arc<Self>, calls: Calls) -> Arc<dyn Backend> {
        Arc::new(Project::new(self, calls))
    }

    fn preview(&self, order: &Order) -> Result<Vec<Part>> {
        preview::preview(self, order)
    }
}
