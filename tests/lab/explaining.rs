//! `explain` and `quota`, from a file that has only ZooKeeper's settings.

use serde_json::{Value, json};

use crate::harness::{Site, eventually};
use crate::kubernetes::impose_quota;
use crate::openshiftpods::{least_rules, site_with};
use crate::scheduling::config;

/// Waits until the output has `words`.
async fn says(site: &Site, arguments: &[&str], words: &str) -> String {
    site.configure_as("bare.yaml", "labels: []");
    let arguments = [&["-c", "bare.yaml"], arguments].concat();
    eventually(&format!("{arguments:?} to say {words:?}"), async || {
        let (_, output, errors) = site.run(&arguments).await;
        eprintln!("{output}{errors}");
        output.contains(words).then_some(output)
    })
    .await
}

pub async fn answers(site: &Site, id: &str, words: &str) -> String {
    let output = says(site, &["explain", id], words).await;
    assert!(output.lines().next().unwrap().contains(words), "{output}");
    output
}

#[tokio::test]
async fn limits_are_explained_with_their_holders_and_waiting_causes_no_writes() {
    let site = Site::new().await;
    let tenants = "tenant-resource-limits: [{tenant-name: acme, max-servers: 1}]";
    let _launcher = site.start(&config(tenants, "", "max-cores: 4")).await;
    let lease = site.zuul.take(&site.zuul.submit_for("acme", &["small"]).await).await;
    let job = json!({"tenant_name": "acme", "event_id": "5be1c0de", "requestor_data": {"job_name": "lint\u{1b}[2J"}});
    site.zuul.submit_for("acme", &["small"]).await;
    let second = site.zuul.submit_with("200", &["small"], job).await;
    let big = site.zuul.submit(&["big"]).await;

    let output = answers(&site, &second, "It waits: tenant acme is full: max-servers is at 1 of 1").await;
    for part in ["1 request is ahead", &format!("held by node {} (small", lease.ids[0]), r"job lint\u{1b}[2J"]
    {
        assert!(output.contains(part), "{part}: {output}");
    }
    answers(&site, &big, "is full: max-cores is at 1 of 4, and the request needs 4").await;
    says(&site, &["explain", "--event", "5be1", "--tenant", "acme"], &second).await;
    says(&site, &["explain"], "3 requests queued, 0 being launched").await;
    let quota: Value = serde_json::from_str(&says(&site, &["quota", "--json"], "paused").await).unwrap();
    let (tenant, pool) = (&quota["tenants"][0], &quota["pools"][0]);
    assert_eq!(
        json!([tenant["name"], tenant["limits"], tenant["queued"]]),
        json!(["acme", {"instances": 1}, 2])
    );
    assert_eq!(
        json!([pool["used"]["cores"], pool["limits"], pool["nodes"]]),
        json!([1, {"cores": 4}, {"in-use": 1}])
    );

    let versions = async || {
        let mut versions = Vec::new();
        for name in site.zuul.children("/slipway/v1/bulletins").await {
            versions.push(site.zuul.raw(&format!("/slipway/v1/bulletins/{name}")).await.unwrap().1.version);
        }
        versions
    };
    let before = versions().await;
    answers(&site, &site.zuul.submit_for("acme", &["small"]).await, "tenant acme is full").await;
    assert_eq!((before.len(), &before), (2, &versions().await));
    assert_eq!(site.zuul.children("/slipway/v1/launches").await, [""; 0]);
}

#[tokio::test]
async fn a_failure_outlasts_its_request_and_its_launcher() {
    let site = Site::new().await;
    let launcher = site.start(&config("", "launch-timeout: 3", "max-cores: 4")).await;
    let mut failures = Vec::new();
    for (labels, words) in [
        (&["stuck"][..], "launching stuck failed: not ready within the launch-timeout of 3 s"),
        (&["big", "big"], "it can never fit pool"),
        (&["unheard-of"], "It failed: no pool offers all of its labels"),
    ] {
        let id = site.zuul.submit(labels).await;
        site.zuul.wait_for(&id, "failed").await;
        site.zuul.cancel(&id).await;
        failures.push((id, words));
    }
    launcher.stop().await;
    for (id, words) in &failures {
        answers(&site, id, words).await;
    }
    says(&site, &["explain", "--job", "unit"], &failures[0].0).await;
    answers(&site, &site.zuul.submit(&["small"]).await, "may be restarting").await;
    answers(&site, &site.zuul.submit(&["unheard-of"]).await, "no launcher is running").await;
    let (code, _, errors) = site.run(&["explain", "200-9"]).await;
    assert!(code == 1 && errors.contains("there is no request 200-9"), "{errors}");
}

#[tokio::test]
async fn kubelet_and_scheduler_are_quoted_while_a_launch_waits() {
    let site = Site::new().await;
    let body = config("", "max-concurrency: 2", "")
        .replace("scheduler-name: none", "node-selector: {disk: none}")
        .replace("type: pod, image: IMAGE}", "type: pod, image: 'localhost:1/absent'}");
    let _launcher = site.start(&body).await;
    let (unschedulable, pulling) = (site.zuul.submit(&["stuck"]).await, site.zuul.submit(&["pod"]).await);
    answers(&site, &unschedulable, "Unschedulable: 0/1 nodes are available").await;
    answers(&site, &pulling, "localhost:1/absent").await;
    answers(&site, &site.zuul.submit(&["small"]).await, "the provider is at max-concurrency 2").await;
}

#[tokio::test]
async fn each_launchers_backend_is_covered() {
    let (site, _) = site_with(&least_rules()).await;
    impose_quota(&site, &site.name, json!({"pods": "1"})).await;
    let provider = |name: &str, keys: &str| {
        let pools = format!("[{{name: SITE, labels: [{{name: {name}, image: IMAGE}}]}}]");
        format!(
            "labels: [{{name: {name}}}]\nproviders: [{{name: SITE{name}, driver: openshiftpods, pools: {pools}, {keys}}}]"
        )
    };
    let _full = site.start(&provider("full", "")).await;
    let _down = site.start_as("down.yaml", &provider("down", "context: nowhere")).await;
    let _lease = site.zuul.get(&["full"]).await;
    let output = answers(&site, &site.zuul.submit(&["full"]).await, "the pool is backing off until").await;
    assert!(output.contains("exceeded quota: small"), "{output}");
    let output = answers(&site, &site.zuul.submit(&["down"]).await, "the backend is unreachable").await;
    assert!(output.contains("nowhere"), "{output}");
}
