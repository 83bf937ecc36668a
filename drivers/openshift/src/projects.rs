//! Requesting, finding and listing projects.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, Once};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::json;
use slipway_driver::{Error, ErrorKind, Name, Progress, Result, lock};
use slipway_kubernetes::cluster::{Cluster, Collection, Fault, Object};
use slipway_kubernetes::objects::Manifest;
use slipway_kubernetes::{Backoff, Tenancy};

use crate::mark::{Mark, labelled};
use crate::registry::Registry;

const PROJECTS: &str = "project.openshift.io";
const AUTHORIZATION: &str = "authorization.openshift.io";

pub(crate) struct Projects {
    provider: Name,
    registry: Registry,
    /// Projects without a mark that were there before their node. Its failed launch must not delete them.
    strangers: Mutex<HashSet<String>>,
    marks_are_dropped: Once,
}

impl Projects {
    pub(crate) fn new(provider: Name) -> Self {
        Self {
            provider,
            registry: Registry::default(),
            strangers: Mutex::default(),
            marks_are_dropped: Once::new(),
        }
    }

    fn strangers(&self) -> MutexGuard<'_, HashSet<String>> {
        lock(&self.strangers)
    }

    /// Our right to read a project is kept inside it, so one that is gone, or nearly, is forbidden.
    async fn read(&self, cluster: &Cluster, name: &str) -> Result<Option<Object>, Fault> {
        match cluster.get(&self.collection(), name).await {
            Err(fault) if fault.is_denied() => Ok(None),
            found => found,
        }
    }

    fn created(&self, project: Object, name: &str) -> Object {
        if Mark::of(&project).is_none() {
            self.marks_are_dropped.call_once(|| {
                tracing::warn!(
                    "Provider {} cannot find its leaked projects: the cluster's project template does not \
                     keep PROJECT_DESCRIPTION",
                    self.provider
                );
            });
        }
        self.strangers().remove(name);
        labelled(project, Mark::from_name(&self.provider, name))
    }

    fn found_existing(&self, project: Object, name: &str) -> Object {
        let mark = Mark::of(&project);
        if mark.is_none() {
            self.strangers().insert(name.to_owned());
        }
        labelled(project, mark)
    }
}

#[async_trait]
impl Tenancy for Projects {
    const DRIVER: &'static str = "openshift";
    const MAKES_US_ADMIN: bool = true;
    const CONNECTION_TYPE: &'static str = "project";
    const NAMES_CONNECTION: bool = false;

    fn collection(&self) -> Collection {
        collection(PROJECTS, "Project", None)
    }

    async fn probe(&self, cluster: &Cluster) -> Result<Option<Error>> {
        let served = cluster.serves(&self.collection()).await;
        let served = served.map_err(|fault| Error::new(ErrorKind::Unreachable, fault.to_string()))?;
        let why = format!("the cluster does not serve {PROJECTS}; on plain Kubernetes use another driver");
        Ok((!served).then(|| Error::new(ErrorKind::Never, why)))
    }

    fn request(&self, namespace: &Manifest) -> Manifest {
        let (name, labels) = (&namespace.name, &namespace.body["metadata"]["labels"]);
        let description = Mark::from_labels(labels).map(|mark| mark.description());
        // Admission webhooks do see the labels.
        let fields = json!({"metadata": {"labels": labels}, "description": description});
        Manifest::new(collection(PROJECTS, "ProjectRequest", None), name, fields)
    }

    async fn create(&self, cluster: &Cluster, namespace: &Manifest, progress: &Progress) -> Result<Object> {
        let (name, request) = (&namespace.name, self.request(namespace));
        let failed = |fault: Fault| fault.during(format!("requesting project {name}"));
        let mut backoff = Backoff::default();
        loop {
            match cluster.create(&request).await {
                Ok(project) => return Ok(self.created(project, name)),
                Err(fault) if fault.is_already_exists() => {
                    let existing = self.read(cluster, name).await.map_err(failed)?;
                    if let Some(project) = existing.filter(|it| it.metadata.deletion_timestamp.is_none()) {
                        return Ok(self.found_existing(project, name));
                    }
                    progress.waiting(format!("project {name} exists, and is terminating or someone else's"));
                }
                Err(fault) if backoff.paused() < fault.passes_within() => progress.waiting(fault.to_string()),
                Err(fault) => return Err(failed(fault)),
            }
            backoff.pause().await;
        }
    }

    async fn admit(&self, cluster: &Cluster, project: &str, progress: &Progress) -> Result<()> {
        // Projects have a server of their own, which may know of our rights sooner than the one for all else.
        let accounts = Collection::within::<ServiceAccount>(project);
        let mut backoff = Backoff::default();
        loop {
            match cluster.get(&accounts, "default").await {
                Ok(_) => return Ok(()),
                Err(fault) if fault.is_denied() => {
                    progress
                        .waiting(format!("our permissions in project {project} have not arrived: {fault}"));
                }
                Err(fault) => return Err(fault.during(format!("entering project {project}"))),
            }
            backoff.pause().await;
        }
    }

    async fn prepare_for_pod(&self, cluster: &Cluster, pod: &Manifest, progress: &Progress) -> Result<()> {
        self.registry.await_pull_secret(cluster, pod, progress).await
    }

    fn pod_account(&self, _project: &str) -> Option<Manifest> {
        None
    }

    fn namespace_binding(&self, account: &Manifest) -> Option<Manifest> {
        let project = account.namespace();
        let subject = json!({"kind": "ServiceAccount", "name": account.name, "namespace": project});
        let fields = json!({"roleRef": {"name": "admin"}, "subjects": [subject]});
        Some(Manifest::new(collection(AUTHORIZATION, "RoleBinding", Some(project)), "admin-0", fields))
    }

    /// The name comes from a node's record. Nodepool's projects have no mark, so for them that has to do.
    async fn get(&self, cluster: &Cluster, name: &str) -> Result<Option<Object>, Fault> {
        let Some(project) = self.read(cluster, name).await? else { return Ok(None) };
        let presumed = Mark::from_name(&self.provider, name).filter(|_| !self.strangers().contains(name));
        let mark = Mark::of(&project).or(presumed);
        Ok(Some(labelled(project, mark)))
    }

    async fn list(&self, cluster: &Cluster, _provider: &str) -> Result<Vec<Object>, Fault> {
        if !cluster.serves(&self.collection()).await? {
            return Ok(Vec::new());
        }
        let marked = |project| Mark::of(&project).map(|mark| labelled(project, Some(mark)));
        Ok(cluster.list(&self.collection(), "").await?.objects.into_iter().filter_map(marked).collect())
    }
}

fn collection(group: &str, kind: &str, namespace: Option<&str>) -> Collection {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    Collection { kind, namespace: namespace.map(str::to_owned) }
}
