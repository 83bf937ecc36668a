//! The explanation of one request.

use serde::Serialize;
use slipway_model::records::{About, Decline, Failure, NodeState, PoolKey, Request, RequestState};
use slipway_model::time::Time;
use slipway_model::{Entry, QueuePosition, Scope};
use slipway_types::{LabelName, Name, NodeId, RequestId, TenantName};

use super::fleet::{Fleet, Reason};
use crate::decline::declines_on_record;
use crate::reasons::WaitReason;

/// The most nodes that are named as using up a limit. A pool may have thousands.
const MAX_HOLDERS: usize = 100;
/// How far an explanation follows backing nodes that are slots themselves. Their labels may form a cycle.
const MAX_DEPTH: usize = 3;

/// Why one request waits or has failed.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    /// The request.
    #[serde(flatten)]
    pub about: About,
    /// A request's state, or `gone`.
    pub state: String,
    /// When it was last declined, if that is on record.
    pub declined_at: Option<Time>,
    /// The kind of its main reason.
    pub kind: Name,
    /// The main reason, as a sentence.
    pub answer: String,
    /// Each pool's reason, the most telling first.
    pub pools: Vec<PoolLine>,
    /// The nodes that are allocated to the request.
    pub nodes: Vec<NodeLine>,
    /// The request for a backing node that one of those waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backing: Option<Box<Explanation>>,
}

/// One pool's part in an explanation.
#[derive(Clone, Debug, Serialize)]
pub struct PoolLine {
    /// The pool.
    #[serde(flatten)]
    pub pool: PoolKey,
    /// The host of the Slipway launcher that runs the pool.
    pub launcher: Option<Name>,
    /// The reason's kind.
    pub kind: Name,
    /// Why the pool does not serve the request.
    pub reason: String,
    /// How many queued requests that the pool could serve come first.
    pub ahead: usize,
    /// The nodes that use up the limit, the oldest first.
    pub holders: Vec<NodeLine>,
    /// The number of such nodes that `holders` leaves out.
    pub more_holders: usize,
}

/// A node in brief.
#[derive(Clone, Debug, Serialize)]
pub struct NodeLine {
    /// The node's id.
    pub id: NodeId,
    /// The node's label.
    pub label: LabelName,
    /// The node's pool.
    #[serde(flatten)]
    pub pool: PoolKey,
    /// The node's state.
    pub state: NodeState,
    /// When that state was set.
    pub since: Time,
    /// The tenant that is charged.
    pub tenant: Option<TenantName>,
    /// The request that it is allocated to.
    pub request: Option<RequestId>,
    /// Its job, if that is known and details are allowed.
    pub job: Option<Name>,
    /// What its launch is waiting for, if details are allowed.
    pub reason: Option<String>,
}

impl Fleet<'_> {
    /// The failure records, the newest first.
    pub(super) fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.mirror
            .index()
            .failures
            .iter()
            .rev()
            .filter_map(|(_, id)| self.mirror.failures().get(id)?.record())
    }

    /// Explains one request. `None` if there is no trace of it.
    pub fn explain(&self, id: &RequestId) -> Option<Explanation> {
        self.explain_to(MAX_DEPTH, id)
    }

    fn explain_to(&self, depth: usize, id: &RequestId) -> Option<Explanation> {
        let failure = self.mirror.failures().get(id).and_then(Entry::record);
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
        let awaited =
            self.awaited_backing(&nodes).filter(|_| *kind == *WaitReason::BACKING_NODE && depth > 0);
        let backing = awaited.and_then(|(_, id)| self.explain_to(depth - 1, id)).map(Box::new);
        let (state, declined_at) = (request.state.to_string(), failure.map(|it| it.time));
        Some(Explanation {
            about: self.about(About::new(id, request)),
            state,
            declined_at,
            kind,
            answer,
            pools,
            nodes,
            backing,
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
        Explanation {
            about,
            state: state.into(),
            declined_at,
            kind,
            answer,
            pools,
            nodes: Vec::new(),
            backing: None,
        }
    }

    pub(super) fn about(&self, about: About) -> About {
        About { job: about.job.clone().filter(|_| self.details), ..about }
    }

    fn why_queued(&self, id: &RequestId, main: Option<&PoolLine>) -> (Name, String) {
        match main {
            Some(PoolLine { kind, reason, .. })
                if matches!(&**kind, "tenant-limit" | "pool-limit" | "drained") =>
            {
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

    /// The kind and the reason for a queued request of which no planner says anything.
    pub(super) fn why_no_pool(&self, id: &RequestId) -> (&'static str, &'static str) {
        if self.mirror.requests().get(id).is_some_and(|entry| !entry.lock.is_free()) {
            ("locked", "it is locked, as a launcher is looking at it or Zuul is revising it")
        } else if self.mirror.pools().is_empty() {
            (WaitReason::NO_POOL, "no pool is registered, so no launcher is running")
        } else {
            (WaitReason::NO_POOL, "every pool has declined it, and none has failed it yet")
        }
    }

    pub(super) fn why_pending(&self, id: &RequestId, nodes: &[NodeLine]) -> (Name, String) {
        if self.mirror.requests().get(id).is_some_and(|entry| entry.lock.is_free()) {
            return ("abandoned".into(), "Its launcher has gone, and no other has taken it over yet".into());
        }
        if let Some((NodeLine { id, pool, .. }, request)) = self.awaited_backing(nodes) {
            let answer = format!("Node {id} in {pool} waits for a backing node, from request {request}");
            return (WaitReason::BACKING_NODE.into(), answer);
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

    /// The first of the nodes that waits for a backing node, with the request that was made for it. One that came later
    /// waits for the newest of its tenant.
    fn awaited_backing<'n>(&self, nodes: &'n [NodeLine]) -> Option<(&'n NodeLine, &RequestId)> {
        nodes.iter().find_map(|line| {
            let is_waiting = matches!(line.state, NodeState::Init | NodeState::Building);
            self.mirror.node(&line.id).filter(|node| is_waiting && node.backed_slot.is_none())?;
            let ids = self
                .mirror
                .index()
                .backing_requests
                .get(&(line.pool.provider.clone(), line.label.clone()))?;
            let orders = ids.iter().filter_map(|id| Some((id, self.mirror.request(id)?.order.as_ref()?)));
            let (id, _) = orders
                .max_by_key(|(_, order)| (order.nodes.contains(&line.id), order.tenant == line.tenant))?;
            Some((line, id))
        })
    }

    fn wait_line(
        &self,
        Reason { pool, wait, launcher }: Reason,
        id: &RequestId,
        request: &Request,
    ) -> PoolLine {
        let mut holders = match &wait {
            WaitReason::Limit(scope, _) => self.holders(|node| Scope::of(node).any(|other| other == *scope)),
            WaitReason::NoFreeSlot(label) => self
                .holders(|node| node.pool_key() == pool && node.labels.contains(label) && !node.is_spare()),
            _ => Vec::new(),
        };
        let more_holders = holders.len().saturating_sub(MAX_HOLDERS);
        holders.truncate(MAX_HOLDERS);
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

    fn holders(&self, counts: impl Fn(&slipway_model::records::Node) -> bool) -> Vec<&NodeId> {
        let nodes = self
            .mirror
            .nodes()
            .iter()
            .filter_map(|(id, entry)| Some((entry.record().filter(|it| counts(it))?, id)));
        let mut nodes = Vec::from_iter(nodes.map(|(node, id)| (node.state_time, id)));
        nodes.sort();
        nodes.into_iter().map(|(_, id)| id).collect()
    }

    /// At a tenant's limit only that tenant's requests are in the way.
    fn ahead(&self, pool: &PoolKey, wait: &WaitReason, id: &RequestId, request: &Request) -> usize {
        let mut registered = self.mirror.pools().values().filter_map(Entry::record);
        let Some(offered) = registered.find(|it| it.key() == *pool).filter(|_| wait.is_for_a_turn()) else {
            return 0;
        };
        let on_tenant =
            matches!(wait, WaitReason::Limit(Scope::Tenant(_), _) | WaitReason::Behind(Scope::Tenant(_)));
        let competes = |other: &Request| match on_tenant {
            true => other.tenant == request.tenant,
            false => {
                other.labels.iter().all(|it| offered.supported_labels.contains(it))
                    && !other.declined_by.contains(&offered.id)
            }
        };
        let (place, classes) = (
            QueuePosition::of(id, request),
            self.mirror.index().queue.values().map(|queue| &queue.positions),
        );
        let rivals = classes
            .filter(|class| class.first().and_then(|it| self.mirror.request(&it.id)).is_some_and(competes));
        rivals.map(|class| class.range(..&place).count()).sum()
    }

    pub(super) fn nodes<'n>(&self, ids: impl IntoIterator<Item = &'n NodeId>) -> Vec<NodeLine> {
        let line = |id: &NodeId| {
            let node = self.mirror.node(id)?;
            let note = self.mirror.notes().get(id).and_then(Entry::record);
            let note =
                note.filter(|it| self.details && node.state == NodeState::Building && !it.reason.is_empty());
            Some(NodeLine {
                id: id.clone(),
                label: node.label(),
                pool: node.pool_key(),
                state: node.state,
                since: node.state_time,
                tenant: node.charged_tenant().cloned(),
                request: node.allocated_to.clone(),
                job: self.details.then(|| node.job()?.name).flatten(),
                reason: note.map(|it| it.reason.clone()),
            })
        };
        ids.into_iter().filter_map(line).collect()
    }

    /// The request's declines, each from the best source: the failure record, the report or `declined_by`.
    fn declines(&self, request: &Request, failure: Option<&Failure>) -> Vec<PoolLine> {
        let mut all = failure.map(|it| it.declined.clone()).unwrap_or_default();
        Decline::merge(&mut all, declines_on_record(self.mirror, request));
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
