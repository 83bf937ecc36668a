//! Serving the waiting requests in order: backfill scheduling with reservations.
//!
//! For each request, `Options::gather` evaluates the pools that offer its labels, `decide` turns that into an
//! `Outcome`, and the ledger applies it. A request that has waited long enough reserves what it waits for, and later
//! requests may use only the rest.

mod decide;
mod full_pools;
mod moving;
mod offers;
mod options;
mod reservation;
mod turns;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, btree_set};

use slipway_model::records::{PoolKey, Request};
use slipway_model::{ClassQueue, QueuePosition, RequestClass};
use slipway_types::{LabelName, RequestId};

use self::decide::{Outcome, Wait};
use self::full_pools::FullPools;
pub use self::moving::move_unschedulable;
use self::offers::PoolsByLabel;
use self::options::{Options, Queued};
use crate::backing;
use crate::decision::{Decision, Reservation};
use crate::ledger::Ledger;
use crate::reasons::{WaitReason, Waiting};
use crate::snapshot::Snapshot;
use crate::state::SILENT_AFTER;

/// How much is said of a request whose pools have all been found full. The decisions are the same either way.
#[derive(Clone, Copy, PartialEq)]
pub enum Reasons {
    /// Only that its best pool is full.
    Brief,
    /// Each pool's figures, which costs an evaluation of each.
    Exact,
    /// No pool is ever treated as full. Tests compare the others with this.
    #[cfg(test)]
    Exhaustive,
}

/// What later phases need to know of the queue.
#[derive(Default)]
pub struct Served {
    /// False if the pass ran out of steps before the end of the queue.
    pub is_complete: bool,
    pub waiting: Vec<Waiting>,
    /// The pools in which a request waits for room or for the backend.
    pub paused: BTreeSet<PoolKey>,
    /// The paused pools in which a job waits for room.
    pub short_of_room: BTreeSet<PoolKey>,
    /// The pools and labels of the spare nodes whose checks a request waits for.
    pub awaited_spares: BTreeSet<(PoolKey, LabelName)>,
}

/// One input of the merge that gives the order of service.
enum Source<'a> {
    /// What is left of a class of like requests.
    Class(&'a RequestClass, &'a ClassQueue, btree_set::Iter<'a, QueuePosition>),
    /// A request that a paused Nodepool has accepted. It always waits, and reserves this.
    Nodepool(Reservation),
}

/// Merges the classes, and leaves each at its first request that has to wait. So a pass costs the same however long
/// the queue is.
pub fn serve<'a>(snapshot: &Snapshot<'a>, ledger: &mut Ledger, reasons: Reasons) -> Served {
    let breakers = snapshot.registry.local.iter().flat_map(|pool| pool.breakers.iter());
    ledger.apply(Decision::recheck(breakers.flat_map(|it| [it.until, it.turn_ends])));
    ledger.apply(Decision::recheck(snapshot.state.awaited_peers.values().map(|since| *since + SILENT_AFTER)));
    let head = |position: &'a QueuePosition, source: usize| Reverse((position.rank(), position, source));
    let (mut sources, mut heads) = (Vec::new(), Vec::new());
    for (class, queue) in &snapshot.mirror.index().queue {
        let mut rest = queue.positions.iter();
        heads.extend(rest.next().map(|first| head(first, sources.len())));
        sources.push(Source::Class(class, queue, rest));
    }
    let offers =
        if heads.is_empty() { PoolsByLabel::default() } else { PoolsByLabel::new(&snapshot.registry) };
    for (position, reservation) in reservation::for_nodepools_requests(snapshot) {
        heads.push(head(position, sources.len()));
        sources.push(Source::Nodepool(reservation));
    }
    let mut heads = BinaryHeap::from(heads);
    let mut walk = Walk {
        snapshot,
        offers,
        reasons,
        full: FullPools::new(snapshot),
        served: Served::default(),
        steps_to_come: 0,
    };
    while let Some(Reverse((_, position, index))) = heads.pop() {
        match &mut sources[index] {
            Source::Nodepool(reservation) => ledger.apply(std::mem::take(reservation)),
            Source::Class(..) if ledger.spare_steps() <= walk.steps_to_come => return walk.served,
            Source::Class(class, queue, rest) => {
                if walk.visit(ledger, &position.id, (class, queue), rest.len()) == Next::InClass {
                    heads.extend(rest.next().map(|next| head(next, index)));
                }
            }
        }
    }
    Served { is_complete: true, ..walk.served }
}

/// Which request may be served after this one.
#[derive(PartialEq)]
enum Next {
    InClass,
    /// The rest of the class waits for the same reasons.
    OtherClass,
}

struct Walk<'s, 'a> {
    snapshot: &'s Snapshot<'a>,
    offers: PoolsByLabel<'a>,
    reasons: Reasons,
    full: FullPools<'a>,
    served: Served,
    /// The requests that will need a step in a moment, when their checks end.
    steps_to_come: usize,
}

impl Walk<'_, '_> {
    /// `followers` is the number of later requests in the class.
    fn visit(
        &mut self,
        ledger: &mut Ledger,
        id: &RequestId,
        (class, queue): (&RequestClass, &ClassQueue),
        followers: usize,
    ) -> Next {
        let snapshot = self.snapshot;
        // A lock may be another launcher's, or Zuul's while it revises the priority. Its end is an event.
        let is_free = !snapshot.mirror.index().locked_in_queue.contains(id) && !ledger.is_taken(id);
        if !is_free && ledger.has_step_for(id) {
            return Next::InClass;
        }
        let pools = self.offers.open_to(&snapshot.registry, class);
        let may_pass_over = is_free && !snapshot.state.oversized.contains_key(id);
        #[cfg(test)]
        let may_pass_over = may_pass_over && self.reasons != Reasons::Exhaustive;
        let all_full =
            may_pass_over.then(|| self.full.block(snapshot, ledger, (class, queue), &pools)).flatten();
        if let (Some(reasons), Reasons::Brief) = (&all_full, self.reasons) {
            let (reasons, omitted) = (reasons.clone(), pools.count_ones(..) - 1);
            self.served.waiting.push(Waiting { request: id.clone(), reasons, omitted, followers });
            return Next::OtherClass;
        }
        let Some(queued) = Queued::new(snapshot, id, queue) else { return Next::InClass };
        let options = Options::gather(snapshot, ledger, &queued, &pools);
        if !is_free {
            ledger.apply(decide::hold_place(snapshot, ledger, &queued, options));
            return Next::InClass;
        }
        let Wait { reasons, holds_up_class, decision } =
            match decide::decide(snapshot, ledger, &queued, options) {
                Outcome::Accept(step) | Outcome::Decline(step) => {
                    ledger.apply(step);
                    return Next::InClass;
                }
                Outcome::Wait(wait) => wait,
            };
        if all_full.is_none() {
            if let [(pool, WaitReason::Checking)] = &reasons[..] {
                self.served
                    .awaited_spares
                    .extend(class.labels.iter().map(|label| (pool.clone(), label.clone())));
                let is_slow =
                    decision.reservation.nodes.iter().any(|id| crate::checks::is_slow(snapshot, id));
                self.steps_to_come += usize::from(!is_slow);
            }
            ledger.apply(decision);
            self.note_pauses(ledger, queued.request, &reasons);
        }
        let followers = if holds_up_class { followers } else { 0 };
        self.served.waiting.push(Waiting {
            request: id.clone(),
            reasons: reasons.into(),
            omitted: 0,
            followers,
        });
        if holds_up_class { Next::OtherClass } else { Next::InClass }
    }

    /// Enters the pools that the waiting request pauses.
    fn note_pauses(&mut self, ledger: &Ledger, request: &Request, reasons: &[(PoolKey, WaitReason)]) {
        let (snapshot, Served { paused, short_of_room, .. }) = (self.snapshot, &mut self.served);
        for (key, reason) in reasons.iter().filter(|(_, it)| it.pauses_the_pool()) {
            paused.insert(key.clone());
            let calls = |pool| backing::calls_for_room(snapshot, pool, request, reason);
            if !short_of_room.contains(key) && snapshot.registry.find(key).is_some_and(calls) {
                short_of_room.insert(key.clone());
            }
        }
        // A later request may yet call for a full pool's room, and so must not pass that pool over.
        let settled =
            reasons.iter().filter(|(key, reason)| reason.is_outage() || short_of_room.contains(key));
        self.full.note(snapshot, ledger, settled);
    }
}
