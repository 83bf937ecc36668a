//! The in-memory copy of what ZooKeeper holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slipway_types::{HostId, KnownKeys, LabelName, Name, NodeId, ProviderName, RequestId};

use super::entry::{Change, Edit, Entry, effect};
use super::images::Uploads;
use super::index::Index;
use super::lock::{Contender, Lock};
use super::paths::{Key, SITE_RECORD, znode_name};
use super::protocol::{Op, OpResult, ReadResult};
use super::records::{
    Baseline, Drain, Failure, Heartbeat, LaunchNote, Lease, Node, NodeState, Owner, PublishedStatus,
    Registration, RememberedKeys, Request, RequestState, Site, SpareTarget,
};
use crate::Revision;
use crate::time::Time;

/// One session's copy of the tree.
#[derive(Debug)]
pub struct Mirror {
    us: Contender,
    requests: BTreeMap<RequestId, Entry<Request>>,
    nodes: BTreeMap<NodeId, Entry<Node>>,
    pools: BTreeMap<Name, Entry<Registration>>,
    elections: BTreeMap<Name, Entry<()>>,
    site: BTreeMap<Name, Entry<Site>>,
    host_keys: BTreeMap<Name, Entry<RememberedKeys>>,
    /// The contents of `host_keys`, in the form that backends take.
    known_keys: Arc<KnownKeys>,
    heartbeats: BTreeMap<Name, Entry<Heartbeat>>,
    owners: BTreeMap<Name, Entry<Owner>>,
    statuses: BTreeMap<Name, Entry<PublishedStatus>>,
    notes: BTreeMap<NodeId, Entry<LaunchNote>>,
    failures: BTreeMap<RequestId, Entry<Failure>>,
    drains: BTreeMap<Name, Entry<Drain>>,
    targets: BTreeMap<Name, Entry<SpareTarget>>,
    guards: BTreeMap<Name, i32>,
    /// The records of nodepool-builder.
    pub uploads: Uploads,
    index: Index,
    /// How many reads are owed for each key, since a watch said that it changed.
    stale: BTreeMap<Key, u32>,
    /// When the copy last became complete. `None` while the copy is incomplete.
    synced_since: Option<Time>,
    first_synced: Option<Time>,
    /// How far node ids had got when this session connected.
    pub baseline: Baseline,
    /// The changes since [`Self::take_revisions`] was last called. `None` until its first call.
    revisions: Option<Vec<Revision>>,
}

impl Mirror {
    /// An empty mirror for the session with this contender.
    pub fn new(us: Contender) -> Self {
        Self {
            us,
            requests: BTreeMap::new(),
            nodes: BTreeMap::new(),
            pools: BTreeMap::new(),
            elections: BTreeMap::new(),
            site: BTreeMap::new(),
            host_keys: BTreeMap::new(),
            known_keys: Arc::default(),
            heartbeats: BTreeMap::new(),
            owners: BTreeMap::new(),
            statuses: BTreeMap::new(),
            notes: BTreeMap::new(),
            failures: BTreeMap::new(),
            drains: BTreeMap::new(),
            targets: BTreeMap::new(),
            guards: BTreeMap::new(),
            uploads: Uploads::default(),
            index: Index::default(),
            stale: BTreeMap::new(),
            synced_since: None,
            first_synced: None,
            baseline: Baseline::default(),
            revisions: None,
        }
    }

    /// All requests.
    pub fn requests(&self) -> &BTreeMap<RequestId, Entry<Request>> {
        &self.requests
    }

    /// All nodes.
    pub fn nodes(&self) -> &BTreeMap<NodeId, Entry<Node>> {
        &self.nodes
    }

    /// The tree's identity, once a launcher has given it one.
    pub fn site(&self) -> Option<&Site> {
        self.site.get(SITE_RECORD)?.record()
    }

    /// The remembered SSH keys of fixed hosts.
    pub fn known_keys(&self) -> &Arc<KnownKeys> {
        &self.known_keys
    }

    /// Whether there is such a znode, be it malformed.
    pub fn has(&self, key: &Key) -> bool {
        self.version_and_lock(key).0.is_some()
    }

    /// The registry of pools, by znode name.
    pub fn pools(&self) -> &BTreeMap<Name, Entry<Registration>> {
        &self.pools
    }

    /// Whether a registered pool offers the label.
    pub fn offers(&self, label: &LabelName) -> bool {
        self.pools.values().filter_map(Entry::record).any(|pool| pool.supported_labels.contains(label))
    }

    /// The pools' heartbeats, by znode name.
    pub fn heartbeats(&self) -> &BTreeMap<Name, Entry<Heartbeat>> {
        &self.heartbeats
    }

    /// The owners of the providers whose nodes are slots, by znode name.
    pub fn owners(&self) -> &BTreeMap<Name, Entry<Owner>> {
        &self.owners
    }

    /// The launchers' statuses, by znode name.
    pub fn statuses(&self) -> &BTreeMap<Name, Entry<PublishedStatus>> {
        &self.statuses
    }

    /// What each slow launch is waiting for.
    pub fn notes(&self) -> &BTreeMap<NodeId, Entry<LaunchNote>> {
        &self.notes
    }

    /// Why recent requests were declined.
    pub fn failures(&self) -> &BTreeMap<RequestId, Entry<Failure>> {
        &self.failures
    }

    /// The drains, those that have just ended too.
    pub fn drains(&self) -> impl Iterator<Item = &Drain> + Clone {
        self.drains.values().filter_map(Entry::record)
    }

    /// The targets for spare nodes, by znode name.
    pub fn targets(&self) -> &BTreeMap<Name, Entry<SpareTarget>> {
        &self.targets
    }

    /// The label's target for spare nodes, if it has one.
    pub fn target(&self, label: &LabelName) -> Option<&Entry<SpareTarget>> {
        self.targets.get(&znode_name(&[label]))
    }

    /// The request's record, if it exists and is well formed.
    pub fn request(&self, id: &RequestId) -> Option<&Request> {
        self.requests.get(id)?.record()
    }

    /// The node's record, if it exists and is well formed.
    pub fn node(&self, id: &NodeId) -> Option<&Node> {
        self.nodes.get(id)?.record()
    }

    /// The lease, if the node is a backing node.
    pub fn lease(&self, id: &NodeId) -> Option<&Lease> {
        self.nodes.get(id)?.lease()
    }

    /// The requests that any launcher has accepted, and has yet to answer.
    pub fn accepted_requests(&self) -> impl Iterator<Item = &Request> {
        let elsewhere = self.index().accepted_elsewhere.iter().map(|position| &position.id);
        let requests =
            self.index().unsettled_requests.iter().chain(elsewhere).filter_map(|id| self.request(id));
        requests.filter(|request| request.state == RequestState::Pending)
    }

    /// The nodes that any launcher is building for the label's min-ready requests, the oldest request's first.
    pub fn booting_spares<'a>(
        &'a self,
        label: &LabelName,
    ) -> impl Iterator<Item = (&'a NodeId, &'a Entry<Node>)> + Clone + use<'a> {
        let requests = self.index().min_ready_requests.get(label).into_iter().flatten();
        let nodes = requests.filter_map(|id| self.index().allocations.get(id)).flatten();
        let nodes = nodes.filter_map(|id| self.nodes().get_key_value(id));
        nodes.filter(|(_, entry)| entry.record().is_some_and(|it| it.state == NodeState::Building))
    }

    /// The indexes over all records.
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// The name of this session's locks.
    pub fn contender(&self) -> &Contender {
        &self.us
    }

    /// Since when the copy has been complete. `None` while it is not.
    pub fn synced_since(&self) -> Option<Time> {
        self.synced_since
    }

    /// When the mirror was first complete in this session. No entry's `seen` is much earlier.
    pub fn first_synced(&self) -> Option<Time> {
        self.first_synced
    }

    /// Whether the request does not exist. A node can be read before the request that it names, but by then the
    /// request is marked as stale, so this is never true too early.
    pub fn is_gone(&self, id: &RequestId) -> bool {
        !self.requests.get(id).is_some_and(Entry::exists) && !self.is_stale(&id.into())
    }

    /// Whether the record has changed and is still to be read.
    pub fn is_stale(&self, key: &Key) -> bool {
        self.stale.contains_key(key)
    }

    /// Whether all changes that we know of have been read.
    pub fn is_current(&self) -> bool {
        self.stale.is_empty()
    }

    /// How many requests and nodes have changed and are still to be read.
    pub fn unread(&self) -> (usize, usize) {
        let count = |wanted: fn(&&Key) -> bool| self.stale.keys().filter(wanted).count();
        (count(|key| matches!(key, Key::Request(_))), count(|key| matches!(key, Key::Node(_))))
    }

    /// The record's lock. It is free if there is no such record.
    pub fn lock(&self, key: &Key) -> Lock {
        self.version_and_lock(key).1
    }

    /// Whether this session is the one that sends the ensemble's gauges to statsd.
    pub fn holds_stats_election(&self) -> bool {
        self.lock(&Key::stats_election()).is_ours()
    }

    /// The version of a guard, if it exists.
    pub fn guard(&self, name: &str) -> Option<i32> {
        self.guards.get(name).copied()
    }

    pub(super) fn version_and_lock(&self, key: &Key) -> (Option<i32>, Lock) {
        fn of<T>(entry: Option<&Entry<T>>) -> (Option<i32>, Lock) {
            entry
                .map(|entry| (entry.exists().then_some(entry.version), entry.lock.clone()))
                .unwrap_or_default()
        }
        match key {
            Key::Request(id) => of(self.requests.get(id)),
            Key::Node(id) => of(self.nodes.get(id)),
            Key::Pool(name) => of(self.pools.get(name)),
            Key::Election(name) => of(self.elections.get(name)),
            Key::Site(name) => of(self.site.get(name)),
            Key::HostKeys(name) => of(self.host_keys.get(name)),
            Key::Heartbeat(name) => of(self.heartbeats.get(name)),
            Key::Owner(name) => of(self.owners.get(name)),
            Key::LauncherStatus(name) => of(self.statuses.get(name)),
            Key::Note(name) => of(self.notes.get(name)),
            Key::Failure(name) => of(self.failures.get(name)),
            Key::Drain(name) => of(self.drains.get(name)),
            Key::Target(name) => of(self.targets.get(name)),
            Key::Guard(name) => (self.guard(name), Lock::default()),
        }
    }

    /// The keys of all entries.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        (self.requests.keys().map(Key::from))
            .chain(self.nodes.keys().map(Key::from))
            .chain(self.pools.keys().cloned().map(Key::Pool))
            .chain(self.elections.keys().cloned().map(Key::Election))
            .chain(self.site.keys().cloned().map(Key::Site))
            .chain(self.host_keys.keys().cloned().map(Key::HostKeys))
            .chain(self.heartbeats.keys().cloned().map(Key::Heartbeat))
            .chain(self.owners.keys().cloned().map(Key::Owner))
            .chain(self.statuses.keys().cloned().map(Key::LauncherStatus))
            .chain(self.notes.keys().cloned().map(Key::Note))
            .chain(self.failures.keys().cloned().map(Key::Failure))
            .chain(self.drains.keys().cloned().map(Key::Drain))
            .chain(self.targets.keys().cloned().map(Key::Target))
            .chain(self.guards.keys().cloned().map(Key::Guard))
    }

    /// Marks the copy as complete from `time` on, or as incomplete.
    pub fn set_synced_since(&mut self, time: Option<Time>) {
        self.synced_since = time;
        self.first_synced = self.first_synced.or(time);
    }

    /// Returns the fixed hosts whose slots' records have changed since the last call.
    pub fn take_touched_hosts(&mut self) -> BTreeSet<(ProviderName, HostId)> {
        std::mem::take(&mut self.index.touched_hosts)
    }

    /// Returns the changes to requests, nodes and failures since the last call, in order. None is kept before the first.
    pub fn take_revisions(&mut self) -> Vec<Revision> {
        self.revisions.replace(Vec::new()).unwrap_or_default()
    }

    /// Marks the key as stale until [`Self::settle_read`] is called for it.
    pub fn owe_read(&mut self, key: Key) {
        *self.stale.entry(key).or_default() += 1;
    }

    /// How many reads of the key are still to end.
    pub fn reads_owed(&self, key: &Key) -> u32 {
        self.stale.get(key).copied().unwrap_or_default()
    }

    /// Counts one read of the key as ended.
    pub fn settle_read(&mut self, key: &Key) {
        if let Some(owed) = self.stale.get_mut(key) {
            *owed -= 1;
            if *owed == 0 {
                self.stale.remove(key);
            }
        }
    }

    /// Enters what a read found: the record, and the children of the lock's directory.
    pub fn enter(&mut self, key: &Key, data: &ReadResult, contenders: Option<&ReadResult>, now: Time) {
        let data = match data {
            _ if matches!(key, Key::Election(_)) => Change::Gone,
            ReadResult::Data { bytes, version, ours } => {
                Change::Data { bytes, version: *version, ours: Some(*ours) }
            }
            ReadResult::Missing => Change::Gone,
            ReadResult::Denied
            | ReadResult::Children(_)
            | ReadResult::Created(_)
            | ReadResult::NextSequence(_) => Change::Denied,
        };
        let unknown = ["unknown".to_owned()];
        let contenders = Change::Contenders(match contenders {
            None | Some(ReadResult::Missing) => None,
            Some(ReadResult::Children(names)) => Some(names),
            Some(_) => Some(&unknown),
        });
        self.change(key, &[data, contenders], now);
    }

    /// Enters a transaction of ours that has succeeded.
    pub fn apply(&mut self, ops: &[Op], results: &[OpResult], now: Time) {
        let changes: Vec<_> = ops.iter().zip(results).filter_map(|(op, done)| effect(op, done)).collect();
        for group in changes.chunk_by(|one, other| one.0 == other.0) {
            self.change(&group[0].0, &Vec::from_iter(group.iter().map(|(_, change)| *change)), now);
        }
    }

    fn change(&mut self, key: &Key, changes: &[Change], now: Time) {
        if self.revisions.is_none() {
            return self.edit(key, changes, now);
        }
        let (before, was) =
            (self.digest(key), if let Key::Node(id) = key { self.node(id).map(|it| it.state) } else { None });
        self.edit(key, changes, now);
        let revision = match key {
            _ if self.digest(key) == before => None,
            Key::Request(id) => Some(Revision::Request(id.clone(), self.request(id).cloned())),
            Key::Node(id) => Some(Revision::Node { id: id.clone(), was, node: self.node(id).cloned() }),
            Key::Failure(id) => self.failures.get(id).and_then(Entry::record).cloned().map(Revision::Failure),
            _ => None,
        };
        self.revisions.get_or_insert_default().extend(revision);
    }

    /// A hash of the record's content, if it is of a kind that has revisions.
    fn digest(&self, key: &Key) -> Option<u64> {
        match key {
            Key::Request(id) => self.requests.get(id)?.digest,
            Key::Node(id) => self.nodes.get(id)?.digest,
            Key::Failure(id) => self.failures.get(id)?.digest,
            _ => None,
        }
    }

    fn edit(&mut self, key: &Key, changes: &[Change], now: Time) {
        let edit = Edit { key, changes, us: &self.us, now };
        let index = &mut self.index;
        match key {
            Key::Request(id) => {
                // The requests of a session's first reading have arrived before.
                let mut is_new = self.first_synced.is_some();
                edit.on(&mut self.requests, id, |entry, sign| {
                    index.count_request(id, entry, sign);
                    match entry.record() {
                        Some(_) if sign < 0 => is_new = false,
                        Some(request) if is_new => index.note_arrival(request),
                        _ => {}
                    }
                })
            }
            Key::Node(id) => {
                let mut was_spare = false;
                edit.on(&mut self.nodes, id, |entry, sign| {
                    index.count_node(id, entry, sign);
                    match entry.record() {
                        Some(node) if sign < 0 => was_spare = node.is_spare(),
                        Some(node) if was_spare && node.state == NodeState::Deleting => {
                            index.note_discard(node)
                        }
                        _ => {}
                    }
                })
            }
            Key::Pool(name) => edit.on(&mut self.pools, name, |_, _| ()),
            Key::Election(name) => edit.on(&mut self.elections, name, |_, _| ()),
            Key::Site(name) => edit.on(&mut self.site, name, |_, _| ()),
            Key::HostKeys(name) => edit.on(&mut self.host_keys, name, |entry, sign| {
                if let Some(RememberedKeys { address, keys }) = entry.record() {
                    let known = Arc::make_mut(&mut self.known_keys);
                    _ = if sign > 0 {
                        known.insert(address.clone(), keys.clone())
                    } else {
                        known.remove(address)
                    };
                }
            }),
            Key::Heartbeat(name) => edit.on(&mut self.heartbeats, name, |_, _| ()),
            Key::Owner(name) => edit.on(&mut self.owners, name, |_, _| ()),
            Key::LauncherStatus(name) => edit.on(&mut self.statuses, name, |_, _| ()),
            Key::Note(name) => edit.on(&mut self.notes, name, |_, _| ()),
            Key::Failure(name) => {
                edit.on(&mut self.failures, name, |entry, sign| index.count_failure(name, entry, sign))
            }
            Key::Drain(name) => edit.on(&mut self.drains, name, |_, _| ()),
            Key::Target(name) => {
                edit.on(&mut self.targets, name, |entry, sign| index.count_target(entry, sign))
            }
            Key::Guard(name) => {
                match changes.first() {
                    Some(Change::Data { version, .. }) => self.guards.insert(name.clone(), *version),
                    _ => self.guards.remove(name),
                };
            }
        }
    }
}
