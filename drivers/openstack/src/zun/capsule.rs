//! A capsule as Zun describes it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Deserialize;
use slipway_cloud::addresses::Address;
use slipway_cloud::mark::Tags;
use slipway_cloud::tags::texts;
use slipway_cloud::{Instance, State};

use crate::networks::Networks;
use crate::replies::or_default;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Capsule {
    pub uuid: String,
    #[serde(deserialize_with = "or_default")]
    pub status: String,
    pub status_reason: Option<String>,
    #[serde(deserialize_with = "texts")]
    pub labels: Tags,
    /// The capsule's addresses, by the network's id.
    #[serde(deserialize_with = "or_default")]
    addresses: BTreeMap<String, Vec<Attachment>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Attachment {
    addr: IpAddr,
}

impl Instance for Capsule {
    fn id(&self) -> &str {
        &self.uuid
    }

    fn tags(&self) -> &Tags {
        &self.labels
    }

    /// Nothing shows that a deletion is under way, and a capsule in state `Deleted` still has to be removed.
    fn state(&self) -> State {
        match &*self.status {
            "Running" if self.has_address() => State::Running,
            "Running" => State::Starting("has no address yet".to_owned()),
            status @ ("Error" | "Failed" | "Dead" | "Stopped" | "Succeeded" | "Deleted") => {
                let reason = self.status_reason.as_deref().unwrap_or("Zun gives no reason");
                State::Failed(Some(format!("it is in state {status}: {reason}")))
            }
            status => State::Starting(format!("is in state {status}")),
        }
    }

    /// Zun forgets a capsule that is deleted too early, and then goes on to make its port.
    fn is_unsettled(&self) -> bool {
        self.status == "Creating" && !self.has_address()
    }
}

impl Capsule {
    fn has_address(&self) -> bool {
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
