//! How passes, and ZooKeeper's answers to their steps, change a launcher's state.

use std::time::Duration;

use slipway_model::records::{BreakerState, NodeState, PoolKey, RequestState};
use slipway_model::time::Time;
use slipway_model::{Key, Mirror, Rejection, Ticket, ZkError};
use slipway_types::{Backoff, NodeId};

use super::launcher::LauncherState;
use super::work::{Check, NodeWork};
use crate::reasons::DeleteReason;
use crate::step::{NodeSource, NodeStep, Step};

/// A conflict is normal, and the next pass settles it. The pause only matters if it keeps coming back.
const AFTER_REJECTION: Backoff = Backoff::new(Duration::from_micros(100), Duration::from_secs(30));
/// A record's count of rejections is kept this long after its last pause.
const REJECTION_MEMORY: Duration = Duration::from_secs(30);
const REJECTIONS_TO_REPORT: u32 = 12;
const AFTER_MIN_READY_FAILURE: Backoff = Backoff::seconds(5, 300);

impl LauncherState {
    /// Drops what has expired or lost its subject, before a pass. Returns whether the launcher's status has changed.
    pub fn expire(&mut self, mirror: &Mirror, now: Time) -> bool {
        self.rejected_writes.retain(|_, retry| now < retry.retry_at + REJECTION_MEMORY);
        self.oversized.retain(|id, _| mirror.requests().contains_key(id));
        let is_launching =
            |work: &NodeWork| matches!(work, NodeWork::Launching { .. } | NodeWork::LaunchFailed { .. });
        self.launch_notes.retain(|node, _| self.work.get(node).is_some_and(is_launching));
        self.spent_attempts.retain(|(id, _), _| mirror.requests().contains_key(id));
        self.backing.follow(mirror, now);
        self.note_stuck_launches(now)
            | self.follow_booting_spares(mirror, now)
            | self.expire_breakers(mirror, now)
            | self.expire_awaited_peers(mirror)
    }

    fn expire_breakers(&mut self, mirror: &Mirror, now: Time) -> bool {
        let index = mirror.index();
        let is_wanted = |breaker: &BreakerState| {
            index.queue.keys().any(|class| breaker.is_about(&class.labels) && !class.is_min_ready)
                || mirror
                    .accepted_requests()
                    .any(|request| breaker.is_about(&request.labels) && !request.is_min_ready())
        };
        let is_launching = |key: &PoolKey| {
            let mut nodes = index.unsettled_nodes.iter().filter_map(|id| mirror.node(id));
            self.in_flight.values().any(|step| matches!(step, Step::Accept { pool, .. } if pool == key))
                || nodes.any(|it| {
                    matches!(it.state, NodeState::Init | NodeState::Building) && it.pool_key() == *key
                })
        };
        let troubled = self.pools.iter_mut().filter(|(_, pool)| !pool.breakers.is_empty());
        troubled.fold(false, |any, (key, pool)| pool.breakers.expire(is_wanted, is_launching(key), now) | any)
    }

    /// Enters the checks that a pass has `begun`, and forgets what is known of nodes that have moved on.
    pub fn after_pass(&mut self, begun: Vec<NodeId>, mirror: &Mirror, now: Time) {
        self.unlaunched.retain(|id| !self.work.contains_key(id) && mirror.node(id).is_some());
        // A check that was under way may have looked before the suspicion arose.
        self.suspects.retain(|id| self.checks.get(id).is_some_and(|check| check.outcome.is_none()));
        self.checks.extend(begun.into_iter().map(|id| (id, Check { began: now, outcome: None })));
        self.checks.retain(|id, _| {
            mirror.node(id).is_some_and(|node| node.state == NodeState::Ready) || mirror.lease(id).is_some()
        });
    }

    /// A step has been sent. Returns whether the launcher's status may have changed.
    pub fn on_step_sent(&mut self, ticket: Ticket, step: Step, mirror: &Mirror, now: Time) -> bool {
        let labels = step.request().and_then(|id| mirror.request(id)).map(|request| &request.labels);
        let pool =
            labels.and_then(|_| self.pools.get_mut(&step.pool(mirror)?)).filter(|it| !it.breakers.is_empty());
        let has_breakers = pool.is_some();
        match (&step, pool.zip(labels)) {
            (Step::Accept { sources, zone, .. }, Some((pool, labels)))
                if sources.iter().any(NodeSource::is_launch) =>
            {
                pool.breakers.on_admitted(labels, zone.as_ref(), now);
            }
            (Step::Fulfil { .. }, Some((pool, labels))) => pool.breakers.on_fulfilled(labels, now),
            (Step::Node(node, NodeStep::Start), _) => _ = self.unlaunched.insert(node.clone()),
            (Step::Node(node, NodeStep::Delete(DeleteReason::Unwanted)), _) => {
                self.note_abandoned(node, mirror, now)
            }
            _ => {}
        }
        self.in_flight.insert(ticket, step);
        has_breakers
    }

    fn note_abandoned(&mut self, id: &NodeId, mirror: &Mirror, now: Time) {
        if let (Some(NodeWork::Launching { .. }), Some(node)) = (self.work.get(id), mirror.node(id)) {
            self.breakers_of(&node.provider).for_each(|it| it.on_abandoned(&node.label(), now));
        }
    }

    /// ZooKeeper has carried out a step.
    pub fn on_step_done(&mut self, step: &Step, now: Time) {
        step.keys().iter().for_each(|key| _ = self.rejected_writes.remove(key));
        self.restored_site.take_if(|_| matches!(step, Step::NewSite(_)));
        if let Step::HandBack { request, spends_attempt_in: Some(pool), .. } = step {
            *self.spent_attempts.entry((request.clone(), pool.clone())).or_default() += 1;
        }
        let Step::Collect { labels, state, .. } = step else { return };
        for label in labels {
            let retry = self.min_ready_failures.remove(label).unwrap_or_default();
            if *state == RequestState::Failed {
                // Requests that were made together fail together, and count as one failure.
                let is_new = retry.retry_at <= now;
                let retry = if is_new { retry.after_failure(AFTER_MIN_READY_FAILURE, now) } else { retry };
                self.min_ready_failures.insert(label.clone(), retry);
            }
        }
    }

    /// A step has failed, or its answer was lost.
    pub fn on_step_failed(&mut self, step: &Step, error: &ZkError, mirror: &Mirror, now: Time) {
        // After a lost answer the mirror is read afresh, and shows whether the step took effect.
        let ZkError::Rejected { path, rejection } = error else { return };
        // Another launcher has taken quota, which is no fault of this step's records.
        if *rejection == Rejection::Changed && matches!(Key::parse(path), Some((Key::Guard(_), _))) {
            return;
        }
        tracing::debug!("ZooKeeper rejected a step: {error}");
        if let (Rejection::TooLarge(_), Some(request)) = (rejection, step.request()) {
            self.oversized.entry(request.clone()).or_default().extend(step.pool(mirror));
        }
        for key in step.keys() {
            let retry = self.rejected_writes.entry(key.clone()).or_default();
            *retry = retry.after_failure(AFTER_REJECTION, now);
            if retry.count == REJECTIONS_TO_REPORT {
                tracing::warn!("ZooKeeper keeps rejecting our change to {}: {error}", key.path());
            }
        }
    }
}
