//! Questions that change nothing: would this be allowed, and would this be accepted?

use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::api::PostParams;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Cluster, Collection, Fault};
use crate::object::Manifest;

impl Cluster {
    /// Whether we have a verb on a resource of an API group. An empty namespace means all.
    pub async fn may(&self, namespace: &str, right: (&str, &str, &str)) -> Result<bool, Fault> {
        let (verb, group, resource) = right;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let action = json!({
            "namespace": namespace, "verb": verb, "group": group, "resource": resource, "subresource": subresource,
        });
        let fields = json!({"spec": {"resourceAttributes": action}});
        let review = Manifest::new(Collection::all::<SelfSubjectAccessReview>(), "", fields);
        Ok(self.create(&review).await?.data["status"]["allowed"] == true)
    }

    /// Takes a create through validation and admission, and stores nothing. `strict` refuses unknown fields.
    pub(crate) async fn dry_run(&self, manifest: &Manifest, strict: bool) -> Result<(), Fault> {
        let params = PostParams { dry_run: true, field_manager: None };
        let mut request =
            manifest.collection.request().create(&params, manifest.body.to_string().into_bytes())?;
        if strict {
            let uri = format!("{}&fieldValidation=Strict", request.uri()).parse::<http::Uri>();
            *request.uri_mut() = uri.map_err(|error| Fault::Unsendable(error.to_string()))?;
        }
        match self.fetch::<IgnoredAny>(request).await {
            // The name is the last thing that the server looks at.
            Err(fault) if fault.is_already_exists() => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}
