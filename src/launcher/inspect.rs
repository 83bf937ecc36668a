//! Lets the web server and the metrics look at the core task's state, which stays that task's alone.

use slipway_driver::{CallCounts, Name};
use tokio::sync::{mpsc, oneshot};

use crate::config::Config;
use crate::panics::contained_now;
use crate::plan::{Own, Waiting, World};
use crate::store::Mirror;
use crate::time::Time;

/// Any more looks wait for their turn.
pub(super) const LOOKS_AT_ONCE: usize = 8;

pub struct View<'a> {
    pub config: &'a Config,
    pub own: &'a Own,
    /// The error says why ZooKeeper is out of reach.
    pub mirror: Result<&'a Mirror, String>,
    /// As the last pass that got through the queue left it.
    pub waiting: &'a [Waiting],
    /// By provider.
    pub calls: Vec<(Name, CallCounts)>,
    /// While this stays the same, so does the rest.
    pub passes: u64,
    pub now: Time,
}

impl<'a> View<'a> {
    pub fn world(&self) -> Result<World<'a>, String> {
        Ok(World { config: self.config, mirror: self.mirror.clone()?, own: self.own, now: self.now })
    }
}

pub(super) type Look = Box<dyn FnOnce(&View) + Send>;

#[derive(Clone)]
pub struct Inspector(pub(super) mpsc::Sender<Look>);

impl Inspector {
    /// No request is served while `look` runs, so copy what is needed and render it elsewhere. `None` means
    /// that the launcher has stopped, or that `look` has panicked.
    pub async fn look<T: Send + 'static>(&self, look: impl FnOnce(&View) -> T + Send + 'static) -> Option<T> {
        let (sender, seen) = oneshot::channel();
        self.0.send(Box::new(move |view| drop(sender.send(contained_now(|| look(view)))))).await.ok()?;
        seen.await.ok()?
    }
}
