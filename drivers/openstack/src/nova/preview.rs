//! The call that creates a server, without asking the cloud.

use serde_json::Value;
use slipway_driver::{HIDDEN, LaunchSpec, Result};

use super::catalog::Recipe;
use super::request;
use crate::config::{FlavorWish, ImageSource, Pool, ServerLabel};

pub fn preview(provider: &str, launch: &LaunchSpec, pool: &Pool, label: &ServerLabel) -> Result<Value> {
    let flavor = match &label.flavor {
        FlavorWish::Named(name) => format!("<id of flavor {name}>"),
        FlavorWish::AtLeast { ram, containing } => {
            format!("<id of the smallest flavor *{containing}* with {ram} MiB or more>").replace(" **", "")
        }
    };
    let image = match &label.image.source {
        ImageSource::Upload => format!("<id of the newest upload of {}>", label.image.name),
        ImageSource::Id(id) => id.clone(),
        ImageSource::Lookup(name) => format!("<id of image {name}>"),
    };
    let interfaces = label.networks.iter().map(|name| format!("<id of network {name}>")).collect();
    let recipe = Recipe { flavor, image: Some(image), interfaces, ..Recipe::default() };
    let mut body = request::body(provider, launch, pool, label, &recipe, Some(request::NEWEST_NEEDED))?;
    // It often sets passwords.
    if let Some(userdata) = body.pointer_mut("/server/user_data") {
        *userdata = HIDDEN.into();
    }
    Ok(body)
}
