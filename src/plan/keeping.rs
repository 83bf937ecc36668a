//! Keeping room for a request that has to wait, so that it does not starve behind smaller ones.

use std::time::Duration;

use slipway_driver::{Name, Resources};

use super::fill::Fill;
use super::pass::Pass;
use super::{Pick, Wait};
use crate::store::Scope;
use crate::store::records::{Registration, Request};
use crate::time::Time;

/// How long smaller requests may pass one that does not fit. After that, room is kept for it.
const OVERTAKING: Duration = Duration::from_secs(30);

impl Pass<'_> {
    /// It counts from the request's creation, or each restart would give the others another turn. A wrong clock
    /// does little harm here.
    pub fn has_waited_enough(&mut self, request: &Request, seen: Time) -> bool {
        self.is_due(request.created.map_or(seen, |created| created.min(seen)) + OVERTAKING)
    }

    /// Keeps what the request is waiting for from the requests behind it. Returns whether there is such a thing.
    pub fn keep_room(&mut self, fill: &Fill) -> bool {
        // One tenant at its limit must hold up no other.
        let tenant_only = match &fill.wait {
            Some(Wait::Limit(blocking, _) | Wait::Behind(blocking)) => matches!(blocking, Scope::Tenant(_)),
            Some(Wait::NoFreeSlot(_)) => false,
            _ => return false,
        };
        if !fill.charges.iter().all(|(scope, cost)| self.world.fits_beside_holds(scope, cost)) {
            return false;
        }
        for (scope, cost) in
            fill.charges.iter().filter(|(scope, _)| matches!(scope, Scope::Tenant(_)) == tenant_only)
        {
            self.ledger.reserve(scope, cost);
            self.keeping.insert(scope.clone());
        }
        fill.picks.iter().filter_map(Pick::node).filter(|_| !tenant_only).for_each(|node| self.earmark(node));
        true
    }

    /// A request that we cannot serve may wait for room that we share with the launcher that can.
    pub fn keep_peers_room(&mut self, request: &Request, peers: &[&Registration]) {
        let Some(peer) = peers.iter().find(|peer| peer.paused) else { return };
        let shared =
            Vec::from_iter(Scope::all(&peer.key(), None).filter(|scope| self.world.limits(scope).is_some()));
        for scope in shared {
            let cost = self.peers_price(peer, &request.labels);
            if self.world.fits_beside_holds(&scope, &cost) {
                self.ledger.reserve(&scope, &cost);
            }
        }
    }

    /// Whatever a tenant's first request waits for, even another launcher, its later ones must leave it room, or
    /// that would be gone each time that its turn came. Doing so for more would idle the tenant behind one full pool.
    pub fn keep_tenants_room(&mut self, request: &Request, fills: &[Fill], peers: &[&Registration]) {
        let Some(scope) = request.tenant.clone().map(Scope::Tenant) else { return };
        if self.keeping.contains(&scope) || self.world.limits(&scope).is_none() {
            return;
        }
        let is_working = |fill: &&Fill| {
            !matches!(fill.wait, Some(Wait::Starting | Wait::Unreachable(_) | Wait::Unusable { .. }))
        };
        let possible =
            |fill: &&Fill| fill.charges.iter().all(|(scope, cost)| self.world.fits_beside_holds(scope, cost));
        let ours = fills
            .iter()
            .filter(is_working)
            .find(possible)
            .and_then(|fill| Some(fill.charges.first()?.1.clone()));
        let cost = ours.or_else(|| Some(self.peers_price(peers.first()?, &request.labels)));
        if let Some(cost) = cost.filter(|cost| self.world.fits_beside_holds(&scope, cost)) {
            self.ledger.reserve(&scope, &cost);
            self.keeping.insert(scope);
        }
    }

    /// Nodepool publishes no costs, so for its pools this is a guess.
    fn peers_price(&self, peer: &Registration, labels: &[Name]) -> Resources {
        let bulletins = self.mirror.bulletins().values().filter_map(|slot| slot.record()?.bulletin());
        let mut pools =
            bulletins.filter_map(|it| it.providers.get(&peer.provider_name)?.pools.get(&peer.name));
        let facts = pools.find(|pool| pool.id == peer.id);
        let mut total = Resources::default();
        for label in labels {
            let published = facts.and_then(|pool| Some(pool.labels.get(label)?.cost.clone()));
            total += &published.unwrap_or_else(|| self.world.price(&peer.key(), label));
        }
        total
    }
}
