//! What follows a backend's "no room": tries, turns and evictions.

use serde_json::json;
use slipway_model::time::Time;
use slipway_model::{Key, ReadResult};
use slipway_types::{Error, ErrorKind, ErrorScope};

use super::quota::with_min_ready;
use super::scene::{Held, NOTHING, Scene};
use crate::{Breakers, LaunchedFor};

pub fn accepted(scene: &Scene) -> usize {
    scene.steps().iter().filter(|step| step.starts_with("accept")).count()
}

fn tell(scene: &mut Scene, event: impl Fn(&mut Breakers, Time)) {
    scene.state.pools.values_mut().for_each(|pool| event(&mut pool.breakers, scene.now));
}

pub fn refuse(scene: &mut Scene, label: &str) {
    scene.fail(&scene.launch_of(label), Error::new(ErrorKind::NoRoom, "quota"));
}

fn review(scene: &mut Scene) -> usize {
    scene.state.expire(&scene.mirror, scene.now).into()
}

fn launch_four(scene: &mut Scene, label: &str) {
    let launch = scene.launch_of(label);
    tell(scene, |breakers, now| (0..4).for_each(|_| breakers.on_launched(&launch, now)));
}

#[test]
fn a_full_backend_is_probed_by_one_request_at_a_time() {
    let mut scene = Scene::pool("");
    refuse(&mut scene, "a");
    scene.request("200-1", "a", json!({})).request("200-2", "a", json!({}));
    assert_eq!(
        scene.waits(),
        ["200-1 p/x: the pool is backing off until 13:46:40 UTC, as the backend has no room: quota"]
    );
    assert_eq!(scene.after(1).steps(), ["accept 200-1 in p/x: +a", "pause p/x"]);
}

#[test]
fn what_a_backend_keeps_refusing_holds_up_other_labels_and_evicts_for_five_minutes_only() {
    let mut scene = Scene::pool("");
    refuse(&mut scene, "b");
    scene.spare("1", "a").request("200-1", "b", json!({})).request("200-2", "a", json!({"reuse": false}));
    refuse(scene.after(299), "b");
    assert_eq!(scene.steps(), ["delete 1 [request 200-1 needs the room]", "pause p/x"]);
    assert_eq!(scene.after(1).steps(), ["accept 200-2 in p/x: +a", "pause p/x"]);
}

#[test]
fn spare_nodes_give_way_to_a_refused_request_again_for_five_minutes_of_each_half_hour() {
    let (top_up, evict) = ("top up a", "delete 1 [request 200-1 needs the room]");
    for (minutes, expected) in [(29, top_up), (30, evict), (34, evict), (35, top_up), (60, evict)] {
        let mut scene = Scene::with("labels: [{name: a, min-ready: 2}]", &[("p", "")]);
        refuse(scene.spare("1", "a").request("200-1", "b", json!({})), "b");
        refuse(scene.after(minutes * 60).catch_up(), "b");
        assert_eq!(scene.steps().iter().any(|it| it == evict), expected == evict, "{minutes}");
        // A trial lifts the pool's pause.
        scene.pending("200-1", "b", Held::ByThem);
        assert_eq!(scene.steps().iter().any(|it| it == top_up), expected == top_up, "{minutes}");
    }
}

#[test]
fn a_refusal_that_is_not_repeated_holds_back_no_spare_node() {
    let mut scene = Scene::with("labels: [{name: a, min-ready: 1}]", &[("p", "")]);
    refuse(scene.pending("200-1", "b", Held::ByThem), "b");
    assert_eq!(scene.after(30 * 60).catch_up().steps(), ["top up a"]);
}

#[test]
fn no_spare_node_is_launched_between_the_tries_of_a_request_that_has_its_turn() {
    let mut scene = Scene::with("labels: [{name: a, min-ready: 1}]", &[("p", "")]);
    refuse(scene.pending("200-1", "b", Held::ByThem), "b");
    assert_eq!(scene.after(2).catch_up().steps(), NOTHING);
}

#[test]
fn a_spare_node_from_within_the_turn_stays_only_while_a_larger_refused_request_wants_it() {
    for (is_wanted, evictions) in [(false, 1), (true, 0)] {
        let mut scene = Scene::pool("");
        refuse(scene.request("200-1", "b", json!({})), "b");
        if is_wanted {
            let launch = LaunchedFor { request_labels: vec!["a".into(); 2], ..scene.launch_of("a") };
            scene.pending("200-2", "aa", Held::ByThem).fail(&launch, Error::new(ErrorKind::NoRoom, "quota"));
        }
        let made = json!({"created_time": scene.after(20).now});
        refuse(scene.node("1", "a", "ready", Held::No, made).catch_up(), "b");
        assert_eq!(scene.steps().iter().filter(|it| it.starts_with("delete 1")).count(), evictions);
    }
}

#[test]
fn another_pools_spare_node_gives_way_only_if_the_backend_has_no_room_for_that_pool_either() {
    for (scope, evictions) in [(ErrorScope::Provider, 1), (ErrorScope::Pool, 0)] {
        let mut scene = Scene::pool("}, {name: y, labels: [{name: a}]");
        scene.node("1", "a", "ready", Held::No, json!({"pool": "y"})).request("200-1", "b", json!({}));
        scene.fail(&scene.launch_of("b"), Error::new(ErrorKind::NoRoom, "no port").with_scope(scope));
        assert_eq!(scene.steps().iter().filter(|it| it.starts_with("delete 1")).count(), evictions);
    }
}

#[test]
fn the_turn_is_not_renewed_while_the_refused_request_waits() {
    for (is_withdrawn, expected) in [(false, "accept 200-3 in p/x: +a"), (true, "pause p/x")] {
        let mut scene = Scene::pool("");
        refuse(scene.request("200-1", "b", json!({})), "b");
        tell(&mut scene, |breakers, _| (0..20).for_each(|_| breakers.on_node_deleted()));
        launch_four(&mut scene, "a");
        if is_withdrawn {
            scene.put_found(Key::Request("200-1".into()), &ReadResult::Missing, Held::No);
        }
        scene.after(600);
        assert_eq!(review(&mut scene), usize::from(is_withdrawn));
        refuse(scene.request("200-2", "b", json!({})).request("200-3", "a", json!({})), "b");
        assert_eq!(scene.steps()[0], expected);
    }
}

/// Whether the refusal of a request for `b` now holds up one for `a`.
fn gets_turn(scene: &mut Scene) -> bool {
    review(scene);
    refuse(scene, "b");
    accepted(scene.request("300-9", "a", json!({}))) == 0
}

#[test]
fn a_new_job_gets_a_turn_of_its_own_and_min_ready_does_not() {
    for (fields, expected) in [(json!({}), true), (json!({"requestor": "NodePool:min-ready"}), false)] {
        let mut scene = Scene::pool("");
        refuse(&mut scene, "b");
        refuse(scene.after(290), "b");
        assert_eq!(review(scene.after(20)), 0);
        assert_eq!(gets_turn(scene.request("200-1", "b", fields)), expected);
    }
}

#[test]
fn an_attempt_by_any_launcher_does_not_make_a_request_new() {
    for held in [Held::ByUs, Held::ByThem] {
        let mut scene = Scene::pool("");
        refuse(scene.request("200-1", "b", json!({})), "b");
        review(scene.after(600).pending("200-1", "b", held));
        assert!(!gets_turn(scene.request("200-1", "b", json!({}))));
    }
}

#[test]
fn a_job_that_comes_just_after_a_refusal_of_min_ready_gets_its_turn() {
    let mut scene = Scene::pool("");
    refuse(&mut scene, "b");
    review(scene.after(300));
    refuse(&mut scene, "b");
    assert!(gets_turn(scene.request("200-1", "b", json!({}))));
}

#[test]
fn launches_of_other_labels_end_a_turn_unless_the_refused_job_waits() {
    for (waits, expected) in [(true, 8), (false, 20)] {
        let mut scene = Scene::pool("");
        refuse(&mut scene, "b");
        if waits {
            scene.pending("100-1", "b", Held::ByThem);
        }
        review(&mut scene);
        launch_four(&mut scene, "a");
        (10..30).for_each(|number| _ = scene.request(&format!("200-{number}"), "a", json!({})));
        assert_eq!(accepted(&scene), expected);
        // Where no job waits, this is min-ready's refusal, which gets no second turn.
        refuse(&mut scene, "b");
        assert_eq!(accepted(&scene), if waits { 0 } else { 20 });
    }
}

#[test]
fn after_a_like_request_was_fulfilled_the_next_refusal_gives_the_turn_again() {
    let mut scene = Scene::pool("");
    refuse(&mut scene, "b");
    tell(scene.after(10), |breakers, now| breakers.on_fulfilled(&["b".into()], now));
    refuse(scene.request("200-1", "b", json!({})).after(400), "b");
    assert_eq!(scene.request("200-2", "a", json!({})).steps(), ["pause p/x"]);
    refuse(scene.after(300), "b");
    assert_eq!(scene.steps(), ["accept 200-2 in p/x: +a", "pause p/x"]);
}

#[test]
fn a_refusal_ends_when_a_like_request_is_fulfilled_with_room_to_spare() {
    let mut scene = Scene::pool("");
    refuse(&mut scene, "a");
    launch_four(&mut scene, "a");
    (10..30).for_each(|number| _ = scene.request(&format!("200-{number}"), "a", json!({})));
    assert_eq!(accepted(&scene), 8);
    tell(&mut scene, |breakers, now| breakers.on_fulfilled(&["a".into()], now));
    assert_eq!(accepted(&scene), 20);
}

#[test]
fn another_labels_refusal_does_not_let_a_request_evict_again() {
    let mut scene = Scene::pool("");
    refuse(scene.spare("1", "a").request("200-1", "b", json!({})), "b");
    refuse(scene.after(300), "b");
    refuse(&mut scene, "a");
    assert_eq!(scene.steps(), ["pause p/x"]);
}

#[test]
fn min_ready_waits_for_a_full_backend_only_until_launches_work() {
    let mut scene = with_min_ready("", 1);
    refuse(&mut scene, "b");
    assert_eq!(scene.steps(), NOTHING);
    launch_four(&mut scene, "a");
    assert_eq!(scene.steps(), ["top up a"]);
}
