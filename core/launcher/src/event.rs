//! What background tasks report to the core task.

use slipway_driver::{Alert, Inventory, Name, NodeId, NodeInfo, ProviderName, ProviderStatus, Result};
use slipway_model::Baseline;
use slipway_planner::LaunchedFor;
use slipway_planner::audit::Audit;

use crate::calls::Attempt;

pub enum Event {
    Probed {
        provider: ProviderName,
        result: Result<ProviderStatus>,
    },
    Alerted {
        provider: ProviderName,
        alert: Alert,
    },
    Listed {
        provider: ProviderName,
        result: Result<Inventory>,
    },
    /// `audit` is `None` if ZooKeeper gave no answer.
    Audited {
        provider: ProviderName,
        baseline: Baseline,
        audit: Option<Audit>,
    },
    Swept {
        provider: ProviderName,
        kind: Name,
        count: u64,
    },
    /// A launch says what it is waiting for.
    Waiting {
        node: NodeId,
        reason: String,
    },
    /// A launch has learnt its resource's id.
    Created {
        node: NodeId,
        external_id: slipway_driver::ExternalId,
    },
    Launched {
        node: NodeId,
        launch: LaunchedFor,
        attempt: Attempt,
    },
    Checked {
        provider: ProviderName,
        node: NodeId,
        result: Result<Box<NodeInfo>>,
    },
    Deleted {
        node: NodeId,
        frees_room_in: Option<ProviderName>,
        result: Result<()>,
    },
}
