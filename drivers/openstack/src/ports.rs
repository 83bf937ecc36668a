//! Neutron's ports and floating IPs, and the sweeps for those that nothing uses.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use serde::Deserialize;
use slipway_driver::Result;
use tokio::time::Instant;

use crate::replies::{found, list, list_if_offered, or_default};
use crate::session::{Call, Service, Session};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Port {
    pub id: String,
    pub network_id: String,
    pub mac_address: Option<String>,
    pub fixed_ips: Vec<FixedIp>,
    pub created_at: Option<String>,
    #[serde(deserialize_with = "or_default")]
    status: String,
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

#[derive(Clone, Debug, Deserialize)]
pub struct FloatingIp {
    pub id: String,
    pub floating_ip_address: IpAddr,
    pub port_id: Option<String>,
    pub status: Option<String>,
    pub description: Option<String>,
    tenant_id: Option<String>,
}

// Neutron ignores a filter that it does not know, so each is applied here again before anything is deleted.

pub async fn of_device(session: &Session, id: &str) -> Result<Vec<Port>> {
    let call = Call::get(Service::Network, &["ports"]).query("device_id", id);
    let ports: Vec<Port> = list_if_offered(session, call, "ports").await?;
    Ok(ports.into_iter().filter(|port| port.device_id == id).collect())
}

pub async fn floating_ips(
    session: &Session,
    filter: Option<(&'static str, &str)>,
) -> Result<Vec<FloatingIp>> {
    let call = Call::get(Service::Network, &["floatingips"]);
    let call = filter.into_iter().fold(call, |call, (key, value)| call.query(key, value));
    list_if_offered(session, call, "floatingips").await
}

pub async fn floating_ips_on(session: &Session, ports: &[Port]) -> Result<Vec<FloatingIp>> {
    let mut attached = Vec::new();
    for port in ports {
        let listed = floating_ips(session, Some(("port_id", &port.id))).await?;
        attached.extend(listed.into_iter().filter(|it| it.port_id.as_ref() == Some(&port.id)));
    }
    Ok(attached)
}

/// It may be gone already. `kind` is `ports` or `floatingips`.
pub async fn delete(session: &Session, kind: &str, id: &str) -> Result<()> {
    let reply = found(session.send(Call::delete(Service::Network, &[kind, id])).await);
    reply.map(drop).map_err(|fault| fault.during(format!("deleting {kind}/{id}")))
}

/// Ours are attached from the moment that they are made, so this takes none from a launch.
pub async fn sweep_floating_ips(session: &Session) -> Result<u64> {
    let mut outcomes = Vec::new();
    let project = Some(session.project().await?);
    let listed = floating_ips(session, None).await?;
    for unused in listed.iter().filter(|it| it.port_id.is_none() && it.tenant_id == project) {
        let deleted = delete(session, "floatingips", &unused.id).await;
        let address = unused.floating_ip_address;
        outcomes.push(
            deleted.inspect(|()| tracing::info!("Deleted the unattached floating IP {address}")).map(|()| 1),
        );
    }
    outcomes.into_iter().sum()
}

/// Deletes ports that are down in two rounds running, unless their server exists.
#[derive(Default)]
pub struct PortSweep {
    last_round: Option<Instant>,
    suspects: BTreeSet<String>,
}

impl PortSweep {
    pub async fn run_if_due(&mut self, session: &Session, interval: Duration) -> Result<u64> {
        if self.last_round.is_some_and(|last| last.elapsed() < interval) {
            return Ok(0);
        }
        let call = Call::get(Service::Network, &["ports"]).query("status", "DOWN");
        let mut down: Vec<Port> = list(session, call, "ports").await?;
        // Admins and the owner of a network also see the ports of other projects, whose servers we may not see.
        let project = Some(session.project().await?);
        down.retain(|port| port.tenant_id == project && port.may_be_debris());
        let before = std::mem::replace(&mut self.suspects, down.iter().map(|port| port.id.clone()).collect());
        self.last_round = Some(Instant::now());
        // One port that cannot be deleted must not shield the others.
        let mut outcomes = Vec::new();
        for port in down.iter().filter(|port| before.contains(&port.id)) {
            outcomes.push(port.delete_unless_used(session).await.map(u64::from));
        }
        outcomes.into_iter().sum()
    }
}

impl Port {
    pub fn is_zuns(&self) -> bool {
        self.device_owner == "compute:zun"
    }

    /// Zun's ports look like Nova's, but Nova cannot vouch for their devices.
    fn may_be_debris(&self) -> bool {
        let owner = &*self.device_owner;
        self.status == "DOWN" && (owner.is_empty() || owner.starts_with("compute:")) && !self.is_zuns()
    }

    async fn delete_unless_used(&self, session: &Session) -> Result<bool> {
        if !self.device_id.is_empty() {
            let server =
                found(session.send(Call::get(Service::Compute, &["servers", &self.device_id])).await);
            if server
                .map_err(|fault| fault.during(format!("looking for the server of port {}", self.id)))?
                .is_some()
            {
                return Ok(false);
            }
        }
        delete(session, "ports", &self.id).await?;
        tracing::info!("Deleted port {}, which is down and has no server", self.id);
        Ok(true)
    }
}
