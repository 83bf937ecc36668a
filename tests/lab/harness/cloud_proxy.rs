//! One [`Proxy`] in front of all of OpenStack's services, each under its name: `/nova/v2.1/servers`.
//!
//! Every address in a reply is rewritten, the catalog's included, so a client never gets around it.

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use http::{Request, Response, Uri, header};
use kube::client::Body;
use serde_json::{Value, json};

use super::Site;
use super::cloud::{Project, SERVICES, endpoint, send};
use super::proxy::{Proxy, Upstream};

#[derive(Default)]
struct Weather {
    down: bool,
    page_size: Option<usize>,
    hidden: Vec<String>,
    has_second_region: bool,
    tokens: HashSet<String>,
    expired: HashSet<String>,
}

pub struct CloudProxy {
    proxy: Proxy,
    weather: Arc<Mutex<Weather>>,
}

impl Deref for CloudProxy {
    type Target = Proxy;

    fn deref(&self) -> &Proxy {
        &self.proxy
    }
}

impl CloudProxy {
    /// Points the project's clouds at a new proxy.
    pub async fn install(project: &mut Project, site: &Site) -> Self {
        let weather = Arc::<Mutex<Weather>>::default();
        let proxy = Proxy::start(Cloud(weather.clone())).await;
        for cloud in project.clouds["clouds"].as_object_mut().unwrap().values_mut() {
            cloud["auth"]["auth_url"] = json!(format!("{}/keystone/v3", proxy.url));
        }
        project.install(site);
        Self { proxy, weather }
    }

    /// While down, every call's connection breaks and the call has no effect.
    pub fn set_down(&self, down: bool) {
        self.weather.lock().unwrap().down = down;
    }

    /// As the services' `max_limit` would.
    pub fn set_page_size(&self, size: usize) {
        self.weather.lock().unwrap().page_size = Some(size);
    }

    /// Leaves a service, such as `cinder`, out of the catalog.
    pub fn hide(&self, service: &str) {
        self.weather.lock().unwrap().hidden.push(service.to_owned());
    }

    /// Adds the region `Two` to the catalog. It has the same services, below `/two`.
    pub fn add_second_region(&self) {
        self.weather.lock().unwrap().has_second_region = true;
    }

    /// Every token that Keystone has given through this proxy.
    pub fn tokens(&self) -> HashSet<String> {
        self.weather.lock().unwrap().tokens.clone()
    }

    /// The services answer 401 to all tokens given so far.
    pub fn expire_tokens(&self) {
        let tokens = self.tokens();
        self.weather.lock().unwrap().expired = tokens;
    }
}

struct Cloud(Arc<Mutex<Weather>>);

fn origin(service: &str) -> String {
    format!("http://{}", endpoint(service).parse::<Uri>().unwrap().authority().unwrap())
}

const LISTINGS: [&str; 11] = [
    "servers",
    "flavors",
    "volumes",
    "detail",
    "images",
    "networks",
    "subnets",
    "routers",
    "ports",
    "floatingips",
    "capsules",
];

impl Weather {
    fn redirect(&self, request: &mut Request<String>) -> anyhow::Result<()> {
        anyhow::ensure!(!self.down, "the cloud is down");
        let path = request.uri().path().trim_start_matches("/two");
        let service = SERVICES.into_iter().find(|service| path[1..].starts_with(service));
        let service = service.ok_or_else(|| anyhow::anyhow!("no service at {path}"))?;
        let mut query: Vec<_> = request.uri().query().into_iter().flat_map(|it| it.split('&')).collect();
        let is_listing = request.method() == "GET" && LISTINGS.iter().any(|end| path.ends_with(end));
        let limit = self.page_size.filter(|_| is_listing).map(|size| format!("limit={size}"));
        if let Some(limit) = &limit {
            query.retain(|pair| !pair.starts_with("limit="));
            query.push(limit);
        }
        let target = format!("{}{}?{}", origin(service), &path[1 + service.len()..], query.join("&"));
        *request.uri_mut() = target.trim_end_matches('?').parse()?;
        if let Some(token) = request.headers_mut().get_mut("x-auth-token")
            && self.expired.contains(token.to_str()?)
        {
            *token = "expired".parse()?;
        }
        Ok(())
    }

    fn note_login(&mut self, reply: &mut Response<String>, proxy: &str) -> anyhow::Result<()> {
        let Some(token) = reply.headers().get("x-subject-token") else { return Ok(()) };
        self.tokens.insert(token.to_str()?.to_owned());
        let mut body: Value = serde_json::from_str(reply.body())?;
        if let Some(Value::Array(catalog)) = body.pointer_mut("/token/catalog") {
            catalog.retain(|service| !self.hidden.iter().any(|name| service["name"] == **name));
            for service in catalog.iter_mut().filter(|_| self.has_second_region) {
                let Some(name) = SERVICES.into_iter().find(|name| service["name"] == *name) else { continue };
                let twins = service["endpoints"].to_string().replace("RegionOne", "Two");
                let twins = twins.replace(&origin(name), &format!("{proxy}/two/{name}"));
                service["endpoints"]
                    .as_array_mut()
                    .unwrap()
                    .extend(serde_json::from_str::<Vec<Value>>(&twins)?);
            }
        }
        *reply.body_mut() = body.to_string();
        Ok(())
    }
}

#[async_trait]
impl Upstream for Cloud {
    async fn forward(&self, mut request: Request<String>, proxy: &str) -> anyhow::Result<Response<Body>> {
        self.0.lock().unwrap().redirect(&mut request)?;
        let mut reply = send(request).await?;
        self.0.lock().unwrap().note_login(&mut reply, proxy)?;

        let rewrite = |text: String| {
            SERVICES.iter().fold(text, |text, name| text.replace(&origin(name), &format!("{proxy}/{name}")))
        };
        if let Some(location) = reply.headers_mut().get_mut(header::LOCATION) {
            *location = rewrite(location.to_str()?.to_owned()).parse()?;
        }
        reply.headers_mut().remove(header::CONTENT_LENGTH);
        Ok(reply.map(|body| rewrite(body).into_bytes().into()))
    }

    /// In Nova's shape, whose outer key depends on the status.
    fn refusal(&self, code: u16, message: &str) -> Value {
        json!({if code == 403 { "forbidden" } else { "computeFault" }: {"code": code, "message": message}})
    }
}
