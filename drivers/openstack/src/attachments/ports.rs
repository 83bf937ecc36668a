//! The Neutron ports that Nova or Zun makes for a node.

use std::net::IpAddr;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use slipway_cloud::mark::Mark;
use slipway_driver::{Error, ErrorKind, ExternalKind, ExternalObject, ExternalRef, Result, lock};
use tokio::time::Instant;

use super::{Attachments, Holders, ensure_marked, in_use};
use crate::replies::{list, list_if_offered, or_default};
use crate::session::{Call, Service};

pub const PORTS: &str = "ports";
/// How long after a deletion a port that appears for the server or capsule is still known to be the node's.
const LATE_PORTS_WITHIN: Duration = Duration::from_secs(3600);
/// The sweep lists all of the project's ports, and needs little of each.
const SWEEP_FIELDS: [&str; 6] = ["id", "name", "description", "device_id", "device_owner", "tenant_id"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Port {
    pub id: String,
    pub network_id: String,
    pub mac_address: Option<String>,
    pub fixed_ips: Vec<FixedIp>,
    pub created_at: Option<String>,
    #[serde(deserialize_with = "or_default")]
    name: String,
    #[serde(deserialize_with = "or_default")]
    description: String,
    #[serde(deserialize_with = "or_default")]
    device_id: String,
    #[serde(deserialize_with = "or_default")]
    device_owner: String,
    tenant_id: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct FixedIp {
    pub ip_address: IpAddr,
}

impl Port {
    /// Nova and Zun make ports without a name or a description. One that has either is an admin's.
    fn is_blank(&self) -> bool {
        self.name.is_empty() && self.description.is_empty()
    }

    /// The service that knows its device. `None` for a router's port and the like.
    fn keeper(&self) -> Option<Service> {
        match &*self.device_owner {
            "compute:zun" => Some(Service::Container),
            owner => (owner.is_empty() || owner.starts_with("compute:")).then_some(Service::Compute),
        }
    }

    fn is_loose(&self, holders: Holders) -> bool {
        let devices = match self.keeper() {
            Some(Service::Container) => holders.capsules,
            Some(_) => holders.servers,
            None => None,
        };
        devices.is_some_and(|devices| !devices.ids.contains(&self.device_id))
    }
}

impl Attachments {
    pub(super) async fn ports_of(&self, device: &str) -> Result<Vec<Port>> {
        let call = Call::get(Service::Network, &[PORTS]).query("device_id", device);
        let ports: Vec<Port> = list_if_offered(&self.session, call, PORTS).await?;
        // Neutron ignores a filter that it does not know.
        Ok(ports.into_iter().filter(|port| port.device_id == device).collect())
    }

    /// A failure is only logged: the node works, and its deletion finds its ports by the device's id too.
    pub async fn mark_ports(&self, device: &str, mark: &Mark) {
        let marking = async {
            if self.session.has(Service::Network).await? {
                for port in self.ports_of(device).await?.iter().filter(|port| port.is_blank()) {
                    self.update_port(port, json!({"description": mark.description()})).await?;
                }
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = marking.await {
            tracing::warn!("Cannot mark the ports of {device}: {error}");
        }
    }

    /// Replaces the security groups of the device's ports with those that have these ids.
    pub async fn secure_ports(&self, device: &str, groups: &[String]) -> Result<()> {
        let ports = self.ports_of(device).await?;
        if ports.is_empty() {
            return Err(Error::new(ErrorKind::TryAgain, "it has no port to put the security groups on"));
        }
        for port in &ports {
            self.update_port(port, json!({"security_groups": groups})).await?;
        }
        Ok(())
    }

    async fn update_port(&self, port: &Port, fields: Value) -> Result<()> {
        let call = Call::put(Service::Network, &[PORTS, &port.id], json!({"port": fields}));
        self.session.send(call).await.map(drop).map_err(|it| it.during(format!("updating port {}", port.id)))
    }

    fn mark_of_port(&self, port: &Port) -> Option<Mark> {
        match port.is_blank() {
            true => lock(&self.departed).get(&port.device_id).map(|(mark, _)| mark.clone()),
            false => Mark::in_description(&port.description, &self.provider.name),
        }
    }

    pub(super) async fn release_ports(&self, devices: &[String], resource: &ExternalRef) -> Result<()> {
        let ExternalRef { node, pool, claim, .. } = resource;
        for device in devices {
            let stamp = Some(claim.stamp.clone()).filter(|stamp| !stamp.site.as_str().is_empty());
            let mark =
                Mark { provider: self.provider.name.clone(), node: node.clone(), pool: pool.clone(), stamp };
            lock(&self.departed).insert(device.clone(), (mark, Instant::now()));
            for port in self.ports_of(device).await? {
                if port.is_blank()
                    || self.mark_of_port(&port).is_some_and(|it| it.goes_with(resource, &port.id))
                {
                    self.remove(Service::Network, PORTS, &port.id).await?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn loose_ports(&self, holders: Holders<'_>) -> Result<Vec<ExternalObject>> {
        lock(&self.departed).retain(|_, (_, since)| since.elapsed() < LATE_PORTS_WITHIN);
        if !self.provider.sweeps_ports || !self.session.has(Service::Network).await? {
            return Ok(Vec::new());
        }
        // Admins and the owner of a network also see the ports of other projects, whose servers we may not see.
        let project = self.session.project().await?;
        let call = Call::get(Service::Network, &[PORTS]).query("tenant_id", &project);
        let call = SWEEP_FIELDS.iter().fold(call, |call, field| call.query("fields", field));
        let ports: Vec<Port> = list(&self.session, call, PORTS).await?;
        let loose = ports.iter().filter(|it| it.tenant_id.as_ref() == Some(&project) && it.is_loose(holders));
        let kind = ExternalKind::Attachment(PORTS.into());
        Ok(loose.filter_map(|port| Some(self.mark_of_port(port)?.listed(&port.id, kind.clone()))).collect())
    }

    pub(super) async fn delete_loose_port(&self, id: &str, resource: &ExternalRef) -> Result<()> {
        let Some(port) = self.fetch::<Port>(Service::Network, PORTS, id).await? else { return Ok(()) };
        ensure_marked(self.mark_of_port(&port), resource, id)?;
        let keeper = port.keeper().ok_or_else(|| in_use(&port.device_owner))?;
        if !port.device_id.is_empty() {
            self.ensure_gone(keeper, &port.device_id).await?;
        }
        self.remove(Service::Network, PORTS, id).await
    }
}
