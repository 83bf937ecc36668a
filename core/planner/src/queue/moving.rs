//! Taking a request away from a pool that cannot schedule its pod.
//!
//! It moves only to a pool that has room, and whose priority is no worse. Otherwise the pod stays pending, since an
//! autoscaler adds machines only for those.

use std::collections::BTreeSet;

use slipway_model::Scope;
use slipway_model::records::{BreakerCause, PoolKey, Registration, Request};
use slipway_types::{NodeId, RequestId, Resources};

use crate::accepted::release_nodes;
use crate::decision::Decision;
use crate::evaluate::{Evaluation, evaluate};
use crate::ledger::Ledger;
use crate::peers::Peer;
use crate::placement::Demand;
use crate::registry::LocalPool;
use crate::snapshot::Snapshot;
use crate::state::UNSCHEDULABLE_AFTER;
use crate::step::Step;

/// Hands such requests back, as far as the queue has left room for them elsewhere.
pub fn move_unschedulable(snapshot: &Snapshot, ledger: &mut Ledger) {
    let unscheduled = &snapshot.state.unscheduled;
    ledger.apply(Decision::recheck(unscheduled.values().map(|it| it.since + UNSCHEDULABLE_AFTER)));
    // A request on its way back to the queue will take room that still looks free.
    if snapshot.state.in_flight.values().any(|step| matches!(step, Step::HandBack { .. })) {
        return;
    }
    // Nothing tells how much room a peer has, so it is sent one request at a time.
    let mut used_peers = BTreeSet::new();
    for (node, _) in unscheduled.iter().filter(|(_, it)| it.is_stuck) {
        let Some((id, request, from)) = movable(snapshot, ledger, node) else { continue };
        let to = if let Some((pool, charges)) = room_in_our_pools(snapshot, ledger, request, from) {
            ledger.book(&charges);
            pool.clone()
        } else if let Some(peer) =
            willing_peer(snapshot, request, from).filter(|it| used_peers.insert(&it.id))
        {
            peer.key()
        } else {
            continue;
        };
        let why = format!("{} cannot schedule node {node}, and {to} has room", from.key);
        ledger.apply(Step::HandBack {
            request: id.clone(),
            why,
            spends_attempt_in: None,
            nodes: release_nodes(snapshot, id),
        });
    }
}

/// The node's request and pool, unless the request has asked for that pool's provider.
fn movable<'a>(
    snapshot: &Snapshot<'a>,
    ledger: &Ledger,
    node: &NodeId,
) -> Option<(&'a RequestId, &'a Request, LocalPool<'a>)> {
    let node = snapshot.mirror.node(node)?;
    let id = node.allocated_to.as_ref().filter(|id| !ledger.is_taken(*id))?;
    let request = snapshot.mirror.requests().get(id).filter(|entry| entry.lock.is_ours())?.record()?;
    let pool = snapshot.registry.find(&node.pool_key())?;
    (request.provider.as_ref() != Some(&node.provider)).then_some((id, request, pool))
}

fn room_in_our_pools<'a>(
    snapshot: &Snapshot<'a>,
    ledger: &Ledger,
    request: &Request,
    from: LocalPool,
) -> Option<(&'a PoolKey, Vec<(Scope, Resources)>)> {
    // The tenant has paid for the nodes already.
    let demand = Demand { tenant: None, ..Demand::of(request) };
    let is_eligible = |pool: &&LocalPool| {
        pool.key != from.key
            && pool.priority() <= from.priority()
            && pool.missing_label(demand.labels).is_none()
            && !request.declined_by.contains(pool.id)
            && !pool
                .breakers
                .iter()
                .any(|it| it.cause == BreakerCause::Unschedulable && it.is_open && it.is_about(demand.labels))
    };
    snapshot.registry.local.iter().filter(is_eligible).find_map(|pool| {
        match evaluate(snapshot, ledger, *pool, demand) {
            Evaluation::Fits(placement) => Some((pool.key, placement.charges)),
            _ => None,
        }
    })
}

fn willing_peer<'a>(snapshot: &Snapshot<'a>, request: &Request, from: LocalPool) -> Option<&'a Registration> {
    // The request that was sent last, or any other in the queue, may take the room that the peer seems to have.
    if snapshot.mirror.index().queue.keys().any(|class| class.labels == request.labels && !class.is_min_ready)
    {
        return None;
    }
    snapshot.registry.peers.iter().copied().find(|peer| {
        peer.offers(&request.labels)
            && !request.declined_by.contains(&peer.id)
            && Peer::new(snapshot, peer).can_relieve(from, &request.labels)
    })
}
