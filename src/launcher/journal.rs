//! What the log says about steps and waits.

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::time::Duration;

use slipway_driver::{Name, RequestId};
use tracing::{Span, info, info_span, warn};

use crate::plan::{NodeStep, Pick, Step, Waiting};
use crate::store::Mirror;
use crate::time::Time;

/// Most waits are over in milliseconds, and are worth no line.
pub const WORTH_TELLING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Journal {
    waits: BTreeMap<RequestId, Known>,
    /// Counts the lists of waits.
    lists: u64,
    standby: BTreeMap<Name, Name>,
}

struct Known {
    wait: Waiting,
    /// When to log it, until that is done.
    due: Option<Time>,
    /// The last list that it was in.
    listed: u64,
}

impl Journal {
    pub fn standby(&mut self, standby: BTreeMap<Name, Name>) {
        for (provider, host) in standby.iter().filter(|(provider, _)| !self.standby.contains_key(*provider)) {
            info!("Standing by for provider {provider}, whose hosts a launcher on {host} hands out");
        }
        self.standby = standby;
    }

    /// Logs each wait once for each kind of reason. Returns when the next one is due.
    pub fn waiting(&mut self, waiting: Option<&[Waiting]>, mirror: &Mirror, now: Time) -> Option<Time> {
        if let Some(waiting) = waiting {
            self.lists += 1;
            for wait in waiting {
                self.note(wait, now);
            }
            self.waits.retain(|_, known| known.listed == self.lists);
        }
        for (id, Known { wait, due, .. }) in &mut self.waits {
            if due.take_if(|due| *due <= now).is_some() {
                about(id, mirror).in_scope(|| info!("The request waits. {wait}"));
            }
        }
        self.waits.values().filter_map(|known| known.due).min()
    }

    fn note(&mut self, wait: &Waiting, now: Time) {
        let listed = self.lists;
        match self.waits.get_mut(&wait.request) {
            Some(known) if known.wait == *wait => known.listed = listed,
            known => {
                let known = known.filter(|known| is_same_kind(&known.wait, wait));
                let due = known.map_or(Some(now + WORTH_TELLING), |known| known.due);
                self.waits.insert(wait.request.clone(), Known { wait: wait.clone(), due, listed });
            }
        }
    }
}

fn is_same_kind(one: &Waiting, other: &Waiting) -> bool {
    let kinds = |waiting: &Waiting| {
        BTreeMap::from_iter(waiting.reasons.iter().map(|(pool, wait)| (pool.clone(), discriminant(wait))))
    };
    one.reasons == other.reasons || kinds(one) == kinds(other)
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
    /// `None` for a min-ready request, which no job waits for.
    pub arrived: Option<Time>,
}

impl Subject {
    pub fn of(step: &Step, mirror: &Mirror) -> Option<Self> {
        let id = step.request()?;
        let arrived = mirror.requests().get(id).and_then(|slot| {
            Some(slot.record().filter(|request| !request.is_min_ready())?.created.unwrap_or(slot.seen))
        });
        Some(Self { span: about(id, mirror), arrived })
    }
}

pub fn committed(step: &Step, subject: Option<&Subject>) {
    let _request = subject.map(|subject| subject.span.enter());
    match step {
        Step::NewSite { restored: false } => info!("Gave this ZooKeeper tree a site id"),
        Step::NewSite { restored: true } => warn!(
            "Gave the restored tree a new site id. Older spare nodes are replaced, and resources that the tree has \
             forgotten are left unclaimed"
        ),
        Step::RememberKeys(record) => info!("Remembered the host keys of {}", record.address),
        Step::Register { znode: None, pool } => info!("Registered pool {} as {}", pool.key(), pool.id),
        Step::Register { pool, .. } => {
            tracing::debug!("Updated pool {}; paused: {}", pool.key(), pool.paused)
        }
        Step::Unregister { znode } => info!("Removed the pool registration {znode}"),
        Step::Accept { pool, picks, .. } => {
            let pick = |pick: &Pick| match pick {
                Pick::Launch { label, .. } => format!("a new {label}"),
                Pick::Ready(node) | Pick::Building(node) => format!("node {node}"),
            };
            info!("Accepted by {pool}, with {}", list(picks.iter().map(pick)));
        }
        Step::Adopt { nodes, .. } => info!("Adopted the request, with nodes {}", list(nodes)),
        Step::Fulfil { nodes, .. } => info!("Fulfilled with nodes {}", list(nodes)),
        Step::Decline { refusals, fail, .. } => {
            refusals.iter().for_each(|(pool, refusal)| info!("Declined by {pool}: {refusal}"));
            if *fail {
                warn!("The request has failed, as every pool has declined it");
            }
        }
        Step::HandBack { why, .. } => info!("Put the request back in the queue: {why}"),
        Step::LetGo { .. } => info!("The request was withdrawn"),
        Step::Stand => info!("Won the election to send the cluster's gauges to statsd"),
        Step::Own { provider } => info!("Took the lock of provider {provider}"),
        Step::Enrol { provider, host, records } => {
            info!("Registered {} of the slots of host {host} in provider {provider}", records.len());
        }
        Step::TopUp { labels } => info!("Asked for min-ready nodes: {}", list(labels)),
        _ => {}
    }
    for (id, step) in step.node_steps() {
        let node = id.as_str();
        match step {
            NodeStep::Start => tracing::debug!(node, "Building"),
            NodeStep::Finish => info!(node, "Ready"),
            NodeStep::Release => info!(node, "Free for any request"),
            NodeStep::Delete(cause) => info!(node, "Deleting, as {cause}"),
            NodeStep::Remove => info!(node, "Deleted"),
            NodeStep::Renew(_) => info!(node, "Updated to match its host"),
            NodeStep::Identify(external_id) => info!(node, "Its resource is {external_id}"),
            NodeStep::Retry(_) | NodeStep::Unlock => {}
        }
    }
}
