//! The instances of one zone of one project.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use http::{Method, StatusCode};
use jiff::Timestamp;
use slipway_cloud::mark::Mark;
use slipway_cloud::operations::Operations;
use slipway_cloud::rest::{Call, Refusal, items, malformed};
use slipway_cloud::{Catalog, Cloud, CreateError, Creation, Instance, Page, Quota};
use slipway_driver::{
    Calls, Error, ErrorKind, LabelName, LaunchSpec, NodeInfo, PoolName, Progress, ProviderName, Resources,
    Result, lock,
};

use crate::api::Api;
use crate::catalog::{self, Lookups};
use crate::config::{Provider, region_of};
use crate::instance::GceInstance;
use crate::request::{self, Links};

/// Google allows ten queries a minute for an instance's guest attributes.
const BETWEEN_LOOKS_FOR_KEYS: Duration = Duration::from_secs(6);

pub struct Zone {
    provider: Arc<Provider>,
    api: Arc<Api>,
    project: String,
    zone: String,
    /// What the last catalog found for each sound label.
    labels: Mutex<BTreeMap<(PoolName, LabelName), (Links, Resources)>>,
    operations: Operations,
}

impl Zone {
    /// It launches only if `project` and `zone` are the provider's.
    pub fn new(provider: Arc<Provider>, api: Arc<Api>, project: &str, zone: &str) -> Self {
        let (labels, operations) = Default::default();
        Self { provider, api, project: project.to_owned(), zone: zone.to_owned(), labels, operations }
    }

    fn call(&self, method: Method, path: &[&str]) -> Call {
        Call::new(method, &[&["projects", &self.project, "zones", &self.zone], path].concat())
    }

    async fn links(&self, launch: &LaunchSpec) -> Result<Links> {
        if let Some((links, _)) = lock(&self.labels).get(&(launch.pool.clone(), launch.label.clone())) {
            return Ok(links.clone());
        }
        let (pool, label) = self.provider.label_of(launch)?;
        Ok(Lookups::default().resolve(&self.api, &self.provider, pool, label).await?.0)
    }

    /// Some images start sshd with a key that the guest agent then replaces. It publishes the new ones afterwards.
    async fn until_keys_are_published(&self, id: &str) {
        let call =
            self.call(Method::GET, &["instances", id, "getGuestAttributes"]).query("queryPath", "hostkeys/");
        loop {
            match self.api.find(&call).await {
                Ok(Some(found)) if items(&found["queryValue"]["items"]).next().is_some() => return,
                // An organization can forbid guest attributes, and then only the scan is left.
                Err(error) if error.kind == ErrorKind::Never => return,
                _ => tokio::time::sleep(BETWEEN_LOOKS_FOR_KEYS).await,
            }
        }
    }
}

#[async_trait]
impl Cloud for Zone {
    type Instance = GceInstance;
    const SERVICE: &'static str = "Compute Engine";
    const NOUN: &'static str = "instance";
    const IDS_ARE_NAMES: bool = true;
    /// A guest has 90 s to shut down.
    const DELETION_TIME: Duration = Duration::from_secs(180);

    fn provider(&self) -> &ProviderName {
        &self.provider.name
    }

    async fn catalog(&self) -> Result<Catalog> {
        let (lookups, mut catalog, mut sound) = (Lookups::default(), Catalog::default(), BTreeMap::new());
        for (key, pool, label) in self.provider.labels() {
            let found = match lookups.resolve(&self.api, &self.provider, pool, label).await {
                Err(error) if error.kind != ErrorKind::Never => return Err(error),
                found => found,
            };
            catalog.costs.insert(key.clone(), found.clone().map(|(_, cost)| cost));
            sound.extend(found.map(|found| (key, found)));
        }
        *lock(&self.labels) = sound;
        Ok(catalog)
    }

    async fn quota(&self) -> Result<Quota> {
        let wanted = |name: &str| lock(&self.labels).values().any(|(_, cost)| cost.get(name).is_some());
        catalog::quota(&self.api, &self.provider, wanted).await
    }

    /// An instance names no label, so it costs what a label with its type does. Google itself counts strangers' instances.
    fn cost(&self, instance: &GceInstance) -> Resources {
        let (known, pool) =
            (lock(&self.labels), Mark::in_tags(instance.tags(), self.provider()).map(|it| it.pool));
        let alike = self.provider.labels().filter(|(.., label)| label.instance_type == instance.machine_type);
        let best = alike.max_by_key(|((name, _), _, label)| {
            (Some(name) == pool.as_ref(), Some(label.gibibytes) == instance.gibibytes)
        });
        best.and_then(|(key, ..)| Some(known.get(&key)?.1.clone())).unwrap_or_default()
    }

    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        let Ok((_, label)) = self.provider.label_of(launch) else { return NodeInfo::default() };
        NodeInfo {
            cloud: Some("Google".to_owned()),
            region: Some(region_of(&self.zone).to_owned()),
            zone: Some(self.zone.as_str().into()),
            ..label.image.info(None)
        }
    }

    fn boot_timeout(&self, launch: &LaunchSpec) -> Option<Duration> {
        let (pool, _) = self.provider.label_of(launch).ok()?;
        pool.network.host_key_checking.then_some(self.provider.timing.boot_timeout)
    }

    async fn create(&self, launch: &LaunchSpec, _: &Mark) -> Result<String, CreateError> {
        let (name, body) =
            (request::name(launch), request::insert(&self.provider, launch, &self.links(launch).await?)?);
        let call =
            self.call(Method::POST, &["instances"]).query("requestId", uuid::Uuid::new_v4()).body(body);
        // With the same `requestId`, a second call gives the first one's operation.
        let is_uncertain = |error: &Error| Refusal::of(error).is_none_or(|it| it.status.is_server_error());
        let answer = match self.api.read(&call).await {
            Err(error) if is_uncertain(&error) => {
                Ok(self.api.read(&call).await.map_err(CreateError::Uncertain)?)
            }
            answer => answer,
        };
        match answer {
            Ok(operation) => {
                self.operations.remember(&name, operation["name"].as_str());
                self.api.failure_in(&operation).map_or(Ok(name), |error| Err(error.into()))
            }
            Err(error) if Refusal::has_status(&error, StatusCode::CONFLICT) => {
                let mark = self.get(&name).await?.map(|it| Mark::in_tags(it.tags(), self.provider()));
                match mark {
                    Some(Some(mark)) if mark.suits(launch) => Ok(name),
                    Some(_) => {
                        Err(Error::new(ErrorKind::NameTaken, format!("another instance has the name {name}"))
                            .into())
                    }
                    None => Err(CreateError::Uncertain(error)),
                }
            }
            Err(error) => Err(CreateError::of_call(error)),
        }
    }

    async fn creation(&self, id: &str) -> Result<Creation> {
        let Some(name) = self.operations.of(id) else { return Ok(Creation::Over) };
        Ok(match self.api.find(&self.call(Method::GET, &["operations", &name])).await? {
            Some(operation) if operation["status"] != "DONE" => Creation::UnderWay,
            operation => {
                operation.and_then(|it| self.api.failure_in(&it)).map_or(Creation::Over, Creation::Failed)
            }
        })
    }

    async fn instances(&self, _: Option<Timestamp>) -> Result<Page<GceInstance>> {
        let first = self.call(Method::GET, &["instances"]);
        let listing = self.api.list(first.clone(), |page| {
            let next = page["nextPageToken"].as_str().map(|token| first.clone().query("pageToken", token));
            (page["kind"] == "compute#instanceList").then(|| (items(&page["items"]).cloned().collect(), next))
        });
        let all = listing.await.map_err(|error| {
            let is_missing = Refusal::has_status(&error, StatusCode::NOT_FOUND);
            error.during("listing instances").with_kind(if is_missing {
                ErrorKind::Gone
            } else {
                ErrorKind::Outage
            })
        })?;
        Ok(Page { instances: all.iter().filter_map(GceInstance::read).collect(), time: None })
    }

    async fn get(&self, id: &str) -> Result<Option<GceInstance>> {
        let found = self.api.find(&self.call(Method::GET, &["instances", id])).await;
        let found = found
            .map_err(|error| error.during(format!("reading instance {id}")).with_kind(ErrorKind::Outage))?;
        found.map(|body| GceInstance::read(&body).ok_or_else(malformed)).transpose()
    }

    async fn connect(
        &self,
        instance: &GceInstance,
        launch: &LaunchSpec,
        progress: &Progress,
    ) -> Result<NodeInfo> {
        let (pool, label) = self.provider.label_of(launch)?;
        if request::awaits_guest_keys(pool, label) {
            progress.waiting("its guest agent has not published the host keys yet");
            Calls::within(self.provider.timing.boot_timeout, self.until_keys_are_published(instance.id()))
                .await;
        }
        let (private, public) = (instance.private_ipv4.clone(), instance.public_ipv4.clone());
        Ok(NodeInfo {
            interface_ip: public.clone().filter(|_| !pool.network.use_internal_ip).or(private.clone()),
            public_ipv4: public,
            private_ipv4: private,
            ..self.initial_info(launch)
        })
    }

    async fn destroy(&self, instance: &GceInstance) -> Result<()> {
        let call =
            self.call(Method::DELETE, &["instances", instance.id()]).query("requestId", uuid::Uuid::new_v4());
        self.api.find(&call).await?.and_then(|operation| self.api.failure_in(&operation)).map_or(Ok(()), Err)
    }
}
