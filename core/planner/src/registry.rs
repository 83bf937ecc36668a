//! The pools of all launchers, as one pass sees them.

use std::collections::BTreeMap;

use slipway_model::config::Provider;
use slipway_model::paths::znode_name;
use slipway_model::records::{Drain, PoolKey, Registration};
use slipway_model::{Entry, Scope};
use slipway_types::{LabelName, Name, Pool, PoolId, ProviderName, TenantName, ZoneName};

use crate::input::PlanningInput;
use crate::state::{Breakers, ProviderHealth};

/// One of our pools, with all that is known of it.
#[derive(Clone, Copy)]
pub struct LocalPool<'a> {
    pub key: &'a PoolKey,
    pub id: &'a PoolId,
    pub provider: &'a Provider,
    pub config: &'a Pool,
    pub health: &'a ProviderHealth,
    pub breakers: &'a Breakers,
    /// Its drain, which may have just ended.
    pub drain: Option<&'a Drain>,
}

impl<'a> LocalPool<'a> {
    pub fn priority(&self) -> i64 {
        self.config.priority.unwrap_or(self.provider.priority)
    }

    /// The scopes whose limits a launch here has to keep.
    pub fn scopes(&self, tenant: Option<&TenantName>) -> impl Iterator<Item = Scope> + use<> {
        let is_outside_quota = self.config.ignores_backend_limits;
        Scope::all(self.key, tenant).filter(move |scope| scope.binds(|| is_outside_quota))
    }

    /// Whether the label's nodes are made for one request, and so are never spare.
    pub fn is_per_request(&self, label: &LabelName) -> bool {
        self.config.labels.get(label).is_some_and(|label| label.per_request)
    }

    /// The zones that all of the labels have, leaving aside labels that have none.
    pub fn zones(&self, labels: &[LabelName]) -> Vec<ZoneName> {
        let of_label =
            |label: &LabelName| self.health.status()?.zones.get(&(self.key.pool.clone(), label.clone()));
        let lists = Vec::from_iter(labels.iter().filter_map(of_label).filter(|zones| !zones.is_empty()));
        let first = lists.first().into_iter().copied().flatten();
        first.filter(|zone| lists.iter().all(|zones| zones.contains(zone))).cloned().collect()
    }

    pub fn missing_label<'l>(&self, labels: &'l [LabelName]) -> Option<&'l LabelName> {
        labels.iter().find(|label| !self.config.labels.contains_key(*label))
    }
}

pub struct Registry<'a> {
    /// Our pools that take requests, in the order of their keys.
    pub local: Vec<LocalPool<'a>>,
    /// Our pools of slots whose provider we don't own. They are not registered.
    pub standby: Vec<LocalPool<'a>>,
    /// The providers of the standby pools that another launcher owns, each with that launcher's host.
    pub run_elsewhere: BTreeMap<ProviderName, Name>,
    /// Other launchers' pools.
    pub peers: Vec<&'a Registration>,
    /// This session's registrations, each with its znode.
    pub registered: BTreeMap<&'a PoolId, (&'a Name, &'a Registration)>,
    /// Every registration, whoever made it. Launchers that share a pool have one each.
    pub present: BTreeMap<PoolKey, Vec<&'a Registration>>,
}

impl<'a> Registry<'a> {
    pub fn new(input: PlanningInput<'a>) -> Self {
        let PlanningInput { config, state, .. } = input;
        let local = state.pools.iter().filter_map(|(key, pool)| {
            let (provider, health) =
                (config.providers.get(&key.provider)?, state.providers.get(&key.provider)?);
            let config = provider.pools.get(&key.pool)?;
            Some(LocalPool {
                key,
                id: &pool.id,
                provider,
                config,
                health,
                breakers: &pool.breakers,
                drain: input.pool_drain(key),
            })
        });
        let mut registry = Self {
            local: local.collect(),
            standby: Vec::new(),
            run_elsewhere: BTreeMap::new(),
            peers: Vec::new(),
            registered: BTreeMap::new(),
            present: BTreeMap::new(),
        };
        for (znode, is_ours, pool) in input.registrations() {
            // An entry with our id that is not ours is from our last session, which the server has yet to end.
            if is_ours && state.observed.is_none() {
                registry.registered.insert(&pool.id, (znode, pool));
            } else if registry.find(&pool.key()).is_none_or(|local| *local.id != pool.id) {
                registry.peers.push(pool);
            }
            registry.present.entry(pool.key()).or_default().push(pool);
        }
        if state.observed.is_none() {
            registry.set_standby_pools_aside(input);
        }
        registry
    }

    /// Nodepool takes no lock on a provider, so its registration counts as one.
    fn set_standby_pools_aside(&mut self, input: PlanningInput<'a>) {
        let is_standby = |local: &mut LocalPool| {
            let provider = &local.key.provider;
            if !local.config.has_slots() {
                return false;
            }
            let owner = input.mirror.owners().get(&znode_name(&[provider]));
            let mut peers = self.peers.iter().filter(|peer| peer.provider_name == *provider);
            let nodepool =
                peers.find(|peer| !peer.component.is_slipway()).map(|peer| peer.component.hostname.clone());
            let slipway = owner.filter(|entry| !entry.ours).map(Entry::record);
            let holder = nodepool.or(slipway.map(|owner| owner.map(|it| it.hostname.clone())));
            let host = holder.map(|hostname| hostname.unwrap_or_else(|| "another host".into()));
            self.run_elsewhere.extend(host.map(|hostname| (provider.clone(), hostname)));
            owner.is_none() || self.run_elsewhere.contains_key(provider)
        };
        self.standby = self.local.extract_if(.., is_standby).collect();
    }

    pub fn find(&self, key: &PoolKey) -> Option<LocalPool<'a>> {
        self.local.binary_search_by_key(&key, |local| local.key).ok().map(|index| self.local[index])
    }
}
