//! What goes wrong at AWS. moto has none of it, so the proxy adds it.

use serde_json::json;

use super::{config, fleet, instances_of, plain, provider, site_with_proxy, two_subnets};
use crate::harness::aws::{Outcome, ec2};
use crate::harness::until;

const SHORTAGE: Outcome = Outcome::Refused(500, "InsufficientInstanceCapacity");

#[tokio::test]
async fn a_lost_reply_makes_no_second_instance_and_a_lost_call_keeps_its_token() {
    let (site, proxy) = site_with_proxy().await;
    let _launcher = site.start(&config(&provider(json!({}), json!({}), &[json!({}), fleet()]), 0)).await;
    for (label, action) in [("vm", "RunInstances"), ("fleet", "CreateFleet")] {
        proxy.once(&[&format!("Action={action}")], Outcome::CallLost);
        proxy.once(&["tag%3Anodepool_node_id"], Outcome::CallLost);
        proxy.once(&[&format!("Action={action}")], Outcome::ReplyLost);
        let lease = site.zuul.get(&[label]).await;
        assert_eq!(json!(instances_of(&site).await), json!([lease.nodes[0]["external_id"]["instance"]]));
        let tokens = proxy.sent(action, "ClientToken");
        assert!(tokens.len() == 2 && tokens[0] == tokens[1] && !tokens[0].is_empty(), "{tokens:?}");
        site.zuul.give_back(&lease).await;
        site.zuul.wait_until_gone(&lease.ids[0]).await;
    }
}

#[tokio::test]
async fn a_shortage_moves_on_to_the_next_subnet_and_holds_up_no_other_label() {
    let (site, proxy) = site_with_proxy().await;
    let subnets = two_subnets().await;
    proxy.always(&["Action=RunInstances", &subnets[0]], SHORTAGE);
    proxy.always(&["Action=RunInstances", "t3.large"], SHORTAGE);
    let labels = [json!({}), json!({"name": "scarce", "instance-type": "t3.large"})];
    let launcher =
        site.start(&config(&provider(json!({}), json!({"subnet-ids": subnets}), &labels), 0)).await;
    let scarce = site.zuul.submit(&["scarce"]).await;
    launcher.wait_for_log("InsufficientInstanceCapacity").await;
    for count in [1, 1, 2] {
        let lease = site.zuul.get(&vec!["vm"; count]).await;
        assert!(lease.nodes.iter().all(|node| node["az"] == "us-east-1b"), "{:?}", lease.nodes);
    }
    proxy.mend();
    site.zuul.take(&scarce).await;
}

#[tokio::test]
async fn an_outage_fails_no_request_and_a_proxys_page_deletes_no_node() {
    let (site, proxy) = site_with_proxy().await;
    let launcher = site.start(&plain()).await;
    let running = site.zuul.get(&["vm"]).await;
    for fault in [Outcome::Refused(503, "RequestLimitExceeded"), Outcome::Refused(500, "InternalError")] {
        (0..4).for_each(|_| proxy.once(&["Action=RunInstances"], fault.clone()));
        site.zuul.get(&["vm"]).await;
    }
    proxy.always(&["Action=DescribeInstances"], Outcome::Answer("<html>Please log in</html>".to_owned()));
    site.zuul.give_back(&running).await;
    launcher.wait_for_log("none of AWS's").await;
    assert!(site.zuul.node(&running.ids[0]).await.is_some());
    proxy.mend();
    site.zuul.wait_until_gone(&running.ids[0]).await;
    assert_eq!(instances_of(&site).await.len(), 2);
}

#[tokio::test]
async fn a_spare_that_aws_has_reclaimed_is_not_handed_out() {
    let (site, _proxy) = site_with_proxy().await;
    let _launcher =
        site.start(&config(&provider(json!({}), json!({}), &[json!({"use-spot": true})]), 1)).await;
    let spare = site.zuul.wait_for_spares(1).await.remove(0);
    ec2("TerminateInstances", json!({"InstanceId": instances_of(&site).await})).await;
    assert_ne!(site.zuul.get(&["vm"]).await.ids[0], spare);
    site.zuul.wait_until_gone(&spare).await;
}

#[tokio::test]
async fn a_template_that_has_gone_is_made_again_and_an_outdated_one_is_deleted() {
    let (site, proxy) = site_with_proxy().await;
    let file = |label| config(&provider(json!({}), json!({}), &[label]), 0);
    let launcher = site.start(&file(fleet())).await;
    proxy.once(&["Action=CreateFleet"], Outcome::Refused(400, "InvalidLaunchTemplateName.NotFoundException"));
    site.zuul.get(&["fleet"]).await;
    assert_eq!(proxy.sent("CreateLaunchTemplate", "LaunchTemplateName").len(), 2);

    launcher.stop().await;
    let _launcher = site.start(&file(super::merged(fleet(), &json!({"imdsv2": "required"})))).await;
    site.zuul.get(&["fleet"]).await;
    until("the earlier template to go", async || {
        proxy.sent("DeleteLaunchTemplate", "LaunchTemplateId").len() == 1
    })
    .await;
}

#[tokio::test]
async fn a_fleet_names_each_zone_once_as_ec2_refuses_more() {
    let (site, proxy) = site_with_proxy().await;
    let subnets = [two_subnets().await[0].clone(), two_subnets().await[0].clone()];
    let _launcher =
        site.start(&config(&provider(json!({}), json!({"subnet-ids": subnets}), &[fleet()]), 0)).await;
    site.zuul.get(&["fleet"]).await;
    let choice = |number| {
        proxy.sent("CreateFleet", &format!("LaunchTemplateConfigs.1.Overrides.{number}.InstanceType"))
    };
    assert_eq!([1, 2, 3].map(choice).concat(), ["t3.medium", "t3.large", ""]);
}
