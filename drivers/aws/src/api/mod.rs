//! Calls to EC2, Service Quotas and S3 in one region. aws-sdk-ec2 would take longer to build than all the rest.

mod fault;
mod login;
mod wire;

use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use serde_json::Value;
use slipway_driver::{CallLimits, Calls};
use slipway_http::{Logins, Terms};

pub use self::fault::{Fault, classify};
pub use self::login::Source;
use self::login::{Login, Service};
pub use self::wire::items;

const EC2_VERSION: &str = "2016-11-15";
/// AWS allows this many more reads than changes.
const READS_PER_CHANGE: u32 = 10;
/// A listing that has more pages does not end.
const MAX_PAGES: usize = 2000;

pub struct Api {
    logins: Logins<Source>,
    calls: Calls,
    /// AWS throttles each action by itself, so deletions never wait behind launches.
    launches: Calls,
    other_changes: Calls,
    reads: Calls,
}

impl Api {
    /// `gap` is the least time between two changes of a kind.
    pub fn new(source: Source, gap: Duration, calls: Calls) -> Self {
        let pace = |gap| Calls::new(CallLimits { gap: Some(gap), ..CallLimits::default() });
        let (launches, other_changes, reads) = (pace(gap), pace(gap), pace(gap / READS_PER_CHANGE));
        Self { logins: Logins::new(source), calls, launches, other_changes, reads }
    }

    /// Calls one of EC2's actions. The answer's XML comes as JSON, in which every value is text.
    pub async fn ec2(&self, action: &str, mut fields: Value) -> Result<Value, Fault> {
        (fields["Action"], fields["Version"]) = (action.into(), EC2_VERSION.into());
        let pace = match action {
            "RunInstances" | "CreateFleet" => &self.launches,
            _ if action.starts_with("Describe") => &self.reads,
            _ => &self.other_changes,
        };
        let request = |login: &Login| {
            let head = Request::post(login.endpoint(Service::Ec2).as_str());
            head.header(CONTENT_TYPE, "application/x-www-form-urlencoded; charset=utf-8")
                .body(wire::form(&fields).into())
        };
        let body = self.send(Service::Ec2, pace, request).await?;
        // A proxy's page must not pass for an empty listing.
        wire::parse(&body, &format!("{action}Response")).ok_or_else(Fault::garbled)
    }

    /// The items under `key` of all pages. A page may be empty and not the last.
    pub async fn describe(&self, action: &str, mut fields: Value, key: &str) -> Result<Vec<Value>, Fault> {
        let mut all = Vec::new();
        for _ in 0..MAX_PAGES {
            let mut page = self.ec2(action, fields.clone()).await?;
            all.extend(wire::take_items(&mut page[key]));
            fields["NextToken"] = page["nextToken"].take();
            if fields["NextToken"].is_null() {
                return Ok(all);
            }
        }
        Err(Fault::endless(action))
    }

    /// The quotas of a service, such as `ec2`.
    pub async fn quotas(&self, service: &str) -> Result<Vec<Value>, Fault> {
        let (mut fields, mut all) =
            (serde_json::json!({"ServiceCode": service, "MaxResults": 100}), Vec::new());
        for _ in 0..MAX_PAGES {
            let request = |login: &Login| {
                Request::post(login.endpoint(Service::Quotas).as_str())
                    .header(CONTENT_TYPE, "application/x-amz-json-1.1")
                    .header("X-Amz-Target", "ServiceQuotasV20190624.ListServiceQuotas")
                    .body(fields.to_string().into())
            };
            let body = self.send(Service::Quotas, &self.reads, request).await?;
            let mut page = serde_json::from_slice::<serde_json::Map<_, _>>(&body)
                .map(Value::from)
                .map_err(|_| Fault::garbled())?;
            all.extend(wire::take_items(&mut page["Quotas"]));
            fields["NextToken"] = page["NextToken"].take();
            if fields["NextToken"].as_str().is_none_or(str::is_empty) {
                return Ok(all);
            }
        }
        Err(Fault::endless("ListServiceQuotas"))
    }

    /// The keys of a bucket's objects.
    pub async fn objects(&self, bucket: &str) -> Result<Vec<String>, Fault> {
        let (mut token, mut all) = (None, Vec::new());
        for _ in 0..MAX_PAGES {
            let query = [("list-type", Some("2")), ("continuation-token", token.as_deref())];
            let body = self.s3(Method::GET, &[bucket], &query).await?;
            let page = wire::parse(&body, "ListBucketResult").ok_or_else(Fault::garbled)?;
            all.extend(
                items(&page["Contents"]).filter_map(|object| object["Key"].as_str().map(str::to_owned)),
            );
            token = page["NextContinuationToken"].as_str().map(str::to_owned);
            if token.is_none() {
                return Ok(all);
            }
        }
        Err(Fault::endless("ListObjectsV2"))
    }

    /// An object's tags, each with a `Key` and a `Value`.
    pub async fn object_tags(&self, bucket: &str, key: &str) -> Result<Vec<Value>, Fault> {
        let body = self.s3(Method::GET, &[bucket, key], &[("tagging", Some(""))]).await?;
        Ok(items(&wire::parse(&body, "Tagging").ok_or_else(Fault::garbled)?["TagSet"]["Tag"])
            .cloned()
            .collect())
    }

    pub async fn delete_object(&self, bucket: &str, key: &str) -> Result<(), Fault> {
        self.s3(Method::DELETE, &[bucket, key], &[]).await.map(drop)
    }

    async fn s3(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, Option<&str>)],
    ) -> Result<Bytes, Fault> {
        let request = |login: &Login| {
            let url = wire::s3_url(login.endpoint(Service::S3), path, query);
            Request::builder().method(&method).uri(url).body(Vec::new())
        };
        self.send(Service::S3, &self.reads, request).await
    }

    /// The way to EC2 in words.
    pub async fn route(&self) -> Result<String, Fault> {
        Ok(self.logins.current().await.map_err(Fault::Unsent)?.route())
    }

    /// Every request goes through here. It is signed anew each time that the gate repeats it.
    async fn send(
        &self,
        service: Service,
        pace: &Calls,
        request: impl Fn(&Login) -> http::Result<Request<Vec<u8>>>,
    ) -> Result<Bytes, Fault> {
        let login = self.logins.current().await.map_err(Fault::Unsent)?;
        let exchange = || async {
            let request = request(&login).map_err(|error| Fault::Unsent(error.to_string()))?;
            let (head, body) = login.send(service, request).await?.into_parts();
            if head.status.is_success() { Ok(body) } else { Err(Fault::of_reply(head.status, &body)) }
        };
        let outcome = self.calls.run_on(Terms { pace: Some(pace), ..Terms::default() }, exchange).await;
        let outcome = outcome.unwrap_or_else(|late| Err(Fault::Lost(late.to_string())));
        outcome.inspect_err(|fault| {
            if fault.is_about_login() {
                self.logins.discard(&login);
            }
        })
    }
}
