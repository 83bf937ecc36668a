//! All that a dry run has of the outside world. The fields are private to this module, so the rest cannot reach a
//! session or a backend that could write.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use futures::stream::BoxStream;
use slipway_driver::{Backend, Inventory, ProviderStatus, Result};
use slipway_model::{Op, OpResult, Read, ReadResult, Rejection, ZkError, config};
use slipway_zookeeper::{Connector, Event, Session};

use crate::calls::bounded;
use crate::setup::BackendConfig;

/// Makes sessions that refuse every write, without sending it.
pub struct ReadOnlyConnector(Arc<dyn Connector>);

impl ReadOnlyConnector {
    /// `connector` must create no chroot.
    pub fn new(connector: Arc<dyn Connector>) -> Self {
        Self(connector)
    }
}

impl Connector for ReadOnlyConnector {
    fn connect(&self, settings: &config::ZooKeeper) -> BoxFuture<'static, anyhow::Result<Arc<dyn Session>>> {
        self.0
            .connect(settings)
            .map(|session| Ok(Arc::new(ReadOnlySession(session?)) as Arc<dyn Session>))
            .boxed()
    }
}

struct ReadOnlySession(Arc<dyn Session>);

impl Session for ReadOnlySession {
    fn read(&self, reads: Vec<Read>) -> BoxFuture<'static, Result<Vec<ReadResult>, ZkError>> {
        self.0.read(reads)
    }

    fn write(&self, ops: &[Op]) -> BoxFuture<'static, Result<Vec<OpResult>, ZkError>> {
        let path = ops.first().map(|op| op.path().to_owned()).unwrap_or_default();
        ready(Err(ZkError::Rejected { path, rejection: Rejection::Other("this is a dry run".into()) }))
            .boxed()
    }

    fn watch(
        &self,
        roots: &'static [&'static str],
    ) -> BoxFuture<'static, Result<BoxStream<'static, Event>, ZkError>> {
        self.0.watch(roots)
    }

    fn has_ended(&self) -> bool {
        self.0.has_ended()
    }

    fn close(self: Arc<Self>) -> BoxFuture<'static, ()> {
        self.0.clone().close()
    }
}

/// The two calls of the driver contract that change nothing.
pub struct ReadOnlyBackend(Arc<dyn Backend>);

impl ReadOnlyBackend {
    pub fn new(config: &BackendConfig) -> Self {
        Self(config.backend())
    }

    pub async fn probe(&self) -> Result<ProviderStatus> {
        bounded(self.0.probe()).await
    }

    pub async fn list(&self) -> Result<Inventory> {
        bounded(self.0.list()).await
    }
}
