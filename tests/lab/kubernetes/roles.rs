//! What a job's token may and may not do, as the API server judges it.

use super::*;

/// An action is a verb, a resource as in a rule, and an API group if it has one.
pub(super) async fn may(node: &Value, namespace: Option<&str>, action: &str) -> bool {
    let words: Vec<_> = action.split(' ').collect();
    let (resource, subresource) = words[1].split_once('/').unwrap_or((words[1], ""));
    let review = json!({"spec": {"resourceAttributes": {
        "namespace": namespace, "verb": words[0], "resource": resource, "subresource": subresource, "group": words.get(2),
    }}});
    let request = http::Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
    let request = request.header("content-type", "application/json").body(review.to_string().into_bytes());
    let job = Access { server: Access::admin().server, ..Access::of_job(node) };
    job.client().request::<Value>(request.unwrap()).await.unwrap()["status"]["allowed"] == true
}

/// The node's namespace, once the job's Role applies there.
pub(super) async fn own_namespace(node: &Value) -> Option<&str> {
    let own = node["external_id"].as_str();
    until("the role to apply", async || may(node, own, "get pods").await).await;
    own
}

#[tokio::test]
async fn a_jobs_token_does_its_work_in_its_own_namespace_and_nothing_else() {
    let site = Site::new().await;
    let launcher = site.start(&config("")).await;
    let lease = site.zuul.get(&["plain", "bare"]).await;
    let namespaces = [own_namespace(&lease.nodes[0]).await, own_namespace(&lease.nodes[1]).await];
    for (action, allowed) in [
        ("list pods", [true, true]),
        ("create pods/exec", [true, true]),
        ("get pods/exec", [true, true]),
        ("create pods/portforward", [true, true]),
        ("get pods/log", [true, true]),
        ("create pods", [false, true]),
        ("delete pods", [false, true]),
        ("create pods/attach", [false, true]),
        ("get secrets", [false, true]),
        ("create services", [false, true]),
        ("create configmaps", [false, true]),
        ("create deployments apps", [false, true]),
        ("list replicasets apps", [false, true]),
        ("create jobs batch", [false, true]),
        ("create cronjobs batch", [false, true]),
        ("create daemonsets apps", [false, false]),
        ("create serviceaccounts/token", [false, false]),
        ("create rolebindings rbac.authorization.k8s.io", [false, false]),
        ("delete resourcequotas", [false, false]),
        ("patch namespaces", [false, false]),
    ] {
        for (index, node) in lease.nodes.iter().enumerate() {
            assert_eq!(may(node, namespaces[index], action).await, allowed[index], "node {index}: {action}");
            assert!(!may(node, namespaces[1 - index], action).await, "node {index}, next door: {action}");
        }
    }
    for node in &lease.nodes {
        assert!(!may(node, None, "list pods").await && !may(node, None, "list namespaces").await);
    }
    assert_eq!(launcher.lines_with("Nodepool's narrower Role"), [""; 0]);
    assert_eq!(launcher.lines_with("follows its"), [""; 0]);
}
