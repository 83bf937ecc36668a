//! Logs what a dry run would do, once each, and notes where the incumbent then does otherwise.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;
use slipway_driver::{NodeId, ProviderName, RequestId};
use slipway_model::records::{NodeState, PoolKey, RequestState};
use slipway_model::time::Time;
use slipway_model::{Entry, Mirror};
use slipway_planner::audit::Audit;
use slipway_planner::explain::{Fate, Forecast};
use slipway_planner::{DeleteReason, PlanningInput};
use tracing::info;

/// The most differences that a summary lists.
const MAX_DIFFERENCES: usize = 1000;
/// A node that we would have deleted this long ago counts as kept. Nodepool cleans up once a minute.
const KEPT_AFTER: Duration = Duration::from_secs(2 * 60);

/// The outcome of a dry run.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    /// How many requests the incumbent answered after we had planned for them.
    pub requests: usize,
    /// How many nodes either would delete.
    pub nodes: usize,
    /// How many of those requests and nodes were treated differently.
    pub differed: usize,
    /// The first of these.
    pub differences: Vec<Difference>,
    /// How many requests and nodes the incumbent had yet to act on.
    pub undecided: usize,
    /// The resources that the sweep would delete, each as `PROVIDER: NAME`.
    pub leaks: BTreeSet<String>,
    /// The resources without a record that it would leave alone.
    pub unclaimed: BTreeSet<String>,
}

/// A request or a node that the incumbent has treated otherwise.
#[derive(Debug, Serialize)]
pub struct Difference {
    pub subject: String,
    pub slipway: String,
    pub incumbent: String,
}

struct Opinion {
    /// What we would do at the last pass that found the request queued.
    fate: Fate,
    logged: Vec<Fate>,
    /// The incumbent has accepted it before it had room, which is how Nodepool waits.
    was_kept_waiting: bool,
}

#[derive(Default)]
pub struct Journal {
    requests: BTreeMap<RequestId, Opinion>,
    /// The nodes that we would delete, each since when.
    doomed: BTreeMap<NodeId, (DeleteReason, Time)>,
    /// The spare and held nodes that we would keep.
    kept: BTreeSet<NodeId>,
    summary: Summary,
}

impl Journal {
    pub fn on_pass(&mut self, forecast: Forecast, input: PlanningInput) {
        let is_a_jobs = |id: &RequestId| input.mirror.request(id).is_some_and(|it| !it.is_min_ready());
        for (id, fate) in forecast.requests.into_iter().filter(|(id, _)| is_a_jobs(id)) {
            let new = || Opinion { fate: fate.clone(), logged: Vec::new(), was_kept_waiting: false };
            let opinion = self.requests.entry(id.clone()).or_insert_with(new);
            if !opinion.logged.iter().any(|it| it.is_like(&fate)) {
                info!(request = id.as_str(), "It would {fate}");
                opinion.logged.push(fate.clone());
            }
            opinion.fate = fate;
        }
        self.requests.retain(|id, opinion| !self.summary.settle_request(id, opinion, input.mirror));
        self.follow_nodes(forecast.deletions, input);
    }

    fn follow_nodes(&mut self, deletions: BTreeMap<NodeId, DeleteReason>, input: PlanningInput) {
        let state = |id: &NodeId| input.mirror.node(id).map_or(NodeState::Deleted, |node| node.state);
        let is_going = |id: &NodeId| matches!(state(id), NodeState::Deleting | NodeState::Deleted);
        for (id, reason) in deletions.into_iter().filter(|(id, _)| !is_going(id)) {
            self.doomed.entry(id).or_insert_with_key(|id| {
                info!(node = id.as_str(), "It would be deleted, as {reason}");
                (reason, input.now)
            });
        }
        let is_with_a_job =
            |id: &NodeId| state(id) == NodeState::InUse && !input.mirror.lock(&id.into()).is_free();
        for id in self.kept.iter().filter(|id| is_going(id) && !self.doomed.contains_key(*id)) {
            self.summary.nodes += 1;
            self.summary.differ(format!("node {id}"), "keep it".into(), "deleted it");
        }
        for (id, (reason, _)) in self.doomed.extract_if(.., |id, _| is_going(id) || is_with_a_job(id)) {
            self.summary.nodes += 1;
            if !is_going(&id) {
                self.summary.differ(
                    format!("node {id}"),
                    format!("delete it, as {reason}"),
                    "gave it to a job",
                );
            }
        }
        let nodes = input.mirror.nodes().iter().filter_map(|(id, entry)| Some((id, entry.record()?)));
        let ours = nodes.filter(|(_, node)| input.config.providers.contains_key(&node.provider));
        self.kept = ours
            .filter(|(_, it)| it.is_spare() || it.state == NodeState::Hold)
            .map(|(id, _)| id.clone())
            .collect();
    }

    pub fn on_audit(&mut self, provider: &ProviderName, audit: &Audit) {
        let Summary { leaks, unclaimed, .. } = &mut self.summary;
        for (found, known, verdict) in [
            (&audit.leaks, leaks, "would be swept: this site made it"),
            (&audit.unclaimed, unclaimed, "would be left unclaimed: it lacks this site's stamp"),
        ] {
            for name in found.iter().map(|it| &it.external_id) {
                if known.insert(format!("{provider}: {name}")) {
                    info!("{name} of provider {provider} has no record, and {verdict}");
                }
            }
        }
    }

    pub fn close(mut self, now: Time) -> Summary {
        for (id, (reason, _)) in self.doomed.extract_if(.., |_, (_, since)| *since + KEPT_AFTER <= now) {
            self.summary.nodes += 1;
            self.summary.differ(format!("node {id}"), format!("delete it, as {reason}"), "kept it");
        }
        Summary { undecided: self.requests.len() + self.doomed.len(), ..self.summary }
    }
}

impl Summary {
    /// Compares the incumbent's answer with ours, once there is one. Returns whether the request is done with.
    fn settle_request(&mut self, id: &RequestId, opinion: &mut Opinion, mirror: &Mirror) -> bool {
        let served_by = match mirror.request(id) {
            Some(request) if request.is_open() => {
                let mut pools = mirror.pools().values().filter_map(Entry::record);
                opinion.was_kept_waiting |= request.state == RequestState::Pending
                    && pools.any(|it| it.paused && it.offers(&request.labels));
                return false;
            }
            Some(request) if request.state == RequestState::Failed => None,
            _ if !mirror.is_current() => return false,
            // Zuul may have deleted the request before we read its answer. Without a node, it was most likely cancelled.
            _ => match pool_of(id, mirror) {
                None => return true,
                pool => pool,
            },
        };
        self.requests += 1;
        let agrees = match (&opinion.fate, &served_by) {
            (Fate::Start(ours), Some(theirs)) => ours == theirs,
            (Fate::Wait { .. }, Some(_)) => opinion.was_kept_waiting,
            (fate, theirs) => matches!(fate, Fate::Fail { .. }) && theirs.is_none(),
        };
        if !agrees {
            let theirs =
                served_by.map_or_else(|| "failed it".to_owned(), |pool| format!("served it in {pool}"));
            self.differ(format!("request {id}"), format!("have it {}", opinion.fate), &theirs);
        }
        true
    }

    fn differ(&mut self, subject: String, slipway: String, incumbent: &str) {
        info!("They differ on {subject}: the incumbent {incumbent}, and Slipway would {slipway}");
        self.differed += 1;
        if self.differences.len() < MAX_DIFFERENCES {
            self.differences.push(Difference { subject, slipway, incumbent: incumbent.to_owned() });
        }
    }
}

/// The pool of the nodes that the request was given.
fn pool_of(request: &RequestId, mirror: &Mirror) -> Option<PoolKey> {
    let mut nodes = mirror.index().allocations.get(request)?.iter().filter_map(|id| mirror.node(id));
    let given = nodes.find(|it| matches!(it.state, NodeState::Ready | NodeState::InUse | NodeState::Used));
    given.map(|node| node.pool_key())
}
