//! One region's EC2, as a [`Cloud`].

mod catalog;
mod costs;
mod creating;
mod fleet;
pub(crate) mod hosts;
pub(crate) mod instance;
mod quota;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::{Value, json};
use slipway_cloud::mark::{Mark, NODE, PROVIDER, Tags};
use slipway_cloud::{Catalog, Cloud, CreateError, Instance, Page, Quota};
use slipway_driver::{
    Backoff, Calls, Error, ErrorKind, ErrorScope, ExternalId, ExternalKind, ExternalObject, ExternalRef,
    LaunchSpec, Name, NodeInfo, Progress, ProviderName, Resources, Result, Retries, ZoneName, lock,
};
use tokio::time::Instant;

use self::catalog::Lookups;
use self::fleet::Templates;
use self::instance::{Ec2Instance, tags, text};
use self::quota::Quotas;
use crate::api::{Api, Fault, Source, classify};
use crate::config::{Filter, ImageSource, Label, Pool, Provider, Volume};
use crate::requests::{Ami, LaunchInputs};

/// What metrics call them.
const VOLUMES: &str = "volumes";
/// For this long after its launch, any call may deny that an instance exists.
const CONSISTENT_WITHIN: Duration = Duration::from_secs(180);
const ON_A_HOST: Backoff = Backoff::seconds(1, 30);

pub struct Ec2 {
    provider: Arc<Provider>,
    pub(crate) api: Arc<Api>,
    lookups: Lookups,
    pub(crate) quotas: Quotas,
    templates: Templates,
    /// The quota codes that the labels need.
    codes: Mutex<BTreeSet<Name>>,
    /// The instances that were launched within [`CONSISTENT_WITHIN`].
    young: Mutex<BTreeMap<String, (Instant, Tags)>>,
}

impl Ec2 {
    pub fn new(provider: Arc<Provider>, region: &str, calls: Calls) -> Self {
        let source = Source {
            region: region.to_owned(),
            profile: provider.profile.clone(),
            max_idle: calls.limits().in_flight,
        };
        let api = Arc::new(Api::new(source, provider.timing.gap, calls));
        let (quotas, templates, codes, young) = Default::default();
        Self { lookups: Lookups::new(api.clone()), provider, api, quotas, templates, codes, young }
    }

    pub(crate) async fn inputs<'a>(&'a self, launch: &'a LaunchSpec) -> Result<LaunchInputs<'a>> {
        let (pool, label) = self.provider.label_of(launch)?;
        let upload = launch.image.as_ref().map(|upload| ImageSource::Id(upload.external_id.clone()));
        let image = self.lookups.image(upload.as_ref().unwrap_or(&label.image.source)).await?;
        Ok(LaunchInputs { provider: &self.provider, launch, pool, label, image })
    }

    /// What a node of the label costs, if it is of one of these types.
    fn price(&self, label: &Label, kinds: &[String], image: Option<&Ami>) -> Result<Resources> {
        let cost = |kind: &String| match self.lookups.size(kind) {
            None => Err(Error::new(ErrorKind::Never, format!("the region has no instance type {kind}"))),
            Some(_) if label.has_own_host => Ok(costs::of_host(kind, |name| self.quotas.code_of(name))),
            Some(size) => Ok(costs::of_instance(kind, size, label.is_spot)),
        };
        let mut cost = costs::of_largest(kinds.iter().map(cost).collect::<Result<Vec<_>>>()?.into_iter());
        let gibibytes = label.volume.gibibytes.or_else(|| image?.root.as_ref()?.1.gibibytes);
        cost += &costs::of_volume(&Volume { gibibytes, ..label.volume.clone() });
        Ok(cost)
    }

    /// The label's cost and zones.
    async fn offer(&self, pool: &Pool, label: &Label) -> Result<(Resources, Vec<ZoneName>)> {
        let image = match &label.image.source {
            ImageSource::Upload => None,
            source => Some(
                self.lookups
                    .image(source)
                    .await
                    .map_err(|error| error.during(format!("cloud-image {}", label.image.name)))?,
            ),
        };
        let subnets = self.lookups.subnets(&pool.network).await?;
        let zones = BTreeSet::from_iter(
            subnets.into_iter().filter_map(|(_, zone)| zone).chain(pool.network.zone.clone()),
        );
        Ok((self.price(label, &label.instance_types, image.as_ref())?, zones.into_iter().collect()))
    }

    /// The subnets to try, those of the request's zone first. A node with siblings has to stay in that zone.
    async fn subnets<'a>(
        &self,
        LaunchInputs { pool, label, launch, .. }: &LaunchInputs<'a>,
    ) -> Result<Vec<Option<&'a str>>> {
        let mut subnets = self.lookups.subnets(&pool.network).await?;
        let has_siblings = launch.request.labels.len() > 1;
        let turn = launch.node.sequence().filter(|_| !has_siblings).unwrap_or_default() as usize
            % subnets.len().max(1);
        subnets.rotate_left(turn);
        subnets.sort_by_key(|(_, zone)| *zone != launch.zone);
        if let Some((first, its_zone)) = subnets.first().cloned().filter(|_| has_siblings) {
            subnets.retain(|(id, zone)| *id == first || (zone.is_some() && *zone == its_zone));
        }
        if label.strategy.is_some() {
            // EC2 refuses a fleet that has a type twice in one zone.
            let mut zones = BTreeSet::new();
            subnets.retain(|(_, zone)| zone.clone().is_none_or(|zone| zones.insert(zone)));
        }
        Ok(if subnets.is_empty() {
            vec![None]
        } else {
            subnets.into_iter().map(|(id, _)| Some(id)).collect()
        })
    }

    async fn describe(&self, filters: &[Filter]) -> Result<Vec<Ec2Instance>, Fault> {
        let search = json!({"Filter": filters, "MaxResults": 500});
        Ok(Ec2Instance::all_in(&self.api.describe("DescribeInstances", search, "reservationSet").await?))
    }

    /// The instance that a call with a lost reply has made.
    async fn find(&self, launch: &LaunchSpec) -> Result<Option<String>, Fault> {
        let found = self.describe(&[Filter::new(&format!("tag:{NODE}"), [launch.node.as_str()])]).await?;
        let is_it = |it: &Ec2Instance| {
            !it.state().is_leaving()
                && Mark::in_tags(&it.tags, &self.provider.name).is_some_and(|mark| mark.suits(launch))
        };
        Ok(found.into_iter().find(is_it).map(|it| it.id))
    }

    async fn run_instance(
        &self,
        inputs: &LaunchInputs<'_>,
        subnets: &[Option<&str>],
        host: Option<&str>,
    ) -> Result<String, Fault> {
        let read = |answer: &Value| creating::id(&answer["instancesSet"][0]["instanceId"]);
        let mut outcome = Err(Fault::Unsent("the pool has no subnet".to_owned()));
        for subnet in subnets {
            let call = inputs.run_instances(*subnet, host);
            outcome =
                creating::create(&self.api, "RunInstances", call, read, || self.find(inputs.launch)).await;
            if !outcome.as_ref().is_err_and(Fault::is_local) {
                break;
            }
        }
        outcome
    }

    /// Keeps trying, unless the label is at fault: a new attempt would buy another host.
    async fn run_on_host(
        &self,
        inputs: &LaunchInputs<'_>,
        subnets: &[Option<&str>],
        host: &str,
    ) -> Result<String, Fault> {
        let mut retries = Retries::new(ON_A_HOST);
        loop {
            match self.run_instance(inputs, subnets, Some(host)).await {
                Err(fault) if Error::from(fault.clone()).kind != ErrorKind::Never => {
                    tracing::warn!("Cannot launch on host {host} yet: {fault}");
                }
                outcome => return outcome,
            }
            retries.pause().await;
            if let Ok(Some(id)) = self.find(inputs.launch).await {
                return Ok(id);
            }
        }
    }

    async fn run_fleet(&self, inputs: &LaunchInputs<'_>, subnets: &[Option<&str>]) -> Result<String, Fault> {
        let attempt = async || {
            let template = self.templates.provide(&self.api, inputs).await?;
            let call = inputs.create_fleet(&template, subnets);
            Ok((
                creating::create(&self.api, "CreateFleet", call, fleet::instance_id, || {
                    self.find(inputs.launch)
                })
                .await,
                template,
            ))
        };
        match attempt().await? {
            (Err(fault), template) if self.templates.forget_if_missing(&template, &fault).await => {
                attempt().await?.0
            }
            (outcome, _) => outcome,
        }
    }

    fn young(&self, id: &str) -> Option<Tags> {
        let mut young = lock(&self.young);
        young.retain(|_, (launched, _)| launched.elapsed() < CONSISTENT_WITHIN);
        young.get(id).map(|(_, tags)| tags.clone())
    }

    pub(crate) fn has_hosts(&self) -> bool {
        self.provider.labels().any(|(.., label)| label.has_own_host)
    }
}

#[async_trait]
impl Cloud for Ec2 {
    type Instance = Ec2Instance;
    const SERVICE: &'static str = "EC2";
    const NOUN: &'static str = "instance";

    fn provider(&self) -> &ProviderName {
        &self.provider.name
    }

    /// A finished record has an object. Nodepool reads a bare id too, which is what a launch stores at first.
    fn instance_id(resource: &ExternalRef) -> Option<&str> {
        resource.text_id().or_else(|| resource.external_id.as_ref()?.0["instance"].as_str())
    }

    fn may_be_reclaimed(&self, node: &slipway_driver::ReadyNode) -> bool {
        self.provider.label(&node.resource.pool, &node.label).is_some_and(|(_, label)| label.is_spot)
    }

    async fn catalog(&self) -> Result<Catalog> {
        let kinds = Vec::from_iter(self.provider.labels().flat_map(|(.., label)| &label.instance_types));
        let sizes = self.lookups.learn_sizes(kinds).await;
        sizes.map_err(|fault| fault.during("looking up instance types").with_kind(ErrorKind::Outage))?;
        self.quotas.refresh(&self.api, &self.provider.name).await;
        let mut catalog = Catalog::default();
        for (key, pool, label) in Vec::from_iter(self.provider.labels()) {
            let offer = self.offer(pool, label).await;
            if let Ok((cost, zones)) = &offer {
                lock(&self.codes).extend(cost.iter().map(|(code, _)| code.clone()));
                catalog.zones.insert(key.clone(), zones.clone());
            }
            catalog.costs.insert(key, offer.map(|(cost, _)| cost));
        }
        Ok(catalog)
    }

    async fn quota(&self) -> Result<Quota> {
        let limits = self.quotas.limits(&lock(&self.codes));
        match quota::with_others_use(limits.clone(), &self.api, &self.lookups, &self.provider.name).await {
            Err(fault) if fault.is_denied() => Ok(Quota { limits, ..Quota::default() }),
            quota => {
                quota.map_err(|fault| fault.during("counting what others use").with_kind(ErrorKind::Outage))
            }
        }
    }

    fn cost(&self, instance: &Ec2Instance) -> Resources {
        quota::cost(instance, &self.lookups)
    }

    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        self.provider.initial_info(launch)
    }

    fn boot_timeout(&self, launch: &LaunchSpec) -> Option<Duration> {
        let checks_keys =
            self.provider.label_of(launch).is_ok_and(|(pool, _)| pool.network.host_key_checking);
        checks_keys.then_some(self.provider.timing.boot_timeout)
    }

    async fn create(&self, launch: &LaunchSpec, _: &Mark) -> Result<String, CreateError> {
        let inputs = self.inputs(launch).await?;
        let subnets = self.subnets(&inputs).await?;
        let created = match (&inputs.label.strategy, inputs.label.has_own_host) {
            (Some(_), _) => self.run_fleet(&inputs, &subnets).await,
            (None, true) => {
                self.run_on_host(&inputs, &subnets, &hosts::provide(&self.api, &inputs).await?).await
            }
            (None, false) => self.run_instance(&inputs, &subnets, None).await,
        };
        match created {
            Ok(id) => {
                lock(&self.young).insert(id.clone(), (Instant::now(), inputs.tags()));
                Ok(id)
            }
            Err(fault) if fault.may_have_had_effect() => Err(CreateError::Uncertain(fault.into())),
            // A filter may match a newer image by now.
            Err(fault)
                if fault.code().starts_with("InvalidAMIID.")
                    && matches!(inputs.label.image.source, ImageSource::Filters(_)) =>
            {
                self.lookups.forget_images();
                Err(CreateError::Stale(Error::from(fault).with_kind(ErrorKind::TryAgain)))
            }
            // Every zone has been tried.
            Err(fault) if fault.is_local() && subnets.len() >= inputs.pool.network.subnets.len() => {
                Err(Error::from(fault).with_scope(ErrorScope::Label).into())
            }
            Err(fault) => Err(Error::from(fault).into()),
        }
    }

    async fn instances(&self, _: Option<Timestamp>) -> Result<Page<Ec2Instance>> {
        let listing =
            self.describe(&[Filter::new(&format!("tag:{PROVIDER}"), [self.provider.name.as_str()])]).await;
        let listing = listing.map_err(|fault| fault.during("listing instances").with_kind(ErrorKind::Outage));
        Ok(Page { instances: listing?, time: None })
    }

    async fn get(&self, id: &str) -> Result<Option<Ec2Instance>> {
        // Unlike a list of ids, a filter is no error for an unknown one.
        let found = self.describe(&[Filter::new("instance-id", [id])]).await;
        let found =
            found.map_err(|fault| fault.during("looking for the instance").with_kind(ErrorKind::Outage))?;
        let unlisted = || {
            Some(Ec2Instance {
                id: id.to_owned(),
                tags: self.young(id)?,
                state: "not listed yet".to_owned(),
                ..Default::default()
            })
        };
        Ok(found.into_iter().find(|it| it.id == id).or_else(unlisted))
    }

    async fn connect(&self, instance: &Ec2Instance, launch: &LaunchSpec, _: &Progress) -> Result<NodeInfo> {
        let ((pool, label), it) = (self.provider.label_of(launch)?, instance.clone());
        let public = it.public_ipv4.clone().or(it.ipv6.clone()).filter(|_| !pool.network.use_internal_ip);
        let interface_ip = public
            .or(it.private_ipv4.clone())
            .ok_or_else(|| Error::new(ErrorKind::TryAgain, "it has no address"))?;
        let mut external_id = json!({"instance": it.id});
        if label.has_own_host {
            external_id["host"] = match it.host {
                Some(host) => host.into(),
                None => hosts::find(&self.api, &self.provider.name, launch).await?.into(),
            };
        }
        let image = if label.strategy.is_some() {
            Some(self.inputs(launch).await.ok().map(|inputs| inputs.image))
        } else {
            None
        };
        Ok(NodeInfo {
            cost: image.and_then(|image| self.price(label, &[it.kind], image.as_ref()).ok()),
            external_id: Some(ExternalId(external_id)),
            interface_ip: Some(interface_ip),
            zone: it.zone.map(Into::into),
            public_ipv4: it.public_ipv4,
            private_ipv4: it.private_ipv4,
            public_ipv6: it.ipv6,
            ..self.initial_info(launch)
        })
    }

    async fn destroy(&self, Ec2Instance { id, .. }: &Ec2Instance) -> Result<()> {
        match self.api.ec2("TerminateInstances", json!({"InstanceId": [id]})).await {
            // For a young instance this is an outage, and the deletion is tried again.
            Err(fault) if !fault.is_not_found() || self.young(id).is_some() => return Err(fault.into()),
            _ => lock(&self.young).remove(id),
        };
        Ok(())
    }

    /// Empty hosts, and volumes that are attached to nothing.
    async fn leftovers(&self) -> Result<Vec<ExternalObject>> {
        let provider = self.provider.name.as_str();
        let mut leftovers = match hosts::leftovers(&self.api, provider).await {
            Err(fault) if fault.is_denied() && !self.has_hosts() => Vec::new(),
            hosts => hosts.map_err(|fault| fault.during("listing hosts"))?,
        };
        let search = json!({"Filter": [Filter::new(&format!("tag:{PROVIDER}"), [provider]), Filter::new("status", ["available"])], "MaxResults": 500});
        let volumes = self.api.describe("DescribeVolumes", search, "volumeSet").await;
        let volume = |it: &Value| {
            Some(
                Mark::in_tags(&tags(it), provider)?
                    .listed(&text(&it["volumeId"])?, ExternalKind::Attachment(VOLUMES.into())),
            )
        };
        leftovers.extend(volumes.map_err(|fault| fault.during("listing volumes"))?.iter().filter_map(volume));
        Ok(leftovers)
    }

    async fn destroy_leftover(&self, leftover: &ExternalRef) -> Result<()> {
        if leftover.kind != ExternalKind::Attachment(VOLUMES.into()) {
            return hosts::release(&self.api, &self.provider.name, leftover).await;
        }
        match self.api.ec2("DeleteVolume", json!({"VolumeId": leftover.text_id()})).await {
            Err(fault) if !fault.is_not_found() => Err(fault.during("deleting the volume")),
            _ => Ok(()),
        }
    }

    fn classify(&self, error: Error) -> Error {
        classify(error)
    }
}
