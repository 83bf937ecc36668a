//! What can be known of another launcher's pool: from its bulletin, or from our own file where we share the pool.

use slipway_driver::{Name, Resources};

use super::{Crowded, World};
use crate::store::Scope;
use crate::store::records::{PoolFacts, Registration};

impl<'a> World<'a> {
    /// Nodepool publishes no costs, so for its pools this is a guess.
    pub fn peers_price(&self, peer: &Registration, labels: &[Name]) -> Resources {
        let facts = self.peers_facts(peer);
        let mut total = Resources::default();
        for label in labels {
            let published = facts.and_then(|pool| Some(pool.labels.get(label)?.cost.clone()));
            total += &published.unwrap_or_else(|| self.price(&peer.key(), label));
        }
        total
    }

    /// What the nodes would add to each limit that we know of, and that the pool has to keep.
    pub fn peers_charges(&self, peer: &Registration, labels: &[Name]) -> Vec<(Scope, Resources)> {
        let (key, facts) = (peer.key(), self.peers_facts(peer));
        let ours = || self.config.providers.get(&key.provider)?.offer.pools.get(&key.pool);
        let ignores_backend = facts.map_or_else(
            || ours().is_some_and(|it| it.ignores_backend_limits),
            |it| it.ignores_backend_limits,
        );
        let applies = |scope: &Scope| self.limits(scope).is_some() && scope.binds(|| ignores_backend);
        let counts = |scope: &Scope, label: &Name| match facts.and_then(|it| it.labels.get(label)) {
            Some(published) => scope.binds(|| published.unmetered),
            None => self.counts_in(scope, &key, label),
        };
        let charge = |scope: Scope| {
            let counted = labels.iter().filter(|label| counts(&scope, label));
            let cost = self.peers_price(peer, &Vec::from_iter(counted.cloned()));
            (!cost.is_empty()).then_some((scope, cost))
        };
        Scope::all(&key, None).filter(applies).filter_map(charge).collect()
    }

    /// Whether neither a hold nor the backend's refusals are known to keep the pool from launching the nodes.
    pub fn is_within_peers_reach(&self, peer: &Registration, labels: &[Name]) -> bool {
        let (key, cost) = (peer.key(), self.peers_price(peer, labels));
        let by_its_word = self.peers_facts(peer).is_none_or(|facts| {
            facts.limits.shortfall(&self.held(&Scope::Pool(key.clone())), &cost).is_none()
                && !Crowded::from_backoffs(facts.backoffs.clone()).keeps_refusing(labels, self.now)
        });
        by_its_word
            && self
                .peers_charges(peer, labels)
                .iter()
                .all(|(scope, cost)| self.fits_beside_holds(scope, cost))
            && self.own.pools.get(&key).is_none_or(|ours| !ours.crowded.keeps_refusing(labels, self.now))
    }

    fn peers_facts(&self, peer: &Registration) -> Option<&'a PoolFacts> {
        let bulletins = self.mirror.bulletins().values().filter_map(|slot| slot.record()?.bulletin());
        let mut pools =
            bulletins.filter_map(|it| it.providers.get(&peer.provider_name)?.pools.get(&peer.name));
        pools.find(|pool| pool.id == peer.id)
    }
}
