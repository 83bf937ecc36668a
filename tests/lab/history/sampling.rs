//! What nodes really use: `top`, and the samples in the history.

use serde_json::{Value, json};

use crate::changes::json_of;
use crate::harness::cloud::Project;
use crate::harness::proxy::Mishap;
use crate::harness::{Account, Site, eventually, until};
use crate::kubernetes::site_with_proxy;
use crate::scheduling::config;

/// What `top` says on standard error, and its one node.
async fn top(site: &Site) -> (String, Value) {
    let (status, output, errors) = site.run(&["top", "--json"]).await;
    assert_eq!(status, 0, "{errors}");
    (errors, serde_json::from_str::<Value>(&output).unwrap()[0].take())
}

#[tokio::test]
async fn kubelet_figures_of_a_pod_under_a_known_load_reach_top_and_the_history() {
    let site = Site::new().await;
    let config = "
        labels: [{name: busy}]
        providers:
          - name: SITE
            driver: kubernetes
            usage-source: kubelet
            pools:
              - name: SITE
                labels:
                  - name: busy
                    type: pod
                    spec:
                      containers:
                        - name: busy
                          image: IMAGE
                          command: [sh, -c, 'head -c 41943040 /dev/zero > /dev/shm/ballast; while :; do :; done']
                          resources: {limits: {cpu: 50m, memory: 128Mi}}
        ";
    let launcher = site.start(config).await;
    let lease = site.zuul.get(&["busy"]).await;
    let (errors, node) = top(&site).await;
    assert!(errors.contains("nodes/proxy"), "the default role must lack it: {errors}");
    assert_eq!(
        json!([node["id"], node["job"], node["cores"], node["ram"]]),
        json!([lease.ids[0], "unit", null, null])
    );
    assert!(site.run(&["doctor"]).await.1.contains("usage-source: the launcher may not get nodes/proxy"));

    site.account.grant(None, &Account::rules_of("usage")[1..]).await;
    launcher.stop().await;
    let _launcher = site.start(config).await;
    let is_right = |cores: &Value, ram: &Value| {
        cores.as_f64().is_some_and(|it| (0.04..0.06).contains(&it))
            && ram.as_f64().is_some_and(|it| (40.0..48.0).contains(&it))
    };
    let node = eventually("top to show the load", async || {
        // Each run has the kubelet gather all of its pods' figures.
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        Some(top(&site).await.1).filter(|it| is_right(&it["cores"], &it["ram"]))
    })
    .await;
    assert_eq!(json!([node["cores_asked"], node["ram_asked"]]), json!([0.05, 128.0]));
    assert!(node["received_bytes"].is_number(), "{node}");
    until("the history to have samples", async || {
        let row = &json_of(&site, &["usage", "--by", "label"]).await["rows"][0];
        row["cores_peak"].as_f64() > Some(0.04)
            && row["ram_peak"].as_f64().is_some_and(|it| (40.0..48.0).contains(&it))
    })
    .await;
}

#[tokio::test]
async fn the_metrics_api_is_asked_once_for_all_pods_of_a_node_and_only_if_the_file_says_so() {
    let (site, proxy) = site_with_proxy().await;
    let _launcher = site.start(&config("history: {enabled: false}", "", "")).await;
    let lease = site.zuul.get(&["big"]).await;
    let (errors, node) = top(&site).await;
    assert!(
        errors.contains("it has no usage-source") && node["cores"].is_null() && node["cores_asked"] == 4.0,
        "{errors}{node}"
    );

    site.configure(&config("history: {enabled: false}", "usage-source: metrics-api", ""));
    site.account.grant(None, &Account::rules_of("usage")[..1]).await;
    assert!(top(&site).await.0.contains("the cluster has no metrics API"));
    let pod = |namespace: &Value, name: &str| {
        let container = json!({"name": "main", "usage": {"cpu": "250000000n", "memory": "102400Ki"}});
        json!({"metadata": {"namespace": namespace, "name": name}, "window": "15s", "containers": [container]})
    };
    let namespace = &lease.nodes[0]["external_id"];
    let pods = [pod(namespace, "web"), pod(namespace, "database"), pod(&json!("kube-system"), "dns")];
    proxy.plan("GET", "/metrics.k8s.io/v1beta1/pods", Mishap::Answer(json!({"items": pods})));
    let (errors, node) = top(&site).await;
    assert_eq!(
        json!([errors, node["job"], node["cores"], node["ram"], node["sent_bytes"]]),
        json!(["", "unit", 0.5, 200.0, null])
    );
    assert_eq!(proxy.calls(|call| call.path.contains("metrics.k8s.io")).len(), 2);
    assert!(!site.path("state").exists());
}

#[tokio::test]
async fn openstack_diagnostics_serve_only_an_account_that_may_read_them() {
    let mut site = Site::new().await;
    let mut project = Project::new(&mut site).await;
    let launcher =
        site.start(&crate::openstack::servers::config("cloud: lab-private", "", &[("vm", "")])).await;
    site.zuul.get(&["vm"]).await;
    let metrics = launcher.get("/metrics").await.body;
    for gauge in ["backend_used", "backend_limit"] {
        let series = format!("slipway_{gauge}{{provider=\"{}\",resource=\"instances\"}} 1", site.name);
        assert!(metrics.contains(&series), "{series}: {metrics}");
    }
    let (errors, node) = top(&site).await;
    assert!(errors.contains("os-server-diagnostics") && node["cores"].is_null(), "{errors}{node}");

    let auth = &mut project.clouds["clouds"]["lab-private"]["auth"];
    (auth["username"], auth["project_name"]) = ("admin".into(), "admin".into());
    std::fs::write(site.path("admin.yaml"), project.clouds.to_string()).unwrap();
    site.env.push(("OS_CLIENT_CONFIG_FILE".into(), site.path("admin.yaml").display().to_string()));
    // The lab's hypervisor answers with constants, so its processor is idle.
    let (errors, node) = top(&site).await;
    assert_eq!(
        json!([errors, node["cores"], node["ram"], node["received_bytes"]]),
        json!(["", 0.0, null, 2_070_139.0])
    );
}
