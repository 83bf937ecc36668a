//! A provider's part of the configuration.

mod label;
mod sizes;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use slipway_driver::{Amount, Name, Resources};
use slipway_yaml::Section;

pub use self::label::{Container, Label, LabelDefaults, PodSpec, PodTemplate};
pub use self::sizes::Sizes;
use self::sizes::amounts;

pub const LAUNCH_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub struct Provider {
    pub name: Name,
    pub context: Option<String>,
    pub attempts: u32,
    pub pools: BTreeMap<Name, Pool>,
}

#[derive(Debug)]
pub struct Pool {
    pub offer: slipway_driver::Pool,
    pub labels: BTreeMap<Name, Label>,
}

impl Provider {
    pub fn read(name: &Name, provider: &Section) -> Self {
        let mut limits = read_limits(provider, Resources::default());
        if let Some(servers) = provider.get::<i64>("max-servers") {
            limits.set(Resources::INSTANCES, servers.into());
            let note =
                format!("each pool without its own is limited to {servers}; Nodepool ignores this key");
            provider.note("max-servers", note);
        }
        let pool = |(name, pool): (Name, Section)| (name, Pool::read(&pool, limits.clone(), wants_pod));
        Self {
            name: name.clone(),
            context: provider.get("context"),
            attempts: provider
                .get::<i64>("launch-retries")
                .map_or(3, |n| n.max(1).try_into().unwrap_or(u32::MAX)),
            pools: provider.named("pools").into_iter().map(pool).collect(),
        }
    }

    pub fn label(&self, pool: &str, label: &str) -> Option<&Label> {
        self.pools.get(pool)?.labels.get(label)
    }
}

impl Pool {
    /// `limits` are the provider's, which are defaults for each pool and never a total.
    pub fn read(pool: &Section, limits: Resources, wants_pod: fn(&Section) -> bool) -> Self {
        let mut offer = slipway_driver::Pool::read(pool, read_limits(pool, limits));
        let defaults = LabelDefaults::read(pool);
        let mut labels = BTreeMap::new();
        for (name, section) in pool.named("labels") {
            let label = Label::read(&name, &section, &defaults, wants_pod(&section));
            offer
                .labels
                .insert(name.clone(), slipway_driver::Label { cost: label.cost.clone(), perishable: false });
            labels.insert(name, label);
        }
        Self { offer, labels }
    }
}

/// Overlays `limits` with a provider's or a pool's own.
pub fn read_limits(section: &Section, mut limits: Resources) -> Resources {
    for (key, resource) in [("max-cores", Resources::CORES), ("max-ram", Resources::RAM)] {
        limits.extend(section.get::<f64>(key).map(|limit| (resource, Amount::from_f64(limit))));
    }
    limits.extend(amounts(section, "max-resources"));
    limits
}

fn wants_pod(label: &Section) -> bool {
    match label.require::<String>("type").as_deref() {
        Some("namespace") | None => false,
        Some("pod") => true,
        Some(other) => {
            label.warn("type", format!("{other:?} is neither pod nor namespace, and is taken as pod"));
            true
        }
    }
}
