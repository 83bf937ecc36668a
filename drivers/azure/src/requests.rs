//! The bodies of the calls that make a machine and a container group.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Map, Value, json};
use slipway_cloud::mark::{Mark, Tags};
use slipway_cloud::rest::{items, without_nulls};
use slipway_driver::{Error, ErrorKind, HIDDEN, LaunchSpec, Part, Result};

use crate::api::NETWORK_VERSION;
use crate::config::{Addressing, GroupLabel, ImageSource, Kind, MachineLabel, Provider, Subnet};

/// What only a look-up gives, or words that stand for it.
pub struct Resolved {
    pub subnet: Option<String>,
    /// A machine's `imageReference`.
    pub image: Value,
    /// The body is for an admin's eyes.
    pub hides_secrets: bool,
}

pub fn name(launch: &LaunchSpec) -> String {
    format!("np{}", launch.node)
}

impl Subnet {
    /// `subscription` is the path that all ids begin with.
    pub fn id(&self, subscription: &str, usual_group: &str) -> String {
        match self {
            Self::Id(id) => id.clone(),
            Self::Named { resource_group, network, subnet } => format!(
                "{subscription}/resourceGroups/{}/providers/Microsoft.Network/virtualNetworks/{network}/subnets/{subnet}",
                resource_group.as_deref().unwrap_or(usual_group)
            ),
        }
    }
}

pub fn body(provider: &Provider, launch: &LaunchSpec, resolved: &Resolved) -> Result<Value> {
    let (pool, label) = provider.label_of(launch)?;
    let (tags, mut body) = match &label.kind {
        Kind::Machine(label) => {
            (&label.tags, machine(provider, (label, &pool.addressing), launch, resolved)?)
        }
        Kind::Group(label) => (&label.tags, group(label, resolved)),
    };
    (body["location"], body["tags"]) = (json!(provider.location), json!(tags.tags(&provider.name, launch)));
    Ok(without_nulls(body))
}

fn machine(
    provider: &Provider,
    (label, addressing): (&MachineLabel, &Addressing),
    launch: &LaunchSpec,
    resolved: &Resolved,
) -> Result<Value> {
    let (name, boot) = (name(launch), &label.image.source);
    let conceal = |secret: String| if resolved.hides_secrets { HIDDEN.to_owned() } else { secret };
    let data = |text: &Option<String>| text.as_ref().map(|text| conceal(BASE64_STANDARD.encode(text)));
    let username = label
        .image
        .info(launch.image.as_ref())
        .username
        .unwrap_or_else(|| "<the diskimage's username>".into());
    let linux = boot.public_key.as_ref().map(|key| {
        let key = json!({"path": format!("/home/{username}/.ssh/authorized_keys"), "keyData": key});
        json!({"ssh": {"publicKeys": [key]}, "disablePasswordAuthentication": true})
    });
    let password = match &boot.password {
        None if boot.generates_password => Some(new_password()?),
        given => given.clone(),
    };
    let mark = Mark::new(&provider.name, launch).tags();
    let mut properties = json!({
        "osProfile": {
            "computerName": name, "adminUsername": username, "adminPassword": password.map(conceal),
            "linuxConfiguration": linux, "customData": data(&label.custom_data),
        },
        "hardwareProfile": {"vmSize": label.size},
        "storageProfile": {
            "imageReference": resolved.image,
            "osDisk": {"createOption": "FromImage", "deleteOption": "Delete", "diskSizeGB": label.gibibytes},
        },
        "networkProfile": {
            "networkApiVersion": NETWORK_VERSION,
            "networkInterfaceConfigurations": [interface(&name, addressing, resolved, &mark)],
        },
        "userData": data(&label.user_data),
    });
    if label.is_spot {
        // A machine that Azure only deallocated would keep its disk and its quota.
        (properties["priority"], properties["evictionPolicy"]) = ("Spot".into(), "Delete".into());
    }
    Ok(json!({"properties": properties}))
}

/// The interface and its addresses have the `mark` too, so that a sweep finds them if they outlive their machine.
fn interface(name: &str, addressing: &Addressing, resolved: &Resolved, mark: &Tags) -> Value {
    let families =
        [("v4", addressing.ipv4, addressing.public_ipv4), ("v6", addressing.ipv6, addressing.public_ipv6)];
    let configurations = families.into_iter().filter(|(_, is_on, _)| *is_on).map(|(family, _, is_public)| {
        let version = format!("IP{family}");
        let public = is_public.then(|| {
            let properties =
                json!({"deleteOption": "Delete", "publicIPAllocationMethod": "Static", "publicIPAddressVersion": version});
            json!({"name": format!("{name}-{family}-ip"), "sku": {"name": "Standard"}, "tags": mark, "properties": properties})
        });
        let properties =
            json!({"privateIPAddressVersion": version, "subnet": {"id": resolved.subnet}, "publicIPAddressConfiguration": public});
        json!({"name": format!("{name}-{family}-config"), "properties": properties})
    });
    let properties = json!({"deleteOption": "Delete", "ipConfigurations": Value::from_iter(configurations)});
    json!({"name": format!("{name}-nic"), "tags": mark, "properties": properties})
}

/// 64 characters that nobody keeps. Azure wants both cases and a digit, which the first three are.
fn new_password() -> Result<String> {
    let mut bytes = [0; 48];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| Error::new(ErrorKind::TryAgain, "the system gives no random bytes"))?;
    Ok(format!("Aa0{}", &BASE64_URL_SAFE_NO_PAD.encode(bytes)[3..]))
}

fn group(label: &GroupLabel, resolved: &Resolved) -> Value {
    let mut properties = if resolved.hides_secrets { &label.shown } else { &label.properties }.clone();
    properties["ipAddress"]["type"] = if resolved.subnet.is_some() { "Private" } else { "Public" }.into();
    properties["subnetIds"] = resolved.subnet.as_ref().map(|id| json!([{"id": id}])).into();
    // A group has to have the identities as which it pulls its images.
    let pullers = items(&properties["imageRegistryCredentials"]).filter_map(|it| it["identity"].as_str());
    let identities = Map::from_iter(pullers.map(|id| (id.to_owned(), json!({}))));
    let identity = (!identities.is_empty())
        .then(|| json!({"type": "UserAssigned", "userAssignedIdentities": identities}));
    json!({"identity": identity, "properties": properties})
}

pub fn preview(provider: &Provider, launch: &LaunchSpec) -> Result<Vec<Part>> {
    let (kind, image) = match &provider.label_of(launch)?.1.kind {
        Kind::Group(_) => ("ContainerGroup", Value::Null),
        Kind::Machine(label) => (
            "VirtualMachine",
            match &label.image.source.image {
                ImageSource::Reference(reference) => reference.clone(),
                ImageSource::Upload => {
                    json!({"id": format!("<id of the newest upload of {}>", label.image.name)})
                }
                ImageSource::Filter(_) => {
                    json!({"id": format!("<id of the last image that {} matches>", label.image.name)})
                }
            },
        ),
    };
    let subnet =
        provider.subnet.as_ref().map(|it| it.id("/subscriptions/<subscription>", &provider.resource_group));
    Ok(vec![Part::new(
        kind,
        &name(launch),
        body(provider, launch, &Resolved { subnet, image, hides_secrets: true })?,
    )])
}
