//! Indexes and running totals over the mirror, so that no decision has to walk all requests or all nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use slipway_types::{
    Amount, HostId, LabelName, Name, NodeId, PoolId, PoolName, ProviderName, RequestId, Resources, TenantName,
};

use super::entry::{Body, Entry};
use super::paths::znode_name;
use super::records::{Failure, Node, NodeState, PoolKey, Request, RequestState, SpareTarget};
use crate::time::Time;

/// All that a decision about a waiting request depends on. When one of a class has to wait, so do the rest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestClass {
    /// The labels, in their order.
    pub labels: Vec<LabelName>,
    /// The tenant that is charged.
    pub tenant: Option<TenantName>,
    /// The provider that is preferred.
    pub provider: Option<ProviderName>,
    /// The pools that have declined.
    pub declined_by: Vec<PoolId>,
    /// Spare nodes will do.
    pub may_reuse: bool,
    /// A launcher made the request, for `min-ready`.
    pub is_min_ready: bool,
    /// The label of the slots, if the request is for a backing node.
    pub slot_label: Option<LabelName>,
    /// The record is past the limit on size.
    pub is_too_large: bool,
}

impl RequestClass {
    /// The class of a request.
    pub fn of(request: &Request) -> Self {
        Self {
            labels: request.labels.clone(),
            tenant: request.tenant.clone(),
            provider: request.provider.clone(),
            declined_by: request.declined_by.clone(),
            may_reuse: request.may_reuse(),
            is_min_ready: request.is_min_ready(),
            slot_label: request.order.as_ref().map(|order| order.label.clone()),
            is_too_large: request.is_too_large(),
        }
    }
}

/// The waiting requests of one class.
#[derive(Debug, Default)]
pub struct ClassQueue {
    /// The requests in the order of service.
    pub positions: BTreeSet<QueuePosition>,
    /// The requests by when their wait began. That is at their creation, or each restart would give smaller requests
    /// another turn. A wrong clock does little harm here.
    by_age: BTreeSet<(Time, RequestId)>,
}

impl ClassQueue {
    /// When the oldest request began to wait.
    pub fn waiting_since(&self) -> Time {
        self.by_age.first().map(|(since, _)| *since).unwrap_or_default()
    }
}

/// A request's place in the order of service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueuePosition {
    /// The id's first three bytes, as a number that sorts as they do.
    priority: u32,
    relative_priority: i64,
    /// The id would do, but is slower to compare.
    number: usize,
    /// The request.
    pub id: RequestId,
}

impl QueuePosition {
    /// The position of a waiting request.
    pub fn of(id: &RequestId, request: &Request) -> Self {
        let priority = id.as_bytes().first_chunk().map_or(0, |&[a, b, c]| u32::from_be_bytes([0, a, b, c]));
        Self { priority, relative_priority: request.relative_priority, number: id.number(), id: id.clone() }
    }

    /// What decides its order against all but a twin. A heap of these compares without following pointers.
    pub fn rank(&self) -> (u32, i64, usize) {
        (self.priority, self.relative_priority, self.number)
    }

    /// Zuul no longer revises such a request's relative priority, so it would never move up as the others do.
    fn of_accepted(id: &RequestId, request: &Request) -> Self {
        Self { relative_priority: request.relative_priority.min(0), ..Self::of(id, request) }
    }
}

/// What a limit applies to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// A tenant's nodes in all pools.
    Tenant(TenantName),
    /// One pool's nodes.
    Pool(PoolKey),
    /// The nodes of all of a provider's pools, which share the backend's quota.
    Provider(ProviderName),
}

impl Scope {
    /// The scopes in which a node of this pool and tenant counts.
    pub fn all(pool: &PoolKey, tenant: Option<&TenantName>) -> impl Iterator<Item = Self> + use<> {
        let own = [Self::Pool(pool.clone()), Self::Provider(pool.provider.clone())];
        own.into_iter().chain(tenant.cloned().map(Self::Tenant))
    }

    /// Where a node counts. A free slot counts nowhere.
    pub fn of(node: &Node) -> impl Iterator<Item = Self> + use<> {
        let counts = node.host.is_none() || !node.is_spare();
        Self::all(&node.pool_key(), node.charged_tenant()).filter(move |_| counts)
    }

    /// Whether the scope's limits apply. A node outside the backend's quota still keeps its pool's and its tenant's.
    pub fn binds(&self, is_outside_backend_quota: impl FnOnce() -> bool) -> bool {
        !(matches!(self, Self::Provider(_)) && is_outside_backend_quota())
    }

    /// Whether this is a tenant's limit, which must hold up no other tenant.
    pub fn is_tenant(&self) -> bool {
        matches!(self, Self::Tenant(_))
    }

    /// The name of the znode whose version is raised by whoever takes quota in this scope.
    pub fn guard(&self) -> Name {
        match self {
            Self::Tenant(tenant) => znode_name(&["tenant", tenant]),
            Self::Pool(key) => znode_name(&["pool", &key.provider, &key.pool]),
            Self::Provider(provider) => znode_name(&["provider", provider]),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tenant(tenant) => write!(f, "tenant {tenant}"),
            Self::Pool(key) => write!(f, "pool {key}"),
            Self::Provider(provider) => write!(f, "the backend of provider {provider}"),
        }
    }
}

/// What the nodes of a scope use, whatever their state and whoever launched them.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// The sum of the nodes' `resources`.
    pub recorded: Resources,
    /// The part of `recorded` that nodes on hold use.
    pub held: Resources,
    /// Counts by pool and label of the nodes without `resources`, which Nodepool writes late or never.
    pub unpriced: BTreeMap<(PoolKey, LabelName), i64>,
    /// The same counts for the nodes on hold.
    pub held_unpriced: BTreeMap<(PoolKey, LabelName), i64>,
    /// In a provider's scope, the parts of `recorded` by pool and label.
    pub by_label: BTreeMap<(PoolKey, LabelName), Resources>,
    /// When we last saw one of the nodes being made or taken for a request.
    pub last_allocation: Time,
    nodes: i64,
}

/// Events that a look at the records would miss, as they may be over within milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// The nodes asked for by requests that a spare node would suit.
    pub arrivals: u32,
    /// The spare nodes that were deleted unused.
    pub discards: u32,
}

/// The mirror's records, grouped as the planner needs them.
#[derive(Debug, Default)]
pub struct Index {
    /// Requests in state `requested`.
    pub queue: BTreeMap<RequestClass, ClassQueue>,
    /// The queued requests that someone has locked.
    pub locked_in_queue: BTreeSet<RequestId>,
    /// Requests that another launcher has accepted.
    pub accepted_elsewhere: BTreeSet<QueuePosition>,
    /// Requests outside the queue that may need something done.
    pub unsettled_requests: BTreeSet<RequestId>,
    /// Lock directories that nobody uses, of requests that are gone.
    pub idle_lock_dirs: BTreeSet<RequestId>,
    /// Everyone's min-ready requests, by label. A failed one counts only if it is ours, until its back-off begins.
    pub min_ready_requests: BTreeMap<LabelName, BTreeSet<RequestId>>,
    /// Ready, unallocated and unlocked nodes by pool and label, the oldest first.
    pub spares: BTreeMap<(PoolKey, LabelName), Spares>,
    /// Ready and unallocated nodes of all providers, by label and pool.
    pub spare_counts: BTreeMap<LabelName, BTreeMap<PoolKey, i64>>,
    /// The nodes that jobs are using, by label.
    pub busy_counts: BTreeMap<LabelName, i64>,
    /// For each label that has a target, what has happened since that was last written.
    pub traffic: BTreeMap<LabelName, Traffic>,
    /// Nodes that are neither spare nor in another's hands.
    pub unsettled_nodes: BTreeSet<NodeId>,
    /// Each provider's nodes that are neither spare nor locked.
    pub unlocked: BTreeMap<ProviderName, BTreeSet<NodeId>>,
    /// The nodes that are allocated to each request.
    pub allocations: BTreeMap<RequestId, BTreeSet<NodeId>>,
    /// The use of each scope that has nodes.
    pub usage: BTreeMap<Scope, Usage>,
    /// The records of fixed hosts' slots, by provider and host.
    pub slots: BTreeMap<(ProviderName, HostId), BTreeSet<NodeId>>,
    pub(super) touched_hosts: BTreeSet<(ProviderName, HostId)>,
    /// The backing nodes, by the provider of their slots. Each has a lease, and a lock that no session's end removes.
    pub backing_nodes: BTreeMap<ProviderName, BTreeSet<NodeId>>,
    /// The slots on each backing node, in whatever state.
    pub backed_slots: BTreeMap<NodeId, BTreeSet<NodeId>>,
    /// All Slipway launchers' requests for backing nodes, by the provider and the label of their slots.
    pub backing_requests: BTreeMap<(ProviderName, LabelName), BTreeSet<RequestId>>,
    /// The number of locks that this session holds.
    pub own_locks: i64,
    /// The failure records, the oldest first.
    pub failures: BTreeSet<(Time, RequestId)>,
}

/// The free spare nodes of one pool and label, by when they became ready.
type Spares = BTreeSet<(Time, NodeId)>;

impl Index {
    /// The entries of [`Self::spares`] that belong to the provider.
    pub fn spares_of(
        &self,
        provider: &ProviderName,
    ) -> impl Iterator<Item = (&(PoolKey, LabelName), &Spares)> {
        let first = PoolKey { provider: provider.clone(), pool: PoolName::default() };
        let from_first = self.spares.range((first, LabelName::default())..);
        from_first.take_while(move |((pool, _), _)| pool.provider == *provider)
    }

    /// Adds an entry to the indexes with a `sign` of 1, and takes it out with -1.
    pub(super) fn count_request(&mut self, id: &RequestId, entry: &Entry<Request>, sign: i64) {
        let request = entry.record();
        let state = request.map(|request| request.state);
        self.own_locks += sign * i64::from(entry.lock.is_ours());
        if entry.lock.is_ours()
            || entry.ours
            || (state == Some(RequestState::Pending) && entry.lock.is_free())
        {
            member(&mut self.unsettled_requests, id.clone(), sign);
        }
        if matches!(entry.body, Body::Absent) && entry.lock.has_directory() && entry.lock.is_free() {
            member(&mut self.idle_lock_dirs, id.clone(), sign);
        }
        let Some(request) = request else { return };
        if request.state == RequestState::Requested {
            let since = request.created.map_or(entry.seen, |it| it.min(entry.seen));
            update(&mut self.queue, RequestClass::of(request), |queue| {
                member(&mut queue.positions, QueuePosition::of(id, request), sign);
                member(&mut queue.by_age, (since, id.clone()), sign);
                !queue.positions.is_empty()
            });
            if !entry.lock.is_free() {
                member(&mut self.locked_in_queue, id.clone(), sign);
            }
        }
        if request.state == RequestState::Pending && entry.lock.is_theirs() {
            member(&mut self.accepted_elsewhere, QueuePosition::of_accepted(id, request), sign);
        }
        if let Some(order) = &request.order {
            grouped(
                &mut self.backing_requests,
                (order.provider.clone(), order.label.clone()),
                id.clone(),
                sign,
            );
        }
        if request.is_min_ready() && (request.state != RequestState::Failed || entry.ours) {
            for label in &request.labels {
                grouped(&mut self.min_ready_requests, label.clone(), id.clone(), sign);
            }
        }
    }

    pub(super) fn count_target(&mut self, entry: &Entry<SpareTarget>, sign: i64) {
        if let Some(SpareTarget { label, .. }) = entry.record() {
            self.traffic.remove(label);
            self.traffic.extend((sign > 0).then(|| (label.clone(), Traffic::default())));
        }
    }

    /// Adds a new request to its labels' [`Traffic`].
    pub(super) fn note_arrival(&mut self, request: &Request) {
        for label in request.labels.iter().filter(|_| request.may_reuse() && !request.is_min_ready()) {
            self.traffic
                .get_mut(label)
                .into_iter()
                .for_each(|it| it.arrivals = it.arrivals.saturating_add(1));
        }
    }

    /// Adds a spare node whose deletion has begun to its label's [`Traffic`].
    pub(super) fn note_discard(&mut self, node: &Node) {
        self.traffic
            .get_mut(&node.label())
            .into_iter()
            .for_each(|it| it.discards = it.discards.saturating_add(1));
    }

    pub(super) fn count_failure(&mut self, id: &RequestId, entry: &Entry<Failure>, sign: i64) {
        member(&mut self.failures, (entry.record().map_or(entry.seen, |it| it.time), id.clone()), sign);
    }

    pub(super) fn count_node(&mut self, id: &NodeId, entry: &Entry<Node>, sign: i64) {
        self.own_locks += sign * i64::from(entry.lock.is_ours());
        let unsettled = match &entry.body {
            _ if entry.lock.is_ours() => true,
            Body::Record(node) if entry.lock.is_free() => !node.is_spare(),
            Body::Record(node) => node.state == NodeState::Deleting,
            Body::Empty => entry.lock.is_free(),
            Body::Absent | Body::Malformed => false,
        };
        if unsettled {
            member(&mut self.unsettled_nodes, id.clone(), sign);
        }
        let Some(node) = entry.record() else { return };
        let pool = node.pool_key();
        if entry.lock.is_free() && !node.is_spare() {
            grouped(&mut self.unlocked, node.provider.clone(), id.clone(), sign);
        }
        if let Some(request) = &node.allocated_to {
            grouped(&mut self.allocations, request.clone(), id.clone(), sign);
        }
        if let Some(host) = &node.host {
            let host = (node.provider.clone(), host.clone());
            self.touched_hosts.insert(host.clone());
            grouped(&mut self.slots, host, id.clone(), sign);
        }
        if let Some(lease) = entry.lease() {
            grouped(&mut self.backing_nodes, lease.provider.clone(), id.clone(), sign);
        }
        if let Some(slot) = &node.backed_slot {
            grouped(&mut self.backed_slots, slot.backing_node.clone(), id.clone(), sign);
        }
        if node.state == NodeState::InUse {
            count(&mut self.busy_counts, node.label(), sign);
        }
        for label in node.labels.iter().filter(|_| node.is_spare()) {
            update(&mut self.spare_counts, label.clone(), |by_pool| {
                count(by_pool, pool.clone(), sign);
                !by_pool.is_empty()
            });
            if entry.lock.is_free() {
                grouped(&mut self.spares, (pool.clone(), label.clone()), (node.state_time, id.clone()), sign);
            }
        }
        for scope in Scope::of(node) {
            let tally = self.usage.entry(scope.clone()).or_default();
            tally.recorded.add_times(&node.resources, sign);
            if let Scope::Provider(_) = scope {
                update(&mut tally.by_label, (pool.clone(), node.label()), |used| {
                    used.add_times(&node.resources, sign);
                    used.iter().any(|(_, amount)| amount != Amount::ZERO)
                });
            }
            if node.state == NodeState::Hold {
                tally.held.add_times(&node.resources, sign);
                if node.resources.is_empty() {
                    count(&mut tally.held_unpriced, (pool.clone(), node.label()), sign);
                }
            }
            if node.resources.is_empty() {
                count(&mut tally.unpriced, (pool.clone(), node.label()), sign);
            }
            if node.allocated_to.is_some()
                && matches!(node.state, NodeState::Init | NodeState::Building | NodeState::Ready)
            {
                tally.last_allocation = tally.last_allocation.max(entry.changed);
            }
            tally.nodes += sign;
            if tally.nodes == 0 {
                self.usage.remove(&scope);
            }
        }
    }
}

fn member<T: Ord>(set: &mut BTreeSet<T>, item: T, sign: i64) {
    if sign > 0 {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}

fn grouped<K: Ord, T: Ord>(groups: &mut BTreeMap<K, BTreeSet<T>>, key: K, item: T, sign: i64) {
    update(groups, key, |group| {
        member(group, item, sign);
        !group.is_empty()
    });
}

fn count<K: Ord>(counts: &mut BTreeMap<K, i64>, key: K, sign: i64) {
    update(counts, key, |count| {
        *count += sign;
        *count != 0
    });
}

/// Keeps the entry only if `change` says so, which keeps the indexes from growing with history.
fn update<K: Ord, V: Default>(map: &mut BTreeMap<K, V>, key: K, change: impl FnOnce(&mut V) -> bool) {
    let mut value = map.remove(&key).unwrap_or_default();
    if change(&mut value) {
        map.insert(key, value);
    }
}
