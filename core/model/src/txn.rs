//! Building a transaction. Every change checks the version that the mirror shows, and the record's lock.

use slipway_types::Name;

use super::lock::Contender;
use super::mirror::Mirror;
use super::paths::Key;
use super::protocol::{Mode, Op};

/// What becomes of a record's lock, which must be ours or free beforehand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockAfter {
    /// This session holds the lock.
    Hold,
    /// The lock is free.
    Unlock,
}

/// Numbers a transaction that has been sent, in the order of sending.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// Operations that succeed or fail together.
#[derive(Default)]
pub struct Txn {
    /// The operations, in order.
    pub ops: Vec<Op>,
    /// The guards to raise. Their versions are filled in when the transaction is sent.
    pub guards: Vec<Name>,
}

impl Txn {
    /// Makes a record whose name is `prefix` and a sequence number.
    pub fn append(&mut self, prefix: String, bytes: Vec<u8>, mode: Mode) {
        self.ops.push(Op::Create { path: prefix, bytes, mode });
    }

    /// Replaces a record, or creates it if the mirror has none.
    pub fn put(&mut self, mirror: &Mirror, key: &Key, bytes: Vec<u8>) {
        self.ops.push(match mirror.version_and_lock(key).0 {
            Some(version) => Op::Set { path: key.path(), bytes, version },
            None if matches!(key, Key::LauncherStatus(_)) => {
                Op::Create { path: key.path(), bytes, mode: Mode::Ephemeral }
            }
            None => Op::Create { path: key.path(), bytes, mode: Mode::Persistent },
        });
    }

    /// Replaces a record under its lock. With no `bytes`, it only has to be unchanged.
    pub fn update(&mut self, mirror: &Mirror, key: impl Into<Key>, bytes: Option<Vec<u8>>, then: LockAfter) {
        let key = key.into();
        let (version, lock) = mirror.version_and_lock(&key);
        // A record that has gone must not come back, so this is never a create.
        self.ops.extend(match (bytes, version) {
            (Some(bytes), version) => {
                Some(Op::Set { path: key.path(), bytes, version: version.unwrap_or(0) })
            }
            (None, Some(_)) => Some(Op::Check { path: key.path(), version }),
            (None, None) => None,
        });
        if let Some(dir) = key.lock_dir() {
            self.ops.extend(lock.pass(&dir, mirror.contender(), then == LockAfter::Hold));
        }
    }

    /// Replaces a record whose lock is free, and locks it beyond the end of any session, in the name of `identity`.
    pub fn lock_for_good(
        &mut self,
        mirror: &Mirror,
        key: Key,
        bytes: Vec<u8>,
        (name, identity): (Contender, String),
    ) {
        let path = key.lock_dir().map(|dir| format!("{dir}/{}", name.as_str()));
        self.update(mirror, key, Some(bytes), LockAfter::Unlock);
        self.ops.extend(path.map(|path| Op::Create { path, bytes: identity.into(), mode: Mode::Persistent }));
    }

    /// Ends the lock of whoever holds it.
    pub fn force_unlock(&mut self, mirror: &Mirror, key: &Key) {
        let lock = mirror.lock(key);
        self.ops
            .extend(key.lock_dir().zip(lock.holder()).map(|(dir, name)| Op::delete(format!("{dir}/{name}"))));
    }

    /// Removes a record and its lock, which must be ours or free.
    pub fn remove(&mut self, mirror: &Mirror, key: impl Into<Key>) {
        let key = key.into();
        let (version, lock) = mirror.version_and_lock(&key);
        self.ops.extend(key.lock_dir().into_iter().flat_map(|dir| lock.remove(&dir)));
        self.ops.extend(version.map(|_| Op::Delete { path: key.path(), version }));
    }

    /// Deletes a request of our own, which needs no lock and may be in any state.
    pub fn withdraw(&mut self, key: impl Into<Key>) {
        self.ops.push(Op::delete(key.into().path()));
    }

    /// Fails, with the leader's authority, if there is no such record.
    pub fn require(&mut self, key: impl Into<Key>) {
        self.ops.push(Op::Check { path: key.into().path(), version: None });
    }

    /// Fails if the record is gone, or has been written since the mirror read it, or since it was made if the mirror
    /// has yet to read it. Its lock does not matter.
    pub fn require_unchanged(&mut self, mirror: &Mirror, key: impl Into<Key>) {
        let key = key.into();
        let version = mirror.version_and_lock(&key).0.unwrap_or(0);
        self.ops.push(Op::Check { path: key.path(), version: Some(version) });
    }

    /// Fails if another launcher has passed the same guard, in a transaction that the mirror does not show yet.
    pub fn guard(&mut self, name: Name) {
        self.guards.push(name);
    }
}
