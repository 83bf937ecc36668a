//! When backing nodes take room that others wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use slipway_model::records::{BreakerCause, BreakerState, NodeState, PoolKey, Request, RequestState};
use slipway_model::time::Time;
use slipway_types::{LabelName, RequestId};

use super::node::{BackingNode, admits};
use crate::decision::Decision;
use crate::ledger::Ledger;
use crate::reasons::{RetireReason, WaitReason};
use crate::registry::LocalPool;
use crate::snapshot::Snapshot;
use crate::state::MAX_UNTESTED;
use crate::step::NodeStep;

/// How long a tenant or a label goes without any backing node before another's makes room, and how long an empty one
/// keeps room that a job waits for. Each turn costs a boot.
pub const TURN: Duration = Duration::from_secs(60);

/// Whether a job waits for room that the pool's nodes take, be it in another pool with the same backend.
pub fn is_full(snapshot: &Snapshot, pool: &PoolKey) -> bool {
    snapshot.state.backing.calls_for_room.contains_key(&pool.provider) && snapshot.pool_drain(pool).is_none()
}

/// Whether a request that pauses our pool for this reason should get the room of an idle backing node.
pub fn calls_for_room(snapshot: &Snapshot, pool: LocalPool, request: &Request, reason: &WaitReason) -> bool {
    let mut outages = outages_in(pool).filter(|it| it.is_about(&request.labels));
    let lacks_room = match reason {
        WaitReason::Failing(_) => outages.any(|it| it.lacks_machines),
        // Failed launches take room until they are deleted, and a backing node that works is worth more than a trial.
        _ => {
            !reason.is_outage()
                && outages.all(|it| it.lacks_machines || snapshot.has_passed(trusted_until(it)))
        }
    };
    lacks_room && request.order.as_ref().is_none_or(|order| has_waiting_job(snapshot, &order.label))
}

/// The pool's breakers for launches that have failed, if none has worked since.
fn outages_in<'a>(pool: LocalPool<'a>) -> impl Iterator<Item = &'a BreakerState> + use<'a> {
    pool.breakers.iter().filter(|it| it.cause == BreakerCause::Outage && it.since.is_some())
}

/// Until when a breaker is evidence of an outage. Only a trial clears it, and the trial may be waiting for the very room
/// that a backing node takes.
fn trusted_until(breaker: &BreakerState) -> Time {
    breaker.until + MAX_UNTESTED
}

/// Whether an accepted request waits for a slot with this label, and not just to keep it as a spare.
fn has_waiting_job(snapshot: &Snapshot, label: &LabelName) -> bool {
    snapshot.mirror.accepted_requests().any(|it| !it.is_min_ready() && it.labels.contains(label))
}

/// Plans again when a call for room may begin or end.
pub fn recheck(snapshot: &Snapshot) -> Decision {
    let ends = snapshot.state.backing.calls_for_room.values().flatten().copied();
    Decision::recheck(
        ends.chain(snapshot.registry.local.iter().copied().flat_map(outages_in).map(trusted_until)),
    )
}

/// Whether a pool that offers the label is full, so that a backing node for spare slots might take a job's room.
pub fn is_scarce(snapshot: &Snapshot, label: &LabelName) -> bool {
    let mut pools = snapshot.registry.present.iter();
    pools.any(|(pool, all)| {
        all.iter().any(|it| it.supported_labels.contains(label)) && is_full(snapshot, pool)
    })
}

/// Retires a backing node for a request that would otherwise starve: while jobs keep coming, a node is never empty.
pub fn make_room(snapshot: &Snapshot, ledger: &mut Ledger, awaited: &BTreeMap<&RequestId, &RequestId>) {
    let mut seen = BTreeSet::new();
    for (id, waiter) in awaited {
        let entry = snapshot.mirror.requests().get(*id);
        let Some((entry, request)) = entry.and_then(|it| Some((it, it.record()?))) else { continue };
        let Some(order) = request.order.as_ref().filter(|_| request.state == RequestState::Requested) else {
            continue;
        };
        if !seen.insert((&order.provider, &order.label, &order.tenant)) {
            continue;
        }
        let is_sound = |it: &BackingNode| it.is_ours(snapshot) && it.flaw(snapshot).is_none();
        let sound = Vec::from_iter(BackingNode::all(snapshot).filter(is_sound));
        // A request that has some of its slots loses them only to one that is ahead of it, or both could go on for ever.
        let is_ahead = |other: &RequestId| {
            other <= *waiter
                && snapshot.mirror.request(other).is_some_and(|it| it.state == RequestState::Pending)
        };
        let must_stay = |it: &BackingNode| {
            let mut slots = it.slots(snapshot).map(|(_, slot)| slot);
            slots.any(|it| it.state == NodeState::Hold || it.allocated_to.as_ref().is_some_and(is_ahead))
        };
        let serves_it = |it: &BackingNode| {
            it.lease.provider == order.provider
                && it.lease.label == order.label
                && admits(&it.tenants(snapshot), order.tenant.as_ref())
        };
        if sound.iter().any(serves_it) {
            continue;
        }
        let is_in_the_way = |it: &&BackingNode| {
            let pool = it.node.pool_key();
            snapshot.registry.present.get(&pool).into_iter().flatten().any(|it| it.offers(&request.labels))
                && !must_stay(it)
                && is_full(snapshot, &pool)
        };
        let free_to_go =
            |it: &BackingNode| it.lease.launched + it.config.map_or(TURN, |it| it.min_retention.max(TURN));
        let turn = entry.seen + TURN;
        let rank = |it: &&BackingNode| {
            let is_busy = it.slots(snapshot).any(|(_, slot)| !slot.is_spare());
            (free_to_go(it).max(turn).max(snapshot.now), is_busy, it.lease.launched)
        };
        let Some(victim) = sound.iter().filter(is_in_the_way).min_by_key(rank) else { continue };
        let last =
            snapshot.state.backing.last_retiring.get(&victim.node.provider).copied().unwrap_or_default();
        let due = free_to_go(victim).max(turn).max(last + TURN);
        let retirement = Decision::node(victim.id, NodeStep::Retire(RetireReason::RoomFor((*id).clone())));
        ledger.apply(retirement.not_before(due, snapshot.now));
    }
}
