//! Getting rid of the pods in a terminating namespace.
//!
//! The cluster would do it, but only after five seconds, and with each pod's full grace period.

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;
use kube::api::DeleteParams;
use slipway_driver::Progress;

use crate::backoff::Backoff;
use crate::cluster::{Cluster, Collection, Fault, Object};
use crate::watch::Watcher;

/// With 0 the cluster forgets a pod at once, and its quota would be free while its containers still run.
const SHORTEST_GRACE: u32 = 1;

/// Returns once the namespace has no pods. `grace` gives the seconds of those that need more than the least.
pub(crate) async fn empty(
    cluster: &Cluster,
    watcher: &Watcher,
    namespace: &Object,
    grace: impl Fn(&Object) -> Option<u64>,
) -> Result<(), Fault> {
    let pods = Collection::within::<Pod>(&namespace.name_any());
    let mut backoff = Backoff::default();
    // A job's controllers can make more pods until the whole cluster knows that the namespace is terminating.
    loop {
        let left = match cluster.list(&pods, "").await {
            Err(fault) if fault.is_denied() => return until_gone(cluster, namespace).await,
            listing => listing?.objects,
        };
        if left.is_empty() {
            return Ok(());
        }
        match try_join_all(left.iter().map(|pod| remove(cluster, watcher, &pods, pod, grace(pod)))).await {
            Err(fault) if !fault.is_denied() => return Err(fault),
            _ => backoff.pause().await,
        }
    }
}

async fn remove(
    cluster: &Cluster,
    watcher: &Watcher,
    pods: &Collection,
    pod: &Object,
    grace: Option<u64>,
) -> Result<(), Fault> {
    let name = pod.name_any();
    let seconds = grace.unwrap_or_default().try_into().unwrap_or(u32::MAX).max(SHORTEST_GRACE);
    let mut follower = watcher.follow(&pod.namespace().unwrap_or_default(), &name);
    if cluster.delete(pods, &name, &DeleteParams::default().grace_period(seconds)).await? {
        while follower.next(pod, &Progress::default()).await?.is_some() {}
    }
    Ok(())
}

/// Without the right to list pods, only the end of the namespace shows that they are gone.
async fn until_gone(cluster: &Cluster, namespace: &Object) -> Result<(), Fault> {
    let (namespaces, name) = (Collection::all::<Namespace>(), namespace.name_any());
    let mut backoff = Backoff::default();
    while cluster.get(&namespaces, &name).await?.is_some_and(|found| found.uid() == namespace.uid()) {
        backoff.pause().await;
    }
    Ok(())
}
