//! A launch's objects, offline.

use slipway_driver::{Order, Part, Result};
use slipway_kubernetes::config::Provider;
use slipway_kubernetes::preview::{part, pull_secret_copies, sound_label};

use crate::backend::pod_manifest;
use crate::{JobCredentials, scoped};

pub(crate) fn preview(provider: &Provider, credentials: JobCredentials, order: &Order) -> Result<Vec<Part>> {
    let mut all = pull_secret_copies(sound_label(provider, order)?, &order.pool);
    let pod = pod_manifest(provider, credentials, order)?;
    let scoped = scoped::samples(&pod, "<uid>")?;
    all.push(pod);
    if credentials == JobCredentials::Scoped {
        all.extend(scoped);
    }
    Ok(all.into_iter().map(part).collect())
}
