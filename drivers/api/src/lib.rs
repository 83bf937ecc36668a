//! The contract between Slipway's core and its drivers.
//!
//! A driver knows one backend and nothing of ZooKeeper, queues or tenants. It comes in three stages:
//!
//! 1. A [`Driver`] reads a provider's part of the configuration, offline, into an [`Offer`].
//! 2. The offer's [`Settings`] make a [`Backend`] when a launcher needs one.
//! 3. The backend launches, deletes and lists. Its [`Error`]s say what the core should do next.

mod backend;
mod calls;
mod error;
mod hosts;
mod ids;
mod offer;
mod ownership;
mod preview;
pub mod quantity;
pub mod refusal;
mod resources;
mod sample;
mod template;
mod throttled;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use backend::{
    Alert, Backend, BuiltImage, Connection, Details, Order, Progress, ReadyNode, Secret, Survey,
};
pub use calls::{CallCounts, CallLimits, Calls, Overload, Terms};
pub use error::{Error, ErrorKind, Result};
pub use hosts::{Host, HostAddress, HostId, Hosts, KnownKeys};
pub use ids::{Name, NodeId, RequestId, SiteId};
pub use offer::{Driver, Label, LaunchTimeout, Offer, Pool, Settings};
pub use ownership::{Claim, Listed, Location, Resource, ResourceKind, Stamp};
pub use preview::{Diagnosis, HIDDEN, Level, Part};
pub use resources::{Amount, Resources, Shortfall, limit_key};
pub use template::{RequestFacts, Templates};
pub use throttled::ThrottledTime;

/// A launch that has panicked must not take the others with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
