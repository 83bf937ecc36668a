//! When backing nodes take room that others wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use slipway_model::records::{
    BreakerCause, BreakerState, NodeState, PoolFacts, PoolKey, ProviderFacts, RequestState,
};
use slipway_types::{LabelName, RequestId};

use super::node::{BackingNode, admits};
use crate::decision::Decision;
use crate::ledger::Ledger;
use crate::reasons::RetireReason;
use crate::snapshot::Snapshot;
use crate::state::ProviderHealth;
use crate::step::NodeStep;

/// How long a tenant or a label goes without any backing node before another's makes room. Each turn costs a boot.
const TURN: Duration = Duration::from_secs(60);

/// How long a provider counts as full after its last pause. That lifts whenever Zuul revises the waiting request.
const FULL_AFTER_PAUSE: Duration = Duration::from_secs(30);

/// Whether requests wait for room that the pool's nodes take, be it in another pool with the same backend. A pause for
/// a drain or an outage is no call for room.
pub fn is_full(snapshot: &Snapshot, pool: &PoolKey) -> bool {
    let is_failing = |it: &BreakerState| it.cause == BreakerCause::Outage && it.is_open;
    let is_troubled = |it: &PoolFacts| {
        it.breakers.iter().any(is_failing)
            || it.labels.values().filter_map(|it| it.unusable.as_ref()).any(|it| it.may_recover)
    };
    let shows_outage =
        |facts: &ProviderFacts| facts.outage.is_some() || facts.pools.values().any(is_troubled);
    let statuses = snapshot.mirror.statuses().values().filter_map(|entry| entry.record()?.status());
    let pause = snapshot.state.backing.unpaused_at.get(&pool.provider);
    pause.is_some_and(|end| end.is_none_or(|end| !snapshot.has_passed(end + FULL_AFTER_PAUSE)))
        && snapshot.pool_drain(pool).is_none()
        && !matches!(snapshot.state.providers.get(&pool.provider), Some(ProviderHealth::Down { .. }))
        && !statuses.filter_map(|it| it.providers.get(&pool.provider)).any(shows_outage)
}

/// Plans again when a provider stops counting as full.
pub fn recheck(snapshot: &Snapshot) -> Decision {
    Decision::recheck(
        snapshot.state.backing.unpaused_at.values().flatten().map(|end| *end + FULL_AFTER_PAUSE),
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
