//! The timers of drains, and of providers that leave the file.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::rig::{Rig, assert_after, assert_within, used};

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test(start_paused = true)]
async fn a_drain_ends_by_itself_and_its_record_goes_after_the_resume_grace() {
    let rig = Rig::with(&[("p", 9)]).await;
    let drain = rig.drain("p", 1000);
    assert_after(rig.until_state(&rig.request(&["b"]), "fulfilled").await, 1000.0);
    assert_after(rig.until(|| rig.stage.lock().tree.get(&drain).is_none()).await, 600.0);
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_is_switched_off_fails_no_request_until_the_resume_grace_is_over() {
    let rig = Rig::with(&[("p", 9)]).await;
    rig.drain("p", 2000);
    rig.script("p").is_down = true;
    assert_after(rig.until_state(&rig.request(&["b"]), "failed").await, 2600.0);
}

#[tokio::test(start_paused = true)]
async fn a_drained_pool_is_waited_for_after_it_has_left() {
    let mut rig = Rig::with(&[("p", 9), ("q", 0)]).await;
    rig.drain("p", 2000);
    rig.remove_provider("p").reload();
    assert_after(rig.until_state(&rig.request(&["b"]), "failed").await, 2600.0);
}

#[tokio::test(start_paused = true)]
async fn a_removed_provider_loses_its_spare_nodes_after_the_restart_grace_and_a_held_one_when_its_hold_ends()
{
    let mut rig = Rig::new(&[("p", 9)]);
    rig.keep_ready("a", 1).start().await;
    let held = rig.finish(&rig.request(&["b"]), json!({"state": "hold", "hold_expiration": 3000})).await;
    rig.remove_provider("p").reload();
    let spares_went = rig.until(|| rig.nodes().len() == 1).await;
    assert_within(spares_went, 300.0..=360.2);
    assert_after(rig.until(|| rig.read(&held).is_null()).await, 3000.0 - spares_went);
    assert_eq!(rig.count("p", "delete"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_has_moved_is_left_to_its_new_launcher_after_the_handover_wait() {
    for (minutes, deletions) in [(5, 1), (8, 0)] {
        let mut rig = Rig::with(&[("p", 9)]).await;
        let request = rig.request(&["b"]);
        rig.until_state(&request, "fulfilled").await;
        let peer = rig.peer_of("p", 100, &["b"]);
        rig.remove_provider("p").reload();
        rig.finish(&request, used()).await;
        sleep(minutes * MINUTE).await;
        assert_eq!(rig.count("p", "delete"), 0);
        rig.remove(&peer);
        sleep(MINUTE).await;
        assert_eq!(rig.count("p", "delete"), deletions);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stranded_node_counts_against_its_tenant_until_the_restart_grace_is_over() {
    let mut rig = Rig::new(&[("p", 9), ("q", 9)]);
    rig.setup.config.tenants.insert("acme".into(), [("instances", 1)].into_iter().collect());
    rig.start().await;
    let request = || json!({"node_types": ["b"], "tenant_name": "acme", "provider": "p"});
    let first = rig.request_with(request());
    rig.until_state(&first, "fulfilled").await;
    rig.remove_provider("p").start().await;
    rig.finish(&first, used()).await;
    assert_within(rig.until_state(&rig.request_with(request()), "fulfilled").await, 300.0..=360.2);
}

#[tokio::test(start_paused = true)]
async fn a_removed_label_keeps_its_spare_nodes_for_the_settle_time() {
    let mut rig = Rig::new(&[("p", 9)]);
    rig.keep_ready("a", 1).start().await;
    rig.setup.config.providers.get_mut("p").unwrap().pools.get_mut("main").unwrap().labels.remove("a");
    rig.reload();
    assert_after(rig.until(|| rig.nodes().is_empty()).await, 10.0);
}

#[tokio::test(start_paused = true)]
async fn a_drain_does_not_keep_the_held_node_of_a_removed_provider() {
    let mut rig = Rig::with(&[("p", 9), ("q", 0)]).await;
    let held = rig.finish(&rig.request(&["b"]), json!({"state": "hold", "hold_expiration": 1000})).await;
    rig.drain("p", 9000);
    rig.remove_provider("p").reload();
    assert_after(rig.until(|| rig.read(&held).is_null()).await, 1000.0);
}
