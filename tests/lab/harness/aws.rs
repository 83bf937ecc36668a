//! The lab's moto, and a [`Proxy`] before it that gives the errors which moto never does.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use http::{Request, Response, header};
use kube::client::Body;
use serde_json::{Value, json};
use slipway_aws::api::{Api, Source, items};
use slipway_driver::{CallLimits, Calls};

use super::cloud::send;
use super::proxy::{Call, Proxy, Upstream};
use super::{Site, lab};

pub const REGION: &str = "us-east-1";
/// A public image of another account's, named `lab`.
pub const AMI: &str = "ami-00000000000000001";

/// Calls moto directly, as an admin.
pub async fn ec2(action: &str, fields: Value) -> Value {
    // Without the lab's variables, this would be the user's own account.
    lab("AWS_ENDPOINT_URL");
    let source = Source { region: REGION.to_owned(), profile: None, max_idle: 1 };
    let api = Api::new(source, std::time::Duration::from_millis(1), Calls::new(CallLimits::default()));
    api.ec2(action, fields).await.unwrap()
}

/// The ids of the running instances that have this value of a filter.
pub async fn running(filter: &str, value: &str) -> Vec<String> {
    let filters =
        json!([{"Name": filter, "Value": [value]}, {"Name": "instance-state-name", "Value": ["running"]}]);
    let answer = ec2("DescribeInstances", json!({"Filter": filters})).await;
    let instances = items(&answer["reservationSet"]).flat_map(|it| items(&it["instancesSet"]));
    instances.map(|it| it["instanceId"].as_str().unwrap().to_owned()).collect()
}

#[derive(Clone)]
pub enum Outcome {
    /// With this status and code.
    Refused(u16, &'static str),
    Answer(String),
    /// The call takes effect, and the connection breaks.
    ReplyLost,
    /// The connection breaks, and the call has no effect.
    CallLost,
}

/// What befalls a call whose headers and body have all of these texts, and how many more times.
type Rule = (Vec<String>, Outcome, usize);

pub struct AwsProxy {
    proxy: Proxy,
    rules: Arc<Mutex<Vec<Rule>>>,
}

impl Deref for AwsProxy {
    type Target = Proxy;

    fn deref(&self) -> &Proxy {
        &self.proxy
    }
}

impl AwsProxy {
    pub async fn install(site: &mut Site) -> Self {
        let rules = Arc::<Mutex<Vec<Rule>>>::default();
        let proxy = Proxy::start(Moto(rules.clone())).await;
        site.env.push(("AWS_ENDPOINT_URL".to_owned(), proxy.url.clone()));
        Self { proxy, rules }
    }

    pub fn once(&self, texts: &[&str], outcome: Outcome) {
        self.add(texts, outcome, 1);
    }

    pub fn always(&self, texts: &[&str], outcome: Outcome) {
        self.add(texts, outcome, usize::MAX);
    }

    fn add(&self, texts: &[&str], outcome: Outcome, times: usize) {
        self.rules.lock().unwrap().push((texts.iter().map(|&it| it.to_owned()).collect(), outcome, times));
    }

    pub fn mend(&self) {
        self.rules.lock().unwrap().clear();
    }

    /// A field of each call of the action so far.
    pub fn sent(&self, action: &str, field: &str) -> Vec<String> {
        let value = |call: &Call, name: &str| {
            call.body.split('&').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        let calls = self.calls(|call| value(call, "Action").is_some_and(|it| it == action));
        calls.iter().map(|call| value(call, field).unwrap_or_default()).collect()
    }
}

struct Moto(Arc<Mutex<Vec<Rule>>>);

#[async_trait]
impl Upstream for Moto {
    async fn forward(&self, mut request: Request<String>, _: &str) -> anyhow::Result<Response<Body>> {
        let headers =
            request.headers().values().map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned());
        let call = String::from_iter(headers) + request.body();
        let outcome = self.0.lock().unwrap().iter_mut().find_map(|(texts, outcome, times)| {
            (*times > 0 && texts.iter().all(|text| call.contains(text)))
                .then(|| *times -= 1)
                .map(|()| outcome.clone())
        });
        *request.uri_mut() = format!("{}{}", lab("AWS_ENDPOINT_URL"), request.uri()).parse()?;
        let mut reply = match outcome {
            None => send(request).await?,
            Some(Outcome::Answer(body)) => Response::new(body),
            Some(Outcome::Refused(status, code)) => Response::builder().status(status).body(format!(
                "<Response><Errors><Error><Code>{code}</Code><Message>as planned</Message></Error></Errors></Response>"
            ))?,
            Some(Outcome::ReplyLost) => anyhow::bail!("hanging up after {}", send(request).await?.status()),
            Some(Outcome::CallLost) => anyhow::bail!("hanging up"),
        };
        reply.headers_mut().remove(header::CONTENT_LENGTH);
        Ok(reply.map(|body| body.into_bytes().into()))
    }

    /// In the shape of Service Quotas.
    fn refusal(&self, _: u16, message: &str) -> Value {
        json!({"__type": "ServiceException", "message": message})
    }
}
