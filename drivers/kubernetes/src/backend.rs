//! The running driver.

use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Namespace, Pod, Secret};
use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};
use slipway_driver::{
    Backend, Calls, Connection, Details, Error, ErrorKind, NodeId, Order, Progress, Resource, Result, Survey,
};

use crate::backoff::Backoff;
use crate::cluster::{Cluster, Collection, Object};
use crate::config::{Label, Provider};
use crate::objects::{Manifest, NodeObjects, access, labels, namespace_name};
use crate::readiness::{self, wait_for};
use crate::teardown;
use crate::watch::Watcher;

/// A provider whose nodes are namespaces.
pub(crate) struct Namespaces {
    provider: Arc<Provider>,
    cluster: Arc<Cluster>,
    pods: Watcher,
    tokens: Watcher,
}

impl Namespaces {
    pub(crate) fn new(provider: Arc<Provider>, calls: Calls) -> Self {
        let cluster = Arc::new(Cluster::new(provider.context.clone(), calls));
        Self {
            pods: Watcher::new(cluster.clone(), Collection::all::<Pod>(), &provider.name),
            tokens: Watcher::new(cluster.clone(), Collection::all::<Secret>(), &provider.name),
            provider,
            cluster,
        }
    }

    fn label(&self, order: &Order) -> Result<&Label> {
        let unknown = || Error::new(ErrorKind::Never, format!("{} has no label {}", order.pool, order.label));
        self.provider.label(&order.pool, &order.label).ok_or_else(unknown)
    }

    async fn ensure(&self, manifest: &Manifest, progress: &Progress) -> Result<Object> {
        self.cluster
            .ensure(manifest, progress)
            .await
            .map_err(|fault| fault.during(format!("creating {manifest}")))
    }

    /// Refuses to carry on from an object that is not this node's.
    async fn ensure_own(&self, manifest: &Manifest, node: &NodeId, progress: &Progress) -> Result<Object> {
        let object = self.ensure(manifest, progress).await?;
        if labels::names_node(&object, &self.provider.name, node) {
            return Ok(object);
        }
        Err(Error::new(ErrorKind::Never, format!("{manifest} exists, and is not labelled as this node's")))
    }

    /// An earlier attempt's namespace keeps the name for five seconds or more after its deletion.
    async fn ensure_namespace(&self, manifest: &Manifest, node: &NodeId, progress: &Progress) -> Result<()> {
        let mut backoff = Backoff::default();
        while is_terminating(&self.ensure_own(manifest, node, progress).await?) {
            progress.waiting(format!("{manifest} of an earlier attempt is still terminating"));
            backoff.pause().await;
        }
        Ok(())
    }

    /// Only the pod that a label's `spec` describes gets the grace period that it sets.
    fn grace_period(&self, pod: &Object) -> Option<u64> {
        let (pool, label) = (labels::value(pod, labels::POOL)?, labels::value(pod, labels::NODE_LABEL)?);
        self.provider.label(pool, label)?.grace_period()
    }

    /// A namespace that only copies our labels, under a name that we would not give it, is not ours.
    fn resource(&self, namespace: &Object) -> Option<Resource> {
        let node = NodeId::from(labels::value(namespace, labels::NODE_ID)?);
        let (pool, name) = (labels::value(namespace, labels::POOL)?, namespace.name_any());
        (labels::names_provider(namespace, &self.provider.name) && name == namespace_name(pool, &node))
            .then(|| Resource { node, pool: pool.into(), external_id: Some(name) })
    }
}

#[async_trait]
impl Backend for Namespaces {
    async fn survey(&self) -> Result<Survey> {
        let login = self.cluster.check_login(&Collection::all::<Namespace>()).await;
        login.map_err(|fault| Error::new(ErrorKind::Unreachable, fault.to_string()))?;
        let mut survey = Survey::default();
        let mut has_pods = false;
        for (pool_name, pool) in &self.provider.pools {
            for (name, label) in &pool.labels {
                has_pods |= label.pod.is_some();
                survey.labels.extend(label.flaw.clone().map(|flaw| {
                    ((pool_name.clone(), name.clone()), Err(Error::new(ErrorKind::Never, flaw)))
                }));
            }
        }
        self.tokens.open();
        if has_pods {
            self.pods.open();
        }
        Ok(survey)
    }

    fn foresee(&self, order: &Order) -> Details {
        let Ok(label) = self.label(order) else { return Details::default() };
        Details {
            external_id: Some(namespace_name(&order.pool, &order.node)),
            cloud: self.provider.context.clone(),
            connection_type: Some(if label.pod.is_some() { "kubectl" } else { "namespace" }.to_owned()),
            python_path: Some(label.python_path.clone()),
            shell_type: label.shell_type.clone(),
            ..Details::default()
        }
    }

    async fn launch(&self, order: &Order, progress: &Progress) -> Result<Details> {
        let objects = NodeObjects::new(&self.provider.name, self.label(order)?, order);
        let namespace = &objects.namespace.name;
        self.ensure_namespace(&objects.namespace, &order.node, progress).await?;

        // Three chains run side by side. Within each the order matters: the cluster deletes a token whose
        // account is missing, and lets only an admin bind a role that it cannot find.
        let token = async {
            self.ensure(&objects.account, progress).await?;
            let follower = self.tokens.follow(namespace, &objects.token.name);
            Ok((self.ensure(&objects.token, progress).await?, follower))
        };
        let role = async {
            self.ensure(&objects.role, progress).await?;
            self.ensure(&objects.binding, progress).await
        };
        let pod = async {
            let Some(pod) = &objects.pod else { return Ok(None) };
            if let Some(account) = &objects.default_account {
                // This only saves time: if it is refused, the pod waits for the cluster to make the account.
                let _ = self.cluster.create(account).await;
            }
            let follower = self.pods.follow(namespace, &pod.name);
            Ok(Some((self.ensure_own(pod, &order.node, progress).await?, follower)))
        };
        let ((secret, follower), _, pod) = tokio::try_join!(token, role, pod)?;

        let token = wait_for(readiness::token, secret, follower, progress).await?;
        let host_id = match pod {
            Some((pod, follower)) => wait_for(readiness::pod, pod, follower, progress).await?,
            None => None,
        };
        let endpoint = self.cluster.endpoint().await.map_err(|fault| fault.during("logging in"))?;
        let pod = objects.pod.map(|pod| pod.name);
        let connection = Connection::Cluster {
            name: Some(namespace.clone()),
            namespace: namespace.clone(),
            host: endpoint.url,
            skiptls: endpoint.skip_tls,
            token: token.bearer,
            ca_crt: token.ca.filter(|_| !endpoint.skip_tls),
            user: access::WORKER.to_owned(),
            pod: pod.clone(),
        };
        Ok(Details { host_id, interface_ip: pod, connection_port: Some(connection), ..self.foresee(order) })
    }

    async fn delete(&self, resource: &Resource) -> Result<()> {
        let Resource { node, pool, external_id } = resource;
        let name = external_id.clone().unwrap_or_else(|| namespace_name(pool, node));
        let deletion = async {
            let namespaces = Collection::all::<Namespace>();
            let Some(namespace) = self.cluster.get(&namespaces, &name).await? else { return Ok(()) };
            if !labels::names_node(&namespace, &self.provider.name, node) {
                tracing::warn!("Leaving namespace {name:?} alone: it is not labelled as that of node {node}");
                return Ok(());
            }
            if !is_terminating(&namespace) {
                let checked = Preconditions { uid: namespace.uid(), resource_version: None };
                self.cluster
                    .delete(&namespaces, &name, &DeleteParams::background().preconditions(checked))
                    .await?;
            }
            teardown::empty(&self.cluster, &self.pods, &namespace, |pod| self.grace_period(pod)).await
        };
        deletion.await.map_err(|fault| fault.during(format!("deleting namespace {name}")))
    }

    async fn list(&self) -> Result<Vec<Resource>> {
        let selector = labels::selector(&self.provider.name);
        let listing = self.cluster.list(&Collection::all::<Namespace>(), &selector).await;
        let namespaces = listing.map_err(|fault| fault.during("listing namespaces"))?.objects;
        Ok(namespaces
            .iter()
            .filter(|found| !is_terminating(found))
            .filter_map(|found| self.resource(found))
            .collect())
    }
}

fn is_terminating(object: &Object) -> bool {
    object.metadata.deletion_timestamp.is_some()
}
