//! Which request comes first, which pool takes it, and when it fails.

use serde_json::json;
use slipway_model::Key;
use slipway_types::{Error, ErrorKind};

use super::scene::{Held, NOTHING, Scene};

#[test]
fn requests_are_served_by_priority_then_relative_priority_then_age() {
    let mut scene = Scene::pool("");
    scene.request("200-1", "a", json!({"relative_priority": 10})).request(
        "200-2",
        "b",
        json!({"relative_priority": 9}),
    );
    scene.request("200-3", "a", json!({"relative_priority": 9})).request(
        "099-4",
        "a",
        json!({"relative_priority": 50}),
    );
    let order =
        Vec::from_iter(scene.plan().steps.iter().filter_map(|step| Some(step.request()?.to_string())));
    assert_eq!(order, ["099-4", "200-2", "200-3", "200-1"]);
}

#[test]
fn spare_nodes_answer_labels_by_position_and_the_oldest_goes_first() {
    let mut scene = Scene::pool("");
    scene.spare("3", "a").after(1).spare("1", "a").spare("2", "b");
    scene.request("200-1", "aba", json!({})).request("200-2", "a", json!({}));
    assert_eq!(scene.steps(), ["fulfil 200-1: 3 2 1", "accept 200-2 in p/x: +a"]);
}

#[test]
fn a_node_is_reused_only_if_it_is_free_and_of_the_pool_and_the_request_allows_it() {
    for (held, node, request) in [
        (Held::ByThem, json!({}), json!({})),
        (Held::No, json!({"pool": "y"}), json!({})),
        (Held::No, json!({"provider": "q"}), json!({})),
        (Held::No, json!({"allocated_to": "100-0"}), json!({})),
        (Held::No, json!({}), json!({"reuse": false})),
    ] {
        let mut scene = Scene::pool("");
        scene.pending("100-0", "a", Held::ByThem);
        scene.peer("other", json!({"provider_name": "p", "name": "y", "supported_labels": []}));
        scene.node("1", "a", "ready", held, node.clone()).request("200-1", "a", request);
        assert_eq!(scene.steps(), ["accept 200-1 in p/x: +a"], "{node}");
    }
}

#[test]
fn a_locked_request_is_passed_over() {
    let mut scene = Scene::pool("");
    scene.request_held("200-1", "a", json!({}), Held::ByThem).request("200-2", "a", json!({}));
    assert_eq!(scene.steps(), ["accept 200-2 in p/x: +a"]);
}

#[test]
fn the_better_pool_serves_until_it_is_full() {
    let mut scene = Scene::with("", &[("p", "priority: 200"), ("q", "priority: 50, max-servers: 1")]);
    scene.spare("1", "a").request("200-1", "a", json!({})).request("200-2", "a", json!({}));
    assert_eq!(scene.steps(), ["accept 200-1 in q/x: +a", "fulfil 200-2: 1"]);
}

#[test]
fn equal_pools_give_a_ready_node_first_and_then_fill_evenly() {
    let mut scene = Scene::with("", &[("p", "max-servers: 4"), ("q", "max-servers: 8")]);
    scene.spare("1", "a");
    (1..=4).for_each(|number| _ = scene.request(&format!("200-{number}"), "a", json!({})));
    let expected =
        ["fulfil 200-1: 1", "accept 200-2 in q/x: +a", "accept 200-3 in q/x: +a", "accept 200-4 in p/x: +a"];
    assert_eq!(scene.steps(), expected);
}

#[test]
fn a_peer_decides_whether_we_yield() {
    for (peer, request, served) in [
        (json!({"priority": 50}), json!({}), false),
        (json!({"priority": 50, "paused": true}), json!({}), true),
        (json!({"priority": 50, "supported_labels": ["b"]}), json!({}), true),
        (json!({"priority": 50}), json!({"declined_by": ["n"]}), true),
        (json!({"priority": 50}), json!({"provider": "p"}), true),
        (json!({"priority": 150}), json!({}), true),
        (json!({"priority": 150}), json!({"provider": "n"}), false),
        (json!({"priority": 150, "paused": true}), json!({"provider": "n"}), false),
        (json!({"priority": 150}), json!({"provider": "n", "declined_by": ["n"]}), true),
        (json!({"priority": 150}), json!({"provider": "gone"}), true),
    ] {
        let mut scene = Scene::pool("");
        scene.peer("n", peer.clone()).request("200-1", "a", request.clone());
        assert_eq!(
            scene.steps(),
            Vec::from_iter(served.then_some("accept 200-1 in p/x: +a")),
            "{peer} {request}"
        );
    }
}

#[test]
fn a_standoff_with_a_preferred_nodepool_pool_ends() {
    let mut scene = Scene::pool("");
    scene.peer("n", json!({"priority": 150})).request("200-1", "a", json!({"provider": "n"}));
    assert_eq!(scene.after(9).steps(), NOTHING);
    assert_eq!(scene.after(1).steps(), ["accept 200-1 in p/x: +a"]);
    assert_eq!(scene.slipway_peer("n", json!({"priority": 150})).steps(), NOTHING);
}

#[test]
fn an_equal_peer_has_its_share_to_itself_for_a_moment() {
    let mut scene = Scene::pool("");
    scene.peer("n", json!({}));
    (1..=4).for_each(|number| _ = scene.request(&format!("200-{number}"), "a", json!({})));
    assert_eq!(scene.steps(), ["accept 200-1 in p/x: +a", "accept 200-3 in p/x: +a"]);
    assert_eq!(scene.wakes_in().unwrap().as_millis(), 2500);
    assert_eq!(scene.after(3).steps().len(), 4);
}

#[test]
fn launchers_that_share_a_pool_take_runs_of_requests_and_pass_its_guard_one_after_the_other() {
    for (limit, accepted) in [("", vec![14, 15, 32, 33]), ("max-servers: 99", vec![14, 15])] {
        let mut scene = Scene::pool(limit);
        scene.slipway_peer("p", json!({"id": "~later"}));
        (14..=33).for_each(|number| _ = scene.request(&format!("200-{number}"), "a", json!({})));
        let expected = accepted.iter().map(|number| format!("accept 200-{number} in p/x: +a"));
        assert_eq!(scene.steps(), Vec::from_iter(expected));
        assert_eq!(scene.after(3).steps().len(), 20);
    }
}

#[test]
fn a_turn_in_a_shared_pool_begins_when_the_peers_last_raise_of_the_guard_has_been_read() {
    let guard = slipway_model::Key::Guard("pool:p:x".into());
    let mut scene = Scene::pool("max-servers: 99");
    scene.request("200-1", "a", json!({})).mirror.owe_read(guard.clone());
    assert_eq!(scene.steps(), ["accept 200-1 in p/x: +a"], "a lone launcher never waits");
    assert_eq!(scene.slipway_peer("p", json!({"id": "~later"})).steps(), NOTHING);
    scene.mirror.settle_read(&guard);
    assert_eq!(scene.steps(), ["accept 200-1 in p/x: +a"]);
}

#[test]
fn a_ready_node_beats_the_share_on_either_side() {
    let mut scene = Scene::pool("");
    scene.peer("n", json!({})).spare("1", "a").node("2", "b", "ready", Held::No, json!({"provider": "n"}));
    scene.request("200-2", "a", json!({})).request("200-3", "b", json!({}));
    assert_eq!(scene.steps(), ["fulfil 200-2: 1"]);
}

#[test]
fn all_of_our_pools_decline_in_one_write() {
    let mut scene = Scene::with("", &[("p", ""), ("q", "")]);
    scene.request("200-1", "az", json!({}));
    let lacking = "[p/x: the pool does not offer label z] [q/x: the pool does not offer label z]";
    assert_eq!(scene.steps(), [format!("fail 200-1 {lacking}")]);
    assert_eq!(scene.peer("n", json!({})).steps(), [format!("decline 200-1 {lacking}")]);
    assert_eq!(scene.peer("n", json!({"supported_labels": ["a", "z"]})).steps(), NOTHING);
}

#[test]
fn a_pool_that_is_switched_off_declines_only_when_someone_needs_its_answer() {
    let mut scene = Scene::with("", &[("p", "max-servers: 0, priority: 1"), ("q", "")]);
    scene.spare("1", "a").request("200-1", "a", json!({}));
    let deletion = "delete 1 [its pool is switched off]";
    assert_eq!(scene.steps(), [deletion, "accept 200-1 in q/x: +a"]);
    scene.peer("n", json!({"priority": 50}));
    assert_eq!(scene.steps(), [deletion, "decline 200-1 [p/x: the pool is switched off by max-servers 0]"]);
}

#[test]
fn a_request_fails_once_the_last_pool_that_had_not_declined_is_forgotten() {
    let mut scene = Scene::pool("");
    let heartbeat = json!({"provider": "n", "pool": "x", "labels": ["z"], "seen": 0});
    scene.put(Key::Heartbeat("n:x".into()), heartbeat, Held::No, false);
    scene.request("200-1", "z", json!({})).request(
        "200-2",
        "z",
        json!({"declined_by": ["us-PoolWorker.p-x-"]}),
    );
    assert_eq!(scene.steps(), NOTHING);
    assert_eq!(scene.waits()[0], "200-1 n/x: it offered the labels a short while ago, and may be restarting");

    let forgets = |scene: &Scene| {
        scene.plan().steps.contains(&crate::Step::Erase(slipway_model::Key::Heartbeat("n:x".into())))
    };
    assert!(!forgets(scene.after(300)) && forgets(scene.after(60)));
    scene.put_found(Key::Heartbeat("n:x".into()), &slipway_model::ReadResult::Missing, Held::No);
    assert_eq!(scene.steps(), ["fail 200-1 [p/x: the pool does not offer label z]", "fail 200-2"]);
}

#[test]
fn nothing_is_declined_before_our_pools_are_registered() {
    let mut scene = Scene::with("", &[("p", ""), ("q", "")]);
    scene.request("200-1", "z", json!({}));
    scene.put_found(Key::Pool("us-PoolWorker.q-x-".into()), &slipway_model::ReadResult::Missing, Held::No);
    assert_eq!(scene.steps(), ["open q/x"]);
}

#[test]
fn a_provider_that_takes_no_requests_leaves_the_registry() {
    let mut scene = Scene::pool("");
    scene.config.providers.get_mut("p").unwrap().max_concurrency = Some(0);
    scene.state.configure(&scene.config, String::new);
    assert_eq!(scene.request("200-1", "a", json!({})).steps(), ["unregister"]);
}

#[test]
fn an_unreachable_backend_pauses_its_pool_and_declines_only_after_ten_minutes() {
    let mut scene = Scene::pool("");
    let refused = || Err(Error::new(ErrorKind::Outage, "refused"));
    scene.end_probe(refused()).request("200-1", "a", json!({}));
    assert_eq!(scene.after(599).end_probe(refused()).steps(), ["pause p/x"]);
    // The backend may be back, until a probe shows that it is not.
    assert_eq!(scene.after(1).steps(), ["pause p/x"]);
    assert_eq!(scene.waits(), ["200-1 p/x: the backend is unreachable: refused"]);
    let declined =
        "fail 200-1 [p/x: the backend has been unreachable for longer than outage-timeout: refused]";
    assert_eq!(scene.end_probe(refused()).steps(), [declined, "pause p/x"]);
}

#[test]
fn malformed_records_are_left_alone_and_delay_nobody() {
    let mut scene = Scene::pool("");
    scene.request("100-1", "a", json!({"state": "odd"})).request("1-2", "a", json!({}));
    scene.request("100-3", "a", json!({"state": "pending", "node_types": "a"})).request(
        "200-4",
        "a",
        json!({}),
    );
    scene.node("1", "a", "odd", Held::No, json!({})).node(
        "2",
        "a",
        "ready",
        Held::No,
        json!({"allocated_to": "100-1"}),
    );
    assert_eq!(scene.steps(), ["accept 200-4 in p/x: +a"]);
}

#[test]
fn a_request_with_an_odd_field_is_served_if_its_meaning_is_clear_and_otherwise_fails() {
    let failed = |flaw| format!("fail 200-1 [p/x: the request makes no sense: {flaw}]");
    let served = "accept 200-1 in p/x: +2204".to_owned();
    for (fields, expected) in [
        (json!({"node_types": [2204]}), served.clone()),
        (json!({"tenant_name": 7, "relative_priority": 1.0, "reuse": 0, "event_id": {}}), served.clone()),
        (json!({"relative_priority": "3"}), served),
        (json!({"node_types": [22.10]}), failed("its node_types is not a list of labels")),
        (json!({"node_types": null}), failed("its node_types is not a list of labels")),
        (json!({"tenant_name": ["a"]}), failed("its tenant_name is not text")),
        (json!({"relative_priority": 1.5}), failed("its relative_priority is not a whole number")),
    ] {
        let mut scene = Scene::pool("labels: [{name: '2204'}]");
        let mut request = json!({"node_types": ["2204"]});
        request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        scene.peer("n", json!({})).request("200-1", "", request);
        assert_eq!(scene.steps(), [expected], "{fields}");
    }
}
