//! Choosing a pool for one waiting request.

use std::time::Duration;

use slipway_driver::{Name, Pool, RequestId};

use super::fill::{Fill, Want};
use super::pass::Pass;
use super::registry::{Local, covers};
use super::{Refusal, Wait};
use crate::store::records::{PoolKey, Registration, Request};
use crate::store::{LARGEST_RECORD, Scope, Slot};
use crate::time::Time;

/// How long an equal pool of another launcher has its share to itself. Nodepool looks once a second.
const SHARE: Duration = Duration::from_millis(2500);
/// A Nodepool pool that a request prefers still leaves it to a pool of a better priority, which in turn leaves
/// it to the preferred one. When that better pool is ours, it serves the request after this long.
const STANDOFF: Duration = Duration::from_secs(10);
/// Leaves room for all that is added to a request, so that no write of ours makes it too large to read.
const LARGEST_REQUEST: usize = LARGEST_RECORD / 2;

pub enum Outcome {
    Handled,
    /// Only this request waits. The next of its class gets a turn.
    Waits(Vec<(PoolKey, Wait)>),
    /// So does the rest of its class.
    Blocks(Vec<(PoolKey, Wait)>),
}

/// The pools that offer all of a request's labels and have not declined it.
struct Candidates<'a> {
    /// The best first.
    fills: Vec<Fill<'a>>,
    peers: Vec<&'a Registration>,
}

impl<'a> Pass<'a> {
    /// When the launcher first saw the request. From outside, the requestor's clock has to do.
    fn arrival(&self, slot: &Slot<Request>) -> Time {
        let created = slot.record().and_then(|request| request.created);
        created.filter(|_| self.world.own.observed.is_some()).unwrap_or(slot.seen)
    }

    /// Also gives our pools that would be candidates if they could serve the request.
    fn candidates(
        &mut self,
        id: &RequestId,
        request: &Request,
        since: Time,
    ) -> (Candidates<'a>, Vec<(Local<'a>, Refusal)>) {
        let want = Want::of(request, since);
        let (mut fills, mut refusals) = (Vec::new(), Vec::new());
        for index in 0..self.registry.local.len() {
            let local = self.registry.local[index];
            if request.declined_by.contains(local.id) || local.missing_label(want.labels).is_some() {
                continue;
            }
            match self.fill(local, want) {
                _ if request.document.size() > LARGEST_REQUEST => {
                    refusals.push((local, Refusal::TooLarge { most: LARGEST_REQUEST }));
                }
                _ if self.world.own.is_oversized(id, local.key) => refusals.push((local, Refusal::Oversized)),
                _ if request.is_min_ready() && local.is_bespoke(want.labels) => {
                    refusals.push((local, Refusal::Bespoke))
                }
                Ok(Fill { wait: Some(wait), .. }) if request.is_min_ready() && wait.pauses_the_pool() => {
                    refusals.push((local, Refusal::NoRoomForSpare(wait)));
                }
                Ok(fill) => fills.push(fill),
                Err(refusal) => refusals.push((local, refusal)),
            }
        }
        fills.sort_by_cached_key(|fill| {
            (fill.local.priority(), fill.launches(), self.crowding(fill.local.key, fill.local.pool))
        });
        let open = |peer: &&Registration| !request.declined_by.contains(&peer.id);
        let peers = self.registry.peers.iter().copied().filter(open);
        let peers = peers.filter(|peer| covers(&peer.supported_labels, request)).collect();
        (Candidates { fills, peers }, refusals)
    }

    /// For a request that cannot be written just now. Zuul locks one whenever it revises its priority, and the room
    /// that has been gathered for it must outlast that.
    pub fn keep_place(&mut self, id: &RequestId, slot: &Slot<Request>, request: &Request) {
        let since = self.arrival(slot);
        if self.has_waited_enough(request) {
            let (mut candidates, _) = self.candidates(id, request, since);
            self.narrow_to_preferred(&mut candidates, since, request, &mut Vec::new());
            let Candidates { fills, peers } = candidates;
            match fills.iter().find(|fill| fill.wait.is_none()) {
                Some(fill) => self.keep_all(fill),
                None => self.keep_room(request, &fills, &peers),
            }
        }
    }

    pub fn serve(&mut self, id: &RequestId, slot: &Slot<Request>, request: &Request) -> Outcome {
        let since = self.arrival(slot);
        let (mut candidates, refusals) = self.candidates(id, request, since);
        // A decline is for good, so while another of our pools is willing and no peer could be waiting on
        // ours, nothing is written.
        let must_answer =
            candidates.fills.is_empty() || (!refusals.is_empty() && !candidates.peers.is_empty());
        let unable = |(local, why): &(Local, Refusal)| (local.key.clone(), Wait::Unable(why.clone().into()));
        let mut reasons = Vec::from_iter(refusals.iter().map(unable));
        if must_answer {
            match self.decline(id, request, refusals, None) {
                Some(awaited) => reasons.extend(awaited),
                None => return Outcome::Handled,
            }
        }
        self.narrow_to_preferred(&mut candidates, since, request, &mut reasons);
        self.choose(id, since, request, candidates, reasons)
    }

    /// `provider` is a preference that beats priority, for as long as that provider has a candidate.
    fn narrow_to_preferred(
        &mut self,
        Candidates { fills, peers }: &mut Candidates,
        since: Time,
        request: &Request,
        reasons: &mut Vec<(PoolKey, Wait)>,
    ) {
        let Some(provider) = &request.provider else { return };
        let is_named = |fill: &Fill| fill.local.key.provider == *provider;
        let named_peers: Vec<_> =
            peers.iter().copied().filter(|peer| peer.provider_name == *provider).collect();
        if !fills.iter().any(is_named) {
            if named_peers.is_empty() {
                return;
            }
            let ours =
                fills.iter().filter(|fill| fill.wait.is_none()).map(|fill| fill.local.priority()).min();
            let yields_to_us = |peer: &&Registration| {
                !peer.component.is_slipway() && ours.is_some_and(|ours| ours < peer.priority)
            };
            if named_peers.iter().all(yields_to_us) && self.is_due(since + STANDOFF) {
                return peers.clear();
            }
        }
        *peers = named_peers;
        let others = fills.extract_if(.., |fill| !is_named(fill));
        reasons.extend(others.map(|fill| (fill.local.key.clone(), Wait::Preferred(provider.clone()))));
    }

    fn choose(
        &mut self,
        id: &RequestId,
        since: Time,
        request: &Request,
        Candidates { mut fills, peers }: Candidates<'a>,
        mut reasons: Vec<(PoolKey, Wait)>,
    ) -> Outcome {
        let is_paused = |fill: &Fill| fill.wait.as_ref().is_some_and(Wait::pauses_the_pool);
        let unpaused = fills.iter().filter(|fill| !is_paused(fill)).map(|fill| fill.local.priority());
        let best = unpaused.chain(peers.iter().filter(|peer| !peer.paused).map(|peer| peer.priority)).min();
        let in_turn = |fill: &Fill| best.is_none_or(|best| fill.local.priority() <= best);

        let mut outcome: fn(_) -> _ = Outcome::Blocks;
        if let Some(chosen) = fills.iter().position(|fill| fill.wait.is_none() && in_turn(fill)) {
            if self.is_peers_share(id, request, &fills, chosen, &peers) && !self.is_due(since + SHARE) {
                fills[chosen].wait = Some(Wait::Share);
            } else if self.awaits_checks(&fills[chosen], Want::of(request, since)) {
                return Outcome::Waits(vec![(fills[chosen].local.key.clone(), Wait::Checking)]);
            } else {
                self.accept(id, request, fills.swap_remove(chosen));
                return Outcome::Handled;
            }
            outcome = Outcome::Waits;
        } else if let Some(fill) =
            fills.iter().find(|fill| in_turn(fill) && self.make_room(id, &request.labels, fill))
        {
            // Unless room is kept, each of its class would count on the same.
            if self.keep_awaited(request, fill) {
                outcome = Outcome::Waits;
            }
            if self.has_waited_enough(request) {
                self.keep_tenants_room(request, std::slice::from_ref(fill), &[]);
            }
        } else if !(fills.is_empty() && peers.is_empty()) && self.has_waited_enough(request) {
            self.keep_room(request, &fills, &peers);
        }

        self.paused.extend(fills.iter().filter(|fill| is_paused(fill)).map(|fill| fill.local.key.clone()));
        reasons.extend(
            fills.into_iter().map(|fill| (fill.local.key.clone(), fill.wait.unwrap_or(Wait::BetterPool))),
        );
        reasons.extend(peers.iter().map(|peer| (peer.key(), Wait::Peer { paused: peer.paused })));
        outcome(reasons)
    }

    /// Sorts the emptiest pool first: by the share of its limits in use, then by its number of nodes.
    fn crowding(&mut self, key: &PoolKey, pool: &Pool) -> impl Ord + use<> {
        let used = &self.ledger.account(&Scope::Pool(key.clone())).now;
        ((pool.limits.fullness(used) * 1e6) as u64, used.amount(slipway_driver::Resources::INSTANCES))
    }

    /// Acting in milliseconds, we would win every race against an equal pool, and a canary would get all the
    /// traffic. So equal pools take turns by the request's number, those with ready nodes first.
    fn is_peers_share(
        &self,
        id: &RequestId,
        request: &Request,
        fills: &[Fill],
        chosen: usize,
        peers: &[&Registration],
    ) -> bool {
        let priority = fills[chosen].local.priority();
        let ours = fills.iter().filter(|fill| fill.wait.is_none() && fill.local.priority() == priority);
        let ours = ours.map(|fill| (fill.launches() == 0, fill.local.id, false));
        let theirs = peers.iter().filter(|peer| !peer.paused && peer.priority == priority);
        let theirs = theirs.map(|peer| (self.has_spares(&peer.key(), request), &peer.id, true));
        let mut equals: Vec<(bool, &Name, bool)> = ours.chain(theirs).collect();
        let any_ready = equals.iter().any(|(ready, ..)| *ready);
        equals.retain(|(ready, ..)| *ready == any_ready);
        equals.sort();
        // A ready node of our own is never left waiting for a peer.
        fills[chosen].launches() > 0 && equals[id.number() % equals.len()].2
    }

    fn has_spares(&self, pool: &PoolKey, request: &Request) -> bool {
        let spares = |label: &Name| {
            self.mirror.index().spares.get(&(pool.clone(), label.clone())).map_or(0, |it| it.len())
        };
        let wanted = |label| request.labels.iter().filter(|other| *other == label).count();
        request.may_reuse() && request.labels.iter().all(|label| spares(label) >= wanted(label))
    }
}
