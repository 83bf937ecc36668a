//! Requests from their acceptance on.

use std::time::Duration;

use serde_json::json;
use slipway_model::{Key, ReadResult};
use slipway_types::{Error, ErrorKind, ProviderStatus};

use super::scene::{Held, NOTHING, Scene};
use crate::{NodeWork, ProviderHealth, RetryState};

const LAUNCHING: Option<NodeWork> = Some(NodeWork::Launching {
    external_id: None,
    earlier: RetryState { count: 0, retry_at: slipway_model::time::Time::EPOCH },
});

fn launched() -> Option<NodeWork> {
    Some(NodeWork::Launched(Box::default()))
}

#[test]
fn a_node_goes_from_its_record_to_its_launch_to_the_handover() {
    let mut scene = Scene::pool("");
    scene.pending("200-1", "aa", Held::ByUs).building("2", Some("200-1"), None);
    scene.node(
        "1",
        "a",
        "init",
        Held::No,
        json!({"allocated_to": "200-1", "launcher": "us-PoolWorker.p-x-"}),
    );
    assert_eq!(scene.steps(), ["start 1", "launch 2"]);
    scene.building("1", Some("200-1"), LAUNCHING).building("2", Some("200-1"), launched());
    assert_eq!(scene.steps(), ["finish 2"]);
    assert_eq!(scene.building("1", Some("200-1"), launched()).steps(), ["fulfil 200-1: 1 2"]);
}

#[test]
fn the_kind_of_a_failure_decides_what_follows_and_siblings_are_freed_at_once() {
    let nodes = "delete 1 [its launch failed], release 2";
    for (kind, count, expected) in [
        (ErrorKind::TryAgain, 2, "retry 1 in any zone".to_owned()),
        (
            ErrorKind::TryAgain,
            3,
            format!("fail 200-1 [p/x: launching a failed 3 times, last with: oops], {nodes}"),
        ),
        (ErrorKind::Never, 1, format!("fail 200-1 [p/x: launching a failed: oops], {nodes}")),
        (ErrorKind::NoRoom, 3, format!("hand back 200-1 [oops], {nodes}")),
        (ErrorKind::Outage, 3, format!("hand back 200-1 [oops], {nodes}")),
    ] {
        let mut scene = Scene::pool("");
        let failures = RetryState { count, retry_at: scene.now };
        scene.pending("200-1", "aa", Held::ByUs).building("2", Some("200-1"), LAUNCHING);
        scene.building(
            "1",
            Some("200-1"),
            Some(NodeWork::LaunchFailed {
                error: Error::new(kind, "oops"),
                failures,
                spent: Default::default(),
            }),
        );
        assert_eq!(scene.steps(), [expected]);
    }
}

#[test]
fn a_retry_is_marked_before_anything_is_deleted_and_is_never_adopted() {
    let mut scene = Scene::pool("");
    let zones = [(("x".into(), "a".into()), vec!["east".into(), "west".into()])].into();
    scene
        .state
        .providers
        .insert("p".into(), ProviderHealth::Up(ProviderStatus { zones, ..ProviderStatus::default() }));
    let (error, failures) =
        (Error::new(ErrorKind::TryAgain, "oops"), RetryState { count: 1, retry_at: scene.now });
    scene.state.work.insert("1".into(), NodeWork::LaunchFailed { error, failures, spent: Duration::ZERO });
    let node = |retrying| json!({"allocated_to": "200-1", "az": "west", "retrying": retrying});
    scene.pending("200-1", "a", Held::ByUs).node("1", "a", "building", Held::ByUs, node(false));
    assert_eq!(scene.steps(), ["retry 1 in east"]);
    assert_eq!(scene.node("1", "a", "building", Held::ByUs, node(true)).steps(), ["launch 1"]);

    scene.pending("200-1", "aa", Held::ByUs).building("2", Some("200-1"), LAUNCHING);
    assert_eq!(scene.node("1", "a", "building", Held::ByUs, node(false)).steps(), ["retry 1 in west"]);

    let mut scene = Scene::pool("");
    scene.pending("200-1", "a", Held::No).node("1", "a", "building", Held::No, node(true));
    assert_eq!(scene.steps(), ["hand back 200-1 [its launcher has gone]"]);
}

#[test]
fn a_failed_launch_leaves_the_request_to_another_pool() {
    let mut scene = Scene::with("", &[("p", ""), ("q", "")]);
    let failures = RetryState { count: 1, retry_at: scene.now };
    let failed = NodeWork::LaunchFailed {
        error: Error::new(ErrorKind::Never, "oops"),
        failures,
        spent: Default::default(),
    };
    scene.pending("200-1", "a", Held::ByUs).building("1", Some("200-1"), Some(failed));
    assert_eq!(
        scene.steps(),
        ["decline 200-1 [p/x: launching a failed: oops], delete 1 [its launch failed]"]
    );
}

#[test]
fn a_cancellation_frees_the_nodes_at_once() {
    let mut scene = Scene::pool("");
    scene.put_found(Key::Request("200-1".into()), &ReadResult::Missing, Held::ByUs).building(
        "1",
        Some("200-1"),
        LAUNCHING,
    );
    scene.node("2", "a", "ready", Held::ByUs, json!({"allocated_to": "200-1"}));
    scene.node(
        "3",
        "a",
        "init",
        Held::No,
        json!({"allocated_to": "200-1", "launcher": "us-PoolWorker.p-x-"}),
    );
    assert_eq!(scene.steps(), ["let go 200-1, release 1, release 2, remove 3"]);
}

#[test]
fn an_unclaimed_launch_is_given_to_the_next_request_or_soon_stopped() {
    let mut scene = Scene::pool("max-servers: 1");
    scene.building("1", None, LAUNCHING);
    assert_eq!((scene.steps(), scene.wakes_in()), (vec![], Some(Duration::from_secs(5))));
    assert_eq!(scene.after(5).steps(), ["delete 1 [no request wants it any more]"]);

    let mut scene = Scene::pool("max-servers: 1");
    assert_eq!(
        scene.building("1", None, LAUNCHING).request("200-2", "a", json!({})).steps(),
        ["accept 200-2 in p/x: 1"]
    );
}

#[test]
fn a_request_goes_back_if_a_node_vanishes_or_the_pool_is_removed() {
    let mut scene = Scene::pool("");
    scene.pending("200-1", "aa", Held::ByUs).building("1", Some("200-1"), LAUNCHING);
    let handed_back = "hand back 200-1 [its nodes or its pool have changed], release 1";
    assert_eq!(scene.steps(), [handed_back]);

    let mut scene = Scene::pool("");
    scene.pending("200-1", "a", Held::ByUs).building("1", Some("200-1"), LAUNCHING).state.pools.clear();
    assert_eq!(scene.steps(), ["unregister", handed_back]);
}

#[test]
fn a_stopping_launcher_hands_requests_back_and_the_next_adopts_them() {
    let mut scene = Scene::pool("");
    scene.pending("200-1", "a", Held::ByUs).building("1", Some("200-1"), LAUNCHING).state.is_stopping = true;
    assert_eq!(scene.steps(), ["unregister", "hand back 200-1 [the launcher is stopping], unlock 1"]);

    for state in ["requested", "pending"] {
        let mut scene = Scene::pool("");
        scene.request("200-1", "a", json!({"state": state}));
        scene.node("1", "a", "building", Held::No, json!({"allocated_to": "200-1"}));
        assert_eq!(scene.steps(), ["adopt 200-1: 1"]);
    }
}

#[test]
fn a_lost_request_of_any_provider_is_put_back_without_waiting_for_a_lock() {
    let mut scene = Scene::pool("");
    let theirs = json!({"allocated_to": "200-1", "provider": "n"});
    scene.pending("200-1", "aaaa", Held::ByThem);
    scene.node("1", "a", "ready", Held::No, theirs.clone()).node("2", "a", "init", Held::No, theirs.clone());
    scene.node("3", "a", "ready", Held::ByThem, theirs.clone()).node("4", "a", "building", Held::No, theirs);
    assert_eq!(scene.steps(), NOTHING);
    assert_eq!(
        scene.pending("200-1", "aaaa", Held::No).steps(),
        ["hand back 200-1 [its launcher has gone], release 1, remove 2"]
    );
}

#[test]
fn a_node_of_an_earlier_try_does_not_upset_the_next() {
    let mut scene = Scene::pool("");
    scene.pending("200-1", "a", Held::ByUs).building("2", Some("200-1"), launched());
    scene.node("1", "a", "deleting", Held::ByUs, json!({"allocated_to": "200-1"}));
    assert_eq!(scene.steps(), ["fulfil 200-1: 2", "destroy 1"]);
}

#[test]
fn an_id_that_a_launch_learns_is_stored_once() {
    let mut scene = Scene::pool("");
    let work = NodeWork::Launching { earlier: RetryState::default(), external_id: Some("u".into()) };
    scene.pending("200-1", "a", Held::ByUs).building("1", Some("200-1"), Some(work));
    assert_eq!(scene.steps(), ["identify u 1"]);
    scene.node("1", "a", "building", Held::ByUs, json!({"allocated_to": "200-1", "external_id": "u"}));
    assert_eq!(scene.steps(), NOTHING);
}

#[test]
fn a_node_that_was_made_for_one_request_goes_to_no_other() {
    let mut scene = Scene::pool("labels: [{name: a, per-request: true}]");
    scene.config.labels.get_mut("a").unwrap().min_ready = 5;
    scene.building("1", None, LAUNCHING).spare("2", "a").request("200-2", "a", json!({}));
    assert_eq!(scene.steps(), ["delete 2 [no request wants it any more]", "accept 200-2 in p/x: +a"]);
}

#[test]
fn an_unclaimed_launch_goes_to_the_most_urgent_request() {
    let mut scene = Scene::pool("");
    scene.building("1", None, LAUNCHING).request("200-1", "a", json!({})).request("100-2", "a", json!({}));
    assert_eq!(scene.steps(), ["accept 100-2 in p/x: 1", "accept 200-1 in p/x: +a"]);
}

#[test]
fn the_next_attempt_waits_for_its_time_and_holds_up_no_sibling() {
    let mut scene = Scene::pool("");
    let failed = NodeWork::LaunchFailed {
        error: Error::new(ErrorKind::TryAgain, "oops"),
        failures: RetryState { count: 1, retry_at: scene.now + Duration::from_secs(2) },
        spent: Duration::ZERO,
    };
    scene.pending("200-1", "aa", Held::ByUs).building("1", Some("200-1"), Some(failed));
    scene.node("1", "a", "building", Held::ByUs, json!({"allocated_to": "200-1", "retrying": true}));
    assert_eq!(scene.building("2", Some("200-1"), None).steps(), ["launch 2"]);
    assert_eq!(scene.after(2).steps(), ["launch 1", "launch 2"]);
}
