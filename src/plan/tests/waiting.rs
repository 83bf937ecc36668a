//! Requests that cannot be served yet: what they hold, what they cost, and when their wait ends.

use std::time::Duration;

use serde_json::json;
use slipway_driver::{Error, ErrorKind, Pool, Resources, Survey};

use super::scene::{Held, NOTHING, Scene};
use crate::plan::{Failures, Health, forecast};
use crate::store::records::PoolKey;
use crate::store::{Found, Key};

#[test]
fn a_request_takes_nothing_until_all_of_it_fits_and_then_goes_to_any_pool() {
    let mut scene = Scene::with("", &[("p", "max-servers: 2, priority: 1"), ("q", "max-servers: 2")]);
    scene.in_use("1", "a", "t").node("2", "a", "in-use", Held::ByThem, json!({"provider": "q"}));
    scene.request("200-1", "aa", json!({})).request("200-2", "aa", json!({}));
    assert_eq!(scene.steps(), ["pause p/x", "pause q/x"]);
    scene.put_found(Key::Node("2".into()), &Found::Missing, Held::No);
    assert_eq!(scene.steps(), ["accept 200-1 in q/x: +a +a", "pause p/x", "pause q/x"]);
}

#[test]
fn nothing_is_evicted_for_a_request_that_was_cancelled_while_it_waited() {
    let mut scene = Scene::pool("max-servers: 1");
    scene.spare("1", "a").request("200-1", "b", json!({}));
    assert_eq!(scene.steps(), ["delete 1 [request 200-1 needs the room]", "pause p/x"]);
    assert_eq!(scene.put_found(Key::Request("200-1".into()), &Found::Missing, Held::No).steps(), NOTHING);
}

#[test]
fn a_tenants_room_is_kept_for_its_request_that_has_waited() {
    let mut scene = Scene::with("tenant-resource-limits: [{tenant-name: t, max-cores: 4}]", &[("p", "")]);
    scene.in_use("1", "a", "t").request("200-1", "b", json!({"tenant_name": "t"})).after(30);
    assert_eq!(scene.request("200-2", "a", json!({"tenant_name": "t"})).steps(), NOTHING);
    assert_eq!(scene.waits()[1], "200-2 p/x: the room in tenant t is kept for earlier requests");
}

#[test]
fn the_room_of_an_old_request_outlasts_a_lock_on_it_or_a_refused_write() {
    let interruptions: [fn(&mut Scene); 2] = [
        |scene| _ = scene.request_held("200-1", "b", json!({}), Held::ByThem),
        |scene| {
            let failures = Failures { count: 1, retry_at: scene.now + Duration::from_secs(1) };
            scene.own.refusals.insert(Key::Request("200-1".into()), failures);
        },
    ];
    for interrupt in interruptions {
        let mut scene = Scene::pool("max-cores: 4");
        scene.in_use("1", "a", "t").request("200-1", "b", json!({})).request("200-2", "a", json!({}));
        interrupt(scene.after(30));
        assert_eq!(scene.steps(), ["pause p/x"]);
        assert_eq!(scene.put_found(Key::Node("1".into()), &Found::Missing, Held::No).steps(), ["pause p/x"]);
    }
}

#[test]
fn no_room_is_kept_where_a_held_node_without_resources_is_in_the_way() {
    let mut scene = Scene::pool("max-cores: 4");
    scene.node("1", "a", "hold", Held::No, json!({"resources": null}));
    scene.request("200-1", "b", json!({})).request("200-2", "a", json!({}));
    assert_eq!(scene.after(30).steps(), ["accept 200-2 in p/x: +a", "pause p/x"]);
}

#[test]
fn the_spares_of_a_sibling_pool_make_room_in_the_backends_quota_only() {
    for (limit, expected) in [
        ("", &["delete 2 [request 200-1 needs the room]", "pause p/x"][..]),
        ("max-cores: 4", &["pause p/x"]),
    ] {
        let mut scene = Scene::pool(limit);
        let survey = Survey { limits: Resources::from_iter([("cores", 6)]), ..Survey::default() };
        scene.own.providers.insert("p".into(), Health::Up(survey));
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
    scene.own.oversized.insert("200-1".into(), [pool].into());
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
    two_pools.own.oversized = scene.own.oversized;
    assert_eq!(two_pools.request("200-1", "a", json!({})).steps(), ["accept 200-1 in q/x: +a"]);
}

#[test]
fn room_is_kept_for_a_new_request_that_stands_before_an_old_one_like_it() {
    let mut scene = Scene::pool("max-cores: 4");
    scene.in_use("1", "a", "t").request("300-1", "b", json!({})).after(29);
    scene.request("200-2", "b", json!({})).request("300-3", "a", json!({}));
    assert_eq!(scene.steps(), ["accept 300-3 in p/x: +a", "pause p/x"]);
    assert_eq!(scene.after(1).steps(), ["pause p/x"]);
}

#[test]
fn a_launcher_that_has_just_started_keeps_room_for_an_old_request() {
    let mut scene = Scene::pool("max-cores: 4");
    let made = scene.now;
    scene.in_use("1", "a", "t").after(29).request("200-1", "b", json!({"created_time": made}));
    assert_eq!(scene.request("200-2", "a", json!({})).steps(), ["accept 200-2 in p/x: +a", "pause p/x"]);
    assert_eq!(scene.after(1).steps(), ["pause p/x"]);
}

#[test]
fn a_tenants_room_is_kept_for_its_first_request_while_that_waits_for_a_pool_or_a_peer() {
    let (limit, of_t) =
        ("tenant-resource-limits: [{tenant-name: t, max-cores: 5}]", json!({"tenant_name": "t"}));
    let mut scene = Scene::with(limit, &[("p", "max-cores: 4"), ("q", "max-cores: 3")]);
    scene.in_use("1", "a", "other").request("200-1", "b", of_t.clone()).after(30);
    scene.request("200-3", "a", of_t.clone()).request("200-4", "a", of_t.clone());
    assert_eq!(scene.steps(), ["accept 200-3 in q/x: +a", "pause p/x"]);
    scene.node("1", "a", "deleting", Held::ByThem, json!({}));
    assert_eq!(scene.steps(), ["accept 200-3 in q/x: +a", "pause p/x"]);

    let mut scene = Scene::with(limit, &[("p", "")]);
    let pool = json!({"id": "far", "labels": {"c": {"cost": {"cores": 4}}}});
    let bulletin = json!({"providers": {"far": {"pools": {"x": pool}}}});
    scene.slipway_peer("far", json!({"supported_labels": ["c"]}));
    scene.put(Key::Bulletin("them:far".into()), bulletin, Held::No, false);
    scene.request("200-1", "c", of_t.clone()).after(30);
    scene.request("200-3", "a", of_t.clone()).request("200-4", "a", of_t);
    assert_eq!(scene.steps(), ["accept 200-3 in p/x: +a"]);
}

#[test]
fn room_in_a_shared_pool_is_kept_for_a_request_that_only_the_other_launcher_can_serve() {
    let mut scene = Scene::pool("max-cores: 4");
    scene.in_use("1", "a", "t").request("200-1", "b", json!({"declined_by": ["us-PoolWorker.p-x-"]}));
    scene.request("200-2", "a", json!({})).after(30);
    assert_eq!(scene.slipway_peer("p", json!({"paused": false})).steps(), ["accept 200-2 in p/x: +a"]);
    assert_eq!(scene.slipway_peer("p", json!({"paused": true})).steps(), ["pause p/x"]);
}

#[test]
fn room_is_kept_for_an_old_request_behind_another_tenants_new_one() {
    let mut scene = Scene::pool("max-cores: 4");
    scene.in_use("1", "a", "t").request("200-1", "b", json!({"tenant_name": "old"})).after(30);
    scene.request("100-2", "b", json!({"tenant_name": "new"})).request("200-3", "a", json!({}));
    assert_eq!(scene.steps(), ["pause p/x"]);
}

#[test]
fn a_limit_on_any_resource_makes_a_request_wait_or_declines_it() {
    for resource in ["volume-gb", "v.example/gpu"] {
        let mut scene = Scene::pool("");
        let pool = scene.config.providers.get_mut("p").unwrap().offer.pools.get_mut("x").unwrap();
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
fn a_condition_that_may_pass_is_waited_for_ten_minutes_and_holds_up_no_other_label() {
    let away = Err(Error::new(ErrorKind::TryAgain, "away"));
    for (survey, why) in [
        (
            Survey { limits: Resources::from_iter([("cores", 3)]), ..Survey::default() },
            "it can never fit the backend of provider p: max-cores is 3, and the request needs 4",
        ),
        (
            Survey { labels: [(("x".into(), "b".into()), away)].into(), ..Survey::default() },
            "label b cannot be launched: away",
        ),
    ] {
        let mut scene = Scene::pool("");
        scene.own.providers.insert("p".into(), Health::Up(survey));
        scene.request("200-1", "b", json!({})).request("200-2", "a", json!({}));
        let other = "accept 200-2 in p/x: +a";
        assert_eq!(scene.after(599).steps(), [other, "pause p/x"], "{why}");
        assert_eq!(scene.after(1).steps(), [&*format!("fail 200-1 [p/x: {why}]"), other]);
    }
}

#[test]
fn room_is_left_for_the_rest_of_a_request_that_a_paused_nodepool_has_accepted() {
    let accepted = |scene: &Scene| scene.steps().iter().filter(|step| step.starts_with("accept")).count();
    let mut scene = Scene::pool("max-cores: 7");
    scene.pending("200-1", "ab", Held::ByThem).pending("200-2", "b", Held::ByThem);
    scene.node("1", "a", "ready", Held::ByThem, json!({"allocated_to": "200-1"}));
    (3..=9).for_each(|number| _ = scene.request(&format!("200-{number}"), "a", json!({})));
    // Its priority leaves it no share of the queue.
    let paused = json!({"paused": true, "priority": 200});
    assert_eq!(accepted(scene.peer("elsewhere", paused.clone())), 6);
    assert_eq!(accepted(scene.peer("p", json!({"priority": 200}))), 6);
    assert_eq!(accepted(scene.slipway_peer("p", paused.clone())), 6);
    assert_eq!(accepted(scene.peer("p", paused)), 2);
    assert!(scene.waits()[0].starts_with("200-5 p/x: the room in pool p/x is kept for earlier requests"));

    // The first is another pool's, so the room is for the second. Then that has its node.
    scene.node("1", "a", "ready", Held::ByThem, json!({"allocated_to": "200-1", "provider": "elsewhere"}));
    assert_eq!(accepted(&scene), 3);
    assert_eq!(accepted(scene.node("2", "b", "building", Held::ByThem, json!({"allocated_to": "200-2"}))), 3);
}

#[test]
fn nodepools_accepted_request_gets_no_room_before_its_turn_or_while_a_hold_is_in_its_way() {
    let paused = json!({"paused": true});
    let mut scene = Scene::pool("max-servers: 1");
    scene.peer("p", paused.clone()).pending("200-1", "a", Held::ByThem);
    assert_eq!(scene.request("100-2", "a", json!({})).steps(), ["accept 100-2 in p/x: +a"]);

    let mut scene = Scene::pool("max-cores: 8");
    scene.peer("p", paused).pending("200-1", "bb", Held::ByThem).node("1", "a", "hold", Held::No, json!({}));
    scene.node("2", "b", "ready", Held::ByThem, json!({"allocated_to": "200-1"}));
    assert_eq!(scene.request("200-2", "a", json!({})).steps(), ["accept 200-2 in p/x: +a"]);
}

#[test]
fn the_spares_of_a_pool_that_ignores_the_backends_quota_are_not_evicted_for_it() {
    let mut scene = Scene::pool("");
    let pools = &mut scene.config.providers.get_mut("p").unwrap().offer.pools;
    pools.insert("y".into(), Pool { ignores_backend_limits: true, labels: [].into(), ..pools["x"].clone() });
    scene.own.configure(&scene.config, String::new);
    let survey = Survey { limits: Resources::from_iter([("cores", 4)]), ..Survey::default() };
    scene.own.providers.insert("p".into(), Health::Up(survey));
    scene.node("1", "a", "ready", Held::No, json!({"pool": "y"})).request("200-1", "b", json!({}));
    let plan = forecast(scene.world());
    assert_eq!((plan.steps.len(), plan.waiting.unwrap()[0].main().unwrap().1.kind()), (0, "backend-quota"));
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
fn a_request_reaches_its_deadline_behind_another_tenants_younger_one() {
    let mut scene = Scene::pool("");
    let survey = Survey { limits: Resources::from_iter([("cores", 3)]), ..Survey::default() };
    scene.own.providers.insert("p".into(), Health::Up(survey));
    scene.request("200-1", "b", json!({"tenant_name": "old"})).after(500);
    scene.request("100-2", "b", json!({"tenant_name": "young"})).after(100);
    let why = "it can never fit the backend of provider p: max-cores is 3, and the request needs 4";
    assert_eq!(scene.steps(), [&*format!("fail 200-1 [p/x: {why}]"), "pause p/x"]);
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
