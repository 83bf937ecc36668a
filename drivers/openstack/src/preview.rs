//! A launch's call, offline.

use slipway_driver::{Error, ErrorKind, LaunchSpec, Part, Result};

use crate::config::{Kind, Provider};
use crate::{nova, zun};

pub fn preview(provider: &Provider, launch: &LaunchSpec) -> Result<Vec<Part>> {
    let (pool, label) = provider.label_of(launch)?;
    let zone = pool.zones.first().cloned().unwrap_or_else(|| "<one of the cloud's zones>".into());
    let launch = LaunchSpec { zone: Some(zone), ..launch.clone() };
    let (kind, body) = match &label.kind {
        Kind::Server(server) => ("Server", nova::preview(&provider.name, &launch, pool, server)?),
        Kind::Capsule(label) => {
            let volumes =
                label.new_volumes.iter().map(|(_, size)| format!("<id of a new volume of {size} GiB>"));
            ("Capsule", zun::body(&provider.name, &launch, pool, label, &Vec::from_iter(volumes)))
        }
        Kind::Flawed(why) => return Err(Error::new(ErrorKind::Never, why)),
    };
    let name = body.pointer("/server/name").or(body.pointer("/template/metadata/name"));
    let name = name.and_then(|name| name.as_str()).unwrap_or_default().to_owned();
    Ok(vec![Part::new(kind, &name, body)])
}
