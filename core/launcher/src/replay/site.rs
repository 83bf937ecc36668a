//! A lone launcher with no ZooKeeper behind its mirror, and with backends that are always well.

use std::collections::BTreeSet;
use std::sync::Arc;

use slipway_driver::{
    Amount, Connection, Error, ErrorKind, HostId, Hosts, NodeId, NodeInfo, ProviderStatus, RequestId,
    Resources,
};
use slipway_model::config::{Config, Provider};
use slipway_model::records::{NodeDraft, NodeState, RequestDraft};
use slipway_model::time::Time;
use slipway_model::{Contender, Key, Mirror, Mode, Op, OpResult, ReadResult, paths};
use slipway_planner::{LauncherState, OUTAGE_TIMEOUT, Plan, PlanningInput, Step, lacks_spares, plan};
use uuid::Uuid;

use super::demand::{Demand, Job};
use crate::transaction;

/// The name of Zuul's locks.
const ZUUL: &str = "zuul__lock__0000000000";

pub struct Site {
    pub config: Config,
    pub mirror: Mirror,
    pub state: LauncherState,
    pub now: Time,
    sequence: u64,
}

impl Site {
    pub fn new(config: &Config, demand: &Demand, now: Time) -> Self {
        let (mut config, mut state) = (config.clone(), LauncherState::default());
        let pools = config.providers.values_mut().flat_map(|provider| provider.pools.values_mut());
        // Every image is there, no node dies, and no label changes.
        for label in pools.flat_map(|pool| pool.labels.values_mut()) {
            (label.image, label.checked_before_use, label.recipe) = (None, false, None);
        }
        state.configure(&config, String::new);
        state.guards_are_open = true;
        state
            .boot_times
            .extend(demand.boots.keys().filter_map(|it| Some((it.clone(), demand.mean_boot(it)?))));
        for (name, provider) in &config.providers {
            state.on_new_backend(name, OUTAGE_TIMEOUT);
            state.on_probe(name, Ok(probe(provider, demand)), now, now);
        }
        let mut mirror = Mirror::new(Contender::new(Uuid::nil()));
        mirror.set_synced_since(Some(now));
        Self { config, mirror, state, now, sequence: 0 }
    }

    pub fn plan(&mut self) -> Plan {
        self.state.review_hosts(&self.config, self.mirror.take_touched_hosts());
        self.state.expire(&self.mirror, self.now);
        let plan = plan(self.input());
        self.state.on_reviewed(&plan.reviewed);
        plan
    }

    fn input(&self) -> PlanningInput<'_> {
        PlanningInput { config: &self.config, mirror: &self.mirror, state: &self.state, now: self.now }
    }

    /// Carries out a step, and returns the nodes that it has made.
    pub fn commit(&mut self, step: &Step) -> Vec<NodeId> {
        let txn = transaction::of(step, self.input(), &|_| Some(NodeInfo::default()), &Uuid::new_v4);
        let created = self.write(&txn.unwrap_or_default().ops);
        self.state.on_step_done(step, self.now);
        created.filter_map(|key| if let Key::Node(id) = key { Some(id) } else { None }).collect()
    }

    /// Makes the job's request.
    pub fn submit(&mut self, job: &Job) -> Option<RequestId> {
        let labels = Vec::from_iter(job.nodes.iter().map(|node| node.label.clone()));
        let RequestDraft(mut draft) = RequestDraft::new(&labels, "replay", self.now);
        let bytes = draft.set("tenant_name", &job.tenant).set("created_time", self.now).to_bytes();
        let path = format!("{}/{:03}-", paths::REQUESTS, job.priority);
        self.write(&[Op::Create { path, bytes, mode: Mode::PersistentSequential }])
            .find_map(|key| if let Key::Request(id) = key { Some(id) } else { None })
    }

    /// Puts the node in Zuul's hands, in this state. It goes on counting towards limits, and passes no longer look at it.
    pub fn give_to_zuul(&mut self, id: &NodeId, state: NodeState) -> Option<()> {
        let entry = self.mirror.nodes().get(id)?;
        let NodeDraft(draft) = entry.record()?.edit().state(state, self.now);
        let data = ReadResult::Data { bytes: draft.to_bytes(), version: entry.version + 1, ours: false };
        self.mirror.enter(&id.into(), &data, Some(&ReadResult::Children(vec![ZUUL.to_owned()])), self.now);
        self.state.work.remove(id);
        Some(())
    }

    /// Whether the launcher would act on the node's end, even with no request in the queue.
    pub fn has_use_for_room(&self, id: &NodeId) -> bool {
        let pool = self.mirror.node(id).and_then(|node| self.config.pool(&node.pool_key()));
        pool.is_some_and(|pool| pool.has_slots()) || lacks_spares(self.input())
    }

    /// The newest requests whose slots wait for `count` backing nodes like the one that this request is for, if it is.
    pub fn held_up_by(&self, request: &RequestId, count: usize) -> impl Iterator<Item = &RequestId> {
        let wanted =
            self.mirror.request(request).filter(|it| !it.is_min_ready()).and_then(|it| it.labels.first());
        let nodes = self.mirror.index().unsettled_nodes.iter().rev().take_while(move |_| wanted.is_some());
        let slots = nodes.filter_map(|id| self.mirror.node(id)).filter_map(move |node| {
            let backing =
                self.config.backing(&node.provider, &node.label()).filter(|it| Some(&it.label) == wanted)?;
            Some((node.allocated_to.as_ref().filter(|_| node.backed_slot.is_none())?, backing.slots as usize))
        });
        let covered = slots.enumerate().take_while(move |(index, (_, slots))| *index < count * slots);
        BTreeSet::from_iter(covered.map(|(_, (request, _))| request)).into_iter()
    }

    /// Removes a record and its lock.
    pub fn remove(&mut self, key: impl Into<Key>) {
        self.mirror.enter(&key.into(), &ReadResult::Missing, None, self.now);
    }

    /// Nobody else writes, so every operation succeeds. Returns the sequential records that were made.
    fn write(&mut self, ops: &[Op]) -> impl Iterator<Item = Key> + use<> {
        let mut result = |op: &Op| match op {
            Op::Create { path, mode: Mode::PersistentSequential | Mode::EphemeralSequential, .. } => {
                self.sequence += 1;
                OpResult::Created(format!("{path}{:010}", self.sequence))
            }
            _ => OpResult::Other,
        };
        let results = Vec::from_iter(ops.iter().map(&mut result));
        self.mirror.apply(ops, &results, self.now);
        results.into_iter().filter_map(|it| match it {
            OpResult::Created(path) => Some(Key::parse(&path)?.0),
            OpResult::Other => None,
        })
    }
}

/// What a backend would report that has no quota of its own.
fn probe(provider: &Provider, demand: &Demand) -> ProviderStatus {
    let mut status = ProviderStatus::default();
    for (pool_name, pool) in &provider.pools {
        let hosts = pool.hosts.as_deref().into_iter().flat_map(Hosts::ids);
        status.hosts.extend(hosts.map(|host| (host.clone(), Ok(Arc::new(info_of(host))))));
        for (name, label) in &pool.labels {
            let mut cost = Resources::instance(Amount::ZERO, Amount::ZERO);
            let recorded = demand.sizes.get(name).into_iter().flat_map(Resources::iter);
            for (resource, amount) in recorded.chain(label.cost.iter()).filter(|it| it.1 > Amount::ZERO) {
                cost.set(resource, amount);
            }
            let flaw = label.flaw.as_ref().map(|flaw| Error::new(ErrorKind::Never, flaw));
            status.labels.insert((pool_name.clone(), name.clone()), flaw.map_or(Ok(cost), Err));
        }
    }
    status
}

/// The keys that tie a slot's record to its host.
fn info_of(host: &HostId) -> NodeInfo {
    NodeInfo {
        hostname: Some(host.name.to_string()),
        username: Some(host.username.to_string()),
        connection_port: Some(Connection::Port(host.port)),
        ..NodeInfo::default()
    }
}
