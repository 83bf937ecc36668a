//! The ids and values that Slipway's core and its drivers share.
//!
//! They are apart from the model so that no driver can see a record, and a change to a record rebuilds no driver.

#![warn(missing_docs)]

mod backoff;
mod error;
mod hosts;
mod ids;
mod node;
mod ownership;
mod provider;
mod resources;

pub use backoff::Backoff;
pub use error::{Error, ErrorKind, ErrorScope, Result, STUCK_AFTER};
pub use hosts::{Host, HostAddress, HostId, Hosts, KnownKeys};
pub use ids::{
    ExternalId, LabelName, Name, NodeId, PoolId, PoolName, ProviderName, Recipe, RequestId, SiteId,
    TenantName, ZoneName,
};
pub use node::{Connection, NodeInfo, RequestFacts, Secret};
pub use ownership::{Claim, ExternalKind, ExternalObject, ExternalRef, Inventory, Location, Stamp};
pub use provider::{Backing, Label, LaunchTimeout, Pool, ProviderStatus};
pub use resources::{Amount, Resources, Shortfall, limit_key};
