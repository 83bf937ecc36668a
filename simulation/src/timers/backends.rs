//! The timers that follow a backend's faults.

use std::time::Duration;

use serde_json::json;
use slipway_driver::{Awaited, ErrorKind};
use tokio::time::sleep;

use super::rig::{Fate, Rig, assert_after, assert_pauses, assert_within, used};

#[tokio::test(start_paused = true)]
async fn probe_and_sweep() {
    let rig = Rig::with(&[("p", 9)]).await;
    for call in ["probe", "list", "alert"] {
        assert_after(rig.gaps("p", call, 1).await[0], 60.0);
    }
}

#[tokio::test(start_paused = true)]
async fn failures_do_not_keep_a_slow_probe_from_ending() {
    let rig = Rig::with(&[("p", 9)]).await;
    rig.script("p").probes_take = Duration::from_secs(25);
    rig.script("p").launches = Fate::Fails(ErrorKind::Outage);
    rig.request(&["a"]);
    assert_within(rig.until(|| rig.count("p", "end of probe") == 2).await, 25.0..=26.0);
}

#[tokio::test(start_paused = true)]
async fn outage_back_off_and_outage_timeout() {
    let rig = Rig::with(&[("p", 9)]).await;
    rig.script("p").is_down = true;
    let request = rig.request(&["a"]);
    let (gaps, failed) = tokio::join!(rig.gaps("p", "probe", 6), rig.until_state(&request, "failed"));
    assert_pauses(&gaps, &[1.0, 2.0, 4.0, 8.0, 15.0, 15.0]);
    assert_within(failed, 600.0..=601.0);
    rig.script("p").is_down = false;
    sleep(Duration::from_secs(15)).await;
    assert_after(rig.until_state(&rig.request(&["a"]), "fulfilled").await, 0.0);
}

#[tokio::test(start_paused = true)]
async fn breaker_back_off_and_outage_timeout_hold_up_one_label_alone() {
    let mut rig = Rig::new(&[("p", 9)]);
    rig.setup.backends.get_mut("p").unwrap().outage_timeout = Duration::from_secs(200);
    rig.start().await;
    rig.script("p").launches = Fate::Fails(ErrorKind::Outage);
    let request = rig.request(&["a"]);
    let (gaps, failed) = tokio::join!(rig.gaps("p", "launch", 8), rig.until_state(&request, "failed"));
    assert_pauses(&gaps, &[0.0, 0.0, 1.0, 2.0, 4.0, 8.0, 10.0, 10.0]);
    assert_within(failed, 200.0..=211.0);
    assert_after(rig.until_state(&rig.request(&["b"]), "fulfilled").await, 0.0);

    // A burst that comes once the fault is over waits for the trial, and is not declined for the past.
    rig.script("p").launches = Fate::Works;
    sleep(Duration::from_secs(10)).await;
    let burst = [(); 8].map(|()| rig.request(&["a"]));
    assert_after(rig.until(|| burst.iter().all(|it| rig.read(it)["state"] == "fulfilled")).await, 0.0);
}

#[tokio::test(start_paused = true)]
async fn trial_timeout() {
    let rig = Rig::with(&[("p", 9)]).await;
    rig.script("p").launches = Fate::Fails(ErrorKind::Outage);
    (0..3).for_each(|_| _ = rig.request(&["a"]));
    rig.until(|| rig.count("p", "launch") >= 3).await;
    rig.script("p").launches = Fate::Hangs(Awaited::Node);
    assert_pauses(&rig.gaps("p", "launch", 2).await, &[30.0, 30.0]);
}

#[tokio::test(start_paused = true)]
async fn attempt_back_off() {
    let mut rig = Rig::new(&[("p", 9)]);
    rig.setup.config.providers.get_mut("p").unwrap().attempts = 9;
    rig.start().await;
    rig.script("p").launches = Fate::Fails(ErrorKind::TryAgain);
    let request = rig.request(&["a"]);
    assert_pauses(&rig.gaps("p", "launch", 8).await, &[0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0]);
    assert_after(rig.until_state(&request, "failed").await, 0.0);
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_half_a_minute_for_a_stuck_name_and_attempts_still_run_out() {
    let rig = Rig::with(&[("p", 9)]).await;
    rig.script("p").launches = Fate::Fails(ErrorKind::TryAgain);
    rig.script("p").deletions_fail = Some(ErrorKind::Stuck);
    let request = rig.request(&["a"]);
    assert_pauses(&rig.gaps("p", "launch", 2).await, &[30.5, 30.5]);
    assert_after(rig.until_state(&request, "failed").await, 0.0);
}

#[tokio::test(start_paused = true)]
async fn deletion_back_off() {
    for (kind, longest) in [(ErrorKind::TryAgain, 120.0), (ErrorKind::Outage, 10.0)] {
        let rig = Rig::with(&[("p", 9)]).await;
        rig.script("p").deletions_fail = Some(kind);
        let node = rig.finish(&rig.request(&["b"]), used()).await;
        let pauses = Vec::from_iter((0..30).map(|doublings| 2_f64.powi(doublings).min(longest)));
        assert_pauses(&rig.gaps("p", "delete", 30).await, &pauses);
        sleep(Duration::from_secs(300)).await;
        assert_eq!(
            rig.read(&node)["state"],
            "deleting",
            "a deletion that the backend refuses keeps its record"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn launch_timeout_fails_a_request_unless_the_backend_was_at_fault() {
    for (awaited, has_outage, state) in [
        (Awaited::Node, false, "failed"),
        (Awaited::Machine, false, "failed"),
        (Awaited::Backend, false, "fulfilled"),
        (Awaited::Node, true, "fulfilled"),
    ] {
        let rig = Rig::with(&[("p", 9)]).await;
        rig.script("p").launches = Fate::Hangs(awaited);
        let request = rig.request(&["a"]);
        sleep(Duration::from_secs(10)).await;
        rig.script("p").is_down = has_outage;
        sleep(Duration::from_secs(190)).await;
        *rig.script("p") = Default::default();
        assert_after(rig.until_state(&request, state).await, 100.0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unschedulable_pod_moves_after_a_minute_and_its_pool_is_avoided() {
    let rig = Rig::with(&[("p", 9), ("q", 9)]).await;
    rig.script("p").launches = Fate::Hangs(Awaited::Machine);
    assert_after(rig.until_state(&rig.request(&["a"]), "fulfilled").await, 61.0);
    assert_after(rig.until_state(&rig.request(&["a"]), "fulfilled").await, 0.0);
    assert_eq!(rig.count("p", "launch"), 1);

    sleep(Duration::from_secs(60)).await;
    let [trial, other] = [rig.request(&["a"]), rig.request(&["a"])];
    assert_after(rig.until_state(&other, "fulfilled").await, 0.0);
    assert_after(rig.until_state(&trial, "fulfilled").await, 61.0);
}

#[tokio::test(start_paused = true)]
async fn pods_stay_pending_for_the_autoscaler_unless_a_pool_that_is_no_worse_has_room() {
    let mut rig = Rig::new(&[("p", 9), ("q", 1), ("worse", 9)]);
    rig.setup.config.providers.get_mut("worse").unwrap().priority = 200;
    rig.start().await;
    let filler = rig.request_with(json!({"node_types": ["b"], "provider": "q"}));
    rig.until_state(&filler, "fulfilled").await;
    rig.script("p").launches = Fate::Hangs(Awaited::Machine);
    let first = rig.request(&["a"]);
    sleep(Duration::from_secs(70)).await;
    (0..3).for_each(|_| _ = rig.request(&["a"]));
    sleep(Duration::from_secs(100)).await;
    assert_eq!([rig.count("p", "launch"), rig.count("p", "delete"), rig.count("worse", "launch")], [4, 0, 0]);

    rig.finish(&filler, used()).await;
    assert_after(rig.until_state(&first, "fulfilled").await, 0.0);
    assert_eq!([rig.count("p", "launch"), rig.count("p", "delete")], [4, 1]);
}

#[tokio::test(start_paused = true)]
async fn only_a_spare_node_that_needs_no_call_is_handed_out_while_its_backend_is_down() {
    let mut rig = Rig::new(&[("p", 9)]);
    rig.keep_ready("a", 1).keep_ready("b", 1).start().await;
    rig.script("p").is_down = true;
    sleep(Duration::from_secs(70)).await;
    let checked = rig.request(&["a"]);
    assert_after(rig.until_state(&rig.request(&["b"]), "fulfilled").await, 0.0);
    assert_eq!(rig.read(&checked)["state"], "requested");
    rig.script("p").is_down = false;
    assert_within(rig.until_state(&checked, "fulfilled").await, 0.0..=15.0);
}

#[tokio::test(start_paused = true)]
async fn launch_timeout_fails_no_request_while_other_writes_fail() {
    let rig = Rig::with(&[("p", 9)]).await;
    rig.script("p").launches = Fate::Hangs(Awaited::Machine);
    rig.script("p").deletions_fail = Some(ErrorKind::Outage);
    let request = rig.request(&["a"]);
    rig.finish(&rig.request(&["b"]), used()).await;
    sleep(Duration::from_secs(400)).await;
    *rig.script("p") = Default::default();
    assert_within(rig.until_state(&request, "fulfilled").await, 0.0..=300.0);
}

#[tokio::test(start_paused = true)]
async fn a_lack_of_machines_declines_nothing_while_a_job_of_that_label_runs() {
    let rig = Rig::with(&[("p", 9)]).await;
    let node = rig.finish(&rig.request(&["a"]), serde_json::json!({"state": "in-use"})).await;
    let job = rig.lock_node(&node);
    rig.script("p").launches = Fate::FindsNoHost;
    let request = rig.request(&["a"]);
    sleep(Duration::from_secs(1800)).await;
    assert_ne!(rig.read(&request)["state"], "failed");
    rig.remove(&job);
    assert_within(rig.until_state(&request, "failed").await, 0.0..=11.0);
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_set_back_by_hours_freezes_no_back_off() {
    let mut rig = Rig::new(&[("p", 9)]);
    *rig.clock_lead.lock().unwrap() = Duration::from_secs(7200);
    rig.start().await;
    rig.script("p").launches = Fate::Fails(ErrorKind::NoRoom);
    let request = rig.request(&["a"]);
    sleep(Duration::from_secs(100)).await;
    *rig.clock_lead.lock().unwrap() = Duration::ZERO;
    rig.script("p").launches = Fate::Works;
    assert_within(rig.until_state(&request, "fulfilled").await, 0.0..=31.0);
}
