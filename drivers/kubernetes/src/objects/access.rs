//! The account that a job acts as, and what it may do.

use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use serde_json::{Map, Value, json};

use super::Manifest;
use crate::cluster::Collection;

/// The name of the job's account, and of the Secret with its token.
pub const WORKER: &str = "zuul-worker";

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

// An account can grant only what it holds, and a site's launcher may hold no more than Nodepool's Roles name.
// So these are Nodepool's rules, even where they grant nothing: `pods/logs`, and workloads in the core group.

pub fn namespace_role(namespace: &str) -> Manifest {
    let resources = [
        "pods",
        "pods/exec",
        "pods/log",
        "pods/portforward",
        "services",
        "endpoints",
        "crontabs",
        "jobs",
        "deployments",
        "replicasets",
        "configmaps",
        "secrets",
    ];
    role(namespace, "zuul", &[rule(&resources, &ALL_VERBS)])
}

pub fn pod_role(namespace: &str) -> Manifest {
    let streams = ["pods/exec", "pods/logs", "pods/portforward"];
    role(namespace, "zuul-restricted", &[rule(&["pods"], &["get", "list"]), rule(&streams, &ALL_VERBS)])
}

pub fn binding(role: &Manifest, account: &Manifest) -> Manifest {
    let fields = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role.name},
        "subjects": [{"kind": "ServiceAccount", "name": account.name, "namespace": account.namespace()}],
    });
    Manifest::new(Collection::within::<RoleBinding>(role.namespace()), "zuul-role", fields)
}

fn role(namespace: &str, name: &str, rules: &[Value]) -> Manifest {
    Manifest::new(Collection::within::<Role>(namespace), name, json!({"rules": rules}))
}

fn rule(resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [""], "resources": resources, "verbs": verbs})
}
