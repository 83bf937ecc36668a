//! One token, with all that came with it. This is the only file that knows openstack_sdk.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::header::DATE;
use jiff::Timestamp;
use openstack_sdk::api::AsyncClient;
use openstack_sdk::config::CloudConfig;
use openstack_sdk::{AsyncOpenStack, AuthError, OpenStackError};
// These register themselves if they are linked, which the SDK as published fails to ensure.
use openstack_sdk_auth_applicationcredential as _;
use openstack_sdk_auth_password as _;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use slipway_http::reply::{one_line, root_cause};
use slipway_http::{CallLimits, Calls, Terms, ThrottledTime};
use tokio::sync::OnceCell;
use url::Url;

use super::catalog::{self, Entry};
use super::{Call, Fault, Service};
use crate::clouds::{Cloud, Connection, Route, SECRETS};

/// A call's deadline without `call-timeout` or `api_timeout`. Busy clouds take more than half of this for one page of
/// servers.
const DEADLINE: Duration = Duration::from_secs(60);
/// Keystone's default, for a token that does not say when it was issued.
const USUAL_LIFETIME: Duration = Duration::from_secs(3600);

pub(super) struct Login {
    pub cloud: Arc<Cloud>,
    pub project: String,
    pub has_several_regions: bool,
    /// The token's lifetime, by Keystone's clock alone, so that ours may be wrong.
    pub lifetime: Duration,
    client: AsyncOpenStack,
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
        let (config, deadline) = (sdk_config(access)?, calls.deadline(terms(access)));
        let connect = || async {
            // We renew by logging in anew, which picks up a changed password. Our deadline comes first.
            let builder = AsyncOpenStack::builder(&config).disable_auth_cache(true).max_auth_retries(0);
            let builder = builder.http_timeout(2 * deadline).http_connect_timeout(deadline);
            builder.connect().await.map_err(|error| failed_login(&error, access))
        };
        let answer = calls.run_on(terms(access), connect).await;
        let client = answer.map_err(|late| late.to_string())?.map_err(|fault| fault.to_string())?;

        let token = client.get_auth_info().ok_or("Keystone sent no token")?.token;
        let project = token.project.and_then(|project| project.id).unwrap_or_default();
        let mut catalog = Vec::new();
        for service in token.catalog.unwrap_or_default() {
            catalog.extend(service.endpoints.into_iter().filter_map(|endpoint| {
                Some(Entry {
                    service_type: service.service_type.clone(),
                    name: service.name.clone(),
                    region: endpoint.region,
                    interface: endpoint.interface,
                    url: endpoint.url.parse().ok()?,
                })
            }));
        }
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
        let lifetime = token.issued_at.and_then(|issued| (token.expires_at - issued).to_std().ok());
        Ok(Self {
            lifetime: lifetime.unwrap_or(USUAL_LIFETIME),
            cloud,
            project,
            has_several_regions,
            client,
            endpoints,
            calls,
        })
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
        answer.map_err(|late| unreachable(call.service, url, &late.to_string()))?
    }

    async fn exchange(&self, url: &Url, call: &Call) -> Result<Reply, Fault> {
        let (request, body) = call.request(url);
        let reply = self.client.rest_async(request, body).await;
        let reply = reply.map_err(|error| unreachable(call.service, url, &root_cause(&error)))?;
        tracing::debug!("{} {}: {}", call.method, url.path(), reply.status());
        if !reply.status().is_success() {
            let mut body = String::from_utf8_lossy(reply.body()).into_owned();
            if let Some(token) = self.client.get_auth_token() {
                // A proxy's error page may repeat the request.
                body = body.replace(token.expose_secret(), "***");
            }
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

fn sdk_config(access: &Connection) -> Result<CloudConfig, String> {
    let keystone = catalog::versioned(&access.auth_url, "v3");
    if keystone.path().ends_with("/v2.0/") {
        return Err("auth_url names Identity v2, and only v3 is supported".into());
    }
    let mut auth = Value::from_iter(access.credentials.iter().map(|(key, value)| (key, value.expose())));
    auth["auth_url"] = keystone.as_str().into();
    let config = json!({
        "auth": auth,
        "auth_type": access.auth_type,
        "verify": access.verify,
        "cacert": access.cacert,
        // Discovery would turn every cause, from a bad certificate to a closed port, into "not working".
        "identity_endpoint_override": keystone.as_str(),
        "identity_skip_discovery": true,
    });
    // The error could quote a secret.
    serde_json::from_value(config).map_err(|_| "the credentials cannot be used".into())
}

fn failed_login(error: &OpenStackError, access: &Connection) -> Fault {
    let (code, words) = match error {
        OpenStackError::AuthError { source: AuthError::Identity(refusal) } => {
            (u16::try_from(refusal.code).unwrap_or_default(), refusal.message.as_str())
        }
        OpenStackError::AuthError { source: AuthError::UnknownAuth { code, message } } => {
            (*code, message.as_deref().unwrap_or_default())
        }
        OpenStackError::IOWithPath { source, path } => {
            return Fault::Unreachable(format!("cannot read cacert {path}: {source}"));
        }
        other => return Fault::Unreachable(root_cause(other)),
    };
    let secrets = SECRETS.iter().filter_map(|key| access.credentials.get(*key));
    let words = secrets.fold(words.to_owned(), |words, secret| words.replace(secret.expose(), "***"));
    let heading = if code == 401 { "Keystone refused the credentials" } else { "Keystone answered" };
    // The SDK keeps the headers to itself.
    let retry_after = (code == 429).then_some(Duration::from_secs(1));
    Fault::Refused { code, message: one_line(&format!("{heading} ({code}): {words}")), retry_after }
}

/// From the document at a version's root. Nova and Cinder call the maximum `version`.
fn max_microversion(document: &Value) -> Option<(u8, u8)> {
    let entry = document.get("version").unwrap_or(&document["versions"][0]);
    let (major, minor) = entry["max_version"].as_str().or(entry["version"].as_str())?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse::<u32>().ok()?.try_into().unwrap_or(u8::MAX)))
}
