//! Deletes a node's server, and waits until it is gone.

use std::time::Duration;

use serde_json::json;
use slipway_driver::{Calls, Resource, Result, Stamp};

use super::Servers;
use super::roster::{News, Trail};
use super::server::Server;
use crate::replies::found;
use crate::session::{Call, Service};

/// For how long a deletion waits for Cinder to take a mark, which the launch has normally stored already.
const MARKING_WITHIN: Duration = Duration::from_secs(10);

struct Leaving {
    trail: Trail,
    is_forced: bool,
}

impl Servers {
    /// Takes the server that the record names and those that are marked with its node, since a record can lag
    /// behind its launch. Gives their ids, or `None` if Nova knows nothing of the node.
    pub async fn delete(&self, resource: &Resource) -> Result<Option<Vec<String>>> {
        let (mut leaving, mut dismissed, mut is_known) = (Vec::new(), Vec::new(), false);
        if let Some(id) = resource.external_id.as_deref().filter(|id| !id.is_empty())
            && let News::Seen(server) = Trail::leaving(id).ask(&self.session).await?
        {
            is_known = true;
            let stamp = Stamp::read(|key| server.metadata.get(key).map(String::as_str));
            if resource.claim.covers(stamp.as_ref()) {
                leaving.push(self.dismiss(&server).await?);
                dismissed.push(server.id.clone());
            } else {
                tracing::warn!("Server {id} is left alone: it lacks the stamp of node {}", resource.node);
            }
        }
        loop {
            let roster = self.roster.next().await?;
            let mut staying = Vec::new();
            for mut server in leaving {
                if !self.has_left(server.trail.news(&roster, &self.session).await?, &mut server).await? {
                    staying.push(server);
                }
            }
            for (server, mark) in roster.marked(&self.provider.name) {
                if mark.goes_with(resource, &server.id) && !dismissed.contains(&server.id) {
                    staying.push(self.dismiss(server).await?);
                    dismissed.push(server.id.clone());
                }
            }
            if staying.is_empty() {
                return Ok((is_known || !dismissed.is_empty()).then_some(dismissed));
            }
            leaving = staying;
        }
    }

    async fn dismiss(&self, server: &Server) -> Result<Leaving> {
        let id = &server.id;
        if let Some(mark) = server.mark(&self.provider.name) {
            Calls::within(MARKING_WITHIN, self.attachments.mark_volumes(server.volumes(true), id, &mark))
                .await;
            for volume in server.volumes(false) {
                self.attachments.disown_volume(volume, id).await?;
            }
        }
        if !server.is_soft_deleted() {
            tracing::info!("Deleting server {id}");
            let reply = found(self.session.send(Call::delete(Service::Compute, &["servers", id])).await);
            reply.map_err(|fault| fault.during(format!("deleting server {id}")))?;
        }
        Ok(Leaving { trail: Trail::leaving(id), is_forced: false })
    }

    /// A cloud with soft delete keeps a server's ports and volumes for days, so there the deletion is forced.
    async fn has_left(&self, news: News, leaving: &mut Leaving) -> Result<bool> {
        let id = match &news {
            News::Seen(server) if server.is_soft_deleted() && !leaving.is_forced => &server.id,
            news => return Ok(matches!(news, News::Gone)),
        };
        leaving.is_forced = true;
        tracing::info!("Forcing the deletion of server {id}, which Nova has only soft-deleted");
        let call = Call::post(Service::Compute, &["servers", id, "action"], json!({"forceDelete": null}));
        match found(self.session.send(call).await) {
            Ok(reply) => Ok(reply.is_none()),
            Err(fault) if fault.code() == Some(403) => {
                tracing::warn!("Server {id} keeps its volumes until Nova reclaims it: {fault}");
                Ok(true)
            }
            Err(fault) => Err(fault.during(format!("forcing the deletion of server {id}"))),
        }
    }
}
