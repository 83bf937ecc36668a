//! What is particular to Compute Engine.

use std::sync::Arc;

use serde_json::json;
use slipway_cloud::conformance;
use slipway_driver::{CallLimits, Calls, LaunchSpec};
use slipway_gce::config::Provider;
use slipway_gce::{Zone, api};

use super::{Kind, Setup};

#[tokio::test]
async fn a_zone_conforms() {
    let it = Setup::new(Kind::Instance).await;
    let text = it.whole_provider().to_string();
    let provider =
        Arc::new(slipway_yaml::read("f", &text, |root| Provider::read(&"p".into(), root)).0.unwrap());
    let api =
        api::open(provider.timing.gap, Calls::new(CallLimits::default()), |name| std::env::var(name).ok());
    let zone = Zone::new(provider.clone(), api.into(), &provider.project, &provider.zone);
    conformance::check(zone, LaunchSpec::sample(&"main".into(), &"node".into())).await.unwrap();
    assert_eq!(it.account.resources().await, [""; 0]);
}

#[tokio::test]
async fn a_wrong_name_costs_only_its_label() {
    let mut it = Setup::new(Kind::Instance).await;
    let images = it.provider["cloud-images"].as_array_mut().unwrap();
    images.push(json!({"name": "family", "image-project": "debian-cloud", "image-family": "debain"}));
    images.push(json!({"name": "bare", "image-id": "mine-v1"}));
    it.add_label(json!({"name": "type", "instance-type": "n2-standrad-2"}));
    it.add_label(json!({"name": "family", "cloud-image": "family"}));
    it.add_label(json!({"name": "bare", "cloud-image": "bare"}));
    it.add_label(json!({"name": "disk", "volume-type": "standard"}));
    let _launcher = it.start().await;
    for (label, cause) in [
        ("type", "n2-standrad-2"),
        ("family", "debain"),
        ("disk", "diskTypes/standard"),
        ("bare", "global/images/mine-v1"),
    ] {
        let reason = it.reason_for_failing(label).await;
        assert!(reason.contains(cause), "{reason}");
    }
    it.site.zuul.get(&["node"]).await;
    assert_eq!(it.creations().await.len(), 1);
}

#[tokio::test]
async fn a_private_instance_joins_the_chosen_subnet_and_a_lost_reply_is_asked_for_again() {
    let mut it = Setup::new(Kind::Instance).await;
    (it.pool["subnet"], it.pool["public-ipv4"]) = (json!("zuul"), json!(false));
    it.account.inject(json!([{"method": "POST", "path": "/instances$", "times": 1, "lose": true}])).await;
    let _launcher = it.start().await;
    let node = &it.site.zuul.get(&["node"]).await.nodes[0];
    assert_eq!(json!([node["public_ipv4"], node["interface_ip"]]), json!([null, "127.0.0.1"]));
    let calls = it.creations().await;
    assert!(
        calls.len() == 2 && calls[0]["query"]["requestId"].is_string() && calls[0] == calls[1],
        "{calls:?}"
    );
    assert_eq!(
        calls[0]["body"]["networkInterfaces"],
        json!([{"subnetwork": "regions/us-central1/subnetworks/zuul"}])
    );
}

#[tokio::test]
async fn doctor_names_a_wrong_subnet_and_a_key_that_is_none() {
    let mut it = Setup::new(Kind::Instance).await;
    it.pool["subnet"] = json!("zool");
    let report = it.doctor().await;
    assert!(report.contains("looking up its subnet") && report.contains("zool"), "{report}");

    let key = json!({"type": "service_account", "client_email": "a@b", "private_key_id": "1", "private_key": "hunter2", "project_id": "p"});
    let path = it.site.write("key.json", &key.to_string());
    it.site.env.push(("GOOGLE_APPLICATION_CREDENTIALS".to_owned(), path.display().to_string()));
    let report = it.doctor().await;
    assert!(report.contains("logging in") && !report.contains("hunter2"), "{report}");
}
