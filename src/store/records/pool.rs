use std::collections::BTreeSet;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};
use slipway_driver::Name;

use super::{Record, null_as_default};
use crate::store::Document;
use crate::store::paths::znode_name;
use crate::time::Time;

const VERSION_PREFIX: &str = "slipway ";

/// A pool by its names in the configuration. Several launchers may each run a pool of the same key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PoolKey {
    pub provider: Name,
    pub pool: Name,
}

impl PoolKey {
    pub fn znode_name(&self) -> Name {
        znode_name(&[&self.provider, &self.pool])
    }
}

impl fmt::Display for PoolKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.pool)
    }
}

/// What every entry in the component registry has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Component {
    pub hostname: Option<Name>,
    pub kind: Name,
    pub state: Name,
    pub version: Option<Name>,
    /// Nodepool tracks the lowest of all components, and has only version 0.
    pub model_api: u32,
}

impl Component {
    pub fn running(kind: &str, hostname: &Name) -> Self {
        Self {
            hostname: Some(hostname.clone()),
            kind: kind.into(),
            state: "running".into(),
            version: Some(format!("{VERSION_PREFIX}{}", env!("CARGO_PKG_VERSION")).into()),
            model_api: 0,
        }
    }

    pub fn is_slipway(&self) -> bool {
        self.version.as_ref().is_some_and(|version| version.starts_with(VERSION_PREFIX))
    }
}

/// A pool's promise to serve or decline every request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    #[serde(flatten)]
    pub component: Component,
    /// What goes into `declined_by`.
    pub id: Name,
    #[serde(default, deserialize_with = "null_as_default")]
    pub name: Name,
    #[serde(default, deserialize_with = "null_as_default")]
    pub provider_name: Name,
    #[serde(default, deserialize_with = "null_as_default")]
    pub supported_labels: BTreeSet<Name>,
    #[serde(default = "default_priority")]
    pub priority: i64,
    /// Pools of a worse priority don't leave requests to a paused one.
    #[serde(default, deserialize_with = "null_as_default")]
    pub paused: bool,
}

fn default_priority() -> i64 {
    100
}

impl Registration {
    pub fn key(&self) -> PoolKey {
        PoolKey { provider: self.provider_name.clone(), pool: self.name.clone() }
    }
}

impl Record for Registration {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        document.view()
    }
}

/// When a pool was last registered with these labels. It outlives launchers, so that the first one back after a restart knows
/// which labels to wait for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    #[serde(flatten)]
    pub pool: PoolKey,
    pub labels: BTreeSet<Name>,
    pub seen: Time,
}

impl Sighting {
    /// Each set of labels has a znode of its own, so that a label which leaves a pool is waited for as a pool is.
    pub fn znode_name(&self) -> Name {
        let labels = BuildHasherDefault::<DefaultHasher>::default().hash_one(&self.labels);
        format!("{}:{labels:016x}", self.pool.znode_name()).into()
    }
}

impl Record for Sighting {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        document.view()
    }
}
