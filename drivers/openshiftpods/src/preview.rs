//! A launch's objects, offline.

use slipway_driver::{LaunchSpec, Part, Result};
use slipway_kube::config::Provider;
use slipway_kube::preview::{part, pull_secret_copies, sound_label};

use crate::pod::pod_manifest;
use crate::{JobCredentials, scoped};

pub(crate) fn preview(
    provider: &Provider,
    credentials: JobCredentials,
    launch: &LaunchSpec,
) -> Result<Vec<Part>> {
    let mut all = pull_secret_copies(sound_label(provider, launch)?, &launch.pool);
    let pod = pod_manifest(provider, credentials, launch)?;
    let scoped = scoped::samples(&pod, "<uid>")?;
    all.push(pod);
    if credentials == JobCredentials::Scoped {
        all.extend(scoped);
    }
    Ok(all.into_iter().map(part).collect())
}
