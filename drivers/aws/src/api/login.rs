//! Credentials, endpoints and signatures. aws-config finds the first two as boto does, over our own HTTP client.

use std::time::{Duration, SystemTime};

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use aws_types::service_config::ServiceConfigKey;
use bytes::Bytes;
use http::{Request, Response};
use slipway_http::reply::one_line;
use slipway_http::{Client, LogIn};
use url::Url;

use super::fault::Fault;

/// How long keys without an end are used before their file is read again.
const LASTING_KEYS: Duration = Duration::from_secs(20 * 60);
/// For all sources together. `credential_process` has no deadline of its own.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Service {
    Ec2,
    Quotas,
    S3,
}

impl Service {
    const ALL: [Self; 3] = [Self::Ec2, Self::Quotas, Self::S3];

    /// Its name in hosts and signatures, and its name in the settings of endpoints.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Ec2 => ("ec2", "EC2"),
            Self::Quotas => ("servicequotas", "Service Quotas"),
            Self::S3 => ("s3", "S3"),
        }
    }
}

/// Where a provider's credentials come from.
pub struct Source {
    pub region: String,
    pub profile: Option<String>,
    /// The most connections that are kept open.
    pub max_idle: usize,
}

pub struct Login {
    client: Client,
    credentials: Credentials,
    region: String,
    /// In the order of [`Service::ALL`].
    endpoints: Vec<Url>,
}

impl LogIn for Source {
    type Login = Login;
    type Error = String;

    async fn log_in(&self) -> Result<(Login, Duration), String> {
        let max_idle = self.max_idle;
        let client = tokio::task::spawn_blocking(move || {
            Client::from_variables(|name| std::env::var(name).ok(), "AWS_CA_BUNDLE", max_idle)
        })
        .await
        .map_err(|error| error.to_string())??;
        let (settings, credentials) = tokio::time::timeout(LOGIN_TIMEOUT, Box::pin(self.load(&client)))
            .await
            .map_err(|_| format!("no credentials came within {} s", LOGIN_TIMEOUT.as_secs()))??;
        let lifetime = credentials
            .expiry()
            .map_or(LASTING_KEYS, |end| end.duration_since(SystemTime::now()).unwrap_or_default());
        let endpoints = Service::ALL
            .iter()
            .map(|service| self.endpoint(*service, &settings))
            .collect::<Result<_, _>>()?;
        Ok((Login { client, credentials, region: self.region.clone(), endpoints }, lifetime))
    }
}

impl Source {
    async fn load(&self, client: &Client) -> Result<(SdkConfig, Credentials), String> {
        let (region, version) = (Region::new(self.region.clone()), BehaviorVersion::latest());
        let mut loader =
            aws_config::defaults(version).region(region.clone()).http_client(Connector::shared(client));
        if let Some(name) = &self.profile {
            // The default chain would try the environment's keys first, which may be another account's.
            let settings = ProviderConfig::without_region()
                .with_region(Some(region))
                .with_behavior_version(Some(version));
            let settings = settings.with_http_client(Connector::shared(client));
            let profile =
                ProfileFileCredentialsProvider::builder().configure(&settings).profile_name(name).build();
            loader = loader.profile_name(name).credentials_provider(profile);
        }
        let settings = loader.load().await;
        let credentials =
            settings.credentials_provider().ok_or("there are no credentials")?.provide_credentials().await;
        let credentials =
            credentials.map_err(|error| match (&self.profile, std::error::Error::source(&error)) {
                (Some(name), Some(cause)) => {
                    one_line(&format!("profile {name} gives no credentials: {}", causes(cause)))
                }
                _ => one_line(&format!(
                    "there are no credentials in the environment, in ~/.aws or from a role: {}",
                    causes(&error)
                )),
            })?;
        Ok((settings, credentials))
    }

    fn endpoint(&self, service: Service, settings: &SdkConfig) -> Result<Url, String> {
        let (name, id) = service.names();
        let key = ServiceConfigKey::builder()
            .service_id(id)
            .env("AWS_ENDPOINT_URL")
            .profile("endpoint_url")
            .build()
            .ok();
        let own = settings.service_config().zip(key).and_then(|(services, key)| services.load_config(key));
        let domain = if self.region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let url = own.or(settings.endpoint_url().map(str::to_owned));
        let url = url.unwrap_or_else(|| format!("https://{name}.{}.{domain}", self.region));
        let parsed = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        parsed.ok_or_else(|| format!("the endpoint of {id}, from AWS_ENDPOINT_URL or the profile, is no URL"))
    }
}

fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    Vec::from_iter(std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string))
        .join(": ")
}

impl Login {
    pub(super) fn endpoint(&self, service: Service) -> &Url {
        &self.endpoints[service as usize]
    }

    pub(super) fn route(&self) -> String {
        let url = self.endpoint(Service::Ec2);
        format!(
            "{} accepts key {}{}",
            url.origin().ascii_serialization(),
            self.credentials.access_key_id(),
            self.client.way_to(url)
        )
    }

    pub(super) async fn send(
        &self,
        service: Service,
        mut request: Request<Vec<u8>>,
    ) -> Result<Response<Bytes>, Fault> {
        self.sign(service, &mut request)
            .map_err(|error| Fault::Unsent(format!("cannot sign the call: {error}")))?;
        let host = self.endpoint(service).host_str().unwrap_or_default();
        self.client.fetch(request).await.map_err(|why| Fault::Lost(format!("{host}: {why}")))
    }

    fn sign(
        &self,
        service: Service,
        request: &mut Request<Vec<u8>>,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let mut settings = SigningSettings::default();
        if service == Service::S3 {
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        }
        let identity = self.credentials.clone().into();
        let scope = SigningParams::builder().identity(&identity).region(&self.region).name(service.names().0);
        let parameters = scope.time(SystemTime::now()).settings(settings).build()?.into();
        let headers =
            request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Bytes(request.body());
        let signable =
            SignableRequest::new(request.method().as_str(), request.uri().to_string(), headers, body)?;
        sign(signable, &parameters)?.into_parts().0.apply_to_request_http1x(request);
        Ok(())
    }
}

/// Carries aws-config's own calls, such as those to STS and to the instance's metadata.
#[derive(Clone)]
struct Connector {
    client: Client,
    /// aws-config gives the metadata service a second, since most hosts have none.
    deadline: Option<Duration>,
}

impl Connector {
    fn shared(client: &Client) -> SharedHttpClient {
        let client = client.clone();
        http_client_fn(move |limits, _| {
            let deadline =
                limits.read_timeout().map(|read| read + limits.connect_timeout().unwrap_or_default());
            SharedHttpConnector::new(Self { client: client.clone(), deadline })
        })
    }
}

impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Connector")
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let Self { client, deadline } = self.clone();
        HttpConnectorFuture::new(async move {
            let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
            let request = request.map(|body| body.bytes().unwrap_or_default().to_vec());
            let reply = tokio::time::timeout(deadline.unwrap_or(LOGIN_TIMEOUT), client.fetch(request)).await;
            let reply = reply
                .map_err(|late| ConnectorError::timeout(late.into()))?
                .map_err(|why| ConnectorError::io(why.into()))?;
            HttpResponse::try_from(reply.map(SdkBody::from))
                .map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}
