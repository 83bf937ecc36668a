//! What one launcher knows that is not in ZooKeeper, and how each event changes it.

mod backing;
mod booting;
mod breakers;
mod faults;
mod health;
mod launcher;
mod on_launch;
mod on_probe;
mod on_step;
mod silence;
mod work;

pub use backing::BackingClocks;
pub use breakers::{Breakers, MAX_UNTESTED, Setback};
pub use faults::{FaultStarts, OUTAGE_TIMEOUT};
pub use health::ProviderHealth;
pub use launcher::{LauncherState, Observed, PoolState};
pub use silence::SILENT_AFTER;
pub use work::{Attempt, Check, LaunchedFor, NodeWork, RetryState, UNSCHEDULABLE_AFTER, Unscheduled};
