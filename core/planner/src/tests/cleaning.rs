//! Deleting, freeing and expiring nodes.

use std::time::Duration;

use serde_json::json;
use slipway_model::{Key, ReadResult};

use super::scene::{Held, NOTHING, Scene};
use crate::{NodeWork, RetryState};

#[test]
fn only_unlocked_garbage_of_our_providers_is_deleted() {
    for (state, expected) in [
        ("used", Some("delete 1 [it has been used]")),
        ("in-use", Some("delete 1 [its holder has gone]")),
        ("building", Some("delete 1 [its holder has gone]")),
        ("failed", Some("delete 1 [its launch failed]")),
        ("aborted", Some("delete 1 [its launch failed]")),
        ("deleting", Some("delete 1 [it is marked for deletion]")),
        ("deleted", Some("remove 1")),
        ("ready", None),
        ("hold", None),
        ("testing", None),
        ("init", None),
    ] {
        let mut scene = Scene::pool("");
        scene.node("1", "a", state, Held::No, json!({})).node("2", "a", state, Held::ByThem, json!({}));
        scene.node("3", "a", state, Held::No, json!({"provider": "n"}));
        assert_eq!(scene.steps(), Vec::from_iter(expected), "{state}");
    }
}

#[test]
fn the_record_goes_only_after_the_resource_and_a_failure_backs_off_unlocked() {
    let mut scene = Scene::pool("");
    assert_eq!(scene.node("1", "a", "deleting", Held::ByUs, json!({})).steps(), ["destroy 1"]);
    let failures = RetryState { count: 1, retry_at: scene.now + Duration::from_secs(4) };
    for (work, expected) in [
        (NodeWork::Deleting { earlier: failures }, None),
        (NodeWork::Deleted, Some("remove 1")),
        (NodeWork::DeleteFailed { failures, stuck: None }, Some("unlock 1")),
    ] {
        scene.state.work.insert("1".into(), work);
        assert_eq!(scene.steps(), Vec::from_iter(expected));
    }
    assert_eq!(scene.node("1", "a", "deleting", Held::No, json!({})).steps(), NOTHING);
    assert_eq!(scene.after(4).steps(), ["delete 1 [it is marked for deletion]"]);
}

#[test]
fn a_fulfilled_requests_node_is_untouched_until_the_request_is_gone() {
    let mut scene = Scene::pool("max-servers: 1");
    scene.config.labels.get_mut("a").unwrap().max_ready_age = Some(Duration::from_secs(1));
    scene.request("200-1", "a", json!({"state": "fulfilled", "nodes": ["1"]}));
    scene.node("1", "a", "ready", Held::No, json!({"allocated_to": "200-1"})).request(
        "200-2",
        "b",
        json!({}),
    );
    assert_eq!(scene.after(3600).steps(), ["pause p/x"]);
    scene.put_found(Key::Request("200-1".into()), &ReadResult::Missing, Held::No);
    assert_eq!(scene.steps(), ["release 1", "pause p/x"]);
}

#[test]
fn a_spare_node_is_retired_at_its_age_and_not_handed_out() {
    let mut scene = Scene::with("labels: [{name: a, max-ready-age: 30}, {name: b}]", &[("p", "")]);
    scene.spare("1", "a").spare("2", "b").node("3", "a", "ready", Held::No, json!({"provider": "n"}));
    assert_eq!((scene.steps(), scene.wakes_in()), (vec![], Some(Duration::from_secs(30))));
    scene.after(30).request("200-1", "a", json!({}));
    assert_eq!(scene.steps(), ["delete 1 [it has reached max-ready-age]", "accept 200-1 in p/x: +a"]);
}

#[test]
fn a_hold_ends_at_the_smaller_of_its_limits() {
    for (most, state, expected) in
        [(0, 0, None), (50, 0, Some(50)), (0, 20, Some(20)), (50, 20, Some(20)), (10, 20, Some(10))]
    {
        let mut scene = Scene::with(&format!("max-hold-age: {most}"), &[("p", "")]);
        scene.node("1", "a", "hold", Held::No, json!({"hold_expiration": state}));
        assert_eq!(scene.after(expected.unwrap_or(99_999) - 1).steps(), NOTHING);
        assert_eq!(
            scene.after(1).steps(),
            Vec::from_iter(expected.map(|_| "delete 1 [its hold has expired]"))
        );
    }
}

#[test]
fn what_others_leave_behind_is_removed() {
    let mut scene = Scene::pool("");
    let empty = ReadResult::Data { bytes: Vec::new(), version: 0, ours: false };
    scene.put_found(Key::Node("1".into()), &empty, Held::No).node("2", "a", "init", Held::No, json!({}));
    scene.mirror.enter(
        &Key::Request("200-1".into()),
        &ReadResult::Missing,
        Some(&ReadResult::Children(vec![])),
        scene.now,
    );
    assert_eq!(scene.steps(), ["remove 1", "remove locks 200-1"]);
    assert_eq!(scene.after(60).steps(), ["remove 1", "remove 2", "remove locks 200-1"]);
}

#[test]
fn a_ready_node_is_freed_when_its_request_has_gone_on_without_it() {
    for (request, held, expected) in [
        (json!({"state": "requested"}), Held::No, &["release 1", "pause p/x"][..]),
        (json!({"state": "requested"}), Held::ByThem, &[]),
        (json!({"state": "pending"}), Held::ByThem, &[]),
        (json!({"state": "failed"}), Held::No, &["release 1"]),
        (json!({"state": "fulfilled", "nodes": ["7", "8"]}), Held::No, &["release 1"]),
        (json!({"state": "malformed"}), Held::No, &[]),
    ] {
        let mut scene = Scene::pool("max-servers: 2");
        scene.request_held("200-1", "aa", request.clone(), held);
        scene.node("1", "a", "ready", Held::No, json!({"allocated_to": "200-1"}));
        assert_eq!(scene.steps(), expected, "{request}");
    }
}

#[test]
fn a_hold_that_is_written_during_the_deletion_does_not_keep_the_record() {
    let mut scene = Scene::pool("");
    scene.node("1", "a", "hold", Held::ByUs, json!({}));
    assert_eq!(scene.steps(), ["unlock 1"]);
    scene.state.work.insert("1".into(), NodeWork::Deleted);
    assert_eq!(scene.steps(), [format!("delete 1 [{}]", crate::DeleteReason::Marked)]);
}
