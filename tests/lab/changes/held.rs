use serde_json::{Value, json};

use super::{config_with, json_of, refusal_of};
use crate::harness::sshd::Sshd;
use crate::harness::{Account, Site, now};
use crate::scheduling::provider;

/// Ends a job as Zuul does when it holds the node. Gives the node's id and the token that the job had.
async fn hold_after_job(site: &Site, label: &str) -> (String, Value) {
    let job = site.zuul.get(&[label]).await;
    assert!(refusal_of(site, &["kubeconfig", &job.ids[0]], 1).await.contains("is in-use, and not held"));
    site.zuul.give_back_as(&job, json!({"state": "hold", "connection_port": null})).await;
    (job.ids[0].clone(), job.nodes[0]["connection_port"]["token"].clone())
}

#[tokio::test]
async fn a_held_nodes_kubeconfig_has_the_token_that_its_job_had() {
    let site = Site::new().await;
    let _launcher = site.start(&config_with(0, &[provider("SITE", "", "")])).await;
    let (id, token) = hold_after_job(&site, "small").await;
    let config = json_of(&site, &["kubeconfig", &id]).await;
    assert_eq!(config["users"][0]["user"]["token"], token);

    let (_, text, _) = site.run(&["kubeconfig", &id]).await;
    let mut kubectl = tokio::process::Command::new(crate::harness::lab("KUBECTL"));
    kubectl
        .arg("--kubeconfig")
        .arg(site.write("held.yaml", &text))
        .arg("--cache-dir")
        .arg(site.path("cache"));
    let listed = kubectl.args(["get", "secrets", "-o", "name"]).output().await.unwrap();
    assert_eq!(String::from_utf8_lossy(&listed.stdout), "secret/zuul-worker\n");

    let held = json_of(&site, &["hold", &id, "--reason", "a crash", "--for", "2d"]).await;
    assert!((172_000.0..172_800.0).contains(&(held[0]["hold_ends"].as_f64().unwrap() - now())));
    let renamed = json_of(&site, &["hold", "0", "--reason", "a core dump"]).await;
    assert_eq!(renamed[0]["hold_ends"], held[0]["hold_ends"]);
    assert!(refusal_of(&site, &["hold", "9", "--for", "1h"], 1).await.contains("no node 0000000009"));
    let listed = json_of(&site, &["list", "--detail", "--hold-ends"]).await;
    assert_eq!(
        (&listed[0]["comment"], &listed[0]["hold_ends"]),
        (&json!("a core dump"), &held[0]["hold_ends"])
    );
    json_of(&site, &["hold", &id, "--for", "1s"]).await;
    site.zuul.wait_until_gone(&id).await;
}

#[tokio::test]
async fn a_pod_in_a_shared_namespace_has_a_kubeconfig_only_with_a_token_of_its_own() {
    for credentials in ["scoped", "launcher"] {
        let (site, _) = crate::openshiftpods::site_with(&Account::rules_of("openshiftpods")).await;
        let pools = "[{name: SITE, labels: [{name: pod, image: IMAGE}]}]";
        let provider =
            format!("{{name: SITE, driver: openshiftpods, job-credentials: {credentials}, pools: {pools}}}");
        let _launcher = site.start(&config_with(0, &[provider])).await;
        let (id, token) = hold_after_job(&site, "pod").await;
        let (status, output, errors) = site.run(&["kubeconfig", &id]).await;
        let is_own = credentials == "scoped";
        assert_eq!(
            (status == 0, (output + &errors).contains(token.as_str().unwrap())),
            (is_own, is_own),
            "{errors}"
        );
    }
}

#[tokio::test]
async fn ssh_trusts_only_the_recorded_keys_and_request_gives_its_command_the_address() {
    let (mut site, sshd) = tokio::join!(Site::new(), Sshd::start(&["ed25519"]));
    site.env
        .push(("PATH".into(), format!("{}:{}", sshd.programs().display(), std::env::var("PATH").unwrap())));
    let host = json!({"name": "127.0.0.1", "connection-port": sshd.port, "labels": "metal"});
    let rack = json!({"name": "rack", "driver": "static", "pools": [{"name": "main", "nodes": [host]}]});
    let _launcher = site.start(&format!("labels: [{{name: metal}}]\nproviders: [{rack}]")).await;
    let (_, output, _) = site
        .run(&["request", "metal", "--", "sh", "-c", "echo $SLIPWAY_USER@$SLIPWAY_HOST:$SLIPWAY_PORT"])
        .await;
    assert!(output.ends_with(&format!("zuul@127.0.0.1:{}\n", sshd.port)), "{output}");

    let job = site.zuul.get(&["metal"]).await;
    site.zuul.give_back_as(&job, json!({"state": "hold"})).await;
    let key = sshd.authorized_key();
    let ssh = ["ssh", &job.ids[0], "-i", key.to_str().unwrap(), "--", "echo in; exit 7"];
    let (status, output, errors) = site.run(&ssh).await;
    assert_eq!((status, &*output), (7, "in\n"), "{errors}");

    let stranger = Sshd::start(&["ed25519"]).await;
    site.zuul.patch(&format!("/nodepool/nodes/{}", job.ids[0]), json!({"host_keys": stranger.keys})).await;
    assert!(refusal_of(&site, &ssh, 255).await.contains("Host key verification failed"));
}
