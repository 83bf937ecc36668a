//! Slots on backing nodes. The queue treats them as launches: a request is accepted first, and its nodes then wait for
//! their places, which `backing` finds.

use slipway_types::NodeId;

use super::launched::Launched;
use super::rules::Supply;
use crate::backing;
use crate::ledger::Ledger;
use crate::placement::{Demand, Placement};
use crate::reasons::{DeclineReason, WaitReason};
use crate::snapshot::Snapshot;

/// The slots that may wait at once, in all providers together. Each holds locks, and must leave the launcher enough
/// to launch its backing node.
const MAX_WAITING: usize = 1000;

pub struct Backed;

impl Supply for Backed {
    fn counts_spares(&self) -> bool {
        true
    }

    fn refuses(&self, _: Demand) -> Option<DeclineReason> {
        None
    }

    fn obstacle(
        &self,
        snapshot: &Snapshot,
        ledger: &Ledger,
        placement: &Placement,
        demand: Demand,
    ) -> Option<WaitReason> {
        let provider = &placement.pool.key.provider;
        // Each provider has a share of its own, since one's slots may be another's backing nodes.
        let providers = snapshot.config.providers.values();
        let sharers = providers.filter(|it| it.pools.values().any(|pool| pool.backing.is_some())).count();
        let is_crowded = ledger.launches(provider) as usize >= MAX_WAITING.div_ceil(sharers.max(1));
        let would_take_room = || {
            let mut wanted =
                demand.labels.iter().filter_map(|label| snapshot.config.backing(provider, label));
            demand.is_min_ready && wanted.any(|it| backing::is_scarce(snapshot, &it.label))
        };
        Launched.obstacle(snapshot, ledger, placement, demand).or_else(|| {
            (placement.launches() > 0 && (is_crowded || would_take_room())).then_some(WaitReason::NoBacking)
        })
    }

    fn is_within_reach(&self, _: &Snapshot, _: &Placement, _: Demand) -> bool {
        true
    }

    fn evictions(
        &self,
        snapshot: &Snapshot,
        ledger: &Ledger,
        blocked: (&Placement, &WaitReason),
        demand: Demand,
    ) -> Option<Vec<NodeId>> {
        Launched.evictions(snapshot, ledger, blocked, demand)
    }
}
