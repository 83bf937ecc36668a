//! Lets the web server and the metrics look at the core task's state, which stays that task's alone.

use slipway_driver::{CallCounts, ProviderName};
use slipway_model::Mirror;
use slipway_model::config::Config;
use slipway_model::time::Time;
use slipway_planner::{LauncherState, PlanningInput, Waiting};
use tokio::sync::{mpsc, oneshot};

use crate::panics::contained_now;

/// Any more queries wait for their turn.
pub(crate) const MAX_QUEUED_QUERIES: usize = 8;

pub struct View<'a> {
    pub config: &'a Config,
    pub state: &'a LauncherState,
    /// The error says why ZooKeeper is out of reach.
    pub mirror: Result<&'a Mirror, String>,
    /// The waiting requests, as the last pass that got through the queue left them.
    pub waiting: &'a [Waiting],
    /// Each provider's counts of calls.
    pub calls: Vec<(ProviderName, CallCounts)>,
    /// The number of passes so far. While it stays the same, so does the rest of the view.
    pub passes: u64,
    pub now: Time,
}

impl<'a> View<'a> {
    pub fn input(&self) -> Result<PlanningInput<'a>, String> {
        Ok(PlanningInput {
            config: self.config,
            mirror: self.mirror.clone()?,
            state: self.state,
            now: self.now,
        })
    }
}

pub(crate) type Query = Box<dyn FnOnce(&View) + Send>;

#[derive(Clone)]
pub struct Inspector(pub(crate) mpsc::Sender<Query>);

impl Inspector {
    /// No request is served while `query` runs, so copy what is needed and render it elsewhere. `None` means
    /// that the launcher has stopped, or that `query` has panicked.
    pub async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&View) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, seen) = oneshot::channel();
        self.0.send(Box::new(move |view| drop(sender.send(contained_now(|| query(view)))))).await.ok()?;
        seen.await.ok()?
    }
}
