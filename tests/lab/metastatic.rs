//! The `metastatic` driver, on static hosts and on pods. Its timers are in `simulation/src/timers/backing/`.

use serde_json::{Value, json};
use zookeeper_client::CreateMode;

use crate::harness::sshd::{Mood, Sshd};
use crate::harness::{Site, eventually, until};

const LABELS: &str = "labels: [{name: slot}, {name: host}]";

fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

fn meta(changes: Value) -> Value {
    let label = with(json!({"name": "slot", "backing-label": "host", "max-parallel-jobs": 2}), changes);
    let pool = json!({"name": "main", "node-attributes": {"kind": "slot"}, "labels": [label]});
    json!({"name": "meta", "driver": "metastatic", "boot-timeout": 2, "pools": [pool]})
}

/// Hosts that their own driver never looks at.
fn rack(ports: &[u16]) -> Value {
    let host = |port| json!({"name": "127.0.0.1", "connection-port": port, "labels": "host", "host-key-checking": false});
    let nodes = Vec::from_iter(ports.iter().map(host));
    let pool = json!({"name": "main", "node-attributes": {"kind": "host", "rack": 7}, "nodes": nodes});
    json!({"name": "rack", "driver": "static", "pools": [pool]})
}

fn pods(servers: u32) -> Value {
    let label = json!({"name": "host", "type": "pod", "image": "IMAGE"});
    json!({"name": "SITE", "driver": "kubernetes", "pools": [{"name": "SITE", "max-servers": servers, "labels": [label]}]})
}

fn config(providers: &[Value]) -> String {
    format!("{LABELS}\nproviders: {}", json!(providers))
}

fn backing_of(slot: &Value) -> &str {
    slot["driver_data"]["backing_node"].as_str().unwrap()
}

async fn lease(site: &Site, backing: &str) -> Value {
    serde_json::from_str(site.zuul.node(backing).await.unwrap()["user_data"].as_str().unwrap()).unwrap()
}

#[tokio::test]
async fn slots_on_another_launchers_host_outlast_their_launcher_and_the_host_is_given_back() {
    let (site, sshd) = tokio::join!(Site::new(), Sshd::start(&["ed25519"]));
    let _rack = site.start_as("rack.yaml", &config(&[rack(&[sshd.port])])).await;
    let file = config(&[meta(json!({"host-key-checking": true, "grace-time": 0}))]);
    let launcher = site.start(&file).await;
    let first = site.zuul.get(&["slot"]).await;
    let (slot, backing) = (&first.nodes[0], backing_of(&first.nodes[0]));
    let expected = json!({
        "provider": "meta", "external_id": first.ids[0], "slot": 0, "interface_ip": "127.0.0.1", "username": "zuul",
        "connection_port": sshd.port, "host_keys": sshd.keys, "attributes": {"kind": "slot", "rack": 7},
    });
    assert_eq!(with(slot.clone(), expected), *slot);

    launcher.stop().await;
    let lock = format!("/nodepool/nodes/{backing}/lock");
    let (identity, stat) =
        site.zuul.raw(&format!("{lock}/{}", site.zuul.children(&lock).await[0])).await.unwrap();
    assert_eq!((&*identity, stat.ephemeral_owner), (&b"NodePool:metastatic:meta"[..], 0));

    let _launcher = site.start(&file).await;
    let second = site.zuul.get(&["slot"]).await;
    assert_eq!((backing_of(&second.nodes[0]), &second.nodes[0]["slot"]), (backing, &json!(1)));
    site.zuul.give_back(&first).await;
    site.zuul.give_back(&second).await;
    site.zuul.wait_until_gone(backing).await;
    assert_eq!(site.zuul.children("/nodepool/requests").await, [""; 0]);
}

#[tokio::test]
async fn a_host_that_fails_its_scan_gets_no_more_jobs() {
    let (site, sshd) = tokio::join!(Site::new(), Sshd::start(&["ed25519"]));
    let hosts = [sshd.host().await, sshd.host().await];
    let _launcher = site
        .start(&config(&[
            meta(json!({"host-key-checking": true})),
            rack(&hosts.each_ref().map(|it| it.port)),
        ]))
        .await;
    let first = site.zuul.get(&["slot"]).await;
    hosts.iter().find(|it| first.nodes[0]["connection_port"] == it.port).unwrap().set(Mood::Silent);
    let second = site.zuul.get(&["slot"]).await;
    assert_ne!(second.nodes[0]["connection_port"], first.nodes[0]["connection_port"]);
    assert_eq!(lease(&site, backing_of(&first.nodes[0])).await["failed"], true);
}

#[tokio::test]
async fn a_pod_that_has_been_deleted_gets_no_more_jobs_and_a_slot_shows_no_token() {
    let site = Site::new().await;
    let _launcher = site.start(&config(&[meta(json!({})), pods(9)])).await;
    let first = site.zuul.get(&["slot"]).await;
    let connection = &first.nodes[0]["connection_port"];
    let (_, listing, _) = site.run(&["list", "--detail", "--json"]).await;
    assert!(listing.contains(&first.ids[0]) && !listing.contains(connection["token"].as_str().unwrap()));
    let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(
        site.cluster.client.clone(),
        connection["namespace"].as_str().unwrap(),
    );
    pods.delete("host", &Default::default()).await.unwrap();
    let second = site.zuul.get(&["slot"]).await;
    assert_ne!(backing_of(&second.nodes[0]), backing_of(&first.nodes[0]));
    until("the slot's story to tell of it", async || {
        let (_, story, _) = site.run(&["explain", "--node", &first.ids[0]]).await;
        story.contains("deleted under its job")
    })
    .await;
}

#[tokio::test]
async fn a_drain_of_the_backing_pool_goes_by_the_slots_and_plan_follows_the_backing_label() {
    let site = Site::new().await;
    let _launcher = site.start(&config(&[meta(json!({})), pods(1)])).await;
    let job = site.zuul.get(&["slot"]).await;
    site.write("new.yaml", &config(&[meta(json!({"backing-label": "hots"})), pods(1)]));
    let (status, report, _) = site.run(&["plan", "new.yaml", "--json"]).await;
    assert_eq!(
        (status, &serde_json::from_str::<Value>(&report).unwrap()["lost_labels"]),
        (3, &json!(["slot"]))
    );

    site.zuul.give_back_as(&job, json!({"state": "hold"})).await;
    let (status, report, _) = site.run(&["drain", &site.name, "--reason", "test", "--wait", "--json"]).await;
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!((status, &report["busy"], &report["held"]), (0, &json!([]), &json!(job.ids)));
}

#[tokio::test]
async fn explain_follows_a_slot_to_its_backing_request_and_delete_retires_a_backing_node() {
    let site = Site::new().await;
    let _launcher =
        site.start(&config(&[meta(json!({"max-parallel-jobs": 1, "grace-time": 3600})), pods(1)])).await;
    let first = site.zuul.get(&["slot"]).await;
    let (backing, waiting) = (backing_of(&first.nodes[0]), site.zuul.submit(&["slot"]).await);
    let told = eventually("the backing request's reason", async || {
        let told: Value = serde_json::from_str(&site.run(&["explain", "--json", &waiting]).await.1).ok()?;
        (told["backing"]["kind"] == "pool-limit").then_some(told)
    })
    .await;
    assert_eq!(
        (&told["kind"], &told["backing"]["pools"][0]["holders"][0]["id"]),
        (&json!("backing-node"), &json!(backing))
    );
    let (_, text, _) = site.run(&["explain", &waiting]).await;
    assert!(
        text.contains("waits for a backing node, from request 100-") && text.contains("is full"),
        "{text}"
    );

    let (code, _, error) = site.run(&["hold", backing]).await;
    assert!(code == 1 && error.contains("is a backing node"), "{error}");
    assert_eq!(site.run(&["delete", backing]).await.0, 0);
    site.zuul.catch_up().await;
    assert_eq!(site.zuul.node(backing).await.unwrap()["state"], "in-use");
    site.zuul.give_back(&first).await;
    assert_ne!(backing_of(&site.zuul.take(&waiting).await.nodes[0]), backing);
}

#[tokio::test]
async fn a_second_launcher_stands_by_and_takes_the_slots_over() {
    let site = Site::new().await;
    let file = config(&[meta(json!({})), pods(9)]);
    let owner = site.start(&file).await;
    let first = site.zuul.get(&["slot"]).await;
    let standby = site.start_as("standby.yaml", &file).await;
    standby.wait_for_log("Standing by for provider meta").await;
    owner.stop().await;
    assert_eq!(backing_of(&site.zuul.get(&["slot"]).await.nodes[0]), backing_of(&first.nodes[0]));
}

#[tokio::test]
async fn a_lease_that_makes_no_sense_costs_only_its_node() {
    let site = Site::new().await;
    let owner = "NodePool:metastatic:meta";
    for lease in [
        json!({"owner": owner}),
        json!({"owner": owner, "label": "slot", "slots": -1}),
        json!({"owner": owner, "label": "slot", "slots": 0, "launched": 1e300}),
    ] {
        let node = json!({"state": "in-use", "state_time": 1, "provider": "gone", "type": ["host"], "user_data": lease.to_string()});
        let path = site
            .zuul
            .create("/nodepool/nodes/", node.to_string().as_bytes(), CreateMode::PersistentSequential)
            .await;
        site.zuul
            .create(&format!("{path}/lock/0__lock__"), owner.as_bytes(), CreateMode::PersistentSequential)
            .await;
    }
    let _launcher = site.start(&config(&[meta(json!({"max-age": 3600})), pods(9)])).await;
    let job = site.zuul.get(&["slot"]).await;
    assert_eq!(site.zuul.node(backing_of(&job.nodes[0])).await.unwrap()["provider"], site.name);
    until("its request to go", async || site.zuul.children("/nodepool/requests").await.is_empty()).await;
}

#[tokio::test]
async fn mistakes_in_the_file_are_named() {
    let site = Site::new().await;
    let mut inner = meta(json!({"name": "host", "backing-label": "slot"}));
    inner["name"] = json!("inner");
    let mut two_labels = meta(json!({}));
    two_labels["pools"][0]["labels"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "host", "backing-label": "host"}));
    for (providers, words) in [
        (vec![meta(json!({"backing-label": "slot"}))], "slot leads back to slot"),
        (vec![meta(json!({})), inner], "host leads back to slot"),
        (
            vec![meta(json!({"backing-label": "hots"}))],
            "hots is not in the top-level labels; did you mean host?",
        ),
        (vec![meta(json!({"max-parallel-jobs": 0}))], "expected a number from 1 to 10000"),
        (vec![meta(json!({"max-age": 5, "min-retention-time": 6}))], "is below min-retention-time"),
        (vec![two_labels], "slot has the same backing-label"),
    ] {
        site.configure(&config(&providers));
        let (code, out, error) = site.run(&["config-validate", "--strict"]).await;
        assert!(code == 1 && format!("{out}{error}").contains(words), "{words}: {out}{error}");
    }
    site.configure(&config(&[meta(json!({}))]));
    let (code, out, _) = site.run(&["doctor"]).await;
    assert!(
        code == 1
            && out.contains("no pool of this file or of a running launcher offers its backing-label host"),
        "{out}"
    );
}
