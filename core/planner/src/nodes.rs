//! Nodes that are neither spare nor gathered by a request of ours: deleting and freeing them, and ending holds.

use std::time::Duration;

use slipway_model::records::{Node, NodeState, RequestState};
use slipway_model::{Body, Entry};
use slipway_types::NodeId;

use crate::accepted;
use crate::decision::Decision;
use crate::ledger::Ledger;
use crate::reasons::DeleteReason;
use crate::snapshot::{ORPHAN_TIMEOUT, Snapshot};
use crate::state::NodeWork;
use crate::step::{NodeStep, Task};

/// Another launcher locks its `init` node right after making it. One that stays unlocked this long is lost.
const INIT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a deletion that the backend does not finish keeps its quota. Nodepool waits as long.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5 * 60);

pub fn reconcile(snapshot: &Snapshot, ledger: &mut Ledger) {
    for (id, work) in &snapshot.state.work {
        if !is_current(work, snapshot.mirror.nodes().get(id)) {
            ledger.apply(Task::Forget(id.clone()));
        }
    }
    for &(id, entry) in &snapshot.unsettled_nodes {
        let decision = match &entry.body {
            _ if ledger.is_taken(id) || entry.lock.is_theirs() => continue,
            Body::Record(node) if snapshot.is_ours(entry) => for_own(snapshot, ledger, id, entry, node),
            Body::Record(node) if snapshot.cleans_up(node) => for_unlocked(snapshot, ledger, id, entry, node),
            Body::Empty => Decision::node(id, NodeStep::Remove),
            _ if entry.lock.is_ours() => Decision::node(id, NodeStep::Unlock),
            _ => continue,
        };
        ledger.apply(decision);
    }
}

/// Whether the node's record still calls for this work.
fn is_current(work: &NodeWork, entry: Option<&Entry<Node>>) -> bool {
    let is_ours = entry.is_some_and(|entry| entry.lock.is_ours());
    match (work, entry.and_then(Entry::record).map(|node| node.state)) {
        (NodeWork::DeleteFailed { .. }, state) => state == Some(NodeState::Deleting),
        (NodeWork::Deleting { .. } | NodeWork::Deleted, state) => is_ours && state.is_some(),
        (_, state) => is_ours && matches!(state, Some(NodeState::Building | NodeState::Deleting)),
    }
}

fn for_own(snapshot: &Snapshot, ledger: &Ledger, id: &NodeId, entry: &Entry<Node>, node: &Node) -> Decision {
    let request = node.allocated_to.as_ref().and_then(|request| snapshot.mirror.requests().get(request));
    let step = |step| Decision::node(id, step);
    match (node.state, snapshot.state.work.get(id)) {
        (NodeState::Deleting, Some(NodeWork::Deleting { .. })) => Decision::default(),
        (NodeState::Deleting, Some(NodeWork::Deleted)) => step(NodeStep::Remove),
        (NodeState::Deleting, Some(NodeWork::DeleteFailed { stuck: Some(why), .. }))
            if snapshot.has_passed(node.state_time + GIVE_UP_AFTER) =>
        {
            step(NodeStep::GiveUp(why.clone()))
        }
        // The node is unlocked during the back-off, so that an admin or another launcher can have a go.
        (NodeState::Deleting, Some(NodeWork::DeleteFailed { failures, .. }))
            if !snapshot.has_passed(failures.retry_at) =>
        {
            step(NodeStep::Unlock).and(Decision::recheck([failures.retry_at]))
        }
        (NodeState::Deleting, _) if snapshot.mirror.site().is_some_and(|site| site.has_copied(node)) => {
            step(NodeStep::Remove)
        }
        (NodeState::Deleting, _) => Task::Delete(id.clone()).into(),
        // An executor that has lost its session may still write `hold`, but the resource is past saving.
        (_, Some(NodeWork::Deleting { .. } | NodeWork::Deleted)) => {
            Decision::delete(id, DeleteReason::Marked)
        }
        // The rules for accepted requests look after these.
        (NodeState::Init | NodeState::Building | NodeState::Ready, _)
            if request.is_some_and(|it| it.lock.is_ours()) =>
        {
            Decision::default()
        }
        // Our last session left this one.
        (NodeState::Init, _) if !entry.lock.is_ours() => for_unlocked(snapshot, ledger, id, entry, node),
        (NodeState::Init, _) => step(NodeStep::Remove),
        (NodeState::Ready, _) => step(NodeStep::Release),
        (NodeState::Building, _) if node.allocated_to.is_some() => step(NodeStep::Release),
        (NodeState::Building, Some(NodeWork::Launched(_))) => step(NodeStep::Finish),
        (NodeState::Building, Some(NodeWork::Launching { .. })) if !snapshot.predates_restore(id) => {
            Decision::delete(id, DeleteReason::Unwanted)
                .not_before(entry.changed + ORPHAN_TIMEOUT, snapshot.now)
        }
        (NodeState::Building, _) => Decision::delete(id, DeleteReason::Unwanted),
        // Someone wrote the record without the lock, as an executor does that has lost its session.
        _ => step(NodeStep::Unlock),
    }
}

fn for_unlocked(
    snapshot: &Snapshot,
    ledger: &Ledger,
    id: &NodeId,
    entry: &Entry<Node>,
    node: &Node,
) -> Decision {
    if matches!(node.state, NodeState::Init | NodeState::Building | NodeState::Ready)
        && let Some(decision) = for_its_request(snapshot, ledger, id, node)
    {
        return decision;
    }
    let (delete, now) = (|reason| Decision::delete(id, reason), snapshot.now);
    match node.state {
        NodeState::Init if snapshot.is_ours(entry) => Decision::node(id, NodeStep::Remove),
        NodeState::Init => Decision::node(id, NodeStep::Remove).not_before(entry.changed + INIT_TIMEOUT, now),
        NodeState::Building | NodeState::InUse => delete(DeleteReason::Abandoned),
        NodeState::Used => delete(DeleteReason::Used),
        NodeState::Failed | NodeState::Aborted => delete(DeleteReason::LaunchFailed),
        NodeState::Deleting => match snapshot.state.work.get(id) {
            Some(NodeWork::DeleteFailed { failures, .. }) => {
                delete(DeleteReason::Marked).not_before(failures.retry_at, now)
            }
            _ => delete(DeleteReason::Marked),
        },
        NodeState::Deleted => Decision::node(id, NodeStep::Remove),
        NodeState::Ready if node.allocated_to.is_some() => Decision::node(id, NodeStep::Release),
        NodeState::Hold => match node.hold_ends(snapshot.config.max_hold_age) {
            Some(end) => delete(DeleteReason::HoldAge).not_before(end, now),
            None => Decision::default(),
        },
        NodeState::Ready | NodeState::Testing => Decision::default(),
    }
}

/// Leaves an unlocked node alone, or adopts it, while its request may still want it. `None` if that does not.
fn for_its_request(snapshot: &Snapshot, ledger: &Ledger, node_id: &NodeId, node: &Node) -> Option<Decision> {
    let (mirror, id) = (snapshot.mirror, node.allocated_to.as_ref()?);
    let mut siblings = mirror.index().allocations.get(id).into_iter().flatten();
    let is_unread = mirror.is_stale(&id.into()) || siblings.any(|node| mirror.is_stale(&node.into()));
    let is_wanted = is_unread
        || match mirror.requests().get(id).and_then(|entry| Some((entry, entry.record()?))) {
            None => node.state == NodeState::Ready && !mirror.is_gone(id),
            Some(_) if ledger.is_taken(id) => true,
            Some((entry, request)) => match request.state {
                RequestState::Pending => !entry.lock.is_ours(),
                RequestState::Requested if entry.lock.is_free() => {
                    return accepted::adoption(snapshot, ledger, id, request).map(Decision::from);
                }
                RequestState::Requested => true,
                // Nothing else protects a node that Zuul has yet to lock.
                RequestState::Fulfilled => node.state == NodeState::Ready && request.nodes.contains(node_id),
                RequestState::Failed => false,
            },
        };
    is_wanted.then(Decision::default)
}
