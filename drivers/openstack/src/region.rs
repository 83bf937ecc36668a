//! One region of one cloud: its servers, its capsules, and the attachments that both kinds have.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::select;
use slipway_cloud::{Cloud, CloudBackend, Instance, InstanceCache};
use slipway_driver::{Backend, Calls, Error, ErrorKind, ExternalRef, Inventory, ProviderStatus, Result};

use crate::attachments::{Attachments, Devices, Holders};
use crate::config::{Kind, Provider};
use crate::nova::Nova;
use crate::session::{Service, Session};
use crate::zun::{Capsule, Zun};

/// How long a provider without capsule labels waits for Zun.
const GLANCE_AT_ZUN: Duration = Duration::from_secs(5);

pub struct Region {
    provider: Arc<Provider>,
    pub session: Arc<Session>,
    pub servers: CloudBackend<Nova>,
    pub capsules: CloudBackend<Zun>,
    pub attachments: Arc<Attachments>,
}

/// The provider's two clouds on one session, and the attachments that they share.
pub fn clouds(provider: &Arc<Provider>, session: &Arc<Session>) -> (Nova, Zun, Arc<Attachments>) {
    let attachments = Arc::new(Attachments::new(provider.clone(), session.clone()));
    let nova = Nova::new(provider.clone(), session.clone(), attachments.clone());
    (nova, Zun::new(provider.clone(), session.clone(), attachments.clone()), attachments)
}

impl Region {
    pub fn new(provider: Arc<Provider>, session: Session) -> Self {
        let session = Arc::new(session);
        let (nova, zun, attachments) = clouds(&provider, &session);
        Self {
            servers: CloudBackend::new(nova),
            capsules: CloudBackend::new(zun),
            provider,
            session,
            attachments,
        }
    }

    /// Nova's health is the provider's, and Zun's only that of the capsule labels.
    pub async fn probe(&self) -> Result<ProviderStatus> {
        let mut status = ProviderStatus::default();
        // Nova is asked for first, so that a provider without labels also learns of a bad login.
        if self.has_nova().await? && self.provider.has_servers() {
            status = self.servers.probe().await?;
        }
        if self.provider.has_capsules()
            && let Err(error) = self.capsules_if_known().await.and_then(|all| all.ok_or_else(no_zun))
        {
            let labels = self.provider.labels().filter(|(_, label)| matches!(label.kind, Kind::Capsule(_)));
            status.labels.extend(labels.map(|(key, _)| (key, Err(error.clone()))));
        }
        Ok(status)
    }

    /// Deletes the node's server or capsule, and then what that leaves. Returns whether there was one.
    pub async fn delete_node(&self, resource: &ExternalRef) -> Result<bool> {
        let removed = self.delete_devices(resource).await?;
        // An earlier try, or someone else, may have removed the server or capsule and no more.
        let named = Vec::from_iter(resource.text_id().filter(|id| !id.is_empty()).map(str::to_owned));
        if self.provider.makes_volumes()
            && let Err(error) = self.attachments.release_volumes(resource).await
        {
            tracing::warn!("Left for the sweep: {error}");
        }
        self.attachments.release(removed.as_ref().unwrap_or(&named), resource).await?;
        Ok(removed.is_some())
    }

    /// A record does not say which kind its node is, and its label may have changed or gone.
    async fn delete_devices(&self, resource: &ExternalRef) -> Result<Option<Vec<String>>> {
        let as_server = pin!(async {
            if self.has_nova().await? { self.servers.delete_instances(resource).await } else { Ok(None) }
        });
        let as_capsule = pin!(async {
            let Some(all) = self.capsules_if_known().await? else { return Ok(None) };
            let is_named = resource.text_id().is_some_and(|id| all.get(id).is_some());
            let is_there =
                is_named || all.marked(&self.provider.name).any(|(_, mark)| mark.node == resource.node);
            if is_there { self.capsules.delete_instances(resource).await } else { Ok(None) }
        });
        // Once one service has removed the node, trouble with the other does not matter.
        match select(as_server, as_capsule).await.factor_first() {
            (Ok(Some(ids)), _) => Ok(Some(ids)),
            (first, second) => second.await?.map_or(first, |ids| Ok(Some(ids))),
        }
    }

    pub async fn list(&self) -> Result<Inventory> {
        let servers = async {
            if !self.has_nova().await? {
                return Ok(Devices::default());
            }
            Ok(devices(&self.servers, &*self.servers.instances().await?))
        };
        let (servers, capsules): (Result<_>, _) = tokio::join!(servers, self.capsules_if_known());
        let capsules = capsules.map(|all| all.map(|all| devices(&self.capsules, &all)));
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
        Ok(nodes.into_iter().chain(attachments).collect())
    }

    /// Takes the mark off the volumes that an admin has told Nova to keep, in case the admin deletes the server too.
    pub async fn disown_kept_volumes(&self) -> Result<()> {
        let Some(servers) = self.servers.last_instances().await else { return Ok(()) };
        for server in servers.existing().filter(|server| self.servers.is_surely_ours(server)) {
            for volume in server.volumes(false) {
                if self.attachments.was_listed_as_marked(volume).await {
                    self.attachments.disown_volume(volume, &server.id).await?;
                }
            }
        }
        Ok(())
    }

    /// Fails if the region lacks Nova although the provider's nodes cannot do without it.
    async fn has_nova(&self) -> Result<bool> {
        let has_nova = self.session.has(Service::Compute).await?;
        if !has_nova && self.provider.has_servers() {
            return Err(Error::new(ErrorKind::Outage, "the catalog has no compute service in this region"));
        }
        Ok(has_nova)
    }

    /// The project's capsules. `None` if the provider can do without Zun, and that is absent or silent. Capsules can
    /// outlive their label, but a provider that has only servers must not suffer from a broken Zun.
    async fn capsules_if_known(&self) -> Result<Option<Arc<InstanceCache<Capsule>>>> {
        match (self.session.has(Service::Container).await?, self.provider.has_capsules()) {
            (true, true) => self.capsules.instances().await.map(Some),
            (true, false) => {
                Ok(Calls::within(GLANCE_AT_ZUN, self.capsules.instances()).await.and_then(Result::ok))
            }
            (false, true) if !self.provider.has_servers() => Err(no_zun()),
            (false, _) => Ok(None),
        }
    }
}

fn devices<C: Cloud>(backend: &CloudBackend<C>, all: &InstanceCache<C::Instance>) -> Devices {
    Devices { ids: all.existing().map(|it| it.id().to_owned()).collect(), listed: backend.listed(all) }
}

fn no_zun() -> Error {
    Error::new(ErrorKind::Never, "the cloud has no container service (Zun) in this region")
}
