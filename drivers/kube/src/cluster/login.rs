//! From credentials to an HTTP client.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::FutureExt;
use http::header::AUTHORIZATION;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::client::middleware::AuthLayer;
use kube::{Client, Config};
use slipway_driver::{Connection, Secret};
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::{Fault, kubeconfig};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Finds a dead connection under a quiet watch, and keeps firewalls from forgetting a live one.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// Where a job finds the API server, and how it verifies it: as the launcher does.
///
/// The CA in a token's Secret would not do. It is that of the cluster's inside, and the URL may lead to a front.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub url: String,
    pub skip_tls: bool,
    /// Base64 of the PEM. Without it the system's roots apply.
    pub ca: Option<String>,
}

impl Endpoint {
    /// `kept` with this way to the server, if that changes it.
    pub fn update(self, kept: &Connection) -> Option<Connection> {
        let mut updated = kept.clone();
        if let Connection::Cluster { host, skiptls, ca_crt, .. } = &mut updated {
            (*host, *skiptls, *ca_crt) = (self.url, self.skip_tls, self.ca);
        }
        (updated != *kept).then_some(updated)
    }
}

pub(super) struct Login {
    pub(super) client: Client,
    /// Set if the kubeconfig has a `tls-server-name`: a client that goes by the URL's name, as jobs have to.
    jobs_client: Option<Client>,
    endpoint: Endpoint,
    auth: Option<AuthLayer>,
    /// The in-cluster CA, which the client reads again while it is rotated.
    ca_file: Option<PathBuf>,
}

impl Login {
    /// Blocks: it reads files, and may run a credential plugin.
    pub(super) fn load(context: Option<&str>, in_flight: usize) -> Result<Self, Fault> {
        let config = kubeconfig::credentials(&kubeconfig::files(), context).map_err(Fault::Unreachable)?;
        let skip_tls = config.accept_invalid_certs;
        // kubectl refuses a CA beside insecure-skip-tls-verify.
        let roots = config.root_cert.as_deref().filter(|_| !skip_tls);
        let endpoint = Endpoint {
            url: config.cluster_url.to_string().trim_end_matches('/').to_owned(),
            skip_tls,
            ca: roots.map(|certificates| BASE64_STANDARD.encode(pem(certificates))),
        };
        let ca_file = config.root_cert_file.clone();
        let auth = config.auth_layer().map_err(|error| Fault::unreachable(&error))?;
        let like_a_job = (config.tls_server_name.is_some() && !skip_tls).then(|| {
            let mut config = config.clone();
            (config.tls_server_name, config.auth_info) = Default::default();
            client(config, None, 1)
        });
        let jobs_client = like_a_job.transpose().map_err(|error| Fault::unreachable(&error))?;
        let client = client(config, auth.as_ref(), in_flight).map_err(|error| Fault::unreachable(&error))?;
        Ok(Self { client, jobs_client, endpoint, auth, ca_file })
    }

    pub(super) fn url(&self) -> &str {
        &self.endpoint.url
    }

    pub(super) async fn endpoint(&self) -> Endpoint {
        let mut endpoint = self.endpoint.clone();
        if let Some(file) = &self.ca_file
            && let Ok(current) = tokio::fs::read(file).await
        {
            endpoint.ca = Some(BASE64_STANDARD.encode(current));
        }
        endpoint
    }

    /// Fails if jobs cannot verify the server, as Zuul has no place for a `tls-server-name`. Any answer will do.
    pub(super) async fn check_jobs_trust(&self) -> Result<(), Fault> {
        let Some(client) = &self.jobs_client else { return Ok(()) };
        let Err(error) = client.send(http::Request::new(Vec::new().into())).await else { return Ok(()) };
        Err(Fault::Unreachable(format!(
            "no job could verify {}, since Zuul cannot pass on tls-server-name; use a URL that the certificate names: {}",
            self.url(),
            Fault::unreachable(&error)
        )))
    }

    /// kube keeps a token fresh but does not show it, so it is read off a request that goes nowhere.
    pub(super) async fn token(&self) -> Result<Option<Secret>, Fault> {
        let read = |request: http::Request<String>| {
            let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
            let bearer = header.and_then(|text| text.strip_prefix("Bearer "));
            let bearer = bearer.map(|text| Secret::from(text.trim().to_owned()));
            std::future::ready(Ok::<_, BoxError>(http::Response::new(bearer)))
        };
        let Some(auth) = &self.auth else { return Ok(None) };
        let asking =
            ServiceBuilder::new().layer(auth).service_fn(read).oneshot(http::Request::new(String::new()));
        // Unboxed, the compiler cannot prove that the callers' futures are `Send`.
        Ok(asking.boxed().await.map_err(|error| Fault::unreachable(&*error))?.into_body())
    }
}

fn pem(certificates: &[Vec<u8>]) -> String {
    const BYTES_PER_LINE: usize = 48;
    let block = |der: &Vec<u8>| {
        let lines: Vec<_> = der.chunks(BYTES_PER_LINE).map(|line| BASE64_STANDARD.encode(line)).collect();
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    };
    certificates.iter().map(block).collect()
}

/// kube's own stack has no way to set TCP options, so it is used only for its proxy support.
fn client(mut config: Config, auth: Option<&AuthLayer>, in_flight: usize) -> kube::Result<Client> {
    if config.proxy_url.is_some() {
        // Repeating calls is up to the provider's gate.
        config.default_retry = false;
        return Client::try_from(config);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE / 3));
    tcp.set_keepalive_retries(Some(3));
    let pool = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        // A call that finds a free connection while it opens a new one leaves both in the pool.
        .pool_max_idle_per_host(in_flight)
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(auth)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(Client::new(service, config.default_namespace))
}
