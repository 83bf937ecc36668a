//! The configuration as the binary reads and reloads it, and the commands around the daemon.

use serde_json::{Value, json};

use crate::harness::{Site, lab, until};
use crate::scheduling::{config, wait_for_building};

#[tokio::test]
async fn a_bad_file_stops_the_start_with_its_place() {
    let site = Site::new().await;
    site.configure("labels:\n  - name: a\n    min-ready: many");
    for command in [&["launcher", "-f"][..], &["config-validate"], &["list"]] {
        let (code, _, errors) = site.run(command).await;
        assert!(
            code == 1 && errors.contains("nodepool.yaml:5:") && errors.contains("labels[0].min-ready"),
            "{errors}"
        );
    }
}

#[tokio::test]
async fn a_stray_key_is_a_warning_for_the_daemon_and_an_error_for_the_validator() {
    let site = Site::new().await;
    site.configure(&config("", "", ""));
    assert_eq!(site.run(&["config-validate"]).await, (0, String::new(), String::new()));

    let warning = site.start(&config("", "", "max-server: 2")).await.wait_for_log("max-server:").await;
    assert!(warning.contains("WARNING") && warning.contains("nodepool.yaml:4:"), "{warning}");
    let (code, _, errors) = site.run(&["config-validate"]).await;
    assert!(code == 1 && errors.starts_with("error: nodepool.yaml:4:"), "{errors}");
}

#[tokio::test]
async fn the_validator_fails_on_what_nodepools_misses_only_when_strict() {
    let site = Site::new().await;
    site.configure("labels: [{name: a}, {name: a}]");
    for (flags, code, severity) in [(&[][..], 0, "warning"), (&["--strict", "-s", "absent.yaml"], 1, "error")]
    {
        let (status, output, _) = site.run(&[&["config-validate", "--json"], flags].concat()).await;
        let report: Value = serde_json::from_str(&output).unwrap();
        assert_eq!((status, &report["valid"]), (code, &json!(code == 0)));
        assert_eq!(report["findings"][0]["severity"], severity);
        assert_eq!(report["findings"][0]["snippet"], "labels: [{name: a}, {name: a}]");
    }
    let (code, _, errors) = site.run(&["config-validate", "-s", "absent.yaml"]).await;
    assert!(code == 0 && errors.contains("cannot read absent.yaml"), "{errors}");
}

#[tokio::test]
async fn a_file_from_windows_with_variables_merges_and_a_secure_file_works() {
    let mut site = Site::new().await;
    site.env.push(("NODEPOOL_CORES".to_owned(), "3".to_owned()));
    site.write("secure.yaml", &site.zookeeper_settings());
    let lines = [
        "\u{feff}x-base: &base {type: namespace, cpu: 1}",
        "x-large: &large {<<: *base, memory: 0600}",
        "labels: [{name: a}]",
        "providers:",
        "- name: SITE",
        "  driver: kubernetes",
        "  pools:",
        "  - name: SITE",
        "    node-attributes: {fast: yes, tier: y}",
        "    labels:",
        "    - <<: *large",
        "      name: a",
        "      cpu: 2",
        "      cpu: %(NODEPOOL_CORES)",
    ];
    site.write("nodepool.yaml", &lines.join("\r\n"));
    let _launcher =
        site.spawn(&["launcher", "-f", "--no-webapp", "-c", "nodepool.yaml", "-s", "secure.yaml"]);
    let node = &site.zuul.get(&["a"]).await.nodes[0];
    assert_eq!(node["resources"], json!({"cores": 3, "instances": 1, "ram": 384}));
    assert_eq!(node["attributes"], json!({"fast": true, "tier": "y"}));
}

#[tokio::test]
async fn a_reload_takes_effect_and_a_bad_one_is_logged_once() {
    let site = Site::new().await;
    let launcher = site.start(&config("", "", "max-servers: 1")).await;
    let id = site.zuul.pools().await[0]["id"].clone();
    let lease = site.zuul.get(&["small"]).await;
    let waiting = site.zuul.submit(&["small"]).await;

    site.configure("providers: [");
    launcher.wait_for_log("The old configuration stays in force").await;
    site.zuul.give_back(&lease).await;
    site.zuul.take(&waiting).await;

    site.configure(&config("", "priority: 7", "max-servers: 2"));
    site.zuul.get(&["small"]).await;
    let pools = site.zuul.pools().await;
    assert_eq!((pools.len(), &pools[0]["id"], &pools[0]["priority"]), (1, &id, &json!(7)));
    assert_eq!(launcher.lines_with("The old configuration stays in force").len(), 1);
}

#[tokio::test]
async fn removing_a_provider_hands_its_requests_back_and_cleans_up_its_launches() {
    let site = Site::new().await;
    let _launcher = site.start(&config("", "", "")).await;
    let id = site.zuul.submit(&["stuck"]).await;
    let node = wait_for_building(&site).await;
    site.configure("providers: []");
    site.zuul.wait_until_gone(&node).await;
    assert_eq!((site.zuul.pools().await, site.cluster.namespaces().await), (vec![], vec![]));
    assert_eq!(site.zuul.request(&id).await["state"], "requested");
    assert_eq!(site.zuul.children(&format!("/nodepool/requests-lock/{id}")).await, [""; 0]);
}

#[tokio::test]
async fn request_runs_a_command_with_the_nodes_own_credential_and_gives_it_back() {
    let site = Site::new().await;
    let launcher = site.start(&config("", "", "")).await;
    let script = format!(
        "stat -c %a $KUBECONFIG >mode; cp $KUBECONFIG copy; echo $KUBECONFIG >path; {} get pods -o name >pods; exit 7",
        lab("KUBECTL")
    );
    let (code, report, progress) =
        site.run(&["request", "pod", "--tenant", "acme", "--", "sh", "-c", &script]).await;
    assert_eq!(code, 7, "{progress}");
    let file = |name| std::fs::read_to_string(site.path(name)).unwrap();
    assert_eq!((file("mode").trim(), file("pods").trim()), ("600", "pod/pod"));
    assert!(!std::path::Path::new(file("path").trim()).exists());
    let parsed: Value = serde_json::from_str(&report).unwrap();
    assert_eq!((&parsed["nodes"][0]["label"], &parsed["tenant"]["name"]), (&json!("pod"), &json!("acme")));
    assert!(progress.contains("is fulfilled"), "{progress}");

    site.zuul.wait_until_gone("0000000000").await;
    let kubeconfig: Value = serde_json::from_str(&file("copy")).unwrap();
    let token = kubeconfig["users"][0]["user"]["token"].as_str().unwrap();
    assert!(![report, progress, launcher.log()].concat().contains(token));
}

#[tokio::test]
async fn request_says_why_it_failed() {
    let site = Site::new().await;
    let _launcher = site.start(&config("", "", "")).await;
    let (code, report, errors) = site.run(&["request", "--json", "unknown"]).await;
    let reason = "the pool does not offer label unknown";
    let expected = json!({"declined": [{"provider": site.name, "pool": site.name, "reason": reason}]});
    assert_eq!((code, report), (1, format!("{expected}\n")));
    assert!(errors.contains(reason), "{errors}");
    assert_eq!(site.zuul.children("/nodepool/requests").await, [""; 0]);
}

#[tokio::test]
async fn ctrl_c_gives_everything_back_while_waiting_and_while_running() {
    let site = Site::new().await;
    let _launcher = site.start(&config("", "", "")).await;
    for (label, moment) in [("stuck", "is building"), ("small", "running")] {
        let mut request = site.spawn(&[
            "-c",
            "nodepool.yaml",
            "request",
            label,
            "--",
            "sh",
            "-c",
            "echo running; exec sleep 600",
        ]);
        request.wait_for_log(moment).await;
        request.signal("INT");
        assert_eq!(request.exit_code().await, Some(130));
        assert_eq!(site.zuul.children("/nodepool/requests").await, [""; 0]);
        until("the node to go", async || site.zuul.nodes().await.is_empty()).await;
    }
}

#[tokio::test]
async fn sigterm_reaches_the_command_while_it_still_has_its_kubeconfig() {
    let site = Site::new().await;
    let _launcher = site.start(&config("", "", "")).await;
    let script = r#"trap 'test -s "$KUBECONFIG" && echo tidied; exit' TERM; echo running; while sleep 0.1; do :; done"#;
    let mut request = site.spawn(&["-c", "nodepool.yaml", "request", "small", "--", "sh", "-c", script]);
    request.wait_for_log("running").await;
    request.signal("TERM");
    assert_eq!(request.exit_code().await, Some(143));
    assert_eq!(request.lines_with("tidied").len(), 1);
}

#[tokio::test]
async fn the_listings_are_nodepools_and_hide_the_token() {
    let site = Site::new().await;
    let _launcher = site.start(&config("", "", "")).await;
    let id = site.zuul.submit_with("200", &["small", "big"], json!({"event_id": "e1"})).await;
    site.zuul.wait_for(&id, "fulfilled").await;
    let expected = "\
+----------------+----------+-----------+-----------+------------+-----------------------+-------------+----------+
| Request ID     | Priority | State     | Requestor | Node Types | Nodes                 | Declined By | Event ID |
+----------------+----------+-----------+-----------+------------+-----------------------+-------------+----------+
| 200-0000000000 | 0        | fulfilled | zuul-1    | small,big  | 0000000000,0000000001 |             | e1       |
+----------------+----------+-----------+-----------+------------+-----------------------+-------------+----------+
";
    assert_eq!(site.run(&["request-list"]).await, (0, expected.to_owned(), String::new()));

    let lease = site.zuul.take(&id).await;
    let (text, json) =
        (site.run(&["list", "--detail"]).await.1, site.run(&["list", "--detail", "--json"]).await.1);
    let row = &serde_json::from_str::<Value>(&json).unwrap()[1];
    let cells = json!([row["label"], row["state"], row["locked"], row["connection_port"]]);
    assert_eq!(cells, json!([["big"], "in-use", "locked", "redacted"]));
    assert!(
        text.contains("| 0000000001 | ")
            && !(text + &json).contains(lease.nodes[1]["connection_port"]["token"].as_str().unwrap())
    );
}
