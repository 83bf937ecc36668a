//! The body of the call that makes an instance.

use serde_json::{Value, json};
use slipway_cloud::mark::Mark;
use slipway_cloud::rest::without_nulls;
use slipway_driver::{LaunchSpec, Part, Result};

use crate::config::{Label, Pool, Provider};

/// The links that only a look-up gives.
#[derive(Clone)]
pub struct Links {
    pub machine_type: String,
    pub image: String,
}

pub fn name(launch: &LaunchSpec) -> String {
    format!("np{}", launch.node)
}

/// Whether the launch waits for the host keys that the guest agent publishes. The agent is what installs `key`, so an
/// image with one has it.
pub fn awaits_guest_keys(pool: &Pool, label: &Label) -> bool {
    pool.network.host_key_checking
        && label.image.source.public_key.is_some()
        && label.image.access.connection_type == "ssh"
}

pub fn insert(provider: &Provider, launch: &LaunchSpec, links: &Links) -> Result<Value> {
    let (pool, label) = provider.label_of(launch)?;
    let mut metadata = Mark::new(&provider.name, launch).tags();
    let login = label.image.access.username.as_ref().zip(label.image.source.public_key.as_ref());
    metadata.extend(login.map(|(username, key)| ("ssh-keys".to_owned(), format!("{username}:{key}"))));
    metadata
        .extend(awaits_guest_keys(pool, label).then(|| ("enable-guest-attributes".into(), "TRUE".into())));
    let disk = json!({
        "sourceImage": links.image,
        "diskType": format!("zones/{}/diskTypes/{}", provider.zone, label.volume_type),
        "diskSizeGb": label.gibibytes.to_string(),
    });
    let access =
        pool.network.public_ipv4.then(|| json!([{"type": "ONE_TO_ONE_NAT", "name": "External NAT"}]));
    Ok(without_nulls(json!({
        "name": name(launch),
        "machineType": links.machine_type,
        "disks": [{"boot": true, "autoDelete": true, "initializeParams": disk}],
        "networkInterfaces": [{"network": pool.network.network, "subnetwork": pool.network.subnet, "accessConfigs": access}],
        "serviceAccounts": [],
        "metadata": {"items": Value::from_iter(metadata.iter().map(|(key, value)| json!({"key": key, "value": value})))},
    })))
}

pub fn preview(provider: &Provider, launch: &LaunchSpec) -> Result<Vec<Part>> {
    let (_, Label { image, instance_type, .. }) = provider.label_of(launch)?;
    let newest = || format!("<link to the newest image of family {}>", image.source.family);
    let links = Links {
        machine_type: format!("<link to machine type {instance_type}>"),
        image: image.source.id.clone().unwrap_or_else(newest),
    };
    Ok(vec![Part::new("Instance", &name(launch), insert(provider, launch, &links)?)])
}
