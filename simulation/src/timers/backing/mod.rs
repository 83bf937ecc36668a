//! The timers of backing nodes and their slots, and what ends either sooner.

mod scarcity;

use std::time::Duration;

use serde_json::{Value, json};
use slipway_driver::{Awaited, Backing, ErrorKind, ExternalObject, Stamp};
use slipway_model::paths::{NODES, REQUESTS};
use slipway_model::time::Time;
use tokio::time::sleep;

use super::rig::{Fate, Rig, assert_after, assert_within, used};

const MINUTE: Duration = Duration::from_secs(60);

/// Provider `m` has two slots of label `slot` on each node of `p`, which has room for so many `servers`.
async fn site(servers: i64, change: impl FnOnce(&mut Backing)) -> Rig {
    let mut rig = unstarted(servers, change);
    rig.start().await;
    rig
}

fn unstarted(servers: i64, change: impl FnOnce(&mut Backing)) -> Rig {
    let mut backing = Backing {
        label: "a".into(),
        slots: 2,
        grace_time: MINUTE,
        timeout: 60 * MINUTE,
        ..Backing::default()
    };
    change(&mut backing);
    let mut rig = Rig::new(&[("p", servers), ("m", 9999)]);
    rig.back("m", "slot", backing);
    rig
}

/// A job that has its slot.
struct Job {
    slot: String,
    lock: String,
    /// The path of its backing node.
    backing: String,
    number: u64,
}

impl Rig {
    fn request_slot(&self, tenant: &str) -> String {
        self.request_with(json!({"node_types": ["slot"], "tenant_name": tenant}))
    }

    async fn begin(&self, request: &str) -> Job {
        self.until_state(request, "fulfilled").await;
        let slot = format!("{NODES}/{}", self.read(request)["nodes"][0].as_str().unwrap());
        let (lock, record) = (self.lock_node(&slot), self.read(&slot));
        self.finish(request, json!({"state": "in-use"})).await;
        let backing = format!("{NODES}/{}", record["driver_data"]["backing_node"].as_str().unwrap());
        Job { slot, lock, backing, number: record["slot"].as_u64().unwrap() }
    }

    async fn job(&self) -> Job {
        self.begin(&self.request_slot("acme")).await
    }

    fn end(&self, job: &Job, changes: Value) {
        self.patch(&job.slot, changes);
        self.remove(&job.lock);
    }

    async fn until_gone(&self, path: &str) -> f64 {
        self.until(|| self.read(path).is_null()).await
    }

    fn lease(&self, backing: &str) -> Value {
        serde_json::from_str(self.read(backing)["user_data"].as_str().unwrap()).unwrap()
    }

    fn backing_requests(&self) -> Vec<String> {
        let state = self.stage.lock();
        state
            .tree
            .children(REQUESTS)
            .filter(|(id, _)| id.starts_with("100-"))
            .map(|(id, _)| id.to_owned())
            .collect()
    }

    async fn reason_for_failing(&self, request: &str) -> String {
        self.until_state(request, "failed").await;
        self.read(request)["report"]["declined"][0]["reason"].as_str().unwrap().to_owned()
    }
}

#[tokio::test(start_paused = true)]
async fn jobs_fill_the_oldest_node_from_its_lowest_slot_and_an_empty_one_goes_after_grace_time() {
    let rig = site(9, |_| {}).await;
    let requests = [(); 3].map(|()| rig.request_slot("acme"));
    let [first, second, third] =
        [rig.begin(&requests[0]).await, rig.begin(&requests[1]).await, rig.begin(&requests[2]).await];
    assert_eq!([first.number, second.number, third.number], [0, 1, 0]);
    assert!(first.backing == second.backing && third.backing != first.backing);
    rig.end(&first, used());
    rig.until_gone(&first.slot).await;
    let fourth = rig.job().await;
    assert_eq!((&fourth.backing, fourth.number, rig.count("p", "launch")), (&first.backing, 0, 2));
    sleep(5 * MINUTE).await;
    rig.end(&third, used());
    assert_after(rig.until_gone(&third.backing).await, 60.0);
    assert_eq!(rig.read(&first.backing)["state"], "in-use");
}

#[tokio::test(start_paused = true)]
async fn an_empty_node_is_kept_for_min_retention_time_and_one_with_a_held_slot_for_the_hold() {
    for (ending, seconds) in [(used(), 600.0), (json!({"state": "hold", "hold_expiration": 900}), 960.0)] {
        let rig = site(9, |it| it.min_retention = 10 * MINUTE).await;
        let job = rig.job().await;
        rig.end(&job, ending);
        assert_after(rig.until_gone(&job.backing).await, seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_past_max_age_is_marked_gets_no_job_and_goes_with_its_last_one() {
    let rig = site(9, |it| it.max_age = Some(5 * MINUTE)).await;
    let job = rig.job().await;
    assert_after(rig.until(|| rig.lease(&job.backing)["failed"] == true).await, 300.0);
    assert_ne!(rig.job().await.backing, job.backing);
    rig.end(&job, used());
    assert_after(rig.until_gone(&job.backing).await, 0.0);
}

#[tokio::test(start_paused = true)]
async fn each_attempt_waits_for_launch_timeout_unless_the_backing_pool_is_drained() {
    let rig = site(1, |it| it.timeout = 5 * MINUTE).await;
    rig.finish(&rig.request(&["b"]), json!({"state": "hold"})).await;
    let request = rig.request_slot("acme");
    assert_after(rig.until_state(&request, "failed").await, 900.0);
    let reason = rig.reason_for_failing(&request).await;
    assert!(
        reason.ends_with(
            "3 times, last with: no backing node with label a has come within the launch-timeout of 300 s"
        ),
        "{reason}"
    );
    rig.until(|| rig.backing_requests().is_empty() && rig.nodes().len() == 1).await;

    let rig = site(1, |it| it.timeout = 5 * MINUTE).await;
    rig.drain("p", 3000);
    assert_after(rig.until_state(&rig.request_slot("acme"), "fulfilled").await, 3000.0);
}

#[tokio::test(start_paused = true)]
async fn a_failed_request_for_a_backing_node_spends_an_attempt_and_is_deleted() {
    let rig = site(9, |_| {}).await;
    rig.script("p").launches = Fate::Fails(ErrorKind::Never);
    let reason = rig.reason_for_failing(&rig.request_slot("acme")).await;
    assert!(
        reason.ends_with("the request for a backing node has failed: p/main: launching a failed: no"),
        "{reason}"
    );
    rig.until(|| rig.backing_requests().is_empty() && rig.nodes().is_empty()).await;
    assert_eq!(rig.count("p", "launch"), 3);

    let rig = site(9, |it| it.label = "typo".into()).await;
    assert!(rig.reason_for_failing(&rig.request_slot("acme")).await.ends_with("no pool offers label typo"));
}

#[tokio::test(start_paused = true)]
async fn a_cycle_that_no_one_file_shows_fails_the_request_and_leaves_nothing() {
    let mut rig = Rig::new(&[("m", 99), ("n", 99)]);
    let backing =
        |label: &str| Backing { label: label.into(), slots: 2, timeout: 60 * MINUTE, ..Backing::default() };
    rig.back("m", "slot", backing("other")).back("n", "other", backing("slot")).start().await;
    let request = rig.request_slot("acme");
    assert_within(rig.until_state(&request, "failed").await, 0.0..=5.0);
    assert!(rig.reason_for_failing(&request).await.ends_with("leads in a circle through other, slot"));
    rig.until(|| rig.backing_requests().is_empty() && rig.nodes().is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_lost_dead_or_drained_node_gets_no_more_jobs_and_keeps_those_that_it_has() {
    let faults: [fn(&Rig, &Job); 4] = [
        |rig, job| rig.script("p").dead.push(job.backing.clone()),
        |rig, job| rig.patch(&job.backing, json!({"state": "hold"})),
        |rig, job| rig.remove_tree(&job.backing),
        |rig, _| drop(rig.drain("p", 30)),
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        let mut rig = unstarted(9, |it| it.slots = 3);
        rig.keep_ready("slot", 1).start().await;
        let job = rig.job().await;
        sleep(MINUTE / 6).await;
        fault(&rig, &job);
        let request = rig.request_slot("acme");
        let (waited, next) = (rig.until_state(&request, "fulfilled").await, rig.begin(&request).await);
        assert!(if number == 3 { waited >= 30.0 } else { next.backing != job.backing }, "fault {number}");
        assert_eq!((&rig.read(&job.slot)["state"], rig.count("p", "delete")), (&json!("in-use"), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_dies_unnoticed_is_marked_after_the_next_probe() {
    let rig = site(9, |it| it.label = "b".into()).await;
    let job = rig.job().await;
    rig.script("p").dead.push(job.backing.clone());
    assert_within(rig.until(|| rig.lease(&job.backing)["failed"] == true).await, 1.0..=60.2);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_a_second_resource_is_marked_at_the_next_sweep_and_goes_with_its_last_job() {
    let rig = site(9, |_| {}).await;
    let job = rig.job().await;
    let record = rig.read(&job.backing);
    let made = Time::from_seconds(record["created_time"].as_f64().unwrap()).micros();
    let stamp =
        Stamp { site: record["slipway_site"].as_str().unwrap().into(), record: made.to_string().into() };
    let resource =
        ExternalObject { node: "0000000001".into(), stamp: Some(stamp), ..ExternalObject::default() };
    rig.script("p").listed = vec![resource; 2];
    assert_within(rig.until(|| rig.lease(&job.backing)["failed"] == true).await, 0.0..=60.0);
    assert_eq!((&rig.read(&job.slot)["state"], rig.count("p", "delete")), (&json!("in-use"), 0));
    rig.end(&job, used());
    assert_after(rig.until_gone(&job.backing).await, 0.0);
}

#[tokio::test(start_paused = true)]
async fn a_failed_scan_retires_its_node_and_costs_an_attempt_only_on_a_new_one() {
    let rig = site(9, |_| {}).await;
    let job = rig.job().await;
    sleep(MINUTE).await;
    rig.script("m").launches = Fate::Fails(ErrorKind::TryAgain);
    let reason = rig.reason_for_failing(&rig.request_slot("acme")).await;
    assert!(reason.contains("failed 3 times") && reason.ends_with("as it cannot be used: no"), "{reason}");
    assert_eq!((&rig.lease(&job.backing)["failed"], rig.count("p", "launch")), (&json!(true), 4));
    rig.until(|| rig.nodes().len() == 2).await;
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_backend_holds_up_no_job_that_has_a_backing_node() {
    let rig = site(9, |_| {}).await;
    let job = rig.job().await;
    rig.script("p").is_down = true;
    let request = rig.request_slot("acme");
    assert_after(rig.until_state(&request, "fulfilled").await, 0.0);
    assert_eq!(rig.begin(&request).await.backing, job.backing);
}

#[tokio::test(start_paused = true)]
async fn tenants_share_a_node_only_if_the_label_says_so() {
    for is_shared in [false, true] {
        let mut rig = unstarted(9, |it| (it.slots, it.is_shared) = (4, is_shared));
        rig.keep_ready("slot", 2).start().await;
        let requests = ["acme", "other"].map(|tenant| rig.request_slot(tenant));
        let (first, second) = (rig.begin(&requests[0]).await, rig.begin(&requests[1]).await);
        assert_eq!(first.backing == second.backing, is_shared);
        // What a job has left on the node is its tenant's too.
        rig.end(&first, used());
        rig.until_gone(&first.slot).await;
        assert_eq!(rig.begin(&rig.request_slot("third")).await.backing == first.backing, is_shared);
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_keeps_the_slots_and_the_next_launcher_asks_again_at_once() {
    let mut rig = site(1, |_| {}).await;
    let (job, _other) = (rig.job().await, rig.job().await);
    let request = rig.request_slot("acme");
    rig.until(|| rig.backing_requests().len() == 1).await;
    let asked = rig.backing_requests();
    rig.start().await;
    assert!(rig.backing_requests().len() == 1 && rig.backing_requests() != asked);
    rig.end(&job, used());
    let next = rig.begin(&request).await;
    assert_eq!((next.backing, next.number), (job.backing, job.number));
    rig.until(|| rig.backing_requests().is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn the_nodes_of_a_removed_provider_are_given_back_after_the_restart_grace_and_their_jobs() {
    let mut rig = site(9, |it| (it.slots, it.min_retention) = (1, 600 * MINUTE)).await;
    let (short, long) = (rig.job().await, rig.job().await);
    rig.remove_provider("m").start().await;
    rig.end(&short, used());
    assert_after(rig.until_gone(&short.backing).await, 359.0);
    sleep(10 * MINUTE).await;
    assert_eq!(rig.read(&long.backing)["state"], "in-use");
    rig.end(&long, used());
    assert_after(rig.until_gone(&long.backing).await, 0.0);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_nodepool_has_marked_as_used_and_never_unlocked_goes_after_a_minute() {
    let rig = site(9, |it| it.grace_time = 60 * MINUTE).await;
    let job = rig.job().await;
    rig.end(&job, used());
    rig.patch(&job.backing, used());
    assert_after(rig.until_gone(&job.backing).await, 60.0);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_found_dead_during_a_scan_is_replaced_at_once() {
    let rig = site(9, |_| {}).await;
    rig.script("m").launches = Fate::Hangs(Awaited::Node);
    let request = rig.request_slot("acme");
    rig.until(|| rig.count("m", "launch") == 1).await;
    rig.script("m").launches = Fate::Works;
    let dead = Vec::from_iter(rig.stage.lock().tree.children(NODES).map(|(id, _)| format!("{NODES}/{id}")));
    rig.script("p").dead.clone_from(&dead);
    assert_within(rig.until(|| rig.read(&request)["state"] != "pending").await, 0.0..=60.2);
    assert!(!dead.contains(&rig.begin(&request).await.backing));
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_nodepool_ignores_ends_no_node() {
    let rig = site(9, |_| {}).await;
    let job = rig.job().await;
    rig.patch(&job.backing, json!({"provider": "n"}));
    rig.peer(999, &["a"]);
    rig.drain("n", 3000);
    assert_eq!(rig.job().await.backing, job.backing);
}

#[tokio::test(start_paused = true)]
async fn a_removed_providers_node_takes_its_slots_along_once_their_holds_have_ended() {
    let mut rig = site(9, |_| {}).await;
    rig.keep_ready("slot", 1).reload();
    let job = rig.job().await;
    rig.until(|| rig.nodes().iter().any(|node| node["state"] == "ready")).await;
    rig.remove_provider("m").start().await;
    rig.end(&job, json!({"state": "hold", "hold_expiration": 900}));
    assert_after(rig.until(|| rig.nodes().is_empty()).await, 900.0);
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_own_provider_has_gone_gets_jobs_only_while_no_other_pool_has_its_label() {
    for has_successor in [false, true] {
        let rig = site(9, |it| it.label = if has_successor { "b" } else { "rare" }.into()).await;
        let peer = rig.peer_of("old", 0, &["b", "rare"]);
        let request = rig.request_slot("acme");
        rig.until(|| rig.backing_requests().len() == 1).await;
        let order = format!("{REQUESTS}/{}", rig.backing_requests()[0]);
        let node = json!({"state": "ready", "state_time": rig.stage.lock().now(), "type": ["b", "rare"], "provider": "old", "pool": "main", "allocated_to": rig.backing_requests()[0]});
        let node = rig.create(format!("{NODES}/"), &node);
        rig.patch(&order, json!({"state": "fulfilled", "nodes": [node.rsplit('/').next()]}));
        assert_eq!(rig.begin(&request).await.backing, node);
        rig.remove(&peer);
        sleep(8 * MINUTE).await;
        assert_eq!(rig.job().await.backing != node, has_successor);
    }
}
