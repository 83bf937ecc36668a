//! The whole queue by reason, and recent failures.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Serialize;
use slipway_model::records::{About, Drain, NodeState, Request, RequestState};
use slipway_model::time::Time;
use slipway_model::{QueuePosition, RequestClass};
use slipway_types::{LabelName, Name, RequestId, TenantName};

use super::breakers::BreakerLine;
use super::fleet::Fleet;
use super::request::{Explanation, NodeLine};
use super::search::{Findable, Term};
use crate::WaitReason;

const MAX_FAILURES: usize = 20;

/// The answer of `slipway explain` without arguments.
#[derive(Clone, Debug, Serialize)]
pub struct Overview {
    /// The number of requests that wait for a pool.
    pub queued: usize,
    /// The number of requests that a pool has accepted.
    pub launching: usize,
    /// The requests by reason, the largest group first.
    pub groups: Vec<WaitGroup>,
    /// All launchers' open circuit breakers.
    pub breakers: Vec<BreakerLine>,
    /// The drains that have not ended.
    pub drains: Vec<Drain>,
    /// The recent failures, the newest first.
    pub failures: Vec<Explanation>,
    /// The number of failures on record, of which `failures` has the first.
    pub failed: usize,
}

/// A part of a long list.
#[derive(Clone, Debug, Serialize)]
pub struct Page<T> {
    /// The length of the whole list.
    pub total: usize,
    /// The part that was asked for.
    pub rows: Vec<T>,
}

impl<T> Page<T> {
    /// Makes rows of only the `part` of `all`.
    pub fn of<I>(all: Vec<I>, part: Range<usize>, row: impl FnMut(I) -> Option<T>) -> Self {
        Self {
            total: all.len(),
            rows: all.into_iter().skip(part.start).take(part.len()).filter_map(row).collect(),
        }
    }
}

/// Requests that wait for the same thing.
#[derive(Clone, Debug, Serialize)]
pub struct WaitGroup {
    /// The kind of reason, such as `pool-limit`.
    pub kind: Name,
    /// The number of requests.
    pub count: usize,
    /// The request that has waited longest.
    pub oldest: RequestId,
    /// When the oldest request was made.
    pub since: Time,
    /// Why the oldest request waits.
    pub reason: String,
    /// The labels that the requests ask for.
    pub labels: BTreeSet<LabelName>,
    /// The requests' tenants.
    pub tenants: BTreeSet<TenantName>,
}

/// An open request in brief.
#[derive(Clone, Debug, Serialize)]
pub struct RequestLine {
    /// The request.
    #[serde(flatten)]
    pub about: About,
    /// When the request was made.
    pub since: Time,
    /// The kind of its main reason.
    pub kind: Name,
    /// Its main reason.
    pub reason: String,
}

/// What a request waits for.
struct Cause {
    kind: Name,
    /// What tells it from other causes of its kind.
    subject: String,
    reason: String,
}

/// Requests with one cause, and the same labels and tenant.
struct Run<'a> {
    request: &'a Request,
    count: usize,
    oldest: (Time, &'a RequestId),
    cause: Cause,
}

impl<'a> Fleet<'a> {
    /// Groups the open requests by reason, and adds recent failures.
    pub fn overview(&self) -> Overview {
        let queue = &self.mirror.index().queue;
        let pending = self.open_requests().filter(|(_, _, request)| request.state == RequestState::Pending);
        let mut runs = Vec::from_iter(pending.map(|(since, id, request)| self.run(since, id, request)));
        let launching = runs.len();
        runs.extend(queue.iter().flat_map(|(class, queue)| self.runs(class, &queue.positions)));
        runs.sort_by_key(|run| run.oldest);

        let mut groups = BTreeMap::new();
        for Run { request, count, oldest: (since, oldest), cause: Cause { kind, subject, reason } } in runs {
            let group = groups.entry((kind.clone(), subject)).or_insert_with(|| WaitGroup {
                kind,
                count: 0,
                oldest: oldest.clone(),
                since,
                reason,
                labels: BTreeSet::new(),
                tenants: BTreeSet::new(),
            });
            group.count += count;
            group.labels.extend(request.labels.iter().cloned());
            group.tenants.extend(request.tenant.clone());
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        let Page { total: failed, rows: failures } = self.recent_failures(None, 0..MAX_FAILURES);
        let queued = queue.values().map(|queue| queue.positions.len()).sum();
        let breakers = self.inputs().flat_map(|it| BreakerLine::all(it.state, self.details)).collect();
        Overview { queued, launching, groups, breakers, drains: self.drains(), failures, failed }
    }

    /// A part of the failures on record that match, the newest first.
    pub fn recent_failures(&self, term: Option<&Term>, part: Range<usize>) -> Page<Explanation> {
        let found = term.map(|term| BTreeSet::from_iter(self.look_up(term)));
        let is_wanted = |id| {
            !self.mirror.request(id).is_some_and(Request::is_open)
                && found.as_ref().is_none_or(|found| found.contains(id))
        };
        let failed = Vec::from_iter(self.failures().filter(|it| it.failed && is_wanted(&it.about.request)));
        Page::of(failed, part, |it| Some(self.explain_gone(it)))
    }

    /// A part of the open requests that match, the oldest first.
    pub fn longest_waiting(&self, term: Option<&Term>, part: Range<usize>) -> Page<RequestLine> {
        let mut open = Vec::from_iter(self.open_requests().filter(|(_, id, request)| {
            term.is_none_or(|term| self.is_request(term, &Findable::of(id, request, &|| request.job())))
        }));
        open.sort_by_key(|(since, ..)| *since);
        let line = |(since, id, request)| {
            let Cause { kind, reason, .. } = self.cause(id, request);
            Some(RequestLine { about: self.about(About::new(id, request)), since, kind, reason })
        };
        Page::of(open, part, line)
    }

    /// A part of the nodes that match: first any that may be stuck, then held ones, each the longest in its state first.
    pub fn notable_nodes(&self, term: Option<&Term>, part: Range<usize>) -> Page<NodeLine> {
        let rank = |state| match state {
            NodeState::Init | NodeState::Building | NodeState::Testing => 0,
            NodeState::Hold => 2,
            NodeState::InUse => 3,
            NodeState::Ready => 4,
            _ => 1,
        };
        let nodes = self.mirror.nodes().iter().filter_map(|(id, entry)| Some((id, entry.record()?)));
        let nodes = nodes.filter(|(id, node)| term.is_none_or(|term| self.is_node(term, id, node)));
        let mut nodes = Vec::from_iter(nodes.map(|(id, node)| (rank(node.state), node.state_time, id)));
        nodes.sort();
        Page::of(nodes, part, |(.., id)| self.nodes([id]).pop())
    }

    fn open_requests(&self) -> impl Iterator<Item = (Time, &'a RequestId, &'a Request)> + use<'a> {
        self.mirror.requests().iter().filter_map(|(id, entry)| {
            let request = entry.record().filter(|it| it.is_open())?;
            Some((request.open_since(entry.seen), id, request))
        })
    }

    /// A cause can change only at a request that a planner has looked at, just after it, or at a lock. So it is
    /// worked out a few times for a class of thousands.
    fn runs(&self, class: &RequestClass, places: &'a BTreeSet<QueuePosition>) -> Vec<Run<'a>> {
        let outlooks = Vec::from_iter(self.outlooks().iter().filter_map(|it| it.get(class)));
        let (mut runs, mut was_special) = (Vec::<Run>::new(), false);
        for place in places {
            let Some(entry) = self.mirror.requests().get(&place.id) else { continue };
            let Some(request) = entry.record() else { continue };
            let since = request.open_since(entry.seen);
            let is_special = !entry.lock.is_free() || outlooks.iter().any(|it| it.contains_key(place));
            match runs.last_mut().filter(|_| !is_special && !was_special) {
                Some(run) => (run.count, run.oldest) = (run.count + 1, run.oldest.min((since, &place.id))),
                None => runs.push(self.run(since, &place.id, request)),
            }
            was_special = is_special;
        }
        runs
    }

    fn run(&self, since: Time, id: &'a RequestId, request: &'a Request) -> Run<'a> {
        Run { request, count: 1, oldest: (since, id), cause: self.cause(id, request) }
    }

    fn cause(&self, id: &RequestId, request: &Request) -> Cause {
        if request.state == RequestState::Pending {
            let nodes = self.nodes(self.mirror.index().allocations.get(id).into_iter().flatten());
            let (kind, reason) = self.why_pending(id, &nodes);
            // Launches of different labels wait for different things.
            let subject =
                nodes.first().map(|node| format!("{} {:?}", node.pool, request.labels)).unwrap_or_default();
            return Cause { kind, subject, reason };
        }
        let Some(main) = self.reasons(id, request).into_iter().next() else {
            let (kind, reason) = self.why_no_pool(id);
            return Cause { kind: kind.into(), subject: String::new(), reason: reason.to_owned() };
        };
        let (pool, reason) = (&main.pool, self.say(&main.wait));
        let (subject, is_of_scope) = match &main.wait {
            // The figures in the reason differ from request to request.
            WaitReason::Limit(scope, shortfall) | WaitReason::Full(scope, Some(shortfall)) => {
                (format!("{scope} {}", shortfall.resource), true)
            }
            WaitReason::Behind(_) | WaitReason::Full(_, None) | WaitReason::Drained(_) => {
                (reason.clone(), true)
            }
            _ => (format!("{pool}: {reason}"), false),
        };
        let reason = if is_of_scope { reason } else { subject.clone() };
        Cause { kind: main.wait.kind().into(), subject, reason }
    }
}
