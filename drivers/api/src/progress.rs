//! How a launch reports back before it ends.

use std::convert::Infallible;
use std::pin::pin;

use slipway_types::{ExternalId, Result};
use tokio::sync::watch;

/// What a launch is waiting for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Awaited {
    /// Its own resource. If time runs out, the launch has failed.
    #[default]
    Node,
    /// A machine to run on. If that lasts, the request may move to another pool.
    Machine,
    /// A backend that is not doing its part. If time runs out, that counts as [`crate::ErrorKind::Outage`].
    Backend,
}

/// How a launch tells the core what it is waiting for.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    reason: watch::Sender<String>,
    awaited: watch::Sender<Awaited>,
    external_id: watch::Sender<Option<ExternalId>>,
}

impl Progress {
    /// Gives the reason in the backend's words. It is logged when it changes, and named if time runs out.
    pub fn waiting(&self, reason: impl Into<String>) {
        self.waiting_for(Awaited::Node, reason);
    }

    /// As [`Self::waiting`], for a wait that is not the node's own.
    pub fn waiting_for(&self, awaited: Awaited, reason: impl Into<String>) {
        let (reason, is_new) = (reason.into(), self.awaited.send_replace(awaited) != awaited);
        self.reason.send_if_modified(|last| std::mem::replace(last, reason) != *last || is_new);
    }

    /// The reasons given to [`Self::waiting`].
    pub fn reasons(&self) -> watch::Receiver<String> {
        self.reason.subscribe()
    }

    /// What the last reason is about.
    pub fn awaited(&self) -> Awaited {
        *self.awaited.borrow()
    }

    /// Reports the reasons of `other`, each after `prefix`.
    pub async fn relay(&self, other: &Self, prefix: &str) -> Infallible {
        let mut reasons = other.reasons();
        loop {
            let reason = reasons.borrow_and_update().clone();
            if !reason.is_empty() {
                self.waiting_for(other.awaited(), format!("{prefix}{reason}"));
            }
            // It cannot fail while `other` is borrowed.
            let _ = reasons.changed().await;
        }
    }

    /// Runs two waits side by side. The `second` reports to a progress of its own, which is heard only once the
    /// `first` is over, so that it cannot hide what is really in the way.
    pub async fn join<A, B>(
        &self,
        first: impl Future<Output = Result<A>>,
        (second, its_progress): (impl Future<Output = Result<B>>, &Self),
    ) -> Result<(A, B)> {
        let (mut first, mut second) = (pin!(first), pin!(second));
        let early = tokio::select! {
            early = &mut first => early?,
            late = &mut second => {
                let late = late?;
                return Ok((first.await?, late));
            }
        };
        tokio::select! {
            late = second => Ok((early, late?)),
            never = self.relay(its_progress, "") => match never {},
        }
    }

    /// Has the core store an id that the backend has chosen. The launcher may crash first, so tag the resource too.
    pub fn created(&self, external_id: impl Into<ExternalId>) {
        self.external_id.send_replace(Some(external_id.into()));
    }

    /// The ids given to [`Self::created`].
    pub fn external_ids(&self) -> watch::Receiver<Option<ExternalId>> {
        self.external_id.subscribe()
    }
}
