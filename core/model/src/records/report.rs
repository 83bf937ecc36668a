//! The `report` key that Slipway adds to a request. Zuul carries it along unread. It never holds a secret.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use slipway_types::{LabelName, NodeId, Resources, TenantName};

use super::{NodeDraft, PoolKey};

/// What became of a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Report {
    /// The request has its nodes.
    Fulfilled {
        /// The nodes, in the order of the labels.
        nodes: Vec<NodeReport>,
        /// The figures of the request's tenant.
        tenant: Option<TenantUse>,
    },
    /// Some pools have declined the request.
    Declined {
        /// Each pool's reason.
        declined: Vec<Declined>,
    },
}

/// What a job's author may want to know of one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    /// The node's id.
    pub id: NodeId,
    /// The label that the node answers.
    pub label: LabelName,
    /// The record's `shell_type`.
    pub shell_type: Value,
    /// The record's `python_path`.
    pub python_path: Value,
    /// The record's `attributes`.
    pub attributes: Value,
    /// The record's `resources`.
    pub resources: Value,
}

impl NodeReport {
    /// Takes the values from a node's record.
    pub fn new(id: &NodeId, label: &LabelName, NodeDraft(node): &NodeDraft) -> Self {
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

/// A tenant's use and limits at the time of a hand-over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TenantUse {
    /// The tenant.
    pub name: TenantName,
    /// What the tenant's nodes use, this request's included.
    pub used: Resources,
    /// The tenant's limits.
    pub limits: Resources,
}

/// One pool's decline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Declined {
    /// The pool.
    #[serde(flatten)]
    pub pool: PoolKey,
    /// The pool's reason.
    pub reason: String,
}
