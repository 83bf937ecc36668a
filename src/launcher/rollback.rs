//! Notices a restore of ZooKeeper that happens while the launcher runs, even if no resource shows it.

use std::collections::BTreeMap;

use slipway_driver::{NodeId, SiteId};

use crate::store::Mirror;

/// The versions of the node records when the connection was lost. Within one tree, a version never falls.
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
        let went_back = |(id, seen): &(&NodeId, &i32)| {
            mirror.nodes().get(*id).is_some_and(|slot| slot.record().is_some() && slot.version < **seen)
        };
        let (node, _) = self
            .versions
            .iter()
            .find(went_back)
            .filter(|_| mirror.site().is_some_and(|it| it.id == self.site))?;
        tracing::warn!("ZooKeeper has gone back in time: it has an older record of node {node} than before");
        Some(self.site)
    }
}
