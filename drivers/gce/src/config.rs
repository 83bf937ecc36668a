//! A provider's part of the configuration.

use std::collections::BTreeMap;

use serde::Serialize;
use slipway_cloud::access::Access;
use slipway_cloud::images::{Image, Images};
use slipway_cloud::keys::{Timing, limits, public_key, text};
use slipway_driver::{
    Amount, Error, ErrorKind, LabelName, LaunchSpec, PoolName, ProviderName, Resources, Result, recipe,
};
use slipway_yaml::Section;

#[derive(Debug)]
pub struct Provider {
    pub name: ProviderName,
    pub project: String,
    pub zone: String,
    pub timing: Timing,
    pub pools: BTreeMap<PoolName, Pool>,
}

#[derive(Debug)]
pub struct Pool {
    pub common: slipway_driver::Pool,
    pub network: Network,
    pub labels: BTreeMap<LabelName, Label>,
}

/// Where a pool's instances are, and how jobs reach them.
#[derive(Debug, Serialize)]
pub struct Network {
    /// The paths of the network and the subnet. Either implies the other, so one may be missing.
    pub network: Option<String>,
    pub subnet: Option<String>,
    pub public_ipv4: bool,
    pub use_internal_ip: bool,
    pub host_key_checking: bool,
}

#[derive(Debug, Serialize)]
pub struct Label {
    pub image: Image<Boot>,
    pub instance_type: String,
    pub volume_type: String,
    pub gibibytes: u32,
}

/// What an instance boots, and whom it lets in.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Boot {
    /// The image's path or URL. It wins over the family.
    pub id: Option<String>,
    pub project: String,
    pub family: String,
    pub public_key: Option<String>,
}

/// The region of a zone such as `us-central1-a`.
pub fn region_of(zone: &str) -> &str {
    zone.rsplit_once('-').map_or(zone, |(region, _)| region)
}

impl Provider {
    pub fn read(name: &ProviderName, provider: &Section) -> Self {
        let [project, region, zone] =
            ["project", "region", "zone"].map(|key| provider.require::<String>(key));
        if let Some((region, zone)) =
            region.zip(zone.as_ref()).filter(|(region, zone)| region != region_of(zone))
        {
            provider.warn("region", format!("zone {zone} is not in {region}, and its own region counts"));
        }
        let (project, zone) = (project.unwrap_or_default(), zone.unwrap_or_default());
        let images = Images::read(provider, None, &|image| read_image(image, &project));
        // Read here too, so that a provider without pools has no unknown keys.
        drop(Network::placement(provider, provider, ""));
        let pool = |(name, pool)| (name, Pool::read(&pool, provider, &images, (&project, &zone)));
        let pools = provider.named_as("pools").into_iter().map(pool).collect();
        Self { name: name.clone(), timing: Timing::read(provider, 2.0, 60), pools, project, zone }
    }

    pub fn label_of(&self, launch: &LaunchSpec) -> Result<(&Pool, &Label)> {
        let found =
            self.pools.get(&launch.pool).and_then(|pool| Some((pool, pool.labels.get(&launch.label)?)));
        found.ok_or_else(|| {
            Error::new(ErrorKind::Never, format!("{} has no label {}", launch.pool, launch.label))
        })
    }

    /// Each with the names of its pool and itself.
    pub fn labels(&self) -> impl Iterator<Item = ((PoolName, LabelName), &Pool, &Label)> {
        self.pools.iter().flat_map(|(pool_name, pool)| {
            pool.labels.iter().map(move |(name, label)| ((pool_name.clone(), name.clone()), pool, label))
        })
    }
}

impl Pool {
    fn read(
        pool: &Section,
        provider: &Section,
        images: &Images<Boot>,
        (project, zone): (&str, &str),
    ) -> Self {
        let (network, subnet, public_ipv4) = Network::placement(pool, provider, region_of(zone));
        let network = Network {
            network,
            subnet,
            public_ipv4,
            use_internal_ip: pool.get("use-internal-ip").unwrap_or(false),
            host_key_checking: pool.get("host-key-checking").unwrap_or(true),
        };
        let label = |(name, label): (LabelName, Section)| {
            let label = Label {
                image: images.of(&label),
                instance_type: label.require("instance-type").unwrap_or_default(),
                volume_type: text(&label, "volume-type").unwrap_or_else(|| "pd-standard".to_owned()),
                gibibytes: label.get("volume-size").unwrap_or(10),
            };
            (name, label)
        };
        let labels: BTreeMap<_, _> = pool.named_as("labels").into_iter().map(label).collect();
        let offered = labels.iter().map(|(name, label)| {
            let cost = Resources::instance(Amount::ZERO, Amount::ZERO);
            let recipe = Some(recipe(&(project, zone, &network, label)));
            (name.clone(), slipway_driver::Label { cost, recipe, ..Default::default() })
        });
        let common = slipway_driver::Pool {
            labels: offered.collect(),
            ..slipway_driver::Pool::read(pool, limits(pool, Resources::default()))
        };
        Self { common, network, labels }
    }
}

impl Network {
    /// The keys that a provider may set for all of its pools. A bare name is one in the provider's project.
    fn placement(pool: &Section, provider: &Section, region: &str) -> (Option<String>, Option<String>, bool) {
        let path = |key, folder: &str| link(pool, key, folder).or(link(provider, key, folder));
        let subnet = path("subnet", &format!("regions/{region}/subnetworks"));
        let usual = subnet.is_none().then(|| "global/networks/default".to_owned());
        let public_ipv4 = pool.get("public-ipv4").or(provider.get("public-ipv4")).unwrap_or(true);
        (path("network", "global/networks").or(usual), subnet, public_ipv4)
    }
}

/// The path or URL of a resource in such a `folder`, where a bare name is looked for.
fn link(section: &Section, key: &str, folder: &str) -> Option<String> {
    let (name, kind) = (text(section, key)?, folder.rsplit('/').next()?);
    if name.contains('/') && !name.contains(&format!("/{kind}/")) {
        section.error(key, format!("expected a name, or a path or URL with /{kind}/ in it"));
    }
    Some(if name.contains('/') { name } else { format!("{folder}/{name}") })
}

fn read_image(image: &Section, project: &str) -> (Boot, Access) {
    let (id, family, access) =
        (link(image, "image-id", "global/images"), text(image, "image-family"), Access::read(image));
    if id.is_none() && family.is_none() {
        image.ungated().error("name", "the image needs either image-id or image-family");
    }
    let public_key = public_key(image, "key").map(|key| key.trim().to_owned());
    if public_key.is_some() && access.username.is_none() {
        image.ungated().error("key", "it needs the username whose key it is");
    }
    let project = text(image, "image-project").unwrap_or_else(|| project.to_owned());
    (Boot { id, project, family: family.unwrap_or_default(), public_key }, access)
}
