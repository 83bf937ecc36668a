//! From a launcher's state to its bulletins, and back to as much of that state as the queue depends on.

use std::collections::BTreeMap;
use std::sync::Arc;

use slipway_driver::{Error, ErrorKind, Host, HostId, Hosts, Label, Name, Pool, Survey};

use super::{Crowded, FaultStarts, Health, Own, OwnPool, World};
use crate::config::{Config, Provider};
use crate::store::Mirror;
use crate::store::paths::znode_name;
use crate::store::records::{Bulletin, LabelFacts, Outage, PoolFacts, PoolKey, ProviderFacts, Unusable};

impl World<'_> {
    /// By znode name.
    pub fn bulletins(&self) -> BTreeMap<Name, Bulletin> {
        let launcher = self.mirror.contender().as_str();
        let blank = Bulletin {
            launcher: launcher.into(),
            hostname: self.own.hostname.clone(),
            ..Bulletin::default()
        };
        let providers = self.config.providers.iter().map(|(name, provider)| {
            let providers = [(name.clone(), self.provider_facts(name, provider))].into();
            (znode_name(&[launcher, name]), Bulletin { providers, ..blank.clone() })
        });
        let tenants = Bulletin { tenants: self.config.tenants.clone(), ..blank.clone() };
        providers.chain([(znode_name(&[launcher]), tenants)]).collect()
    }

    fn provider_facts(&self, name: &Name, provider: &Provider) -> ProviderFacts {
        let health = self.own.providers.get(name);
        let survey = if let Some(Health::Up(survey)) = health { survey } else { &Survey::default() };
        let fault_starts = self.own.fault_starts.get(name);
        let pools = provider.offer.pools.iter().filter_map(|(pool_name, pool)| {
            let key = PoolKey { provider: name.clone(), pool: pool_name.clone() };
            let own = self.own.pools.get(&key)?;
            let labels = pool.labels.iter().map(|(label, settings)| {
                let names = (pool_name.clone(), label.clone());
                let unusable =
                    survey.labels.get(&names).and_then(|it| it.as_ref().err()).map(|error| Unusable {
                        reason: error.to_string(),
                        may_recover: error.kind != ErrorKind::Never,
                        since: fault_starts.and_then(|it| it.labels.get(&names).copied()).unwrap_or_default(),
                    });
                (
                    label.clone(),
                    LabelFacts {
                        cost: self.price(&key, label),
                        unmetered: settings.unmetered,
                        diskimage: settings.image.clone(),
                        unusable,
                    },
                )
            });
            let facts = PoolFacts {
                id: own.id.clone(),
                priority: pool.priority.unwrap_or(provider.priority),
                limits: pool.limits.clone(),
                ignores_backend_limits: pool.ignores_backend_limits,
                labels: labels.collect(),
                slots: pool.hosts.as_deref().map(slots_by_labels),
                backoffs: own.crowded.backoffs(),
            };
            Some((pool_name.clone(), facts))
        });
        ProviderFacts {
            driver: provider.driver.clone(),
            max_concurrency: provider.max_concurrency,
            starting: matches!(health, Some(Health::Starting)),
            outage: match health {
                Some(Health::Down { since, message }) => {
                    Some(Outage { since: *since, reason: message.clone() })
                }
                _ => None,
            },
            limits: survey.limits.clone(),
            earlier_limits: fault_starts.map(|it| it.earlier_limits.clone()).unwrap_or_default(),
            pools: pools.collect(),
        }
    }
}

fn slots_by_labels(hosts: &Hosts) -> Vec<(Vec<Name>, u32)> {
    let mut slots = BTreeMap::<_, u32>::new();
    for host in hosts.ids().filter_map(|id| hosts.get(id)) {
        let count = slots.entry(host.labels.clone()).or_default();
        *count = count.saturating_add(host.slots);
    }
    slots.into_iter().collect()
}

/// A running launcher, as its bulletins describe it.
#[derive(Debug, Default)]
pub struct Described {
    pub config: Config,
    pub own: Own,
}

impl Described {
    /// Leaves out pools that are not registered, since they take no requests.
    pub fn all(mirror: &Mirror) -> Vec<Self> {
        let mut launchers = BTreeMap::<Name, Self>::new();
        let posted = mirror.bulletins().values().filter_map(|slot| slot.record()?.bulletin().cloned());
        for Bulletin { launcher, hostname, tenants, providers } in posted {
            let described = launchers.entry(launcher.clone()).or_default();
            (described.own.hostname, described.own.observed) = (hostname, Some(launcher));
            described.config.tenants.extend(tenants);
            for (name, mut facts) in providers {
                let registered = || mirror.pools().values().filter_map(|slot| slot.record());
                facts.pools.retain(|_, pool| registered().any(|it| it.id == pool.id));
                described.add(&name, facts);
            }
        }
        launchers.into_values().collect()
    }

    fn add(&mut self, name: &Name, facts: ProviderFacts) {
        let mut survey = Survey { limits: facts.limits, ..Survey::default() };
        let (mut pools, mut fault_starts) = (BTreeMap::new(), FaultStarts::default());
        fault_starts.earlier_limits = facts.earlier_limits;
        for (pool_name, pool) in facts.pools {
            let key = PoolKey { provider: name.clone(), pool: pool_name.clone() };
            self.own
                .pools
                .insert(key, OwnPool { id: pool.id, crowded: Crowded::from_backoffs(pool.backoffs) });
            let labels = pool.labels.into_iter().map(
                |(label, LabelFacts { cost, unmetered, diskimage, unusable })| {
                    if let Some(Unusable { reason, may_recover, since }) = unusable {
                        fault_starts.labels.insert((pool_name.clone(), label.clone()), since);
                        let kind = if may_recover { ErrorKind::TryAgain } else { ErrorKind::Never };
                        survey
                            .labels
                            .insert((pool_name.clone(), label.clone()), Err(Error::new(kind, reason)));
                    }
                    (label, Label { cost, unmetered, image: diskimage, ..Label::default() })
                },
            );
            let described = Pool {
                priority: Some(pool.priority),
                limits: pool.limits,
                ignores_backend_limits: pool.ignores_backend_limits,
                attributes: None,
                labels: labels.collect(),
                hosts: pool.slots.map(|slots| Arc::new(slots.into_iter().map(stand_in_host).collect())),
            };
            pools.insert(pool_name, described);
        }
        let health = match facts.outage {
            Some(Outage { since, reason }) => Health::Down { since, message: reason },
            None if facts.starting => Health::Starting,
            None => Health::Up(survey),
        };
        self.own.providers.insert(name.clone(), health);
        self.own.fault_starts.insert(name.clone(), fault_starts);
        self.config
            .providers
            .insert(name.clone(), Provider::described(facts.driver, facts.max_concurrency, pools));
    }
}

/// To the queue, many hosts with the same labels are as one with all of their slots.
fn stand_in_host((labels, slots): (Vec<Name>, u32)) -> (HostId, Host) {
    (
        HostId { name: format!("{labels:?}").into(), username: Name::default(), port: 0 },
        Host { labels, slots },
    )
}
