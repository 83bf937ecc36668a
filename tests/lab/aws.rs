//! The `aws` driver, against moto.

mod faults;
mod launching;
mod mistakes;

use serde_json::{Value, json};

use crate::harness::aws::{AMI, AwsProxy, REGION, ec2, running};
use crate::harness::{Site, merged};

async fn site_with_proxy() -> (Site, AwsProxy) {
    let mut site = Site::new().await;
    let proxy = AwsProxy::install(&mut site).await;
    (site, proxy)
}

/// A provider with one pool. Each argument adds keys to what would work. A null takes a key away.
pub fn provider(keys: Value, pool: Value, labels: &[Value]) -> Value {
    let label =
        json!({"name": "vm", "cloud-image": "stock", "instance-type": "t3.medium", "key-name": "zuul"});
    let mut labels = Vec::from_iter(labels.iter().map(|keys| merged(label.clone(), keys)));
    labels.iter_mut().for_each(|label| label.as_object_mut().unwrap().retain(|_, value| !value.is_null()));
    let pool = merged(json!({"name": "main", "host-key-checking": false, "labels": labels}), &pool);
    let image = json!({"name": "stock", "image-id": AMI, "username": "admin"});
    let provider =
        json!({"name": "SITE", "driver": "aws", "region-name": REGION, "rate": 100, "cloud-images": [image]});
    merged(merged(provider, &json!({"pools": [pool]})), &keys)
}

/// A file with that provider. The labels' `min-ready` is `spares`.
fn config(provider: &Value, spares: u32) -> String {
    let labels = provider["pools"][0]["labels"].as_array().unwrap().iter();
    let labels = Value::from_iter(labels.map(|label| json!({"name": label["name"], "min-ready": spares})));
    format!("labels: {labels}\nproviders: [{provider}]")
}

fn plain() -> String {
    config(&provider(json!({}), json!({}), &[json!({})]), 0)
}

fn fleet() -> Value {
    let fleet = json!({"instance-types": ["t3.medium", "t3.large"], "allocation-strategy": "prioritized"});
    json!({"name": "fleet", "instance-type": null, "fleet": fleet})
}

async fn instances_of(site: &Site) -> Vec<String> {
    running("tag:nodepool_provider_name", &site.name).await
}

/// A new subnet in each of two zones.
async fn two_subnets() -> [String; 2] {
    let vpc = ec2("CreateVpc", json!({"CidrBlock": "127.0.0.0/16"})).await["vpc"]["vpcId"].clone();
    let subnet = async |block: &str, zone: &str| {
        let fields = json!({"VpcId": vpc, "CidrBlock": block, "AvailabilityZone": format!("{REGION}{zone}")});
        ec2("CreateSubnet", fields).await["subnet"]["subnetId"].as_str().unwrap().to_owned()
    };
    [subnet("127.0.1.0/24", "a").await, subnet("127.0.2.0/24", "b").await]
}
