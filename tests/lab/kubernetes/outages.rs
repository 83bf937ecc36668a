//! Faults of the cluster, or of a proxy before it. They spend no attempt, and the providers here have only one.

use super::proxy::Mishap;
use super::*;
use crate::harness::{Backlog, IMAGE, Launcher, Relay};

#[tokio::test]
async fn a_fail_closed_webhook_that_is_down_fails_no_request() {
    let site = Site::new().await;
    let launcher = site.start(&pool_of_ten(&site, "kubernetes").await).await;
    let backlog = Backlog::new(&site, "custom").await;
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

    backlog.end_running_jobs().await;
    outlast_trials(&site, &launcher, "failed calling webhook").await;
    call(&site, "DELETE", &format!("{hooks}/{}", site.name), None).await.unwrap();
    backlog.wait_until_refilled().await;
    assert_eq!(breakers(&launcher).await, json!([]));
    launcher.wait_for_log("has closed").await;
}

async fn pool_of_ten(site: &Site, driver: &str) -> String {
    let config = pod_config(site, driver, "launch-retries: 1").await;
    config.replace("pools: [{", "pools: [{max-servers: 10, ") + "\nwebapp: {details: true}"
}

async fn breakers(launcher: &Launcher) -> Value {
    serde_json::from_str::<Value>(&launcher.get("/health").await.body).unwrap()["breakers"].take()
}

/// Waits for the breaker to open and for two trials to fail, and checks that it shows wherever an admin looks.
async fn outlast_trials(site: &Site, launcher: &Launcher, words: &str) {
    assert!(launcher.wait_for_log("The circuit breaker for label custom").await.contains(words));
    until("the launches from before to end", async || {
        site.zuul.nodes().await.iter().all(|(_, node)| node["state"] != "init" && node["state"] != "building")
    })
    .await;
    let failed = launcher.lines_with("Launch attempt").len();
    launcher.wait_for_logs("Launch attempt", failed + 2).await;
    let open = breakers(launcher).await;
    assert!(open[0]["cause"] == "outage" && open[0]["reason"].as_str().unwrap().contains(words), "{open}");
    let gauge = format!(r#"slipway_breakers_open{{provider="{0}",pool="{0}",cause="outage"}} 1"#, site.name);
    assert!(launcher.get("/metrics").await.body.contains(&gauge));
    assert!(launcher.get("/status.json").await.body.contains(r#""cause":"outage""#));
    until("explain to give the cause", async || {
        let (_, text, _) = site.run(&["explain"]).await;
        text.contains("OPEN BREAKER") && text.contains("launches keep failing")
    })
    .await;
}

#[tokio::test]
async fn errors_on_writes_fail_no_request_whether_or_not_we_know_them() {
    let errors: [(_, fn() -> Mishap); 2] = [
        ("etcdserver", || Mishap::Refuse { code: 503, message: "etcdserver: request timed out" }),
        ("caches", || Mishap::Refuse { code: 403, message: "caches not synchronized" }),
    ];
    join_all(errors.map(async |(words, error)| {
        let (site, proxy) = site_with_proxy().await;
        let launcher = site.start(&pool_of_ten(&site, "openshiftpods").await).await;
        let backlog = Backlog::new(&site, "custom").await;
        (0..10).for_each(|_| proxy.plan("DELETE", "/pods/*", error()));
        proxy.always("POST", "/pods", error);
        backlog.end_running_jobs().await;
        outlast_trials(&site, &launcher, words).await;
        proxy.mend();
        backlog.wait_until_refilled().await;
    }))
    .await;
}

#[tokio::test]
async fn a_fault_that_outlasts_the_outage_timeout_fails_the_request_with_its_words() {
    let (site, proxy) = site_with_proxy().await;
    proxy.always("POST", "/pods", || Mishap::Refuse { code: 500, message: "still broken" });
    let _launcher = site.start(&pod_config(&site, "openshiftpods", "outage-timeout: 2").await).await;
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["custom"]).await).await;
    assert!(
        reasons[0].starts_with("launches have kept failing") && reasons[0].ends_with("still broken"),
        "{reasons:?}"
    );
}

#[tokio::test]
async fn a_watch_that_falls_silent_is_replaced_by_listings() {
    join_all(["kubernetes", "openshiftpods"].map(async |driver| {
        let (site, proxy) = site_with_proxy().await;
        proxy.always("GET", "/pods", || Mishap::Deafen);
        let _launcher = site.start(&pod_config(&site, driver, "launch-timeout: 45").await).await;
        proxy.wait_for("the watch", |call| call.is("GET", "/pods") && call.is_watch()).await;
        let lease = site.zuul.get(&["custom"]).await;
        site.zuul.give_back(&lease).await;
        site.zuul.wait_until_gone(&lease.ids[0]).await;
    }))
    .await;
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

        let _launcher = site.start(&config.replace("{name: custom}", "{name: custom, min-ready: 1}")).await;
        let spare = site.zuul.wait_for_spares(1).await;
        proxy.plan("GET", nodes, Mishap::BareNotFound);
        proxy.plan("DELETE", nodes, Mishap::BareNotFound);
        site.zuul.give_back(&lease).await;
        site.zuul.wait_until_gone(&lease.ids[0]).await;
        assert_eq!(get(&site, &pod_of_node(&lease.nodes[0])).await, None, "{driver}");

        proxy.plan("GET", "/pods/*", Mishap::BareNotFound);
        // The first request does without the spare node, which is kept and checked again.
        assert_ne!(site.zuul.get(&["custom"]).await.ids, spare, "{driver}");
        until("the spare node to be handed out", async || site.zuul.get(&["custom"]).await.ids == spare)
            .await;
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
