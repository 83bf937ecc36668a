//! Whether launches would work, by the API server's own account.

use slipway_driver::{Diagnosis, LaunchSpec, ProviderStatus, Result};
use slipway_kube::cluster::Cluster;
use slipway_kube::config::Provider;
use slipway_kube::preflight::{Audit, Rights, check_pull_secrets, dry_run, login, or_accepted, unusable};

use crate::pod::pod_manifest;
use crate::rights::{FOR_SCOPED, OR_SHARE_THE_TOKEN};
use crate::{JobCredentials, scoped};

const SAMPLE_UID: &str = "00000000-0000-0000-0000-000000000000";

pub(crate) async fn run(
    cluster: &Cluster,
    provider: &Provider,
    credentials: JobCredentials,
    status: &Result<ProviderStatus>,
    launches: &[LaunchSpec],
) -> Vec<Diagnosis> {
    let mut found = vec![login(cluster, status).await];
    let Ok(status) = status else { return found };
    for pool in provider.pools.keys() {
        found.extend(rights(cluster, pool, credentials).await);
    }
    for launch in launches {
        let tried = match launch.obstacle(status) {
            Some(error) => Err(error.clone()),
            None => label(cluster, provider, credentials, launch).await,
        };
        found.extend(tried.unwrap_or_else(|error| vec![unusable(launch, &error)]));
    }
    found
}

async fn rights(cluster: &Cluster, pool: &str, credentials: JobCredentials) -> Vec<Diagnosis> {
    let mut audit = Audit::new(cluster, pool, "openshiftpods");
    let pods = Rights::new("", &["pods"], &["create", "get", "delete"]);
    audit.require(pods.and("", &["pods/exec", "pods/portforward"], &["create", "get"])).await;
    audit.prefer(Rights::new("", &["pods"], &["list"]), "leaked pods go unnoticed").await;
    audit.prefer(Rights::new("", &["pods"], &["watch"]), "launches are polled").await;
    if credentials == JobCredentials::Scoped {
        let scoped = FOR_SCOPED
            .iter()
            .fold(Rights::default(), |all, (verb, group, resource)| all.and(group, &[resource], &[verb]));
        audit.or_else(OR_SHARE_THE_TOKEN);
        audit.require(scoped).await;
    }
    audit.finish()
}

async fn label(
    cluster: &Cluster,
    provider: &Provider,
    credentials: JobCredentials,
    launch: &LaunchSpec,
) -> Result<Vec<Diagnosis>> {
    let (label, pod) = (provider.label_of(launch)?, pod_manifest(provider, credentials, launch)?);
    let mut found = check_pull_secrets(cluster, label, launch, &launch.pool).await;
    found.extend(dry_run(cluster, launch, "its pod", &pod).await);
    if credentials == JobCredentials::Scoped {
        let [account, secret, role, mut binding] = scoped::samples(&pod, SAMPLE_UID)?;
        // The server checks a binding against its Role, which a dry run does not store. So the trial binds
        // a ClusterRole that exists everywhere, and that every account holds and may therefore grant.
        binding.body["roleRef"]["kind"] = "ClusterRole".into();
        binding.body["roleRef"]["name"] = "system:basic-user".into();
        for manifest in [account, secret, role, binding] {
            let what = format!("its job's {}", manifest.collection.kind.kind);
            found.extend(dry_run(cluster, launch, &what, &manifest).await);
        }
    }
    Ok(or_accepted(launch, found))
}
