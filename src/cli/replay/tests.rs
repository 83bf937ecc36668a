//! Replays whose figures can be worked out by hand.

use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use serde_json::{Value, json};
use slipway_launcher::replay::{Demand, Job, NodeUse, Outcome, changes, replay};
use slipway_model::config::Config;
use slipway_model::time::Time;

use super::report::{Advice, Report};
use crate::config::{Text, Texts};

const HOUR: u64 = 3600;

fn parse(contents: String) -> Config {
    let (setup, findings) =
        Texts { main: Text { name: "f".into(), contents }, secure: None }.parse(crate::DRIVERS, &[]);
    setup.unwrap_or_else(|| panic!("{findings:?}")).config
}

/// One pool with the label `a`. The arguments add keys at the top, to the label, the provider and the pool.
fn config(top: &str, label: &str, provider: &str, pool: &str) -> Config {
    parse(format!(
        "labels: [{{name: a, {label}}}]\n{top}\nproviders: [{{name: p, driver: kubernetes,
           pools: [{{name: x, labels: [{{name: a, type: pod, image: i}}], {pool}}}], {provider}}}]"
    ))
}

/// Jobs of the tenant `t`, each with its arrival, label and duration. Each launch takes 90 s.
fn demand(jobs: impl IntoIterator<Item = (u64, &'static str, u64)>) -> Demand {
    let job = |(arrival, label, runs): (u64, &str, u64)| Job {
        arrival: Time::from_seconds(arrival as f64),
        priority: Job::NORMAL_PRIORITY,
        tenant: Some("t".into()),
        nodes: vec![NodeUse {
            label: label.into(),
            runs: Duration::from_secs(runs),
            lingers: Duration::ZERO,
        }],
    };
    let boots = [("a".into(), vec![Duration::from_secs(90)])].into();
    Demand { jobs: jobs.into_iter().map(job).collect(), boots, ..Demand::default() }
}

fn outcome(config: &Config, demand: &Demand) -> Outcome {
    replay(config, demand, &AtomicUsize::new(0))
}

fn labels(config: &Config, demand: &Demand) -> Value {
    let files = vec![("f".into(), outcome(config, demand))];
    Report { files, recorded: None, advice: None, warnings: Vec::new() }.json()["labels"].take()
}

#[test]
fn a_wait_is_split_into_boot_and_each_limit() {
    let jobs = demand([(0, "a", 810), (0, "a", 810)]);
    let tenants = "tenant-resource-limits: [{tenant-name: t, max-servers: 1}]";
    for (config, kind, of, queued) in [
        (config("", "", "", "max-servers: 1"), "pool-limit", "p/x", 900.0),
        (config(tenants, "", "", ""), "tenant-limit", "t", 900.0),
        (config("", "", "max-concurrency: 1", ""), "max-concurrency", "p", 90.0),
    ] {
        let expected = json!({
            "requests": 2, "failed": 0, "mean_wait": 90.0 + queued / 2.0, "p95_wait": 90.0 + queued, "boot_wait": 90.0,
            "limit_waits": [{"kind": kind, "of": of, "mean_wait": queued / 2.0}],
            "idle_hours": 0.0, "node_hours": 0.5, "recorded": null,
        });
        assert_eq!(labels(&config, &jobs)["a"], expected);
    }
}

#[test]
fn idle_hours_are_those_of_ready_nodes_and_the_boots_of_unused_ones() {
    // The second job takes the spare node that has booted for 30 s. The third finds one that was ready at 120 s, and
    // the fourth one that boots. The last spare node has booted at the end, and is never used.
    let jobs = demand([(0, "a", 60), (30, "a", 60), (HOUR + 30, "a", 60), (HOUR + 60, "a", 60)]);
    let found = &labels(&config("", "min-ready: 1", "", ""), &jobs)["a"];
    assert_eq!([&found["mean_wait"], &found["p95_wait"], &found["idle_hours"]], [30.0, 60.0, 1.0]);
}

#[test]
fn a_spare_node_is_never_free() {
    let jobs = demand([(0, "a", 270)]);
    let hours =
        ["", "min-ready: 1"].map(|it| labels(&config("", it, "", ""), &jobs)["a"]["node_hours"].take());
    assert_eq!(hours, [0.1, 0.125]);
}

#[test]
fn requests_that_no_pool_can_serve_fail() {
    let jobs = demand([(0, "a", 60), (0, "typo", 60)]);
    let found = labels(&config("", "", "", "max-servers: 0"), &jobs);
    assert_eq!([&found["a"]["failed"], &found["typo"]["failed"]], [1, 1]);
}

#[test]
fn static_hosts_need_no_boot_and_slots_share_one() {
    let config = parse(
        "labels: [{name: a}, {name: metal}, {name: slot}]
providers:
  - {name: p, driver: kubernetes, pools: [{name: x, labels: [{name: a, type: pod, image: i}]}]}
  - {name: s, driver: static, pools: [{name: x, nodes: [{name: host, labels: [metal]}]}]}
  - {name: m, driver: metastatic, pools: [{name: x, labels: [{name: slot, backing-label: a, max-parallel-jobs: 2}]}]}"
            .into(),
    );
    let jobs = demand([(0, "metal", 100), (0, "metal", 100), (0, "slot", 600), (200, "slot", 600)]);
    let found = labels(&config, &jobs);
    assert_eq!([&found["metal"]["mean_wait"], &found["slot"]["mean_wait"]], [50.0, 45.0]);
}

#[test]
fn a_slots_wait_for_the_room_of_its_backing_node_is_put_down_to_that_limit() {
    let config = parse(
        "labels: [{name: a}, {name: slot}]
providers:
  - {name: p, driver: kubernetes, pools: [{name: x, max-servers: 1, labels: [{name: a, type: pod, image: i}]}]}
  - {name: m, driver: metastatic, pools: [{name: x, labels: [{name: slot, backing-label: a}]}]}"
            .into(),
    );
    let found = &labels(&config, &demand([(0, "a", 110), (0, "slot", 60)]))["slot"];
    assert_eq!(
        found["limit_waits"],
        json!([{"kind": "pool-limit", "of": "p/x", "mean_wait": 200.0}]),
        "{found}"
    );
    assert_eq!(found["boot_wait"], 90.0);
}

/// Every four hours, one has a job each 20 s. The others have one each 10 minutes.
fn rush_hours() -> Demand {
    let is_due = |second: &u64| second % (4 * HOUR) < HOUR || second.is_multiple_of(600);
    demand((0..8 * HOUR).step_by(20).filter(is_due).map(|second| (second, "a", 900)))
}

#[test]
fn following_demand_keeps_its_budget_and_beats_a_fixed_number_that_idles_more() {
    let jobs = rush_hours();
    let [following, fixed] =
        ["max-ready: 50", "min-ready: 3"].map(|it| outcome(&config("", it, "", ""), &jobs).total);
    assert!(following.idle_hours < fixed.idle_hours.min(0.2 * jobs.jobs.len() as f64 / 4.0), "{following:?}");
    assert!(following.mean_wait < 0.6 * fixed.mean_wait, "{following:?} {fixed:?}");
}

#[test]
fn advice_puts_a_free_gain_before_one_that_costs_node_hours() {
    let config = config("", "", "", "max-servers: 10");
    let jobs = demand([(0, "a", 600); 11].into_iter().chain([(HOUR, "a", 600)]));
    let now = outcome(&config, &jobs);
    let tried = Vec::from_iter(
        changes(&config, &jobs, &now).into_iter().map(|it| (it.text, outcome(&it.config, &jobs))),
    );
    let advice = json!(Advice::ranked(&now, tried.iter().map(|(text, it)| (text.clone(), it))));
    assert_eq!(
        advice[0],
        json!({
            "change": "pool p/x: max-servers 11", "mean_wait": 90.0, "wait_hours_saved": 0.1917, "extra_node_hours": 0.0,
            "wait_hours_per_node_hour": null,
        })
    );
    assert_eq!(advice[1]["change"], "label a: min-ready 1");
    assert!(advice[1]["wait_hours_per_node_hour"].as_f64() > Some(0.0), "{advice}");
}
