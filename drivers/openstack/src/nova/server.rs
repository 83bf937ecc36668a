//! A server as Nova describes it.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::{Map, Value};
use slipway_cloud::addresses::Address;
use slipway_cloud::mark::Tags;
use slipway_cloud::tags::texts;
use slipway_cloud::{Instance, State};

use crate::replies::or_default;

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

impl Instance for Server {
    fn id(&self) -> &str {
        &self.id
    }

    fn tags(&self) -> &Tags {
        &self.metadata
    }

    fn state(&self) -> State {
        match &*self.status {
            "DELETED" => State::Deleted,
            "SOFT_DELETED" => State::SoftDeleted,
            _ if matches!(self.task.as_deref(), Some("deleting" | "soft-deleting")) => State::Deleting,
            "ERROR" => State::Failed(self.fault["message"].as_str().map(str::to_owned)),
            "ACTIVE" if self.addresses().is_empty() && self.access_addresses().is_empty() => {
                State::Starting("has no address yet".to_owned())
            }
            // A live migration does not interrupt it.
            "ACTIVE" | "MIGRATING" => State::Running,
            status => State::Starting(format!("is in state {status}")),
        }
    }
}

impl Server {
    /// The ids of the volumes that Nova is to delete with it, or of those that it is to keep.
    pub fn volumes(&self, to_delete: bool) -> impl Iterator<Item = &str> {
        let all = self.volumes.as_array().into_iter().flatten();
        all.filter(move |it| it["delete_on_termination"] == to_delete).filter_map(|it| it["id"].as_str())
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
