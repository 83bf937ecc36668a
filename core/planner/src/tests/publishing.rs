//! What is stored for `explain`.

use serde_json::json;
use slipway_model::records::{Heartbeat, PoolKey};
use slipway_model::{Key, ReadResult};

use super::scene::{Held, NOTHING, Scene};
use crate::{NodeWork, RetryState, Step};

#[test]
fn a_note_is_written_when_its_reason_changes_and_goes_with_the_launch() {
    let mut scene = Scene::pool("");
    let work = NodeWork::Launching { earlier: RetryState::default(), external_id: None };
    scene.pending("200-1", "a", Held::ByUs).building("1", Some("200-1"), Some(work));
    scene.state.launch_notes.insert("1".into(), "Unschedulable".into());
    assert_eq!(scene.after(1).steps(), ["note 1: Unschedulable"]);
    assert_eq!(
        scene.put(Key::Note("1".into()), json!({"reason": "Unschedulable"}), Held::No, false).steps(),
        NOTHING
    );
    scene.put(Key::Note("2".into()), json!({"reason": "pulling"}), Held::No, false);
    assert_eq!(scene.steps(), ["erase /slipway/v1/launches/2"]);
}

#[test]
fn notes_wait_a_second_for_each_twenty_launches_under_way() {
    let mut scene = Scene::pool("");
    for number in 10..70 {
        let (node, request) = (number.to_string(), format!("200-{number}"));
        let work = NodeWork::Launching { earlier: RetryState::default(), external_id: None };
        scene.pending(&request, "a", Held::ByUs).building(&node, Some(&request), Some(work));
        scene.state.launch_notes.insert(node.into(), "Pending".into());
    }
    assert_eq!(scene.after(2).steps(), NOTHING);
    assert_eq!(scene.plan().wake_at, Some(scene.now + std::time::Duration::from_secs(1)));
    assert_eq!(scene.after(1).steps(), Vec::from_iter((10..70).map(|it| format!("note {it}: Pending"))));
}

#[test]
fn a_pool_that_has_left_is_forgotten_although_each_scan_reads_its_heartbeat_again() {
    let mut scene = Scene::pool("");
    let pool = PoolKey { provider: "gone".into(), pool: "x".into() };
    let heartbeat = Heartbeat { pool, labels: ["c".into()].into(), seen: scene.now };
    let (key, heartbeat) =
        (Key::Heartbeat(Heartbeat::znode_name(&heartbeat.pool, &heartbeat.labels)), json!(heartbeat));
    let minutes_kept = (0..60).position(|_| {
        scene.put(key.clone(), heartbeat.clone(), Held::No, false);
        let is_erased = scene.plan().steps.contains(&Step::Erase(key.clone()));
        scene.after(60);
        is_erased
    });
    assert_eq!(minutes_kept, Some(6));
}

#[test]
fn a_label_that_only_a_restarting_launcher_offers_in_a_shared_pool_is_waited_for() {
    let mut scene = Scene::pool("");
    let remember = |scene: &mut Scene| {
        for step in scene.plan().steps {
            let Step::Heartbeat(heartbeat) = step else { continue };
            scene.put(
                Key::Heartbeat(Heartbeat::znode_name(&heartbeat.pool, &heartbeat.labels)),
                json!(heartbeat),
                Held::No,
                false,
            );
        }
    };
    remember(scene.peer("p", json!({"supported_labels": ["c"]})));
    remember(scene.put_found(Key::Pool("p".into()), &ReadResult::Missing, Held::No));
    assert_eq!(scene.request("200-1", "c", json!({})).steps(), NOTHING);
}

#[test]
fn failures_are_bounded_in_count_and_age() {
    let mut scene = Scene::pool("");
    for number in 0..1001 {
        let id = format!("200-{number}");
        let failure = json!({"request": id, "labels": [], "time": scene.now, "failed": true, "declined": []});
        scene.put(Key::Failure(id.as_str().into()), failure, Held::No, false).after(1);
    }
    assert_eq!(scene.steps(), ["erase /slipway/v1/failures/200-0"]);
    assert_eq!(scene.after(7 * 24 * 3600 - 1000).steps().len(), 2);
}

#[test]
fn a_decline_is_kept_as_a_failure_once_no_pool_with_the_labels_is_left() {
    let kept = |scene: &Scene| match &scene.plan().steps[0] {
        Step::Decline { failure, .. } => {
            failure.as_ref().map(|it| (it.failed, it.declined[0].kind.to_string()))
        }
        other => panic!("{other:?}"),
    };
    let mut scene = Scene::pool("max-cores: 1");
    assert_eq!(kept(scene.request("200-1", "z", json!({}))), Some((true, "missing-label".into())));
    // The peer lacks the label too. It will have the last word, and may be one that keeps no record.
    assert_eq!(kept(scene.peer("n", json!({}))), Some((true, "missing-label".into())));
    assert_eq!(kept(scene.request("200-1", "b", json!({}))), Some((false, "never-fits".into())));
}
