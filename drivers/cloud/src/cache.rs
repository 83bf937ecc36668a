//! The project's instances, kept current by asking for what has changed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use slipway_driver::Result;
use tokio::time::Instant;

use crate::cloud::{Cloud, Instance};
use crate::listing::Source;
use crate::mark::Mark;

/// How often all instances are listed. Not every change moves an instance's time of update: in Nova, a new address does
/// not.
pub const WHOLE_EVERY: Duration = Duration::from_secs(45);
/// Covers the clocks of a cloud's hosts against each other, and a change that is stamped before it is committed.
const OVERLAP: Duration = Duration::from_secs(10);

pub struct InstanceCache<I> {
    /// The instances by id. Any that were deleted since the last whole listing are still here.
    instances: BTreeMap<String, Arc<I>>,
    /// When the last whole listing began.
    pub(crate) whole_at: Instant,
    /// Whether no listing of changes has followed that one.
    pub(crate) is_whole: bool,
    /// The time of the last listing by the cloud's clock, which need not agree with ours.
    changes_since: Option<Timestamp>,
}

impl<I: Instance> InstanceCache<I> {
    pub fn whole(instances: Vec<I>) -> Self {
        let instances = instances.into_iter().map(|it| (it.id().to_owned(), Arc::new(it))).collect();
        Self { instances, whole_at: Instant::now(), is_whole: true, changes_since: None }
    }

    pub fn get(&self, id: &str) -> Option<&Arc<I>> {
        self.instances.get(id)
    }

    pub fn existing(&self) -> impl Iterator<Item = &Arc<I>> {
        self.instances.values().filter(|it| !it.state().is_gone())
    }

    /// The instances that exist and carry the provider's name.
    pub fn marked(&self, provider: &str) -> impl Iterator<Item = (&Arc<I>, Mark)> {
        self.existing().filter_map(move |it| Some((it, Mark::in_tags(it.tags(), provider)?)))
    }
}

/// Makes each cache from the one before.
pub struct Poll<C>(pub Arc<C>);

impl<C: Cloud> Source for Poll<C> {
    type Contents = InstanceCache<C::Instance>;

    async fn list(&self, last: Option<&Self::Contents>) -> Result<Self::Contents> {
        let base = last.filter(|last| last.whole_at.elapsed() < WHOLE_EVERY && last.changes_since.is_some());
        let began = Instant::now();
        let page = self.0.instances(base.and_then(|last| last.changes_since)).await?;
        let changes_since = page.time.and_then(|time| time.checked_sub(began.elapsed() + OVERLAP).ok());
        let mut cache =
            InstanceCache { whole_at: began, changes_since, ..InstanceCache::whole(page.instances) };
        if let Some(last) = base {
            let changed = std::mem::replace(&mut cache.instances, last.instances.clone());
            cache.instances.extend(changed);
            (cache.whole_at, cache.is_whole) = (last.whole_at, false);
        }
        Ok(cache)
    }
}
