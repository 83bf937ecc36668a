//! What a launcher knows and the records don't show, published so that anyone can work out its decisions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use slipway_types::{
    Backing, LabelName, Name, NodeId, PoolId, PoolName, ProviderName, Recipe, Resources, TenantName,
};

use super::{BreakerState, PoolKey, Record};
use crate::Document;
use crate::time::Time;

/// A part of a launcher's status: the general one, or that of one provider. Each part ends with the session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LauncherStatus {
    /// The name of the launcher's locks.
    pub launcher: Name,
    /// The launcher's host.
    pub hostname: Name,
    /// When it first read the queue. It dates no request's arrival earlier.
    pub watching_since: Time,
    /// The tenants' limits in the launcher's file.
    pub tenants: BTreeMap<TenantName, Resources>,
    /// Other launchers' pools that have yet to answer a request which was left to them, each since when.
    pub awaited_peers: Vec<(PoolKey, Time)>,
    /// Its booting spare nodes that no request should take, as their launch is in trouble.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub doubtful_spares: BTreeSet<NodeId>,
    /// The providers that this part describes.
    pub providers: BTreeMap<ProviderName, ProviderFacts>,
}

/// A provider as its launcher sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProviderFacts {
    /// The driver's name.
    pub driver: Name,
    /// The most launches at once.
    pub max_concurrency: Option<u32>,
    /// The first probe has yet to end.
    pub starting: bool,
    /// Its spare nodes wait until its resources have been compared with the tree.
    pub unaudited: bool,
    /// Set while the backend is down.
    pub outage: Option<Outage>,
    /// The backend's own limits, less what others use.
    pub limits: Resources,
    /// Recent values of `limits`, each with the time at which it ended.
    pub earlier_limits: Vec<(Time, Resources)>,
    /// The pools that take requests.
    pub pools: BTreeMap<PoolName, PoolFacts>,
}

/// A backend's outage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    /// When the outage began.
    pub since: Time,
    /// The last error, in the backend's words.
    pub reason: String,
    /// It has outlasted the provider's `outage-timeout`.
    #[serde(default)]
    pub is_overdue: bool,
}

/// A pool as its launcher sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolFacts {
    /// The pool's id in the registry.
    pub id: PoolId,
    /// The pool's priority. Lower is preferred.
    pub priority: i64,
    /// The pool's own limits.
    pub limits: Resources,
    /// The backend's limits do not apply to the pool.
    pub ignores_backend_limits: bool,
    /// The labels that the pool offers.
    pub labels: BTreeMap<LabelName, LabelFacts>,
    /// How many slots in service answer to each set of labels, if the pool has fixed hosts.
    pub slots: Option<Vec<(Vec<LabelName>, u32)>>,
    /// The other slots.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slots_out: Vec<SlotsOut>,
    /// Each label's backing nodes, if the pool's nodes are slots on such.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backing: Option<BTreeMap<LabelName, Backing>>,
    /// The pool's circuit breakers.
    #[serde(rename = "backoffs")]
    pub breakers: Vec<BreakerState>,
}

/// Slots that are out of service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlotsOut {
    /// The name of their host, if it has a drain. Otherwise their hosts have failed.
    pub drained_host: Option<Name>,
    /// The labels that each answers to.
    pub labels: Vec<LabelName>,
    /// How many there are.
    pub count: u32,
}

/// A label as one pool offers it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LabelFacts {
    /// What one node costs.
    pub cost: Resources,
    /// The nodes do not count towards the backend's limits.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unmetered: bool,
    /// A ready node is checked before each hand-over.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub checked_before_use: bool,
    /// A node is made for one request.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub per_request: bool,
    /// The diskimage that the label boots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diskimage: Option<Name>,
    /// What its nodes are made from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipe: Option<Recipe>,
    /// Set while the label cannot be launched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unusable: Option<Unusable>,
}

/// A label's fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unusable {
    /// The fault, in the backend's words.
    pub reason: String,
    /// Requests still wait for the fault to pass.
    pub may_recover: bool,
    /// When the fault began.
    #[serde(default)]
    pub since: Time,
}

/// A status as the mirror holds it. Few are ever read, so it is parsed only then.
#[derive(Clone, Debug)]
pub struct PublishedStatus(pub Document, OnceLock<Option<LauncherStatus>>);

impl PublishedStatus {
    /// The status, unless it is malformed.
    pub fn status(&self) -> Option<&LauncherStatus> {
        self.1.get_or_init(|| self.0.view().ok()).as_ref()
    }
}

impl Record for PublishedStatus {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        Ok(Self(document, OnceLock::new()))
    }
}

/// Why a node is still building, in its backend's words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchNote {
    /// What the launch is waiting for.
    pub reason: String,
}

impl Record for LaunchNote {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        document.view()
    }
}
