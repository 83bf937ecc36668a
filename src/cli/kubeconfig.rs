//! A kubeconfig for nodes in a cluster, as Zuul's executor would build one.

use std::io::Write;

use serde_json::json;
use slipway_driver::Connection;
use tempfile::NamedTempFile;

/// Only we can read the file, and it goes when it is dropped. `None` if no node is in a cluster.
pub fn write(connections: &[Connection]) -> std::io::Result<Option<NamedTempFile>> {
    let Some(config) = of(connections) else { return Ok(None) };
    let mut file = tempfile::Builder::new().prefix("slipway-kubeconfig-").tempfile()?;
    write!(file, "{config:#}")?;
    Ok(Some(file))
}

/// Has a context for each namespace, the first being current. `None` if no node is in a cluster.
pub fn of(connections: &[Connection]) -> Option<serde_json::Value> {
    let (mut clusters, mut users, mut contexts) = (Vec::new(), Vec::new(), Vec::new());
    for connection in connections {
        let Connection::Cluster { namespace, host, skiptls, token, ca_crt, pod, .. } = connection else {
            continue;
        };
        let name = pod.as_ref().map_or_else(|| namespace.clone(), |pod| format!("{namespace}/{pod}"));
        let ca_crt = ca_crt.as_ref().filter(|_| !skiptls);
        let cluster = json!({"server": host, "insecure-skip-tls-verify": skiptls, "certificate-authority-data": ca_crt});
        clusters.push(json!({"name": name, "cluster": cluster}));
        users.push(json!({"name": name, "user": {"token": token}}));
        contexts
            .push(json!({"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}));
    }
    Some(json!({
        "apiVersion": "v1", "kind": "Config", "current-context": contexts.first()?["name"],
        "clusters": clusters, "users": users, "contexts": contexts,
    }))
}
