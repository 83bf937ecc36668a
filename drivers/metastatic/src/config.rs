//! A provider's part of the configuration.

use std::collections::BTreeMap;
use std::time::Duration;

use slipway_driver::{Amount, Backing, Label, LabelName, Pool, PoolName, Resources, recipe};
use slipway_yaml::Section;

/// More jobs at once than any one machine runs.
const MAX_SLOTS: i64 = 10_000;

#[derive(Debug)]
pub(crate) struct Provider {
    pub pools: BTreeMap<PoolName, Pool>,
    pub attempts: u32,
    pub launch_timeout: Duration,
    pub boot_timeout: Duration,
}

impl Provider {
    pub fn read(provider: &Section) -> Self {
        for key in ["rate-limit", "max-calls-in-flight", "call-timeout"] {
            if provider.has(key) {
                provider.note(key, "has no effect, as this driver calls no backend");
            }
        }
        let launch_timeout = provider.get("launch-timeout").unwrap_or(Duration::from_secs(3600));
        let mut known = BTreeMap::new();
        let pool = |(name, pool): (PoolName, Section)| (name, read_pool(&pool, launch_timeout, &mut known));
        let attempts = provider.get::<i64>("launch-retries").unwrap_or(3);
        Self {
            pools: provider.named_as("pools").into_iter().map(pool).collect(),
            attempts: attempts.max(1).try_into().unwrap_or(u32::MAX),
            launch_timeout,
            boot_timeout: provider.get("boot-timeout").unwrap_or(Duration::from_secs(120)),
        }
    }

    /// Whether the label has `host-key-checking`.
    pub fn scans(&self, pool: &PoolName, label: &LabelName) -> bool {
        self.pools.get(pool).and_then(|pool| pool.labels.get(label)).is_some_and(|it| it.checked_before_use)
    }
}

/// `known` has the labels of the provider's earlier pools.
fn read_pool(section: &Section, timeout: Duration, known: &mut BTreeMap<LabelName, Backing>) -> Pool {
    let mut pool = Pool::read(section, Resources::default());
    let scans = section.get("host-key-checking").unwrap_or(false);
    let mut backings = BTreeMap::new();
    for (name, label) in section.named_as::<LabelName>("labels") {
        let own = read_backing(&label, timeout);
        if let Some(other) = known.iter().find_map(|(name, other)| disagree(&own, other).then_some(name)) {
            let why = format!(
                "{other} has the same backing-label, so both need the same max-parallel-jobs, grace-time, \
                 min-retention-time and max-age"
            );
            label.error("backing-label", why);
        }
        let backing = known.entry(name.clone()).or_insert_with(|| own.clone());
        if *backing != own && !disagree(&own, backing) {
            label.warn(
                "name",
                format!("pools share the backing nodes of {name}, so an earlier pool's settings count"),
            );
        }
        let offered = Label {
            cost: Resources::instance(Amount::ZERO, Amount::ZERO),
            checked_before_use: label.get("host-key-checking").unwrap_or(scans),
            recipe: Some(recipe(&backing.label)),
            ..Label::default()
        };
        pool.labels.insert(name.clone(), offered);
        backings.insert(name, backing.clone());
    }
    Pool { backing: Some(backings), ..pool }
}

fn read_backing(label: &Section, timeout: Duration) -> Backing {
    let slots = label.get::<i64>("max-parallel-jobs").unwrap_or(1);
    if !(1..=MAX_SLOTS).contains(&slots) {
        label.ungated().error("max-parallel-jobs", format!("expected a number from 1 to {MAX_SLOTS}"));
    }
    let backing = Backing {
        label: label.require("backing-label").unwrap_or_default(),
        slots: slots.try_into().unwrap_or(1),
        grace_time: label.get("grace-time").unwrap_or(Duration::from_secs(60)),
        min_retention: label.get("min-retention-time").unwrap_or_default(),
        max_age: label.get("max-age").filter(|age: &Duration| !age.is_zero()),
        timeout,
        is_shared: label.get("share-between-tenants").unwrap_or(false),
    };
    if backing.max_age.is_some_and(|age| age < backing.min_retention) {
        label.ungated().error("max-age", "is below min-retention-time");
    }
    backing
}

/// Nodepool refuses such a file, and so a site that may go back to it must not have one.
fn disagree(one: &Backing, other: &Backing) -> bool {
    let settings = |it: &Backing| (it.slots, it.grace_time, it.min_retention, it.max_age);
    one.label == other.label && settings(one) != settings(other)
}
