//! Giving a job the best Role that the launcher may grant.

use std::collections::BTreeSet;

use slipway_driver::{Progress, Result};
use tokio::sync::Mutex;

use crate::access::JobRole;
use crate::cluster::Cluster;

/// Remembers, by name, the Roles that the cluster has refused, so that later launches do not ask again.
#[derive(Default)]
pub(crate) struct Roles {
    refused: Mutex<BTreeSet<String>>,
}

impl Roles {
    pub(crate) async fn make(&self, cluster: &Cluster, role: &JobRole, progress: &Progress) -> Result<()> {
        let JobRole { corrected, nodepools } = role;
        if self.refused.lock().await.contains(&corrected.name) {
            return cluster.make(nodepools, progress).await.map(drop);
        }
        match cluster.ensure(corrected, progress).await {
            Err(refusal) if refusal.is_escalation() => {
                cluster.make(nodepools, progress).await?;
                if self.refused.lock().await.insert(corrected.name.clone()) {
                    tracing::warn!("Jobs get Nodepool's narrower Role {}: {refusal}", corrected.name);
                }
                Ok(())
            }
            outcome => outcome.map(drop).map_err(|fault| fault.during(format!("creating {corrected}"))),
        }
    }
}
