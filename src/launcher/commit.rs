//! Turns a step into its transaction.

use serde::Serialize;
use slipway_driver::{Details, Name, NodeId, RequestId};
use uuid::Uuid;

use super::order::{Launch, with_image};
use super::providers::Providers;
use crate::panics::contained_now;
use crate::plan::{Booking, NodeStep, Pick, Step, Work, World};
use crate::store::records::{
    LaunchNote, MIN_READY_REQUESTOR, NewNode, NodeDraft, NodeReport, NodeState, Owner, PoolKey, Report,
    RequestDraft, RequestState, Site, TenantUse,
};
use crate::store::{Key, Mode, Scope, Then, Txn, paths};

/// Behind all of Zuul's priorities.
const MIN_READY_PRIORITY: &str = "900";

/// The step must come from a plan for this same world. `None` then cannot happen.
pub fn transaction(
    step: &Step,
    world: World,
    providers: &Providers,
    unique: &dyn Fn() -> Uuid,
) -> Option<Txn> {
    let mut writer = Writer { txn: Txn::default(), world, providers, unique };
    // Nodes come first, so that whoever sees the request's change has heard of theirs.
    for (id, step) in step.node_steps() {
        writer.node(id, step)?;
    }
    writer.step(step)?;
    Some(writer.txn)
}

struct Writer<'a> {
    txn: Txn,
    world: World<'a>,
    providers: &'a Providers,
    unique: &'a dyn Fn() -> Uuid,
}

impl Writer<'_> {
    fn step(&mut self, step: &Step) -> Option<()> {
        let World { mirror, now, own, .. } = self.world;
        let edit = |id, state| Some(mirror.request(id)?.edit(state, now));
        match step {
            Step::NewSite { restored } => {
                self.txn.put(mirror, &Key::site(), json(&Site::new((self.unique)(), restored.then_some(now))))
            }
            Step::RememberKeys(record) => {
                self.txn.put(mirror, &Key::host_keys(&record.address), json(record))
            }
            Step::Register { znode: Some(znode), pool } => {
                self.txn.put(mirror, &Key::Pool(znode.clone()), json(pool))
            }
            Step::Register { znode: None, pool } => {
                self.txn.append(
                    Key::Pool(own.hostname.clone()).path(),
                    json(pool),
                    Mode::EphemeralSequential,
                );
            }
            Step::Unregister { znode } => self.txn.remove(mirror, Key::Pool(znode.clone())),
            Step::Stand => self.txn.update(mirror, Key::stats_election(), None, Then::Hold),
            Step::Remember(sighting) => {
                self.txn.put(mirror, &Key::Sighting(sighting.znode_name()), json(sighting))
            }
            Step::Post { znode } => {
                self.txn.put(mirror, &Key::Bulletin(znode.clone()), own.bulletins.get(znode)?.clone())
            }
            Step::Note { node, reason } => {
                self.txn.put(mirror, &Key::Note(node.clone()), json(&LaunchNote { reason: reason.clone() }));
            }
            Step::Erase(key) => self.txn.remove(mirror, key.clone()),
            Step::Own { provider } => {
                let owner = Owner { hostname: own.hostname.clone() };
                self.txn.append(
                    Key::Owner(paths::znode_name(&[provider])).path(),
                    json(&owner),
                    Mode::Ephemeral,
                );
            }
            Step::Enrol { provider, records, .. } => {
                records.iter().for_each(|record| self.append_node(record.new_node(now)));
                // A new owner's mirror may not show yet what the last one wrote just before it went.
                self.txn.guard(Scope::Provider(provider.clone()).guard());
            }
            Step::Accept { request, pool, picks, zone, booking } => {
                self.accept(request, pool, picks, zone.as_ref())?;
                self.book(booking);
            }
            Step::Adopt { request, nodes } => {
                nodes.iter().for_each(|node| self.txn.update(mirror, node, None, Then::Hold));
                self.request(request, edit(request, RequestState::Pending)?, Then::Hold);
            }
            Step::Fulfil { request, nodes, tenant, booking } => {
                self.fulfil(request, nodes, tenant, booking)?
            }
            Step::Decline { request, declined_by, report, fail, failure, .. } => {
                failure.iter().for_each(|it| self.txn.put(mirror, &Key::Failure(request.clone()), json(it)));
                let state = if *fail { RequestState::Failed } else { RequestState::Requested };
                self.request(request, edit(request, state)?.declined_by(declined_by, report), Then::Unlock);
            }
            Step::HandBack { request, .. } => {
                self.request(request, edit(request, RequestState::Requested)?, Then::Unlock);
            }
            Step::LetGo { request, .. } => self.txn.update(mirror, request, None, Then::Unlock),
            Step::TopUp { labels } => {
                for label in labels {
                    let RequestDraft(mut draft) =
                        RequestDraft::new(std::slice::from_ref(label), MIN_READY_REQUESTOR, now);
                    let prefix = format!("{}/{MIN_READY_PRIORITY}-", paths::REQUESTS);
                    self.txn.append(prefix, draft.set("reuse", false).to_bytes(), Mode::EphemeralSequential);
                }
                self.txn.guard(Step::TOP_UP_GUARD.into());
            }
            Step::Collect { request, .. } => self.txn.withdraw(request),
            Step::RemoveLockDirs(requests) => {
                requests.iter().for_each(|request| self.txn.remove(mirror, request))
            }
            Step::Node(..) => {}
        }
        Some(())
    }

    fn accept(&mut self, id: &RequestId, key: &PoolKey, picks: &[Pick], zone: Option<&Name>) -> Option<()> {
        let World { mirror, now, own, config } = self.world;
        let request = mirror.request(id)?;
        let attributes = config.providers.get(&key.provider)?.offer.pools.get(&key.pool)?.attributes.as_ref();
        // The request comes first here, so that whoever sees the nodes has heard that it is pending.
        self.request(id, request.edit(RequestState::Pending, now), Then::Hold);
        for pick in picks {
            match pick {
                Pick::Ready(node) | Pick::Building(node) => {
                    self.write_node(node, mirror.node(node)?.edit().allocate(id, request), Then::Hold);
                }
                Pick::Launch { label, cost } => {
                    let new = NewNode {
                        pool: key,
                        pool_id: &own.pools.get(key)?.id,
                        label,
                        cost,
                        attributes,
                        site: Some(&mirror.site()?.id),
                    };
                    self.append_node(NodeDraft::new(&new, now).in_zone(zone).allocate(id, request));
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
        let request = self.world.mirror.request(id)?;
        let mut reports = Vec::new();
        for (node, label) in nodes.iter().zip(&request.labels) {
            let draft = self.finished(node)?.allocate(id, request);
            reports.push(NodeReport::new(node, label, &draft));
            self.write_node(node, draft, Then::Unlock);
        }
        let report = Report::Fulfilled { nodes: reports, tenant: tenant.clone() };
        let draft = request.edit(RequestState::Fulfilled, self.world.now).answered_by(nodes, &report);
        self.request(id, draft, Then::Unlock);
        self.book(booking);
        Some(())
    }

    fn node(&mut self, id: &NodeId, step: &NodeStep) -> Option<()> {
        let World { mirror, now, .. } = self.world;
        let hold_if = |hold| if hold { Then::Hold } else { Then::Unlock };
        match (step, mirror.node(id)) {
            (NodeStep::Remove, _) => self.txn.remove(mirror, id),
            (NodeStep::Unlock, _) => self.txn.update(mirror, id, None, Then::Unlock),
            (_, None) => return None,
            (NodeStep::Start, Some(node)) => {
                let Launch { order, image } = Launch::of(id, self.world)?;
                let backend = self.providers.backend(&node.provider)?;
                let foreseen =
                    with_image(contained_now(|| backend.foresee(&order)).unwrap_or_default(), image);
                self.write_node(
                    id,
                    node.edit().details(&foreseen).state(NodeState::Building, now),
                    Then::Hold,
                );
            }
            (NodeStep::Retry(zone), Some(node)) => {
                self.write_node(id, node.edit().retrying(true).in_zone(zone.as_ref()), Then::Hold);
            }
            (NodeStep::Identify(external_id), Some(node)) => {
                let details = Details { external_id: Some(external_id.clone()), ..Details::default() };
                self.write_node(id, node.edit().details(&details).retrying(false), Then::Hold);
            }
            (NodeStep::Finish, Some(node)) => {
                self.write_node(id, self.finished(id)?, hold_if(node.allocated_to.is_some()));
            }
            (NodeStep::Release, Some(node)) => {
                self.write_node(id, node.edit().deallocate(), hold_if(node.state == NodeState::Building));
            }
            (NodeStep::Renew(record), Some(node)) => {
                self.write_node(id, record.write_to(node.edit()), Then::Unlock)
            }
            // Its `state_time` goes on showing how long it has been stuck.
            (NodeStep::Delete(_), Some(node)) if node.state == NodeState::Deleting => {
                self.txn.update(mirror, id, None, Then::Hold);
            }
            (NodeStep::Delete(_), Some(node)) => {
                self.write_node(id, node.edit().state(NodeState::Deleting, now), Then::Hold);
            }
        }
        Some(())
    }

    /// The node's record, with what its launch or its last check has found.
    fn finished(&self, id: &NodeId) -> Option<NodeDraft> {
        let node = self.world.mirror.node(id)?;
        let own = self.world.own;
        Some(match (own.work.get(id), own.checks.get(id).and_then(|check| check.outcome.as_ref())) {
            (Some(Work::Launched(details)), _) if node.state == NodeState::Building => {
                node.edit().details(details).state(NodeState::Ready, self.world.now)
            }
            (_, Some((_, Ok(details)))) => node.edit().details(details),
            _ => node.edit(),
        })
    }

    fn request(&mut self, id: &RequestId, RequestDraft(draft): RequestDraft, then: Then) {
        self.txn.update(self.world.mirror, id, Some(draft.to_bytes()), then);
    }

    fn append_node(&mut self, NodeDraft(draft): NodeDraft) {
        self.txn.append(format!("{}/", paths::NODES), draft.to_bytes(), Mode::PersistentSequential);
    }

    fn write_node(&mut self, id: &NodeId, NodeDraft(draft): NodeDraft, then: Then) {
        self.txn.update(self.world.mirror, id, Some(draft.to_bytes()), then);
    }

    fn book(&mut self, booking: &Booking) {
        booking.guarded.iter().for_each(|scope| self.txn.guard(scope.guard()));
    }
}

pub fn json(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(record).unwrap_or_default()
}
