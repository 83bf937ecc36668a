//! One written history for each safeguard. It keeps all promises, and breaks one once the safeguard is taken away.

use std::time::Duration;

use serde_json::json;
use slipway_driver::Stamp;
use slipway_model::paths::{REQUEST_LOCKS, REQUESTS};
use slipway_model::{Mode, Op};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::cloud::Instance;
use crate::ensemble::SESSION_TIMEOUT;
use crate::history::until_all_pools_are_seen;
use crate::host::Host;
use crate::limits::{Limits, TENANT};
use crate::stage::{FIRST_SESSION, Sabotage, Stage};
use crate::zuul::Job;
use crate::{disaster, judge};

const STALL: Duration = Duration::from_secs(6);

/// Each of the `providers` has a launcher of its own, and the tenant has one core.
async fn start(stage: &Stage, providers: &[&'static str]) -> Vec<Host> {
    {
        let mut state = stage.lock();
        (state.is_scripted, state.limits) = (true, Limits::roomy(providers, 1));
        disaster::make_directories(&mut state).unwrap();
    }
    let hosts =
        providers.iter().enumerate().map(|(host, name)| Host::start(stage, host, vec![name])).collect();
    until_all_pools_are_seen(stage).await;
    sleep(STALL).await;
    hosts
}

async fn check(sabotage: Sabotage, expected: &str, providers: &[&'static str], script: impl AsyncFn(&Stage)) {
    for sabotage in [None, Some(sabotage)] {
        let stage = Stage::new(0, sabotage);
        let _hosts = start(&stage, providers).await;
        script(&stage).await;
        let breach = stage.lock().breach.take();
        let start = breach.as_deref().map(|breach| breach.split(": {").next().unwrap());
        assert_eq!(start, sabotage.map(|_| expected));
    }
}

/// Starts a job, and returns while the host's answer to it is on its way to ZooKeeper.
async fn stalled_job(stage: &Stage, host: usize, job: Job) -> JoinHandle<Option<()>> {
    stage.lock().stall = Some((host, STALL));
    let running = tokio::spawn(job.run());
    sleep(STALL / 2).await;
    assert_eq!(stage.lock().stall, None, "the launcher has not answered");
    running
}

#[tokio::test(start_paused = true)]
async fn a_late_write_does_not_undo_zuuls() {
    let expected = "promise 3: /nodepool/requests/200-0000000000 has lost the priority that Zuul gave it";
    check(Sabotage::VersionCheck, expected, &["pods"], async |stage| {
        let job = stalled_job(stage, 0, Job::new(stage, &["small"], None)).await;
        let path = format!("{REQUESTS}/200-0000000000");
        let mut request = stage.lock().tree.get(&path).unwrap().record.as_ref().clone();
        request["relative_priority"] = json!(0);
        stage
            .lock()
            .write(FIRST_SESSION, &[Op::Set { path, bytes: request.to_string().into(), version: 0 }])
            .unwrap();
        job.await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_late_write_yields_to_zuuls_lock() {
    let expected = "promise 1: /nodepool/requests/200-0000000000 was changed under another's lock";
    check(Sabotage::LockCheck, expected, &["pods"], async |stage| {
        let job = stalled_job(stage, 0, Job::new(stage, &["small"], None)).await;
        let dir = format!("{REQUEST_LOCKS}/200-0000000000");
        let lock = Op::Create {
            path: format!("{dir}/zuul__lock__"),
            bytes: Vec::new(),
            mode: Mode::EphemeralSequential,
        };
        stage.lock().write(FIRST_SESSION, &[Op::mkdir(dir), lock]).unwrap();
        sleep(STALL).await;
        stage.lock().end_session(FIRST_SESSION);
        job.await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn two_launchers_do_not_both_take_a_tenants_last_core() {
    let expected = "promise 2: node 0000000000 takes Tenant to 2 cores of 1";
    check(Sabotage::QuotaReservation, expected, &["pods", "rack"], async |stage| {
        // The first job makes the tenant's guard.
        Job::new(stage, &["small"], Some(TENANT)).run().await;
        sleep(STALL).await;
        let first = stalled_job(stage, 1, Job::new(stage, &["metal"], Some(TENANT))).await;
        Job::new(stage, &["small"], Some(TENANT)).run().await;
        first.await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_strangers_pod_of_the_same_name_is_left_alone() {
    let expected =
        "promise 1: request 200-0000000000 got node 0000000000, which is unfit, used, foreign or gone";
    check(Sabotage::StampCheck, expected, &["pods"], async |stage| {
        let stamp = Some(Stamp { site: "another".into(), record: "1".into() });
        let pod = Instance {
            provider: "pods".into(),
            node: "0000000000".into(),
            stamp,
            maker: Some(1),
            ..Instance::default()
        };
        stage.lock().cloud.instances().insert("pod-0000000000".into(), pod);
        Job::new(stage, &["small"], None).run().await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_pod_of_a_job_that_a_restore_has_forgotten_is_left_alone() {
    let expected = "promise 4: instance pod-0000000000 is foreign, and was deleted";
    check(Sabotage::RestoreCheck, expected, &["pods"], async |stage| {
        let snapshot = stage.lock().tree.snapshot();
        let job = tokio::spawn(Job::new(stage, &["small"], None).run());
        stage.until(|state| judge::nodes_in_zuuls_hands(state).pop_first()).await;
        job.abort();
        disaster::lose_data(&mut stage.lock(), Some(snapshot)).unwrap();
        sleep(Duration::from_secs(180)).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_successor_carries_on_a_launch_as_soon_as_the_crashed_session_ends() {
    let stage = Stage::new(0, None);
    let mut hosts = start(&stage, &["pods"]).await;
    let job = tokio::spawn(Job::new(&stage, &["small"], None).run());
    stage.until(|state| state.counts.contains_key("instances").then_some(())).await;
    // A script's first choice of fault is a crash.
    hosts[0].strike().unwrap();
    hosts[0].start_if_stopped();
    sleep(SESSION_TIMEOUT + Duration::from_secs(1)).await;
    assert_eq!(stage.lock().counts.get("adopted launches"), Some(&1));
    job.await.unwrap();
    assert_eq!(stage.lock().breach, None);
}

#[tokio::test(start_paused = true)]
async fn a_launch_outlasts_a_stop_and_the_successors_first_sweep() {
    let stage = Stage::new(0, None);
    let mut hosts = start(&stage, &["pods"]).await;
    let job = tokio::spawn(Job::new(&stage, &["small"], None).run());
    stage.until(|state| state.counts.contains_key("instances").then_some(())).await;
    hosts[0].stop();
    hosts[0].start_if_stopped();
    job.await.unwrap();
    let state = stage.lock();
    assert_eq!((state.counts.get("adopted launches"), state.counts.get("instances")), (Some(&1), Some(&1)));
    assert_eq!(state.breach, None);
}
