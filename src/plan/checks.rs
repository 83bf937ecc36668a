//! Making sure that a ready node is still alive before a job gets it.
//!
//! The node is not locked for this. The hand-over's transaction finds out if anyone took it meanwhile.

use std::time::Duration;

use slipway_driver::{ErrorKind, Name, NodeId};

use super::pass::Pass;
use super::site::PREDATES_RESTORE;
use super::{Cause, Check, NodeStep, Step, World};
use crate::store::records::Node;
use crate::time::Time;

/// How long a check vouches for a node.
const FRESH: Duration = Duration::from_secs(2);
/// After this, other spare nodes are checked too, or a row of silent hosts would each cost a whole timeout.
const SLOW: Duration = Duration::from_millis(500);
const MOST_ALTERNATIVES: usize = 256;

impl<'a> World<'a> {
    /// The label under which its backend can check the node, if it needs checking.
    pub fn perishable_label(&self, node: &'a Node) -> Option<&'a Name> {
        let pool = self.config.providers.get(&node.provider)?.offer.pools.get(&node.pool)?;
        node.labels.iter().find(|label| pool.labels.get(*label).is_some_and(|label| label.perishable))
    }

    /// Why the node is of no use, if a check or an audit has found that.
    pub fn loss(&self, id: &NodeId) -> Option<&'a str> {
        if self.predates_restore(id) {
            return Some(PREDATES_RESTORE);
        }
        let error = self.own.checks.get(id)?.outcome.as_ref()?.1.as_ref().err()?;
        (error.kind != ErrorKind::Unreachable).then_some(&error.message)
    }

    pub fn is_slow_to_answer(&self, id: &NodeId) -> bool {
        self.own.checks.get(id).is_some_and(|check| check.outcome.is_none() && check.began + SLOW <= self.now)
    }
}

impl Pass<'_> {
    /// Checks the spare nodes that are suspected, and deletes those that were found dead.
    pub fn tend_spares(&mut self) {
        let World { own, mirror, .. } = self.world;
        for id in own.suspects.iter().filter(|id| mirror.node(id).is_some_and(Node::is_spare)) {
            self.check(id);
        }
        for id in own.checks.keys() {
            let free = mirror.nodes().get(id).is_some_and(|slot| slot.lock.is_free());
            if let Some(why) = self.world.loss(id)
                && mirror.node(id).is_some_and(|node| free && node.is_spare())
            {
                if self.has_locks_to_spare(1) {
                    self.add(Step::Node(id.clone(), NodeStep::Delete(Cause::Dead(why.to_owned()))));
                }
                self.earmark(id);
            }
        }
    }

    /// Whether all of the ready `nodes` have passed a check that began after `since`. If not, checks are started.
    pub fn vouch_for(&mut self, nodes: &[&NodeId], since: Time) -> bool {
        if nodes.iter().any(|id| self.awaits_audit(id)) {
            return false;
        }
        let world = self.world;
        let perishable =
            |id: &&NodeId| world.mirror.node(id).and_then(|it| world.perishable_label(it)).is_some();
        let nodes: Vec<_> = nodes.iter().copied().filter(perishable).collect();
        let passed = |id: &NodeId| match world.own.checks.get(id)? {
            Check { began, outcome: Some((ended, Ok(_))) } if *began >= since => Some(*ended),
            _ => None,
        };
        let is_fresh = |ended: Time| world.now.since(ended) < FRESH;
        // The last one has to be fresh, not each: under a rate limit they never all would be at once.
        let ends: Option<Vec<_>> =
            nodes.iter().map(|id| passed(id).filter(|_| !self.is_checking(id))).collect();
        if ends.is_some_and(|ends| ends.into_iter().max().is_none_or(is_fresh)) {
            return true;
        }
        let under_way = nodes.iter().any(|id| self.is_checking(id));
        for id in nodes {
            if !passed(id).is_some_and(|ended| under_way || is_fresh(ended)) {
                self.check(id);
            }
        }
        false
    }

    /// For each pool and label that a request is waiting to have a node checked in.
    pub fn check_alternatives(&mut self) {
        let World { own, mirror, now, .. } = self.world;
        for key in std::mem::take(&mut self.awaited_spares) {
            let spares = mirror.index().spares.get(&key).into_iter().flatten();
            let spares: Vec<_> = spares.take(MOST_ALTERNATIVES).map(|(_, id)| id).collect();
            let running = spares.iter().filter(|id| self.is_checking(id));
            let began = |id: &&NodeId| {
                own.checks.get(*id).filter(|it| it.outcome.is_none()).map_or(now, |it| it.began)
            };
            if running.map(began).min().is_some_and(|first| self.is_due(first + SLOW)) {
                let unknown = |id: &&NodeId| {
                    let ended = own.checks.get(*id).and_then(|check| Some(check.outcome.as_ref()?.0));
                    ended.is_none_or(|ended| now.since(ended) >= FRESH)
                };
                spares.into_iter().filter(unknown).for_each(|id| self.check(id));
            }
        }
    }

    fn is_checking(&self, id: &NodeId) -> bool {
        self.plan.checks.contains(id) || self.world.own.checks.get(id).is_some_and(|it| it.outcome.is_none())
    }

    fn check(&mut self, id: &NodeId) {
        let world = self.world;
        let node = world.mirror.node(id).filter(|node| self.tends(&node.provider));
        let possible = match world.own.checks.get(id).map(|check| &check.outcome) {
            None | Some(Some((_, Ok(_)))) => true,
            Some(Some((ended, Err(_)))) => world.loss(id).is_none() && self.is_due(*ended + FRESH),
            Some(None) => false,
        };
        if possible && node.and_then(|node| world.perishable_label(node)).is_some() {
            self.plan.checks.insert(id.clone());
        }
    }
}
