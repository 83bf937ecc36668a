//! A launch's objects, offline.

use slipway_driver::{Error, ErrorKind, Order, Part, Result};
use slipway_kubernetes::cluster::Object;
use slipway_kubernetes::config::Provider;
use slipway_kubernetes::preview::{part, pull_secret_copies, sound_label};

use crate::backend::pod_manifest;
use crate::{JobCredentials, scoped};

pub(crate) fn preview(
    provider: &Provider,
    wanted: Option<JobCredentials>,
    order: &Order,
) -> Result<Vec<Part>> {
    let mut all = pull_secret_copies(sound_label(provider, order)?, &order.pool);
    let pod = pod_manifest(provider, order)?;
    let mut stored: Object = serde_json::from_value(pod.body.clone()).map_err(|error| {
        Error::new(ErrorKind::Never, format!("the cluster would refuse the pod: {error}"))
    })?;
    stored.metadata.uid = Some("<uid>".to_owned());
    all.push(pod);
    if wanted != Some(JobCredentials::Launcher) {
        all.extend(scoped::objects(&stored));
    }
    Ok(all.into_iter().map(part).collect())
}
