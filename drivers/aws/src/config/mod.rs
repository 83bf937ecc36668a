//! A provider's part of the configuration.

mod image;
mod label;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;

use serde::Serialize;
use slipway_cloud::keys::{Timing, limits, text};
use slipway_driver::{
    Amount, Error, ErrorKind, LabelName, LaunchSpec, NodeInfo, PoolName, ProviderName, Resources, Result,
    ZoneName, recipe,
};
use slipway_yaml::Section;

pub use self::image::{Filter, Image, ImageSource};
use self::image::{Images, read_images};
pub use self::label::{Label, Volume};

/// What records call the cloud.
const CLOUD: &str = "AWS";
const BUILDERS_KEYS: &[&str] = &["image-format", "image-import-timeout", "post-upload-hook"];

#[derive(Debug)]
pub struct Provider {
    pub name: ProviderName,
    pub region: String,
    pub profile: Option<String>,
    pub timing: Timing,
    /// Where nodepool-builder puts the files of its uploads.
    pub bucket: Option<String>,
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
    /// Empty for the default ones.
    pub subnets: Vec<String>,
    pub security_groups: Vec<String>,
    pub zone: Option<ZoneName>,
    pub public_ipv4: bool,
    pub public_ipv6: bool,
    pub use_internal_ip: bool,
    pub host_key_checking: bool,
}

impl Provider {
    pub fn read(name: &ProviderName, provider: &Section) -> Self {
        provider.ignore(BUILDERS_KEYS);
        let region: String = provider.require("region-name").unwrap_or_default();
        if !is_region(&region) && provider.has("region-name") {
            provider.error("region-name", "expected a region such as us-east-1");
        }
        let (images, profile) = (read_images(provider), text(provider, "profile-name"));
        // Read here too, so that a provider without pools has no unknown keys.
        drop((limits(provider, Resources::default()), Network::switches(provider, provider)));
        let pool = |(name, pool)| (name, Pool::read(&pool, provider, &images, (&region, &profile)));
        Self {
            name: name.clone(),
            pools: provider.named_as("pools").into_iter().map(pool).collect(),
            timing: Timing::read(provider, 2.0, 180),
            bucket: provider.section("object-storage").and_then(|storage| text(&storage, "bucket-name")),
            region,
            profile,
        }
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

    /// What the configuration tells of a node's record.
    pub fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        let Ok((_, label)) = self.label_of(launch) else { return NodeInfo::default() };
        let properties = [("fleet", label.strategy.is_some()), ("spot", label.is_spot)];
        NodeInfo {
            cloud: Some(CLOUD.to_owned()),
            region: Some(self.region.clone()),
            node_properties: Some(
                properties.into_iter().map(|(key, it)| (key.to_owned(), it.into())).collect(),
            ),
            ..label.image.info(launch.image.as_ref())
        }
    }
}

impl Pool {
    fn read(pool: &Section, provider: &Section, images: &Images, account: (&str, &Option<String>)) -> Self {
        let mut common =
            slipway_driver::Pool::read(pool, limits(pool, limits(provider, Resources::default())));
        let [public_ipv4, public_ipv6, use_internal_ip, host_key_checking] =
            Network::switches(pool, provider);
        let network = Network {
            subnets: one_or_several(pool, "subnet-id"),
            security_groups: one_or_several(pool, "security-group-id"),
            zone: text(pool, "availability-zone").map(Into::into),
            // The old name wins, as in Nodepool.
            public_ipv4: pool.get("public-ip-address").unwrap_or(public_ipv4),
            public_ipv6,
            use_internal_ip,
            host_key_checking,
        };
        let label = |(name, label)| (name, Label::read(&label, images, network.zone.is_some()));
        let labels: BTreeMap<LabelName, _> = pool.named_as("labels").into_iter().map(label).collect();
        let offered = labels.iter().map(|(name, label)| {
            let offered = slipway_driver::Label {
                cost: Resources::instance(Amount::ZERO, Amount::ZERO),
                image: (label.image.source == ImageSource::Upload).then(|| label.image.name.clone()),
                // AWS can take a spot instance back at any time.
                checked_before_use: label.is_spot,
                recipe: Some(recipe(&(account, &network, label))),
                ..Default::default()
            };
            (name.clone(), offered)
        });
        common.labels = offered.collect();
        Self { common, network, labels }
    }
}

impl Network {
    /// The keys that a provider sets for all of its pools.
    fn switches(pool: &Section, provider: &Section) -> [bool; 4] {
        [
            ("public-ipv4", true),
            ("public-ipv6", false),
            ("use-internal-ip", false),
            ("host-key-checking", true),
        ]
        .map(|(key, default)| pool.get(key).or(provider.get(key)).unwrap_or(default))
    }
}

/// Reads Nodepool's key, and our own with an `s` for a list.
fn one_or_several(pool: &Section, key: &str) -> Vec<String> {
    let several = format!("{key}s");
    match (text(pool, key), pool.get::<Vec<String>>(&several)) {
        (Some(_), Some(_)) => {
            pool.error(&several, format!("give either this or {key}"));
            Vec::new()
        }
        (one, several) => several.into_iter().flatten().chain(one).collect(),
    }
}

/// Whether it can be a region's name, which becomes part of a host's.
pub fn is_region(name: &str) -> bool {
    name.ends_with(|c: char| c.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
}
