//! The running driver.

use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use slipway_driver::{
    Alert, Backend, Calls, Connection, Details, Diagnosis, Error, ErrorKind, Listed, NodeId, Order, Progress,
    ReadyNode, Resource, Result, Stamp, Survey,
};
use tokio::task::spawn_blocking;

use crate::cluster::{Cluster, Collection, Object};
use crate::config::Provider;
use crate::manifests::Step;
use crate::objects::{Manifest, NodeObjects, access, labels, namespace_name};
use crate::owner::{Owner, this_very};
use crate::preflight::Preflight;
use crate::readiness::{self, wait_for};
use crate::roles::Roles;
use crate::watch::Watcher;
use crate::{Backoff, Clusters, Pods, Tenancy, pull_secrets, teardown};

/// A provider whose nodes are namespaces.
pub struct Namespaces<T> {
    provider: Arc<Provider>,
    cluster: Arc<Cluster>,
    tenancy: T,
    pods: Arc<Pods>,
    clusters: Clusters,
    tokens: Watcher,
    roles: Roles,
}

impl<T: Tenancy> Namespaces<T> {
    pub fn new(provider: Arc<Provider>, calls: Calls, tenancy: T) -> Self {
        let cluster = Arc::new(Cluster::new(provider.context.clone(), calls.clone()));
        let pods = Arc::new(Pods::new(cluster.clone(), provider.clone()));
        Self {
            clusters: Clusters::new(provider.clone(), calls, pods.clone()),
            pods,
            tokens: Watcher::new(cluster.clone(), Collection::all::<Secret>(), &provider.name),
            roles: Roles::default(),
            provider,
            cluster,
            tenancy,
        }
    }

    /// An earlier attempt's namespace keeps the name for five seconds or more after its deletion.
    async fn ensure_namespace(
        &self,
        manifest: &Manifest,
        owner: Owner<'_>,
        progress: &Progress,
    ) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            let ensured = self.tenancy.create(&self.cluster, manifest, progress).await?;
            if !is_terminating(&owner.accept(&self.cluster, &self.tenancy.collection(), ensured).await?) {
                if !backoff.paused().is_zero() {
                    self.tenancy.furnish_again(&self.cluster, &manifest.name, progress).await;
                }
                return self.tenancy.admit(&self.cluster, &manifest.name, progress).await;
            }
            progress.waiting(format!("{manifest} of an earlier attempt is still terminating"));
            backoff.pause().await;
        }
    }

    /// On a thread of its own, since it may take long enough to cost the launcher its session.
    async fn render(&self, order: &Order, namespace: &str) -> Result<Vec<Step>> {
        let (provider, order, namespace) = (self.provider.clone(), order.clone(), namespace.to_owned());
        let rendering =
            spawn_blocking(move || provider.ordered(&order)?.manifests.render(&order, &namespace));
        rendering
            .await
            .unwrap_or_else(|_| Err(Error::new(ErrorKind::Never, "rendering the manifests panicked")))
    }

    async fn grant(&self, objects: &NodeObjects, stamp: &Stamp, progress: &Progress) -> Result<()> {
        if let Some(binding) =
            self.tenancy.namespace_binding(&objects.account).filter(|_| objects.pod.is_none())
        {
            return self.cluster.make(&binding.stamped(stamp), progress).await.map(drop);
        }
        self.roles.make(&self.cluster, &objects.role, progress).await?;
        self.cluster.make(&objects.binding, progress).await.map(drop)
    }

    /// A namespace that only copies our labels, under a name that we would not give it, is not ours.
    fn resource(&self, namespace: &Object) -> Option<Listed> {
        let node = NodeId::from(labels::value(namespace, labels::NODE_ID)?);
        let (pool, name) = (labels::value(namespace, labels::POOL)?, namespace.name_any());
        (labels::names_provider(namespace, &self.provider.name) && name == namespace_name(pool, &node)).then(
            || Listed {
                node,
                pool: pool.into(),
                external_id: name,
                stamp: labels::stamp(namespace),
                ..Listed::default()
            },
        )
    }
}

#[async_trait]
impl<T: Tenancy> Backend for Namespaces<T> {
    async fn survey(&self) -> Result<Survey> {
        let obstacle = self.tenancy.probe(&self.cluster).await?;
        self.tokens.open(&[]);
        if self.provider.pools.values().flat_map(|pool| pool.labels.values()).any(|label| label.pod.is_some())
        {
            self.pods.open(&[]);
        }
        Ok(self.provider.survey(|_| obstacle.clone()))
    }

    fn foresee(&self, order: &Order) -> Details {
        let Ok(label) = self.provider.ordered(order) else { return Details::default() };
        let mut details =
            self.provider.foresee(label, namespace_name(&order.pool, &order.node), self.cluster.last_url());
        if label.pod.is_none() {
            details.connection_type = Some(T::CONNECTION_TYPE.to_owned());
        }
        details
    }

    async fn launch(&self, order: &Order, progress: &Progress) -> Result<Details> {
        let (cluster, label) = (&*self.cluster, self.provider.ordered(order)?);
        let objects = NodeObjects::new(&self.provider.name, label, order);
        let namespace = &objects.namespace.name;
        let steps =
            if label.manifests.is_empty() { Vec::new() } else { self.render(order, namespace).await? };
        let (owner, stamp) = (Owner::of_order(&self.provider.name, order), &order.claim.stamp);
        Box::pin(self.clusters.delete_left_behind(self, order)).await?;
        self.ensure_namespace(&objects.namespace, owner, progress).await?;

        // Three chains run side by side. Within each the order matters: the cluster deletes a token whose
        // account is missing, and lets only an admin bind a role that it cannot find.
        let token = async {
            cluster.make(&objects.account, progress).await?;
            let follower = self.tokens.follow(namespace, &objects.token.name);
            Ok((cluster.make(&objects.token, progress).await?.object, follower))
        };
        let pod = async {
            pull_secrets::copy(cluster, &label.pull_secrets, namespace, Some(stamp), progress).await?;
            label.manifests.apply(cluster, &self.tenancy, &steps, progress).await?;
            let Some(pod) = &objects.pod else { return Ok(None) };
            self.tenancy.prepare_for_pod(cluster, pod, progress).await?;
            self.pods.create(pod, owner, progress).await.map(Some)
        };
        let access = async { tokio::try_join!(token, self.grant(&objects, stamp, progress)) };
        // A manifest's pods may act as the job's account.
        let (((secret, follower), _), pod) =
            if steps.is_empty() { tokio::try_join!(access, pod)? } else { (access.await?, pod.await?) };

        let token = wait_for(readiness::token, secret, follower, progress).await?;
        let host_id = match pod {
            Some(pod) => pod.until_ready(progress).await?,
            None => None,
        };
        let endpoint = self.cluster.endpoint().await.map_err(|fault| fault.during("logging in"))?;
        let pod = objects.pod.map(|pod| pod.name);
        let connection = Connection::Cluster {
            name: T::NAMES_CONNECTION.then(|| namespace.clone()),
            namespace: namespace.clone(),
            host: endpoint.url,
            skiptls: endpoint.skip_tls,
            token,
            ca_crt: endpoint.ca,
            user: access::WORKER.to_owned(),
            pod: pod.clone(),
        };
        Ok(Details { host_id, interface_ip: pod, connection_port: Some(connection), ..self.foresee(order) })
    }

    async fn delete(&self, resource: &Resource) -> Result<()> {
        let (owner, name) = (Owner::of_resource(&self.provider.name, resource), namespace_of(resource));
        let deletion = async {
            let place = self.clusters.locate(&resource.location).await?;
            let cluster = place.cluster();
            let found = self.tenancy.get(cluster, &name).await?.filter(|found| owner.may_delete(found));
            place.confirm(found.is_some()).await?;
            let Some(namespace) = found else { return Ok(()) };
            if !is_terminating(&namespace) {
                cluster.delete(&self.tenancy.collection(), &name, &this_very(&namespace)).await?;
            }
            teardown::empty(cluster, &self.tenancy, &place.pods, &namespace, owner).await
        };
        deletion.await.map_err(|fault| fault.during(format!("deleting namespace {name}")))
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        let listing = self.tenancy.list(&self.cluster, &self.provider.name).await;
        let namespaces = listing.map_err(|fault| fault.during("listing namespaces"))?;
        Ok(namespaces
            .iter()
            .filter(|found| !is_terminating(found))
            .filter_map(|found| self.resource(found))
            .collect())
    }

    async fn check(&self, node: &ReadyNode) -> Result<Details> {
        // The label may have become one for pods since this node was launched.
        let Some(kept @ Connection::Cluster { namespace, pod: Some(pod), .. }) =
            &node.details.connection_port
        else {
            return Ok(Details::default());
        };
        self.pods.check(namespace, pod, Owner::of_resource(&self.provider.name, &node.resource)).await?;
        let endpoint = self.cluster.endpoint().await.map_err(|fault| fault.during("logging in"))?;
        Ok(Details { connection_port: endpoint.update(kept), ..Details::default() })
    }

    async fn preflight(&self, survey: &Result<Survey>, orders: &[Order]) -> Vec<Diagnosis> {
        Preflight { cluster: &self.cluster, provider: &self.provider, tenancy: &self.tenancy }
            .run(survey, orders)
            .await
    }

    async fn alert(&self) -> Alert {
        self.pods.alert().await
    }
}

fn namespace_of(resource: &Resource) -> String {
    resource.external_id.clone().unwrap_or_else(|| namespace_name(&resource.pool, &resource.node))
}

fn is_terminating(object: &Object) -> bool {
    object.metadata.deletion_timestamp.is_some()
}
