//! What the launcher may do in a pool's namespace, by the API server's own account.

use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use slipway_kube::cluster::{Cluster, Fault, ROLES_ARRIVE_WITHIN};
use slipway_kube::object::Collection;
use slipway_kube::preflight::RBAC;

/// A verb, an API group and a resource.
type Right = (&'static str, &'static str, &'static str);

/// To make a scoped credential, and to hold what it grants: nobody may grant more.
pub(crate) const FOR_SCOPED: [Right; 10] = [
    ("create", RBAC, "roles"),
    ("create", RBAC, "rolebindings"),
    ("create", "", "serviceaccounts"),
    ("create", "", "secrets"),
    ("get", "", "secrets"),
    ("create", "", "pods/exec"),
    ("get", "", "pods/exec"),
    ("create", "", "pods/portforward"),
    ("get", "", "pods/portforward"),
    ("get", "", "pods/log"),
];

/// The remedy for a launcher that cannot be granted [`FOR_SCOPED`].
pub(crate) const OR_SHARE_THE_TOKEN: &str =
    "set `job-credentials: launcher` to give every job the launcher's own token";

/// Why no pod can be made there.
pub(crate) async fn obstacle(cluster: &Cluster, namespace: &str) -> Result<Option<String>, Fault> {
    match cluster.get(&Collection::all::<Namespace>(), namespace).await {
        Ok(None) => return Ok(Some(format!("namespace {namespace} does not exist"))),
        Err(fault) if !fault.is_denied() => return Err(fault),
        _ => {}
    }
    // An API server that has just started denies everything, and that must not fail the queue.
    for pause in [Duration::ZERO, ROLES_ARRIVE_WITHIN] {
        tokio::time::sleep(pause).await;
        if cluster.may(namespace, ("create", "", "pods")).await? {
            return Ok(None);
        }
    }
    Ok(Some(format!("namespace {namespace} does not exist, or the launcher may not create pods in it")))
}

/// The first right that a scoped credential needs and the launcher lacks, and what to do about it.
pub(crate) async fn lack_for_scoped(cluster: &Cluster, namespace: &str) -> Result<Option<String>, Fault> {
    for right @ (verb, _, resource) in FOR_SCOPED {
        if !cluster.may(namespace, right).await? {
            return Ok(Some(format!(
                "jobs cannot get tokens of their own, because the launcher may not {verb} {resource} in namespace \
                 {namespace}; grant what config/rbac/openshiftpods.yaml lists, or {OR_SHARE_THE_TOKEN}"
            )));
        }
    }
    Ok(None)
}
