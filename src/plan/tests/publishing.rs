//! What is stored for `explain`.

use serde_json::json;

use super::scene::{Held, NOTHING, Scene};
use crate::plan::{Failures, Step, Work};
use crate::store::Key;

#[test]
fn a_note_is_written_when_its_reason_changes_and_goes_with_the_launch() {
    let mut scene = Scene::pool("");
    let work = Work::Launching { earlier: Failures::default(), external_id: None };
    scene.pending("200-1", "a", Held::ByUs).building("1", Some("200-1"), Some(work));
    scene.own.reasons.insert("1".into(), "Unschedulable".into());
    assert_eq!(scene.steps(), ["note 1: Unschedulable"]);
    assert_eq!(
        scene.put(Key::Note("1".into()), json!({"reason": "Unschedulable"}), Held::No, false).steps(),
        NOTHING
    );
    scene.put(Key::Note("2".into()), json!({"reason": "pulling"}), Held::No, false);
    assert_eq!(scene.steps(), ["erase /slipway/v1/launches/2"]);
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
