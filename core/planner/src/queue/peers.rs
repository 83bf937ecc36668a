//! What can be known of another launcher's pool: from its status, or from our own file where we share the pool.

use slipway_model::Scope;
use slipway_model::records::{PoolFacts, PoolKey, Registration};
use slipway_types::{LabelName, Resources};

use crate::input::PlanningInput;
use crate::state::CapacityBackoffs;

pub struct Peer<'a> {
    input: PlanningInput<'a>,
    key: PoolKey,
    /// What its launcher has published. Nodepool publishes nothing.
    facts: Option<&'a PoolFacts>,
}

impl<'a> Peer<'a> {
    pub fn new(input: &PlanningInput<'a>, peer: &Registration) -> Self {
        let statuses = input.mirror.statuses().values().filter_map(|entry| entry.record()?.status());
        let mut pools =
            statuses.filter_map(|it| it.providers.get(&peer.provider_name)?.pools.get(&peer.name));
        Self { input: *input, key: peer.key(), facts: pools.find(|pool| pool.id == peer.id) }
    }

    /// What the nodes would cost there. For a Nodepool pool this is a guess.
    pub fn price(&self, labels: &[LabelName]) -> Resources {
        let mut total = Resources::default();
        for label in labels {
            let published = self.facts.and_then(|pool| Some(pool.labels.get(label)?.cost.clone()));
            total += &published.unwrap_or_else(|| self.input.price(&self.key, label));
        }
        total
    }

    /// What the nodes would add to each limit that we know of, and that the pool has to keep.
    pub fn charges(&self, labels: &[LabelName]) -> Vec<(Scope, Resources)> {
        let Self { input, key, facts } = self;
        let is_outside_quota = || match facts {
            Some(facts) => facts.ignores_backend_limits,
            None => input.config.pool(key).is_some_and(|pool| pool.ignores_backend_limits),
        };
        let counts = |scope: &Scope, label: &LabelName| match facts.and_then(|it| it.labels.get(label)) {
            Some(published) => scope.binds(|| published.unmetered),
            None => input.counts_in(scope, key, label),
        };
        let charge = |scope: Scope| {
            let cost =
                self.price(&Vec::from_iter(labels.iter().filter(|label| counts(&scope, label)).cloned()));
            (!cost.is_empty()).then_some((scope, cost))
        };
        let applies = |scope: &Scope| input.limits(scope).is_some() && scope.binds(is_outside_quota);
        Scope::all(key, None).filter(applies).filter_map(charge).collect()
    }

    /// Whether neither a hold nor the backend's lack of room is known to keep the pool from launching the nodes.
    pub fn is_within_reach(&self, labels: &[LabelName]) -> bool {
        let Self { input, key, facts } = self;
        let fits_its_published_facts = facts.is_none_or(|facts| {
            facts.limits.shortfall(&input.held(&Scope::Pool(key.clone())), &self.price(labels)).is_none()
                && !CapacityBackoffs::from_published(facts.backoffs.clone())
                    .is_hopeless_for_now(labels, input.now)
        });
        fits_its_published_facts
            && self.charges(labels).iter().all(|(scope, cost)| input.fits_beside_holds(scope, cost))
            && input
                .state
                .pools
                .get(key)
                .is_none_or(|ours| !ours.capacity.is_hopeless_for_now(labels, input.now))
    }
}
