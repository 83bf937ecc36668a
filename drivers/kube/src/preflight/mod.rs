//! Whether launches would work, by the API server's own account.

mod rights;

use std::collections::BTreeMap;

use http::StatusCode;
use slipway_driver::{Diagnosis, Error, ErrorKind, LaunchSpec, ProviderStatus, Result};

pub use self::rights::{Audit, RBAC, Rights};
use crate::access::JobRole;
use crate::cluster::Cluster;
use crate::config::{Label, Provider};
use crate::manifests::Step;
use crate::object::Manifest;
use crate::objects::NodeObjects;
use crate::pull_secrets;
use crate::tenancy::Tenancy;

/// Refusals that tell of the namespace in which an object was tried, and nothing of the object.
const BESIDE_THE_POINT: [&str; 4] =
    [" cannot create resource ", "error looking up service account", "exceeded quota", "is being terminated"];

pub async fn login(cluster: &Cluster, status: &Result<ProviderStatus>) -> Diagnosis {
    let fix = "check the provider's context, its server and user in KUBECONFIG, and the way to that server";
    match (status, cluster.route().await) {
        (Ok(_), Ok((url, way))) => Diagnosis::ok("login", format!("{url} accepts it{way}")),
        (Err(error), _) => Diagnosis::fault("login", error, fix),
        (_, Err(fault)) => Diagnosis::fault("login", fault, fix),
    }
}

pub fn unusable(launch: &LaunchSpec, error: &Error) -> Diagnosis {
    Diagnosis::fault(
        launch.subject(),
        error,
        "correct the label or its pool, or give the cluster what it lacks",
    )
}

pub async fn check_pull_secrets(
    cluster: &Cluster,
    label: &Label,
    launch: &LaunchSpec,
    into: &str,
) -> Vec<Diagnosis> {
    let mut found = Vec::new();
    for secret in &label.pull_secrets {
        if let Err(error) = pull_secrets::read(cluster, secret, into).await {
            let fix = "name a registry Secret that the launcher may get in image-pull-secrets";
            found.push(Diagnosis::fault(launch.subject(), error, fix));
        }
    }
    found
}

/// Why the server would refuse the object, or `None` if it would take it as it is. `what` names the object.
pub async fn dry_run(
    cluster: &Cluster,
    launch: &LaunchSpec,
    what: &str,
    manifest: &Manifest,
) -> Option<Diagnosis> {
    let strictly = cluster.dry_run(manifest, true).await.err()?;
    let subject = launch.subject();
    Some(match cluster.dry_run(manifest, false).await {
        Ok(()) => {
            let message = format!("the cluster drops a part of {what}: {strictly}");
            Diagnosis::warning(subject, message, "correct the field's name or its indentation")
        }
        // A 404 is for something that it refers to, such as the Role of an earlier step.
        Err(fault)
            if fault.is(StatusCode::NOT_FOUND)
                || BESIDE_THE_POINT.iter().any(|words| fault.to_string().contains(words)) =>
        {
            untried(launch, format!("{what} could not be tried: {fault}"))
        }
        Err(fault) if fault.kind() == ErrorKind::Outage => Diagnosis::fault(
            subject,
            format!("trying {what}: {fault}"),
            "check the API server, and run this again",
        ),
        Err(fault) => {
            let fix =
                format!("correct the label; `slipway resource-template {}` shows what is sent", launch.label);
            Diagnosis::fault(subject, format!("the cluster refuses {what}: {fault}"), fix)
        }
    })
}

fn untried(launch: &LaunchSpec, why: String) -> Diagnosis {
    Diagnosis::warning(
        launch.subject(),
        why,
        format!("try it with `slipway resource create {}`", launch.label),
    )
}

pub fn or_accepted(launch: &LaunchSpec, mut found: Vec<Diagnosis>) -> Vec<Diagnosis> {
    if found.is_empty() {
        found.push(Diagnosis::ok(launch.subject(), "the cluster accepts it in a dry run"));
    }
    found
}

/// A provider whose nodes are namespaces.
pub(crate) struct Doctor<'a, T> {
    pub cluster: &'a Cluster,
    pub provider: &'a Provider,
    pub tenancy: &'a T,
}

impl<T: Tenancy> Doctor<'_, T> {
    pub async fn run(&self, status: &Result<ProviderStatus>, launches: &[LaunchSpec]) -> Vec<Diagnosis> {
        let mut found = vec![login(self.cluster, status).await];
        let Ok(status) = status else { return found };
        let mut nodes = Vec::new();
        for launch in launches {
            match launch.obstacle(status).cloned().map_or_else(|| self.provider.label_of(launch), Err) {
                Ok(label) => {
                    nodes.push((launch, label, NodeObjects::new(&self.provider.name, label, launch)))
                }
                Err(error) => found.push(unusable(launch, &error)),
            }
        }
        found.extend(self.rights(&nodes).await);
        let stand_in = self.stand_in().await;
        for (launch, label, objects) in &nodes {
            found.extend(or_accepted(launch, self.label(launch, label, objects, stand_in.as_deref()).await));
        }
        found
    }

    async fn rights(&self, nodes: &[(&LaunchSpec, &Label, NodeObjects)]) -> Vec<Diagnosis> {
        let Some((_, _, first)) = nodes.first() else { return Vec::new() };
        let mut audit = Audit::new(self.cluster, "", T::DRIVER);
        if T::MAKES_US_ADMIN {
            audit.require(Rights::on(&self.tenancy.request(&first.namespace).collection, &["create"])).await;
            let price = "a project that has shut the launcher out passes for deleted";
            audit.prefer(Rights::on(&self.tenancy.collection(), &["get"]), price).await;
            return audit.finish();
        }
        let has_pods = nodes.iter().any(|(_, label, _)| label.pod.is_some());
        let made: &[&str] =
            if has_pods { &["serviceaccounts", "secrets", "pods"] } else { &["serviceaccounts", "secrets"] };
        let required = Rights::new("", &["namespaces"], &["create", "get", "list", "delete"])
            .and("", made, &["create", "get"])
            .and(RBAC, &["roles", "rolebindings"], &["create", "get"]);
        audit.require(required).await;
        let mut roles = BTreeMap::new();
        for (_, _, objects) in nodes {
            roles.insert(&objects.role.corrected.name, &objects.role);
        }
        for role in roles.into_values() {
            job_role(&mut audit, role).await;
        }
        audit.prefer(Rights::new("", &["pods", "secrets"], &["list", "watch"]), "launches are polled").await;
        audit.prefer(Rights::new("", &["pods"], &["list", "delete"]), "deletions are slower").await;
        audit.finish()
    }

    /// A dry run needs a namespace that exists, and the node's own does not.
    async fn stand_in(&self) -> Option<String> {
        if !T::MAKES_US_ADMIN {
            return Some("default".to_owned());
        }
        let own = self.tenancy.list(self.cluster, &self.provider.name).await.ok()?;
        own.into_iter().find(|it| it.metadata.deletion_timestamp.is_none())?.metadata.name
    }

    async fn label(
        &self,
        launch: &LaunchSpec,
        label: &Label,
        objects: &NodeObjects,
        stand_in: Option<&str>,
    ) -> Vec<Diagnosis> {
        let mut found = check_pull_secrets(self.cluster, label, launch, &objects.namespace.name).await;
        // A ProjectRequest is not tried: its server may not honour a dry run, and would make the project.
        if !T::MAKES_US_ADMIN {
            found.extend(dry_run(self.cluster, launch, "its namespace", &objects.namespace).await);
        }
        let mut inside = Vec::new();
        let steps = label.manifests.render(launch, &objects.namespace.name);
        found.extend(steps.as_ref().err().map(|error| unusable(launch, error)));
        for step in steps.unwrap_or_default() {
            match self.step(launch, label, &step, stand_in).await {
                Ok(manifest) => inside.push((step.to_string(), manifest)),
                Err(fault) => found.push(fault),
            }
        }
        inside.extend(objects.pod.clone().map(|pod| ("its pod".to_owned(), pod)));
        let Some(namespace) = stand_in else {
            found.push(untried(
                launch,
                "it was not tried: a dry run needs a project, and there is none".into(),
            ));
            return found;
        };
        for (what, mut manifest) in inside {
            manifest.collection.namespace = Some(namespace.to_owned());
            manifest.body["metadata"]["namespace"] = namespace.into();
            found.extend(dry_run(self.cluster, launch, &what, &manifest).await);
        }
        found
    }

    /// Gives the step's object if the cluster has its kind, and lets us create and await it.
    async fn step(
        &self,
        launch: &LaunchSpec,
        label: &Label,
        step: &Step,
        stand_in: Option<&str>,
    ) -> Result<Manifest, Diagnosis> {
        let collection =
            label.manifests.collection(self.cluster, step).await.map_err(|it| unusable(launch, &it))?;
        if let Some(namespace) = if T::MAKES_US_ADMIN { stand_in } else { Some("") } {
            let lack = Rights::on(&collection, &["create", "get"]).lacking(self.cluster, namespace).await;
            if let Some(lack) = lack.map_err(|fault| unusable(launch, &fault.during(step)))? {
                let fix = "grant this to the launcher's account, as config/rbac/environments.yaml does";
                return Err(Diagnosis::fault(
                    launch.subject(),
                    format!("{step}: the launcher may not {lack}"),
                    fix,
                ));
            }
        }
        Ok(Manifest { collection, name: step.name().to_owned(), body: step.object.clone() })
    }
}

/// An account can grant only what it holds, unless it may escalate.
async fn job_role(audit: &mut Audit<'_>, role: &JobRole) {
    let cluster = audit.cluster;
    if Rights::new(RBAC, &["roles"], &["escalate", "bind"]).lacking(cluster, "").await == Ok(None) {
        return;
    }
    let corrected = Rights::granted_by(&role.corrected);
    if Rights::granted_by(&role.nodepools).lacking(cluster, "").await == Ok(None) {
        audit.prefer(corrected, &format!("jobs get Nodepool's narrower Role {}", role.corrected.name)).await;
    } else {
        audit.require(corrected).await;
    }
}
