//! The history, as `explain` and `usage` show it.

mod fates;
mod sampling;

use serde_json::{Value, json};

use crate::changes::json_of;
use crate::harness::{Site, eventually};
use crate::scheduling::config;

/// Waits until the node's story has a fate.
pub async fn story_of(site: &Site, node: &str) -> Value {
    let told =
        async || Some(json_of(site, &["explain", "--node", node]).await).filter(|it| it["fate"].is_string());
    // Between a record's end and its row's arrival, neither source may have the node.
    crate::harness::until("the node's row", async || site.run(&["explain", "--node", node]).await.0 == 0)
        .await;
    eventually(&format!("the fate of node {node}"), told).await
}

#[tokio::test]
async fn all_up_to_sigterm_is_told_with_no_launcher_and_no_zookeeper() {
    let site = Site::new().await;
    let tenants = "tenant-resource-limits: [{tenant-name: lab, max-servers: 1}]";
    let launcher = site.start(&config(tenants, "", "")).await;
    let first = site.zuul.get(&["big"]).await;
    let job = json!({"event_id": "5be1c0de", "requestor_data": {"job_name": "=cmd()"}});
    let waiting = site.zuul.submit_with("200", &["small"], job.clone()).await;
    launcher.wait_for_log("The request waits").await;
    site.zuul.give_back(&first).await;
    let second = site.zuul.take(&waiting).await;
    let line = launcher.wait_for_log(&format!("Node {} is in use", second.ids[0])).await;
    assert!(line.ends_with("for job =cmd(), project example.org/web, tenant lab"), "{line}");
    assert!(line.contains(&format!("[e: 5be1c0de] [node_request: {waiting}]")), "{line}");
    let failed = site.zuul.submit_with("200", &["typo"], job).await;
    launcher.wait_for_log("The request has failed, for job =cmd(), tenant lab").await;
    launcher.stop().await;
    site.zuul.cancel(&failed).await;

    let found = json_of(&site, &["explain", "--event", "5BE1", "--since", "1h"]).await;
    let outline = |it: &Value| json!([it["request"], it["state"], it["wait_kind"]]);
    assert_eq!(
        Value::from_iter(found.as_array().unwrap().iter().map(outline)),
        json!([[failed, "failed", null], [waiting, "fulfilled", "tenant-limit"]])
    );
    assert_eq!(site.run(&["explain", "--event", "5be1", "--since", "2999-01-01"]).await.0, 1);

    // The same tree, by one of its servers, with a certificate that is gone.
    let file = std::fs::read_to_string(site.path("nodepool.yaml")).unwrap();
    site.write("nodepool.yaml", &file.replace(&crate::harness::lab("ZK_CERT"), "/gone"));
    let story = json_of(&site, &["explain", "--node", first.ids[0].trim_start_matches("000")]).await;
    assert_eq!(
        json!([story["fate"], story["job"], story["project"]]),
        json!(["used", "unit", "example.org/web"])
    );
    let (status, text, errors) = site.run(&["explain", &waiting]).await;
    assert!(
        status == 0 && text.contains("tenant lab is full") && errors.contains("history alone"),
        "{text}{errors}"
    );

    let report = json_of(&site, &["usage", "--by", "label"]).await;
    let big = report["rows"].as_array().unwrap().iter().find(|row| row["label"] == "big").unwrap();
    let hours = |key: &str| big[key].as_f64().unwrap();
    assert!(hours("node_hours") >= 1.0 / 3600.0 && hours("core_hours") == 4.0 * hours("node_hours"), "{big}");
    assert_eq!(report["gaps"][0]["from"], report["since"]);
    let csv = site.run(&["usage", "--by", "job,tenant", "--csv"]).await.1;
    assert!(csv.starts_with("job,tenant,nodes,node_hours,") && csv.contains("\n'=cmd(),lab,1,"), "{csv}");

    let stored = std::fs::read(site.path("state/slipway/history.sqlite3")).unwrap();
    let token = second.nodes[0]["connection_port"]["token"].as_str().unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains(&token[token.len() - 40..]));
}

#[tokio::test]
async fn a_locked_or_unwritable_file_delays_no_launch_and_loses_no_row() {
    let site = Site::new().await;
    let (obstacle, path) = (site.write("volume", ""), site.path("volume/history"));
    let launcher = site.start(&config(&format!("history: {{path: {}}}", path.display()), "", "")).await;
    launcher.wait_for_log("Cannot write the history").await;
    let first = site.zuul.get(&["small"]).await;
    assert!(launcher.get("/metrics").await.body.contains("slipway_history_up 0"));
    std::fs::remove_file(obstacle).unwrap();
    launcher.wait_for_log("The history is being written again").await;

    let admin = rusqlite::Connection::open(&path).unwrap();
    admin.busy_timeout(crate::harness::TIMEOUT).unwrap();
    admin.execute_batch("BEGIN IMMEDIATE").unwrap();
    let second = site.zuul.get(&["small"]).await;
    for lease in [&first, &second] {
        site.zuul.give_back(lease).await;
        site.zuul.wait_until_gone(&lease.ids[0]).await;
    }
    drop(admin);
    for lease in [&first, &second] {
        assert_eq!(story_of(&site, &lease.ids[0]).await["job"], "unit");
    }
}
