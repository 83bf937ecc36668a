//! The instances of the simulated backend.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use slipway_driver::{ProviderName, Stamp, lock};
use slipway_model::time::Time;
use tokio::sync::Notify;

/// One site's view of the backend. A clone has the same instances.
#[derive(Clone, Default)]
pub struct Cloud {
    instances: Arc<Mutex<BTreeMap<String, Instance>>>,
    pub is_down: bool,
    /// Creates and deletions fail with a 5xx, while reads work.
    pub refuses_writes: bool,
    /// Deletions still work, as when an admission webhook is down.
    pub refuses_creates: bool,
    /// A deletion that begins now never ends.
    pub holds_deletions: bool,
    /// The fixed host does not answer.
    pub is_rebooting: bool,
    /// Notified when the fixed host goes or comes.
    pub host_changed: Arc<Notify>,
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
    /// What a node of label `small` was booted from.
    pub image: Option<&'static str>,
    pub has_run_a_job: bool,
    /// The tenant of the first job on one of its slots.
    pub tenant: Option<String>,
    /// Its deletion has begun, and will not end.
    pub is_stuck: bool,
}
