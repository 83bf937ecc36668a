//! Keeping up what is stored for `explain`: the launcher's status, notes on launches, and past failures.

use std::cell::LazyCell;
use std::time::Duration;

use slipway_model::records::NodeState;
use slipway_model::{Entry, Key};

use crate::decision::Decision;
use crate::ledger::Ledger;
use crate::snapshot::Snapshot;
use crate::state::NodeWork;
use crate::step::Step;

/// A note waits this long for each launch under way. In a burst every launch is slow for a moment, and its note would
/// cost ZooKeeper two transactions beside the launch's three.
const NOTE_DELAY_PER_LAUNCH: Duration = Duration::from_millis(50);
const MAX_FAILURES: usize = 1000;
const FAILURE_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

pub fn updates(snapshot: &Snapshot, ledger: &Ledger) -> Decision {
    Decision::from(statuses(snapshot)).and(notes(snapshot)).and(old_failures(snapshot, ledger))
}

fn statuses(snapshot: &Snapshot) -> Vec<Step> {
    let (wanted, stored) = (&snapshot.state.statuses, snapshot.mirror.statuses());
    let is_stored =
        |znode, bytes: &[u8]| stored.get(znode).and_then(Entry::record).is_some_and(|it| it.0.is(bytes));
    let changed = wanted.iter().filter(|(znode, bytes)| !is_stored(*znode, bytes));
    let unwanted = stored.iter().filter(|(znode, entry)| entry.ours && !wanted.contains_key(*znode));
    let writes = changed.map(|(znode, _)| Step::PublishStatus { znode: znode.clone() });
    writes.chain(unwanted.map(|(znode, _)| Step::Erase(Key::LauncherStatus(znode.clone())))).collect()
}

fn notes(snapshot: &Snapshot) -> Decision {
    let (mirror, wanted) = (snapshot.mirror, &snapshot.state.launch_notes);
    let stored = |node| Some(&mirror.notes().get(node)?.record()?.reason);
    let changed = wanted.iter().filter(|(node, reason)| stored(*node) != Some(*reason));
    let delay = LazyCell::new(|| {
        let launches = snapshot.state.work.values().filter(|it| matches!(it, NodeWork::Launching { .. }));
        NOTE_DELAY_PER_LAUNCH.saturating_mul(launches.count().try_into().unwrap_or(u32::MAX))
    });
    let unwanted = mirror.notes().keys().filter(|id| {
        let is_building = mirror.node(id).is_some_and(|node| node.state == NodeState::Building);
        !wanted.contains_key(*id) && !mirror.is_stale(&(*id).into()) && !is_building
    });
    let writes = changed.filter_map(|(node, reason)| {
        let write = Decision::from(Step::Note { node: node.clone(), reason: reason.clone() });
        Some(write.not_before(mirror.nodes().get(node)?.seen + *delay, snapshot.now))
    });
    writes.chain(unwanted.map(|node| Step::Erase(Key::Note(node.clone())).into())).collect()
}

fn old_failures(snapshot: &Snapshot, ledger: &Ledger) -> Decision {
    let failures = &snapshot.mirror.index().failures;
    let mut decision = Decision::default();
    for (older, (time, id)) in failures.iter().enumerate() {
        if failures.len() - older <= MAX_FAILURES && !snapshot.has_passed(*time + FAILURE_RETENTION) {
            return decision.and(Decision::recheck([*time + FAILURE_RETENTION]));
        } else if decision.steps.len() == ledger.spare_steps() {
            break;
        }
        let key = Key::Failure(id.clone());
        decision.steps.extend((!ledger.is_taken(key.clone())).then_some(Step::Erase(key)));
    }
    decision
}
