//! Nova's servers, as a [`Cloud`].

mod catalog;
mod preview;
mod quota;
mod removal;
mod request;
mod server;
#[cfg(test)]
mod tests;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::json;
use slipway_cloud::listing::Listing;
use slipway_cloud::mark::Mark;
use slipway_cloud::{Catalog, Cloud, CreateError, Page, Quota};
use slipway_driver::{Error, ErrorKind, LaunchSpec, NodeInfo, Progress, ProviderName, Resources, Result};

use self::catalog::{Lookups, Recipe};
pub use self::preview::preview;
pub use self::server::Server;
pub use self::usage::Diagnostics;
use crate::attachments::{Attachments, Booking};
use crate::config::{Kind, Pool, Provider, ServerLabel};
use crate::names::printable;
use crate::replies::{found, parse, parse_each};
use crate::session::{Call, Fault, Service, Session, classify};

/// From this microversion a server tells the size of its flavor, even of a deleted or a private one.
const WITH_FLAVORS: (u8, u8) = (2, 47);
const CONSOLE_LINES: u32 = 2000;

pub struct Nova {
    provider: Arc<Provider>,
    session: Arc<Session>,
    lookups: Listing<Lookups>,
    attachments: Arc<Attachments>,
}

impl Nova {
    pub fn new(provider: Arc<Provider>, session: Arc<Session>, attachments: Arc<Attachments>) -> Self {
        Self {
            lookups: Listing::new(Lookups::new(provider.clone(), session.clone())),
            provider,
            session,
            attachments,
        }
    }

    fn label_of(&self, launch: &LaunchSpec) -> Result<(&Pool, &ServerLabel)> {
        let (pool, label) = self.provider.label_of(launch)?;
        let Kind::Server(label) = &label.kind else { return Err(no_server_label(launch)) };
        Ok((pool, label))
    }

    async fn recipe(&self, launch: &LaunchSpec) -> Result<Recipe> {
        let key = (launch.pool.clone(), launch.label.clone());
        match self.lookups.source().recipe(&key) {
            Some(recipe) => recipe,
            None => self
                .lookups
                .next()
                .await?
                .recipes
                .get(&key)
                .cloned()
                .ok_or_else(|| no_server_label(launch))?,
        }
    }

    /// Books a floating IP for the launch, if its server will need one.
    pub async fn book_floating_ip(&self, launch: &LaunchSpec) -> Result<Option<Booking<'_>>> {
        if launch.adopted || !self.label_of(launch)?.0.auto_floating_ip {
            return Ok(None);
        }
        let recipe = self.recipe(launch).await?;
        let networks = recipe.networks.without_public_addresses(&recipe.interfaces);
        self.attachments.book_floating_ip(launch, &networks).await
    }

    /// The newest microversion that Nova has, up to `wanted`.
    async fn version_up_to(&self, wanted: (u8, u8)) -> Result<Option<(u8, u8)>, Fault> {
        Ok(self.session.max_microversion(Service::Compute).await?.map(|newest| newest.min(wanted)))
    }

    /// A call for servers, in the microversion that tells all that we read of them.
    async fn detailed(&self, path: &[&str]) -> Result<Call, Fault> {
        Ok(in_version(Call::get(Service::Compute, path), self.version_up_to(WITH_FLAVORS).await?))
    }
}

fn in_version(call: Call, version: Option<(u8, u8)>) -> Call {
    version.into_iter().fold(call, |call, (major, minor)| call.microversion(major, minor))
}

fn no_server_label(launch: &LaunchSpec) -> Error {
    Error::new(ErrorKind::Never, format!("{} is no label of servers", launch.label))
}

#[async_trait]
impl Cloud for Nova {
    type Instance = Server;
    const SERVICE: &'static str = "Nova";
    const NOUN: &'static str = "server";

    fn provider(&self) -> &ProviderName {
        &self.provider.name
    }

    async fn catalog(&self) -> Result<Catalog> {
        let found = self.lookups.next().await?;
        let costs = found.recipes.iter().map(|(key, recipe)| (key.clone(), recipe.clone().map(|it| it.cost)));
        let zones = found.recipes.keys().map(|key| (key.clone(), found.zones.clone()));
        Ok(Catalog { costs: costs.collect(), zones: zones.collect() })
    }

    async fn quota(&self) -> Result<Quota> {
        quota::read(&self.provider, &self.session).await
    }

    fn cost(&self, server: &Server) -> Resources {
        quota::cost(server, &self.lookups.source().flavors())
    }

    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        self.provider.initial_info(launch)
    }

    fn boot_timeout(&self, launch: &LaunchSpec) -> Option<Duration> {
        self.provider.boot_timeout_of(launch)
    }

    async fn create(&self, launch: &LaunchSpec, _: &Mark) -> Result<String, CreateError> {
        let ((pool, label), recipe) = (self.label_of(launch)?, self.recipe(launch).await?);
        let version = self.version_up_to(request::NEWEST_NEEDED).await.map_err(Error::from)?;
        let body = request::body(&self.provider.name, launch, pool, label, &recipe, version)?;
        match self.session.send(in_version(Call::post(Service::Compute, &["servers"], body), version)).await {
            Ok(reply) => parse("new server's id", &reply["server"]["id"]).map_err(CreateError::Uncertain),
            Err(fault) if fault.code() == Some(400) => Err(CreateError::Stale(fault.into())),
            Err(fault) if matches!(fault.code(), Some(401..500)) => Err(CreateError::Refused(fault.into())),
            Err(fault) => Err(CreateError::Uncertain(fault.into())),
        }
    }

    async fn instances(&self, since: Option<Timestamp>) -> Result<Page<Server>> {
        let listing = async {
            let call = self.detailed(&["servers", "detail"]).await?;
            let call = since
                .into_iter()
                .fold(call, |call, since| call.query("changes-since", format!("{since:.0}")));
            self.session.pages_dated(call, "servers").await
        };
        let (servers, time) = listing.await.map_err(|fault| fault.during("listing servers"))?;
        Ok(Page { instances: parse_each("servers", &servers)?, time })
    }

    async fn get(&self, id: &str) -> Result<Option<Server>> {
        let reply = async { found(self.session.send(self.detailed(&["servers", id]).await?).await) };
        let reply = reply.await.map_err(|fault| fault.during("looking for the server"))?;
        reply.map(|reply| parse("server", &reply["server"])).transpose()
    }

    /// Marks the server's ports and volumes, and gives it a floating IP if it needs one.
    async fn connect(&self, server: &Server, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        let ((pool, _), networks) = (self.label_of(launch)?, self.recipe(launch).await?.networks);
        let (mut addresses, preferred) = (server.addresses(), server.access_addresses());
        let (id, mark) = (&server.id, Mark::new(&self.provider.name, launch));
        let floating = async {
            if !(pool.auto_floating_ip && networks.routing.needs_floating_ip(&addresses, &preferred)) {
                return Ok(None);
            }
            progress.waiting(format!("server {id} has no active floating IP yet"));
            self.attachments.floating_ip(id, &mark, &networks).await
        };
        let (floating, (), ()) = tokio::join!(
            floating,
            self.attachments.mark_ports(id, &mark),
            self.attachments.mark_volumes(server.volumes(true), id, &mark),
        );
        addresses.extend(floating?);
        let zone = server.zone.as_deref().filter(|zone| !zone.is_empty()).map(Into::into);
        let info = NodeInfo { host_id: server.host_id.clone(), zone, ..self.initial_info(launch) };
        networks.routing.choose(&addresses, &preferred).record(info)
    }

    async fn destroy(&self, server: &Server) -> Result<()> {
        removal::delete(server, &self.provider, &self.session, &self.attachments).await
    }

    async fn purge(&self, id: &str) -> Result<bool> {
        removal::force_delete(id, &self.session).await
    }

    fn classify(&self, error: Error) -> Error {
        classify(error)
    }

    async fn log_failure(&self, id: &str, launch: &LaunchSpec) {
        if !self.label_of(launch).is_ok_and(|(_, label)| label.console_log) {
            return;
        }
        let action = json!({"os-getConsoleOutput": {"length": CONSOLE_LINES}});
        match self.session.send(Call::post(Service::Compute, &["servers", id, "action"], action)).await {
            Ok(reply) => {
                for line in reply["output"].as_str().unwrap_or_default().lines() {
                    tracing::info!("Console of server {id}: {}", printable(line));
                }
            }
            Err(fault) => tracing::info!("Server {id} has no console log: {fault}"),
        }
    }
}
