//! A kubeconfig's `auth-provider: oidc`.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, StatusCode};
use jiff::Timestamp;
use serde_json::Value;
use slipway_http::reply::one_line;
use slipway_http::tls::Trust;
use slipway_http::{Client, Proxies, ProxyRules};
use tokio::sync::Mutex;
use url::form_urlencoded;

use super::credential::Credential;
use super::entry::Entry;

const REFRESH_TIMEOUT: Duration = Duration::from_secs(60);
/// The file's token is used only if it outlasts the first renewal.
const MIN_LIFETIME: Duration = Duration::from_secs(60);

pub(super) struct Oidc(Arc<Mutex<State>>);

struct State {
    config: Entry,
    /// The file's, or one whose caller did not wait for it.
    unused_token: Option<String>,
    /// A provider may replace it at each use, and then refuses the last.
    refresh_token: Option<String>,
}

impl Oidc {
    pub fn new(config: Entry) -> Self {
        let (unused_token, refresh_token) = (config.text("id-token"), config.text("refresh-token"));
        Self(Arc::new(Mutex::new(State { config, unused_token, refresh_token })))
    }

    pub async fn credential(&self) -> Result<Credential, String> {
        let mut state = self.0.clone().lock_owned().await;
        if state.refresh_token.is_none() {
            return state
                .unused_token
                .clone()
                .map(credential)
                .ok_or("oidc has no id-token or refresh-token".into());
        }
        if let Some(unused) =
            state.unused_token.take().map(credential).filter(|it| it.lifetime() > MIN_LIFETIME)
        {
            return Ok(unused);
        }
        // A task of its own, since a caller that gave up between request and reply would lose the new refresh token.
        let refresh = tokio::spawn(async move {
            let outcome = tokio::time::timeout(REFRESH_TIMEOUT, state.refresh()).await;
            outcome.unwrap_or_else(|_| Err("no answer".to_owned())).map(|()| state)
        });
        let state = refresh.await.map_err(|error| error.to_string())?;
        let mut state = state.map_err(|why| format!("refreshing the OIDC token: {why}"))?;
        state.unused_token.take().map(credential).ok_or("the OIDC provider sent no id_token".into())
    }
}

impl State {
    async fn refresh(&mut self) -> Result<(), String> {
        let config = self.config.clone();
        let client =
            tokio::task::spawn_blocking(move || client(&config)).await.map_err(|it| it.to_string())??;
        let issuer = self.config.text("idp-issuer-url").ok_or("idp-issuer-url is missing")?;
        let discovery =
            Request::get(format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/')));
        let (_, document) =
            exchange(&client, discovery, String::new()).await.map_err(|why| format!("{issuer}: {why}"))?;
        let endpoint =
            document["token_endpoint"].as_str().ok_or_else(|| format!("{issuer} names no token_endpoint"))?;
        if issuer.starts_with("https:") && !endpoint.starts_with("https:") {
            return Err(format!("the token_endpoint of {issuer} has no TLS"));
        }

        let (id, secret) =
            (self.config.text("client-id").ok_or("client-id is missing")?, self.config.text("client-secret"));
        let grant = [
            ("grant_type", "refresh_token"),
            ("refresh_token", self.refresh_token.as_deref().unwrap_or_default()),
        ];
        let post = || Request::post(endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let form = |more: &[(&str, &str)]| {
            form_urlencoded::Serializer::new(String::new()).extend_pairs(grant).extend_pairs(more).finish()
        };
        let (status, reply) = match &secret {
            None => exchange(&client, post(), form(&[("client_id", &id)])).await?,
            // RFC 6749, 2.3.1: a client is registered for one of two ways to send its secret.
            Some(secret) => {
                let pair =
                    [&id, secret].map(|it| String::from_iter(form_urlencoded::byte_serialize(it.as_bytes())));
                let basic = format!("Basic {}", BASE64_STANDARD.encode(pair.join(":")));
                match exchange(&client, post().header(AUTHORIZATION, basic), form(&[])).await? {
                    (status, reply)
                        if matches!(status.as_u16(), 400 | 401) && reply["error"] != "invalid_grant" =>
                    {
                        exchange(&client, post(), form(&[("client_id", &id), ("client_secret", secret)]))
                            .await?
                    }
                    answer => answer,
                }
            }
        };
        if !status.is_success() {
            // Its description may quote the token.
            let code = reply["error"].as_str().unwrap_or_default();
            return Err(one_line(&format!(
                "{issuer} answered {status} {code:.40}; log in again, and save the kubeconfig"
            )));
        }
        let text = |key: &str| reply[key].as_str().map(str::to_owned);
        (self.unused_token, self.refresh_token) =
            (text("id_token"), text("refresh_token").or(self.refresh_token.take()));
        Ok(())
    }
}

fn client(config: &Entry) -> Result<Client, String> {
    let trust = match config.pem("idp-certificate-authority")? {
        Some(pem) => Trust::only(&pem.name, pem.certificates()?),
        None => Trust::system(),
    };
    Client::new(
        &trust,
        None,
        &Proxies::from_variables(|name| std::env::var(name).ok(), ProxyRules::Kubectl),
        1,
    )
}

async fn exchange(
    client: &Client,
    request: http::request::Builder,
    body: String,
) -> Result<(StatusCode, Value), String> {
    let reply = client.fetch(request.body(body.into_bytes()).map_err(|error| error.to_string())?).await?;
    Ok((reply.status(), serde_json::from_slice(reply.body()).unwrap_or_default()))
}

fn credential(token: String) -> Credential {
    let expiry = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
        Timestamp::from_second(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()? as i64).ok()
    };
    Credential::bearer(token.clone(), expiry())
}
