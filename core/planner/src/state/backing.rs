//! The times that the records of backing nodes don't hold. A restart loses them, which only keeps a node longer.

use std::collections::BTreeMap;
use std::time::Duration;

use slipway_model::paths::znode_name;
use slipway_model::records::{NodeState, Registration};
use slipway_model::time::Time;
use slipway_model::{Entry, Mirror};
use slipway_types::{NodeId, ProviderName};

/// How long a pool's pause counts after its end. It lifts whenever Zuul revises the waiting request.
const PAUSE_MEMORY: Duration = Duration::from_secs(30);

/// Since when each thing has been as it is.
#[derive(Debug, Default)]
pub struct BackingClocks {
    /// The backing nodes that have no slot in any state.
    pub idle_since: BTreeMap<NodeId, Time>,
    /// The providers that have backing nodes, and that no launcher runs.
    pub unowned_since: BTreeMap<ProviderName, Time>,
    /// When each backend's provider last had a backing node that was marked to go, and that no hold kept.
    pub last_retiring: BTreeMap<ProviderName, Time>,
    /// The providers in which a job waits for room, or has just done so. Each has the time when that stops counting,
    /// or `None` while it lasts.
    pub calls_for_room: BTreeMap<ProviderName, Option<Time>>,
}

impl BackingClocks {
    pub(super) fn follow(&mut self, mirror: &Mirror, now: Time) {
        let index = mirror.index();
        let idle = index.backing_nodes.values().flatten().filter(|id| !index.backed_slots.contains_key(*id));
        self.idle_since = continued(&self.idle_since, idle, now);

        // Nodepool takes no lock on a provider, so its registration counts as one.
        let is_owned = |provider: &ProviderName| {
            let mut pools = mirror.pools().values().filter_map(Entry::record);
            mirror.owners().contains_key(&znode_name(&[provider]))
                || pools.any(|pool| pool.provider_name == *provider && !pool.component.is_slipway())
        };
        let unowned = index.backing_nodes.keys().filter(|provider| !is_owned(provider));
        self.unowned_since = continued(&self.unowned_since, unowned, now);

        self.calls_for_room.retain(|_, end| now < *end.get_or_insert(now + PAUSE_MEMORY));
        let is_drained = |pool: &Registration| mirror.drains().any(|it| it.target.has_pool(&pool.key()));
        let calling = mirror
            .pools()
            .values()
            .filter_map(Entry::record)
            .filter(|it| it.calls_for_room() && !is_drained(it));
        self.calls_for_room.extend(calling.map(|pool| (pool.provider_name.clone(), None)));

        let is_retiring = |id: &&NodeId| {
            let mut slots =
                index.backed_slots.get(*id).into_iter().flatten().filter_map(|it| mirror.node(it));
            mirror.lease(id).is_some_and(|it| it.failed) && slots.all(|it| it.state != NodeState::Hold)
        };
        let retiring =
            index.backing_nodes.values().flatten().filter(is_retiring).filter_map(|it| mirror.node(it));
        self.last_retiring.extend(retiring.map(|node| (node.provider.clone(), now)));
    }
}

fn continued<'k, K: Ord + Clone + 'k>(
    before: &BTreeMap<K, Time>,
    keys: impl Iterator<Item = &'k K>,
    now: Time,
) -> BTreeMap<K, Time> {
    keys.map(|key| (key.clone(), before.get(key).copied().unwrap_or(now))).collect()
}
