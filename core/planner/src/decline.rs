//! Declining a request, failing it once every registered pool has, and recording why.

use std::collections::BTreeSet;

use slipway_model::records::{About, Decline, Declined, Failure, PoolKey, Report, Request};
use slipway_model::{Entry, Mirror};
use slipway_types::{NodeId, RequestId};

use crate::reasons::{DeclineReason, WaitReason};
use crate::registry::LocalPool;
use crate::snapshot::Snapshot;
use crate::step::{NodeStep, Step};

type Declines<'a> = Vec<(LocalPool<'a>, DeclineReason)>;

/// What our pools' inability means for a waiting request.
pub enum Answer {
    Write(Step),
    /// There is nothing to write. These pools keep the request from failing.
    Await(Vec<(PoolKey, WaitReason)>),
}

/// What is left for a request once some of our pools have declined it.
enum Prospect<'a> {
    /// A registered pool offers its labels and has yet to answer.
    Open,
    /// The pools that offered its labels a short while ago, and may be restarting.
    Departed(BTreeSet<PoolKey>),
    /// No pool can serve it. Ours that lack a label decline too, and the peers that lack one have yet to say so.
    Doomed { lacking: Declines<'a>, undecided: Vec<PoolKey> },
}

pub fn decline_queued<'a>(
    snapshot: &Snapshot<'a>,
    id: &RequestId,
    request: &Request,
    declines: Declines<'a>,
) -> Answer {
    match prospect(snapshot, request, &declines) {
        // While we have not declined, no Nodepool launcher can fail the request either.
        Prospect::Departed(pools) => {
            let why =
                |pool| snapshot.if_active(snapshot.pool_drain(pool)).map_or(WaitReason::Departed, Into::into);
            Answer::Await(pools.iter().map(|pool| (pool.clone(), why(pool))).collect())
        }
        Prospect::Open if declines.is_empty() => Answer::Await(Vec::new()),
        // With no pool registered and no decline yet, no launcher is running that could judge the request.
        Prospect::Doomed { lacking, undecided }
            if declines.is_empty()
                && lacking.is_empty()
                && (!undecided.is_empty() || request.declined_by.is_empty()) =>
        {
            Answer::Await(undecided.into_iter().map(|pool| (pool, WaitReason::Undecided)).collect())
        }
        prospect => Answer::Write(write(snapshot, (id, request), declines, prospect, Vec::new())),
    }
}

/// Fails a request with a field that makes no sense. Nodepool would never answer it, so no peer is waited for.
pub fn fail_if_flawed(snapshot: &Snapshot, id: &RequestId, request: &Request) -> Option<Step> {
    let reason = DeclineReason::Malformed(request.flaw.clone()?);
    let declines = vec![(*snapshot.registry.local.first()?, reason)];
    let doomed = Prospect::Doomed { lacking: Vec::new(), undecided: Vec::new() };
    Some(write(snapshot, (id, request), declines, doomed, Vec::new()))
}

/// Declines a request that the pool had accepted. `nodes` has the steps for its nodes.
pub fn decline_accepted<'a>(
    snapshot: &Snapshot<'a>,
    id: &RequestId,
    request: &Request,
    decline: (LocalPool<'a>, DeclineReason),
    nodes: Vec<(NodeId, NodeStep)>,
) -> Step {
    let declines = vec![decline];
    let prospect = prospect(snapshot, request, &declines);
    write(snapshot, (id, request), declines, prospect, nodes)
}

fn prospect<'a>(snapshot: &Snapshot<'a>, request: &Request, declines: &Declines) -> Prospect<'a> {
    let is_undecided =
        |id| !request.declined_by.contains(id) && !declines.iter().any(|(pool, _)| pool.id == id);
    let local = snapshot.registry.local.iter().filter(|pool| is_undecided(pool.id));
    let peers = snapshot.registry.peers.iter().filter(|peer| is_undecided(&peer.id));
    let lack = |pool: &LocalPool<'a>| {
        Some((*pool, DeclineReason::MissingLabel(pool.missing_label(&request.labels)?.clone())))
    };
    let lacking: Option<Vec<_>> = local.map(lack).collect();
    let Some(lacking) = lacking.filter(|_| !peers.clone().any(|peer| peer.offers(&request.labels))) else {
        return Prospect::Open;
    };
    match departed_pools(snapshot, request) {
        departed if departed.is_empty() => {
            let undecided =
                peers.map(|peer| peer.key()).filter(|it| !snapshot.state.is_silent(it, snapshot.now));
            Prospect::Doomed { lacking, undecided: undecided.collect() }
        }
        departed => Prospect::Departed(departed),
    }
}

/// The pools that could serve the request until they, or one of its labels, left the registry a short while ago.
fn departed_pools(snapshot: &Snapshot, request: &Request) -> BTreeSet<PoolKey> {
    let (registry, labels) = (&snapshot.registry, &request.labels);
    let seen = snapshot
        .heartbeats()
        .filter(|it| labels.iter().all(|label| it.labels.contains(label)))
        .map(|it| &it.pool);
    let standby =
        registry.standby.iter().filter(|pool| pool.missing_label(labels).is_none()).map(|pool| pool.key);
    let is_offering =
        |pool: &PoolKey| registry.present.get(pool).into_iter().flatten().any(|it| it.offers(labels));
    seen.chain(standby).filter(|pool| !is_offering(pool)).cloned().collect()
}

fn write<'a>(
    snapshot: &Snapshot,
    (id, request): (&RequestId, &Request),
    mut declines: Declines<'a>,
    prospect: Prospect<'a>,
    nodes: Vec<(NodeId, NodeStep)>,
) -> Step {
    // If a Nodepool pool has the last word it keeps no record, so the failure is recorded once the request is doomed.
    let (is_doomed, fail) = match prospect {
        Prospect::Doomed { lacking, undecided } => {
            declines.extend(lacking);
            (true, undecided.is_empty())
        }
        _ => (false, false),
    };
    let declined = report(snapshot, request, &declines);
    let failure = (!request.is_min_ready()).then(|| Failure {
        about: About::new(id, request),
        time: snapshot.now,
        failed: is_doomed,
        declined: with_kinds(snapshot.mirror, (id, request), &declined, &declines),
    });
    Step::Decline {
        request: id.clone(),
        declined_by: request
            .declined_by
            .iter()
            .chain(declines.iter().map(|(pool, _)| pool.id))
            .cloned()
            .collect(),
        reasons: declines.into_iter().map(|(pool, reason)| (pool.key.clone(), reason)).collect(),
        report: Report::Declined { declined },
        failure: failure.map(Box::new),
        fail,
        nodes,
    }
}

/// Each decline adds to the request's report, so that whoever fails the request has everyone's reasons.
fn report(snapshot: &Snapshot, request: &Request, declines: &Declines) -> Vec<Declined> {
    let mut declined = reported(request);
    let ours = snapshot.registry.local.iter().map(|pool| (pool.id, pool.key.clone()));
    for (id, pool) in ours.chain(snapshot.registry.peers.iter().map(|peer| (&peer.id, peer.key()))) {
        if request.declined_by.contains(id) && !declined.iter().any(|known| known.pool == pool) {
            declined.push(Declined { pool, reason: "its launcher's log has the reason".to_owned() });
        }
    }
    declined.extend(
        declines.iter().map(|(pool, why)| Declined { pool: pool.key.clone(), reason: why.to_string() }),
    );
    declined
}

fn reported(request: &Request) -> Vec<Declined> {
    match request.report() {
        Some(Report::Declined { declined }) => declined,
        _ => Vec::new(),
    }
}

/// The report's entries in the fuller form of a failure record, from the best source that knows each.
fn with_kinds(
    mirror: &Mirror,
    (id, request): (&RequestId, &Request),
    report: &[Declined],
    declines: &Declines,
) -> Vec<Decline> {
    let ours = declines.iter().map(|(pool, reason)| reason.record(pool.key.clone()));
    let earlier =
        mirror.failures().get(id).and_then(Entry::record).into_iter().flat_map(|it| it.declined.clone());
    let known = Vec::from_iter(ours.chain(earlier).chain(declines_on_record(mirror, request)));
    let decline = |Declined { pool, reason }: &Declined| {
        let known = known.iter().find(|it| it.pool == *pool).cloned();
        known.unwrap_or_else(|| Decline::by_another(pool.clone(), reason.clone()))
    };
    report.iter().map(decline).collect()
}

/// What a request and the registry tell of the pools that have declined it. Nodepool's leave no reason.
pub fn declines_on_record(mirror: &Mirror, request: &Request) -> Vec<Decline> {
    let registered = mirror.pools().values().filter_map(Entry::record);
    let pools = Vec::from_iter(registered.filter(|it| request.declined_by.contains(&it.id)));
    let lacking = pools.iter().filter_map(|pool| {
        let label = request.labels.iter().find(|label| !pool.supported_labels.contains(*label))?;
        Some(DeclineReason::MissingLabel(label.clone()).record(pool.key()))
    });
    let reported = reported(request).into_iter().map(|it| Decline::by_another(it.pool, it.reason));
    let silent = pools.iter().map(|pool| {
        Decline::by_another(pool.key(), "it has declined, and its launcher's log has the reason".to_owned())
    });
    let mut all = Vec::new();
    Decline::merge(&mut all, lacking.chain(reported).chain(silent));
    all
}
