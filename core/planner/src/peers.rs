//! What can be known of another launcher's pool: from its status, or from our own file where we share the pool.

use slipway_model::Scope;
use slipway_model::records::{BreakerState, PoolFacts, PoolKey, Registration};
use slipway_types::{LabelName, Recipe, Resources};

use crate::registry::LocalPool;
use crate::snapshot::Snapshot;

pub struct Peer<'s, 'a> {
    snapshot: &'s Snapshot<'a>,
    registration: &'s Registration,
    key: PoolKey,
    /// What its launcher has published. Nodepool publishes nothing.
    facts: Option<&'a PoolFacts>,
}

impl<'s, 'a> Peer<'s, 'a> {
    pub fn new(snapshot: &'s Snapshot<'a>, peer: &'s Registration) -> Self {
        let statuses = snapshot.mirror.statuses().values().filter_map(|entry| entry.record()?.status());
        let mut pools =
            statuses.filter_map(|it| it.providers.get(&peer.provider_name)?.pools.get(&peer.name));
        Self { snapshot, registration: peer, key: peer.key(), facts: pools.find(|pool| pool.id == peer.id) }
    }

    /// What the nodes would cost there. For a Nodepool pool this is a guess.
    pub fn price(&self, labels: &[LabelName]) -> Resources {
        let mut total = Resources::default();
        for label in labels {
            let published = self.facts.and_then(|pool| Some(pool.labels.get(label)?.cost.clone()));
            total += &published.unwrap_or_else(|| self.snapshot.price(&self.key, label));
        }
        total
    }

    /// What the nodes would add to each limit that we know of, and that the pool has to keep.
    pub fn charges(&self, labels: &[LabelName]) -> Vec<(Scope, Resources)> {
        let Self { snapshot, key, facts, .. } = self;
        let is_outside_quota = || match facts {
            Some(facts) => facts.ignores_backend_limits,
            None => snapshot.config.pool(key).is_some_and(|pool| pool.ignores_backend_limits),
        };
        let counts = |scope: &Scope, label: &LabelName| match facts.and_then(|it| it.labels.get(label)) {
            Some(published) => scope.binds(|| published.unmetered),
            None => snapshot.counts_in(scope, key, label),
        };
        let charge = |scope: Scope| {
            let cost =
                self.price(&Vec::from_iter(labels.iter().filter(|label| counts(&scope, label)).cloned()));
            (!cost.is_empty()).then_some((scope, cost))
        };
        let applies = |scope: &Scope| snapshot.limits(scope).is_some() && scope.binds(is_outside_quota);
        Scope::all(key, None).filter(applies).filter_map(charge).collect()
    }

    /// Whether a drain pauses the pool. Nodepool knows nothing of drains.
    pub fn is_drained(&self) -> bool {
        let Self { snapshot, registration, key, .. } = self;
        registration.component.is_slipway()
            && registration.paused
            && snapshot.if_active(snapshot.pool_drain(key)).is_some()
    }

    pub fn is_switched_off(&self) -> bool {
        self.facts.is_some_and(|facts| facts.limits.allows_no_node())
    }

    /// Whether the pool would hand out spare nodes of the label, as far as is known.
    pub fn takes_spares(&self, label: &LabelName) -> bool {
        !self.is_switched_off()
            && !self.facts.and_then(|facts| facts.labels.get(label)).is_some_and(|it| it.per_request)
    }

    /// Whether the pool makes the label's nodes from this recipe. `None` while a Slipway launcher has yet to say.
    pub fn uses(&self, label: &LabelName, recipe: &Recipe) -> Option<bool> {
        let has_it =
            |facts: &PoolFacts| facts.labels.get(label).is_some_and(|it| it.recipe.as_ref() == Some(recipe));
        if self.registration.component.is_slipway() { self.facts.map(has_it) } else { Some(false) }
    }

    /// Whether no hold, breaker or drain is known to keep the pool from launching the nodes.
    pub fn is_within_reach(&self, labels: &[LabelName]) -> bool {
        let held = || self.snapshot.held(&Scope::Pool(self.key.clone()));
        !self.is_drained()
            && self.facts.is_none_or(|facts| facts.limits.shortfall(&held(), &self.price(labels)).is_none())
            && self.charges(labels).iter().all(|(scope, cost)| self.snapshot.fits_beside_holds(scope, cost))
            && !self.breakers().any(|it| it.is_hopeless_for_now(labels, self.snapshot.now))
    }

    /// Whether the pool is a better place for the nodes than `ours`, which cannot schedule them. Nodepool's is taken
    /// to have room until it pauses.
    pub fn can_relieve(&self, ours: LocalPool, labels: &[LabelName]) -> bool {
        let Self { snapshot, registration, key, facts } = self;
        let used = || snapshot.used(&Scope::Pool(key.clone()));
        key != ours.key
            && !registration.paused
            && registration.priority <= ours.priority()
            && !snapshot.state.is_silent(key, snapshot.now)
            && facts.is_none_or(|facts| facts.limits.shortfall(&used(), &self.price(labels)).is_none())
            && !self.breakers().any(|it| it.is_open && it.is_about(labels))
    }

    /// The breakers that its launcher has published, and ours if we share the pool.
    fn breakers(&self) -> impl Iterator<Item = &BreakerState> {
        let ours = self.snapshot.state.pools.get(&self.key).into_iter().flat_map(|pool| pool.breakers.iter());
        self.facts.into_iter().flat_map(|facts| &facts.breakers).chain(ours)
    }
}
