//! The `kubernetes` driver.

mod calls;
mod credentials;
mod deletion;
mod environments;
mod failing;
mod launching;
mod logins;
mod moving;
mod objects;
mod outages;
mod permissions;
mod pull_secrets;
mod roles;
mod spares;
mod strangers;
mod stuck;
mod trust;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::future::join_all;
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use crate::harness::proxy::{self, Proxy};
use crate::harness::{Cluster, Site, eventually, lab, until};

/// A provider with one attempt unless `keys` say otherwise. No scheduler places the pod of `pending`.
fn config(keys: &str) -> String {
    format!(
        "
        labels: [{{name: bare}}, {{name: plain}}, {{name: pending}}]
        providers:
          - name: SITE
            driver: kubernetes
            <<: [{{{keys}}}, {{launch-retries: 1}}]
            pools:
              - name: SITE
                labels:
                  - {{name: bare, type: namespace}}
                  - {{name: plain, type: pod, image: IMAGE}}
                  - {{name: pending, type: pod, image: IMAGE, scheduler-name: nobody}}
        "
    )
}

/// A provider whose only label is `custom`.
fn config_with_label(keys: &str) -> String {
    config_with_labels("", &[("custom", keys.to_owned())])
}

/// A provider with these keys, and labels by their names and keys.
fn config_with_labels(keys: &str, labels: &[(&str, String)]) -> String {
    let names: String = labels.iter().map(|(name, _)| format!("{{name: {name}}},")).collect();
    let labels: String = labels.iter().map(|(name, keys)| format!("{{name: {name}, {keys}}},")).collect();
    format!(
        "labels: [{names}]\n\
         providers: [{{name: SITE, driver: kubernetes, pools: [{{name: SITE, labels: [{labels}]}}], {keys}}}]"
    )
}

/// A provider of `driver` whose only label, `custom`, is a pod. The pool's namespace is made if it needs one.
async fn pod_config(site: &Site, driver: &str, keys: &str) -> String {
    let mut label = "image: IMAGE".to_owned();
    if driver != "openshiftpods" {
        label += ", type: pod";
    } else if get(site, &namespace_path(&site.name)).await.is_none() {
        create(site, "/api/v1/namespaces", json!({"metadata": {"name": site.name}})).await;
    }
    config_with_labels(keys, &[("custom", label)]).replace("driver: kubernetes", &format!("driver: {driver}"))
}

/// The path of the pod in a node's record.
fn pod_of_node(node: &Value) -> String {
    let text = |key: &str| node["connection_port"][key].as_str().unwrap();
    pod_path(text("namespace"), text("pod"))
}

/// The namespace of the site's first node.
fn first_namespace(site: &Site) -> String {
    format!("{}-0000000000", site.name)
}

pub fn namespace_path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}")
}

pub fn pod_path(namespace: &str, pod: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods/{pod}")
}

/// A call by the cluster's admin. `None` is a 404.
pub async fn call(site: &Site, method: &str, path: &str, body: Option<Value>) -> Option<Value> {
    let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let request = http::Request::builder().method(method).uri(path).header("content-type", kind);
    let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
    match site.cluster.client.request(request.unwrap()).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => None,
        answer => Some(answer.unwrap()),
    }
}

pub async fn get(site: &Site, path: &str) -> Option<Value> {
    call(site, "GET", path, None).await
}

pub async fn create(site: &Site, path: &str, object: Value) -> Value {
    call(site, "POST", path, Some(object)).await.unwrap()
}

pub async fn wait_for_object(site: &Site, path: &str) -> Value {
    eventually(path, async || get(site, path).await).await
}

/// Does for the pod of a `pending` label what a scheduler would.
async fn schedule(site: &Site, namespace: &str) {
    let path = pod_path(namespace, "pending");
    wait_for_object(site, &path).await;
    create(
        site,
        &format!("{path}/binding"),
        json!({"metadata": {"name": "pending"}, "target": {"name": "lab"}}),
    )
    .await;
}

async fn set_status(site: &Site, pod_path: &str, status: Value) {
    wait_for_object(site, pod_path).await;
    call(site, "PATCH", &format!("{pod_path}/status"), Some(json!({"status": status}))).await.unwrap();
}

fn evicted() -> Value {
    json!({"phase": "Failed", "reason": "Evicted", "message": "low on memory"})
}

pub async fn impose_quota(site: &Site, namespace: &str, hard: Value) {
    let quotas = format!("{}/resourcequotas", namespace_path(namespace));
    create(site, &quotas, json!({"metadata": {"name": "small"}, "spec": {"hard": hard}})).await;
    let counted = async || get(site, &format!("{quotas}/small")).await.unwrap()["status"]["used"].is_object();
    until("the quota to be counted", counted).await;
}

/// What goes into a kubeconfig.
#[derive(Clone)]
pub struct Access {
    pub server: String,
    /// Base64 of the PEM. Without it, the server's certificate is not checked.
    pub ca: Option<String>,
    pub token: String,
}

impl Access {
    pub fn admin() -> Self {
        let file = json!(Kubeconfig::read_from(lab("KUBECONFIG")).unwrap());
        let text = |pointer| file.pointer(pointer).unwrap().as_str().unwrap().to_owned();
        Self {
            server: text("/clusters/0/cluster/server"),
            ca: Some(text("/clusters/0/cluster/certificate-authority-data")),
            token: text("/users/0/user/token"),
        }
    }

    /// As Zuul's executor reads it from a node's record.
    pub fn of_job(node: &Value) -> Self {
        let text = |key: &str| node["connection_port"][key].as_str().map(str::to_owned);
        Self { server: text("host").unwrap(), ca: text("ca_crt"), token: text("token").unwrap() }
    }

    fn port(&self) -> u16 {
        self.server.rsplit(':').next().unwrap().parse().unwrap()
    }

    fn ca_pem(&self) -> String {
        String::from_utf8(BASE64_STANDARD.decode(self.ca.as_ref().unwrap()).unwrap()).unwrap()
    }

    fn kubeconfig(&self) -> Value {
        let cluster = json!({
            "server": self.server, "certificate-authority-data": self.ca,
            "insecure-skip-tls-verify": self.ca.is_none(),
        });
        json!({
            "current-context": "own",
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
            "clusters": [{"name": "own", "cluster": cluster}],
            "users": [{"name": "own", "user": {"token": self.token}}],
        })
    }

    pub fn client(&self) -> kube::Client {
        serde_json::from_value::<Kubeconfig>(self.kubeconfig()).unwrap().try_into().unwrap()
    }

    /// Makes it the launcher's.
    pub fn install(&self, site: &mut Site) {
        install_kubeconfig(site, &self.kubeconfig().to_string());
    }

    pub async fn install_behind_proxy(&self, site: &mut Site) -> Proxy {
        let proxy = Cluster::proxy().await;
        Self { server: proxy.url.clone(), ..self.clone() }.install(site);
        proxy
    }
}

pub fn install_kubeconfig(site: &mut Site, text: &str) {
    // Not through `Site::write`, whose placeholders can occur in base64.
    std::fs::write(site.path("kubeconfig.new"), text).unwrap();
    std::fs::rename(site.path("kubeconfig.new"), site.path("kubeconfig")).unwrap();
    site.env.push(("KUBECONFIG".into(), site.path("kubeconfig").display().to_string()));
}

pub async fn site_with_proxy() -> (Site, Proxy) {
    let mut site = Site::new().await;
    let access = Access { token: site.account.token.clone(), ..Access::admin() };
    let proxy = access.install_behind_proxy(&mut site).await;
    (site, proxy)
}
