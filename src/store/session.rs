//! The little of ZooKeeper that Slipway needs.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::BoxStream;

use crate::config;
use crate::time::Time;

pub trait Connector: Send + Sync {
    /// Makes one try at a new session. The error names the real cause.
    fn connect(&self, settings: &config::ZooKeeper) -> BoxFuture<'static, anyhow::Result<Arc<dyn Session>>>;
}

/// One session. Paths are below the chroot.
///
/// Reads and writes are sent when the method is called, not when the future is polled, and take effect in
/// that order. Each operation that writes causes one event, which is ready before any reply that shows the change.
pub trait Session: Send + Sync {
    fn read(&self, reads: Vec<Read>) -> BoxFuture<'static, Result<Vec<Found>, Fault>>;

    /// All of the operations take effect, or none.
    fn write(&self, ops: &[Op]) -> BoxFuture<'static, Result<Vec<Done>, Fault>>;

    /// Reports changes at and below the roots. After [`Event::Reconnected`] it reports only the session's
    /// state, so watch again.
    fn watch(
        &self,
        roots: &'static [&'static str],
    ) -> BoxFuture<'static, Result<BoxStream<'static, Event>, Fault>>;

    fn has_ended(&self) -> bool;

    /// Ends the session, and with it our locks and registrations, once its other users have been dropped.
    fn close(self: Arc<Self>) -> BoxFuture<'static, ()>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Changed(String),
    Disconnected,
    Reconnected,
    /// The last event of a session.
    Expired,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Read {
    Data(String),
    Children(String),
    /// When the znode was made.
    Created(String),
    /// The number that the znode's next sequential child will get.
    NextSequence(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    /// `ours` means that the znode is an ephemeral of this session.
    Data {
        bytes: Vec<u8>,
        version: i32,
        ours: bool,
    },
    Children(Vec<String>),
    /// By the server's clock.
    Created(Time),
    NextSequence(u64),
    Missing,
    Denied,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Persistent,
    Ephemeral,
    PersistentSequential,
    EphemeralSequential,
}

impl Mode {
    pub fn is_ephemeral(self) -> bool {
        matches!(self, Self::Ephemeral | Self::EphemeralSequential)
    }
}

/// A `version` of `None` accepts any.
#[derive(Clone, PartialEq, Eq)]
pub enum Op {
    Check { path: String, version: Option<i32> },
    Create { path: String, bytes: Vec<u8>, mode: Mode },
    Set { path: String, bytes: Vec<u8>, version: i32 },
    Delete { path: String, version: Option<i32> },
}

impl Op {
    pub fn mkdir(path: impl Into<String>) -> Self {
        Self::Create { path: path.into(), bytes: Vec::new(), mode: Mode::Persistent }
    }

    pub fn delete(path: impl Into<String>) -> Self {
        Self::Delete { path: path.into(), version: None }
    }

    pub fn path(&self) -> &str {
        let (Self::Check { path, .. }
        | Self::Create { path, .. }
        | Self::Set { path, .. }
        | Self::Delete { path, .. }) = self;
        path
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Done {
    /// With the sequence number, if one was asked for.
    Created(String),
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// Nothing was changed.
    #[error("{path}: {refusal}")]
    Refused { path: String, refusal: Refusal },
    /// No answer came, so a write may or may not have taken effect.
    #[error("{0}")]
    Lost(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it does not exist")]
    Missing,
    #[error("it exists already")]
    Exists,
    #[error("it has changed")]
    Changed,
    #[error("it has children")]
    NotEmpty,
    #[error("the write is larger than {0} bytes")]
    TooLarge(usize),
    #[error("{0}")]
    Other(String),
}
