//! Quota: what each scope uses, counting the steps that are planned or in flight.

use std::collections::{BTreeMap, BTreeSet};

use slipway_driver::{Amount, Name, Resources};

use super::{Health, Wait, World};
use crate::store::Scope;
use crate::store::records::{Node, PoolKey};

#[derive(Clone, Default)]
pub struct Account {
    pub now: Resources,
    /// The use once the deletions under way have ended and the requests that wait for them are served.
    pub soon: Resources,
}

pub struct Ledger<'a> {
    world: World<'a>,
    accounts: BTreeMap<Scope, Account>,
}

impl<'a> World<'a> {
    /// `None` where there is no limit at all.
    pub fn limits(&self, scope: &Scope) -> Option<&'a Resources> {
        let limits = match scope {
            Scope::Tenant(tenant) => self.config.tenants.get(tenant)?,
            Scope::Pool(key) => &self.config.providers.get(&key.provider)?.offer.pools.get(&key.pool)?.limits,
            Scope::Provider(provider) => match self.own.providers.get(provider)? {
                Health::Up(survey) => &survey.limits,
                _ => return None,
            },
        };
        Some(limits).filter(|limits| !limits.is_empty())
    }

    /// What a new node would cost. For a label that we don't know, all we can say is that it is one instance.
    pub fn price(&self, key: &PoolKey, label: &Name) -> Resources {
        let surveyed = || match self.own.providers.get(&key.provider)? {
            Health::Up(survey) => survey.labels.get(&(key.pool.clone(), label.clone()))?.as_ref().ok(),
            _ => None,
        };
        let configured = || {
            let pool = self.config.providers.get(&key.provider)?.offer.pools.get(&key.pool)?;
            Some(&pool.labels.get(label)?.cost)
        };
        surveyed()
            .or_else(configured)
            .cloned()
            .unwrap_or_else(|| Resources::instance(Amount::ZERO, Amount::ZERO))
    }

    /// Whether a node of the scope's counts towards its limits.
    pub fn counts_in(&self, scope: &Scope, pool: &PoolKey, label: &Name) -> bool {
        let label =
            || self.config.providers.get(&pool.provider)?.offer.pools.get(&pool.pool)?.labels.get(label);
        scope.binds(|| label().is_some_and(|label| label.unmetered))
    }

    /// What new nodes with these labels would add to the scope.
    pub fn charge<'l>(
        &self,
        scope: &Scope,
        pool: &PoolKey,
        labels: impl IntoIterator<Item = &'l Name>,
    ) -> Resources {
        let mut total = Resources::default();
        labels
            .into_iter()
            .filter(|label| self.counts_in(scope, pool, label))
            .for_each(|label| total += &self.price(pool, label));
        total
    }

    pub fn cost(&self, node: &Node) -> Resources {
        if node.resources.is_empty() {
            self.price(&node.pool_key(), &node.label())
        } else {
            node.resources.clone()
        }
    }

    /// Those that have limits or nodes.
    pub fn tenants(&self) -> BTreeSet<&'a Name> {
        let with_nodes = self.mirror.index().usage.keys().filter_map(|scope| match scope {
            Scope::Tenant(tenant) => Some(tenant),
            _ => None,
        });
        self.config.tenants.keys().chain(with_nodes).collect()
    }

    pub fn fits_beside_holds(&self, scope: &Scope, cost: &Resources) -> bool {
        self.limits(scope).is_none_or(|limits| limits.shortfall(&self.held(scope), cost).is_none())
    }

    pub fn held(&self, scope: &Scope) -> Resources {
        let tally = self.mirror.index().usage.get(scope);
        let mut held = tally.map(|tally| tally.held.clone()).unwrap_or_default();
        for ((pool, label), count) in tally.iter().flat_map(|tally| &tally.held_unpriced) {
            held.add_times(&self.charge(scope, pool, [label]), *count);
        }
        held
    }

    /// By the node records alone.
    pub fn used(&self, scope: &Scope) -> Resources {
        let Some(tally) = self.mirror.index().usage.get(scope) else { return Resources::default() };
        let mut used = tally.recorded.clone();
        for (_, unmetered) in
            tally.by_label.iter().filter(|((pool, label), _)| !self.counts_in(scope, pool, label))
        {
            used -= unmetered;
        }
        for ((pool, label), count) in
            tally.unpriced.iter().filter(|((pool, label), _)| self.counts_in(scope, pool, label))
        {
            used.add_times(&self.price(pool, label), *count);
        }
        used
    }
}

impl<'a> Ledger<'a> {
    pub fn new(world: World<'a>) -> Self {
        Self { world, accounts: BTreeMap::new() }
    }

    pub fn account(&mut self, scope: &Scope) -> &mut Account {
        self.accounts.entry(scope.clone()).or_insert_with(|| {
            let used = self.world.used(scope);
            Account { now: used.clone(), soon: used }
        })
    }

    /// Why `needed` does not fit the scope, if it doesn't.
    pub fn obstacle(&mut self, scope: &Scope, needed: &Resources) -> Option<Wait> {
        let limits = self.world.limits(scope)?;
        let account = self.account(scope);
        let full =
            limits.shortfall(&account.now, needed).map(|shortfall| Wait::Limit(scope.clone(), shortfall));
        full.or_else(|| limits.shortfall(&account.soon, needed).map(|_| Wait::Behind(scope.clone())))
    }

    pub fn charge(&mut self, scope: &Scope, cost: &Resources) {
        let account = self.account(scope);
        account.now += cost;
        account.soon += cost;
    }

    /// Keeps room for a request that has to wait, from those behind it.
    pub fn reserve(&mut self, scope: &Scope, cost: &Resources) {
        self.account(scope).soon += cost;
    }

    pub fn expect_back(&mut self, node: &Node) {
        let cost = self.world.cost(node);
        let world = self.world;
        for scope in Scope::of(node).filter(|scope| world.counts_in(scope, &node.pool_key(), &node.label())) {
            self.account(&scope).soon -= &cost;
        }
    }
}
