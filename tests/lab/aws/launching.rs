//! What is launched, within which quota, and what is left afterwards.

use std::sync::Arc;

use serde_json::{Value, json};
use slipway_aws::config::Provider;
use slipway_aws::ec2::Ec2;
use slipway_cloud::conformance;
use slipway_driver::{CallLimits, Calls, LaunchSpec};

use super::{config, fleet, instances_of, plain, provider, site_with_proxy};
use crate::harness::aws::{AMI, Outcome, REGION, ec2, running};
use crate::harness::{Site, lab, until};

#[tokio::test]
async fn ec2_conforms() {
    lab("AWS_ENDPOINT_URL");
    let (name, text) =
        (Site::new().await.name, provider(json!({}), json!({}), &[json!({}), fleet()]).to_string());
    let (provider, findings) =
        slipway_yaml::read("f", &text, |root| Provider::read(&name.as_str().into(), root));
    let provider = Arc::new(provider.unwrap_or_else(|| panic!("{findings:?}")));
    for label in ["vm", "fleet"] {
        let cloud = Ec2::new(provider.clone(), REGION, Calls::new(CallLimits::default()));
        conformance::check(cloud, LaunchSpec::sample(&"main".into(), &label.into())).await.unwrap();
    }
}

#[tokio::test]
async fn a_host_is_bought_once_and_its_record_stays_until_it_is_released() {
    let (site, proxy) = site_with_proxy().await;
    let (pool, label) = (json!({"availability-zone": "us-east-1a"}), json!({"dedicated-host": true}));
    proxy.once(&["Action=AllocateHosts"], Outcome::ReplyLost);
    proxy.once(&["Action=RunInstances"], Outcome::Refused(400, "VolumeLimitExceeded"));
    let launcher = site.start(&config(&provider(json!({}), pool, &[label]), 0)).await;
    let lease = site.zuul.get(&["vm"]).await;
    let host = lease.nodes[0]["external_id"]["host"].as_str().unwrap();
    assert_eq!(proxy.sent("AllocateHosts", "Quantity"), ["1"]);
    assert_eq!(proxy.sent("RunInstances", "Placement.HostId"), [host; 2]);

    let error = "<error><code>Client.HostMinAllocationPeriodUnexpired</code><message>a day</message></error>";
    let refusal = format!(
        "<ReleaseHostsResponse><unsuccessful><item>{error}</item></unsuccessful></ReleaseHostsResponse>"
    );
    proxy.always(&["Action=ReleaseHosts"], Outcome::Answer(refusal));
    site.zuul.give_back(&lease).await;
    launcher.wait_for_log("HostMinAllocationPeriodUnexpired").await;
    assert!(site.zuul.node(&lease.ids[0]).await.is_some());
    proxy.mend();
    site.zuul.wait_until_gone(&lease.ids[0]).await;
    assert_eq!(ec2("DescribeHosts", json!({"HostId": [host]})).await["hostSet"][0]["state"], "released");
}

#[tokio::test]
async fn the_quota_is_what_others_leave_of_it() {
    let (site, proxy) = site_with_proxy().await;
    let call = json!({"ImageId": AMI, "InstanceType": "g5.xlarge", "MinCount": 1, "MaxCount": 1});
    let strangers = ec2("RunInstances", call).await["instancesSet"][0]["instanceId"].clone();
    // Room for one more, of 4 vCPUs. No other test runs this family.
    let limit = 4 * (running("instance-type", "g5.xlarge").await.len() + 1);
    let quotas = json!({"Quotas": [{"QuotaCode": "L-DB2E81BA", "Value": limit}]});
    proxy.always(&["ListServiceQuotas", "\"ec2\""], Outcome::Answer(quotas.to_string()));
    let launcher = site
        .start(&config(&provider(json!({}), json!({}), &[json!({"instance-type": "g5.xlarge"})]), 0))
        .await;
    let first = site.zuul.get(&["vm"]).await;
    let second = site.zuul.submit(&["vm"]).await;
    launcher.wait_for_log("L-DB2E81BA").await;
    assert_eq!(instances_of(&site).await.len(), 1);
    site.zuul.give_back(&first).await;
    site.zuul.give_back(&site.zuul.take(&second).await).await;
    ec2("TerminateInstances", json!({"InstanceId": [strangers]})).await;
    until("the instances to go", async || instances_of(&site).await.is_empty()).await;
}

#[tokio::test]
async fn it_launches_without_service_quotas() {
    let (site, proxy) = site_with_proxy().await;
    proxy.always(&["ListServiceQuotas"], Outcome::Refused(400, "AccessDeniedException"));
    let launcher = site.start(&plain()).await;
    site.zuul.get(&["vm"; 3]).await;
    assert_eq!(launcher.lines_with("without Service Quotas").len(), 1);
    assert!(proxy.sent("DescribeInstances", "Filter.1.Name").iter().all(|filter| !filter.is_empty()));
}

#[tokio::test]
async fn a_profile_wins_over_the_keys_in_the_environment() {
    let (site, proxy) = site_with_proxy().await;
    proxy.always(&["Credential=lab/"], Outcome::Refused(401, "AuthFailure"));
    let _launcher =
        site.start(&config(&provider(json!({"profile-name": "lab"}), json!({}), &[json!({})]), 0)).await;
    assert_eq!(site.zuul.get(&["vm"]).await.nodes[0]["cloud"], "AWS");
}

#[tokio::test]
async fn the_builders_forgotten_uploads_are_listed_and_go_only_when_named() {
    let (site, _proxy) = site_with_proxy().await;
    let snapshot = async |upload: &str| {
        let volume = ec2("CreateVolume", json!({"AvailabilityZone": "us-east-1a", "Size": 1})).await;
        let tags = [
            ("nodepool_provider_name", &*site.name),
            ("nodepool_build_id", "b1"),
            ("nodepool_upload_id", upload),
        ];
        let tags = json!([{"ResourceType": "snapshot", "Tag": tags.map(|(key, it)| json!({"Key": key, "Value": it}))}]);
        let made =
            ec2("CreateSnapshot", json!({"VolumeId": volume["volumeId"], "TagSpecification": tags})).await;
        made["snapshotId"].as_str().unwrap().to_owned()
    };
    let (recorded, forgotten) = (snapshot("0000000001").await, snapshot("0000000002").await);
    let path = format!("/nodepool/images/baked/builds/b1/providers/{}/images/0000000001", site.name);
    site.zuul.create(&path, br#"{"state": "uploading"}"#, zookeeper_client::CreateMode::Persistent).await;
    let _launcher = site.start(&plain()).await;
    site.zuul.get(&["vm"]).await;

    let (_, listing, _) = site.run(&["leaks"]).await;
    assert!(listing.contains(&forgotten) && !listing.contains(&recorded), "{listing}");
    assert_ne!(site.run(&["leaks", "--force", "--delete", &recorded]).await.0, 0);
    assert_eq!(site.run(&["leaks", "--force", "--delete", &forgotten]).await.0, 0);
    let search = json!({"Filter": [{"Name": "tag:nodepool_provider_name", "Value": [site.name]}]});
    let left = ec2("DescribeSnapshots", search).await;
    let left =
        Value::from_iter(slipway_aws::api::items(&left["snapshotSet"]).map(|it| it["snapshotId"].clone()));
    assert_eq!(left, json!([recorded]));
}
