//! What background tasks report to the core task.

use slipway_driver::{Alert, Inventory, Name, NodeId, NodeInfo, ProviderName, ProviderStatus, Result};
use slipway_model::Baseline;
use slipway_model::time::Time;
use slipway_planner::audit::Audit;
use slipway_planner::{Attempt, LaunchedFor};

pub enum Event {
    Probed {
        provider: ProviderName,
        began: Time,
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
        launch: LaunchedFor,
        reason: String,
        is_unscheduled: bool,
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
        provider: ProviderName,
        frees_room: bool,
        result: Result<()>,
    },
}
