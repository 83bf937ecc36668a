//! When a job can use a pod or a token.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::ResourceExt;
use serde_json::Value;
use slipway_driver::{Error, ErrorKind, Progress, Result, Secret};

use crate::cluster::Object;
use crate::watch::Follower;

/// The texts are the cluster's own words.
#[derive(Clone, Debug, PartialEq)]
pub enum Readiness<T> {
    Ready(T),
    Waiting(String),
    /// This object will never be ready.
    Ended(String),
}

/// Follows `object` until `rule` finds it ready.
pub async fn wait_for<T>(
    rule: fn(&Object) -> Readiness<T>,
    object: Object,
    mut follower: Follower,
    progress: &Progress,
) -> Result<T> {
    let kind = object.types.as_ref().map_or("object", |types| &types.kind).to_lowercase();
    let what = format!("{kind} {}/{}", object.namespace().unwrap_or_default(), object.name_any());
    let ended = |why: &str| Error::new(ErrorKind::TryAgain, format!("{what}: {why}"));
    let mut object = Arc::new(object);
    loop {
        match rule(&object) {
            Readiness::Ready(found) => return Ok(found),
            Readiness::Waiting(why) => progress.waiting(format!("{what}: {why}")),
            Readiness::Ended(why) => return Err(ended(&why)),
        }
        let next = follower.next(&object, progress).await;
        object =
            next.map_err(|fault| fault.during(format!("reading {what}")))?.ok_or_else(|| ended(DELETED))?;
    }
}

const DELETED: &str = "deleted before it was ready";

/// A pod is ready by its Ready condition, or by its phase if it has none, as on some virtual kubelets.
///
/// Gives the name of the cluster node that runs it.
pub fn pod(pod: &Object) -> Readiness<Option<String>> {
    let status = &pod.data["status"];
    let phase = status["phase"].as_str().unwrap_or("Pending");
    let condition = |name: &str| items(&status["conditions"]).find(|condition| condition["type"] == name);
    if pod.metadata.deletion_timestamp.is_some() {
        return Readiness::Ended(DELETED.to_owned());
    }
    if matches!(phase, "Failed" | "Succeeded") {
        let why = words(status).or_else(|| container_in(status, "terminated"));
        return Readiness::Ended(why.map_or_else(|| phase.to_owned(), |why| format!("{phase}: {why}")));
    }
    if condition("Ready").map_or(phase == "Running", |ready| ready["status"] == "True") {
        return Readiness::Ready(pod.data["spec"]["nodeName"].as_str().map(str::to_owned));
    }
    let unmet = |name| condition(name).filter(|condition| condition["status"] != "True").and_then(words);
    let why = unmet("PodScheduled").or_else(|| container_in(status, "waiting")).or_else(|| unmet("Ready"));
    Readiness::Waiting(why.unwrap_or_else(|| phase.to_owned()))
}

/// The most telling of the containers in a state. Init containers come first, as the others wait for them.
fn container_in(status: &Value, state: &str) -> Option<String> {
    let container = items(&status["initContainerStatuses"])
        .chain(items(&status["containerStatuses"]))
        .filter(|container| {
            container["state"][state].is_object() && container["state"][state]["exitCode"] != 0
        })
        .min_by_key(|container| container["state"][state]["message"].is_null())?;
    Some(format!("container {}: {}", container["name"].as_str()?, words(&container["state"][state])?))
}

fn words(status: &Value) -> Option<String> {
    let parts: Vec<&str> = ["reason", "message"].iter().filter_map(|key| status[key].as_str()).collect();
    (!parts.is_empty()).then(|| parts.join(": "))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub bearer: Secret,
    /// Base64 of the PEM.
    pub ca: Option<String>,
}

/// A service account's Secret is ready once the cluster has filled it in.
pub fn token(secret: &Object) -> Readiness<Token> {
    let data = &secret.data["data"];
    let Some(encoded) = data["token"].as_str().filter(|encoded| !encoded.is_empty()) else {
        return Readiness::Waiting("the cluster has not issued the token yet".to_owned());
    };
    match BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok()) {
        Some(bearer) => {
            Readiness::Ready(Token { bearer: bearer.into(), ca: data["ca.crt"].as_str().map(str::to_owned) })
        }
        None => Readiness::Ended("the token is not text".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
                Ended("Failed: container b: OOMKilled".into()),
            ),
            (json!({"phase": "Succeeded", "containerStatuses": [done]}), Ended("Succeeded".into())),
        ] {
            assert_eq!(pod(&object(json!({"spec": {"nodeName": "worker"}, "status": status}))), expected);
        }
    }

    #[test]
    fn a_terminating_pod_is_not_ready() {
        let leaving = json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}, "status": {"phase": "Running"}});
        assert_eq!(pod(&object(leaving)), Ended(DELETED.into()));
    }

    #[test]
    fn the_token_is_decoded_and_the_certificate_is_not() {
        assert!(matches!(token(&object(json!({}))), Waiting(_)));
        let filled = object(json!({"data": {"token": "YWJj", "ca.crt": "cGVt"}}));
        assert_eq!(token(&filled), Ready(Token { bearer: "abc".to_owned().into(), ca: Some("cGVt".into()) }));
    }
}
