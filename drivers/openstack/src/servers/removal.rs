//! Deletes a node's server, and waits until it is gone.

use slipway_driver::{NodeId, Resource, Result};

use super::Servers;
use super::roster::{News, Trail};
use crate::replies::found;
use crate::session::{Call, Service};

impl Servers {
    /// Takes every server that is tagged with the node, since a record can lag behind its launch. Gives whether
    /// there was any.
    pub async fn delete(&self, Resource { node, external_id, .. }: &Resource) -> Result<bool> {
        let mut leaving = Vec::new();
        if let Some(id) = external_id.as_deref().filter(|id| !id.is_empty()) {
            leaving.extend(self.dismiss(id, node).await?);
        }
        let mut dismissed = Vec::from_iter(external_id.clone());
        let mut was_there = false;
        loop {
            was_there |= !leaving.is_empty();
            let roster = self.roster.next().await?;
            let mut staying = Vec::new();
            for mut trail in leaving {
                if !matches!(trail.news(&roster, &self.session).await?, News::Gone) {
                    staying.push(trail);
                }
            }
            for server in roster.tagged(&self.provider.name, node) {
                if !dismissed.contains(&server.id) {
                    staying.extend(self.dismiss(&server.id, node).await?);
                    dismissed.push(server.id.clone());
                }
            }
            if staying.is_empty() {
                return Ok(was_there);
            }
            leaving = staying;
        }
    }

    /// `None` if the server is gone already. Its floating IPs go first, while its ports still lead to them.
    async fn dismiss(&self, id: &str, node: &NodeId) -> Result<Option<Trail>> {
        self.floating.release(id, node).await?;
        let reply = found(self.session.send(Call::delete(Service::Compute, &["servers", id])).await);
        Ok(reply.map_err(|fault| fault.during(format!("deleting server {id}")))?.map(|_| Trail::leaving(id)))
    }
}
