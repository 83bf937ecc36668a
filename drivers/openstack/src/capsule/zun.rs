//! Zun's capsule API.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use serde::Deserialize;
use slipway_driver::Result;

use crate::addresses::Address;
use crate::listing::Source;
use crate::networks::Networks;
use crate::replies::{list, or_default};
use crate::session::{Call, Service, Session};
use crate::tags::{Tags, texts};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Capsule {
    pub uuid: String,
    #[serde(deserialize_with = "or_default")]
    pub status: String,
    pub status_reason: Option<String>,
    #[serde(deserialize_with = "texts")]
    pub labels: Tags,
    /// By the network's id.
    #[serde(deserialize_with = "or_default")]
    addresses: BTreeMap<String, Vec<Attachment>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Attachment {
    addr: IpAddr,
}

impl Capsule {
    pub fn has_address(&self) -> bool {
        self.addresses.values().any(|attachments| !attachments.is_empty())
    }

    pub fn addresses(&self, networks: &Networks) -> Vec<Address> {
        let mut addresses = Vec::new();
        for (id, attachments) in &self.addresses {
            let name = networks.all.iter().find(|network| network.id == *id).map_or(id, |it| &it.name);
            let address =
                |it: &Attachment| Address { ip: it.addr, network: name.clone(), floating: false, mac: None };
            addresses.extend(attachments.iter().map(address));
        }
        addresses
    }
}

/// Before this microversion, a capsule's name and labels have other keys.
pub fn versioned(call: Call) -> Call {
    call.microversion(1, 32)
}

/// All of the project's capsules, since Zun has no filter.
pub struct Zun(pub Arc<Session>);

impl Source for Zun {
    type Contents = Vec<Capsule>;

    async fn list(&self, _: Option<&Self::Contents>) -> Result<Self::Contents> {
        list(&self.0, versioned(Call::get(Service::Container, &["capsules"])), "capsules").await
    }
}
