//! Requests that have been accepted: by us, or by a launcher that has since gone.

use slipway_driver::{ErrorKind, Name, NodeId, RequestId};

use super::pass::Pass;
use super::registry::Local;
use super::{Booking, Cause, NodeStep, Refusal, Step, Task, Work};
use crate::store::Slot;
use crate::store::records::{Node, NodeState, Request, RequestState};
use crate::time::Time;

const LOCK_DIRS_PER_STEP: usize = 100;

/// A node and the request that it is allocated to, seen from the request.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    id: &'a NodeId,
    slot: &'a Slot<Node>,
    pub node: &'a Node,
}

impl<'a> Pass<'a> {
    pub fn tend_requests(&mut self) {
        for id in &self.mirror.index().unsettled_requests {
            let Some(slot) = self.mirror.requests().get(id).filter(|_| !self.is_taken(id)) else { continue };
            let pending = slot.record().filter(|request| request.state == RequestState::Pending);
            match (pending, slot.lock.is_ours()) {
                (Some(request), true) => self.carry_on(id, request, slot.seen),
                (Some(request), false) if slot.lock.is_free() => self.recover(id, request),
                (None, true) => {
                    let nodes = self.along_with(id, self.disband(id));
                    self.add(Step::LetGo { request: id.clone(), nodes });
                }
                _ => self.collect_min_ready(id, slot),
            }
        }
    }

    /// A node of an earlier try stays allocated while it is deleted, and is left out.
    pub fn members(&self, request: &RequestId) -> Vec<Member<'a>> {
        let mirror = self.mirror;
        let ids = mirror.index().allocations.get(request).into_iter().flatten();
        ids.filter_map(|id| {
            mirror.nodes().get(id).and_then(|slot| Some(Member { id, slot, node: slot.record()? }))
        })
        .filter(|it| matches!(it.node.state, NodeState::Init | NodeState::Building | NodeState::Ready))
        .collect()
    }

    fn own_members(&self, request: &RequestId) -> Vec<Member<'a>> {
        self.members(request).into_iter().filter(|member| self.is_ours(member.slot)).collect()
    }

    /// Puts the nodes in the order of the request's labels, if they answer them all and share a pool of ours.
    fn line_up(
        &self,
        request: &Request,
        mut members: Vec<Member<'a>>,
    ) -> Option<(Local<'a>, Vec<Member<'a>>)> {
        let local = self.registry.find(&members.first()?.node.pool_key())?;
        let mut lined_up = Vec::new();
        for label in &request.labels {
            let found = members
                .iter()
                .position(|Member { node, .. }| node.labels.contains(label) && node.pool_key() == *local.key);
            lined_up.push(members.remove(found?));
        }
        (members.is_empty() && local.missing_label(&request.labels).is_none()).then_some((local, lined_up))
    }

    fn carry_on(&mut self, id: &RequestId, request: &Request, since: Time) {
        if self.world.own.draining {
            // The nodes stay allocated, so that the next launcher can adopt them.
            let nodes = self.own_members(id).into_iter().map(|member| (member.id.clone(), NodeStep::Unlock));
            return self.hand_back(id, "the launcher is stopping", nodes.collect());
        }
        let Some((local, members)) = self.line_up(request, self.own_members(id)) else {
            return self.hand_back(id, "its nodes or its pool have changed", self.disband(id));
        };
        if self.world.own.is_oversized(id, local.key) {
            self.decline(id, request, vec![(local, Refusal::Oversized)], Some(Vec::new()));
            return;
        }
        let work = |member: &Member| self.world.own.work.get(member.id);
        let finished = |member: &Member| matches!(work(member), Some(Work::Launched(_)));
        if let Some(why) = members.iter().find_map(|member| self.world.loss(member.id)) {
            return self.hand_back(id, why, self.disband(id));
        }
        if members.iter().all(|member| member.node.state == NodeState::Ready || finished(member)) {
            let waited = members.iter().filter(|member| !finished(member));
            if !self.vouch_for(&Vec::from_iter(waited.map(|member| member.id)), since) {
                return;
            }
            let nodes = members.iter().map(|member| member.id.clone()).collect();
            let (tenant, booking) = (self.tenant_use(request, &Default::default()), Booking::default());
            self.add(Step::Fulfil { request: id.clone(), nodes, tenant, booking });
            return;
        }
        for member in &members {
            if let Some(Work::LaunchFailed { error, failures, .. }) = work(member) {
                let (label, why) = (member.node.label(), error.to_string());
                match error.kind {
                    ErrorKind::NoRoom | ErrorKind::Unreachable | ErrorKind::NameTaken => {
                        return self.hand_back(id, &why, self.disband(id));
                    }
                    ErrorKind::TryAgain | ErrorKind::Gone
                        if failures.count < local.provider.offer.attempts => {}
                    _ => {
                        let refusal = Refusal::LaunchFailed { label, attempts: failures.count, why };
                        self.decline(id, request, vec![(local, refusal)], Some(self.disband(id)));
                        return;
                    }
                }
            }
        }
        // A node with siblings has to stay in their zone.
        let zones = if members.len() == 1 { local.zones() } else { &[] };
        members.into_iter().for_each(|member| self.advance(member, zones));
    }

    fn advance(&mut self, Member { id, node, .. }: Member, zones: &[Name]) {
        match (node.state, self.world.own.work.get(id)) {
            _ if self.is_taken(id) => {}
            (NodeState::Init, _) => _ = self.add(Step::Node(id.clone(), NodeStep::Start)),
            (NodeState::Building, Some(Work::Launched(_))) => {
                _ = self.add(Step::Node(id.clone(), NodeStep::Finish))
            }
            (NodeState::Building, Some(Work::LaunchFailed { .. })) if !node.retrying => {
                let tried = zones.iter().position(|zone| Some(zone) == node.zone.as_ref());
                let next = tried.map(|tried| &zones[(tried + 1) % zones.len()]).or(node.zone.as_ref());
                self.add(Step::Node(id.clone(), NodeStep::Retry(next.cloned())));
            }
            (NodeState::Building, Some(Work::LaunchFailed { failures, .. }))
                if self.is_due(failures.retry_at) =>
            {
                self.plan.tasks.push(Task::Launch(id.clone()));
            }
            (NodeState::Building, Some(Work::Launching { external_id: Some(learnt), .. }))
                if node.external_id.as_ref() != Some(learnt) =>
            {
                self.add(Step::Node(id.clone(), NodeStep::Identify(learnt.clone())));
            }
            (NodeState::Building, None) => self.plan.tasks.push(Task::Launch(id.clone())),
            _ => {}
        }
    }

    fn hand_back(&mut self, id: &RequestId, why: &str, nodes: Vec<(NodeId, NodeStep)>) {
        let nodes = self.along_with(id, nodes);
        self.add(Step::HandBack { request: id.clone(), why: why.to_owned(), nodes });
    }

    /// Nodes that cannot go in their request's transaction are tended one by one afterwards.
    fn along_with(&self, request: &RequestId, nodes: Vec<(NodeId, NodeStep)>) -> Vec<(NodeId, NodeStep)> {
        if self.world.own.oversized.contains_key(request) { Vec::new() } else { nodes }
    }

    /// What becomes of our nodes when their request goes its own way. Good ones are kept for other requests.
    fn disband(&self, request: &RequestId) -> Vec<(NodeId, NodeStep)> {
        let step = |Member { id, node, .. }| {
            let step = match (node.state, self.world.own.work.get(id)) {
                (NodeState::Init, _) => NodeStep::Remove,
                (NodeState::Ready, _)
                | (NodeState::Building, Some(Work::Launching { .. } | Work::Launched(_))) => {
                    NodeStep::Release
                }
                // Its record names a stranger's resource, which Nodepool would delete if it found the record.
                (NodeState::Building, Some(Work::LaunchFailed { error, .. }))
                    if error.kind == ErrorKind::NameTaken =>
                {
                    NodeStep::Remove
                }
                (NodeState::Building, Some(_)) => NodeStep::Delete(Cause::LaunchFailed),
                (NodeState::Building, None) => NodeStep::Delete(Cause::Unwanted),
                _ => return None,
            };
            Some((id.clone(), step))
        };
        self.own_members(request).into_iter().filter_map(step).collect()
    }

    /// The request is pending and nobody holds it.
    fn recover(&mut self, id: &RequestId, request: &Request) {
        // A session's locks all end at once, but the mirror learns of them one by one.
        let members = self.members(id);
        if members.iter().any(|member| self.mirror.is_stale(&member.id.into())) || self.adopt(id, request) {
            return;
        }
        // Building nodes stay allocated, for a launcher with their provider to adopt or delete.
        let free = members.into_iter().filter(|member| member.slot.lock.is_free());
        let nodes = free.filter_map(|Member { id, node, .. }| match node.state {
            NodeState::Init => Some((id.clone(), NodeStep::Remove)),
            NodeState::Ready => Some((id.clone(), NodeStep::Release)),
            _ => None,
        });
        self.hand_back(id, "its launcher has gone", nodes.collect());
    }

    /// Takes over an unlocked request whose nodes are all there and unlocked. Returns whether it is such a one.
    pub fn adopt(&mut self, id: &RequestId, request: &Request) -> bool {
        let Some((local, members)) = self.line_up(request, self.members(id)) else { return false };
        let possible = members.iter().all(|member| member.slot.lock.is_free() && !member.node.retrying)
            && !members.iter().any(|member| self.world.predates_restore(member.id))
            && !request.declined_by.contains(local.id)
            && !self.world.own.draining
            && self.has_locks_to_spare(1 + members.len());
        if possible {
            let nodes: Vec<_> = members.iter().map(|member| member.id.clone()).collect();
            self.add(Step::Adopt { request: id.clone(), nodes });
        }
        possible
    }

    pub fn remove_idle_lock_dirs(&mut self) {
        if self.world.own.in_flight.values().any(|step| matches!(step, Step::RemoveLockDirs(_))) {
            return;
        }
        let idle = self.mirror.index().idle_lock_dirs.iter();
        let idle = idle.filter(|id| self.mirror.is_gone(id) && !self.is_taken(*id));
        let batch: Vec<_> = idle.take(LOCK_DIRS_PER_STEP).cloned().collect();
        if !batch.is_empty() {
            self.add(Step::RemoveLockDirs(batch));
        }
    }
}
