//! TLS, locks, lost connections and restarts.

mod host_names;

use std::process::Stdio;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::harness::{Relay, Site, lab, until};
use crate::scheduling::{config, provider, wait_for_building};

#[tokio::test]
async fn without_tls_the_launcher_exits_and_says_why() {
    let site = Site::new().await;
    site.write("nodepool.yaml", site.zookeeper_settings().lines().next().unwrap());
    let (code, _, errors) = site.run(&["launcher", "-f"]).await;
    assert_eq!(code, 1);
    assert!(errors.contains("nodepool.yaml: zookeeper-tls is not set"), "{errors}");
}

#[tokio::test]
async fn a_failed_handshake_is_reported_with_its_cause() {
    let site = Site::new().await;
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=other -keyout other.key -out other.pem";
    let made = Command::new("openssl").args(make.split(' ')).current_dir(site.path("")).output().await;
    assert!(made.unwrap().status.success());
    let good = site.zookeeper_settings();
    for (settings, cause) in [
        (
            good.replace(&lab("ZK_CA"), "other.pem"),
            "the server's certificate fails the check against zookeeper-tls.ca",
        ),
        (
            good.replace(&lab("ZK_CERT"), "other.pem").replace(&lab("ZK_KEY"), "other.key"),
            "not trust zookeeper-tls.cert",
        ),
        (good.replace("{ca:", "{verify-hostname: true, ca:"), "does not name this host"),
        (good.replace(&lab("ZK_KEY"), "other.key"), "is no certificate for the key in zookeeper-tls.key"),
        (good.replace(&lab("ZK_CA"), "missing.pem"), "zookeeper-tls.ca (missing.pem): No such file"),
    ] {
        site.write("nodepool.yaml", &settings);
        site.spawn(&["launcher", "-f", "--no-webapp", "-c", "nodepool.yaml"]).wait_for_log(cause).await;
        let (code, _, errors) = site.run(&["list"]).await;
        assert!(code == 1 && errors.contains(cause), "{errors}");
    }
}

#[tokio::test]
async fn a_v1_client_certificate_is_sent() {
    let (site, ca) = (Site::new().await, lab("ZK_CA"));
    let openssl = async |arguments: &str| {
        Command::new("openssl")
            .args(arguments.split(' '))
            .current_dir(site.path(""))
            .output()
            .await
            .unwrap()
            .status
            .success()
    };
    assert!(openssl("req -new -newkey rsa:2048 -nodes -subj /CN=old -keyout old.key -out old.csr").await);
    let sign = format!("x509 -req -in old.csr -CA {ca} -CAkey {} -out old.pem", ca.replace(".pem", ".key"));
    // From 3.2 on, OpenSSL needs to be told.
    assert!(openssl(&format!("{sign} -x509v1")).await || openssl(&sign).await);
    site.write(
        "nodepool.yaml",
        &site.zookeeper_settings().replace(&lab("ZK_CERT"), "old.pem").replace(&lab("ZK_KEY"), "old.key"),
    );
    site.spawn(&["launcher", "-f", "--no-webapp", "-c", "nodepool.yaml"])
        .wait_for_log("Connected to ZooKeeper")
        .await;
}

#[tokio::test]
async fn only_the_daemon_creates_the_chroot() {
    let site = Site::new().await;
    site.configure(&config("", "", ""));
    site.write("backup.json", "{}");
    let commands = "list, request-list, delete 1, hold 1, erase p --force, image-unpause a, explain, quota, leaks, \
                    import-image-data backup.json, request small, resource delete 1";
    for command in commands.split(", ") {
        let (code, output, errors) = site.run(&Vec::from_iter(command.split(' '))).await;
        let named = errors.contains(&format!("the chroot /{} does not exist", site.name));
        assert!(code == 1 && output.is_empty() && named, "{command}: {output}{errors}");
    }
    assert!(site.zuul.raw("/").await.is_none());

    let first = site.start(&config("", "", "")).await;
    assert_eq!(first.lines_with(&format!("Created the chroot /{}", site.name)).len(), 1);
    assert_eq!(site.run(&["list"]).await.0, 0);
    assert_eq!(site.start(&config("", "", "")).await.lines_with("Created the chroot"), [""; 0]);
}

/// kazoo's own lock. It prints whether a try-lock worked, and holds the lock until a line comes in.
async fn kazoo_try_lock(site: &Site, dir: &str) -> (bool, Child) {
    let script = "
import os, sys
from kazoo.client import KazooClient
e = os.environ
client = KazooClient(f\"{e['ZK_HOST']}:{e['ZK_PORT']}/{sys.argv[1]}\", timeout=40, use_ssl=True, verify_certs=False,
                     ca=e['ZK_CA'], certfile=e['ZK_CERT'], keyfile=e['ZK_KEY'])
client.start(60)
print(client.Lock(sys.argv[2]).acquire(blocking=False), flush=True)
input()
client.stop()";
    let mut python = Command::new(lab("LAB_KAZOO_PYTHON"));
    python.args(["-c", script, &site.name, dir]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = python.kill_on_drop(true).spawn().unwrap();
    let answer = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap();
    (answer.unwrap() == "True", child)
}

#[tokio::test]
async fn our_locks_and_kazoos_exclude_each_other() {
    let site = Site::new().await;
    let id = site.zuul.submit(&["stuck"]).await;
    let lock = format!("/nodepool/requests-lock/{id}");
    let (held, mut kazoo) = kazoo_try_lock(&site, &lock).await;
    assert!(held);
    let _launcher = site.start(&config("", "", "")).await;
    site.zuul.catch_up().await;
    assert_eq!(site.zuul.request(&id).await["state"], "requested");

    kazoo.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
    let node = wait_for_building(&site).await;
    assert!(!kazoo_try_lock(&site, &lock).await.0);
    assert!(!kazoo_try_lock(&site, &format!("/nodepool/nodes/{node}/lock")).await.0);
}

pub async fn site_behind_relay() -> (Site, Relay) {
    let mut site = Site::new().await;
    let relay = Relay::to(site.zookeeper_port).await;
    site.zookeeper_port = relay.port;
    (site, relay)
}

#[tokio::test]
async fn after_a_reconnect_it_reads_what_it_missed_and_watches_again() {
    let (site, relay) = site_behind_relay().await;
    let launcher = site.start(&config("zookeeper-timeout: 40", "", "")).await;
    let registration = site.zuul.children("/nodepool/components/pool").await;
    relay.cut();
    launcher.wait_for_log("Lost the connection").await;
    let missed = site.zuul.submit(&["small"]).await;
    relay.mend();
    site.zuul.take(&missed).await;

    // Without a watch, each of these would take a whole poll.
    let three = async {
        for _ in 0..3 {
            site.zuul.catch_up().await;
        }
    };
    tokio::time::timeout(crate::harness::TIMEOUT, three).await.unwrap();
    assert_eq!(site.zuul.children("/nodepool/components/pool").await, registration);
}

#[tokio::test]
async fn after_its_session_expires_it_registers_again_and_adopts_its_launches() {
    let (site, relay) = site_behind_relay().await;
    let launcher = site.start(&config("zookeeper-timeout: 6", "", "")).await;
    let id = site.zuul.submit(&["stuck"]).await;
    let (node, pools) = (wait_for_building(&site).await, site.zuul.pools().await);
    relay.cut();
    until("the session's end", async || site.zuul.pools().await.is_empty()).await;
    relay.mend();

    launcher.wait_for_log(&format!("[node_request: {id}] Adopted the request, with nodes {node}")).await;
    assert_eq!(site.zuul.pools().await, pools);
    assert_eq!(site.zuul.children(&format!("/nodepool/nodes/{node}/lock")).await.len(), 1);
    site.zuul.get(&["small"]).await;
}

#[tokio::test]
async fn a_restart_hands_work_back_and_fails_no_request() {
    let site = Site::new().await;
    let other = "labels: [{name: other}]\n\
        providers: [{name: SITE-b, driver: kubernetes, pools: [{name: SITE, labels: [{name: other, type: namespace}]}]}]";
    let launcher = site.start(&config("", "", "")).await;
    let stuck = site.zuul.submit(&["stuck"]).await;
    let node = wait_for_building(&site).await;
    launcher.stop().await;
    assert_eq!(
        (site.zuul.pools().await, &site.zuul.request(&stuck).await["state"]),
        (vec![], &json!("requested"))
    );

    let small = site.zuul.submit(&["small"]).await;
    let bystander = site.start_as("other.yaml", other).await;
    bystander.wait_for_logs("may be restarting", 2).await;
    let launcher = site.start(&config("", "", "")).await;
    site.zuul.take(&small).await;
    launcher.wait_for_log(&format!("Adopted the request, with nodes {node}")).await;
}

#[tokio::test]
async fn a_provider_without_a_backend_or_a_driver_costs_only_itself() {
    let site = Site::new().await;
    let down = provider("SITE-down", "context: nowhere, priority: 1", "");
    let providers =
        format!("providers: [{down}, {{name: cloud, driver: ibmvpc}}, {}]", provider("SITE", "", ""));
    let foreign = json!({"state": "used", "state_time": 1, "provider": "cloud"}).to_string();
    site.zuul
        .create("/nodepool/nodes/", foreign.as_bytes(), zookeeper_client::CreateMode::PersistentSequential)
        .await;
    let launcher = site.start(&config(&providers, "", "")).await;

    assert!(launcher.wait_for_log("is paused until its backend answers").await.contains("nowhere"));
    assert_eq!(site.zuul.get(&["small"]).await.nodes[0]["provider"], site.name);
    let paused = Vec::from_iter(site.zuul.pools().await.iter().map(|pool| pool["paused"].clone()));
    assert_eq!(paused, [false, true]);
    assert_eq!(site.zuul.node("0000000000").await.unwrap()["state"], "used");
}
