use serde_json::json;

use super::{config_with, json_of, refusal_of};
use crate::harness::sshd::Sshd;
use crate::harness::{Site, now};
use crate::scheduling::{provider, wait_for_building};

#[tokio::test]
async fn a_drain_lets_jobs_finish_and_keeps_requests_waiting_across_a_restart() {
    let mut site = Site::new().await;
    site.env.push(("SUDO_USER".into(), "ada".into()));
    let (name, file) = (site.name.clone(), config_with(1, &[provider("SITE", "", "")]));
    let launcher = site.start(&file).await;
    let job = site.zuul.get(&["big"]).await;
    let spare = site.zuul.wait_for_spares(1).await.remove(0);

    let drain = ["-c", "nodepool.yaml", "drain", &name, "--reason", "new disks", "--for", "2h", "--wait"];
    let mut waiting = site.spawn(&drain);
    waiting.wait_for_log(&format!("waiting for 1 node: {}", job.ids[0])).await;
    site.zuul.wait_until_gone(&spare).await;
    let request = site.zuul.submit(&["small"]).await;
    site.zuul.give_back(&job).await;
    assert_eq!(waiting.exit_code().await, Some(0));

    launcher.stop().await;
    let launcher = site
        .start(&file.replace("labels: [{name: small, type", "max-servers: 0, labels: [{name: small, type"))
        .await;
    launcher
        .wait_for_log(&format!("The request waits. {name}/{name}: provider {name} is drained by ada@"))
        .await;
    let explanation = json_of(&site, &["explain", &request]).await;
    assert_eq!((&explanation["state"], &explanation["kind"]), (&json!("requested"), &json!("drained")));
    let quota = json_of(&site, &["quota"]).await;
    assert_eq!(
        (&quota["pools"][0]["state"], &quota["drains"][0]["reason"]),
        (&json!("drained"), &json!("new disks"))
    );
    assert!((7000.0..7200.0).contains(&(quota["drains"][0]["until"].as_f64().unwrap() - now())));
    assert!(launcher.get("/status.json").await.body.contains("new disks"));

    site.configure(&file);
    launcher.wait_for_log("max-servers from 0 to unset").await;
    let errors = refusal_of(&site, &["resume", &format!("{name}/{name}")], 1).await;
    assert!(errors.contains(&format!("`slipway resume {name}` ends that")), "{errors}");
    assert_eq!(json_of(&site, &["resume", &name]).await["ended"]["provider"], name);
    site.zuul.take(&request).await;
    site.zuul.wait_for_spares(1).await;
    assert_eq!(json_of(&site, &["drain"]).await, json!([]));
}

#[tokio::test]
async fn new_work_and_unfinished_launches_go_to_another_launchers_pool_until_the_drain_ends() {
    let site = Site::new().await;
    let (best, other) = (format!("{}-best", site.name), format!("{}-other", site.name));
    let _best = site.start(&config_with(0, &[provider(&best, "priority: 1", "")])).await;
    let unstuck = provider(&other, "", "").replace(", scheduler-name: none", "");
    let _other = site.start_as("other.yaml", &config_with(0, &[unstuck])).await;
    let launching = site.zuul.submit(&["stuck"]).await;
    wait_for_building(&site).await;

    let target = format!("{best}/{best}");
    json_of(&site, &["drain", &target, "--reason", "upgrade"]).await;
    let preferring = site.zuul.submit_with("200", &["small"], json!({"provider": best})).await;
    for request in [launching, preferring] {
        assert_eq!(site.zuul.take(&request).await.nodes[0]["provider"], other);
    }
    json_of(&site, &["drain", &target, "--reason", "nearly done", "--for", "3s"]).await;
    crate::harness::until("the drain to end", async || {
        site.zuul.pools().await.iter().all(|it| it["paused"] == false)
    })
    .await;
    assert_eq!(site.zuul.get(&["small"]).await.nodes[0]["provider"], best);
}

#[tokio::test]
async fn a_drained_host_gets_no_job_and_a_mistyped_target_is_refused() {
    let (site, sshd) = tokio::join!(Site::new(), Sshd::start(&["ed25519"]));
    let host = |name, labels| json!({"name": name, "connection-port": sshd.port, "labels": labels});
    let hosts = [host("127.0.0.1", "metal big"), host("localhost", "metal")];
    let rack = json!({"name": "rack", "driver": "static", "pools": [{"name": "main", "nodes": hosts}]});
    let launcher =
        site.start(&format!("labels: [{{name: metal}}, {{name: big}}]\nproviders: [{rack}]")).await;
    site.zuul.wait_for_spares(2).await;
    for (arguments, status, hint) in [
        (&["drain", "rakc", "--reason", "x"][..], 1, "did you mean rack?"),
        (&["drain", "main", "--reason", "x"], 1, "did you mean rack/main?"),
        (&["drain", "localhost", "--reason", "x"], 1, "name it with --host"),
        (&["drain", "rack", "--wait"], 1, "is not drained"),
        (&["drain", "rack"], 2, "--reason"),
        (&["drain", "rack", "--reason", "x", "--for", "120"], 2, "with a unit"),
    ] {
        let errors = refusal_of(&site, arguments, status).await;
        assert!(errors.contains(hint), "{errors}");
    }

    json_of(&site, &["drain", "--host", "127.0.0.1", "--reason", "a new fan", "--wait"]).await;
    assert_eq!(site.zuul.get(&["metal"]).await.nodes[0]["hostname"], "localhost");
    let request = site.zuul.submit(&["big"]).await;
    launcher.wait_for_log("The request waits. rack/main: host 127.0.0.1 is drained").await;
    crate::harness::until("explain to name the drain", async || {
        json_of(&site, &["explain", &request]).await["kind"] == "drained"
    })
    .await;
    json_of(&site, &["resume", "--host", "127.0.0.1"]).await;
    assert_eq!(site.zuul.take(&request).await.nodes[0]["hostname"], "127.0.0.1");
}
