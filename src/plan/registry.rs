//! The pools of all launchers: registering ours, and remembering those that have left.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use slipway_driver::{Name, Pool};

use super::pass::Pass;
use super::{Crowded, Health, Step, World};
use crate::config::Provider;
use crate::store::paths::znode_name;
use crate::store::records::{Component, PoolKey, Registration, Request, Sighting};
use crate::store::{Key, Scope};

const RENEW_SIGHTING: Duration = Duration::from_secs(60);
/// So a pool is waited for until at least five minutes after it left.
const KEEP_SIGHTING: Duration = Duration::from_secs(6 * 60);

/// One of our pools, with all that is known of it.
#[derive(Clone, Copy)]
pub struct Local<'a> {
    pub key: &'a PoolKey,
    pub id: &'a Name,
    pub provider: &'a Provider,
    pub pool: &'a Pool,
    pub health: &'a Health,
    pub crowded: &'a Crowded,
}

impl Local<'_> {
    pub fn priority(&self) -> i64 {
        self.pool.priority.unwrap_or(self.provider.priority)
    }

    /// Those whose limits a launch here has to keep.
    pub fn scopes(&self, tenant: Option<&Name>) -> impl Iterator<Item = Scope> + use<> {
        let ignored = self.pool.ignores_backend_limits;
        Scope::all(self.key, tenant).filter(move |scope| scope.binds(|| ignored))
    }

    pub fn is_bespoke(&self, labels: &[Name]) -> bool {
        labels.iter().any(|label| self.pool.labels.get(label).is_some_and(|label| label.bespoke))
    }

    pub fn zones(&self) -> &[Name] {
        let Health::Up(survey) = self.health else { return &[] };
        survey.zones.get(&self.key.pool).map_or(&[], Vec::as_slice)
    }

    pub fn missing_label<'l>(&self, labels: &'l [Name]) -> Option<&'l Name> {
        labels.iter().find(|label| !self.pool.labels.contains_key(*label))
    }
}

pub struct Registry<'a> {
    pub local: Vec<Local<'a>>,
    /// Our pools with fixed hosts that we don't own. They are not registered.
    pub standby: Vec<Local<'a>>,
    /// The providers of those that another launcher has, each with that launcher's host.
    pub run_elsewhere: BTreeMap<Name, Name>,
    /// Other launchers' pools.
    pub peers: Vec<&'a Registration>,
    /// This session's registrations by pool id, each with its znode.
    registered: BTreeMap<&'a Name, (&'a Name, &'a Registration)>,
    /// The labels of every registered pool.
    present: BTreeMap<PoolKey, BTreeSet<Name>>,
}

impl<'a> Registry<'a> {
    pub fn new(world: World<'a>) -> Self {
        let local = world.own.pools.iter().filter_map(|(key, own)| {
            let provider = world.config.providers.get(&key.provider)?;
            let (pool, health) =
                (provider.offer.pools.get(&key.pool)?, world.own.providers.get(&key.provider)?);
            Some(Local { key, id: &own.id, provider, pool, health, crowded: &own.crowded })
        });
        let (local, peers) = (local.collect(), Vec::new());
        let mut registry = Self {
            local,
            standby: Vec::new(),
            run_elsewhere: BTreeMap::new(),
            peers,
            registered: BTreeMap::new(),
            present: BTreeMap::new(),
        };
        for (znode, slot) in world.mirror.pools() {
            let Some(pool) = slot.record() else { continue };
            registry.present.entry(pool.key()).or_default().extend(pool.supported_labels.iter().cloned());
            // An entry with our id that is not ours is from our last session, which the server has yet to end.
            if slot.ours && world.own.observed.is_none() {
                registry.registered.insert(&pool.id, (znode, pool));
            } else if !registry.local.iter().any(|local| *local.id == pool.id) {
                registry.peers.push(pool);
            }
        }
        if world.own.observed.is_none() {
            registry.stand_by(world);
        }
        registry
    }

    /// Nodepool takes no lock on a provider, so its registration counts as one.
    fn stand_by(&mut self, world: World<'a>) {
        let elsewhere = &mut self.run_elsewhere;
        let is_not_ours = |local: &mut Local| {
            let provider = &local.key.provider;
            if !local.provider.offer.has_hosts() {
                return false;
            }
            let owner = world.mirror.owners().get(&znode_name(&[provider]));
            let mut peers = self.peers.iter().filter(|peer| peer.provider_name == *provider);
            let nodepool =
                peers.find(|peer| !peer.component.is_slipway()).map(|peer| peer.component.hostname.clone());
            let other =
                owner.filter(|slot| !slot.ours).map(|slot| slot.record().map(|it| it.hostname.clone()));
            let holder = nodepool.or(other).map(|hostname| hostname.unwrap_or_else(|| "another host".into()));
            elsewhere.extend(holder.map(|hostname| (provider.clone(), hostname)));
            owner.is_none() || elsewhere.contains_key(provider)
        };
        self.standby = self.local.extract_if(.., is_not_ours).collect();
    }

    pub fn find(&self, key: &PoolKey) -> Option<Local<'a>> {
        self.local.iter().find(|local| local.key == key).copied()
    }
}

pub fn covers(labels: &BTreeSet<Name>, request: &Request) -> bool {
    request.labels.iter().all(|label| labels.contains(label))
}

impl<'a> Pass<'a> {
    /// Returns whether the registry already shows our pools as they are.
    pub fn register_pools(&mut self) -> bool {
        let mut unwanted = self.registry.registered.clone();
        let mut steps = Vec::new();
        for local in self.registry.local.iter().filter(|_| !self.world.own.draining) {
            let current = unwanted.remove(local.id);
            let pool = Registration {
                component: Component::running("pool", &self.world.own.hostname),
                id: local.id.clone(),
                name: local.key.pool.clone(),
                provider_name: local.key.provider.clone(),
                supported_labels: local.pool.labels.keys().cloned().collect(),
                priority: local.priority(),
                paused: current.is_some_and(|(_, current)| current.paused),
            };
            if current.is_none_or(|(_, current)| *current != pool) {
                steps.push(Step::Register { znode: current.map(|(znode, _)| znode.clone()), pool });
            }
        }
        steps.extend(unwanted.into_values().map(|(znode, _)| Step::Unregister { znode: znode.clone() }));
        let settled = steps.is_empty();
        for step in steps {
            self.add(step);
        }
        settled
    }

    pub fn publish_pauses(&mut self) {
        for local in self.registry.local.clone() {
            let paused = self.paused.contains(local.key) || matches!(local.health, Health::Down { .. });
            if let Some(&(znode, current)) = self.registry.registered.get(local.id)
                && current.paused != paused
            {
                self.add(Step::Register {
                    znode: Some(znode.clone()),
                    pool: Registration { paused, ..current.clone() },
                });
            }
        }
    }

    /// Ages run from when we read the sighting, not from the time in it: after an outage of all launchers,
    /// the first one back gives the others their full time.
    pub fn keep_sightings(&mut self) {
        let sightings = self.mirror.sightings();
        for (pool, labels) in self.registry.present.clone() {
            let sighting = Sighting { pool, labels, seen: self.world.now };
            let known = sightings.get(&sighting.znode_name()).filter(|slot| slot.record().is_some());
            if known.is_none_or(|slot| self.is_due(slot.changed + RENEW_SIGHTING)) {
                self.add(Step::Remember(sighting));
            }
        }
        for (znode, slot) in sightings {
            if self.is_due(slot.changed + KEEP_SIGHTING) {
                self.add(Step::Erase(Key::Sighting(znode.clone())));
            }
        }
    }

    /// Whether the pool is registered, or may only be restarting.
    pub fn is_around(&self, pool: &PoolKey) -> bool {
        let mut sightings = self.mirror.sightings().values().filter_map(|slot| slot.record());
        self.registry.present.contains_key(pool) || sightings.any(|sighting| sighting.pool == *pool)
    }

    /// Pools that could serve the request until they, or one of its labels, left the registry a short while ago.
    pub fn departed_pools(&self, request: &Request) -> BTreeSet<&'a PoolKey> {
        let sightings = self.mirror.sightings().values().filter_map(|slot| slot.record());
        let seen =
            sightings.filter(|sighting| covers(&sighting.labels, request)).map(|sighting| &sighting.pool);
        let standby =
            self.registry.standby.iter().filter(|local| local.missing_label(&request.labels).is_none());
        let pools = seen.chain(standby.map(|local| local.key));
        pools
            .filter(|pool| self.registry.present.get(pool).is_none_or(|labels| !covers(labels, request)))
            .collect()
    }
}
