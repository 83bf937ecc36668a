//! The figures of a replay: waits and their causes, and the hours of nodes.

use std::collections::BTreeMap;
use std::fmt;

use slipway_driver::{LabelName, NodeId, ProviderName, TenantName};
use slipway_model::Scope;
use slipway_model::records::{Node, NodeState, PoolKey};
use slipway_model::statistics::percentile;
use slipway_model::time::Time;
use slipway_planner::{WaitReason, Waiting};

use super::demand::{Demand, Job};

const HOUR: f64 = 3600.0;

/// What keeps a request in the queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Tenant(TenantName),
    Pool(PoolKey),
    Concurrency(ProviderName),
    /// Any other reason, by its kind and its pool.
    Other(&'static str, PoolKey),
}

impl Limit {
    pub(super) fn of(waiting: &Waiting) -> Option<Self> {
        let (pool, reason) = waiting.main()?;
        Some(match reason {
            WaitReason::Limit(scope, _) | WaitReason::Behind(scope) | WaitReason::Full(scope, _) => {
                match scope {
                    Scope::Tenant(tenant) => Self::Tenant(tenant.clone()),
                    Scope::Pool(pool) => Self::Pool(pool.clone()),
                    Scope::Provider(_) => Self::Other(reason.kind(), pool.clone()),
                }
            }
            WaitReason::Concurrency(_) => Self::Concurrency(pool.provider.clone()),
            _ => Self::Other(reason.kind(), pool.clone()),
        })
    }

    /// Its kind, as `explain` names it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Tenant(_) => "tenant-limit",
            Self::Pool(_) => "pool-limit",
            Self::Concurrency(_) => "max-concurrency",
            Self::Other(kind, _) => kind,
        }
    }

    /// The tenant, pool or provider that has it.
    pub fn owner(&self) -> &dyn fmt::Display {
        match self {
            Self::Tenant(tenant) => tenant,
            Self::Pool(pool) | Self::Other(_, pool) => pool,
            Self::Concurrency(provider) => provider,
        }
    }
}

/// What a replay has found.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// A request counts once for each label that it has.
    pub labels: BTreeMap<LabelName, Figures>,
    pub total: Figures,
}

/// The figures of one label, or of all. Waits are in seconds, and are those of the requests that were served.
#[derive(Debug, Default, PartialEq)]
pub struct Figures {
    pub requests: usize,
    pub failed: usize,
    pub mean_wait: f64,
    pub p95_wait: f64,
    /// The part of `mean_wait` that was spent in the queue, by its cause.
    pub limit_waits: BTreeMap<Limit, f64>,
    /// The time of ready nodes without a job, and the boot of those that never got one.
    pub idle_hours: f64,
    /// The time of all nodes that were launched, from their launch to their deletion.
    pub node_hours: f64,
}

impl Figures {
    /// The part of the mean wait that no limit has caused.
    pub fn boot_wait(&self) -> f64 {
        (self.mean_wait - self.limit_waits.values().sum::<f64>()).max(0.0)
    }
}

/// The mean and the 95th percentile. Both are 0 for no values.
pub fn mean_and_p95(values: &mut [f64]) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len().max(1) as f64;
    (mean, percentile(values, 0.95).unwrap_or_default())
}

#[derive(Default)]
pub struct Tally {
    labels: BTreeMap<LabelName, Sums>,
    total: Sums,
    /// The nodes that have not been counted yet.
    lives: BTreeMap<NodeId, Life>,
    /// When the replay ends. That is not before the last request is served.
    pub end: Time,
}

/// In seconds.
#[derive(Default)]
struct Sums {
    waits: Vec<f64>,
    failed: usize,
    queued: BTreeMap<Limit, f64>,
    idle: f64,
    lived: f64,
}

struct Life {
    label: LabelName,
    /// A slot is no machine of its own.
    is_slot: bool,
    made: Time,
    ready: Option<Time>,
    taken: Option<Time>,
}

impl Tally {
    fn add<'l>(&mut self, labels: impl IntoIterator<Item = &'l LabelName>, add: impl Fn(&mut Sums)) {
        labels.into_iter().for_each(|label| add(self.labels.entry(label.clone()).or_default()));
        add(&mut self.total);
    }

    /// Requests like this job's have waited so many seconds together.
    pub fn queued(&mut self, job: &Job, limit: Option<Limit>, seconds: f64) {
        if let Some(limit) = limit.filter(|_| seconds > 0.0) {
            self.add(job.labels(), |sums| *sums.queued.entry(limit.clone()).or_default() += seconds);
        }
    }

    pub fn served(&mut self, job: &Job, time: Time) {
        self.end = self.end.max(time);
        self.add(job.labels(), |sums| sums.waits.push(time.since(job.arrival).as_secs_f64()));
    }

    pub fn failed(&mut self, job: &Job) {
        self.add(job.labels(), |sums| sums.failed += 1);
    }

    pub fn made(&mut self, id: NodeId, node: &Node, is_slot: bool, now: Time) {
        let ready = (node.state == NodeState::Ready).then_some(now);
        self.lives.insert(id, Life { label: node.label(), is_slot, made: now, ready, taken: None });
    }

    /// Adds the boots of the nodes that are there from the start, or more spare nodes would seem to save node time.
    pub fn count_earlier_boots(&mut self, demand: &Demand) {
        let launched = self.lives.values().filter(|life| !life.is_slot);
        for label in Vec::from_iter(launched.map(|life| life.label.clone())) {
            let boot = demand.mean_boot(&label).unwrap_or_default().as_secs_f64();
            self.add([&label], |sums| sums.lived += boot);
        }
    }

    /// When the node is ready. `launch` tells that the first time.
    pub fn ready_time(&mut self, id: &NodeId, launch: impl FnOnce() -> Time) -> Time {
        self.lives.get_mut(id).map(|life| *life.ready.get_or_insert_with(launch)).unwrap_or_default()
    }

    pub fn taken(&mut self, id: &NodeId, time: Time) {
        self.lives.get_mut(id).into_iter().for_each(|life| life.taken = Some(time));
    }

    pub fn gone(&mut self, id: &NodeId, time: Time) {
        let Some(Life { label, is_slot, made, ready, taken }) = self.lives.remove(id) else { return };
        let idle = taken.map_or(time.since(made), |taken| taken.since(ready.unwrap_or(taken)));
        self.add([&label], |sums| {
            sums.idle += idle.as_secs_f64();
            sums.lived += if is_slot { 0.0 } else { time.since(made).as_secs_f64() };
        });
    }

    pub fn finish(mut self) -> Outcome {
        for id in Vec::from_iter(self.lives.keys().cloned()) {
            self.gone(&id, self.end);
        }
        let labels = self.labels.into_iter().map(|(label, sums)| (label, sums.figures()));
        Outcome { labels: labels.collect(), total: self.total.figures() }
    }
}

impl Sums {
    fn figures(mut self) -> Figures {
        let ((mean_wait, p95_wait), served) = (mean_and_p95(&mut self.waits), self.waits.len());
        let queued = self.queued.into_iter().filter(|_| served > 0);
        Figures {
            requests: served + self.failed,
            failed: self.failed,
            mean_wait,
            p95_wait,
            limit_waits: queued.map(|(limit, seconds)| (limit, seconds / served as f64)).collect(),
            idle_hours: self.idle / HOUR,
            node_hours: self.lived / HOUR,
        }
    }
}
