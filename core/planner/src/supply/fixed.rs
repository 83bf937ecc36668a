//! Slots on hosts that exist already. Such a pool launches nothing, so a [`NodeSource::Launch`] stands for a slot
//! that is not free yet.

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
        let lacking = label_without_slot(self, demand.labels, |_, _| true);
        lacking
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
        let (mirror, pool) = (snapshot.mirror, placement.pool);
        let is_usable = |host: &HostId, slot: u32| {
            let ids =
                mirror.index().slots.get(&(pool.key.provider.clone(), host.clone())).into_iter().flatten();
            let held =
                ids.filter_map(|id| mirror.node(id)).filter(|node| node.state == NodeState::Hold).count();
            let has_failed =
                pool.health.status().is_some_and(|it| matches!(it.hosts.get(host), Some(Err(_))));
            !has_failed && slot as usize >= held
        };
        label_without_slot(self, demand.labels, is_usable).is_none()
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

/// The first label that is left over when each gets a usable slot of its own.
fn label_without_slot<'l>(
    hosts: &Hosts,
    labels: &'l [LabelName],
    is_usable: impl Fn(&HostId, u32) -> bool,
) -> Option<&'l LabelName> {
    let slots = |label: &LabelName| {
        hosts.slots(label).filter(|(host, slot)| is_usable(host, *slot)).take(labels.len()).collect()
    };
    let assigned = assign(&Vec::from_iter(labels.iter().map(slots)));
    labels.iter().zip(assigned).find_map(|(label, slot)| slot.is_none().then_some(label))
}
