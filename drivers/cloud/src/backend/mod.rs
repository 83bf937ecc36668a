//! The backend that any [`Cloud`] makes.

mod delete;
mod launch;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use slipway_driver::{
    Alert, Backend, Checking, Diagnosis, Error, ErrorKind, ExternalKind, ExternalObject, ExternalRef, Images,
    Inventory, LaunchSpec, Launching, NodeInfo, Preflight, Progress, ProviderStatus, ReadyNode, Result,
    SiteId, Stamp, lock,
};
use slipway_http::reply::one_line;
use slipway_keyscan::Scanner;
use tokio::sync::Notify;

use crate::cache::{InstanceCache, Poll};
use crate::cloud::{Cloud, Instance, State};
use crate::listing::Listing;
use crate::mark::Mark;
use crate::quota::Usage;

pub struct CloudBackend<C: Cloud> {
    cloud: Arc<C>,
    /// The provider's one listing, from which every change of an instance comes.
    instances: Listing<Poll<C>>,
    scanner: Scanner,
    /// The sites for which instances were launched, and so ours. A probe is not told.
    sites: Mutex<BTreeSet<SiteId>>,
    /// Notified when the last probe is out of date.
    changed: Notify,
}

impl<C: Cloud> CloudBackend<C> {
    pub fn new(cloud: C) -> Self {
        let cloud = Arc::new(cloud);
        let (scanner, sites, changed) = Default::default();
        Self { instances: Listing::new(Poll(cloud.clone())), cloud, scanner, sites, changed }
    }

    pub fn cloud(&self) -> &C {
        &self.cloud
    }

    /// The project's instances, from a listing that begins after this call.
    pub async fn instances(&self) -> Result<Arc<InstanceCache<C::Instance>>> {
        self.instances.next().await
    }

    /// The project's instances as last listed, if that worked.
    pub async fn last_instances(&self) -> Option<Arc<InstanceCache<C::Instance>>> {
        self.instances.last().await
    }

    /// The instances that carry the provider's name. A cloud does not say since when one is being deleted, so each such
    /// counts as stuck: its record outlasts a deletion that works.
    pub fn listed(&self, cache: &InstanceCache<C::Instance>) -> Vec<ExternalObject> {
        let object = |(instance, mark): (&Arc<C::Instance>, Mark)| ExternalObject {
            stuck: instance.state().is_leaving().then(|| delete::stuck::<C>(instance.id(), None)),
            ..mark.listed(instance.id(), ExternalKind::Node)
        };
        cache.marked(self.cloud.provider()).map(object).collect()
    }

    /// Whether the instance is this provider's and this site's. Until the first launch, any site counts as this one.
    pub fn is_ours(&self, instance: &C::Instance) -> bool {
        let Some(mark) = Mark::in_tags(instance.tags(), self.cloud.provider()) else { return false };
        let sites = lock(&self.sites);
        sites.is_empty() || mark.stamp.is_none_or(|stamp| sites.contains(&stamp.site))
    }

    /// Whether the instance that a record names is that record's. A name alone proves nothing.
    fn is_claimed(&self, instance: &C::Instance, resource: &ExternalRef) -> bool {
        let mark = || Mark::in_tags(instance.tags(), self.cloud.provider());
        resource.claim.covers(Stamp::read(|key| instance.tags().get(key).map(String::as_str)).as_ref())
            && (!C::IDS_ARE_NAMES || mark().is_some_and(|mark| mark.node == resource.node))
    }

    /// Whether the instance may be changed: unlike [`Self::is_ours`], this does not guess before the first launch.
    pub fn is_surely_ours(&self, instance: &C::Instance) -> bool {
        let mark = Mark::in_tags(instance.tags(), self.cloud.provider());
        mark.is_some_and(|mark| mark.stamp.is_none_or(|stamp| lock(&self.sites).contains(&stamp.site)))
    }
}

#[async_trait]
impl<C: Cloud> Backend for CloudBackend<C> {
    async fn probe(&self) -> Result<ProviderStatus> {
        let (catalog, quota) = (self.cloud.catalog().await?, self.cloud.quota().await?);
        let cache = self.instances().await?;
        let usage = cache
            .existing()
            .map(|it| Usage { cost: self.cloud.cost(it), instances: vec![it.id().to_owned()] });
        let limits = quota.less_others(usage, |id| cache.get(id).is_some_and(|it| self.is_ours(it)));
        Ok(ProviderStatus {
            limits,
            labels: catalog.costs,
            zones: catalog.zones,
            ..ProviderStatus::default()
        })
    }

    async fn alert(&self) -> Alert {
        self.changed.notified().await;
        Alert::Changed
    }

    fn launching(&self) -> Option<&dyn Launching> {
        Some(self)
    }

    fn checking(&self) -> Option<&dyn Checking> {
        Some(self)
    }

    fn images(&self) -> Option<&dyn Images> {
        self.cloud.images()
    }

    fn preflight(&self) -> Option<&dyn Preflight> {
        Some(self)
    }
}

/// Only the cloud's own checks. [`crate::Places`] reports the probe.
#[async_trait]
impl<C: Cloud> Preflight for CloudBackend<C> {
    async fn diagnose(&self, _: &Result<ProviderStatus>, _: &[LaunchSpec]) -> Vec<Diagnosis> {
        self.cloud.diagnose().await
    }
}

#[async_trait]
impl<C: Cloud> Checking for CloudBackend<C> {
    /// Goes by the last listing, and asks only about an instance that it does not show as running. A cloud that does
    /// not answer says nothing against the node, unless it may have reclaimed that.
    async fn check(&self, node: &ReadyNode) -> Result<NodeInfo> {
        let Some(id) = C::instance_id(&node.resource) else { return Ok(NodeInfo::default()) };
        let found = if self.cloud.may_be_reclaimed(node) {
            self.cloud.get(id).await?.map(Arc::new)
        } else {
            let Some(cache) = self.last_instances().await else { return Ok(NodeInfo::default()) };
            match cache.get(id).filter(|it| it.state() == State::Running) {
                Some(listed) => Some(listed.clone()),
                None => match self.cloud.get(id).await {
                    Ok(found) => found.map(Arc::new),
                    Err(_) => return Ok(NodeInfo::default()),
                },
            }
        };
        let found = found.filter(|it| !C::IDS_ARE_NAMES || self.is_claimed(it, &node.resource));
        let how = match found.as_ref().map_or(State::Deleted, |it| it.state()) {
            State::Running => match found.and_then(|it| it.change_since(&node.info)) {
                Some(change) => change,
                None => return Ok(NodeInfo::default()),
            },
            State::Starting(lack) => lack,
            State::Failed(reason) => {
                format!("has failed: {}", reason.as_deref().unwrap_or("no reason is given"))
            }
            State::Deleting | State::SoftDeleted | State::Deleted => found
                .and_then(|it| it.why_ended())
                .map_or("has been deleted".to_owned(), |why| format!("has ended: {why}")),
        };
        Err(Error::new(ErrorKind::Gone, one_line(&format!("{} {id} {how}", C::NOUN))))
    }

    async fn is_deleted(&self, resource: &ExternalRef) -> Result<bool> {
        let Some(id) = C::instance_id(resource) else { return Ok(false) };
        Ok(self.cloud.get(id).await?.is_none_or(|instance| instance.state().is_leaving()))
    }
}

#[async_trait]
impl<C: Cloud> Launching for CloudBackend<C> {
    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        self.cloud.initial_info(launch)
    }

    async fn launch(&self, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        lock(&self.sites).insert(launch.claim.stamp.site.clone());
        let result = self.attempt(launch, progress).await.map_err(|error| self.cloud.classify(error));
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::NoRoom) {
            self.changed.notify_one();
        }
        result
    }

    async fn delete(&self, resource: &ExternalRef) -> Result<()> {
        match resource.kind {
            ExternalKind::Node => self.delete_instances(resource).await.map(drop),
            ExternalKind::Attachment(_) => self.cloud.destroy_leftover(resource).await,
        }
    }

    async fn list(&self) -> Result<Inventory> {
        let instances = self.listed(&*self.instances().await?);
        Ok([Ok(instances), self.cloud.leftovers().await].into_iter().collect())
    }
}
