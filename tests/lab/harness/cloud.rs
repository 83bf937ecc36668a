//! The lab's OpenStack. A test that uses it has `openstack` in its name.

use std::time::Duration;

use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use super::{Site, lab, until};

pub const SERVICES: [&str; 6] = ["keystone", "glance", "neutron", "nova", "cinder", "zun"];

/// As in the catalog. Those of Glance and Neutron have no version.
pub fn endpoint(service: &str) -> String {
    lab(&format!("OPENSTACK_{}_URL", service.to_uppercase()))
}

pub async fn send(request: Request<String>) -> anyhow::Result<Response<String>> {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let (head, body) = client.request(request).await?.into_parts();
    Ok(Response::from_parts(head, String::from_utf8(body.collect().await?.to_bytes().to_vec())?))
}

/// A user who has logged in. Paths start after the API's version: `/servers`, `/ports`, `/images`.
#[derive(Clone, Default)]
pub struct User {
    token: String,
}

impl User {
    /// The user and the project of this name.
    async fn log_in(name: &str) -> Self {
        let user = json!({"name": name, "domain": {"id": "default"}, "password": lab("OPENSTACK_PASSWORD")});
        let auth = json!({"auth": {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": name, "domain": {"id": "default"}}},
        }});
        let reply = Self::default().exchange("keystone", "POST", "/auth/tokens?nocatalog", Some(auth)).await;
        Self { token: reply.unwrap().0["x-subject-token"].to_str().unwrap().to_owned() }
    }

    async fn exchange(
        &self,
        service: &str,
        method: &str,
        path: &str,
        body: Option<Value>,
    ) -> Option<(HeaderMap, Value)> {
        let version = match service {
            "glance" => "/v2",
            "neutron" => "/v2.0",
            _ => "",
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{version}{path}", endpoint(service)))
            .header("content-type", "application/json")
            .header("accept", "application/json")
            .header("x-auth-token", &self.token);
        let request = match service {
            "zun" => request.header("openstack-api-version", "container 1.32"),
            "cinder" => request.header("openstack-api-version", "volume 3.27"),
            _ => request,
        };
        let request = request.body(body.map(|body| body.to_string()).unwrap_or_default()).unwrap();
        let (head, text) = send(request).await.unwrap().into_parts();
        if head.status == 404 {
            return None;
        }
        assert!(head.status.is_success(), "{service}: {method} {path}: {} {text}", head.status);
        Some((head.headers, serde_json::from_str(&text).unwrap_or_default()))
    }

    /// Gives an image some data, which makes it active.
    pub async fn upload(&self, image: &str) {
        let request = Request::put(format!("{}/v2/images/{image}/file", endpoint("glance")));
        let request =
            request.header("content-type", "application/octet-stream").header("x-auth-token", &self.token);
        assert!(send(request.body("disk".to_owned()).unwrap()).await.unwrap().status().is_success());
    }

    /// `None` is a 404. Any other error fails the test.
    pub async fn call(&self, service: &str, method: &str, path: &str, body: Option<Value>) -> Option<Value> {
        Some(self.exchange(service, method, path, body).await?.1)
    }

    pub async fn get(&self, service: &str, path: &str) -> Option<Value> {
        self.call(service, "GET", path, None).await
    }

    /// Posts `{kind: fields}` to `/{kind}s`, and gives what was made.
    pub async fn create(&self, service: &str, kind: &str, fields: Value) -> Value {
        let reply = self.call(service, "POST", &format!("/{kind}s"), Some(json!({kind: fields}))).await;
        reply.unwrap()[kind].take()
    }

    /// The first page of a path such as `/servers/detail` or `/networks?name=public`.
    pub async fn list(&self, service: &str, path: &str) -> Vec<Value> {
        let key = path.split(['/', '?']).nth(1).unwrap().replace('-', "_");
        serde_json::from_value(self.get(service, path).await.unwrap()[key].take()).unwrap()
    }

    /// Such as `id_of("glance", "image", "lab-image")`.
    pub async fn id_of(&self, service: &str, kind: &str, name: &str) -> String {
        let all = self.list(service, &format!("/{kind}s")).await;
        id(all.iter().find(|it| it["name"] == name).unwrap_or_else(|| panic!("no {kind} {name}")))
    }
}

pub fn id(resource: &Value) -> String {
    resource.get("uuid").unwrap_or(&resource["id"]).as_str().unwrap().to_owned()
}

/// A Keystone project and user named after the site. All projects share the network `lab-net`, which is routed
/// to `public`. The site's launchers know it as the clouds `lab` and `lab-private`.
pub struct Project {
    pub id: String,
    pub member: User,
    pub admin: User,
    /// The content of `clouds.yaml`. After a change, call [`Self::install`].
    pub clouds: Value,
    user_id: String,
}

impl Project {
    pub async fn new(site: &mut Site) -> Self {
        let (admin, name, password) = (User::log_in("admin").await, &site.name, lab("OPENSTACK_PASSWORD"));
        let project = id(&admin.create("keystone", "project", json!({"name": name})).await);
        let user_id =
            id(&admin.create("keystone", "user", json!({"name": name, "password": password})).await);
        let role = admin.id_of("keystone", "role", "member").await;
        let grant = format!("/projects/{project}/users/{user_id}/roles/{role}");
        admin.call("keystone", "PUT", &grant, None).await.unwrap();

        let cloud = json!({"region_name": "RegionOne", "auth": {
            "auth_url": endpoint("keystone"), "username": name, "password": password, "project_name": name,
            "user_domain_name": "Default", "project_domain_name": "Default",
        }});
        let mut clouds = json!({"clouds": {"lab": cloud, "lab-private": cloud}});
        clouds["clouds"]["lab-private"]["private"] = json!(true);
        let project = Self { id: project, member: User::log_in(name).await, admin, clouds, user_id };
        site.env.push(("OS_CLIENT_CONFIG_FILE".into(), project.install(site).display().to_string()));
        project
    }

    pub fn install(&self, site: &Site) -> std::path::PathBuf {
        // Not through `Site::write`, whose placeholders can occur in a secret.
        std::fs::write(site.path("clouds.new"), self.clouds.to_string()).unwrap();
        std::fs::rename(site.path("clouds.new"), site.path("clouds.yaml")).unwrap();
        site.path("clouds.yaml")
    }

    /// Adds the cloud `lab-appcred`.
    pub async fn add_application_credential(&mut self, site: &Site) {
        let path = format!("/users/{}/application_credentials", self.user_id);
        let body = json!({"application_credential": {"name": "lab"}});
        let made =
            &self.member.call("keystone", "POST", &path, Some(body)).await.unwrap()["application_credential"];
        self.clouds["clouds"]["lab-appcred"] = json!({"auth_type": "v3applicationcredential", "auth": {
            "auth_url": self.clouds["clouds"]["lab"]["auth"]["auth_url"],
            "application_credential_id": made["id"], "application_credential_secret": made["secret"],
        }});
        self.install(site);
    }

    pub async fn add_key_pair(&self, name: &str) {
        self.member
            .call("nova", "POST", "/os-keypairs", Some(json!({"keypair": {"name": name}})))
            .await
            .unwrap();
    }

    /// Such as `{"instances": 1}` for Nova, `{"port": 0}` for Neutron or `{"volumes": 0}` for Cinder.
    pub async fn set_quota(&self, service: &str, limits: Value) {
        let (path, key) =
            if service == "neutron" { ("quotas", "quota") } else { ("os-quota-sets", "quota_set") };
        self.admin
            .call(service, "PUT", &format!("/{path}/{}", self.id), Some(json!({key: limits})))
            .await
            .unwrap();
    }

    /// The service and path of each server, capsule, floating IP, port and volume. Five calls, so poll sparingly.
    pub async fn leftovers(&self) -> Vec<(&'static str, String)> {
        let mut found = owned(&self.member, &RUNNING).await;
        found.extend(owned(&self.member, &ATTACHED).await);
        found
    }

    pub async fn wait_until_empty(&self) {
        let deadline = std::time::Instant::now() + super::TIMEOUT;
        while let left @ [_, ..] = &self.leftovers().await[..] {
            assert!(std::time::Instant::now() < deadline, "the project still has {left:?}");
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

const RUNNING: [(&str, &str); 2] = [("nova", "/servers"), ("zun", "/capsules")];
const ATTACHED: [(&str, &str); 3] =
    [("neutron", "/floatingips"), ("neutron", "/ports"), ("cinder", "/volumes")];

async fn owned(user: &User, kinds: &[(&'static str, &str)]) -> Vec<(&'static str, String)> {
    let mut found = Vec::new();
    for &(service, path) in kinds {
        // Nova still lists a deleted server for a moment, until it has told Placement. Only the details show that.
        let all = user.list(service, &path.replace("/servers", "/servers/detail")).await;
        let existing = all.iter().filter(|it| it["status"] != "DELETED");
        found.extend(existing.map(|it| (service, format!("{path}/{}", id(it)))));
    }
    found
}

impl Drop for Project {
    /// Servers and capsules would fill the hosts of a lab that is kept up. The turn lasts until they are gone,
    /// so that the next test does not find Nova busy with them.
    fn drop(&mut self) {
        let member = self.member.clone();
        let purge = async move || {
            for few in owned(&member, &RUNNING).await.chunks(5) {
                for (service, path) in few {
                    member.call(service, "DELETE", path, None).await;
                }
                for (service, path) in few {
                    until(&format!("{path} to go"), async || {
                        tokio::time::sleep(Duration::from_millis(200)).await;
                        member.get(service, path).await.is_none()
                    })
                    .await;
                }
            }
        };
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let _ = std::thread::spawn(move || runtime().block_on(purge())).join();
    }
}
