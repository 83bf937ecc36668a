//! Objects that have a node's name, and were not made for its record.

use super::proxy::Mishap;
use super::*;
use crate::harness::IMAGE;

/// Makes an object look as if another site had made it for a node of the same id.
async fn give_away(site: &Site, path: &str) {
    let labels = json!({"slipway_site": "another", "slipway_record": "1"});
    call(site, "PATCH", path, Some(json!({"metadata": {"labels": labels}}))).await.unwrap();
}

async fn is_live(site: &Site, path: &str) -> bool {
    get(site, path).await.is_some_and(|found| found["metadata"]["deletionTimestamp"].is_null())
}

#[tokio::test]
async fn a_strangers_namespace_of_the_same_name_is_neither_used_nor_deleted() {
    let (site, proxy) = site_with_proxy().await;
    let marks = |node: &str| json!({"nodepool_provider_name": site.name, "nodepool_pool_name": site.name, "nodepool_node_id": node});
    let names = ["0000000000", "0000000001", "0000000002"].map(|id| format!("{}-{id}", site.name));
    for (name, labels) in names.iter().zip([json!({}), marks("0000000001"), marks("0000000002")]) {
        create(&site, "/api/v1/namespaces", json!({"metadata": {"name": name, "labels": labels}})).await;
    }
    give_away(&site, &namespace_path(&names[2])).await;
    let _launcher = site.start(&config("")).await;

    assert_eq!(site.zuul.get(&["plain"]).await.ids, ["0000000003"]);
    let writes =
        proxy.calls(|call| call.method != "GET" && names.iter().any(|name| call.path.contains(name)));
    assert!(writes.is_empty(), "{writes:#?}");
}

#[tokio::test]
async fn a_strangers_pod_in_a_shared_namespace_is_passed_over() {
    let site = Site::new().await;
    let config = pod_config(&site, "openshiftpods", "launch-retries: 1").await;
    wait_for_object(&site, &format!("{}/serviceaccounts/default", namespace_path(&site.name))).await;
    let labels = json!({"nodepool_provider_name": site.name, "nodepool_node_id": "0000000000", "nodepool_node_label": "custom"});
    let spec = json!({"containers": [{"name": "job", "image": IMAGE, "command": ["sleep", "999"]}]});
    let pod = json!({"metadata": {"name": "custom-0000000000", "labels": labels}, "spec": spec});
    create(&site, &format!("{}/pods", namespace_path(&site.name)), pod).await;
    let _launcher = site.start(&config).await;

    assert_eq!(site.zuul.get(&["custom"]).await.ids, ["0000000001"]);
    assert!(is_live(&site, &pod_path(&site.name, "custom-0000000000")).await);
}

#[tokio::test]
async fn a_strangers_account_is_not_bound_to_a_job() {
    let (site, proxy) = site_with_proxy().await;
    let held = proxy.hold("POST", "/serviceaccounts");
    let _launcher = site.start(&pod_config(&site, "openshiftpods", "launch-retries: 1").await).await;
    let request = site.zuul.submit(&["custom"]).await;
    let sent = proxy.wait_for("the account", |call| call.is("POST", "/serviceaccounts")).await;
    let name = serde_json::from_str::<Value>(&sent.body).unwrap()["metadata"]["name"].take();
    create(&site, &sent.path, json!({"metadata": {"name": name}})).await;
    drop(held);

    assert_eq!(site.zuul.take(&request).await.ids, ["0000000001"]);
    assert_eq!(proxy.calls(|call| call.is("POST", "/secrets")).len(), 1);
    assert_eq!(get(&site, &pod_path(&site.name, "custom-0000000000")).await, None);
}

#[tokio::test]
async fn a_spare_whose_name_has_passed_to_a_stranger_is_neither_handed_out_nor_deleted() {
    join_all(["kubernetes", "openshiftpods"].map(async |driver| {
        let site = Site::new().await;
        let config = pod_config(&site, driver, "").await;
        let _launcher = site.start(&config.replace("{name: custom}", "{name: custom, min-ready: 1}")).await;
        let spare = site.zuul.wait_for_spares(1).await.remove(0);
        let pod = pod_of_node(&site.zuul.node(&spare).await.unwrap());
        if driver == "kubernetes" {
            give_away(&site, &namespace_path(&first_namespace(&site))).await;
        }
        give_away(&site, &pod).await;

        assert_ne!(site.zuul.get(&["custom"]).await.ids[0], spare, "{driver}");
        site.zuul.wait_until_gone(&spare).await;
        assert!(is_live(&site, &pod).await, "{driver}");
    }))
    .await;
}

#[tokio::test]
async fn a_namespace_that_admission_strips_of_its_stamp_fails_the_node_and_does_not_stay() {
    let (site, proxy) = site_with_proxy().await;
    proxy.always("POST", "/namespaces", || {
        Mishap::Mutate(|it| drop(it["metadata"]["labels"].as_object_mut().unwrap().remove("slipway_site")))
    });
    let _launcher = site.start(&config("")).await;
    let reasons = site.zuul.reasons_for_failing(&site.zuul.submit(&["bare"]).await).await;
    assert!(reasons[0].contains("admission changed its labels"), "{reasons:?}");
    assert_eq!(site.cluster.namespaces().await, [""; 0]);
}
