//! The `static` driver: hosts that exist already, each with a number of slots.
//!
//! The core keeps the slots' records. This driver tells it which hosts are well: `config` reads them, a
//! `lookout` probes each port in the background, `trust` verifies the keys, and `backend` answers from the `board` on
//! which the lookouts post.

mod backend;
mod board;
mod config;
mod host;
mod lookout;
mod pace;
mod preflight;
#[cfg(test)]
mod tests;
mod trust;

use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Backend, Calls, Driver, LaunchTimeout, Name, Offer, Order, Part, Result, Settings};
use slipway_yaml::Section;

use crate::backend::Fleet;
use crate::config::Provider;

pub struct Static;

impl Driver for Static {
    fn name(&self) -> &'static str {
        "static"
    }

    fn read(&self, name: &Name, provider: &Section) -> Offer {
        let provider = Provider::read(name, provider);
        Offer {
            pools: provider.pools.clone(),
            // Nothing is launched.
            attempts: 1,
            launch_timeout: LaunchTimeout::EachAttempt(Duration::ZERO),
            settings: Arc::new(provider),
        }
    }
}

impl Settings for Provider {
    /// Probes bypass the provider's gate. It protects one shared API, and here it would let a few silent hosts
    /// hold up all others.
    fn backend(self: Arc<Self>, _: Calls) -> Arc<dyn Backend> {
        Arc::new(Fleet::new(self))
    }

    fn preview(&self, _: &Order) -> Result<Vec<Part>> {
        Ok(Vec::new())
    }
}
