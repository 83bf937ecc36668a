//! Use against limits, by tenant and by pool.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use slipway_driver::{Name, Resources};

use super::Fleet;
use crate::config::Config;
use crate::plan::{Health, Own, World};
use crate::store::Scope;
use crate::store::records::{NodeState, PoolKey};

#[derive(Clone, Debug, Serialize)]
pub struct Quota {
    pub tenants: Vec<TenantUse>,
    pub pools: Vec<PoolUse>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TenantUse {
    pub name: Name,
    pub used: Resources,
    /// Where launchers disagree, the lowest.
    pub limits: Resources,
    pub queued: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct PoolUse {
    #[serde(flatten)]
    pub pool: PoolKey,
    /// `None` for a pool of Nodepool's.
    pub driver: Option<Name>,
    /// The hosts of the launchers that have registered it.
    pub launchers: BTreeSet<Name>,
    /// `up`, `paused`, `starting`, `down` or `unregistered`.
    pub state: &'static str,
    pub reason: Option<String>,
    pub used: Resources,
    pub limits: Resources,
    /// The backend's own limits on all of the provider's pools, and their use.
    pub backend_limits: Resources,
    pub backend_used: Resources,
    pub nodes: BTreeMap<NodeState, usize>,
}

impl Fleet<'_> {
    /// `file` supplies the limits that no running Slipway launcher has published.
    pub fn quota(&self, file: &Config) -> Quota {
        let nobody = Own::default();
        let fallback = World { config: file, own: &nobody, mirror: self.mirror, now: self.now };
        Quota { tenants: self.tenants(fallback), pools: self.pools(fallback) }
    }

    fn tenants(&self, fallback: World) -> Vec<TenantUse> {
        let published = Vec::from_iter(self.worlds().filter(|world| !world.own.hostname.is_empty()));
        let worlds = if published.is_empty() { vec![fallback] } else { published };
        let mut queued: BTreeMap<_, _> =
            worlds.iter().flat_map(World::tenants).map(|name| (name, 0)).collect();
        for class in self.mirror.index().queue.values() {
            if let Some(tenant) = class.first().and_then(|it| self.mirror.request(&it.id)?.tenant.as_ref()) {
                *queued.entry(tenant).or_default() += class.len();
            }
        }
        let tenant = |(name, queued): (&Name, usize)| {
            let scope = Scope::Tenant(name.clone());
            let (used, limits) = (worlds[0].used(&scope), lowest(&worlds, &scope));
            TenantUse { name: name.clone(), used, limits, queued }
        };
        queued.into_iter().map(tenant).collect()
    }

    fn pools(&self, fallback: World) -> Vec<PoolUse> {
        let registered = Vec::from_iter(self.mirror.pools().values().filter_map(|slot| slot.record()));
        // A pool whose launcher has just died is the one that an admin is looking for.
        let sighted = self.mirror.sightings().values().filter_map(|slot| Some(slot.record()?.pool.clone()));
        let mut nodes: BTreeMap<_, BTreeMap<_, usize>> =
            registered.iter().map(|it| it.key()).chain(sighted).map(|key| (key, BTreeMap::new())).collect();
        for node in self.mirror.nodes().values().filter_map(|slot| slot.record()) {
            *nodes.entry(node.pool_key()).or_default().entry(node.state).or_default() += 1;
        }
        let pool = |(pool, nodes): (PoolKey, _)| {
            let running = Vec::from_iter(self.worlds().filter(|world| world.own.pools.contains_key(&pool)));
            let driver =
                running.iter().find_map(|it| Some(it.config.providers.get(&pool.provider)?.driver.clone()));
            let worlds = if running.is_empty() { vec![fallback] } else { running };
            let entries = Vec::from_iter(registered.iter().filter(|it| it.key() == pool));
            let healths = worlds.iter().filter_map(|world| world.own.providers.get(&pool.provider));
            let backoff = worlds.iter().find_map(|it| it.own.pools.get(&pool)?.crowded.backoffs().pop());
            let (state, reason) = match healths.min_by_key(|health| !matches!(health, Health::Up(_))) {
                _ if entries.is_empty() => ("unregistered", None),
                Some(health @ Health::Down { message, .. }) => (health.state(), Some(message.clone())),
                Some(health @ Health::Starting) => (health.state(), None),
                _ if entries.iter().all(|it| it.paused) => ("paused", backoff.map(|it| it.reason)),
                _ => ("up", None),
            };
            let (scope, backend) = (Scope::Pool(pool.clone()), Scope::Provider(pool.provider.clone()));
            PoolUse {
                launchers: entries.iter().filter_map(|it| it.component.hostname.clone()).collect(),
                reason: reason.filter(|_| self.details),
                used: worlds[0].used(&scope),
                limits: lowest(&worlds, &scope),
                backend_used: worlds[0].used(&backend),
                backend_limits: lowest(&worlds, &backend),
                pool,
                driver,
                state,
                nodes,
            }
        };
        nodes.into_iter().map(pool).collect()
    }
}

fn lowest(worlds: &[World], scope: &Scope) -> Resources {
    let mut lowest = Resources::default();
    for (resource, limit) in worlds.iter().filter_map(|world| world.limits(scope)).flat_map(Resources::iter) {
        lowest.set(resource, lowest.get(resource).map_or(limit, |other| other.min(limit)));
    }
    lowest
}
