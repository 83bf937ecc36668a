//! What a pass is given, and the prices, limits and use that follow from it.

use std::collections::BTreeSet;
use std::time::Duration;

use slipway_model::config::Config;
use slipway_model::records::{Heartbeat, Node, NodeState, PoolKey, Registration, Request};
use slipway_model::time::Time;
use slipway_model::{Entry, Mirror, Scope};
use slipway_types::{Amount, ErrorKind, Label, LabelName, Name, NodeId, Resources, TenantName};

use crate::state::LauncherState;

/// How long a heartbeat lasts. A pool is thus waited for until at least five minutes after it left.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(6 * 60);

/// All that decisions depend on.
#[derive(Clone, Copy)]
pub struct PlanningInput<'a> {
    /// The launcher's file.
    pub config: &'a Config,
    /// The copy of ZooKeeper, which must be complete.
    pub mirror: &'a Mirror,
    /// What the launcher knows beyond that.
    pub state: &'a LauncherState,
    /// The time of the pass.
    pub now: Time,
}

impl<'a> PlanningInput<'a> {
    /// The scope's limits, or `None` where there is no limit at all.
    pub fn limits(&self, scope: &Scope) -> Option<&'a Resources> {
        let limits = match scope {
            Scope::Tenant(tenant) => self.config.tenants.get(tenant)?,
            Scope::Pool(key) => &self.config.pool(key)?.limits,
            Scope::Provider(provider) => &self.state.providers.get(provider)?.status()?.limits,
        };
        Some(limits).filter(|limits| !limits.is_empty())
    }

    /// What a new node would cost. Of a label that we don't know, all we can say is that it is one instance.
    pub fn price(&self, pool: &PoolKey, label: &LabelName) -> Resources {
        let probed = || {
            let status = self.state.providers.get(&pool.provider)?.status()?;
            status.labels.get(&(pool.pool.clone(), label.clone()))?.as_ref().ok()
        };
        let known = probed().or_else(|| Some(&self.config.label(pool, label)?.cost));
        known.cloned().unwrap_or_else(|| Resources::instance(Amount::ZERO, Amount::ZERO))
    }

    /// What the scope's nodes use, by their records alone.
    pub fn used(&self, scope: &Scope) -> Resources {
        let Some(usage) = self.mirror.index().usage.get(scope) else { return Resources::default() };
        let mut used = usage.recorded.clone();
        for ((pool, label), cost) in &usage.by_label {
            if !self.counts_in(scope, pool, label) {
                used -= cost;
            }
        }
        for ((pool, label), count) in &usage.unpriced {
            used.add_times(&self.charge(scope, pool, [label]), *count);
        }
        self.stranded_in(scope).into_iter().for_each(|node| used -= &self.cost(node));
        used
    }

    /// The tenants that have limits or nodes.
    pub fn tenants(&self) -> BTreeSet<&'a TenantName> {
        let with_nodes = self.mirror.index().usage.keys().filter_map(|scope| match scope {
            Scope::Tenant(tenant) => Some(tenant),
            _ => None,
        });
        self.config.tenants.keys().chain(with_nodes).collect()
    }

    /// The label under which the node's pool offers it, and its backend checks it.
    pub fn offered_label(&self, node: &'a Node) -> Option<(&'a LabelName, &'a Label)> {
        let pool = self.config.pool(&node.pool_key())?;
        node.labels.iter().find_map(|label| pool.labels.get_key_value(label))
    }

    /// The registry's pools, each with its znode and whether it is this session's.
    pub(crate) fn registrations(&self) -> impl Iterator<Item = (&'a Name, bool, &'a Registration)> {
        let all = self
            .mirror
            .pools()
            .iter()
            .filter_map(|(znode, entry)| Some((znode, entry.ours, entry.record()?)));
        all.filter(|(.., pool)| !self.stands_in_for(|| pool.key()))
    }

    /// The heartbeats of the pools that are registered, or were so lately.
    pub(crate) fn recent_heartbeats(&self) -> impl Iterator<Item = &'a Heartbeat> {
        self.heartbeats()
            .filter(|it| self.pool_drain(&it.pool).is_none() || !self.has_passed(it.seen + HEARTBEAT_TIMEOUT))
    }

    /// The recent heartbeats, and the old ones that a drain keeps.
    pub(crate) fn heartbeats(&self) -> impl Iterator<Item = &'a Heartbeat> {
        let all = self.mirror.heartbeats().values().filter_map(Entry::record);
        all.filter(|it| !self.stands_in_for(|| it.pool.clone()))
    }

    fn stands_in_for(&self, pool: impl FnOnce() -> PoolKey) -> bool {
        self.state.observed.as_ref().is_some_and(|it| it.replaces.contains(&pool()))
    }

    pub(crate) fn has_passed(&self, time: Time) -> bool {
        time <= self.now
    }

    /// Whether a node with the label counts towards the scope's limits.
    pub fn counts_in(&self, scope: &Scope, pool: &PoolKey, label: &LabelName) -> bool {
        scope.binds(|| self.config.label(pool, label).is_some_and(|label| label.unmetered))
    }

    /// What new nodes with these labels would add to the scope.
    pub(crate) fn charge<'l>(
        &self,
        scope: &Scope,
        pool: &PoolKey,
        labels: impl IntoIterator<Item = &'l LabelName>,
    ) -> Resources {
        let mut total = Resources::default();
        for label in labels.into_iter().filter(|label| self.counts_in(scope, pool, label)) {
            total += &self.price(pool, label);
        }
        total
    }

    /// What a node costs. Nodepool writes `resources` late or never, and the label's price stands in for them.
    pub(crate) fn cost(&self, node: &Node) -> Resources {
        if node.resources.is_empty() {
            self.price(&node.pool_key(), &node.label())
        } else {
            node.resources.clone()
        }
    }

    /// When the launcher first read ZooKeeper in this session.
    pub(crate) fn watching_since(&self) -> Time {
        match &self.state.observed {
            Some(observed) => observed.watching_since,
            None => self.mirror.first_synced().unwrap_or_default(),
        }
    }

    /// When the launcher first saw the request. An observer has only the requestor's clock to go by.
    pub(crate) fn arrival(&self, entry: &Entry<Request>) -> Time {
        let created = entry.record().and_then(|request| request.created);
        match created.filter(|_| self.state.observed.is_some()) {
            Some(created) => created.max(self.watching_since()).min(entry.seen),
            None => entry.seen,
        }
    }

    /// Whether we hold the node's lock, or have just made its record: it cannot be locked until its id is known.
    pub(crate) fn is_ours(&self, entry: &Entry<Node>) -> bool {
        if let Some(observed) = &self.state.observed {
            return entry.lock.has(&observed.contender);
        }
        let is_just_made = |node: &Node| {
            let pool = self.state.pools.get(&node.pool_key());
            node.state == NodeState::Init && pool.is_some_and(|pool| node.launcher.as_ref() == Some(&pool.id))
        };
        entry.lock.is_ours() || (entry.lock.is_free() && entry.record().is_some_and(is_just_made))
    }

    /// The nodes that are neither spare nor in another's hands. The mirror's index knows only its own session's locks,
    /// so an observer has to go through all nodes.
    pub(crate) fn unsettled_nodes(&self) -> Vec<(&'a NodeId, &'a Entry<Node>)> {
        let (nodes, unsettled) = (self.mirror.nodes(), &self.mirror.index().unsettled_nodes);
        match self.state.observed {
            Some(_) => {
                nodes.iter().filter(|(id, entry)| self.is_ours(entry) || unsettled.contains(*id)).collect()
            }
            None => unsettled.iter().filter_map(|id| nodes.get_key_value(id)).collect(),
        }
    }

    /// Whether the node is older than a restore of ZooKeeper, so that a job may have used it unrecorded.
    pub(crate) fn predates_restore(&self, id: &NodeId) -> bool {
        let site = self.mirror.site().filter(|site| site.restored.is_some());
        site.is_some_and(|site| self.mirror.node(id).is_some_and(|node| site.distrusts(node)))
    }

    /// Whether the node was made from other settings than its label has now.
    pub(crate) fn is_outdated(&self, node: &Node) -> bool {
        let current = || self.config.label(&node.pool_key(), node.labels.first()?)?.recipe.as_ref();
        node.recipe.as_ref().is_some_and(|recipe| current().is_some_and(|current| current != recipe))
    }

    /// Why a ready node is of no use, if a check or an audit has found that.
    pub(crate) fn defect(&self, id: &NodeId) -> Option<&'a str> {
        if self.predates_restore(id) {
            return Some("it dates from before a restore of ZooKeeper, and a job may have used it");
        }
        let error = self.state.checks.get(id)?.outcome.as_ref()?.1.as_ref().err()?;
        (error.kind != ErrorKind::Outage).then_some(&error.message)
    }
}
