//! The `openstack` driver: Nova servers and Zun capsules.
//!
//! `config` reads a provider, offline. [`session`] logs in with what [`clouds`] finds, and sends every call.
//! `backend` hands each order to its kind of label, `servers` or `capsule`. The other modules serve all kinds.

mod access;
mod addresses;
mod backend;
mod capsule;
pub mod clouds;
mod config;
mod floating;
mod images;
mod listing;
mod names;
mod networks;
mod ports;
mod preflight;
mod preview;
mod refusals;
mod replies;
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
