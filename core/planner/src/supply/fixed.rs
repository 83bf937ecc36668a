//! Slots on hosts that exist already. Such a pool launches nothing, so a [`NodeSource::Launch`] stands for a slot
//! that is not free yet.

use std::collections::BTreeMap;

use slipway_model::records::NodeState;
use slipway_types::{HostId, Hosts, LabelName, NodeId};

use super::matching::assign;
use super::rules::Supply;
use crate::ledger::Ledger;
use crate::placement::{Demand, Placement};
use crate::reasons::{DeclineReason, WaitReason};
use crate::snapshot::Snapshot;
use crate::step::NodeSource;

impl Supply for Hosts {
    fn counts_spares(&self) -> bool {
        false
    }

    fn refuses(&self, demand: Demand) -> Option<DeclineReason> {
        label_without_slot(demand.labels, |label| self.slots(label).take(demand.labels.len()).collect())
            .cloned()
            .map(DeclineReason::TooFewSlots)
            .or((!demand.may_reuse).then_some(DeclineReason::LaunchesNothing))
    }

    fn obstacle(&self, _: &Snapshot, _: &Ledger, placement: &Placement, _: Demand) -> Option<WaitReason> {
        placement.sources.iter().find_map(|source| match source {
            NodeSource::Launch { label, .. } => Some(WaitReason::NoFreeSlot(label.clone())),
            _ => None,
        })
    }

    fn is_within_reach(&self, snapshot: &Snapshot, placement: &Placement, demand: Demand) -> bool {
        let pool = placement.pool;
        let has_failed =
            |host: &HostId| pool.health.status().is_some_and(|it| matches!(it.hosts.get(host), Some(Err(_))));
        // Holds are counted by labels and not by host, since `explain` knows no more of the hosts than that.
        let mut held = BTreeMap::<&[LabelName], usize>::new();
        for node in snapshot.unsettled_nodes.iter().filter_map(|(_, entry)| entry.record()) {
            if node.state == NodeState::Hold
                && node.pool_key() == *pool.key
                && !node.host.as_ref().is_some_and(has_failed)
            {
                *held.entry(&node.labels).or_default() += 1;
            }
        }
        let usable_slots = |label: &LabelName| {
            let mut held = held.clone();
            let mut is_held = move |host: &HostId| {
                let count = self.get(host).and_then(|host| held.get_mut(&host.labels[..]));
                count.filter(|count| **count > 0).map(|count| *count -= 1).is_some()
            };
            self.slots(label)
                .filter(|(host, _)| !has_failed(host) && !is_held(host))
                .take(demand.labels.len())
                .collect()
        };
        label_without_slot(demand.labels, usable_slots).is_none()
    }

    fn evictions(
        &self,
        _: &Snapshot,
        _: &Ledger,
        _: (&Placement, &WaitReason),
        _: Demand,
    ) -> Option<Vec<NodeId>> {
        None
    }
}

/// The first label that is left over when each gets one of its `slots` for itself.
fn label_without_slot<'l, 'h>(
    labels: &'l [LabelName],
    slots: impl Fn(&LabelName) -> Vec<(&'h HostId, u32)>,
) -> Option<&'l LabelName> {
    let assigned = assign(&Vec::from_iter(labels.iter().map(slots)));
    labels.iter().zip(assigned).find_map(|(label, slot)| slot.is_none().then_some(label))
}
