//! The state of one launcher.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use slipway_model::config::Config;
use slipway_model::records::{Drain, PoolKey};
use slipway_model::time::Time;
use slipway_model::{Key, Mirror, Ticket};
use slipway_types::{
    ExternalObject, HostId, LabelName, Name, NodeId, PoolId, ProviderName, RequestId, SiteId,
};

use super::backing::BackingClocks;
use super::breakers::Breakers;
use super::faults::FaultStarts;
use super::health::ProviderHealth;
use super::work::{Check, NodeWork, RetryState, Unscheduled};
use crate::step::Step;

/// What one launcher knows that is not in ZooKeeper.
#[derive(Debug, Default)]
pub struct LauncherState {
    /// The name of its host.
    pub hostname: Name,
    /// It sends to statsd, and so stands for reporting the ensemble's gauges.
    pub has_statsd: bool,
    /// Set if this is another launcher's state, rebuilt from its status.
    pub observed: Option<Observed>,
    /// The pools that take requests.
    pub pools: BTreeMap<PoolKey, PoolState>,
    /// The health of each provider.
    pub providers: BTreeMap<ProviderName, ProviderHealth>,
    /// Since when each provider's faults have lasted.
    pub fault_starts: BTreeMap<ProviderName, FaultStarts>,
    /// The providers whose resources have not been compared with this session's tree yet.
    pub unaudited: BTreeSet<ProviderName>,
    /// The resources that have a provider's name, no record, and not this site's id.
    pub unclaimed: BTreeMap<ProviderName, Vec<ExternalObject>>,
    /// The resources whose deletion was stuck at each provider's last listing, with or without a record.
    pub stuck: BTreeMap<ProviderName, Vec<ExternalObject>>,
    /// The id of a tree that was found to have gone back in time.
    pub restored_site: Option<SiteId>,
    /// The labels whose last min-ready request has failed.
    pub min_ready_failures: BTreeMap<LabelName, RetryState>,
    /// How long the launches of each label have lately taken.
    pub boot_times: BTreeMap<LabelName, Duration>,
    /// The fixed hosts whose records, settings or health have changed.
    pub hosts_to_review: BTreeMap<ProviderName, BTreeSet<HostId>>,
    /// The last check of each ready node that has had one.
    pub checks: BTreeMap<NodeId, Check>,
    /// The times that the records of backing nodes don't hold.
    pub backing: BackingClocks,
    /// The nodes to check if they are spare, or are backing nodes.
    pub suspects: BTreeSet<NodeId>,
    /// Other launchers' pools that have yet to answer a request which was left to them, each since when.
    pub awaited_peers: BTreeMap<PoolKey, Time>,
    /// The attempts that a request has spent in a pool on nodes that it no longer has.
    pub spent_attempts: BTreeMap<(RequestId, PoolKey), u32>,
    /// When it last took a configuration.
    pub configured_at: Time,
    /// The providers that have left the file, each since when. Their backends are kept to delete their nodes.
    pub retired: BTreeMap<ProviderName, Time>,
    /// The drains that were active at the last pass.
    pub drains: Vec<Drain>,
    /// The launcher is stopping, and only hands its work back.
    pub is_stopping: bool,

    // The rest ends with the session.
    /// The launches and deletions.
    pub work: BTreeMap<NodeId, NodeWork>,
    /// The nodes that we have just set to `building`, so that no launch of theirs can have begun.
    pub unlaunched: BTreeSet<NodeId>,
    /// What backends say of the nodes that we are launching.
    pub launch_notes: BTreeMap<NodeId, String>,
    /// The launches whose pod has no machine.
    pub unscheduled: BTreeMap<NodeId, Unscheduled>,
    /// The booting spare nodes that no request should take, as their launch is in trouble.
    pub doubtful_spares: BTreeSet<NodeId>,
    /// The launcher's status as it should be stored: JSON by znode name.
    pub statuses: BTreeMap<Name, Vec<u8>>,
    /// The steps that have been sent and not answered.
    pub in_flight: BTreeMap<Ticket, Step>,
    /// The records whose last write ZooKeeper has rejected.
    pub rejected_writes: BTreeMap<Key, RetryState>,
    /// The requests whose nodes' records do not fit in one transaction, with the pools where that was found.
    pub oversized: BTreeMap<RequestId, BTreeSet<PoolKey>>,
    /// Whether steps that take quota may be sent. They form a chain, so after one fails the rest of it must fail first.
    pub guards_are_open: bool,
}

/// What stands in for another launcher's session.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The name of its locks.
    pub contender: Name,
    /// When it first read ZooKeeper.
    pub watching_since: Time,
    /// The pools that it would take over. Whoever runs them now is taken to have gone.
    pub replaces: BTreeSet<PoolKey>,
}

/// The state of one of the launcher's pools.
#[derive(Clone, Debug)]
pub struct PoolState {
    /// Its id in the registry.
    pub id: PoolId,
    /// Its circuit breakers.
    pub breakers: Breakers,
}

impl LauncherState {
    /// Follows the configuration's pools. One that stays keeps its id, and so its place in `declined_by`.
    pub fn configure(&mut self, config: &Config, mut unique: impl FnMut() -> String) {
        let mut before = std::mem::take(&mut self.pools);
        // Registering is a promise to answer, which a provider that takes no requests would not keep.
        for (name, provider) in config.providers.iter().filter(|(_, it)| it.max_concurrency != Some(0)) {
            for pool in provider.pools.keys() {
                let key = PoolKey { provider: name.clone(), pool: pool.clone() };
                let state = before.remove(&key).unwrap_or_else(|| PoolState {
                    id: format!("{}-PoolWorker.{name}-{pool}-{}", self.hostname, unique()).into(),
                    breakers: Breakers::default(),
                });
                self.pools.insert(key, state);
            }
        }
        self.unaudited.retain(|name| config.providers.contains_key(name));
        self.unclaimed.retain(|name, _| config.providers.contains_key(name));
        self.stuck.retain(|name, _| config.providers.contains_key(name));
    }

    /// Drops all that depends on the session's locks. The next session adopts what no other launcher has taken.
    pub fn end_session(&mut self, config: &Config) {
        self.work.clear();
        self.unlaunched.clear();
        self.in_flight.clear();
        self.rejected_writes.clear();
        self.oversized.clear();
        // The next session's tree may not be the one that the last audits saw.
        self.unaudited = config.providers.keys().cloned().collect();
    }

    /// Logs the drains that have begun, changed or ended. Returns whether there were any.
    pub fn follow_drains(&mut self, mirror: &Mirror, now: Time) -> bool {
        let active = mirror.drains().filter(|drain| drain.is_active(now));
        if active.clone().eq(&self.drains) {
            return false;
        }
        let before = std::mem::replace(&mut self.drains, active.cloned().collect());
        for drain in self.drains.iter().filter(|drain| !before.contains(drain)) {
            tracing::info!("The {drain}");
        }
        for ended in before.iter().filter(|old| self.drains.iter().all(|it| it.target != old.target)) {
            tracing::info!("The drain of {} has ended", ended.target);
        }
        true
    }

    /// Queues fixed hosts for review. Those of providers that no longer have any are dropped.
    pub fn review_hosts(&mut self, config: &Config, hosts: impl IntoIterator<Item = (ProviderName, HostId)>) {
        for (provider, host) in hosts {
            self.hosts_to_review.entry(provider).or_default().insert(host);
        }
        self.hosts_to_review.retain(|name, _| config.providers.get(name).is_some_and(|it| it.has_hosts()));
    }

    /// A pass has found the records of these hosts as they should be.
    pub fn on_reviewed(&mut self, hosts: &[(ProviderName, HostId)]) {
        for (provider, host) in hosts {
            self.hosts_to_review.entry(provider.clone()).or_default().remove(host);
        }
    }

    pub(super) fn breakers_of(&mut self, provider: &ProviderName) -> impl Iterator<Item = &mut Breakers> {
        self.pools
            .iter_mut()
            .filter(move |(key, _)| key.provider == *provider)
            .map(|(_, pool)| &mut pool.breakers)
    }

    pub(crate) fn is_oversized(&self, request: &RequestId, pool: &PoolKey) -> bool {
        self.oversized.get(request).is_some_and(|pools| pools.contains(pool))
    }
}
