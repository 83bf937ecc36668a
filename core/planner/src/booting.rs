//! Spare nodes that are still booting. A request takes one rather than start a launch of its own.

use std::collections::BTreeMap;

use slipway_model::Entry;
use slipway_model::records::{Node, PoolKey};
use slipway_types::{LabelName, NodeId};

use crate::snapshot::Snapshot;
use crate::state::NodeWork;

/// Any launcher's booting spare nodes of the label in this pool, the oldest request's first.
pub fn in_pool<'p, 'a>(
    snapshot: &Snapshot<'a>,
    pool: &'p PoolKey,
    label: &LabelName,
) -> impl Iterator<Item = (&'a NodeId, &'a Entry<Node>)> + Clone + use<'p, 'a> {
    snapshot.mirror.booting_spares(label).filter(|(_, entry)| {
        entry.record().is_some_and(|it| it.provider == pool.provider && it.pool == pool.pool)
    })
}

/// The booting spare nodes that a request may take: our own, if they show no sign of trouble.
pub fn to_take<'s, 'a>(
    snapshot: &'s Snapshot<'a>,
    pool: &'a PoolKey,
    label: &LabelName,
) -> impl Iterator<Item = &'a NodeId> + Clone + use<'s, 'a> {
    let state = snapshot.state;
    let is_sound = move |(id, entry): &(&NodeId, &Entry<Node>)| {
        // An observer has only the record. A slot's launch begins once it has its backing node.
        let seems_launching = |node: &Node| {
            !node.retrying
                && (node.backed_slot.is_some()
                    || snapshot.config.backing(&pool.provider, &node.label()).is_none())
        };
        let is_launching = (state.observed.is_some() && entry.record().is_some_and(seems_launching))
            || matches!(state.work.get(*id), Some(NodeWork::Launching { .. }));
        let request = entry.record().and_then(|it| snapshot.mirror.requests().get(it.allocated_to.as_ref()?));
        is_launching
            && !state.doubtful_spares.contains(*id)
            && snapshot.is_ours(entry)
            && request.is_some_and(|it| it.lock.is_ours() || state.observed.is_some())
            && !snapshot.predates_restore(id)
    };
    in_pool(snapshot, pool, label).filter(is_sound).map(|(id, _)| id)
}

/// All booting spare nodes of ours, the newest first. A request that needs their room may have them deleted.
pub fn ours<'a>(snapshot: &Snapshot<'a>) -> impl Iterator<Item = (&'a NodeId, &'a Node)> + use<'a> {
    let labels = snapshot.mirror.index().min_ready_requests.keys();
    let nodes = labels.flat_map(|label| snapshot.mirror.booting_spares(label));
    let ours = nodes.filter(|(_, entry)| snapshot.is_ours(entry));
    BTreeMap::from_iter(ours.filter_map(|(id, entry)| Some((id, entry.record()?)))).into_iter().rev()
}
