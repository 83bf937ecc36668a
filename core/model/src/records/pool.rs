use std::collections::BTreeSet;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};
use slipway_types::{LabelName, Name, PoolId, PoolName, ProviderName};

use super::{Record, null_as_default};
use crate::Document;
use crate::paths::znode_name;
use crate::time::Time;

const VERSION_PREFIX: &str = "slipway ";

/// A pool by its names in the configuration. Several launchers may each run a pool of the same key.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PoolKey {
    /// The provider's name.
    pub provider: ProviderName,
    /// The pool's name within the provider.
    pub pool: PoolName,
}

impl PoolKey {
    /// The key as a part of a znode's name.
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
    /// The host that the component runs on.
    pub hostname: Option<Name>,
    /// The kind of component, such as `pool`.
    pub kind: Name,
    /// The component's state, such as `running`.
    pub state: Name,
    /// The program's version, which tells Slipway from Nodepool.
    pub version: Option<Name>,
    /// The version of the records' format. Nodepool has only 0.
    pub model_api: u32,
}

impl Component {
    /// The entry for a component of this launcher.
    pub fn running(kind: &str, hostname: &Name) -> Self {
        Self {
            hostname: Some(hostname.clone()),
            kind: kind.into(),
            state: "running".into(),
            version: Some(format!("{VERSION_PREFIX}{}", env!("CARGO_PKG_VERSION")).into()),
            model_api: 0,
        }
    }

    /// Whether a Slipway launcher made the entry.
    pub fn is_slipway(&self) -> bool {
        self.version.as_ref().is_some_and(|version| version.starts_with(VERSION_PREFIX))
    }
}

/// A pool's promise to serve or decline every request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    /// The launcher that runs the pool.
    #[serde(flatten)]
    pub component: Component,
    /// The pool's id, as `declined_by` has it.
    pub id: PoolId,
    /// The pool's name.
    #[serde(default, deserialize_with = "null_as_default")]
    pub name: PoolName,
    /// The provider's name.
    #[serde(default, deserialize_with = "null_as_default")]
    pub provider_name: ProviderName,
    /// The labels that the pool offers.
    #[serde(default, deserialize_with = "null_as_default")]
    pub supported_labels: BTreeSet<LabelName>,
    /// The pool's priority. Lower is preferred.
    #[serde(default = "default_priority")]
    pub priority: i64,
    /// The pool is full or down, so pools of a worse priority do not leave requests to it.
    #[serde(default, deserialize_with = "null_as_default")]
    pub paused: bool,
    /// Whether the pause is for a job that lacks room. If a launcher does not say, as Nodepool does not, it is.
    #[serde(rename = "slipway_needs_room", default, skip_serializing_if = "Option::is_none")]
    pub needs_room: Option<bool>,
    /// The znode of its heartbeat. Each pass needs it, so it is worked out once, when the record is read.
    #[serde(skip)]
    pub heartbeat: Name,
}

fn default_priority() -> i64 {
    100
}

impl Registration {
    /// Whether the pool offers all of the labels.
    pub fn offers(&self, labels: &[LabelName]) -> bool {
        labels.iter().all(|label| self.supported_labels.contains(label))
    }

    /// Whether a job waits for room in the pool.
    pub fn calls_for_room(&self) -> bool {
        self.paused && self.needs_room.unwrap_or(true)
    }

    /// The pool's provider and name.
    pub fn key(&self) -> PoolKey {
        PoolKey { provider: self.provider_name.clone(), pool: self.name.clone() }
    }
}

impl Record for Registration {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        let pool: Self = document.view()?;
        Ok(Self { heartbeat: Heartbeat::znode_name(&pool.key(), &pool.supported_labels), ..pool })
    }
}

/// When a pool was last registered with these labels. It outlives launchers, so that the first one back after a restart knows
/// which labels to wait for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// The pool.
    #[serde(flatten)]
    pub pool: PoolKey,
    /// The labels that it offered.
    pub labels: BTreeSet<LabelName>,
    /// When it was last seen registered, by the writer's clock.
    pub seen: Time,
}

impl Heartbeat {
    /// Each set of labels has a znode of its own, so that a label which leaves a pool is waited for as a pool is.
    pub fn znode_name(pool: &PoolKey, labels: &BTreeSet<LabelName>) -> Name {
        let labels = BuildHasherDefault::<DefaultHasher>::default().hash_one(labels);
        format!("{}:{labels:016x}", pool.znode_name()).into()
    }
}

impl Record for Heartbeat {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        document.view()
    }
}
