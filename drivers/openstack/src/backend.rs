//! One provider at work: what is the same for every kind of label.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use slipway_driver::{
    Alert, Backend, BuiltImage, Calls, Details, Diagnosis, Error, ErrorKind, Listed, Location, Order,
    Progress, Resource, ResourceKind, Result, Survey, lock,
};
use slipway_keyscan::Scanner;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::access::Access;
use crate::attachments::FLOATING_IPS;
use crate::config::{Kind, Label, Provider};
use crate::refusals::Refusals;
use crate::region::Region;
use crate::session::{Session, is_quota};

/// The names of a cloud and of one of its regions. `None` is the default one.
type RegionKey = (Option<String>, Option<String>);

pub struct Project {
    provider: Arc<Provider>,
    calls: Calls,
    /// Where the provider launches.
    home: Region,
    /// Where it has nodes from an earlier configuration.
    former: Mutex<BTreeMap<RegionKey, Arc<Region>>>,
    scanner: Scanner,
    refusals: Refusals,
    /// The last survey is out of date.
    changed: Arc<Notify>,
}

impl Project {
    pub fn new(provider: Arc<Provider>, calls: Calls) -> Self {
        let session = Session::new(provider.cloud.clone(), provider.region.clone(), calls.clone());
        let changed = Arc::<Notify>::default();
        Self {
            home: Region::new(provider.clone(), session, changed.clone()),
            former: Mutex::default(),
            scanner: Scanner::default(),
            refusals: Refusals::default(),
            provider,
            calls,
            changed,
        }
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
            Arc::new(Region::new(self.provider.clone(), session, Arc::default()))
        });
        entry.clone()
    }

    async fn delete_node(&self, resource: &Resource) -> Result<()> {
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

    async fn attempt(&self, order: &Order, progress: &Progress) -> Result<Details> {
        let (pool, label) = self.provider.ordered(order)?;
        if order.adopted && !self.is_home(&order.location).await {
            tracing::info!("Deleting what was begun before the provider changed its cloud or region");
            let Order { node, pool, claim, location, .. } = order.clone();
            self.delete_node(&Resource { node, pool, claim, location, ..Resource::default() }).await?;
        }
        let Region { servers, capsules, .. } = &self.home;
        match &label.kind {
            Kind::Server(server) => {
                progress.waiting("Nova has not accepted the server yet");
                let (find, make) = (servers.find(order), servers.ask_for(order, pool, server));
                let id = find_or_make(order, progress, find, make).await?;
                let ready = async {
                    let details = servers.start(&id, order, pool, progress).await?;
                    self.finish(label, &server.image.access, details, progress).await
                };
                let result = ready.await;
                if result.is_err() && server.console_log {
                    servers.log_console(&id).await;
                }
                result.map_err(|error| error.during(format!("server {id}")))
            }
            Kind::Capsule(capsule) => {
                progress.waiting("Zun has not accepted the capsule yet");
                let (find, make) = (capsules.find(order), capsules.ask_for(order, pool, capsule));
                let id = find_or_make(order, progress, find, make).await?;
                let ready = async {
                    let details = capsules.start(&id, order, pool, progress).await?;
                    self.finish(label, &capsule.access, details, progress).await
                };
                ready.await.map_err(|error| error.during(format!("capsule {id}")))
            }
            Kind::Flawed(why) => Err(Error::new(ErrorKind::Never, why)),
        }
    }

    /// Completes the record of a node that runs and has its addresses.
    async fn finish(
        &self,
        label: &Label,
        access: &Access,
        details: Details,
        progress: &Progress,
    ) -> Result<Details> {
        let host_keys = match details.interface_ip.as_deref().filter(|_| label.host_key_checking) {
            Some(host) => access.scan(&self.scanner, host, self.provider.boot_timeout, progress).await?,
            None => Vec::new(),
        };
        Ok(Details { host_keys: Some(host_keys), ..details })
    }

    /// Adds the cloud and the region, which replace those of an attempt under an earlier configuration.
    async fn locate(&self, order: &Order, details: Details) -> Result<Details> {
        let cloud = self.home.session.cloud().await?;
        // Nodepool records only the provider's own `region-name`. But the default of `clouds.yaml` can change.
        let is_needed = self.provider.region.is_some()
            || order.location.region.is_some()
            || self.home.session.has_several_regions().await?;
        let region = is_needed.then(|| cloud.region.clone().unwrap_or_default());
        Ok(Details { cloud: Some(cloud.name.clone()), region, ..details })
    }
}

/// Gives the id of the order's resource. Only an adopted launch can have one already, and is worth a listing.
async fn find_or_make(
    order: &Order,
    progress: &Progress,
    find: impl Future<Output = Result<Option<String>>>,
    make: impl Future<Output = Result<String>>,
) -> Result<String> {
    let begun = if order.adopted { find.await? } else { None };
    let id = match begun {
        Some(id) => id,
        None => make.await?,
    };
    progress.created(&id);
    Ok(id)
}

#[async_trait]
impl Backend for Project {
    async fn survey(&self) -> Result<Survey> {
        let mut survey = Survey::default();
        // Asked first, so that a provider without labels also learns of a bad login.
        if self.home.has_nova().await? && self.provider.has_servers() {
            survey = self.home.servers.survey().await?;
        }
        self.home.capsules.survey(&mut survey).await?;
        for (key, label) in self.provider.labels() {
            if let Kind::Flawed(why) = &label.kind {
                survey.labels.insert(key, Err(Error::new(ErrorKind::Never, why)));
            }
        }
        for (name, pool) in self.provider.pools.iter().filter(|(_, pool)| !pool.zones.is_empty()) {
            survey.zones.insert(name.clone(), pool.zones.clone());
        }
        Ok(survey)
    }

    fn foresee(&self, order: &Order) -> Details {
        self.provider.ordered(order).map(|(_, label)| self.provider.foresee(label)).unwrap_or_default()
    }

    async fn launch(&self, order: &Order, progress: &Progress) -> Result<Details> {
        let result = async { self.locate(order, self.attempt(order, progress).await?).await }.await;
        result.inspect(|_| self.refusals.launched(order)).map_err(|error| {
            if is_quota(&error.message) {
                self.changed.notify_one();
            }
            self.refusals.judge(order, error, Instant::now())
        })
    }

    async fn delete(&self, resource: &Resource) -> Result<()> {
        match &resource.kind {
            ResourceKind::Node => self.delete_node(resource).await,
            ResourceKind::Attachment(kind) => self.home.attachments.delete(kind, resource).await,
        }
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        self.home.list().await
    }

    async fn tidy(&self) -> Result<Vec<(&'static str, u64)>> {
        if !self.provider.clean_floating_ips {
            return Ok(Vec::new());
        }
        Ok(vec![(FLOATING_IPS, self.home.attachments.clean_floating_ips().await?)])
    }

    async fn built_images(&self) -> Result<Vec<BuiltImage>> {
        crate::images::built(&self.home.session).await
    }

    async fn preflight(&self, survey: &Result<Survey>, orders: &[Order]) -> Vec<Diagnosis> {
        crate::preflight::run(&self.provider, &self.home.session, survey, orders).await
    }

    async fn alert(&self) -> Alert {
        self.changed.notified().await;
        Alert::Changed
    }
}
