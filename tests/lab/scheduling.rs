//! Serving, declining, limits and cleanup. Most tests use `namespace` labels, which need no container.

use serde_json::{Value, json};

use crate::harness::{Site, now, until};

/// A pool with the labels `small` (1 core) and `big` (4 cores), which are namespaces, `pod`, and `stuck`,
/// whose pod never starts. The arguments add keys at the top, to the provider and to the pool.
pub fn config(top: &str, provider: &str, pool: &str) -> String {
    let provider = self::provider("SITE", provider, pool);
    format!(
        "labels: [{{name: small}}, {{name: big}}, {{name: pod}}, {{name: stuck}}]\nproviders: [{provider}]\n{top}"
    )
}

pub fn provider(name: &str, keys: &str, pool: &str) -> String {
    let labels = "{name: small, type: namespace, cpu: 1}, {name: big, type: namespace, cpu: 4}, \
                  {name: pod, type: pod, image: IMAGE}, {name: stuck, type: pod, image: IMAGE, scheduler-name: none}";
    format!(
        "{{name: {name}, driver: kubernetes, pools: [{{name: {name}, labels: [{labels}], {pool}}}], {keys}}}"
    )
}

pub async fn wait_for_building(site: &Site) -> String {
    let building = async || site.zuul.nodes().await.into_iter().find(|(_, node)| node["state"] == "building");
    crate::harness::eventually("a building node", building).await.0
}

async fn assert_waits_untouched(site: &Site, id: &str) {
    site.zuul.catch_up().await;
    let (_, stat) = site.zuul.raw(&format!("/nodepool/requests/{id}")).await.unwrap();
    assert_eq!(stat.version, 0, "{:#}", site.zuul.request(id).await);
    assert_eq!(site.zuul.children(&format!("/nodepool/requests-lock/{id}")).await, [""; 0]);
}

#[tokio::test]
async fn a_request_is_fulfilled_with_whole_records_and_a_report_and_leaves_nothing_behind() {
    let site = Site::new().await;
    let tenants = "tenant-resource-limits: [{tenant-name: acme, max-cores: 16}]";
    let _launcher = site.start(&config(tenants, "", "node-attributes: {executor-zone: east}")).await;
    let changes = json!({"tenant_name": "acme", "from_the_future": {"x": [1]}});
    let id = site.zuul.submit_with("200", &["big", "small", "big"], changes).await;
    let lease = site.zuul.take(&id).await;

    let labels = Vec::from_iter(lease.nodes.iter().map(|node| node["type"].clone()));
    assert_eq!(labels, [json!(["big"]), json!(["small"]), json!(["big"])]);
    let keys = "allocated_to attributes az cloud cluster_url comment connection_port connection_type created_time \
        driver_data external_id hold_expiration hold_job host_id host_keys hostname image_id interface_ip launcher \
        node_properties pool private_ipv4 provider public_ipv4 public_ipv6 python_path region requestor resources \
        shell_type slipway_job slipway_recipe slipway_site slot ssh_port state state_time tenant_name type user_data username";
    let node = &lease.nodes[1];
    assert_eq!(Vec::from_iter(node.as_object().unwrap().keys()), Vec::from_iter(keys.split_whitespace()));
    let values = json!([node["tenant_name"], node["requestor"], node["host_keys"], node["ssh_port"]]);
    assert_eq!(values, json!(["acme", "zuul-1", [], null]));
    assert_eq!(node["launcher"], site.zuul.pools().await[0]["id"]);

    let report = &lease.request["report"];
    let expected = json!({
        "id": lease.ids[1], "label": "small", "shell_type": null, "python_path": "auto",
        "attributes": {"executor-zone": "east"}, "resources": {"cores": 1, "instances": 1, "ram": 0},
    });
    assert_eq!(report["nodes"][1], expected);
    let used = json!({"cores": 9, "instances": 3, "ram": 0});
    assert_eq!(report["tenant"], json!({"name": "acme", "used": used, "limits": {"cores": 16}}));
    assert_eq!(lease.request["from_the_future"], json!({"x": [1]}));
    assert_eq!(lease.request["requestor_data"]["job_name"], "unit");

    site.zuul.give_back(&lease).await;
    for dir in ["/nodepool/nodes", "/nodepool/requests-lock"] {
        until(&format!("{dir} to be empty"), async || site.zuul.children(dir).await.is_empty()).await;
    }
    assert_eq!(site.cluster.namespaces().await, [""; 0]);
}

#[tokio::test]
async fn a_full_pool_pauses_and_then_serves_in_order() {
    let site = Site::new().await;
    let launcher = site.start(&config("", "", "max-servers: 1")).await;
    let mut lease = site.zuul.get(&["small"]).await;
    let low = site.zuul.submit_with("300", &["small"], json!({})).await;
    let older = site.zuul.submit_with("200", &["big"], json!({"relative_priority": 1})).await;
    let revised = site.zuul.submit_with("200", &["small"], json!({"relative_priority": 2})).await;
    let high = site.zuul.submit_with("100", &["small"], json!({})).await;
    site.zuul.patch(&format!("/nodepool/requests/{revised}"), json!({"relative_priority": 0})).await;
    until("the pool to pause", async || site.zuul.pools().await[0]["paused"] == true).await;
    assert!(launcher.wait_for_log("The request waits").await.contains("max-servers is at 1 of 1"));

    for id in [high, revised, older, low] {
        site.zuul.give_back(&lease).await;
        lease = site.zuul.take(&id).await;
    }
    until("the pool to resume", async || site.zuul.pools().await[0]["paused"] == false).await;
}

#[tokio::test]
async fn limits_hold_exactly_in_a_burst_across_two_launchers() {
    let site = Site::new().await;
    let body = config("tenant-resource-limits: [{tenant-name: acme, max-servers: 2}]", "", "max-servers: 7");
    let _launchers = (site.start(&body).await, site.start(&body).await);
    let submit = |tenant| site.zuul.submit_for(tenant, &["small"]);
    let mut ids = futures::future::join_all(["acme"; 10].map(submit)).await;
    ids.extend(futures::future::join_all(["other"; 20].map(submit)).await);

    let ready = async || site.zuul.nodes().await.iter().filter(|(_, node)| node["state"] == "ready").count();
    until("seven ready nodes", async || ready().await >= 7).await;
    site.zuul.catch_up().await;
    let nodes = site.zuul.nodes().await;
    assert_eq!((nodes.len(), site.cluster.namespaces().await.len()), (7, 7));
    assert!(nodes.iter().filter(|(_, node)| node["tenant_name"] == "acme").count() <= 2);
    assert_eq!(nodes.last().unwrap().0, "0000000006", "a node was made and taken back");
}

#[tokio::test]
async fn a_tenant_at_its_limit_waits_untouched_and_blocks_no_other() {
    let site = Site::new().await;
    let _launcher =
        site.start(&config("tenant-resource-limits: [{tenant-name: acme, max-cores: 4}]", "", "")).await;
    let lease = site.zuul.take(&site.zuul.submit_for("acme", &["big"]).await).await;
    let waiting = site.zuul.submit_for("acme", &["small"]).await;
    site.zuul.take(&site.zuul.submit_for("other", &["big"]).await).await;
    assert_waits_untouched(&site, &waiting).await;
    assert_eq!(site.zuul.pools().await[0]["paused"], false);

    let hopeless = site.zuul.submit_for("acme", &["big", "small"]).await;
    let reason = "it can never fit tenant acme: max-cores is 4, and the request needs 5";
    assert_eq!(site.zuul.reasons_for_failing(&hopeless).await, [reason]);
    site.zuul.give_back(&lease).await;
    site.zuul.take(&waiting).await;
}

#[tokio::test]
async fn priority_and_the_preferred_provider_choose_the_pool() {
    let site = Site::new().await;
    let providers =
        [provider("SITE-a", "priority: 1", "max-servers: 1"), provider("SITE-b", "", "")].join(", ");
    let _launcher = site.start(&config(&format!("providers: [{providers}]"), "", "")).await;
    let served_by = async |changes: Value| {
        let lease = site.zuul.take(&site.zuul.submit_with("200", &["small"], changes).await).await;
        lease.nodes[0]["provider"].as_str().unwrap().replace(&site.name, "")
    };
    assert_eq!(served_by(json!({"provider": format!("{}-b", site.name)})).await, "-b");
    assert_eq!(served_by(json!({})).await, "-a");
    assert_eq!(served_by(json!({})).await, "-b");
}

#[tokio::test]
async fn two_launchers_with_equal_pools_share_the_queue_and_both_give_their_reasons() {
    let site = Site::new().await;
    let body = |name| config(&format!("providers: [{}]", provider(name, "", "")), "", "");
    let _launchers =
        (site.start_as("a.yaml", &body("SITE-a")).await, site.start_as("b.yaml", &body("SITE-b")).await);
    let unknown = site.zuul.submit(&["unknown"]).await;
    assert_eq!(site.zuul.reasons_for_failing(&unknown).await, ["the pool does not offer label unknown"; 2]);

    let mut providers = std::collections::BTreeSet::new();
    for _ in 0..4 {
        providers.insert(site.zuul.get(&["small"]).await.nodes[0]["provider"].to_string());
    }
    assert_eq!(providers.len(), 2);
}

#[tokio::test]
async fn spare_nodes_are_kept_handed_out_and_evicted() {
    let site = Site::new().await;
    let labels = "labels: [{name: small, min-ready: 2}, {name: big}, {name: pod}, {name: stuck}]";
    let _launcher = site.start(&config(labels, "", "max-servers: 3")).await;
    let first = site.zuul.wait_for_spares(2).await;
    let lease = site.zuul.get(&["small"]).await;
    assert!(first.contains(&lease.ids[0]));
    assert_eq!(lease.nodes[0]["tenant_name"], "lab");

    let before = site.zuul.wait_for_spares(2).await;
    site.zuul.get(&["big"]).await;
    site.zuul.catch_up().await;
    assert_eq!(site.zuul.wait_for_spares(1).await, before[1..]);
    assert_eq!(site.zuul.children("/nodepool/requests").await, [""; 0]);
}

#[tokio::test]
async fn spare_and_held_nodes_expire() {
    let site = Site::new().await;
    let top = "labels: [{name: small, max-ready-age: 1}, {name: big}, {name: pod}, {name: stuck}]\nmax-hold-age: 5000";
    let _launcher = site.start(&config(top, "", "")).await;
    let mut held = Vec::new();
    for changes in [json!({}), json!({"hold_expiration": "1"}), json!({"state_time": now() - 4999.0})] {
        let lease = site.zuul.get(&["big"]).await;
        site.zuul.patch(&format!("/nodepool/nodes/{}", lease.ids[0]), json!({"state": "hold"})).await;
        site.zuul.give_back_as(&lease, changes).await;
        held.push(lease.ids[0].clone());
    }
    let unused = site.zuul.submit(&["small"]).await;
    let spare = site.zuul.wait_for(&unused, "fulfilled").await["nodes"][0].as_str().unwrap().to_owned();
    site.zuul.cancel(&unused).await;

    for node in [&spare, &held[1], &held[2]] {
        site.zuul.wait_until_gone(node).await;
    }
    assert_eq!(site.cluster.namespaces().await, [format!("{}-{}", site.name, held[0])]);
}

#[tokio::test]
async fn a_launch_whose_request_is_cancelled_is_reassigned_or_stopped() {
    let site = Site::new().await;
    let _launcher = site.start(&config("", "max-concurrency: 1", "")).await;
    let (first, second) = (site.zuul.submit(&["stuck"]).await, site.zuul.submit(&["stuck"]).await);
    let node = wait_for_building(&site).await;
    assert_waits_untouched(&site, &second).await;

    site.zuul.cancel(&first).await;
    site.zuul.wait_for(&second, "pending").await;
    assert_eq!(site.zuul.node(&node).await.unwrap()["allocated_to"], second);
    site.zuul.cancel(&second).await;
    site.zuul.wait_until_gone(&node).await;
    assert_eq!(site.cluster.namespaces().await, [""; 0]);
    assert_eq!(site.zuul.children("/nodepool/requests").await, [""; 0]);
}

#[tokio::test]
async fn cancelling_at_any_moment_leaves_only_free_nodes() {
    let site = Site::new().await;
    let _launcher = site.start(&config("", "", "")).await;
    for round_trips in 0..25 {
        let id =
            site.zuul.submit_with("200", &["small", "big"], json!({"reuse": round_trips % 3 == 0})).await;
        for _ in 0..round_trips * round_trips / 4 {
            site.zuul.request(&id).await;
        }
        site.zuul.cancel(&id).await;
    }
    site.zuul.catch_up().await;
    until("each namespace to have a free node", async || {
        let nodes = site.zuul.nodes().await;
        let free = |node: &Value| {
            node["state"] == "ready" && node["allocated_to"].is_null() && node["tenant_name"].is_null()
        };
        nodes.iter().all(|(_, node)| free(node)) && site.cluster.namespaces().await.len() == nodes.len()
    })
    .await;
    until("the locks to go", async || site.zuul.children("/nodepool/requests-lock").await.is_empty()).await;
    assert_eq!(site.zuul.children("/nodepool/requests").await, [""; 0]);
}

#[tokio::test]
async fn launch_retries_is_the_total_number_of_attempts() {
    let site = Site::new().await;
    let launcher = site.start(&config("", "launch-retries: 2", "")).await;
    let id = site.zuul.submit(&["stuck", "small"]).await;
    let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(
        site.cluster.client.clone(),
        &format!("{}-0000000000", site.name),
    );
    for attempt in 1..=2 {
        until("the pod's deletion", async || pods.delete("stuck", &Default::default()).await.is_ok()).await;
        launcher.wait_for_log(&format!("Launch attempt {attempt} ")).await;
    }
    let reasons = site.zuul.reasons_for_failing(&id).await;
    assert!(reasons[0].starts_with("launching stuck failed 2 times, last with: "), "{reasons:?}");
    site.zuul.wait_until_gone("0000000000").await;
    assert_eq!(site.zuul.wait_for_spares(1).await, ["0000000001"]);
}

#[tokio::test]
async fn a_lost_request_and_a_dead_executors_node_are_recovered() {
    let site = Site::new().await;
    let lost = site.zuul.submit_with("200", &["small"], json!({"state": "pending"})).await;
    let holder = site.zuul.lock(&format!("/nodepool/requests-lock/{lost}")).await;
    let _launcher = site.start(&config("", "", "")).await;
    site.zuul.catch_up().await;
    assert_eq!(site.zuul.request(&lost).await["state"], "pending");

    site.zuul.delete(&holder).await;
    let lease = site.zuul.take(&lost).await;
    site.zuul.give_back_as(&lease, json!({})).await;
    site.zuul.wait_until_gone(&lease.ids[0]).await;
}

#[tokio::test]
async fn a_namespace_without_a_record_is_swept_and_no_other() {
    let site = Site::new().await;
    let launcher = site.start(&config("", "", "")).await;
    let lease = site.zuul.get(&["small"]).await;
    let leaked = site.zuul.submit(&["small"]).await;
    site.zuul.wait_for(&leaked, "fulfilled").await;
    launcher.stop().await;
    site.zuul.delete("/nodepool/nodes/0000000001/lock").await;
    site.zuul.delete("/nodepool/nodes/0000000001").await;

    site.start(&config("", "", "")).await.wait_for_log("a leak of provider").await;
    assert_eq!(site.cluster.namespaces().await, [format!("{}-{}", site.name, lease.ids[0])]);
}

#[tokio::test]
async fn malformed_records_are_reported_once_and_left_untouched() {
    let site = Site::new().await;
    let launcher = site.start(&config("", "", "")).await;
    let bad: [(&str, &[u8]); 6] = [
        ("/nodepool/requests/100-0000000900", b"{not json"),
        ("/nodepool/requests/100-0000000901", br#"{"state": "odd", "node_types": ["small"]}"#),
        ("/nodepool/requests/100-0000000902", b""),
        ("/nodepool/requests/odd", br#"{"state": "requested", "node_types": ["small"]}"#),
        ("/nodepool/nodes/0000000900", b"\xff\xfe"),
        ("/nodepool/nodes/0000000901", br#"{"state": "used", "state_time": "noon"}"#),
    ];
    for (path, data) in bad {
        site.zuul.create(path, data, zookeeper_client::CreateMode::Persistent).await;
    }
    site.zuul.get(&["small"]).await;
    site.zuul.lock("/nodepool/nodes/0000000900/lock").await;
    site.zuul.catch_up().await;
    for (path, data) in bad {
        let (found, stat) = site.zuul.raw(path).await.unwrap();
        assert_eq!((&found[..], stat.version), (data, 0));
        assert_eq!(launcher.lines_with(&format!("malformed record {path}:")).len(), 1, "{path}");
    }
}

#[tokio::test]
async fn a_node_counts_while_it_builds_and_the_handover_is_one_transaction() {
    let site = Site::new().await;
    let _launcher = site.start(&config("", "", "")).await;
    site.zuul.submit_for("acme", &["stuck"]).await;
    let building = site.zuul.node(&wait_for_building(&site).await).await.unwrap();
    assert_eq!(json!([building["tenant_name"], building["resources"]["instances"]]), json!(["acme", 1]));

    let id = site.zuul.submit(&["small", "big"]).await;
    let request = site.zuul.wait_for(&id, "fulfilled").await;
    let stat = async |path: String| site.zuul.raw(&path).await.unwrap().1;
    let handover = stat(format!("/nodepool/requests/{id}")).await.mzxid;
    for node in [0, 1].map(|index| request["nodes"][index].as_str().unwrap()) {
        assert_eq!(stat(format!("/nodepool/nodes/{node}")).await.mzxid, handover);
        assert_eq!(stat(format!("/nodepool/nodes/{node}/lock")).await.pzxid, handover);
    }
}

#[tokio::test]
async fn two_launchers_make_up_a_min_ready_shortfall_once() {
    let site = Site::new().await;
    let body =
        config("labels: [{name: small, min-ready: 2}, {name: big}, {name: pod}, {name: stuck}]", "", "");
    let _launchers = (site.start(&body).await, site.start(&body).await);
    site.zuul.wait_for_spares(2).await;
    // Both see the two spares go in the same transaction.
    site.zuul.get(&["small"; 2]).await;
    site.zuul.wait_for_spares(2).await;
    site.zuul.catch_up().await;
    assert_eq!((site.zuul.nodes().await.len(), site.zuul.children("/nodepool/requests").await), (4, vec![]));
}

#[tokio::test]
async fn a_min_ready_label_that_cannot_be_launched_is_asked_for_again_only_after_a_pause() {
    let site = Site::new().await;
    let body =
        config("labels: [{name: small}, {name: big}, {name: pod, min-ready: 1}, {name: stuck}]", "", "");
    let started = std::time::Instant::now();
    let launcher = site.start(&body.replace("image: IMAGE}", "image: IMAGE, image-pull: Sometimes}")).await;
    launcher.wait_for_logs("Asked for spare nodes", 2).await;
    // The first pause is 5 s, of which jitter takes up to a fifth.
    assert!(started.elapsed().as_secs() >= 4);
}
