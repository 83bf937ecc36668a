//! The working state of one planning pass.

use std::collections::{BTreeMap, BTreeSet};

use slipway_driver::{Name, NodeId, RequestId};

use super::ledger::Ledger;
use super::registry::Registry;
use super::{NodeStep, Pick, Plan, Step, Work, World};
use crate::store::records::{Node, NodeState, PoolKey};
use crate::store::{Key, Mirror, Slot};
use crate::time::Time;

/// ZooKeeper closes a session in one transaction that deletes all of its ephemerals. An oversized one can
/// stop the whole ensemble, and Zuul with it.
const MOST_LOCKS: i64 = 5000;
/// Enough to keep ZooKeeper's pipeline full, and few enough that an urgent request is never far behind.
const MOST_STEPS_IN_FLIGHT: usize = 128;

pub struct Pass<'a> {
    pub world: World<'a>,
    pub mirror: &'a Mirror,
    pub registry: Registry<'a>,
    pub ledger: Ledger<'a>,
    pub plan: Plan,
    /// What a step is changing, or an earlier request is counting on.
    taken: BTreeSet<Key>,
    locks: i64,
    /// By provider.
    launches: BTreeMap<Name, u32>,
    /// Nodes whose deletion is under way, and their pools.
    leaving: BTreeMap<NodeId, PoolKey>,
    /// Launches of ours that no request is waiting for.
    pub unallocated: Vec<(&'a NodeId, &'a Node)>,
    /// How many requests this pass has let launch, by pool.
    pub admitted: BTreeMap<PoolKey, u32>,
    /// Those in whose limit room is being kept for a request.
    pub tenants_keeping_room: BTreeSet<Name>,
    /// Pools in which a request waits for room.
    pub paused: BTreeSet<PoolKey>,
    /// The pools and labels of spare nodes whose checks a request waits for.
    pub awaited_spares: BTreeSet<(PoolKey, Name)>,
    /// Requests that will need a step in a moment, when those checks end.
    pub steps_to_come: usize,
}

impl<'a> Pass<'a> {
    pub fn new(world: World<'a>) -> Self {
        let mut pass = Self {
            world,
            mirror: world.mirror,
            registry: Registry::new(world),
            ledger: Ledger::new(world),
            plan: Plan::default(),
            taken: BTreeSet::new(),
            locks: world.mirror.index().own_locks,
            launches: BTreeMap::new(),
            leaving: BTreeMap::new(),
            unallocated: Vec::new(),
            admitted: BTreeMap::new(),
            tenants_keeping_room: BTreeSet::new(),
            paused: BTreeSet::new(),
            awaited_spares: BTreeSet::new(),
            steps_to_come: 0,
        };
        pass.plan.standby = pass.registry.run_elsewhere.clone();
        world.own.in_flight.values().for_each(|step| pass.count_step(step));
        pass.count_nodes();
        world.own.observed.iter().for_each(|contender| pass.count_observed(contender));
        for (key, failures) in &world.own.refusals {
            if !pass.is_due(failures.retry_at) {
                pass.taken.insert(key.clone());
            }
        }
        pass
    }

    fn count_nodes(&mut self) {
        for (id, slot) in self.unsettled_nodes() {
            let Some(node) = slot.record() else { continue };
            let stuck = matches!(self.world.own.work.get(id), Some(Work::DeleteFailed { .. }));
            match node.state {
                NodeState::Init | NodeState::Building
                    if self.is_ours(slot) && self.world.own.observed.is_none() =>
                {
                    self.locks += i64::from(!slot.lock.is_ours());
                    *self.launches.entry(node.provider.clone()).or_default() += 1;
                }
                NodeState::Deleting if !stuck => self.count_leaving(id),
                _ => {}
            }
        }
    }

    /// The mirror's indexes know only its own session's locks.
    fn count_observed(&mut self, contender: &str) {
        self.locks = self.mirror.requests().values().filter(|slot| slot.lock.has(contender)).count() as i64;
        for slot in self.mirror.nodes().values().filter(|slot| slot.lock.has(contender)) {
            self.locks += 1;
            if let Some(node) = slot.record().filter(|node| node.state == NodeState::Building) {
                *self.launches.entry(node.provider.clone()).or_default() += 1;
            }
        }
    }

    fn count_step(&mut self, step: &Step) {
        self.taken.extend(step.keys());
        if let Step::Accept { booking, .. } | Step::Fulfil { booking, .. } = step {
            booking.charges.iter().for_each(|(scope, cost)| self.ledger.charge(scope, cost));
        }
        match step {
            Step::Accept { pool, picks, .. } => {
                self.locks += 1 + picks.len() as i64;
                let launches = picks.iter().filter(|pick| matches!(pick, Pick::Launch { .. })).count();
                *self.launches.entry(pool.provider.clone()).or_default() += launches as u32;
            }
            Step::Adopt { nodes, .. } => self.locks += 1 + nodes.len() as i64,
            _ => {}
        }
        for (id, step) in step.node_steps() {
            if let NodeStep::Delete(_) = step {
                self.locks += 1;
                self.count_leaving(id);
            }
        }
    }

    fn count_leaving(&mut self, id: &NodeId) {
        if let Some(node) = self.mirror.node(id)
            && self.leaving.insert(id.clone(), node.pool_key()).is_none()
        {
            self.ledger.expect_back(node);
        }
    }

    /// Adds a step, unless enough are in flight or another has one of its records. A later pass will find it
    /// again if it is still needed.
    pub fn add(&mut self, step: Step) -> bool {
        let possible = self.has_step_to_spare() && !step.keys().iter().any(|key| self.taken.contains(key));
        if possible {
            self.count_step(&step);
            self.plan.steps.push(step);
        }
        possible
    }

    pub fn has_step_to_spare(&self) -> bool {
        let steps = self.world.own.in_flight.len() + self.plan.steps.len() + self.steps_to_come;
        steps < MOST_STEPS_IN_FLIGHT || self.world.own.observed.is_some()
    }

    pub fn has_locks_to_spare(&self, count: usize) -> bool {
        self.locks + count as i64 <= MOST_LOCKS
    }

    pub fn reserve_locks(&mut self, count: usize) {
        self.locks += count as i64;
    }

    /// Whether the provider's nodes are ours to free, check and delete.
    pub fn tends(&self, provider: &Name) -> bool {
        self.world.config.providers.contains_key(provider)
            && !self.registry.standby.iter().any(|pool| pool.key.provider == *provider)
    }

    pub fn is_taken(&self, key: impl Into<Key>) -> bool {
        self.taken.contains(&key.into())
    }

    /// A request may also be taken because its last step was refused a moment ago.
    pub fn has_step_for(&self, id: &RequestId) -> bool {
        let refusal = self.world.own.refusals.get(&id.into());
        self.is_taken(id) && refusal.is_none_or(|it| it.retry_at <= self.world.now)
    }

    pub fn count_taken(&self) -> usize {
        self.taken.len()
    }

    pub fn earmark(&mut self, node: &NodeId) {
        self.taken.insert(node.into());
    }

    pub fn launches(&self, provider: &str) -> u32 {
        self.launches.get(provider).copied().unwrap_or_default()
    }

    pub fn has_leaving_nodes(&self, pool: &PoolKey) -> bool {
        self.leaving.values().any(|other| other == pool)
    }

    /// If the time has not come, another pass is asked for when it does.
    pub fn is_due(&mut self, time: Time) -> bool {
        if time > self.world.now {
            self.plan.wake_at = Some(self.plan.wake_at.map_or(time, |other| other.min(time)));
        }
        time <= self.world.now
    }

    pub fn unsettled_nodes(&self) -> impl Iterator<Item = (&'a NodeId, &'a Slot<Node>)> + use<'a> {
        let mirror = self.mirror;
        mirror.index().unsettled_nodes.iter().filter_map(|id| mirror.nodes().get_key_value(id))
    }

    /// We hold the node's lock, or have just made its record: it cannot be locked until its id is known.
    pub fn is_ours(&self, slot: &Slot<Node>) -> bool {
        let just_made = |node: &Node| {
            let pool = self.world.own.pools.get(&node.pool_key());
            node.state == NodeState::Init && pool.is_some_and(|pool| node.launcher.as_ref() == Some(&pool.id))
        };
        slot.lock.is_ours() || (slot.lock.is_free() && slot.record().is_some_and(just_made))
    }
}
