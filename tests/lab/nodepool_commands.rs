//! What Nodepool's commands and routes do here beyond Nodepool. `tox-compat` compares the rest with Nodepool's.

use serde_json::{Value, json};
use zookeeper_client::CreateMode::Persistent;

use crate::harness::cloud::{Project, id};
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
async fn delete_and_hold_refuse_the_node_of_a_fulfilled_request() {
    let site = Site::new().await;
    let launcher = site.start(&config("", "", "")).await;
    let request = site.zuul.submit(&["small"]).await;
    let node = site.zuul.wait_for(&request, "fulfilled").await["nodes"][0].as_str().unwrap().to_owned();
    launcher.stop().await;
    let before = site.zuul.node(&node).await;
    for command in [&["delete", &node][..], &["delete", "--now", &node], &["hold", &node]] {
        let (code, _, errors) = site.run(command).await;
        assert!(code == 1 && errors.contains(&format!("the fulfilled request {request}")), "{errors}");
    }
    assert_eq!((site.zuul.node(&node).await, site.cluster.namespaces().await.len()), (before, 1));

    site.zuul.cancel(&request).await;
    assert_eq!(site.run(&["hold", &node]).await.0, 0);
    assert_eq!(site.zuul.node(&node).await.unwrap()["state"], "hold");
}

#[tokio::test]
async fn a_node_whose_request_is_fulfilled_while_delete_waits_for_its_lock_is_refused() {
    let site = Site::new().await;
    site.configure("providers: []");
    let request = site.zuul.submit_with("200", &["a"], json!({"state": "pending"})).await;
    store_node(&site, "1", json!({"state": "ready", "provider": "p", "allocated_to": request})).await;
    let lock = site.zuul.lock("/nodepool/nodes/1/lock").await;
    let mut delete = site.spawn(&["-c", "nodepool.yaml", "delete", "1"]);
    delete.wait_for_log("Waiting for the lock").await;
    // As Nodepool does it: the node's record is not written.
    site.zuul
        .patch(&format!("/nodepool/requests/{request}"), json!({"state": "fulfilled", "nodes": ["1"]}))
        .await;
    site.zuul.delete(&lock).await;
    assert_eq!((delete.exit_code().await, delete.lines_with("the fulfilled request").len()), (Some(1), 1));
    assert_eq!(site.zuul.node("1").await.unwrap()["state"], "ready");
}

#[tokio::test]
async fn erase_spares_the_nodes_of_jobs_and_so_does_the_next_sweep() {
    let site = Site::new().await;
    let launcher = site.start(&config("", "", "")).await;
    let get = async || site.zuul.get(&["small"]).await;
    let (running, held, done) = (get().await, get().await, get().await);
    site.zuul.give_back_as(&held, json!({"state": "hold"})).await;
    let starting = site.zuul.submit(&["small"]).await;
    site.zuul.wait_for(&starting, "fulfilled").await;
    launcher.stop().await;
    site.zuul.give_back(&done).await;
    let mut namespaces = site.cluster.namespaces().await;

    let (code, _, errors) = site.run(&["erase", "--force", &site.name]).await;
    let reasons = ["0000000000 is locked", "0000000001 is held", "0000000003 belongs to", "3 of 4 nodes"];
    assert!(code == 1 && reasons.iter().all(|reason| errors.contains(reason)), "{errors}");
    assert_eq!(site.zuul.node(&done.ids[0]).await, None);

    let launcher = site.start(&config("", "", "")).await;
    launcher.wait_for_log(&format!("Deleted {}, a leak", namespaces.remove(2))).await;
    assert_eq!(site.cluster.namespaces().await, namespaces);
    site.zuul.take(&starting).await;
    site.zuul.give_back(&running).await;
}

#[tokio::test]
async fn an_upload_to_openstack_that_is_under_way_is_no_alien() {
    let mut site = Site::new().await;
    let project = Project::new(&mut site).await;
    site.configure("providers: [{name: east, cloud: lab, pools: []}, {name: twin, cloud: lab, pools: []}]");
    for (number, state) in ["ready", "uploading", "failed"].into_iter().enumerate() {
        let upload = format!("{number:010}");
        let image = json!({"name": state, "nodepool_build_id": "b1", "nodepool_upload_id": upload});
        let image = project.member.call("glance", "POST", "/images", Some(image)).await.unwrap();
        let external_id = (state == "ready").then(|| id(&image));
        let record = json!({"state": state, "state_time": now(), "external_id": external_id}).to_string();
        let path = format!("/nodepool/images/a/builds/b1/providers/east/images/{upload}");
        site.zuul.create(&path, record.as_bytes(), Persistent).await;
    }
    let aliens = listed(&site, &["alien-image-list"]).await;
    let found = aliens.as_array().unwrap().iter().map(|row| json!([row["provider"], row["name"]]));
    assert_eq!(Value::from_iter(found), json!([["east", "failed"], ["twin", "failed"]]));
}

#[tokio::test]
async fn no_route_tells_of_jobs_without_details() {
    let site = Site::new().await;
    let launcher = site.start(&config("", "", "")).await;
    let job = json!({"requestor_data": {"job_name": "planted", "pipeline_name": "planted"}});
    let mut routes = Vec::from(
        [
            "/node-list",
            "/node-list?node_id=0000000000",
            "/node-list?fields=hold_job,comment",
            "/request-list",
        ]
        .map(str::to_owned),
    );
    routes.extend(["/status.json", "/metrics", "/health"].map(str::to_owned));
    let held = site.zuul.get(&["small"]).await;
    let hold = json!({"state": "hold", "hold_job": "planted", "comment": "planted", "user_data": {"project": "planted"}});
    site.zuul.give_back_as(&held, hold).await;
    for (label, state) in [("stuck", "pending"), ("unknown", "failed")] {
        let request = site.zuul.submit_with("200", &[label], job.clone()).await;
        site.zuul.wait_for(&request, state).await;
        routes.push(format!("/explain.json?id={request}"));
    }
    const JSON: &str = "Accept: application/json\r\n";
    for route in &routes {
        for accept in ["", JSON] {
            let page = launcher.get_with(route, accept).await;
            assert!(page.status == 200 && !page.body.contains("planted"), "{route}: {}", page.body);
        }
    }
    let shown = async || {
        let rows: Value = serde_json::from_str(&launcher.get_with("/node-list", JSON).await.body).unwrap();
        json!(["state", "hold_job", "comment"].map(|key| rows[0].get(key).unwrap()))
    };
    assert_eq!(shown().await, json!(["hold", null, null]));
    assert_eq!(listed(&site, &["list", "--detail"]).await[0]["hold_job"], "planted");
    site.configure(&config("webapp: {details: true}", "", ""));
    until("the details", async || shown().await == json!(["hold", "planted", "planted"])).await;
}

#[tokio::test]
async fn a_bad_backup_changes_nothing() {
    let site = Site::new().await;
    site.zuul.create("/nodepool", b"", Persistent).await;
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
    site.zuul.create("/nodepool", b"", Persistent).await;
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
