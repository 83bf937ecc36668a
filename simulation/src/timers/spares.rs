//! Spare nodes that boot, and targets that follow demand.

use std::time::Duration;

use serde_json::{Value, json};
use slipway_model::paths::TARGETS;
use tokio::time::sleep;

use super::rig::{Rig, assert_after, assert_within};

fn spares(rig: &Rig) -> usize {
    rig.nodes().iter().filter(|it| it["state"] == "ready" && it["allocated_to"].is_null()).count()
}

fn target(rig: &Rig) -> Value {
    let bytes = rig.stage.lock().tree.get(&format!("{TARGETS}/b")).map(|it| it.bytes.clone());
    bytes.map_or(Value::Null, |it| serde_json::from_slice::<Value>(&it).unwrap()["target"].take())
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_only_for_the_rest_of_a_spares_boot_and_the_spare_is_replaced() {
    let mut rig = Rig::new(&[("p", 9)]);
    rig.script("p").boots_take = Duration::from_secs(90);
    rig.keep_ready("b", 1).start().await;
    sleep(Duration::from_secs(59)).await;
    assert_after(rig.until_state(&rig.request(&["b"]), "fulfilled").await, 30.0);
    assert_after(rig.until(|| spares(&rig) == 1).await, 60.0);
    assert_eq!(rig.count("p", "launch"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_job_does_not_wait_out_the_boot_of_another_labels_spare() {
    let mut rig = Rig::new(&[("p", 1)]);
    rig.script("p").boots_take = Duration::from_secs(90);
    rig.keep_ready("a", 1).start().await;
    assert_after(rig.until_state(&rig.request(&["b"]), "fulfilled").await, 90.0);
    assert_eq!(rig.count("p", "launch"), 2);
}

/// Ten jobs have come at once and still run, and the target has reached its ceiling of 3. Also returns for how many
/// seconds the second spare node has been idle.
async fn after_a_burst() -> (Rig, f64) {
    let mut rig = Rig::new(&[("p", 20)]);
    let policy = rig.keep_ready("b", 0).setup.config.labels.get_mut("b").unwrap();
    (policy.max_ready, policy.idle_budget) = (Some(3), 1.0);
    rig.start().await;
    for request in [(); 10].map(|()| rig.request(&["b"])) {
        rig.until_state(&request, "fulfilled").await;
        let node = format!("/nodepool/nodes/{}", rig.read(&request)["nodes"][0].as_str().unwrap());
        rig.lock_node(&node);
        rig.finish(&request, json!({"state": "in-use"})).await;
    }
    assert_eq!((target(&rig), spares(&rig)), (json!(0), 0));
    // Ten jobs earn the credit for three nodes in 82 s, and the first two spend some of it meanwhile.
    let (until_second, until_third) =
        (rig.until(|| spares(&rig) == 2).await, rig.until(|| spares(&rig) == 3).await);
    assert_within(until_second + until_third, 82.0..=110.0);
    (rig, until_third)
}

#[tokio::test(start_paused = true)]
async fn a_target_outlasts_a_restart_and_falls_when_demand_has_gone() {
    let (mut rig, _) = after_a_burst().await;
    rig.start().await;
    sleep(Duration::from_secs(600)).await;
    assert_eq!((target(&rig), spares(&rig), rig.count("p", "launch")), (json!(3), 3, 13));
    sleep(Duration::from_secs(3000)).await;
    rig.until(|| spares(&rig) == 0).await;
    assert_eq!((target(&rig), rig.count("p", "launch")), (json!(0), 13));
}

#[tokio::test(start_paused = true)]
async fn spare_nodes_and_their_target_go_when_max_ready_leaves_the_file() {
    let (mut rig, idle) = after_a_burst().await;
    rig.keep_ready("b", 1).reload();
    assert_within(idle + rig.until(|| spares(&rig) == 1).await, 119.0..=121.0);
    assert_within(rig.until(|| target(&rig).is_null()).await, 0.0..=1.0);
}
