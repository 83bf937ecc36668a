//! What the history tells of one node or one request, as JSON and as text.

use serde::Serialize;
use slipway_driver::{LabelName, Name, NodeId, PoolName, ProviderName, RequestId, TenantName};
use slipway_model::records::{About, Node, NodeState, PoolKey};
use slipway_model::text::line;
use slipway_model::time::Time;
use slipway_planner::explain::NodeLine;

use super::reader::{Gap, Reader};
use super::rows::{NodeRow, Outcome, RequestRow};
use super::tracker;

/// A node's life. A time that is unknown or yet to come is `None`.
#[derive(Debug, Serialize)]
pub struct NodeStory {
    pub id: NodeId,
    /// Its end or its present, as a sentence.
    pub answer: String,
    /// `None` while it exists and nothing has befallen it.
    pub fate: Option<Name>,
    pub label: LabelName,
    pub provider: ProviderName,
    pub pool: PoolName,
    pub external_id: Option<Name>,
    pub request: Option<RequestId>,
    pub tenant: Option<TenantName>,
    pub project: Option<Name>,
    pub job: Option<Name>,
    pub event: Option<Name>,
    pub was_spare: Option<bool>,
    pub cores: Use,
    /// In MiB.
    pub ram: Use,
    pub received_bytes: Option<f64>,
    pub sent_bytes: Option<f64>,
    pub wait_seconds: Option<f64>,
    pub wait_kind: Option<Name>,
    pub boot_seconds: Option<f64>,
    pub idle_seconds: Option<f64>,
    pub run_seconds: Option<f64>,
    pub created: Time,
    pub ended: Option<Time>,
    /// What happened, in order.
    pub steps: Vec<Step>,
    pub gaps: Vec<Gap>,
}

#[derive(Debug, Serialize)]
pub struct Use {
    pub asked: Option<f64>,
    pub mean: Option<f64>,
    pub peak: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub time: Time,
    pub what: String,
}

/// A request that has gone. It has all keys of a live request's explanation, so that one list can hold both.
#[derive(Debug, Serialize)]
pub struct RequestStory {
    #[serde(flatten)]
    pub about: About,
    /// `fulfilled`, `failed`, `cancelled`, or `gone` if its end was not recorded.
    pub state: &'static str,
    pub kind: &'static str,
    pub answer: String,
    pub declined_at: Option<Time>,
    pub pools: [(); 0],
    pub nodes: Vec<ServingNode>,
    pub project: Option<Name>,
    pub ended: Option<Time>,
    pub wait_seconds: Option<f64>,
    pub wait_kind: Option<Name>,
    /// Why it waited in the queue.
    pub wait: Option<Name>,
}

#[derive(Debug, Serialize)]
pub struct ServingNode {
    #[serde(flatten)]
    pub node: NodeLine,
    pub fate: Option<Name>,
}

impl Reader {
    /// Without `details`, it has no name of a job or a project, and none of a backend's words.
    pub fn node_story(&self, row: NodeRow, details: bool, now: Time) -> anyhow::Result<NodeStory> {
        let gaps = self.gaps(row.created, row.ended.filter(|_| row.ended_in_gap.is_none()).unwrap_or(now))?;
        Ok(NodeStory::new(self.request_of(&row)?, row, gaps, details))
    }

    /// As [`Self::node_story`].
    pub fn request_story(&self, row: RequestRow, details: bool) -> anyhow::Result<RequestStory> {
        Ok(RequestStory::new(self.nodes_of(&row)?, row, details))
    }
}

impl NodeStory {
    /// The little that a node's record tells by itself.
    pub fn of_record(id: &NodeId, node: &Node, now: Time) -> Self {
        let row = tracker::row_of(id, node, now);
        let gaps = vec![Gap { from: row.created, to: now }];
        Self {
            answer: format!("Its state is {}, and the history has nothing of it yet", node.state),
            ..Self::new(None, row, gaps, true)
        }
    }

    fn new(mut request: Option<RequestRow>, mut row: NodeRow, gaps: Vec<Gap>, details: bool) -> Self {
        if !details {
            (row.job, row.project, row.external_id, row.mishap_detail) = Default::default();
            (row.launch_wait, row.launch_error, row.delete_reason) = Default::default();
            request.iter_mut().for_each(|request| request.wait = None);
        }
        let mean = |sum: f64, samples: u32| (samples > 0).then(|| sum / f64::from(samples));
        let left = row.held.or(row.deleting).or(row.ended);
        Self {
            answer: node_answer(&row),
            steps: steps(&row, request.as_ref()),
            cores: Use {
                asked: row.cores,
                mean: mean(row.cores_sum, row.cores_samples),
                peak: row.cores_peak,
            },
            ram: Use { asked: row.ram, mean: mean(row.ram_sum, row.ram_samples), peak: row.ram_peak },
            wait_seconds: between(row.requested, row.served),
            wait_kind: request.and_then(|request| request.wait_kind),
            boot_seconds: between(Some(row.created), row.ready),
            idle_seconds: between(row.ready, row.started.or(row.finished).or(left)),
            run_seconds: between(row.started, row.finished.or(left)),
            id: row.id,
            fate: row.fate,
            label: row.label,
            provider: row.provider,
            pool: row.pool,
            external_id: row.external_id,
            request: row.request,
            tenant: row.tenant,
            project: row.project,
            job: row.job,
            event: row.event,
            was_spare: row.was_spare,
            received_bytes: row.received_bytes,
            sent_bytes: row.sent_bytes,
            created: row.created,
            ended: row.ended,
            gaps,
        }
    }
}

impl RequestStory {
    fn new(nodes: Vec<NodeRow>, mut row: RequestRow, details: bool) -> Self {
        let project = nodes.iter().find_map(|node| node.project.clone()).filter(|_| details);
        if !details {
            (row.job, row.wait, row.failure) = Default::default();
        }
        let wait_seconds =
            between(Some(row.created), row.ended).filter(|_| row.outcome != Some(Outcome::Unknown));
        let after = wait_seconds.map(|seconds| format!(" after {}", length(seconds))).unwrap_or_default();
        let place = row
            .provider
            .as_ref()
            .zip(row.pool.as_ref())
            .map(|(provider, pool)| format!(" by {provider}/{pool}"));
        let (state, answer) = match row.outcome {
            Some(Outcome::Fulfilled) => {
                ("fulfilled", format!("It was fulfilled{}{after}", place.unwrap_or_default()))
            }
            Some(Outcome::Failed) => ("failed", quote(format!("It failed{after}"), &row.failure)),
            Some(Outcome::Cancelled) => ("cancelled", format!("It was cancelled{after}")),
            Some(Outcome::Unknown) => ("gone", "It ended while no launcher was recording".to_owned()),
            None => ("gone", "It was still waiting when it was last recorded".to_owned()),
        };
        let serving = |node: NodeRow| {
            let ((state, since), job) = (last_state(&node), node.job.filter(|_| details));
            let NodeRow { id, label, provider, pool, tenant, request, fate, .. } = node;
            let pool = PoolKey { provider, pool };
            ServingNode {
                node: NodeLine { id, label, pool, state, since, tenant, request, job, reason: None },
                fate,
            }
        };
        let labels = row.label_list();
        let RequestRow { id: request, tenant, job, event, created, ended, wait_kind, wait, .. } = row;
        Self {
            about: About { request, labels, tenant, job, event, created: Some(created) },
            kind: state,
            declined_at: ended.filter(|_| state == "failed"),
            pools: [],
            nodes: nodes.into_iter().map(serving).collect(),
            state,
            answer,
            project,
            ended,
            wait_seconds,
            wait_kind,
            wait,
        }
    }
}

/// The last state that was recorded of the node, and its time.
fn last_state(row: &NodeRow) -> (NodeState, Time) {
    use NodeState::*;
    let times = [row.ended, row.deleting, row.held, row.finished, row.started, row.ready];
    let mut states = [Deleted, Deleting, Hold, Used, InUse, Ready].into_iter().zip(times);
    states.find_map(|(state, since)| Some((state, since?))).unwrap_or((Building, row.created))
}

fn between(from: Option<Time>, to: Option<Time>) -> Option<f64> {
    Some(to?.since(from?).as_secs_f64())
}

fn quote(ours: impl Into<String>, theirs: &Option<Name>) -> String {
    theirs
        .iter()
        .filter(|words| !words.is_empty())
        .fold(ours.into(), |ours, words| format!("{ours}: {words}"))
}

fn node_answer(row: &NodeRow) -> String {
    let mishap = |what| quote(what, &row.mishap_detail);
    match row.fate.as_deref() {
        Some("evicted") => mishap("It was evicted under its job"),
        Some("out-of-memory") => mishap("It ran out of memory under its job"),
        Some("deleted") => "It was deleted under its job, and not by a launcher".to_owned(),
        Some("exited") => mishap("It, or a container of it, ended by itself under its job"),
        Some("abandoned") => "Its job's executor went away, and it was deleted".to_owned(),
        Some("held") => "It was held, and then deleted".to_owned(),
        Some("used") => "Its job gave it back, and it was deleted".to_owned(),
        Some("unused") => quote("It was deleted without having had a job", &row.delete_reason),
        Some("never-ready") => {
            quote("It never became ready", &row.launch_error.clone().or(row.delete_reason.clone()))
        }
        Some(_) => "It went while no launcher was recording".to_owned(),
        None => format!("Its last recorded state is {}", last_state(row).0),
    }
}

fn steps(row: &NodeRow, request: Option<&RequestRow>) -> Vec<Step> {
    let after =
        |from, to| between(from, to).map(|seconds| format!(" after {}", length(seconds))).unwrap_or_default();
    let note = |what: &str, words: &Option<Name>| {
        words.as_ref().map(|it| format!("; {what}: {it}")).unwrap_or_default()
    };
    let launch = note("it waited", &row.launch_wait) + &note("an attempt failed", &row.launch_error);
    let why_queued = request.and_then(|it| it.wait.clone().or(it.wait_kind.clone()));
    let spare = if row.was_spare == Some(true) { " as a spare" } else { "" };
    let gone =
        if row.ended_in_gap.is_some() { "Last recorded. It went in the gap that follows" } else { "Gone" };
    let all = [
        (row.requested, format!("Requested{}", note("it was queued", &why_queued))),
        (Some(row.created), format!("Created{}", if row.ready.is_none() { &launch } else { "" })),
        (row.ready, format!("Ready{}{launch}", after(Some(row.created), row.ready))),
        (
            row.served,
            format!(
                "Handed over{spare}{}",
                after(row.requested, row.served).replace(" after", ", after a wait of")
            ),
        ),
        (row.started, "Its job started".to_owned()),
        (row.mishap_time, quote("Its job lost it, or a part of it", &row.mishap_detail)),
        (row.finished, format!("Its job ended{}", after(row.started, row.finished))),
        (row.held, "Put on hold".to_owned()),
        (
            row.deleting,
            row.delete_reason
                .as_ref()
                .map_or("Being deleted".to_owned(), |why| format!("Being deleted, as {why}")),
        ),
        (row.ended, gone.to_owned()),
    ];
    let mut steps =
        Vec::from_iter(all.into_iter().filter_map(|(time, what)| Some(Step { time: time?, what })));
    steps.sort_by_key(|step| step.time);
    steps
}

/// A length of time, to two or three digits.
pub fn length(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{seconds:.2} s"),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} days", seconds / 86_400.0),
    }
}

/// A sentence for each of the longest gaps, in order.
pub fn gap_lines(gaps: &[Gap]) -> Vec<String> {
    const MAX_SHOWN: usize = 5;
    let seconds = |gap: &Gap| gap.to.since(gap.from).as_secs_f64();
    let mut longest = gaps.to_vec();
    longest.sort_by(|one, other| seconds(other).total_cmp(&seconds(one)));
    let rest = longest.split_off(gaps.len().min(MAX_SHOWN));
    longest.sort_by_key(|gap| gap.from);
    let line = |gap: &Gap| {
        format!("Not recorded: {} to {} ({})", gap.from.with_date(), gap.to.with_date(), length(seconds(gap)))
    };
    let more =
        format!("Not recorded: {} more gaps, {} in all", rest.len(), length(rest.iter().map(seconds).sum()));
    longest.iter().map(line).chain((!rest.is_empty()).then_some(more)).collect()
}

fn facts(first: String, named: &[(&str, Option<&str>)]) -> String {
    let known = named.iter().filter_map(|(what, name)| Some(format!("{what} {}", (*name)?)));
    Vec::from_iter([first].into_iter().chain(known)).join("; ")
}

fn text(lines: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(lines.into_iter().map(|text| line(&text))).join("\n")
}

impl NodeStory {
    pub fn text(&self) -> String {
        let Self { id, label, provider, pool, .. } = self;
        let named = [
            ("resource", self.external_id.as_deref()),
            ("request", self.request.as_deref()),
            ("job", self.job.as_deref()),
            ("project", self.project.as_deref()),
            ("tenant", self.tenant.as_deref()),
            ("event", self.event.as_deref()),
        ];
        let head = [
            self.answer.clone(),
            String::new(),
            facts(format!("Node {id} ({label} in {provider}/{pool})"), &named),
        ];
        let steps = self.steps.iter().map(|step| format!("  {}  {}", step.time.with_date(), step.what));
        let figures = |what: &str, digits: usize, Use { asked, mean, peak }: &Use| {
            let known = [("asked for", asked), ("mean", mean), ("peak", peak)].into_iter();
            let known =
                Vec::from_iter(known.filter_map(|(name, it)| Some(format!("{name} {:.digits$}", (*it)?))));
            (!known.is_empty()).then(|| format!("{what}: {}", known.join(", ")))
        };
        let traffic = self.received_bytes.zip(self.sent_bytes);
        let traffic = traffic.map(|(received, sent)| {
            format!("Network: {:.1} MB in, {:.1} MB out", received / 1e6, sent / 1e6)
        });
        let figures = [figures("Cores", 2, &self.cores), figures("RAM (MiB)", 0, &self.ram), traffic];
        text(head.into_iter().chain(steps).chain(figures.into_iter().flatten()).chain(gap_lines(&self.gaps)))
    }
}

impl RequestStory {
    pub fn text(&self) -> String {
        let About { request, labels, tenant, job, event, created } = &self.about;
        let made = created.map(Time::with_date);
        let named = [
            ("tenant", tenant.as_deref()),
            ("job", job.as_deref()),
            ("project", self.project.as_deref()),
            ("event", event.as_deref()),
            ("made", made.as_deref()),
        ];
        let head = facts(format!("Request {request} for {}", labels.join(", ")), &named);
        let node = |ServingNode { node, fate }: &ServingNode| {
            let end = fate.as_deref().map_or_else(|| node.state.to_string(), str::to_owned);
            format!("  node {} ({} in {}), {end}", node.id, node.label, node.pool)
        };
        let wait = self.wait.iter().map(|why| format!("  It was queued: {why}"));
        text(
            [self.answer.clone(), String::new(), head]
                .into_iter()
                .chain(wait)
                .chain(self.nodes.iter().map(node)),
        )
    }
}
