//! Notices a restore of ZooKeeper that happens while the launcher runs, even if no resource shows it.

use std::collections::BTreeMap;

use slipway_driver::{NodeId, SiteId};

use crate::store::Mirror;

/// The node records when the connection was lost. Within one tree, neither a version nor the next id ever falls.
pub struct LastSeen {
    site: SiteId,
    versions: BTreeMap<NodeId, i32>,
}

impl LastSeen {
    pub fn of(mirror: &Mirror) -> Option<Self> {
        let records = mirror.nodes().iter().filter(|(_, slot)| slot.record().is_some());
        let versions = records.map(|(id, slot)| (id.clone(), slot.version)).collect();
        Some(Self { site: mirror.site()?.id.clone(), versions })
    }

    /// The site, if the mirror shows an older state of it.
    pub fn restored_site(self, mirror: &Mirror) -> Option<SiteId> {
        let went_back = |(id, seen): &(&NodeId, &i32)| match mirror.nodes().get(*id) {
            Some(slot) if slot.record().is_some() => slot.version < **seen,
            _ => id.sequence().is_some_and(|number| number >= mirror.baseline.next_node),
        };
        let (node, _) = self
            .versions
            .iter()
            .find(went_back)
            .filter(|_| mirror.site().is_some_and(|it| it.id == self.site))?;
        tracing::warn!("ZooKeeper has gone back in time: it knows less of node {node} than it did");
        Some(self.site)
    }
}
