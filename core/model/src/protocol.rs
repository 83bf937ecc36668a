//! The little of ZooKeeper's protocol that Slipway needs: reads, writes and their results.

use crate::Document;
use crate::records::Record;
use crate::time::Time;

/// One read, with its path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Read {
    /// The znode's content and version.
    Data(String),
    /// The names of the znode's children.
    Children(String),
    /// When the znode was made.
    Created(String),
    /// The number that the znode's next sequential child will get.
    NextSequence(String),
}

/// The answer to a [`Read`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReadResult {
    /// The znode's content.
    Data {
        /// The content.
        bytes: Vec<u8>,
        /// The version, which each write raises.
        version: i32,
        /// The znode is an ephemeral of this session.
        ours: bool,
    },
    /// The names of the children.
    Children(Vec<String>),
    /// When the znode was made, by the server's clock.
    Created(Time),
    /// The number of the next sequential child.
    NextSequence(u64),
    /// There is no such znode.
    Missing,
    /// The znode's ACL forbids the read.
    Denied,
}

impl ReadResult {
    /// The record that was read. `None` if there is none, or it is malformed.
    pub fn parse<T: Record>(&self) -> Option<T> {
        let Self::Data { bytes, .. } = self else { return None };
        T::parse("", Document::new(bytes).ok()?).ok()
    }
}

/// The kind of a new znode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It stays until it is deleted.
    Persistent,
    /// It ends with the session.
    Ephemeral,
    /// It stays, and ZooKeeper appends a number to its name.
    PersistentSequential,
    /// It ends with the session, and ZooKeeper appends a number to its name.
    EphemeralSequential,
}

impl Mode {
    /// Whether the znode ends with the session.
    pub fn is_ephemeral(self) -> bool {
        matches!(self, Self::Ephemeral | Self::EphemeralSequential)
    }
}

/// One operation of a transaction.
#[derive(Clone, PartialEq, Eq)]
pub enum Op {
    /// Fails unless the znode exists.
    Check {
        /// The znode's path.
        path: String,
        /// The version that it must have. `None` accepts any.
        version: Option<i32>,
    },
    /// Makes a znode.
    Create {
        /// The znode's path.
        path: String,
        /// The content.
        bytes: Vec<u8>,
        /// The kind of znode.
        mode: Mode,
    },
    /// Replaces a znode's content.
    Set {
        /// The znode's path.
        path: String,
        /// The new content.
        bytes: Vec<u8>,
        /// The version that it must have.
        version: i32,
    },
    /// Deletes a znode that has no children.
    Delete {
        /// The znode's path.
        path: String,
        /// The version that it must have. `None` accepts any.
        version: Option<i32>,
    },
}

impl Op {
    /// Makes an empty persistent znode.
    pub fn mkdir(path: impl Into<String>) -> Self {
        Self::Create { path: path.into(), bytes: Vec::new(), mode: Mode::Persistent }
    }

    /// Deletes a znode of any version.
    pub fn delete(path: impl Into<String>) -> Self {
        Self::Delete { path: path.into(), version: None }
    }

    /// The path that the operation is about.
    pub fn path(&self) -> &str {
        let (Self::Check { path, .. }
        | Self::Create { path, .. }
        | Self::Set { path, .. }
        | Self::Delete { path, .. }) = self;
        path
    }
}

/// The result of one [`Op`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OpResult {
    /// The new znode's path, with its sequence number if one was asked for.
    Created(String),
    /// Any other operation has succeeded.
    Other,
}

/// Why a read or a transaction has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ZkError {
    /// The transaction was rejected, and nothing was changed.
    #[error("{path}: {rejection}")]
    Rejected {
        /// The path of the first operation that failed.
        path: String,
        /// Why it failed.
        rejection: Rejection,
    },
    /// No answer came, so a write may or may not have taken effect.
    #[error("{0}")]
    Lost(String),
}

/// Why an operation was rejected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    /// The znode, or its parent, does not exist.
    #[error("it does not exist")]
    Missing,
    /// The znode exists already.
    #[error("it exists already")]
    Exists,
    /// The znode has another version.
    #[error("it has changed")]
    Changed,
    /// The znode has children.
    #[error("it has children")]
    NotEmpty,
    /// The transaction is larger than this many bytes, and was not sent.
    #[error("the write is larger than {0} bytes")]
    TooLarge(usize),
    /// Any other reason, in the client's words.
    #[error("{0}")]
    Other(String),
}
