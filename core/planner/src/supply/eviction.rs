//! Choosing the spare nodes to delete so that a request fits.

use slipway_model::Scope;
use slipway_model::records::{Node, PoolKey};
use slipway_types::{Amount, LabelName, NodeId};

use crate::booting;
use crate::ledger::Ledger;
use crate::placement::Placement;
use crate::snapshot::Snapshot;

/// The fewest spare nodes whose deletion makes the placement fit its pool's limits and its backend's quota. For the
/// quota, those of all of the provider's pools will do. `None` if there are not enough.
pub fn to_fit_limits(snapshot: &Snapshot, ledger: &Ledger, placement: &Placement) -> Option<Vec<NodeId>> {
    let mut victims = Vec::new();
    for (scope, needed) in placement.charges.iter().filter(|(scope, _)| !scope.is_tenant()) {
        let Some(limits) = snapshot.limits(scope) else { continue };
        let mut used = ledger.account(scope).soon.clone();
        let mut spares = evictable(snapshot, ledger, placement, scope);
        for (_, node) in spares.extract_if(.., |(id, _)| victims.contains(*id)) {
            used -= &snapshot.cost(node);
        }
        while let Some(short) = limits.shortfall(&used, needed) {
            let helps = |node: &Node| snapshot.cost(node).amount(&short.resource) > Amount::ZERO;
            let (id, node) = spares.remove(spares.iter().position(|(_, node)| helps(node))?);
            used -= &snapshot.cost(node);
            victims.push(id.clone());
        }
    }
    Some(victims)
}

/// The next spare node to delete after the backend has answered "no room". It does not say by how much it is short, so
/// one goes at a time: the pool's own first, then those of the pools that the same answer holds up.
///
/// A node that was made during the request's turn stays while another refused request wants it. The two would replace
/// each other's nodes without end.
pub fn after_no_room(
    snapshot: &Snapshot,
    ledger: &Ledger,
    placement: &Placement,
    labels: &[LabelName],
) -> Option<NodeId> {
    let (own, since) = (placement.pool.key, placement.pool.breakers.evicts_since(labels, snapshot.now)?);
    let siblings =
        snapshot.registry.local.iter().filter(|it| {
            it.key.provider == own.provider && it.key != own && it.breakers.lacks_room_for(labels)
        });
    let mut pools = [own].into_iter().chain(siblings.map(|it| it.key));
    if pools.clone().any(|pool| ledger.has_leaving_nodes(pool)) {
        return None;
    }
    let is_kept = |node: &Node| {
        node.created > Some(since) && placement.pool.breakers.has_rival_for(&node.label(), labels)
    };
    pools.find_map(|pool| {
        let spares = evictable(snapshot, ledger, placement, &Scope::Pool(pool.clone()));
        spares.into_iter().find(|(_, node)| !is_kept(node)).map(|(id, _)| id.clone())
    })
}

/// The nodes that count in the scope and that no request wants. Unfinished ones come first, then the oldest.
fn evictable<'a>(
    snapshot: &Snapshot<'a>,
    ledger: &Ledger,
    placement: &Placement,
    scope: &Scope,
) -> Vec<(&'a NodeId, &'a Node)> {
    let counts = |pool: &PoolKey, label: &LabelName| {
        // A pool that ignores the backend's quota would replace its spare node at once.
        let heeds =
            snapshot.registry.find(pool).is_none_or(|local| local.scopes(None).any(|it| it == *scope));
        heeds && Scope::all(pool, None).any(|it| it == *scope) && snapshot.counts_in(scope, pool, label)
    };
    let spares = snapshot.mirror.index().spares_of(&placement.pool.key.provider);
    let mut ready =
        Vec::from_iter(spares.filter(|((pool, label), _)| counts(pool, label)).flat_map(|(_, it)| it));
    ready.sort();
    ready.dedup();
    let ready = ready.into_iter().filter_map(|(_, id)| Some((id, snapshot.mirror.node(id)?)));
    let building = snapshot.orphans.iter().copied().chain(booting::ours(snapshot));
    let building = building.filter(|(_, node)| counts(&node.pool_key(), &node.label()));
    let is_wanted = |id| ledger.is_taken(id) || placement.reused().any(|reused| reused == id);
    building.chain(ready).filter(|(id, _)| !is_wanted(*id)).collect()
}
