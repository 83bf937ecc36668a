//! Room that is kept for a request that waits, and room that is not worth keeping.

use std::time::Duration;

use serde_json::json;
use slipway_model::{Key, ReadResult};
use slipway_types::{ProviderStatus, Resources};

use super::no_room::{accepted, refuse};
use super::scene::{Held, NOTHING, Scene};
use crate::{ProviderHealth, RetryState};

const FOUR_CORES_FOR_T: &str = "tenant-resource-limits: [{tenant-name: t, max-cores: 4}]";

#[test]
fn a_tenants_room_is_kept_for_its_request_that_has_waited() {
    let mut scene = Scene::with(FOUR_CORES_FOR_T, &[("p", "")]);
    scene.in_use("1", "a", "t").request("200-1", "b", json!({"tenant_name": "t"})).after(30);
    assert_eq!(scene.request("200-2", "a", json!({"tenant_name": "t"})).steps(), NOTHING);
    assert_eq!(scene.waits()[1], "200-2 p/x: the room in tenant t is reserved for earlier requests");
}

#[test]
fn the_room_of_an_old_request_outlasts_a_lock_on_it_or_a_refused_write() {
    let interruptions: [fn(&mut Scene); 2] = [
        |scene| _ = scene.request_held("200-1", "b", json!({}), Held::ByThem),
        |scene| {
            let failures = RetryState { count: 1, retry_at: scene.now + Duration::from_secs(1) };
            scene.state.rejected_writes.insert(Key::Request("200-1".into()), failures);
        },
    ];
    for interrupt in interruptions {
        let mut scene = Scene::pool("max-cores: 4");
        scene.in_use("1", "a", "t").request("200-1", "b", json!({})).request("200-2", "a", json!({}));
        interrupt(scene.after(30));
        assert_eq!(scene.steps(), ["pause p/x"]);
        assert_eq!(
            scene.put_found(Key::Node("1".into()), &ReadResult::Missing, Held::No).steps(),
            ["pause p/x"]
        );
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
    let status = json!({"providers": {"far": {"pools": {"x": pool}}}});
    scene.slipway_peer("far", json!({"supported_labels": ["c"]}));
    scene.put(Key::LauncherStatus("them:far".into()), status, Held::No, false);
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
fn room_is_left_for_the_rest_of_a_request_that_a_paused_nodepool_has_accepted() {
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
    assert!(scene.waits()[0].starts_with("200-5 p/x: the room in pool p/x is reserved for earlier requests"));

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
fn no_room_is_kept_for_what_a_backend_keeps_refusing_until_it_is_to_be_tried_again() {
    for is_shared in [false, true] {
        let mut scene = Scene::with(FOUR_CORES_FOR_T, &[("p", "")]);
        if is_shared {
            scene.peer("p", json!({"paused": true}));
        }
        refuse(&mut scene, "b");
        scene.in_use("1", "a", "t").request("200-1", "b", json!({"tenant_name": "t"}));
        refuse(scene.after(300).request("200-2", "a", json!({"tenant_name": "t"})), "b");
        assert_eq!(scene.steps(), ["accept 200-2 in p/x: +a"]);
        assert_eq!(scene.after(2).steps(), NOTHING);
    }
}

#[test]
fn no_tenants_room_is_kept_where_a_hold_is_in_the_way_of_every_launcher() {
    let mut scene = Scene::with(FOUR_CORES_FOR_T, &[("p", "max-cores: 4")]);
    scene.slipway_peer("p", json!({"paused": true})).node("1", "a", "hold", Held::No, json!({}));
    scene.request("200-1", "b", json!({"tenant_name": "t"})).request(
        "200-2",
        "a",
        json!({"tenant_name": "t"}),
    );
    assert_eq!(scene.after(30).steps(), ["accept 200-2 in p/x: +a", "pause p/x"]);
}

#[test]
fn no_tenants_room_is_kept_for_a_peer_that_has_a_hold_or_its_backend_in_the_way() {
    let mut scene = Scene::with(FOUR_CORES_FOR_T, &[("p", "")]);
    scene.slipway_peer("far", json!({"supported_labels": ["c"], "paused": true}));
    scene.node("1", "a", "hold", Held::No, json!({"provider": "far"}));
    scene.request("200-1", "c", json!({"tenant_name": "t"})).request(
        "200-2",
        "a",
        json!({"tenant_name": "t"}),
    );
    let now = scene.after(30).now;
    let refusal = json!({
        "labels": ["c"], "reason": "quota", "allowance": 0, "refusals": 9,
        "right_of_way_until": now, "until": now + Duration::from_secs(30),
    });
    let served = ["accept 200-2 in p/x: +a"];
    for (cores, backoffs, expected) in
        [(5, vec![], &NOTHING[..]), (4, vec![], &served), (5, vec![refusal], &served)]
    {
        let pool = json!({
            "id": "far", "labels": {"c": {"cost": {"cores": 4}}}, "limits": {"cores": cores}, "backoffs": backoffs,
        });
        let status = json!({"providers": {"far": {"pools": {"x": pool}}}});
        assert_eq!(
            scene.put(Key::LauncherStatus("them:far".into()), status, Held::No, false).steps(),
            expected
        );
    }
}

#[test]
fn a_backends_quota_that_does_not_apply_is_no_obstacle_to_keeping_shared_room() {
    for (is_ignored, is_unmetered) in [(true, false), (false, true)] {
        let mut scene = Scene::pool("max-servers: 1");
        let pool = scene.config.providers.get_mut("p").unwrap().pools.get_mut("x").unwrap();
        pool.ignores_backend_limits = is_ignored;
        pool.labels.get_mut("b").unwrap().unmetered = is_unmetered;
        let status =
            ProviderStatus { limits: Resources::from_iter([("cores", 2)]), ..ProviderStatus::default() };
        scene.state.providers.insert("p".into(), ProviderHealth::Up(status));
        scene.peer("p", json!({"paused": true})).pending("200-1", "b", Held::ByThem);
        assert_eq!(scene.request("200-2", "a", json!({})).steps(), ["pause p/x"]);
    }
}

#[test]
fn no_backends_quota_is_kept_for_a_label_that_a_peer_says_uses_none() {
    for (is_unmetered, expected) in [(false, "pause p/x"), (true, "accept 200-2 in p/x: +a")] {
        let mut scene = Scene::pool("");
        let status =
            ProviderStatus { limits: Resources::from_iter([("cores", 4)]), ..ProviderStatus::default() };
        scene.state.providers.insert("p".into(), ProviderHealth::Up(status));
        scene.slipway_peer("p", json!({"supported_labels": ["c"], "paused": true}));
        let pool = json!({"id": "p", "labels": {"c": {"cost": {"cores": 4}, "unmetered": is_unmetered}}});
        let status = json!({"providers": {"p": {"pools": {"x": pool}}}});
        scene.put(Key::LauncherStatus("them:p".into()), status, Held::No, false);
        scene.request("200-1", "c", json!({})).request("200-2", "a", json!({}));
        assert_eq!(scene.after(30).steps(), [expected]);
    }
}

#[test]
fn shared_room_is_kept_whichever_paused_peer_comes_first() {
    let mut scene = Scene::pool("max-cores: 4");
    scene.slipway_peer("other", json!({"paused": true})).slipway_peer("p", json!({"paused": true}));
    scene.in_use("1", "a", "t").request("200-1", "b", json!({"declined_by": ["us-PoolWorker.p-x-"]}));
    assert_eq!(scene.request("200-2", "a", json!({})).after(30).steps(), ["pause p/x"]);
}

#[test]
fn nodepools_accepted_request_keeps_its_room_although_zuul_revises_only_the_others() {
    let mut scene = Scene::pool("max-servers: 1");
    scene.peer("p", json!({"paused": true}));
    scene.request_held("200-1", "a", json!({"state": "pending", "relative_priority": 3}), Held::ByThem);
    assert_eq!(scene.request("200-2", "a", json!({"relative_priority": 0})).steps(), ["pause p/x"]);
}

#[test]
fn the_room_of_an_ending_hold_does_not_make_a_pass_look_at_the_whole_queue() {
    let mut scene = Scene::with("max-hold-age: 10", &[("p", "max-servers: 1")]);
    scene.node("1", "a", "hold", Held::No, json!({})).after(10);
    (100..200).for_each(|number| _ = scene.request(&format!("200-{number}"), "a", json!({})));
    assert!(scene.steps()[0].starts_with("delete 1"));
    assert_eq!(Vec::from_iter(scene.plan().waiting.unwrap().iter().map(|it| it.followers)), [99]);
}
