//! What machines and container groups have in common: their resource group, and how each is made and followed.

use std::sync::Arc;

use http::header::{IF_NONE_MATCH, LOCATION};
use http::{HeaderMap, Method, StatusCode};
use serde_json::Value;
use slipway_cloud::mark::{Mark, Tags};
use slipway_cloud::operations::Operations;
use slipway_cloud::rest::{Call, Refusal, Rest, items, malformed};
use slipway_cloud::{CreateError, Creation, Quota};
use slipway_driver::{Amount, Error, ErrorKind, LaunchSpec, Resources, Result};

use super::login::ResourceManager;
use crate::config::Provider;

/// A type of resource, with the version of its API.
#[derive(Clone, Copy)]
pub struct Type {
    pub namespace: &'static str,
    pub name: &'static str,
    pub version: &'static str,
}

const COMPUTE: &str = "Microsoft.Compute";
const NETWORK: &str = "Microsoft.Network";
pub const NETWORK_VERSION: &str = "2020-11-01";

/// Zuul's version. It can tag a machine's interface and addresses, and heeds `If-None-Match`.
pub const MACHINES: Type = Type { namespace: COMPUTE, name: "virtualMachines", version: "2025-11-01" };
pub const DISKS: Type = Type { namespace: COMPUTE, name: "disks", version: "2020-06-30" };
pub const IMAGES: Type = Type { namespace: COMPUTE, name: "images", version: "2020-12-01" };
pub const SKUS: Type = Type { namespace: COMPUTE, name: "skus", version: "2019-04-01" };
pub const INTERFACES: Type = Type { namespace: NETWORK, name: "networkInterfaces", version: NETWORK_VERSION };
pub const ADDRESSES: Type = Type { namespace: NETWORK, name: "publicIPAddresses", version: NETWORK_VERSION };
pub const CONTAINER_GROUPS: Type =
    Type { namespace: "Microsoft.ContainerInstance", name: "containerGroups", version: "2023-05-01" };

pub struct ResourceGroup {
    pub api: Arc<Rest<ResourceManager>>,
    name: String,
    operations: Operations,
}

pub fn tags(resource: &Value) -> Tags {
    slipway_cloud::tags::texts(&resource["tags"]).unwrap_or_default()
}

pub fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

impl ResourceGroup {
    pub fn new(api: Arc<Rest<ResourceManager>>, name: &str) -> Self {
        Self { api, name: name.to_owned(), operations: Operations::default() }
    }

    /// `path` goes on below the type, from a resource's name.
    pub fn call(&self, method: Method, kind: Type, path: &[&str]) -> Call {
        let start = ["resourceGroups", &self.name, "providers", kind.namespace, kind.name];
        Call::new(method, &[&start, path].concat()).query("api-version", kind.version)
    }

    /// The id of one of the group's resources.
    pub async fn id_of(&self, kind: Type, name: &str) -> Result<String> {
        let base = self.api.base().await?;
        Ok(format!(
            "{}/resourceGroups/{}/providers/{}/{}/{name}",
            base.path(),
            self.name,
            kind.namespace,
            kind.name
        ))
    }

    /// Reads a resource by the id that the configuration or another resource gives.
    pub async fn follow(&self, id: &str, version: &str) -> Result<Value> {
        let path = Vec::from_iter(id.split('/').filter(|part| !part.is_empty()));
        self.api.read(&Call::get(&path).relative_to("/").query("api-version", version)).await
    }

    /// All pages of a listing.
    pub async fn pages(&self, first: Call) -> Result<Vec<Value>> {
        let turn = |page: &mut Value| {
            let next = text(&page["nextLink"]).map(|link| first.clone().with_link(&link));
            Some((std::mem::take(page.get_mut("value")?.as_array_mut()?), next))
        };
        self.api.list(first.clone(), turn).await
    }

    /// A listing of the group's resources. The error is [`ErrorKind::Gone`] if there is no such group.
    pub async fn list(&self, kind: Type, adjust: impl FnOnce(Call) -> Call) -> Result<Vec<Value>> {
        self.pages(adjust(self.call(Method::GET, kind, &[]))).await.map_err(|error| {
            let is_missing = Refusal::of(&error).is_some_and(|it| it.code == "ResourceGroupNotFound");
            error.during(format!("listing {}", kind.name)).with_kind(if is_missing {
                ErrorKind::Gone
            } else {
                ErrorKind::Outage
            })
        })
    }

    pub async fn get(
        &self,
        kind: Type,
        name: &str,
        adjust: impl FnOnce(Call) -> Call,
    ) -> Result<Option<Value>> {
        match self.api.find(&adjust(self.call(Method::GET, kind, &[name]))).await {
            Ok(Some(found)) if !found["name"].is_string() => Err(malformed()),
            found => {
                found.map_err(|error| error.during(format!("reading {name}")).with_kind(ErrorKind::Outage))
            }
        }
    }

    /// Makes the launch's resource, unless it has been made. A PUT would overwrite a stranger's, so this looks first.
    /// Returns the reply's headers.
    pub async fn create(
        &self,
        (kind, name): (Type, &str),
        put: Call,
        launch: &LaunchSpec,
        mark: &Mark,
    ) -> Result<HeaderMap, CreateError> {
        if self.exists_for(kind, name, launch, mark).await? {
            return Ok(HeaderMap::new());
        }
        self.operations.remember(name, None);
        match self.api.send(&put.header(IF_NONE_MATCH, "*")).await {
            Ok(reply) => {
                let link = reply.headers.get("azure-asyncoperation").or(reply.headers.get(LOCATION));
                self.operations.remember(name, link.and_then(|link| link.to_str().ok()));
                Ok(reply.headers)
            }
            Err(error) if Refusal::has_status(&error, StatusCode::PRECONDITION_FAILED) => self
                .exists_for(kind, name, launch, mark)
                .await?
                .then(HeaderMap::new)
                .ok_or(CreateError::Uncertain(error)),
            Err(error) => Err(CreateError::of_call(error)),
        }
    }

    async fn exists_for(&self, kind: Type, name: &str, launch: &LaunchSpec, ours: &Mark) -> Result<bool> {
        let Some(found) = self.get(kind, name, |call| call).await? else { return Ok(false) };
        match Mark::in_tags(&tags(&found), &ours.provider) {
            Some(mark) if mark.suits(launch) => Ok(true),
            _ => Err(Error::new(ErrorKind::NameTaken, format!("another resource has the name {name}"))),
        }
    }

    /// How the operation of [`Self::create`] stands.
    pub async fn creation(&self, name: &str) -> Result<Creation> {
        let Some(link) = self.operations.of(name) else { return Ok(Creation::Over) };
        let operation = match self.api.send(&Call::get(&[]).with_link(&link)).await {
            Err(error) if Refusal::has_status(&error, StatusCode::NOT_FOUND) => return Ok(Creation::Over),
            reply => reply?.body,
        };
        Ok(match operation["status"].as_str() {
            Some("Failed" | "Canceled") => {
                self.api.failure_in(&operation).map_or(Creation::Over, Creation::Failed)
            }
            // A `Location` answers with nothing until the work is done, and then with the resource.
            Some("Succeeded") => Creation::Over,
            None if !operation.is_null() => Creation::Over,
            _ => Creation::UnderWay,
        })
    }

    /// Asks for a deletion. Azure answers 204 for what is absent.
    pub async fn delete(&self, kind: Type, name: &str) -> Result<()> {
        let call = self.call(Method::DELETE, kind, &[name]);
        // The throttling of groups can last an hour, and concerns no other call.
        let call = if kind.name == CONTAINER_GROUPS.name { call.without_retry() } else { call };
        match self.api.send(&call).await {
            Err(error) if !Refusal::has_status(&error, StatusCode::NOT_FOUND) => Err(error),
            _ => Ok(()),
        }
    }

    /// The id of the provider's subnet, if it has one.
    pub async fn subnet_id(&self, provider: &Provider) -> Result<Option<String>> {
        let base = self.api.base().await?;
        Ok(provider.subnet.as_ref().map(|subnet| subnet.id(base.path(), &provider.resource_group)))
    }

    /// The provider's subnet. `None` if it has none, or may join one that it may not read.
    pub async fn subnet(&self, provider: &Provider) -> Result<Option<Value>> {
        let Some(id) = self.subnet_id(provider).await? else { return Ok(None) };
        match self.follow(&id, NETWORK_VERSION).await {
            Err(error) if Refusal::has_status(&error, StatusCode::FORBIDDEN) => Ok(None),
            Err(error) => {
                let is_wrong = Refusal::of(&error).is_some_and(|it| matches!(it.status.as_u16(), 400 | 404));
                Err(error.during("looking up the subnet").with_kind(if is_wrong {
                    ErrorKind::Never
                } else {
                    ErrorKind::Outage
                }))
            }
            Ok(subnet) => Ok(Some(subnet)),
        }
    }

    /// The subscription's limits and use in the region, for the namespace of `kind`. `rename` gives the names of those
    /// that matter. An identity that may not read them launches without.
    pub async fn quota(
        &self,
        kind: Type,
        region: &str,
        rename: impl Fn(&str) -> Option<String>,
    ) -> Result<Quota> {
        let call = Call::get(&["providers", kind.namespace, "locations", region, "usages"])
            .query("api-version", kind.version);
        let usages = match self.pages(call).await {
            Err(error) if Refusal::has_status(&error, StatusCode::FORBIDDEN) => return Ok(Quota::default()),
            usages => usages
                .map_err(|error| error.during("reading the region's quota").with_kind(ErrorKind::Outage))?,
        };
        let column = |key: &str| {
            let amount = |it: &Value| {
                Some((rename(it["name"]["value"].as_str()?)?, Amount::from_f64(it[key].as_f64()?)))
            };
            let rows = Vec::from_iter(usages.iter().filter_map(amount));
            Resources::from_iter(rows.iter().map(|(name, amount)| (&**name, *amount)))
        };
        Ok(Quota { limits: column("limit"), stated_use: Some(column("currentValue")), ..Quota::default() })
    }
}

/// The services to which a subnet is delegated.
pub fn delegations(subnet: &Value) -> impl Iterator<Item = &str> {
    items(&subnet["properties"]["delegations"]).filter_map(|it| it["properties"]["serviceName"].as_str())
}
