//! The in-memory copy of what ZooKeeper holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slipway_driver::{HostId, KnownKeys, Name, NodeId, RequestId};

use super::images::Uploads;
use super::index::Index;
use super::lock::{Contender, Lock};
use super::paths::{Key, SITE_RECORD};
use super::records::{
    Failure, LaunchNote, Node, Owner, Posted, Registration, RememberedKeys, Request, Sighting, Site,
};
use super::session::{Done, Found, Op};
use super::slot::{Change, Edit, Slot, effect};
use crate::time::Time;

#[derive(Debug)]
pub struct Mirror {
    us: Contender,
    requests: BTreeMap<RequestId, Slot<Request>>,
    nodes: BTreeMap<NodeId, Slot<Node>>,
    pools: BTreeMap<Name, Slot<Registration>>,
    elections: BTreeMap<Name, Slot<()>>,
    site: BTreeMap<Name, Slot<Site>>,
    host_keys: BTreeMap<Name, Slot<RememberedKeys>>,
    /// The contents of `host_keys`, in the form that backends take.
    known_keys: Arc<KnownKeys>,
    sightings: BTreeMap<Name, Slot<Sighting>>,
    owners: BTreeMap<Name, Slot<Owner>>,
    bulletins: BTreeMap<Name, Slot<Posted>>,
    notes: BTreeMap<NodeId, Slot<LaunchNote>>,
    failures: BTreeMap<RequestId, Slot<Failure>>,
    guards: BTreeMap<Name, i32>,
    pub uploads: Uploads,
    index: Index,
    /// How many reads are owed for each key, since a watch said that it changed.
    stale: BTreeMap<Key, u32>,
    /// `None` while the copy is incomplete.
    whole_since: Option<Time>,
    pub baseline: Baseline,
}

/// How far node ids had got at the last connect, before this launcher made any node. A restored tree issues ids a
/// second time, so its later counts no longer show what it has forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Baseline {
    pub next_node: u64,
    pub at: Time,
}

impl Mirror {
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
            sightings: BTreeMap::new(),
            owners: BTreeMap::new(),
            bulletins: BTreeMap::new(),
            notes: BTreeMap::new(),
            failures: BTreeMap::new(),
            guards: BTreeMap::new(),
            uploads: Uploads::default(),
            index: Index::default(),
            stale: BTreeMap::new(),
            whole_since: None,
            baseline: Baseline::default(),
        }
    }

    pub fn requests(&self) -> &BTreeMap<RequestId, Slot<Request>> {
        &self.requests
    }

    pub fn nodes(&self) -> &BTreeMap<NodeId, Slot<Node>> {
        &self.nodes
    }

    pub fn site(&self) -> Option<&Site> {
        self.site.get(SITE_RECORD)?.record()
    }

    pub fn known_keys(&self) -> &Arc<KnownKeys> {
        &self.known_keys
    }

    /// Whether there is such a znode, be it malformed.
    pub fn has(&self, key: &Key) -> bool {
        self.version_and_lock(key).0.is_some()
    }

    /// By znode name.
    pub fn pools(&self) -> &BTreeMap<Name, Slot<Registration>> {
        &self.pools
    }

    /// By znode name.
    pub fn sightings(&self) -> &BTreeMap<Name, Slot<Sighting>> {
        &self.sightings
    }

    /// By znode name.
    pub fn owners(&self) -> &BTreeMap<Name, Slot<Owner>> {
        &self.owners
    }

    pub fn bulletins(&self) -> &BTreeMap<Name, Slot<Posted>> {
        &self.bulletins
    }

    pub fn notes(&self) -> &BTreeMap<NodeId, Slot<LaunchNote>> {
        &self.notes
    }

    pub fn failures(&self) -> &BTreeMap<RequestId, Slot<Failure>> {
        &self.failures
    }

    pub fn request(&self, id: &RequestId) -> Option<&Request> {
        self.requests.get(id)?.record()
    }

    pub fn node(&self, id: &NodeId) -> Option<&Node> {
        self.nodes.get(id)?.record()
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn contender(&self) -> &Contender {
        &self.us
    }

    pub fn whole_since(&self) -> Option<Time> {
        self.whole_since
    }

    /// Records are read one by one, so a node can be seen before the request that it names. The request's
    /// event has arrived by then, though, so this is never true of a request that exists.
    pub fn is_gone(&self, id: &RequestId) -> bool {
        !self.requests.get(id).is_some_and(Slot::exists) && !self.is_stale(&id.into())
    }

    pub fn is_stale(&self, key: &Key) -> bool {
        self.stale.contains_key(key)
    }

    /// No change that we know of is still to be read.
    pub fn is_current(&self) -> bool {
        self.stale.is_empty()
    }

    /// How many requests and nodes have changed and are still to be read.
    pub fn unread(&self) -> (usize, usize) {
        let count = |wanted: fn(&&Key) -> bool| self.stale.keys().filter(wanted).count();
        (count(|key| matches!(key, Key::Request(_))), count(|key| matches!(key, Key::Node(_))))
    }

    pub fn lock(&self, key: &Key) -> Lock {
        self.version_and_lock(key).1
    }

    pub fn holds_stats_election(&self) -> bool {
        self.lock(&Key::stats_election()).is_ours()
    }

    pub fn guard(&self, name: &str) -> Option<i32> {
        self.guards.get(name).copied()
    }

    pub(super) fn version_and_lock(&self, key: &Key) -> (Option<i32>, Lock) {
        fn of<T>(slot: Option<&Slot<T>>) -> (Option<i32>, Lock) {
            slot.map(|slot| (slot.exists().then_some(slot.version), slot.lock.clone())).unwrap_or_default()
        }
        match key {
            Key::Request(id) => of(self.requests.get(id)),
            Key::Node(id) => of(self.nodes.get(id)),
            Key::Pool(name) => of(self.pools.get(name)),
            Key::Election(name) => of(self.elections.get(name)),
            Key::Site(name) => of(self.site.get(name)),
            Key::HostKeys(name) => of(self.host_keys.get(name)),
            Key::Sighting(name) => of(self.sightings.get(name)),
            Key::Owner(name) => of(self.owners.get(name)),
            Key::Bulletin(name) => of(self.bulletins.get(name)),
            Key::Note(name) => of(self.notes.get(name)),
            Key::Failure(name) => of(self.failures.get(name)),
            Key::Guard(name) => (self.guard(name), Lock::default()),
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        (self.requests.keys().map(Key::from))
            .chain(self.nodes.keys().map(Key::from))
            .chain(self.pools.keys().cloned().map(Key::Pool))
            .chain(self.elections.keys().cloned().map(Key::Election))
            .chain(self.site.keys().cloned().map(Key::Site))
            .chain(self.host_keys.keys().cloned().map(Key::HostKeys))
            .chain(self.sightings.keys().cloned().map(Key::Sighting))
            .chain(self.owners.keys().cloned().map(Key::Owner))
            .chain(self.bulletins.keys().cloned().map(Key::Bulletin))
            .chain(self.notes.keys().cloned().map(Key::Note))
            .chain(self.failures.keys().cloned().map(Key::Failure))
            .chain(self.guards.keys().cloned().map(Key::Guard))
    }

    pub fn set_whole_since(&mut self, time: Option<Time>) {
        self.whole_since = time;
    }

    pub(super) fn take_touched_hosts(&mut self) -> BTreeSet<(Name, HostId)> {
        std::mem::take(&mut self.index.touched_hosts)
    }

    pub(super) fn owe_read(&mut self, key: Key) {
        *self.stale.entry(key).or_default() += 1;
    }

    pub(super) fn reads_owed(&self, key: &Key) -> u32 {
        self.stale.get(key).copied().unwrap_or_default()
    }

    pub(super) fn settle_read(&mut self, key: &Key) {
        if let Some(owed) = self.stale.get_mut(key) {
            *owed -= 1;
            if *owed == 0 {
                self.stale.remove(key);
            }
        }
    }

    /// Enters what a read found: the record, and the children of the lock's directory.
    pub fn enter(&mut self, key: &Key, data: &Found, contenders: Option<&Found>, now: Time) {
        let data = match data {
            _ if matches!(key, Key::Election(_)) => Change::Gone,
            Found::Data { bytes, version, ours } => {
                Change::Data { bytes, version: *version, ours: Some(*ours) }
            }
            Found::Missing => Change::Gone,
            Found::Denied | Found::Children(_) | Found::Created(_) | Found::NextSequence(_) => Change::Denied,
        };
        let unknown = ["unknown".to_owned()];
        let contenders = Change::Contenders(match contenders {
            None | Some(Found::Missing) => None,
            Some(Found::Children(names)) => Some(names),
            Some(_) => Some(&unknown),
        });
        self.change(key, &[data, contenders], now);
    }

    /// Enters a transaction of ours that has succeeded.
    pub fn apply(&mut self, ops: &[Op], results: &[Done], now: Time) {
        let changes: Vec<_> = ops.iter().zip(results).filter_map(|(op, done)| effect(op, done)).collect();
        for group in changes.chunk_by(|one, other| one.0 == other.0) {
            self.change(&group[0].0, &Vec::from_iter(group.iter().map(|(_, change)| *change)), now);
        }
    }

    fn change(&mut self, key: &Key, changes: &[Change], now: Time) {
        let edit = Edit { key, changes, us: &self.us, now };
        let index = &mut self.index;
        match key {
            Key::Request(id) => {
                edit.on(&mut self.requests, id, |slot, sign| index.count_request(id, slot, sign))
            }
            Key::Node(id) => edit.on(&mut self.nodes, id, |slot, sign| index.count_node(id, slot, sign)),
            Key::Pool(name) => edit.on(&mut self.pools, name, |_, _| ()),
            Key::Election(name) => edit.on(&mut self.elections, name, |_, _| ()),
            Key::Site(name) => edit.on(&mut self.site, name, |_, _| ()),
            Key::HostKeys(name) => edit.on(&mut self.host_keys, name, |slot, sign| {
                if let Some(RememberedKeys { address, keys }) = slot.record() {
                    let known = Arc::make_mut(&mut self.known_keys);
                    _ = if sign > 0 {
                        known.insert(address.clone(), keys.clone())
                    } else {
                        known.remove(address)
                    };
                }
            }),
            Key::Sighting(name) => edit.on(&mut self.sightings, name, |_, _| ()),
            Key::Owner(name) => edit.on(&mut self.owners, name, |_, _| ()),
            Key::Bulletin(name) => edit.on(&mut self.bulletins, name, |_, _| ()),
            Key::Note(name) => edit.on(&mut self.notes, name, |_, _| ()),
            Key::Failure(name) => {
                edit.on(&mut self.failures, name, |slot, sign| index.count_failure(name, slot, sign))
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
