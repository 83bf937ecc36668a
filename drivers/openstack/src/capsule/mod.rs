//! Zun capsules: pods without Kubernetes.

mod label;
mod launch;
mod removal;
mod zun;

use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Calls, Error, ErrorKind, ResourceKind, Result, Survey};

pub use self::label::Label;
pub use self::launch::body;
pub use self::zun::versioned;
use self::zun::{Capsule, Zun};
use crate::attachments::{Attachments, Devices};
use crate::config::{Kind, Provider};
use crate::listing::{Listing, Source};
use crate::mark::Mark;
use crate::networks::Networks;
use crate::session::{Service, Session};

/// For how long a provider without capsule labels waits for Zun.
const GLANCE_AT_ZUN: Duration = Duration::from_secs(5);

pub struct Capsules {
    provider: Arc<Provider>,
    session: Arc<Session>,
    all: Listing<Zun>,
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

impl Capsules {
    pub fn new(provider: Arc<Provider>, session: Arc<Session>, attachments: Arc<Attachments>) -> Self {
        Self {
            all: Listing::new(Zun(session.clone())),
            networks: Listing::new(Neutron(session.clone())),
            attachments,
            provider,
            session,
        }
    }

    /// Adds the capsule labels' health to a survey of the servers.
    pub async fn survey(&self, survey: &mut Survey) -> Result<()> {
        if !self.provider.has_capsules() {
            return Ok(());
        }
        if let Err(error) = self.all_if_known().await.and_then(|all| all.ok_or_else(no_zun)) {
            let labels = self.provider.labels().filter(|(_, label)| matches!(label.kind, Kind::Capsule(_)));
            survey.labels.extend(labels.map(|(key, _)| (key, Err(error.clone()))));
        }
        Ok(())
    }

    /// `None` if the provider can do without Zun, and that is absent or silent.
    pub async fn list(&self) -> Result<Option<Devices>> {
        let listed = |(capsule, mark): (&Capsule, Mark)| mark.listed(&capsule.uuid, ResourceKind::Node);
        Ok(self.all_if_known().await?.map(|all| Devices {
            ids: all.iter().map(|capsule| capsule.uuid.clone()).collect(),
            listed: self.marked(&all).map(listed).collect(),
        }))
    }

    fn marked<'a>(&self, all: &'a [Capsule]) -> impl Iterator<Item = (&'a Capsule, Mark)> {
        all.iter().filter_map(|it| Some((it, Mark::in_tags(&it.labels, &self.provider.name)?)))
    }

    /// Capsules can outlive their label. But a provider that has only servers must not suffer from a broken Zun.
    async fn all_if_known(&self) -> Result<Option<Arc<Vec<Capsule>>>> {
        match (self.session.has(Service::Container).await?, self.provider.has_capsules()) {
            (true, true) => self.all.next().await.map(Some),
            (true, false) => Ok(Calls::within(GLANCE_AT_ZUN, self.all.next()).await.and_then(Result::ok)),
            (false, true) if !self.provider.has_servers() => Err(no_zun()),
            (false, _) => Ok(None),
        }
    }
}

fn no_zun() -> Error {
    Error::new(ErrorKind::Never, "the cloud has no container service (Zun) in this region")
}
