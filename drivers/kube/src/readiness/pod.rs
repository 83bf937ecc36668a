//! What a pod's status means for a launch.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use slipway_driver::{Awaited, Mishap, MishapKind};

use super::{DELETED, Readiness};
use crate::object::Object;

/// The kubelet reports these as a bad configuration, but they are its own troubles, and pass.
const KUBELET_TROUBLES: [&str; 3] = ["failed to sync", "not yet been read", "failed to prepare subPath"];
/// How containerd, runc and crun say that the container's command or user is not in the image.
const CANNOT_START: [&str; 5] =
    ["exec: \"", "executable file", "no command specified", "unable to find user", "no users found"];
/// How containerd, CRI-O and Docker pass on a registry's word that there is no such image.
const NO_SUCH_IMAGE: [&str; 5] =
    ["code = NotFound", ": not found", "manifest unknown", "name unknown", "repository does not exist"];

/// A container that was restarted longer ago may have ended before its pod had a job.
const RECENT: SignedDuration = SignedDuration::from_secs(60);

/// A pod is ready by its Ready condition, or by its phase if it has none, as on some virtual kubelets.
///
/// Gives the name of the cluster node that runs it.
pub fn pod(pod: &Object) -> Readiness<Option<String>> {
    let status = &pod.data["status"];
    let phase = status["phase"].as_str().unwrap_or("Pending");
    let condition = |name: &str| items(&status["conditions"]).find(|condition| condition["type"] == name);
    let disruption = condition("DisruptionTarget").filter(|found| found["status"] == "True").and_then(words);
    if pod.metadata.deletion_timestamp.is_some() {
        return Readiness::Ended(disruption.unwrap_or_else(|| DELETED.to_owned()));
    }
    if matches!(phase, "Failed" | "Succeeded") {
        // A reason for the whole pod is the cluster node's doing. Without one, the pod ended by itself.
        return match (words(status).or(disruption), container_in(status, "terminated")) {
            (Some(why), _) => Readiness::Ended(format!("{phase}: {why}")),
            (None, Some(why)) => Readiness::Hopeless(format!("{phase}: {why}")),
            (None, None) if phase == "Failed" => Readiness::Ended(phase.to_owned()),
            (None, None) => Readiness::Hopeless(format!("{phase}: its containers have exited")),
        };
    }
    let waiting = container_in(status, "waiting");
    if waiting.is_none() && condition("Ready").map_or(phase == "Running", |ready| ready["status"] == "True") {
        return Readiness::Ready(pod.data["spec"]["nodeName"].as_str().map(str::to_owned));
    }
    if let Some(why) = containers(status).find_map(cannot_start) {
        return Readiness::Hopeless(why);
    }
    let unmet = |name| condition(name).filter(|condition| condition["status"] != "True").and_then(words);
    let why = unmet("PodScheduled").or(waiting).or_else(|| container_in(status, "terminated"));
    Readiness::Waiting(why.or_else(|| unmet("Ready")).unwrap_or_else(|| phase.to_owned()))
}

/// What has ended the pod or one of its containers, if anything has. `is_deleted` tells that the object is gone.
pub(crate) fn mishap(pod: &Object, is_deleted: bool, now: Timestamp) -> Option<Mishap> {
    let status = &pod.data["status"];
    let is_recent =
        |end: &&Value| end["finishedAt"].as_str().and_then(|it| it.parse().ok()) > Some(now - RECENT);
    let out_of_memory = containers(status).find_map(|container| {
        let earlier = Some(&container["lastState"]["terminated"]).filter(is_recent);
        let mut ends = earlier.into_iter().chain([&container["state"]["terminated"]]);
        describe(container, ends.find(|end| end["reason"] == "OOMKilled")?)
    });
    let is_disrupted = |it: &&Value| it["type"] == "DisruptionTarget" && it["status"] == "True";
    let eviction = Some(status).filter(|it| it["reason"] == "Evicted");
    let eviction = eviction.or_else(|| items(&status["conditions"]).find(is_disrupted));
    let (kind, detail) = match (eviction, out_of_memory) {
        (Some(eviction), _) => (MishapKind::Evicted, words(eviction).unwrap_or_default()),
        (_, Some(why)) => (MishapKind::OutOfMemory, why),
        _ if is_deleted || pod.metadata.deletion_timestamp.is_some() => {
            (MishapKind::Deleted, DELETED.to_owned())
        }
        _ => match self::pod(pod) {
            Readiness::Ended(why) | Readiness::Hopeless(why) => (MishapKind::Exited, why),
            Readiness::Ready(_) | Readiness::Waiting(_) => {
                // A helper that has done its work and is not restarted is no loss.
                let lost = items(&status["containerStatuses"]).find_map(|container| {
                    let failed = Some(&container["state"]["terminated"]).filter(|end| end["exitCode"] != 0);
                    describe(
                        container,
                        failed.into_iter().chain([&container["lastState"]["terminated"]]).find(is_recent)?,
                    )
                });
                (MishapKind::Exited, lost?)
            }
        },
    };
    Some(Mishap { kind, detail })
}

/// What a pod that is not ready is waiting for.
pub(crate) fn awaited(pod: &Object) -> Awaited {
    if pod.data["spec"]["nodeName"].is_string() { Awaited::Node } else { Awaited::Machine }
}

/// Whether the kubelet is setting the pod up. The status does not say how far it has got.
pub(crate) fn is_creating(pod: &Object) -> bool {
    let mut reasons = containers(&pod.data["status"]).map(|it| it["state"]["waiting"]["reason"].as_str());
    reasons.next().is_some_and(|reason| matches!(reason, Some("ContainerCreating" | "PodInitializing")))
}

/// The restarts of the containers that a job needs. An init container that succeeded in the end does not count.
pub(crate) fn restarts(pod: &Object) -> u64 {
    let running = containers(&pod.data["status"]).filter(|found| found["state"]["running"].is_object());
    running.filter_map(|found| found["restartCount"].as_u64()).fold(0, u64::saturating_add)
}

pub(crate) fn restarted_since(pod: &Object, time: Timestamp) -> bool {
    let started = |found: &Value| found["state"]["running"]["startedAt"].as_str()?.parse::<Timestamp>().ok();
    let mut restarted =
        containers(&pod.data["status"]).filter(|found| found["restartCount"].as_u64() > Some(0));
    restarted.any(|found| started(found) > Some(time))
}

/// Tells a second pull from the first, which a single status cannot: one "not found" may be a lagging mirror.
#[derive(Default)]
pub(crate) struct Pulls(HashMap<String, Pull>);

#[derive(PartialEq)]
enum Pull {
    NotFound,
    NotFoundAndBackedOff,
}

impl Pulls {
    /// Give it each status in turn.
    pub(crate) fn missing_image(&mut self, pod: &Object) -> Option<String> {
        containers(&pod.data["status"]).find_map(|container| {
            let (name, waiting) = (container["name"].as_str()?.to_owned(), &container["state"]["waiting"]);
            let (not_found, earlier) = (says(waiting, &NO_SUCH_IMAGE), self.0.get(&name));
            match waiting["reason"].as_str()? {
                "ErrImagePull" if !not_found => self.0.remove(&name),
                "ErrImagePull" if earlier == Some(&Pull::NotFoundAndBackedOff) => {
                    return describe(container, waiting);
                }
                "ErrImagePull" => self.0.insert(name, Pull::NotFound),
                "ImagePullBackOff" if not_found || earlier.is_some() => {
                    self.0.insert(name, Pull::NotFoundAndBackedOff)
                }
                _ => None,
            };
            None
        })
    }
}

fn cannot_start(container: &Value) -> Option<String> {
    let (now, before) = (&container["state"], &container["lastState"]);
    let is_final = |state: &&Value| match state["reason"].as_str() {
        Some("InvalidImageName" | "ErrImageNeverPull") => true,
        Some("CreateContainerConfigError") => !says(state, &KUBELET_TROUBLES),
        Some("CreateContainerError" | "RunContainerError" | "StartError") => says(state, &CANNOT_START),
        _ => false,
    };
    describe(
        container,
        [&now["waiting"], &now["terminated"], &before["terminated"]].into_iter().find(is_final)?,
    )
}

/// The most telling of the containers in a state.
fn container_in(status: &Value, state: &str) -> Option<String> {
    let container = containers(status)
        .filter(|container| {
            container["state"][state].is_object() && container["state"][state]["exitCode"] != 0
        })
        .min_by_key(|container| container["state"][state]["message"].is_null())?;
    describe(container, &container["state"][state])
}

/// Init containers come first, as the others wait for them.
fn containers(status: &Value) -> impl Iterator<Item = &Value> {
    items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]))
}

fn describe(container: &Value, state: &Value) -> Option<String> {
    let code = state["exitCode"].as_i64().map(|code| format!(" (exit code {code})")).unwrap_or_default();
    Some(format!("container {}: {}{code}", container["name"].as_str()?, words(state)?))
}

fn says(state: &Value, phrases: &[&str]) -> bool {
    state["message"].as_str().is_some_and(|message| phrases.iter().any(|phrase| message.contains(phrase)))
}

/// On one line: a container can write its own termination message.
pub(super) fn words(status: &Value) -> Option<String> {
    let parts: Vec<&str> = ["reason", "message"].iter().filter_map(|key| status[key].as_str()).collect();
    (!parts.is_empty()).then(|| slipway_http::reply::one_line(&parts.join(": ")))
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
