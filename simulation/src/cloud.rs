//! The instances of the simulated backend.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use slipway_driver::{ProviderName, Stamp, lock};
use slipway_model::time::Time;

/// One site's view of the backend. A clone has the same instances.
#[derive(Clone, Default)]
pub struct Cloud {
    instances: Arc<Mutex<BTreeMap<String, Instance>>>,
    pub is_down: bool,
    /// The share of launches that fail in a storm.
    pub failing_percent: u32,
}

impl Cloud {
    /// The instances by external id.
    pub fn instances(&self) -> MutexGuard<'_, BTreeMap<String, Instance>> {
        lock(&self.instances)
    }
}

#[derive(Clone, Default)]
pub struct Instance {
    pub provider: ProviderName,
    pub node: String,
    pub made: Time,
    pub stamp: Option<Stamp>,
    /// The site that made it, which only the judge knows. `None` if it was made by hand.
    pub maker: Option<usize>,
    pub has_run_a_job: bool,
}
