//! A session with ZooKeeper, real or simulated.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use slipway_model::{Op, OpResult, Read, ReadResult, ZkError, config};

pub trait Connector: Send + Sync {
    /// Makes one try at a new session. The error names the real cause.
    fn connect(&self, settings: &config::ZooKeeper) -> BoxFuture<'static, anyhow::Result<Arc<dyn Session>>>;
}

/// One session. Paths are below the chroot.
///
/// Reads and writes are sent when the method is called, not when the future is polled, and take effect in
/// that order. Each operation that writes causes one event, which is ready before any reply that shows the change.
pub trait Session: Send + Sync {
    fn read(&self, reads: Vec<Read>) -> BoxFuture<'static, Result<Vec<ReadResult>, ZkError>>;

    /// All of the operations take effect, or none.
    fn write(&self, ops: &[Op]) -> BoxFuture<'static, Result<Vec<OpResult>, ZkError>>;

    /// Reports changes at and below the roots. After [`Event::Reconnected`] it reports only the session's
    /// state, so watch again.
    fn watch(
        &self,
        roots: &'static [&'static str],
    ) -> BoxFuture<'static, Result<BoxStream<'static, Event>, ZkError>>;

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
