//! Logging in to Compute Engine, and whose fault each of its errors is.

use std::time::Duration;

use google_cloud_auth::credentials::{Builder, CacheableResource};
use http::{Extensions, HeaderMap, StatusCode};
use serde_json::Value;
use slipway_cloud::rest::{Bearer, Refusal, Rest, Service};
use slipway_driver::{Calls, ErrorKind, ErrorScope};
use slipway_http::reply::one_line;
use slipway_http::{Client, LogIn};
use url::Url;

const ENDPOINT: &str = "https://compute.googleapis.com/compute/v1/";
/// gcloud's own variable for another one.
const ENDPOINT_VARIABLE: &str = "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE";
const SCOPE: &str = "https://www.googleapis.com/auth/compute";
/// google-cloud-auth does not tell when a token ends, and the metadata server's may have only this long left.
const TOKEN_LIFETIME: Duration = Duration::from_secs(4 * 60);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);

pub type Api = Rest<Google>;

/// `variable` reads the environment, but for the credentials, which google-cloud-auth finds by itself.
pub fn open(gap: Duration, calls: Calls, variable: fn(&str) -> Option<String>) -> Api {
    Rest::new(Google { variable, max_idle: calls.limits().in_flight }, gap, calls, Vec::new())
}

pub struct Google {
    variable: fn(&str) -> Option<String>,
    max_idle: usize,
}

impl LogIn for Google {
    type Login = Bearer;
    type Error = String;

    async fn log_in(&self) -> Result<(Bearer, Duration), String> {
        let Self { variable, max_idle } = *self;
        let endpoint = variable(ENDPOINT_VARIABLE).filter(|it| !it.is_empty());
        let base = Url::parse(endpoint.as_deref().unwrap_or(ENDPOINT))
            .map_err(|error| format!("{ENDPOINT_VARIABLE} is no URL: {error}"))?;
        let client = tokio::task::spawn_blocking(move || {
            Client::from_variables(variable, "HTTPLIB2_CA_CERTS", max_idle)
        });
        let client = client.await.map_err(|error| error.to_string())??;
        let headers = tokio::time::timeout(LOGIN_TIMEOUT, headers()).await;
        let headers =
            headers.map_err(|_| format!("no token came within {} s", LOGIN_TIMEOUT.as_secs()))??;
        Ok((Bearer { client, headers, base }, TOKEN_LIFETIME))
    }
}

/// From the Application Default Credentials, which are read anew each time: the crate keeps a failure for good.
async fn headers() -> Result<HeaderMap, String> {
    let credentials = Builder::default().with_scopes([SCOPE]).build().map_err(|error| describe(&error))?;
    match credentials.headers(Extensions::new()).await.map_err(|error| describe(&error))? {
        CacheableResource::New { data, .. } => Ok(data),
        CacheableResource::NotModified => Err("no token came".to_owned()),
    }
}

fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text += &format!("{}{cause}", if text.is_empty() { "" } else { ": " });
        }
    }
    // What follows may quote the key.
    one_line(text.split_inclusive("private key PEM").next().unwrap_or_default())
}

impl Service for Google {
    /// A refusal's code is its `reason`, and an operation's its `code`.
    fn error_in(body: &Value) -> Option<(String, String)> {
        let (error, first) = (&body["error"], &body["error"]["errors"][0]);
        let code =
            [&first["reason"], &first["code"], &error["status"]].into_iter().find_map(Value::as_str)?;
        let message = first["message"].as_str().or(error["message"].as_str());
        Some((code.to_owned(), message.unwrap_or_default().to_owned()))
    }

    fn classify(Refusal { code, status, .. }: &Refusal) -> Option<(ErrorKind, ErrorScope)> {
        Some(match code.as_str() {
            // Most quotas are one family's, and the probe that follows tells which is full.
            "QUOTA_EXCEEDED" | "quotaExceeded" => (ErrorKind::NoRoom, ErrorScope::Label),
            "IP_SPACE_EXHAUSTED" => (ErrorKind::NoRoom, ErrorScope::Pool),
            code if code.starts_with("ZONE_RESOURCE_POOL_EXHAUSTED") => {
                (ErrorKind::Outage, ErrorScope::Label)
            }
            "INTERNAL_ERROR" | "RATE_LIMIT_EXCEEDED" => (ErrorKind::Outage, ErrorScope::Pool),
            "invalid" | "badRequest" | "notFound" | "conditionNotMet" | "RESOURCE_NOT_FOUND"
            | "CONDITION_NOT_MET" => (ErrorKind::Never, ErrorScope::Label),
            "forbidden" if *status == StatusCode::FORBIDDEN => (ErrorKind::Never, ErrorScope::Label),
            _ => return None,
        })
    }

    fn is_throttling(refusal: &Refusal) -> bool {
        matches!(&*refusal.code, "rateLimitExceeded" | "userRateLimitExceeded")
    }
}
