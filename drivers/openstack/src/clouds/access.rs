//! How to log in to a cloud and reach its services.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use slipway_driver::Secret;
use slipway_http::{Proxies, ProxyRules};
use url::Url;

use super::files::Surroundings;
use super::keys::{Keys, boolean};
use crate::service::Service;

/// The keys of `auth`, each with its older names.
const CREDENTIALS: [&[&str]; 15] = [
    &["username"],
    &["user_id"],
    &["password"],
    &["token", "auth_token"],
    &["application_credential_id"],
    &["application_credential_name"],
    &["application_credential_secret"],
    &["user_domain_id", "domain_id"],
    &["user_domain_name", "domain_name"],
    &["project_domain_id", "domain_id"],
    &["project_domain_name", "domain_name"],
    &["project_id", "tenant_id"],
    &["project_name", "tenant_name"],
    &["default_domain_id", "default_domain"],
    &["default_domain_name"],
];
/// Longer times are cut to a day, so that adding one to a clock cannot overflow.
const MAX_SECONDS: f64 = 86_400.0;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Connection {
    pub auth_url: Url,
    pub auth_type: &'static str,
    pub credentials: BTreeMap<String, Secret>,
    pub verify: bool,
    /// The certificates to trust besides the system's, after the key or variable that names them.
    pub cacert: Option<(&'static str, PathBuf)>,
    /// The files of a client certificate and of its key, which may be one.
    pub key_pair: Option<(PathBuf, PathBuf)>,
    pub proxies: Proxies,
    pub timeout: Option<Duration>,
    /// All but those that `has_SERVICE: false` turns off.
    pub routes: BTreeMap<Service, Route>,
}

/// How to find one service, and how fast to call it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Route {
    /// Replaces the catalog's.
    pub url: Option<Url>,
    /// The catalog's types for it, best first.
    pub types: Vec<String>,
    pub name: Option<String>,
    pub region: Option<String>,
    /// Best first.
    pub interfaces: Vec<String>,
    pub gap: Option<Duration>,
}

impl Connection {
    pub(super) fn read(cloud: Keys, surroundings: &Surroundings) -> Result<Self, String> {
        let auth_url = auth_value(cloud, &["auth_url"])?.ok_or("auth.auth_url is missing")?;
        let credentials = credentials(cloud)?;
        // `verify` may also be the path of the certificates to trust.
        let verify = cloud.text("verify")?.unwrap_or("true");
        let cacert = cloud.text("cacert")?.or(boolean(verify).is_none().then_some(verify));
        let bundle = || {
            ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
                .into_iter()
                .find_map(|it| Some((it, surroundings.variable(it)?)))
        };
        let path = |text: &str| match text.strip_prefix("~/").zip(surroundings.variable("HOME")) {
            Some((rest, home)) => Path::new(home).join(rest),
            None => text.into(),
        };
        let (key, auth_url) = (cloud.text("key")?, url(cloud, "auth_url", auth_url)?);
        let named_type = cloud.first(["auth_type", "auth_plugin"])?;
        let is_v2 = named_type.is_some_and(|it| it.starts_with("v2"))
            || auth_url.path().split('/').any(|it| it == "v2.0");
        let mut routes = BTreeMap::new();
        for service in Service::ALL {
            routes.extend(Route::read(cloud, service)?.map(|route| (service, route)));
        }
        Ok(Self {
            auth_url,
            auth_type: settle_auth_type(named_type, is_v2, &credentials)?,
            credentials,
            verify: boolean(verify) != Some(false) && cloud.flag("insecure")? != Some(true),
            cacert: cacert.map(|it| ("cacert", it)).or_else(bundle).map(|(key, it)| (key, path(it))),
            key_pair: cloud.text("cert")?.map(|cert| (path(cert), path(key.unwrap_or(cert)))),
            proxies: Proxies::from_variables(
                |name| surroundings.variable(name).map(Into::into),
                ProxyRules::Python,
            ),
            timeout: cloud.positive("api_timeout")?.map(seconds),
            routes,
        })
    }
}

impl Route {
    fn read(cloud: Keys, service: Service) -> Result<Option<Self>, String> {
        let prefixes = Vec::from_iter(service.types().iter().map(|name| name.replace('-', "_")));
        let own = |key: &str| cloud.first(prefixes.iter().map(|prefix| format!("{prefix}_{key}")));
        if cloud.flag(&format!("has_{}", prefixes[0]))? == Some(false) {
            return Ok(None);
        }
        let limits = Keys(&cloud.0["rate_limit"]);
        let rate = if limits.0.is_object() {
            let rate = prefixes.iter().find_map(|prefix| limits.positive(prefix).transpose());
            rate.transpose().map_err(|why| format!("rate_limit.{why}"))?
        } else {
            cloud.positive("rate_limit")?
        };
        let names = ["interface", "endpoint_type"];
        let keys =
            names.iter().flat_map(|name| prefixes.iter().map(move |prefix| format!("{prefix}_{name}")));
        let interfaces = keys.chain(names.map(Into::into)).map(|key| cloud.texts(&key));
        let interfaces = interfaces
            .into_iter()
            .find(|it| !it.as_ref().is_ok_and(Vec::is_empty))
            .unwrap_or(Ok(vec!["public"]))?;
        let endpoint = own("endpoint_override")?.or(own("endpoint")?);
        let types = own("service_type")?.map_or_else(|| service.types().to_vec(), |only| vec![only]);
        Ok(Some(Self {
            url: endpoint
                .map(|it| url(cloud, &format!("{}_endpoint_override", prefixes[0]), it))
                .transpose()?,
            types: types.into_iter().map(Into::into).collect(),
            name: own("service_name")?.map(Into::into),
            region: own("region_name")?.or(cloud.text("region_name")?).map(Into::into),
            interfaces: interfaces.iter().map(|it| it.trim_end_matches("URL").to_owned()).collect(),
            gap: rate.map(|rate| seconds(rate.recip())),
        }))
    }
}

fn seconds(number: f64) -> Duration {
    Duration::from_secs_f64(number.min(MAX_SECONDS))
}

fn url(cloud: Keys, key: &str, text: &str) -> Result<Url, String> {
    let text = text.replace("{region_name}", cloud.text("region_name")?.unwrap_or_default());
    let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| format!("{key} must be a URL that starts with https:// or http://"))
}

/// The keys of `auth` may also stand beside it, as they do in the environment.
fn auth_value<'a>(cloud: Keys<'a>, names: &[&str]) -> Result<Option<&'a str>, String> {
    Ok(Keys(&cloud.0["auth"]).first(names)?.or(cloud.first(names)?))
}

fn credentials(cloud: Keys) -> Result<BTreeMap<String, Secret>, String> {
    let mut found = BTreeMap::<String, Secret>::new();
    for names in CREDENTIALS {
        found.extend(auth_value(cloud, names)?.map(|value| (names[0].to_owned(), value.to_owned().into())));
    }
    for form in ["id", "name"] {
        let Some(default) = found.remove(&format!("default_domain_{form}")) else { continue };
        for owner in ["user", "project"] {
            if !found.keys().any(|key| key.starts_with(&format!("{owner}_domain_"))) {
                found.insert(format!("{owner}_domain_{form}"), default.clone());
            }
        }
    }
    Ok(found)
}

/// Checks that the credentials are complete for their kind.
fn settle_auth_type(
    named: Option<&str>,
    is_v2: bool,
    credentials: &BTreeMap<String, Secret>,
) -> Result<&'static str, String> {
    let has = |key: &str| credentials.contains_key(key);
    let implied = match () {
        () if has("password") => "password",
        () if has("application_credential_secret") => "applicationcredential",
        () if has("token") => "token",
        () => "password",
    };
    let named = named.unwrap_or(implied);
    const PROJECT: &[&str] = &["project_name", "project_id"];
    let (auth_type, needed): (_, &[&[&str]]) = match named.trim_start_matches("v3").trim_start_matches("v2") {
        "password" if is_v2 => ("v2password", &[&["username", "user_id"], &["password"]]),
        "token" if is_v2 => ("v2token", &[&["token"]]),
        "password" => ("v3password", &[&["username", "user_id"], &["password"], PROJECT]),
        "token" => ("v3token", &[&["token"], PROJECT]),
        "applicationcredential" => (
            "v3applicationcredential",
            &[
                &["application_credential_id", "application_credential_name"],
                &["application_credential_secret"],
            ],
        ),
        _ => {
            return Err(format!(
                "auth_type {named} is not supported; password, v3applicationcredential and token are"
            ));
        }
    };
    if let Some(missing) = needed.iter().find(|any| !any.iter().any(|key| has(key))) {
        return Err(format!("auth.{} is missing", missing.join(" or auth.")));
    }
    Ok(auth_type)
}
