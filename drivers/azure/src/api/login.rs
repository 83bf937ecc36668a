//! Logging in, through azure_identity over our own HTTP client.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use azure_core::cloud::CustomConfiguration;
use azure_core::credentials::TokenCredential;
use azure_core::error::ErrorKind;
use azure_core::http::headers::Headers;
use azure_core::http::{AsyncRawResponse, Body, ClientOptions, HttpClient, Request, RetryOptions, Transport};
use azure_core::time::OffsetDateTime;
use azure_identity::{
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId, WorkloadIdentityCredential,
    WorkloadIdentityCredentialOptions,
};
use http::HeaderValue;
use http::header::AUTHORIZATION;
use serde_json::Value;
use slipway_cloud::rest::Bearer;
use slipway_http::reply::one_line;
use slipway_http::{Client, LogIn};
use url::Url;

use crate::config::Identity;

const AUTHORITY: &str = "https://login.microsoftonline.com";
const ENDPOINT: &str = "https://management.azure.com/";
const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";
/// For the metadata service too, which azure_identity would keep asking for longer.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct ResourceManager {
    pub(super) identity: Identity,
    pub(super) variable: fn(&str) -> Option<String>,
    /// The most connections that are kept open.
    pub(super) max_idle: usize,
}

/// All that a login takes. The files are read anew for each.
struct Prepared {
    client: Client,
    endpoint: Url,
    subscription: String,
    credential: Arc<dyn TokenCredential>,
}

impl LogIn for ResourceManager {
    type Login = Bearer;
    type Error = String;

    async fn log_in(&self) -> Result<(Bearer, Duration), String> {
        let this = self.clone();
        let prepared =
            tokio::task::spawn_blocking(move || this.prepare()).await.map_err(|error| error.to_string())?;
        let Prepared { client, endpoint, subscription, credential } = prepared?;
        let scope = format!("{}/.default", endpoint.origin().ascii_serialization());
        let token = tokio::time::timeout(LOGIN_TIMEOUT, credential.get_token(&[&scope], None)).await;
        let token = token
            .map_err(|_| format!("no token came within {} s", LOGIN_TIMEOUT.as_secs()))?
            .map_err(describe)?;
        let mut bearer =
            HeaderValue::try_from(format!("Bearer {}", token.token.secret())).map_err(|it| it.to_string())?;
        bearer.set_sensitive(true);
        let mut base = endpoint;
        base.path_segments_mut()
            .map_err(|()| "the endpoint is no URL")?
            .clear()
            .extend(["subscriptions", &subscription]);
        let lifetime = (token.expires_on - OffsetDateTime::now_utc()).try_into().unwrap_or_default();
        Ok((Bearer { client, headers: [(AUTHORIZATION, bearer)].into_iter().collect(), base }, lifetime))
    }
}

impl ResourceManager {
    fn prepare(&self) -> Result<Prepared, String> {
        let variable = |name: &str| (self.variable)(name).filter(|value| !value.is_empty());
        let file = self.identity.read_file(self.variable)?;
        let entry = |key: &str| entry(&file, key);
        let setting = |own: &Option<String>, key, name| {
            let found = own.clone().or_else(|| entry(key)).or_else(|| variable(name));
            found.ok_or_else(|| format!("there is no {key} in the file of auth-path, and no {name}"))
        };
        let endpoint = Url::parse(entry("resourceManagerEndpointUrl").as_deref().unwrap_or(ENDPOINT));
        let endpoint = endpoint.map_err(|error| format!("resourceManagerEndpointUrl is no URL: {error}"))?;
        if endpoint.scheme() != "https" {
            return Err("resourceManagerEndpointUrl must start with https://".to_owned());
        }
        let subscription = setting(&self.identity.subscription, "subscriptionId", "AZURE_SUBSCRIPTION_ID")?;
        let client = Client::from_variables(variable, "REQUESTS_CA_BUNDLE", self.max_idle)?;

        let mut cloud = CustomConfiguration::default();
        let authority = entry("activeDirectoryEndpointUrl").or_else(|| variable("AZURE_AUTHORITY_HOST"));
        cloud.authority_host = authority.unwrap_or_else(|| AUTHORITY.to_owned());
        let options = |client: Client| ClientOptions {
            transport: Some(Transport::new(Arc::new(Connector(client)))),
            retry: RetryOptions::none(),
            cloud: Some(Arc::new(cloud.clone().into())),
            ..ClientOptions::default()
        };
        let ids = || {
            let tenant = setting(&None, "tenantId", "AZURE_TENANT_ID")?;
            Ok::<_, String>((tenant, setting(&self.identity.client, "clientId", "AZURE_CLIENT_ID")?))
        };
        let credential: Arc<dyn TokenCredential> = match (entry("clientSecret"), variable(TOKEN_FILE)) {
            _ if self.identity.is_managed => {
                // No proxy can reach this machine's metadata service.
                let client_options = options(Client::from_variables(|_| None, "", 1)?);
                let user_assigned_id = self.identity.client.clone().map(UserAssignedId::ClientId);
                let options = ManagedIdentityCredentialOptions { user_assigned_id, client_options };
                ManagedIdentityCredential::new(Some(options)).map_err(describe)?
            }
            (Some(secret), _) => {
                let ((tenant, id), client_options) = (ids()?, options(client.clone()));
                let options = ClientSecretCredentialOptions { client_options };
                ClientSecretCredential::new(&tenant, id, secret.into(), Some(options)).map_err(describe)?
            }
            (None, Some(token_file)) => {
                let ((tenant, id), client_options) = (ids()?, options(client.clone()));
                let options = WorkloadIdentityCredentialOptions {
                    credential_options: ClientAssertionCredentialOptions { client_options },
                    client_id: Some(id),
                    tenant_id: Some(tenant),
                    token_file_path: Some(token_file.into()),
                };
                WorkloadIdentityCredential::new(Some(options)).map_err(describe)?
            }
            (None, None) => {
                return Err(format!(
                    "there is no clientSecret in the file of auth-path, no {TOKEN_FILE} and no managed-identity"
                ));
            }
        };
        Ok(Prepared { client, endpoint, subscription, credential })
    }
}

impl Identity {
    /// The subscription that a login would have now. `None` if the login would fail for the lack of one.
    pub fn current_subscription(&self, variable: fn(&str) -> Option<String>) -> Option<String> {
        let found = || {
            entry(&self.read_file(variable).ok()?, "subscriptionId")
                .or_else(|| variable("AZURE_SUBSCRIPTION_ID"))
        };
        self.subscription.clone().or_else(found)
    }

    /// Null if there is none.
    fn read_file(&self, variable: fn(&str) -> Option<String>) -> Result<Value, String> {
        let from_variable = || variable("AZURE_AUTH_LOCATION").filter(|it| !it.is_empty()).map(PathBuf::from);
        self.file.clone().or_else(from_variable).map_or(Ok(Value::Null), |path| read_json(&path))
    }
}

fn entry(file: &Value, key: &str) -> Option<String> {
    file[key].as_str().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())
}

fn read_json(path: &Path) -> Result<Value, String> {
    let cannot = |why: String| format!("cannot read auth-path {}: {why}", path.display());
    let bytes = slipway_yaml::read_bytes(path).map_err(cannot)?;
    // PowerShell saves the output of `az` as UTF-16. A syntax error quotes none of the text.
    serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)
        .map_err(|error| cannot(format!("it is no JSON: {error}")))
}

/// Without the ids of this one attempt, which Entra ID appends: the same fault must have the same words.
fn describe(error: azure_core::Error) -> String {
    let text = error.to_string();
    one_line(
        ["Trace ID", "To troubleshoot"]
            .iter()
            .fold(&*text, |text, end| text.split(end).next().unwrap_or(text)),
    )
}

struct Connector(Client);

impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Connector")
    }
}

#[async_trait]
impl HttpClient for Connector {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let host = request.url().host_str().unwrap_or_default();
        let failed = |why: String| azure_core::Error::with_message(ErrorKind::Io, format!("{host}: {why}"));
        let head = http::Request::builder().method(request.method().as_str()).uri(request.url().as_str());
        let head = request
            .headers()
            .iter()
            .fold(head, |head, (name, value)| head.header(name.as_str(), value.as_str()));
        let body = if let Body::Bytes(bytes) = request.body() { bytes.to_vec() } else { Vec::new() };
        let reply = self
            .0
            .fetch(head.body(body).map_err(|error| failed(error.to_string()))?)
            .await
            .map_err(failed)?;
        Ok(AsyncRawResponse::from_bytes(reply.status().as_u16().into(), Headers::new(), reply.into_body()))
    }
}
