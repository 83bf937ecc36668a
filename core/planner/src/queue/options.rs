//! The pools that one waiting request can choose from.

use std::time::Duration;

use slipway_model::records::{BreakerCause, MAX_REQUEST_BYTES, PoolKey, Registration, Request};
use slipway_model::time::Time;
use slipway_model::{ClassQueue, Scope};
use slipway_types::{Amount, LabelName, RequestId, Resources};

use super::offers::PoolSet;
use crate::admission::Admission;
use crate::evaluate::{Evaluation, evaluate};
use crate::ledger::Ledger;
use crate::peers::Peer;
use crate::placement::{Demand, Placement};
use crate::reasons::{DeclineReason, WaitReason};
use crate::registry::LocalPool;
use crate::snapshot::Snapshot;

/// How long smaller requests may pass one that does not fit. After that it reserves room.
const BACKFILL_TIMEOUT: Duration = Duration::from_secs(30);
/// A Nodepool pool that a request prefers still leaves it to a pool of a better priority, which in turn leaves
/// it to the preferred one. When that better pool is ours, it serves the request after this long.
const STANDOFF_TIMEOUT: Duration = Duration::from_secs(10);

/// A waiting request.
pub struct Queued<'r> {
    pub id: &'r RequestId,
    pub request: &'r Request,
    pub demand: Demand<'r>,
    pub arrived: Time,
    pub reserves_from: Time,
}

impl<'r> Queued<'r> {
    pub fn new(snapshot: &Snapshot<'r>, id: &'r RequestId, queue: &ClassQueue) -> Option<Self> {
        let entry = snapshot.mirror.requests().get(id)?;
        let (request, arrived) = (entry.record()?, snapshot.arrival(entry));
        Some(Self { id, request, demand: Demand::of(request), arrived, reserves_from: reserves_from(queue) })
    }
}

/// When the first request of a class begins to reserve room. It waits on behalf of all like it. Otherwise an old one
/// would starve behind new ones of a better priority, each of which lets smaller requests pass for its own half minute.
pub fn reserves_from(queue: &ClassQueue) -> Time {
    queue.waiting_since() + BACKFILL_TIMEOUT
}

/// One of our pools that can serve the request, now or later.
pub struct Candidate<'a> {
    pub placement: Placement<'a>,
    pub blocked_by: Option<WaitReason>,
}

impl Candidate<'_> {
    pub fn priority(&self) -> i64 {
        self.placement.pool.priority()
    }
}

/// The pools that offer all of a request's labels and have not declined it.
pub struct Options<'a> {
    /// The best comes first: by priority, then the fewest launches, then ready nodes, then the emptiest.
    pub candidates: Vec<Candidate<'a>>,
    /// Our pools that can never serve it.
    pub unable: Vec<(LocalPool<'a>, DeclineReason)>,
    pub peers: Vec<&'a Registration>,
}

/// What a request's preference for a provider has done to its options.
#[derive(Default)]
pub struct Preference {
    /// Our pools that it has ruled out.
    pub passed_over: Vec<(PoolKey, WaitReason)>,
    /// When it will stop counting.
    pub ends_at: Option<Time>,
}

impl<'a> Options<'a> {
    pub fn gather(snapshot: &Snapshot<'a>, ledger: &Ledger, queued: &Queued, pools: &PoolSet) -> Self {
        let registry = &snapshot.registry;
        let (mut candidates, mut unable, mut peers) = (Vec::new(), Vec::new(), Vec::new());
        for number in pools.ones() {
            let Some(&pool) = registry.local.get(number) else {
                peers.push(registry.peers[number - registry.local.len()]);
                continue;
            };
            let evaluation = if queued.request.is_too_large() {
                Evaluation::Never(DeclineReason::TooLarge { most: MAX_REQUEST_BYTES })
            } else if snapshot.state.is_oversized(queued.id, pool.key) {
                Evaluation::Never(DeclineReason::Oversized)
            } else {
                evaluate(snapshot, ledger, pool, queued.demand)
            };
            match evaluation {
                Evaluation::Fits(placement) => candidates.push(Candidate { placement, blocked_by: None }),
                Evaluation::Blocked(placement, why) => {
                    candidates.push(Candidate { placement, blocked_by: Some(why) })
                }
                Evaluation::Never(why) => unable.push((pool, why)),
            }
        }
        candidates.sort_by_cached_key(|it| {
            (it.priority(), it.placement.launches(), it.placement.speed(), load(ledger, it.placement.pool))
        });
        Self { candidates, unable, peers }
    }

    /// Blocks each pool that cannot schedule such pods, if another of no worse a priority can take the request.
    pub fn avoid_unschedulable(&mut self, snapshot: &Snapshot, ledger: &Ledger, labels: &[LabelName]) {
        if self.candidates.iter().all(|it| it.placement.pool.breakers.is_empty()) {
            return;
        }
        let troubles = Vec::from_iter(self.candidates.iter().map(|Candidate { placement, .. }| {
            Some(
                Admission { snapshot, ledger, placement, labels }
                    .blocker(BreakerCause::Unschedulable)?
                    .reason
                    .clone(),
            )
        }));
        let sound = self
            .candidates
            .iter()
            .zip(&troubles)
            .filter(|(it, why)| it.blocked_by.is_none() && why.is_none());
        let best = sound.map(|(it, _)| it.priority()).min();
        for (candidate, why) in self.candidates.iter_mut().zip(troubles) {
            let Some(why) = why.filter(|_| candidate.blocked_by.is_none()) else { continue };
            let pool = candidate.placement.pool;
            if best.is_some_and(|best| best <= pool.priority())
                || self.peers.iter().any(|peer| Peer::new(snapshot, peer).can_relieve(pool, labels))
            {
                candidate.blocked_by = Some(WaitReason::Unschedulable(why));
            }
        }
    }

    /// Applies the request's `provider`, a preference that beats priority for as long as that provider has a candidate
    /// that is not drained. A paused job keeps its node until its children have run, which would hold up a drain for ever.
    pub fn preferred(mut self, snapshot: &Snapshot, queued: &Queued) -> (Self, Preference) {
        let Some(provider) = &queued.request.provider else { return (self, Preference::default()) };
        let is_named = |it: &Candidate| {
            it.placement.pool.key.provider == *provider
                && !matches!(it.blocked_by, Some(WaitReason::Drained(_)))
        };
        let is_named_peer =
            |peer: &&Registration| peer.provider_name == *provider && !Peer::new(snapshot, peer).is_drained();
        let named_peers = Vec::from_iter(self.peers.iter().copied().filter(is_named_peer));
        let mut ends_at = None;
        if !self.candidates.iter().any(is_named) {
            if named_peers.is_empty() {
                return (self, Preference::default());
            }
            let ours =
                self.candidates.iter().filter(|it| it.blocked_by.is_none()).map(Candidate::priority).min();
            let yields = |peer: &&Registration| {
                !peer.component.is_slipway() && ours.is_some_and(|it| it < peer.priority)
            };
            ends_at = named_peers.iter().all(yields).then_some(queued.arrived + STANDOFF_TIMEOUT);
            if ends_at.is_some_and(|end| snapshot.has_passed(end)) {
                return (Self { peers: Vec::new(), ..self }, Preference::default());
            }
        }
        let others = self.candidates.extract_if(.., |it| !is_named(it));
        let passed_over = others
            .map(|it| (it.placement.pool.key.clone(), WaitReason::Preferred(provider.clone())))
            .collect();
        (Self { peers: named_peers, ..self }, Preference { passed_over, ends_at })
    }
}

/// Sorts the emptiest pool first: by the millionths of its limits that are in use, then by its number of nodes.
pub fn load(ledger: &Ledger, pool: LocalPool) -> (u64, Amount) {
    let used = &ledger.account(&Scope::Pool(pool.key.clone())).now;
    ((pool.config.limits.fullness(used) * 1e6) as u64, used.amount(Resources::INSTANCES))
}
