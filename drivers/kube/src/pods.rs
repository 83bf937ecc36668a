//! A provider's pods from creation to deletion, in whichever namespaces they are.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use slipway_driver::{Alert, Error, ErrorKind, NodeId, Progress, Result};
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, sleep, timeout_at};

use crate::cluster::{Cluster, Fault};
use crate::config::Provider;
use crate::labels;
use crate::object::{Collection, Manifest, Object, is_terminating};
use crate::owner::{Owner, this_very};
use crate::readiness::{self, Pulls, Readiness, creating};
use crate::watch::{Follower, Watcher};

/// The shortest grace period. With 0 the cluster forgets a pod at once, and its quota would be free while its
/// containers still run.
const SHORTEST_GRACE: u32 = 1;
/// A crash-looping container is Ready for a moment after each restart, so it has to stay so for this long.
const PROBATION: Duration = Duration::from_secs(10);
/// When the objects that a pod mounts are looked for.
const SLOW_MOUNT: Duration = Duration::from_secs(3);
/// How often the events of a pod that is still being set up are read. Pulling an image takes about as long.
const SLOW_CREATION: Duration = Duration::from_secs(30);
/// Any more are dropped, which only delays their check.
const UNREAD_ALERTS: usize = 4096;

pub struct Pods {
    cluster: Arc<Cluster>,
    provider: Arc<Provider>,
    watcher: Watcher,
    alerts: Mutex<mpsc::Receiver<Alert>>,
}

/// A pod that exists, and may not be ready yet.
pub struct Starting {
    pub pod: Arc<Object>,
    follower: Follower,
    cluster: Arc<Cluster>,
    /// What its volumes need.
    mounted: Vec<(Collection, String)>,
}

impl Pods {
    pub fn new(cluster: Arc<Cluster>, provider: Arc<Provider>) -> Self {
        let (sender, alerts) = mpsc::channel(UNREAD_ALERTS);
        let on_change = move |pod: &Object, deleted: bool| {
            let Some(node) = labels::value(pod, labels::NODE_ID).map(NodeId::from) else { return };
            let _ = sender.try_send(match readiness::mishap(pod, deleted, Timestamp::now()) {
                Some(mishap) => Alert::Mishap { node, stamp: labels::stamp(pod), mishap },
                None if matches!(readiness::pod(pod), Readiness::Ready(_)) => return,
                None => Alert::Suspect(node),
            });
        };
        let watcher = Watcher::observed(cluster.clone(), Collection::all::<Pod>(), &provider.name, on_change);
        Self { cluster, provider, watcher, alerts: Mutex::new(alerts) }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Call it in each probe. See [`Watcher::open`].
    pub fn open(&self, namespaces: &[&str]) {
        self.watcher.open(namespaces);
    }

    /// Creates the pod, or carries on from the node's own if it exists.
    pub async fn create(&self, pod: &Manifest, owner: Owner<'_>, progress: &Progress) -> Result<Starting> {
        let follower = self.watcher.follow(pod.namespace(), &pod.name);
        let ensured = self.cluster.make(pod, progress).await?;
        let (follower, mounted) = (follower.after_write(ensured.is_new), creating::mounted_objects(pod));
        let pod = owner.accept(&self.cluster, &pod.collection, ensured).await?;
        Ok(Starting { pod: Arc::new(pod), follower, cluster: self.cluster.clone(), mounted })
    }

    /// Reads a pod that was ready, and fails unless it still is. A doubt about the cluster is an outage.
    pub async fn check(&self, namespace: &str, name: &str, owner: Owner<'_>) -> Result<Object> {
        let what = format!("pod {namespace}/{name}");
        let found = self.cluster.get(&Collection::within::<Pod>(namespace), name).await.map_err(|fault| {
            let kind = if fault.is_denied() { ErrorKind::Never } else { ErrorKind::Outage };
            Error::new(kind, format!("reading {what}: {fault}"))
        })?;
        let pod = found.filter(|pod| owner.owns(pod));
        let pod = pod.ok_or_else(|| Error::new(ErrorKind::Gone, format!("{what} no longer exists")))?;
        match readiness::pod(&pod) {
            Readiness::Ready(_) if readiness::restarted_since(&pod, Timestamp::now() - PROBATION) => {
                Err(Error::new(ErrorKind::Gone, "a container has just restarted").during(what))
            }
            Readiness::Ready(_) => Ok(pod),
            Readiness::Waiting(why) | Readiness::Ended(why) | Readiness::Hopeless(why) => {
                Err(Error::new(ErrorKind::Gone, why).during(what))
            }
        }
    }

    /// The next pod that a watch saw go or turn bad, other than while we were launching or deleting it.
    pub async fn alert(&self) -> Alert {
        match self.alerts.lock().await.recv().await {
            Some(alert) => alert,
            None => std::future::pending().await,
        }
    }

    /// Deletes this very pod, and returns once it is gone.
    pub async fn remove(&self, pod: &Object) -> Result<(), Fault> {
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        let seconds = self.grace_period(pod).unwrap_or_default().try_into().unwrap_or(u32::MAX);
        let how = this_very(pod).grace_period(seconds.max(SHORTEST_GRACE));
        let mut follower = self.watcher.follow(&namespace, &name).after_write(!is_terminating(pod));
        if self.cluster.delete(&Collection::within::<Pod>(&namespace), &name, &how).await? {
            while follower.next(pod, &Progress::default()).await?.is_some() {}
        }
        Ok(())
    }

    /// Only the pod that a label's `spec` describes gets the grace period that it sets.
    fn grace_period(&self, pod: &Object) -> Option<u64> {
        let (pool, label) = (labels::value(pod, labels::POOL)?, labels::value(pod, labels::NODE_LABEL)?);
        self.provider.label(pool, label)?.grace_period()
    }
}

impl Starting {
    /// Gives the name of the cluster node that runs the pod. Fails as soon as waiting cannot help.
    pub async fn until_ready(mut self, progress: &Progress) -> Result<Option<String>> {
        let what = readiness::name(&self.pod);
        let mut pulls = Pulls::default();
        let mut probation = None;
        loop {
            let verdict = pulls.missing_image(&self.pod).map(Readiness::Hopeless);
            let ready = verdict.unwrap_or_else(|| readiness::pod(&self.pod)).settle(
                &what,
                readiness::awaited(&self.pod),
                progress,
            )?;
            let restarts = readiness::restarts(&self.pod);
            let next = self.follower.next(&self.pod, progress);
            let seen = match ready {
                Some(host) if restarts == 0 => return Ok(host),
                Some(host) => {
                    progress.waiting(format!("{what}: a container has restarted, and must stay up"));
                    probation.take_if(|(counted, _)| *counted != restarts);
                    let (_, end) = *probation.get_or_insert((restarts, Instant::now() + PROBATION));
                    let Ok(seen) = timeout_at(end, next).await else { return Ok(host) };
                    seen
                }
                None if readiness::is_creating(&self.pod) => tokio::select! {
                    seen = next => seen,
                    never = explain_creation(&self.cluster, &self.pod, &self.mounted, progress) => match never {},
                },
                None => next.await,
            };
            self.pod = readiness::still_there(seen, &what)?;
        }
    }
}

/// Finds out why the kubelet is slow to set the pod up. Most pods start before this makes a call.
async fn explain_creation(
    cluster: &Cluster,
    pod: &Object,
    mounted: &[(Collection, String)],
    progress: &Progress,
) -> Infallible {
    let report =
        |why: String| progress.waiting(format!("{}: ContainerCreating: {why}", readiness::name(pod)));
    sleep(SLOW_MOUNT).await;
    Box::pin(creating::missing_object(cluster, mounted)).await.into_iter().for_each(report);
    loop {
        sleep(SLOW_CREATION).await;
        let why = match Box::pin(creating::missing_object(cluster, mounted)).await {
            None => Box::pin(creating::last_warning(cluster, pod)).await,
            missing => missing,
        };
        report(why.unwrap_or_else(|| "the kubelet gives no reason".to_owned()));
    }
}
