//! Turns a step into its transaction.

use std::collections::BTreeSet;

use serde::Serialize;
use slipway_driver::{NodeId, NodeInfo, RequestId, TenantName, ZoneName};
use slipway_model::records::{
    Heartbeat, LaunchNote, MIN_READY_REQUESTOR, NewNode, NodeDraft, NodeReport, NodeState, Owner, PoolKey,
    Report, RequestDraft, RequestState, Site, TenantUse, identity,
};
use slipway_model::{Contender, Key, LockAfter, Mode, Scope, Txn, paths};
use slipway_planner::{Booking, NodeSource, NodeStep, NodeWork, PlanningInput, Step};
use uuid::Uuid;

/// Keeps the transaction that gives a backing node back well within a ZooKeeper packet.
const MAX_SLOTS_REMOVED: usize = 1000;

/// Behind all of Zuul's priorities.
const MIN_READY_PRIORITY: &str = "900";
/// Zuul's highest, as in Nodepool. The slots that wait have had their turn in the queue.
const BACKING_PRIORITY: &str = "100";

/// Tells what a node's backend knows of it before its launch.
type InitialInfo<'a> = &'a dyn Fn(&NodeId) -> Option<NodeInfo>;

/// The step must come from a plan for this same input. `None` then cannot happen.
pub fn of(
    step: &Step,
    input: PlanningInput,
    initial_info: InitialInfo,
    unique: &dyn Fn() -> Uuid,
) -> Option<Txn> {
    let mut writer = Writer { txn: Txn::default(), input, initial_info, unique };
    // Nodes come first, so that whoever sees the request's change has heard of theirs.
    for (id, step) in step.node_steps() {
        writer.node(id, step)?;
    }
    writer.step(step)?;
    Some(writer.txn)
}

struct Writer<'a> {
    txn: Txn,
    input: PlanningInput<'a>,
    initial_info: InitialInfo<'a>,
    unique: &'a dyn Fn() -> Uuid,
}

impl Writer<'_> {
    fn step(&mut self, step: &Step) -> Option<()> {
        let PlanningInput { mirror, now, state, .. } = self.input;
        let edit = |id, state| Some(mirror.request(id)?.edit(state, now));
        match step {
            Step::NewSite(origin) => {
                let site = Site::new(
                    (self.unique)(),
                    *origin,
                    mirror.site(),
                    self.input.config.zookeeper.root(),
                    now,
                );
                self.txn.put(mirror, &Key::site(), json(&site))
            }
            Step::StoreBaseline(site) => self.txn.put(mirror, &Key::site(), json(site)),
            Step::RememberKeys(record) => {
                self.txn.put(mirror, &Key::host_keys(&record.address), json(record))
            }
            Step::Register { znode: Some(znode), pool } => {
                self.txn.put(mirror, &Key::Pool(znode.clone()), json(pool))
            }
            Step::Register { znode: None, pool } => {
                self.txn.append(
                    Key::Pool(state.hostname.clone()).path(),
                    json(pool),
                    Mode::EphemeralSequential,
                );
            }
            Step::Unregister { znode } => self.txn.remove(mirror, Key::Pool(znode.clone())),
            Step::ClaimStatsLeader => self.txn.update(mirror, Key::stats_election(), None, LockAfter::Hold),
            Step::Heartbeat(heartbeat) => self.txn.put(
                mirror,
                &Key::Heartbeat(Heartbeat::znode_name(&heartbeat.pool, &heartbeat.labels)),
                json(heartbeat),
            ),
            Step::PublishStatus { znode } => {
                self.txn.put(mirror, &Key::LauncherStatus(znode.clone()), state.statuses.get(znode)?.clone())
            }
            Step::Note { node, reason } => {
                self.txn.put(mirror, &Key::Note(node.clone()), json(&LaunchNote { reason: reason.clone() }));
            }
            Step::Erase(key) => self.txn.remove(mirror, key.clone()),
            Step::Own { provider } => {
                let owner = Owner { hostname: state.hostname.clone() };
                self.txn.append(
                    Key::Owner(paths::znode_name(&[provider])).path(),
                    json(&owner),
                    Mode::Ephemeral,
                );
            }
            Step::RegisterSlots { provider, records, .. } => {
                records.iter().for_each(|record| self.append_node(record.new_node(now)));
                // A new owner's mirror may not show yet what the last one wrote just before it went.
                self.txn.guard(Scope::Provider(provider.clone()).guard());
            }
            Step::Accept { request, pool, sources, zone, booking } => {
                self.accept(request, pool, sources, zone.as_ref())?;
                self.book(booking);
            }
            Step::Adopt { request, nodes } => {
                nodes.iter().for_each(|node| self.txn.update(mirror, node, None, LockAfter::Hold));
                self.request(request, edit(request, RequestState::Pending)?, LockAfter::Hold);
            }
            Step::Fulfil { request, nodes, tenant, booking } => {
                self.fulfil(request, nodes, tenant, booking)?
            }
            Step::Decline { request, declined_by, report, fail, failure, .. } => {
                failure.iter().for_each(|it| self.txn.put(mirror, &Key::Failure(request.clone()), json(it)));
                let state = if *fail { RequestState::Failed } else { RequestState::Requested };
                self.request(
                    request,
                    edit(request, state)?.declined_by(declined_by, report),
                    LockAfter::Unlock,
                );
            }
            Step::HandBack { request, .. } => {
                self.request(request, edit(request, RequestState::Requested)?, LockAfter::Unlock);
            }
            Step::ReleaseRequest { request, .. } => self.txn.update(mirror, request, None, LockAfter::Unlock),
            Step::SetTarget(target) => self.txn.put(mirror, &Key::target(&target.label), json(target)),
            Step::TopUp { labels } => {
                for label in labels {
                    let RequestDraft(mut draft) =
                        RequestDraft::new(std::slice::from_ref(label), MIN_READY_REQUESTOR, now);
                    let prefix = format!("{}/{MIN_READY_PRIORITY}-", paths::REQUESTS);
                    self.txn.append(prefix, draft.set("reuse", false).to_bytes(), Mode::EphemeralSequential);
                }
                self.txn.guard(Step::TOP_UP_GUARD.into());
            }
            Step::RequestBacking { label, orders } => {
                for order in orders {
                    let RequestDraft(draft) = RequestDraft::for_backing(label, order, now);
                    let prefix = format!("{}/{BACKING_PRIORITY}-", paths::REQUESTS);
                    self.txn.append(prefix, draft.to_bytes(), Mode::EphemeralSequential);
                }
            }
            Step::Collect { request, .. } | Step::CollectBacking { request, .. } => {
                self.txn.withdraw(request)
            }
            Step::RemoveLockDirs(requests) => {
                requests.iter().for_each(|request| self.txn.remove(mirror, request))
            }
            Step::Node(..) => {}
        }
        Some(())
    }

    fn accept(
        &mut self,
        id: &RequestId,
        key: &PoolKey,
        sources: &[NodeSource],
        zone: Option<&ZoneName>,
    ) -> Option<()> {
        let PlanningInput { mirror, now, state, config } = self.input;
        let request = mirror.request(id)?;
        let attributes = config.pool(key)?.attributes.as_ref();
        // The request comes first here, so that whoever sees the nodes has heard that it is pending.
        self.request(id, request.edit(RequestState::Pending, now), LockAfter::Hold);
        for pick in sources {
            if let NodeSource::Booting { request, .. } = pick {
                self.txn.remove(mirror, request);
            }
            match pick {
                NodeSource::Ready(node) | NodeSource::Building(node) | NodeSource::Booting { node, .. } => {
                    self.write_node(node, mirror.node(node)?.edit().allocate(id, request), LockAfter::Hold);
                }
                NodeSource::Launch { label, cost } => {
                    let new = NewNode {
                        pool: key,
                        pool_id: &state.pools.get(key)?.id,
                        label,
                        cost,
                        attributes,
                        site: Some(&mirror.site()?.id),
                    };
                    let recipe = config.label(key, label)?.recipe.as_ref();
                    self.append_node(
                        NodeDraft::new(&new, now).made_from(recipe).in_zone(zone).allocate(id, request),
                    );
                }
            }
        }
        Some(())
    }

    fn fulfil(
        &mut self,
        id: &RequestId,
        nodes: &[NodeId],
        tenant: &Option<TenantUse>,
        booking: &Booking,
    ) -> Option<()> {
        let request = self.input.mirror.request(id)?;
        let mut reports = Vec::new();
        for (node, label) in nodes.iter().zip(&request.labels) {
            let draft = self.finished(node)?.allocate(id, request);
            reports.push(NodeReport::new(node, label, &draft));
            self.write_node(node, draft, LockAfter::Unlock);
        }
        let report = Report::Fulfilled { nodes: reports, tenant: tenant.clone() };
        let draft = request.edit(RequestState::Fulfilled, self.input.now).answered_by(nodes, &report);
        self.request(id, draft, LockAfter::Unlock);
        self.book(booking);
        let slots = nodes.iter().filter_map(|id| self.input.mirror.node(id)?.backed_slot.as_ref());
        BTreeSet::from_iter(slots.map(|slot| &slot.backing_node))
            .into_iter()
            .try_for_each(|backing| self.start_job_on(backing, request.tenant.as_ref()))
    }

    /// Fails unless the backing node is as the planner saw it. Its first job ties it to that job's tenant.
    fn start_job_on(&mut self, id: &NodeId, tenant: Option<&TenantName>) -> Option<()> {
        let PlanningInput { mirror, config, .. } = self.input;
        let lease = mirror.lease(id)?;
        let is_shared = config.backing(&lease.provider, &lease.label).is_some_and(|it| it.is_shared);
        if lease.tenant.is_none() && tenant.is_some() && !is_shared {
            let mut lease = lease.clone();
            lease.tenant = tenant.cloned();
            self.write_backing(id, mirror.node(id)?.edit().leased(Some(&lease)));
        } else {
            self.txn.require_unchanged(mirror, id);
        }
        Some(())
    }

    fn node(&mut self, id: &NodeId, step: &NodeStep) -> Option<()> {
        let PlanningInput { mirror, now, .. } = self.input;
        let hold_if = |hold| if hold { LockAfter::Hold } else { LockAfter::Unlock };
        match (step, mirror.node(id)) {
            (NodeStep::Remove | NodeStep::GiveUp(_), _) => self.txn.remove(mirror, id),
            (NodeStep::Unlock, _) => self.txn.update(mirror, id, None, LockAfter::Unlock),
            (_, None) => return None,
            (NodeStep::Start, Some(node)) => {
                let initial = (self.initial_info)(id)?;
                self.write_node(
                    id,
                    node.edit().with_info(&initial).state(NodeState::Building, now),
                    LockAfter::Hold,
                );
            }
            (NodeStep::Retry(zone), Some(node)) => {
                self.write_node(id, node.edit().retrying(true).in_zone(zone.as_ref()), LockAfter::Hold);
            }
            (NodeStep::Identify(external_id), Some(node)) => {
                let info = NodeInfo { external_id: Some(external_id.clone()), ..NodeInfo::default() };
                self.write_node(id, node.edit().with_info(&info).retrying(false), LockAfter::Hold);
            }
            (NodeStep::Finish, Some(node)) => {
                self.write_node(id, self.finished(id)?, hold_if(node.allocated_to.is_some()));
            }
            (NodeStep::Release, Some(node)) => {
                self.write_node(id, node.edit().deallocate(), hold_if(node.state == NodeState::Building));
            }
            (NodeStep::RecordRecipe(recipe), Some(node)) => {
                self.write_node(id, node.edit().made_from(Some(recipe)), LockAfter::Unlock)
            }
            (NodeStep::Renew(record), Some(node)) => {
                self.write_node(id, record.write_to(node.edit()), LockAfter::Unlock)
            }
            (NodeStep::Lease(lease), Some(node)) => {
                let NodeDraft(draft) = node.edit().leased(Some(lease)).state(NodeState::InUse, now);
                let holder = (Contender::new((self.unique)()), identity(&lease.provider));
                self.txn.lock_for_good(mirror, id.into(), draft.to_bytes(), holder);
            }
            (NodeStep::Assign(slot), Some(node)) => {
                let backing = self.finished(&slot.backing_node)?;
                self.write_node(id, node.edit().in_slot(id, slot, &backing), LockAfter::Hold);
                self.txn.require_unchanged(mirror, &slot.backing_node);
                // A new owner's mirror may not show yet which slots the last one assigned just before it went.
                self.txn.guard(Scope::Provider(node.provider.clone()).guard());
            }
            (NodeStep::Retire(reason), Some(node)) => {
                let lease = mirror.lease(id)?.ended(!reason.bars_its_slots());
                self.write_backing(id, node.edit().leased(Some(&lease)));
            }
            (NodeStep::GiveBack(_), Some(node)) => {
                // Whoever has put the node on hold wants it kept.
                let is_held = node.state == NodeState::Hold;
                let draft =
                    if is_held { node.edit().leased(None) } else { node.edit().state(NodeState::Used, now) };
                self.write_backing(id, draft);
                self.txn.force_unlock(mirror, &id.into());
                // Only the node of a provider that nobody runs has slots left.
                for slot in mirror.index().backed_slots.get(id).into_iter().flatten().take(MAX_SLOTS_REMOVED)
                {
                    self.txn.remove(mirror, slot);
                }
                self.txn.guard(Scope::Provider(mirror.lease(id)?.provider.clone()).guard());
            }
            // Its `state_time` goes on showing how long it has been stuck.
            (NodeStep::Delete(_), Some(node)) if node.state == NodeState::Deleting => {
                self.txn.update(mirror, id, None, LockAfter::Hold);
            }
            (NodeStep::Delete(_), Some(node)) => {
                self.write_node(id, node.edit().state(NodeState::Deleting, now), LockAfter::Hold);
            }
        }
        Some(())
    }

    /// The node's record, with what its launch or its last check has found.
    fn finished(&self, id: &NodeId) -> Option<NodeDraft> {
        let node = self.input.mirror.node(id)?;
        let state = self.input.state;
        Some(match (state.work.get(id), state.checks.get(id).and_then(|check| check.outcome.as_ref())) {
            (Some(NodeWork::Launched(info)), _) if node.state == NodeState::Building => {
                node.edit().with_info(info).state(NodeState::Ready, self.input.now)
            }
            (_, Some((_, Ok(info)))) => node.edit().with_info(info),
            _ => node.edit(),
        })
    }

    fn request(&mut self, id: &RequestId, RequestDraft(draft): RequestDraft, then: LockAfter) {
        self.txn.update(self.input.mirror, id, Some(draft.to_bytes()), then);
    }

    fn append_node(&mut self, NodeDraft(draft): NodeDraft) {
        self.txn.append(format!("{}/", paths::NODES), draft.to_bytes(), Mode::PersistentSequential);
    }

    fn write_node(&mut self, id: &NodeId, NodeDraft(draft): NodeDraft, then: LockAfter) {
        self.txn.update(self.input.mirror, id, Some(draft.to_bytes()), then);
    }

    /// A backing node's lock is no session's, so its version alone protects it.
    fn write_backing(&mut self, id: &NodeId, NodeDraft(draft): NodeDraft) {
        self.txn.put(self.input.mirror, &id.into(), draft.to_bytes());
    }

    fn book(&mut self, booking: &Booking) {
        booking.guarded.iter().for_each(|scope| self.txn.guard(scope.guard()));
    }
}

pub fn json(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(record).unwrap_or_default()
}
