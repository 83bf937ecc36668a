//! The task that watches or polls one collection.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use kube::ResourceExt;
use kube::api::{WatchEvent, WatchParams};
use slipway_driver::Backoff;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::{Observation, Shared, Way};
use crate::cluster::{Fault, ROLES_ARRIVE_WITHIN};
use crate::object::Collection;
use crate::{labels, polling};

/// The server ends each watch after this long, so a longer silence means that the connection is stuck.
const CLUSTER_WATCH_SECONDS: u32 = 60;
/// There can be one for each pending pod, so these are renewed less often. A silent one still has to end well within
/// the default `launch-timeout`.
const NAMESPACE_WATCH_SECONDS: u32 = 120;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// How long a watch may take to show one of our own writes.
const ECHO_TIMEOUT: Duration = Duration::from_secs(3);
/// The time between listings while a watch is in doubt. It may only have nothing to tell.
pub(super) const BETWEEN_DOUBTS: Backoff = Backoff::new(ECHO_TIMEOUT, Duration::from_secs(15));

/// Whether a watch still delivers. One can stay connected and fall silent, as behind a proxy that buffers.
#[derive(Default)]
pub(super) struct Pulse {
    doubts: Notify,
    is_silent: AtomicBool,
}

impl Pulse {
    /// Has the feed list and watch anew, unless it has just delivered something.
    pub fn doubt(&self) {
        self.doubts.notify_waiters();
    }

    /// Whether a doubt was justified, and no watch has delivered anything since.
    pub fn is_silent(&self) -> bool {
        self.is_silent.load(Relaxed)
    }

    /// Returns on the first doubt that comes after a silence.
    async fn until_silent(&self) {
        let since = Instant::now();
        loop {
            self.doubts.notified().await;
            if since.elapsed() >= ECHO_TIMEOUT / 2 {
                return self.is_silent.store(true, Relaxed);
            }
        }
    }
}

/// Runs until it is dropped, or denied.
pub(super) async fn run(shared: Arc<Shared>, way: Way, collection: Collection, pulse: Arc<Pulse>) {
    let selector = labels::selector(&shared.provider);
    let mut feed = Feed { shared, collection, selector, version: None, pulse };
    let (mut outage, mut denial) = (polling::retries(), polling::retries());
    // A denial is believed at once, unless the server may have restarted since it last answered.
    let mut grace = Duration::ZERO;
    loop {
        let started = Instant::now();
        let outcome = match way {
            Way::WatchCluster | Way::WatchNamespace => feed.watch().await,
            _ => feed.poll().await,
        };
        match outcome {
            // Others can be watched, so this one is still being set up or already torn down.
            Err(fault)
                if fault.is_denied()
                    && way == Way::WatchNamespace
                    && feed.shared.can_watch_namespaces.load(Relaxed) =>
            {
                feed.shared.tell_all(feed.collection.namespace.as_deref(), Vec::new());
                denial.pause().await;
            }
            Err(fault) if fault.is_denied() && denial.paused() >= grace => {
                return feed.shared.give_up(way, &fault);
            }
            Err(fault) if fault.is_denied() => denial.pause().await,
            outcome => {
                if let Err(fault) = outcome {
                    tracing::debug!("Following {}: {fault}", feed.collection.kind.plural);
                }
                if started.elapsed() > POLL_INTERVAL {
                    outage = polling::retries();
                }
                (grace, denial) = (ROLES_ARRIVE_WITHIN, polling::retries());
                outage.pause().await;
            }
        }
    }
}

struct Feed {
    shared: Arc<Shared>,
    collection: Collection,
    selector: String,
    /// Where the next watch resumes. Without it, it starts with a listing.
    version: Option<String>,
    pulse: Arc<Pulse>,
}

impl Feed {
    async fn list(&self) -> Result<String, Fault> {
        let listing = self.shared.cluster.list(&self.collection, &self.selector).await?;
        self.shared.tell_all(self.collection.namespace.as_deref(), listing.objects);
        Ok(listing.version)
    }

    /// The longer a listing takes, the less often it is made.
    async fn poll(&self) -> Result<(), Fault> {
        let started = Instant::now();
        self.list().await?;
        sleep((started.elapsed() * 2).clamp(POLL_INTERVAL, POLL_INTERVAL * 20)).await;
        Ok(())
    }

    /// One watch, to its end. Only a clean end leaves a version to resume from.
    async fn watch(&mut self) -> Result<(), Fault> {
        let mut version = match self.version.take() {
            Some(version) => version,
            None => self.list().await?,
        };
        let seconds =
            self.collection.namespace.as_ref().map_or(CLUSTER_WATCH_SECONDS, |_| NAMESPACE_WATCH_SECONDS);
        let longest_silence = Duration::from_secs(u64::from(seconds) + 10);
        let params = WatchParams::default().labels(&self.selector).timeout(seconds);
        let mut events = self.shared.cluster.watch(&self.collection, &params, &version).await?;
        self.shared.can_watch_namespaces.fetch_or(self.collection.namespace.is_some(), Relaxed);
        loop {
            let event = tokio::select! {
                biased;
                event = events.next() => event,
                _ = timeout(longest_silence, self.pulse.until_silent()) => {
                    return Err(Fault::Unreachable("the watch has gone silent".into()));
                }
            };
            let Some(event) = event else { break };
            self.pulse.is_silent.store(false, Relaxed);
            let (object, observation): (_, fn(_) -> _) = match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, Observation::Present),
                WatchEvent::Deleted(object) => (object, Observation::Deleted),
                WatchEvent::Bookmark(bookmark) => {
                    version = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => return Err(Fault::Unreachable(status.message)),
            };
            version = object.resource_version().unwrap_or(version);
            self.shared.tell(object, observation);
        }
        self.version = Some(version);
        Ok(())
    }
}
