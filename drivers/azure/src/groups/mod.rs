//! The container groups of one resource group.

mod group;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use http::{HeaderMap, Method, StatusCode};
use jiff::Timestamp;
use serde_json::Value;
use slipway_cloud::mark::Mark;
use slipway_cloud::rest::{Call, Refusal, malformed};
use slipway_cloud::{Catalog, Cloud, CreateError, Creation, Instance, Page, Quota, State};
use slipway_driver::{
    Diagnosis, Error, ErrorKind, ErrorScope, LaunchSpec, NodeInfo, Progress, ProviderName, ReadyNode,
    Resources, Result, lock,
};
use tokio::time::Instant;

use self::group::Group;
use crate::api::{CONTAINER_GROUPS, ResourceGroup, delegations};
use crate::config::{GROUP_CORES, GROUP_COUNT, Provider};
use crate::requests::{self, Resolved};

const SERVICE_NAME: &str = "Microsoft.ContainerInstance/containerGroups";
const PROVIDERS_VERSION: &str = "2021-04-01";
/// The start of the headers that count down the creates of an hour and of five minutes.
const CREATES_LEFT: &str = "x-ms-ratelimit-remaining-subscription-resource-requests-";
/// Azure does not say when the next create will be allowed.
const AFTER_LAST_CREATE: Duration = Duration::from_secs(60);
const MAX_PAUSE: Duration = Duration::from_secs(3600);
const LOG_LINES: u32 = 10;
/// The characters that the log and the events each get of a reason.
const LOG_LENGTH: usize = 400;

pub struct Groups {
    provider: Arc<Provider>,
    resource_group: ResourceGroup,
    /// Set while the subscription has used up its creates.
    paused_until: Mutex<Option<Instant>>,
}

impl Groups {
    pub fn new(provider: Arc<Provider>, resource_group: ResourceGroup) -> Self {
        Self { provider, resource_group, paused_until: Mutex::default() }
    }

    fn pause(&self, length: Duration) {
        *lock(&self.paused_until) = Some(Instant::now() + length.min(MAX_PAUSE));
    }

    /// The end of a container's log, as the rest of a reason.
    async fn log_of(&self, id: &str, container: &str) -> Option<String> {
        let call =
            self.resource_group.call(Method::GET, CONTAINER_GROUPS, &[id, "containers", container, "logs"]);
        let log = self.resource_group.api.read(&call.query("tail", LOG_LINES)).await.ok()?;
        let text = self.resource_group.api.without_secrets(log["content"].as_str()?);
        let (start, _) = text.trim_end().char_indices().rev().take(LOG_LENGTH).last()?;
        Some(format!("; its log ends: {}", &text[start..]))
    }
}

fn out_of_creates() -> CreateError {
    let why = "the subscription has made as many container groups as Azure allows for now";
    Error::new(ErrorKind::NoRoom, why).with_scope(ErrorScope::Label).into()
}

fn has_creates_left(headers: &HeaderMap) -> bool {
    !headers.iter().any(|(name, left)| name.as_str().starts_with(CREATES_LEFT) && left == "0")
}

#[async_trait]
impl Cloud for Groups {
    type Instance = Group;
    const SERVICE: &'static str = "Azure";
    const NOUN: &'static str = "container group";
    const IDS_ARE_NAMES: bool = true;

    fn provider(&self) -> &ProviderName {
        &self.provider.name
    }

    fn may_be_reclaimed(&self, _: &ReadyNode) -> bool {
        true
    }

    async fn catalog(&self) -> Result<Catalog> {
        let subnet = match self.resource_group.subnet(&self.provider).await {
            Err(error) if error.kind != ErrorKind::Never => return Err(error),
            subnet => subnet,
        };
        let costs = self
            .provider
            .group_labels()
            .map(|(key, label)| (key, subnet.clone().map(|_| label.cost.clone())));
        Ok(Catalog { costs: costs.collect(), ..Catalog::default() })
    }

    async fn quota(&self) -> Result<Quota> {
        let rename = |name: &str| [GROUP_COUNT, GROUP_CORES].contains(&name).then(|| name.to_owned());
        self.resource_group.quota(CONTAINER_GROUPS, &self.provider.region(), rename).await
    }

    fn cost(&self, group: &Group) -> Resources {
        group.cost.clone()
    }

    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        self.provider.initial_info(launch)
    }

    fn boot_timeout(&self, launch: &LaunchSpec) -> Option<Duration> {
        self.provider.boot_timeout(launch)
    }

    async fn create(&self, launch: &LaunchSpec, mark: &Mark) -> Result<String, CreateError> {
        if lock(&self.paused_until).is_some_and(|until| Instant::now() < until) {
            return Err(out_of_creates());
        }
        let subnet = self.resource_group.subnet_id(&self.provider).await?;
        let body = requests::body(
            &self.provider,
            launch,
            &Resolved { subnet, image: Value::Null, hides_secrets: false },
        )?;
        let name = requests::name(launch);
        // This throttling can last an hour, and concerns no other call.
        let put =
            self.resource_group.call(Method::PUT, CONTAINER_GROUPS, &[&name]).body(body).without_retry();
        match self.resource_group.create((CONTAINER_GROUPS, &name), put, launch, mark).await {
            Ok(headers) if has_creates_left(&headers) => {}
            Ok(_) => self.pause(AFTER_LAST_CREATE),
            Err(CreateError::Refused(error))
                if Refusal::has_status(&error, StatusCode::TOO_MANY_REQUESTS) =>
            {
                self.pause(Refusal::of(&error).and_then(|it| it.retry_after).unwrap_or(AFTER_LAST_CREATE));
                return Err(out_of_creates());
            }
            Err(error) => return Err(error),
        }
        Ok(name)
    }

    async fn creation(&self, id: &str) -> Result<Creation> {
        self.resource_group.creation(id).await
    }

    async fn instances(&self, _: Option<Timestamp>) -> Result<Page<Group>> {
        let all = self.resource_group.list(CONTAINER_GROUPS, |call| call).await?;
        Ok(Page { instances: all.iter().filter_map(|it| Group::read(it, true)).collect(), time: None })
    }

    async fn get(&self, id: &str) -> Result<Option<Group>> {
        let Some(body) = self.resource_group.get(CONTAINER_GROUPS, id, |call| call).await? else {
            return Ok(None);
        };
        let mut group = Group::read(&body, false).ok_or_else(malformed)?;
        if let State::Failed(Some(reason)) = &mut group.state {
            *reason = self.resource_group.api.quote(reason).chars().take(LOG_LENGTH).collect();
            if let Some(container) = &group.failed_container {
                reason.push_str(&self.log_of(id, container).await.unwrap_or_default());
            }
        }
        Ok(Some(group))
    }

    async fn connect(&self, group: &Group, launch: &LaunchSpec, _: &Progress) -> Result<NodeInfo> {
        let address = |is_public| group.address.clone().filter(|_| group.is_public == is_public);
        Ok(NodeInfo {
            interface_ip: group.address.clone(),
            public_ipv4: address(true),
            private_ipv4: address(false),
            ..self.initial_info(launch)
        })
    }

    async fn destroy(&self, group: &Group) -> Result<()> {
        if group.state().is_leaving() {
            Ok(())
        } else {
            self.resource_group.delete(CONTAINER_GROUPS, group.id()).await
        }
    }

    /// Slipway registers nothing and changes no network, so it gives the commands.
    async fn diagnose(&self) -> Vec<Diagnosis> {
        let namespace = CONTAINER_GROUPS.namespace;
        let found = self
            .resource_group
            .api
            .read(&Call::get(&["providers", namespace]).query("api-version", PROVIDERS_VERSION))
            .await;
        let registration = found.ok().map(|it| match it["registrationState"].as_str().unwrap_or_default() {
            "Registered" => Diagnosis::ok(namespace, "the subscription has registered it"),
            state => {
                let fix = format!("az provider register --namespace {namespace}");
                Diagnosis::fault(namespace, format!("the subscription has it as {state}"), fix)
            }
        });
        let delegation = self.resource_group.subnet(&self.provider).await.ok().flatten().map(|subnet| {
            if delegations(&subnet).any(|service| service.eq_ignore_ascii_case(SERVICE_NAME)) {
                return Diagnosis::ok("subnet", "it is delegated to container groups");
            }
            let id = subnet["id"].as_str().unwrap_or_default().replace('\'', r"'\''");
            let fix = format!("az network vnet subnet update --ids '{id}' --delegations {SERVICE_NAME}");
            Diagnosis::fault("subnet", "it is not delegated to container groups", fix)
        });
        registration.into_iter().chain(delegation).collect()
    }
}
