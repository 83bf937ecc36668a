//! The calls that delete a server.

use std::time::Duration;

use serde_json::json;
use slipway_cloud::mark::Mark;
use slipway_cloud::{Instance, State};
use slipway_driver::{Calls, Result};

use super::server::Server;
use crate::attachments::Attachments;
use crate::config::Provider;
use crate::replies::found;
use crate::session::{Call, Service, Session};

/// How long a deletion waits for Cinder to take a mark, which the launch has normally stored already.
const MARKING_TIMEOUT: Duration = Duration::from_secs(10);

/// Brings the marks of the server's volumes up to date first, since afterwards nothing tells which they were.
pub async fn delete(
    server: &Server,
    provider: &Provider,
    session: &Session,
    attachments: &Attachments,
) -> Result<()> {
    let id = &server.id;
    if let Some(mark) = Mark::in_tags(&server.metadata, &provider.name) {
        Calls::within(MARKING_TIMEOUT, attachments.mark_volumes(server.volumes(true), id, &mark)).await;
        for volume in server.volumes(false) {
            attachments.disown_volume(volume, id).await?;
        }
    }
    if server.state() != State::SoftDeleted {
        found(session.send(Call::delete(Service::Compute, &["servers", id])).await)?;
    }
    Ok(())
}

/// A cloud with soft delete keeps a server's ports and volumes for days. Returns whether a deletion is under way.
pub async fn force_delete(id: &str, session: &Session) -> Result<bool> {
    tracing::info!("Forcing the deletion of server {id}, which Nova has only soft-deleted");
    let call = Call::post(Service::Compute, &["servers", id, "action"], json!({"forceDelete": null}));
    match found(session.send(call).await) {
        Ok(reply) => Ok(reply.is_some()),
        Err(fault) if fault.code() == Some(403) => {
            tracing::warn!("Server {id} keeps its volumes until Nova reclaims it: {fault}");
            Ok(false)
        }
        Err(fault) => Err(fault.during(format!("forcing the deletion of server {id}"))),
    }
}
