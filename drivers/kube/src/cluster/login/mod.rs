//! From a kubeconfig's context to an HTTP client.

mod credential;
mod entry;
pub(crate) mod kubeconfig;
mod oidc;
mod plugin;
mod user;

use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, HeaderName};
use http::{HeaderMap, HeaderValue, Request, Response};
use slipway_driver::{Connection, Secret};
use slipway_http::tls::{Identity, Pem, Trust};
use slipway_http::{Body, Client, Logins, Proxies, ProxyRules, lock};
use url::Url;

use self::credential::Credential;
use self::entry::Entry;
use self::kubeconfig::Context;
use self::user::Source;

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
    endpoint: Endpoint,
    server: Url,
    cluster: Entry,
    trust: Trust,
    proxies: Proxies,
    max_idle: usize,
    /// A password, and whom to act as.
    headers: HeaderMap,
    credentials: Arc<Logins<Source>>,
    last_sent: Mutex<Option<Arc<Credential>>>,
    /// The client, with the certificate that it has from a credential plugin.
    client: Mutex<(Client, Option<(Pem, Pem)>)>,
}

impl Login {
    /// Blocks, since it reads files.
    pub(super) fn load(context: Option<&str>, max_idle: usize) -> Result<Self, String> {
        let Context { cluster, user, user_name } = kubeconfig::context(&kubeconfig::files(), context)?;
        let within = |entry: &Entry| {
            let file = entry.file.display().to_string();
            move |why: String| format!("{file}: {why}")
        };
        let (endpoint, server, trust) = read_cluster(&cluster).map_err(within(&cluster))?;
        let proxies = match cluster.text("proxy-url") {
            Some(url) => Proxies::always("proxy-url", &url),
            None => Proxies::from_variables(|name| std::env::var(name).ok(), ProxyRules::Kubectl),
        };
        let client =
            Client::new(&trust, own_identity(&user).map_err(within(&user))?.as_ref(), &proxies, max_idle)?;
        let headers = headers(&user).map_err(within(&user))?;
        let credentials = Source::logins(&user_name, &user, &cluster).map_err(within(&user))?;
        let (client, last_sent) = (Mutex::new((client, None)), Mutex::default());
        Ok(Self {
            endpoint,
            server,
            cluster,
            trust,
            proxies,
            max_idle,
            headers,
            credentials,
            last_sent,
            client,
        })
    }

    pub(super) fn url(&self) -> &str {
        &self.endpoint.url
    }

    /// Any proxy on the way to the server, as the end of a sentence.
    pub(super) fn way(&self) -> String {
        lock(&self.client).0.way_to(&self.server)
    }

    /// A CA in a file of its own is read again, since it may be rotated while connections last.
    pub(super) async fn endpoint(&self) -> Endpoint {
        let Some(cluster) = self.cluster.path("certificate-authority").map(|_| self.cluster.clone()) else {
            return self.endpoint.clone();
        };
        let current = tokio::task::spawn_blocking(move || read_cluster(&cluster)).await;
        current.ok().and_then(Result::ok).map_or_else(|| self.endpoint.clone(), |(endpoint, ..)| endpoint)
    }

    pub(super) async fn token(&self) -> Result<Option<Secret>, String> {
        Ok(self.credentials.current().await?.token.clone())
    }

    /// Sends a request that has only a path.
    pub(super) async fn send(&self, mut request: Request<Vec<u8>>) -> Result<Response<Body>, String> {
        let credential = self.credentials.current().await?;
        *request.uri_mut() = format!("{}{}", self.url(), request.uri())
            .parse()
            .map_err(|error| format!("the server is no URL: {error}"))?;
        request.headers_mut().extend(self.headers.clone());
        if let Some(token) = &credential.token {
            request
                .headers_mut()
                .insert(AUTHORIZATION, header("the token", &format!("Bearer {}", token.expose()))?);
        }
        let reply = self.client_with(&credential.key_pair)?.send(request).await;
        // A refused certificate shows only as a failed connection.
        if reply.is_err() && credential.key_pair.is_some() {
            self.credentials.discard(&credential);
        }
        *lock(&self.last_sent) = Some(credential);
        reply.map_err(|why| self.with_advice(why))
    }

    /// The server has refused the login, so the next call needs a new credential.
    pub(super) fn discard_credential(&self) {
        lock(&self.last_sent).take().inspect(|refused| self.credentials.discard(refused));
    }

    fn client_with(&self, key_pair: &Option<(Pem, Pem)>) -> Result<Client, String> {
        let mut current = lock(&self.client);
        if let Some((cert, key)) = key_pair.as_ref().filter(|_| current.1 != *key_pair) {
            *current = (
                Client::new(&self.trust, Some(&Identity::new(cert, key)?), &self.proxies, self.max_idle)?,
                key_pair.clone(),
            );
        }
        Ok(current.0.clone())
    }

    /// The server is verified by its URL's host, as jobs have to.
    fn with_advice(&self, why: String) -> String {
        match self.cluster.text("tls-server-name").is_some() && why.contains("does not name this host") {
            true => format!("no job could verify it, since Zuul cannot pass on tls-server-name: {why}"),
            false => why,
        }
    }
}

fn read_cluster(cluster: &Entry) -> Result<(Endpoint, Url, Trust), String> {
    let url = kubeconfig::server(cluster).ok_or("the cluster has no server")?;
    let server = Url::parse(&url).map_err(|why| format!("the cluster's server is no URL: {why}"))?;
    // kubectl refuses a CA beside insecure-skip-tls-verify, so jobs get none.
    if cluster.flag("insecure-skip-tls-verify")? {
        return Ok((Endpoint { url, skip_tls: true, ca: None }, server, Trust::anyone()));
    }
    let Some(pem) = cluster.pem("certificate-authority")? else {
        return Ok((Endpoint { url, skip_tls: false, ca: None }, server, Trust::system()));
    };
    let anchors = pem.certificates()?;
    // The file may hold a private key too, which is not for jobs.
    let ca = Some(BASE64_STANDARD.encode(String::from_iter(anchors.iter().map(|it| pem_block(it)))));
    Ok((Endpoint { url, skip_tls: false, ca }, server, Trust::only(pem.name, anchors)))
}

fn pem_block(der: &[u8]) -> String {
    const BYTES_PER_LINE: usize = 48;
    let lines = Vec::from_iter(der.chunks(BYTES_PER_LINE).map(|line| BASE64_STANDARD.encode(line)));
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

fn own_identity(user: &Entry) -> Result<Option<Identity>, String> {
    let Some(cert) = user.pem("client-certificate")? else { return Ok(None) };
    Identity::new(&cert, user.pem("client-key")?.as_ref().unwrap_or(&cert)).map(Some)
}

fn headers(user: &Entry) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    if let Some((name, password)) = user.text("username").zip(user.text("password")) {
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}")));
        headers.insert(AUTHORIZATION, header("the password", &basic)?);
    }
    let single = [("impersonate-user", "as"), ("impersonate-uid", "as-uid")];
    let single = single.into_iter().filter_map(|(name, key)| Some((name, user.text(key)?)));
    for (name, value) in single.chain(user.texts("as-groups").map(|group| ("impersonate-group", group))) {
        headers.append(HeaderName::from_static(name), header("a name to act as", &value)?);
    }
    let extra = user.part("as-user-extra").unwrap_or_default();
    for key in extra.keys.as_object().into_iter().flat_map(serde_json::Map::keys) {
        let escaped =
            String::from_iter(url::form_urlencoded::byte_serialize(key.as_bytes())).replace('+', "%20");
        let name = HeaderName::try_from(format!("impersonate-extra-{escaped}"))
            .map_err(|_| "as-user-extra has a bad key")?;
        for value in extra.texts(key) {
            headers.append(&name, header("a value of as-user-extra", &value)?);
        }
    }
    Ok(headers)
}

fn header(what: &str, text: &str) -> Result<HeaderValue, String> {
    HeaderValue::from_str(text)
        .map_err(|_| format!("{what} has a line break or a control character within it"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whom_to_act_as_is_sent_whole() {
        let keys = serde_json::json!({"as": "ci", "as-groups": ["a", "b"], "as-user-extra": {"example.org/scopes": ["view"]}});
        let headers = headers(&Entry { keys, ..Entry::default() }).unwrap();
        let lines = Vec::from_iter(
            headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())),
        );
        let extra = "impersonate-extra-example.org%2fscopes: view";
        assert_eq!(lines, ["impersonate-user: ci", "impersonate-group: a", "impersonate-group: b", extra]);
    }
}
