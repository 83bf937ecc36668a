//! Making sure that a ready node is still alive before a job gets it.
//!
//! The node is not locked for this. The hand-over's transaction finds out if anyone took it meanwhile.

use std::collections::BTreeSet;
use std::time::Duration;

use slipway_model::records::PoolKey;
use slipway_model::time::Time;
use slipway_types::{ErrorKind, LabelName, NodeId};

use crate::decision::Decision;
use crate::ledger::Ledger;
use crate::snapshot::Snapshot;
use crate::state::{Check, LauncherState, ProviderHealth};

/// How long a check vouches for a node.
const CHECK_LIFETIME: Duration = Duration::from_secs(2);
/// When a check counts as slow. Other spare nodes are then checked too, or each silent host would cost a whole timeout.
const SLOW_CHECK: Duration = Duration::from_millis(500);
const MAX_ALTERNATIVES: usize = 256;
/// How long after a connect a request waits for a spare node's audit, before it has a new node launched instead.
const AUDIT_WAIT: Duration = Duration::from_secs(5);

pub fn is_slow(snapshot: &Snapshot, id: &NodeId) -> bool {
    let running = snapshot.state.checks.get(id).filter(|check| check.outcome.is_none());
    running.is_some_and(|check| snapshot.has_passed(check.began + SLOW_CHECK))
}

/// What has to happen before the ready `nodes` are handed over. `None` once each has passed a check that began after
/// the request `arrived`.
pub fn outstanding(
    snapshot: &Snapshot,
    ledger: &Ledger,
    nodes: &[&NodeId],
    arrived: Time,
) -> Option<Decision> {
    if nodes.iter().any(|id| awaits_audit(snapshot, id)) {
        return Some(Decision::recheck([snapshot.watching_since() + AUDIT_WAIT]));
    }
    let nodes = Vec::from_iter(nodes.iter().copied().filter(|id| is_checked_before_use(snapshot, id)));
    let passed_at = |id: &NodeId| match snapshot.state.checks.get(id)? {
        Check { began, outcome: Some((ended, Ok(_))) } if *began >= arrived => Some(*ended),
        _ => None,
    };
    let is_fresh = |ended: Time| !snapshot.has_passed(ended + CHECK_LIFETIME);
    let is_under_way = nodes.iter().any(|id| ledger.is_checking(id));
    // The last check has to be fresh, not each: under a rate limit they never all would be at once.
    let ends: Option<Vec<_>> = nodes.iter().map(|id| passed_at(id)).collect();
    if !is_under_way && ends.is_some_and(|ends| ends.into_iter().max().is_none_or(is_fresh)) {
        return None;
    }
    let unchecked =
        nodes.into_iter().filter(|id| !passed_at(id).is_some_and(|ended| is_under_way || is_fresh(ended)));
    Some(unchecked.map(|id| start(snapshot, id)).collect())
}

/// The backing nodes of those `nodes` that are slots, as far as our backends can be asked about them. A job on a
/// machine that runs already does not need its backend, so an outage holds up none.
pub fn backing_of<'a>(
    snapshot: &Snapshot<'a>,
    nodes: impl Iterator<Item = &'a NodeId>,
) -> BTreeSet<&'a NodeId> {
    let can_be_asked = |id: &&NodeId| {
        let provider = snapshot.mirror.node(id).map(|node| &node.provider).filter(|it| snapshot.manages(it));
        let health = provider.and_then(|it| snapshot.state.providers.get(it));
        health.is_some_and(|it| !matches!(it, ProviderHealth::Down { .. })) && !is_in_doubt(snapshot, id)
    };
    let backing = nodes.filter_map(|id| Some(&snapshot.mirror.node(id)?.backed_slot.as_ref()?.backing_node));
    backing.filter(can_be_asked).collect()
}

/// Whether a ready node has to wait until the backends' resources have been compared with the tree. Any provider's can
/// show a restore, so a node from before the connect waits for all that are not down.
fn awaits_audit(snapshot: &Snapshot, id: &NodeId) -> bool {
    let LauncherState { unaudited, providers, .. } = snapshot.state;
    let is_pending = |provider| !matches!(providers.get(provider), Some(ProviderHealth::Down { .. }));
    let node = snapshot.mirror.node(id).filter(|node| !unaudited.is_empty() && node.host.is_none());
    node.is_some_and(|node| {
        let is_older = node.created.is_none_or(|created| created <= snapshot.watching_since());
        unaudited.contains(&node.provider) || (is_older && unaudited.iter().any(is_pending))
    })
}

fn is_checked_before_use(snapshot: &Snapshot, id: &NodeId) -> bool {
    let label = snapshot.mirror.node(id).and_then(|node| snapshot.offered_label(node));
    label.is_some_and(|(_, label)| label.checked_before_use)
}

/// Whether the backend has to answer before the ready node is handed over.
pub fn needs_backend(snapshot: &Snapshot, id: &NodeId) -> bool {
    awaits_audit(snapshot, id) || is_checked_before_use(snapshot, id)
}

/// Whether the check that the node needs has failed by the backend's fault. The node is kept, and checked again.
pub fn is_in_doubt(snapshot: &Snapshot, id: &NodeId) -> bool {
    let outcome = snapshot.state.checks.get(id).and_then(|check| check.outcome.as_ref());
    outcome.is_some_and(|(_, result)| result.as_ref().is_err_and(|error| error.kind == ErrorKind::Outage))
        && is_checked_before_use(snapshot, id)
}

/// Whether requests should do without a spare node: it is in doubt, or has waited long for another provider's audit.
pub fn is_held_back(snapshot: &Snapshot, id: &NodeId) -> bool {
    let awaits_another = awaits_audit(snapshot, id)
        && snapshot.has_passed(snapshot.watching_since() + AUDIT_WAIT)
        && snapshot.mirror.node(id).is_some_and(|node| !snapshot.state.unaudited.contains(&node.provider));
    awaits_another || is_in_doubt(snapshot, id)
}

/// Checks the other spare nodes of a pool and label, once a check that a request waits for has become slow.
pub fn alternatives(snapshot: &Snapshot, ledger: &Ledger, pool: PoolKey, label: LabelName) -> Decision {
    let (checks, now) = (&snapshot.state.checks, snapshot.now);
    let spares = snapshot.spares(&pool, &label).take(MAX_ALTERNATIVES);
    let began = |id| checks.get(id).filter(|check| check.outcome.is_none()).map_or(now, |check| check.began);
    let Some(first) = spares.clone().filter(|id| ledger.is_checking(id)).map(began).min() else {
        return Decision::default();
    };
    if !snapshot.has_passed(first + SLOW_CHECK) {
        return Decision::recheck([first + SLOW_CHECK]);
    }
    let is_unknown = |id: &&NodeId| {
        let ended = checks.get(*id).and_then(|check| Some(check.outcome.as_ref()?.0));
        ended.is_none_or(|ended| snapshot.has_passed(ended + CHECK_LIFETIME))
    };
    spares.filter(is_unknown).map(|id| start(snapshot, id)).collect()
}

/// Checks the node, unless its label has gone, a check is running, or it is known to be dead.
pub fn start(snapshot: &Snapshot, id: &NodeId) -> Decision {
    let node = snapshot.mirror.node(id).filter(|node| snapshot.manages(&node.provider));
    if node.and_then(|node| snapshot.offered_label(node)).is_none() {
        return Decision::default();
    }
    let check = Decision { checks: vec![id.clone()], ..Decision::default() };
    match snapshot.state.checks.get(id).map(|check| &check.outcome) {
        None | Some(Some((_, Ok(_)))) => check,
        Some(Some((ended, Err(_)))) if snapshot.defect(id).is_none() => {
            check.not_before(*ended + CHECK_LIFETIME, snapshot.now)
        }
        Some(_) => Decision::default(),
    }
}
