//! What a driver makes of a provider's configuration.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use slipway_yaml::Section;

use crate::{Backend, Calls, Error, ErrorKind, Hosts, Name, Order, Part, Resources, Result};

/// One value of a provider's `driver` key.
pub trait Driver: Sync {
    fn name(&self) -> &'static str;

    /// What metrics call its leaked resources.
    fn resource_kind(&self) -> &'static str {
        "nodes"
    }

    /// Reads a provider, offline. The core has taken the keys that all providers have. Report faults through
    /// the section and carry on, so that one run finds them all: the result is discarded if any was an error.
    fn read(&self, name: &Name, provider: &Section) -> Offer;
}

/// A provider's pools, and how to reach its backend.
#[derive(Clone, Debug)]
pub struct Offer {
    pub pools: BTreeMap<Name, Pool>,
    /// Attempts for one node in total (`launch-retries`).
    pub attempts: u32,
    pub launch_timeout: LaunchTimeout,
    pub settings: Arc<dyn Settings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchTimeout {
    EachAttempt(Duration),
    AllAttempts(Duration),
}

impl Offer {
    /// Whether nodes are slots on fixed hosts. Only one launcher at a time may run such a provider.
    pub fn has_hosts(&self) -> bool {
        self.pools.values().any(|pool| pool.hosts.is_some())
    }
}

/// A provider's driver-specific configuration.
pub trait Settings: Debug + Send + Sync {
    /// Does no I/O and cannot fail: a backend connects on first use, and again after a fault. Whatever it
    /// runs in the background must end when it is dropped.
    fn backend(self: Arc<Self>, calls: Calls) -> Arc<dyn Backend>;

    /// What a launch would send, in order, built by the launch's own code. Does no I/O.
    fn preview(&self, _order: &Order) -> Result<Vec<Part>> {
        Err(Error::new(ErrorKind::Never, "its driver cannot show a launch"))
    }

    /// What the templates of the order's label can use.
    fn variables(&self, order: &Order) -> serde_json::Value {
        serde_json::json!({"request": order.request})
    }
}

#[derive(Clone, Debug, Default)]
pub struct Pool {
    /// Lower is preferred. `None` takes the provider's.
    pub priority: Option<i64>,
    pub limits: Resources,
    /// The [`crate::Survey::limits`] do not apply to it.
    pub ignores_backend_limits: bool,
    /// `node-attributes`, copied to each node.
    pub attributes: Option<serde_json::Value>,
    pub labels: BTreeMap<Name, Label>,
    /// With these the pool launches nothing: the core keeps a ready node for each slot of each host that the
    /// survey finds well, and only allocated ones count towards limits. A host is in one pool of its provider.
    pub hosts: Option<Arc<Hosts>>,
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
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Label {
    /// What one node costs, as far as the configuration tells. A [`crate::Survey`] may know better.
    pub cost: Resources,
    /// A ready node can die unnoticed, so [`Backend::check`] is asked before it is handed out.
    pub perishable: bool,
    /// The top-level diskimage that it boots. The core then finds the builder's upload, and writes the node's
    /// `image_id`, `username`, `python_path` and `shell_type`.
    pub image: Option<Name>,
    /// Its nodes neither count towards the [`crate::Survey::limits`] nor wait for them.
    pub unmetered: bool,
    /// A node is made for its request, and is deleted rather than given to another.
    pub bespoke: bool,
}
