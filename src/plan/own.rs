//! What one launcher knows that is not in ZooKeeper.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use slipway_driver::{Details, Error, HostId, Listed, Name, NodeId, RequestId, Result, SiteId, Survey};

use super::{Crowded, FaultStarts, Step};
use crate::config::Config;
use crate::store::records::PoolKey;
use crate::store::{Key, Mirror, Ticket};
use crate::time::{Backoff, Time};

#[derive(Debug, Default)]
pub struct Own {
    pub hostname: Name,
    pub has_statsd: bool,
    /// Set if this is not our state but that of a launcher whose locks have this name, seen from outside.
    pub observed: Option<Name>,
    /// The pools that take requests.
    pub pools: BTreeMap<PoolKey, OwnPool>,
    pub providers: BTreeMap<Name, Health>,
    /// By provider.
    pub fault_starts: BTreeMap<Name, FaultStarts>,
    /// Providers whose resources have not been compared with this session's tree yet.
    pub unaudited: BTreeSet<Name>,
    /// By provider: resources that have its name, no record, and not this site's id.
    pub unclaimed: BTreeMap<Name, Vec<Listed>>,
    /// The id of a tree that was found to have gone back in time.
    pub restored_site: Option<SiteId>,
    /// By label.
    pub min_ready_failures: BTreeMap<Name, Failures>,
    /// By provider: hosts whose records, settings or health have changed.
    pub hosts_to_review: BTreeMap<Name, BTreeSet<HostId>>,
    /// The last check of each ready node that has had one.
    pub checks: BTreeMap<NodeId, Check>,
    /// Nodes to check if they are spare.
    pub suspects: BTreeSet<NodeId>,
    /// The launcher is stopping, and only hands its work back.
    pub draining: bool,

    // The rest ends with the session.
    pub work: BTreeMap<NodeId, Work>,
    /// Nodes that we have just set to `building`, so that no launch of theirs can have begun.
    pub unlaunched: BTreeSet<NodeId>,
    /// What backends say of the nodes that we are launching.
    pub reasons: BTreeMap<NodeId, String>,
    /// By znode name, as JSON.
    pub bulletins: BTreeMap<Name, Vec<u8>>,
    pub in_flight: BTreeMap<Ticket, Step>,
    /// Records that ZooKeeper keeps refusing to change.
    pub refusals: BTreeMap<Key, Failures>,
    /// Requests whose nodes' records do not fit in one transaction, with the pools where that was found.
    pub oversized: BTreeMap<RequestId, BTreeSet<PoolKey>>,
    pub guards_are_open: bool,
}

impl Own {
    /// Follows the configuration's pools. One that stays keeps its id, and so its place in `declined_by`.
    pub fn configure(&mut self, config: &Config, mut unique: impl FnMut() -> String) {
        let mut before = std::mem::take(&mut self.pools);
        // Registering is a promise to answer, which a provider that takes no requests would not keep.
        for (name, provider) in config.providers.iter().filter(|(_, it)| it.max_concurrency != Some(0)) {
            for pool in provider.offer.pools.keys() {
                let key = PoolKey { provider: name.clone(), pool: pool.clone() };
                let own = before.remove(&key).unwrap_or_else(|| OwnPool {
                    id: format!("{}-PoolWorker.{name}-{pool}-{}", self.hostname, unique()).into(),
                    crowded: Crowded::default(),
                });
                self.pools.insert(key, own);
            }
        }
    }

    /// Those of backends. Returns how many have gone.
    pub fn review_refusals(&mut self, mirror: &Mirror, now: Time) -> usize {
        let index = mirror.index();
        let is_wanted = |labels: &[Name]| {
            let elsewhere = index.accepted_elsewhere.iter().map(|place| &place.id);
            let mut in_hand =
                index.unsettled_requests.iter().chain(elsewhere).filter_map(|id| mirror.request(id));
            index.queue.keys().any(|class| class.labels() == labels && !class.is_min_ready())
                || in_hand.any(|request| request.labels == labels && !request.is_min_ready())
        };
        self.pools.values_mut().map(|pool| pool.crowded.review(is_wanted, now)).sum()
    }

    pub fn is_oversized(&self, request: &RequestId, pool: &PoolKey) -> bool {
        self.oversized.get(request).is_some_and(|pools| pools.contains(pool))
    }

    /// `hosts` come with their providers. Only those of providers with fixed hosts are kept.
    pub fn review(&mut self, config: &Config, hosts: impl IntoIterator<Item = (Name, HostId)>) {
        for (provider, host) in hosts {
            self.hosts_to_review.entry(provider).or_default().insert(host);
        }
        self.hosts_to_review
            .retain(|name, _| config.providers.get(name).is_some_and(|it| it.offer.has_hosts()));
    }
}

#[derive(Clone, Debug)]
pub struct Check {
    pub began: Time,
    /// With the time that it ended.
    pub outcome: Option<(Time, Result<Box<Details>>)>,
}

#[derive(Clone, Debug)]
pub struct OwnPool {
    pub id: Name,
    pub crowded: Crowded,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Starting,
    Up(Survey),
    Down {
        since: Time,
        message: String,
    },
}

impl Health {
    pub fn state(&self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Up(_) => "up",
            Self::Down { .. } => "down",
        }
    }
}

/// Failures in a row, and when to try again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Failures {
    pub count: u32,
    pub retry_at: Time,
}

impl Failures {
    #[must_use]
    pub fn and_another(self, backoff: Backoff, now: Time) -> Self {
        let count = self.count.saturating_add(1);
        Self { count, retry_at: now + backoff.after(count) }
    }
}

/// How far the backend has got with a node.
#[derive(Clone, Debug)]
pub enum Work {
    Launching {
        earlier: Failures,
        external_id: Option<String>,
    },
    Launched(Box<Details>),
    /// `spent` is the time of all attempts so far.
    LaunchFailed {
        error: Error,
        failures: Failures,
        spent: Duration,
    },
    Deleting {
        earlier: Failures,
    },
    Deleted,
    DeleteFailed {
        failures: Failures,
    },
}
