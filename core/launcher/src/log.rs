//! What the log says about steps and waits.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use slipway_driver::{LabelName, Name, ProviderName, RequestId};
use slipway_model::Mirror;
use slipway_model::records::{BackedSlot, BackingOrder, Lease, SiteOrigin};
use slipway_model::text::{line, short};
use slipway_model::time::Time;
use slipway_planner::{NodeSource, NodeStep, Step, WaitReason, Waiting};
use tracing::{Span, info, info_span, warn};

use crate::recorder::News;
use crate::services::Answer;

/// Most waits are over in milliseconds, and are worth no line.
pub const WORTH_LOGGING: Duration = Duration::from_secs(1);

/// Logs each waiting request once for each kind of reason.
#[derive(Default)]
pub struct WaitLog {
    waits: HashMap<RequestId, KnownWait>,
    passes: u64,
    standby: BTreeMap<ProviderName, Name>,
}

struct KnownWait {
    /// The kind of its main reason.
    kind: Option<&'static str>,
    /// When to log it, until that is done.
    due: Option<Time>,
    /// The last pass that left it waiting.
    pass: u64,
}

impl WaitLog {
    pub fn on_standby(&mut self, standby: BTreeMap<ProviderName, Name>) {
        for (provider, host) in standby.iter().filter(|(provider, _)| !self.standby.contains_key(*provider)) {
            info!("Standing by for provider {provider}, whose slots a launcher on {host} hands out");
        }
        self.standby = standby;
    }

    /// Adds each line to `news` too. Returns when the next is due.
    pub fn on_pass(
        &mut self,
        waiting: &[Waiting],
        mirror: &Mirror,
        news: &mut Vec<News>,
        now: Time,
    ) -> Option<Time> {
        self.passes += 1;
        let mut next_due = None;
        for wait in waiting {
            let kind = wait.main().map(|(_, reason)| reason.kind());
            let new = || KnownWait { kind, due: Some(now + WORTH_LOGGING), pass: 0 };
            let known = self.waits.entry(wait.request.clone()).or_insert_with(new);
            if known.kind != kind {
                *known = new();
            }
            known.pass = self.passes;
            if known.due.take_if(|due| *due <= now).is_some() {
                about(&wait.request, mirror).in_scope(|| info!("The request waits. {wait}"));
                let kind = kind.unwrap_or(WaitReason::NO_POOL);
                news.push(News::Waits { request: wait.request.clone(), kind, reason: wait.to_string() });
            }
            next_due = known.due.into_iter().chain(next_due).min();
        }
        if self.waits.len() > waiting.len() {
            self.waits.retain(|_, known| known.pass == self.passes);
        }
        next_due
    }
}

fn about(id: &RequestId, mirror: &Mirror) -> Span {
    let event = mirror.request(id).and_then(|request| request.event_id.as_deref());
    info_span!("request", event, request = id.as_str())
}

fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// What is told of a step's request once the step has ended. It is taken when the step is sent, because Zuul may
/// have deleted the request by the time that we look at the reply.
pub struct Subject {
    span: Span,
    /// The job and the tenant, as the end of a sentence.
    whose: String,
    /// `None` unless the step ends a request that a job waits for.
    pub answer: Option<Answer>,
}

impl Subject {
    pub fn of(step: &Step, mirror: &Mirror) -> Option<Self> {
        let id = step.request()?;
        let mut subject = Self { span: about(id, mirror), whose: String::new(), answer: None };
        let request = mirror.request(id).filter(|request| !request.is_min_ready());
        if let Some((request, state)) = request.zip(step.settles()) {
            let arrived = request.created.unwrap_or(mirror.requests().get(id)?.seen);
            let nodes = if let Step::Fulfil { nodes, .. } = step { &nodes[..] } else { &[] };
            let is_spare = |node| mirror.node(node).is_some_and(|node| node.is_spare_for(arrived));
            let offered =
                |label: &LabelName| (!nodes.is_empty() || mirror.offers(label)).then(|| label.clone());
            let (labels, spares) =
                (request.labels.iter().map(offered).collect(), nodes.iter().map(is_spare).collect());
            subject.answer = Some(Answer { state, arrived, labels, spares });
            subject.whose = whose(request.job().as_deref(), None, request.tenant.as_deref());
        }
        Some(subject)
    }
}

/// Such as `, for job lint, tenant lab`. What is unknown is left out.
pub fn whose(job: Option<&str>, project: Option<&str>, tenant: Option<&str>) -> String {
    let known = [("job", job), ("project", project), ("tenant", tenant)].into_iter();
    let parts = list(known.filter_map(|(what, name)| Some(format!("{what} {}", line(&short(name?))))));
    if parts.is_empty() { parts } else { format!(", for {parts}") }
}

pub fn committed(step: &Step, subject: Option<&Subject>) {
    let _request = subject.map(|subject| subject.span.enter());
    let whose = subject.map_or("", |subject| &subject.whose);
    match step {
        Step::NewSite(SiteOrigin::Copied) => warn!(
            "This tree is a copy of one under another chroot, and now has a site id of its own. The resources of the \
             copied records are left to the original"
        ),
        Step::NewSite(SiteOrigin::New) => info!("Gave this ZooKeeper tree a site id"),
        Step::NewSite(SiteOrigin::Restored) => warn!(
            "Gave the restored tree a new site id. Older spare nodes are replaced, and resources that the tree has \
             forgotten are left unclaimed"
        ),
        Step::RememberKeys(record) => info!("Remembered the host keys of {}", record.address),
        Step::Register { znode: None, pool } => info!("Registered pool {} as {}", pool.key(), pool.id),
        Step::Register { pool, .. } => {
            tracing::debug!("Updated pool {}; paused: {}", pool.key(), pool.paused)
        }
        Step::Unregister { znode } => info!("Removed the pool registration {znode}"),
        Step::Accept { pool, sources, .. } => {
            let source = |source: &NodeSource| match source {
                NodeSource::Launch { label, .. } => format!("a new {label}"),
                NodeSource::Ready(node) | NodeSource::Building(node) => format!("node {node}"),
                NodeSource::Booting { node, .. } => format!("the booting spare node {node}"),
            };
            info!("Accepted by {pool}, with {}", list(sources.iter().map(source)));
        }
        Step::Adopt { nodes, .. } => info!("Adopted the request, with nodes {}", list(nodes)),
        Step::Fulfil { nodes, .. } => info!("Fulfilled with nodes {}{whose}", list(nodes)),
        Step::Decline { reasons, fail, failure, .. } => {
            reasons.iter().for_each(|(pool, reason)| info!("Declined by {pool}: {reason}"));
            // A min-ready request has no record of its failure, and no job behind it.
            if *fail && failure.is_some() {
                warn!("The request has failed{whose}, as every pool has declined it");
            }
        }
        Step::HandBack { why, .. } => info!("Put the request back in the queue: {why}"),
        Step::ReleaseRequest { .. } => info!("The request was withdrawn"),
        Step::ClaimStatsLeader => info!("Won the election to send the cluster's gauges to statsd"),
        Step::Own { provider } => info!("Took the lock of provider {provider}"),
        Step::RegisterSlots { provider, host, records } => {
            info!("Registered {} of the slots of host {host} in provider {provider}", records.len());
        }
        Step::TopUp { labels } => info!("Asked for spare nodes: {}", list(labels)),
        Step::RequestBacking { label, orders } => {
            for BackingOrder { provider, nodes, .. } in orders {
                info!("Asked for a backing node with label {label}, for nodes {} of {provider}", list(nodes));
            }
        }
        _ => {}
    }
    for (id, step) in step.node_steps() {
        let node = id.as_str();
        match step {
            NodeStep::Start => tracing::debug!(node, "Building"),
            NodeStep::Finish => info!(node, "Ready"),
            NodeStep::Release => info!(node, "Free for any request"),
            NodeStep::Delete(reason) => info!(node, "Deleting, as {reason}"),
            NodeStep::Remove => info!(node, "Deleted"),
            NodeStep::GiveUp(why) => {
                warn!(
                    node,
                    "Gave its room back, although its deletion is stuck. `slipway leaks` lists it: {why}"
                )
            }
            NodeStep::Renew(_) => info!(node, "Updated to match its host"),
            NodeStep::Identify(external_id) => info!(node, "Its resource is {external_id}"),
            NodeStep::Lease(Lease { provider, label, slots, .. }) => {
                info!(node, "Took it as a backing node, with {slots} slots for label {label} of {provider}")
            }
            NodeStep::Assign(BackedSlot { backing_node, number }) => {
                info!(node, "It is slot {number} of backing node {backing_node}")
            }
            NodeStep::Retire(reason) => info!(node, "The backing node gets no more jobs, as {reason}"),
            NodeStep::GiveBack(reason) => info!(node, "Gave the backing node back, as {reason}"),
            NodeStep::Retry(_) | NodeStep::RecordRecipe(_) | NodeStep::Unlock => {}
        }
    }
}
