//! The project's limits in Nova and Cinder, and what counts towards them.

use serde_json::Value;
use slipway_cloud::{Quota, Usage};
use slipway_driver::{Amount, Resources, Result};

use super::catalog::Flavor;
use super::server::Server;
use crate::config::{Provider, VOLUME_GB, VOLUMES};
use crate::session::{Call, Fault, Service, Session};

const NOVA: [(&str, &str); 3] = [
    (Resources::INSTANCES, "maxTotalInstances"),
    (Resources::CORES, "maxTotalCores"),
    (Resources::RAM, "maxTotalRAMSize"),
];
const CINDER: [(&str, &str); 2] = [(VOLUMES, "maxTotalVolumes"), (VOLUME_GB, "maxTotalVolumeGigabytes")];
/// A volume on its way to or from a server names none, and may well be ours.
const IN_TRANSIT: [&str; 6] = ["creating", "downloading", "reserved", "attaching", "detaching", "deleting"];

pub async fn read(provider: &Provider, session: &Session) -> Result<Quota> {
    let (nova, cinder) =
        tokio::join!(limits(session, Service::Compute, &NOVA), of_volumes(provider, session));
    let mut quota = cinder.unwrap_or_else(|fault| {
        // Cinder enforces them all the same, and labels without volumes must not suffer.
        tracing::warn!("Provider {} goes on without Cinder's limits: {fault}", provider.name);
        Quota::default()
    });
    quota.limits += &without_unknown(nova.map_err(|fault| fault.during("reading Nova's limits"))?);
    Ok(quota)
}

/// With unified limits, Nova reports 0 cores or RAM where no such limit is registered.
pub fn without_unknown(limits: Resources) -> Resources {
    let allows_servers = limits.get(Resources::INSTANCES) != Some(Amount::ZERO);
    limits
        .iter()
        .filter(|(_, limit)| !allows_servers || *limit > Amount::ZERO)
        .map(|(name, it)| (name.clone(), it))
        .collect()
}

async fn of_volumes(provider: &Provider, session: &Session) -> Result<Quota, Fault> {
    if !provider.server_labels().any(|label| label.volume.is_some()) || !session.has(Service::Volume).await? {
        return Ok(Quota::default());
    }
    let limits = limits(session, Service::Volume, &CINDER).await?;
    let volumes = session.pages(Call::get(Service::Volume, &["volumes", "detail"]), "volumes").await?;
    Ok(Quota { limits, other_usage: volumes.iter().filter_map(volume_usage).collect(), ..Quota::default() })
}

/// Leaves out what is unlimited, which OpenStack writes as -1.
async fn limits(session: &Session, service: Service, keys: &[(&str, &str)]) -> Result<Resources, Fault> {
    let reply = session.send(Call::get(service, &["limits"])).await?;
    let limit = |key| reply["limits"]["absolute"][key].as_i64().filter(|limit| *limit >= 0);
    Ok(keys.iter().filter_map(|(resource, key)| Some((*resource, limit(*key)?))).collect())
}

pub fn volume_usage(volume: &Value) -> Option<Usage> {
    let attachments = volume["attachments"].as_array().into_iter().flatten();
    IN_TRANSIT.iter().all(|status| volume["status"] != *status).then(|| Usage {
        cost: Resources::from_iter([(VOLUMES, 1), (VOLUME_GB, volume["size"].as_i64().unwrap_or(0))]),
        instances: attachments.filter_map(|it| it["server_id"].as_str().map(str::to_owned)).collect(),
    })
}

/// If the server's flavor cannot be known, only the instance counts.
pub fn cost(server: &Server, flavors: &[Flavor]) -> Resources {
    let listed = flavors.iter().find(|flavor| server.flavor["id"] == *flavor.id);
    let cores = server.flavor["vcpus"].as_i64().or(listed.map(|flavor| flavor.vcpus));
    let ram = server.flavor["ram"].as_i64().or(listed.map(|flavor| flavor.ram));
    Resources::instance(cores.unwrap_or(0).into(), ram.unwrap_or(0).into())
}
