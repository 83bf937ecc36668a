//! The `static` driver, against a real sshd.

mod keys;
mod scanning;

use std::collections::BTreeSet;

use futures::future::join_all;
use serde_json::{Value, json};

use crate::harness::sshd::{Host, Mood, Sshd};
use crate::harness::{Site, eventually, until};

/// An entry of `nodes` with the label `metal`. Its timeout is far above a test's patience, so no test passes
/// by waiting for a silent host to time out.
fn entry(port: u16, changes: Value) -> Value {
    let mut entry = json!({"name": "127.0.0.1", "connection-port": port, "labels": "metal", "timeout": 3600});
    entry.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    entry
}

fn entries(hosts: &[Host]) -> Vec<Value> {
    hosts.iter().map(|host| entry(host.port, json!({}))).collect()
}

fn provider(name: &str, nodes: &[Value]) -> Value {
    json!({"name": name, "driver": "static", "pools": [{"name": "main", "nodes": nodes}]})
}

fn config_of(providers: &[Value]) -> String {
    format!("labels: [{{name: metal}}, {{name: big}}, {{name: switch}}]\nproviders: {}", json!(providers))
}

fn config(nodes: &[Value]) -> String {
    config_of(&[provider("rack", nodes)])
}

fn ports(nodes: &[Value]) -> BTreeSet<u16> {
    nodes.iter().map(|node| serde_json::from_value(node["connection_port"].clone()).unwrap()).collect()
}

/// Waits until the values of `keys` in all records are `expected`, in any order.
async fn wait_for_records(site: &Site, keys: &[&str], expected: Value) {
    let sorted = |rows: Vec<Value>| {
        let mut rows = Vec::from_iter(rows.iter().map(Value::to_string));
        rows.sort();
        rows
    };
    let wanted = sorted(expected.as_array().unwrap().clone());
    until(&format!("records with {keys:?} of {expected}"), async || {
        let row = |(_, node): (String, Value)| keys.iter().map(|key| node[key].clone()).collect();
        sorted(site.zuul.nodes().await.into_iter().map(row).collect()) == wanted
    })
    .await;
}

#[tokio::test]
async fn a_host_has_a_record_for_each_slot_and_a_used_one_comes_back() {
    let (site, sshd) = tokio::join!(Site::new(), Sshd::start(&["ed25519", "ecdsa", "rsa-2048"]));
    let keys = json!({
        "labels": "metal big", "max-parallel-jobs": 2, "host-key": format!("{} root@build", sshd.keys[2]),
        "username": "ci", "python-path": "/usr/bin/python3", "shell-type": "sh",
    });
    let _launcher = site.start(&config(&[entry(sshd.port, keys)])).await;
    wait_for_records(&site, &["state", "slot"], json!([["ready", 0], ["ready", 1]])).await;

    let (first, second) = (site.zuul.get(&["big"]).await, site.zuul.get(&["metal"]).await);
    let expected = json!({
        "type": ["metal", "big"], "launcher": "static driver", "provider": "rack", "pool": "main",
        "external_id": "127.0.0.1", "hostname": "127.0.0.1", "interface_ip": "127.0.0.1",
        "public_ipv4": "127.0.0.1", "connection_type": "ssh", "connection_port": sshd.port, "username": "ci",
        "python_path": "/usr/bin/python3", "shell_type": "sh", "host_keys": [sshd.keys[2]],
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&first.nodes[0][key], value, "{key}");
    }
    assert_ne!(first.nodes[0]["slot"], second.nodes[0]["slot"]);

    let waiting = site.zuul.submit(&["metal"]).await;
    site.zuul.catch_up().await;
    assert_ne!(site.zuul.request(&waiting).await["state"], "fulfilled");
    site.zuul.give_back(&first).await;
    let third = site.zuul.take(&waiting).await;
    assert_eq!(third.nodes[0]["slot"], first.nodes[0]["slot"]);
    assert_ne!(third.ids, first.ids);
}

#[tokio::test]
async fn the_connection_type_and_host_key_checking_decide_what_is_probed() {
    let (site, sshd) = tokio::join!(Site::new(), Sshd::start(&["ed25519"]));
    let (windows, trusted) = (Host::new(Mood::Silent).await, Host::new(Mood::Silent).await);
    let windows_entry = entry(windows.port, json!({"connection-type": "winrm", "labels": "big"}));
    let launcher = site
        .start(&config(&[
            windows_entry,
            entry(sshd.port, json!({"connection-type": "network_cli", "labels": "switch"})),
            entry(trusted.port, json!({"host-key-checking": false, "host-key": sshd.keys})),
        ]))
        .await;
    let lease = site.zuul.get(&["big", "switch", "metal"]).await;
    let given = lease.nodes.iter().map(|node| json!([node["connection_type"], node["host_keys"]]));
    assert_eq!(
        Value::from_iter(given),
        json!([["winrm", []], ["network_cli", sshd.keys], ["ssh", sshd.keys]])
    );
    assert_eq!(trusted.connections(), 0);

    site.zuul.give_back(&lease).await;
    site.zuul.wait_for_spares(3).await;
    drop(windows);
    let waiting = site.zuul.submit(&["big"]).await;
    launcher.wait_for_log("cannot connect: connection refused").await;
    wait_for_records(&site, &["connection_type"], json!([["network_cli"], ["ssh"]])).await;
    assert_ne!(site.zuul.request(&waiting).await["state"], "fulfilled");
}

#[tokio::test]
async fn a_reload_adds_changes_and_removes_hosts_and_spares_their_jobs() {
    let (site, sshd) = tokio::join!(Site::new(), Sshd::start(&["ed25519"]));
    let user = |name: &str, labels: &str, slots: u32, shell: Option<&str>| {
        let keys =
            json!({"username": name, "labels": labels, "max-parallel-jobs": slots, "shell-type": shell});
        entry(sshd.port, keys)
    };
    let before = [user("stays", "metal", 3, Some("csh")), user("leaves", "big", 2, None)];
    let _launcher = site.start(&config(&before)).await;
    let job = site.zuul.get(&["big"]).await;
    site.zuul.wait_for_spares(4).await;

    let mut after =
        provider("rack", &[user("stays", "metal switch", 1, None), user("joins", "big", 1, None)]);
    after["pools"][0]["node-attributes"] = json!({"executor-zone": "east"});
    site.configure(&config_of(&[after]));
    let keys = ["username", "state", "type", "shell_type", "attributes"];
    let stays = json!(["stays", "ready", ["metal", "switch"], null, {"executor-zone": "east"}]);
    let joins = json!(["joins", "ready", ["big"], null, {"executor-zone": "east"}]);
    wait_for_records(&site, &keys, json!([stays, joins, ["leaves", "in-use", ["big"], null, null]])).await;

    site.zuul.give_back(&job).await;
    site.zuul.wait_until_gone(&job.ids[0]).await;
    site.zuul.catch_up().await;
    wait_for_records(&site, &keys, json!([stays, joins])).await;
}

#[tokio::test]
async fn a_rolling_update_books_no_slot_twice() {
    let (site, sshd) = tokio::join!(Site::new(), Sshd::start(&["ed25519"]));
    let config = config(&[entry(sshd.port, json!({"max-parallel-jobs": 3}))]);
    let mut old = site.start(&config).await;
    let long_job = site.zuul.get(&["metal"]).await;

    let jobs = async {
        loop {
            let pair = site.zuul.get(&["metal", "metal"]).await;
            let slots = pair.nodes.iter().chain(&long_job.nodes).map(|node| node["slot"].as_u64().unwrap());
            assert_eq!(BTreeSet::from_iter(slots), BTreeSet::from([0, 1, 2]));
            assert_eq!(site.zuul.nodes().await.len(), 3);
            site.zuul.give_back(&pair).await;
        }
    };
    let update = async {
        let a_job_passes = async || {
            let newest = async || site.zuul.nodes().await.pop().map(|(id, _)| id);
            let before = newest().await;
            until("a slot to be used again", async || newest().await > before).await;
        };
        for _ in 0..2 {
            let new = site.spawn(&["launcher", "-d", "-c", "nodepool.yaml"]);
            new.wait_for_log("Standing by for provider rack").await;
            a_job_passes().await;
            assert_eq!(site.zuul.pools().await.len(), 1);
            std::mem::replace(&mut old, new).stop().await;
            old.wait_for_log("Registered pool").await;
            a_job_passes().await;
            a_job_passes().await;
        }
    };
    tokio::select! {
        () = jobs => {}
        () = update => {}
    }
}

/// Takes a slot for each of `hosts`, with all requests in the queue at once.
async fn expect_jobs_on(site: &Site, hosts: &[&Host]) {
    let leases = join_all(hosts.iter().map(|_| site.zuul.get(&["metal"]))).await;
    let nodes = Vec::from_iter(leases.into_iter().flat_map(|lease| lease.nodes));
    assert_eq!(ports(&nodes), hosts.iter().map(|host| host.port).collect());
}

async fn half_of_the_hosts_are_silent(from_the_start: bool) {
    let (site, sshd) = tokio::join!(Site::new(), Sshd::start(&["ed25519"]));
    let mut hosts = join_all((0..100).map(|_| sshd.host())).await;
    // The silent ones come first in the file, and in any order by port.
    hosts.sort_by_key(|host| host.port);
    let (silent, well) = hosts.split_at(50);
    let set = |mood| silent.iter().for_each(|host| host.set(mood));
    if from_the_start {
        set(Mood::Silent);
    }
    let _launcher = site.start(&config(&entries(&hosts))).await;
    site.zuul.wait_for_spares(if from_the_start { 50 } else { 100 }).await;
    set(Mood::Silent);
    expect_jobs_on(&site, &Vec::from_iter(well)).await;

    set(Mood::Like(sshd.port));
    expect_jobs_on(&site, &Vec::from_iter(silent)).await;
}

#[tokio::test]
async fn hosts_that_are_silent_from_the_start_delay_no_other() {
    half_of_the_hosts_are_silent(true).await;
}

#[tokio::test]
async fn hosts_that_fall_silent_delay_no_other() {
    half_of_the_hosts_are_silent(false).await;
}

#[tokio::test]
async fn a_host_that_fails_is_not_handed_out_and_rejoins_unaided() {
    let (site, sshd) = tokio::join!(Site::new(), Sshd::start(&["ed25519"]));
    let (dying, mute) = (sshd.host().await, Host::new(Mood::Silent).await);
    let nodes = [entry(dying.port, json!({"max-parallel-jobs": 2})), entry(mute.port, json!({"timeout": 1}))];
    let launcher = site.start(&config(&nodes)).await;
    site.zuul.wait_for_spares(2).await;
    launcher.wait_for_log("no answer within 1 s").await;

    dying.set(Mood::HangsUp);
    let waiting = site.zuul.submit(&["metal"]).await;
    let why = launcher.wait_for_log("none of its hosts is usable").await;
    assert!(why.contains(&format!("port {}: the connection was closed", dying.port)), "{why}");
    wait_for_records(&site, &[], json!([])).await;

    dying.set(Mood::Like(sshd.port));
    assert_eq!(ports(&site.zuul.take(&waiting).await.nodes), [dying.port].into());
    site.zuul.wait_for_spares(1).await;
}

#[tokio::test]
async fn a_changed_key_stops_a_host_with_host_key_and_is_accepted_where_the_file_says_so() {
    let (site, old, new) = tokio::join!(Site::new(), Sshd::start(&["ed25519"]), Sshd::start(&["ed25519"]));
    let (pinned, loose) = (old.host().await, old.host().await);
    let launcher = site
        .start(&config_of(&[
            provider("strict", &[entry(pinned.port, json!({"host-key": old.keys[0], "labels": "big"}))]),
            provider("easy", &[entry(loose.port, json!({"accept-changed-host-key": true}))]),
        ]))
        .await;
    site.zuul.wait_for_spares(2).await;
    pinned.set(Mood::Like(new.port));
    loose.set(Mood::Like(new.port));

    let waiting = site.zuul.submit(&["big"]).await;
    wait_for_records(&site, &["provider"], json!([["easy"]])).await;
    for _ in 0..2 {
        let lease = site.zuul.get(&["metal"]).await;
        assert_eq!(lease.nodes[0]["host_keys"], json!(new.keys));
        site.zuul.give_back(&lease).await;
    }
    let tries = pinned.connections();
    until("another try", async || pinned.connections() > tries).await;
    pinned.set(Mood::Like(old.port));
    assert_eq!(site.zuul.take(&waiting).await.nodes[0]["host_keys"], json!(old.keys));

    for (text, provider, host) in [("does not match", "strict", &pinned), ("has changed", "easy", &loose)] {
        let about_the_host = |line: &String| line.contains(" WARNING ") && !line.contains("Label big");
        let lines = eventually(text, async || {
            let lines = Vec::from_iter(launcher.lines_with(text).into_iter().filter(about_the_host));
            Some(lines).filter(|lines| !lines.is_empty())
        });
        let lines = lines.await;
        assert_eq!(lines.len(), 1, "{lines:#?}");
        assert!(
            lines[0].contains(provider) && lines[0].contains(&format!("port {}", host.port)),
            "{lines:#?}"
        );
    }
}

#[tokio::test]
async fn a_request_whose_records_exceed_one_write_fails_with_that_reason() {
    let site = Site::new().await;
    // Nothing is sent to a host whose key is not checked.
    let hosts = Vec::from_iter((1..=20).map(|port| entry(port, json!({"host-key-checking": false}))));
    let mut rack = provider("rack", &hosts);
    rack["pools"][0]["node-attributes"] = json!({"padding": "x".repeat(60_000)});
    let _launcher = site.start(&config_of(&[rack])).await;
    let id = site.zuul.submit_with("200", &["metal"; 20], json!({})).await;
    let why = "the records of its nodes are too large for one write to ZooKeeper";
    assert_eq!(site.zuul.reasons_for_failing(&id).await, [why]);
    site.zuul.get(&["metal"; 2]).await;
}

#[tokio::test]
async fn an_undeclared_label_is_reported_with_its_host() {
    let site = Site::new().await;
    site.configure(&config(&[entry(22, json!({"labels": "mettle"}))]));
    let (code, output, errors) = site.run(&["config-validate", "--strict"]).await;
    let expected = "the label mettle of host 127.0.0.1 is not in the top-level labels";
    assert!(code == 1 && (output.clone() + &errors).contains(expected), "{output}{errors}");
}
