//! One region of one cloud, with what a provider has there.

use std::pin::pin;
use std::sync::Arc;

use futures::future::select;
use slipway_driver::{Error, ErrorKind, Listed, Resource, Result};
use tokio::sync::Notify;

use crate::attachments::{Attachments, Devices, Holders};
use crate::capsule::Capsules;
use crate::config::Provider;
use crate::servers::Servers;
use crate::session::{Service, Session};

pub struct Region {
    provider: Arc<Provider>,
    pub session: Arc<Session>,
    pub servers: Servers,
    pub capsules: Capsules,
    pub attachments: Arc<Attachments>,
}

impl Region {
    /// `changed` is told when a survey would give another result.
    pub fn new(provider: Arc<Provider>, session: Session, changed: Arc<Notify>) -> Self {
        let session = Arc::new(session);
        let attachments = Arc::new(Attachments::new(provider.clone(), session.clone()));
        Self {
            servers: Servers::new(provider.clone(), session.clone(), attachments.clone(), changed),
            capsules: Capsules::new(provider.clone(), session.clone(), attachments.clone()),
            provider,
            session,
            attachments,
        }
    }

    /// Deletes the node's server or capsule, and then what that leaves. Gives whether there was one.
    pub async fn delete_node(&self, resource: &Resource) -> Result<bool> {
        let removed = self.delete_devices(resource).await?;
        // An earlier try, or someone else, may have removed the server or capsule and no more.
        let named = Vec::from_iter(resource.external_id.clone().filter(|id| !id.is_empty()));
        if self.provider.makes_volumes()
            && let Err(error) = self.attachments.release_volumes(resource).await
        {
            tracing::warn!("Left for the sweep: {error}");
        }
        self.attachments.release(removed.as_ref().unwrap_or(&named), resource).await?;
        Ok(removed.is_some())
    }

    async fn delete_devices(&self, resource: &Resource) -> Result<Option<Vec<String>>> {
        // A record does not say which kind its node is, and its label may have changed or gone.
        let as_server =
            async { if self.has_nova().await? { self.servers.delete(resource).await } else { Ok(None) } };
        let (as_server, as_capsule) = (pin!(as_server), pin!(self.capsules.delete(resource)));
        // Once one service has removed the node, trouble with the other does not matter.
        match select(as_server, as_capsule).await.factor_first() {
            (Ok(Some(ids)), _) => Ok(Some(ids)),
            (first, second) => second.await?.map_or(first, |ids| Ok(Some(ids))),
        }
    }

    /// Fails if the region lacks Nova although the provider's nodes cannot do without it.
    pub async fn has_nova(&self) -> Result<bool> {
        let has_nova = self.session.has(Service::Compute).await?;
        if !has_nova && self.provider.has_servers() {
            return Err(Error::new(
                ErrorKind::Unreachable,
                "the catalog has no compute service in this region",
            ));
        }
        Ok(has_nova)
    }

    pub async fn list(&self) -> Result<Vec<Listed>> {
        let servers =
            async { if self.has_nova().await? { self.servers.list().await } else { Ok(Devices::default()) } };
        let (servers, capsules) = tokio::join!(servers, self.capsules.list());
        // The core takes a listing as word that the nodes are accounted for.
        match (&servers, &capsules) {
            (Err(error), _) if self.provider.has_servers() || !self.provider.has_capsules() => {
                return Err(error.clone());
            }
            (_, Err(error)) if !self.provider.has_servers() => return Err(error.clone()),
            _ => {}
        }
        let holders = Holders {
            servers: servers.as_ref().ok(),
            capsules: capsules.as_ref().ok().and_then(Option::as_ref),
        };
        let attachments = self.attachments.list(holders).await;
        let nodes = [servers, capsules.map(Option::unwrap_or_default)].map(|it| it.map(|all| all.listed));
        // One service's trouble must not shield another's leaks.
        let warn = |error: &Error| {
            tracing::warn!("Cannot look for all leaks in provider {}: {error}", self.provider.name);
        };
        Ok(nodes
            .into_iter()
            .chain(attachments)
            .filter_map(|it| it.inspect_err(warn).ok())
            .flatten()
            .collect())
    }
}
