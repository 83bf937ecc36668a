//! When backing nodes take room that others wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use slipway_model::records::{BreakerCause, NodeState, PoolFacts, PoolKey, ProviderFacts, RequestState};
use slipway_model::time::Time;
use slipway_types::{LabelName, PoolId, ProviderName, RequestId};

use super::node::{BackingNode, admits};
use crate::decision::Decision;
use crate::ledger::Ledger;
use crate::reasons::RetireReason;
use crate::snapshot::Snapshot;
use crate::state::{MAX_UNTESTED, ProviderHealth};
use crate::step::NodeStep;

/// How long a tenant or a label goes without any backing node before another's makes room. Each turn costs a boot.
const TURN: Duration = Duration::from_secs(60);

/// Whether requests wait for room that the pool's nodes take, be it in another pool with the same backend. A pause for
/// a drain or an outage is no call for room. Each launcher is judged alone, as the outage may be its own.
pub fn is_full(snapshot: &Snapshot, pool: &PoolKey) -> bool {
    let mut paused = snapshot.state.backing.pauses.keys().filter(|(provider, _)| *provider == pool.provider);
    paused.any(|(provider, id)| !has_outage(snapshot, provider, id)) && snapshot.pool_drain(pool).is_none()
}

/// Whether the launcher of the pool with this id cannot launch in the provider.
fn has_outage(snapshot: &Snapshot, provider: &ProviderName, id: &PoolId) -> bool {
    let is_troubled = |pool: &PoolFacts| {
        trusted_until(pool).any(|end| !snapshot.has_passed(end))
            || pool.labels.values().filter_map(|it| it.unusable.as_ref()).any(|it| it.may_recover)
    };
    // Our own status is published a moment after the pause.
    let is_down_for_us = matches!(snapshot.state.providers.get(provider), Some(ProviderHealth::Down { .. }))
        && snapshot.state.pools.values().any(|pool| pool.id == *id);
    let mut facts = published(snapshot, provider).filter(|it| it.pools.values().any(|pool| pool.id == *id));
    is_down_for_us || facts.any(|it| it.outage.is_some() || it.pools.values().any(is_troubled))
}

/// What each launcher has published about the provider.
fn published<'a>(
    snapshot: &Snapshot<'a>,
    provider: &'a ProviderName,
) -> impl Iterator<Item = &'a ProviderFacts> {
    let statuses = snapshot.mirror.statuses().values().filter_map(|entry| entry.record()?.status());
    statuses.filter_map(|status| status.providers.get(provider))
}

/// Until when each of the pool's open breakers is evidence of an outage. It stays open until a trial works, and the
/// trial may be waiting for the very room that a backing node takes.
fn trusted_until(pool: &PoolFacts) -> impl Iterator<Item = Time> {
    let open = pool.breakers.iter().filter(|it| it.cause == BreakerCause::Outage && it.is_open);
    open.map(|it| it.until + MAX_UNTESTED)
}

/// Plans again when a provider begins or ceases to count as full.
pub fn recheck(snapshot: &Snapshot) -> Decision {
    let pauses = &snapshot.state.backing.pauses;
    let pools = pauses
        .keys()
        .flat_map(|(provider, _)| published(snapshot, provider))
        .flat_map(|it| it.pools.values());
    Decision::recheck(pauses.values().flatten().copied().chain(pools.flat_map(trusted_until)))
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
