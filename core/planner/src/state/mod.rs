//! What one launcher knows that is not in ZooKeeper, and how each event changes it.

mod capacity;
mod faults;
mod health;
mod launcher;
mod on_backend;
mod on_step;
mod work;

pub use capacity::CapacityBackoffs;
pub use faults::{FaultStarts, OUTAGE_TIMEOUT};
pub use health::ProviderHealth;
pub use launcher::{LauncherState, Observed, PoolState};
pub use on_backend::LaunchedFor;
pub use work::{Check, NodeWork, RetryState};
