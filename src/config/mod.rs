//! `nodepool.yaml` and the secure file. Each driver reads its own part of a provider.

mod diskimages;
mod files;
mod provider;
mod references;
#[cfg(test)]
mod schema;
mod substitution;
#[cfg(test)]
mod tests;
mod webapp;
mod zookeeper;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use slipway_driver::{Amount, Driver, HostId, Hosts, Name, Resources};
use slipway_yaml::{Names, Section, suggestion};

pub use diskimages::DiskImage;
pub use files::{Files, Text, Texts};
pub use provider::Provider;
pub use webapp::Webapp;
pub use zookeeper::{Server, Tls, ZooKeeper};

/// Nodepool's keys that have no use here, most of them the image builder's.
const UNUSED_KEYS: &[&str] = &["elements-dir", "images-dir", "build-log-dir", "build-log-retention"];

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub zookeeper: ZooKeeper,
    pub webapp: Webapp,
    pub labels: BTreeMap<Name, LabelPolicy>,
    pub diskimages: BTreeMap<Name, DiskImage>,
    pub max_hold_age: Option<Duration>,
    /// Each tenant's limits.
    pub tenants: BTreeMap<Name, Resources>,
    /// Only those whose driver we have.
    pub providers: BTreeMap<Name, Provider>,
    /// The other providers, each with the driver that it names.
    pub left_out: BTreeMap<Name, Name>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LabelPolicy {
    pub min_ready: u32,
    pub max_ready_age: Option<Duration>,
}

impl Config {
    /// All fixed hosts, each with its provider.
    pub fn hosts(&self) -> impl Iterator<Item = (Name, HostId)> {
        self.providers.iter().flat_map(|(name, provider)| {
            let hosts = provider.offer.pools.values().filter_map(|pool| pool.hosts.as_deref());
            hosts.flat_map(Hosts::ids).map(|host| (name.clone(), host.clone()))
        })
    }

    fn read(root: &Section, secure: zookeeper::Access, drivers: &[&dyn Driver]) -> Self {
        if root.is_blank() {
            // This is also what a reload sees while an editor rewrites the file.
            root.error("", "the file is empty");
        }
        root.ignore(UNUSED_KEYS);
        let labels = root.named("labels").into_iter().map(|(name, label)| (name, LabelPolicy::read(&label)));
        let labels = labels.collect();
        let diskimages = diskimages::read(root);
        let tenants = root.named_by("tenant-resource-limits", "tenant-name", Names::Unchecked).into_iter();
        let mut left_out = BTreeMap::new();
        let providers = root.named("providers").into_iter().filter_map(|(name, section)| {
            let Some(provider) = Provider::read(&name, &section, drivers, &labels) else {
                left_out.insert(name, section.get::<Name>("driver").unwrap_or_default());
                return None;
            };
            references::check_images(root, &section, &diskimages);
            Some((name, provider))
        });
        let providers: BTreeMap<_, _> = providers.collect();
        let offered =
            providers.values().flat_map(|it| it.offer.pools.values()).flat_map(|it| it.labels.values());
        let used = BTreeSet::from_iter(offered.flat_map(|label| label.cost.iter()).map(|(name, _)| &**name));
        let tenants = tenants.map(|(name, tenant)| (name, tenant_limits(&tenant, &used))).collect();
        Self {
            zookeeper: ZooKeeper::read(root, secure),
            webapp: Webapp::read(root),
            max_hold_age: age_limit(root, "max-hold-age"),
            tenants,
            providers,
            left_out,
            labels,
            diskimages,
        }
    }
}

impl LabelPolicy {
    fn read(label: &Section) -> Self {
        Self {
            // Older files use -1 for "none".
            min_ready: label.get::<i64>("min-ready").map_or(0, saturate),
            max_ready_age: age_limit(label, "max-ready-age"),
        }
    }
}

fn saturate(count: i64) -> u32 {
    count.max(0).try_into().unwrap_or(u32::MAX)
}

/// Zero or less means no limit.
fn age_limit(section: &Section, key: &str) -> Option<Duration> {
    section.get::<f64>(key).filter(|seconds| *seconds > 0.0).and_then(|_| section.get(key))
}

/// A key that Nodepool does not know limits the resource of that very name, and beats the `max-` form.
fn tenant_limits(tenant: &Section, used: &BTreeSet<&str>) -> Resources {
    const RENAMED: [(&str, &str); 5] = [
        ("max-servers", Resources::INSTANCES),
        ("max-cores", Resources::CORES),
        ("max-ram", Resources::RAM),
        ("max-volumes", "volumes"),
        ("max-volume-gb", "volume-gb"),
    ];
    let mut others = tenant.keys();
    others.retain(|key| key != "tenant-name" && RENAMED.iter().all(|(known, _)| key != known));
    let keys = RENAMED.into_iter().chain(others.iter().map(|key| (&**key, &**key)));
    let limits = keys.filter_map(|(key, resource)| {
        let limit = tenant.get::<f64>(key).filter(|limit| *limit < f64::INFINITY)?;
        if !used.contains(resource) && RENAMED.iter().all(|(_, usual)| resource != *usual) {
            let hint = suggestion(key, RENAMED.iter().map(|(key, _)| key).chain(used));
            tenant.warn(key, format!("no label in this file uses a resource of that name{hint}"));
        }
        Some((resource, Amount::from_f64(limit)))
    });
    limits.collect()
}
