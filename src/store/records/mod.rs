//! The records in ZooKeeper. Each type holds the fields that decisions need, beside the whole document.

mod bulletin;
mod failure;
mod node;
mod pool;
#[cfg(test)]
mod properties;
mod report;
mod request;
mod site;
mod slot;

pub use bulletin::{
    Backoff, Bulletin, LabelFacts, LaunchNote, Outage, PoolFacts, Posted, ProviderFacts, Unusable,
};
pub use failure::{About, Decline, Failure};
pub use node::{NewNode, Node, NodeDraft, NodeState};
pub use pool::{Component, PoolKey, Registration, Sighting};
pub use report::{Declined, NodeReport, Report, TenantUse};
pub use request::{MIN_READY_REQUESTOR, Request, RequestDraft, RequestState};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
pub use site::Site;
pub use slot::{Owner, RememberedKeys, SlotRecord};

use super::Document;

pub trait Record: Sized {
    /// `name` is the znode's. The error says what is wrong with the record.
    fn parse(name: &str, document: Document) -> Result<Self, String>;
}

/// Stands in where there is only a lock.
impl Record for () {
    fn parse(_name: &str, _document: Document) -> Result<Self, String> {
        Ok(())
    }
}

/// For keys where null means the same as absence.
fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// For keys where some of Nodepool's drivers store another type.
fn if_fitting<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(deserializer)?).ok())
}
