//! What the status of a manifest's object means for a launch.

use kube::ResourceExt;
use serde_json::Value;

use super::Readiness::{self, Ended, Hopeless, Ready, Waiting};
use super::pod::{items, words};
use crate::object::Object;

pub(crate) fn pod(pod: &Object) -> Readiness<()> {
    match super::pod(pod) {
        Ready(_) => Ready(()),
        Waiting(why) => Waiting(why),
        Ended(why) => Ended(why),
        Hopeless(why) => Hopeless(why),
    }
}

pub(crate) fn job(job: &Object) -> Readiness<()> {
    match (condition(job, "Complete", "True"), condition(job, "Failed", "True")) {
        (Some(_), _) => Ready(()),
        (_, Some(failed)) => Ended(words(failed).unwrap_or_else(|| "it failed".to_owned())),
        _ => Waiting("it has not completed".to_owned()),
    }
}

/// A Deployment's Available condition allows for missing replicas, and a StatefulSet has none.
pub(crate) fn replicas(workload: &Object) -> Readiness<()> {
    let wanted = workload.data["spec"]["replicas"].as_u64().unwrap_or(1);
    let available = workload.data["status"]["availableReplicas"].as_u64().unwrap_or(0);
    if available >= wanted {
        return Ready(());
    }
    let count = format!("{available} of {wanted} replicas are available");
    let said = |kind, status| condition(workload, kind, status).and_then(words);
    match (said("Progressing", "False"), said("ReplicaFailure", "True")) {
        (Some(why), _) => Ended(why),
        (_, Some(why)) => Waiting(format!("{count}: {why}")),
        _ => Waiting(count),
    }
}

/// Adds the trouble of the first pod that has any. One that can never start is the end of its workload.
pub(crate) fn with_pods(own: Readiness<()>, pods: &[Object]) -> Readiness<()> {
    let trouble = pods.iter().find_map(|found| {
        let named = |why| format!("pod {}: {why}", found.name_any());
        match (found.data["status"]["phase"].as_str(), pod(found)) {
            (Some("Succeeded"), _) | (_, Ready(())) => None,
            // Whether a pod that failed gets a successor is for its workload to say.
            (Some("Failed"), Hopeless(why)) | (_, Waiting(why) | Ended(why)) => Some((named(why), false)),
            (_, Hopeless(why)) => Some((named(why), true)),
        }
    });
    match trouble {
        Some((why, true)) => Hopeless(why),
        Some((why, false)) => because(own, &why),
        None => own,
    }
}

pub(crate) fn with_events(own: Readiness<()>, owner: &Object, events: &[Object]) -> Readiness<()> {
    let mut events = events.iter().map(|event| &event.data);
    let uid = owner.metadata.uid.as_deref();
    match events
        .rfind(|it| it["type"] == "Warning" && it["involvedObject"]["uid"].as_str() == uid)
        .and_then(words)
    {
        Some(why) => because(own, &why),
        None => own,
    }
}

fn because(own: Readiness<()>, cause: &str) -> Readiness<()> {
    match own {
        Waiting(what) => Waiting(format!("{what}: {cause}")),
        Ended(what) => Ended(format!("{what}: {cause}")),
        settled => settled,
    }
}

fn condition<'a>(object: &'a Object, kind: &str, status: &str) -> Option<&'a Value> {
    items(&object.data["status"]["conditions"]).find(|it| it["type"] == kind && it["status"] == status)
}
