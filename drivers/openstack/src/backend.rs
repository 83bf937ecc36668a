//! One provider at work: what is the same for every kind of label.

use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::select;
use slipway_driver::{
    Alert, Backend, BuiltImage, Calls, Details, Diagnosis, Error, ErrorKind, Listed, Order, Progress,
    Resource, Result, Survey,
};
use slipway_keyscan::Scanner;
use tokio::sync::{Mutex, Notify};

use crate::access::Access;
use crate::capsule::Capsules;
use crate::config::{Kind, Label, Provider};
use crate::ports::{self, PortSweep};
use crate::refusals::Refusals;
use crate::servers::Servers;
use crate::session::{Service, Session, is_quota};

pub struct Project {
    provider: Arc<Provider>,
    session: Arc<Session>,
    servers: Servers,
    capsules: Capsules,
    scanner: Scanner,
    refusals: Refusals,
    port_sweep: Mutex<PortSweep>,
    /// The last survey is out of date.
    changed: Arc<Notify>,
}

impl Project {
    pub fn new(provider: Arc<Provider>, calls: Calls) -> Self {
        let session = Arc::new(Session::new(provider.cloud.clone(), provider.region.clone(), calls));
        let changed = Arc::<Notify>::default();
        Self {
            servers: Servers::new(provider.clone(), session.clone(), changed.clone()),
            capsules: Capsules::new(provider.clone(), session.clone()),
            scanner: Scanner::default(),
            refusals: Refusals::default(),
            port_sweep: Mutex::default(),
            provider,
            session,
            changed,
        }
    }

    async fn attempt(&self, order: &Order, progress: &Progress) -> Result<Details> {
        let (pool, label) = self.provider.ordered(order)?;
        match &label.kind {
            Kind::Server(server) => {
                progress.waiting("Nova has not accepted the server yet");
                let (find, make) = (self.servers.find(order), self.servers.ask_for(order, pool, server));
                let id = find_or_make(order, progress, find, make).await?;
                let ready = async {
                    let details = self.servers.start(&id, order, pool, progress).await?;
                    self.finish(label, &server.image.access, details, progress).await
                };
                let result = ready.await;
                if result.is_err() && server.console_log {
                    self.servers.log_console(&id).await;
                }
                result.map_err(|error| error.during(format!("server {id}")))
            }
            Kind::Capsule(capsule) => {
                progress.waiting("Zun has not accepted the capsule yet");
                let (find, make) = (self.capsules.find(order), self.capsules.ask_for(order, pool, capsule));
                let id = find_or_make(order, progress, find, make).await?;
                let ready = async {
                    let details = self.capsules.start(&id, order, pool, progress).await?;
                    self.finish(label, &capsule.access, details, progress).await
                };
                ready.await.map_err(|error| error.during(format!("capsule {id}")))
            }
            Kind::Flawed(why) => Err(Error::new(ErrorKind::Never, why)),
        }
    }

    /// Completes the record of a node that runs and has its addresses.
    async fn finish(
        &self,
        label: &Label,
        access: &Access,
        details: Details,
        progress: &Progress,
    ) -> Result<Details> {
        let host_keys = match details.interface_ip.as_deref().filter(|_| label.host_key_checking) {
            Some(host) => access.scan(&self.scanner, host, self.provider.boot_timeout, progress).await?,
            None => Vec::new(),
        };
        let cloud = self.session.cloud().await?;
        Ok(Details { cloud: Some(cloud.name.clone()), host_keys: Some(host_keys), ..details })
    }
}

/// Gives the id of the order's resource. Only an adopted launch can have one already, and is worth a listing.
async fn find_or_make(
    order: &Order,
    progress: &Progress,
    find: impl Future<Output = Result<Option<String>>>,
    make: impl Future<Output = Result<String>>,
) -> Result<String> {
    let begun = if order.adopted { find.await? } else { None };
    let id = match begun {
        Some(id) => id,
        None => make.await?,
    };
    progress.created(&id);
    Ok(id)
}

#[async_trait]
impl Backend for Project {
    async fn survey(&self) -> Result<Survey> {
        let mut survey = Survey::default();
        // Asked first, so that a provider without labels also learns of a bad login.
        let has_nova = self.session.has(Service::Compute).await?;
        if self.provider.server_labels().next().is_some() {
            if !has_nova {
                return Err(Error::new(
                    ErrorKind::Unreachable,
                    "the catalog has no compute service in this region",
                ));
            }
            survey = self.servers.survey().await?;
        }
        self.capsules.survey(&mut survey).await?;
        for (key, label) in self.provider.labels() {
            if let Kind::Flawed(why) = &label.kind {
                survey.labels.insert(key, Err(Error::new(ErrorKind::Never, why)));
            }
        }
        for (name, pool) in self.provider.pools.iter().filter(|(_, pool)| !pool.zones.is_empty()) {
            survey.zones.insert(name.clone(), pool.zones.clone());
        }
        Ok(survey)
    }

    fn foresee(&self, order: &Order) -> Details {
        self.provider.ordered(order).map(|(_, label)| self.provider.foresee(label)).unwrap_or_default()
    }

    async fn launch(&self, order: &Order, progress: &Progress) -> Result<Details> {
        let result = self.attempt(order, progress).await;
        result.inspect(|_| self.refusals.launched(&order.pool)).map_err(|error| {
            if is_quota(&error.message) {
                self.changed.notify_one();
            }
            self.refusals.judge(order, error, jiff::Timestamp::now().as_duration().as_secs_f64())
        })
    }

    async fn delete(&self, resource: &Resource) -> Result<()> {
        // A record does not say which kind its node is, and its label may have changed or gone.
        let as_server = async {
            if self.session.has(Service::Compute).await? {
                self.servers.delete(resource).await
            } else {
                Ok(false)
            }
        };
        let (as_server, as_capsule) = (pin!(as_server), pin!(self.capsules.delete(resource)));
        // Once one service has removed the node, trouble with the other does not matter.
        match select(as_server, as_capsule).await.factor_first() {
            (Ok(true), _) => Ok(()),
            (first, second) => match second.await? {
                true => Ok(()),
                false => first.map(drop),
            },
        }
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        let servers = async {
            if self.session.has(Service::Compute).await? { self.servers.list().await } else { Ok(Vec::new()) }
        };
        match tokio::join!(servers, self.capsules.list()) {
            (Ok(servers), Ok(capsules)) => Ok([servers, capsules].concat()),
            // One service's trouble must not shield the other's leaks. The survey reports an outage.
            (Ok(found), Err(error)) | (Err(error), Ok(found)) => {
                if error.kind != ErrorKind::Unreachable {
                    tracing::warn!("Cannot look for all leaks in provider {}: {error}", self.provider.name);
                }
                Ok(found)
            }
            (Err(error), Err(_)) => Err(error),
        }
    }

    async fn tidy(&self) -> Result<Vec<(&'static str, u64)>> {
        if !self.session.has(Service::Network).await? {
            return Ok(Vec::new());
        }
        let (mut ports, mut addresses) = (Ok(0), Ok(0));
        if let Some(interval) = self.provider.port_cleanup_interval {
            ports = self.port_sweep.lock().await.run_if_due(&self.session, interval).await;
        }
        if self.provider.clean_floating_ips {
            addresses = ports::sweep_floating_ips(&self.session).await;
        }
        Ok(vec![("ports", ports?), ("floatingips", addresses?)])
    }

    async fn built_images(&self) -> Result<Vec<BuiltImage>> {
        crate::images::built(&self.session).await
    }

    async fn preflight(&self, survey: &Result<Survey>, orders: &[Order]) -> Vec<Diagnosis> {
        crate::preflight::run(&self.provider, &self.session, survey, orders).await
    }

    async fn alert(&self) -> Alert {
        self.changed.notified().await;
        Alert::Changed
    }
}
