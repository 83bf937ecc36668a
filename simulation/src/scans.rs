//! The backend of slots on backing nodes. All that it does is to scan their hosts, which fails now and then in a storm.

use std::sync::Arc;

use async_trait::async_trait;
use slipway_driver::{
    Backend, Calls, Error, ErrorKind, ExternalRef, Inventory, LaunchSpec, Launching, NodeInfo, Part,
    Progress, ProviderStatus, Result, Settings,
};

use crate::stage::Stage;

pub struct SimulatedScans(pub Stage);

impl std::fmt::Debug for SimulatedScans {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SimulatedScans")
    }
}

impl Settings for SimulatedScans {
    fn backend(self: Arc<Self>, _: Calls) -> Arc<dyn Backend> {
        self
    }

    fn preview(&self, _: &LaunchSpec) -> Result<Vec<Part>> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl Backend for SimulatedScans {
    async fn probe(&self) -> Result<ProviderStatus> {
        Ok(ProviderStatus::default())
    }

    fn launching(&self) -> Option<&dyn Launching> {
        Some(self)
    }
}

#[async_trait]
impl Launching for SimulatedScans {
    fn initial_info(&self, _: &LaunchSpec) -> NodeInfo {
        NodeInfo::default()
    }

    async fn launch(&self, launch: &LaunchSpec, _: &Progress) -> Result<NodeInfo> {
        self.0.pause(0..=2000).await;
        let mut state = self.0.lock();
        if launch.slot.is_none() {
            state.broke(1, format!("node {} was launched without a backing node", launch.node));
        }
        if !state.mishap(15) {
            return Ok(NodeInfo::default());
        }
        state.note("failed scans", &launch.node);
        state.doomed.insert(launch.node.to_string());
        Err(Error::new(ErrorKind::TryAgain, "its host does not answer"))
    }

    async fn delete(&self, _: &ExternalRef) -> Result<()> {
        Ok(())
    }

    async fn list(&self) -> Result<Inventory> {
        Ok(Inventory::default())
    }
}
