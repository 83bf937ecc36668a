//! The project's limits, less what is not this provider's.

use std::collections::BTreeSet;

use serde_json::Value;
use slipway_driver::{Amount, Resources, Result, SiteId};

use super::Servers;
use super::catalog::Flavor;
use super::roster::Roster;
use super::server::Server;
use crate::config::{VOLUME_GB, VOLUMES};
use crate::session::{Call, Fault, Service};

const NOVA: [(&str, &str); 3] = [
    (Resources::INSTANCES, "maxTotalInstances"),
    (Resources::CORES, "maxTotalCores"),
    (Resources::RAM, "maxTotalRAMSize"),
];
const CINDER: [(&str, &str); 2] = [(VOLUMES, "maxTotalVolumes"), (VOLUME_GB, "maxTotalVolumeGigabytes")];
/// A volume on its way to or from a server names none, and may well be ours.
const IN_TRANSIT: [&str; 6] = ["creating", "downloading", "reserved", "attaching", "detaching", "deleting"];

pub struct Limits {
    pub totals: Resources,
    pub volumes: Vec<Value>,
}

impl Servers {
    pub(super) async fn limits(&self) -> Result<Limits> {
        let (nova, cinder) = tokio::join!(self.totals(Service::Compute, &NOVA), self.volume_limits());
        let mut limits = cinder.unwrap_or_else(|fault| {
            // Cinder enforces them all the same, and labels without volumes must not suffer.
            tracing::warn!("Provider {} goes on without Cinder's limits: {fault}", self.provider.name);
            Limits { totals: Resources::default(), volumes: Vec::new() }
        });
        limits.totals += &nova.map_err(|fault| fault.during("reading Nova's limits"))?;
        Ok(limits)
    }

    async fn volume_limits(&self) -> Result<Limits, Fault> {
        let mut limits = Limits { totals: Resources::default(), volumes: Vec::new() };
        let needed = self.provider.server_labels().any(|label| label.volume.is_some());
        if needed && self.session.has(Service::Volume).await? {
            limits.totals = self.totals(Service::Volume, &CINDER).await?;
            limits.volumes =
                self.session.pages(Call::get(Service::Volume, &["volumes", "detail"]), "volumes").await?;
        }
        Ok(limits)
    }

    /// Leaves out what is unlimited, which OpenStack writes as -1.
    async fn totals(&self, service: Service, keys: &[(&str, &str)]) -> Result<Resources, Fault> {
        let reply = self.session.send(Call::get(service, &["limits"])).await?;
        let total = |key| reply["limits"]["absolute"][key].as_i64().filter(|total| *total >= 0);
        Ok(keys.iter().filter_map(|(resource, key)| Some((*resource, total(*key)?))).collect())
    }
}

impl Limits {
    /// Until one of our `sites` is known, every server with the provider's name counts as ours.
    pub fn less_others(
        &self,
        roster: &Roster,
        flavors: &[Flavor],
        provider: &str,
        sites: &BTreeSet<SiteId>,
    ) -> Resources {
        let is_ours = |server: &Server| {
            let Some(mark) = server.mark(provider) else { return false };
            sites.is_empty() || mark.stamp.is_none_or(|stamp| sites.contains(&stamp.site))
        };
        let mut others = Resources::default();
        for server in roster.existing().filter(|server| !is_ours(server)) {
            others += &cost(server, flavors);
        }
        for volume in self.volumes.iter().filter(|volume| IN_TRANSIT.iter().all(|it| volume["status"] != *it))
        {
            let attachments = volume["attachments"].as_array().into_iter().flatten();
            let mut servers = attachments.filter_map(|it| roster.get(it["server_id"].as_str()?));
            if !servers.any(|server| is_ours(server)) {
                others +=
                    &Resources::from_iter([(VOLUMES, 1), (VOLUME_GB, volume["size"].as_i64().unwrap_or(0))]);
            }
        }
        // Below 0, a limit would block even the labels that need none of it.
        let left = |name: &str, total: Amount| (total - others.amount(name)).max(Amount::ZERO);
        self.totals.iter().map(|(name, total)| (name.clone(), left(name, total))).collect()
    }
}

/// Of a server whose flavor cannot be known, only the instance counts.
fn cost(server: &Server, flavors: &[Flavor]) -> Resources {
    let listed = flavors.iter().find(|flavor| server.flavor["id"] == *flavor.id);
    let cores = server.flavor["vcpus"].as_i64().or(listed.map(|flavor| flavor.vcpus));
    let ram = server.flavor["ram"].as_i64().or(listed.map(|flavor| flavor.ram));
    Resources::instance(cores.unwrap_or(0).into(), ram.unwrap_or(0).into())
}
