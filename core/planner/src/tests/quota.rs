//! Limits, waiting for room, and making room.

use serde_json::json;
use slipway_model::Key;

use super::scene::{Held, NOTHING, Scene};
use crate::{NodeWork, RetryState, Step};

const ACME: &str = "tenant-resource-limits: [{tenant-name: acme, max-cores: 5}]";

fn acme() -> serde_json::Value {
    json!({"tenant_name": "acme"})
}

#[test]
fn a_burst_stops_exactly_at_the_limit() {
    let mut scene = Scene::pool("max-servers: 3");
    scene.in_use("1", "a", "t");
    (1..=9).for_each(|number| _ = scene.request(&format!("200-{number}"), "a", json!({})));
    assert_eq!(scene.steps(), ["accept 200-1 in p/x: +a", "accept 200-2 in p/x: +a", "pause p/x"]);
    assert_eq!(
        scene.waits(),
        ["200-3 p/x: pool p/x is full: max-servers is at 3 of 3, and the request needs 1"]
    );
}

#[test]
fn steps_in_flight_count() {
    let mut scene = Scene::pool("max-servers: 1");
    scene.request("200-2", "a", json!({}));
    scene.state.in_flight.insert(Default::default(), scene.plan().steps.remove(0));
    assert_eq!(scene.request("100-1", "a", json!({})).steps(), ["pause p/x"]);
}

#[test]
fn a_node_without_resources_counts_at_its_labels_cost() {
    let mut scene = Scene::pool("max-cores: 4");
    scene.node("1", "b", "building", Held::ByThem, json!({"resources": null})).request(
        "200-1",
        "a",
        json!({}),
    );
    assert_eq!(
        scene.waits(),
        ["200-1 p/x: pool p/x is full: max-cores is at 4 of 4, and the request needs 1"]
    );
}

#[test]
fn a_tenant_at_its_limit_neither_pauses_the_pool_nor_blocks_others() {
    let mut scene = Scene::with(ACME, &[("p", "max-servers: 2")]);
    scene.in_use("1", "b", "acme").request("100-1", "b", acme()).after(3600);
    scene.request("200-2", "b", json!({"tenant_name": "other"}));
    assert_eq!(scene.steps(), ["accept 200-2 in p/x: +b"]);
    assert_eq!(
        scene.waits(),
        ["100-1 p/x: tenant acme is full: max-cores is at 4 of 5, and the request needs 4"]
    );
}

#[test]
fn a_reused_node_counts_once_for_its_tenant_and_shows_in_the_report() {
    let mut scene = Scene::with(ACME, &[("p", "")]);
    scene.in_use("1", "a", "acme").node("2", "b", "ready", Held::No, acme()).spare("3", "a");
    scene.request("200-1", "b", acme()).request("200-2", "a", acme());
    assert_eq!(scene.steps(), ["fulfil 200-1: 2"]);
    let Step::Fulfil { tenant, booking, .. } = &scene.plan().steps[0] else { unreachable!() };
    let used = json!({"cores": 5, "instances": 2, "ram": 0});
    assert_eq!(json!(tenant), json!({"name": "acme", "used": used, "limits": {"cores": 5}}));
    assert_eq!(Vec::from_iter(booking.guarded.iter().map(|scope| scope.guard())), ["tenant:acme".into()]);
}

#[test]
fn what_can_never_fit_is_declined_with_the_figures() {
    let mut scene = Scene::with(ACME, &[("p", "max-servers: 2")]);
    scene.request("200-1", "bb", acme()).request("200-2", "aaa", json!({}));
    scene.request("200-3", &"a".repeat(101), json!({}));
    let expected = [
        "fail 200-1 [p/x: it can never fit tenant acme: max-cores is 5, and the request needs 8]",
        "fail 200-2 [p/x: it can never fit pool p/x: max-servers is 2, and the request needs 3]",
        "fail 200-3 [p/x: the request asks for more than 100 nodes]",
    ];
    assert_eq!(scene.steps(), expected);
}

#[test]
fn small_requests_pass_a_large_one_only_until_it_has_waited_half_a_minute() {
    let mut scene = Scene::pool("max-cores: 4");
    scene.in_use("1", "a", "t").request("200-1", "b", json!({})).request("200-2", "a", json!({}));
    assert_eq!(scene.after(29).steps(), ["accept 200-2 in p/x: +a", "pause p/x"]);
    assert_eq!(scene.after(1).steps(), ["pause p/x"]);
    assert_eq!(scene.waits()[1], "200-2 p/x: the room in pool p/x is reserved for earlier requests");
}

#[test]
fn a_full_pool_still_hands_out_ready_nodes() {
    let mut scene = Scene::pool("max-cores: 5");
    scene.in_use("1", "b", "t").spare("2", "a").request("200-1", "b", json!({})).after(3600);
    assert_eq!(scene.request("200-2", "a", json!({})).steps(), ["fulfil 200-2: 2", "pause p/x"]);
}

#[test]
fn only_the_shortfall_is_evicted_the_oldest_first() {
    let mut scene = Scene::pool("max-servers: 4");
    scene.spare("4", "a").after(1).spare("3", "a").after(1).spare("2", "a");
    scene.node("1", "a", "deleting", Held::ByThem, json!({}));
    scene.request("200-1", "b", json!({}));
    assert_eq!(scene.steps(), ["pause p/x"]);
    scene.request("200-2", "bb", json!({}));
    let evicted = |node| format!("delete {node} [request 200-2 needs the room]");
    assert_eq!(scene.steps(), [evicted(4), evicted(3), "pause p/x".to_owned()]);
}

#[test]
fn nothing_is_evicted_in_vain() {
    let mut scene = Scene::pool("max-cores: 5");
    scene.in_use("1", "b", "t").spare("2", "a").request("200-1", "b", json!({}));
    assert_eq!(scene.steps(), ["pause p/x"]);
}

#[test]
fn max_concurrency_counts_running_launches_and_lets_ready_nodes_through() {
    let mut scene = Scene::pool("");
    scene.config.providers.get_mut("p").unwrap().max_concurrency = Some(2);
    scene.pending("100-0", "a", Held::ByUs).spare("2", "b");
    scene.building(
        "1",
        Some("100-0"),
        Some(NodeWork::Launching { external_id: None, earlier: RetryState::default() }),
    );
    scene.request("200-1", "a", json!({})).request("200-2", "a", json!({})).request("200-3", "b", json!({}));
    assert_eq!(scene.steps(), ["accept 200-1 in p/x: +a", "fulfil 200-3: 2"]);
    assert_eq!(scene.waits(), ["200-2 p/x: the provider is at max-concurrency 2"]);
}

#[test]
fn room_is_kept_in_one_pool_only_and_not_where_holds_are_in_the_way() {
    for (state, expected) in [("in-use", "q/x"), ("hold", "p/x")] {
        let mut scene = Scene::with("", &[("p", "max-cores: 4"), ("q", "max-cores: 4")]);
        scene.node("1", "a", state, Held::ByThem, json!({}));
        scene.node("2", "a", "in-use", Held::ByThem, json!({"provider": "q"}));
        scene.request("200-1", "b", json!({})).request("200-2", "a", json!({}));
        assert_eq!(scene.after(30).steps()[0], format!("accept 200-2 in {expected}: +a"));
    }
}

#[test]
fn a_request_without_room_for_our_additions_is_declined() {
    let mut scene = Scene::pool("");
    scene.request("200-1", "a", json!({"requestor_data": "x".repeat(128 * 1024)}));
    assert_eq!(scene.steps(), ["fail 200-1 [p/x: the request's record is larger than 128 KiB]"]);
}

#[test]
fn spares_of_a_pool_that_nobody_runs_do_not_count_and_ours_are_deleted() {
    let mut scene = with_min_ready("", 1);
    scene.node("1", "a", "ready", Held::No, json!({"pool": "old"}));
    scene.node("2", "a", "ready", Held::No, json!({"provider": "n"}));
    assert_eq!(scene.steps(), ["delete 1 [no launcher has its pool any more]", "top up a"]);
    let heartbeat = json!({"provider": "p", "pool": "old", "labels": ["a"], "seen": 0});
    scene.put(Key::Heartbeat("p:old".into()), heartbeat, Held::No, false);
    assert_eq!(scene.steps(), NOTHING);
}

#[test]
fn one_session_holds_at_most_five_thousand_locks() {
    let mut scene = Scene::pool("");
    for number in 0..4998 {
        scene.state.work.insert(
            number.to_string().as_str().into(),
            NodeWork::Deleting { earlier: RetryState::default() },
        );
        scene.node(&number.to_string(), "a", "deleting", Held::ByUs, json!({}));
    }
    scene.request("200-1", "a", json!({})).request("200-2", "a", json!({}));
    assert_eq!(scene.steps(), ["accept 200-1 in p/x: +a", "pause p/x"]);

    scene.request("200-1", "aa", json!({}));
    assert_eq!(scene.steps(), ["accept 200-2 in p/x: +a", "pause p/x"]);
    assert_eq!(scene.after(30).steps(), ["pause p/x"]);
}

pub fn with_min_ready(pool: &str, count: u32) -> Scene {
    let mut scene = Scene::pool(pool);
    scene.config.labels.get_mut("a").unwrap().min_ready = count;
    scene
}

#[test]
fn min_ready_counts_everyones_spares_and_open_requests() {
    let mut scene = with_min_ready("", 5);
    scene.peer("n", json!({}));
    scene.spare("1", "a").node("2", "a", "ready", Held::No, json!({"provider": "n"})).in_use("3", "a", "t");
    scene.request_held(
        "900-1",
        "a",
        json!({"requestor": "NodePool:min-ready", "state": "pending"}),
        Held::ByThem,
    );
    assert_eq!(scene.steps(), ["top up a a"]);
}

#[test]
fn min_ready_takes_only_the_room_that_real_requests_leave() {
    let mut scene = with_min_ready("max-cores: 6", 9);
    assert_eq!(scene.request("200-1", "b", json!({})).steps(), ["accept 200-1 in p/x: +b", "top up a a"]);
    assert_eq!(scene.request("200-2", "b", json!({})).steps(), ["accept 200-1 in p/x: +b", "pause p/x"]);
}

#[test]
fn min_ready_backs_off_after_a_failure() {
    let mut scene = with_min_ready("", 1);
    let retry_at = scene.now + std::time::Duration::from_secs(5);
    scene.state.min_ready_failures.insert("a".into(), RetryState { count: 1, retry_at });
    assert_eq!(scene.steps(), NOTHING);
    assert_eq!(scene.after(5).steps(), ["top up a"]);
}

#[test]
fn a_min_ready_request_neither_waits_for_room_nor_evicts() {
    let mut scene = Scene::pool("max-servers: 1");
    scene.spare("1", "b").request("900-1", "a", json!({"requestor": "NodePool:min-ready", "reuse": false}));
    let why =
        "no spare node is launched while pool p/x is full: max-servers is at 1 of 1, and the request needs 1";
    assert_eq!(scene.steps(), [format!("fail 900-1 [p/x: {why}]")]);
}

#[test]
fn our_min_ready_requests_are_collected_even_if_their_node_has_gone() {
    let mut scene = Scene::pool("");
    for (id, node) in [("900-1", "1"), ("900-2", "2")] {
        let request = json!({"state": "fulfilled", "node_types": ["a"], "nodes": [node], "requestor": "NodePool:min-ready"});
        scene.put(Key::Request(id.into()), request, Held::No, true);
    }
    scene.node("1", "a", "ready", Held::No, json!({"allocated_to": "900-1"}));
    assert_eq!(scene.steps(), ["collect 900-1, release 1", "collect 900-2"]);
}

#[test]
fn a_pool_that_was_found_full_is_not_evaluated_again_and_a_line_names_few_pools() {
    let names = ["p", "q", "r", "s", "t"];
    let mut scene = Scene::with("", &names.map(|name| (name, "max-servers: 2")));
    for (number, name) in names.iter().chain(&names).enumerate() {
        scene.node(&number.to_string(), "a", "in-use", Held::ByThem, json!({"provider": name}));
    }
    scene.request("200-1", "a", json!({})).request("200-2", "ab", json!({})).request(
        "200-3",
        "aaa",
        json!({}),
    );
    let lines = Vec::from_iter(scene.plan().waiting.unwrap().iter().map(ToString::to_string));
    let full = |name| {
        format!("{name}/x: pool {name}/x is full: max-servers is at 2 of 2, and the request needs 1; ")
    };
    let expected = [
        ["p", "q", "r"].map(full).concat() + "`slipway explain` has the reasons of 2 more",
        "p/x: pool p/x is full: max-servers is at 2 of 2; `slipway explain` has the reasons of 4 more"
            .to_owned(),
    ];
    assert_eq!(lines, expected);
    assert!(scene.steps()[0].starts_with("fail 200-3 [p/x: it can never fit"));
}
