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

use std::sync::Arc;

use slipway_driver::{Listed, Result, Survey};
use tokio::sync::Notify;

use self::catalog::Lookups;
pub use self::preview::preview;
use self::roster::Nova;
use crate::config::Provider;
use crate::floating::FloatingIps;
use crate::listing::Listing;
use crate::session::Session;
use crate::tags;

pub struct Servers {
    provider: Arc<Provider>,
    session: Arc<Session>,
    roster: Listing<Nova>,
    catalog: Listing<Lookups>,
    floating: FloatingIps,
    changed: Arc<Notify>,
}

impl Servers {
    /// `changed` is told when a survey would give another result.
    pub fn new(provider: Arc<Provider>, session: Arc<Session>, changed: Arc<Notify>) -> Self {
        Self {
            roster: Listing::new(Nova(session.clone())),
            catalog: Listing::new(Lookups::new(provider.clone(), session.clone())),
            floating: FloatingIps::new(provider.name.clone(), session.clone()),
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
            limits: limits.less_others(&roster, &catalog.flavors, &self.provider.name),
            labels: catalog.recipes.iter().map(cost).collect(),
            zones: self.provider.pools.keys().map(|pool| (pool.clone(), catalog.zones.clone())).collect(),
            ..Survey::default()
        })
    }

    pub async fn list(&self) -> Result<Vec<Listed>> {
        let roster = self.roster.next().await?;
        let staying = roster.existing().filter(|server| !server.is_leaving());
        Ok(staying.filter_map(|it| tags::resource(&it.metadata, &self.provider.name, &it.id)).collect())
    }
}
