//! A provider's part of the configuration.

mod group;
mod machine;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use slipway_cloud::images::Images;
use slipway_cloud::keys::{Timing, limits, one_of, text};
use slipway_cloud::tags::Properties;
use slipway_driver::{
    Amount, Error, ErrorKind, LabelName, LaunchSpec, NodeInfo, PoolName, ProviderName, Resources, Result,
    recipe,
};
use slipway_yaml::{Field, FromYaml, Section};

pub use self::group::{GROUP_CORES, GROUP_COUNT, GroupLabel};
pub use self::machine::{Boot, ImageFilter, ImageSource, MachineLabel};

pub struct Provider {
    pub name: ProviderName,
    pub identity: Identity,
    pub location: String,
    pub resource_group: String,
    pub subnet: Option<Subnet>,
    pub timing: Timing,
    pub reads_monitor: bool,
    pub pools: BTreeMap<PoolName, Pool>,
}

/// Its labels hold passwords.
impl std::fmt::Debug for Provider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "provider {}", self.name)
    }
}

/// As whom the provider logs in.
#[derive(Clone)]
pub struct Identity {
    pub file: Option<PathBuf>,
    /// It asks the metadata service of the launcher's own machine.
    pub is_managed: bool,
    /// It wins over the file's.
    pub subscription: Option<String>,
    /// It wins over the file's, and alone chooses among managed identities.
    pub client: Option<String>,
}

#[derive(Serialize)]
pub enum Subnet {
    Id(String),
    Named { resource_group: Option<String>, network: String, subnet: String },
}

pub struct Pool {
    pub common: slipway_driver::Pool,
    pub addressing: Addressing,
    pub labels: BTreeMap<LabelName, Label>,
}

/// Which addresses a pool's machines have, and which of them jobs use.
#[derive(Serialize)]
pub struct Addressing {
    pub ipv4: bool,
    pub ipv6: bool,
    pub public_ipv4: bool,
    pub public_ipv6: bool,
    pub use_internal_ip: bool,
}

#[derive(Serialize)]
pub struct Label {
    pub host_key_checking: bool,
    pub kind: Kind,
}

#[derive(Serialize)]
pub enum Kind {
    Machine(Box<MachineLabel>),
    Group(Box<GroupLabel>),
}

impl Provider {
    pub fn read(name: &ProviderName, provider: &Section) -> Self {
        provider.ignore(&["post-upload-hook", "resource-group-location"]);
        let mut read = Self {
            name: name.clone(),
            identity: Identity {
                file: provider.get("auth-path"),
                is_managed: provider.get("managed-identity").unwrap_or(false),
                subscription: text(provider, "subscription-id"),
                client: text(provider, "client-id"),
            },
            location: provider.require("location").unwrap_or_default(),
            resource_group: provider.require("resource-group").unwrap_or_default(),
            subnet: read_subnet(provider),
            timing: Timing::read(provider, 1.0, 120),
            reads_monitor: one_of(provider, "usage-source", &["azure-monitor", "none"])
                .is_some_and(|it| it != "none"),
            pools: BTreeMap::new(),
        };
        let images = machine::read_images(provider);
        // Read here too, so that a provider without pools has no unknown keys.
        let _ = (Addressing::read(provider, provider), provider.get::<bool>("host-key-checking"));
        let pool = |(name, pool)| (name, Pool::read(&pool, provider, &images, &read));
        read.pools = provider.named_as("pools").into_iter().map(pool).collect();
        match (read.machine_labels().count(), read.group_labels().count(), &read.subnet) {
            (1.., _, None) => {
                provider.ungated().error("name", "its machines need either subnet-id or network")
            }
            (1.., 1.., _) => provider.warn(
                "name",
                "a subnet takes either machines or container groups, so use a provider for each",
            ),
            _ => {}
        }
        read
    }

    /// The location as Azure's listings spell it, such as `eastus` for `East US`.
    pub fn region(&self) -> String {
        self.location.to_lowercase().replace(' ', "")
    }

    pub fn label(&self, pool: &str, label: &str) -> Option<(&Pool, &Label)> {
        self.pools.get(pool).and_then(|pool| Some((pool, pool.labels.get(label)?)))
    }

    pub fn label_of(&self, launch: &LaunchSpec) -> Result<(&Pool, &Label)> {
        let unknown =
            || Error::new(ErrorKind::Never, format!("{} has no label {}", launch.pool, launch.label));
        self.label(&launch.pool, &launch.label).ok_or_else(unknown)
    }

    /// Each with the names of its pool and itself.
    pub fn labels(&self) -> impl Iterator<Item = ((PoolName, LabelName), &Pool, &Label)> {
        self.pools.iter().flat_map(|(pool_name, pool)| {
            pool.labels.iter().map(move |(name, label)| ((pool_name.clone(), name.clone()), pool, label))
        })
    }

    pub fn machine_labels(&self) -> impl Iterator<Item = ((PoolName, LabelName), &MachineLabel)> {
        self.labels().filter_map(
            |(key, _, it)| if let Kind::Machine(it) = &it.kind { Some((key, &**it)) } else { None },
        )
    }

    pub fn group_labels(&self) -> impl Iterator<Item = ((PoolName, LabelName), &GroupLabel)> {
        self.labels()
            .filter_map(|(key, _, it)| if let Kind::Group(it) = &it.kind { Some((key, &**it)) } else { None })
    }

    /// All text of the labels that no output may have.
    pub fn secrets(&self) -> Vec<String> {
        let of_groups = self.group_labels().flat_map(|(_, it)| it.secrets.clone());
        self.machine_labels().flat_map(|(_, it)| it.secrets()).chain(of_groups).collect()
    }

    /// What the configuration tells of a node's record.
    pub fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        let info = match self.label_of(launch).map(|(_, label)| &label.kind) {
            Ok(Kind::Machine(label)) => NodeInfo {
                node_properties: label
                    .is_spot
                    .then(|| [("spot".to_owned(), true.into())].into_iter().collect()),
                ..label.image.info(launch.image.as_ref())
            },
            Ok(Kind::Group(label)) => label.access.info(),
            Err(_) => NodeInfo::default(),
        };
        NodeInfo {
            cloud: Some("Azure".to_owned()),
            region: Some(self.region()),
            zone: Some("".into()),
            ..info
        }
    }

    /// How long to wait for the node's host keys. `None` if its label does without them.
    pub fn boot_timeout(&self, launch: &LaunchSpec) -> Option<Duration> {
        self.label_of(launch).ok()?.1.host_key_checking.then_some(self.timing.boot_timeout)
    }
}

impl Pool {
    fn read(pool: &Section, section: &Section, images: &Images<Boot>, provider: &Provider) -> Self {
        let addressing = Addressing::read(pool, section);
        let host_key_checking =
            pool.get("host-key-checking").or(section.get("host-key-checking")).unwrap_or(true);
        let label = |(name, label): (LabelName, Section)| {
            let label = match one_of(&label, "type", &["container-group", "machine"]).as_deref() {
                Some("container-group") => Label {
                    host_key_checking: label.get("host-key-checking").unwrap_or(host_key_checking),
                    kind: Kind::Group(GroupLabel::read(&label).into()),
                },
                _ => Label {
                    host_key_checking,
                    kind: Kind::Machine(MachineLabel::read(&label, images).into()),
                },
            };
            (name, label)
        };
        let labels: BTreeMap<_, _> = pool.named_as("labels").into_iter().map(label).collect();
        let has_groups = labels.values().any(|it| matches!(it.kind, Kind::Group(_)));
        if has_groups && provider.subnet.is_none() && (!addressing.public_ipv4 || addressing.use_internal_ip)
        {
            pool.ungated()
                .error("name", "without subnet-id or network, its container groups can only be public");
        }
        let offered = labels.iter().map(|(name, label)| {
            let place = (
                &provider.location,
                &provider.resource_group,
                &provider.subnet,
                &provider.identity.subscription,
            );
            let base = slipway_driver::Label {
                recipe: Some(recipe(&(place, &addressing, label))),
                ..Default::default()
            };
            let offered = match &label.kind {
                Kind::Machine(it) => slipway_driver::Label {
                    cost: Resources::instance(Amount::ZERO, Amount::ZERO),
                    image: (it.image.source.image == ImageSource::Upload).then(|| it.image.name.clone()),
                    checked_before_use: it.is_spot,
                    ..base
                },
                // Azure may restart or move a group by itself.
                Kind::Group(it) => {
                    slipway_driver::Label { cost: it.cost.clone(), checked_before_use: true, ..base }
                }
            };
            (name.clone(), offered)
        });
        let common = slipway_driver::Pool {
            labels: offered.collect(),
            ..slipway_driver::Pool::read(pool, limits(pool, Resources::default()))
        };
        Self { common, addressing, labels }
    }
}

impl Addressing {
    fn read(pool: &Section, provider: &Section) -> Self {
        let switch = |key, default| pool.get(key).or(provider.get(key)).unwrap_or(default);
        let (public_ipv4, public_ipv6) = (switch("public-ipv4", true), switch("public-ipv6", false));
        let ipv6 = switch("ipv6", false) || public_ipv6;
        let ipv4 = switch("ipv4", false) || public_ipv4 || !ipv6;
        Self { ipv4, ipv6, public_ipv4, public_ipv6, use_internal_ip: switch("use-internal-ip", false) }
    }
}

fn read_subnet(provider: &Section) -> Option<Subnet> {
    let named = provider.get::<Subnet>("network");
    let id = text(provider, "subnet-id").map(|id| id.trim().to_owned());
    if id.as_ref().is_some_and(|id| !id.starts_with("/subscriptions/")) {
        provider.warn("subnet-id", "expected a whole id, which starts with /subscriptions/");
    }
    id.map(Subnet::Id).or(named)
}

impl FromYaml for Subnet {
    fn expected() -> String {
        "a network's name, or a mapping with network, subnet and resource-group".to_owned()
    }

    fn from_yaml(field: &Field) -> Option<Self> {
        let (network, subnet, resource_group) = match String::from_yaml(field) {
            Some(name) => (name, None, None),
            None => {
                let keys = Section::from_yaml(field)?;
                (
                    keys.require_ungated("network").unwrap_or_default(),
                    text(&keys, "subnet"),
                    text(&keys, "resource-group"),
                )
            }
        };
        Some(Self::Named { resource_group, network, subnet: subnet.unwrap_or_else(|| "default".to_owned()) })
    }
}

/// A label's tags, with an error for each name that Azure would refuse.
fn read_tags(label: &Section, fixed_key: &str, dynamic_key: &str) -> Properties {
    const FORBIDDEN: &str = r"<>%&\?/";
    let tags = Properties::read(label, fixed_key, dynamic_key);
    let names =
        tags.fixed.keys().map(|it| (fixed_key, it)).chain(tags.dynamic.keys().map(|it| (dynamic_key, it)));
    for (key, name) in names.filter(|(_, name)| name.contains(|it| FORBIDDEN.contains(it))) {
        label.error(key, format!("{name}: Azure allows none of {FORBIDDEN} in a tag's name"));
    }
    tags
}
