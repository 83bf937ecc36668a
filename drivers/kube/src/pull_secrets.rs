//! A pod can use only the pull secrets of its own namespace, so a new namespace gets copies.

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use slipway_driver::{Error, ErrorKind, Progress, Result, Stamp};

use crate::cluster::Cluster;
use crate::config::PullSecret;
use crate::object::{Collection, Manifest};

/// Any other Secret is refused, so that a wrong name cannot hand an unrelated credential to a job.
pub(crate) const TYPES: [&str; 2] = ["kubernetes.io/dockerconfigjson", "kubernetes.io/dockercfg"];

/// Copies those that name another namespace. A Secret of that name that is there already stays as it is.
///
/// Copies in a shared namespace serve all of its nodes, and get no `stamp`.
pub async fn copy(
    cluster: &Cluster,
    secrets: &[PullSecret],
    into: &str,
    stamp: Option<&Stamp>,
    progress: &Progress,
) -> Result<()> {
    let copies = secrets.iter().map(async |secret| match read(cluster, secret, into).await? {
        Some(copy) => {
            cluster.make(&stamp.into_iter().fold(copy, Manifest::stamped), progress).await.map(drop)
        }
        None => Ok(()),
    });
    try_join_all(copies).await.map(drop)
}

/// The copy to create, or `None` if the secret is expected in that namespace anyway.
pub async fn read(cluster: &Cluster, secret: &PullSecret, into: &str) -> Result<Option<Manifest>> {
    let Some(from) = source(secret, into) else { return Ok(None) };
    let step = format!("reading pull secret {from}/{}", secret.name);
    let unusable = |why| Error::new(ErrorKind::Never, why).during(&step);
    let found = cluster.get(&Collection::within::<Secret>(from), &secret.name).await;
    let original =
        found.map_err(|fault| fault.during(&step))?.ok_or_else(|| unusable("it does not exist"))?;
    if !TYPES.iter().any(|known| original.data["type"] == *known) {
        return Err(unusable("its type is not kubernetes.io/dockerconfigjson"));
    }
    Ok(Some(copy_of(&original.data, secret, into)))
}

/// The namespace to copy it from, if it needs copying.
pub(crate) fn source<'a>(secret: &'a PullSecret, into: &str) -> Option<&'a str> {
    secret.namespace.as_deref().filter(|from| *from != into)
}

pub(crate) fn copy_of(original: &Value, secret: &PullSecret, into: &str) -> Manifest {
    let fields = json!({"type": original["type"], "data": original["data"]});
    Manifest::new(Collection::within::<Secret>(into), &secret.name, fields)
}
