//! A launcher that is not the cluster's admin.

use super::*;
use crate::harness::Account;

const ALL: [&str; 7] = ["create", "delete", "get", "list", "patch", "update", "watch"];

fn rule(resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": ["", "rbac.authorization.k8s.io"], "resources": resources, "verbs": verbs})
}

/// Lets the launcher grant the job's Role without holding it.
pub(super) fn escalate() -> Value {
    rule(&["roles"], &["escalate", "bind"])
}

/// A site whose launcher has the rights that the manual calls required, and `more`.
pub(super) async fn site_with_rights(more: &[Value]) -> (Site, Account, Proxy) {
    let mut site = Site::new().await;
    let account = Account::new(&site.cluster.client, &site.name).await;
    let required = [
        rule(&["namespaces"], &["create", "get", "list", "delete"]),
        rule(&["serviceaccounts", "secrets", "roles", "rolebindings", "pods"], &["create", "get"]),
    ];
    account.grant(None, &[&required, more].concat()).await;
    let proxy =
        Access { token: account.token.clone(), ..Access::admin() }.install_behind_proxy(&mut site).await;
    (site, account, proxy)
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
    let (site, account, proxy) = site_with_rights(&[escalate()]).await;
    let held = proxy.hold("POST", "/pods");
    let launcher = site.start(&config("")).await;
    let request = site.zuul.submit(&["pending"]).await;
    proxy.wait_for("the pod", |call| call.is("POST", "/pods")).await;
    let namespace = first_namespace(&site);
    account.grant(Some(&namespace), &[rule(&["pods"], &["list", "watch", "delete"])]).await;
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
    let granted_to_jobs =
        [rule(&["pods"], &["list"]), rule(&["pods/exec", "pods/logs", "pods/portforward"], &ALL)];
    let (site, _, proxy) = site_with_rights(&granted_to_jobs).await;
    let launcher = site.start(&config("")).await;
    let request = site.zuul.submit(&["pending"]).await;
    launcher.wait_for_log("follows its pods by polling the cluster").await;
    use_a_pod(&site, &proxy, &request, |call| call.is("GET", "/api/v1/pods")).await;
    assert_eq!(launcher.lines_with("follows its pods by polling each"), [""; 0]);
}

#[tokio::test]
async fn without_the_right_to_list_each_pod_is_polled() {
    let (site, _, proxy) = site_with_rights(&[escalate()]).await;
    let _launcher = site.start(&config("")).await;
    let request = site.zuul.submit(&["pending"]).await;
    use_a_pod(&site, &proxy, &request, |call| call.is("GET", "/pods/pending")).await;
}

#[tokio::test]
async fn a_missing_right_fails_the_request_in_the_servers_words() {
    let (site, _, proxy) = site_with_rights(&[]).await;
    let _launcher = site.start(&config("launch-retries: 3")).await;
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["bare"]).await).await;
    assert!(reasons[0].contains("is attempting to grant RBAC permissions not currently held"), "{reasons:?}");
    assert_eq!(proxy.calls(|call| call.is("POST", "/roles")).len(), 2, "one for each Role");
}

#[tokio::test]
async fn a_launcher_that_holds_only_nodepools_roles_grants_those_and_asks_once() {
    let for_pods = ["pods", "pods/exec", "pods/log", "pods/portforward"];
    let others =
        ["services", "endpoints", "crontabs", "jobs", "deployments", "replicasets", "configmaps", "secrets"];
    let misspelt = ["pods/exec", "pods/logs", "pods/portforward"];
    for (label, held, lacking) in [
        ("bare", [rule(&for_pods, &ALL), rule(&others, &ALL)], "create jobs batch"),
        ("plain", [rule(&["pods"], &["list"]), rule(&misspelt, &ALL)], "get pods/log"),
    ] {
        let (site, _, proxy) = site_with_rights(&held).await;
        let launcher = site.start(&config("")).await;
        for _ in 0..2 {
            let node = &site.zuul.get(&[label]).await.nodes[0];
            let own = roles::own_namespace(node).await;
            assert!(roles::may(node, own, "create pods/exec").await && !roles::may(node, own, lacking).await);
        }
        assert_eq!(proxy.calls(|call| call.is("POST", "/roles")).len(), 3);
        assert_eq!(launcher.lines_with("Jobs get Nodepool's narrower Role").len(), 1);
    }
}
