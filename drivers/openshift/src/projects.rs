//! Requesting, finding and listing projects.

use std::collections::HashMap;
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::json;
use slipway_driver::{Awaited, Error, ErrorKind, Progress, ProviderName, Result, lock};
use slipway_kube::cluster::{Cluster, Ensured, Fault};
use slipway_kube::namespaces::NAME_TIMEOUT;
use slipway_kube::object::{Collection, Manifest, Object};
use slipway_kube::tenancy::Tenancy;
use slipway_kube::{access, polling};

use crate::mark::{Mark, labelled};
use crate::registry::Registry;

const PROJECTS: &str = "project.openshift.io";
const AUTHORIZATION: &str = "authorization.openshift.io";
/// Long enough for our rights in a new project to arrive, and for its launch to make the job's account.
const SETTLES_WITHIN: Duration = Duration::from_secs(600);

pub(crate) struct Projects {
    provider: ProviderName,
    registry: Registry,
    /// The projects that this launcher has just made, by name.
    recent: Mutex<HashMap<String, Requested>>,
    denials_are_believed: Once,
}

/// A project that this launcher has just made.
struct Requested {
    at: Instant,
    uid: Option<String>,
    mark: Option<Mark>,
    has_admitted_us: bool,
}

impl Projects {
    pub(crate) fn new(provider: ProviderName) -> Self {
        Self {
            provider,
            registry: Registry::default(),
            recent: Mutex::default(),
            denials_are_believed: Once::new(),
        }
    }

    fn remember(&self, project: &Object, mark: Option<Mark>) {
        let mut recent = lock(&self.recent);
        recent.retain(|_, it| it.at.elapsed() < SETTLES_WITHIN);
        let requested = Requested { at: Instant::now(), uid: project.uid(), mark, has_admitted_us: false };
        recent.insert(project.name_any(), requested);
    }

    fn note_admission(&self, project: &str) {
        lock(&self.recent).get_mut(project).into_iter().for_each(|it| it.has_admitted_us = true);
    }

    fn was_requested_lately(&self, project: &str) -> bool {
        lock(&self.recent).get(project).is_some_and(|it| it.at.elapsed() < SETTLES_WITHIN)
    }

    fn awaits_admission(&self, project: &str) -> bool {
        lock(&self.recent)
            .get(project)
            .is_some_and(|it| !it.has_admitted_us && it.at.elapsed() < SETTLES_WITHIN)
    }

    /// A project template may drop the description, and a job may change it. The job's account has the mark too.
    async fn mark(&self, cluster: &Cluster, project: &Object) -> Result<Option<Mark>, Fault> {
        let name = project.name_any();
        let remembered = || lock(&self.recent).get(&name).filter(|it| it.uid == project.uid())?.mark.clone();
        if let Some(mark) = Mark::of(project).or_else(remembered) {
            return Ok(Some(mark));
        }
        if Mark::from_name(&self.provider, &name).is_none() {
            return Ok(None);
        }
        match cluster.get(&Collection::within::<ServiceAccount>(&name), access::WORKER).await {
            Err(fault) if fault.is_denied() => Ok(None),
            found => Ok(found?.and_then(|account| Mark::from_labels(&json!(account.labels())))),
        }
    }

    /// Nodepool's projects have no mark. Their name gives one without a stamp, which only a legacy record claims.
    async fn read(&self, cluster: &Cluster, name: &str) -> Result<Option<Object>, Fault> {
        let found = cluster.get(&self.collection(), name).await?;
        self.note_admission(name);
        let Some(project) = found else { return Ok(None) };
        let mark = self.mark(cluster, &project).await?.or_else(|| Mark::from_name(&self.provider, name));
        Ok(Some(labelled(project, mark)))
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
        let served = served.map_err(|fault| Error::from_cause(ErrorKind::Outage, fault))?;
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

    async fn create(&self, cluster: &Cluster, namespace: &Manifest, progress: &Progress) -> Result<Ensured> {
        let (name, request) = (&namespace.name, self.request(namespace));
        let failed = |fault: Fault| fault.during(format!("requesting project {name}"));
        let mut retries = polling::retries();
        loop {
            match cluster.create(&request).await {
                Ok(project) => {
                    let mark = Mark::from_labels(&namespace.body["metadata"]["labels"]);
                    self.remember(&project, mark.clone());
                    return Ok(Ensured { object: labelled(project, mark), is_new: true });
                }
                Err(fault) if fault.is_already_exists() => match self.read(cluster, name).await {
                    Ok(Some(object)) => return Ok(Ensured { object, is_new: false }),
                    Ok(None) => {}
                    // Our rights in an earlier attempt's project end before it does.
                    Err(fault) if fault.is_denied() && self.was_requested_lately(name) => {
                        let why = format!("project {name} of an earlier attempt is still terminating");
                        if retries.paused() > NAME_TIMEOUT {
                            return Err(Error::new(ErrorKind::Stuck, why));
                        }
                        progress.waiting(why);
                    }
                    // Should it be this node's after all, its mark brings it to the sweep.
                    Err(fault) if fault.is_denied() => {
                        let why = format!("project {name} exists, and is terminating or someone else's");
                        return Err(Error::new(ErrorKind::NameTaken, why));
                    }
                    Err(fault) => return Err(failed(fault)),
                },
                Err(fault) if retries.paused() < fault.passes_within() => {
                    progress.waiting_for(fault.awaited(), fault.to_string())
                }
                Err(fault) => return Err(failed(fault)),
            }
            retries.pause().await;
        }
    }

    async fn admit(&self, cluster: &Cluster, project: &str, progress: &Progress) -> Result<()> {
        // Projects have a server of their own, which may know of our rights sooner than the one for all else.
        let accounts = Collection::within::<ServiceAccount>(project);
        let mut retries = polling::retries();
        loop {
            match cluster.get(&accounts, "default").await {
                Ok(_) => {
                    self.note_admission(project);
                    return Ok(());
                }
                Err(fault) if fault.is_denied() => {
                    progress.waiting_for(
                        Awaited::Backend,
                        format!("our permissions in project {project} have not arrived: {fault}"),
                    );
                }
                Err(fault) => return Err(fault.during(format!("entering project {project}"))),
            }
            retries.pause().await;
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

    /// Reads a project. Unless we may get all projects, our right to read one is kept inside it, so one that is gone is
    /// forbidden.
    async fn get(&self, cluster: &Cluster, name: &str) -> Result<Option<Object>, Fault> {
        match self.read(cluster, name).await {
            Err(fault) if fault.is_denied() && !self.awaits_admission(name) => {
                self.denials_are_believed.call_once(|| {
                    tracing::warn!(
                        "Provider {} cannot tell a deleted project from one that has shut it out. Let it get \
                         projects, as config/rbac/openshift.yaml does",
                        self.provider
                    );
                });
                Ok(None)
            }
            found => found,
        }
    }

    async fn list(&self, cluster: &Cluster, _provider: &str) -> Result<Vec<Object>, Fault> {
        if !cluster.serves(&self.collection()).await? {
            return Ok(Vec::new());
        }
        let mut marked = Vec::new();
        for project in cluster.list(&self.collection(), "").await?.objects {
            if let Some(mark) = self.mark(cluster, &project).await? {
                marked.push(labelled(project, Some(mark)));
            }
        }
        Ok(marked)
    }
}

fn collection(group: &str, kind: &str, namespace: Option<&str>) -> Collection {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    Collection { kind, namespace: namespace.map(str::to_owned) }
}
