//! The backend that makes a namespace for each node.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use slipway_driver::{
    Alert, Backend, Calls, Checking, Connection, Credentials, Diagnosis, Error, ErrorKind, ExternalObject,
    ExternalRef, Inventory, LaunchSpec, Launching, NodeId, NodeInfo, Part, Preflight, Progress,
    ProviderStatus, ReadyNode, Result, Sampler, Settings, Stamp,
};
use tokio::task::spawn_blocking;

use crate::cluster::{Cluster, Fault};
use crate::config::{Label, Provider};
use crate::location::Clusters;
use crate::manifests::Step;
use crate::object::{Collection, Manifest, Object, is_terminating, namespace_name};
use crate::objects::NodeObjects;
use crate::owner::{Owner, this_very};
use crate::pods::Pods;
use crate::preflight::Doctor;
use crate::roles::Roles;
use crate::tenancy::Tenancy;
use crate::watch::Watcher;
use crate::{access, held, labels, polling, preview, pull_secrets, readiness, stuck, teardown, usage};

/// How long a launch waits for the name of an earlier attempt's namespace. Then its request gets another node.
pub const NAME_TIMEOUT: Duration = Duration::from_secs(30);

/// A provider whose nodes are namespaces, before it runs.
pub struct NamespaceSettings<T> {
    pub provider: Arc<Provider>,
    /// Makes the tenancy of a new backend.
    pub tenancy: fn(&Provider) -> T,
}

impl<T> fmt::Debug for NamespaceSettings<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.provider.fmt(f)
    }
}

impl<T: Tenancy> Settings for NamespaceSettings<T> {
    fn backend(self: Arc<Self>, calls: Calls) -> Arc<dyn Backend> {
        Arc::new(Namespaces::new(self.provider.clone(), calls, (self.tenancy)(&self.provider)))
    }

    fn sampler(self: Arc<Self>, calls: Calls) -> Option<Box<dyn Sampler>> {
        usage::sampler(&self.provider, calls, usage::Extent::Namespace)
    }

    fn variables(&self, launch: &LaunchSpec) -> serde_json::Value {
        preview::variables(&self.provider, launch)
    }

    fn preview(&self, launch: &LaunchSpec) -> Result<Vec<Part>> {
        preview::namespace_node(&self.provider, &(self.tenancy)(&self.provider), launch)
    }
}

struct Namespaces<T> {
    provider: Arc<Provider>,
    cluster: Arc<Cluster>,
    tenancy: T,
    pods: Arc<Pods>,
    clusters: Clusters,
    tokens: Watcher,
    roles: Roles,
}

impl<T: Tenancy> Namespaces<T> {
    fn new(provider: Arc<Provider>, calls: Calls, tenancy: T) -> Self {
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
    ) -> Result<Object> {
        let mut retries = polling::retries();
        loop {
            let ensured = self.tenancy.create(&self.cluster, manifest, progress).await?;
            let namespace = owner.accept(&self.cluster, &self.tenancy.collection(), ensured).await?;
            if !is_terminating(&namespace) {
                if !retries.paused().is_zero() {
                    self.tenancy.furnish_again(&self.cluster, &manifest.name, progress).await;
                }
                return self.tenancy.admit(&self.cluster, &manifest.name, progress).await.map(|()| namespace);
            }
            if retries.paused() > NAME_TIMEOUT {
                return Err(Error::new(ErrorKind::Stuck, stuck::describe(&[namespace])));
            }
            progress.waiting(format!("{manifest} of an earlier attempt is still terminating"));
            retries.pause().await;
        }
    }

    /// On a thread of its own, since it may take long enough to cost the launcher its session.
    async fn render(&self, launch: &LaunchSpec, namespace: &str) -> Result<Vec<Step>> {
        let (provider, launch, namespace) = (self.provider.clone(), launch.clone(), namespace.to_owned());
        let rendering =
            spawn_blocking(move || provider.label_of(&launch)?.manifests.render(&launch, &namespace));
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

    /// Fails unless a spare node's namespace is still there. A doubt about the cluster is an outage.
    async fn check_namespace(&self, name: &str, owner: Owner<'_>) -> Result<()> {
        let found = self.tenancy.get(&self.cluster, name).await;
        match found
            .map_err(|fault| fault.during(format!("reading namespace {name}")).with_kind(ErrorKind::Outage))?
        {
            Some(namespace) if owner.owns(&namespace) && !is_terminating(&namespace) => Ok(()),
            _ => Err(Error::new(ErrorKind::Gone, format!("namespace {name} has been deleted"))),
        }
    }

    /// Whether the label's jobs can change their namespace's marks.
    fn makes_job_admin(label: &Label) -> bool {
        T::MAKES_US_ADMIN && label.pod.is_none()
    }

    /// A namespace that only copies our labels, under a name that we would not give it, is not ours.
    fn resource(&self, namespace: &Object) -> Option<ExternalObject> {
        let node = NodeId::from(labels::value(namespace, labels::NODE_ID)?);
        let (pool, name) = (labels::value(namespace, labels::POOL)?, namespace.name_any());
        (labels::names_provider(namespace, &self.provider.name) && name == namespace_name(pool, &node)).then(
            || ExternalObject {
                node,
                pool: pool.into(),
                external_id: name.into(),
                stamp: labels::stamp(namespace),
                job_can_edit_mark: self.provider.labels().any(Self::makes_job_admin),
                ..ExternalObject::default()
            },
        )
    }
}

#[async_trait]
impl<T: Tenancy> Backend for Namespaces<T> {
    async fn probe(&self) -> Result<ProviderStatus> {
        let obstacle = self.tenancy.probe(&self.cluster).await?;
        self.tokens.open(&[]);
        if self.provider.labels().any(|label| label.pod.is_some()) {
            self.pods.open(&[]);
        }
        Ok(self.provider.status(|_| obstacle.clone()))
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
impl<T: Tenancy> Launching for Namespaces<T> {
    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        let Ok(label) = self.provider.label_of(launch) else { return NodeInfo::default() };
        let mut info = self.provider.initial_info(
            label,
            namespace_name(&launch.pool, &launch.node),
            self.cluster.last_url(),
        );
        if label.pod.is_none() {
            info.connection_type = Some(T::CONNECTION_TYPE.to_owned());
        }
        info
    }

    async fn launch(&self, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        let (cluster, label) = (&*self.cluster, self.provider.label_of(launch)?);
        let objects = NodeObjects::new(&self.provider.name, label, launch);
        let namespace = &objects.namespace.name;
        let steps =
            if label.manifests.is_empty() { Vec::new() } else { self.render(launch, namespace).await? };
        let (owner, stamp) = (Owner::of_launch(&self.provider.name, launch), &launch.claim.stamp);
        Box::pin(self.clusters.delete_left_behind(self, launch)).await?;
        let uid = self.ensure_namespace(&objects.namespace, owner, progress).await?.uid();

        // Three chains run side by side. Within each the order matters: the cluster deletes a token whose
        // account is missing, and lets only an admin bind a role that it cannot find.
        let token = async {
            cluster.make(&objects.account, progress).await?;
            let follower = self.tokens.follow(namespace, &objects.token.name);
            let secret = cluster.make(&objects.token, progress).await?;
            Ok((secret.object, follower.after_write(secret.is_new)))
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

        let token = readiness::issued_token(secret, follower, progress).await?;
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
        Ok(NodeInfo {
            host_id,
            uid: uid.filter(|_| Self::makes_job_admin(label)),
            interface_ip: pod,
            connection_port: Some(connection),
            ..self.initial_info(launch)
        })
    }

    async fn delete(&self, resource: &ExternalRef) -> Result<()> {
        let (owner, name) = (Owner::of_resource(&self.provider.name, resource), namespace_of(resource));
        let deletion = async {
            let place = self.clusters.locate(&resource.location).await?;
            let cluster = place.cluster();
            let found = self
                .tenancy
                .get(cluster, &name)
                .await?
                .filter(|it| is_recorded(it, resource) || owner.may_delete(it));
            place.confirm(found.is_some()).await?;
            let Some(namespace) = found else { return Ok(()) };
            if !is_terminating(&namespace) {
                cluster.delete(&self.tenancy.collection(), &name, &this_very(&namespace)).await?;
            }
            teardown::empty(cluster, &self.tenancy, &place.pods, &namespace, owner).await
        };
        let left = async {
            let place = self.clusters.locate(&resource.location).await?;
            match self
                .tenancy
                .get(place.cluster(), &name)
                .await?
                .filter(|it| is_recorded(it, resource) || owner.owns(it))
            {
                Some(namespace) => Ok(teardown::remains(place.cluster(), namespace).await),
                None => Ok(Vec::new()),
            }
        };
        stuck::bounded(&format!("deleting namespace {name}"), deletion, left).await
    }

    async fn list(&self) -> Result<Inventory> {
        let listing = self.tenancy.list(&self.cluster, &self.provider.name).await;
        let namespaces = listing.map_err(|fault| fault.during("listing namespaces"))?;
        let mut resources = Vec::new();
        for namespace in namespaces.into_iter().filter(|it| !is_terminating(it) || stuck::is_stuck(it)) {
            let Some(mut resource) = self.resource(&namespace) else { continue };
            if is_terminating(&namespace) {
                resource.stuck = Some(stuck::describe(&teardown::remains(&self.cluster, namespace).await));
            }
            resources.push(resource);
        }
        Ok(resources.into_iter().collect())
    }
}

#[async_trait]
impl<T: Tenancy> Checking for Namespaces<T> {
    async fn check(&self, node: &ReadyNode) -> Result<NodeInfo> {
        let Some(kept @ Connection::Cluster { namespace, pod, .. }) = &node.info.connection_port else {
            return Ok(NodeInfo::default());
        };
        let owner = Owner::of_resource(&self.provider.name, &node.resource);
        match pod {
            Some(pod) => drop(self.pods.check(namespace, pod, owner).await?),
            None => self.check_namespace(namespace, owner).await?,
        }
        let endpoint = self.cluster.endpoint().await.map_err(|fault| fault.during("logging in"))?;
        Ok(NodeInfo { connection_port: endpoint.update(kept), ..NodeInfo::default() })
    }

    async fn is_deleted(&self, resource: &ExternalRef) -> Result<bool> {
        let reading = |fault: Fault| fault.during("reading its namespace");
        let place = self.clusters.locate(&resource.location).await.map_err(reading)?;
        let found = self.tenancy.get(place.cluster(), &namespace_of(resource)).await.map_err(reading)?;
        place.confirm(found.is_some()).await.map_err(reading)?;
        Ok(found.as_ref().is_none_or(is_terminating))
    }
}

#[async_trait]
impl<T: Tenancy> Credentials for Namespaces<T> {
    async fn connection_to(&self, resource: &ExternalRef) -> Result<Connection> {
        let (owner, name) = (Owner::of_resource(&self.provider.name, resource), namespace_of(resource));
        let reading = |fault: Fault| fault.during(format!("reading namespace {name}"));
        let place = self.clusters.locate(&resource.location).await.map_err(reading)?;
        let found = self.tenancy.get(place.cluster(), &name).await.map_err(reading)?;
        let gone = |what: &str| Error::new(ErrorKind::Gone, format!("{what} {name} has been deleted"));
        found.filter(|it| is_recorded(it, resource) || owner.owns(it)).ok_or_else(|| gone("namespace"))?;
        let connection = held::connection_as(place.cluster(), &name, access::WORKER, None).await?;
        connection.ok_or_else(|| gone("the token in namespace"))
    }
}

#[async_trait]
impl<T: Tenancy> Preflight for Namespaces<T> {
    async fn diagnose(&self, status: &Result<ProviderStatus>, launches: &[LaunchSpec]) -> Vec<Diagnosis> {
        Doctor { cluster: &self.cluster, provider: &self.provider, tenancy: &self.tenancy }
            .run(status, launches)
            .await
    }
}

fn namespace_of(resource: &ExternalRef) -> String {
    resource.text_id().map_or_else(|| namespace_name(&resource.pool, &resource.node), str::to_owned)
}

/// Whether the record names this very namespace, whatever its job has done to its marks.
fn is_recorded(namespace: &Object, resource: &ExternalRef) -> bool {
    namespace.uid().is_some() && namespace.uid() == resource.location.uid
}
