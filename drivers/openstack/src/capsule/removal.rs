//! Deletes a node's capsule with its port, and waits until it is gone.

use std::time::Duration;

use futures::future::try_join_all;
use slipway_driver::{Calls, NodeId, Resource, Result};

use super::Capsules;
use super::zun::{Capsule, versioned};
use crate::ports;
use crate::replies::found;
use crate::session::{Call, Service};

/// Zun forgets a capsule that is deleted too early, and then goes on to make its port.
const CREATION_ENDS_WITHIN: Duration = Duration::from_secs(30);

impl Capsules {
    /// Takes every capsule that is labelled with the node. Gives whether there was any.
    pub async fn delete(&self, resource: &Resource) -> Result<bool> {
        let own = self.own_if_any().await?;
        let capsules =
            Vec::from_iter(own.iter().filter(|(it, _)| it.node == resource.node).map(|(_, it)| it));
        try_join_all(capsules.iter().map(|capsule| self.remove(capsule, &resource.node))).await?;
        // An earlier try, or someone else, may have removed the capsule and no more.
        if let Some(id) =
            resource.external_id.as_deref().filter(|_| capsules.is_empty() && self.are_configured())
        {
            self.floating.release(id, &resource.node).await?;
            self.remove_ports(id).await?;
        }
        Ok(!capsules.is_empty())
    }

    async fn remove(&self, capsule: &Capsule, node: &NodeId) -> Result<()> {
        let id = &capsule.uuid;
        let is_unsettled = |it: &Capsule| it.uuid == *id && it.status == "Creating" && !it.has_address();
        if is_unsettled(capsule) {
            let settled =
                async { while self.all.next().await.is_ok_and(|all| all.iter().any(is_unsettled)) {} };
            Calls::within(CREATION_ENDS_WITHIN, settled).await;
        }
        self.floating.release(id, node).await?;
        let exists = async |call: fn(Service, &[&str]) -> Call| {
            let reply =
                found(self.session.send(versioned(call(Service::Container, &["capsules", id]))).await);
            reply.map(|body| body.is_some()).map_err(|fault| fault.during(format!("deleting capsule {id}")))
        };
        if exists(Call::delete).await? {
            // Nothing shows that a deletion is under way. The capsule itself is asked only to confirm its end.
            while self.all.next().await?.iter().any(|it| it.uuid == *id) || exists(Call::get).await? {}
        }
        self.remove_ports(id).await
    }

    /// Zun leaves the port of a capsule that failed.
    async fn remove_ports(&self, id: &str) -> Result<()> {
        if self.session.has(Service::Network).await? {
            for port in ports::of_device(&self.session, id).await?.iter().filter(|port| port.is_zuns()) {
                ports::delete(&self.session, "ports", &port.id).await?;
            }
        }
        Ok(())
    }
}
