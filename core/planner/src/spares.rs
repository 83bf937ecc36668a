//! Spare nodes that no job should get: dead ones, old ones, outdated ones, and those that no pool wants.

use std::time::Duration;

use slipway_model::records::{Node, PoolKey};
use slipway_types::{LabelName, NodeId, Recipe};

use crate::checks;
use crate::decision::Decision;
use crate::ledger::Ledger;
use crate::peers::Peer;
use crate::reasons::DeleteReason;
use crate::snapshot::Snapshot;
use crate::step::NodeStep;

/// How long a file has to stay as it is before a label that it lacks counts as gone. It may be half written.
pub const SETTLE_TIME: Duration = Duration::from_secs(10);

/// Checks the spare nodes that are suspected or in doubt, and deletes those that a check, an audit or a restore has ruled out.
pub fn discard_unfit(snapshot: &Snapshot, ledger: &mut Ledger) {
    let mirror = snapshot.mirror;
    let awaits_a_job =
        |id: &&NodeId| mirror.node(id).is_some_and(Node::is_spare) || mirror.lease(id).is_some();
    for id in snapshot.state.suspects.iter().filter(awaits_a_job) {
        ledger.apply(checks::start(snapshot, id));
    }
    for (id, node) in snapshot.state.checks.keys().filter_map(|id| Some((id, mirror.node(id)?))) {
        if checks::is_in_doubt(snapshot, id) && node.is_spare() && snapshot.state.is_up(&node.provider) {
            ledger.apply(checks::start(snapshot, id));
        }
    }
    let is_restored = mirror.site().is_some_and(|site| site.restored.is_some());
    let after_restore =
        mirror.index().spares.values().take_while(|_| is_restored).flatten().map(|(_, id)| id);
    for id in snapshot.state.checks.keys().chain(after_restore) {
        ledger.apply(if_unfit(snapshot, id).unwrap_or_default());
    }
}

fn if_unfit(snapshot: &Snapshot, id: &NodeId) -> Option<Decision> {
    let why = snapshot.defect(id)?;
    let entry = snapshot.mirror.nodes().get(id).filter(|entry| entry.lock.is_free())?;
    let node = entry.record().filter(|node| node.is_spare())?;
    snapshot.manages(&node.provider).then(|| Decision::discard(id, DeleteReason::Dead(why.to_owned())))
}

/// Deletes the spare nodes that have reached their greatest age.
pub fn expire(snapshot: &Snapshot, ledger: &mut Ledger) {
    for ((pool, label), spares) in &snapshot.mirror.index().spares {
        let Some((age, reason)) = max_age(snapshot, pool, label) else { continue };
        let settled = snapshot.state.configured_at + SETTLE_TIME;
        if reason == DeleteReason::NoSuchLabel && !snapshot.has_passed(settled) {
            ledger.apply(Decision::recheck([settled]));
            continue;
        }
        for (since, id) in spares {
            ledger.apply(Decision::discard(id, reason.clone()).not_before(*since + age, snapshot.now));
            if !snapshot.has_passed(*since + age) {
                break;
            }
        }
    }
}

fn max_age(snapshot: &Snapshot, pool: &PoolKey, label: &LabelName) -> Option<(Duration, DeleteReason)> {
    if let Some(reason) = why_unwanted(snapshot, pool, label) {
        return Some((Duration::ZERO, reason));
    }
    let age = snapshot.config.labels.get(label)?.max_ready_age?;
    snapshot.manages(&pool.provider).then_some((age, DeleteReason::ReadyAge))
}

/// Why no launcher would hand out the spare nodes of this pool and label. Deleting those that a peer wants would only
/// have it launch more.
fn why_unwanted(snapshot: &Snapshot, key: &PoolKey, label: &LabelName) -> Option<DeleteReason> {
    let once_gone = |reason| (!snapshot.is_alive(key)).then_some(reason);
    let Some(provider) = snapshot.config.providers.get(&key.provider) else {
        return snapshot.state.retired.get(&key.provider).and_then(|_| once_gone(DeleteReason::NoSuchPool));
    };
    let pool = provider.pools.get(&key.pool);
    // A slot follows its host instead.
    if pool.map_or_else(|| provider.has_hosts(), |pool| pool.hosts.is_some()) {
        return None;
    }
    if snapshot.if_active(snapshot.pool_drain(key)).is_some() {
        return sharers(snapshot, key, label).all(|peer| peer.is_drained()).then_some(DeleteReason::Drained);
    }
    let Some(pool) = pool else { return once_gone(DeleteReason::NoSuchPool) };
    let reason = match pool.labels.get(label) {
        Some(label) if label.per_request => DeleteReason::Unwanted,
        _ if provider.max_concurrency == Some(0) => return once_gone(DeleteReason::SwitchedOff),
        _ if pool.is_switched_off() => DeleteReason::SwitchedOff,
        None => DeleteReason::NoSuchLabel,
        Some(_) => return None,
    };
    sharers(snapshot, key, label).all(|peer| !peer.takes_spares(label)).then_some(reason)
}

/// The other launchers that offer the label in the same pool.
fn sharers<'s, 'a>(
    snapshot: &'s Snapshot<'a>,
    key: &PoolKey,
    label: &LabelName,
) -> impl Iterator<Item = Peer<'s, 'a>> {
    let peers = snapshot.registry.peers.iter();
    let sharing = peers.filter(|peer| peer.supported_labels.contains(label) && peer.key() == *key);
    sharing.map(|peer| Peer::new(snapshot, peer))
}

/// Deletes the spare nodes whose label has changed, unless a launcher that shares their pool still has the old file.
pub fn discard_outdated(snapshot: &Snapshot, ledger: &mut Ledger) {
    for (key, label, current) in labels_with_spares(snapshot) {
        for id in snapshot.spares(key, label) {
            let other =
                snapshot.mirror.node(id).and_then(|node| node.recipe.as_ref()).filter(|it| *it != current);
            if other.is_some_and(|recipe| {
                !sharers(snapshot, key, label).any(|peer| peer.uses(label, recipe) != Some(false))
            }) {
                ledger.apply(Decision::discard(id, DeleteReason::Outdated));
            }
        }
    }
}

/// Takes the spare nodes that Nodepool or an earlier release has left to be as the file describes them, and records
/// that, so that the next change replaces them too. It comes after the queue, which may want them first.
pub fn record_recipes(snapshot: &Snapshot, ledger: &mut Ledger) {
    for (key, label, current) in labels_with_spares(snapshot) {
        let lacks_one = |id: &&NodeId| snapshot.mirror.node(id).is_some_and(|node| node.recipe.is_none());
        for id in snapshot.spares(key, label).filter(lacks_one) {
            if sharers(snapshot, key, label).all(|peer| peer.uses(label, current) == Some(true)) {
                ledger.apply(Decision::node(id, NodeStep::RecordRecipe(current.clone())));
            }
        }
    }
}

fn labels_with_spares<'a>(
    snapshot: &Snapshot<'a>,
) -> impl Iterator<Item = (&'a PoolKey, &'a LabelName, &'a Recipe)> {
    let groups =
        snapshot.mirror.index().spares.keys().filter(|(key, _)| snapshot.registry.find(key).is_some());
    groups.filter_map(|(key, label)| Some((key, label, snapshot.config.label(key, label)?.recipe.as_ref()?)))
}
