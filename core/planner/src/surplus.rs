//! Spare nodes beyond the target of a label that has or had `max-ready`.

use slipway_model::Key;
use slipway_model::records::PoolKey;
use slipway_model::time::Time;
use slipway_types::{LabelName, NodeId};

use crate::decision::Decision;
use crate::ledger::Ledger;
use crate::reasons::DeleteReason;
use crate::snapshot::Snapshot;
use crate::step::Step;
use crate::target::{self, ABANDONED_AFTER, SURPLUS_AGE};

pub fn discard(snapshot: &Snapshot, ledger: &mut Ledger) {
    for entry in snapshot.mirror.targets().values() {
        let Some((label, policy)) =
            entry.record().and_then(|it| snapshot.config.labels.get_key_value(&it.label))
        else {
            continue;
        };
        let surplus = of_label(snapshot, ledger, label);
        ledger.apply(match policy.max_ready {
            Some(_) => surplus.unwrap_or_default(),
            // The key has left our file. Once it has left all, the nodes that it has made go, and then its record.
            None => {
                let is_done = target::asked_for(snapshot, label) == 0;
                let erase = || is_done.then(|| Step::Erase(Key::target(label)).into());
                surplus
                    .or_else(erase)
                    .unwrap_or_default()
                    .not_before(entry.changed + ABANDONED_AFTER, snapshot.now)
            }
        });
    }
}

/// Deletes ours among the oldest ready nodes beyond the target, once they have been idle for a while. All launchers pick
/// the same nodes, so together they delete no more. A node that still boots does not count, as it may never be ready.
/// `None` if no launcher has any to delete.
fn of_label(snapshot: &Snapshot, ledger: &Ledger, label: &LabelName) -> Option<Decision> {
    let index = snapshot.mirror.index();
    let surplus =
        target::ready(snapshot, label).saturating_sub(target::spare_target(snapshot, label) as usize);
    let is_nodepools = |pool: &&PoolKey| {
        snapshot
            .registry
            .present
            .get(*pool)
            .is_some_and(|all| !all.iter().any(|it| it.component.is_slipway()))
    };
    let pools = index.spare_counts.get(label).filter(|_| surplus > 0)?.keys();
    // A fixed host's slot costs nothing, and would be registered again.
    let pools = pools.filter(|pool| {
        snapshot.is_alive(pool) && !is_nodepools(pool) && !target::is_fixed(snapshot, pool, label)
    });
    let of_pools = pools.filter_map(|pool| index.spares.get(&(pool.clone(), label.clone())));
    let mut oldest = Vec::from_iter(of_pools.flat_map(|spares| spares.iter().take(surplus)));
    oldest.sort();
    let is_ours = |id: &NodeId| snapshot.mirror.node(id).is_some_and(|node| snapshot.manages(&node.provider));
    let ours = oldest.iter().take(surplus).filter(|(_, id)| is_ours(id) && !ledger.is_taken(id));
    let discard = |(since, id): &&(Time, NodeId)| {
        Decision::discard(id, DeleteReason::Surplus).not_before(*since + SURPLUS_AGE, snapshot.now)
    };
    (!oldest.is_empty()).then(|| ours.map(discard).collect())
}
