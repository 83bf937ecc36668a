//! Faults of the cluster, or of a proxy before it. They spend no attempt, and the providers here have only one.

use super::proxy::Mishap;
use super::*;
use crate::harness::{IMAGE, Relay};

#[tokio::test]
async fn a_fail_closed_webhook_that_is_down_fails_no_request() {
    let site = Site::new().await;
    let webhook = Relay::to(Access::admin().port()).await;
    webhook.cut();
    let home = wait_for_object(&site, &namespace_path(&site.account.namespace)).await["metadata"].take();
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": home["name"], "uid": home["uid"]});
    let own = json!({"nodepool_provider_name": site.name});
    let hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    let hook = json!({
        "name": "down.example.org", "failurePolicy": "Fail", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": format!("https://127.0.0.1:{}", webhook.port)},
        "objectSelector": {"matchLabels": own},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
    });
    let metadata = json!({"name": site.name, "ownerReferences": [owner]});
    create(&site, hooks, json!({"metadata": metadata, "webhooks": [hook]})).await;
    let pod = json!({"metadata": {"name": "a", "labels": own}, "spec": {"containers": [{"name": "a", "image": IMAGE}]}});
    let path = format!("{}/pods?dryRun=All", namespace_path(&site.account.namespace));
    until("the webhook to apply", async || {
        let trial = http::Request::post(&path).header("content-type", "application/json");
        let answer = site.cluster.client.request::<Value>(trial.body(pod.to_string().into()).unwrap()).await;
        answer.is_err_and(|error| error.to_string().contains("failed calling webhook"))
    })
    .await;

    let launcher = site.start(&config("")).await;
    let requests = join_all([0; 3].map(|_| site.zuul.submit(&["plain"]))).await;
    until("the launches to fail twice", async || {
        for request in &requests {
            assert_ne!(site.zuul.request(request).await["state"], "failed");
        }
        launcher.lines_with("is paused").iter().filter(|line| line.contains("failed calling webhook")).count()
            > 1
    })
    .await;
    call(&site, "DELETE", &format!("{hooks}/{}", site.name), None).await.unwrap();
    for request in &requests {
        site.zuul.take(request).await;
    }
}

#[tokio::test]
async fn a_proxys_404_fails_no_request_condemns_no_spare_and_ends_no_deletion() {
    join_all([("kubernetes", "/namespaces/*"), ("openshiftpods", "/pods/*")].map(async |(driver, nodes)| {
        let (site, proxy) = site_with_proxy().await;
        let config = pod_config(&site, driver, "launch-retries: 1").await;
        proxy.plan("GET", "/namespaces/*", Mishap::BareNotFound);
        proxy.plan("POST", "/pods", Mishap::BareNotFound);
        let launcher = site.start(&config).await;
        let lease = site.zuul.get(&["custom"]).await;
        launcher.stop().await;

        let launcher = site.start(&config.replace("{name: custom}", "{name: custom, min-ready: 1}")).await;
        let spare = site.zuul.wait_for_spares(1).await;
        proxy.plan("GET", nodes, Mishap::BareNotFound);
        proxy.plan("DELETE", nodes, Mishap::BareNotFound);
        site.zuul.give_back(&lease).await;
        site.zuul.wait_until_gone(&lease.ids[0]).await;
        assert_eq!(get(&site, &pod_of_node(&lease.nodes[0])).await, None, "{driver}");

        proxy.plan("GET", "/pods/*", Mishap::BareNotFound);
        let request = site.zuul.submit(&["custom"]).await;
        launcher.wait_for_log("is paused until its backend answers: reading pod").await;
        assert_eq!(site.zuul.take(&request).await.ids, spare, "{driver}");
    }))
    .await;
}

#[tokio::test]
async fn a_proxys_404_does_not_show_that_the_cluster_lacks_a_kind() {
    let (site, proxy) = site_with_proxy().await;
    site.write("role.yaml", "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: a} }");
    proxy.plan("GET", "/apis/rbac.authorization.k8s.io/v1", Mishap::BareNotFound);
    let label = [("custom", "type: namespace, manifests: [role.yaml]".to_owned())];
    let _launcher = site.start(&config_with_labels("launch-retries: 1", &label)).await;
    let node = site.zuul.get(&["custom"]).await.nodes.remove(0);
    let path = format!(
        "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles/a",
        node["external_id"].as_str().unwrap()
    );
    assert_eq!(get(&site, &path).await.unwrap()["metadata"]["labels"]["slipway_site"], node["slipway_site"]);
}
