//! From a launcher's state to the status that it publishes, and back to as much of that state as the queue depends on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slipway_model::config::{Config, Provider};
use slipway_model::paths::znode_name;
use slipway_model::records::{
    LabelFacts, LauncherStatus, Outage, PoolFacts, PoolKey, ProviderFacts, SlotsOut, Unusable,
};
use slipway_model::{Entry, Mirror};
use slipway_types::{
    Error, ErrorKind, Host, HostId, Hosts, Label, LabelName, Name, Pool, ProviderName, ProviderStatus,
};

use crate::input::PlanningInput;
use crate::state::{FaultStarts, LauncherState, Observed, PoolState, ProviderHealth};

/// The launcher's status, by znode name: a general part, and one for each provider.
pub fn statuses(input: PlanningInput) -> BTreeMap<Name, LauncherStatus> {
    let launcher = input.mirror.contender().as_str();
    let blank = LauncherStatus {
        launcher: launcher.into(),
        hostname: input.state.hostname.clone(),
        watching_since: input.watching_since(),
        ..LauncherStatus::default()
    };
    let providers = input.config.providers.iter().map(|(name, provider)| {
        let providers = [(name.clone(), provider_facts(input, name, provider))].into();
        (znode_name(&[launcher, name]), LauncherStatus { providers, ..blank.clone() })
    });
    let general = LauncherStatus {
        tenants: input.config.tenants.clone(),
        awaited_peers: input.state.awaited_peers.clone().into_iter().collect(),
        doubtful_spares: input.state.doubtful_spares.clone(),
        ..blank.clone()
    };
    providers.chain([(znode_name(&[launcher]), general)]).collect()
}

fn provider_facts(input: PlanningInput, name: &ProviderName, provider: &Provider) -> ProviderFacts {
    let health = input.state.providers.get(name);
    let pools = provider.pools.iter().filter_map(|(pool_name, pool)| {
        let key = PoolKey { provider: name.clone(), pool: pool_name.clone() };
        let state = input.state.pools.get(&key)?;
        let slots = pool.hosts.as_deref().map(|hosts| slots_by_labels(input, health, hosts));
        let (slots, slots_out) = slots.unzip();
        let facts = PoolFacts {
            id: state.id.clone(),
            priority: pool.priority.unwrap_or(provider.priority),
            limits: pool.limits.clone(),
            ignores_backend_limits: pool.ignores_backend_limits,
            labels: pool
                .labels
                .iter()
                .map(|(name, it)| (name.clone(), label_facts(input, &key, name, it)))
                .collect(),
            slots,
            slots_out: slots_out.unwrap_or_default(),
            backing: pool.backing.clone(),
            breakers: state.breakers.iter().cloned().collect(),
        };
        Some((pool_name.clone(), facts))
    });
    ProviderFacts {
        driver: provider.driver.clone(),
        max_concurrency: provider.max_concurrency,
        starting: matches!(health, Some(ProviderHealth::Starting)),
        unaudited: input.state.unaudited.contains(name),
        outage: match health {
            Some(ProviderHealth::Down { since, message, is_overdue }) => {
                Some(Outage { since: *since, reason: message.clone(), is_overdue: *is_overdue })
            }
            _ => None,
        },
        limits: health
            .and_then(ProviderHealth::status)
            .map(|status| status.limits.clone())
            .unwrap_or_default(),
        earlier_limits: input
            .state
            .fault_starts
            .get(name)
            .map(|it| it.earlier_limits.clone())
            .unwrap_or_default(),
        pools: pools.collect(),
    }
}

fn label_facts(input: PlanningInput, pool: &PoolKey, name: &LabelName, label: &Label) -> LabelFacts {
    let unusable = || {
        let key = (pool.pool.clone(), name.clone());
        let error = input.state.providers.get(&pool.provider)?.status()?.labels.get(&key)?.as_ref().err()?;
        let faults = input.state.fault_starts.get(&pool.provider);
        let since = faults.and_then(|it| it.labels.get(&key).copied());
        Some(Unusable {
            reason: error.to_string(),
            may_recover: error.kind != ErrorKind::Never
                && !faults.is_some_and(|it| it.is_label_overdue(&key)),
            since: since.unwrap_or_default(),
        })
    };
    LabelFacts {
        cost: input.price(pool, name),
        unmetered: label.unmetered,
        checked_before_use: label.checked_before_use,
        per_request: label.per_request,
        diskimage: label.image.clone(),
        recipe: label.recipe.clone(),
        unusable: unusable(),
    }
}

/// The slots that are in service, and those that are not.
fn slots_by_labels(
    input: PlanningInput,
    health: Option<&ProviderHealth>,
    hosts: &Hosts,
) -> (Vec<(Vec<LabelName>, u32)>, Vec<SlotsOut>) {
    let (mut sound, mut out) = (BTreeMap::<_, u32>::new(), BTreeMap::<_, u32>::new());
    for (id, host) in hosts.ids().filter_map(|id| Some((id, hosts.get(id)?))) {
        let has_failed = health.is_some_and(|health| health.has_failed(id));
        let drain = input.host_drain(&id.name).filter(|drain| has_failed || drain.is_active(input.now));
        let count = match has_failed || drain.is_some() {
            true => out.entry((drain.map(|_| id.name.clone()), host.labels.clone())).or_default(),
            false => sound.entry(host.labels.clone()).or_default(),
        };
        *count = count.saturating_add(host.slots);
    }
    let out = out.into_iter().map(|((drained_host, labels), count)| SlotsOut { drained_host, labels, count });
    (sound.into_iter().collect(), out.collect())
}

/// A running launcher, as its status describes it.
#[derive(Debug, Default)]
pub struct ObservedLauncher {
    pub config: Config,
    pub state: LauncherState,
}

impl ObservedLauncher {
    /// Leaves out pools that are not registered, since they take no requests.
    pub fn all(mirror: &Mirror) -> Vec<Self> {
        let registered =
            BTreeSet::from_iter(mirror.pools().values().filter_map(Entry::record).map(|it| &it.id));
        let mut launchers = BTreeMap::<Name, Self>::new();
        let published = mirror.statuses().values().filter_map(|entry| entry.record()?.status().cloned());
        for status in published {
            let LauncherStatus {
                launcher,
                hostname,
                watching_since,
                tenants,
                awaited_peers,
                doubtful_spares,
                providers,
            } = status;
            let observed = launchers.entry(launcher.clone()).or_default();
            observed.state.hostname = hostname;
            observed.state.observed =
                Some(Observed { contender: launcher, watching_since, ..Observed::default() });
            observed.state.awaited_peers.extend(awaited_peers);
            observed.state.doubtful_spares.extend(doubtful_spares);
            observed.config.tenants.extend(tenants);
            for (name, mut facts) in providers {
                facts.pools.retain(|_, pool| registered.contains(&pool.id));
                observed.add(&name, facts);
            }
        }
        launchers.into_values().collect()
    }

    fn add(&mut self, name: &ProviderName, facts: ProviderFacts) {
        let mut status = ProviderStatus { limits: facts.limits, ..ProviderStatus::default() };
        let (mut pools, mut fault_starts) = (BTreeMap::new(), FaultStarts::default());
        fault_starts.earlier_limits = facts.earlier_limits;
        for (pool_name, pool) in facts.pools {
            let key = PoolKey { provider: name.clone(), pool: pool_name.clone() };
            self.state
                .pools
                .insert(key, PoolState { id: pool.id, breakers: pool.breakers.into_iter().collect() });
            let labels = pool.labels.into_iter().map(|(label, facts)| {
                let LabelFacts {
                    cost,
                    unmetered,
                    checked_before_use,
                    per_request,
                    diskimage,
                    recipe,
                    unusable,
                } = facts;
                if let Some(Unusable { reason, may_recover, since }) = unusable {
                    let kind = if may_recover { ErrorKind::TryAgain } else { ErrorKind::Never };
                    fault_starts.labels.insert((pool_name.clone(), label.clone()), since);
                    status.labels.insert((pool_name.clone(), label.clone()), Err(Error::new(kind, reason)));
                }
                (
                    label,
                    Label {
                        cost,
                        unmetered,
                        checked_before_use,
                        per_request,
                        image: diskimage,
                        recipe,
                        flaw: None,
                    },
                )
            });
            let out = Vec::from_iter(pool.slots_out.into_iter().map(stand_in_for_slots_out));
            let failure = Error::new(ErrorKind::TryAgain, "it is out of service");
            status.hosts.extend(out.iter().map(|(id, _)| (id.clone(), Err(failure.clone()))));
            let config = Pool {
                priority: Some(pool.priority),
                limits: pool.limits,
                ignores_backend_limits: pool.ignores_backend_limits,
                attributes: None,
                backing: pool.backing,
                labels: labels.collect(),
                hosts: pool
                    .slots
                    .map(|slots| Arc::new(slots.into_iter().map(stand_in_host).chain(out).collect())),
            };
            pools.insert(pool_name, config);
        }
        let health = match facts.outage {
            Some(Outage { since, reason, is_overdue }) => {
                ProviderHealth::Down { since, message: reason, is_overdue }
            }
            None if facts.starting => ProviderHealth::Starting,
            None => ProviderHealth::Up(status),
        };
        self.state.providers.insert(name.clone(), health);
        self.state.fault_starts.insert(name.clone(), fault_starts);
        self.state.unaudited.extend(facts.unaudited.then(|| name.clone()));
        let provider = Provider {
            driver: facts.driver,
            max_concurrency: facts.max_concurrency,
            pools,
            ..Provider::default()
        };
        self.config.providers.insert(name.clone(), provider);
    }
}

/// To the queue, many hosts with the same labels are as one with all of their slots.
fn stand_in_host((labels, slots): (Vec<LabelName>, u32)) -> (HostId, Host) {
    (
        HostId { name: format!("{labels:?}").into(), username: Name::default(), port: 0 },
        Host { labels, slots },
    )
}

/// A drained host keeps its name, by which its drain is found. The port tells these hosts from those in service.
fn stand_in_for_slots_out(SlotsOut { drained_host, labels, count }: SlotsOut) -> (HostId, Host) {
    let (HostId { name: username, .. }, host) = stand_in_host((labels, count));
    (HostId { name: drained_host.unwrap_or_default(), username, port: 1 }, host)
}
