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

    fn obstacle(
        &self,
        snapshot: &Snapshot,
        _: &Ledger,
        placement: &Placement,
        demand: Demand,
    ) -> Option<WaitReason> {
        let lacking = placement.sources.iter().find_map(|source| match source {
            NodeSource::Launch { label, .. } => Some(label),
            _ => None,
        })?;
        // A drain is the cause if the other hosts could not serve the request even when idle.
        let drain = snapshot.if_active(snapshot.drain_among(self, demand.labels)).and_then(|_| {
            let slots = |label: &LabelName| {
                self.slots(label)
                    .filter(|(host, _)| !is_drained(snapshot, host))
                    .take(demand.labels.len())
                    .collect()
            };
            snapshot.drain_among(self, std::slice::from_ref(label_without_slot(demand.labels, slots)?))
        });
        Some(drain.map_or_else(|| WaitReason::NoFreeSlot(lacking.clone()), Into::into))
    }

    fn is_within_reach(&self, snapshot: &Snapshot, placement: &Placement, demand: Demand) -> bool {
        let pool = placement.pool;
        let is_out = |host: &HostId| pool.health.has_failed(host) || is_drained(snapshot, host);
        // Holds are counted by labels and not by host, since `explain` knows no more of the hosts than that.
        let mut held = BTreeMap::<&[LabelName], usize>::new();
        for node in snapshot.unsettled_nodes.iter().filter_map(|(_, entry)| entry.record()) {
            if node.state == NodeState::Hold
                && node.pool_key() == *pool.key
                && !node.host.as_ref().is_some_and(is_out)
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
                .filter(|(host, _)| !is_out(host) && !is_held(host))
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

fn is_drained(snapshot: &Snapshot, host: &HostId) -> bool {
    snapshot.if_active(snapshot.host_drain(&host.name)).is_some()
}

/// The first label that is left over when each gets one of its `slots` for itself.
fn label_without_slot<'l, 'h>(
    labels: &'l [LabelName],
    slots: impl Fn(&LabelName) -> Vec<(&'h HostId, u32)>,
) -> Option<&'l LabelName> {
    let assigned = assign(&Vec::from_iter(labels.iter().map(slots)));
    labels.iter().zip(assigned).find_map(|(label, slot)| slot.is_none().then_some(label))
}
