//! Deleting spare nodes to make room for a request.

use slipway_driver::{Amount, Name, NodeId, RequestId};

use super::fill::Fill;
use super::pass::Pass;
use super::{Cause, NodeStep, Step, Wait};
use crate::store::Scope;
use crate::store::records::{Node, PoolKey};

impl<'a> Pass<'a> {
    /// Deletes as few spare nodes as will make room, on top of the deletions under way, and none if they would
    /// not be enough. Returns whether the room is coming.
    pub fn make_room(&mut self, id: &RequestId, labels: &[Name], fill: &Fill) -> bool {
        if fill.local.pool.hosts.is_some() {
            return false;
        }
        let victims = match &fill.wait {
            Some(Wait::Limit(scope, _) | Wait::Behind(scope)) if !matches!(scope, Scope::Tenant(_)) => {
                self.victims(fill)
            }
            // The backend does not say by how much it is short, so try one at a time.
            Some(Wait::BackendFull { .. })
                if !self.has_leaving_nodes(fill.local.key)
                    && !fill.local.crowded.has_had_right_of_way(labels, self.world.now) =>
            {
                self.evictable(fill, &Scope::Pool(fill.local.key.clone())).first().map(|(id, _)| vec![*id])
            }
            _ => None,
        };
        let Some(victims) = victims.filter(|victims| self.has_locks_to_spare(victims.len())) else {
            return false;
        };
        for victim in victims {
            self.add(Step::Node(victim.clone(), NodeStep::Delete(Cause::RoomFor(id.clone()))));
        }
        true
    }

    /// Unfinished nodes come first, then the oldest.
    fn evictable(&self, fill: &Fill, scope: &Scope) -> Vec<(&'a NodeId, &'a Node)> {
        let mirror = self.mirror;
        let counts = |pool: &PoolKey, label: &Name| {
            // A pool that ignores the backend's quota would replace its spare node at once.
            let heeds =
                self.registry.find(pool).is_none_or(|local| local.scopes(None).any(|it| it == *scope));
            heeds && Scope::all(pool, None).any(|it| it == *scope) && self.world.counts_in(scope, pool, label)
        };
        let first = PoolKey { provider: fill.local.key.provider.clone(), pool: Name::default() };
        let by_label = mirror.index().spares.range((first, Name::default())..);
        let of_provider = by_label.take_while(|((pool, _), _)| pool.provider == fill.local.key.provider);
        let mut ready: Vec<_> =
            of_provider.filter(|((pool, label), _)| counts(pool, label)).flat_map(|(_, it)| it).collect();
        ready.sort();
        ready.dedup();
        let ready = ready.into_iter().filter_map(|(_, id)| Some((id, mirror.node(id)?)));
        let building =
            self.unallocated.iter().copied().filter(|(_, node)| counts(&node.pool_key(), &node.label()));
        let picked = |id| fill.picks.iter().any(|pick| pick.node() == Some(id));
        building.chain(ready).filter(|(id, _)| !self.is_taken(*id) && !picked(*id)).collect()
    }

    /// The pool's limits come first. For a backend's quota, the spare nodes of all of its pools will do.
    fn victims(&mut self, fill: &Fill) -> Option<Vec<&'a NodeId>> {
        let mut victims = Vec::new();
        for (scope, needed) in fill.charges.iter().filter(|(scope, _)| !matches!(scope, Scope::Tenant(_))) {
            let Some(limits) = self.world.limits(scope) else { continue };
            let mut used = self.ledger.account(scope).soon.clone();
            let mut spares = self.evictable(fill, scope);
            for (_, node) in spares.extract_if(.., |(id, _)| victims.contains(id)) {
                used -= &self.world.cost(node);
            }
            while let Some(short) = limits.shortfall(&used, needed) {
                let helps = |node: &Node| self.world.cost(node).amount(&short.resource) > Amount::ZERO;
                let (id, node) = spares.remove(spares.iter().position(|(_, node)| helps(node))?);
                used -= &self.world.cost(node);
                victims.push(id);
            }
        }
        Some(victims)
    }
}
