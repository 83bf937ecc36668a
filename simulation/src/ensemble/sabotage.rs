//! Rewrites a launcher's reads and transactions into what they would be without one of its safeguards.

use slipway_model::paths::GUARDS;
use slipway_model::{Op, Read, ReadResult};

use crate::stage::{Sabotage, State};

pub(super) fn read(state: &State, session: u64, read: &Read) -> ReadResult {
    match state.tree.read(session, read) {
        ReadResult::NextSequence(_) if state.sabotage == Some(Sabotage::RestoreCheck) => {
            ReadResult::NextSequence(u64::MAX)
        }
        found => found,
    }
}

pub(super) fn apply(state: &State, session: u64, ops: &[Op]) -> Vec<Op> {
    let current = |path: &str| state.tree.get(path).map(|znode| znode.version);
    let harmless = || Op::Check { path: "/nodepool".into(), version: None };
    let is_ignored = |op: &Op| match state.sabotage {
        Some(Sabotage::VersionCheck) => op.path().starts_with("/nodepool/"),
        Some(Sabotage::QuotaReservation) => op.path().starts_with(GUARDS),
        _ => false,
    };
    // The proof that a lock is free is the removal of its directory.
    let proves_lock = |path: &str| {
        path.ends_with("/lock") || path.rsplit_once('/').is_some_and(|it| it.0.ends_with("-lock"))
    };
    let rewrite = |op: &Op| match op.clone() {
        op if state.sabotage == Some(Sabotage::LockCheck) && proves_lock(op.path()) => {
            if state.tree.below(op.path()).any(|(_, it)| it.owner != Some(session)) { harmless() } else { op }
        }
        op if !is_ignored(&op) => op,
        Op::Set { path, bytes, version } => {
            Op::Set { version: current(&path).unwrap_or(version), path, bytes }
        }
        Op::Check { path, .. } => Op::Check { path, version: None },
        Op::Delete { path, .. } => Op::delete(path),
        op @ Op::Create { .. } => op,
    };
    ops.iter().map(rewrite).collect()
}
