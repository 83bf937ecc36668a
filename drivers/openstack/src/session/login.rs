//! One token, with all that came with it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::header::DATE;
use jiff::Timestamp;
use serde_json::Value;
use slipway_driver::Secret;
use slipway_http::reply::one_line;
use slipway_http::{CallLimits, Calls, Client, Terms, ThrottledTime};
use tokio::sync::OnceCell;
use url::Url;

use super::keystone::{self, Token};
use super::{Call, Fault, Service, catalog, transport};
use crate::clouds::{Cloud, Connection, Route};

/// A call's deadline without `call-timeout` or `api_timeout`. Busy clouds take more than half of this for one page of
/// servers.
const DEADLINE: Duration = Duration::from_secs(60);

pub(super) struct Login {
    pub cloud: Arc<Cloud>,
    pub project: String,
    pub has_several_regions: bool,
    pub lifetime: Duration,
    client: Client,
    token: Secret,
    endpoints: BTreeMap<Service, Endpoint>,
    calls: Calls,
}

struct Endpoint {
    url: Url,
    /// The service's own `rate_limit`.
    pace: Calls,
    max_microversion: OnceCell<Option<(u8, u8)>>,
    throttled_discovery: ThrottledTime,
}

/// A reply's body, and the service's time when it was made.
pub(super) type Reply = (Value, Option<Timestamp>);

impl Login {
    /// Logs in. With `takes_first_region`, a catalog of several regions needs no choice.
    pub async fn new(cloud: Arc<Cloud>, calls: Calls, takes_first_region: bool) -> Result<Self, String> {
        let access = &cloud.access;
        let (own, max_idle) = (cloud.clone(), calls.limits().in_flight);
        let client = tokio::task::spawn_blocking(move || transport::client(&own.access, max_idle));
        let client = client.await.map_err(|error| error.to_string())??;
        let answer = calls.run_on(terms(access), || keystone::log_in(&client, access)).await;
        let answer = answer.map_err(|late| format!("{late}{}", client.way_to(&access.auth_url)))?;
        let Token { secret: token, project, lifetime, catalog } =
            answer.map_err(|fault| fault.to_string())?;
        let has_several_regions = catalog::regions(&catalog, access.routes.values()).len() > 1;
        let unsettled = access.routes.values().filter(|route| route.region.is_none() && route.url.is_none());
        let mut choices = catalog::regions(&catalog, unsettled);
        if choices.len() > 1 && !takes_first_region {
            choices.sort_unstable();
            return Err(one_line(&format!(
                "the catalog has the regions {}; choose one with the provider's region-name",
                choices.join(", ")
            )));
        }
        let mut endpoints = BTreeMap::new();
        for (service, route) in &access.routes {
            let first = choices.first().filter(|_| choices.len() > 1).map(|name| (*name).to_owned());
            let route = &Route { region: route.region.clone().or(first), ..route.clone() };
            let Some(url) = catalog::endpoint(&catalog, *service, route, &project) else { continue };
            let pace = Calls::new(CallLimits { gap: route.gap, ..CallLimits::default() });
            let (max_microversion, throttled_discovery) = Default::default();
            endpoints.insert(*service, Endpoint { url, pace, max_microversion, throttled_discovery });
        }
        if endpoints.is_empty() {
            let why = access.routes.values().find_map(|route| catalog::mismatch(&catalog, route));
            return Err(one_line(why.as_deref().unwrap_or("the catalog has no service that we can use")));
        }
        Ok(Self { cloud, project, has_several_regions, lifetime, client, token, endpoints, calls })
    }

    /// Any proxy on the way to Keystone, as the end of a sentence.
    pub fn way(&self) -> String {
        self.client.way_to(&self.cloud.access.auth_url)
    }

    pub fn has(&self, service: Service) -> bool {
        self.endpoints.contains_key(&service)
    }

    pub async fn send(&self, call: &Call) -> Result<Reply, Fault> {
        let endpoint = self.endpoint(call.service)?;
        self.send_to(endpoint, &call.url(&endpoint.url)?, call).await
    }

    pub async fn max_microversion(&self, service: Service) -> Result<Option<(u8, u8)>, Fault> {
        let endpoint = self.endpoint(service)?;
        let ask = || async {
            let (root, call) = (catalog::version_root(&endpoint.url), Call::get(service, &[]));
            let document = match self.send_to(endpoint, &root, &call).await {
                Ok((document, _)) => document,
                // Some clouds hide the document.
                Err(fault) if matches!(fault.code(), Some(403..=405)) => Value::Null,
                // A proxy may hide it too, unless it says the same of every path.
                Err(Fault::Intercepted { code: 403..=405, .. }) if service == Service::Compute => {
                    self.send(&Call::get(service, &["limits"])).await.map(|_| Value::Null)?
                }
                Err(fault) => return Err(fault),
            };
            Ok(max_microversion(&document))
        };
        endpoint.throttled_discovery.measure(endpoint.max_microversion.get_or_try_init(ask)).await.copied()
    }

    fn endpoint(&self, service: Service) -> Result<&Endpoint, Fault> {
        let lacking = || Fault::Unsendable(format!("cloud {} has no {service} service", self.cloud.name));
        self.endpoints.get(&service).ok_or_else(lacking)
    }

    async fn send_to(&self, endpoint: &Endpoint, url: &Url, call: &Call) -> Result<Reply, Fault> {
        let terms = Terms { pace: Some(&endpoint.pace), ..terms(&self.cloud.access) };
        let answer = self.calls.run_on(terms, || self.exchange(url, call)).await;
        answer
            .map_err(|late| unreachable(call.service, url, &format!("{late}{}", self.client.way_to(url))))?
    }

    async fn exchange(&self, url: &Url, call: &Call) -> Result<Reply, Fault> {
        let (request, body) = call.request(url);
        let reply =
            transport::exchange(&self.client, request.header("X-Auth-Token", self.token.expose()), body)
                .await;
        let reply = reply.map_err(|why| unreachable(call.service, url, &why))?;
        tracing::debug!("{} {}: {}", call.method, url.path(), reply.status());
        if !reply.status().is_success() {
            // A proxy's error page may repeat the request.
            let body = String::from_utf8_lossy(reply.body()).replace(self.token.expose(), "***");
            return Err(Fault::refused(call.service, reply.status(), reply.headers(), &body));
        }
        let date =
            reply.headers().get(DATE).and_then(|date| jiff::fmt::rfc2822::parse(date.to_str().ok()?).ok());
        let body = match serde_json::from_slice(reply.body()) {
            Ok(body) => body,
            // Some services acknowledge a deletion in prose.
            Err(_) if reply.body().is_empty() || call.method == http::Method::DELETE => Value::Null,
            Err(error) => {
                return Err(Fault::Garbled(format!("the {} service sent no JSON: {error}", call.service)));
            }
        };
        Ok((body, date.map(|date| date.timestamp())))
    }
}

fn terms(access: &Connection) -> Terms<'static> {
    Terms { deadline: Some(access.timeout.unwrap_or(DEADLINE)), pace: None }
}

fn unreachable(service: Service, url: &Url, why: &str) -> Fault {
    Fault::Unreachable(format!("the {service} service at {}: {why}", url.origin().ascii_serialization()))
}

/// From the document at a version's root. Nova and Cinder call the maximum `version`.
fn max_microversion(document: &Value) -> Option<(u8, u8)> {
    let entry = document.get("version").unwrap_or(&document["versions"][0]);
    let (major, minor) = entry["max_version"].as_str().or(entry["version"].as_str())?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse::<u32>().ok()?.try_into().unwrap_or(u8::MAX)))
}
