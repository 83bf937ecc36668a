//! One record of the mirror with its lock, and how reads and writes change it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};

use super::document::Document;
use super::lock::{Contender, Lock};
use super::paths::{Key, Part};
use super::records::Record;
use super::session::{Done, Op};
use crate::time::Time;

#[derive(Clone, Debug)]
pub enum Body<T> {
    /// Only the lock's directory is left.
    Absent,
    /// kazoo makes such a znode when it locks a node that is gone.
    Empty,
    /// It exists, and is never touched.
    Malformed,
    Record(T),
}

#[derive(Clone, Debug)]
pub struct Slot<T> {
    pub body: Body<T>,
    pub version: i32,
    pub lock: Lock,
    /// It is an ephemeral of this session.
    pub ours: bool,
    /// When we first saw it, and when we last saw it change. Unlike times in records, these are by our clock.
    pub seen: Time,
    pub changed: Time,
    /// A hash of the znode's data, or `None` if we have none of it.
    digest: Option<u64>,
}

impl<T> Slot<T> {
    pub fn record(&self) -> Option<&T> {
        match &self.body {
            Body::Record(record) => Some(record),
            _ => None,
        }
    }

    pub fn exists(&self) -> bool {
        !matches!(self.body, Body::Absent)
    }
}

/// One change to a slot.
#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    Data { bytes: &'a [u8], version: i32, ours: Option<bool> },
    Denied,
    Gone,
    Contenders(Option<&'a [String]>),
    Contender { name: &'a str, present: bool },
}

pub(super) fn written_path<'a>(op: &'a Op, done: &'a Done) -> Option<&'a str> {
    match (op, done) {
        (Op::Check { .. }, _) => None,
        (_, Done::Created(path)) => Some(path),
        _ => Some(op.path()),
    }
}

pub(super) fn effect<'a>(op: &'a Op, done: &'a Done) -> Option<(Key, Change<'a>)> {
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
    pub fn on<K, T>(&self, table: &mut BTreeMap<K, Slot<T>>, name: &K, mut count: impl FnMut(&Slot<T>, i64))
    where
        K: Ord + Clone + ToString,
        T: Record,
    {
        if table.get(name).is_some_and(|slot| self.changes.iter().all(|change| slot.shows(change))) {
            return;
        }
        let (seen, changed) = (self.now, self.now);
        let blank = || Slot {
            body: Body::Absent,
            version: 0,
            lock: Lock::default(),
            ours: false,
            seen,
            changed,
            digest: None,
        };
        let mut slot = table.remove(name).inspect(|slot| count(slot, -1)).unwrap_or_else(blank);
        for change in self.changes {
            if !slot.shows(change) {
                self.make(change, &mut slot, &name.to_string());
            }
        }
        if slot.exists() || slot.lock.has_directory() {
            count(&slot, 1);
            table.insert(name.clone(), slot);
        }
    }

    fn make<T: Record>(&self, change: &Change, slot: &mut Slot<T>, name: &str) {
        let was_malformed = matches!(slot.body, Body::Malformed);
        let malformed = |why: &str| {
            if !was_malformed {
                tracing::warn!("Ignoring the malformed record {}: {why}", self.key.path());
            }
            Body::Malformed
        };
        match *change {
            Change::Data { bytes, version, ours } => {
                slot.body = match Document::new(bytes).and_then(|document| T::parse(name, document)) {
                    Ok(record) => Body::Record(record),
                    Err(_) if bytes.is_empty() && matches!(self.key, Key::Node(_)) => Body::Empty,
                    Err(why) => malformed(&why),
                };
                (slot.version, slot.ours, slot.changed) = (version, ours.unwrap_or(slot.ours), self.now);
                slot.digest = Some(digest(bytes));
            }
            Change::Denied => (slot.body, slot.digest) = (malformed("we may not read it"), None),
            Change::Gone => (slot.body, slot.ours, slot.digest) = (Body::Absent, false, None),
            Change::Contenders(names) => slot.lock = Lock::new(names.map(<[_]>::to_vec), self.us),
            Change::Contender { name, present } => {
                let mut names = slot.lock.contenders().to_vec();
                names.retain(|other| other != name);
                names.extend(present.then(|| name.to_owned()));
                slot.lock = Lock::new(Some(names), self.us);
            }
        }
    }
}

fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

impl<T> Slot<T> {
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
