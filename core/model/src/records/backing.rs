//! The records of the `metastatic` driver: a request for a backing node, the lease on that node, and its slots.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use slipway_types::{LabelName, NodeId, ProviderName, TenantName};

use crate::time::Time;
use crate::{Document, Draft};

const IDENTITY_PREFIX: &str = "NodePool:metastatic:";
/// What a slot's record has in common with its backing node's.
const COPIED_KEYS: &str = "interface_ip public_ipv4 public_ipv6 private_ipv4 cloud region az username python_path \
    shell_type connection_type connection_port ssh_port host_keys node_properties";

/// The name under which a provider requests, locks and marks its backing nodes.
pub fn identity(provider: &ProviderName) -> String {
    format!("{IDENTITY_PREFIX}{provider}")
}

/// What a request for a backing node is for. Nodepool's requests don't say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackingOrder {
    /// The provider of the slots.
    pub provider: ProviderName,
    /// The label of the slots.
    pub label: LabelName,
    /// How many slots the node will have.
    pub slots: u32,
    /// The tenant whose jobs alone it will run.
    pub tenant: Option<TenantName>,
    /// The slots that spend an attempt if the request fails.
    pub nodes: Vec<NodeId>,
    /// The labels whose slots would depend on the node, through any number of providers. It shows a cycle.
    pub chain: Vec<LabelName>,
}

impl BackingOrder {
    pub(super) fn of(requestor: Option<&str>, document: &Document) -> Option<Box<Self>> {
        requestor.filter(|it| it.starts_with(IDENTITY_PREFIX))?;
        serde_json::from_value(document.get("requestor_data")).ok()
    }
}

/// A provider's claim on a backing node. It is stored as a string of JSON in the node's `user_data`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// The provider of the slots.
    #[serde(skip)]
    pub provider: ProviderName,
    owner: String,
    /// The label of the slots.
    pub label: LabelName,
    /// The number of slots. It stays, whatever the configuration later says.
    pub slots: u32,
    /// The node gets no more slots.
    #[serde(default)]
    pub failed: bool,
    /// When the lease began.
    #[serde(default)]
    pub launched: Time,
    /// Although `failed`, the node is sound: a slot that it has already may still get its job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retired: bool,
    /// The tenant whose jobs it has run, or was requested for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
}

impl Lease {
    /// The lease on the node that has answered the order.
    pub fn new(order: &BackingOrder, now: Time) -> Self {
        let BackingOrder { provider, label, slots, tenant, .. } = order.clone();
        Self {
            owner: identity(&provider),
            provider,
            label,
            slots,
            failed: false,
            launched: now,
            retired: false,
            tenant,
        }
    }

    /// The lease of a node that gets no more slots. If it `is_sound`, those that it has may still get their jobs.
    #[must_use]
    pub fn ended(&self, is_sound: bool) -> Self {
        Self { failed: true, retired: is_sound, ..self.clone() }
    }

    pub(super) fn of(document: &Document) -> Option<Box<Self>> {
        let stored = document.mentions(IDENTITY_PREFIX).then(|| document.get("user_data"))?;
        let mut lease: Box<Self> = serde_json::from_str(stored.as_str()?).ok()?;
        lease.provider = lease.owner.strip_prefix(IDENTITY_PREFIX)?.into();
        Some(lease)
    }
}

/// Where a slot is. It is stored in the slot's `driver_data`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct BackedSlot {
    /// The node that has the slot.
    pub backing_node: NodeId,
    /// The slot's number there, from 0.
    #[serde(rename = "slot")]
    pub number: u32,
}

impl BackedSlot {
    pub(super) fn of(document: &Document) -> Option<Self> {
        serde_json::from_value(document.mentions("backing_node").then(|| document.get("driver_data"))?).ok()
    }

    /// Makes `draft`, the record of node `id`, this slot's. `backing` is the backing node's record.
    pub(super) fn write_to(&self, draft: &mut Draft, id: &NodeId, backing: &Draft) {
        for key in COPIED_KEYS.split_whitespace().filter(|key| backing.has(key)) {
            draft.set(key, backing.get(key));
        }
        let layers = [backing.get("attributes"), draft.get("attributes")];
        let attributes = Map::from_iter(
            layers
                .iter()
                .filter_map(Value::as_object)
                .flatten()
                .map(|(key, value)| (key.clone(), value.clone())),
        );
        let metadata = json!({"nodepool_node_id": id, "nodepool_pool_name": draft.get("pool"), "nodepool_provider_name": draft.get("provider")});
        let data =
            json!({"backing_node": self.backing_node, "slot": self.number, "node": id, "metadata": metadata});
        draft.set("attributes", (!attributes.is_empty()).then_some(attributes));
        draft.set("slot", self.number).set("driver_data", data);
    }
}
