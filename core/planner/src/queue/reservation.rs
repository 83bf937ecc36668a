//! What a waiting request reserves, so that it does not starve behind smaller ones.

use slipway_model::records::{Registration, Request};
use slipway_model::{QueuePosition, Scope};
use slipway_types::{LabelName, RequestId};

use super::options::{Candidate, Queued};
use crate::decision::Reservation;
use crate::ledger::Ledger;
use crate::peers::Peer;
use crate::placement::Placement;
use crate::reasons::WaitReason;
use crate::snapshot::Snapshot;
use crate::supply;

/// All that a request needs, for one that fits and will be served in a moment.
pub fn whole(placement: &Placement) -> Reservation {
    Reservation {
        charges: placement.charges.clone(),
        nodes: placement.reused().cloned().collect(),
        ..Reservation::default()
    }
}

/// Reserves room in one pool and in the tenant's limit, for a request that fits nowhere and has waited long enough.
pub fn for_blocked(
    snapshot: &Snapshot,
    ledger: &Ledger,
    queued: &Queued,
    candidates: &[Candidate],
    peers: &[&Registration],
) -> Reservation {
    // One pool is enough, and the first is the nearest to having room.
    let ours = candidates.iter().find_map(|candidate| awaited(snapshot, queued, candidate));
    // Otherwise it may be waiting for room that we share with another launcher.
    let labels = queued.demand.labels;
    let shared =
        || peers.iter().filter(|peer| peer.paused).find_map(|peer| shared(snapshot, peer, labels, labels));
    match ours.or_else(shared).unwrap_or_default() {
        room if room.tenant.is_some() => room,
        room => room.and(in_tenant(snapshot, ledger, queued, candidates, peers)),
    }
}

/// What blocks the request in this pool, if that is something that can be reserved and is worth it.
pub fn awaited(snapshot: &Snapshot, queued: &Queued, candidate: &Candidate) -> Option<Reservation> {
    let (placement, reason) = (&candidate.placement, candidate.blocked_by.as_ref()?);
    // A tenant at its limit must hold up no other, so its request reserves nothing of the pool's.
    let tenant = match reason {
        WaitReason::Limit(Scope::Tenant(tenant), _) | WaitReason::Behind(Scope::Tenant(tenant)) => {
            Some(tenant.clone())
        }
        WaitReason::Limit(..) | WaitReason::Behind(_) | WaitReason::NoFreeSlot(_) | WaitReason::Locks => None,
        _ => return None,
    };
    is_within_reach(snapshot, queued, placement).then(|| Reservation {
        charges: placement
            .charges
            .iter()
            .filter(|(scope, _)| scope.is_tenant() == tenant.is_some())
            .cloned()
            .collect(),
        nodes: placement.reused().filter(|_| tenant.is_none()).cloned().collect(),
        locks: if *reason == WaitReason::Locks { placement.locks() } else { 0 },
        tenant,
    })
}

/// Whatever a tenant's first blocked request waits for, even another launcher, its later ones must leave it room, or
/// that would be gone each time that its turn came. Doing so for more would idle the tenant behind one full pool.
pub fn in_tenant(
    snapshot: &Snapshot,
    ledger: &Ledger,
    queued: &Queued,
    candidates: &[Candidate],
    peers: &[&Registration],
) -> Reservation {
    let reservation = || {
        let tenant = queued.demand.tenant.filter(|tenant| !ledger.has_reservation(tenant))?;
        let scope = Some(Scope::Tenant(tenant.clone())).filter(|scope| snapshot.limits(scope).is_some())?;
        let mut working =
            candidates.iter().filter(|it| !it.blocked_by.as_ref().is_some_and(WaitReason::is_outage));
        let ours = working.find(|it| is_within_reach(snapshot, queued, &it.placement));
        let cost = ours.and_then(|it| Some(it.placement.charges.first()?.1.clone())).or_else(|| {
            let mut peers = peers.iter().map(|peer| Peer::new(snapshot, peer));
            Some(peers.find(|peer| peer.is_within_reach(queued.demand.labels))?.price(queued.demand.labels))
        });
        let cost = cost.filter(|cost| snapshot.fits_beside_holds(&scope, cost))?;
        Some(Reservation {
            charges: vec![(scope, cost)],
            tenant: Some(tenant.clone()),
            ..Reservation::default()
        })
    };
    reservation().unwrap_or_default()
}

fn is_within_reach(snapshot: &Snapshot, queued: &Queued, placement: &Placement) -> bool {
    supply::of(placement.pool).is_within_reach(snapshot, placement, queued.demand)
        && placement.charges.iter().all(|(scope, cost)| snapshot.fits_beside_holds(scope, cost))
}

/// Nodepool accepts a request before it has the room, pauses, and looks for room once a second. In a pool that we
/// share it would never find any, unless the request kept its place in the queue. Each paused pool has one such.
pub fn for_nodepools_requests<'a>(snapshot: &Snapshot<'a>) -> Vec<(&'a QueuePosition, Reservation)> {
    let is_rival = |peer: &&&Registration| {
        peer.paused
            && !peer.component.is_slipway()
            && snapshot.config.providers.contains_key(&peer.provider_name)
    };
    let first_request = |peer: &&Registration| {
        let (position, request, unfilled) =
            snapshot.mirror.index().accepted_elsewhere.iter().find_map(|position| {
                let request = snapshot.mirror.request(&position.id)?;
                Some((position, request, unfilled(snapshot, &position.id, request, peer)?))
            })?;
        Some((position, shared(snapshot, peer, &request.labels, &unfilled)?))
    };
    snapshot.registry.peers.iter().filter(is_rival).filter_map(first_request).collect()
}

/// The labels that an accepted request has no node for yet, if it may be this peer's. A request does not say who has it.
fn unfilled(
    snapshot: &Snapshot,
    id: &RequestId,
    request: &Request,
    peer: &Registration,
) -> Option<Vec<LabelName>> {
    let mut labels = request.labels.clone();
    for member in snapshot.members(id) {
        let is_peers = member.node.pool_key() == peer.key();
        labels.remove(labels.iter().position(|label| is_peers && member.node.labels.contains(label))?);
    }
    let is_candidate = peer.offers(&request.labels) && !request.declined_by.contains(&peer.id);
    (is_candidate && !labels.is_empty()).then_some(labels)
}

/// Room for the `unfilled` ones of a request's `labels`, in the limits that we share with the peer.
fn shared(
    snapshot: &Snapshot,
    peer: &Registration,
    labels: &[LabelName],
    unfilled: &[LabelName],
) -> Option<Reservation> {
    // Only a provider in our own file has limits that we know of.
    snapshot.config.providers.get(&peer.provider_name)?;
    let peer = Peer::new(snapshot, peer);
    let charges = peer.charges(unfilled);
    (!charges.is_empty() && peer.is_within_reach(labels))
        .then(|| Reservation { charges, ..Reservation::default() })
}
