//! Slots on backing nodes. Their life cycle is in the simulation's `timers/backing/`.

use std::time::Duration;

use serde_json::json;
use slipway_model::Key;
use slipway_types::Backing;

use super::scene::{Held, Scene};

/// So many accepted requests wait for a slot of label `a`, of which a backing node has 500.
fn waiting(count: usize) -> Scene {
    let mut scene = Scene::pool("");
    let backing =
        Backing { label: "host".into(), slots: 500, timeout: Duration::from_secs(60), ..Backing::default() };
    for pool in scene.config.providers.values_mut().flat_map(|it| it.pools.values_mut()) {
        pool.backing = Some([("a".into(), backing.clone())].into());
    }
    scene.put(Key::Owner("p".into()), json!({"hostname": "here"}), Held::No, true);
    for number in 0..count {
        let request = format!("200-{number}");
        scene.pending(&request, "a", Held::ByUs).building(&number.to_string(), Some(&request), None);
    }
    scene
}

#[test]
fn waiting_slots_leave_the_launcher_the_locks_for_their_backing_nodes() {
    let steps = |count| waiting(count).request("200-5000", "a", json!({})).steps();
    assert_eq!(steps(999), ["request 2 of host", "accept 200-5000 in p/x: +a"]);
    assert_eq!(steps(1000), ["request 2 of host", "pause p/x"]);
}
