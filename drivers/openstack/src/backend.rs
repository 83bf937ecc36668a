//! One provider at work: hands each launch to its kind of label, and each deletion to the region that its record names.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::future::select;
use slipway_driver::{
    Alert, Backend, BuiltImage, Calls, Checking, Diagnosis, Error, ErrorKind, ExternalKind, ExternalRef,
    Images, Inventory, LaunchSpec, Launching, Location, NodeInfo, Preflight, Progress, ProviderStatus,
    ReadyNode, Result, lock,
};

use crate::attachments::FLOATING_IPS;
use crate::config::{Kind, Provider};
use crate::region::Region;
use crate::session::Session;

/// The names of a cloud and of one of its regions. `None` is the default one.
type RegionKey = (Option<String>, Option<String>);

pub struct Project {
    provider: Arc<Provider>,
    calls: Calls,
    /// Where the provider launches.
    home: Region,
    /// Where it has nodes from an earlier configuration.
    former: Mutex<BTreeMap<RegionKey, Arc<Region>>>,
}

impl Project {
    pub fn new(provider: Arc<Provider>, calls: Calls) -> Self {
        let session = Session::new(provider.cloud.clone(), provider.region.clone(), calls.clone());
        let home = Region::new(provider.clone(), session);
        Self { home, former: Mutex::default(), provider, calls }
    }

    /// Whether nothing in the location differs from the provider's present cloud and region.
    async fn is_home(&self, Location { cloud, region, .. }: &Location) -> bool {
        let agrees =
            |named: &Option<String>, present: Option<&String>| named.is_none() || named.as_ref() == present;
        if agrees(cloud, self.provider.cloud.as_ref()) && agrees(region, self.provider.region.as_ref()) {
            return true;
        }
        let present = self.home.session.cloud().await;
        present.is_ok_and(|it| agrees(cloud, Some(&it.name)) && agrees(region, it.region.as_ref()))
    }

    fn former(&self, Location { cloud, region, .. }: &Location) -> Arc<Region> {
        let cloud = cloud.clone().or_else(|| self.provider.cloud.clone());
        let mut former = lock(&self.former);
        let entry = former.entry((cloud.clone(), region.clone())).or_insert_with(|| {
            let session = Session::new(cloud, region.clone(), self.calls.clone()).or_first_region();
            Arc::new(Region::new(self.provider.clone(), session))
        });
        entry.clone()
    }

    async fn delete_node(&self, resource: &ExternalRef) -> Result<()> {
        let Location { cloud, region, .. } = &resource.location;
        if self.is_home(&resource.location).await {
            let was_there = self.home.delete_node(resource).await?;
            // A record with a cloud and no region is from before the provider named one.
            let may_be_elsewhere = cloud.is_some() && region.is_none() && self.provider.region.is_some();
            if was_there || !may_be_elsewhere {
                return Ok(());
            }
        }
        let outcome = self.former(&resource.location).delete_node(resource).await;
        let [cloud, region] = [cloud, region].map(|name| name.as_deref().unwrap_or("(default)"));
        outcome
            .map(drop)
            .map_err(|error| error.during(format!("the node is in cloud {cloud}, region {region}")))
    }

    async fn attempt(&self, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        let (_, label) = self.provider.label_of(launch)?;
        if launch.adopted && !self.is_home(&launch.location).await {
            tracing::info!("Deleting what was begun before the provider changed its cloud or region");
            self.delete_node(&launch.resource()).await?;
        }
        let info = match &label.kind {
            Kind::Server(_) => {
                let _booking = self.home.servers.cloud().book_floating_ip(launch).await?;
                self.home.servers.launch(launch, progress).await?
            }
            Kind::Capsule(_) => self.home.capsules.launch(launch, progress).await?,
            Kind::Flawed(why) => return Err(Error::new(ErrorKind::Never, why)),
        };
        self.locate(launch, info).await
    }

    /// Adds the cloud and the region, which replace those of an attempt under an earlier configuration.
    async fn locate(&self, launch: &LaunchSpec, info: NodeInfo) -> Result<NodeInfo> {
        let cloud = self.home.session.cloud().await?;
        // Nodepool records only the provider's own `region-name`. But the default of `clouds.yaml` can change.
        let is_needed = self.provider.region.is_some()
            || launch.location.region.is_some()
            || self.home.session.has_several_regions().await?;
        let region = is_needed.then(|| cloud.region.clone().unwrap_or_default());
        Ok(NodeInfo { cloud: Some(cloud.name.clone()), region, ..info })
    }
}

#[async_trait]
impl Backend for Project {
    async fn probe(&self) -> Result<ProviderStatus> {
        let mut status = self.home.probe().await?;
        for (key, label) in self.provider.labels() {
            if let Kind::Flawed(why) = &label.kind {
                status.labels.insert(key.clone(), Err(Error::new(ErrorKind::Never, why)));
            }
            if let Some(pool) = self.provider.pools.get(&key.0).filter(|pool| !pool.zones.is_empty()) {
                status.zones.insert(key, pool.zones.clone());
            }
        }
        Ok(status)
    }

    async fn alert(&self) -> Alert {
        select(self.home.servers.alert(), self.home.capsules.alert()).await.factor_first().0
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
impl Launching for Project {
    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        self.provider.initial_info(launch)
    }

    async fn launch(&self, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        self.attempt(launch, progress).await
    }

    async fn delete(&self, resource: &ExternalRef) -> Result<()> {
        match &resource.kind {
            ExternalKind::Node => self.delete_node(resource).await,
            ExternalKind::Attachment(kind) => self.home.attachments.delete(kind, resource).await,
        }
    }

    async fn list(&self) -> Result<Inventory> {
        self.home.list().await
    }

    async fn sweep(&self) -> Result<Vec<(&'static str, u64)>> {
        let disowned = self.home.disown_kept_volumes().await;
        let mut swept = Vec::new();
        if self.provider.clean_floating_ips {
            swept.push((FLOATING_IPS, self.home.attachments.clean_floating_ips().await?));
        }
        disowned.map(|()| swept)
    }
}

#[async_trait]
impl Checking for Project {
    async fn check(&self, node: &ReadyNode) -> Result<NodeInfo> {
        if !self.is_home(&node.resource.location).await {
            return Ok(NodeInfo::default());
        }
        let label =
            self.provider.pools.get(&node.resource.pool).and_then(|pool| pool.labels.get(&node.label));
        match label.map(|label| &label.kind) {
            Some(Kind::Server(_)) => self.home.servers.check(node).await,
            Some(Kind::Capsule(_)) => self.home.capsules.check(node).await,
            _ => Ok(NodeInfo::default()),
        }
    }

    /// The record does not say whether it is a server or a capsule, so each kind that the provider has is asked.
    async fn is_deleted(&self, resource: &ExternalRef) -> Result<bool> {
        let has_capsules = self.provider.labels().any(|(_, label)| matches!(label.kind, Kind::Capsule(_)));
        let has_servers = self.provider.labels().any(|(_, label)| matches!(label.kind, Kind::Server(_)));
        Ok(self.is_home(&resource.location).await
            && (has_servers || has_capsules)
            && (!has_servers || self.home.servers.is_deleted(resource).await?)
            && (!has_capsules || self.home.capsules.is_deleted(resource).await?))
    }
}

#[async_trait]
impl Images for Project {
    async fn built_images(&self) -> Result<Vec<BuiltImage>> {
        crate::images::built(&self.home.session).await
    }
}

#[async_trait]
impl Preflight for Project {
    async fn diagnose(&self, status: &Result<ProviderStatus>, launches: &[LaunchSpec]) -> Vec<Diagnosis> {
        crate::preflight::run(&self.provider, &self.home.session, status, launches).await
    }
}
