//! Indexes and running totals over the mirror, so that no decision has to walk all requests or all nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use slipway_driver::{Amount, HostId, Name, NodeId, RequestId, Resources};

use super::paths::znode_name;
use super::records::{Failure, Node, NodeState, PoolKey, Request, RequestState};
use super::slot::{Body, Slot};
use crate::time::Time;

/// All that a decision about a request depends on, but for its tenant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    labels: Vec<Name>,
    provider: Option<Name>,
    declined_by: Vec<Name>,
    reuse: bool,
    min_ready: bool,
}

/// One tenant's requests of a kind. When one of them has to wait, so do the rest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub kind: Kind,
    pub tenant: Option<Name>,
}

impl Class {
    pub fn of(request: &Request) -> Self {
        let kind = Kind {
            labels: request.labels.clone(),
            provider: request.provider.clone(),
            declined_by: request.declined_by.clone(),
            reuse: request.may_reuse(),
            min_ready: request.is_min_ready(),
        };
        Self { kind, tenant: request.tenant.clone() }
    }

    pub fn labels(&self) -> &[Name] {
        &self.kind.labels
    }

    pub fn is_min_ready(&self) -> bool {
        self.kind.min_ready
    }
}

/// A request's place in the order of service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    priority: [u8; 3],
    relative_priority: i64,
    /// The id would do, but is slower to compare.
    number: usize,
    pub id: RequestId,
}

impl Place {
    pub fn of(id: &RequestId, request: &Request) -> Self {
        let priority = id.as_str().as_bytes().first_chunk().copied().unwrap_or_default();
        Self { priority, relative_priority: request.relative_priority, number: id.number(), id: id.clone() }
    }

    /// Zuul no longer revises such a request's relative priority, so it would never move up as the others do.
    fn of_accepted(id: &RequestId, request: &Request) -> Self {
        Self { relative_priority: request.relative_priority.min(0), ..Self::of(id, request) }
    }
}

/// What a limit applies to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Tenant(Name),
    Pool(PoolKey),
    Provider(Name),
}

impl Scope {
    pub fn all(pool: &PoolKey, tenant: Option<&Name>) -> impl Iterator<Item = Self> + use<> {
        let own = [Self::Pool(pool.clone()), Self::Provider(pool.provider.clone())];
        own.into_iter().chain(tenant.cloned().map(Self::Tenant))
    }

    /// Where a node counts. A free slot counts nowhere.
    pub fn of(node: &Node) -> impl Iterator<Item = Self> + use<> {
        let counts = node.host.is_none() || !node.is_spare();
        Self::all(&node.pool_key(), node.charged_tenant()).filter(move |_| counts)
    }

    /// An unmetered label, or a pool that ignores the backend's quota, still keeps its pool's and tenant's limits.
    pub fn binds(&self, is_outside_backend_quota: impl FnOnce() -> bool) -> bool {
        !(matches!(self, Self::Provider(_)) && is_outside_backend_quota())
    }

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
pub struct Tally {
    pub recorded: Resources,
    /// The part of it that is on hold.
    pub held: Resources,
    /// Counts by pool and label of the nodes without `resources`, which Nodepool writes late or never.
    pub unpriced: BTreeMap<(PoolKey, Name), i64>,
    /// Those of them that are on hold.
    pub held_unpriced: BTreeMap<(PoolKey, Name), i64>,
    /// For a provider: `recorded` by pool and label.
    pub by_label: BTreeMap<(PoolKey, Name), Resources>,
    nodes: i64,
}

#[derive(Debug, Default)]
pub struct Index {
    /// Requests in state `requested`.
    pub queue: BTreeMap<Class, BTreeSet<Place>>,
    /// The same by when their wait began. That is at their creation, or each restart would give the others another
    /// turn. A wrong clock does little harm here.
    pub waiting_since: BTreeMap<Class, BTreeSet<(Time, RequestId)>>,
    /// Those of them that someone has locked.
    pub locked_in_queue: BTreeSet<RequestId>,
    /// Requests that another launcher has accepted.
    pub accepted_elsewhere: BTreeSet<Place>,
    /// Requests outside the queue that may need something done.
    pub unsettled_requests: BTreeSet<RequestId>,
    /// Lock directories that nobody uses, of requests that are gone.
    pub idle_lock_dirs: BTreeSet<RequestId>,
    /// Everyone's min-ready requests, by label. A failed one counts only if it is ours, until its back-off begins.
    pub min_ready_requests: BTreeMap<Name, i64>,
    /// Ready, unallocated and unlocked nodes by pool and label, the oldest first.
    pub spares: BTreeMap<(PoolKey, Name), BTreeSet<(Time, NodeId)>>,
    /// Ready and unallocated nodes of all providers, by label and pool.
    pub spare_counts: BTreeMap<Name, BTreeMap<PoolKey, i64>>,
    /// Nodes that are neither spare nor in another's hands.
    pub unsettled_nodes: BTreeSet<NodeId>,
    pub allocations: BTreeMap<RequestId, BTreeSet<NodeId>>,
    pub usage: BTreeMap<Scope, Tally>,
    /// By provider and host.
    pub slots: BTreeMap<(Name, HostId), BTreeSet<NodeId>>,
    pub(super) touched_hosts: BTreeSet<(Name, HostId)>,
    pub own_locks: i64,
    /// The oldest first.
    pub failures: BTreeSet<(Time, RequestId)>,
}

impl Index {
    /// Enters a slot with a `sign` of 1, and takes it out with -1.
    pub(super) fn count_request(&mut self, id: &RequestId, slot: &Slot<Request>, sign: i64) {
        let request = slot.record();
        let state = request.map(|request| request.state);
        self.own_locks += sign * i64::from(slot.lock.is_ours());
        if slot.lock.is_ours() || slot.ours || (state == Some(RequestState::Pending) && slot.lock.is_free()) {
            member(&mut self.unsettled_requests, id.clone(), sign);
        }
        if matches!(slot.body, Body::Absent) && slot.lock.has_directory() && slot.lock.is_free() {
            member(&mut self.idle_lock_dirs, id.clone(), sign);
        }
        let Some(request) = request else { return };
        if request.state == RequestState::Requested {
            let (class, since) =
                (Class::of(request), request.created.map_or(slot.seen, |it| it.min(slot.seen)));
            grouped(&mut self.queue, class.clone(), Place::of(id, request), sign);
            grouped(&mut self.waiting_since, class, (since, id.clone()), sign);
            if !slot.lock.is_free() {
                member(&mut self.locked_in_queue, id.clone(), sign);
            }
        }
        if request.state == RequestState::Pending && slot.lock.is_theirs() {
            member(&mut self.accepted_elsewhere, Place::of_accepted(id, request), sign);
        }
        if request.is_min_ready() && (request.state != RequestState::Failed || slot.ours) {
            request.labels.iter().for_each(|label| count(&mut self.min_ready_requests, label.clone(), sign));
        }
    }

    pub(super) fn count_failure(&mut self, id: &RequestId, slot: &Slot<Failure>, sign: i64) {
        member(&mut self.failures, (slot.record().map_or(slot.seen, |it| it.time), id.clone()), sign);
    }

    pub(super) fn count_node(&mut self, id: &NodeId, slot: &Slot<Node>, sign: i64) {
        self.own_locks += sign * i64::from(slot.lock.is_ours());
        let unsettled = match &slot.body {
            _ if slot.lock.is_ours() => true,
            Body::Record(node) if slot.lock.is_free() => !node.is_spare(),
            Body::Record(node) => node.state == NodeState::Deleting,
            Body::Empty => slot.lock.is_free(),
            Body::Absent | Body::Malformed => false,
        };
        if unsettled {
            member(&mut self.unsettled_nodes, id.clone(), sign);
        }
        let Some(node) = slot.record() else { return };
        let pool = node.pool_key();
        if let Some(request) = &node.allocated_to {
            grouped(&mut self.allocations, request.clone(), id.clone(), sign);
        }
        if let Some(host) = &node.host {
            let host = (node.provider.clone(), host.clone());
            self.touched_hosts.insert(host.clone());
            grouped(&mut self.slots, host, id.clone(), sign);
        }
        for label in node.labels.iter().filter(|_| node.is_spare()) {
            update(&mut self.spare_counts, label.clone(), |by_pool| {
                count(by_pool, pool.clone(), sign);
                !by_pool.is_empty()
            });
            if slot.lock.is_free() {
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
