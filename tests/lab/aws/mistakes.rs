//! An admin's mistakes each give their cause, and cost only what they touch.

use serde_json::json;

use super::{config, instances_of, plain, provider, site_with_proxy};
use crate::harness::aws::{AMI, Outcome};

#[tokio::test]
async fn a_wrong_name_costs_only_its_label_and_no_strangers_image_is_booted() {
    let (site, proxy) = site_with_proxy().await;
    let by_name = json!({"name": "name", "values": ["lab"]});
    let images = json!([
        {"name": "stock", "username": "u", "image-filters": [by_name, {"name": "owner-id", "values": ["111122223333"]}]},
        {"name": "anyones", "username": "u", "image-filters": [by_name]},
        {"name": "missing", "username": "u", "image-id": "ami-0000000000000dead"},
    ]);
    let mistakes = [
        (json!({"name": "stranger", "cloud-image": "anyones"}), "of account 111122223333"),
        (json!({"name": "image", "cloud-image": "missing"}), "ami-0000000000000dead"),
        (json!({"name": "type", "instance-type": "t3.meduim"}), "no instance type t3.meduim"),
        (json!({"name": "key", "key-name": "zool"}), "InvalidKeyPair.NotFound"),
    ];
    proxy.always(&["KeyName=zool"], Outcome::Refused(400, "InvalidKeyPair.NotFound"));
    let labels = Vec::from_iter(mistakes.iter().map(|(label, _)| label.clone()).chain([json!({})]));
    let _launcher =
        site.start(&config(&provider(json!({"cloud-images": images}), json!({}), &labels), 0)).await;
    for (label, cause) in mistakes {
        let reasons =
            site.zuul.reasons_for_failing(&site.zuul.submit(&[label["name"].as_str().unwrap()]).await).await;
        assert!(reasons.len() == 1 && reasons[0].contains(cause), "{reasons:?}");
    }
    site.zuul.get(&["vm"]).await;
    assert_eq!(proxy.sent("RunInstances", "ImageId"), [AMI; 2]);
}

#[tokio::test]
async fn doctor_names_the_cause_and_launches_nothing() {
    let (site, proxy) = site_with_proxy().await;
    let keys = "<DescribeKeyPairsResponse><keySet><item><keyName>zuul</keyName></item></keySet></DescribeKeyPairsResponse>".to_owned();
    let doctor = async |provider_keys, pool| {
        site.configure(&config(&provider(provider_keys, pool, &[json!({})]), 0));
        site.run(&["doctor"]).await.1
    };
    assert!(doctor(json!({}), json!({})).await.contains("no key pair zuul"));
    proxy.always(&["Action=DescribeKeyPairs"], Outcome::Answer(keys));
    for (provider_keys, pool, words) in [
        (json!({}), json!({}), "EC2 accepts it in a dry run"),
        (json!({}), json!({"subnet-id": "subnet-0dead"}), "no subnet subnet-0dead"),
        (json!({"profile-name": "typo"}), json!({}), "profile typo gives no credentials"),
    ] {
        let report = doctor(provider_keys, pool).await;
        assert!(report.contains(words), "{report}");
    }
    assert_eq!(instances_of(&site).await, [""; 0]);
}

#[tokio::test]
async fn refused_credentials_are_named_and_never_shown() {
    let (mut site, proxy) = site_with_proxy().await;
    site.env.extend(
        ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(|name| (name.to_owned(), "hunter2".to_owned())),
    );
    proxy.always(&["Credential="], Outcome::Refused(401, "AuthFailure"));
    let launcher = site.start(&plain()).await;
    let request = site.zuul.submit(&["vm"]).await;
    launcher.wait_for_log("AuthFailure").await;
    proxy.mend();
    site.zuul.take(&request).await;
    assert!(!launcher.log().contains("hunter2"));
}
