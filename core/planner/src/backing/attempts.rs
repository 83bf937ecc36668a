//! What ends one attempt at a slot.

use slipway_model::Entry;
use slipway_model::records::{Node, NodeState, Report, Request, RequestState};
use slipway_model::time::Time;
use slipway_types::{Backing, NodeId};

use super::node::{BackingNode, admits};
use crate::reasons::RetireReason;
use crate::snapshot::{Member, Snapshot};
use crate::state::NodeWork;

/// Why a slot will not do for its request.
pub enum SlotSetback {
    /// Its launch has failed, which its backing node's record has to show first.
    Retire(NodeId, RetireReason),
    /// Nothing suggests that the next try will fail too, so no attempt is spent.
    StartOver(String),
    /// An attempt has failed.
    Attempt(String),
    /// No attempt can work.
    Final(String),
}

/// The end of a node's wait for a slot. `None` unless it waits for one.
pub fn deadline(snapshot: &Snapshot, entry: &Entry<Node>) -> Option<Time> {
    let node = entry.record().filter(|node| node.backed_slot.is_none())?;
    Some(entry.changed + snapshot.config.backing(&node.provider, &node.label())?.timeout)
}

/// `request` is the member's, and has been known since it `arrived`.
pub fn setback(
    snapshot: &Snapshot,
    member: &Member,
    request: &Request,
    arrived: Time,
) -> Option<SlotSetback> {
    let Some(slot) = &member.node.backed_slot else {
        let backing = snapshot.config.backing(&member.node.provider, &member.node.label())?;
        return while_waiting(snapshot, member, request, backing);
    };
    let id = &slot.backing_node;
    let Some(backing) = BackingNode::get(snapshot, id) else {
        return Some(SlotSetback::StartOver(format!("backing node {id} has gone")));
    };
    let failure = match snapshot.state.work.get(member.id) {
        Some(NodeWork::LaunchFailed { error, .. }) => Some(RetireReason::Dead(error.to_string())),
        _ => None,
    };
    match (backing.flaw(snapshot).filter(RetireReason::bars_its_slots), failure) {
        (None, Some(failure)) => Some(SlotSetback::Retire(id.clone(), failure)),
        (None, None) if !admits(&backing.tenants(snapshot), request.tenant.as_ref()) => {
            Some(SlotSetback::StartOver(format!("backing node {id} runs another tenant's jobs")))
        }
        // The slot that the request lacks may need the very room that this node takes.
        (None, None) => (backing.lease.failed && lacks_slots(snapshot, member.node))
            .then(|| SlotSetback::StartOver(format!("backing node {id} is retired"))),
        // Old backing nodes that have died are no sign that a new one will, and they run out.
        (Some(flaw), failure) => {
            let counts = flaw != RetireReason::Drained && backing.lease.launched >= arrived;
            let why = format!("backing node {id} gets no more jobs, as {}", failure.unwrap_or(flaw));
            Some(if counts { SlotSetback::Attempt(why) } else { SlotSetback::StartOver(why) })
        }
    }
}

/// Whether any node of this one's request still waits for a slot.
fn lacks_slots(snapshot: &Snapshot, node: &Node) -> bool {
    let mut others = snapshot.unsettled_nodes.iter().filter_map(|(_, entry)| entry.record());
    others.any(|it| {
        it.allocated_to == node.allocated_to && it.state == NodeState::Building && it.backed_slot.is_none()
    })
}

fn while_waiting(
    snapshot: &Snapshot,
    member: &Member,
    request: &Request,
    backing: &Backing,
) -> Option<SlotSetback> {
    let (label, wanted) = (member.node.label(), &backing.label);
    if let Some(order) = request.order.as_ref().filter(|order| order.chain.contains(&label)) {
        let cycle = order.chain.join(", ");
        return Some(SlotSetback::Final(format!("backing-label leads in a circle through {cycle}")));
    }
    let ids = snapshot.mirror.index().backing_requests.get(&(member.node.provider.clone(), label));
    let mut requests = ids.into_iter().flatten().filter_map(|id| snapshot.mirror.request(id));
    if let Some(failed) = requests.find(|it| has_failed_for(it, member.id)) {
        return Some(SlotSetback::Attempt(format!(
            "the request for a backing node has failed: {}",
            why_failed(snapshot, failed)
        )));
    }
    // A drain fails no request, however long it lasts.
    let is_drained = || {
        let mut hosts = snapshot.registry.local.iter().filter_map(|pool| pool.config.hosts.as_deref());
        snapshot.heartbeats().any(|it| it.labels.contains(wanted) && snapshot.pool_drain(&it.pool).is_some())
            || hosts.any(|it| snapshot.drain_among(it, std::slice::from_ref(wanted)).is_some())
    };
    let is_late =
        deadline(snapshot, member.entry).is_some_and(|end| snapshot.has_passed(end)) && !is_drained();
    let seconds = backing.timeout.as_secs_f64();
    is_late.then(|| {
        SlotSetback::Attempt(format!(
            "no backing node with label {wanted} has come within the launch-timeout of {seconds} s"
        ))
    })
}

/// Whether the request is one for a backing node that has failed, and was made for this node.
pub fn has_failed_for(request: &Request, node: &NodeId) -> bool {
    request.state == RequestState::Failed && request.order.as_ref().is_some_and(|it| it.nodes.contains(node))
}

/// The reasons of the pools that offer the request's label.
fn why_failed(snapshot: &Snapshot, request: &Request) -> String {
    let offers =
        |pool| snapshot.registry.present.get(pool).into_iter().flatten().any(|it| it.offers(&request.labels));
    let declined = match request.report() {
        _ if !request.labels.iter().all(|label| snapshot.mirror.offers(label)) => {
            return format!("no pool offers label {}", request.labels.join(", "));
        }
        Some(Report::Declined { declined }) => declined,
        _ => Vec::new(),
    };
    let reasons =
        declined.iter().filter(|it| offers(&it.pool)).map(|it| format!("{}: {}", it.pool, it.reason));
    Some(Vec::from_iter(reasons).join("; "))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "the logs of its pools' launchers have the reason".to_owned())
}
