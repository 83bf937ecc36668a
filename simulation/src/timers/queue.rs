//! The timers of the queue, of other launchers' pools and of nodes.

use std::time::Duration;

use serde_json::json;
use slipway_driver::{Awaited, ErrorKind};
use tokio::time::sleep;

use super::rig::{Fate, Rig, assert_after, assert_pauses, assert_within, used};

#[tokio::test(start_paused = true)]
async fn backfill_window() {
    for (seconds, state) in [(29, "fulfilled"), (31, "requested")] {
        let rig = Rig::with(&[("p", 2)]).await;
        rig.until_state(&rig.request(&["b"]), "fulfilled").await;
        rig.request(&["b", "b"]);
        sleep(Duration::from_secs(seconds)).await;
        let small = rig.request(&["b"]);
        sleep(Duration::from_millis(500)).await;
        assert_eq!(rig.read(&small)["state"], state);
    }
}

#[tokio::test(start_paused = true)]
async fn peers_turn() {
    let rig = Rig::with(&[("p", 9)]).await;
    rig.peer(100, &["a"]);
    let requests = [rig.request(&["a"]), rig.request(&["a"])];
    let served = || requests.iter().filter(|it| rig.read(it)["state"] == "fulfilled").count();
    assert_after(rig.until(|| served() == 1).await, 0.0);
    assert_after(rig.until(|| served() == 2).await, 2.5);
}

#[tokio::test(start_paused = true)]
async fn standoff() {
    let rig = Rig::with(&[("p", 9)]).await;
    rig.peer(150, &["a"]);
    let request = rig.request_with(json!({"node_types": ["a"], "provider": "n"}));
    assert_after(rig.until_state(&request, "fulfilled").await, 10.0);
}

#[tokio::test(start_paused = true)]
async fn a_silent_pool_is_passed_over_until_it_shows_a_sign_of_life() {
    let rig = Rig::with(&[("p", 9)]).await;
    let peer = rig.peer(50, &["a"]);
    assert_after(rig.until_state(&rig.request(&["a"]), "fulfilled").await, 120.0);
    assert_after(rig.until_state(&rig.request(&["a"]), "fulfilled").await, 2.5);
    assert_after(rig.until_state(&rig.request(&["unknown"]), "failed").await, 0.0);
    rig.remove(&peer);
    rig.peer(50, &["a"]);
    assert_after(rig.until_state(&rig.request(&["unknown"]), "failed").await, 120.0);
}

#[tokio::test(start_paused = true)]
async fn restart_grace() {
    let rig = Rig::with(&[("p", 9)]).await;
    let peer = rig.peer(100, &["theirs"]);
    sleep(Duration::from_secs(90)).await;
    rig.remove(&peer);
    assert_after(rig.until_state(&rig.request(&["theirs"]), "failed").await, 330.0);
}

#[tokio::test(start_paused = true)]
async fn orphan_timeout() {
    let rig = Rig::with(&[("p", 9)]).await;
    rig.script("p").launches = Fate::Hangs(Awaited::Node);
    let request = rig.request(&["a"]);
    rig.until(|| rig.count("p", "launch") == 1).await;
    rig.remove(&request);
    assert_after(rig.until(|| rig.nodes().is_empty()).await, 5.0);
}

#[tokio::test(start_paused = true)]
async fn slow_check() {
    let mut rig = Rig::new(&[("p", 9)]);
    rig.keep_ready("a", 2).start().await;
    rig.script("p").hanging.push("check");
    rig.request(&["a"]);
    assert_pauses(&rig.gaps("p", "check", 1).await, &[0.5]);
}

#[tokio::test(start_paused = true)]
async fn audit_wait() {
    let mut rig = Rig::new(&[("p", 9), ("q", 0)]);
    rig.keep_ready("b", 1).start().await;
    rig.script("q").hanging.push("list");
    rig.start().await;
    assert_after(rig.until_state(&rig.request(&["b"]), "fulfilled").await, 4.0);
    assert_eq!(rig.count("p", "launch"), 2);
}

#[tokio::test(start_paused = true)]
async fn min_ready_back_off() {
    let mut rig = Rig::new(&[("p", 9)]);
    rig.script("p").launches = Fate::Fails(ErrorKind::Never);
    rig.keep_ready("a", 1).start().await;
    assert_pauses(&rig.gaps("p", "launch", 7).await, &[10.0, 20.0, 40.0, 80.0, 160.0, 300.0, 300.0]);
}

#[tokio::test(start_paused = true)]
async fn max_ready_age_and_the_ends_of_holds() {
    let mut rig = Rig::new(&[("p", 9)]);
    rig.keep_ready("b", 1).setup.config.labels.get_mut("b").unwrap().max_ready_age =
        Some(Duration::from_secs(100));
    rig.setup.config.max_hold_age = Some(Duration::from_secs(70));
    rig.start().await;
    assert_after(rig.gaps("p", "launch", 1).await[0], 100.0);
    for (expiration, expected) in [(40, 40.0), (0, 70.0)] {
        let node =
            rig.finish(&rig.request(&["a"]), json!({"state": "hold", "hold_expiration": expiration})).await;
        assert_after(rig.until(|| rig.read(&node).is_null()).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_minutes_scan_finds_what_a_silent_watch_has_missed() {
    let rig = Rig::with(&[("p", 9)]).await;
    rig.stage.lock().connections.values_mut().for_each(|it| it.watching = false);
    assert_within(rig.until_state(&rig.request(&["b"]), "fulfilled").await, 45.0..=60.0);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_deletion_is_not_waited_for_after_a_minute_and_gives_its_room_back_after_five() {
    let rig = Rig::with(&[("p", 2)]).await;
    rig.script("p").deletions_fail = Some(ErrorKind::Stuck);
    let node = rig.finish(&rig.request(&["b"]), used()).await;
    let large = rig.request(&["b", "b"]);
    sleep(Duration::from_secs(40)).await;
    let small = rig.request(&["b"]);
    assert_after(rig.until_state(&small, "fulfilled").await, 20.0);
    rig.script("p").deletions_fail = None;
    rig.finish(&small, used()).await;
    rig.until(|| rig.nodes().len() == 1).await;
    rig.script("p").deletions_fail = Some(ErrorKind::Stuck);
    assert_within(rig.until_state(&large, "fulfilled").await, 240.0..=245.0);
    assert!(rig.read(&node).is_null());
}
