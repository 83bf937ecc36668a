//! Finding a slot for each node that waits for one, and asking for the backing nodes that are lacking.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use slipway_model::records::{BackedSlot, BackingOrder, Node, NodeState, Request, RequestState};
use slipway_types::{Backing, LabelName, NodeId, ProviderName, RequestId, TenantName};

use super::attempts::has_failed_for;
use super::node::{BackingNode, admits};
use crate::decision::Decision;
use crate::ledger::Ledger;
use crate::reasons::DeleteReason;
use crate::snapshot::Snapshot;
use crate::step::{NodeStep, Step};

/// Keeps the transaction well within a ZooKeeper packet.
const REQUESTS_PER_STEP: usize = 100;

/// What the waiting nodes depend on.
#[derive(Default)]
pub struct Awaited<'a> {
    /// The backing nodes that are about to get a slot.
    pub nodes: BTreeSet<&'a NodeId>,
    /// The requests for backing nodes that a node waits for, each with the first request in the queue that does.
    pub requests: BTreeMap<&'a RequestId, &'a RequestId>,
    /// The failed requests whose nodes have yet to spend their attempt.
    pub failures: BTreeSet<&'a RequestId>,
}

/// A node of an accepted request that has no slot yet.
struct Waiter<'a> {
    id: &'a NodeId,
    node: &'a Node,
    request: &'a Request,
}

/// The room on one backing node that exists, is requested, or is about to be.
struct Vacancy<'a> {
    source: Source<'a>,
    tenants: Vec<&'a TenantName>,
    /// How many more slots it will have for waiters.
    room: usize,
}

enum Source<'a> {
    /// It has the numbers that are `free` now. The rest of its room is that of slots which are being deleted.
    Node {
        id: &'a NodeId,
        free: VecDeque<u32>,
    },
    /// A slot that min-ready keeps, and that a job may take.
    Spare(&'a NodeId),
    Request(&'a RequestId),
    /// An index into the orders of this pass.
    Order(usize),
}

pub fn assign<'a>(snapshot: &Snapshot<'a>, ledger: &mut Ledger) -> Awaited<'a> {
    let in_flight = BTreeMap::from_iter(snapshot.state.in_flight.values().filter_map(|step| match step {
        Step::Node(id, NodeStep::Assign(slot)) => Some((id, slot)),
        _ => None,
    }));
    let nodes = in_flight.values().map(|slot| &slot.backing_node).collect();
    let mut awaited = Awaited { nodes, ..Awaited::default() };
    for (group, mut waiters) in waiters(snapshot) {
        let Some(backing) = snapshot.config.backing(&group.0, &group.1) else { continue };
        let ids = snapshot.mirror.index().backing_requests.get(&group).into_iter().flatten();
        let requests = Vec::from_iter(ids.filter_map(|id| {
            Some((id, snapshot.mirror.requests().get(id).filter(|entry| entry.ours)?.record()?))
        }));
        for (id, failed) in requests.iter().filter(|(_, it)| it.state == RequestState::Failed) {
            if waiters.extract_if(.., |it| has_failed_for(failed, it.id)).count() > 0 {
                awaited.failures.insert(id);
            }
        }
        // A step that has the request is taking its nodes away.
        let is_leaving = |node: &Node| node.allocated_to.as_ref().is_some_and(|it| ledger.has_step_for(it));
        waiters.retain(|it| !in_flight.contains_key(it.id) && !is_leaving(it.node));
        waiters.sort_by_key(|it| it.request.is_min_ready());

        let mut vacancies = on_nodes(snapshot, ledger, &group, &in_flight, waiters.len());
        vacancies.extend(requests.iter().filter(|(_, it)| it.state != RequestState::Failed).filter_map(
            |(id, it)| {
                let order = it.order.as_ref().filter(|_| it.labels.contains(&backing.label))?;
                let tenants = Vec::from_iter(order.tenant.as_ref().filter(|_| !backing.is_shared));
                Some(Vacancy { source: Source::Request(id), tenants, room: order.slots as usize })
            },
        ));
        let decision = place(snapshot, (&group, backing), &waiters, vacancies, &mut awaited);
        ledger.apply(decision);
    }
    awaited
}

/// The nodes that wait for a slot, by provider and label, in the order in which they were accepted.
fn waiters<'a>(snapshot: &Snapshot<'a>) -> BTreeMap<(ProviderName, LabelName), Vec<Waiter<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for &(id, entry) in &snapshot.unsettled_nodes {
        let waiter = || {
            let node =
                entry.record().filter(|it| matches!(it.state, NodeState::Init | NodeState::Building))?;
            snapshot.registry.find(&node.pool_key())?.config.backing.as_ref()?;
            let request = snapshot.mirror.requests().get(node.allocated_to.as_ref()?)?;
            let is_waiting = node.backed_slot.is_none() && snapshot.is_ours(entry) && request.lock.is_ours();
            Some(Waiter { id, node, request: request.record().filter(|_| is_waiting)? })
        };
        if let Some(waiter) = waiter() {
            groups.entry((waiter.node.provider.clone(), waiter.node.label())).or_default().push(waiter);
        }
    }
    groups
}

/// The room on the label's sound backing nodes: what is free now, then what will be, then the spare slots.
fn on_nodes<'a>(
    snapshot: &Snapshot<'a>,
    ledger: &Ledger,
    (provider, label): &(ProviderName, LabelName),
    in_flight: &BTreeMap<&'a NodeId, &BackedSlot>,
    most: usize,
) -> Vec<Vacancy<'a>> {
    let (mut now, mut soon, mut spare) = (Vec::new(), Vec::new(), Vec::new());
    for backing in BackingNode::of_provider(snapshot, provider) {
        if backing.lease.label != *label || backing.flaw(snapshot).is_some() || ledger.is_taken(backing.id) {
            continue;
        }
        let (id, slots, mut tenants) = (backing.id, backing.slots(snapshot), backing.tenants(snapshot));
        let mut taken =
            BTreeSet::from_iter(slots.clone().filter_map(|(_, it)| Some(it.backed_slot.as_ref()?.number)));
        for (node, slot) in in_flight.iter().filter(|(_, slot)| slot.backing_node == *id) {
            taken.insert(slot.number);
            let tenant = snapshot.mirror.node(node).and_then(|it| it.tenant.as_ref());
            tenants.extend(tenant.filter(|_| backing.config.is_some_and(|it| !it.is_shared)));
        }
        let free = VecDeque::from_iter((0..backing.lease.slots).filter(|it| !taken.contains(it)).take(most));
        let vacancy = |source, room| Vacancy { source, tenants: tenants.clone(), room };
        let room = free.len();
        now.push(vacancy(Source::Node { id, free }, room));
        let is_leaving =
            |node: &Node| matches!(node.state, NodeState::Used | NodeState::Deleting | NodeState::Deleted);
        let leaving = slots.clone().filter(|(_, it)| is_leaving(it)).count();
        soon.push(vacancy(Source::Node { id, free: VecDeque::new() }, leaving));
        spare.extend(slots.filter(|(_, it)| it.is_spare()).map(|(id, _)| vacancy(Source::Spare(id), 1)));
    }
    now.into_iter().chain(soon).chain(spare).filter(|it| it.room > 0).collect()
}

/// Gives each waiter the first vacancy that admits it, or else a new order.
fn place<'a>(
    snapshot: &Snapshot<'a>,
    ((provider, label), backing): (&(ProviderName, LabelName), &Backing),
    waiters: &[Waiter<'a>],
    mut vacancies: Vec<Vacancy<'a>>,
    awaited: &mut Awaited<'a>,
) -> Decision {
    let (mut decisions, mut orders) = (Vec::new(), Vec::new());
    for Waiter { id, node, request } in waiters {
        let tenant = request.tenant.as_ref().filter(|_| !backing.is_shared);
        let suits = |it: &Vacancy| {
            admits(&it.tenants, tenant) && !(matches!(it.source, Source::Spare(_)) && request.is_min_ready())
        };
        let index = vacancies.iter().position(suits).unwrap_or_else(|| {
            vacancies.push(Vacancy {
                source: Source::Order(orders.len()),
                tenants: Vec::new(),
                room: backing.slots as usize,
            });
            let (provider, label, chain) = (provider.clone(), label.clone(), vec![label.clone()]);
            orders.push(BackingOrder {
                provider,
                label,
                slots: backing.slots,
                tenant: None,
                nodes: Vec::new(),
                chain,
            });
            vacancies.len() - 1
        });
        let vacancy = &mut vacancies[index];
        vacancy.tenants.extend(tenant.filter(|it| !vacancy.tenants.contains(it)));
        match &mut vacancy.source {
            Source::Node { id: backing_node, free } => {
                awaited.nodes.insert(backing_node);
                // A new owner's guard may still be closed, and an `init` node is not locked yet.
                let number = free
                    .pop_front()
                    .filter(|_| node.state == NodeState::Building && snapshot.state.guards_are_open);
                let slot = number.map(|number| BackedSlot { backing_node: (*backing_node).clone(), number });
                decisions.extend(slot.map(|slot| Decision::node(id, NodeStep::Assign(slot))));
            }
            Source::Spare(spare) => {
                let reason = node.allocated_to.clone().map(DeleteReason::RoomFor);
                decisions.extend(reason.map(|reason| Decision::discard(spare, reason)));
            }
            Source::Request(id) => {
                let first = awaited.requests.get(id).copied().into_iter().chain(&node.allocated_to).min();
                awaited.requests.extend(first.map(|first| (*id, first)));
            }
            Source::Order(index) => {
                let order: &mut BackingOrder = &mut orders[*index];
                order.tenant = order.tenant.take().or(tenant.cloned());
                order.nodes.push((*id).clone());
                let above = request.order.iter().flat_map(|it| &it.chain);
                let new = Vec::from_iter(above.filter(|it| !order.chain.contains(it)).cloned());
                order.chain.extend(new);
            }
        }
        vacancy.room = vacancy.room.saturating_sub(1);
        if vacancy.room == 0 {
            vacancies.remove(index);
        }
    }
    orders.truncate(REQUESTS_PER_STEP);
    let asking = (!orders.is_empty()).then(|| Step::RequestBacking { label: backing.label.clone(), orders });
    decisions.into_iter().chain(asking.map(Decision::from)).collect()
}
