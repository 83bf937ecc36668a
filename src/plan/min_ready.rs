//! Keeping `min-ready` nodes ready. They are asked for like any other, so any launcher's pool may supply them.

use slipway_driver::{Name, RequestId};

use super::fill::Want;
use super::pass::Pass;
use super::{NodeStep, Step};
use crate::store::Slot;
use crate::store::records::{NodeState, Request};

/// Our requests are ephemeral, so like locks they add to the transaction that ends our session.
const MOST_OPEN: i64 = 200;

impl Pass<'_> {
    pub fn collect_min_ready(&mut self, id: &RequestId, slot: &Slot<Request>) {
        let Some(request) = slot.record().filter(|request| slot.ours && !request.is_open()) else { return };
        let mut nodes = Vec::new();
        for node_id in &request.nodes {
            if self.mirror.is_stale(&node_id.into()) {
                return;
            }
            // It may have been deleted or held meanwhile.
            let Some(slot) = self.mirror.nodes().get(node_id).filter(|slot| slot.lock.is_free()) else {
                continue;
            };
            if slot
                .record()
                .is_some_and(|node| node.state == NodeState::Ready && node.allocated_to.as_ref() == Some(id))
            {
                nodes.push((node_id.clone(), NodeStep::Release));
            }
        }
        self.add(Step::Collect {
            request: id.clone(),
            labels: request.labels.clone(),
            state: request.state,
            nodes,
        });
    }

    /// Comes after the queue, and asks only for what fits in the room that real requests have left.
    pub fn top_up_min_ready(&mut self) {
        // Half of a peer's transaction could show a node as neither asked for nor ready.
        if !self.mirror.is_current() {
            return;
        }
        let index = self.mirror.index();
        let mut allowed = MOST_OPEN - index.min_ready_requests.values().sum::<i64>();
        let mut labels = Vec::new();
        for (label, policy) in self.world.config.labels.iter().filter(|(_, policy)| policy.min_ready > 0) {
            let backing_off = self.world.own.min_ready_failures.get(label);
            if backing_off.is_some_and(|failures| !self.is_due(failures.retry_at)) {
                continue;
            }
            let spares = index.spare_counts.get(label).into_iter().flatten();
            let usable = spares.filter(|(pool, _)| self.is_around(pool)).map(|(_, count)| count);
            let counted: i64 = usable.chain(index.min_ready_requests.get(label)).sum();
            let mut missing = i64::from(policy.min_ready) - counted - self.about_to_be_spare(label);
            while missing > 0 && allowed > 0 && self.set_aside_room(label) {
                labels.push(label.clone());
                (missing, allowed) = (missing - 1, allowed - 1);
            }
        }
        if !labels.is_empty() {
            self.add(Step::TopUp { labels });
        }
    }

    /// Our nodes, and Zuul's leftovers, that have lost their request.
    fn about_to_be_spare(&self, label: &Name) -> i64 {
        let orphans = self.unsettled_nodes().filter_map(|(_, slot)| Some((slot, slot.record()?))).filter(
            |(slot, node)| {
                let unwanted = node.allocated_to.as_ref().is_none_or(|request| self.mirror.is_gone(request));
                let coming = match node.state {
                    NodeState::Building => slot.lock.is_ours(),
                    NodeState::Ready => !node.is_spare() && self.tends(&node.provider),
                    _ => false,
                };
                unwanted && coming && node.labels.contains(label)
            },
        );
        orphans.count() as i64
    }

    fn set_aside_room(&mut self, label: &Name) -> bool {
        let want =
            Want { labels: std::slice::from_ref(label), tenant: None, reuse: false, since: self.world.now };
        for local in self.registry.local.clone() {
            if local.missing_label(want.labels).is_none()
                && local
                    .crowded
                    .in_the_way(want.labels, want.since)
                    .all(|full| full.is_roomy() || self.is_due(full.failures.retry_at))
                && !local.is_bespoke(want.labels)
                && !self.paused.contains(local.key)
                && let Ok(fill) = self.fill(local, want)
                && fill.wait.is_none()
            {
                fill.charges.iter().for_each(|(scope, cost)| self.ledger.charge(scope, cost));
                return true;
            }
        }
        false
    }
}
