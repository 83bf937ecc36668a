//! Keeping room for a request that has to wait, so that it does not starve behind smaller ones.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use slipway_driver::{HostId, Name, RequestId, Resources};

use super::fill::Fill;
use super::matching::assign;
use super::pass::Pass;
use super::registry::{Local, covers};
use super::{Health, Pick, Wait};
use crate::store::records::{NodeState, Registration, Request};
use crate::store::{Class, Place, Scope};

/// How long smaller requests may pass one that does not fit. After that, room is kept for it.
const OVERTAKING: Duration = Duration::from_secs(30);

/// Nodepool accepts a request before it has the room, pauses, and looks for room once a second. In a pool that we
/// share it would never find any, unless the request kept its place in the queue.
pub struct Claim<'a> {
    pub place: &'a Place,
    peer: &'a Registration,
    request: &'a Request,
    unfilled: Vec<Name>,
}

impl<'a> Pass<'a> {
    /// A request waits on behalf of all like it. Otherwise an old one would starve behind new ones of a better
    /// priority, each of which lets smaller requests pass for its own half minute.
    pub fn has_waited_enough(&mut self, request: &Request) -> bool {
        let oldest = self.mirror.index().waiting_since.get(&Class::of(request)).and_then(BTreeSet::first);
        oldest.is_some_and(|(since, _)| self.is_due(*since + OVERTAKING))
    }

    /// For a request that has waited enough.
    pub fn keep_room(&mut self, request: &Request, fills: &[Fill], peers: &[&Registration]) {
        // One pool is enough, and the first is the nearest to having room.
        if !fills.iter().any(|fill| self.keep_awaited(request, fill)) {
            // It may be waiting for room that we share with another launcher.
            let mut paused = peers.iter().filter(|peer| peer.paused);
            paused.any(|peer| self.keep_shared_room(peer, request, &request.labels));
        }
        self.keep_tenants_room(request, fills, peers);
    }

    /// For a request that fits, and will be served in a moment.
    pub fn keep_all(&mut self, fill: &Fill) {
        fill.picks.iter().filter_map(Pick::node).for_each(|node| self.earmark(node));
        fill.charges.iter().for_each(|(scope, cost)| self.ledger.reserve(scope, cost));
    }

    /// Keeps what the request is waiting for from the requests behind it. Returns whether there is such a thing.
    pub fn keep_awaited(&mut self, request: &Request, fill: &Fill) -> bool {
        // One tenant at its limit must hold up no other.
        let tenant_only = match &fill.wait {
            Some(Wait::Limit(blocking, _) | Wait::Behind(blocking)) => matches!(blocking, Scope::Tenant(_)),
            Some(Wait::NoFreeSlot(_) | Wait::Locks) => false,
            _ => return false,
        };
        if !self.is_within_reach(request, fill) {
            return false;
        }
        for (scope, cost) in
            fill.charges.iter().filter(|(scope, _)| matches!(scope, Scope::Tenant(_)) == tenant_only)
        {
            self.reserve(scope, cost);
        }
        fill.picks.iter().filter_map(Pick::node).filter(|_| !tenant_only).for_each(|node| self.earmark(node));
        if fill.wait == Some(Wait::Locks) {
            self.reserve_locks(fill.locks());
        }
        true
    }

    /// A hold, a host's trouble or a backend's refusal can last for days, so room that needs its end is not worth
    /// keeping.
    fn is_within_reach(&self, request: &Request, fill: &Fill) -> bool {
        let Local { key, pool, health, crowded, .. } = fill.local;
        let held_on = |host: &HostId| {
            let ids =
                self.mirror.index().slots.get(&(key.provider.clone(), host.clone())).into_iter().flatten();
            ids.filter_map(|id| self.mirror.node(id)).filter(|node| node.state == NodeState::Hold).count()
        };
        let has_failed =
            |host| matches!(health, Health::Up(it) if matches!(it.hosts.get(host), Some(Err(_))));
        let has_slots = pool.hosts.as_ref().is_none_or(|hosts| {
            let slots = |label: &Name| {
                let usable = hosts
                    .slots(label)
                    .filter(|(host, slot)| !has_failed(*host) && *slot as usize >= held_on(host));
                usable.take(request.labels.len()).collect()
            };
            assign(&Vec::from_iter(request.labels.iter().map(slots))).iter().all(Option::is_some)
        });
        has_slots
            && !(fill.launches() > 0 && crowded.keeps_refusing(&request.labels, self.world.now))
            && fill.charges.iter().all(|(scope, cost)| self.world.fits_beside_holds(scope, cost))
    }

    /// One for each paused Nodepool pool of a provider that we share, the last in the order of service first.
    pub fn nodepools_claims(&self) -> Vec<Claim<'a>> {
        let mirror = self.mirror;
        let is_rival = |peer: &&Registration| {
            peer.paused
                && !peer.component.is_slipway()
                && self.world.config.providers.contains_key(&peer.provider_name)
        };
        let claim = |peer: &'a Registration| {
            mirror.index().accepted_elsewhere.iter().find_map(|place| {
                let request = mirror.request(&place.id)?;
                Some(Claim { place, peer, request, unfilled: self.unfilled(&place.id, request, peer)? })
            })
        };
        let mut claims =
            Vec::from_iter(self.registry.peers.iter().copied().filter(is_rival).filter_map(claim));
        claims.sort_by_key(|claim| Reverse(claim.place));
        claims
    }

    pub fn honour(&mut self, claim: &Claim) {
        self.keep_shared_room(claim.peer, claim.request, &claim.unfilled);
    }

    /// The labels that an accepted request has no node for yet, if it may be this peer's. A request does not say who
    /// has it.
    fn unfilled(&self, id: &RequestId, request: &Request, peer: &Registration) -> Option<Vec<Name>> {
        let mut labels = request.labels.clone();
        for member in self.members(id) {
            let is_peers = member.node.pool_key() == peer.key();
            labels.remove(labels.iter().position(|label| is_peers && member.node.labels.contains(label))?);
        }
        let is_candidate = covers(&peer.supported_labels, request) && !request.declined_by.contains(&peer.id);
        (is_candidate && !labels.is_empty()).then_some(labels)
    }

    /// Returns whether there is any to keep.
    fn keep_shared_room(&mut self, peer: &Registration, request: &Request, unfilled: &[Name]) -> bool {
        let shared = self.world.peers_charges(peer, unfilled);
        let is_worth_it = !shared.is_empty() && self.world.is_within_peers_reach(peer, &request.labels);
        if is_worth_it {
            shared.iter().for_each(|(scope, cost)| self.reserve(scope, cost));
        }
        is_worth_it
    }

    /// Whatever a tenant's first request waits for, even another launcher, its later ones must leave it room, or
    /// that would be gone each time that its turn came. Doing so for more would idle the tenant behind one full pool.
    pub fn keep_tenants_room(&mut self, request: &Request, fills: &[Fill], peers: &[&Registration]) {
        let Some(tenant) = &request.tenant else { return };
        let scope = Scope::Tenant(tenant.clone());
        if self.tenants_keeping_room.contains(tenant) || self.world.limits(&scope).is_none() {
            return;
        }
        let is_working = |fill: &&Fill| {
            !matches!(fill.wait, Some(Wait::Starting | Wait::Unreachable(_) | Wait::Unusable { .. }))
        };
        let ours = fills
            .iter()
            .filter(is_working)
            .find(|fill| self.is_within_reach(request, fill))
            .and_then(|fill| Some(fill.charges.first()?.1.clone()));
        let cost = ours.or_else(|| {
            let peer = peers.iter().find(|peer| self.world.is_within_peers_reach(peer, &request.labels))?;
            Some(self.world.peers_price(peer, &request.labels))
        });
        if let Some(cost) = cost.filter(|cost| self.world.fits_beside_holds(&scope, cost)) {
            self.reserve(&scope, &cost);
        }
    }

    fn reserve(&mut self, scope: &Scope, cost: &Resources) {
        self.ledger.reserve(scope, cost);
        if let Scope::Tenant(tenant) = scope {
            self.tenants_keeping_room.insert(tenant.clone());
        }
    }
}
