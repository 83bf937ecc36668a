//! Whether one pool can serve one demand: now, once something has changed, or never.

use slipway_model::Scope;
use slipway_model::records::{BreakerCause, Node};
use slipway_types::{ErrorKind, LabelName, NodeId, Resources};

use crate::admission::Admission;
use crate::ledger::Ledger;
use crate::placement::{Demand, Placement};
use crate::reasons::{DeclineReason, WaitReason};
use crate::registry::LocalPool;
use crate::snapshot::Snapshot;
use crate::state::ProviderHealth;
use crate::step::NodeSource;
use crate::supply::matching::assign;
use crate::{backing, booting, checks, supply};

/// All of a request's nodes are written in one transaction, which has to fit in a ZooKeeper packet.
pub const MAX_NODES: usize = 100;

pub enum Evaluation<'a> {
    Fits(Placement<'a>),
    Blocked(Placement<'a>, WaitReason),
    Never(DeclineReason),
}

/// `pool` must offer all of the labels.
pub fn evaluate<'a>(
    snapshot: &Snapshot<'a>,
    ledger: &Ledger,
    pool: LocalPool<'a>,
    demand: Demand,
) -> Evaluation<'a> {
    let is_drained = snapshot.if_active(pool.drain).is_some();
    // A pool's limits, hosts and quota are all liable to change during its maintenance, and a probe shows the quota late.
    let is_excused = |reason: &DeclineReason| match reason {
        DeclineReason::TooManyNodes { .. } | DeclineReason::NeverFits(Scope::Tenant(_), _) => false,
        DeclineReason::NeverFits(Scope::Provider(_), _) => pool.drain.is_some(),
        _ => is_drained,
    };
    if let Some(reason) = never_fits(snapshot, pool, demand).filter(|it| !is_excused(it)) {
        return Evaluation::Never(reason);
    }
    let placement = place_in_open_zone(snapshot, ledger, pool, demand);
    let outage = match outage(snapshot, pool, demand.labels) {
        _ if !is_drained
            && matches!(pool.health, ProviderHealth::Down { .. })
            && needs_no_call(snapshot, &placement) =>
        {
            None
        }
        Ok(outage) => outage,
        Err(reason) => return Evaluation::Never(reason),
    };
    let admission = Admission { snapshot, ledger, placement: &placement, labels: demand.labels };
    if let Some(reason) = admission.decline_reason().filter(|_| outage.is_none() && pool.drain.is_none()) {
        return Evaluation::Never(reason);
    }
    let obstacle = outage
        .or_else(|| admission.blocker(BreakerCause::Outage).map(|it| WaitReason::Failing(it.reason.clone())))
        .or_else(|| placement.charges.iter().find_map(|(scope, cost)| ledger.obstacle(scope, cost)))
        .or_else(|| supply::of(pool).obstacle(snapshot, ledger, &placement, demand));
    match obstacle {
        None => Evaluation::Fits(placement),
        // A spare node is not worth waiting for, and its request must pause no pool.
        Some(reason) if demand.is_min_ready && reason.pauses_the_pool() => {
            Evaluation::Never(DeclineReason::NoRoomForSpare(reason))
        }
        Some(reason) => Evaluation::Blocked(placement, reason),
    }
}

/// Whether the nodes are ready and can be handed over while their backend is down.
fn needs_no_call(snapshot: &Snapshot, placement: &Placement) -> bool {
    placement.is_ready() && !placement.reused().any(|id| checks::needs_backend(snapshot, id))
}

/// Why the pool could not serve the demand even if it were empty.
pub fn never_fits(snapshot: &Snapshot, pool: LocalPool, demand: Demand) -> Option<DeclineReason> {
    if demand.is_min_ready && demand.labels.iter().any(|label| pool.is_per_request(label)) {
        return Some(DeclineReason::PerRequest);
    }
    if demand.labels.len() > MAX_NODES {
        return Some(DeclineReason::TooManyNodes { most: MAX_NODES });
    }
    if pool.config.is_switched_off() {
        return Some(DeclineReason::SwitchedOff);
    }
    let exceeds = |scope: Scope| {
        let limits = snapshot.limits(&scope)?;
        let whole = Some(snapshot.charge(&scope, pool.key, demand.labels)).filter(|it| !it.is_empty())?;
        let shortfall = limits.shortfall(&Resources::default(), &whole)?;
        // What others use of a backend's quota may come free, so a quota that had the room lately is waited for.
        let faults = snapshot.state.fault_starts.get(&pool.key.provider);
        let is_final =
            !(matches!(scope, Scope::Provider(_)) && faults.is_some_and(|it| it.has_fitted_lately(&whole)));
        is_final.then_some(DeclineReason::NeverFits(scope, shortfall))
    };
    supply::of(pool).refuses(demand).or_else(|| pool.scopes(demand.tenant).find_map(exceeds))
}

/// The drain or the fault that the demand has to wait out. The error is a fault that has lasted too long or will not
/// pass, and that no drain excuses.
pub fn outage(
    snapshot: &Snapshot,
    pool: LocalPool,
    labels: &[LabelName],
) -> Result<Option<WaitReason>, DeclineReason> {
    if let Some(drain) = snapshot.if_active(pool.drain) {
        return Ok(Some(drain.into()));
    }
    let fault = fault(snapshot, pool, labels);
    let hosts = pool.config.hosts.as_deref().filter(|_| fault != Ok(None));
    let host_drain = hosts.and_then(|hosts| snapshot.drain_among(hosts, labels));
    if let Some(drain) = snapshot.if_active(host_drain) {
        return Ok(Some(drain.into()));
    }
    fault.or_else(|reason| match reason {
        _ if pool.drain.or(host_drain).is_none() => Err(reason),
        DeclineReason::Unreachable(why) => Ok(Some(WaitReason::Unreachable(why))),
        DeclineReason::Unusable { label, why } => Ok(Some(WaitReason::Unusable { label, why })),
        _ => Err(reason),
    })
}

/// As [`outage`], whatever is drained.
fn fault(
    snapshot: &Snapshot,
    pool: LocalPool,
    labels: &[LabelName],
) -> Result<Option<WaitReason>, DeclineReason> {
    let status = match pool.health {
        ProviderHealth::Up(status) => status,
        ProviderHealth::Starting => return Ok(Some(WaitReason::Starting)),
        ProviderHealth::Down { message, is_overdue: true, .. } => {
            return Err(DeclineReason::Unreachable(message.clone()));
        }
        ProviderHealth::Down { message, .. } => return Ok(Some(WaitReason::Unreachable(message.clone()))),
    };
    for label in labels {
        let image = pool.config.labels.get(label).and_then(|label| label.image.as_ref());
        if let Some(image) =
            image.filter(|it| snapshot.mirror.uploads.newest(it, &pool.key.provider).is_none())
        {
            let why = format!("the builder has no ready upload of {image} to this provider");
            return Err(DeclineReason::Unusable { label: label.clone(), why });
        }
        let key = (pool.key.pool.clone(), label.clone());
        if let Some(Err(error)) = status.labels.get(&key) {
            let faults = snapshot.state.fault_starts.get(&pool.key.provider);
            let (label, why) = (label.clone(), error.to_string());
            if error.kind == ErrorKind::Never || faults.is_some_and(|it| it.is_label_overdue(&key)) {
                return Err(DeclineReason::Unusable { label, why });
            }
            return Ok(Some(WaitReason::Unusable { label, why }));
        }
    }
    Ok(None)
}

/// As [`place`], but without spare nodes that would tie new ones to a zone in which launches fail.
fn place_in_open_zone<'a>(
    snapshot: &Snapshot<'a>,
    ledger: &Ledger,
    pool: LocalPool<'a>,
    demand: Demand,
) -> Placement<'a> {
    let placement = place(snapshot, ledger, pool, demand);
    let admission = Admission { snapshot, ledger, placement: &placement, labels: demand.labels };
    match admission.blocker(BreakerCause::Outage).is_some_and(|it| it.zone.is_some()) {
        true => place(snapshot, ledger, pool, Demand { may_reuse: false, ..demand }),
        false => placement,
    }
}

/// Chooses the nodes, and works out the quota that they take.
fn place<'a>(snapshot: &Snapshot<'a>, ledger: &Ledger, pool: LocalPool<'a>, demand: Demand) -> Placement<'a> {
    let sources = choose_sources(snapshot, ledger, pool, demand);
    let mut total = Resources::default();
    for source in &sources {
        match source {
            NodeSource::Launch { cost, .. } => total += cost,
            NodeSource::Ready(id) | NodeSource::Building(id) | NodeSource::Booting { node: id, .. } => {
                total += &snapshot.mirror.node(id).map(|node| snapshot.cost(node)).unwrap_or_default();
            }
        }
    }
    let mut charges =
        Vec::from_iter(demand.tenant.map(|tenant| (Scope::Tenant(tenant.clone()), total.clone())));
    for scope in pool.scopes(None) {
        let launched = demand.labels.iter().zip(&sources).filter(|(_, source)| source.is_launch());
        let charge = match supply::of(pool).counts_spares() {
            true => snapshot.charge(&scope, pool.key, launched.map(|(label, _)| label)),
            false => total.clone(),
        };
        charges.extend((!charge.is_empty()).then_some((scope, charge)));
    }
    Placement { pool, sources, charges }
}

/// Prefers spare nodes, then those that are slow to answer their check, then orphans, then booting spares, and launches the rest.
fn choose_sources(snapshot: &Snapshot, ledger: &Ledger, pool: LocalPool, demand: Demand) -> Vec<NodeSource> {
    let free = |label: &LabelName| {
        let spares = snapshot.spares(pool.key, label).filter(|id| !checks::is_held_back(snapshot, id));
        let slow = spares.clone().filter(|id| checks::is_slow(snapshot, id));
        let booting = booting::to_take(snapshot, pool.key, label);
        let (is_reusable, label) = (demand.may_reuse && !pool.is_per_request(label), label.clone());
        let suits = move |node: &Node| node.labels.contains(&label) && node.pool_key() == *pool.key;
        let orphans = snapshot.orphans.iter().filter(move |(_, node)| suits(node)).map(|(id, _)| *id);
        let all =
            spares.filter(|id| !checks::is_slow(snapshot, id)).chain(slow).chain(orphans).chain(booting);
        let is_fit = move |node: &Node| {
            !node.allocated_to.as_ref().is_some_and(|request| ledger.is_taken(request))
                && !snapshot.is_outdated(node)
                && backing::may_serve(snapshot, node, demand.tenant)
        };
        is_reusable
            .then_some(all)
            .into_iter()
            .flatten()
            .filter(move |id| !ledger.is_taken(*id) && snapshot.mirror.node(id).is_some_and(is_fit))
    };
    // The first node that is reused decides the zone.
    let zone_of = |id: &NodeId| snapshot.mirror.node(id).and_then(|node| node.zone.as_ref());
    let zone = demand.labels.iter().flat_map(free).next().and_then(zone_of);
    let candidates = |label| free(label).filter(|id| zone_of(id) == zone).take(demand.labels.len()).collect();
    let source = |(label, node): (&LabelName, Option<&NodeId>)| match node {
        Some(id) if snapshot.mirror.node(id).is_some_and(Node::is_spare) => NodeSource::Ready(id.clone()),
        Some(id) => match snapshot.mirror.node(id).and_then(|node| node.allocated_to.clone()) {
            Some(request) => NodeSource::Booting { node: id.clone(), request },
            None => NodeSource::Building(id.clone()),
        },
        None => NodeSource::Launch { label: label.clone(), cost: snapshot.price(pool.key, label) },
    };
    demand
        .labels
        .iter()
        .zip(assign(&Vec::from_iter(demand.labels.iter().map(candidates))))
        .map(source)
        .collect()
}
