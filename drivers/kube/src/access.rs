//! The account that a job acts as, and what it may do.

use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use serde_json::{Map, Value, json};

use crate::object::{Collection, Manifest};

/// The name of the job's account, and of the Secret with its token.
pub const WORKER: &str = "zuul-worker";

/// Exec and port-forward are a `get` over WebSocket, and a `create` over SPDY.
pub const STREAM_VERBS: [&str; 2] = ["create", "get"];
const ALL_VERBS: [&str; 7] = ["create", "delete", "get", "list", "patch", "update", "watch"];

pub fn account(namespace: &str, name: &str) -> Manifest {
    Manifest::new(Collection::within::<ServiceAccount>(namespace), name, json!({}))
}

/// Zuul reads a token once, so it has to be of the kind that never expires. The labels let a watch see it.
pub fn token(account: &Manifest, labels: Map<String, Value>) -> Manifest {
    let annotations = json!({"kubernetes.io/service-account.name": account.name});
    let fields = json!({
        "metadata": {"labels": labels, "annotations": annotations},
        "type": "kubernetes.io/service-account-token",
    });
    Manifest::new(Collection::within::<Secret>(account.namespace()), &account.name, fields)
}

/// Two Roles of one name. An account can grant only what it holds, and a site's launcher may hold no more than
/// Nodepool's Roles name.
#[derive(Clone, Debug, PartialEq)]
pub struct JobRole {
    pub corrected: Manifest,
    /// The Role as Nodepool makes it, with rules that grant nothing: `pods/logs`, and workloads in the core group.
    pub nodepools: Manifest,
}

pub fn namespace_role(namespace: &str) -> JobRole {
    let objects = rule(&["pods", "services", "endpoints", "configmaps", "secrets"], &ALL_VERBS);
    let corrected = [
        objects.clone(),
        rule(&["pods/attach", "pods/exec", "pods/portforward"], &STREAM_VERBS),
        rule(&["pods/log"], &["get"]),
        rule_in("apps", &["deployments", "replicasets"], &ALL_VERBS),
        rule_in("batch", &["cronjobs", "jobs"], &ALL_VERBS),
    ];
    let nodepools = [
        objects,
        rule(&["pods/exec", "pods/log", "pods/portforward"], &ALL_VERBS),
        rule(&["crontabs", "jobs", "deployments", "replicasets"], &ALL_VERBS),
    ];
    job_role(namespace, "zuul", &corrected, &nodepools)
}

pub fn pod_role(namespace: &str) -> JobRole {
    let pods = rule(&["pods"], &["get", "list"]);
    let corrected = [
        pods.clone(),
        rule(&["pods/exec", "pods/portforward"], &STREAM_VERBS),
        rule(&["pods/log"], &["get"]),
    ];
    let nodepools = [pods, rule(&["pods/exec", "pods/logs", "pods/portforward"], &ALL_VERBS)];
    job_role(namespace, "zuul-restricted", &corrected, &nodepools)
}

fn job_role(namespace: &str, name: &str, corrected: &[Value], nodepools: &[Value]) -> JobRole {
    JobRole { corrected: role(namespace, name, corrected), nodepools: role(namespace, name, nodepools) }
}

pub fn binding(name: &str, role: &Manifest, account: &Manifest) -> Manifest {
    let fields = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role.name},
        "subjects": [{"kind": "ServiceAccount", "name": account.name, "namespace": account.namespace()}],
    });
    Manifest::new(Collection::within::<RoleBinding>(role.namespace()), name, fields)
}

pub fn role(namespace: &str, name: &str, rules: &[Value]) -> Manifest {
    Manifest::new(Collection::within::<Role>(namespace), name, json!({"rules": rules}))
}

/// A rule for the core API group.
pub fn rule(resources: &[&str], verbs: &[&str]) -> Value {
    rule_in("", resources, verbs)
}

fn rule_in(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}
