use serde_json::{Value, json};

use super::Readiness::*;
use super::*;

fn object(value: Value) -> Object {
    serde_json::from_value(value).unwrap()
}

#[test]
fn a_pods_status_says_whether_to_use_it_wait_or_give_up() {
    let ready = || Ready(Some("worker".to_owned()));
    let is = |kind, status| json!({"type": kind, "status": status});
    let state = |name, state| json!({"name": name, "state": state});
    let unready = json!({"type": "Ready", "status": "False", "reason": "ContainersNotReady"});
    let full =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"});
    let creating = state("a", json!({"waiting": {"reason": "ContainerCreating"}}));
    let pulling = state("b", json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}}));
    let done = state("a", json!({"terminated": {"reason": "Completed", "exitCode": 0}}));
    let killed = state("b", json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}}));
    for (status, expected) in [
        (json!({"phase": "Running", "conditions": [is("Ready", "True")]}), ready()),
        (json!({"phase": "Running"}), ready()),
        (json!({"phase": "Running", "conditions": [is("PodScheduled", "True")]}), ready()),
        (json!({"phase": "Running", "conditions": [unready]}), Waiting("ContainersNotReady".into())),
        (json!(null), Waiting("Pending".into())),
        (json!({"conditions": [full]}), Waiting("Unschedulable: full".into())),
        (
            json!({"conditions": [unready], "containerStatuses": [creating, pulling]}),
            Waiting("container b: ErrImagePull: not found".into()),
        ),
        (
            json!({"phase": "Failed", "reason": "Evicted", "message": "low"}),
            Ended("Failed: Evicted: low".into()),
        ),
        (
            json!({"phase": "Failed", "containerStatuses": [done, killed]}),
            Hopeless("Failed: container b: OOMKilled (exit code 137)".into()),
        ),
        (
            json!({"phase": "Succeeded", "containerStatuses": [done]}),
            Hopeless("Succeeded: its containers have exited".into()),
        ),
    ] {
        assert_eq!(pod(&object(json!({"spec": {"nodeName": "worker"}, "status": status}))), expected);
    }
}

fn waiting(reason: &str, message: &str) -> Object {
    let container = json!({"name": "job", "state": {"waiting": {"reason": reason, "message": message}}});
    object(json!({"status": {"phase": "Running", "containerStatuses": [container]}}))
}

#[test]
fn only_what_the_kubelet_cannot_mend_is_hopeless() {
    for (reason, message, hopeless) in [
        ("InvalidImageName", "invalid reference format", true),
        ("ErrImageNeverPull", "not present", true),
        ("CreateContainerConfigError", "container has runAsNonRoot and image will run as root", true),
        ("CreateContainerConfigError", "failed to sync secret cache: timed out", false),
        ("CreateContainerError", "failed to generate spec: no command specified", true),
        ("CreateContainerError", "context deadline exceeded", false),
        ("ImagePullBackOff", "Back-off pulling image", false),
        ("CrashLoopBackOff", "back-off 10s restarting failed container", false),
    ] {
        let verdict = if hopeless { Hopeless } else { Waiting };
        assert_eq!(pod(&waiting(reason, message)), verdict(format!("container job: {reason}: {message}")));
    }
}

#[test]
fn an_image_is_missing_when_two_pulls_in_a_row_say_so() {
    let missing = &waiting("ErrImagePull", "rpc error: code = NotFound desc = r.example/a:1: not found");
    let down = &waiting("ErrImagePull", "connection refused");
    let pause = &waiting("ImagePullBackOff", "Back-off pulling image");
    let pause_with_cause =
        &waiting("ImagePullBackOff", "Back-off pulling image: ErrImagePull: manifest unknown");
    for (statuses, fails_at) in [
        (vec![missing, missing, pause, pause, missing], Some(4)),
        (vec![pause_with_cause, missing], Some(1)),
        (vec![down, pause, missing, pause, down, pause, missing], None),
        (vec![down, pause, down, pause, down], None),
    ] {
        let mut pulls = Pulls::default();
        assert_eq!(statuses.iter().position(|status| pulls.missing_image(status).is_some()), fails_at);
    }
}

#[test]
fn a_terminating_pod_is_not_ready() {
    let leaving =
        json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}, "status": {"phase": "Running"}});
    assert_eq!(pod(&object(leaving)), Ended(DELETED.into()));
}

#[test]
fn the_token_is_decoded() {
    assert!(matches!(token(&object(json!({}))), Waiting(_)));
    let filled = object(json!({"data": {"token": "YWJj", "ca.crt": "cGVt"}}));
    assert_eq!(token(&filled), Ready("abc".to_owned().into()));
}

#[test]
fn only_a_recent_restart_makes_a_ready_pod_suspect() {
    for (count, started, suspect) in [(0, "12:00:09", false), (1, "12:00:09", true), (1, "12:00:01", false)] {
        let running = json!({"running": {"startedAt": format!("2030-01-01T{started}Z")}});
        let pod =
            object(json!({"status": {"containerStatuses": [{"restartCount": count, "state": running}]}}));
        assert_eq!(restarted_since(&pod, "2030-01-01T12:00:05Z".parse().unwrap()), suspect);
    }
}

#[test]
fn only_a_recent_lack_of_memory_is_the_jobs() {
    let end = json!({"terminated": {"reason": "OOMKilled", "finishedAt": "2026-01-01T00:00:00Z"}});
    let status = json!({"phase": "Running", "containerStatuses": [{"name": "db", "state": {"running": {}}, "lastState": end}]});
    let pod = serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap();
    let kind_at = |time: &str| mishap(&pod, false, time.parse().unwrap()).map(|it| it.kind);
    assert_eq!(kind_at("2026-01-01T00:00:05Z"), Some(slipway_driver::MishapKind::OutOfMemory));
    assert_eq!(kind_at("2026-01-01T01:00:00Z"), None);
}

#[test]
fn a_container_that_fails_or_restarts_in_a_running_pod_is_a_mishap() {
    let end = |code| json!({"terminated": {"reason": "Why", "exitCode": code, "finishedAt": "2026-01-01T00:00:00Z"}});
    let kind = |state, last| {
        let status = json!({"phase": "Running", "containerStatuses": [{"name": "db", "state": state, "lastState": last}]});
        let pod = serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap();
        mishap(&pod, false, "2026-01-01T00:00:05Z".parse().unwrap()).map(|it| it.kind)
    };
    let (none, exited) = (json!({}), Some(slipway_driver::MishapKind::Exited));
    let kinds = [kind(json!({"running": {}}), end(0)), kind(end(1), none.clone()), kind(end(0), none)];
    assert_eq!(kinds, [exited, exited, None]);
}
