//! The site's id, and what a restore of ZooKeeper from a snapshot means for nodes.

use std::time::Duration;

use slipway_driver::NodeId;

use super::pass::Pass;
use super::{Cause, NodeStep, Step, World};

/// Any provider's resources can show a restore, so after a connect ready nodes wait this long for all audits.
const OTHER_AUDITS_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const PREDATES_RESTORE: &str =
    "it dates from before a restore of ZooKeeper, and a job may have used it";

impl World<'_> {
    pub fn predates_restore(&self, id: &NodeId) -> bool {
        let site = self.mirror.site().filter(|site| site.restored.is_some());
        site.is_some_and(|site| self.mirror.node(id).is_some_and(|node| site.distrusts(node)))
    }
}

impl Pass<'_> {
    /// Gives the tree an id if it has none, or a new one after a restore. Returns whether its id can be used.
    pub fn ensure_site(&mut self) -> bool {
        let restored = match self.mirror.site() {
            None => false,
            Some(site) if self.world.own.restored_site.as_ref() == Some(&site.id) => true,
            Some(_) => return true,
        };
        self.add(Step::NewSite { restored });
        false
    }

    pub fn discard_restored_spares(&mut self) {
        if self.mirror.site().is_none_or(|site| site.restored.is_none()) {
            return;
        }
        for ((pool, _), spares) in &self.mirror.index().spares {
            let world = self.world;
            for (_, id) in spares.iter().filter(|(_, id)| world.predates_restore(id)) {
                if self.tends(&pool.provider) && self.has_locks_to_spare(1) {
                    self.add(Step::Node(
                        id.clone(),
                        NodeStep::Delete(Cause::Dead(PREDATES_RESTORE.to_owned())),
                    ));
                }
                self.earmark(id);
            }
        }
    }

    /// Whether a ready node has to wait until the backends' resources have been compared with the tree.
    pub fn awaits_audit(&mut self, id: &NodeId) -> bool {
        let unaudited = &self.world.own.unaudited;
        let Some(node) = self.mirror.node(id).filter(|node| !unaudited.is_empty() && node.host.is_none())
        else {
            return false;
        };
        unaudited.contains(&node.provider)
            || self.mirror.whole_since().is_some_and(|since| !self.is_due(since + OTHER_AUDITS_TIMEOUT))
    }
}
