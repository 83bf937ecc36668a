//! From an order to a server that runs and has its addresses.

use std::sync::Arc;

use serde_json::json;
use slipway_driver::{Details, Error, ErrorKind, Order, Progress, Result, lock};

use super::catalog::Recipe;
use super::roster::{News, Trail};
use super::server::Server;
use super::{Servers, request};
use crate::config::{Pool, ServerLabel};
use crate::mark::Mark;
use crate::names::printable;
use crate::replies::parse;
use crate::session::{Call, Service};

/// Nova stores a server's fault after its state, so a call can fall between the two.
const LISTINGS_FOR_A_FAULT: u32 = 3;
const CONSOLE_LINES: u32 = 2000;

impl Servers {
    /// Waits until the server is active, marks its ports and volumes, and gives it a floating IP if it needs one.
    pub async fn start(&self, id: &str, order: &Order, pool: &Pool, progress: &Progress) -> Result<Details> {
        let networks = self.recipe(order).await?.networks;
        let server = self.until_active(id, progress).await?;
        let (mut addresses, access) = (server.addresses(), server.access_addresses());
        let mark = Mark::new(&self.provider.name, order);
        let floating = async {
            if !(pool.auto_floating_ip && networks.routing.needs_floating_ip(&addresses, &access)) {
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
        let details = Details {
            external_id: Some(id.to_owned()),
            host_id: server.host_id.clone(),
            az: server.zone.clone().filter(|zone| !zone.is_empty()),
            ..Details::default()
        };
        networks.routing.choose(&addresses, &access).record(details)
    }

    pub async fn log_console(&self, id: &str) {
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

    async fn recipe(&self, order: &Order) -> Result<Recipe> {
        let key = (order.pool.clone(), order.label.clone());
        match self.catalog.source().recipe(&key) {
            Some(recipe) => recipe,
            None => self.catalog.next().await?.recipes.get(&key).cloned().unwrap_or_else(|| {
                Err(Error::new(ErrorKind::Never, format!("{} is no label of servers", order.label)))
            }),
        }
    }

    /// The id of the server that an earlier call or launcher has made for the order.
    pub async fn find(&self, order: &Order) -> Result<Option<String>> {
        let roster = self.roster.next().await?;
        let mut marked = roster.marked(&self.provider.name);
        Ok(marked
            .find(|(server, mark)| mark.suits(order) && !server.is_leaving())
            .map(|(it, _)| it.id.clone()))
    }

    /// Gives the new server's id.
    pub async fn ask_for(&self, order: &Order, pool: &Pool, label: &ServerLabel) -> Result<String> {
        const STEP: &str = "creating the server";
        lock(&self.sites).insert(order.claim.stamp.site.clone());
        let recipe = self.recipe(order).await?;
        let newest = self.session.max_microversion(Service::Compute).await.map_err(|it| it.during(STEP))?;
        let version = newest.map(|newest| newest.min(request::NEWEST_NEEDED));
        let body = request::body(&self.provider.name, order, pool, label, &recipe, version)?;
        let call = Call::post(Service::Compute, &["servers"], body);
        let call = version.into_iter().fold(call, |call, (major, minor)| call.microversion(major, minor));
        match self.session.send(call).await {
            Ok(reply) => parse("new server's id", &reply["server"]["id"]),
            // An id may be out of date, so the next attempt gets fresh ones.
            Err(fault) if fault.code() == Some(400) => {
                let _ = self.catalog.next().await;
                self.changed.notify_one();
                Err(Error { kind: ErrorKind::TryAgain, ..fault.during(STEP) })
            }
            Err(fault) if matches!(fault.code(), Some(401..500)) => Err(fault.during(STEP)),
            // Nova may have acted all the same. A server that shows later goes with the attempt, or in the sweep.
            Err(fault) => self.find(order).await.ok().flatten().ok_or_else(|| fault.during(STEP)),
        }
    }

    async fn until_active(&self, id: &str, progress: &Progress) -> Result<Arc<Server>> {
        let failed = |why: &str| Err(Error::new(ErrorKind::TryAgain, printable(why)));
        let (mut trail, mut without_fault) = (Trail::starting(id), 0);
        progress.waiting(format!("server {id} is not listed yet"));
        loop {
            let news = async {
                match trail.news(&*self.roster.next().await?, &self.session).await? {
                    // Listings lack the fault of a server that never got a host.
                    News::Seen(it) if it.status == "ERROR" && it.fault().is_none() => {
                        trail.ask(&self.session).await
                    }
                    news => Ok(news),
                }
            };
            let server = match news.await {
                Ok(News::Seen(server)) if !server.is_gone() => server,
                Ok(News::Nothing) => continue,
                Ok(_) => return failed("it was deleted while it was starting"),
                // The server is none the worse for a failed listing.
                Err(error) => {
                    progress.waiting(error.message);
                    continue;
                }
            };
            match (&*server.status, server.fault()) {
                ("ERROR", Some(fault)) => return failed(fault),
                ("ERROR", None) if without_fault == LISTINGS_FOR_A_FAULT => {
                    return failed("it is in state ERROR, and Nova gives no reason");
                }
                ("ERROR", None) => without_fault += 1,
                ("ACTIVE", _) if server.addresses().is_empty() && server.access_addresses().is_empty() => {
                    progress.waiting(format!("server {id} has no address yet"));
                }
                ("ACTIVE", _) => return Ok(server),
                (status, _) => progress.waiting(printable(&format!("server {id} is in state {status}"))),
            }
        }
    }
}
