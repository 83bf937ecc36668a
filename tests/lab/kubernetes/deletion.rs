//! Deleting our own namespaces quickly, and no others.

use super::*;
use crate::harness::proxy::Mishap;
use crate::harness::{IMAGE, until};

/// A pod as Nodepool or a job makes it: it ignores SIGTERM, and has the default grace period of 30 s.
async fn start_stubborn_pod(site: &Site, namespace: &str, name: &str, labels: &Value) {
    wait_for_object(site, &format!("{}/serviceaccounts/default", namespace_path(namespace))).await;
    let command = ["/bin/sh", "-c", "while true; do sleep 30; done;"];
    let pod = json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"containers": [{"name": name, "image": IMAGE, "command": command}]},
    });
    create(site, &format!("{}/pods", namespace_path(namespace)), pod).await;
    let running =
        async || get(site, &pod_path(namespace, name)).await.unwrap()["status"]["phase"] == "Running";
    until("the pod to run", running).await;
}

async fn create_namespace(site: &Site, name: &str, labels: &Value) {
    create(site, "/api/v1/namespaces", json!({"metadata": {"name": name, "labels": labels}})).await;
}

fn grace_periods(proxy: &Proxy, pod: &str) -> Vec<Value> {
    let deletions = proxy.calls(|call| call.is("DELETE", &format!("/pods/{pod}")));
    let grace = |body| serde_json::from_str::<Value>(body).unwrap()["gracePeriodSeconds"].take();
    deletions.iter().map(|call| grace(&call.body)).collect()
}

#[tokio::test]
async fn a_used_node_goes_when_its_pods_have_and_does_not_wait_for_the_namespace() {
    let (site, proxy) = site_with_proxy().await;
    let _launcher = site.start(&config("")).await;
    let lease = site.zuul.get(&["plain", "bare"]).await;
    let namespaces: Vec<_> = lease.ids.iter().map(|id| format!("{}-{id}", site.name)).collect();
    start_stubborn_pod(&site, &namespaces[1], "made-by-the-job", &json!({})).await;
    let finalizers = async |namespace: &str, finalizers: Value| {
        let patch = json!({"metadata": {"finalizers": finalizers}});
        call(&site, "PATCH", &namespace_path(namespace), Some(patch)).await.unwrap()
    };
    for namespace in &namespaces {
        finalizers(namespace, json!(["example.org/hold"])).await;
    }

    site.zuul.give_back(&lease).await;
    for (id, namespace) in lease.ids.iter().zip(&namespaces) {
        site.zuul.wait_until_gone(id).await;
        assert_eq!(
            get(&site, &format!("{}/pods", namespace_path(namespace))).await.unwrap()["items"],
            json!([])
        );
        assert_eq!(finalizers(namespace, json!(null)).await["status"]["phase"], "Terminating");
    }
    assert_eq!([grace_periods(&proxy, "plain"), grace_periods(&proxy, "made-by-the-job")], [[1], [1]]);
}

#[tokio::test]
async fn a_specs_grace_period_is_used_but_never_zero() {
    for (own, used) in [(2, 2), (0, 1)] {
        let (site, proxy) = site_with_proxy().await;
        let container = json!({"name": "job", "image": IMAGE, "command": ["sleep", "999"]});
        let spec = json!({"terminationGracePeriodSeconds": own, "containers": [container]});
        let _launcher = site.start(&config_with_label(&format!("type: pod, spec: {spec}"))).await;
        let lease = site.zuul.get(&["custom"]).await;
        site.zuul.give_back(&lease).await;
        site.zuul.wait_until_gone(&lease.ids[0]).await;
        assert_eq!(grace_periods(&proxy, "custom"), [used]);
    }
}

#[tokio::test]
async fn kubelet_sees_the_keep_alive_exit_on_sigterm_and_the_node_outlasts_its_pod() {
    let site = Site::new().await;
    let _launcher = site.start(&config("")).await;
    let lease = site.zuul.get(&["plain"]).await;
    let pod = pod_path(&first_namespace(&site), "plain");
    let finalizers = |finalizers: Value| Some(json!({"metadata": {"finalizers": finalizers}}));
    call(&site, "PATCH", &pod, finalizers(json!(["example.org/hold"]))).await.unwrap();

    site.zuul.give_back(&lease).await;
    let exit_code = "/status/containerStatuses/0/state/terminated/exitCode";
    assert_eq!(eventually("the exit", async || get(&site, &pod).await?.pointer(exit_code).cloned()).await, 0);
    assert_eq!(site.zuul.node(&lease.ids[0]).await.unwrap()["state"], "deleting");
    call(&site, "PATCH", &pod, finalizers(json!(null))).await.unwrap();
    site.zuul.wait_until_gone(&lease.ids[0]).await;
}

#[tokio::test]
async fn what_nodepool_leaked_is_unclaimed_and_look_alikes_are_not_even_that() {
    let (site, proxy) = site_with_proxy().await;
    let labels = |provider: &str, node: &str| {
        json!({"nodepool_provider_name": provider, "nodepool_pool_name": site.name,
               "nodepool_node_id": node, "nodepool_node_label": "plain"})
    };
    let [leak, another_providers, unlabelled, copied] =
        ["0000000071", "0000000072", "0000000073", "copy"].map(|end| format!("{}-{end}", site.name));
    create_namespace(&site, &leak, &labels(&site.name, "0000000071")).await;
    start_stubborn_pod(&site, &leak, "plain", &labels(&site.name, "0000000071")).await;
    create_namespace(&site, &another_providers, &labels("another", "0000000072")).await;
    create_namespace(&site, &unlabelled, &json!({})).await;
    create_namespace(&site, &copied, &labels(&site.name, "0000000074")).await;

    let launcher = site.start(&config("")).await;
    launcher.wait_for_log("has unclaimed resources (1)").await;
    assert_eq!(site.cluster.namespaces().await.len(), 4);
    let (code, _, errors) = site.run(&["leaks", "--delete", &leak, "--force"]).await;
    assert_eq!(code, 0, "{errors}");
    assert_eq!(site.cluster.namespaces().await, [another_providers, unlabelled, copied]);
    assert_eq!(grace_periods(&proxy, "plain"), [1]);
}

#[tokio::test]
async fn a_deletion_that_is_refused_keeps_the_record_and_its_time_and_backs_off() {
    let (site, proxy) = site_with_proxy().await;
    let launcher = site.start(&config("")).await;
    let lease = site.zuul.get(&["bare"]).await;
    proxy.plan("GET", "/namespaces/*", Mishap::Refuse { code: 403, message: "not now" });
    proxy.plan("DELETE", "/namespaces/*", Mishap::Refuse { code: 500, message: "etcd is away" });
    let held = proxy.hold("DELETE", "/namespaces/*");
    site.zuul.give_back_as(&lease, json!({"state": "deleting", "state_time": 1000.5})).await;

    assert!(launcher.wait_for_log("Deletion attempt 1 failed, next in").await.contains("not now"));
    assert!(launcher.wait_for_log("Deletion attempt 2 failed, next in").await.contains("etcd is away"));
    let deletions = || proxy.calls(|call| call.is("DELETE", "/namespaces/*"));
    until("the third attempt", async || deletions().len() == 2).await;
    assert!(deletions()[1].at - deletions()[0].at > std::time::Duration::from_secs(1));
    assert_eq!(site.zuul.node(&lease.ids[0]).await.unwrap()["state_time"], 1000.5);
    drop(held);
    site.zuul.wait_until_gone(&lease.ids[0]).await;
    assert_eq!(site.cluster.namespaces().await, [""; 0]);
}
