//! Locks that exclude kazoo's, taken inside the transaction that needs them.
//!
//! kazoo adds a numbered child to the lock's directory, and holds the lock when no child has a lower number.
//! Slipway only ever takes a lock that nobody wants, and proves that by deleting the directory and making it
//! again: ZooKeeper refuses to delete a directory that has a child. In the new directory our contender is
//! number 0, and all later ones queue behind it. So locking needs no round trip of its own.

use std::sync::Arc;

use super::protocol::{Mode, Op};

/// The name of this session's child in every lock that it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contender(Arc<str>);

impl Contender {
    /// The name for a new session.
    pub fn new(session: uuid::Uuid) -> Self {
        Self(format!("{}__lock__0000000000", session.simple()).into())
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The contenders for one record's lock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lock {
    /// The directory's children. `None` if there is no directory.
    contenders: Option<Vec<String>>,
    ours: bool,
}

impl Lock {
    /// A lock whose directory has these children. `None` stands for no directory.
    pub fn new(contenders: Option<Vec<String>>, us: &Contender) -> Self {
        let ours = contenders.iter().flatten().any(|name| name == us.as_str());
        Self { contenders, ours }
    }

    /// Whether this session holds the lock.
    pub fn is_ours(&self) -> bool {
        self.ours
    }

    /// Whether a contender of this name holds or wants the lock.
    pub fn has(&self, contender: &str) -> bool {
        self.contenders().iter().any(|name| name == contender)
    }

    /// Whether nobody holds or wants the lock.
    pub fn is_free(&self) -> bool {
        self.contenders().is_empty()
    }

    /// Whether another session holds the lock.
    pub fn is_theirs(&self) -> bool {
        !self.ours && !self.is_free()
    }

    /// Whether the lock's directory exists, even if it is empty.
    pub fn has_directory(&self) -> bool {
        self.contenders.is_some()
    }

    pub(super) fn contenders(&self) -> &[String] {
        self.contenders.as_deref().unwrap_or_default()
    }

    /// The name of the contender that holds the lock.
    pub(super) fn holder(&self) -> Option<&String> {
        self.contenders().iter().min_by_key(|name| name.rsplit('_').next())
    }

    /// Operations that succeed only if the lock is ours or free, and leave it held or not.
    pub(super) fn pass(&self, dir: &str, us: &Contender, hold: bool) -> Vec<Op> {
        let path = format!("{dir}/{}", us.as_str());
        if self.ours {
            return vec![if hold { Op::Check { path, version: None } } else { Op::delete(path) }];
        }
        let mut ops = Vec::from_iter(self.has_directory().then(|| Op::delete(dir)));
        ops.push(Op::mkdir(dir));
        ops.extend(hold.then(|| Op::Create { path, bytes: Vec::new(), mode: Mode::Ephemeral }));
        ops
    }

    /// Operations that succeed only if the lock is ours or free, and leave no directory.
    pub(super) fn remove(&self, dir: &str) -> Vec<Op> {
        // Contenders that queue behind us wait for something that is about to be gone.
        let contenders = if self.ours { self.contenders() } else { &[] };
        let mut ops: Vec<_> = contenders.iter().map(|name| Op::delete(format!("{dir}/{name}"))).collect();
        ops.extend(self.has_directory().then(|| Op::delete(dir)));
        ops
    }
}
