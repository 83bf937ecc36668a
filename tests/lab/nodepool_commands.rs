//! What Nodepool's commands and routes do here beyond Nodepool. `tox-compat` compares the rest with Nodepool's.

use serde_json::{Value, json};
use zookeeper_client::CreateMode::Persistent;

use crate::harness::{Site, now, until};
use crate::scheduling::config;
use crate::sessions::site_behind_relay;

async fn listed(site: &Site, arguments: &[&str]) -> Value {
    let (code, output, errors) = site.run(&[arguments, &["--json"]].concat()).await;
    assert_eq!(code, 0, "{errors}");
    serde_json::from_str(&output).unwrap()
}

async fn store_node(site: &Site, id: &str, mut record: Value) {
    record["state_time"] = now().into();
    site.zuul.create(&format!("/nodepool/nodes/{id}"), record.to_string().as_bytes(), Persistent).await;
}

#[tokio::test]
async fn list_filters_and_info_speaks_json() {
    let site = Site::new().await;
    site.configure("providers: []");
    store_node(&site, "1", json!({"state": "ready", "provider": "p", "pool": "x", "type": ["a", "b"]})).await;
    store_node(&site, "2", json!({"state": "in-use", "provider": "p", "type": ["b"], "tenant_name": "t"}))
        .await;
    store_node(&site, "3", json!({"state": "hold", "provider": "q", "external_id": "s3"})).await;
    for (filters, expected) in [
        ("--provider p", "12"),
        ("--pool x", "1"),
        ("--label b --state in-use,hold", "2"),
        ("--state ready --state hold", "13"),
        ("--tenant t", "2"),
        ("--label c", ""),
    ] {
        let rows = listed(&site, &Vec::from_iter(["list"].into_iter().chain(filters.split(' ')))).await;
        let ids = String::from_iter(rows.as_array().unwrap().iter().map(|row| row["id"].as_str().unwrap()));
        assert_eq!(ids, expected, "{filters}");
    }
    let (code, _, errors) = site.run(&["list", "--state", "busy"]).await;
    assert!(code == 2 && errors.contains("in-use"), "{errors}");
    let expected = json!({"images": [], "nodes": [{"id": "3", "server_id": "s3"}]});
    assert_eq!(listed(&site, &["info", "q"]).await, expected);
}

#[tokio::test]
async fn delete_now_removes_the_resource_without_a_launcher() {
    let site = Site::new().await;
    let launcher = site.start(&config("", "", "")).await;
    let lease = site.zuul.get(&["small"]).await;
    launcher.stop().await;
    site.zuul.give_back(&lease).await;
    assert_eq!(site.cluster.namespaces().await.len(), 1);
    let (code, _, errors) = site.run(&["delete", "--now", &lease.ids[0]]).await;
    assert_eq!((code, site.zuul.nodes().await), (0, vec![]), "{errors}");
    until("the namespace to go", async || site.cluster.namespaces().await.is_empty()).await;
}

#[tokio::test]
async fn a_bad_backup_changes_nothing() {
    let site = Site::new().await;
    site.configure("providers: []");
    for (path, complaint) in [
        ("/zuul/keys", "is no path below /nodepool/images"),
        ("/nodepool/images/z/../../nodes", "is no path below /nodepool/images"),
        ("/nodepool/images/z/builds/b/providers/p/images/4000000000", "a number up to 1000000"),
    ] {
        site.write("backup.json", &json!({"/nodepool/images/a/pause": "", path: ""}).to_string());
        let (code, _, errors) = site.run(&["import-image-data", "backup.json"]).await;
        assert!(code == 1 && errors.contains("backup.json") && errors.contains(complaint), "{errors}");
    }
    assert_eq!(listed(&site, &["image-status"]).await, json!([]));

    site.write("backup.json", &"an older and longer backup ".repeat(9));
    assert_eq!(site.run(&["export-image-data", "backup.json"]).await.0, 0);
    assert_eq!(std::fs::read_to_string(site.path("backup.json")).unwrap(), "{}");
}

#[tokio::test]
async fn a_zookeeper_that_never_answers_is_named_whatever_the_session_timeout() {
    let mut site = Site::new().await;
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    site.zookeeper_port = silent.local_addr().unwrap().port();
    site.configure("zookeeper-timeout: 600");
    let (code, output, errors) = site.run(&["hold", "1"]).await;
    assert_eq!((code, &*output), (1, ""));
    assert!(errors.contains(&format!(":{}: no answer within 3.6s", site.zookeeper_port)), "{errors}");
}

#[tokio::test]
async fn a_zookeeper_that_misses_one_connection_is_tried_again() {
    let (site, relay) = site_behind_relay().await;
    site.configure("");
    relay.ignore_the_next();
    let (code, _, errors) = site.run(&["list"]).await;
    assert_eq!((code, &*errors), (0, ""));
}

#[tokio::test]
async fn routes_follow_the_builders_records_and_refuse_while_zookeeper_is_lost() {
    let (site, relay) = site_behind_relay().await;
    let launcher = site.start(&config("", "", "")).await;
    let shows = async |word: &str| {
        until(word, async || launcher.get("/image-status").await.body.contains(word)).await;
    };
    site.zuul.create("/nodepool/images/a/request-build", b"", Persistent).await;
    shows("pending").await;
    let lock = site.zuul.lock("/nodepool/images/a/builds/lock").await;
    site.zuul.create("/nodepool/images/a/builds/b1", b"", Persistent).await;
    shows("building").await;
    site.zuul.delete(&lock).await;
    shows("pending").await;

    assert_eq!(launcher.get_with("/node-list", "Accept: image/png\r\n").await.status, 406);
    relay.cut();
    until("a refusal", async || launcher.get("/node-list").await.status == 503).await;
}

#[tokio::test]
async fn no_command_route_metric_or_log_line_has_a_token() {
    let site = Site::new().await;
    let launcher = site.start(&config("webapp: {details: true}", "", "")).await;
    let lease = site.zuul.get(&["small"]).await;
    let real = lease.nodes[0]["connection_port"]["token"].as_str().unwrap();
    let port = json!({"token": "planted"});
    for (id, key, value) in
        [("a", "connection_port", &port), ("b", "ssh_port", &port), ("c", "connection_port", &port["token"])]
    {
        store_node(&site, id, json!({"state": "ready", "provider": "p", key: value})).await;
    }
    store_node(&site, "d", json!({"state": "malformed", "connection_port": port})).await;
    launcher.wait_for_log("malformed record").await;

    let mut seen = String::new();
    let info = format!("info {}", site.name);
    for command in
        ["list --detail", "list --detail --json", "request-list", &info, "info p", "hold a", "delete b"]
    {
        let (code, output, errors) = site.run(&Vec::from_iter(command.split(' '))).await;
        assert_eq!(code, 0, "{errors}");
        seen += &(output + &errors);
    }
    for route in ["/node-list", "/node-list?fields=connection_port", "/request-list", "/metrics", "/health"] {
        for accept in ["", "Accept: application/json\r\n"] {
            let page = launcher.get_with(route, accept).await;
            assert_eq!(page.status, 200, "{route}");
            seen += &page.body;
        }
    }
    seen += &launcher.log();
    assert!(seen.contains("redacted") && !seen.contains("planted") && !seen.contains(real));
}
