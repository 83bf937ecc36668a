//! What a new file would do to a site: the planner's decisions with it, beside those with the current one.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use slipway_model::config::Config;
use slipway_model::records::{Drain, Node, NodeState, PoolKey};
use slipway_model::time::Time;
use slipway_model::{Mirror, Scope};
use slipway_types::{
    Amount, Error, ErrorKind, Label, LabelName, Name, NodeId, ProviderName, ProviderStatus, RequestId,
};

use super::forecast::{Fate, Forecast};
use crate::evaluate::never_fits;
use crate::input::PlanningInput;
use crate::peers::Peer;
use crate::placement::Demand;
use crate::registry::LocalPool;
use crate::snapshot::Snapshot;
use crate::state::{LauncherState, ProviderHealth};
use crate::status::ObservedLauncher;

/// The results of probes, by provider.
pub type Probes = BTreeMap<ProviderName, Result<ProviderStatus, Error>>;

/// The effects of a new file.
#[derive(Clone, Debug, Serialize)]
pub struct Impact {
    /// The labels that a pool can serve now, and none could then.
    pub lost_labels: BTreeSet<LabelName>,
    /// The nodes that the change would delete: spare ones, and holds that a new limit ends.
    pub deleted: Vec<AffectedNode>,
    /// The nodes in use or on hold whose provider no launcher would have.
    pub stranded: Vec<AffectedNode>,
    /// The new limits that are below the present use.
    pub limits: Vec<PassedLimit>,
    /// The drains of pools that would be gone. Requests keep waiting for those until they are resumed.
    pub leftover_drains: Vec<Drain>,
    /// The queued requests.
    pub requests: Vec<RequestFate>,
}

/// A node that the change concerns.
#[derive(Clone, Debug, Serialize)]
pub struct AffectedNode {
    /// The node's id.
    pub id: NodeId,
    /// The node's label.
    pub label: LabelName,
    /// The node's pool.
    #[serde(flatten)]
    pub pool: PoolKey,
    /// The node's state.
    pub state: NodeState,
    /// Why it is affected.
    pub reason: String,
}

/// A limit that is below the present use. Nothing is deleted for that, but new nodes wait.
#[derive(Clone, Debug, Serialize)]
pub struct PassedLimit {
    /// The tenant or pool, in words.
    pub scope: String,
    /// What is limited.
    pub resource: Name,
    /// The new limit.
    pub limit: Amount,
    /// The present use.
    pub used: Amount,
}

/// What would become of one queued request.
#[derive(Clone, Debug, Serialize)]
pub struct RequestFate {
    /// The request's id.
    pub request: RequestId,
    /// What it asks for.
    pub labels: Vec<LabelName>,
    /// Its fate with the new file.
    #[serde(flatten)]
    pub fate: Fate,
    /// Whether the current file gives it another outcome.
    pub changed: bool,
}

impl Impact {
    /// Compares the two files on this mirror. An empty one leaves only what the files themselves show. `probes` has what
    /// the backends of changed providers have answered to the new settings.
    pub fn of(current: &Config, new: &Config, probes: Probes, mirror: &Mirror, now: Time) -> Self {
        let running = ObservedLauncher::all(mirror);
        let replaced = replaced_pools(current, new, &running);
        let [old_state, mut new_state] =
            [current, new].map(|config| stand_in(config, &replaced, &running, now));
        for (name, result) in &probes {
            let down = |error: &Error| ProviderHealth::Down {
                since: now,
                message: error.to_string(),
                is_overdue: true,
            };
            new_state.providers.insert(
                name.clone(),
                result.as_ref().map_or_else(down, |status| ProviderHealth::Up(status.clone())),
            );
        }
        let removed = current.providers.keys().filter(|name| !new.providers.contains_key(*name));
        new_state.retired.extend(removed.map(|name| (name.clone(), now)));
        let before = PlanningInput { config: current, mirror, state: &old_state, now };
        let after = PlanningInput { config: new, state: &new_state, ..before };
        let (old, forecast) = (Forecast::of(before), Forecast::of(after));

        let deleted = forecast.deletions.iter().filter(|(id, _)| !old.deletions.contains_key(*id));
        let deleted = deleted.filter_map(|(id, why)| Some(AffectedNode::new(id, mirror.node(id)?, why)));
        let nodes = mirror.nodes().iter().filter_map(|(id, entry)| Some((id, entry.record()?)));
        let is_stranded = |node: &Node| {
            !node.is_spare()
                && new_state.retired.contains_key(&node.provider)
                && !after.is_run(&node.provider)
        };
        let stranded = nodes.filter(|(_, node)| is_stranded(node));
        let loses_a_pool = |drain: &Drain| {
            current.pools().any(|(key, _)| drain.target.has_pool(&key) && new.pool(&key).is_none())
        };
        let request = |(id, fate): (RequestId, Fate)| {
            let changed = old.requests.get(&id).is_none_or(|it| !it.is_like(&fate));
            Some(RequestFate { labels: mirror.request(&id)?.labels.clone(), request: id, fate, changed })
        };
        Self {
            lost_labels: &servable_labels(before, &Probes::new()) - &servable_labels(after, &probes),
            deleted: deleted.collect(),
            stranded: stranded.map(|(id, node)| AffectedNode::new(id, node, remedy(node))).collect(),
            limits: passed_limits(before, after),
            leftover_drains: mirror
                .drains()
                .filter(|it| it.is_active(now) && loses_a_pool(it))
                .cloned()
                .collect(),
            requests: forecast.requests.into_iter().filter_map(request).collect(),
        }
    }

    /// Whether the change would fail jobs or strand nodes.
    pub fn does_harm(&self) -> bool {
        let would_fail = |it: &RequestFate| it.changed && matches!(it.fate, Fate::Fail { .. });
        !self.lost_labels.is_empty() || !self.stranded.is_empty() || self.requests.iter().any(would_fail)
    }
}

impl AffectedNode {
    fn new(id: &NodeId, node: &Node, reason: impl ToString) -> Self {
        let (label, pool) = (node.label(), node.pool_key());
        Self { id: id.clone(), label, pool, state: node.state, reason: reason.to_string() }
    }
}

fn remedy(stranded: &Node) -> &'static str {
    match stranded.state {
        NodeState::Hold => "delete it first",
        NodeState::Used | NodeState::Deleting => "let its deletion end first",
        _ => "drain its provider and wait first",
    }
}

/// The pools whose launchers would get the new file. One that has other providers than `current` has another file, and
/// keeps its pools.
fn replaced_pools(current: &Config, new: &Config, running: &[ObservedLauncher]) -> BTreeSet<PoolKey> {
    let has_current = |it: &ObservedLauncher| it.config.providers.keys().eq(current.providers.keys());
    let others = running.iter().filter(|it| !has_current(it) && running.iter().any(has_current));
    let kept = BTreeSet::from_iter(others.flat_map(|it| it.state.pools.keys()));
    current.pools().chain(new.pools()).map(|(key, _)| key).filter(|key| !kept.contains(key)).collect()
}

/// A launcher on `config` that knows what the running ones have learnt of their backends. The rest are taken to work.
fn stand_in(
    config: &Config,
    replaced: &BTreeSet<PoolKey>,
    running: &[ObservedLauncher],
    now: Time,
) -> LauncherState {
    let mut state = LauncherState::stand_in(config, replaced.clone(), now);
    for name in config.providers.keys() {
        let known = running.iter().find(|it| it.state.providers.contains_key(name)).map(|it| &it.state);
        let health =
            known.map_or(ProviderHealth::Up(ProviderStatus::default()), |it| it.providers[name].clone());
        state.providers.insert(name.clone(), health);
        state
            .fault_starts
            .extend(known.and_then(|it| Some((name.clone(), it.fault_starts.get(name)?.clone()))));
    }
    for (key, pool) in config.pools() {
        let launcher = running.iter().find(|it| it.state.pools.contains_key(&key));
        if let (Some(own), Some(launcher)) = (state.pools.get_mut(&key), launcher) {
            *own = launcher.state.pools[&key].clone();
        }
        let Some(ProviderHealth::Up(status)) = state.providers.get_mut(&key.provider) else { continue };
        for (name, label) in &pool.labels {
            // A label's probed cost and its fault hold for as long as its recipe does.
            let same =
                launcher.and_then(|it| it.config.label(&key, name)).filter(|it| it.recipe == label.recipe);
            let probed = (key.pool.clone(), name.clone());
            match (&label.flaw, same) {
                (Some(flaw), _) => _ = status.labels.insert(probed, Err(Error::new(ErrorKind::Never, flaw))),
                (None, Some(same)) => {
                    _ = status.labels.entry(probed).or_insert_with(|| Ok(same.cost.clone()))
                }
                (None, None) => _ = status.labels.remove(&probed),
            }
        }
    }
    state
}

/// The labels of which some pool could ever serve one node.
fn servable_labels(input: PlanningInput, probes: &Probes) -> BTreeSet<LabelName> {
    let snapshot = &Snapshot::new(input);
    let (uploads, is_live) = (&input.mirror.uploads, input.mirror.synced_since().is_some());
    let can_serve = |pool: LocalPool, name: &LabelName, label: &Label| {
        let demand =
            Demand { labels: std::slice::from_ref(name), tenant: None, may_reuse: true, is_min_ready: false };
        let lacks_image = is_live
            && label.image.as_ref().is_some_and(|it| uploads.newest(it, &pool.key.provider).is_none());
        let probed =
            pool.health.status().and_then(|status| status.labels.get(&(pool.key.pool.clone(), name.clone())));
        let is_refused = probed
            .is_some_and(|it| it.as_ref().is_err_and(|error| error.kind == ErrorKind::Never))
            || probes.get(&pool.key.provider).is_some_and(Result::is_err);
        label.flaw.is_none() && !is_refused && !lacks_image && never_fits(snapshot, pool, demand).is_none()
    };
    let mut ours = Vec::from_iter(snapshot.registry.local.iter().flat_map(|pool| {
        let labels = pool.config.labels.iter().filter(|(name, label)| can_serve(*pool, name, label));
        labels.map(|(name, _)| (name, input.config.backing(&pool.key.provider, name).map(|it| &it.label)))
    }));
    let peers = snapshot.registry.peers.iter().filter(|peer| !Peer::new(snapshot, peer).is_switched_off());
    let mut servable = BTreeSet::from_iter(peers.flat_map(|peer| &peer.supported_labels).cloned());
    // A slot needs its backing label, which may be a slot's too.
    while let Some(at) = ours.iter().position(|(_, backing)| backing.is_none_or(|it| servable.contains(it))) {
        servable.insert(ours.swap_remove(at).0.clone());
    }
    servable
}

fn passed_limits(before: PlanningInput, after: PlanningInput) -> Vec<PassedLimit> {
    let tenants = after.config.tenants.keys().cloned().map(Scope::Tenant);
    let mut passed = Vec::new();
    for scope in after.config.pools().map(|(key, _)| Scope::Pool(key)).chain(tenants) {
        let in_use = after.used(&scope);
        for (resource, limit) in after.limits(&scope).into_iter().flat_map(|limits| limits.iter()) {
            let used = in_use.amount(resource);
            if used > limit.max(Amount::ZERO)
                && before.limits(&scope).and_then(|it| it.get(resource)) != Some(limit)
            {
                passed.push(PassedLimit {
                    scope: scope.to_string(),
                    resource: resource.clone(),
                    limit,
                    used,
                });
            }
        }
    }
    passed
}
