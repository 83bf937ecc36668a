//! The project's networks, and the part that each plays.

use serde::Deserialize;
use slipway_cloud::addresses::{Routing, host_has_ipv6};
use slipway_driver::{Error, ErrorKind, Result};

use crate::clouds::{Cloud, NetworkHint};
use crate::names;
use crate::replies::{list_if_offered, or_default};
use crate::session::{Call, Service, Session};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Network {
    pub id: String,
    #[serde(deserialize_with = "or_default")]
    pub name: String,
    #[serde(rename = "router:external", deserialize_with = "or_default")]
    is_external: bool,
    #[serde(rename = "shared", deserialize_with = "or_default")]
    is_shared: bool,
    #[serde(rename = "provider:physical_network")]
    physical_network: Option<String>,
}

#[derive(Debug, Default)]
pub struct Networks {
    pub all: Vec<Network>,
    pub routing: Routing,
    /// The id of the one for a server whose label names none.
    pub default: Option<String>,
    /// The id of the one that floating IPs come from.
    pub nat_source: Option<String>,
    /// The id of the one that floating IPs lead to, if `clouds.yaml` says.
    pub nat_destination: Option<String>,
}

impl Networks {
    pub async fn fetch(session: &Session) -> Result<Self> {
        let cloud = session.cloud().await?;
        let all = match session.has(Service::Network).await? {
            true => list_if_offered(session, Call::get(Service::Network, &["networks"]), "networks").await?,
            false => Vec::new(),
        };
        Ok(Self::classify(all, &cloud, host_has_ipv6().await))
    }

    fn classify(all: Vec<Network>, cloud: &Cloud, host_has_ipv6: bool) -> Self {
        let hint = |network: &Network| cloud.networks.iter().find(|hint| network.is(&hint.name));
        let marked =
            |mark: fn(&NetworkHint) -> bool| all.iter().find(|network| hint(network).is_some_and(mark));
        let (external, internal): (Vec<_>, Vec<_>) = all.iter().partition(|network| match hint(network) {
            Some(hint) => hint.routes_ipv4_externally,
            None => network.is_external || network.physical_network.is_some(),
        });
        let name = |network: &Network| network.name.clone();
        let id = |network: &Network| network.id.clone();
        let default = marked(|hint| hint.default_interface);
        Self {
            routing: Routing {
                external: external.into_iter().map(name).collect(),
                internal: internal.into_iter().map(name).collect(),
                default_interface: default.map(name),
                private: cloud.private,
                force_ipv4: cloud.force_ipv4,
                no_public_ipv4: !cloud.use_external_network,
                no_private_ipv4: !cloud.use_internal_network,
                host_has_ipv6,
            },
            default: default.map(id),
            nat_source: marked(|hint| hint.nat_source)
                .or_else(|| all.iter().find(|it| it.is_external))
                .map(id),
            nat_destination: marked(|hint| hint.nat_destination).map(id),
            all,
        }
    }

    /// The networks that a server with these `interfaces` may be on. Empty unless it would seem to need a floating IP
    /// on each of them.
    pub fn without_public_addresses(&self, interfaces: &[String]) -> Vec<&str> {
        let is_chosen = |it: &&Network| {
            if interfaces.is_empty() { !it.is_external || it.is_shared } else { interfaces.contains(&it.id) }
        };
        let chosen = Vec::from_iter(self.all.iter().filter(is_chosen));
        let is_public = |it: &&Network| self.routing.external.contains(&it.name) || it.name == "public";
        let needs_one = !self.routing.private && self.nat_source.is_some() && !chosen.iter().any(is_public);
        chosen.into_iter().filter(|_| needs_one).map(|it| &*it.id).collect()
    }

    /// The id of the network with this name or id.
    pub fn find(&self, wanted: &str) -> Result<String> {
        let ids = self.all.iter().filter(|network| network.is(wanted)).map(|network| &*network.id).collect();
        names::at_most_one("network", wanted, ids)?.map(str::to_owned).ok_or_else(|| {
            let known = self.all.iter().map(|network| &network.name);
            Error::new(ErrorKind::Never, names::unknown("network", wanted, "the project", known))
        })
    }
}

impl Network {
    fn is(&self, name_or_id: &str) -> bool {
        self.name == name_or_id || self.id == name_or_id
    }
}

#[cfg(test)]
mod tests {
    use slipway_cloud::addresses::Address;

    use super::*;

    #[test]
    fn a_cloud_can_leave_out_either_kind_of_address() {
        let addresses = [("public", "10.9.0.1"), ("private", "10.0.0.1")].map(|(network, ip)| Address {
            ip: ip.parse().unwrap(),
            network: network.into(),
            floating: false,
            mac: None,
        });
        for (keys, expected) in [
            ("", (true, true)),
            ("use_external_network: false", (false, true)),
            ("use_internal_network: false", (true, false)),
        ] {
            let chosen =
                Networks::classify(Vec::new(), &Cloud::with(keys), false).routing.choose(&addresses, &[]);
            assert_eq!((chosen.public_ipv4.is_some(), chosen.private_ipv4.is_some()), expected, "{keys}");
        }
    }
}
