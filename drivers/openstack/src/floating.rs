//! The floating IP of a server or capsule: made for it, and deleted with it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use slipway_driver::{Calls, Error, ErrorKind, Name, NodeId, Result};

use crate::addresses::Address;
use crate::listing::{Listing, Source};
use crate::networks::Networks;
use crate::ports::{self, FloatingIp, Port};
use crate::replies::{list_if_offered, parse};
use crate::session::{Call, Service, Session};

const ACTIVE_WITHIN: Duration = Duration::from_secs(60);

pub struct FloatingIps {
    provider: Name,
    session: Arc<Session>,
    all: Listing<Neutron>,
}

struct Neutron(Arc<Session>);

impl Source for Neutron {
    type Contents = Vec<FloatingIp>;

    async fn list(&self, _: Option<&Self::Contents>) -> Result<Self::Contents> {
        ports::floating_ips(&self.0, None).await
    }
}

impl FloatingIps {
    pub fn new(provider: Name, session: Arc<Session>) -> Self {
        Self { provider, all: Listing::new(Neutron(session.clone())), session }
    }

    /// `None` if the cloud has no floating IPs to give, or the server nowhere to put one.
    pub async fn provide(&self, server: &str, node: &NodeId, networks: &Networks) -> Result<Option<Address>> {
        if !self.are_offered().await? {
            return Ok(None);
        }
        let ports = ports::of_device(&self.session, server).await?;
        // Nova is slow to show one that the cloud or an earlier launcher has attached.
        let floating = match ports::floating_ips_on(&self.session, &ports).await?.pop() {
            Some(attached) => Some(attached),
            None => self.create(&ports, node, networks).await?,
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

    pub async fn release(&self, server: &str, node: &NodeId) -> Result<()> {
        if !self.are_offered().await? {
            return Ok(());
        }
        let ports = ports::of_device(&self.session, server).await?;
        let mut own = ports::floating_ips_on(&self.session, &ports).await?;
        if ports.is_empty() {
            // Someone else may have deleted the server, which only detaches its floating IP.
            let mark = self.mark(node);
            own = ports::floating_ips(&self.session, Some(("description", &mark))).await?;
            own.retain(|it| it.port_id.is_none() && it.description.as_ref() == Some(&mark));
        }
        for floating in own {
            ports::delete(&self.session, "floatingips", &floating.id).await?;
        }
        Ok(())
    }

    fn mark(&self, node: &NodeId) -> String {
        format!("Node {node} of provider {}", self.provider)
    }

    async fn are_offered(&self) -> Result<bool> {
        Ok(self.session.cloud().await?.floating_ips && self.session.has(Service::Network).await?)
    }

    async fn create(&self, ports: &[Port], node: &NodeId, networks: &Networks) -> Result<Option<FloatingIp>> {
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
            "description": self.mark(node),
        }});
        let reply = self.session.send(Call::post(Service::Network, &["floatingips"], body)).await;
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

    async fn everything(&self, kind: &'static str) -> Result<Vec<Value>> {
        list_if_offered(&self.session, Call::get(Service::Network, &[kind]), kind).await
    }

    async fn until_active(&self, floating: &FloatingIp) -> Result<()> {
        let is_active = |it: &FloatingIp| it.id == floating.id && it.status.as_deref() == Some("ACTIVE");
        if is_active(floating) {
            return Ok(());
        }
        let wait = async { while !self.all.next().await.is_ok_and(|all| all.iter().any(is_active)) {} };
        Calls::within(ACTIVE_WITHIN, wait).await.ok_or_else(|| {
            let (address, seconds) = (floating.floating_ip_address, ACTIVE_WITHIN.as_secs());
            Error::new(
                ErrorKind::TryAgain,
                format!("its floating IP {address} is not active after {seconds} s"),
            )
        })
    }
}
