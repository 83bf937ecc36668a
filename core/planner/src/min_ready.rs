//! Keeping each label's spare nodes at their target. They are asked for like any other, so any launcher's pool may supply them.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use slipway_model::records::{Node, NodeState, PoolKey, Request};
use slipway_model::time::Time;
use slipway_model::{Entry, Key, Scope};
use slipway_types::{LabelName, NodeId, RequestId, Resources};

use crate::decision::Decision;
use crate::evaluate::{Evaluation, evaluate};
use crate::ledger::Ledger;
use crate::placement::Demand;
use crate::reasons::DeleteReason;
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

/// Asks for the missing spare nodes, as far as they fit in the room that real requests have left, and deletes those
/// that `max-ready` no longer wants.
pub fn reconcile(snapshot: &Snapshot, ledger: &mut Ledger, paused: &BTreeSet<PoolKey>) {
    // Half of a peer's transaction could show a node as neither asked for nor ready.
    if !snapshot.mirror.is_current() {
        return;
    }
    let open: usize = snapshot.mirror.index().min_ready_requests.values().map(BTreeSet::len).sum();
    let (mut labels, unallocated) = (Vec::new(), LazyCell::new(|| about_to_be_spare(snapshot)));
    for (label, policy) in &snapshot.config.labels {
        let record = (!snapshot.mirror.targets().is_empty()).then(|| snapshot.mirror.target(label)).flatten();
        if policy.min_ready == 0 && record.is_none() {
            continue;
        }
        let target = target::of(snapshot, label) as usize;
        let coming = unallocated.iter().filter(|node| node.labels.contains(label)).count();
        let expected = ready_or_asked_for(snapshot, label) + coming;
        if let Some(record) = record {
            let surplus = discard_surplus(snapshot, ledger, label, expected.saturating_sub(target));
            ledger.apply(match policy.max_ready {
                Some(_) => surplus.unwrap_or_default(),
                // The key has left our file. Once it has left all, the nodes that it has made go, and then its record.
                None => surplus
                    .unwrap_or_else(|| Step::Erase(Key::target(label)).into())
                    .not_before(record.changed + target::ABANDONED_AFTER, snapshot.now),
            });
        }
        if let Some(retry) =
            snapshot.state.min_ready_failures.get(label).filter(|it| !snapshot.has_passed(it.retry_at))
        {
            ledger.apply(Decision::recheck([retry.retry_at]));
            continue;
        }
        for _ in 0..target.saturating_sub(expected).min(MAX_OPEN_REQUESTS.saturating_sub(open + labels.len()))
        {
            let Some(room) = room_for(snapshot, ledger, label, paused) else { break };
            ledger.book(&room);
            labels.push(label.clone());
        }
    }
    if !labels.is_empty() {
        ledger.apply(Step::TopUp { labels });
    }
}

/// Deletes ours among the label's `surplus` oldest spare nodes, once they have been idle for a while. All launchers pick
/// the same nodes, so together they delete no more than that. `None` if no launcher has any to delete.
fn discard_surplus(
    snapshot: &Snapshot,
    ledger: &Ledger,
    label: &LabelName,
    surplus: usize,
) -> Option<Decision> {
    let index = snapshot.mirror.index();
    let is_slipways = |pool: &&PoolKey| {
        snapshot.registry.present.get(*pool).is_some_and(|all| all.iter().any(|it| it.component.is_slipway()))
    };
    let pools = index.spare_counts.get(label).filter(|_| surplus > 0)?.keys().filter(is_slipways);
    let of_pools = pools.filter_map(|pool| index.spares.get(&(pool.clone(), label.clone())));
    let mut oldest = Vec::from_iter(of_pools.flat_map(|spares| spares.iter().take(surplus)));
    // A fixed host's slot costs nothing, and would be registered again.
    oldest.retain(|(_, id)| snapshot.mirror.node(id).is_some_and(|node| node.host.is_none()));
    oldest.sort();
    let is_ours = |id: &NodeId| snapshot.mirror.node(id).is_some_and(|node| snapshot.manages(&node.provider));
    let ours = oldest.iter().take(surplus).filter(|(_, id)| is_ours(id) && !ledger.is_taken(id));
    let discard = |(since, id): &&(Time, NodeId)| {
        Decision::discard(id, DeleteReason::Surplus).not_before(*since + target::SURPLUS_AGE, snapshot.now)
    };
    (!oldest.is_empty()).then(|| ours.map(discard).collect())
}

/// The label's spare nodes, and those that have been asked for.
fn ready_or_asked_for(snapshot: &Snapshot, label: &LabelName) -> usize {
    let index = snapshot.mirror.index();
    let spares =
        index.spare_counts.get(label).into_iter().flatten().filter(|(pool, _)| snapshot.is_alive(pool));
    spares.map(|(_, count)| *count as usize).sum::<usize>()
        + index.min_ready_requests.get(label).map_or(0, BTreeSet::len)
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
