//! The body of the call that creates a server.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use slipway_driver::{Error, ErrorKind, LaunchSpec, Result};

use super::catalog::Recipe;
use crate::config::{Pool, ServerLabel};

/// From here `networks` is required, and can be `auto`.
const WITH_AUTO_NETWORKS: (u8, u8) = (2, 37);
/// From here a volume can have a type. We need nothing that is newer.
pub const NEWEST_NEEDED: (u8, u8) = (2, 67);

/// `version` is the microversion of the call.
pub fn body(
    provider: &str,
    launch: &LaunchSpec,
    pool: &Pool,
    label: &ServerLabel,
    recipe: &Recipe,
    version: Option<(u8, u8)>,
) -> Result<Value> {
    let image = recipe
        .image
        .as_ref()
        .or(launch.image.as_ref().map(|upload| &upload.external_id))
        .ok_or_else(|| {
            Error::new(ErrorKind::TryAgain, format!("the diskimage {} has no ready upload", label.image.name))
        })?;
    let mut properties = label.properties.clone();
    let groups = || format!("{provider},{},{}", label.image.name, launch.label);
    properties.fixed.entry("groups".to_owned()).or_insert_with(groups);
    let mut server = json!({
        "name": format!("np{}", launch.node),
        "imageRef": image,
        "flavorRef": recipe.flavor,
        "metadata": properties.tags(provider, launch),
    });

    let each = |key: &str, values: &[String]| {
        (!values.is_empty()).then(|| Value::from_iter(values.iter().map(|value| json!({key: value}))))
    };
    let auto = (version >= Some(WITH_AUTO_NETWORKS)).then(|| json!("auto"));
    let optional = [
        ("networks", each("uuid", &recipe.interfaces).or(auto)),
        ("security_groups", each("name", &pool.security_groups)),
        ("availability_zone", launch.zone.as_deref().map(Value::from)),
        ("key_name", label.key_name.as_deref().map(Value::from)),
        ("user_data", label.userdata.as_ref().map(|text| STANDARD.encode(text).into())),
        ("config_drive", label.image.config_drive.then_some(Value::Bool(true))),
    ];
    for (key, value) in optional.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        server[key] = value;
    }

    if let Some(volume) = &label.volume {
        let mut device = json!({
            "boot_index": 0,
            "source_type": "image",
            "uuid": image,
            "destination_type": "volume",
            "volume_size": volume.gigabytes,
            "delete_on_termination": true,
        });
        if let Some(kind) = &volume.kind {
            if version < Some(NEWEST_NEEDED) {
                let message = "volume-type needs Nova's microversion 2.67, which this cloud lacks";
                return Err(Error::new(ErrorKind::Never, message));
            }
            device["volume_type"] = json!(kind);
        }
        server["block_device_mapping_v2"] = json!([device]);
        server["imageRef"] = json!("");
    }
    Ok(json!({"server": server}))
}
