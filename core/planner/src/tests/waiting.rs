//! Requests that cannot be served yet: what they hold, what they cost, and when their wait ends.

use serde_json::json;
use slipway_model::records::PoolKey;
use slipway_model::{Key, ReadResult};
use slipway_types::{Error, ErrorKind, Pool, ProviderStatus, Resources};

use super::scene::{Held, NOTHING, Scene};
use crate::ledger::Ledger;
use crate::queue::{self, Reasons};
use crate::snapshot::Snapshot;

#[test]
fn a_request_takes_nothing_until_all_of_it_fits_and_then_goes_to_any_pool() {
    let mut scene = Scene::with("", &[("p", "max-servers: 2, priority: 1"), ("q", "max-servers: 2")]);
    scene.in_use("1", "a", "t").node("2", "a", "in-use", Held::ByThem, json!({"provider": "q"}));
    scene.request("200-1", "aa", json!({})).request("200-2", "aa", json!({}));
    assert_eq!(scene.steps(), ["pause p/x", "pause q/x"]);
    scene.put_found(Key::Node("2".into()), &ReadResult::Missing, Held::No);
    assert_eq!(scene.steps(), ["accept 200-1 in q/x: +a +a", "pause p/x", "pause q/x"]);
}

#[test]
fn nothing_is_evicted_for_a_request_that_was_cancelled_while_it_waited() {
    let mut scene = Scene::pool("max-servers: 1");
    scene.spare("1", "a").request("200-1", "b", json!({}));
    assert_eq!(scene.steps(), ["delete 1 [request 200-1 needs the room]", "pause p/x"]);
    assert_eq!(
        scene.put_found(Key::Request("200-1".into()), &ReadResult::Missing, Held::No).steps(),
        NOTHING
    );
}

#[test]
fn the_spares_of_a_sibling_pool_make_room_in_the_backends_quota_only() {
    for (limit, expected) in [
        ("", &["delete 2 [request 200-1 needs the room]", "pause p/x"][..]),
        ("max-cores: 4", &["pause p/x"]),
    ] {
        let mut scene = Scene::pool(limit);
        let status =
            ProviderStatus { limits: Resources::from_iter([("cores", 6)]), ..ProviderStatus::default() };
        scene.report(status);
        scene.peer("p", json!({"name": "y", "supported_labels": ["a"]})).in_use("1", "a", "t");
        for id in ["2", "3"] {
            scene.node(id, "a", "ready", Held::No, json!({"pool": "y"})).after(1);
        }
        assert_eq!(scene.request("200-1", "b", json!({})).steps(), expected);
    }
}

#[test]
fn a_request_that_is_too_large_to_hand_over_is_declined_and_its_nodes_freed_one_by_one() {
    let mut scene = Scene::pool("");
    let pool = PoolKey { provider: "p".into(), pool: "x".into() };
    scene.state.oversized.insert("200-1".into(), [pool].into());
    scene.pending("200-1", "a", Held::ByUs).node(
        "1",
        "a",
        "ready",
        Held::ByUs,
        json!({"allocated_to": "200-1"}),
    );
    let why = "the records of its nodes are too large for one write to ZooKeeper";
    assert_eq!(scene.steps(), [format!("fail 200-1 [p/x: {why}]")]);
    assert_eq!(scene.request("200-1", "a", json!({"state": "failed"})).steps(), ["release 1"]);

    let mut two_pools = Scene::with("", &[("p", "priority: 1"), ("q", "")]);
    two_pools.state.oversized = scene.state.oversized;
    assert_eq!(two_pools.request("200-1", "a", json!({})).steps(), ["accept 200-1 in q/x: +a"]);
}

#[test]
fn a_limit_on_any_resource_makes_a_request_wait_or_declines_it() {
    for resource in ["volume-gb", "v.example/gpu"] {
        let mut scene = Scene::pool("");
        let pool = scene.config.providers.get_mut("p").unwrap().pools.get_mut("x").unwrap();
        pool.limits = Resources::from_iter([(resource, 3)]);
        pool.labels.get_mut("a").unwrap().cost = Resources::from_iter([(resource, 2)]);
        scene.request("200-1", "aa", json!({})).request("200-2", "a", json!({})).request(
            "200-3",
            "a",
            json!({}),
        );
        let steps = scene.steps();
        assert!(
            steps[0].starts_with("fail 200-1 [p/x: it can never fit") && steps[0].contains(resource),
            "{steps:?}"
        );
        assert_eq!(steps[1..], ["accept 200-2 in p/x: +a", "pause p/x"]);
    }
}

#[test]
fn a_condition_that_may_pass_is_waited_for_ten_minutes_from_its_start_and_holds_up_no_other_label() {
    let away = Err(Error::new(ErrorKind::TryAgain, "away"));
    for (status, why) in [
        (
            ProviderStatus { limits: Resources::from_iter([("cores", 3)]), ..ProviderStatus::default() },
            "it can never fit the backend of provider p: max-cores is 3, and the request needs 4",
        ),
        (
            ProviderStatus { labels: [(("x".into(), "b".into()), away)].into(), ..ProviderStatus::default() },
            "label b cannot be launched: away",
        ),
    ] {
        let mut scene = Scene::pool("");
        // An hour in the queue before the fault uses up none of the ten minutes.
        scene.request("200-1", "b", json!({})).after(3600).report(status.clone());
        scene.after(300).report(status.clone()).request("200-2", "a", json!({}));
        let other = "accept 200-2 in p/x: +a";
        assert_eq!(scene.after(299).report(status.clone()).steps(), [other, "pause p/x"], "{why}");
        assert_eq!(scene.after(1).report(status).steps(), [&*format!("fail 200-1 [p/x: {why}]"), other]);
    }
}

#[test]
fn the_spares_of_a_pool_that_ignores_the_backends_quota_are_not_evicted_for_it() {
    let mut scene = Scene::pool("");
    let pools = &mut scene.config.providers.get_mut("p").unwrap().pools;
    pools.insert("y".into(), Pool { ignores_backend_limits: true, labels: [].into(), ..pools["x"].clone() });
    scene.state.configure(&scene.config, String::new);
    let status = ProviderStatus { limits: Resources::from_iter([("cores", 4)]), ..ProviderStatus::default() };
    scene.report(status);
    scene.node("1", "a", "ready", Held::No, json!({"pool": "y"})).request("200-1", "b", json!({}));
    let snapshot = Snapshot::new(scene.input());
    let mut ledger = Ledger::new(&snapshot);
    let waiting = queue::serve(&snapshot, &mut ledger, Reasons::Brief).waiting;
    assert_eq!((ledger.finish().steps.len(), waiting[0].main().unwrap().1.kind()), (0, "backend-quota"));
}

#[test]
fn a_tenant_at_its_limit_does_not_prolong_anothers_standoff() {
    let mut scene = Scene::with("tenant-resource-limits: [{tenant-name: acme, max-cores: 1}]", &[("p", "")]);
    scene.peer("n", json!({"priority": 150})).in_use("1", "a", "acme");
    scene.request("200-1", "a", json!({"provider": "n", "tenant_name": "acme"}));
    scene.request("200-2", "a", json!({"provider": "n", "tenant_name": "other"}));
    assert_eq!(scene.after(10).steps(), ["accept 200-2 in p/x: +a"]);
}

#[test]
fn a_fault_that_has_passed_and_come_back_gets_ten_minutes_again() {
    let away = Err(Error::new(ErrorKind::TryAgain, "away"));
    let away =
        ProviderStatus { labels: [(("x".into(), "b".into()), away)].into(), ..ProviderStatus::default() };
    for fault in
        [away, ProviderStatus { limits: Resources::from_iter([("cores", 3)]), ..ProviderStatus::default() }]
    {
        let mut scene = Scene::pool("");
        scene
            .report(fault.clone())
            .after(500)
            .report(ProviderStatus::default())
            .after(50)
            .report(fault.clone());
        assert_eq!(
            scene.request("200-1", "b", json!({})).after(599).report(fault.clone()).steps(),
            ["pause p/x"]
        );
        assert!(scene.after(1).report(fault).steps()[0].starts_with("fail 200-1"));
    }
}

#[test]
fn a_request_that_is_left_to_a_silent_peer_names_it() {
    let mut scene = Scene::pool("");
    scene.peer("n", json!({"priority": 50})).request("200-1", "a", json!({}));
    let reasons =
        "p/x: a pool of a better priority has room; n/x: its launcher has not taken the request yet";
    assert_eq!(scene.waits(), [format!("200-1 {reasons}")]);
}

#[test]
fn a_pass_looks_at_one_of_a_thousand_like_requests() {
    let mut scene = Scene::pool("max-servers: 1");
    scene.in_use("1", "a", "t");
    for number in 0..1000 {
        scene.request(&format!("200-{number:03}"), "a", json!({"relative_priority": 1000 - number}));
    }
    let waiting = scene.plan().waiting.unwrap();
    assert_eq!(
        Vec::from_iter(waiting.iter().map(|it| (it.request.as_str(), it.followers))),
        [("200-999", 999)]
    );
}
