//! What is particular to Azure's machines and container groups.

use std::sync::Arc;

use serde_json::{Value, json};
use slipway_azure::api::{self, ResourceGroup};
use slipway_azure::config::Provider;
use slipway_azure::{Groups, Machines};
use slipway_cloud::conformance;
use slipway_driver::{CallLimits, Calls, LaunchSpec};
use zookeeper_client::CreateMode;

use super::{Kind, Setup};
use crate::harness::standin::{AZURE_SECRET, CloudAccount};
use crate::harness::{eventually, lab};

#[tokio::test]
async fn machines_with_bare_ids_and_groups_conform() {
    for kind in [Kind::Machine, Kind::Group] {
        let mut it = Setup::new(kind).await;
        it.account.set(json!({"bare_ids": true})).await;
        it.provider["auth-path"] = json!(it.site.path("azure.json"));
        let text = it.whole_provider().to_string();
        let provider =
            Arc::new(slipway_yaml::read("f", &text, |root| Provider::read(&"p".into(), root)).0.unwrap());
        let variable = |name: &str| (name == "REQUESTS_CA_BUNDLE").then(|| lab("LAB_AZURE_CA"));
        let api = api::open(&provider, None, Calls::new(CallLimits::default()), variable);
        let (group, launch) =
            (ResourceGroup::new(api.into(), "zuul"), LaunchSpec::sample(&"main".into(), &"node".into()));
        match kind {
            Kind::Group => conformance::check(Groups::new(provider, group), launch).await.unwrap(),
            _ => conformance::check(Machines::new(provider, group), launch).await.unwrap(),
        }
        assert_eq!(it.account.resources().await, [""; 0]);
    }
}

#[tokio::test]
async fn a_wrong_size_or_image_costs_only_its_label() {
    let mut it = Setup::new(Kind::Machine).await;
    let mut image = it.provider["cloud-images"][0].clone();
    (image["name"], image["image-reference"]["publisher"]) = (json!("typo"), json!("Canonicle"));
    it.provider["cloud-images"].as_array_mut().unwrap().push(image);
    it.add_label(json!({"name": "size", "hardware-profile": {"vm-size": "Standard_D2_sv3"}}));
    it.add_label(json!({"name": "image", "cloud-image": "typo"}));
    let _launcher = it.start().await;
    for (label, cause) in [("size", "did you mean Standard_D2s_v3"), ("image", "Canonicle")] {
        let reason = it.reason_for_failing(label).await;
        assert!(reason.contains(cause), "{reason}");
    }
    it.site.zuul.get(&["node"]).await;
    assert_eq!(it.creations().await.len(), 2);
}

#[tokio::test]
async fn plan_refuses_a_login_that_cannot_reach_the_running_nodes() {
    let (mut it, other) = (Setup::new(Kind::Machine).await, Setup::new(Kind::Machine).await);
    let _launcher = it.start().await;
    let _lease = it.site.zuul.get(&["node"]).await;
    it.provider["auth-path"] = json!(other.site.path("azure.json"));
    it.site.configure_as("new.yaml", &it.file());
    let (status, text, _) = it.site.run(&["plan", "new.yaml"]).await;
    assert!(status == 3 && text.contains("could not delete its nodes, so drain it first"), "{text}");
}

#[tokio::test]
async fn doctor_names_a_misspelt_quota_and_a_deletion_that_keeps_failing() {
    let mut it = Setup::new(Kind::Machine).await;
    it.pool["max-resources"] = json!({"regionalcores": 4});
    let node = json!({"state": "deleting", "state_time": 0, "provider": it.site.name, "type": ["node"]});
    it.site
        .zuul
        .create("/nodepool/nodes/0000000099", node.to_string().as_bytes(), CreateMode::Persistent)
        .await;
    let text = it.doctor().await;
    for part in ["did you mean regionalCores?", "keeps failing, such as node 0000000099"] {
        assert!(text.contains(part), "{text}");
    }
}

#[tokio::test]
async fn a_wrong_secret_is_named_and_costs_only_time() {
    let it = Setup::new(Kind::Machine).await;
    CloudAccount::write_azure_login(&it.site, &it.site.name, json!({"clientSecret": "hunter2"}));
    let launcher = it.start().await;
    let request = it.site.zuul.submit(&["node"]).await;
    launcher.wait_for_log("AADSTS7000215").await;
    CloudAccount::write_azure_login(&it.site, &it.site.name, json!({}));
    it.site.zuul.take(&request).await;
    assert!(!launcher.log().contains("hunter2") && !launcher.log().contains(AZURE_SECRET));
}

#[tokio::test]
async fn a_workload_identity_logs_in_and_a_managed_one_only_if_the_file_says_so() {
    const ACCEPTED: &str = "the cloud accepts it";
    let mut it = Setup::new(Kind::Machine).await;
    CloudAccount::write_azure_login(&it.site, &it.site.name, json!({"clientSecret": null}));
    let endpoint = format!("{}/identity/{}", lab("LAB_AZURE_URL").replace("https:", "http:"), it.site.name);
    it.site.env.extend([
        ("IDENTITY_ENDPOINT".to_owned(), endpoint),
        ("IDENTITY_HEADER".to_owned(), "lab".to_owned()),
    ]);
    let report = it.doctor().await;
    assert!(report.contains("there is no clientSecret"), "{report}");
    assert_eq!(it.account.calls("GET").await, [Value::Null; 0]);

    it.provider["managed-identity"] = json!(true);
    let report = it.doctor().await;
    assert!(report.contains(ACCEPTED), "{report}");

    it.provider["managed-identity"] = json!(false);
    let token = it.site.write("token", "lab-assertion");
    it.site.env.push(("AZURE_FEDERATED_TOKEN_FILE".to_owned(), token.display().to_string()));
    let report = it.doctor().await;
    assert!(report.contains(ACCEPTED), "{report}");
}

#[tokio::test]
async fn doctor_gives_the_commands_that_groups_need_and_changes_nothing() {
    let mut it = Setup::new(Kind::Group).await;
    it.account.set(json!({"registered": false})).await;
    it.provider["network"] = json!("zuul");
    let report = it.doctor().await;
    for command in [
        "az provider register --namespace Microsoft.ContainerInstance",
        "az network vnet subnet update --ids",
    ] {
        assert!(report.contains(command), "{report}");
    }
    it.account.set(json!({"registered": true})).await;
    it.provider["network"] = json!({"network": "zuul", "subnet": "contianers"});
    let report = it.doctor().await;
    assert!(report.contains("looking up the subnet") && report.contains("contianers"), "{report}");
    assert_eq!(it.creations().await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_crashed_container_fails_with_the_end_of_its_log_and_no_secret() {
    let mut it = Setup::new(Kind::Group).await;
    it.labels[0]["spec"]["containers"][0]["env"] =
        json!([{"name": "KEY", "secureValue": "first-half\nhunter2"}]);
    it.account
        .set(json!({"crash": format!("{}\nthe key is hunter2\nno such table", "noise ".repeat(500))}))
        .await;
    let launcher = it.start().await;
    let reason = it.reason_for_failing("node").await;
    assert!(reason.contains("container job") && reason.contains("no such table"), "{reason}");
    let (_, template, _) = it.site.run(&["resource-template", "node"]).await;
    assert!(template.contains("KEY"), "{template}");
    assert!(![reason, template, launcher.log()].concat().contains("hunter2"));
    it.until_nothing_is_left().await;
}

#[tokio::test]
async fn a_group_is_public_only_without_a_subnet_and_counts_towards_its_pools_cores() {
    for has_subnet in [true, false] {
        let mut it = Setup::new(Kind::Group).await;
        it.provider.as_object_mut().unwrap().retain(|key, _| has_subnet || key != "network");
        it.pool["max-cores"] = json!(3);
        let launcher = it.start().await;
        let node = &it.site.zuul.get(&["node"]).await.nodes[0];
        assert_eq!(
            (node["public_ipv4"].is_null(), node["private_ipv4"].is_null()),
            (has_subnet, !has_subnet)
        );
        it.site.zuul.submit(&["node"]).await;
        launcher.wait_for_log("max-cores is at 2 of 3").await;
    }
}

#[tokio::test]
async fn top_has_a_machines_and_a_groups_use_from_azure_monitor() {
    for kind in [Kind::Machine, Kind::Group] {
        let mut it = Setup::new(kind).await;
        it.provider["usage-source"] = json!("azure-monitor");
        let _launcher = it.start().await;
        let _lease = it.site.zuul.get(&["node"]).await;
        let row = eventually("a line for the node", async || {
            let top: Value = serde_json::from_str(&it.site.run(&["top", "--json"]).await.1).unwrap();
            top.get(0).cloned()
        })
        .await;
        assert!(row["cores"].as_f64() > Some(0.0) && row["ram"].as_f64() > Some(0.0), "{row}");
        assert!(
            it.account.calls("GET").await.iter().any(|it| it["path"].as_str().unwrap().ends_with("/metrics"))
        );
    }
}
