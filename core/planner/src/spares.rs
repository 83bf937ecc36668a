//! Spare nodes that no job should get: dead ones, old ones, and those of a pool that has gone.

use std::time::Duration;

use slipway_model::records::{Node, PoolKey};
use slipway_types::{LabelName, NodeId};

use crate::checks;
use crate::decision::Decision;
use crate::ledger::Ledger;
use crate::reasons::DeleteReason;
use crate::snapshot::Snapshot;

/// Checks the spare nodes that are suspected or in doubt, and deletes those that a check, an audit or a restore has ruled out.
pub fn discard_unfit(snapshot: &Snapshot, ledger: &mut Ledger) {
    let mirror = snapshot.mirror;
    for id in snapshot.state.suspects.iter().filter(|id| mirror.node(id).is_some_and(Node::is_spare)) {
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
        for (since, id) in spares {
            ledger.apply(Decision::discard(id, reason.clone()).not_before(*since + age, snapshot.now));
            if !snapshot.has_passed(*since + age) {
                break;
            }
        }
    }
}

fn max_age(snapshot: &Snapshot, pool: &PoolKey, label: &LabelName) -> Option<(Duration, DeleteReason)> {
    let config = snapshot.config;
    let provider = config.providers.get(&pool.provider).filter(|_| snapshot.manages(&pool.provider))?;
    // A slot whose pool has gone follows its host instead.
    if !provider.pools.contains_key(&pool.pool) && !provider.has_hosts() && !snapshot.is_alive(pool) {
        Some((Duration::ZERO, DeleteReason::NoSuchPool))
    } else if config.label(pool, label).is_some_and(|label| label.per_request) {
        Some((Duration::ZERO, DeleteReason::Unwanted))
    } else {
        Some((config.labels.get(label)?.max_ready_age?, DeleteReason::ReadyAge))
    }
}
