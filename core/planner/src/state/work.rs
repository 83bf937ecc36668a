//! How far a backend has got with a node.

use std::time::Duration;

use slipway_model::records::PoolKey;
use slipway_model::time::Time;
use slipway_types::{Backoff, Error, LabelName, NodeInfo, RequestId, Result, ZoneName};

/// How long a pod may wait for a machine before other pools are preferred.
pub const UNSCHEDULABLE_AFTER: Duration = Duration::from_secs(60);

/// What one attempt launches, and for whom.
#[derive(Clone, Debug)]
pub struct LaunchedFor {
    /// The node's pool.
    pub pool: PoolKey,
    /// The node's label.
    pub label: LabelName,
    /// The node's zone, if the core has chosen one.
    pub zone: Option<ZoneName>,
    /// The node's request.
    pub request: RequestId,
    /// All labels of the request.
    pub request_labels: Vec<LabelName>,
    /// When the attempt began.
    pub began: Time,
}

/// How an attempt has ended.
#[derive(Debug)]
pub struct Attempt {
    /// What the node turned out to be.
    pub result: Result<Box<NodeInfo>>,
    /// The time of this attempt and those before it.
    pub spent: Duration,
    /// The error is that `launch-timeout` has passed.
    pub has_timed_out: bool,
}

/// A launch whose pod has no machine.
#[derive(Clone, Debug)]
pub struct Unscheduled {
    /// The launch.
    pub launch: LaunchedFor,
    /// When that was first reported.
    pub since: Time,
    /// It has lasted for [`UNSCHEDULABLE_AFTER`], and its pool's breaker knows.
    pub is_stuck: bool,
}

/// Failures in a row, and when to try again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RetryState {
    /// The number of failures.
    pub count: u32,
    /// The end of the pause after the last one.
    pub retry_at: Time,
}

impl RetryState {
    /// The state after one more failure.
    #[must_use]
    pub fn after_failure(self, backoff: Backoff, now: Time) -> Self {
        let count = self.count.saturating_add(1);
        Self { count, retry_at: now + backoff.after(count) }
    }
}

/// The last check of a ready node.
#[derive(Clone, Debug)]
pub struct Check {
    /// When the backend was asked.
    pub began: Time,
    /// When it answered, and what has changed about the node. `None` while the check runs.
    pub outcome: Option<(Time, Result<Box<NodeInfo>>)>,
}

/// The state of a node's launch or deletion.
#[derive(Clone, Debug)]
pub enum NodeWork {
    /// An attempt is running.
    Launching {
        /// The attempts before this one.
        earlier: RetryState,
        /// The resource's id, once the backend has told it.
        external_id: Option<slipway_types::ExternalId>,
    },
    /// The resource is ready, and its record has yet to say so.
    Launched(Box<NodeInfo>),
    /// The last attempt has failed.
    LaunchFailed {
        /// Why it failed.
        error: Error,
        /// The attempts so far.
        failures: RetryState,
        /// The time that they have taken together.
        spent: Duration,
    },
    /// A deletion is running.
    Deleting {
        /// The deletions before this one.
        earlier: RetryState,
    },
    /// The resource is gone, and its record is still there.
    Deleted,
    /// The last deletion has failed.
    DeleteFailed {
        /// The deletions so far.
        failures: RetryState,
        /// What is in the way, if the backend has accepted the deletion and does not finish it.
        stuck: Option<String>,
    },
}
