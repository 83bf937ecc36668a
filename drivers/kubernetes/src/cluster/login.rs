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
use kube::config::{Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use slipway_driver::Secret;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::Fault;
use crate::readiness::Token;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Finds a dead connection under a quiet watch, and keeps firewalls from forgetting a live one.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// Where a job finds the API server.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub url: String,
    pub skip_tls: bool,
}

pub(super) struct Login {
    pub(super) client: Client,
    pub(super) endpoint: Endpoint,
    auth: Option<AuthLayer>,
    /// Base64 of the PEM.
    ca: Option<String>,
}

impl Login {
    /// Blocks: it reads files, and may run a credential plugin.
    pub(super) fn load(context: Option<&str>, in_flight: usize) -> Result<Self, Fault> {
        let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let files: Vec<PathBuf> = match listed {
            Some(list) => std::env::split_paths(&list).collect(),
            None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        let config = credentials(&files, context).map_err(Fault::Unreachable)?;
        let url = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let endpoint = Endpoint { url, skip_tls: config.accept_invalid_certs };
        let ca = config.root_cert.as_deref().map(|certificates| BASE64_STANDARD.encode(pem(certificates)));
        let auth = config.auth_layer().map_err(|error| Fault::unreachable(&error))?;
        let client = client(config, auth.as_ref(), in_flight).map_err(|error| Fault::unreachable(&error))?;
        Ok(Self { client, endpoint, auth, ca })
    }

    /// kube keeps a token fresh but does not show it, so it is read off a request that goes nowhere.
    pub(super) async fn token(&self) -> Result<Option<Token>, Fault> {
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
        let bearer = asking.boxed().await.map_err(|error| Fault::unreachable(&*error))?.into_body();
        Ok(bearer.map(|bearer| Token { bearer, ca: self.ca.clone() }))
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

/// The pod's own account is used only if no file exists: a broken one must not change who we are.
fn credentials(files: &[PathBuf], context: Option<&str>) -> Result<Config, String> {
    let names = files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(":");
    let mut present = files.iter().filter(|file| file.try_exists().unwrap_or(true)).peekable();
    if present.peek().is_none() {
        return Config::incluster()
            .map_err(|error| format!("no kubeconfig at {names}, and no in-cluster credentials ({error})"));
    }
    let mut merged = Kubeconfig::default();
    for file in present {
        let read = Kubeconfig::read_from(file).and_then(|next| merged.merge(next));
        merged = read.map_err(|error| format!("{}: {}", file.display(), explain(&error)))?;
    }
    merged.current_context = context.map(str::to_owned).or(merged.current_context);
    Config::try_from(merged).map_err(|error| format!("{names}: {}", explain(&error)))
}

fn explain(error: &KubeconfigError) -> String {
    match error {
        // The snippet would quote the lines around the fault, tokens included.
        KubeconfigError::Parse(error) => error.without_snippet().to_string(),
        KubeconfigError::LoadContext(name) => format!("there is no context named {name:?}"),
        KubeconfigError::CurrentContextNotSet => "no current-context, and the provider has no context".into(),
        other => other.to_string(),
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(name: &str) -> String {
        format!(
            "current-context: {name}\n\
             contexts: [{{name: {name}, context: {{cluster: {name}}}}}]\n\
             clusters: [{{name: {name}, cluster: {{server: 'https://{name}.example'}}}}]\n"
        )
    }

    fn server(texts: &[&str], context: Option<&str>) -> Result<String, String> {
        let dir = tempfile::tempdir().unwrap();
        let mut files = vec![dir.path().join("absent")];
        for (index, text) in texts.iter().enumerate() {
            files.push(dir.path().join(format!("file{index}")));
            std::fs::write(&files[index + 1], text).unwrap();
        }
        credentials(&files, context).map(|config| config.cluster_url.host().unwrap().to_owned())
    }

    #[test]
    fn the_files_that_exist_are_merged_and_the_first_wins() {
        let files = [&*kubeconfig("east"), &*kubeconfig("west")];
        assert_eq!(server(&files, None).unwrap(), "east.example");
        assert_eq!(server(&files, Some("west")).unwrap(), "west.example");
        assert!(server(&files, Some("north")).unwrap_err().ends_with(r#"there is no context named "north""#));
    }

    #[test]
    fn a_broken_file_is_named_and_not_quoted() {
        let error =
            server(&["users:\n- name: a\n  user:\n    token: hunter2\n   oops: [\n"], None).unwrap_err();
        assert!(error.contains("file0: ") && error.contains("line 5"), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}
