//! A server as Nova describes it.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::addresses::Address;
use crate::mark::Mark;
use crate::replies::or_default;
use crate::tags::{Tags, texts};

/// Every field may be missing or null: one odd server of someone else's must not spoil a listing.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Server {
    pub id: String,
    #[serde(deserialize_with = "or_default")]
    pub status: String,
    #[serde(rename = "OS-EXT-STS:task_state")]
    pub task: Option<String>,
    #[serde(deserialize_with = "texts")]
    pub metadata: Tags,
    #[serde(rename = "hostId")]
    pub host_id: Option<String>,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    pub zone: Option<String>,
    /// Its `vcpus` and `ram` from microversion 2.47, and its `id` before.
    pub flavor: Value,
    fault: Value,
    #[serde(rename = "os-extended-volumes:volumes_attached")]
    volumes: Value,
    #[serde(deserialize_with = "or_default")]
    addresses: Map<String, Value>,
    #[serde(rename = "accessIPv4")]
    access_ipv4: Option<String>,
    #[serde(rename = "accessIPv6")]
    access_ipv6: Option<String>,
}

impl Server {
    pub fn is_gone(&self) -> bool {
        self.status == "DELETED" || self.is_soft_deleted()
    }

    /// It has left Nova's quota and listings, but keeps its ports and volumes.
    pub fn is_soft_deleted(&self) -> bool {
        self.status == "SOFT_DELETED"
    }

    pub fn mark(&self, provider: &str) -> Option<Mark> {
        Mark::in_tags(&self.metadata, provider)
    }

    /// The ids of the volumes that Nova is to delete with it, or of those that it is to keep.
    pub fn volumes(&self, to_delete: bool) -> impl Iterator<Item = &str> {
        let all = self.volumes.as_array().into_iter().flatten();
        all.filter(move |it| it["delete_on_termination"] == to_delete).filter_map(|it| it["id"].as_str())
    }

    pub fn is_leaving(&self) -> bool {
        self.is_gone() || matches!(self.task.as_deref(), Some("deleting" | "soft-deleting"))
    }

    pub fn fault(&self) -> Option<&str> {
        self.fault["message"].as_str()
    }

    pub fn addresses(&self) -> Vec<Address> {
        let address = |network: &String, entry: &Value| {
            Some(Address {
                ip: entry["addr"].as_str()?.parse().ok()?,
                network: network.clone(),
                floating: entry["OS-EXT-IPS:type"] == "floating",
                mac: entry["OS-EXT-IPS-MAC:mac_addr"].as_str().map(str::to_owned),
            })
        };
        let networks = self.addresses.iter().filter_map(|(name, entries)| Some((name, entries.as_array()?)));
        networks.flat_map(|(name, entries)| entries.iter().filter_map(move |it| address(name, it))).collect()
    }

    pub fn access_addresses(&self) -> Vec<IpAddr> {
        self.access_ipv4.iter().chain(&self.access_ipv6).filter_map(|text| text.parse().ok()).collect()
    }
}
