//! Use against limits, by tenant and by pool.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use slipway_model::Scope;
use slipway_model::config::Config;
use slipway_model::records::{Drain, NodeState, PoolKey};
use slipway_types::{Name, Resources, TenantName};

use super::fleet::Fleet;
use super::spares::SpareUse;
use crate::{LauncherState, PlanningInput, ProviderHealth};

/// The answer of `slipway quota`.
#[derive(Clone, Debug, Serialize)]
pub struct Quota {
    /// The tenants that have limits, nodes or waiting requests.
    pub tenants: Vec<TenantUse>,
    /// The pools that are registered, were so lately, or have nodes.
    pub pools: Vec<PoolUse>,
    /// The drains that have not ended.
    pub drains: Vec<Drain>,
    /// The labels that have `max-ready`.
    pub spares: Vec<SpareUse>,
}

/// One tenant's use and limits.
#[derive(Clone, Debug, Serialize)]
pub struct TenantUse {
    /// The tenant.
    pub name: TenantName,
    /// What the tenant's nodes use.
    pub used: Resources,
    /// The tenant's limits. Where launchers disagree, the lowest.
    pub limits: Resources,
    /// The number of its waiting requests.
    pub queued: usize,
}

/// One pool's state, use and limits.
#[derive(Clone, Debug, Serialize)]
pub struct PoolUse {
    /// The pool.
    #[serde(flatten)]
    pub pool: PoolKey,
    /// The driver's name. `None` for a pool of Nodepool's.
    pub driver: Option<Name>,
    /// The hosts of the launchers that have registered it.
    pub launchers: BTreeSet<Name>,
    /// The pool's state: `up`, `paused`, `drained`, `switched-off`, `starting`, `down` or `unregistered`.
    pub state: &'static str,
    /// Why the pool is paused or down, if details are allowed.
    pub reason: Option<String>,
    /// What the pool's nodes use.
    pub used: Resources,
    /// The pool's limits. Where launchers disagree, the lowest.
    pub limits: Resources,
    /// The backend's own limits on all of the provider's pools.
    pub backend_limits: Resources,
    /// What all of the provider's nodes use of the backend's limits.
    pub backend_used: Resources,
    /// The number of nodes in each state.
    pub nodes: BTreeMap<NodeState, usize>,
}

impl Fleet<'_> {
    /// The use of all tenants and pools. `file` supplies the limits that no running launcher has published.
    pub fn quota(&self, file: &Config) -> Quota {
        let nobody = LauncherState::default();
        let fallback = PlanningInput { config: file, state: &nobody, mirror: self.mirror, now: self.now };
        Quota {
            tenants: self.tenants(fallback),
            pools: self.pools(fallback),
            drains: self.drains(),
            spares: SpareUse::all(fallback),
        }
    }

    fn tenants(&self, fallback: PlanningInput) -> Vec<TenantUse> {
        let published = Vec::from_iter(self.inputs().filter(|input| !input.state.hostname.is_empty()));
        let inputs = if published.is_empty() { vec![fallback] } else { published };
        let mut queued: BTreeMap<_, _> =
            inputs.iter().flat_map(PlanningInput::tenants).map(|name| (name, 0)).collect();
        for (class, queue) in &self.mirror.index().queue {
            if let Some(tenant) = &class.tenant {
                *queued.entry(tenant).or_default() += queue.positions.len();
            }
        }
        let tenant = |(name, queued): (&TenantName, usize)| {
            let scope = Scope::Tenant(name.clone());
            let (used, limits) = (inputs[0].used(&scope), lowest(&inputs, &scope));
            TenantUse { name: name.clone(), used, limits, queued }
        };
        queued.into_iter().map(tenant).collect()
    }

    fn pools(&self, fallback: PlanningInput) -> Vec<PoolUse> {
        let registered = Vec::from_iter(self.mirror.pools().values().filter_map(|entry| entry.record()));
        // A pool whose launcher has just died is the one that an admin is looking for.
        let sighted =
            self.mirror.heartbeats().values().filter_map(|entry| Some(entry.record()?.pool.clone()));
        let mut nodes: BTreeMap<_, BTreeMap<_, usize>> =
            registered.iter().map(|it| it.key()).chain(sighted).map(|key| (key, BTreeMap::new())).collect();
        for node in self.mirror.nodes().values().filter_map(|entry| entry.record()) {
            *nodes.entry(node.pool_key()).or_default().entry(node.state).or_default() += 1;
        }
        let pool = |(pool, nodes): (PoolKey, _)| {
            let running = Vec::from_iter(self.inputs().filter(|input| input.state.pools.contains_key(&pool)));
            let driver =
                running.iter().find_map(|it| Some(it.config.providers.get(&pool.provider)?.driver.clone()));
            let inputs = if running.is_empty() { vec![fallback] } else { running };
            let entries = Vec::from_iter(registered.iter().filter(|it| it.key() == pool));
            let healths = inputs.iter().filter_map(|input| input.state.providers.get(&pool.provider));
            let breaker =
                inputs.iter().find_map(|it| it.state.pools.get(&pool)?.breakers.iter().find(|it| it.is_open));
            let is_drained = fallback.if_active(fallback.pool_drain(&pool)).is_some()
                && entries.iter().all(|it| it.component.is_slipway());
            let (scope, backend) = (Scope::Pool(pool.clone()), Scope::Provider(pool.provider.clone()));
            let limits = lowest(&inputs, &scope);
            let (state, reason) = match healths.min_by_key(|health| !matches!(health, ProviderHealth::Up(_)))
            {
                _ if is_drained => ("drained", None),
                _ if entries.is_empty() => ("unregistered", None),
                _ if limits.allows_no_node() => ("switched-off", None),
                Some(health @ ProviderHealth::Down { message, .. }) => (health.name(), Some(message.clone())),
                Some(health @ ProviderHealth::Starting) => (health.name(), None),
                _ if entries.iter().all(|it| it.paused) => ("paused", breaker.map(|it| it.reason.clone())),
                _ => ("up", None),
            };
            PoolUse {
                launchers: entries.iter().filter_map(|it| it.component.hostname.clone()).collect(),
                reason: reason.filter(|_| self.details),
                used: inputs[0].used(&scope),
                limits,
                backend_used: inputs[0].used(&backend),
                backend_limits: lowest(&inputs, &backend),
                pool,
                driver,
                state,
                nodes,
            }
        };
        nodes.into_iter().map(pool).collect()
    }
}

fn lowest(inputs: &[PlanningInput], scope: &Scope) -> Resources {
    let mut lowest = Resources::default();
    for (resource, limit) in inputs.iter().filter_map(|input| input.limits(scope)).flat_map(Resources::iter) {
        lowest.set(resource, lowest.get(resource).map_or(limit, |other| other.min(limit)));
    }
    lowest
}
