//! What is drawn for the site of one history: its limits, its files and its strays.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use slipway_driver::{CallLimits, LaunchTimeout, Resources, Stamp};
use slipway_launcher::{BackendConfig, Setup};
use slipway_model::config::{LabelPolicy, Provider};
use slipway_model::paths::NODES;
use slipway_model::{Mode, Op, OpResult};
use slipway_planner::OUTAGE_TIMEOUT;

use crate::backend::SimulatedBackend;
use crate::cloud::Instance;
use crate::judge;
use crate::limits::{Limits, TENANT, has_slots};
use crate::scans::SimulatedScans;
use crate::stage::{Stage, State};

/// Draws the providers. `pods` has ids that can be predicted, `cloud` has not, `rack` has fixed hosts, and
/// `meta` has slots on the nodes of the others.
pub fn draw_limits(state: &mut State) -> Limits {
    let providers: &[&str] = state.one_of(&[
        &["pods"][..],
        &["cloud"],
        &["pods", "cloud"],
        &["pods", "rack"],
        &["rack"],
        &["meta", "pods"],
        &["cloud", "meta"],
    ]);
    Limits {
        pools: providers.iter().map(|name| (*name, state.dice.i64(2..=6))).collect(),
        tenant: state.dice.i64(2..=6),
        quota: state.chance(50).then(|| state.dice.i64(4..=6)),
        cloud_lacks_big: state.chance(40),
        backing_times: (state.one_of(&[0, 5, 60]), state.one_of(&[None, None, Some(20)])),
    }
}

/// A new file for a launcher. All that a reload may change is drawn afresh, and in a storm it may lack providers.
pub fn draw_setup(stage: &Stage, host: usize, providers: &[&'static str]) -> Arc<Setup> {
    let (mut state, mut setup) = (stage.lock(), Setup::default());
    for &name in providers {
        if state.mishap(15) {
            continue;
        }
        let (priority, max_concurrency) =
            (state.one_of(&[100, 100, 50]), state.one_of(&[None, None, Some(1)]));
        state.note(
            "configured providers",
            format_args!("{name} on host {host}: {priority} {max_concurrency:?}"),
        );
        let image = state.one_of(&["old", "old", "old", "new"]);
        if state.images.insert((host, name), image).is_some_and(|before| before != image) {
            state.note("changed labels", format_args!("{name} on host {host}: {image}"));
        }
        let pools = state.limits.all_pools().filter(|(provider, ..)| *provider == name);
        let pools = pools
            .map(|(_, pool, limit)| (pool.into(), state.limits.pool(name, pool, limit, image)))
            .collect();
        let provider = Provider { driver: "simulated".into(), priority, max_concurrency, attempts: 2, pools };
        setup.config.providers.insert(name.into(), provider);
        let backend = BackendConfig {
            settings: match name {
                "meta" => Arc::new(SimulatedScans(stage.clone())),
                _ => Arc::new(SimulatedBackend { stage: stage.clone(), host, name: name.into(), image }),
            },
            call_limits: CallLimits::default(),
            launch_timeout: LaunchTimeout::EachAttempt(Duration::from_secs(300)),
            outage_timeout: OUTAGE_TIMEOUT,
            resource_kind: "nodes",
            source: json!([priority, max_concurrency, image]),
        };
        setup.backends.insert(name.into(), backend);
    }
    let (min_ready, age) = (state.one_of(&[0, 0, 1, 2]), state.one_of(&[None, None, None, Some(45)]));
    let max_ready = state.one_of(&[None, None, Some(4)]);
    state.note(
        "files",
        format_args!("host {host}: min-ready {min_ready}, max-ready {max_ready:?}, max-ready-age {age:?}"),
    );
    setup.config.labels = BTreeMap::from([
        ("small".into(), LabelPolicy { min_ready, max_ready, idle_budget: 100.0, max_ready_age: None }),
        ("big".into(), LabelPolicy { max_ready_age: age.map(Duration::from_secs), ..LabelPolicy::default() }),
        ("metal".into(), LabelPolicy::default()),
        ("slot".into(), LabelPolicy { min_ready: state.one_of(&[0, 0, 1]), ..LabelPolicy::default() }),
    ]);
    setup
        .config
        .tenants
        .insert(TENANT.into(), Resources::from_iter([(Resources::CORES, state.limits.tenant)]));
    Arc::new(setup)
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
    let Some(&provider) = state.limits.pools.keys().find(|name| !has_slots(name)) else { return Some(()) };
    let record =
        Op::Create { path: format!("{NODES}/"), bytes: Vec::new(), mode: Mode::PersistentSequential };
    let OpResult::Created(path) = state.write(0, &[record]).ok()?.0.pop()? else { return None };
    state.write(0, &[Op::delete(&path)]).ok()?;
    let instance = Instance {
        provider: provider.into(),
        node: path.rsplit('/').next()?.to_owned(),
        stamp: Some(Stamp {
            site: judge::site_id(state)?.as_str().into(),
            record: state.now().micros().to_string().into(),
        }),
        maker: Some(state.site),
        ..Instance::default()
    };
    state.note("planted leaks", &instance.node);
    state.cloud.instances().insert(format!("leak-{}", state.site), instance);
    Some(())
}
