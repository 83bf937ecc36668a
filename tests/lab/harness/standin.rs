//! A site's own subscription or project at the stand-ins for Azure and Compute Engine.

use http::{Method, Request};
use serde_json::{Value, json};

use super::cloud::send;
use super::{Site, lab};

pub const AZURE_SECRET: &str = "lab-secret";

pub struct CloudAccount {
    /// Where the account is steered.
    url: String,
}

impl CloudAccount {
    /// Gives the site `azure.json`, for the subscription of this name.
    pub fn at_azure(site: &mut Site, name: &str) -> Self {
        Self::write_azure_login(site, name, json!({}));
        site.env.push(("REQUESTS_CA_BUNDLE".to_owned(), lab("LAB_AZURE_CA")));
        Self { url: format!("{}/lab/{name}", lab("LAB_AZURE_URL").replace("https:", "http:")) }
    }

    pub fn write_azure_login(site: &Site, name: &str, changes: Value) {
        let url = lab("LAB_AZURE_URL");
        let login = json!({
            "clientId": "lab", "clientSecret": AZURE_SECRET, "subscriptionId": name, "tenantId": name,
            "activeDirectoryEndpointUrl": url, "resourceManagerEndpointUrl": url,
        });
        site.write("azure.json", &super::merged(login, &changes).to_string());
    }

    pub fn at_gce(name: &str) -> Self {
        Self { url: format!("{}/lab/{name}", lab("LAB_GCE_URL")) }
    }

    async fn steer(&self, method: Method, part: &str, body: Value) -> Value {
        let request = Request::builder().method(method).uri(format!("{}{part}", self.url));
        let request = request.header("content-type", "application/json").body(body.to_string());
        let state: Value = serde_json::from_str(send(request.unwrap()).await.unwrap().body()).unwrap();
        assert_eq!(state["violations"], json!([]), "a call or a reply does not fit the vendor's schema");
        state
    }

    pub async fn set(&self, settings: Value) {
        self.steer(Method::POST, "/settings", settings).await;
    }

    pub async fn inject(&self, faults: Value) {
        self.steer(Method::POST, "/faults", faults).await;
    }

    /// The ids of all that costs money.
    pub async fn resources(&self) -> Vec<String> {
        let state = self.steer(Method::GET, "", Value::Null).await;
        state["resources"].as_object().unwrap().keys().cloned().collect()
    }

    /// Whether there is an instance, a machine or a group of this name.
    pub async fn has(&self, name: &str) -> bool {
        self.resources().await.iter().any(|id| id.ends_with(&format!("/{name}")))
    }

    /// The calls with this method, each with its `path`, `body` and `status`.
    pub async fn calls(&self, method: &str) -> Vec<Value> {
        let state = self.steer(Method::GET, "", Value::Null).await;
        state["calls"].as_array().unwrap().iter().filter(|it| it["method"] == method).cloned().collect()
    }
}
