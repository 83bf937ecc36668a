//! The HTTP client of all drivers. It repeats no call, follows no redirect and sets no deadline: [`crate::Calls`] does.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
pub use reqwest::Body;
use url::Url;

use crate::proxy::{Proxies, ProxyRules};
use crate::reply::root_cause;
use crate::tls::{self, Identity, Trust};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Finds a dead connection under a quiet watch, and keeps firewalls from forgetting a live one.
const KEEPALIVE: Duration = Duration::from_secs(15);
/// Far more than any page of a listing.
const MAX_REPLY_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub struct Client {
    inner: reqwest::Client,
    anchors: String,
    proxies: Proxies,
}

impl Client {
    /// Keeps up to `max_idle` unused connections to each host.
    pub fn new(
        trust: &Trust,
        identity: Option<&Identity>,
        proxies: &Proxies,
        max_idle: usize,
    ) -> Result<Self, String> {
        let chooser = proxies.clone();
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::client_config(trust.clone(), identity)?)
            .proxy(reqwest::Proxy::custom(move |target| Some(chooser.choose(target).ok()??.url.clone())))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .user_agent(concat!("slipway/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(KEEPALIVE)
            .tcp_keepalive_interval(KEEPALIVE / 3)
            .tcp_keepalive_retries(3)
            .pool_max_idle_per_host(max_idle);
        let inner = builder.build().map_err(|error| root_cause(&error))?;
        Ok(Self { inner, anchors: trust.source.clone(), proxies: proxies.clone() })
    }

    /// A client as Python's libraries would set one up: with the proxy variables, and the system's certificates plus those
    /// in the file that the variable `bundle` names. It reads files.
    pub fn from_variables(
        variable: impl Fn(&str) -> Option<String>,
        bundle: &str,
        max_idle: usize,
    ) -> Result<Self, String> {
        let path = variable(bundle).filter(|path| !path.is_empty());
        let trust =
            path.map_or_else(|| Ok(Trust::system()), |path| Trust::system_and(bundle, path.as_ref()))?;
        Self::new(&trust, None, &Proxies::from_variables(variable, ProxyRules::Python), max_idle)
    }

    /// Sends a request with a whole URL. An error gives the cause, and any proxy on the way.
    pub async fn send(&self, request: http::Request<Vec<u8>>) -> Result<http::Response<Body>, String> {
        let depth = request.uri().path().matches('/').count();
        let request = reqwest::Request::try_from(request).map_err(|error| root_cause(&error))?;
        // A name with `..` in it would otherwise lead to another resource.
        if request.url().path().matches('/').count() != depth {
            return Err("the URL's path leaves its place".to_owned());
        }
        let proxy = self.proxies.choose(request.url())?;
        let reply = self.inner.execute(request).await.map_err(|error| self.explain(&error));
        // Without TLS there is no tunnel, so the proxy's refusal comes as the server's reply would.
        let reply = reply.and_then(|reply| match reply.status() {
            http::StatusCode::PROXY_AUTHENTICATION_REQUIRED if proxy.is_some() => {
                Err("proxy authorization required".to_owned())
            }
            _ => Ok(reply),
        });
        reply.map(Into::into).map_err(|why| match proxy {
            Some(proxy) => format!("{why}, through {proxy}"),
            None => why,
        })
    }

    /// As [`Self::send`], and reads the whole reply.
    pub async fn fetch(&self, request: http::Request<Vec<u8>>) -> Result<http::Response<Bytes>, String> {
        let (head, body) = self.send(request).await?.into_parts();
        Ok(http::Response::from_parts(head, read_body(body).await?))
    }

    /// The way to `target` in words, such as ", through the proxy …". Empty if it is direct.
    pub fn way_to(&self, target: &Url) -> String {
        self.proxies
            .choose(target)
            .ok()
            .flatten()
            .map(|proxy| format!(", through {proxy}"))
            .unwrap_or_default()
    }

    fn explain(&self, error: &(dyn Error + 'static)) -> String {
        tls::cause(error).map_or_else(|| root_cause(error), |cause| tls::explain(cause, &self.anchors))
    }
}

pub async fn read_body(body: Body) -> Result<Bytes, String> {
    Ok(Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| root_cause(&*error))?.to_bytes())
}
