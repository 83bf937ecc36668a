//! Fetching the credential that a held node's job had.

use k8s_openapi::api::core::v1::Secret;
use slipway_driver::{Connection, Error, ErrorKind, Result};

use crate::cluster::Cluster;
use crate::object::Collection;
use crate::readiness::{Readiness, token};

/// The connection with the token in the Secret of this `account`. `None` if there is no such Secret.
pub async fn connection_as(
    cluster: &Cluster,
    namespace: &str,
    account: &str,
    pod: Option<&str>,
) -> Result<Option<Connection>> {
    let found = cluster.get(&Collection::within::<Secret>(namespace), account).await;
    let Some(secret) = found.map_err(|fault| fault.during("reading the node's token"))? else {
        return Ok(None);
    };
    let Readiness::Ready(token) = token(&secret) else {
        return Err(Error::new(ErrorKind::Gone, format!("secret {namespace}/{account} holds no token")));
    };
    let endpoint = cluster.endpoint().await.map_err(|fault| fault.during("logging in"))?;
    Ok(Some(Connection::Cluster {
        name: None,
        namespace: namespace.to_owned(),
        host: endpoint.url,
        skiptls: endpoint.skip_tls,
        token,
        ca_crt: endpoint.ca,
        user: account.to_owned(),
        pod: pod.map(str::to_owned),
    }))
}
