//! The `report` key that Slipway adds to a request. Zuul carries it along unread. It never holds a secret.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use slipway_driver::{Name, NodeId, Resources};

use super::{NodeDraft, PoolKey};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Report {
    Fulfilled { nodes: Vec<NodeReport>, tenant: Option<TenantUse> },
    Declined { declined: Vec<Declined> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub id: NodeId,
    pub label: Name,
    pub shell_type: Value,
    pub python_path: Value,
    pub attributes: Value,
    pub resources: Value,
}

impl NodeReport {
    pub fn new(id: &NodeId, label: &Name, NodeDraft(node): &NodeDraft) -> Self {
        Self {
            id: id.clone(),
            label: label.clone(),
            shell_type: node.get("shell_type"),
            python_path: node.get("python_path"),
            attributes: node.get("attributes"),
            resources: node.get("resources"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TenantUse {
    pub name: Name,
    /// Includes this request's nodes.
    pub used: Resources,
    pub limits: Resources,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Declined {
    #[serde(flatten)]
    pub pool: PoolKey,
    pub reason: String,
}
