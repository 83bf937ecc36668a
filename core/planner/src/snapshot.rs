//! The part of a pass that no decision changes.

use std::ops::Deref;
use std::time::Duration;

use slipway_model::records::{Node, NodeState, PoolKey};
use slipway_model::{Entry, Scope};
use slipway_types::{LabelName, NodeId, ProviderName, RequestId, Resources, STUCK_AFTER};

use crate::input::PlanningInput;
use crate::registry::Registry;
use crate::state::NodeWork;

/// How long a launch goes on after its request has gone. When Zuul resets a gate it cancels requests and makes
/// the same ones again moments later.
pub const ORPHAN_TIMEOUT: Duration = Duration::from_secs(5);

/// The input, and what is worked out from it once for all rules.
pub struct Snapshot<'a> {
    input: PlanningInput<'a>,
    pub registry: Registry<'a>,
    /// The nodes that are neither spare nor in another's hands.
    pub unsettled_nodes: Vec<(&'a NodeId, &'a Entry<Node>)>,
    /// Our launches whose request has gone, and that another request may still take.
    pub orphans: Vec<(&'a NodeId, &'a Node)>,
    /// The nodes that have been `deleting` for [`STUCK_AFTER`].
    stuck: Vec<&'a Node>,
}

/// A node that is allocated to a request and may yet answer it.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub id: &'a NodeId,
    pub entry: &'a Entry<Node>,
    pub node: &'a Node,
}

impl<'a> Deref for Snapshot<'a> {
    type Target = PlanningInput<'a>;
    fn deref(&self) -> &Self::Target {
        &self.input
    }
}

impl<'a> Snapshot<'a> {
    pub fn new(input: PlanningInput<'a>) -> Self {
        let unsettled_nodes = input.unsettled_nodes();
        let orphan = |&(id, entry): &(&'a NodeId, &'a Entry<Node>)| {
            let node =
                entry.record().filter(|it| it.state == NodeState::Building && it.allocated_to.is_none())?;
            let is_launching = input.state.observed.is_some()
                || matches!(input.state.work.get(id), Some(NodeWork::Launching { .. }));
            let is_kept = !input.has_passed(entry.changed + ORPHAN_TIMEOUT) && !input.predates_restore(id);
            (input.is_ours(entry) && is_launching && is_kept).then_some((id, node))
        };
        let orphans = unsettled_nodes.iter().filter_map(orphan).collect();
        let records = unsettled_nodes.iter().filter_map(|(_, entry)| entry.record());
        let stuck = records.filter(|node| is_stuck(input, node)).collect();
        Self { input, registry: Registry::new(input), unsettled_nodes, orphans, stuck }
    }

    /// What the scope's nodes use that may stay for days: those on hold, and those whose deletion is stuck.
    pub fn held(&self, scope: &Scope) -> Resources {
        let Some(usage) = self.mirror.index().usage.get(scope) else { return Resources::default() };
        let mut held = usage.held.clone();
        for ((pool, label), count) in &usage.held_unpriced {
            held.add_times(&self.charge(scope, pool, [label]), *count);
        }
        for node in self.stuck.iter().filter(|node| Scope::of(node).any(|it| it == *scope)) {
            if self.counts_in(scope, &node.pool_key(), &node.label()) {
                held += &self.cost(node);
            }
        }
        let was_counted = |node: &&Node| node.state == NodeState::Hold || is_stuck(self.input, node);
        self.stranded_in(scope).into_iter().filter(was_counted).for_each(|node| held -= &self.cost(node));
        held
    }

    /// Whether `cost` can come to fit the scope without the end of a hold or of a stuck deletion.
    pub fn fits_beside_holds(&self, scope: &Scope, cost: &Resources) -> bool {
        self.limits(scope).is_none_or(|limits| limits.shortfall(&self.held(scope), cost).is_none())
    }

    /// Whether the provider's nodes are ours to free, check and delete.
    pub fn manages(&self, provider: &ProviderName) -> bool {
        self.config.providers.contains_key(provider)
            && !self.registry.standby.iter().any(|pool| pool.key.provider == *provider)
    }

    /// Whether the unlocked node is ours to free or delete. A provider that has left our file may be on its way to
    /// another launcher, so at first only the nodes that no job will use again are.
    pub fn cleans_up(&self, node: &Node) -> bool {
        use NodeState::{Aborted, Deleted, Deleting, Failed, InUse, Used};
        let is_spent = matches!(node.state, InUse | Used | Failed | Aborted | Deleting | Deleted);
        self.manages(&node.provider)
            || (self.state.retired.contains_key(&node.provider)
                && !self.registry.present.keys().any(|pool| pool.provider == node.provider)
                && (is_spent || !self.is_alive(&node.pool_key())))
    }

    /// Whether the pool is registered, or may only be restarting.
    pub fn is_alive(&self, pool: &PoolKey) -> bool {
        self.registry.present.contains_key(pool)
            || self.recent_heartbeats().any(|heartbeat| heartbeat.pool == *pool)
    }

    /// The free spare nodes of a pool and label, the oldest first.
    pub fn spares(
        &self,
        pool: &PoolKey,
        label: &LabelName,
    ) -> impl Iterator<Item = &'a NodeId> + Clone + use<'a> {
        let spares = self.mirror.index().spares.get(&(pool.clone(), label.clone()));
        spares.into_iter().flatten().map(|(_, id)| id)
    }

    /// The request's nodes. One of an earlier try stays allocated while it is deleted, and is left out.
    pub fn members(&self, request: &RequestId) -> Vec<Member<'a>> {
        let member =
            |id| {
                let entry = self.mirror.nodes().get(id)?;
                let node = entry.record()?;
                matches!(node.state, NodeState::Init | NodeState::Building | NodeState::Ready)
                    .then_some(Member { id, entry, node })
            };
        self.mirror.index().allocations.get(request).into_iter().flatten().filter_map(member).collect()
    }
}

fn is_stuck(input: PlanningInput, node: &Node) -> bool {
    node.state == NodeState::Deleting && input.has_passed(node.state_time + STUCK_AFTER)
}
