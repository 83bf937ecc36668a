//! What the launcher tells the history.

use slipway_driver::{Mishap, NodeId, RequestId};
use slipway_model::config::Config;
use slipway_model::time::Time;
use slipway_model::{Mirror, Revision};
use slipway_planner::DeleteReason;

/// Keeps the history. It is called on the core task, so it must never wait.
pub trait Recorder: Send + Sync {
    /// Called after each pass.
    fn record(&self, update: Update);
}

/// What has happened since the last pass.
pub struct Update<'a> {
    pub config: &'a Config,
    /// `None` while it is incomplete.
    pub mirror: Option<&'a Mirror>,
    /// What has led to the mirror's present state. It is whole only while [`Mirror::synced_since`] stays the same.
    pub revisions: &'a [Revision],
    pub news: Vec<News>,
    pub now: Time,
}

/// What this launcher knows, and no record tells.
#[derive(Debug)]
pub enum News {
    /// A queued request waits, as do all later ones like it.
    Waits {
        request: RequestId,
        kind: &'static str,
        reason: String,
    },
    /// A launch waits, in the backend's words.
    LaunchWaits {
        node: NodeId,
        reason: String,
    },
    /// A launch attempt has failed.
    LaunchFailed {
        node: NodeId,
        error: String,
    },
    Deleting {
        node: NodeId,
        reason: DeleteReason,
    },
    /// Something has befallen a node while a job had it.
    Mishap {
        node: NodeId,
        mishap: Mishap,
    },
}
