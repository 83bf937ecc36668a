//! Noticing another launcher's pool that is registered, and yet answers nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use slipway_model::records::PoolKey;
use slipway_model::time::Time;
use slipway_model::{Mirror, Scope};

use super::launcher::LauncherState;
use crate::reasons::{WaitReason, Waiting};

/// How long a pool may leave requests unanswered before it is passed over.
pub const SILENT_AFTER: Duration = Duration::from_secs(2 * 60);

impl LauncherState {
    /// Follows since when each peer has kept us from answering a request. A silent one stays so until it shows a sign
    /// of life. Returns whether anything has changed.
    pub fn on_waits(&mut self, waiting: &[Waiting], now: Time) -> bool {
        let awaited = BTreeSet::from_iter(waiting.iter().flat_map(awaited_peers));
        let is_over =
            |pool: &PoolKey, since: &mut Time| now < *since + SILENT_AFTER && !awaited.contains(pool);
        let mut has_changed = self.awaited_peers.extract_if(.., is_over).count() > 0;
        for pool in awaited {
            has_changed |= !self.awaited_peers.contains_key(pool);
            self.awaited_peers.entry(pool.clone()).or_insert(now);
        }
        has_changed
    }

    /// Forgets the wait for each peer that has shown a sign of life or has left. Returns whether there was one.
    pub(super) fn expire_awaited_peers(&mut self, mirror: &Mirror) -> bool {
        let is_over =
            |pool: &PoolKey, since: &mut Time| last_sign_of_life(pool, mirror).is_none_or(|it| it > *since);
        self.awaited_peers.extract_if(.., is_over).count() > 0
    }

    /// Whether the pool has kept a request waiting for [`SILENT_AFTER`], and has shown no sign of life since.
    pub fn is_silent(&self, pool: &PoolKey, now: Time) -> bool {
        self.awaited_peers.get(pool).is_some_and(|since| *since + SILENT_AFTER <= now)
    }
}

fn awaited_peers(waiting: &Waiting) -> impl Iterator<Item = &PoolKey> {
    let is_left_to_another = |reason: &WaitReason| {
        matches!(reason, WaitReason::BetterPool | WaitReason::Preferred(_) | WaitReason::Unschedulable(_))
    };
    let could_serve = waiting.reasons.iter().any(|(_, reason)| is_left_to_another(reason));
    let awaited = waiting.reasons.iter().filter(move |(_, reason)| match reason {
        WaitReason::Peer { paused } => could_serve && !paused,
        other => *other == WaitReason::Undecided,
    });
    awaited.map(|(pool, _)| pool)
}

/// When the pool last changed its registration or took a node. `None` if it is not registered.
fn last_sign_of_life(pool: &PoolKey, mirror: &Mirror) -> Option<Time> {
    let entries = mirror.pools().values().filter(|entry| entry.record().is_some_and(|it| it.key() == *pool));
    let registered = entries.map(|entry| entry.changed).max()?;
    let usage = mirror.index().usage.get(&Scope::Pool(pool.clone()));
    Some(usage.map_or(registered, |usage| usage.last_allocation.max(registered)))
}
