//! What a pass has committed so far, on top of the steps in flight: quota, records, locks and launches.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use slipway_model::records::{NodeState, PoolKey, Request, TenantUse};
use slipway_model::time::Time;
use slipway_model::{Key, Scope};
use slipway_types::{Amount, NodeId, ProviderName, RequestId, Resources, STUCK_AFTER, TenantName};

use crate::decision::{Decision, Reservation};
use crate::input::PlanningInput;
use crate::reasons::WaitReason;
use crate::snapshot::Snapshot;
use crate::step::{Booking, NodeSource, NodeStep, Step, Task};

/// ZooKeeper closes a session in one transaction that deletes all of its ephemerals. An oversized one can
/// stop the whole ensemble, and Zuul with it.
const MAX_LOCKS: usize = 5000;
/// Enough to keep ZooKeeper's pipeline full, and few enough that an urgent request is never far behind.
const MAX_STEPS_IN_FLIGHT: usize = 128;

/// The use of one scope's quota.
#[derive(Clone)]
pub struct Account {
    /// The use by the records, and by the steps that are planned or in flight.
    pub now: Resources,
    /// The use once the deletions under way have ended, and the requests with reservations are served.
    pub soon: Resources,
}

/// The sum of the decisions that were applied.
#[derive(Default)]
pub struct Decided {
    pub steps: Vec<Step>,
    pub tasks: Vec<Task>,
    pub checks: BTreeSet<NodeId>,
    pub wake_at: Option<Time>,
}

pub struct Ledger<'a> {
    input: PlanningInput<'a>,
    decided: Decided,
    accounts: BTreeMap<Scope, Account>,
    /// The records that a step is changing, or a reservation holds.
    taken: BTreeSet<Key>,
    locks: usize,
    launches: BTreeMap<ProviderName, u32>,
    /// The nodes whose deletion is under way, with their pools.
    leaving: BTreeMap<NodeId, PoolKey>,
    /// How many requests this pass has let launch in each pool.
    admitted: BTreeMap<PoolKey, u32>,
    /// The tenants that have their reservation for a blocked request.
    reserved_tenants: BTreeSet<TenantName>,
}

impl<'a> Ledger<'a> {
    pub fn new(snapshot: &Snapshot<'a>) -> Self {
        let input = **snapshot;
        let mut ledger = Self {
            input,
            decided: Decided::default(),
            accounts: BTreeMap::new(),
            taken: BTreeSet::new(),
            locks: locks_held(input),
            launches: BTreeMap::new(),
            leaving: BTreeMap::new(),
            admitted: BTreeMap::new(),
            reserved_tenants: BTreeSet::new(),
        };
        // The queue asks about these again and again.
        if !input.mirror.index().queue.is_empty() {
            for scope in input.mirror.index().usage.keys().filter(|scope| input.limits(scope).is_some()) {
                ledger.account_mut(scope);
            }
        }
        input.state.in_flight.values().for_each(|step| ledger.count_step(step));
        for &(id, entry) in &snapshot.unsettled_nodes {
            let Some(node) = entry.record() else { continue };
            match node.state {
                NodeState::Init | NodeState::Building if input.is_ours(entry) => {
                    ledger.locks += usize::from(entry.lock.is_free());
                    *ledger.launches.entry(node.provider.clone()).or_default() += 1;
                }
                // Nobody holds the lock during the back-off after a failed deletion.
                NodeState::Deleting if !entry.lock.is_free() => ledger.count_leaving(id),
                _ => {}
            }
        }
        for (key, retry) in
            input.state.rejected_writes.iter().filter(|(_, it)| !input.has_passed(it.retry_at))
        {
            ledger.taken.insert(key.clone());
            ledger.apply(Decision::recheck([retry.retry_at]));
        }
        ledger
    }

    /// Enters a decision. A step is dropped if enough are in flight, if another has one of its records, or if it is a
    /// deletion with no lock to spare. A later pass finds it again if it is still needed.
    pub fn apply(&mut self, decision: impl Into<Decision>) {
        let Decision { steps, tasks, checks, reservation, recheck_at } = decision.into();
        for step in steps {
            if self.can_take(&step) {
                self.count_step(&step);
                if let Step::Accept { pool, sources, .. } = &step
                    && sources.iter().any(NodeSource::is_launch)
                {
                    *self.admitted.entry(pool.clone()).or_default() += 1;
                }
                self.decided.steps.push(step);
            }
        }
        let Reservation { charges, nodes, locks, tenant } = reservation;
        charges.iter().for_each(|(scope, cost)| self.account_mut(scope).soon += cost);
        self.taken.extend(nodes.iter().map(Key::from));
        self.locks += locks;
        self.reserved_tenants.extend(tenant);
        self.decided.tasks.extend(tasks);
        self.decided.checks.extend(checks);
        let future = recheck_at.into_iter().filter(|time| !self.input.has_passed(*time));
        self.decided.wake_at = future.chain(self.decided.wake_at).min();
    }

    pub fn finish(self) -> Decided {
        self.decided
    }

    fn can_take(&self, step: &Step) -> bool {
        let needs_lock = matches!(step, Step::Node(id, NodeStep::Delete(_)) if !self.input.mirror.lock(&id.into()).is_ours());
        self.spare_steps() > 0
            && (!needs_lock || self.has_locks_to_spare(1))
            && !step.keys().iter().any(|key| self.taken.contains(key))
    }

    fn count_step(&mut self, step: &Step) {
        self.taken.extend(step.keys());
        if let Some(booking) = step.booking() {
            self.book(&booking.charges);
        }
        match step {
            Step::Accept { pool, sources, .. } => {
                self.locks += 1 + sources.len();
                let launches = sources.iter().filter(|source| source.is_launch()).count();
                *self.launches.entry(pool.provider.clone()).or_default() += launches as u32;
            }
            Step::Adopt { nodes, .. } => self.locks += 1 + nodes.len(),
            _ => {}
        }
        for (id, step) in step.node_steps() {
            if let NodeStep::Delete(_) = step {
                self.locks += 1;
                self.count_leaving(id);
            }
        }
    }

    /// Counts quota as used from now on.
    pub fn book(&mut self, charges: &[(Scope, Resources)]) {
        for (scope, cost) in charges {
            let account = self.account_mut(scope);
            account.now += cost;
            account.soon += cost;
        }
    }

    /// Counts the node's room as on its way back, unless its deletion is stuck.
    fn count_leaving(&mut self, id: &NodeId) {
        let input = self.input;
        let Some(node) = input.mirror.node(id) else { return };
        if node.state == NodeState::Deleting {
            let stuck_at = node.state_time + STUCK_AFTER;
            if input.has_passed(stuck_at) {
                return;
            }
            self.apply(Decision::recheck([stuck_at]));
        }
        if self.leaving.insert(id.clone(), node.pool_key()).is_none() {
            for scope in
                Scope::of(node).filter(|scope| input.counts_in(scope, &node.pool_key(), &node.label()))
            {
                self.account_mut(&scope).soon -= &input.cost(node);
            }
        }
    }

    fn account_mut(&mut self, scope: &Scope) -> &mut Account {
        self.accounts.entry(scope.clone()).or_insert_with(|| Account::open(self.input, scope))
    }

    pub fn account(&self, scope: &Scope) -> Cow<'_, Account> {
        self.accounts.get(scope).map_or_else(|| Cow::Owned(Account::open(self.input, scope)), Cow::Borrowed)
    }

    /// Why `needed` does not fit the scope, if it doesn't.
    pub fn obstacle(&self, scope: &Scope, needed: &Resources) -> Option<WaitReason> {
        let (limits, account) = (self.input.limits(scope)?, self.account(scope));
        let full =
            limits.shortfall(&account.now, needed).map(|short| WaitReason::Limit(scope.clone(), short));
        full.or_else(|| limits.shortfall(&account.soon, needed).map(|_| WaitReason::Behind(scope.clone())))
    }

    /// The tenant's figures for a request's report, as they will be after `booking`.
    pub fn tenant_use(&self, request: &Request, booking: &Booking) -> Option<TenantUse> {
        let name = request.tenant.clone()?;
        let scope = Scope::Tenant(name.clone());
        let mut total = self.account(&scope).now.clone();
        booking.charges.iter().filter(|(other, _)| *other == scope).for_each(|(_, cost)| total += cost);
        let mut used =
            Resources::from_iter([Resources::CORES, Resources::INSTANCES, Resources::RAM].map(|it| (it, 0)));
        used.extend(total.iter().filter(|(_, it)| *it != Amount::ZERO).map(|(name, it)| (name.clone(), it)));
        Some(TenantUse { name, used, limits: self.input.limits(&scope).cloned().unwrap_or_default() })
    }

    /// How many more steps the pass may plan. An observer sends none, and so has no bound.
    pub fn spare_steps(&self) -> usize {
        match self.input.state.observed {
            Some(_) => usize::MAX,
            None => MAX_STEPS_IN_FLIGHT
                .saturating_sub(self.input.state.in_flight.len() + self.decided.steps.len()),
        }
    }

    pub fn has_locks_to_spare(&self, count: usize) -> bool {
        self.locks + count <= MAX_LOCKS
    }

    pub fn is_taken(&self, key: impl Into<Key>) -> bool {
        !self.taken.is_empty() && self.taken.contains(&key.into())
    }

    /// Whether a step has the request. It may also be taken because its last step was rejected a moment ago.
    pub fn has_step_for(&self, id: &RequestId) -> bool {
        let rejected = self.input.state.rejected_writes.get(&id.into());
        self.is_taken(id) && rejected.is_none_or(|it| self.input.has_passed(it.retry_at))
    }

    /// Whether a check of the node is running or planned.
    pub fn is_checking(&self, id: &NodeId) -> bool {
        self.decided.checks.contains(id)
            || self.input.state.checks.get(id).is_some_and(|it| it.outcome.is_none())
    }

    /// The provider's launches that are running or planned.
    pub fn launches(&self, provider: &ProviderName) -> u32 {
        self.launches.get(provider).copied().unwrap_or_default()
    }

    pub fn admitted(&self, pool: &PoolKey) -> u32 {
        self.admitted.get(pool).copied().unwrap_or_default()
    }

    pub fn has_leaving_nodes(&self, pool: &PoolKey) -> bool {
        self.leaving.values().any(|other| other == pool)
    }

    pub fn has_reservation(&self, tenant: &TenantName) -> bool {
        self.reserved_tenants.contains(tenant)
    }
}

impl Account {
    fn open(input: PlanningInput, scope: &Scope) -> Self {
        let used = input.used(scope);
        Self { now: used.clone(), soon: used }
    }
}

fn locks_held(PlanningInput { mirror, state, .. }: PlanningInput) -> usize {
    let Some(observed) = &state.observed else { return mirror.index().own_locks.try_into().unwrap_or(0) };
    let requests = mirror.requests().values().map(|entry| &entry.lock);
    requests
        .chain(mirror.nodes().values().map(|entry| &entry.lock))
        .filter(|it| it.has(&observed.contender))
        .count()
}
