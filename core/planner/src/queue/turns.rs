//! Which of the equal pools of several launchers takes a request.

use std::time::Duration;

use slipway_model::records::{PoolKey, Registration};
use slipway_model::{Key, Scope};
use slipway_types::PoolId;

use super::options::{Candidate, Queued};
use crate::booting;
use crate::ledger::Ledger;
use crate::placement::Speed;
use crate::snapshot::Snapshot;
use crate::step::Step;

/// How long an equal pool of another launcher has its turn to itself. Nodepool looks once a second.
pub const PEER_TURN_TIMEOUT: Duration = Duration::from_millis(2500);
/// How many requests in a row make one turn of the Slipway launchers that share a pool.
const SHARED_TURN: usize = 16;

pub struct Turn {
    pub is_ours: bool,
    /// Several take turns, and all are Slipway launchers with one pool between them.
    pub is_same_pool: bool,
}

/// Acting in milliseconds, we would win every race against an equal pool, and a canary would get all the traffic. So
/// equal pools take turns by the request's number, those with ready or booting nodes first.
pub fn turn(
    snapshot: &Snapshot,
    ledger: &Ledger,
    queued: &Queued,
    candidates: &[Candidate],
    best: usize,
    peers: &[&Registration],
) -> Turn {
    let priority = candidates[best].priority();
    let speed_of = |peer: &Registration| {
        let (pool, takes_booting) = (peer.key(), peer.component.is_slipway());
        match apparent_speed(snapshot, ledger, queued, (&pool, &peer.id)) {
            Speed::Booting if !takes_booting => Speed::Launch,
            speed => speed,
        }
    };
    let ours = candidates.iter().filter(|it| it.blocked_by.is_none() && it.priority() == priority);
    let theirs = peers.iter().filter(|peer| !peer.paused && peer.priority == priority);
    let pool = candidates[best].placement.pool.key;
    let is_same_pool = ours.clone().count() == 1
        && theirs.clone().next().is_some()
        && theirs.clone().all(|peer| peer.component.is_slipway() && peer.key() == *pool);
    // Peers leave a request to us for a booting spare node even if we find that unsound, so we must not wait for them.
    let ours = ours.map(|Candidate { placement, .. }| {
        let apparent = apparent_speed(snapshot, ledger, queued, (placement.pool.key, placement.pool.id));
        let speed =
            if apparent == Speed::Booting { apparent.min(placement.speed()) } else { placement.speed() };
        (speed, placement.pool.id, false)
    });
    let mut equals = Vec::from_iter(ours.chain(theirs.map(|peer| (speed_of(peer), &peer.id, true))));
    equals.sort();
    let (fastest, own) = (equals[0].0, candidates[best].placement.speed());
    equals.retain(|(speed, ..)| *speed == fastest);
    let length = if is_same_pool { SHARED_TURN } else { 1 };
    let (.., is_peers) = equals[queued.id.number() / length % equals.len()];
    // We keep a request for which we have a node, unless a peer's node is nearer to ready.
    Turn { is_ours: !is_peers || (own != Speed::Launch && own <= fastest), is_same_pool }
}

/// Whether a peer has raised the scope's guard, and the mirror does not show that yet. A step would fail there.
pub fn awaits_guard(snapshot: &Snapshot, scope: &Scope) -> bool {
    // Until our own steps are answered, their events look like a peer's.
    let raises = |step: &Step| step.booking().is_some_and(|it| it.guarded.contains(scope));
    snapshot.mirror.is_stale(&Key::Guard(scope.guard())) && !snapshot.state.in_flight.values().any(raises)
}

/// How soon a launcher's pool could serve the request, by the records that all launchers see.
fn apparent_speed(
    snapshot: &Snapshot,
    ledger: &Ledger,
    queued: &Queued,
    (pool, id): (&PoolKey, &PoolId),
) -> Speed {
    let labels = queued.demand.labels;
    let by_label = labels.iter().map(|label| {
        let wanted = labels.iter().filter(|other| *other == label).count();
        let missing = wanted - snapshot.spares(pool, label).take(wanted).count();
        let mut booting = booting::in_pool(snapshot, pool, label).filter(|(node, entry)| {
            !ledger.is_taken(*node) && entry.record().is_some_and(|it| it.launcher.as_ref() == Some(id))
        });
        match missing {
            _ if !queued.demand.may_reuse => Speed::Launch,
            0 => Speed::Ready,
            _ if booting.nth(missing - 1).is_some() => Speed::Booting,
            _ => Speed::Launch,
        }
    });
    by_label.max().unwrap_or(Speed::Launch)
}
