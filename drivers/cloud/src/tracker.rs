//! Following one instance through the listings.

use std::sync::Arc;

use slipway_driver::Result;
use tokio::time::Instant;

use crate::cache::InstanceCache;
use crate::cloud::{Cloud, Instance, State};

/// Listings between two direct questions about an instance that they lack.
const MISSES_PER_QUESTION: u32 = 10;

pub struct Tracker {
    id: String,
    /// When the launch created the instance. `None` for an instance that is being deleted.
    created_at: Option<Instant>,
    misses: u32,
}

pub enum Observation<I> {
    Seen(Arc<I>),
    Gone,
    Unknown,
}

impl Tracker {
    pub fn starting(id: &str) -> Self {
        Self { id: id.to_owned(), created_at: Some(Instant::now()), misses: 0 }
    }

    pub fn leaving(id: &str) -> Self {
        Self { created_at: None, ..Self::starting(id) }
    }

    /// Absence proves nothing: Nova, for one, leaves out the servers of a cell that is down. So then the cloud is asked.
    pub async fn observe<C: Cloud>(
        &mut self,
        cache: &InstanceCache<C::Instance>,
        cloud: &C,
    ) -> Result<Observation<C::Instance>> {
        match self.read(cache) {
            Some(observation) => Ok(observation),
            None => self.ask(cloud).await,
        }
    }

    pub async fn ask<C: Cloud>(&self, cloud: &C) -> Result<Observation<C::Instance>> {
        Ok(cloud.get(&self.id).await?.map_or(Observation::Gone, |it| Observation::of(Arc::new(it))))
    }

    /// What the cache shows of the instance. `None` when it is time to ask.
    fn read<I: Instance>(&mut self, cache: &InstanceCache<I>) -> Option<Observation<I>> {
        // An instance that is deleted very early can drop out of the changes without a last entry.
        let is_current =
            |it: &&Arc<I>| self.created_at.is_some() || cache.is_whole || it.state().is_leaving();
        if let Some(instance) = cache.get(&self.id).filter(is_current) {
            self.misses = 0;
            return Some(Observation::of(instance.clone()));
        }
        // An instance that waits for its host may have no time of update yet, and so is not among the changes.
        if self.created_at.is_none_or(|created_at| created_at < cache.whole_at) {
            self.misses += 1;
        }
        // A single miss is usual while a new instance moves into its cell.
        (self.misses % MISSES_PER_QUESTION != 2).then_some(Observation::Unknown)
    }
}

impl<I: Instance> Observation<I> {
    fn of(instance: Arc<I>) -> Self {
        if instance.state() == State::Deleted { Self::Gone } else { Self::Seen(instance) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cache::WHOLE_EVERY;
    use crate::fake::Machine;

    #[tokio::test(start_paused = true)]
    async fn a_new_instance_is_asked_for_only_once_a_whole_listing_lacks_it() {
        let questions = |tracker: &mut Tracker, cache: &InstanceCache<Machine>| {
            Vec::from_iter((1..=15).filter(|_| tracker.read(cache).is_none()))
        };
        let earlier = InstanceCache::whole(Vec::new());
        let mut tracker = Tracker::starting("a");
        assert_eq!(questions(&mut tracker, &earlier), [0; 0]);
        assert_eq!(questions(&mut Tracker::leaving("a"), &earlier), [2, 12]);
        tokio::time::advance(WHOLE_EVERY).await;
        assert_eq!(questions(&mut tracker, &InstanceCache::whole(Vec::new())), [2, 12]);
    }
}
