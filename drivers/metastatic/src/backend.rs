//! What is left to do for a slot once it has its backing node: the scan of its host keys.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use slipway_driver::{
    Backend, Checking, Connection, Diagnosis, Error, ErrorKind, ExternalRef, Inventory, LaunchSpec,
    Launching, NodeInfo, Preflight, Progress, ProviderStatus, ReadyNode, Result,
};
use slipway_keyscan::{Depth, HostKey, Scanner, Target};

use crate::config::Provider;

/// How long the host of a spare slot has to answer. It has booted long ago, and a job is waiting.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Scans {
    provider: Arc<Provider>,
    scanner: Scanner,
}

impl Scans {
    pub fn new(provider: Arc<Provider>) -> Self {
        Self { provider, scanner: Scanner::default() }
    }

    /// The host's keys, for the slot's record. A pod has no address to scan.
    async fn scan(&self, slot: &NodeInfo, limit: Duration) -> Result<NodeInfo> {
        let (Some(host), Some(Connection::Port(port))) = (&slot.interface_ip, &slot.connection_port) else {
            return Ok(NodeInfo::default());
        };
        let depth = Depth::of(slot.connection_type.as_deref().unwrap_or_default());
        let target = Target { host: host.as_str().into(), port: *port, depth };
        let answer = self.scanner.wait_for(&target, limit).await.map_err(|cause| {
            let step = format!("{host} port {port} has not answered within {} s", limit.as_secs_f64());
            Error::from_cause(ErrorKind::TryAgain, cause).during(step).counted_as("keyscan")
        })?;
        let keys = Vec::from_iter(answer.keys.iter().map(HostKey::to_string));
        Ok(NodeInfo { host_keys: Some(keys).filter(|keys| !keys.is_empty()), ..NodeInfo::default() })
    }
}

#[async_trait]
impl Backend for Scans {
    async fn probe(&self) -> Result<ProviderStatus> {
        Ok(ProviderStatus::default())
    }

    fn launching(&self) -> Option<&dyn Launching> {
        Some(self)
    }

    fn checking(&self) -> Option<&dyn Checking> {
        Some(self)
    }

    fn preflight(&self) -> Option<&dyn Preflight> {
        Some(self)
    }
}

/// A slot has no resource of its own, so there is nothing to delete or to list.
#[async_trait]
impl Launching for Scans {
    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        let (external_id, image_id) = (Some(launch.node.as_str().into()), Some("unused".to_owned()));
        NodeInfo { external_id, image_id, ..NodeInfo::default() }
    }

    async fn launch(&self, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        let slot =
            launch.slot.as_ref().ok_or_else(|| Error::new(ErrorKind::Never, "it has no backing node"))?;
        if !self.provider.scans(&launch.pool, &launch.label) {
            return Ok(NodeInfo::default());
        }
        progress.waiting("its backing node does not answer the key scan");
        self.scan(slot, self.provider.boot_timeout).await
    }

    async fn delete(&self, _: &ExternalRef) -> Result<()> {
        Ok(())
    }

    async fn list(&self) -> Result<Inventory> {
        Ok(Inventory::default())
    }
}

#[async_trait]
impl Checking for Scans {
    async fn check(&self, node: &ReadyNode) -> Result<NodeInfo> {
        if !self.provider.scans(&node.resource.pool, &node.label) {
            return Ok(NodeInfo::default());
        }
        self.scan(&node.info, CHECK_TIMEOUT.min(self.provider.boot_timeout)).await
    }
}

/// There is no login to check. `doctor` itself looks for the pools that offer the backing labels.
#[async_trait]
impl Preflight for Scans {
    async fn diagnose(&self, _: &Result<ProviderStatus>, _: &[LaunchSpec]) -> Vec<Diagnosis> {
        Vec::new()
    }
}
