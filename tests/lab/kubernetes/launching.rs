//! Readiness, and what can go wrong on the way there.

use super::proxy::Mishap;
use super::*;
use crate::harness::Relay;

#[tokio::test]
async fn pods_are_awaited_through_one_watch() {
    let (site, proxy) = site_with_proxy().await;
    let launcher = site.start(&config("")).await;
    proxy.wait_for("the watch", |call| call.is("GET", "/pods") && call.is_watch()).await;
    // A pod that has had to wait for its request's other pods is read once more, so each is asked for alone.
    let requests = join_all((0..3).map(|_| site.zuul.submit(&["pending"]))).await;
    launcher.wait_for_logs("/pending: Pending", 3).await;
    for namespace in site.cluster.namespaces().await {
        schedule(&site, &namespace).await;
    }
    for request in requests {
        site.zuul.take(&request).await;
    }

    let reads = proxy.calls(|call| call.method == "GET" && call.path.contains("/pods"));
    let selector = format!("labelSelector=nodepool_provider_name%3D{}", site.name);
    assert!(
        reads.iter().all(|call| call.path == "/api/v1/pods" && call.query.contains(&selector)),
        "{reads:#?}"
    );
    assert_eq!(reads.iter().filter(|call| !call.is_watch()).count(), 1, "{reads:#?}");
}

/// All drivers wait for pods with the same code, and `openshiftpods` needs no namespace for each.
#[tokio::test]
async fn five_hundred_pending_pods_cause_no_call_of_their_own() {
    let (site, proxy) = site_with_proxy().await;
    create(&site, "/api/v1/namespaces", json!({"metadata": {"name": site.name}})).await;
    let label = [("custom", "image: IMAGE, scheduler-name: nobody".to_owned())];
    let config = config_with_labels("job-credentials: launcher", &label);
    let launcher = site.start(&config.replace("driver: kubernetes", "driver: openshiftpods")).await;
    proxy.wait_for("the watch", |call| call.is("GET", "/pods") && call.is_watch()).await;
    join_all((0..10).map(|_| site.zuul.submit(&["custom"; 50]))).await;
    // A wait is logged after a second, so by now each pod would have been polled.
    launcher.wait_for_logs(": Pending", 500).await;

    assert_eq!(proxy.calls(|call| call.is("POST", "/pods")).len(), 500);
    let others = proxy.calls(|call| !call.is("POST", "/pods"));
    assert!(others.len() < 30 && !others.iter().any(|call| call.path.contains("/pods/")), "{others:#?}");
}

#[tokio::test]
async fn a_pod_is_ready_by_its_condition_or_without_one_by_its_phase() {
    let site = Site::new().await;
    let launcher = site.start(&config("")).await;
    let request = site.zuul.submit(&["pending"]).await;
    let pod = pod_path(&first_namespace(&site), "pending");

    let unready = json!({"type": "Ready", "status": "False", "message": "the probe fails"});
    set_status(&site, &pod, json!({"phase": "Running", "conditions": [unready]})).await;
    launcher.wait_for_log("/pending: the probe fails").await;
    assert_eq!(site.zuul.request(&request).await["state"], "pending");

    set_status(&site, &pod, json!({"conditions": null})).await;
    site.zuul.take(&request).await;
}

#[tokio::test]
async fn the_schedulers_reason_is_logged() {
    let site = Site::new().await;
    let launcher =
        site.start(&config_with_label("type: pod, image: IMAGE, node-selector: {disk: tape}")).await;
    site.zuul.submit(&["custom"]).await;
    launcher.wait_for_log("Unschedulable: 0/1 nodes are available").await;
}

#[tokio::test]
async fn a_failed_pod_ends_the_attempt_with_its_reason() {
    let site = Site::new().await;
    let _launcher = site.start(&config("")).await;
    let request = site.zuul.submit(&["pending"]).await;
    set_status(&site, &pod_path(&first_namespace(&site), "pending"), evicted()).await;
    let reasons = site.zuul.reasons_for_failing(&request).await;
    assert!(reasons[0].contains("Failed: Evicted: low on memory"), "{reasons:?}");
}

#[tokio::test]
async fn a_deleted_pod_is_made_again_once_its_namespace_has_gone() {
    let site = Site::new().await;
    let launcher = site.start(&config("launch-retries: 2")).await;
    let request = site.zuul.submit(&["pending"]).await;
    let namespace = first_namespace(&site);
    let pod = pod_path(&namespace, "pending");
    wait_for_object(&site, &pod).await;
    call(&site, "DELETE", &pod, None).await.unwrap();

    launcher.wait_for_log("/pending: it was deleted").await;
    launcher.wait_for_log("of an earlier attempt is still terminating").await;
    schedule(&site, &namespace).await;
    assert_eq!(site.zuul.take(&request).await.nodes[0]["external_id"], namespace);
}

#[tokio::test]
async fn a_pod_that_the_server_rejects_is_tried_once() {
    let (site, proxy) = site_with_proxy().await;
    let _launcher = site.start(&config_with_label("type: pod, image: IMAGE, image-pull: Sometimes")).await;
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["custom"]).await).await;
    assert!(reasons[0].contains(r#"Unsupported value: "Sometimes""#), "{reasons:?}");
    assert_eq!(proxy.calls(|call| call.is("POST", "/pods")).len(), 1);
}

#[tokio::test]
async fn the_refusals_of_a_new_namespace_cost_no_attempt() {
    let (site, proxy) = site_with_proxy().await;
    for message in [
        "error looking up service account a/default",
        "status unknown for quota: q, resources: pods",
        "unable to create new content in namespace a because it is being terminated",
    ] {
        proxy.plan("POST", "/pods", Mishap::Refuse { code: 403, message });
    }
    let _launcher = site.start(&config("")).await;
    site.zuul.get(&["plain"]).await;
    let count = |path_end| proxy.calls(|call| call.is("POST", path_end)).len();
    assert_eq!((count("/namespaces"), count("/pods")), (1, 4));
}

fn tries_for_default(proxy: &Proxy) -> usize {
    proxy.calls(|call| call.is("POST", "/serviceaccounts") && call.body.contains(r#""name":"default""#)).len()
}

#[tokio::test]
async fn a_pods_account_is_asked_for_again_while_admission_takes_the_namespace_for_terminating() {
    let (site, proxy) = site_with_proxy().await;
    let message = || Mishap::Refuse { code: 403, message: "namespace a is being terminated" };
    proxy.always("POST", "/serviceaccounts", message);
    let _launcher = site.start(&config("")).await;
    let request = site.zuul.submit(&["plain"]).await;
    until("a second try", async || tries_for_default(&proxy) > 1).await;
    proxy.mend();
    site.zuul.take(&request).await;
}

#[tokio::test]
async fn a_namespace_that_is_made_again_gets_its_default_account_from_the_launcher() {
    let (site, proxy) = site_with_proxy().await;
    proxy.plan("POST", "/rolebindings", Mishap::Refuse { code: 404, message: "namespace not found" });
    let _launcher = site.start(&config("launch-retries: 2")).await;
    site.zuul.get(&["bare"]).await;
    assert_ne!(tries_for_default(&proxy), 0);
}

#[tokio::test]
async fn a_full_resource_quota_costs_no_attempt() {
    let (site, proxy) = site_with_proxy().await;
    let held = proxy.hold("POST", "/pods");
    let launcher = site.start(&config("")).await;
    let request = site.zuul.submit(&["plain"]).await;
    proxy.wait_for("the pod", |call| call.is("POST", "/pods")).await;

    let namespace = first_namespace(&site);
    let spec = json!({"schedulerName": "nobody", "containers": [{"name": "other", "image": "other"}]});
    let other = json!({"metadata": {"generateName": "other-"}, "spec": spec});
    impose_quota(&site, &namespace, json!({"pods": "1"})).await;
    // Admission and the quota's controller read from caches, so only a refusal shows that the quota is full.
    until("the quota to be full", async || {
        let post = http::Request::post(format!("{}/pods", namespace_path(&namespace)));
        let post = post.header("content-type", "application/json").body(other.to_string().into()).unwrap();
        site.cluster
            .client
            .request::<Value>(post)
            .await
            .is_err_and(|it| it.to_string().contains("exceeded quota"))
    })
    .await;
    drop(held);

    launcher.wait_for_log("exceeded quota: small").await;
    site.zuul.take(&request).await;
}

#[tokio::test]
async fn a_launch_carries_on_from_objects_whose_replies_were_lost() {
    let (site, proxy) = site_with_proxy().await;
    let kinds = ["/namespaces", "/secrets", "/roles", "/rolebindings", "/pods"];
    for kind in kinds {
        proxy.plan("POST", kind, Mishap::LoseReply);
    }
    let _launcher = site.start(&config("")).await;
    assert_eq!(site.zuul.get(&["plain"]).await.nodes[0]["external_id"], first_namespace(&site));
    assert_eq!(kinds.map(|kind| proxy.calls(|call| call.is("POST", kind)).len()), [2; 5]);
}

#[tokio::test]
async fn a_connection_that_breaks_after_a_create_costs_no_attempt_and_leaves_nothing() {
    let (site, proxy) = site_with_proxy().await;
    proxy.plan("POST", "/namespaces", Mishap::HangUp);
    let launcher = site.start(&config("")).await;
    let lease = site.zuul.get(&["plain"]).await;
    launcher.wait_for_log(&format!("creating namespace {}: http://", first_namespace(&site))).await;
    let own = [lease.nodes[0]["external_id"].as_str().unwrap()];
    until("the first namespace to go", async || site.cluster.namespaces().await == own).await;
}

#[tokio::test]
async fn a_waiting_launch_rides_out_an_outage_and_sees_what_it_missed() {
    let mut site = Site::new().await;
    let relay = Relay::to(Access::admin().port()).await;
    Access { server: format!("https://127.0.0.1:{}", relay.port), ..Access::admin() }.install(&mut site);
    let launcher = site.start(&config("")).await;
    let request = site.zuul.submit(&["pending"]).await;
    launcher.wait_for_log("/pending: Pending").await;

    relay.cut();
    launcher.wait_for_log("Following pods: https://").await;
    set_status(&site, &pod_path(&first_namespace(&site), "pending"), json!({"phase": "Running"})).await;
    relay.mend();
    assert_eq!(site.zuul.take(&request).await.nodes[0]["external_id"], first_namespace(&site));
    assert_eq!(launcher.lines_with("Launch attempt"), [""; 0]);
}
