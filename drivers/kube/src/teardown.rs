//! Getting rid of the pods in a terminating namespace.
//!
//! The cluster would do it, but only after five seconds, and with each pod's full grace period.

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::cluster::{Cluster, Fault};
use crate::object::{Collection, Object};
use crate::owner::Owner;
use crate::pods::Pods;
use crate::polling;
use crate::tenancy::Tenancy;

/// Returns once the namespace has no pods.
pub(crate) async fn empty(
    cluster: &Cluster,
    tenancy: &impl Tenancy,
    pods: &Pods,
    namespace: &Object,
    owner: Owner<'_>,
) -> Result<(), Fault> {
    let within = Collection::within::<Pod>(&namespace.name_any());
    let mut retries = polling::retries();
    // A job's controllers can make more pods until the whole cluster knows that the namespace is terminating.
    loop {
        let left = match cluster.list(&within, "").await {
            Err(fault) if fault.is_denied() => return until_gone(cluster, tenancy, namespace).await,
            listing => listing?.objects,
        };
        if left.is_empty() {
            return Ok(());
        }
        // The namespace may have gone meanwhile, and another site may have made one of the same name.
        if !left.iter().all(|pod| owner.owns(pod)) && !exists(cluster, tenancy, namespace).await? {
            return Ok(());
        }
        match try_join_all(left.iter().map(|pod| pods.remove(pod))).await {
            Err(fault) if !fault.is_denied() => return Err(fault),
            _ => retries.pause().await,
        }
    }
}

/// Waits for the end of the namespace. Without the right to list pods, only the end of the namespace shows that they
/// are gone.
async fn until_gone(cluster: &Cluster, tenancy: &impl Tenancy, namespace: &Object) -> Result<(), Fault> {
    let mut retries = polling::retries();
    while exists(cluster, tenancy, namespace).await? {
        retries.pause().await;
    }
    Ok(())
}

async fn exists(cluster: &Cluster, tenancy: &impl Tenancy, namespace: &Object) -> Result<bool, Fault> {
    Ok(tenancy.get(cluster, &namespace.name_any()).await?.is_some_and(|found| found.uid() == namespace.uid()))
}

/// The pods that are left in a namespace, if we may list them, and then the namespace itself.
pub(crate) async fn remains(cluster: &Cluster, namespace: Object) -> Vec<Object> {
    let listing = cluster.list(&Collection::within::<Pod>(&namespace.name_any()), "").await;
    listing.into_iter().flat_map(|listing| listing.objects).chain([namespace]).collect()
}
