//! Which of a launcher's booting spare nodes are in trouble. A job is better off with a launch of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use slipway_model::Mirror;
use slipway_model::records::Node;
use slipway_model::time::Time;
use slipway_types::NodeId;

use super::launcher::LauncherState;
use super::work::NodeWork;

/// A launch that has taken twice as long as usual, and at least this long, may hang.
const LEAST_OVERDUE: Duration = Duration::from_secs(60);
/// When a launch is overdue, if none of its label has been timed.
const OVERDUE_IF_UNKNOWN: Duration = Duration::from_secs(5 * 60);

impl LauncherState {
    /// Brings `doubtful_spares` up to date. Returns whether it has changed.
    pub(super) fn follow_booting_spares(&mut self, mirror: &Mirror, now: Time) -> bool {
        let booting = mirror.index().min_ready_requests.keys().flat_map(|label| mirror.booting_spares(label));
        let doubtful =
            booting.filter(|(id, entry)| entry.record().is_some_and(|node| self.doubts(id, node, now)));
        let doubtful = BTreeSet::from_iter(doubtful.map(|(id, _)| id.clone()));
        std::mem::replace(&mut self.doubtful_spares, doubtful) != self.doubtful_spares
    }

    /// Whether our launch of the node has failed before, has found no machine, or is overdue.
    fn doubts(&self, id: &NodeId, node: &Node, now: Time) -> bool {
        match self.work.get(id) {
            Some(NodeWork::Launching { earlier, .. }) => {
                let usual = self.boot_times.get(&node.label());
                let overdue = usual.map_or(OVERDUE_IF_UNKNOWN, |usual| LEAST_OVERDUE.max(2 * *usual));
                earlier.count > 0
                    || self.unscheduled.get(id).is_some_and(|it| it.is_stuck)
                    || node.state_time + overdue <= now
            }
            Some(NodeWork::LaunchFailed { .. }) => true,
            _ => false,
        }
    }
}
