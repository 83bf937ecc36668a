//! The records of fixed hosts: one for each slot, kept by the one launcher that owns their provider.

use std::collections::BTreeSet;

use slipway_model::Key;
use slipway_model::records::{Node, RememberedKeys, SlotRecord};
use slipway_types::{Host, HostAddress, HostId, Name, NodeId, NodeInfo, ProviderName, ProviderStatus};

use crate::decision::{Decision, Reservation};
use crate::ledger::Ledger;
use crate::reasons::DeleteReason;
use crate::registry::LocalPool;
use crate::snapshot::Snapshot;
use crate::step::{NodeStep, Step};

const SLOTS_PER_STEP: usize = 100;

type Records<'a> = Vec<(&'a NodeId, &'a Node)>;

/// Looks only at hosts whose records, settings or health have changed, however many there are. Returns those that
/// need nothing more.
pub fn reconcile(snapshot: &Snapshot, ledger: &mut Ledger) -> Vec<(ProviderName, HostId)> {
    for (provider, health) in snapshot.state.providers.iter().filter(|(name, _)| snapshot.manages(name)) {
        let new_keys =
            health.status().into_iter().flat_map(|status| first_seen_keys(snapshot, provider, status));
        ledger.apply(Vec::from_iter(new_keys.take(ledger.spare_steps())));
    }
    let mut reviewed = Vec::new();
    for (provider, hosts) in &snapshot.state.hosts_to_review {
        let pools =
            Vec::from_iter(snapshot.registry.local.iter().copied().filter(|it| it.key.provider == *provider));
        let Some(status) = pools.first().and_then(|pool| pool.health.status()) else { continue };
        for host in hosts {
            if ledger.spare_steps() == 0 {
                return reviewed;
            }
            let steps = review(snapshot, (provider, status), host, &pools);
            if steps.is_empty() {
                reviewed.push((provider.clone(), host.clone()));
            }
            // Even if a step has to wait, its record is not fit to hand out.
            let nodes = steps.iter().flat_map(Step::node_steps).map(|(id, _)| id.clone()).collect();
            let steps = if snapshot.state.guards_are_open { steps } else { Vec::new() };
            ledger.apply(Decision::from(steps).and(Reservation { nodes, ..Reservation::default() }));
        }
    }
    reviewed
}

/// Deletes the free slots of hosts that the configuration lacks. It is the part of [`reconcile`] that needs no probe.
pub fn discard_unconfigured(snapshot: &Snapshot, ledger: &mut Ledger) {
    for (name, host) in snapshot.mirror.index().slots.keys() {
        let Some(provider) = snapshot.config.providers.get(name) else { continue };
        if !provider
            .pools
            .values()
            .filter_map(|pool| pool.hosts.as_ref())
            .any(|hosts| hosts.get(host).is_some())
        {
            let (_, free) = records_of(snapshot, name, host);
            ledger.apply(Vec::from_iter(free.iter().map(|(id, _)| delete(id, DeleteReason::NoSuchSlot))));
        }
    }
}

/// Stores the keys of hosts that are seen for the first time.
fn first_seen_keys(
    snapshot: &Snapshot,
    provider: &ProviderName,
    status: &ProviderStatus,
) -> impl Iterator<Item = Step> {
    let new =
        status.first_seen_keys.iter().filter(|(address, _)| !snapshot.mirror.has(&Key::host_keys(address)));
    new.map(|(address, shown)| {
        let keys = recorded_keys(snapshot, provider, address).unwrap_or_else(|| shown.clone());
        Step::RememberKeys(RememberedKeys { address: address.clone(), keys })
    })
}

/// The keys in the host's newest slot. Nodepool, or a release that remembered none, saw those before we did.
fn recorded_keys(snapshot: &Snapshot, provider: &ProviderName, address: &HostAddress) -> Option<Vec<String>> {
    let first = HostId { name: address.name.clone(), username: Name::default(), port: 0 };
    let hosts = snapshot.mirror.index().slots.range((provider.clone(), first)..);
    let hosts = hosts.take_while(|((other, host), _)| other == provider && host.name == address.name);
    let ids = hosts.filter(|((_, host), _)| host.port == address.port).flat_map(|(_, ids)| ids);
    let nodes = ids.filter_map(|id| Some((id, snapshot.mirror.node(id)?)));
    let (_, newest) = nodes.max_by_key(|(id, node)| (node.is_spare(), *id))?;
    newest.info().host_keys.filter(|keys| !keys.is_empty())
}

/// What it takes to put the host's records right.
fn review(
    snapshot: &Snapshot,
    (provider, status): (&ProviderName, &ProviderStatus),
    id: &HostId,
    pools: &[LocalPool],
) -> Vec<Step> {
    let (busy, free) = records_of(snapshot, provider, id);
    let delete_all =
        |reason: DeleteReason| free.iter().map(|(node, _)| delete(node, reason.clone())).collect();
    let configured = pools.iter().find_map(|pool| Some((*pool, pool.config.hosts.as_ref()?.get(id)?)));
    let is_drained = |pool: LocalPool| {
        [pool.drain, snapshot.host_drain(&id.name)].into_iter().flatten().any(|it| it.is_active(snapshot.now))
    };
    match (configured, status.hosts.get(id)) {
        (None, _) => delete_all(DeleteReason::NoSuchSlot),
        (Some((pool, _)), _) if is_drained(pool) => delete_all(DeleteReason::Drained),
        (_, None) => Vec::new(),
        (_, Some(Err(error))) => delete_all(DeleteReason::Dead(error.to_string())),
        (Some((pool, host)), Some(Ok(info))) => fill_slots(snapshot, pool, (id, host, info), &busy, free),
    }
}

/// Gives each slot of a sound host exactly one record that is up to date.
fn fill_slots(
    snapshot: &Snapshot,
    pool: LocalPool,
    (id, host, info): (&HostId, &Host, &NodeInfo),
    busy: &Records,
    free: Records,
) -> Vec<Step> {
    let cost = snapshot.price(pool.key, &host.labels.first().cloned().unwrap_or_default());
    let record =
        |slot| SlotRecord::new(pool.key, &host.labels, slot, &cost, pool.config.attributes.as_ref(), info);

    let mut vacant = BTreeSet::from_iter(0..host.slots);
    let mut occupy = |node: &Node| node.slot.is_some_and(|slot| vacant.remove(&slot));
    let strays = busy.iter().filter(|(_, node)| !occupy(node)).count();
    let (mut kept, unplaced): (Vec<_>, Vec<_>) = free.into_iter().partition(|(_, node)| occupy(node));
    let mut steps = Vec::new();
    // A job whose slot has no number, or one that no longer exists, still loads the host.
    for _ in 0..strays {
        if vacant.pop_first().is_none() {
            steps.extend(kept.pop().map(|(node, _)| delete(node, DeleteReason::NoSuchSlot)));
        }
    }
    let kept = kept.into_iter().map(|(id, node)| (id, node, node.slot));
    for (id, node, slot) in kept.chain(unplaced.into_iter().map(|(id, node)| (id, node, vacant.pop_first())))
    {
        match slot.map(record) {
            Some(record) if record.is_in(node) => {}
            Some(record) => steps.push(Step::Node(id.clone(), NodeStep::Renew(record))),
            None => steps.push(delete(id, DeleteReason::NoSuchSlot)),
        }
    }
    if !vacant.is_empty() {
        let records = vacant.into_iter().take(SLOTS_PER_STEP).map(record).collect();
        steps.push(Step::RegisterSlots { provider: pool.key.provider.clone(), host: id.clone(), records });
    }
    steps
}

fn delete(node: &NodeId, reason: DeleteReason) -> Step {
    Step::Node(node.clone(), NodeStep::Delete(reason))
}

/// The host's records that someone has or is working on, and those that are free.
fn records_of<'a>(
    snapshot: &Snapshot<'a>,
    provider: &ProviderName,
    host: &HostId,
) -> (Records<'a>, Records<'a>) {
    let mirror = snapshot.mirror;
    let ids = mirror.index().slots.get(&(provider.clone(), host.clone())).into_iter().flatten();
    let is_locked = |id| mirror.nodes().get(id).is_some_and(|entry| !entry.lock.is_free());
    ids.filter_map(|id| Some((id, mirror.node(id)?)))
        .partition(|(id, node)| !node.is_spare() || is_locked(*id))
}
