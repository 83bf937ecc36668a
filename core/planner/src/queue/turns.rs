//! Which of the equal pools of several launchers takes a request.

use std::time::Duration;

use slipway_model::records::Registration;

use super::options::{Candidate, Queued};
use crate::booting;
use crate::placement::Speed;
use crate::snapshot::Snapshot;

/// How long an equal pool of another launcher has its turn to itself. Nodepool looks once a second.
pub const PEER_TURN_TIMEOUT: Duration = Duration::from_millis(2500);
/// How many requests in a row make one turn of the Slipway launchers that share a pool.
const SHARED_TURN: usize = 16;

pub enum Turn {
    Ours,
    Peers {
        /// All that take turns are Slipway launchers with one pool between them.
        is_same_pool: bool,
    },
}

/// Acting in milliseconds, we would win every race against an equal pool, and a canary would get all the traffic. So
/// equal pools take turns by the request's number, those with ready or booting nodes first.
pub fn turn(
    snapshot: &Snapshot,
    queued: &Queued,
    candidates: &[Candidate],
    best: usize,
    peers: &[&Registration],
) -> Turn {
    let (priority, labels) = (candidates[best].priority(), queued.demand.labels);
    let speed_of = |peer: &Registration| {
        let pool = peer.key();
        let by_label = labels.iter().map(|label| {
            let wanted = labels.iter().filter(|other| *other == label).count();
            let missing = wanted - snapshot.spares(&pool, label).take(wanted).count();
            let takes_booting = peer.component.is_slipway();
            match missing {
                _ if !queued.demand.may_reuse => Speed::Launch,
                0 => Speed::Ready,
                _ if takes_booting && booting::in_pool(snapshot, &pool, label).nth(missing - 1).is_some() => {
                    Speed::Booting
                }
                _ => Speed::Launch,
            }
        });
        by_label.max().unwrap_or(Speed::Launch)
    };
    let ours = candidates.iter().filter(|it| it.blocked_by.is_none() && it.priority() == priority);
    let theirs = peers.iter().filter(|peer| !peer.paused && peer.priority == priority);
    let pool = candidates[best].placement.pool.key;
    let is_same_pool = ours.clone().count() == 1
        && theirs.clone().all(|peer| peer.component.is_slipway() && peer.key() == *pool);
    let ours = ours.map(|it| (it.placement.speed(), it.placement.pool.id, false));
    let mut equals = Vec::from_iter(ours.chain(theirs.map(|peer| (speed_of(peer), &peer.id, true))));
    equals.sort();
    let (fastest, own) = (equals[0].0, candidates[best].placement.speed());
    equals.retain(|(speed, ..)| *speed == fastest);
    let length = if is_same_pool { SHARED_TURN } else { 1 };
    let (.., is_peers) = equals[queued.id.number() / length % equals.len()];
    // A node of our own is never left waiting for a peer whose node is no further.
    if is_peers && (own == Speed::Launch || own > fastest) {
        Turn::Peers { is_same_pool }
    } else {
        Turn::Ours
    }
}
