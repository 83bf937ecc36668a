//! Nova servers.
//!
//! The `catalog` turns a label's names into ids, and `request` makes a create call of them. After that call all
//! news of a server comes from the `roster`, the provider's one listing.

mod catalog;
mod launch;
mod preview;
mod quota;
mod removal;
mod request;
mod roster;
mod server;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use slipway_driver::{ResourceKind, Result, SiteId, Survey, lock};
use tokio::sync::Notify;

use self::catalog::Lookups;
pub use self::preview::preview;
use self::roster::Nova;
use crate::attachments::{Attachments, Devices};
use crate::config::Provider;
use crate::listing::Listing;
use crate::session::Session;

pub struct Servers {
    provider: Arc<Provider>,
    session: Arc<Session>,
    roster: Listing<Nova>,
    catalog: Listing<Lookups>,
    attachments: Arc<Attachments>,
    /// Those for which servers were ordered, and so ours. A survey is not told.
    sites: Mutex<BTreeSet<SiteId>>,
    changed: Arc<Notify>,
}

impl Servers {
    /// `changed` is told when a survey would give another result.
    pub fn new(
        provider: Arc<Provider>,
        session: Arc<Session>,
        attachments: Arc<Attachments>,
        changed: Arc<Notify>,
    ) -> Self {
        Self {
            roster: Listing::new(Nova(session.clone())),
            catalog: Listing::new(Lookups::new(provider.clone(), session.clone())),
            sites: Mutex::default(),
            attachments,
            provider,
            session,
            changed,
        }
    }

    pub async fn survey(&self) -> Result<Survey> {
        let (catalog, limits) = tokio::try_join!(self.catalog.next(), self.limits())?;
        let cost = |(key, recipe): (&_, &Result<catalog::Recipe>)| {
            (Clone::clone(key), recipe.as_ref().map(|recipe| recipe.cost.clone()).map_err(Clone::clone))
        };
        let roster = self.roster.next().await?;
        Ok(Survey {
            limits: limits.less_others(&roster, &catalog.flavors, &self.provider.name, &lock(&self.sites)),
            labels: catalog.recipes.iter().map(cost).collect(),
            zones: self.provider.pools.keys().map(|pool| (pool.clone(), catalog.zones.clone())).collect(),
            ..Survey::default()
        })
    }

    pub async fn list(&self) -> Result<Devices> {
        let roster = self.roster.next().await?;
        let staying = roster.marked(&self.provider.name).filter(|(server, _)| !server.is_leaving());
        Ok(Devices {
            ids: roster.existing().map(|server| server.id.clone()).collect(),
            listed: staying.map(|(server, mark)| mark.listed(&server.id, ResourceKind::Node)).collect(),
        })
    }
}
