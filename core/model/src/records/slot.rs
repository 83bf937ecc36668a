//! The records of slots on fixed hosts, of those hosts' keys, and of who owns their provider.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use slipway_types::{HostAddress, HostId, LabelName, Name, NodeInfo, Resources};

use super::{NewNode, Node, NodeDraft, NodeState, PoolKey, Record};
use crate::Document;
use crate::time::Time;

/// The `launcher` of a slot's record, where other nodes have the id of their pool.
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
    /// The keys for the host's slot with this number.
    pub fn new(
        pool: &PoolKey,
        labels: &[LabelName],
        slot: u32,
        cost: &Resources,
        attributes: Option<&Value>,
        info: &NodeInfo,
    ) -> Self {
        let more = json!({
            "provider": pool.provider, "pool": pool.pool, "type": labels, "slot": slot, "resources": cost,
            "attributes": attributes, "ssh_port": info.connection_port,
            "host_keys": info.host_keys.as_deref().unwrap_or_default(),
        });
        let objects = [json!(info), more].map(serde_json::from_value::<Map<_, _>>);
        Self(objects.into_iter().flatten().flatten().collect())
    }

    /// Whether the node's record has all of these values.
    pub fn is_in(&self, node: &Node) -> bool {
        let stored = node.document.edit();
        self.0.iter().all(|(key, value)| stored.get(key) == *value)
    }

    /// A new ready node for the slot.
    pub fn new_node(&self, now: Time) -> NodeDraft {
        let pool = &PoolKey::default();
        let blank = NewNode {
            pool,
            pool_id: LAUNCHER,
            label: &LabelName::default(),
            cost: &Resources::default(),
            attributes: None,
            site: None,
        };
        self.write_to(NodeDraft::new(&blank, now).state(NodeState::Ready, now))
    }

    /// Writes the values into a node's record.
    pub fn write_to(&self, mut node: NodeDraft) -> NodeDraft {
        self.0.iter().for_each(|(key, value)| _ = node.0.set(key, value));
        node
    }
}

/// An ephemeral of the launcher that runs a provider whose nodes are slots.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Owner {
    /// The owner's host.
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
    /// The SSH server.
    #[serde(flatten)]
    pub address: HostAddress,
    /// The keys, each a type, a space and Base64.
    pub keys: Vec<String>,
}

impl Record for RememberedKeys {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        document.view()
    }
}
