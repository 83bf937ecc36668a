//! Zun capsules: pods without Kubernetes.

mod label;
mod launch;
mod removal;
mod zun;

use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Calls, Error, ErrorKind, Listed, Result, Survey};

pub use self::label::Label;
pub use self::launch::body;
use self::zun::{Capsule, Zun};
use crate::config::{Kind, Provider};
use crate::floating::FloatingIps;
use crate::listing::{Listing, Source};
use crate::networks::Networks;
use crate::session::{Service, Session};
use crate::tags;

/// For how long a provider without capsule labels waits for Zun.
const GLANCE_AT_ZUN: Duration = Duration::from_secs(5);

pub struct Capsules {
    provider: Arc<Provider>,
    session: Arc<Session>,
    all: Listing<Zun>,
    networks: Listing<Neutron>,
    floating: FloatingIps,
}

struct Neutron(Arc<Session>);

impl Source for Neutron {
    type Contents = Networks;

    async fn list(&self, _: Option<&Networks>) -> Result<Networks> {
        Networks::fetch(&self.0).await
    }
}

impl Capsules {
    pub fn new(provider: Arc<Provider>, session: Arc<Session>) -> Self {
        Self {
            all: Listing::new(Zun(session.clone())),
            networks: Listing::new(Neutron(session.clone())),
            floating: FloatingIps::new(provider.name.clone(), session.clone()),
            provider,
            session,
        }
    }

    /// Adds the capsule labels' health to a survey of the servers.
    pub async fn survey(&self, survey: &mut Survey) -> Result<()> {
        if !self.are_configured() {
            return Ok(());
        }
        let own = match self.has_zun().await? {
            true => self.own().await,
            false => {
                Err(Error::new(ErrorKind::Never, "the cloud has no container service (Zun) in this region"))
            }
        };
        if let Err(error) = own {
            let labels = self.provider.labels().filter(|(_, label)| matches!(label.kind, Kind::Capsule(_)));
            survey.labels.extend(labels.map(|(key, _)| (key, Err(error.clone()))));
        }
        Ok(())
    }

    pub async fn list(&self) -> Result<Vec<Listed>> {
        Ok(self.own_if_any().await?.into_iter().map(|(resource, _)| resource).collect())
    }

    /// This provider's capsules, from a listing that begins now.
    async fn own(&self) -> Result<Vec<(Listed, Capsule)>> {
        let with_node = |capsule: &Capsule| {
            Some((tags::resource(&capsule.tags(), &self.provider.name, &capsule.uuid)?, capsule.clone()))
        };
        Ok(self.all.next().await?.iter().filter_map(with_node).collect())
    }

    /// Capsules can outlive their label. But a provider that has only servers must not suffer from a broken Zun.
    async fn own_if_any(&self) -> Result<Vec<(Listed, Capsule)>> {
        if !self.has_zun().await? {
            Ok(Vec::new())
        } else if self.are_configured() {
            self.own().await
        } else {
            Ok(Calls::within(GLANCE_AT_ZUN, self.own()).await.and_then(Result::ok).unwrap_or_default())
        }
    }

    fn are_configured(&self) -> bool {
        self.provider.labels().any(|(_, label)| matches!(label.kind, Kind::Capsule(_)))
    }

    async fn has_zun(&self) -> Result<bool> {
        Ok(self.session.has(Service::Container).await?)
    }
}
