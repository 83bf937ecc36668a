//! How launches and deletions change a launcher's state.

use std::time::Duration;

use slipway_model::records::BreakerCause;
use slipway_model::time::Time;
use slipway_types::{Backoff, Error, ErrorKind, ErrorScope, NodeId, ProviderName, Result};

use super::breakers::{Breakers, Setback};
use super::faults::OUTAGE_TIMEOUT;
use super::launcher::{LauncherState, PoolState};
use super::work::{Attempt, LaunchedFor, NodeWork, RetryState, UNSCHEDULABLE_AFTER, Unscheduled};

const BETWEEN_ATTEMPTS: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
const BETWEEN_DELETIONS: Backoff = Backoff::seconds(1, 120);
/// After an outage, a pool is full of used nodes until their deletions are tried again.
const BETWEEN_DELETIONS_IN_OUTAGE: Backoff = Backoff::seconds(1, 10);

impl LauncherState {
    /// A launch says what it is waiting for. `is_unscheduled` if that is a machine for its pod.
    pub fn on_wait(
        &mut self,
        node: NodeId,
        launch: LaunchedFor,
        reason: String,
        is_unscheduled: bool,
        now: Time,
    ) {
        if is_unscheduled {
            self.unscheduled.entry(node.clone()).or_insert(Unscheduled {
                launch,
                since: now,
                is_stuck: false,
            });
        } else {
            self.unscheduled.remove(&node);
        }
        self.launch_notes.insert(node, reason);
    }

    /// Opens a breaker for each launch that has just been without a machine for too long. Returns whether any has.
    pub(super) fn note_stuck_launches(&mut self, now: Time) -> bool {
        self.unscheduled.retain(|node, _| matches!(self.work.get(node), Some(NodeWork::Launching { .. })));
        let mut stuck = Vec::new();
        for (node, it) in &mut self.unscheduled {
            if it.since + UNSCHEDULABLE_AFTER <= now && !std::mem::replace(&mut it.is_stuck, true) {
                stuck.push((it.launch.clone(), self.launch_notes.get(node).cloned().unwrap_or_default()));
            }
        }
        for (launch, reason) in &stuck {
            let (cause, scope) = (BreakerCause::Unschedulable, ErrorScope::Label);
            self.on_setback(&Setback { cause, launch, reason, scope, was_created: true }, now);
        }
        !stuck.is_empty()
    }

    /// A launch attempt has ended.
    pub fn on_attempt(&mut self, node: &NodeId, launch: &LaunchedFor, attempt: Attempt, now: Time) {
        let Some(NodeWork::Launching { earlier, external_id }) = self.work.get(node) else { return };
        let (earlier, was_created) = (*earlier, external_id.is_some());
        let mut error = match attempt.result {
            Err(error) => error,
            Ok(info) => {
                if let Some(PoolState { breakers, .. }) = self.pools.get_mut(&launch.pool) {
                    let open = |all: &Breakers| {
                        all.iter().filter(|it| it.is_open && it.cause != BreakerCause::NoRoom).count()
                    };
                    let before = open(breakers);
                    breakers.on_launched(launch, now);
                    if open(breakers) < before {
                        tracing::info!(
                            "The circuit breaker for label {} in {} has closed",
                            launch.label,
                            launch.pool
                        );
                    }
                }
                if earlier.count == 0 {
                    let usual = self.boot_times.entry(launch.label.clone()).or_insert(attempt.spent);
                    *usual = (*usual * 3 + attempt.spent) / 4;
                }
                self.work.insert(node.clone(), NodeWork::Launched(info));
                return;
            }
        };
        // A cluster that takes no writes also schedules and starts no pod, though it answers each read.
        let last_outage = self.fault_starts.get(&launch.pool.provider).and_then(|it| it.last_outage);
        if !attempt.has_timed_out {
            self.note_outage(&launch.pool.provider, &error, now);
        } else if last_outage >= Some(launch.began) {
            error.kind = ErrorKind::Outage;
        }
        let setback =
            |cause| Setback { cause, launch, reason: &error.message, scope: error.scope, was_created };
        match error.kind {
            ErrorKind::NoRoom => self.on_setback(&setback(BreakerCause::NoRoom), now),
            ErrorKind::Outage => self.on_setback(&setback(BreakerCause::Outage), now),
            // The request goes on with another node, whose attempts count from one again.
            ErrorKind::Stuck => {
                let spent =
                    self.spent_attempts.entry((launch.request.clone(), launch.pool.clone())).or_default();
                *spent = spent.saturating_add(earlier.count);
            }
            _ => {}
        }
        let failures = earlier.after_failure(BETWEEN_ATTEMPTS, now);
        tracing::warn!(
            node = node.as_str(),
            "Launch attempt {} in {} failed: {error}",
            failures.count,
            launch.pool
        );
        self.launch_notes.insert(node.clone(), format!("attempt {} failed: {error}", failures.count));
        self.work.insert(node.clone(), NodeWork::LaunchFailed { error, failures, spent: attempt.spent });
    }

    /// A deletion has ended. `frees_room` unless the node never got its room in the backend.
    pub fn on_deletion(
        &mut self,
        node: &NodeId,
        provider: &ProviderName,
        frees_room: bool,
        result: Result<()>,
        now: Time,
    ) {
        let Some(&NodeWork::Deleting { earlier }) = self.work.get(node) else { return };
        let work = match result {
            Ok(()) => {
                if frees_room {
                    self.breakers_of(provider).for_each(Breakers::on_node_deleted);
                }
                NodeWork::Deleted
            }
            // The attempt has done its waiting already.
            Err(error) if error.kind == ErrorKind::Stuck => {
                tracing::warn!(node = node.as_str(), "The deletion is stuck: {error}");
                let failures = RetryState::default().after_failure(BETWEEN_DELETIONS, now);
                NodeWork::DeleteFailed { failures, stuck: Some(error.message) }
            }
            Err(error) => {
                self.note_outage(provider, &error, now);
                let pauses = if error.kind == ErrorKind::Outage {
                    BETWEEN_DELETIONS_IN_OUTAGE
                } else {
                    BETWEEN_DELETIONS
                };
                let failures = earlier.after_failure(pauses, now);
                let (count, pause) = (failures.count, failures.retry_at.since(now));
                tracing::warn!(
                    node = node.as_str(),
                    "Deletion attempt {count} failed, next in {pause:.0?}: {error}"
                );
                NodeWork::DeleteFailed { failures, stuck: None }
            }
        };
        self.work.insert(node.clone(), work);
    }

    fn note_outage(&mut self, provider: &ProviderName, error: &Error, now: Time) {
        if error.kind == ErrorKind::Outage && error.scope != ErrorScope::Zone {
            self.fault_starts.entry(provider.clone()).or_default().last_outage = Some(now);
        }
    }

    /// Tells the breakers of each pool in the setback's scope.
    fn on_setback(&mut self, setback: &Setback, now: Time) {
        let Setback { launch: LaunchedFor { pool: origin, label, .. }, cause, reason, scope, .. } = setback;
        let timeout = self.fault_starts.get(&origin.provider).map_or(OUTAGE_TIMEOUT, |it| it.timeout);
        for (key, pool) in &mut self.pools {
            let is_affected =
                key == origin || (*scope == ErrorScope::Provider && key.provider == origin.provider);
            // A full backend is everyday business, and the attempt's own line tells of it.
            if is_affected
                && pool.breakers.on_setback(setback, timeout, now)
                && *cause != BreakerCause::NoRoom
            {
                tracing::warn!("The circuit breaker for label {label} in {key} is open: {reason}");
            }
        }
    }
}
