//! Going through the waiting requests in the order of service.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, btree_set};
use std::sync::Arc;

use slipway_driver::{Name, RequestId, Resources};

use super::choosing::Outcome;
use super::pass::Pass;
use super::{Refusal, Wait, Waiting};
use crate::store::records::{PoolKey, Request};
use crate::store::{Class, Place, Scope};

/// What is left of a class in this pass.
struct Line<'a> {
    tenant: Option<&'a Name>,
    /// The same number for all classes of a kind.
    kind: usize,
    rest: btree_set::Iter<'a, Place>,
}

/// The pools have held up a request, and will hold up any other tenant's of that kind.
#[derive(Clone)]
struct Jam {
    reasons: Arc<[(PoolKey, Wait)]>,
    /// Each that such a request could cost its tenant.
    costs: Vec<Resources>,
    /// The request has waited long enough to have room kept, so those behind it need none.
    keeps_room: bool,
    /// The number of the oldest request that was looked at. A still older one may have reached a deadline.
    oldest: usize,
}

impl<'a> Pass<'a> {
    /// Merges the classes, and leaves each at its first request that has to wait. So a pass costs the same
    /// however long the queue is. Returns whether it got to the end.
    pub fn serve_queue(&mut self) -> bool {
        let (mirror, mut lines) = (self.mirror, self.lines());
        let heads =
            lines.iter_mut().enumerate().filter_map(|(at, line)| Some(Reverse((line.rest.next()?, at))));
        let mut heads: BinaryHeap<_> = heads.collect();
        let mut jams: Vec<Option<Jam>> = vec![None; lines.last().map_or(0, |line| line.kind + 1)];
        let (mut waiting, mut claims) = (Vec::new(), self.nodepools_claims());
        while let Some(Reverse((place @ Place { id, .. }, at))) = heads.pop() {
            while let Some(claim) = claims.pop_if(|claim| claim.place < place) {
                self.honour(&claim);
            }
            if !self.has_step_to_spare() {
                return false;
            }
            let line = &mut lines[at];
            let mut wait =
                |reasons, followers| waiting.push(Waiting { request: id.clone(), reasons, followers });
            // A lock may be another launcher's, or Zuul's while it revises the priority. Its end is an event.
            let is_free = !mirror.index().locked_in_queue.contains(id) && !self.is_taken(id);
            let has_step = !is_free && self.has_step_for(id);
            if let Some(jam) =
                jams[line.kind].as_ref().filter(|jam| is_free && self.only_joins(jam, id, line.tenant))
            {
                wait(jam.reasons.clone(), line.rest.len());
                continue;
            }
            if !has_step
                && let Some(slot) = mirror.requests().get(id)
                && let Some(request) = slot.record()
            {
                let taken = self.count_taken();
                let outcome = if is_free {
                    self.serve(id, slot, request)
                } else {
                    self.keep_place(id, slot, request);
                    Outcome::Handled
                };
                if self.count_taken() != taken {
                    // What the pools can offer has changed.
                    jams.fill(None);
                } else if let Outcome::Blocks(reasons) = &outcome
                    && let Some(mut jam) = self.jam(id, request, reasons)
                {
                    if let Some(earlier) = &jams[line.kind] {
                        jam.keeps_room |= earlier.keeps_room;
                        jam.oldest = jam.oldest.min(earlier.oldest);
                    }
                    jams[line.kind] = Some(jam);
                }
                match outcome {
                    Outcome::Handled => {}
                    Outcome::Waits(reasons) => wait(reasons.into(), 0),
                    Outcome::Blocks(reasons) => {
                        wait(reasons.into(), line.rest.len());
                        continue;
                    }
                }
            }
            heads.extend(line.rest.next().map(|next| Reverse((next, at))));
        }
        claims.iter().for_each(|claim| self.honour(claim));
        self.plan.waiting = Some(waiting);
        true
    }

    fn lines(&self) -> Vec<Line<'a>> {
        let (mut kind, mut last) = (0, None::<&Class>);
        let line = |(class, places): (&'a Class, &'a BTreeSet<Place>)| {
            kind += usize::from(last.replace(class).is_some_and(|last| last.kind != class.kind));
            Line { tenant: class.tenant.as_ref(), kind, rest: places.iter() }
        };
        self.mirror.index().queue.iter().map(line).collect()
    }

    /// `None` if any of the reasons is the tenant's or the request's own.
    fn jam(&mut self, id: &RequestId, request: &Request, reasons: &[(PoolKey, Wait)]) -> Option<Jam> {
        let is_own = |(_, wait): &(PoolKey, Wait)| match wait {
            Wait::Limit(scope, _) | Wait::Behind(scope) => matches!(scope, Scope::Tenant(_)),
            Wait::Unable(why) => {
                matches!(
                    **why,
                    Refusal::NeverFits(Scope::Tenant(_), _) | Refusal::TooLarge { .. } | Refusal::Oversized
                )
            }
            // It hides what the pool would say, and a standoff ends only if that is yes.
            Wait::Preferred(_) => true,
            _ => false,
        };
        let keeps_room = self.has_waited_enough(request);
        let any_tenant = Scope::Tenant(Name::default());
        let cost = |(pool, _): &(PoolKey, Wait)| self.world.charge(&any_tenant, pool, &request.labels);
        (!reasons.iter().any(is_own)).then(|| {
            let mut costs = Vec::from_iter(reasons.iter().map(cost));
            costs.dedup();
            Jam { reasons: reasons.into(), costs, keeps_room, oldest: id.number() }
        })
    }

    /// Whether a look at the request would only find the jam again, as its tenant does not hold it up and no more
    /// room has to be kept. This is what keeps a pass cheap with many tenants.
    fn only_joins(&mut self, jam: &Jam, id: &RequestId, tenant: Option<&Name>) -> bool {
        // From outside there is time to look at each.
        if self.world.own.observed.is_some() || id.number() < jam.oldest {
            return false;
        }
        let scope = tenant.cloned().map(Scope::Tenant).filter(|scope| self.world.limits(scope).is_some());
        let is_kept = jam.keeps_room
            && (scope.is_none() || tenant.is_some_and(|it| self.tenants_keeping_room.contains(it)));
        let mirror = self.mirror;
        scope.is_none_or(|scope| jam.costs.iter().all(|cost| self.ledger.obstacle(&scope, cost).is_none()))
            && (is_kept || mirror.request(id).is_some_and(|request| !self.has_waited_enough(request)))
    }
}
