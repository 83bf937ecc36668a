//! The records in ZooKeeper. Each type holds the fields that decisions need, beside the whole document.

mod backing;
mod breaker;
mod drain;
mod failure;
mod node;
mod odd_request;
mod pool;
#[cfg(test)]
mod properties;
mod report;
mod request;
mod site;
mod slot;
mod status;
mod target;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub use self::backing::{BackedSlot, BackingOrder, Lease, identity};
pub use self::breaker::{BreakerCause, BreakerState};
pub use self::drain::{Drain, DrainTarget};
pub use self::failure::{About, Decline, Failure};
pub use self::node::{Job, NewNode, Node, NodeDraft, NodeState};
pub use self::pool::{Component, Heartbeat, PoolKey, Registration};
pub use self::report::{Declined, NodeReport, Report, TenantUse};
pub use self::request::{MAX_REQUEST_BYTES, MIN_READY_REQUESTOR, Request, RequestDraft, RequestState};
pub use self::site::{Baseline, Site, SiteOrigin};
pub use self::slot::{Owner, RememberedKeys, SlotRecord};
pub use self::status::{
    LabelFacts, LaunchNote, LauncherStatus, Outage, PoolFacts, ProviderFacts, PublishedStatus, SlotsOut,
    Unusable,
};
pub use self::target::{SpareTarget, TargetBound};
use super::Document;

/// A type that a znode's JSON is read as.
pub trait Record: Sized {
    /// Reads the record. `name` is the znode's. The error says what is wrong with the record.
    fn parse(name: &str, document: Document) -> Result<Self, String>;
}

/// Stands in where there is only a lock.
impl Record for () {
    fn parse(_name: &str, _document: Document) -> Result<Self, String> {
        Ok(())
    }
}

/// Reads a key whose null means the same as its absence.
fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Reads a key in which some of Nodepool's drivers store another type, and takes that for absence.
fn if_fitting<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(deserializer)?).ok())
}
