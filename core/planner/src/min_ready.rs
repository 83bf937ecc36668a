//! Keeping each label's spare nodes at their target. They are asked for like any other, so any launcher's pool may supply them.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use slipway_model::records::{Node, NodeState, PoolKey, Request};
use slipway_model::{Entry, Scope};
use slipway_types::{LabelName, NodeId, RequestId, Resources};

use crate::decision::Decision;
use crate::evaluate::{Evaluation, evaluate};
use crate::ledger::Ledger;
use crate::placement::Demand;
use crate::registry::LocalPool;
use crate::snapshot::Snapshot;
use crate::step::{NodeStep, Step};
use crate::target;

/// Our requests are ephemeral, so like locks they add to the transaction that ends our session.
const MAX_OPEN_REQUESTS: usize = 200;

/// Deletes a min-ready request of ours that has been answered, and frees its node.
pub fn collect(snapshot: &Snapshot, id: &RequestId, entry: &Entry<Request>) -> Option<Step> {
    let mirror = snapshot.mirror;
    let request =
        entry.record().filter(|request| entry.ours && request.is_min_ready() && !request.is_open())?;
    if request.nodes.iter().any(|node| mirror.is_stale(&node.into())) {
        return None;
    }
    // A node may have been deleted or held meanwhile.
    let is_untouched = |node: &&NodeId| {
        let node = mirror.nodes().get(*node).filter(|entry| entry.lock.is_free()).and_then(Entry::record);
        node.is_some_and(|node| node.state == NodeState::Ready && node.allocated_to.as_ref() == Some(id))
    };
    let nodes =
        request.nodes.iter().filter(is_untouched).map(|node| (node.clone(), NodeStep::Release)).collect();
    Some(Step::Collect { request: id.clone(), labels: request.labels.clone(), state: request.state, nodes })
}

/// Asks for the missing spare nodes, as far as they fit in the room that real requests have left.
pub fn top_up(snapshot: &Snapshot, ledger: &mut Ledger, paused: &BTreeSet<PoolKey>) {
    // Half of a peer's transaction could show a node as neither asked for nor ready.
    if !snapshot.mirror.is_current() {
        return;
    }
    let open: usize = snapshot.mirror.index().min_ready_requests.values().map(BTreeSet::len).sum();
    let (mut labels, unallocated) = (Vec::new(), LazyCell::new(|| about_to_be_spare(snapshot)));
    for (label, _) in snapshot.config.labels.iter().filter(|(_, policy)| policy.wants_spares()) {
        let coming = unallocated.iter().filter(|node| node.labels.contains(label)).count();
        let missing = target::shortfall(snapshot, label).saturating_sub(coming);
        if let Some(retry) =
            snapshot.state.min_ready_failures.get(label).filter(|it| !snapshot.has_passed(it.retry_at))
        {
            ledger.apply(Decision::recheck([retry.retry_at]));
            continue;
        }
        for _ in 0..missing.min(MAX_OPEN_REQUESTS.saturating_sub(open + labels.len())) {
            let Some(room) = room_for(snapshot, ledger, label, paused) else { break };
            ledger.book(&room);
            labels.push(label.clone());
        }
    }
    if !labels.is_empty() {
        ledger.apply(Step::TopUp { labels });
    }
}

/// The nodes that have lost their request, and will be spare.
fn about_to_be_spare<'a>(snapshot: &Snapshot<'a>) -> Vec<&'a Node> {
    let will_be_spare = |entry: &'a Entry<Node>| {
        let node = entry.record()?;
        let is_coming = match node.state {
            NodeState::Building => entry.lock.is_ours(),
            NodeState::Ready => !node.is_spare() && snapshot.manages(&node.provider),
            _ => false,
        };
        (is_coming && node.allocated_to.as_ref().is_none_or(|it| snapshot.mirror.is_gone(it))).then_some(node)
    };
    snapshot.unsettled_nodes.iter().filter_map(|(_, entry)| will_be_spare(entry)).collect()
}

/// The quota for one more spare node, in the first of our pools that has it.
fn room_for(
    snapshot: &Snapshot,
    ledger: &Ledger,
    label: &LabelName,
    paused: &BTreeSet<PoolKey>,
) -> Option<Vec<(Scope, Resources)>> {
    let demand =
        Demand { labels: std::slice::from_ref(label), tenant: None, may_reuse: false, is_min_ready: true };
    let is_open = |pool: &&LocalPool| {
        pool.config.labels.contains_key(label)
            && !paused.contains(pool.key)
            && pool.breakers.admits_spare(label, snapshot.now)
    };
    snapshot.registry.local.iter().filter(is_open).find_map(|pool| {
        match evaluate(snapshot, ledger, *pool, demand) {
            Evaluation::Fits(placement) => Some(placement.charges),
            _ => None,
        }
    })
}
