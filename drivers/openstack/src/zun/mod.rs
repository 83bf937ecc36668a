//! Zun's capsules, which are pods without Kubernetes, as a [`Cloud`].

mod capsule;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use slipway_cloud::addresses::Address;
use slipway_cloud::listing::{Listing, Source};
use slipway_cloud::mark::Mark;
use slipway_cloud::{Catalog, Cloud, CreateError, Page};
use slipway_driver::{Error, ErrorKind, LaunchSpec, NodeInfo, Progress, ProviderName, Result};

pub use self::capsule::Capsule;
use crate::attachments::Attachments;
use crate::config::{CapsuleLabel, Kind, Pool, Provider};
use crate::networks::Networks;
use crate::replies::{found, list, parse};
use crate::security_groups;
use crate::session::{Call, Service, Session, classify};

pub struct Zun {
    provider: Arc<Provider>,
    session: Arc<Session>,
    networks: Listing<Neutron>,
    attachments: Arc<Attachments>,
}

struct Neutron(Arc<Session>);

impl Source for Neutron {
    type Contents = Networks;

    async fn list(&self, _: Option<&Networks>) -> Result<Networks> {
        Networks::fetch(&self.0).await
    }
}

impl Zun {
    pub fn new(provider: Arc<Provider>, session: Arc<Session>, attachments: Arc<Attachments>) -> Self {
        Self { networks: Listing::new(Neutron(session.clone())), provider, session, attachments }
    }

    fn label_of(&self, launch: &LaunchSpec) -> Result<(&Pool, &CapsuleLabel)> {
        let (pool, label) = self.provider.label_of(launch)?;
        match &label.kind {
            Kind::Capsule(label) => Ok((pool, label)),
            _ => Err(Error::new(ErrorKind::Never, format!("{} is no label of capsules", launch.label))),
        }
    }
}

#[async_trait]
impl Cloud for Zun {
    type Instance = Capsule;
    const SERVICE: &'static str = "Zun";
    const NOUN: &'static str = "capsule";

    fn provider(&self) -> &ProviderName {
        &self.provider.name
    }

    /// A capsule's spec names nothing that could be looked up.
    async fn catalog(&self) -> Result<Catalog> {
        Ok(Catalog::default())
    }

    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        self.provider.initial_info(launch)
    }

    fn boot_timeout(&self, launch: &LaunchSpec) -> Option<Duration> {
        self.provider.boot_timeout_of(launch)
    }

    async fn create(&self, launch: &LaunchSpec, mark: &Mark) -> Result<String, CreateError> {
        let (pool, label) = self.label_of(launch)?;
        let volumes = label.new_volumes.iter().map(|(_, size)| self.attachments.create_volume(*size, mark));
        let body = body(&self.provider.name, launch, pool, label, &try_join_all(volumes).await?);
        match self.session.send(Call::post(Service::Container, &["capsules"], body).for_capsules()).await {
            Ok(reply) => parse("new capsule's uuid", &reply["uuid"]).map_err(CreateError::Uncertain),
            // The spec breaks one of the operator's bounds, such as that on a container's memory.
            Err(fault) if fault.code() == Some(400) && fault.kind() == ErrorKind::TryAgain => {
                Err(Error::from(fault).with_kind(ErrorKind::Never).into())
            }
            Err(fault) if matches!(fault.code(), Some(400..500)) => Err(CreateError::Refused(fault.into())),
            Err(fault) => Err(CreateError::Uncertain(fault.into())),
        }
    }

    /// Zun has no filter, so each listing is whole.
    async fn instances(&self, _: Option<Timestamp>) -> Result<Page<Capsule>> {
        let call = Call::get(Service::Container, &["capsules"]).for_capsules();
        Ok(Page { instances: list(&self.session, call, "capsules").await?, time: None })
    }

    async fn get(&self, id: &str) -> Result<Option<Capsule>> {
        let reply =
            found(self.session.send(Call::get(Service::Container, &["capsules", id]).for_capsules()).await);
        let reply = reply.map_err(|fault| fault.during("looking for the capsule"))?;
        reply.map(|reply| parse("capsule", &reply)).transpose()
    }

    /// Puts the capsule in the pool's security groups, and then gives it a floating IP if it needs one.
    async fn connect(&self, capsule: &Capsule, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        let (id, (pool, _)) = (&capsule.uuid, self.label_of(launch)?);
        let (networks, groups) = tokio::try_join!(
            self.networks.next(),
            security_groups::ids(&self.session, &pool.security_groups)
        )?;
        // Zun takes no groups for a capsule, and starts it in the project's default one.
        if !groups.is_empty() {
            self.attachments.secure_ports(id, &groups).await?;
        }
        let mark = Mark::new(&self.provider.name, launch);
        self.attachments.mark_ports(id, &mark).await;
        let mut addresses = capsule.addresses(&networks);
        if pool.auto_floating_ip && networks.routing.needs_floating_ip(&addresses, &[]) {
            progress.waiting(format!("capsule {id} has no active floating IP yet"));
            let floating = self.attachments.floating_ip(id, &mark, &networks).await?;
            // Zun tells no MAC addresses, and with its one port there is nothing to match.
            addresses.extend(floating.map(|address| Address { mac: None, ..address }));
        }
        networks.routing.choose(&addresses, &[]).record(self.initial_info(launch))
    }

    async fn destroy(&self, capsule: &Capsule) -> Result<()> {
        let call = Call::delete(Service::Container, &["capsules", &capsule.uuid]).for_capsules();
        Ok(found(self.session.send(call).await).map(drop)?)
    }

    fn classify(&self, error: Error) -> Error {
        classify(error)
    }
}

/// The body of the call that creates a capsule. `volumes` are the ids of the label's new volumes.
pub fn body(
    provider: &str,
    launch: &LaunchSpec,
    pool: &Pool,
    label: &CapsuleLabel,
    volumes: &[String],
) -> Value {
    let mut template = label.template(provider, launch, volumes);
    // A zone that the pool does not name is one of Nova's, and Zun has its own.
    if let Some(zone) = launch.zone.as_deref().filter(|_| !pool.zones.is_empty()) {
        template["availabilityZone"] = zone.into();
    }
    json!({"template": template})
}
