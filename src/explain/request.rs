//! The explanation of one request.

use serde::Serialize;
use slipway_driver::{Name, NodeId, RequestId};

use super::{Fleet, Reason};
use crate::plan::{self, Wait};
use crate::store::records::{About, Decline, Failure, NodeState, PoolKey, Request, RequestState};
use crate::store::{Place, Scope, Slot};
use crate::time::Time;

/// A pool may have thousands.
const MOST_HOLDERS: usize = 100;

#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    #[serde(flatten)]
    pub about: About,
    /// A request's state, or `gone`.
    pub state: String,
    /// When it was last declined, if that is on record.
    pub declined_at: Option<Time>,
    pub kind: Name,
    pub answer: String,
    pub pools: Vec<PoolLine>,
    pub nodes: Vec<NodeLine>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PoolLine {
    #[serde(flatten)]
    pub pool: PoolKey,
    pub launcher: Option<Name>,
    pub kind: Name,
    pub reason: String,
    /// How many queued requests that the pool could serve come first.
    pub ahead: usize,
    /// The nodes that use up the limit, the oldest first.
    pub holders: Vec<NodeLine>,
    pub more_holders: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct NodeLine {
    pub id: NodeId,
    pub label: Name,
    #[serde(flatten)]
    pub pool: PoolKey,
    pub state: NodeState,
    pub since: Time,
    pub tenant: Option<Name>,
    pub reason: Option<String>,
}

/// All that is given has to match. An event id may be cut short, as logs show it.
#[derive(Clone, Debug, Default)]
pub struct Search {
    pub event: Option<String>,
    pub job: Option<String>,
    pub tenant: Option<String>,
}

impl Search {
    /// `job` is asked last, since a request has to be parsed for it.
    fn matches(&self, event: Option<&str>, tenant: Option<&str>, job: impl FnOnce() -> Option<Name>) -> bool {
        self.event.as_deref().is_none_or(|start| event.is_some_and(|id| id.starts_with(start)))
            && self.tenant.as_deref().is_none_or(|it| tenant == Some(it))
            && self.job.as_deref().is_none_or(|it| job().as_deref() == Some(it))
    }
}

impl Fleet<'_> {
    /// Requests that exist in the order of their ids, then those that are gone, the newest first.
    pub fn find(&self, search: &Search) -> Vec<RequestId> {
        let live = self.mirror.requests().iter().filter(|(id, slot)| {
            slot.record().is_some_and(|it| {
                search.matches(it.event_id.as_deref(), it.tenant.as_deref(), || About::new(id, it).job)
            })
        });
        let gone = self.failures().map(|it| &it.about).filter(|it| {
            self.mirror.request(&it.request).is_none()
                && search.matches(it.event.as_deref(), it.tenant.as_deref(), || it.job.clone())
        });
        live.map(|(id, _)| id).chain(gone.map(|it| &it.request)).cloned().collect()
    }

    /// The newest first.
    pub(super) fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.mirror
            .index()
            .failures
            .iter()
            .rev()
            .filter_map(|(_, id)| self.mirror.failures().get(id)?.record())
    }

    /// `None` if there is no trace of it.
    pub fn explain(&self, id: &RequestId) -> Option<Explanation> {
        let failure = self.mirror.failures().get(id).and_then(Slot::record);
        let Some(request) = self.mirror.request(id) else { return failure.map(|it| self.explain_gone(it)) };
        let nodes = self.nodes(self.mirror.index().allocations.get(id).into_iter().flatten());
        let declined = self.declines(request, failure);
        let mut pools = Vec::new();
        let (kind, answer) = match request.state {
            RequestState::Requested => {
                pools.extend(self.reasons(id, request).into_iter().map(|it| self.wait_line(it, id, request)));
                self.why_queued(id, pools.first())
            }
            RequestState::Pending => self.why_pending(id, &nodes),
            RequestState::Fulfilled => {
                ("fulfilled".into(), "It is fulfilled, and Zuul has yet to take its nodes".into())
            }
            RequestState::Failed => why_failed(&declined),
        };
        pools.extend(declined);
        let (state, declined_at) = (request.state.to_string(), failure.map(|it| it.time));
        Some(Explanation {
            about: self.about(About::new(id, request)),
            state,
            declined_at,
            kind,
            answer,
            pools,
            nodes,
        })
    }

    pub(super) fn explain_gone(&self, failure: &Failure) -> Explanation {
        let pools = Vec::from_iter(failure.declined.iter().map(|it| self.decline_line(it)));
        let (kind, answer) = match why_failed(&pools) {
            (kind, _) if !failure.failed => (
                kind,
                "It is gone. Some pools declined it; another then served or failed it, or it was cancelled"
                    .into(),
            ),
            failed => failed,
        };
        let (about, state) =
            (self.about(failure.about.clone()), if failure.failed { "failed" } else { "gone" });
        let declined_at = Some(failure.time);
        Explanation { about, state: state.into(), declined_at, kind, answer, pools, nodes: Vec::new() }
    }

    pub(super) fn about(&self, about: About) -> About {
        About { job: about.job.clone().filter(|_| self.details), ..about }
    }

    fn why_queued(&self, id: &RequestId, main: Option<&PoolLine>) -> (Name, String) {
        match main {
            Some(PoolLine { kind, reason, .. }) if matches!(&**kind, "tenant-limit" | "pool-limit") => {
                (kind.clone(), format!("It waits: {reason}"))
            }
            Some(PoolLine { pool, kind, reason, .. }) => {
                (kind.clone(), format!("It waits for {pool}: {reason}"))
            }
            None => {
                let (kind, reason) = self.why_no_pool(id);
                (kind.into(), format!("It waits: {reason}"))
            }
        }
    }

    /// For a queued request of which no planner says anything.
    pub(super) fn why_no_pool(&self, id: &RequestId) -> (&'static str, &'static str) {
        if self.mirror.requests().get(id).is_some_and(|slot| !slot.lock.is_free()) {
            ("locked", "it is locked, as a launcher is looking at it or Zuul is revising it")
        } else if self.mirror.pools().is_empty() {
            (Wait::NO_POOL, "no pool is registered, so no launcher is running")
        } else {
            (Wait::NO_POOL, "every pool has declined it, and none has failed it yet")
        }
    }

    pub(super) fn why_pending(&self, id: &RequestId, nodes: &[NodeLine]) -> (Name, String) {
        if self.mirror.requests().get(id).is_some_and(|slot| slot.lock.is_free()) {
            return ("abandoned".into(), "Its launcher has gone, and no other has taken it over yet".into());
        }
        let unready = nodes.iter().filter(|node| matches!(node.state, NodeState::Init | NodeState::Building));
        let answer = match unready.min_by_key(|node| node.reason.is_none()) {
            Some(NodeLine { id, pool, reason: Some(reason), .. }) => {
                format!("Node {id} is being launched in {pool}: {reason}")
            }
            Some(NodeLine { id, pool, .. }) => format!("Node {id} is being launched in {pool}"),
            None => {
                return (
                    "accepted".into(),
                    "A pool has accepted it, and is waiting for room or checking its nodes".into(),
                );
            }
        };
        ("launching".into(), answer)
    }

    fn wait_line(
        &self,
        Reason { pool, wait, launcher }: Reason,
        id: &RequestId,
        request: &Request,
    ) -> PoolLine {
        let mut holders = match &wait {
            Wait::Limit(scope, _) => self.holders(|node| Scope::of(node).any(|other| other == *scope)),
            Wait::NoFreeSlot(label) => self
                .holders(|node| node.pool_key() == pool && node.labels.contains(label) && !node.is_spare()),
            _ => Vec::new(),
        };
        let more_holders = holders.len().saturating_sub(MOST_HOLDERS);
        holders.truncate(MOST_HOLDERS);
        let (ahead, holders) = (self.ahead(&pool, &wait, id, request), self.nodes(holders));
        PoolLine {
            pool,
            launcher,
            kind: wait.kind().into(),
            reason: self.say(&wait),
            ahead,
            holders,
            more_holders,
        }
    }

    fn holders(&self, counts: impl Fn(&crate::store::records::Node) -> bool) -> Vec<&NodeId> {
        let nodes = self
            .mirror
            .nodes()
            .iter()
            .filter_map(|(id, slot)| Some((slot.record().filter(|it| counts(it))?, id)));
        let mut nodes = Vec::from_iter(nodes.map(|(node, id)| (node.state_time, id)));
        nodes.sort();
        nodes.into_iter().map(|(_, id)| id).collect()
    }

    /// At a tenant's limit only that tenant's requests are in the way.
    fn ahead(&self, pool: &PoolKey, wait: &Wait, id: &RequestId, request: &Request) -> usize {
        let mut registered = self.mirror.pools().values().filter_map(Slot::record);
        let Some(offered) = registered.find(|it| it.key() == *pool).filter(|_| wait.is_for_a_turn()) else {
            return 0;
        };
        let on_tenant = matches!(wait, Wait::Limit(Scope::Tenant(_), _) | Wait::Behind(Scope::Tenant(_)));
        let competes = |other: &Request| match on_tenant {
            true => other.tenant == request.tenant,
            false => {
                other.labels.iter().all(|it| offered.supported_labels.contains(it))
                    && !other.declined_by.contains(&offered.id)
            }
        };
        let (place, classes) = (Place::of(id, request), self.mirror.index().queue.values());
        let rivals = classes
            .filter(|class| class.first().and_then(|it| self.mirror.request(&it.id)).is_some_and(competes));
        rivals.map(|class| class.range(..&place).count()).sum()
    }

    pub(super) fn nodes<'n>(&self, ids: impl IntoIterator<Item = &'n NodeId>) -> Vec<NodeLine> {
        let line = |id: &NodeId| {
            let node = self.mirror.node(id)?;
            let note = self.mirror.notes().get(id).and_then(Slot::record);
            let note =
                note.filter(|it| self.details && node.state == NodeState::Building && !it.reason.is_empty());
            Some(NodeLine {
                id: id.clone(),
                label: node.label(),
                pool: node.pool_key(),
                state: node.state,
                since: node.state_time,
                tenant: node.charged_tenant().cloned(),
                reason: note.map(|it| it.reason.clone()),
            })
        };
        ids.into_iter().filter_map(line).collect()
    }

    /// From our history, the request's report and `declined_by`, which know less and less.
    fn declines(&self, request: &Request, failure: Option<&Failure>) -> Vec<PoolLine> {
        let mut all = failure.map(|it| it.declined.clone()).unwrap_or_default();
        Decline::merge(&mut all, plan::declines_on_record(self.mirror, request));
        all.iter().map(|it| self.decline_line(it)).collect()
    }

    fn decline_line(&self, Decline { pool, kind, reason, summary }: &Decline) -> PoolLine {
        let (pool, kind, reason) =
            (pool.clone(), kind.clone(), if self.details { reason } else { summary }.clone());
        PoolLine { pool, launcher: None, kind, reason, ahead: 0, holders: Vec::new(), more_holders: 0 }
    }
}

fn why_failed(declined: &[PoolLine]) -> (Name, String) {
    let rank = |line: &&PoolLine| ["declined", "missing-label"].iter().position(|kind| **kind == *line.kind);
    match declined.iter().min_by_key(rank) {
        Some(line) if &*line.kind == "missing-label" => {
            (line.kind.clone(), "It failed: no pool offers all of its labels".into())
        }
        Some(line) => (line.kind.clone(), format!("It failed in {}: {}", line.pool, line.reason)),
        None => ("declined".into(), "It failed: every pool declined it".into()),
    }
}
