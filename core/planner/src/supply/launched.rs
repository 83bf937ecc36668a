//! Nodes that a backend makes on demand.

use slipway_model::records::BreakerCause;
use slipway_types::NodeId;

use super::eviction;
use super::rules::Supply;
use crate::admission::Admission;
use crate::ledger::Ledger;
use crate::placement::{Demand, Placement};
use crate::reasons::{DeclineReason, WaitReason};
use crate::snapshot::Snapshot;

pub struct Launched;

impl Supply for Launched {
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
        let pool = placement.pool;
        if !placement.is_ready() && !ledger.has_locks_to_spare(placement.locks()) {
            return Some(WaitReason::Locks);
        }
        if placement.launches() == 0 {
            return None;
        }
        let admission = Admission { snapshot, ledger, placement, labels: demand.labels };
        if let Some(breaker) = admission.blocker(BreakerCause::NoRoom) {
            return Some(WaitReason::BackendFull { why: breaker.reason.clone(), until: breaker.until });
        }
        // As in Nodepool, a request of several nodes may pass the limit, or it could never start.
        let limit = pool.provider.max_concurrency?;
        (ledger.launches(&pool.key.provider) >= limit).then_some(WaitReason::Concurrency(limit))
    }

    fn is_within_reach(&self, snapshot: &Snapshot, placement: &Placement, demand: Demand) -> bool {
        placement.launches() == 0
            || !placement.pool.breakers.iter().any(|it| it.is_hopeless_for_now(demand.labels, snapshot.now))
    }

    fn evictions(
        &self,
        snapshot: &Snapshot,
        ledger: &Ledger,
        (placement, reason): (&Placement, &WaitReason),
        demand: Demand,
    ) -> Option<Vec<NodeId>> {
        let victims = match reason {
            WaitReason::Limit(scope, _) | WaitReason::Behind(scope) if !scope.is_tenant() => {
                eviction::to_fit_limits(snapshot, ledger, placement)?
            }
            WaitReason::BackendFull { .. } => {
                vec![eviction::after_no_room(snapshot, ledger, placement, demand.labels)?]
            }
            _ => return None,
        };
        ledger.has_locks_to_spare(victims.len()).then_some(victims)
    }
}
