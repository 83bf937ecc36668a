//! Nodes that no request of ours is gathering: deleting, freeing and expiring them.

use std::time::Duration;

use slipway_driver::NodeId;

use super::pass::Pass;
use super::{Cause, NodeStep, Step, Task, Work};
use crate::store::records::{Node, NodeState, RequestState};
use crate::store::{Body, Slot};

/// How long a launch goes on after its request has gone. When Zuul resets a gate it cancels requests and makes
/// the same ones again moments later.
const KEEP_UNALLOCATED: Duration = Duration::from_secs(5);
/// Another launcher locks its `init` node right after making it. One that stays unlocked this long is lost.
const LOST_INIT: Duration = Duration::from_secs(60);

impl<'a> Pass<'a> {
    pub fn tend_nodes(&mut self) {
        for (id, work) in &self.world.own.work {
            let slot = self.mirror.nodes().get(id);
            let ours = slot.is_some_and(|slot| slot.lock.is_ours());
            let current = match (work, slot.and_then(Slot::record).map(|node| node.state)) {
                (Work::DeleteFailed { .. }, state) => state == Some(NodeState::Deleting),
                (Work::Deleting { .. } | Work::Deleted, state) => ours && state.is_some(),
                (_, state) => ours && matches!(state, Some(NodeState::Building | NodeState::Deleting)),
            };
            if !current {
                self.plan.tasks.push(Task::Forget(id.clone()));
            }
        }
        for (id, slot) in self.unsettled_nodes() {
            let step = match &slot.body {
                _ if self.is_taken(id) || slot.lock.is_theirs() => None,
                Body::Record(node) if self.is_ours(slot) => self.tend_own(id, slot, node),
                Body::Record(node) if self.tends(&node.provider) => self.tend_unlocked(id, slot, node),
                Body::Empty => Some(NodeStep::Remove),
                _ => slot.lock.is_ours().then_some(NodeStep::Unlock),
            };
            let needs_lock = matches!(step, Some(NodeStep::Delete(_))) && !slot.lock.is_ours();
            if let Some(step) = step.filter(|_| !needs_lock || self.has_locks_to_spare(1)) {
                self.add(Step::Node(id.clone(), step));
            }
        }
    }

    fn tend_own(&mut self, id: &'a NodeId, slot: &Slot<Node>, node: &'a Node) -> Option<NodeStep> {
        let request = node.allocated_to.as_ref().and_then(|request| self.mirror.requests().get(request));
        let work = self.world.own.work.get(id);
        match node.state {
            NodeState::Deleting => match work {
                Some(Work::Deleting { .. }) => None,
                Some(Work::Deleted) => Some(NodeStep::Remove),
                // Unlocked while it backs off, so that an admin or another launcher can have a go.
                Some(Work::DeleteFailed { failures }) if !self.is_due(failures.retry_at) => {
                    Some(NodeStep::Unlock)
                }
                _ => {
                    self.plan.tasks.push(Task::Delete(id.clone()));
                    None
                }
            },
            // An executor that has lost its session may still write `hold`, but the resource is past saving.
            _ if matches!(work, Some(Work::Deleting { .. } | Work::Deleted)) => {
                Some(NodeStep::Delete(Cause::Marked))
            }
            NodeState::Init | NodeState::Building | NodeState::Ready => {
                if request.is_some_and(|request| request.lock.is_ours()) {
                    return None;
                }
                match (node.state, work) {
                    // Left by our last session.
                    (NodeState::Init, _) if !slot.lock.is_ours() => self.tend_unlocked(id, slot, node),
                    (NodeState::Init, _) => Some(NodeStep::Remove),
                    (state, _) if state == NodeState::Ready || node.allocated_to.is_some() => {
                        Some(NodeStep::Release)
                    }
                    (_, Some(Work::Launched(_))) => Some(NodeStep::Finish),
                    (_, Some(Work::Launching { .. }))
                        if !self.world.predates_restore(id)
                            && !self.is_due(slot.changed + KEEP_UNALLOCATED) =>
                    {
                        self.unallocated.push((id, node));
                        None
                    }
                    _ => Some(NodeStep::Delete(Cause::Unwanted)),
                }
            }
            // Someone wrote it without the lock, as an executor does that has lost its session.
            _ => Some(NodeStep::Unlock),
        }
    }

    fn tend_unlocked(&mut self, id: &NodeId, slot: &Slot<Node>, node: &Node) -> Option<NodeStep> {
        let delete = |cause| Some(NodeStep::Delete(cause));
        match node.state {
            NodeState::Init | NodeState::Building | NodeState::Ready if self.may_yet_be_wanted(id, node) => {
                None
            }
            NodeState::Init => {
                (self.is_ours(slot) || self.is_due(slot.changed + LOST_INIT)).then_some(NodeStep::Remove)
            }
            NodeState::Building | NodeState::InUse => delete(Cause::Abandoned),
            NodeState::Used => delete(Cause::Used),
            NodeState::Failed | NodeState::Aborted => delete(Cause::LaunchFailed),
            NodeState::Deleting => match self.world.own.work.get(id) {
                Some(Work::DeleteFailed { failures }) if !self.is_due(failures.retry_at) => None,
                _ => delete(Cause::Marked),
            },
            NodeState::Deleted => Some(NodeStep::Remove),
            NodeState::Ready => node.allocated_to.is_some().then_some(NodeStep::Release),
            NodeState::Hold => {
                let limit = node.hold_expiration.into_iter().chain(self.world.config.max_hold_age).min()?;
                self.is_due(node.state_time + limit).then_some(NodeStep::Delete(Cause::HoldAge))
            }
            NodeState::Testing => None,
        }
    }

    /// For a node that nobody holds. Adopts it, with its request, where that is possible.
    fn may_yet_be_wanted(&mut self, node_id: &NodeId, node: &Node) -> bool {
        let Some(id) = &node.allocated_to else { return false };
        let mut siblings = self.mirror.index().allocations.get(id).into_iter().flatten();
        let unread =
            self.mirror.is_stale(&id.into()) || siblings.any(|node| self.mirror.is_stale(&node.into()));
        let Some((slot, request)) =
            self.mirror.requests().get(id).and_then(|slot| Some((slot, slot.record()?)))
        else {
            return unread || (node.state == NodeState::Ready && !self.mirror.is_gone(id));
        };
        unread
            || self.is_taken(id)
            || match request.state {
                RequestState::Pending => !slot.lock.is_ours(),
                RequestState::Requested => !slot.lock.is_free() || self.adopt(id, request),
                // Nothing else protects a node that Zuul has yet to lock.
                RequestState::Fulfilled => node.state == NodeState::Ready && request.nodes.contains(node_id),
                RequestState::Failed => false,
            }
    }

    pub fn retire_old_spares(&mut self) {
        let config = self.world.config;
        for ((pool, label), spares) in &self.mirror.index().spares {
            let provider = config.providers.get(&pool.provider).filter(|_| self.tends(&pool.provider));
            let Some(offer) = provider.map(|provider| &provider.offer) else { continue };
            let (age, cause) = match config.labels.get(label).and_then(|label| label.max_ready_age) {
                _ if !offer.pools.contains_key(&pool.pool) && !offer.has_hosts() && !self.is_around(pool) => {
                    (Duration::ZERO, Cause::NoSuchPool)
                }
                _ if offer
                    .pools
                    .get(&pool.pool)
                    .and_then(|it| it.labels.get(label))
                    .is_some_and(|it| it.bespoke) =>
                {
                    (Duration::ZERO, Cause::Unwanted)
                }
                Some(age) => (age, Cause::ReadyAge),
                None => continue,
            };
            for (since, id) in spares {
                if !self.is_due(*since + age) || !self.has_locks_to_spare(1) {
                    break;
                }
                // Even if there is no step to spare, it is too old to hand out.
                self.add(Step::Node(id.clone(), NodeStep::Delete(cause.clone())));
                self.earmark(id);
            }
        }
    }
}
