//! Requests that have been accepted: by us, or by a launcher that has since gone.

use slipway_model::Entry;
use slipway_model::records::{NodeState, Request, RequestState};
use slipway_model::time::Time;
use slipway_types::{ErrorKind, NodeId, RequestId, ZoneName};

use crate::backing::{self, SlotSetback};
use crate::decision::Decision;
use crate::decline::decline_accepted;
use crate::ledger::Ledger;
use crate::reasons::{DeclineReason, DeleteReason};
use crate::registry::LocalPool;
use crate::snapshot::{Member, Snapshot};
use crate::state::NodeWork;
use crate::step::{Booking, NodeStep, Step, Task};
use crate::{checks, min_ready};

const LOCK_DIRS_PER_STEP: usize = 100;

/// Moves on each request outside the queue that may need something done.
pub fn reconcile(snapshot: &Snapshot, ledger: &mut Ledger) {
    for id in &snapshot.mirror.index().unsettled_requests {
        if let Some(entry) = snapshot.mirror.requests().get(id).filter(|_| !ledger.is_taken(id)) {
            ledger.apply(decide(snapshot, ledger, id, entry));
        }
    }
}

fn decide(snapshot: &Snapshot, ledger: &Ledger, id: &RequestId, entry: &Entry<Request>) -> Decision {
    let pending = entry.record().filter(|request| request.state == RequestState::Pending);
    match (pending, entry.lock.is_ours()) {
        (Some(request), true) => progress(snapshot, ledger, id, request, entry.seen),
        (Some(request), false) if entry.lock.is_free() => recover(snapshot, ledger, id, request),
        (None, true) => {
            let nodes = unless_oversized(snapshot, id, release_nodes(snapshot, id));
            Step::ReleaseRequest { request: id.clone(), nodes }.into()
        }
        _ => Vec::from_iter(min_ready::collect(snapshot, id, entry)).into(),
    }
}

/// Moves on a pending request whose lock we hold.
fn progress(
    snapshot: &Snapshot,
    ledger: &Ledger,
    id: &RequestId,
    request: &Request,
    arrived: Time,
) -> Decision {
    let members = own_members(snapshot, id);
    if snapshot.state.is_stopping {
        // The nodes stay allocated, so that the next launcher can adopt them.
        let nodes = members.iter().map(|member| (member.id.clone(), NodeStep::Unlock));
        return hand_back(snapshot, id, "the launcher is stopping", nodes.collect());
    }
    let start_over = |why: &str| hand_back(snapshot, id, why, release_nodes(snapshot, id));
    let Some((pool, members)) = match_labels(snapshot, request, members) else {
        return start_over("its nodes or its pool have changed");
    };
    if snapshot.if_active(pool.drain).is_some() {
        return start_over("its pool is drained");
    }
    if members.iter().any(|member| snapshot.is_outdated(member.node)) {
        return start_over("its label has changed");
    }
    if snapshot.state.is_oversized(id, pool.key) {
        return decline_accepted(snapshot, id, request, (pool, DeclineReason::Oversized), Vec::new()).into();
    }
    if let Some(why) = members.iter().find_map(|member| snapshot.defect(member.id)) {
        return start_over(why);
    }
    if members.iter().any(|member| checks::is_in_doubt(snapshot, member.id)) {
        return start_over("one of its nodes cannot be checked");
    }
    let spent =
        || snapshot.state.spent_attempts.get(&(id.clone(), pool.key.clone())).copied().unwrap_or_default();
    let fail = |member: &Member, attempts, why| {
        let reason = DeclineReason::LaunchFailed { label: member.node.label(), attempts, why };
        decline_accepted(snapshot, id, request, (pool, reason), release_nodes(snapshot, id)).into()
    };
    // A slot's next attempt is a new node, so that its record never names two backing nodes.
    for member in members.iter().filter(|_| pool.config.backing.is_some()) {
        return match backing::setback(snapshot, member, request, arrived) {
            None => continue,
            Some(SlotSetback::Retire(node, why)) => Decision::node(&node, NodeStep::Retire(why)),
            Some(SlotSetback::StartOver(why)) => start_over(&why),
            Some(SlotSetback::Attempt(why)) if spent() + 1 < pool.provider.attempts => {
                let (request, nodes) =
                    (id.clone(), unless_oversized(snapshot, id, release_nodes(snapshot, id)));
                Step::HandBack { request, why, spends_attempt_in: Some(pool.key.clone()), nodes }.into()
            }
            Some(SlotSetback::Attempt(why) | SlotSetback::Final(why)) => fail(member, spent() + 1, why),
        };
    }
    let work = |member: &Member| snapshot.state.work.get(member.id);
    let not_just_launched =
        Vec::from_iter(members.iter().filter(|it| !matches!(work(it), Some(NodeWork::Launched(_)))));
    if not_just_launched.iter().all(|member| member.node.state == NodeState::Ready) {
        let backing = checks::backing_of(snapshot, members.iter().map(|member| member.id));
        let to_check = Vec::from_iter(not_just_launched.iter().map(|member| member.id).chain(backing));
        return checks::outstanding(snapshot, ledger, &to_check, arrived).unwrap_or_else(|| {
            let (nodes, booking) = (members.iter().map(|it| it.id.clone()).collect(), Booking::default());
            Step::Fulfil { request: id.clone(), nodes, tenant: ledger.tenant_use(request, &booking), booking }
                .into()
        });
    }
    for member in &members {
        let Some(NodeWork::LaunchFailed { error, failures, .. }) = work(member) else { continue };
        let attempts = failures.count.saturating_add(spent());
        match error.kind {
            ErrorKind::NoRoom | ErrorKind::Outage | ErrorKind::NameTaken | ErrorKind::Stuck => {
                return start_over(&error.message);
            }
            ErrorKind::TryAgain | ErrorKind::Gone if attempts < pool.provider.attempts => {}
            _ => return fail(member, attempts, error.to_string()),
        }
    }
    // A node with siblings has to stay in their zone.
    let zones = if members.len() == 1 { pool.zones(&request.labels) } else { Vec::new() };
    members
        .iter()
        .filter(|it| !ledger.is_taken(it.id))
        .map(|member| advance(snapshot, member, &zones))
        .collect()
}

/// Takes one node of an accepted request to its next stage. A retry moves on to the next of `zones`.
fn advance(snapshot: &Snapshot, &Member { id, node, entry }: &Member, zones: &[ZoneName]) -> Decision {
    let launch = || Decision::from(Task::Launch(id.clone()));
    match (node.state, snapshot.state.work.get(id)) {
        (NodeState::Init, _) => Decision::node(id, NodeStep::Start),
        (NodeState::Building, None) => match backing::deadline(snapshot, entry) {
            Some(deadline) => Decision::recheck([deadline]),
            None => launch(),
        },
        (NodeState::Building, Some(NodeWork::Launched(_))) => Decision::node(id, NodeStep::Finish),
        (NodeState::Building, Some(NodeWork::LaunchFailed { .. })) if !node.retrying => {
            let tried = zones.iter().position(|zone| Some(zone) == node.zone.as_ref());
            let next = tried.map(|tried| &zones[(tried + 1) % zones.len()]).or(node.zone.as_ref());
            Decision::node(id, NodeStep::Retry(next.cloned()))
        }
        (NodeState::Building, Some(NodeWork::LaunchFailed { failures, .. })) => {
            launch().not_before(failures.retry_at, snapshot.now)
        }
        (NodeState::Building, Some(NodeWork::Launching { external_id: Some(learnt), .. }))
            if node.external_id.as_ref() != Some(learnt) =>
        {
            Decision::node(id, NodeStep::Identify(learnt.clone()))
        }
        _ => Decision::default(),
    }
}

/// Adopts or hands back a pending request that nobody holds.
fn recover(snapshot: &Snapshot, ledger: &Ledger, id: &RequestId, request: &Request) -> Decision {
    // A session's locks all end at once, but the mirror learns of them one by one.
    let members = snapshot.members(id);
    if members.iter().any(|member| snapshot.mirror.is_stale(&member.id.into())) {
        return Decision::default();
    }
    if let Some(step) = adoption(snapshot, ledger, id, request) {
        return step.into();
    }
    // Building nodes stay allocated, for a launcher with their provider to adopt or delete.
    let free = members.into_iter().filter(|member| member.entry.lock.is_free());
    let nodes = free.filter_map(|Member { id, node, .. }| match node.state {
        NodeState::Init => Some((id.clone(), NodeStep::Remove)),
        NodeState::Ready => Some((id.clone(), NodeStep::Release)),
        _ => None,
    });
    hand_back(snapshot, id, "its launcher has gone", nodes.collect())
}

/// The step that takes over an unlocked request, if its nodes are all there and unlocked.
pub fn adoption(snapshot: &Snapshot, ledger: &Ledger, id: &RequestId, request: &Request) -> Option<Step> {
    let (pool, members) = match_labels(snapshot, request, snapshot.members(id))?;
    let is_sound =
        |it: &Member| it.entry.lock.is_free() && !it.node.retrying && !snapshot.predates_restore(it.id);
    let is_possible = members.iter().all(is_sound)
        && !request.declined_by.contains(pool.id)
        && !snapshot.state.is_stopping
        && ledger.has_locks_to_spare(1 + members.len());
    is_possible
        .then(|| Step::Adopt { request: id.clone(), nodes: members.iter().map(|it| it.id.clone()).collect() })
}

/// Removes a batch of the lock directories that requests have left behind.
pub fn idle_lock_dirs(snapshot: &Snapshot, ledger: &Ledger) -> Option<Step> {
    if snapshot.state.in_flight.values().any(|step| matches!(step, Step::RemoveLockDirs(_))) {
        return None;
    }
    let idle = snapshot.mirror.index().idle_lock_dirs.iter();
    let idle = idle.filter(|id| snapshot.mirror.is_gone(id) && !ledger.is_taken(*id));
    let batch = Vec::from_iter(idle.take(LOCK_DIRS_PER_STEP).cloned());
    (!batch.is_empty()).then_some(Step::RemoveLockDirs(batch))
}

fn own_members<'a>(snapshot: &Snapshot<'a>, request: &RequestId) -> Vec<Member<'a>> {
    snapshot.members(request).into_iter().filter(|member| snapshot.is_ours(member.entry)).collect()
}

/// Puts the nodes in the order of the request's labels, if they answer them all and share a pool of ours.
fn match_labels<'a>(
    snapshot: &Snapshot<'a>,
    request: &Request,
    mut members: Vec<Member<'a>>,
) -> Option<(LocalPool<'a>, Vec<Member<'a>>)> {
    let pool = snapshot.registry.find(&members.first()?.node.pool_key())?;
    let mut matched = Vec::new();
    for label in &request.labels {
        let found =
            members.iter().position(|it| it.node.labels.contains(label) && it.node.pool_key() == *pool.key);
        matched.push(members.remove(found?));
    }
    (members.is_empty() && pool.missing_label(&request.labels).is_none()).then_some((pool, matched))
}

fn hand_back(snapshot: &Snapshot, id: &RequestId, why: &str, nodes: Vec<(NodeId, NodeStep)>) -> Decision {
    Step::HandBack {
        request: id.clone(),
        why: why.to_owned(),
        spends_attempt_in: None,
        nodes: unless_oversized(snapshot, id, nodes),
    }
    .into()
}

/// Nodes that do not fit in their request's transaction are left out, and reconciled one by one afterwards.
fn unless_oversized(
    snapshot: &Snapshot,
    request: &RequestId,
    nodes: Vec<(NodeId, NodeStep)>,
) -> Vec<(NodeId, NodeStep)> {
    if snapshot.state.oversized.contains_key(request) { Vec::new() } else { nodes }
}

/// What becomes of our nodes when their request goes its own way. Good ones are kept for other requests.
pub fn release_nodes(snapshot: &Snapshot, request: &RequestId) -> Vec<(NodeId, NodeStep)> {
    let step = |Member { id, node, .. }| {
        let step = match (node.state, snapshot.state.work.get(id)) {
            (NodeState::Init, _) => NodeStep::Remove,
            _ if snapshot.state.unscheduled.get(id).is_some_and(|it| it.is_stuck) => {
                NodeStep::Delete(DeleteReason::Unschedulable)
            }
            (NodeState::Ready, _) | (_, Some(NodeWork::Launching { .. } | NodeWork::Launched(_))) => {
                NodeStep::Release
            }
            // The record names a stranger's resource, which Nodepool would delete if it found the record.
            (_, Some(NodeWork::LaunchFailed { error, .. })) if error.kind == ErrorKind::NameTaken => {
                NodeStep::Remove
            }
            (_, Some(_)) => NodeStep::Delete(DeleteReason::LaunchFailed),
            (_, None) => NodeStep::Delete(DeleteReason::Unwanted),
        };
        (id.clone(), step)
    };
    own_members(snapshot, request).into_iter().map(step).collect()
}
