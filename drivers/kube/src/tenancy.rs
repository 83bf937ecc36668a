//! How a cluster lets us have a namespace for each node.

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Namespace;
use slipway_driver::{Error, ErrorKind, Progress, Result};

use crate::cluster::{Cluster, Ensured, Fault};
use crate::object::{Collection, Manifest, Object};
use crate::{access, labels};

/// The defaults are those of plain Kubernetes. Whose a namespace is, is read from the
/// [`labels::ownership`] labels of the objects that these methods return.
#[async_trait]
pub trait Tenancy: Send + Sync + 'static {
    const DRIVER: &'static str;
    /// Whether our rights in a namespace come with it, and so cannot be asked for beforehand.
    const MAKES_US_ADMIN: bool;
    /// The `connection_type` of a node without a pod.
    const CONNECTION_TYPE: &'static str;
    /// Whether the connection repeats the namespace under `name`.
    const NAMES_CONNECTION: bool;

    /// Where namespaces are read, listed and deleted.
    fn collection(&self) -> Collection {
        Collection::all::<Namespace>()
    }

    /// Logs in. `Some` is why no label can work on this cluster.
    async fn probe(&self, cluster: &Cluster) -> Result<Option<Error>> {
        let login = cluster.check_login(&self.collection()).await;
        login.map(|()| None).map_err(|fault| Error::from_cause(ErrorKind::Outage, fault))
    }

    /// What [`Self::create`] sends for a Namespace's manifest.
    fn request(&self, namespace: &Manifest) -> Manifest {
        namespace.clone()
    }

    /// Creates what a Namespace's manifest describes, or returns the one of that name, even if terminating.
    async fn create(&self, cluster: &Cluster, namespace: &Manifest, progress: &Progress) -> Result<Ensured> {
        cluster.make(namespace, progress).await
    }

    /// Returns once we may create objects in a new namespace.
    async fn admit(&self, _cluster: &Cluster, _namespace: &str, _progress: &Progress) -> Result<()> {
        Ok(())
    }

    /// Returns once the pod may be created in a new namespace.
    async fn prepare_for_pod(&self, cluster: &Cluster, pod: &Manifest, progress: &Progress) -> Result<()> {
        // The cluster would make this account too, but a pod that arrives first is held in admission for
        // 100 ms or more. So other refusals only cost time.
        if let Some(account) = self.pod_account(pod.namespace())
            && cluster.create(&account).await.is_err_and(|fault| fault.is_terminating_namespace())
        {
            self.furnish_again(cluster, pod.namespace(), progress).await;
        }
        Ok(())
    }

    /// Supplies what a namespace lacks that has the name of one that has just gone. Admission may still take it for
    /// terminating, and the cluster's controller does not try again after that refusal.
    async fn furnish_again(&self, cluster: &Cluster, namespace: &str, progress: &Progress) {
        if let Some(account) = self.pod_account(namespace) {
            let _ = cluster.ensure(&account, progress).await;
        }
    }

    /// What [`Self::prepare_for_pod`] sends.
    fn pod_account(&self, namespace: &str) -> Option<Manifest> {
        Some(access::account(namespace, "default"))
    }

    /// Binds a job without a pod to a role of the cluster's, in place of our own Role.
    fn namespace_binding(&self, _account: &Manifest) -> Option<Manifest> {
        None
    }

    async fn get(&self, cluster: &Cluster, name: &str) -> Result<Option<Object>, Fault> {
        cluster.get(&self.collection(), name).await
    }

    /// At least the provider's namespaces.
    async fn list(&self, cluster: &Cluster, provider: &str) -> Result<Vec<Object>, Fault> {
        Ok(cluster.list(&self.collection(), &labels::selector(provider)).await?.objects)
    }
}
