use async_trait::async_trait;
use http::{Request, Response};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use kube::client::Body;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::lab;
use super::proxy::{Proxy, Upstream};

/// The lab's Kubernetes, as its admin. Namespaces whose name starts with the site's go with the test.
pub struct Cluster {
    pub client: Client,
    site: String,
}

impl Cluster {
    pub async fn connect(site: &str) -> Self {
        Self { client: Client::try_default().await.unwrap(), site: site.to_owned() }
    }

    pub async fn proxy() -> Proxy {
        let mut anonymous = kube::Config::infer().await.unwrap();
        (anonymous.auth_info, anonymous.default_retry) = (Default::default(), false);
        Proxy::start(Client::try_from(anonymous).unwrap()).await
    }

    /// The site's namespaces that are not terminating.
    pub async fn namespaces(&self) -> Vec<String> {
        let all = Api::<Namespace>::all(self.client.clone()).list(&ListParams::default()).await.unwrap();
        let live = all.items.into_iter().filter(|namespace| namespace.metadata.deletion_timestamp.is_none());
        live.map(|namespace| namespace.name_any()).filter(|name| name.starts_with(&self.site)).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let script = r#""$0" get namespaces -o name | grep -e "/$1" -e "/account-$1" | xargs -r "$0" delete --wait=false"#;
        let _ = std::process::Command::new("sh").args(["-c", script, &lab("KUBECTL"), &self.site]).output();
    }
}

#[async_trait]
impl Upstream for Client {
    async fn forward(&self, request: Request<String>, _: &str) -> anyhow::Result<Response<Body>> {
        Ok(self.send(request.map(|body| body.into_bytes().into())).await?)
    }

    fn refusal(&self, code: u16, message: &str) -> Value {
        json!({"kind": "Status", "code": code, "message": message})
    }
}
