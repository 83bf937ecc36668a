//! A provider's pools and labels as configured, and what a probe of its backend finds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slipway_yaml::Section;

use crate::{
    HostId, Hosts, KnownKeys, LabelName, Name, NodeInfo, PoolName, Recipe, Resources, Result, ZoneName,
};

/// A pool as the configuration describes it.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    /// The pool's priority, where lower is preferred. `None` takes the provider's.
    pub priority: Option<i64>,
    /// The pool's own limits, such as `max-servers`.
    pub limits: Resources,
    /// The [`crate::ProviderStatus::limits`] do not apply to it.
    pub ignores_backend_limits: bool,
    /// `node-attributes`, copied to each node.
    pub attributes: Option<serde_json::Value>,
    /// The labels that the pool offers.
    pub labels: BTreeMap<LabelName, Label>,
    /// The pool's fixed hosts. Such a pool launches nothing: the core keeps a ready node for each slot of each sound
    /// host, and only allocated ones count towards limits. A host is in one pool of its provider.
    pub hosts: Option<Arc<Hosts>>,
    /// Set if the pool's nodes are slots on backing nodes, which the core requests. It has each label. The pools of one
    /// provider agree on a label, and share its backing nodes.
    pub backing: Option<BTreeMap<LabelName, Backing>>,
}

impl Pool {
    /// Reads the keys that the pools of all drivers have, except `name`. `max-servers` overrides `limits`.
    pub fn read(pool: &Section, mut limits: Resources) -> Self {
        if let Some(servers) = pool.get::<i64>("max-servers") {
            limits.set(Resources::INSTANCES, servers.into());
        }
        Self {
            priority: pool.get("priority"),
            limits,
            ignores_backend_limits: false,
            attributes: pool.get::<serde_json::Map<_, _>>("node-attributes").map(Into::into),
            labels: BTreeMap::new(),
            hosts: None,
            backing: None,
        }
    }

    /// Whether its nodes are slots, fixed or backed. One launcher at a time runs the provider, or two would book one slot.
    pub fn has_slots(&self) -> bool {
        self.hosts.is_some() || self.backing.is_some()
    }

    /// Whether `max-servers` allows no node at all.
    pub fn is_switched_off(&self) -> bool {
        self.limits.allows_no_node()
    }
}

/// A label as one pool offers it.
#[derive(Clone, Debug, Default)]
pub struct Label {
    /// What one node costs, as far as the configuration tells. A [`crate::ProviderStatus`] may know better.
    pub cost: Resources,
    /// A ready node can die unnoticed, so its backend is asked before it is handed out. Other spare nodes are
    /// checked only after each probe.
    pub checked_before_use: bool,
    /// The top-level diskimage that it boots. The core gives each launch the builder's newest upload of it.
    pub image: Option<Name>,
    /// Its nodes neither count towards the [`crate::ProviderStatus::limits`] nor wait for them.
    pub unmetered: bool,
    /// A node is made for its request, and is deleted rather than given to another.
    pub per_request: bool,
    /// Why the configuration itself rules out every launch. The backend's probe has to report that too.
    pub flaw: Option<String>,
    /// What its nodes are made from. A spare node with another recipe is replaced. `None` for a slot.
    pub recipe: Option<Recipe>,
}

/// The backing nodes of one label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Backing {
    /// The label under which they are requested.
    pub label: LabelName,
    /// The slots of each new one.
    pub slots: u32,
    /// How long an empty one is kept.
    pub grace_time: Duration,
    /// The least age at which a sound one is given back.
    pub min_retention: Duration,
    /// The age from which one gets no more jobs.
    pub max_age: Option<Duration>,
    /// How long one attempt waits for a slot.
    pub timeout: Duration,
    /// Whether one may run the jobs of more than one tenant.
    pub is_shared: bool,
}

/// How long a launch may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchTimeout {
    /// Each attempt has this long.
    EachAttempt(Duration),
    /// All attempts together have this long.
    AllAttempts(Duration),
}

/// What a probe of a backend has found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProviderStatus {
    /// The backend's own limits on all of the provider's pools together, less what others use.
    pub limits: Resources,
    /// Each label's cost where the configuration cannot tell it, or why no launch of it can work. Requests wait a while
    /// for a label to recover, unless its error is [`crate::ErrorKind::Never`].
    pub labels: BTreeMap<(PoolName, LabelName), Result<Resources>>,
    /// The zones in which each label can be launched. A request's nodes share a zone that all of its labels have. If
    /// there is none, the driver chooses.
    pub zones: BTreeMap<(PoolName, LabelName), Vec<ZoneName>>,
    /// What goes into the records of each fixed host's slots, or why it should have none. The records of a host that is
    /// left out, as not yet looked at, stay as they are.
    pub hosts: BTreeMap<HostId, Result<Arc<NodeInfo>>>,
    /// Keys for the core to remember. Their hosts are left out of `hosts` until it has.
    pub first_seen_keys: KnownKeys,
}
