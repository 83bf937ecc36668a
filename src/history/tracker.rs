//! Follows each request and node through one recording, and keeps its row. It never touches the file.

use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use serde_json::json;
use slipway_driver::{Mishap, MishapKind, Name, NodeId, RequestId, Resources, Sample, TenantName};
use slipway_launcher::News;
use slipway_model::records::{About, Decline, Failure, Node, NodeState, Report, Request, RequestState};
use slipway_model::text::short;
use slipway_model::time::Time;
use slipway_model::{Mirror, Revision};
use slipway_planner::DeleteReason;

use super::rows::{Batch, NodeRow, Outcome, Recording, RequestRow};

/// How long a request's row is at hand after its record has gone. Its nodes and its failure may be read later than that.
const LINGER: Duration = Duration::from_secs(60);
/// A shorter time in the queue needs no reason.
const NOTABLE_WAIT: Duration = Duration::from_secs(1);
const MAX_REASON_LENGTH: usize = 1000;

/// Requests with the same labels and tenant wait for the same reasons, which the planner gives only for the first.
type Class = (Name, Option<TenantName>);

pub struct Tracker {
    pub recording: Recording,
    is_first: bool,
    requests: HashMap<RequestId, TrackedRequest>,
    nodes: HashMap<NodeId, TrackedNode>,
    /// The last reason of each class that has open requests, as its kind and its text.
    waits: HashMap<Class, (Name, Name)>,
    changed_requests: HashSet<RequestId>,
    changed_nodes: HashSet<NodeId>,
    /// The rows of nodes that have gone since the last batch.
    ended_nodes: Vec<NodeRow>,
    next_sweep: Time,
}

struct TrackedRequest {
    row: RequestRow,
    /// When its record went.
    gone: Option<Time>,
}

struct TrackedNode {
    row: NodeRow,
    /// It was spare before its present allocation.
    was_spare: bool,
}

impl Tracker {
    /// Starts from all that the mirror has.
    pub fn new(recording: Recording, mirror: &Mirror) -> Self {
        let now = recording.began;
        let (requests, nodes, waits, changed_requests, changed_nodes, ended_nodes) = Default::default();
        let mut tracker = Self {
            recording,
            is_first: true,
            next_sweep: now,
            requests,
            nodes,
            waits,
            changed_requests,
            changed_nodes,
            ended_nodes,
        };
        mirror.requests().iter().for_each(|(id, entry)| tracker.on_request(id, entry.record(), now));
        mirror.nodes().iter().for_each(|(id, entry)| tracker.on_node(id, entry.record(), now));
        tracker
    }

    pub fn on_revision(&mut self, revision: &Revision, now: Time) {
        match revision {
            Revision::Request(id, request) => self.on_request(id, request.as_ref(), now),
            Revision::Node { id, node, .. } => self.on_node(id, node.as_ref(), now),
            Revision::Failure(failure) => self.on_failure(failure, now),
        }
    }

    fn on_request(&mut self, id: &RequestId, request: Option<&Request>, now: Time) {
        let Some(request) = request else {
            if let Some(tracked) = self.requests.get_mut(id) {
                tracked.gone = Some(now);
                if tracked.row.outcome.is_none() {
                    self.settle(id, Outcome::Cancelled, now, now);
                }
            }
            return;
        };
        if request.is_min_ready() {
            return;
        }
        let state_time = || request.state_time().unwrap_or(now);
        if !self.requests.contains_key(id) {
            let About { labels, tenant, job, event, created, .. } = About::new(id, request);
            let (created, labels) = (created.unwrap_or_else(state_time), json!(labels).to_string().into());
            let row =
                RequestRow { id: id.clone(), created, labels, tenant, job, event, ..RequestRow::default() };
            self.requests.insert(id.clone(), TrackedRequest { row, gone: None });
            self.request_row(id, now);
        }
        // Zuul rewrites a waiting request whenever its place in the queue changes, which is no news.
        match request.state {
            RequestState::Requested => {}
            RequestState::Pending => self.leave_queue(id, state_time(), now),
            RequestState::Fulfilled => {
                self.settle(id, Outcome::Fulfilled, state_time(), now);
                request.nodes.iter().for_each(|node| self.serve(node, id, now));
            }
            RequestState::Failed => {
                self.settle(id, Outcome::Failed, state_time(), now);
                let Some(Report::Declined { declined }) = request.report() else { return };
                if let Some(row) = self.request_row(id, now).filter(|row| row.failure.is_none()) {
                    row.failure = reasons(declined.iter().map(|it| format!("{}: {}", it.pool, it.reason)));
                }
            }
        }
    }

    /// Notes the end of the request's time in the queue, and why that took long if it did.
    fn leave_queue(&mut self, id: &RequestId, at: Time, now: Time) {
        let Some(TrackedRequest { row, .. }) = self.requests.get(id).filter(|it| it.row.accepted.is_none())
        else {
            return;
        };
        let wait = self.wait_of(row, at);
        if let Some(row) = self.request_row(id, now) {
            row.accepted = Some(at);
            (row.wait_kind, row.wait) = wait.unzip();
        }
    }

    fn wait_of(&self, row: &RequestRow, until: Time) -> Option<(Name, Name)> {
        let of_class = || self.waits.get(&(row.labels.clone(), row.tenant.clone())).cloned();
        let is_notable = row.accepted.is_none() && until.since(row.created) >= NOTABLE_WAIT;
        row.wait_kind.clone().zip(row.wait.clone()).or_else(|| is_notable.then(of_class).flatten())
    }

    fn settle(&mut self, id: &RequestId, outcome: Outcome, at: Time, now: Time) {
        let Some(TrackedRequest { row, .. }) =
            self.requests.get(id).filter(|it| it.row.outcome != Some(outcome))
        else {
            return;
        };
        let wait = self.wait_of(row, at);
        if let Some(row) = self.request_row(id, now) {
            (row.outcome, row.ended) = (Some(outcome), Some(at.max(row.created).min(now)));
            (row.wait_kind, row.wait) = wait.unzip();
        }
    }

    fn on_failure(&mut self, failure: &Failure, now: Time) {
        let id = &failure.about.request;
        if !failure.failed {
            return;
        }
        self.settle(id, Outcome::Failed, failure.time, now);
        let Some(row) = self.request_row(id, now) else { return };
        let (able, others): (Vec<&Decline>, _) =
            failure.declined.iter().partition(|it| &*it.kind != "missing-label");
        (row.provider, row.pool) =
            able.first().map(|it| (it.pool.provider.clone(), it.pool.pool.clone())).unzip();
        row.failure = reasons(able.iter().chain(&others).map(|it| format!("{}: {}", it.pool, it.reason)));
    }

    fn on_node(&mut self, id: &NodeId, node: Option<&Node>, now: Time) {
        let Some(node) = node else {
            if let Some(TrackedNode { row, .. }) = self.nodes.remove(id) {
                self.changed_nodes.remove(id);
                self.ended_nodes.push(NodeRow { seen: now, ended: Some(now), ..row });
            }
            return;
        };
        let tracked = match self.nodes.entry(id.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            // Nodepool makes such a record for each leak. An earlier recording's row is closed as ended in a gap.
            Entry::Vacant(_) if matches!(node.state, NodeState::Deleting | NodeState::Deleted) => return,
            Entry::Vacant(entry) => entry.insert(TrackedNode { row: new_row(id, node), was_spare: false }),
        };
        tracked.follow(node, &self.requests, now);
        self.changed_nodes.insert(id.clone());
        // A job has the node, so its request was fulfilled, although Zuul may have deleted that before we read it.
        if let Some(request) = tracked.row.request.clone().filter(|_| node.state == NodeState::InUse) {
            if self.requests.get(&request).is_some_and(|it| it.row.outcome != Some(Outcome::Fulfilled)) {
                self.settle(&request, Outcome::Fulfilled, node.state_time, now);
            }
            self.serve(id, &request, now);
        }
    }

    /// Ties a node to the fulfilled request that has it.
    fn serve(&mut self, node: &NodeId, request: &RequestId, now: Time) {
        let (Some(tracked), Some(TrackedRequest { row: served, .. })) =
            (self.nodes.get_mut(node), self.requests.get_mut(request))
        else {
            return;
        };
        if tracked.row.request.as_ref() == Some(request) && tracked.row.served.is_none() {
            (tracked.row.served, tracked.row.seen) = (served.ended, now);
            self.changed_nodes.insert(node.clone());
        }
        if served.pool.is_none() {
            (served.provider, served.pool) =
                (Some(tracked.row.provider.clone()), Some(tracked.row.pool.clone()));
            self.changed_requests.insert(request.clone());
        }
    }

    pub fn on_news(&mut self, news: News, now: Time) -> Option<()> {
        match news {
            News::Waits { request, kind, reason } => {
                let (row, wait) = (self.request_row(&request, now)?, (Name::from(kind), cut(&reason)));
                (row.wait_kind, row.wait) = Some(wait.clone()).unzip();
                let class = (row.labels.clone(), row.tenant.clone());
                self.waits.insert(class, wait);
            }
            News::LaunchWaits { node, reason } => self.node_row(&node, now)?.launch_wait = Some(cut(&reason)),
            News::LaunchFailed { node, error } => self.node_row(&node, now)?.launch_error = Some(cut(&error)),
            News::Deleting { node, reason } => {
                let row = self.node_row(&node, now)?;
                row.delete_reason = Some(cut(&reason.to_string()));
                if reason == DeleteReason::Abandoned && row.started.is_some() {
                    row.mishap.get_or_insert(MishapKind::Abandoned);
                }
            }
            News::Mishap { node, mishap: Mishap { kind, detail } } => {
                let row = self.node_row(&node, now).filter(|row| row.mishap.is_none())?;
                tracing::warn!(node = node.as_str(), "Its job has lost the node, or a part of it: {detail}");
                (row.mishap, row.mishap_time, row.mishap_detail) =
                    (Some(kind), Some(now), Some(cut(&detail)));
            }
        }
        Some(())
    }

    pub fn on_sample(&mut self, node: &NodeId, sample: Sample, now: Time) {
        self.node_row(node, now).into_iter().for_each(|row| row.add_sample(sample));
    }

    /// The request's row, to be changed.
    fn request_row(&mut self, id: &RequestId, now: Time) -> Option<&mut RequestRow> {
        let row = &mut self.requests.get_mut(id)?.row;
        row.seen = now;
        self.changed_requests.insert(id.clone());
        Some(row)
    }

    /// The node's row, to be changed.
    fn node_row(&mut self, id: &NodeId, now: Time) -> Option<&mut NodeRow> {
        let row = &mut self.nodes.get_mut(id)?.row;
        row.seen = now;
        self.changed_nodes.insert(id.clone());
        Some(row)
    }

    pub fn mark_all_as_changed(&mut self) {
        self.changed_requests.extend(self.requests.keys().cloned());
        self.changed_nodes.extend(self.nodes.keys().cloned());
    }

    /// Takes the rows that have changed since the last call.
    pub fn batch(&mut self) -> Batch {
        let requests =
            self.changed_requests.drain().filter_map(|id| Some(self.requests.get(&id)?.row.clone()));
        let nodes = self.changed_nodes.drain().filter_map(|id| Some(self.nodes.get_mut(&id)?.row.take()));
        let batch = Batch {
            recording: self.recording.clone(),
            is_first: std::mem::take(&mut self.is_first),
            requests: requests.collect(),
            nodes: std::mem::take(&mut self.ended_nodes).into_iter().chain(nodes).collect(),
        };
        if self.next_sweep <= self.recording.ended {
            self.sweep(self.recording.ended);
        }
        batch
    }

    /// Forgets the requests that have long gone, and the reasons of classes that no longer wait.
    fn sweep(&mut self, now: Time) {
        self.requests.retain(|_, it| it.gone.is_none_or(|gone| now < gone + LINGER));
        let open = self.requests.values().filter(|it| it.row.outcome.is_none());
        let open = HashSet::from_iter(open.map(|it| (&it.row.labels, &it.row.tenant)));
        self.waits.retain(|(labels, tenant), _| open.contains(&(labels, tenant)));
        self.next_sweep = now + LINGER / 4;
    }
}

/// The row of a node of which only the record is known.
pub fn row_of(id: &NodeId, node: &Node, now: Time) -> NodeRow {
    let mut tracked = TrackedNode { row: new_row(id, node), was_spare: false };
    tracked.follow(node, &HashMap::default(), now);
    tracked.row
}

fn new_row(id: &NodeId, node: &Node) -> NodeRow {
    NodeRow {
        id: id.clone(),
        created: node.created.unwrap_or(node.state_time),
        label: short(&node.label()).into(),
        provider: short(&node.provider).into(),
        pool: short(&node.pool).into(),
        ..NodeRow::default()
    }
}

impl TrackedNode {
    fn follow(&mut self, node: &Node, requests: &HashMap<RequestId, TrackedRequest>, now: Time) {
        if let Some(id) = &node.allocated_to {
            self.follow_allocation(id, node, requests.get(id).map(|it| &it.row));
        }
        self.was_spare = node.is_spare() || (self.was_spare && node.state == NodeState::Ready);
        let (row, at) = (&mut self.row, node.state_time.min(now));
        (row.seen, row.cores, row.ram) = (now, node.size(Resources::CORES), node.size(Resources::RAM));
        row.external_id = node.external_id.as_ref().map(|id| short(&id.to_string()));
        if node.state > NodeState::Ready && row.project.is_none() {
            row.project = node.project();
        }
        let has_had_job = row.started.is_some() || row.project.is_some();
        match node.state {
            NodeState::Ready => _ = row.ready.get_or_insert(at),
            NodeState::InUse => _ = row.started.get_or_insert(at),
            NodeState::Used if has_had_job || row.request.is_some() => _ = row.finished.get_or_insert(at),
            NodeState::Hold => _ = row.held.get_or_insert(at),
            NodeState::Deleting | NodeState::Deleted => _ = row.deleting.get_or_insert(at),
            _ => {}
        }
        if has_had_job && node.state > NodeState::InUse {
            row.finished.get_or_insert(at);
        }
    }

    /// `request` is `None` for a min-ready request, and for one that went before the recording began.
    fn follow_allocation(&mut self, id: &RequestId, node: &Node, request: Option<&RequestRow>) {
        let (row, job) = (&mut self.row, node.job());
        let is_for_job = request.is_some() || job.is_some() || node.state == NodeState::InUse;
        if !is_for_job || (row.request.as_ref() == Some(id) && (row.requested.is_some() || request.is_none()))
        {
            return;
        }
        (row.request, row.tenant) =
            (Some(short(id).into()), node.tenant.as_deref().map(|it| short(it).into()));
        (row.job, row.event) = job.map(|job| (job.name, job.event)).unwrap_or_default();
        (row.requested, row.served, row.was_spare) = (None, None, None);
        let Some(request) = request else { return };
        (row.requested, row.job, row.event) =
            (Some(request.created), request.job.clone(), request.event.clone());
        row.served = request.ended.filter(|_| request.outcome == Some(Outcome::Fulfilled));
        // A slot is never launched.
        row.was_spare = node.host.is_none().then(|| self.was_spare || node.is_spare_for(request.created));
        // A slot answers to several labels.
        if node.labels.len() > 1 {
            row.label = request
                .label_list()
                .into_iter()
                .find(|it| node.labels.contains(it))
                .unwrap_or(row.label.clone());
        }
    }
}

fn cut(text: &str) -> Name {
    text[..text.floor_char_boundary(MAX_REASON_LENGTH)].into()
}

fn reasons(each: impl Iterator<Item = String>) -> Option<Name> {
    Some(cut(&Vec::from_iter(each).join("; "))).filter(|text| !text.is_empty())
}
