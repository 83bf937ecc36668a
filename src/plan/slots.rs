//! Fixed hosts: one record for each slot, kept by the one launcher that owns their provider.

use std::collections::{BTreeMap, BTreeSet};

use slipway_driver::{HostAddress, HostId, Name, NodeId};

use super::pass::Pass;
use super::registry::Local;
use super::{Cause, Health, NodeStep, Step};
use crate::store::Key;
use crate::store::paths::znode_name;
use crate::store::records::{Node, RememberedKeys, SlotRecord};

const SLOTS_PER_STEP: usize = 100;

impl<'a> Pass<'a> {
    /// Returns whether it is settled who owns each of our providers with fixed hosts.
    pub fn claim_providers(&mut self) -> bool {
        let pools = self.registry.local.iter().chain(&self.registry.standby);
        let providers = pools.filter(|it| it.provider.offer.has_hosts()).map(|it| &it.key.provider);
        let wanted: BTreeMap<_, _> = providers.map(|provider| (znode_name(&[provider]), provider)).collect();
        let owners = self.mirror.owners();
        for (znode, _) in owners.iter().filter(|(znode, slot)| slot.ours && !wanted.contains_key(*znode)) {
            self.add(Step::Erase(Key::Owner(znode.clone())));
        }
        let mut settled = true;
        for (_, provider) in wanted.into_iter().filter(|(znode, _)| !owners.contains_key(znode)) {
            self.add(Step::Own { provider: provider.clone() });
            settled = false;
        }
        settled
    }

    /// Stores the keys of hosts that are seen for the first time.
    pub fn remember_host_keys(&mut self) {
        for (provider, health) in &self.world.own.providers {
            let Health::Up(survey) = health else { continue };
            for (address, shown) in &survey.first_seen_keys {
                if !self.has_step_to_spare() || !self.tends(provider) {
                    break;
                }
                if !self.mirror.has(&Key::host_keys(address)) {
                    let keys = self.recorded_keys(provider, address).unwrap_or_else(|| shown.clone());
                    self.add(Step::RememberKeys(RememberedKeys { address: address.clone(), keys }));
                }
            }
        }
    }

    /// The keys in the host's newest slot. Nodepool, or a release that remembered none, saw those before we did.
    fn recorded_keys(&self, provider: &Name, address: &HostAddress) -> Option<Vec<String>> {
        let first = HostId { name: address.name.clone(), username: Name::default(), port: 0 };
        let hosts = self.mirror.index().slots.range((provider.clone(), first)..);
        let hosts = hosts.take_while(|((other, host), _)| other == provider && host.name == address.name);
        let ids = hosts.filter(|((_, host), _)| host.port == address.port).flat_map(|(_, ids)| ids);
        let nodes = ids.filter_map(|id| Some((id, self.mirror.node(id)?)));
        let (_, newest) = nodes.max_by_key(|(id, node)| (node.is_spare(), *id))?;
        newest.details().host_keys.filter(|keys| !keys.is_empty())
    }

    /// Only hosts whose records, settings or health have changed are looked at, however many there are.
    pub fn tend_hosts(&mut self) {
        for (provider, hosts) in &self.world.own.hosts_to_review {
            let pools = self.registry.local.iter().filter(|local| local.key.provider == *provider);
            let pools: Vec<_> = pools.copied().collect();
            for host in hosts.iter().take_while(|_| !pools.is_empty()) {
                if !self.has_step_to_spare() {
                    return;
                }
                match self.review(provider, host, &pools) {
                    Some(steps) if steps.is_empty() => {
                        self.plan.reviewed.push((provider.clone(), host.clone()))
                    }
                    Some(steps) => steps.into_iter().for_each(|step| self.add_for_slot(step)),
                    None => break,
                }
            }
        }
    }

    fn add_for_slot(&mut self, step: Step) {
        let node = step.node_steps().first().map(|(id, _)| (*id).clone());
        if self.has_locks_to_spare(1) && self.world.own.guards_are_open {
            self.add(step);
        }
        // Even if the step has to wait, the record is not fit to hand out.
        node.iter().for_each(|id| self.earmark(id));
    }

    /// What it takes to put the host's records right. `None` while the provider has not been surveyed.
    fn review(&self, provider: &Name, id: &HostId, pools: &[Local<'a>]) -> Option<Vec<Step>> {
        let Health::Up(survey) = pools.first()?.health else { return None };
        let (busy, free) = self.records_of(provider, id);
        let delete = |node: &NodeId, cause| Step::Node(node.clone(), NodeStep::Delete(cause));
        let delete_all = |cause: Cause| free.iter().map(|(node, _)| delete(node, cause.clone())).collect();
        let configured = pools.iter().find_map(|local| Some((local, local.pool.hosts.as_ref()?.get(id)?)));
        let Some((local, host)) = configured else { return Some(delete_all(Cause::NoSuchSlot)) };
        let details = match survey.hosts.get(id) {
            None => return Some(Vec::new()),
            Some(Err(error)) => return Some(delete_all(Cause::Dead(error.to_string()))),
            Some(Ok(details)) => details,
        };
        let cost = self.world.price(local.key, &host.labels.first().cloned().unwrap_or_default());
        let attributes = local.pool.attributes.as_ref();
        let record = |slot| SlotRecord::new(local.key, &host.labels, slot, &cost, attributes, details);

        // A job whose slot has no number, or one that no longer exists, still loads the host.
        let mut vacant: BTreeSet<u32> = (0..host.slots).collect();
        let mut keeps_its_slot = |node: &Node| node.slot.is_some_and(|slot| vacant.remove(&slot));
        let strays = busy.iter().filter(|(_, node)| !keeps_its_slot(node)).count();
        let (mut kept, unplaced): (Vec<_>, Vec<_>) =
            free.into_iter().partition(|(_, node)| keeps_its_slot(node));
        let mut steps = Vec::new();
        for _ in 0..strays {
            if vacant.pop_first().is_none() {
                steps.extend(kept.pop().map(|(node, _)| delete(node, Cause::NoSuchSlot)));
            }
        }
        let kept = kept.into_iter().map(|(id, node)| (id, node, node.slot));
        for (id, node, slot) in
            kept.chain(unplaced.into_iter().map(|(id, node)| (id, node, vacant.pop_first())))
        {
            match slot.map(record) {
                Some(record) if record.is_in(node) => {}
                Some(record) => steps.push(Step::Node(id.clone(), NodeStep::Renew(record))),
                None => steps.push(delete(id, Cause::NoSuchSlot)),
            }
        }
        if !vacant.is_empty() {
            let records = vacant.into_iter().take(SLOTS_PER_STEP).map(record).collect();
            steps.push(Step::Enrol { provider: provider.clone(), host: id.clone(), records });
        }
        Some(steps)
    }

    /// Those that someone has or is working on, and those that are free.
    fn records_of(&self, provider: &Name, host: &HostId) -> (Records<'a>, Records<'a>) {
        let mirror = self.mirror;
        let ids = mirror.index().slots.get(&(provider.clone(), host.clone())).into_iter().flatten();
        let is_locked = |id| mirror.nodes().get(id).is_some_and(|slot| !slot.lock.is_free());
        ids.filter_map(|id| Some((id, mirror.node(id)?)))
            .partition(|(id, node)| !node.is_spare() || is_locked(*id))
    }
}

type Records<'a> = Vec<(&'a NodeId, &'a Node)>;
