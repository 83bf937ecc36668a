//! Getting a token from Keystone, by Identity v3 or v2.

use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE};
use jiff::Timestamp;
use serde_json::{Value, json};
use slipway_driver::Secret;
use slipway_http::Client;
use slipway_http::reply::{one_line, retry_after};

use super::catalog::{self, Entry};
use super::fault::Fault;
use super::transport::exchange;
use crate::clouds::{Connection, SECRETS};

/// Keystone's default, for a token that does not say when it ends.
const USUAL_LIFETIME: Duration = Duration::from_secs(3600);

pub(super) struct Token {
    pub secret: Secret,
    pub project: String,
    pub lifetime: Duration,
    pub catalog: Vec<Entry>,
}

pub(super) async fn log_in(client: &Client, access: &Connection) -> Result<Token, Fault> {
    let is_v2 = access.auth_type.starts_with("v2");
    let (version, path, auth) =
        if is_v2 { ("v2.0", "tokens", v2_auth(access)) } else { ("v3", "auth/tokens", v3_auth(access)) };
    let request = http::Request::post(format!("{}{path}", catalog::versioned(&access.auth_url, version)));
    let request = request.header(ACCEPT, "application/json").header(CONTENT_TYPE, "application/json");
    let reply = exchange(client, request, json!({"auth": auth}).to_string().into())
        .await
        .map_err(Fault::Unreachable)?;
    if !reply.status().is_success() {
        return Err(refusal(access, &reply));
    }
    let body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let header = reply.headers().get("x-subject-token").and_then(|it| it.to_str().ok());
    let token =
        if is_v2 { v2_token(&body["access"]) } else { header.and_then(|it| v3_token(it, &body["token"])) };
    token.ok_or_else(|| Fault::Garbled("Keystone sent no token; check auth_url".to_owned()))
}

fn refusal(access: &Connection, reply: &http::Response<bytes::Bytes>) -> Fault {
    let (code, text) = (reply.status().as_u16(), String::from_utf8_lossy(reply.body()));
    let body: Value = serde_json::from_str(&text).unwrap_or_default();
    let words = body["error"]["message"].as_str().unwrap_or(&text).to_owned();
    let secrets = SECRETS.iter().filter_map(|key| access.credentials.get(*key));
    let words = secrets.fold(words, |words, secret| words.replace(secret.expose(), "***"));
    let heading = if code == 401 { "Keystone refused the credentials" } else { "Keystone answered" };
    let retry_after = retry_after(reply.status(), reply.headers());
    Fault::Refused { code, message: one_line(&format!("{heading} ({code}): {words}")), retry_after }
}

fn credential<'a>(access: &'a Connection, key: &str) -> Option<&'a str> {
    access.credentials.get(key).map(Secret::expose)
}

/// A `user` or `project` by its id, or else by the name under `name_key` in its domain.
fn reference(access: &Connection, kind: &str, name_key: &str) -> Value {
    let get = |key: &str| credential(access, &format!("{kind}_{key}"));
    let domain = match (get("domain_id"), get("domain_name")) {
        (None, Some(name)) => json!({"name": name}),
        (id, _) => json!({"id": id.unwrap_or("default")}),
    };
    get("id").map_or_else(
        || json!({"name": credential(access, name_key), "domain": domain}),
        |id| json!({"id": id}),
    )
}

fn v3_auth(access: &Connection) -> Value {
    let (get, mut user) = (|key| credential(access, key), reference(access, "user", "username"));
    let identity = match access.auth_type {
        "v3password" => {
            user["password"] = json!(get("password"));
            json!({"methods": ["password"], "password": {"user": user}})
        }
        "v3token" => json!({"methods": ["token"], "token": {"id": get("token")}}),
        _ => {
            let by_name = || json!({"name": get("application_credential_name"), "user": user});
            let mut own = get("application_credential_id").map_or_else(by_name, |id| json!({"id": id}));
            own["secret"] = json!(get("application_credential_secret"));
            // The credential has its project, and Keystone refuses a login that names one.
            return json!({"identity": {"methods": ["application_credential"], "application_credential": own}});
        }
    };
    json!({"identity": identity, "scope": {"project": reference(access, "project", "project_name")}})
}

fn v2_auth(access: &Connection) -> Value {
    let get = |key| credential(access, key);
    let (user_key, user) =
        get("username").map_or(("userId", get("user_id")), |name| ("username", Some(name)));
    let mut auth = match access.auth_type {
        "v2token" => json!({"token": {"id": get("token")}}),
        _ => json!({"passwordCredentials": {user_key: user, "password": get("password")}}),
    };
    if let Some((key, project)) =
        get("project_id").map(|id| ("tenantId", id)).or(get("project_name").map(|it| ("tenantName", it)))
    {
        auth[key] = json!(project);
    }
    auth
}

fn v3_token(secret: &str, token: &Value) -> Option<Token> {
    let urls = |endpoint: &Value| {
        Vec::from_iter(endpoint["interface"].as_str().map(|it| (it.to_owned(), endpoint["url"].clone())))
    };
    Some(Token {
        secret: secret.to_owned().into(),
        project: token["project"]["id"].as_str()?.to_owned(),
        lifetime: lifetime(&token["issued_at"], &token["expires_at"]),
        catalog: entries(&token["catalog"], urls),
    })
}

fn v2_token(access: &Value) -> Option<Token> {
    let urls = |endpoint: &Value| {
        Vec::from(
            ["public", "internal", "admin"].map(|it| (it.to_owned(), endpoint[format!("{it}URL")].clone())),
        )
    };
    let token = &access["token"];
    Some(Token {
        secret: token["id"].as_str()?.to_owned().into(),
        project: token["tenant"]["id"].as_str().unwrap_or_default().to_owned(),
        lifetime: lifetime(&token["issued_at"], &token["expires"]),
        catalog: entries(&access["serviceCatalog"], urls),
    })
}

/// By Keystone's clock alone where it gives both ends, so that ours may be wrong.
fn lifetime(issued: &Value, expires: &Value) -> Duration {
    let time = |value: &Value| value.as_str()?.parse::<Timestamp>().ok();
    let span = time(expires).map(|end| time(issued).unwrap_or_else(Timestamp::now).duration_until(end));
    span.and_then(|it| it.try_into().ok()).unwrap_or(USUAL_LIFETIME)
}

/// `urls` gives an endpoint's interfaces, each with its URL.
fn entries(services: &Value, urls: impl Fn(&Value) -> Vec<(String, Value)>) -> Vec<Entry> {
    let (text, mut entries) = (|value: &Value| value.as_str().map(str::to_owned), Vec::new());
    for service in services.as_array().into_iter().flatten() {
        for endpoint in service["endpoints"].as_array().into_iter().flatten() {
            entries.extend(urls(endpoint).into_iter().filter_map(|(interface, url)| {
                Some(Entry {
                    service_type: text(&service["type"])?,
                    name: text(&service["name"]).unwrap_or_default(),
                    region: text(&endpoint["region_id"]).or(text(&endpoint["region"])),
                    interface,
                    url: url.as_str()?.parse().ok()?,
                })
            }));
        }
    }
    entries
}
