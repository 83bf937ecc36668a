//! When backing nodes give their room to others.

use slipway_model::paths::POOLS;

use super::*;

/// It follows the record of its first slot.
const FIRST_BACKING_NODE: &str = "/nodepool/nodes/0000000001";

#[tokio::test(start_paused = true)]
async fn a_tenant_without_a_node_gets_its_turn_in_a_full_pool_but_not_within_min_retention_time() {
    for (min_retention, seconds) in [(Duration::ZERO, 60.0), (10 * MINUTE, 600.0)] {
        let rig = site(1, |it| it.min_retention = min_retention).await;
        let job = rig.job().await;
        let request = rig.request_slot("other");
        assert_after(rig.until(|| rig.lease(&job.backing)["failed"] == true).await, seconds);
        rig.end(&job, used());
        assert_after(rig.until_state(&request, "fulfilled").await, 0.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_spare_slot_keeps_its_node_only_for_min_ready_and_only_while_no_job_needs_the_room() {
    let rig = site(1, |_| {}).await;
    let request = rig.request_slot("acme");
    rig.until_state(&request, "fulfilled").await;
    rig.remove(&request);
    assert_after(rig.until(|| rig.nodes().is_empty()).await, 120.0);

    let mut rig = unstarted(1, |_| {});
    rig.keep_ready("slot", 1).start().await;
    sleep(10 * MINUTE).await;
    assert_eq!((rig.nodes().len(), rig.count("p", "launch")), (2, 1));
    let request = rig.request(&["b"]);
    sleep(MINUTE / 2).await;
    // The pool's pause lifts meanwhile.
    let lock = rig.lock_request(&request);
    sleep(MINUTE / 60).await;
    rig.remove(&lock);
    assert_after(rig.until_state(&request, "fulfilled").await, 29.0);
}

#[tokio::test(start_paused = true)]
async fn a_spare_slot_outlasts_failing_launches_but_not_a_breaker_whose_trial_needs_its_room() {
    let mut rig = unstarted(2, |_| {});
    rig.keep_ready("slot", 1).start().await;
    sleep(MINUTE).await;
    rig.script("p").launches = Fate::Fails(ErrorKind::Outage);
    let failing = rig.request(&["a"]);
    sleep(5 * MINUTE).await;
    assert_eq!(rig.read(FIRST_BACKING_NODE)["state"], "in-use");

    let large = rig.request(&["a", "a"]);
    rig.remove(&failing);
    rig.script("p").launches = Fate::Works;
    // The rest of the breaker's pause, a minute without a trial, and `grace-time`.
    assert_within(rig.until_state(&large, "fulfilled").await, 120.0..=130.2);
}

#[tokio::test(start_paused = true)]
async fn an_outage_costs_no_spare_slot_although_a_failed_launch_fills_the_pool() {
    let mut rig = unstarted(2, |_| {});
    rig.keep_ready("slot", 1).start().await;
    rig.script("p").is_down = true;
    let request = rig.request(&["b"]);
    sleep(3 * MINUTE).await;
    rig.script("p").is_down = false;
    rig.until_state(&request, "fulfilled").await;
    sleep(3 * MINUTE).await;
    assert_eq!((rig.nodes().len(), rig.count("m", "launch")), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_spare_slot_gives_up_the_machine_that_a_job_finds_no_other_of() {
    let mut rig = unstarted(9, |_| {});
    rig.keep_ready("slot", 1).start().await;
    rig.script("p").launches = Fate::FindsNoHost;
    let request = rig.request(&["a"]);
    assert_within(rig.until(|| rig.read(FIRST_BACKING_NODE).is_null()).await, 60.0..=65.0);
    rig.script("p").launches = Fate::Works;
    assert_within(rig.until_state(&request, "fulfilled").await, 0.0..=10.2);
}

#[tokio::test(start_paused = true)]
async fn an_empty_node_keeps_its_room_from_a_job_for_a_minute_at_most_or_for_min_retention_time() {
    for (min_retention, seconds) in [(Duration::ZERO, 60.0), (5 * MINUTE, 300.0)] {
        let rig = site(1, |it| (it.grace_time, it.min_retention) = (10 * MINUTE, min_retention)).await;
        rig.end(&rig.job().await, used());
        assert_after(rig.until_state(&rig.request(&["b"]), "fulfilled").await, seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn spare_slots_of_two_labels_do_not_take_one_server_from_each_other() {
    let mut rig = unstarted(1, |_| {});
    let backing = Backing { label: "a".into(), slots: 2, timeout: 60 * MINUTE, ..Backing::default() };
    rig.back("m", "other", backing).keep_ready("slot", 1).keep_ready("other", 1).start().await;
    sleep(30 * MINUTE).await;
    assert_eq!(rig.count("p", "launch"), 1);
    // The first of these has the spare slot, and the other needs the server.
    for label in ["other", "slot"] {
        rig.finish(&rig.request(&[label]), used()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_for_a_spare_slots_node_does_not_hide_the_jobs_behind_it() {
    for label in ["other", "a"] {
        let mut rig = unstarted(1, |_| {});
        let backing = Backing { label: "a".into(), slots: 2, timeout: 60 * MINUTE, ..Backing::default() };
        rig.back("m", "other", backing).keep_ready("slot", 3).start().await;
        sleep(MINUTE).await;
        assert_eq!(rig.backing_requests().len(), 1);
        assert_within(rig.until_state(&rig.request(&[label]), "fulfilled").await, 0.0..=300.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_cannot_reach_the_backend_neither_calls_for_room_nor_drowns_our_call() {
    let mut rig = unstarted(1, |_| {});
    rig.keep_ready("slot", 1).start().await;
    let pool = json!({"id": "peer", "provider_name": "p", "name": "main", "paused": true, "slipway_needs_room": false});
    rig.create(format!("{POOLS}/peer"), &pool);
    sleep(10 * MINUTE).await;
    assert_eq!((rig.nodes().len(), rig.count("p", "launch")), (2, 1));
    assert_after(rig.until_state(&rig.request(&["b"]), "fulfilled").await, 60.0);
}

fn one_slot() -> Backing {
    Backing {
        label: "a".into(),
        slots: 1,
        grace_time: 60 * MINUTE,
        timeout: 60 * MINUTE,
        ..Backing::default()
    }
}

#[tokio::test(start_paused = true)]
async fn of_two_requests_that_each_have_half_of_their_slots_the_younger_gives_way() {
    let mut rig = Rig::new(&[("p", 2), ("m", 99)]);
    rig.back("m", "x", one_slot()).back("m", "y", one_slot()).start().await;
    let [older, younger] = [(); 2].map(|()| rig.request(&["x", "y"]));
    assert_within(rig.until_state(&older, "fulfilled").await, 60.0..=61.0);
    assert_eq!((&rig.read(&younger)["state"], rig.count("p", "launch")), (&json!("pending"), 3));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_cannot_fit_does_not_evict_itself() {
    let mut rig = Rig::new(&[("p", 1), ("m", 99)]);
    rig.back("m", "x", one_slot()).back("m", "y", one_slot()).start().await;
    rig.request(&["x", "y"]);
    sleep(30 * MINUTE).await;
    assert_eq!((rig.count("p", "launch"), rig.count("p", "delete")), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn an_empty_node_makes_room_before_a_busy_one_and_for_another_provider_too() {
    let mut rig = Rig::new(&[("p", 2), ("m", 99), ("n", 99)]);
    rig.back("m", "slot", one_slot()).back("n", "other", one_slot()).start().await;
    let (busy, short) = (rig.job().await, rig.job().await);
    rig.end(&short, used());
    assert_after(rig.until_state(&rig.request(&["other"]), "fulfilled").await, 60.0);
    assert_ne!(rig.lease(&busy.backing)["failed"], true);
}
