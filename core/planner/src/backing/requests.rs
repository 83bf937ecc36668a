//! Ending our requests for backing nodes.

use slipway_model::Entry;
use slipway_model::records::{Lease, NodeState, Request, RequestState};
use slipway_types::RequestId;

use super::assignment::Awaited;
use crate::ledger::Ledger;
use crate::snapshot::Snapshot;
use crate::step::{NodeStep, Step};

pub fn collect(snapshot: &Snapshot, ledger: &mut Ledger, awaited: &Awaited) {
    for id in snapshot.mirror.index().backing_requests.values().flatten() {
        let entry = snapshot.mirror.requests().get(id).filter(|entry| entry.ours);
        ledger.apply(Vec::from_iter(entry.and_then(|entry| ending(snapshot, id, entry, awaited))));
    }
}

/// Leases the node of a fulfilled request, and withdraws a request that has failed or is no longer needed. A launch
/// that has begun goes on: its node is kept for `grace-time`, like any other.
fn ending(snapshot: &Snapshot, id: &RequestId, entry: &Entry<Request>, awaited: &Awaited) -> Option<Step> {
    let (mirror, request) = (snapshot.mirror, entry.record()?);
    let order = request.order.as_ref()?;
    let is_ours_to_use = snapshot.registry.local.iter().any(|pool| {
        let backing = pool.config.backing.as_ref().and_then(|labels| labels.get(&order.label));
        pool.key.provider == order.provider && backing.is_some_and(|it| request.labels.contains(&it.label))
    });
    let mut nodes = Vec::new();
    match request.state {
        _ if !is_ours_to_use => {}
        RequestState::Pending => return None,
        RequestState::Requested if awaited.requests.contains_key(id) => return None,
        RequestState::Failed if awaited.failures.contains(id) => return None,
        RequestState::Requested | RequestState::Failed => {}
        RequestState::Fulfilled => {
            if request.nodes.iter().any(|node| mirror.is_stale(&node.into())) {
                return None;
            }
            // The node may have been deleted or held meanwhile, and its waiters then ask again.
            let is_untouched = |node: &&_| {
                mirror
                    .node(node)
                    .is_some_and(|it| it.state == NodeState::Ready && it.allocated_to.as_ref() == Some(id))
            };
            if let Some(node) = request.nodes.first().filter(is_untouched) {
                mirror.lock(&node.into()).is_free().then_some(())?;
                nodes.push((node.clone(), NodeStep::Lease(Lease::new(order, snapshot.now))));
            }
        }
    }
    Some(Step::CollectBacking { request: id.clone(), nodes })
}
