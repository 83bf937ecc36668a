//! One record of the mirror with its lock, and how reads and writes change it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};

use super::document::Document;
use super::lock::{Contender, Lock};
use super::paths::{Key, Part};
use super::protocol::{Op, OpResult};
use super::records::{Lease, Node, NodeState, Record};
use crate::time::Time;

/// What a znode holds.
#[derive(Clone, Debug)]
pub enum Body<T> {
    /// Only the lock's directory is left.
    Absent,
    /// kazoo makes such a znode when it locks a node that is gone.
    Empty,
    /// The content cannot be read as a record. Such a znode is never changed.
    Malformed,
    /// A record that was understood.
    Record(T),
}

/// One znode in the mirror, with its lock.
#[derive(Clone, Debug)]
pub struct Entry<T> {
    /// The znode's content.
    pub body: Body<T>,
    /// The znode's version, which each write raises.
    pub version: i32,
    /// Who holds or wants the record's lock.
    pub lock: Lock,
    /// It is an ephemeral of this session.
    pub ours: bool,
    /// When we first saw the record. Unlike the times in records, this is by our clock.
    pub seen: Time,
    /// When we last saw the record change, by our clock.
    pub changed: Time,
    /// A hash of the znode's data, or `None` if we have none of it.
    pub(super) digest: Option<u64>,
}

impl<T> Entry<T> {
    /// The record, unless it is absent, empty or malformed.
    pub fn record(&self) -> Option<&T> {
        match &self.body {
            Body::Record(record) => Some(record),
            _ => None,
        }
    }

    /// Whether there is a znode, whatever it holds.
    pub fn exists(&self) -> bool {
        !matches!(self.body, Body::Absent)
    }
}

impl Entry<Node> {
    /// The lease on a backing node. It lasts as long as the node is locked, which outlives any session.
    pub fn lease(&self) -> Option<&Lease> {
        let node = self.record().filter(|_| self.lock.is_theirs())?;
        node.lease
            .as_deref()
            .filter(|_| matches!(node.state, NodeState::InUse | NodeState::Hold | NodeState::Used))
    }
}

/// One change to an entry.
#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    Data { bytes: &'a [u8], version: i32, ours: Option<bool> },
    Denied,
    Gone,
    Contenders(Option<&'a [String]>),
    Contender { name: &'a str, present: bool },
}

/// The path that a successful operation has changed, with its sequence number.
pub fn written_path<'a>(op: &'a Op, done: &'a OpResult) -> Option<&'a str> {
    match (op, done) {
        (Op::Check { .. }, _) => None,
        (_, OpResult::Created(path)) => Some(path),
        _ => Some(op.path()),
    }
}

pub(super) fn effect<'a>(op: &'a Op, done: &'a OpResult) -> Option<(Key, Change<'a>)> {
    let (key, part) = Key::parse(written_path(op, done)?)?;
    let change = match (op, part) {
        (Op::Check { .. }, _) | (Op::Set { .. }, Part::LockDir | Part::Contender(_)) => return None,
        (Op::Create { bytes, mode, .. }, Part::Record) => {
            Change::Data { bytes, version: 0, ours: Some(mode.is_ephemeral()) }
        }
        (Op::Set { bytes, version, .. }, Part::Record) => {
            Change::Data { bytes, version: version.wrapping_add(1), ours: None }
        }
        (Op::Delete { .. }, Part::Record) => Change::Gone,
        (Op::Create { .. }, Part::LockDir) => Change::Contenders(Some(&[])),
        (Op::Delete { .. }, Part::LockDir) => Change::Contenders(None),
        (op, Part::Contender(name)) => Change::Contender { name, present: matches!(op, Op::Create { .. }) },
    };
    Some((key, change))
}

pub(super) struct Edit<'a> {
    pub key: &'a Key,
    pub changes: &'a [Change<'a>],
    pub us: &'a Contender,
    pub now: Time,
}

impl Edit<'_> {
    pub fn on<K, T>(&self, table: &mut BTreeMap<K, Entry<T>>, name: &K, mut count: impl FnMut(&Entry<T>, i64))
    where
        K: Ord + Clone + ToString,
        T: Record,
    {
        if table.get(name).is_some_and(|entry| self.changes.iter().all(|change| entry.shows(change))) {
            return;
        }
        let (seen, changed) = (self.now, self.now);
        let blank = || Entry {
            body: Body::Absent,
            version: 0,
            lock: Lock::default(),
            ours: false,
            seen,
            changed,
            digest: None,
        };
        let mut entry = table.remove(name).inspect(|entry| count(entry, -1)).unwrap_or_else(blank);
        for change in self.changes {
            if !entry.shows(change) {
                self.make(change, &mut entry, &name.to_string());
            }
        }
        if entry.exists() || entry.lock.has_directory() {
            count(&entry, 1);
            table.insert(name.clone(), entry);
        }
    }

    fn make<T: Record>(&self, change: &Change, entry: &mut Entry<T>, name: &str) {
        let was_malformed = matches!(entry.body, Body::Malformed);
        let malformed = |why: &str| {
            if !was_malformed {
                tracing::warn!("Ignoring the malformed record {}: {why}", self.key.path());
            }
            Body::Malformed
        };
        match *change {
            Change::Data { bytes, version, ours } => {
                entry.body = match Document::new(bytes).and_then(|document| T::parse(name, document)) {
                    Ok(record) => Body::Record(record),
                    Err(_) if bytes.is_empty() && matches!(self.key, Key::Node(_)) => Body::Empty,
                    Err(why) => malformed(&why),
                };
                (entry.version, entry.ours, entry.changed) = (version, ours.unwrap_or(entry.ours), self.now);
                entry.digest = Some(digest(bytes));
            }
            Change::Denied => (entry.body, entry.digest) = (malformed("we may not read it"), None),
            Change::Gone => (entry.body, entry.ours, entry.digest) = (Body::Absent, false, None),
            Change::Contenders(names) => entry.lock = Lock::new(names.map(<[_]>::to_vec), self.us),
            Change::Contender { name, present } => {
                let mut names = entry.lock.contenders().to_vec();
                names.retain(|other| other != name);
                names.extend(present.then(|| name.to_owned()));
                entry.lock = Lock::new(Some(names), self.us);
            }
        }
    }
}

fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

impl<T> Entry<T> {
    /// A scan finds most records as they were. They are not parsed again, and keep the time of their last change.
    fn shows(&self, change: &Change) -> bool {
        match *change {
            Change::Data { bytes, version, ours } => {
                version == self.version
                    && ours.is_none_or(|ours| ours == self.ours)
                    && self.digest == Some(digest(bytes))
            }
            Change::Contenders(names) => {
                names.is_some() == self.lock.has_directory()
                    && names.unwrap_or_default() == self.lock.contenders()
            }
            Change::Gone => !self.exists(),
            Change::Denied | Change::Contender { .. } => false,
        }
    }
}
