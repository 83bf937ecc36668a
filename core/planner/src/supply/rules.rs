//! The questions that each kind of supply answers in its own way.

use slipway_types::NodeId;

use crate::ledger::Ledger;
use crate::placement::{Demand, Placement};
use crate::reasons::{DeclineReason, WaitReason};
use crate::snapshot::Snapshot;

pub trait Supply {
    /// Whether a spare node counts towards its pool's limits. If not, it begins to when it is handed out.
    fn counts_spares(&self) -> bool;

    /// Why the supply could never meet the demand, whatever its limits.
    fn refuses(&self, demand: Demand) -> Option<DeclineReason>;

    /// What stands in the way of a placement that fits all limits.
    fn obstacle(
        &self,
        snapshot: &Snapshot,
        ledger: &Ledger,
        placement: &Placement,
        demand: Demand,
    ) -> Option<WaitReason>;

    /// Whether waiting can be enough. A hold, a host's trouble or a backend's lack of room can last for days, and
    /// nothing is reserved for a request that needs their end.
    fn is_within_reach(&self, snapshot: &Snapshot, placement: &Placement, demand: Demand) -> bool;

    /// The spare nodes whose deletion, on top of those under way, makes room. `None` if no deletions would.
    fn evictions(
        &self,
        snapshot: &Snapshot,
        ledger: &Ledger,
        blocked: (&Placement, &WaitReason),
        demand: Demand,
    ) -> Option<Vec<NodeId>>;
}
