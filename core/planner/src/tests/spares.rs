//! Spare nodes that are still booting, and targets that follow demand.

use serde_json::json;
use slipway_model::config::LabelPolicy;
use slipway_model::records::{SpareTarget, TargetBound};
use slipway_model::{Key, Traffic};

use super::scene::{Held, NOTHING, Scene};
use crate::target::{Sample, next};
use crate::{NodeWork, RetryState};

/// Node 1 boots for the min-ready request 900-1, after so many failed attempts.
fn with_booting_spare(pool: &str, failures: u32) -> Scene {
    let mut scene = Scene::with("labels: [{name: a, min-ready: 1}]", &[("p", pool)]);
    let request = json!({"state": "pending", "requestor": "NodePool:min-ready", "reuse": false});
    let earlier = RetryState { count: failures, ..RetryState::default() };
    scene.request_held("900-1", "a", request, Held::ByUs);
    scene.building("1", Some("900-1"), Some(NodeWork::Launching { earlier, external_id: None }));
    scene.catch_up();
    scene
}

#[test]
fn one_request_takes_a_booting_spare_and_the_next_launches() {
    let mut scene = with_booting_spare("", 0);
    scene.request("200-2", "a", json!({})).request("200-3", "a", json!({}));
    assert_eq!(scene.steps(), ["accept 200-2 in p/x: 1 of 900-1", "accept 200-3 in p/x: +a"]);
}

#[test]
fn a_booting_spare_is_taken_in_a_full_pool_but_not_past_the_tenants_limit() {
    let mut scene = with_booting_spare("max-servers: 1", 0);
    assert_eq!(
        scene.request("200-2", "a", json!({"tenant_name": "t"})).steps(),
        ["accept 200-2 in p/x: 1 of 900-1"]
    );
    scene.config.tenants.insert("t".into(), [("instances", 1)].into_iter().collect());
    scene.config.providers.get_mut("p").unwrap().pools.get_mut("x").unwrap().limits = Default::default();
    assert_eq!(scene.in_use("2", "a", "t").steps(), NOTHING);
}

#[test]
fn a_booting_spare_makes_room_for_another_labels_job() {
    let mut scene = with_booting_spare("max-servers: 1", 0);
    let steps = scene.request("200-2", "b", json!({})).steps();
    assert_eq!(steps[0], "delete 1 [request 200-2 needs the room]");
}

#[test]
fn a_ready_spare_comes_before_a_booting_one() {
    let mut scene = with_booting_spare("", 0);
    assert_eq!(scene.spare("2", "a").request("200-2", "a", json!({})).steps(), ["fulfil 200-2: 2"]);
}

#[test]
fn a_booting_spare_that_is_in_trouble_or_unwanted_is_left() {
    for (failures, seconds, request) in
        [(1, 0, json!({})), (0, 300, json!({})), (0, 0, json!({"reuse": false}))]
    {
        let mut scene = with_booting_spare("", failures);
        scene.after(seconds).catch_up().request("200-2", "a", request);
        assert_eq!(scene.steps(), ["accept 200-2 in p/x: +a"]);
    }
}

#[test]
fn a_launcher_whose_booting_spare_is_unsound_launches_rather_than_wait_for_its_peer() {
    let mut scene = with_booting_spare("", 1);
    let ours = scene.state.pools.values().next().unwrap().id.clone();
    scene.node("1", "a", "building", Held::ByUs, json!({"allocated_to": "900-1", "launcher": ours}));
    scene.slipway_peer("p", json!({"id": "~later"})).request("200-16", "a", json!({}));
    assert_eq!(scene.steps(), ["accept 200-16 in p/x: +a"]);
}

/// Label `a` has these keys, and a target that another launcher has just written.
fn with_target(keys: &str, target: u32) -> Scene {
    let mut scene = Scene::with(&format!("labels: [{{name: a, {keys}}}]"), &[("p", "max-servers: 4")]);
    renew(&mut scene, target);
    scene
}

fn renew(scene: &mut Scene, target: u32) -> &mut Scene {
    let record = SpareTarget {
        label: "a".into(),
        target,
        by: "them".into(),
        updated: scene.now,
        ..SpareTarget::default()
    };
    scene.put(Key::target(&record.label), json!(record), Held::No, false)
}

#[test]
fn the_shared_target_holds_within_our_own_bounds_and_the_room_that_is_left() {
    for (keys, target, expected) in [
        ("max-ready: 9", 2, "top up a a"),
        ("max-ready: 1", 2, "top up a"),
        ("min-ready: 3, max-ready: 9", 2, "top up a a a"),
        ("min-ready: 1", 3, "top up a"),
        ("max-ready: 9", 9, "top up a a a a"),
    ] {
        assert_eq!(with_target(keys, target).steps(), [expected], "{keys}");
    }
}

#[test]
fn the_oldest_surplus_goes_after_two_idle_minutes() {
    let mut scene = with_target("max-ready: 9", 1);
    scene.spare("1", "a").after(1).spare("2", "a").after(118);
    assert_eq!(renew(&mut scene, 1).steps(), NOTHING);
    assert_eq!(scene.after(5).steps(), ["delete 1 [its label has more spare nodes than its target]"]);
}

#[test]
fn a_ready_spare_is_not_given_up_for_one_that_may_never_be_ready() {
    let mut scene = with_target("max-ready: 9", 1);
    scene.spare("1", "a").after(600);
    scene.request_held(
        "900-1",
        "a",
        json!({"state": "pending", "requestor": "NodePool:min-ready"}),
        Held::ByThem,
    );
    assert_eq!(renew(&mut scene, 1).steps(), NOTHING);
}

#[test]
fn a_label_that_never_had_max_ready_keeps_its_surplus() {
    let mut scene = Scene::with("labels: [{name: a, min-ready: 1}]", &[("p", "")]);
    assert_eq!(scene.spare("1", "a").spare("2", "a").after(3600).steps(), NOTHING);
}

const POLICY: LabelPolicy =
    LabelPolicy { min_ready: 1, max_ready: Some(50), idle_budget: 0.2, max_ready_age: None };

/// The record after so many hours, in each ten seconds of which there are these arrivals and busy nodes. All spare
/// nodes stay idle. Also gives their idle hours.
fn follow(mut record: SpareTarget, hours: u32, arrivals: u32, busy: f64) -> (SpareTarget, f64) {
    let (traffic, mut idle_hours) = (Traffic { arrivals, discards: 0 }, 0.0);
    for _ in 0..hours * 360 {
        let idle = f64::from(record.target);
        idle_hours += idle / 360.0;
        record = next(record, Sample { seconds: 10.0, traffic, busy, idle }, &POLICY);
    }
    (record, idle_hours)
}

#[test]
fn steady_demand_spends_its_budget_and_no_more() {
    let (record, idle_hours) = follow(SpareTarget::default(), 48, 10, 100.0);
    assert_eq!((record.target, record.bound), (20, TargetBound::IdleBudget));
    assert!((900.0..=0.2 * 100.0 * 48.0).contains(&idle_hours), "{idle_hours}");
}

#[test]
fn a_target_stays_within_its_bounds_and_what_a_burst_can_use() {
    for (arrivals, busy, expected) in [
        (10, 1000.0, (50, TargetBound::MaxReady)),
        (1, 1000.0, (7, TargetBound::Peak)),
        (0, 1000.0, (1, TargetBound::MinReady)),
    ] {
        let (record, _) = follow(SpareTarget::default(), 4, arrivals, busy);
        assert_eq!((record.target, record.bound), expected);
    }
}

#[test]
fn the_debt_of_nodes_that_others_keep_idle_has_a_bound() {
    let weekend = Sample { seconds: 60.0 * 3600.0, idle: 10.0, ..Sample::default() };
    assert_eq!(next(SpareTarget::default(), weekend, &POLICY).credit, -100.0 * 3600.0);
}

#[test]
fn a_quiet_night_lowers_the_target_and_leaves_no_debt() {
    let (evening, _) = follow(SpareTarget::default(), 12, 10, 100.0);
    assert_eq!(follow(evening.clone(), 1, 0, 0.0).0.target, 1);
    let (morning, _) = follow(evening, 100, 0, 0.0);
    assert_eq!(morning.credit, 0.0);
}
