//! The providers, pools and limits of one site.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Amount, Backing, Host, HostId, Label, Pool, Resources};

pub const TENANT: &str = "acme";
/// The labels, with their cores.
pub const LABELS: [(&str, i64); 4] = [("small", 1), ("big", 3), ("metal", 1), ("slot", 1)];
/// The slots of the fixed host, and of each backing node.
pub const SLOTS: usize = 2;
/// Every provider has this pool.
pub const MAIN: &str = "main";
/// A second pool of `cloud`, where that has a quota. It has no limit of its own.
const SIDE: &str = "side";

/// The site's limits, in cores. They stay the same throughout a history, so that there is no doubt which one applied.
#[derive(Clone, Default)]
pub struct Limits {
    /// The limit of each provider's main pool.
    pub pools: BTreeMap<&'static str, i64>,
    pub tenant: i64,
    /// The quota of the backend of `cloud`. Each job fits it, or it would wait out ten minutes.
    pub quota: Option<i64>,
    pub cloud_lacks_big: bool,
    /// The `grace-time` and `max-age` of backing nodes, in seconds.
    pub backing_times: (u64, Option<u64>),
}

/// Whether the provider's nodes are slots, which have no resources.
pub fn has_slots(provider: &str) -> bool {
    matches!(provider, "rack" | "meta")
}

pub fn cores(label: &str) -> i64 {
    LABELS.iter().find(|(name, _)| *name == label).map_or(0, |(_, cores)| *cores)
}

impl Limits {
    /// Pools with room for all of a script's jobs.
    #[cfg(test)]
    pub fn roomy(providers: &[&'static str], tenant: i64) -> Self {
        Self { pools: providers.iter().map(|name| (*name, 6)).collect(), tenant, ..Self::default() }
    }

    pub fn quota(&self, provider: &str) -> Option<i64> {
        self.quota.filter(|_| provider == "cloud")
    }

    /// Each with its provider before it, and its limit after it.
    pub fn all_pools(&self) -> impl Iterator<Item = (&'static str, &'static str, Option<i64>)> {
        self.pools.iter().flat_map(|(provider, limit)| {
            let side = self.quota(provider).map(|_| (*provider, SIDE, None));
            [(*provider, MAIN, Some(*limit))].into_iter().chain(side)
        })
    }

    pub fn labels(&self, provider: &str, pool: &str) -> &'static [&'static str] {
        match provider {
            "rack" => &["metal"],
            "meta" => &["slot"],
            "cloud" if self.cloud_lacks_big || pool == SIDE => &["small"],
            _ => &["small", "big"],
        }
    }

    pub fn pool(&self, provider: &str, pool: &str, limit: Option<i64>, image: &str) -> Pool {
        let label = |name: &&str| {
            let cost = Resources::instance(cores(name).into(), Amount::ZERO);
            (
                (*name).into(),
                Label {
                    cost,
                    checked_before_use: provider != "cloud",
                    recipe: (*name == "small").then(|| image.into()),
                    ..Label::default()
                },
            )
        };
        let host = (rack_host(), Host { labels: vec!["metal".into()], slots: SLOTS as u32 });
        let backing = Backing {
            label: "small".into(),
            slots: SLOTS as u32,
            grace_time: Duration::from_secs(self.backing_times.0),
            max_age: self.backing_times.1.map(Duration::from_secs),
            timeout: Duration::from_secs(3600),
            ..Backing::default()
        };
        Pool {
            backing: (provider == "meta").then(|| [("slot".into(), backing)].into()),
            limits: limit.map(|limit| (Resources::CORES, limit)).into_iter().collect(),
            labels: self.labels(provider, pool).iter().map(label).collect(),
            hosts: (provider == "rack").then(|| Arc::new([host].into_iter().collect())),
            ..Pool::default()
        }
    }

    /// Worked out here, and not by the planner.
    pub fn can_serve(&self, labels: &[&str], tenant: Option<&str>) -> bool {
        let needed: i64 = labels.iter().map(|label| cores(label)).sum();
        let fits = self.all_pools().any(|(provider, pool, limit)| {
            labels.iter().all(|label| self.labels(provider, pool).contains(label))
                && (provider != "rack" || labels.len() <= SLOTS)
                && limit.into_iter().chain(self.quota(provider)).all(|limit| needed <= limit)
        });
        fits && (tenant != Some(TENANT) || needed <= self.tenant)
    }
}

pub fn rack_host() -> HostId {
    HostId { name: "host".into(), username: "zuul".into(), port: 22 }
}
