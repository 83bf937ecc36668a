//! The records of slots on fixed hosts, of those hosts' keys, and of who owns their provider.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use slipway_driver::{Details, HostAddress, HostId, Name, Resources};

use super::{NewNode, Node, NodeDraft, NodeState, PoolKey, Record};
use crate::store::Document;
use crate::time::Time;

/// Where other nodes have the id of their pool.
pub(super) const LAUNCHER: &str = "static driver";

pub(super) fn host(document: &Document) -> Option<HostId> {
    #[derive(Deserialize)]
    struct Keys {
        hostname: Name,
        username: Name,
        connection_port: u16,
    }
    let keys: Keys = document.view().ok()?;
    Some(HostId { name: keys.hostname, username: keys.username, port: keys.connection_port })
}

/// The keys of a slot's record that follow from its host.
#[derive(Clone, Debug, PartialEq)]
pub struct SlotRecord(Map<String, Value>);

impl SlotRecord {
    pub fn new(
        pool: &PoolKey,
        labels: &[Name],
        slot: u32,
        cost: &Resources,
        attributes: Option<&Value>,
        details: &Details,
    ) -> Self {
        let more = json!({
            "provider": pool.provider, "pool": pool.pool, "type": labels, "slot": slot, "resources": cost,
            "attributes": attributes, "ssh_port": details.connection_port,
            "host_keys": details.host_keys.as_deref().unwrap_or_default(),
        });
        let objects = [json!(details), more].map(serde_json::from_value::<Map<_, _>>);
        Self(objects.into_iter().flatten().flatten().collect())
    }

    pub fn is_in(&self, node: &Node) -> bool {
        let stored = node.document.edit();
        self.0.iter().all(|(key, value)| stored.get(key) == *value)
    }

    pub fn new_node(&self, now: Time) -> NodeDraft {
        let pool = &PoolKey { provider: Name::default(), pool: Name::default() };
        let blank = NewNode {
            pool,
            pool_id: LAUNCHER,
            label: "",
            cost: &Resources::default(),
            attributes: None,
            site: None,
        };
        self.write_to(NodeDraft::new(&blank, now).state(NodeState::Ready, now))
    }

    pub fn write_to(&self, mut node: NodeDraft) -> NodeDraft {
        self.0.iter().for_each(|(key, value)| _ = node.0.set(key, value));
        node
    }
}

/// An ephemeral of the launcher that runs a provider with fixed hosts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Owner {
    pub hostname: Name,
}

impl Record for Owner {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        document.view()
    }
}

/// The SSH keys that a host had when it was first seen, or when an admin last accepted them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RememberedKeys {
    #[serde(flatten)]
    pub address: HostAddress,
    /// Each a type, a space and Base64.
    pub keys: Vec<String>,
}

impl Record for RememberedKeys {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        document.view()
    }
}
