//! A launcher that is not the cluster's admin.

use super::*;
use crate::harness::until;

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

fn rule(resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": ["", "rbac.authorization.k8s.io"], "resources": resources, "verbs": verbs})
}

/// Lets the launcher grant the job's Role without holding it.
fn escalate() -> Value {
    rule(&["roles"], &["escalate", "bind"])
}

fn home(site: &Site) -> String {
    format!("{}-home", site.name)
}

/// A site whose launcher has the rights that the manual calls required, and `more`.
async fn site_with_rights(more: &[Value]) -> (Site, Proxy) {
    let mut site = Site::new().await;
    let home = home(&site);
    create(&site, "/api/v1/namespaces", json!({"metadata": {"name": home}})).await;
    let accounts = format!("{}/serviceaccounts", namespace_path(&home));
    create(&site, &accounts, json!({"metadata": {"name": "launcher"}})).await;
    let issued = create(&site, &format!("{accounts}/launcher/token"), json!({"spec": {}})).await;
    let required = [
        rule(&["namespaces"], &["create", "get", "list", "delete"]),
        rule(&["serviceaccounts", "secrets", "roles", "rolebindings", "pods"], &["create", "get"]),
    ];
    grant(&site, None, &[&required, more].concat()).await;
    let token = issued["status"]["token"].as_str().unwrap().to_owned();
    let proxy = Access { token, ..Access::admin() }.install_behind_proxy(&mut site).await;
    (site, proxy)
}

/// Returns once the server applies the rules. They go with the launcher's namespace.
async fn grant(site: &Site, namespace: Option<&str>, rules: &[Value]) {
    let home = home(site);
    let uid = get(site, &namespace_path(&home)).await.unwrap()["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": home, "uid": uid});
    let metadata = json!({"name": site.name, "ownerReferences": [owner]});
    let (prefix, kind) = match namespace {
        Some(namespace) => (format!("{RBAC}/namespaces/{namespace}/"), "Role"),
        None => (format!("{RBAC}/cluster"), "ClusterRole"),
    };
    create(site, &format!("{prefix}roles"), json!({"metadata": metadata, "rules": rules})).await;
    let subject = json!({"kind": "ServiceAccount", "name": "launcher", "namespace": home});
    let binding =
        json!({"metadata": metadata, "roleRef": {"kind": kind, "name": site.name}, "subjects": [subject]});
    create(site, &format!("{prefix}rolebindings"), binding).await;

    let action =
        json!({"namespace": namespace, "resource": rules[0]["resources"][0], "verb": rules[0]["verbs"][0]});
    let review = json!({"spec": {"user": format!("system:serviceaccount:{home}:launcher"), "resourceAttributes": action}});
    let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
    until("the rules to apply", async || {
        create(site, reviews, review.clone()).await["status"]["allowed"] == true
    })
    .await;
}

/// The pod is scheduled only after the launcher has made a call that `looks` at it, so it has to look again.
async fn use_a_pod(site: &Site, proxy: &Proxy, request: &str, looks: impl Fn(&proxy::Call) -> bool) {
    proxy.wait_for("a look at the pod", looks).await;
    schedule(site, &first_namespace(site)).await;
    let lease = site.zuul.take(request).await;
    site.zuul.give_back(&lease).await;
    site.zuul.wait_until_gone(&lease.ids[0]).await;
    assert_eq!(get(site, &pod_path(&first_namespace(site), "pending")).await, None);
}

#[tokio::test]
async fn without_the_right_to_watch_the_cluster_each_namespace_is_watched() {
    let (site, proxy) = site_with_rights(&[escalate()]).await;
    let held = proxy.hold("POST", "/pods");
    let launcher = site.start(&config("")).await;
    let request = site.zuul.submit(&["pending"]).await;
    proxy.wait_for("the pod", |call| call.is("POST", "/pods")).await;
    let namespace = first_namespace(&site);
    grant(&site, Some(&namespace), &[rule(&["pods"], &["list", "watch", "delete"])]).await;
    drop(held);

    use_a_pod(&site, &proxy, &request, |call| {
        call.is("GET", &format!("{namespace}/pods")) && call.is_watch()
    })
    .await;
    let ways = launcher.lines_with("follows its pods by");
    assert!(ways.len() == 1 && ways[0].contains("by watching each namespace"), "{ways:#?}");
}

#[tokio::test]
async fn with_only_what_nodepool_needs_one_listing_is_polled() {
    let all = ["create", "delete", "get", "list", "patch", "update", "watch"];
    let granted_to_jobs =
        [rule(&["pods"], &["list"]), rule(&["pods/exec", "pods/logs", "pods/portforward"], &all)];
    let (site, proxy) = site_with_rights(&granted_to_jobs).await;
    let launcher = site.start(&config("")).await;
    let request = site.zuul.submit(&["pending"]).await;
    launcher.wait_for_log("follows its pods by polling the cluster").await;
    use_a_pod(&site, &proxy, &request, |call| call.is("GET", "/api/v1/pods")).await;
    assert_eq!(launcher.lines_with("follows its pods by polling each"), [""; 0]);
}

#[tokio::test]
async fn without_the_right_to_list_each_pod_is_polled() {
    let (site, proxy) = site_with_rights(&[escalate()]).await;
    let _launcher = site.start(&config("")).await;
    let request = site.zuul.submit(&["pending"]).await;
    use_a_pod(&site, &proxy, &request, |call| call.is("GET", "/pods/pending")).await;
}

#[tokio::test]
async fn a_missing_right_fails_the_request_in_the_servers_words() {
    let (site, proxy) = site_with_rights(&[]).await;
    let _launcher = site.start(&config("launch-retries: 3")).await;
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["bare"]).await).await;
    assert!(reasons[0].contains("is attempting to grant RBAC permissions not currently held"), "{reasons:?}");
    assert_eq!(proxy.calls(|call| call.is("POST", "/roles")).len(), 1);
}
