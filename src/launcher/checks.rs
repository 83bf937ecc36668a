//! Asks backends whether ready nodes are still alive.

use std::collections::{BTreeMap, BTreeSet};

use slipway_driver::{Details, Name, NodeId, ReadyNode, Result};
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span};

use super::Event;
use super::providers::Providers;
use super::tasks::{bounded, resource, spawn};
use crate::config::Config;
use crate::plan::{Check, Own, World};
use crate::store::Mirror;
use crate::store::records::NodeState;
use crate::time::Time;

pub struct Checks {
    running: BTreeMap<NodeId, (u64, AbortOnDropHandle<()>)>,
    events: UnboundedSender<Event>,
    serials: u64,
}

impl Checks {
    pub(super) fn new(events: UnboundedSender<Event>) -> Self {
        Self { running: BTreeMap::new(), events, serials: 0 }
    }

    /// Gives the nodes whose check has begun.
    pub fn start(&mut self, nodes: BTreeSet<NodeId>, world: World, providers: &Providers) -> Vec<NodeId> {
        nodes.into_iter().filter(|id| self.start_one(id, world, providers).is_some()).collect()
    }

    fn start_one(&mut self, id: &NodeId, world: World, providers: &Providers) -> Option<()> {
        let record = world.mirror.node(id)?;
        let (label, backend) =
            (world.perishable_label(record)?, providers.backend(&record.provider)?.clone());
        let node =
            ReadyNode { resource: resource(id, record), label: label.clone(), details: record.details() };
        self.serials += 1;
        let (provider, serial, events) = (record.provider.clone(), self.serials, self.events.clone());
        let check = async move {
            let result = bounded(backend.check(&node)).await.map(Box::new);
            let _ = events.send(Event::Checked { provider, node: node.resource.node, serial, result });
        };
        self.running
            .insert(id.clone(), (serial, spawn(check.instrument(info_span!("check", node = id.as_str())))));
        Some(())
    }

    /// Enters the checks that have `begun`, and forgets what is known of nodes that are no longer ready.
    pub fn keep_up(&mut self, begun: Vec<NodeId>, mirror: &Mirror, own: &mut Own, now: Time) {
        // A check that was under way may have looked before the suspicion arose.
        own.suspects.retain(|id| own.checks.get(id).is_some_and(|check| check.outcome.is_none()));
        own.checks.extend(begun.into_iter().map(|id| (id, Check { began: now, outcome: None })));
        own.checks.retain(|id, _| mirror.node(id).is_some_and(|node| node.state == NodeState::Ready));
        self.running.retain(|id, _| own.checks.contains_key(id));
    }

    pub fn on_checked(
        &mut self,
        node: &NodeId,
        serial: u64,
        result: Result<Box<Details>>,
        own: &mut Own,
        now: Time,
    ) {
        if self.running.get(node).is_some_and(|(current, _)| *current == serial)
            && let Some(check) = own.checks.get_mut(node)
        {
            self.running.remove(node);
            check.outcome = Some((now, result));
        }
    }
}

/// The safety net for backends that cannot raise an alert. Fixed hosts are looked after by their survey.
pub fn suspect_spares(provider: &Name, config: &Config, mirror: &Mirror, own: &mut Own) {
    if config.providers.get(provider).is_some_and(|provider| !provider.offer.has_hosts()) {
        let spares = mirror.index().spares.iter().filter(|((pool, _), _)| pool.provider == *provider);
        own.suspects.extend(spares.flat_map(|(_, spares)| spares).map(|(_, id)| id.clone()));
    }
}
