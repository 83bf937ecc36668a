//! What to do with one waiting request, given its options.

use slipway_model::Scope;
use slipway_model::records::{PoolKey, Registration};
use slipway_model::time::Time;
use slipway_types::{NodeId, Resources, ZoneName};

use super::options::{Candidate, Options, Queued};
use super::reservation;
use super::turns::{PEER_TURN_TIMEOUT, Turn, awaits_guard, turn};
use crate::admission::Admission;
use crate::decision::Decision;
use crate::decline::{Answer, decline_queued, fail_if_flawed};
use crate::ledger::Ledger;
use crate::placement::Placement;
use crate::reasons::{DeleteReason, WaitReason};
use crate::snapshot::Snapshot;
use crate::step::{Booking, Step};
use crate::{checks, supply};

pub enum Outcome {
    Accept(Step),
    Decline(Step),
    Wait(Wait),
}

pub struct Wait {
    /// The reason of each pool: ours, a peer's or one that has left.
    pub reasons: Vec<(PoolKey, WaitReason)>,
    /// If not, the next request of the class gets its turn.
    pub holds_up_class: bool,
    /// What is reserved, evicted and checked meanwhile, and when to look again.
    pub decision: Decision,
}

pub fn decide(snapshot: &Snapshot, ledger: &Ledger, queued: &Queued, mut options: Options) -> Outcome {
    if let Some(step) = fail_if_flawed(snapshot, queued.id, queued.request) {
        return Outcome::Decline(step);
    }
    let unable =
        options.unable.iter().map(|(pool, why)| (pool.key.clone(), WaitReason::Unable(why.clone().into())));
    let mut reasons = Vec::from_iter(unable);
    // A decline is for good, so none is written while another of our pools is willing and no peer could be waiting
    // for it.
    let must_answer =
        if options.peers.is_empty() { options.candidates.is_empty() } else { !options.unable.is_empty() };
    if must_answer {
        match decline_queued(snapshot, queued.id, queued.request, options.unable.clone()) {
            Answer::Write(step) => return Outcome::Decline(step),
            Answer::Await(pools) => reasons.extend(pools),
        }
    }
    // A silent pool still gets a turn at each new request, in which it can show that it is back.
    let turn_ends = queued.arrived + PEER_TURN_TIMEOUT;
    let is_silent = |peer: &&Registration| snapshot.state.is_silent(&peer.key(), snapshot.now);
    let silent_turn_ends = options.peers.iter().any(is_silent).then_some(turn_ends);
    if snapshot.has_passed(turn_ends) {
        reasons.extend(
            options.peers.extract_if(.., |peer| is_silent(peer)).map(|it| (it.key(), WaitReason::Silent)),
        );
    }
    let (mut options, preference) = options.preferred(snapshot, queued);
    reasons.extend(preference.passed_over);
    options.avoid_unschedulable(snapshot, ledger, queued.demand.labels);
    let Options { mut candidates, peers, .. } = options;

    let in_turn = candidates_in_turn(&candidates, &peers);
    let (holds_up_class, decision) = match in_turn.iter().position(|it| it.blocked_by.is_none()) {
        None => make_room(snapshot, ledger, queued, in_turn).unwrap_or_else(|| {
            let reserve = || reservation::for_blocked(snapshot, ledger, queued, &candidates, &peers).into();
            (true, once_it_reserves(snapshot, queued, reserve))
        }),
        Some(best) => {
            let Turn { is_ours, is_same_pool } = match snapshot.has_passed(turn_ends) {
                true => Turn { is_ours: true, is_same_pool: false },
                false => turn(snapshot, ledger, queued, &candidates, best, &peers),
            };
            // Two launchers that take quota at once make each other's steps fail at the guard, so ours follow the peer's.
            let shared = Vec::from_iter(
                guarded(snapshot, &candidates[best].placement.charges).filter(|_| is_same_pool),
            );
            if is_ours && !shared.iter().any(|scope| awaits_guard(snapshot, scope)) {
                return accept(snapshot, ledger, queued, candidates.swap_remove(best).placement);
            }
            let holds_up_class = !shared.is_empty();
            candidates[best].blocked_by = Some(WaitReason::PeersTurn);
            (holds_up_class, Decision::recheck([turn_ends]))
        }
    };
    let ours = candidates
        .into_iter()
        .map(|it| (it.placement.pool.key.clone(), it.blocked_by.unwrap_or(WaitReason::BetterPool)));
    reasons
        .extend(ours.chain(peers.iter().map(|peer| (peer.key(), WaitReason::Peer { paused: peer.paused }))));
    Outcome::Wait(Wait {
        reasons,
        holds_up_class,
        decision: decision.and(Decision::recheck(preference.ends_at.into_iter().chain(silent_turn_ends))),
    })
}

/// Reserves room for a request that cannot be written just now. Zuul locks one whenever it revises its priority, and
/// the room that has been gathered for it must outlast that.
pub fn hold_place(snapshot: &Snapshot, ledger: &Ledger, queued: &Queued, options: Options) -> Decision {
    once_it_reserves(snapshot, queued, || {
        let (Options { candidates, peers, .. }, _) = options.preferred(snapshot, queued);
        match candidates.iter().find(|it| it.blocked_by.is_none()) {
            Some(fitting) => reservation::whole(&fitting.placement).into(),
            None => reservation::for_blocked(snapshot, ledger, queued, &candidates, &peers).into(),
        }
    })
}

fn once_it_reserves(snapshot: &Snapshot, queued: &Queued, reserve: impl FnOnce() -> Decision) -> Decision {
    if snapshot.has_passed(queued.reserves_from) {
        reserve()
    } else {
        Decision::recheck([queued.reserves_from])
    }
}

/// The candidates whose priority is no worse than that of the best pool, ours or a peer's, that is not paused.
fn candidates_in_turn<'c, 'a>(
    candidates: &'c [Candidate<'a>],
    peers: &[&Registration],
) -> &'c [Candidate<'a>] {
    let ours =
        candidates.iter().filter(|it| !it.blocked_by.as_ref().is_some_and(WaitReason::pauses_the_pool));
    let theirs = peers.iter().filter(|peer| !peer.paused).map(|peer| peer.priority);
    let best = ours.map(Candidate::priority).chain(theirs).min();
    &candidates[..candidates.partition_point(|it| best.is_none_or(|best| it.priority() <= best))]
}

/// Takes the first candidate in which evictions, or the deletions under way, will make room, and reserves that room.
/// Also returns whether the class is held up: without a reservation, each of its requests would count on the same room.
fn make_room(
    snapshot: &Snapshot,
    ledger: &Ledger,
    queued: &Queued,
    blocked: &[Candidate],
) -> Option<(bool, Decision)> {
    let (candidate, victims) = blocked.iter().find_map(|it| {
        let blocked = (&it.placement, it.blocked_by.as_ref()?);
        Some((it, supply::of(it.placement.pool).evictions(snapshot, ledger, blocked, queued.demand)?))
    })?;
    let evict = |id: &NodeId| Decision::delete(id, DeleteReason::RoomFor(queued.id.clone()));
    let room = reservation::awaited(snapshot, queued, candidate);
    let tenants =
        || reservation::in_tenant(snapshot, ledger, queued, std::slice::from_ref(candidate), &[]).into();
    let holds_up_class = room.is_none();
    let decision = Decision::from_iter(victims.iter().map(evict)).and(room.unwrap_or_default());
    Some((holds_up_class, decision.and(once_it_reserves(snapshot, queued, tenants))))
}

/// The scopes among the charges that have a limit, and so a guard.
fn guarded<'a>(snapshot: &'a Snapshot, charges: &'a [(Scope, Resources)]) -> impl Iterator<Item = &'a Scope> {
    charges.iter().map(|(scope, _)| scope).filter(|scope| snapshot.limits(scope).is_some())
}

/// Takes the request, unless its ready nodes have to be checked first.
fn accept(snapshot: &Snapshot, ledger: &Ledger, queued: &Queued, placement: Placement) -> Outcome {
    let (is_ready, reused) = (placement.is_ready(), Vec::from_iter(placement.reused()));
    let to_check =
        || Vec::from_iter(placement.reused().chain(checks::backing_of(snapshot, placement.reused())));
    if is_ready && let Some(checks) = checks::outstanding(snapshot, ledger, &to_check(), queued.arrived) {
        let reasons = vec![(placement.pool.key.clone(), WaitReason::Checking)];
        return Outcome::Wait(Wait {
            reasons,
            holds_up_class: false,
            decision: checks.and(reservation::whole(&placement)),
        });
    }
    let (request, nodes) = (queued.id.clone(), reused.into_iter().cloned().collect());
    let zone = zone(snapshot, ledger, queued, &placement);
    let Placement { pool, sources, charges } = placement;
    let booking = Booking { guarded: guarded(snapshot, &charges).cloned().collect(), charges };
    Outcome::Accept(match is_ready {
        true => Step::Fulfil { request, nodes, tenant: ledger.tenant_use(queued.request, &booking), booking },
        false => Step::Accept { request, pool: pool.key.clone(), sources, zone, booking },
    })
}

/// The request's zone: a reused node's if there is one, or else any in which launches work. A request that comes back
/// may get another.
fn zone(snapshot: &Snapshot, ledger: &Ledger, queued: &Queued, placement: &Placement) -> Option<ZoneName> {
    let zones = Admission { snapshot, ledger, placement, labels: queued.demand.labels }.open_zones();
    let millis = snapshot.now.since(Time::EPOCH).as_millis() as usize;
    zones.get(queued.id.number().wrapping_add(millis).checked_rem(zones.len())?).cloned()
}
