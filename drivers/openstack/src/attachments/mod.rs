//! What is made with a node and can outlive it: ports, floating IPs and volumes.
//!
//! Each gets the node's [`Mark`]. It goes after its server or capsule, or else is listed for the core's sweep.

mod booking;
mod floating;
mod ports;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;
use slipway_cloud::listing::Listing;
use slipway_cloud::mark::Mark;
use slipway_driver::{Error, ErrorKind, ExternalObject, ExternalRef, NodeId, Result};
use tokio::time::Instant;

pub use self::booking::Booking;
use self::booking::FloatingIpLimit;
pub use self::floating::FLOATING_IPS;
use self::floating::FloatingIps;
use self::ports::PORTS;
use self::volumes::{Cinder, VOLUMES};
use crate::config::Provider;
use crate::replies::{found, parse};
use crate::session::{Call, Service, Session};

pub struct Attachments {
    provider: Arc<Provider>,
    session: Arc<Session>,
    floating_ips: Listing<FloatingIps>,
    floating_ip_limit: Listing<FloatingIpLimit>,
    /// The nodes that have a [`Booking`].
    booked: Mutex<BTreeSet<NodeId>>,
    volumes: Listing<Cinder>,
    /// Servers and capsules that were deleted lately, by id. A build that was cut short can still make a port.
    departed: Mutex<BTreeMap<String, (Mark, Instant)>>,
}

/// The project's servers, or its capsules.
#[derive(Default)]
pub struct Devices {
    pub ids: BTreeSet<String>,
    /// The servers or capsules that carry the provider's name.
    pub listed: Vec<ExternalObject>,
}

/// What attachments can belong to. `None` stands for a listing that failed, and so proves nothing gone.
#[derive(Clone, Copy)]
pub struct Holders<'a> {
    pub servers: Option<&'a Devices>,
    pub capsules: Option<&'a Devices>,
}

impl Attachments {
    pub fn new(provider: Arc<Provider>, session: Arc<Session>) -> Self {
        Self {
            floating_ips: Listing::new(FloatingIps(session.clone())),
            volumes: Listing::new(Cinder { session: session.clone(), provider: provider.name.clone() }),
            floating_ip_limit: Listing::new(FloatingIpLimit(session.clone())),
            booked: Mutex::default(),
            departed: Mutex::default(),
            provider,
            session,
        }
    }

    /// For each kind of attachment, the unused ones with the provider's name, or an error.
    pub async fn list(&self, holders: Holders<'_>) -> [Result<Vec<ExternalObject>>; 3] {
        tokio::join!(self.loose_ports(holders), self.loose_floating_ips(), self.loose_volumes(holders)).into()
    }

    /// Deletes one that [`Self::list`] gave, after a fresh look at its mark and its use.
    pub async fn delete(&self, kind: &str, resource: &ExternalRef) -> Result<()> {
        match (kind, resource.text_id()) {
            (PORTS, Some(id)) => self.delete_loose_port(id, resource).await,
            (FLOATING_IPS, Some(id)) => self.delete_loose_floating_ip(id, resource).await,
            (VOLUMES, Some(id)) => self.delete_loose_volume(id, resource).await,
            _ => Err(Error::new(ErrorKind::Never, format!("OpenStack has no such {kind}"))),
        }
    }

    /// Deletes what the node's servers or capsules have left in Neutron. These `devices` must be gone.
    pub async fn release(&self, devices: &[String], resource: &ExternalRef) -> Result<()> {
        if !self.session.has(Service::Network).await? {
            return Ok(());
        }
        // Ports go first, which detaches their floating IPs.
        for outcome in
            [self.release_ports(devices, resource).await, self.release_floating_ips(resource).await]
        {
            match outcome {
                // A policy that forbids the deletion must not keep the record for ever.
                Err(error) if error.kind == ErrorKind::Never => tracing::warn!("Left for the sweep: {error}"),
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Reads one resource. `None` if it is gone. `kind` is a plural, such as `ports`.
    async fn fetch<T: DeserializeOwned>(&self, service: Service, kind: &str, id: &str) -> Result<Option<T>> {
        let reply = found(self.session.send(Call::get(service, &[kind, id])).await);
        let reply = reply.map_err(|fault| fault.during(format!("looking for {kind}/{id}")))?;
        let key = kind.trim_end_matches('s');
        reply.map(|reply| parse(key, &reply[key])).transpose()
    }

    /// It may be gone already.
    async fn remove(&self, service: Service, kind: &str, id: &str) -> Result<()> {
        tracing::info!("Deleting {kind}/{id}");
        let reply = found(self.session.send(Call::delete(service, &[kind, id])).await);
        reply.map(drop).map_err(|fault| fault.during(format!("deleting {kind}/{id}")))
    }

    /// Asks Nova or Zun itself, since a listing can lack what exists.
    async fn ensure_gone(&self, service: Service, id: &str) -> Result<()> {
        let call = match service {
            Service::Container => Call::get(service, &["capsules", id]).for_capsules(),
            _ => Call::get(service, &["servers", id]),
        };
        match found(self.session.send(call).await).map_err(|it| it.during(format!("looking for {id}")))? {
            Some(_) => Err(in_use(id)),
            None => Ok(()),
        }
    }
}

fn in_use(by: &str) -> Error {
    Error::new(ErrorKind::TryAgain, format!("it is in use by {by}"))
}

fn ensure_marked(mark: Option<Mark>, resource: &ExternalRef, id: &str) -> Result<()> {
    match mark {
        Some(mark) if mark.goes_with(resource, id) => Ok(()),
        _ => Err(Error::new(ErrorKind::Never, "its mark has changed since it was listed")),
    }
}
