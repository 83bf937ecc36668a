//! The end of a backing node: it is retired, loses its spare slots, and is given back once it is empty.

use std::collections::BTreeSet;
use std::time::Duration;

use slipway_model::records::{Node, NodeState};
use slipway_model::time::Time;
use slipway_types::NodeId;

use super::node::BackingNode;
use super::scarcity::{TURN, is_full};
use crate::decision::Decision;
use crate::input::HEARTBEAT_TIMEOUT;
use crate::ledger::Ledger;
use crate::reasons::{DeleteReason, RetireReason};
use crate::snapshot::Snapshot;
use crate::spares::SETTLE_TIME;
use crate::step::NodeStep;

/// Nodepool writes `used` and then unlocks. A lock that is still there after this long has outlived its launcher.
const UNLOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// Writes down each lasting flaw, for the next launcher. Only the launcher that has the backing node's own provider can
/// find it dead, and that may not be the one that has its slots.
pub fn retire(snapshot: &Snapshot, ledger: &mut Ledger) {
    for backing in BackingNode::all(snapshot) {
        let is_ours = backing.is_ours(snapshot);
        let is_marked_as_failed = backing.lease.failed && !backing.lease.retired;
        ledger.apply(match backing.flaw(snapshot) {
            Some(why @ RetireReason::Dead(_))
                if !is_marked_as_failed && (is_ours || snapshot.manages(&backing.node.provider)) =>
            {
                Decision::node(backing.id, NodeStep::Retire(why))
            }
            Some(why @ RetireReason::MaxAge) if is_ours => Decision::node(backing.id, NodeStep::Retire(why)),
            _ => Decision::recheck(backing.expires().filter(|_| is_ours)),
        });
    }
}

/// Deletes the spare slots that no job should get, and those that only keep a backing node from going.
pub fn discard_spares(snapshot: &Snapshot, ledger: &mut Ledger) {
    for pool in &snapshot.registry.local {
        for (label, config) in pool.config.backing.iter().flatten() {
            let spares = Vec::from_iter(
                snapshot.spares(pool.key, label).filter_map(|id| Some((id, snapshot.mirror.node(id)?))),
            );
            let target = crate::target::spare_target(snapshot, label) as usize;
            for (older, (id, node)) in spares.iter().enumerate() {
                ledger.apply(match why_unfit(snapshot, node) {
                    Some(reason) => Decision::discard(id, reason),
                    None if older + target < spares.len() => Decision::discard(id, DeleteReason::SurplusSlot)
                        .not_before(node.state_time + config.grace_time, snapshot.now),
                    None => continue,
                });
            }
        }
    }
}

fn why_unfit(snapshot: &Snapshot, spare: &Node) -> Option<DeleteReason> {
    let Some(backing) =
        spare.backed_slot.as_ref().and_then(|it| BackingNode::get(snapshot, &it.backing_node))
    else {
        return Some(DeleteReason::Dead("its backing node has gone".to_owned()));
    };
    if let Some(flaw) = backing.flaw(snapshot) {
        return Some(DeleteReason::Dead(format!("backing node {} gets no more jobs, as {flaw}", backing.id)));
    }
    let has_only_spares = backing.slots(snapshot).all(|(_, slot)| slot.is_spare());
    (has_only_spares && is_full(snapshot, &backing.node.pool_key())).then_some(DeleteReason::RoomForJobs)
}

/// Gives back the empty backing nodes whose time is up, but for the `wanted` ones.
pub fn give_back(snapshot: &Snapshot, ledger: &mut Ledger, wanted: &BTreeSet<&NodeId>) {
    // The step passes the provider's guard, as a new slot does.
    for backing in
        BackingNode::all(snapshot).filter(|it| snapshot.state.guards_are_open && !wanted.contains(it.id))
    {
        let end = if backing.is_ours(snapshot) {
            end_of_ours(snapshot, backing)
        } else {
            end_of_unowned(snapshot, backing)
        };
        if let Some((due, why)) = end {
            let is_unlocking = backing.node.state == NodeState::Used;
            let due = if is_unlocking { backing.changed + UNLOCK_TIMEOUT } else { due };
            ledger.apply(Decision::node(backing.id, NodeStep::GiveBack(why)).not_before(due, snapshot.now));
        }
    }
}

fn end_of_ours(snapshot: &Snapshot, backing: BackingNode) -> Option<(Time, RetireReason)> {
    let idle_since = *snapshot.state.backing.idle_since.get(backing.id)?;
    Some(match (backing.flaw(snapshot), backing.config) {
        (Some(why @ RetireReason::NoSuchLabel), _) => (snapshot.state.configured_at + SETTLE_TIME, why),
        (Some(why), _) => (snapshot.now, why),
        (None, config) => {
            let config = config?;
            let is_in_the_way = is_full(snapshot, &backing.node.pool_key());
            let grace = if is_in_the_way { config.grace_time.min(TURN) } else { config.grace_time };
            let due = (idle_since + grace).max(backing.lease.launched + config.min_retention);
            (due, RetireReason::Idle)
        }
    })
}

/// The slots' provider has been removed or renamed. Nobody may be left to delete its slots, or to end their
/// holds, so they go with their backing node.
fn end_of_unowned(snapshot: &Snapshot, backing: BackingNode) -> Option<(Time, RetireReason)> {
    let (mirror, provider) = (snapshot.mirror, &backing.lease.provider);
    let since = *snapshot.state.backing.unowned_since.get(provider)?;
    let is_our_concern = snapshot.manages(&backing.node.provider)
        || snapshot.config.providers.contains_key(provider)
        || snapshot.state.retired.contains_key(provider);
    let hold_ends = |slot: &Node| slot.hold_ends(snapshot.config.max_hold_age);
    let holds = backing.slots(snapshot).filter_map(|(_, slot)| hold_ends(slot));
    let is_in_use = |(id, slot): (&NodeId, &Node)| {
        let is_promised = slot.state == NodeState::Ready
            && slot.allocated_to.as_ref().is_some_and(|it| !mirror.is_gone(it));
        (slot.state == NodeState::Hold && hold_ends(slot).is_none())
            || is_promised
            || !mirror.lock(&id.into()).is_free()
            || mirror.is_stale(&id.into())
    };
    (is_our_concern && !backing.slots(snapshot).any(is_in_use))
        .then_some((holds.fold(since + HEARTBEAT_TIMEOUT, Time::max), RetireReason::Unowned))
}
