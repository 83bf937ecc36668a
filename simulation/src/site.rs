//! The site of one history: its providers, limits and files.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use slipway::config::{Config, Text, Texts};
use slipway::store::paths::NODES;
use slipway::store::{Done, Mode, Op};
use slipway_driver::Stamp;

use crate::backend::{Imagined, Instance};
use crate::judge;
use crate::stage::{Stage, State};

pub const TENANT: &str = "acme";
/// With their cores.
pub const LABELS: [(&str, i64); 3] = [("small", 1), ("big", 3), ("metal", 1)];
pub const SLOTS: usize = 2;
/// Every provider has this pool.
pub const MAIN: &str = "main";
/// A second pool of `cloud`, where that has a quota. It has no limit of its own.
const SIDE: &str = "side";

/// In cores. They stay the same throughout a history, so that there is no doubt which one applied.
#[derive(Clone, Default)]
pub struct Limits {
    /// Of each provider's main pool.
    pub pools: BTreeMap<&'static str, i64>,
    pub tenant: i64,
    /// Of the backend of `cloud`. Each job fits it, or it would wait out ten minutes.
    quota: Option<i64>,
    cloud_lacks_big: bool,
}

pub fn cores(label: &str) -> i64 {
    LABELS.iter().find(|(name, _)| *name == label).map_or(0, |(_, cores)| *cores)
}

impl Limits {
    /// `pods` has ids that can be foreseen, `cloud` has not, and `rack` has fixed hosts.
    pub fn draw(state: &mut State) -> Self {
        let providers: &[&str] =
            state.one_of(&[&["pods"][..], &["cloud"], &["pods", "cloud"], &["pods", "rack"], &["rack"]]);
        Self {
            pools: providers.iter().map(|name| (*name, state.dice.i64(2..=6))).collect(),
            tenant: state.dice.i64(2..=6),
            quota: state.chance(50).then(|| state.dice.i64(4..=6)),
            cloud_lacks_big: state.chance(40),
        }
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
            "cloud" if self.cloud_lacks_big || pool == SIDE => &["small"],
            _ => &["small", "big"],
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

/// A new file for a launcher. All that a reload may change is drawn afresh, and in a storm it may lack providers.
pub fn draw_config(stage: &Stage, host: usize, providers: &[&'static str]) -> anyhow::Result<Arc<Config>> {
    let mut state = stage.lock();
    let providers = Vec::from_iter(providers.iter().copied().filter(|_| !state.mishap(15)));
    let mut provider = |name: &&str| -> Value {
        let pools = state.limits.all_pools().filter(|(provider, ..)| provider == name);
        let pools = Vec::from_iter(pools.map(|(_, pool, limit)| json!({"name": pool, "max-cores": limit})));
        let (priority, concurrency) = (state.one_of(&[100, 100, 50]), state.one_of(&[-1, -1, 1]));
        json!({"name": name, "driver": "imagined", "priority": priority, "max-concurrency": concurrency, "pools": pools})
    };
    let providers = Vec::from_iter(providers.iter().map(&mut provider));
    let (min_ready, age) = (state.one_of(&[0, 0, 1, 2]), state.one_of(&[0, 0, 0, 45]));
    let file = json!({
        "labels": [{"name": "small", "min-ready": min_ready}, {"name": "big", "max-ready-age": age}, {"name": "metal"}],
        "tenant-resource-limits": [{"tenant-name": TENANT, "max-cores": state.limits.tenant}],
        "providers": providers,
    });
    state.note("files", &file);
    drop(state);
    let texts = Texts { main: Text { name: "simulation".into(), contents: file.to_string() }, secure: None };
    let (config, findings) = texts.parse(&[&Imagined { stage: stage.clone(), host }], &[]);
    config.map(Arc::new).ok_or_else(|| anyhow::anyhow!("{findings:?}"))
}

/// The node of a provider that nobody runs, a malformed record, and instances that only look like ours.
pub fn plant_strays(state: &mut State) -> anyhow::Result<()> {
    let in_state = state.one_of(&["init", "building", "ready", "in-use", "used", "hold", "deleting"]);
    let node = json!({"state": in_state, "state_time": 1, "provider": "elsewhere", "pool": "main", "type": ["small"]});
    for (id, record) in [("7000000001", node), ("7000000002", json!({"state": "odd", "provider": "pods"}))] {
        let (path, bytes) = (format!("{NODES}/{id}"), record.to_string().into_bytes());
        state.foreign.insert(path.clone());
        state.write(0, &[Op::Create { path, bytes, mode: Mode::Persistent }])?;
    }
    for provider in state.limits.pools.keys() {
        for node in ["by-hand", "7000000002", "7000000003"] {
            let instance =
                Instance { provider: (*provider).into(), node: node.into(), ..Instance::default() };
            state.cloud.instances().insert(format!("{provider}-{node}"), instance);
        }
    }
    Ok(())
}

/// An instance with the site's stamp, whose record has come and gone.
pub fn plant_leak(state: &mut State) -> Option<()> {
    let record =
        Op::Create { path: format!("{NODES}/"), bytes: Vec::new(), mode: Mode::PersistentSequential };
    let Done::Created(path) = state.write(0, &[record]).ok()?.0.pop()? else { return None };
    state.write(0, &[Op::delete(&path)]).ok()?;
    let instance = Instance {
        provider: (*state.limits.pools.keys().next()?).into(),
        node: path.rsplit('/').next()?.to_owned(),
        stamp: Some(Stamp { site: judge::site_id(state)?.as_str().into(), record: "1".into() }),
        maker: Some(state.site),
        ..Instance::default()
    };
    state.note("planted leaks", &instance.node);
    state.cloud.instances().insert(format!("leak-{}", state.site), instance);
    Some(())
}
