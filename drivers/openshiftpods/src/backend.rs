//! The running driver.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use slipway_driver::{
    Alert, Backend, Calls, Checking, Connection, Credentials, Diagnosis, Error, ErrorKind, ExternalObject,
    ExternalRef, Inventory, LaunchSpec, Launching, NodeId, NodeInfo, PoolName, Preflight, Progress,
    ProviderStatus, ReadyNode, Result, lock,
};
use slipway_kube::cluster::{Cluster, Fault};
use slipway_kube::config::Provider;
use slipway_kube::location::Clusters;
use slipway_kube::object::{Collection, Object, is_terminating};
use slipway_kube::owner::Owner;
use slipway_kube::pods::Pods;
use slipway_kube::watch::Watcher;
use slipway_kube::{access, held, labels, pull_secrets, stuck};

use crate::pod::{pod_manifest, pod_name};
use crate::{JobCredentials, own_token, preflight, rights, scoped};

const NO_TOKEN: &str = "jobs are to get the launcher's token, but it logs in without one";

/// A provider whose pools are namespaces.
pub(crate) struct SharedNamespaces {
    provider: Arc<Provider>,
    credentials: JobCredentials,
    cluster: Arc<Cluster>,
    pods: Arc<Pods>,
    clusters: Clusters,
    tokens: Watcher,
    /// The pools in which the launcher has shown the rights for scoped credentials. Each is asked only until then.
    able: Mutex<BTreeSet<PoolName>>,
    warned: Mutex<BTreeSet<String>>,
}

impl SharedNamespaces {
    pub(crate) fn new(provider: Arc<Provider>, credentials: JobCredentials, calls: Calls) -> Self {
        let cluster = Arc::new(Cluster::new(provider.context.clone(), calls.clone()));
        let pods = Arc::new(Pods::new(cluster.clone(), provider.clone()));
        Self {
            clusters: Clusters::new(provider.clone(), calls, pods.clone()),
            pods,
            tokens: Watcher::new(cluster.clone(), Collection::all::<Secret>(), &provider.name),
            able: Mutex::default(),
            warned: Mutex::default(),
            provider,
            credentials,
            cluster,
        }
    }

    fn is_scoped(&self) -> bool {
        self.credentials == JobCredentials::Scoped
    }

    fn warn_once(&self, text: &str) {
        if lock(&self.warned).insert(text.to_owned()) {
            tracing::warn!("Provider {}: {text}", self.provider.name);
        }
    }

    /// Why the pool can serve no jobs.
    async fn probe_pool(&self, pool: &PoolName) -> Result<Option<String>, Fault> {
        if let Some(obstacle) = rights::obstacle(&self.cluster, pool).await? {
            return Ok(Some(obstacle));
        }
        if !self.is_scoped() {
            return Ok(self.own_token().await?.is_none().then(|| NO_TOKEN.to_owned()));
        }
        if lock(&self.able).contains(pool) {
            return Ok(None);
        }
        let lack = rights::lack_for_scoped(&self.cluster, pool).await?;
        lock(&self.able).extend(lack.is_none().then(|| pool.clone()));
        Ok(lack)
    }

    async fn own_token(&self) -> Result<Option<slipway_driver::Secret>, Fault> {
        let token = self.cluster.own_token().await?;
        if let Some(ending) = token.as_ref().and_then(own_token::ending) {
            self.warn_once(&format!(
                "the token that jobs get {ending}, and jobs that run then will lose their pods. Use \
                 job-credentials: scoped, or log in with the token of a service account's Secret"
            ));
        }
        Ok(token)
    }

    /// How a job reaches the pod, under the provider's kind of credentials.
    async fn connection(&self, pool: &str, pod: &Object, progress: &Progress) -> Result<Connection> {
        let logging_in = |fault: Fault| fault.during("logging in");
        // Zuul files tokens by namespace and user, so each pod of a job needs a user of its own.
        let (user, token) = if self.is_scoped() {
            (pod.name_any(), Box::pin(scoped::issue(&self.cluster, &self.tokens, pod, progress)).await?)
        } else {
            let token = self.own_token().await.map_err(logging_in)?;
            (access::WORKER.to_owned(), token.ok_or_else(|| Error::new(ErrorKind::Never, NO_TOKEN))?)
        };
        let endpoint = self.cluster.endpoint().await.map_err(logging_in)?;
        Ok(Connection::Cluster {
            name: None,
            namespace: pool.to_owned(),
            ca_crt: endpoint.ca,
            token,
            host: endpoint.url,
            skiptls: endpoint.skip_tls,
            pod: Some(pod.name_any()),
            user,
        })
    }

    /// A pod that only copies our labels, under a name that we would not give it, is not ours.
    fn resource(&self, pod: &Object) -> Option<ExternalObject> {
        let node = NodeId::from(labels::value(pod, labels::NODE_ID)?);
        let (pool, name) = (pod.namespace()?, pod_name(labels::value(pod, labels::NODE_LABEL)?, &node));
        let is_ours = labels::names_provider(pod, &self.provider.name) && name == pod.name_any();
        (is_ours && (!is_terminating(pod) || stuck::is_stuck(pod))).then(|| ExternalObject {
            node,
            external_id: external_id(&pool, &name).into(),
            pool: pool.into(),
            stamp: labels::stamp(pod),
            stuck: is_terminating(pod).then(|| stuck::describe(std::slice::from_ref(pod))),
            ..ExternalObject::default()
        })
    }
}

#[async_trait]
impl Backend for SharedNamespaces {
    async fn probe(&self) -> Result<ProviderStatus> {
        let pools = self.provider.pools.keys();
        let probes = pools.map(async |pool| match self.probe_pool(pool).await {
            Err(Fault::Unsendable(why)) => Ok((pool, Some(why))),
            found => found.map(|obstacle| (pool, obstacle)),
        });
        let found = try_join_all(probes).await;
        let found = found.map_err(|fault| Error::from_cause(ErrorKind::Outage, fault))?;
        let mut usable = Vec::new();
        for (pool, obstacle) in &found {
            match obstacle {
                Some(why) => self.warn_once(&format!("pool {pool} declines all requests: {why}")),
                None => usable.push(&***pool),
            }
        }
        if !usable.is_empty() {
            self.pods.open(&usable);
        }
        if !usable.is_empty() && self.is_scoped() {
            self.tokens.open(&usable);
        }
        let obstacles = BTreeMap::from_iter(found);
        Ok(self.provider.status(|pool| Some(Error::new(ErrorKind::Never, obstacles.get(pool)?.as_ref()?))))
    }

    async fn alert(&self) -> Alert {
        self.pods.alert().await
    }

    fn launching(&self) -> Option<&dyn Launching> {
        Some(self)
    }

    fn checking(&self) -> Option<&dyn Checking> {
        Some(self)
    }

    fn credentials(&self) -> Option<&dyn Credentials> {
        Some(self)
    }

    fn preflight(&self) -> Option<&dyn Preflight> {
        Some(self)
    }
}

#[async_trait]
impl Launching for SharedNamespaces {
    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        let id = external_id(&launch.pool, &pod_name(&launch.label, &launch.node));
        self.provider
            .label_of(launch)
            .map(|label| self.provider.initial_info(label, id, self.cluster.last_url()))
            .unwrap_or_default()
    }

    async fn launch(&self, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        let (label, pool) = (self.provider.label_of(launch)?, &*launch.pool);
        // Boxed, so that its memory is free while the pod starts.
        let starting = Box::pin(async {
            self.clusters.delete_left_behind(self, launch).await?;
            let manifest = pod_manifest(&self.provider, self.credentials, launch)?;
            pull_secrets::copy(&self.cluster, &label.pull_secrets, pool, None, progress).await?;
            self.pods.create(&manifest, Owner::of_launch(&self.provider.name, launch), progress).await
        })
        .await?;
        let pod = starting.pod.clone();
        // A scoped token is made while the pod starts. The launcher's may change meanwhile, so it is read last.
        let (host_id, connection) = if self.is_scoped() {
            let for_token = Progress::default();
            let token = (Box::pin(self.connection(pool, &pod, &for_token)), &for_token);
            let outcome = Box::pin(progress.join(starting.until_ready(progress), token)).await;
            // After this error the core drops the record without a deletion.
            if outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::NameTaken) {
                Box::pin(self.pods.remove(&pod)).await.map_err(|fault| fault.during("deleting the pod"))?;
            }
            outcome?
        } else {
            (starting.until_ready(progress).await?, Box::pin(self.connection(pool, &pod, progress)).await?)
        };
        Ok(NodeInfo {
            host_id,
            interface_ip: Some(pod.name_any()),
            connection_port: Some(connection),
            ..self.initial_info(launch)
        })
    }

    async fn delete(&self, resource: &ExternalRef) -> Result<()> {
        // Nodepool stores the id only after the create. Any pod that it lost in between is left to the sweep.
        let Some(name) = pod_of(resource) else { return Ok(()) };
        let (pool, owner) = (&resource.pool, Owner::of_resource(&self.provider.name, resource));
        let deletion = async {
            let place = self.clusters.locate(&resource.location).await?;
            let found = place.cluster().get(&Collection::within::<Pod>(pool), name).await?;
            let found = found.filter(|pod| owner.may_delete(pod));
            place.confirm(found.is_some()).await?;
            let Some(pod) = found else { return Ok(()) };
            place.pods.remove(&pod).await
        };
        let left = async {
            let place = self.clusters.locate(&resource.location).await?;
            let found = place.cluster().get(&Collection::within::<Pod>(pool), name).await?;
            Ok(Vec::from_iter(found.filter(|pod| owner.owns(pod))))
        };
        stuck::bounded(&format!("deleting pod {pool}/{name}"), deletion, left).await
    }

    async fn list(&self) -> Result<Inventory> {
        let selector = labels::selector(&self.provider.name);
        let listings = self.provider.pools.keys().map(async |pool| {
            let listing = self.cluster.list(&Collection::within::<Pod>(pool), &selector).await;
            listing.map_err(|fault| fault.during(format!("listing the pods in {pool}")))
        });
        let resources = |pods: Vec<Object>| pods.iter().filter_map(|pod| self.resource(pod)).collect();
        let inventory =
            Inventory::from_iter(join_all(listings).await.into_iter().map(|it| Ok(resources(it?.objects))));
        // One closed namespace must not keep the others from being swept.
        let outage = inventory.failures.iter().find(|error| error.kind != ErrorKind::Never).cloned();
        outage.map_or(Ok(inventory), Err)
    }
}

#[async_trait]
impl Checking for SharedNamespaces {
    /// A node without a token of its own, such as one that Nodepool launched, gets what a new one would.
    async fn check(&self, node: &ReadyNode) -> Result<NodeInfo> {
        let ExternalRef { node: id, pool, .. } = &node.resource;
        let name = pod_name(&node.label, id);
        let pod =
            self.pods.check(pool, &name, Owner::of_resource(&self.provider.name, &node.resource)).await?;
        let connection_port = match &node.info.connection_port {
            Some(kept @ Connection::Cluster { user, .. }) if *user == name => {
                self.cluster.endpoint().await.map_err(|fault| fault.during("logging in"))?.update(kept)
            }
            _ => Some(self.connection(pool, &pod, &Progress::default()).await?),
        };
        Ok(NodeInfo { connection_port, ..NodeInfo::default() })
    }

    async fn is_deleted(&self, resource: &ExternalRef) -> Result<bool> {
        let Some(name) = pod_of(resource) else { return Ok(false) };
        let reading = |fault: Fault| fault.during("reading its pod");
        let place = self.clusters.locate(&resource.location).await.map_err(reading)?;
        let found =
            place.cluster().get(&Collection::within::<Pod>(&resource.pool), name).await.map_err(reading)?;
        place.confirm(found.is_some()).await.map_err(reading)?;
        Ok(found.as_ref().is_none_or(is_terminating))
    }
}

#[async_trait]
impl Credentials for SharedNamespaces {
    async fn connection_to(&self, resource: &ExternalRef) -> Result<Connection> {
        let (pool, name) = (&resource.pool, pod_of(resource).unwrap_or("-"));
        let reading = |fault: Fault| fault.during(format!("reading pod {pool}/{name}"));
        let place = self.clusters.locate(&resource.location).await.map_err(reading)?;
        let found = place.cluster().get(&Collection::within::<Pod>(pool), name).await.map_err(reading)?;
        let pod = found.filter(|pod| Owner::of_resource(&self.provider.name, resource).owns(pod));
        let pod =
            pod.ok_or_else(|| Error::new(ErrorKind::Gone, format!("pod {pool}/{name} has been deleted")))?;
        let connection = held::connection_as(place.cluster(), pool, &scoped::name(&pod), Some(name)).await?;
        let why = format!("pod {pool}/{name} has no token of its own, and the launcher's is never printed");
        connection.ok_or_else(|| Error::new(ErrorKind::Never, why))
    }
}

#[async_trait]
impl Preflight for SharedNamespaces {
    async fn diagnose(&self, status: &Result<ProviderStatus>, launches: &[LaunchSpec]) -> Vec<Diagnosis> {
        preflight::run(&self.cluster, &self.provider, self.credentials, status, launches).await
    }
}

fn external_id(pool: &str, pod: &str) -> String {
    format!("{pool}-{pod}")
}

/// The id alone cannot tell the pod `big-lint-1` in `ci` from `lint-1` in `ci-big`.
fn pod_of(resource: &ExternalRef) -> Option<&str> {
    resource.text_id()?.strip_prefix(&*resource.pool)?.strip_prefix('-')
}
