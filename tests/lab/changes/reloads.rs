use serde_json::json;

use super::{config_with, json_of, refusal_of};
use crate::harness::{Site, until};
use crate::scheduling::provider;

#[tokio::test]
async fn a_spare_node_is_replaced_only_when_its_label_changes_also_across_a_restart() {
    let site = Site::new().await;
    let file = |cores: u32, pool: &str| {
        config_with(1, &[provider("SITE", "", pool).replace("cpu: 1", &format!("cpu: {cores}"))])
    };
    let launcher = site.start(&file(1, "")).await;
    let first = site.zuul.wait_for_spares(1).await;

    site.configure(&file(1, "max-servers: 9").replace("cpu: 4", "cpu: 5"));
    launcher.wait_for_log("max-servers from unset to 9").await;
    site.zuul.catch_up().await;
    assert_eq!(site.zuul.wait_for_spares(1).await, first);

    site.configure(&file(2, ""));
    launcher.wait_for_log("/small: cpu from 1 to 2; its nodes will differ").await;
    site.zuul.wait_until_gone(&first[0]).await;
    let second = site.zuul.wait_for_spares(1).await;

    launcher.stop().await;
    let request = site.zuul.submit(&["small"]).await;
    let _launcher = site.start(&file(3, "")).await;
    assert_eq!(site.zuul.take(&request).await.nodes[0]["resources"]["cores"], 3);
    site.zuul.wait_until_gone(&second[0]).await;

    let third = site.zuul.wait_for_spares(1).await;
    site.configure(&file(3, "max-servers: 0"));
    site.zuul.wait_until_gone(&third[0]).await;
}

#[tokio::test]
async fn a_label_that_leaves_the_file_loses_its_spare_nodes_and_not_its_requests() {
    let site = Site::new().await;
    let whole = config_with(1, &[provider("SITE", "", "max-servers: 2")]);
    let launcher = site.start(&whole).await;
    let spare = site.zuul.wait_for_spares(1).await.remove(0);
    site.configure(&whole.replace("{name: small, type: namespace, cpu: 1}, ", ""));
    site.zuul.wait_until_gone(&spare).await;
    let request = site.zuul.submit(&["small"]).await;
    launcher.wait_for_log("it offered the labels a short while ago").await;
    site.configure(&whole);
    site.zuul.take(&request).await;
}

#[tokio::test]
async fn a_reload_with_a_new_error_is_refused_and_the_command_says_so() {
    let site = Site::new().await;
    let file = |pool: &str| config_with(0, &[provider("SITE", "", &format!("colour: red, {pool}"))]);
    let launcher = site.start(&file("max-servers: 1")).await;
    assert!(launcher.wait_for_log("colour: unknown key").await.contains("Ignoring"));
    let pid = launcher.pid().to_string();
    for (broken, cause) in [
        (file("max_servers: 1"), "max_servers: unknown key; did you mean max-servers?"),
        (file("max-servers: 1").replace("kubernetes", "Kubernetes"), "there is no driver Kubernetes"),
    ] {
        site.configure(&broken);
        let errors = refusal_of(&site, &["reload", "--pid", &pid], 1).await;
        assert!(
            errors.contains(cause) && !errors.contains("ignor") && !errors.contains("left out"),
            "{errors}"
        );
        assert_eq!(launcher.get("/health").await.status, 503);
        assert_eq!(json_of(&site, &["quota"]).await["pools"][0]["limits"], json!({"instances": 1}));
    }
    site.configure(&file("max-servers: 2"));
    launcher.wait_for_log("max-servers from 1 to 2").await;
    let reloaded = json_of(&site, &["reload", "--pid", &pid]).await;
    assert_eq!(reloaded["changes"][0]["keys"], json!([{"key": "max-servers", "from": 1, "to": 2}]));
    assert_eq!(launcher.get("/health").await.status, 200);
    assert!(
        refusal_of(&site, &["reload", "--pid", &std::process::id().to_string()], 1)
            .await
            .contains("no running Slipway")
    );
}

#[tokio::test]
async fn a_renamed_providers_nodes_are_deleted_when_their_jobs_end() {
    let site = Site::new().await;
    let file = |name| {
        config_with(0, &[provider(name, "", "")])
            + "\ntenant-resource-limits: [{tenant-name: lab, max-servers: 1}]"
    };
    let launcher = site.start(&file("SITE")).await;
    let job = site.zuul.get(&["small"]).await;
    site.configure(&file("SITE-new"));
    launcher.wait_for_log("Removed provider").await;
    let next = site.zuul.submit(&["small"]).await;
    launcher.wait_for_log("tenant lab is full").await;

    site.zuul.give_back(&job).await;
    site.zuul.take(&next).await;
    launcher.wait_for_log("Done with provider").await;
    let namespace = job.nodes[0]["external_id"].as_str().unwrap().to_owned();
    until("the namespace to go", async || !site.cluster.namespaces().await.contains(&namespace)).await;
}

#[tokio::test]
async fn a_node_that_no_launcher_has_counts_against_no_tenant_and_the_commands_say_how_to_remove_it() {
    let site = Site::new().await;
    let node = json!({
        "state": "used", "state_time": 1, "provider": "gone", "pool": "main", "type": ["small"], "tenant_name": "lab",
        "resources": {"instances": 1},
    });
    let mode = zookeeper_client::CreateMode::PersistentSequential;
    site.zuul.create("/nodepool/nodes/", node.to_string().as_bytes(), mode).await;
    let file = config_with(0, &[provider("SITE", "", "")])
        + "\ntenant-resource-limits: [{tenant-name: lab, max-servers: 1}]";
    let _launcher = site.start(&file).await;
    site.zuul.get(&["small"]).await;
    for arguments in [&["doctor"][..], &["leaks"], &["delete", "0000000000"]] {
        let (_, output, errors) = site.run(arguments).await;
        assert!((output + &errors).contains("delete --now ID"), "{arguments:?}");
    }
}
