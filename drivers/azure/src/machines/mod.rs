//! The virtual machines of one resource group.

mod catalog;
mod leftovers;
mod machine;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use slipway_cloud::mark::Mark;
use slipway_cloud::rest::{items, malformed, pace};
use slipway_cloud::{Catalog, Cloud, CreateError, Creation, Instance, Page, Quota};
use slipway_driver::{
    Calls, Diagnosis, Error, ErrorKind, ExternalObject, ExternalRef, Images, LaunchSpec, NodeInfo, Progress,
    ProviderName, ReadyNode, Resources, Result,
};

use self::catalog::{REGIONAL_CORES, Sizes, matching_image};
use self::leftovers::Leftovers;
use self::machine::Machine;
use crate::api::{IMAGES, MACHINES, NETWORK_VERSION, ResourceGroup, delegations, text};
use crate::config::{ImageSource, Kind, MachineLabel, Provider};
use crate::requests::{self, Resolved};

/// Compute refills 300 listings a minute, and each page is one.
const BETWEEN_PAGES: Duration = Duration::from_millis(250);

pub struct Machines {
    provider: Arc<Provider>,
    resource_group: Arc<ResourceGroup>,
    sizes: Sizes,
    leftovers: Leftovers,
    listings: Calls,
}

impl Machines {
    pub fn new(provider: Arc<Provider>, resource_group: ResourceGroup) -> Self {
        let resource_group = Arc::new(resource_group);
        let leftovers = Leftovers { provider: provider.name.clone(), resource_group: resource_group.clone() };
        Self { provider, resource_group, sizes: Sizes::default(), leftovers, listings: pace(BETWEEN_PAGES) }
    }

    /// The label's `imageReference`. It is null for a diskimage without an `upload`.
    async fn image(&self, label: &MachineLabel, upload: Option<&str>) -> Result<Value> {
        match (&label.image.source.image, upload) {
            (ImageSource::Reference(reference), _) => Ok(reference.clone()),
            (ImageSource::Filter(filter), _) => matching_image(&self.resource_group, filter).await,
            (ImageSource::Upload, Some(name)) => {
                Ok(json!({"id": self.resource_group.id_of(IMAGES, name).await?}))
            }
            (ImageSource::Upload, None) => Ok(Value::Null),
        }
    }

    /// The machine's addresses, by whether they are public and by their version. Azure may have changed the names that
    /// it was given, and may give no more of an address than its id.
    async fn addresses(&self, machine: &Machine) -> Result<BTreeMap<(bool, String), String>> {
        let follow = async |id: &str| self.resource_group.follow(id, NETWORK_VERSION).await;
        let unassigned = || Error::new(ErrorKind::Outage, "it has no address yet");
        let interface = follow(machine.interface.as_deref().ok_or_else(unassigned)?).await?;
        let mut addresses = BTreeMap::new();
        for configuration in items(&interface["properties"]["ipConfigurations"]).map(|it| &it["properties"]) {
            let version =
                text(&configuration["privateIPAddressVersion"]).unwrap_or_else(|| "IPv4".to_owned());
            addresses.insert(
                (false, version.clone()),
                text(&configuration["privateIPAddress"]).ok_or_else(unassigned)?,
            );
            if let Some(id) = configuration["publicIPAddress"]["id"].as_str() {
                addresses.insert(
                    (true, version),
                    text(&follow(id).await?["properties"]["ipAddress"]).ok_or_else(unassigned)?,
                );
            }
        }
        Some(addresses).filter(|all| !all.is_empty()).ok_or_else(unassigned)
    }
}

#[async_trait]
impl Cloud for Machines {
    type Instance = Machine;
    const SERVICE: &'static str = "Azure";
    const NOUN: &'static str = "machine";
    const IDS_ARE_NAMES: bool = true;
    /// Its disk, interface and addresses go within the same operation.
    const DELETION_TIME: Duration = Duration::from_secs(180);

    fn provider(&self) -> &ProviderName {
        &self.provider.name
    }

    fn may_be_reclaimed(&self, node: &ReadyNode) -> bool {
        let label = self.provider.label(&node.resource.pool, &node.label);
        label.is_some_and(|(_, label)| matches!(&label.kind, Kind::Machine(it) if it.is_spot))
    }

    async fn catalog(&self) -> Result<Catalog> {
        self.sizes.refresh(&self.resource_group, &self.provider.region()).await?;
        let (subnet, mut catalog) = (self.resource_group.subnet(&self.provider).await, Catalog::default());
        for (key, label) in self.provider.machine_labels() {
            match subnet
                .clone()
                .and(self.image(label, None).await)
                .and(self.sizes.cost(&label.size, label.is_spot))
            {
                Err(error) if error.kind != ErrorKind::Never => return Err(error),
                cost => catalog.costs.insert(key, cost),
            };
        }
        Ok(catalog)
    }

    async fn quota(&self) -> Result<Quota> {
        let costs =
            self.provider.machine_labels().filter_map(|(_, it)| self.sizes.cost(&it.size, it.is_spot).ok());
        let names = Vec::from_iter(
            costs.flat_map(|cost| Vec::from_iter(cost.iter().map(|(name, _)| name.to_string()))),
        );
        // A family is not always spelled alike in the two listings.
        let rename = |name: &str| {
            let name = if name == "cores" { REGIONAL_CORES } else { name };
            names.iter().find(|it| it.eq_ignore_ascii_case(name)).cloned()
        };
        self.resource_group.quota(MACHINES, &self.provider.region(), rename).await
    }

    fn cost(&self, machine: &Machine) -> Resources {
        self.sizes.cost(&machine.size, machine.is_spot).unwrap_or_default()
    }

    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        self.provider.initial_info(launch)
    }

    fn boot_timeout(&self, launch: &LaunchSpec) -> Option<Duration> {
        self.provider.boot_timeout(launch)
    }

    async fn create(&self, launch: &LaunchSpec, mark: &Mark) -> Result<String, CreateError> {
        let image = match &self.provider.label_of(launch)?.1.kind {
            Kind::Machine(label) => {
                self.image(label, launch.image.as_ref().map(|it| &*it.external_id)).await?
            }
            Kind::Group(_) => Value::Null,
        };
        if image.is_null() {
            return Err(Error::new(ErrorKind::TryAgain, "its diskimage has no ready upload").into());
        }
        let resolved = Resolved {
            subnet: self.resource_group.subnet_id(&self.provider).await?,
            image,
            hides_secrets: false,
        };
        let (name, body) = (requests::name(launch), requests::body(&self.provider, launch, &resolved)?);
        let put = self.resource_group.call(Method::PUT, MACHINES, &[&name]).body(body);
        self.resource_group.create((MACHINES, &name), put, launch, mark).await?;
        Ok(name)
    }

    async fn creation(&self, id: &str) -> Result<Creation> {
        self.resource_group.creation(id).await
    }

    async fn instances(&self, _: Option<Timestamp>) -> Result<Page<Machine>> {
        let all = self.resource_group.list(MACHINES, |call| call.paced_by(&self.listings)).await?;
        Ok(Page {
            instances: all.iter().filter_map(|it| Machine::read(it, &self.resource_group.api)).collect(),
            time: None,
        })
    }

    async fn get(&self, id: &str) -> Result<Option<Machine>> {
        let found =
            self.resource_group.get(MACHINES, id, |call| call.query("$expand", "instanceView")).await?;
        found.map(|body| Machine::read(&body, &self.resource_group.api).ok_or_else(malformed)).transpose()
    }

    async fn connect(&self, machine: &Machine, launch: &LaunchSpec, _: &Progress) -> Result<NodeInfo> {
        let addresses =
            self.addresses(machine).await.map_err(|error| error.during("reading its addresses"))?;
        let address = |is_public, version: &str| addresses.get(&(is_public, version.to_owned())).cloned();
        let is_public = !self.provider.label_of(launch)?.0.addressing.use_internal_ip;
        let mut by_preference =
            [is_public, !is_public].into_iter().flat_map(|it| [address(it, "IPv4"), address(it, "IPv6")]);
        Ok(NodeInfo {
            interface_ip: by_preference.find_map(|it| it),
            public_ipv4: address(true, "IPv4"),
            public_ipv6: address(true, "IPv6"),
            private_ipv4: address(false, "IPv4"),
            zone: Some(machine.zone.as_deref().unwrap_or_default().into()),
            ..self.initial_info(launch)
        })
    }

    async fn destroy(&self, machine: &Machine) -> Result<()> {
        if machine.state().is_leaving() {
            Ok(())
        } else {
            self.resource_group.delete(MACHINES, machine.id()).await
        }
    }

    async fn leftovers(&self) -> Result<Vec<ExternalObject>> {
        self.leftovers.of_machines().await
    }

    async fn destroy_leftover(&self, leftover: &ExternalRef) -> Result<()> {
        self.leftovers.delete(leftover).await
    }

    async fn diagnose(&self) -> Vec<Diagnosis> {
        let subnet = self.resource_group.subnet(&self.provider).await.ok().flatten().unwrap_or_default();
        let fault = |service| {
            let message = format!("it is delegated to {service}, and so takes no machine");
            Diagnosis::fault("subnet", message, "name another subnet")
        };
        delegations(&subnet).filter(|_| self.provider.machine_labels().next().is_some()).map(fault).collect()
    }

    fn images(&self) -> Option<&dyn Images> {
        Some(&self.leftovers)
    }
}
