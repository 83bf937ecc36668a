//! Which pools offer which labels, so that no request has to ask every pool.

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use slipway_model::RequestClass;
use slipway_types::LabelName;

use crate::registry::Registry;

/// Pools by their numbers: first [`Registry::local`], then [`Registry::peers`].
pub type PoolSet = FixedBitSet;

#[derive(Default)]
pub struct PoolsByLabel<'a>(HashMap<&'a LabelName, PoolSet>);

impl<'a> PoolsByLabel<'a> {
    pub fn new(registry: &Registry<'a>) -> Self {
        let (mut offers, count) = (HashMap::default(), registry.local.len() + registry.peers.len());
        let mut add = |label, number| {
            offers.entry(label).or_insert_with(|| PoolSet::with_capacity(count)).insert(number)
        };
        for (number, pool) in registry.local.iter().enumerate() {
            pool.config.labels.keys().for_each(|label| add(label, number));
        }
        for (number, peer) in (registry.local.len()..).zip(&registry.peers) {
            peer.supported_labels.iter().for_each(|label| add(label, number));
        }
        Self(offers)
    }

    /// The pools that offer all of the class's labels and have not declined it.
    pub fn open_to(&self, registry: &Registry, class: &RequestClass) -> PoolSet {
        let mut pools = PoolSet::with_capacity(registry.local.len() + registry.peers.len());
        pools.insert_range(..);
        for label in &class.labels {
            match self.0.get(label) {
                Some(offering) => pools.intersect_with(offering),
                None => pools.clear(),
            }
        }
        if !class.declined_by.is_empty() {
            let ids =
                registry.local.iter().map(|pool| pool.id).chain(registry.peers.iter().map(|peer| &peer.id));
            for (number, _) in ids.enumerate().filter(|(_, id)| class.declined_by.contains(id)) {
                pools.remove(number);
            }
        }
        pools
    }
}
