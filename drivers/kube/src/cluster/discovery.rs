//! Which APIs the server has. Anyone who is logged in may ask.

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use kube::api::{ApiResource, GetParams};
use kube::core::{GroupVersionKind, Request};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Cluster, Collection, Fault, unless_missing};

impl Cluster {
    /// Whether the server has the collection's API group at all.
    pub async fn serves(&self, collection: &Collection) -> Result<bool, Fault> {
        let ApiResource { group, version, .. } = &collection.kind;
        Ok(self.resources::<IgnoredAny>(group, version).await?.is_some())
    }

    /// Where the server keeps a kind, and whether it is namespaced.
    pub async fn discover(
        &self,
        api_version: &str,
        kind: &str,
    ) -> Result<Option<(ApiResource, bool)>, Fault> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let served = self.resources::<APIResourceList>(group, version).await?.unwrap_or_default();
        // Subresources, such as `pods/status`, have their parent's kind.
        let found = served.resources.into_iter().find(|it| it.kind == kind && !it.name.contains('/'));
        let kind = GroupVersionKind::gvk(group, version, kind);
        Ok(found.map(|found| (ApiResource::from_gvk_with_plural(&kind, &found.name), found.namespaced)))
    }

    async fn resources<T: DeserializeOwned>(&self, group: &str, version: &str) -> Result<Option<T>, Fault> {
        let root = if group.is_empty() { "/api".to_owned() } else { format!("/apis/{group}") };
        match self.fetch(Request::new(root).get(version, &GetParams::default())?).await {
            // The API server answers for an unknown group with the same bare page as a proxy, so its index decides.
            Err(page @ Fault::ErrorPage { code: StatusCode::NOT_FOUND, .. }) if !group.is_empty() => {
                let index: APIGroupList =
                    self.fetch(Request::new("").get("apis", &GetParams::default())?).await?;
                let mut versions =
                    index.groups.iter().filter(|it| it.name == group).flat_map(|it| &it.versions);
                let is_listed = versions.any(|it| it.version == version);
                if is_listed || index.groups.is_empty() { Err(page) } else { Ok(None) }
            }
            outcome => unless_missing(outcome),
        }
    }
}
