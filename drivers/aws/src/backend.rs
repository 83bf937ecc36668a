//! One provider at work: launches in its region, and deletes in the region that a record names.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use slipway_cloud::CloudBackend;
use slipway_driver::{
    Alert, Artifact, Backend, BuiltImage, Calls, Checking, Diagnosis, Error, ErrorKind, ExternalKind,
    ExternalRef, Images, Inventory, LaunchSpec, Launching, Location, NodeInfo, Preflight, Progress,
    ProviderStatus, ReadyNode, Result, lock,
};

use crate::config::{Provider, is_region};
use crate::ec2::{Ec2, hosts};
use crate::{artifacts, preflight};

type Region = Arc<CloudBackend<Ec2>>;

pub struct Account {
    provider: Arc<Provider>,
    calls: Calls,
    home: Region,
    /// Where it has nodes from an earlier configuration.
    former: Mutex<BTreeMap<String, Region>>,
}

impl Account {
    pub fn new(provider: Arc<Provider>, calls: Calls) -> Self {
        let home = Arc::new(CloudBackend::new(Ec2::new(provider.clone(), &provider.region, calls.clone())));
        Self { provider, calls, home, former: Mutex::default() }
    }

    fn region(&self, location: &Location) -> Result<Region> {
        match location.region.as_ref().filter(|name| **name != self.provider.region) {
            None => Ok(self.home.clone()),
            Some(name) if is_region(name) => {
                let new =
                    || Arc::new(CloudBackend::new(Ec2::new(self.provider.clone(), name, self.calls.clone())));
                Ok(lock(&self.former).entry(name.clone()).or_insert_with(new).clone())
            }
            Some(name) => Err(Error::new(
                ErrorKind::Never,
                format!("its record names {name:?}, which is no region of AWS"),
            )),
        }
    }

    async fn delete_node(&self, resource: &ExternalRef) -> Result<()> {
        let region = self.region(&resource.location)?;
        region.delete_instances(resource).await?;
        if region.cloud().has_hosts()
            || resource.external_id.as_ref().is_some_and(|id| id.0["host"].is_string())
        {
            hosts::release(&region.cloud().api, &self.provider.name, resource).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Backend for Account {
    async fn probe(&self) -> Result<ProviderStatus> {
        self.home.probe().await
    }

    async fn alert(&self) -> Alert {
        self.home.alert().await
    }

    fn launching(&self) -> Option<&dyn Launching> {
        Some(self)
    }

    fn checking(&self) -> Option<&dyn Checking> {
        Some(self)
    }

    fn images(&self) -> Option<&dyn Images> {
        Some(self)
    }

    fn preflight(&self) -> Option<&dyn Preflight> {
        Some(self)
    }
}

#[async_trait]
impl Launching for Account {
    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        self.provider.initial_info(launch)
    }

    async fn launch(&self, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        if launch.adopted && !Arc::ptr_eq(&self.region(&launch.location)?, &self.home) {
            tracing::info!("Deleting what was begun before the provider changed its region");
            self.delete_node(&launch.resource()).await?;
        }
        self.home.launch(launch, progress).await
    }

    async fn delete(&self, resource: &ExternalRef) -> Result<()> {
        match &resource.kind {
            ExternalKind::Node => self.delete_node(resource).await,
            ExternalKind::Attachment(kind) if artifacts::is_artifact(kind) => {
                artifacts::delete(
                    &self.home.cloud().api,
                    &self.provider,
                    kind,
                    resource.text_id().unwrap_or_default(),
                )
                .await
            }
            ExternalKind::Attachment(_) => self.home.delete(resource).await,
        }
    }

    async fn list(&self) -> Result<Inventory> {
        self.home.list().await
    }
}

#[async_trait]
impl Checking for Account {
    async fn check(&self, node: &ReadyNode) -> Result<NodeInfo> {
        self.region(&node.resource.location)?.check(node).await
    }

    async fn is_deleted(&self, resource: &ExternalRef) -> Result<bool> {
        self.region(&resource.location)?.is_deleted(resource).await
    }
}

#[async_trait]
impl Images for Account {
    async fn built_images(&self) -> Result<Vec<BuiltImage>> {
        artifacts::images(&self.home.cloud().api, &self.provider).await
    }

    async fn artifacts(&self) -> Result<Vec<Artifact>> {
        artifacts::list(&self.home.cloud().api, &self.provider).await
    }
}

#[async_trait]
impl Preflight for Account {
    async fn diagnose(&self, status: &Result<ProviderStatus>, launches: &[LaunchSpec]) -> Vec<Diagnosis> {
        preflight::run(&self.provider, self.home.cloud(), status, launches).await
    }
}
