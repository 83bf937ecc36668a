//! A provider's part of the configuration.

mod capsule;
mod image;
mod server;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use slipway_driver::{
    Amount, Error, ErrorKind, LabelName, LaunchSpec, Name, NodeInfo, PoolName, ProviderName, Recipe,
    Resources, Result, ZoneName, recipe,
};
use slipway_yaml::{Names, Section};

pub use self::capsule::CapsuleLabel;
use self::image::Images;
pub use self::image::{Image, ImageSource};
pub use self::server::{FlavorWish, ServerLabel};

pub const VOLUMES: &str = "volumes";
pub const VOLUME_GB: &str = "volume-gb";
const BUILDERS_KEYS: &[&str] = &["image-name-format", "image-upload-timeout", "post-upload-hook"];

#[derive(Debug)]
pub struct Provider {
    pub name: ProviderName,
    pub cloud: Option<String>,
    pub region: Option<String>,
    pub attempts: u32,
    /// The time for each attempt.
    pub launch_timeout: Duration,
    pub boot_timeout: Duration,
    pub clean_floating_ips: bool,
    pub sweeps_ports: bool,
    /// Whether Nova is asked what servers use.
    pub reads_diagnostics: bool,
    pub pools: BTreeMap<PoolName, Pool>,
}

#[derive(Debug)]
pub struct Pool {
    pub common: slipway_driver::Pool,
    /// Empty for all that are available.
    pub zones: Vec<ZoneName>,
    pub security_groups: Vec<String>,
    pub auto_floating_ip: bool,
    pub labels: BTreeMap<LabelName, Label>,
}

#[derive(Debug, Serialize)]
pub struct Label {
    pub host_key_checking: bool,
    pub kind: Kind,
}

#[derive(Debug, Serialize)]
pub enum Kind {
    Server(Box<ServerLabel>),
    Capsule(Box<CapsuleLabel>),
    /// Nodepool loads a file with such a label and fails its launches. This says why.
    Flawed(String),
}

fn reads_diagnostics(provider: &Section) -> bool {
    let Some(source) = provider.get::<serde_json::Value>("usage-source") else { return true };
    if source != "diagnostics" && source != "none" {
        provider.warn_gated("usage-source", "expected diagnostics or none; nothing is sampled");
    }
    source == "diagnostics"
}

impl Provider {
    pub fn read(name: &ProviderName, provider: &Section) -> Self {
        provider.ignore(BUILDERS_KEYS);
        if provider.has("nodepool-id") {
            provider.note(
                "nodepool-id",
                "has no effect, as in Nodepool 11; the provider's name marks its servers",
            );
        }
        let images = Images::read(provider);
        let seconds = |key, default| provider.get(key).unwrap_or(Duration::from_secs(default));
        let attempts = provider.get::<i64>("launch-retries").unwrap_or(3);
        let (cloud, region) = (text(provider, "cloud"), text(provider, "region-name"));
        let pool =
            |(name, pool): (Name, Section)| (name.into(), Pool::read(&pool, &images, [&cloud, &region]));
        Self {
            name: name.clone(),
            cloud: cloud.clone(),
            region: region.clone(),
            attempts: attempts.max(1).try_into().unwrap_or(u32::MAX),
            launch_timeout: seconds("launch-timeout", 3600),
            boot_timeout: seconds("boot-timeout", 60),
            clean_floating_ips: provider.get("clean-floating-ips").unwrap_or(false),
            sweeps_ports: provider.get::<i64>("port-cleanup-interval").is_none_or(|seconds| seconds > 0),
            reads_diagnostics: reads_diagnostics(provider),
            pools: provider.named_by("pools", "name", Names::Unchecked).into_iter().map(pool).collect(),
        }
    }

    pub fn label_of(&self, launch: &LaunchSpec) -> Result<(&Pool, &Label)> {
        let found =
            self.pools.get(&launch.pool).and_then(|pool| Some((pool, pool.labels.get(&launch.label)?)));
        found.ok_or_else(|| {
            Error::new(ErrorKind::Never, format!("{} has no label {}", launch.pool, launch.label))
        })
    }

    /// Each with the names of its pool and itself.
    pub fn labels(&self) -> impl Iterator<Item = ((PoolName, LabelName), &Label)> {
        self.pools.iter().flat_map(|(pool_name, pool)| {
            pool.labels.iter().map(|(name, label)| ((pool_name.clone(), name.clone()), label))
        })
    }

    pub fn server_labels(&self) -> impl Iterator<Item = &ServerLabel> {
        self.labels().filter_map(|(_, label)| match &label.kind {
            Kind::Server(server) => Some(&**server),
            _ => None,
        })
    }

    pub fn has_servers(&self) -> bool {
        self.server_labels().next().is_some()
    }

    pub fn has_capsules(&self) -> bool {
        self.labels().any(|(_, label)| matches!(label.kind, Kind::Capsule(_)))
    }

    pub fn has_volumes(&self) -> bool {
        self.makes_volumes() || self.server_labels().any(|label| label.volume.is_some())
    }

    /// Whether a capsule label has volumes that we make and delete ourselves.
    pub fn makes_volumes(&self) -> bool {
        self.labels().any(|(_, label)| matches!(&label.kind, Kind::Capsule(it) if !it.new_volumes.is_empty()))
    }

    /// What the configuration tells of a node's record.
    pub fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        let info = match self.label_of(launch).map(|(_, label)| &label.kind) {
            Ok(Kind::Server(server)) => server.image.info(),
            Ok(Kind::Capsule(capsule)) => capsule.access.info(),
            Ok(Kind::Flawed(_)) | Err(_) => NodeInfo::default(),
        };
        let info = NodeInfo { cloud: self.cloud.clone(), region: self.region.clone(), ..info };
        launch.image.iter().fold(info, |info, upload| upload.applied_to(info))
    }

    /// How long to wait for host keys. `None` if the launch's label has `host-key-checking: false`.
    pub fn boot_timeout_of(&self, launch: &LaunchSpec) -> Option<Duration> {
        self.label_of(launch).is_ok_and(|(_, label)| label.host_key_checking).then_some(self.boot_timeout)
    }
}

impl Pool {
    fn read(pool: &Section, images: &Images, place: [&Option<String>; 2]) -> Self {
        let mut common = slipway_driver::Pool::read(pool, read_limits(pool));
        common.ignores_backend_limits = pool.get("ignore-provider-quota").unwrap_or(false);
        let networks: Vec<String> = pool.get("networks").unwrap_or_default();
        let checking = pool.get("host-key-checking").unwrap_or(true);
        let label = |(name, label): (LabelName, Section)| {
            let kind = match label.get::<String>("type").as_deref() {
                Some("capsule") => Kind::Capsule(Box::new(CapsuleLabel::read(&label))),
                other => {
                    // Only a warning, since Nodepool loads a file with any such key.
                    if let Some(other) = other.filter(|other| *other != "server") {
                        label.warn_gated(
                            "type",
                            format!("{other} is neither server nor capsule, and counts as server"),
                        );
                    }
                    ServerLabel::read(&label, images, &networks).map_or_else(Kind::Flawed, Kind::Server)
                }
            };
            (name, Label { host_key_checking: label.get("host-key-checking").unwrap_or(checking), kind })
        };
        let labels: BTreeMap<_, _> = pool.named_as("labels").into_iter().map(label).collect();
        let security_groups: Vec<String> = pool.get("security-groups").unwrap_or_default();
        let auto_floating_ip = pool.get("auto-floating-ip").unwrap_or(true);
        let shared = recipe(&(place, &security_groups, auto_floating_ip));
        common.labels = labels.iter().map(|(name, label)| (name.clone(), label.common(&shared))).collect();
        // A flawed label has no cost to go by.
        if labels.values().all(|label| !matches!(label.kind, Kind::Flawed(_))) {
            check_volume_limits(pool, &common);
        }
        Self {
            common,
            zones: pool.get("availability-zones").unwrap_or_default(),
            security_groups,
            auto_floating_ip,
            labels,
        }
    }
}

impl Label {
    /// `shared` stands for the provider's and the pool's part in its nodes.
    fn common(&self, shared: &Recipe) -> slipway_driver::Label {
        let (cost, image) = match &self.kind {
            Kind::Server(server) => (server.cost(0, 0), server.image.diskimage()),
            Kind::Capsule(capsule) => (capsule.cost.clone(), None),
            Kind::Flawed(_) => (Resources::instance(Amount::ZERO, Amount::ZERO), None),
        };
        // The backend's limits are Nova's.
        slipway_driver::Label {
            cost,
            image,
            recipe: Some(recipe(&(shared, self))),
            flaw: if let Kind::Flawed(why) = &self.kind { Some(why.clone()) } else { None },
            per_request: false,
            checked_before_use: false,
            unmetered: matches!(self.kind, Kind::Capsule(_)),
        }
    }
}

fn read_limits(pool: &Section) -> Resources {
    let limit = |resource: &'static str| Some((resource, pool.get::<i64>(&format!("max-{resource}"))?));
    // To Nodepool, a limit of 0 on volumes is none.
    let volumes = [VOLUMES, VOLUME_GB].into_iter().filter_map(limit).filter(|(_, most)| *most != 0);
    [Resources::CORES, Resources::RAM].into_iter().filter_map(limit).chain(volumes).collect()
}

fn check_volume_limits(pool: &Section, common: &slipway_driver::Pool) {
    if common.labels.is_empty() || common.labels.values().any(|label| label.cost.get(VOLUMES).is_some()) {
        return;
    }
    for resource in [VOLUMES, VOLUME_GB].into_iter().filter(|resource| common.limits.get(resource).is_some())
    {
        pool.warn(&format!("max-{resource}"), "limits nothing, as no label here has a volume");
    }
}

/// Reports a label that needs one of two keys, and gives the words.
fn lacks_both(label: &Section, [one, other]: [&str; 2]) -> String {
    let why = format!("the label has neither {one} nor {other}");
    // An empty value is enough for Nodepool's validator.
    if label.has(one) || label.has(other) {
        label.warn("name", &why);
    } else {
        label.warn_gated("name", &why);
    }
    why
}

/// Empty text counts as none, as it does in Python.
fn text(section: &Section, key: &str) -> Option<String> {
    section.get::<String>(key).filter(|text| !text.is_empty())
}
