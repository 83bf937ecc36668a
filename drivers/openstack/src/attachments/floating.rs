//! The floating IP of a server or capsule: made for it, and deleted with it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};
use slipway_cloud::addresses::Address;
use slipway_cloud::listing::Source;
use slipway_cloud::mark::Mark;
use slipway_driver::{Calls, Error, ErrorKind, ExternalKind, ExternalObject, ExternalRef, Result};

use super::ports::Port;
use super::{Attachments, ensure_marked, in_use};
use crate::networks::Networks;
use crate::replies::{list_if_offered, or_default, parse};
use crate::session::{Call, Service, Session};

pub const FLOATING_IPS: &str = "floatingips";
const ACTIVE_WITHIN: Duration = Duration::from_secs(60);
/// From a record's creation to that of its floating IP: three attempts of an hour, and a margin for the clocks.
const LONGEST_LAUNCH: SignedDuration = SignedDuration::from_hours(4);

#[derive(Clone, Debug, Deserialize)]
pub struct FloatingIp {
    id: String,
    floating_ip_address: IpAddr,
    port_id: Option<String>,
    status: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    description: String,
    created_at: Option<String>,
    tenant_id: Option<String>,
}

impl FloatingIp {
    pub(super) fn mark(&self, provider: &str) -> Option<Mark> {
        Mark::in_description(&self.description, provider)
    }

    /// Nodepool marks no address, but its record names the one that it made. An address of a later date has been
    /// released and given out again.
    fn is_nodepools(&self, ExternalRef { claim, location, .. }: &ExternalRef) -> bool {
        let recorded = claim.stamp.record.parse().ok().and_then(|it| Timestamp::from_microsecond(it).ok());
        let created = self.created_at.as_ref().and_then(|text| text.parse::<Timestamp>().ok());
        claim.is_legacy
            && self.description.is_empty()
            && location.public_ipv4 == Some(self.floating_ip_address.to_string())
            && created.zip(recorded).is_none_or(|(it, record)| it.duration_since(record) < LONGEST_LAUNCH)
    }
}

/// The project's own. An admin's login also sees those of others.
pub struct FloatingIps(pub Arc<Session>);

impl Source for FloatingIps {
    type Contents = Vec<FloatingIp>;

    async fn list(&self, _: Option<&Self::Contents>) -> Result<Self::Contents> {
        if !self.0.has(Service::Network).await? {
            return Ok(Vec::new());
        }
        let project = self.0.project().await?;
        let call = Call::get(Service::Network, &[FLOATING_IPS]).query("tenant_id", &project);
        let mut all: Self::Contents = list_if_offered(&self.0, call, FLOATING_IPS).await?;
        all.retain(|it| it.tenant_id.as_ref() == Some(&project));
        Ok(all)
    }
}

impl Attachments {
    /// Gives the server a floating IP. `None` if the cloud has no floating IPs to give, or the server nowhere to put
    /// one.
    pub async fn floating_ip(
        &self,
        server: &str,
        mark: &Mark,
        networks: &Networks,
    ) -> Result<Option<Address>> {
        if !self.are_offered().await? {
            return Ok(None);
        }
        let ports = self.ports_of(server).await?;
        // Nova is slow to show one that the cloud or an earlier launcher has attached.
        let floating = match self.floating_ip_on(&ports).await? {
            Some(attached) => Some(attached),
            None => self.create_floating_ip(&ports, mark, networks).await?,
        };
        let Some(floating) = floating else { return Ok(None) };
        self.until_active(&floating).await?;
        let port = ports.iter().find(|port| floating.port_id.as_ref() == Some(&port.id));
        let network =
            networks.all.iter().find(|network| port.is_some_and(|port| port.network_id == network.id));
        Ok(Some(Address {
            ip: floating.floating_ip_address,
            network: network.map(|network| network.name.clone()).unwrap_or_default(),
            floating: true,
            mac: port.and_then(|port| port.mac_address.clone()),
        }))
    }

    async fn floating_ip_on(&self, ports: &[Port]) -> Result<Option<FloatingIp>> {
        for port in ports {
            let call = Call::get(Service::Network, &[FLOATING_IPS]).query("port_id", &port.id);
            let listed: Vec<FloatingIp> = list_if_offered(&self.session, call, FLOATING_IPS).await?;
            // Neutron ignores a filter that it does not know.
            if let Some(attached) = listed.into_iter().find(|it| it.port_id.as_ref() == Some(&port.id)) {
                return Ok(Some(attached));
            }
        }
        Ok(None)
    }

    /// The node's ports must be gone. An address that is attached even so has been moved by an admin, and stays.
    pub(super) async fn release_floating_ips(&self, resource: &ExternalRef) -> Result<()> {
        if !self.are_offered().await? {
            return Ok(());
        }
        for it in self.floating_ips.next().await?.iter().filter(|it| it.port_id.is_none()) {
            let is_marked = it.mark(&self.provider.name).is_some_and(|mark| mark.goes_with(resource, &it.id));
            if is_marked || it.is_nodepools(resource) {
                self.remove(Service::Network, FLOATING_IPS, &it.id).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn loose_floating_ips(&self) -> Result<Vec<ExternalObject>> {
        if !self.are_offered().await? {
            return Ok(Vec::new());
        }
        let (all, kind) = (self.floating_ips.next().await?, ExternalKind::Attachment(FLOATING_IPS.into()));
        let loose = all.iter().filter(|it| it.port_id.is_none());
        Ok(loose.filter_map(|it| Some(it.mark(&self.provider.name)?.listed(&it.id, kind.clone()))).collect())
    }

    pub(super) async fn delete_loose_floating_ip(&self, id: &str, resource: &ExternalRef) -> Result<()> {
        let found = self.fetch::<FloatingIp>(Service::Network, FLOATING_IPS, id).await?;
        let Some(floating) = found else { return Ok(()) };
        ensure_marked(floating.mark(&self.provider.name), resource, id)?;
        match floating.port_id {
            Some(port) => Err(in_use(&format!("port {port}"))),
            None => self.remove(Service::Network, FLOATING_IPS, id).await,
        }
    }

    /// Carries out `clean-floating-ips`: deletes the unattached addresses that the core does not judge by a stamp. Ours
    /// are attached from the moment that they are made, so this takes none from a launch.
    pub async fn clean_floating_ips(&self) -> Result<u64> {
        let is_stamped = |it: &FloatingIp| it.mark(&self.provider.name).is_some_and(|it| it.stamp.is_some());
        // One that cannot be deleted must not shield the others.
        let mut outcomes = Vec::new();
        for unused in
            self.floating_ips.next().await?.iter().filter(|it| it.port_id.is_none() && !is_stamped(it))
        {
            let deleted = self.remove(Service::Network, FLOATING_IPS, &unused.id).await;
            let log =
                |(): &()| tracing::info!("Deleted the unattached floating IP {}", unused.floating_ip_address);
            outcomes.push(deleted.inspect(log).map(|()| 1));
        }
        outcomes.into_iter().sum()
    }

    pub(super) async fn are_offered(&self) -> Result<bool> {
        Ok(self.session.cloud().await?.floating_ips && self.session.has(Service::Network).await?)
    }

    async fn create_floating_ip(
        &self,
        ports: &[Port],
        mark: &Mark,
        networks: &Networks,
    ) -> Result<Option<FloatingIp>> {
        let Some(source) = self.source(networks).await? else { return Ok(None) };
        let destinations = match (&networks.nat_destination, ports) {
            (_, [] | [_]) => ports.iter().map(|port| port.network_id.clone()).collect(),
            (Some(network), _) => vec![network.clone()],
            (None, _) => self.networks_with_gateways().await?,
        };
        let candidates = ports.iter().filter(|port| destinations.contains(&port.network_id));
        let candidates = candidates
            .filter_map(|port| Some((port, port.fixed_ips.iter().find(|fixed| fixed.ip_address.is_ipv4())?)));
        let Some((port, fixed)) = candidates.max_by_key(|(port, _)| &port.created_at) else {
            return Ok(None);
        };
        let body = json!({"floatingip": {
            "floating_network_id": source,
            "port_id": port.id,
            "fixed_ip_address": fixed.ip_address,
            "description": mark.description(),
        }});
        let reply = self.session.send(Call::post(Service::Network, &[FLOATING_IPS], body)).await;
        parse("floating IP", &reply.map_err(|fault| fault.during("creating a floating IP"))?["floatingip"])
    }

    async fn source(&self, networks: &Networks) -> Result<Option<String>> {
        if networks.nat_source.is_some() {
            return Ok(networks.nat_source.clone());
        }
        let routers = self.everything("routers").await?;
        let mut running = routers.iter().filter(|router| router["admin_state_up"] == true);
        Ok(running
            .find_map(|router| router["external_gateway_info"]["network_id"].as_str())
            .map(str::to_owned))
    }

    async fn networks_with_gateways(&self) -> Result<Vec<String>> {
        let subnets = self.everything("subnets").await?;
        let routed = subnets.iter().filter(|subnet| subnet["gateway_ip"].is_string());
        Ok(routed.filter_map(|subnet| subnet["network_id"].as_str()).map(str::to_owned).collect())
    }

    pub(super) async fn everything(&self, kind: &'static str) -> Result<Vec<Value>> {
        list_if_offered(&self.session, Call::get(Service::Network, &[kind]), kind).await
    }

    async fn until_active(&self, floating: &FloatingIp) -> Result<()> {
        let is_active = |it: &FloatingIp| it.id == floating.id && it.status.as_deref() == Some("ACTIVE");
        if is_active(floating) {
            return Ok(());
        }
        let mut outage = None;
        let wait = async {
            loop {
                match self.floating_ips.next().await {
                    Ok(all) if all.iter().any(is_active) => break,
                    listing => outage = listing.err(),
                }
            }
        };
        let outcome = Calls::within(ACTIVE_WITHIN, wait).await;
        let (address, seconds) = (floating.floating_ip_address, ACTIVE_WITHIN.as_secs());
        let late = format!("its floating IP {address} is not active after {seconds} s");
        outcome.ok_or_else(|| outage.unwrap_or_else(|| Error::new(ErrorKind::Outage, late)))
    }
}

#[cfg(test)]
mod tests {
    use slipway_driver::{Claim, Location, Stamp};

    use super::*;

    #[test]
    fn an_unmarked_address_is_nodepools_only_if_its_record_names_it() {
        for (is_legacy, address, description, created_at, expected) in [
            (true, "10.0.0.1", "", "1970-01-01T00:05:00Z", true),
            (false, "10.0.0.1", "", "1970-01-01T00:05:00Z", false),
            (true, "10.0.0.2", "", "1970-01-01T00:05:00Z", false),
            (true, "10.0.0.1", "for the gateway", "1970-01-01T00:05:00Z", false),
            (true, "10.0.0.1", "", "1970-01-02T00:00:00Z", false),
        ] {
            let resource = ExternalRef {
                claim: Claim { stamp: Stamp { record: "1000000".into(), ..Stamp::default() }, is_legacy },
                location: Location { public_ipv4: Some("10.0.0.1".into()), ..Location::default() },
                ..ExternalRef::default()
            };
            let reply = json!({"id": "", "floating_ip_address": address, "description": description, "created_at": created_at});
            assert_eq!(parse::<FloatingIp>("", &reply).unwrap().is_nodepools(&resource), expected, "{reply}");
        }
    }
}
