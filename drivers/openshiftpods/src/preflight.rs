//! Whether launches would work, by the API server's own account.

use slipway_driver::{Diagnosis, Order, Result, Survey};
use slipway_kubernetes::cluster::Cluster;
use slipway_kubernetes::config::Provider;
use slipway_kubernetes::preflight::{
    Audit, Rights, check_pull_secrets, dry_run, login, or_accepted, unusable,
};

use crate::JobCredentials;
use crate::backend::pod_manifest;
use crate::rights::FOR_SCOPED;

pub(crate) async fn run(
    cluster: &Cluster,
    provider: &Provider,
    wanted: Option<JobCredentials>,
    survey: &Result<Survey>,
    orders: &[Order],
) -> Vec<Diagnosis> {
    let mut found = vec![login(cluster, survey).await];
    let Ok(survey) = survey else { return found };
    for pool in provider.pools.keys() {
        found.extend(rights(cluster, pool, wanted).await);
    }
    for order in orders {
        let tried = match survey.obstacle(order) {
            Some(error) => Err(error.clone()),
            None => label(cluster, provider, order).await,
        };
        found.extend(tried.unwrap_or_else(|error| vec![unusable(order, &error)]));
    }
    found
}

async fn rights(cluster: &Cluster, pool: &str, wanted: Option<JobCredentials>) -> Vec<Diagnosis> {
    let mut audit = Audit::new(cluster, pool, "openshiftpods");
    let pods = Rights::new("", &["pods"], &["create", "get", "delete"]);
    audit.require(pods.and("", &["pods/exec", "pods/portforward"], &["create", "get"])).await;
    let mut scoped = Rights::default();
    for (verb, group, resource) in FOR_SCOPED {
        scoped = scoped.and(group, &[resource], &[verb]);
    }
    match wanted {
        Some(JobCredentials::Scoped) => audit.require(scoped).await,
        Some(JobCredentials::Launcher) => {}
        None => audit.prefer(scoped, "every job gets the launcher's own token").await,
    }
    audit.prefer(Rights::new("", &["pods"], &["list"]), "leaked pods go unnoticed").await;
    audit.prefer(Rights::new("", &["pods"], &["watch"]), "launches are polled").await;
    audit.finish()
}

async fn label(cluster: &Cluster, provider: &Provider, order: &Order) -> Result<Vec<Diagnosis>> {
    let (label, pod) = (provider.ordered(order)?, pod_manifest(provider, order)?);
    let mut found = check_pull_secrets(cluster, label, order, &order.pool).await;
    found.extend(dry_run(cluster, order, "its pod", &pod).await);
    Ok(or_accepted(order, found))
}
