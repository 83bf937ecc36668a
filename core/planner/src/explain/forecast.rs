//! What a launcher that is not running would do next, if it took over its file's pools.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use slipway_model::config::Config;
use slipway_model::records::PoolKey;
use slipway_model::time::Time;
use slipway_model::{Mirror, QueuePosition, RequestClass};
use slipway_types::{NodeId, RequestId};

use crate::input::PlanningInput;
use crate::ledger::Ledger;
use crate::queue::{self, Reasons};
use crate::reasons::{DeclineReason, DeleteReason, WaitReason, Waiting};
use crate::snapshot::Snapshot;
use crate::state::{LauncherState, Observed};
use crate::step::{NodeStep, Step};
use crate::supply::slots;
use crate::{nodes, spares, surplus};

/// What would become of a queued request.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
pub enum Fate {
    /// This pool would serve it now.
    Start(PoolKey),
    /// It would stay in the queue.
    Wait {
        /// The main reason.
        reason: String,
    },
    /// No pool would ever serve it.
    Fail {
        /// The most telling pool's reason.
        reason: String,
    },
}

impl Fate {
    /// Whether both start, both wait or both fail.
    pub fn is_like(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }
}

/// It completes "the request would".
impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start(pool) => write!(f, "start in {pool}"),
            Self::Wait { reason } => write!(f, "wait: {reason}"),
            Self::Fail { reason } => write!(f, "fail: {reason}"),
        }
    }
}

/// The decisions of one pass.
#[derive(Debug, Default)]
pub struct Forecast {
    /// The queued requests that nobody has locked.
    pub requests: BTreeMap<RequestId, Fate>,
    /// The nodes that would be deleted.
    pub deletions: BTreeMap<NodeId, DeleteReason>,
}

impl LauncherState {
    /// The state of a launcher that would run `config` in place of whoever has the pools that it `replaces`.
    pub fn stand_in(config: &Config, replaces: BTreeSet<PoolKey>, now: Time) -> Self {
        let observed = Observed { watching_since: now, replaces, ..Observed::default() };
        let mut state = Self { observed: Some(observed), ..Self::default() };
        state.configure(config, String::new);
        state
    }
}

impl Forecast {
    /// Runs the phases of the planner that decide on requests and nodes. The state must be a
    /// [`LauncherState::stand_in`].
    pub fn of(input: PlanningInput) -> Self {
        let snapshot = &Snapshot::new(input);
        let mut ledger = Ledger::new(snapshot);
        nodes::reconcile(snapshot, &mut ledger);
        spares::expire(snapshot, &mut ledger);
        spares::discard_outdated(snapshot, &mut ledger);
        slots::discard_unconfigured(snapshot, &mut ledger);
        let waiting = queue::serve(snapshot, &mut ledger, Reasons::Brief).waiting;
        surplus::discard(snapshot, &mut ledger);
        let mut forecast = Self::default();
        for step in ledger.finish().steps {
            forecast.requests.extend(step.request().cloned().zip(fate_by(&step, input.mirror)));
            if let Step::Node(id, NodeStep::Delete(reason)) = step {
                forecast.deletions.insert(id, reason);
            }
        }
        for wait in &waiting {
            let fate = fate_while(wait);
            forecast.requests.extend(with_followers(wait, input.mirror).map(|id| (id.clone(), fate.clone())));
        }
        forecast
    }
}

const NO_POOL: &str = "no pool offers all of its labels";

fn fate_by(step: &Step, mirror: &Mirror) -> Option<Fate> {
    match step {
        Step::Accept { .. } | Step::Fulfil { .. } => step.pool(mirror).map(Fate::Start),
        Step::Decline { reasons, fail, failure, .. }
            if *fail || failure.as_ref().is_some_and(|it| it.failed) =>
        {
            let telling = reasons.iter().find(|(_, why)| !matches!(why, DeclineReason::MissingLabel(_)));
            Some(Fate::Fail {
                reason: telling.map_or_else(|| NO_POOL.into(), |(pool, why)| format!("{pool}: {why}")),
            })
        }
        Step::Decline { .. } => Some(Fate::Wait { reason: "it is left to another launcher".into() }),
        _ => None,
    }
}

fn fate_while(wait: &Waiting) -> Fate {
    match wait.main() {
        Some((pool, WaitReason::Checking)) => Fate::Start(pool.clone()),
        Some((pool, why)) if wait.reasons.iter().any(|(_, it)| *it != WaitReason::Undecided) => {
            Fate::Wait { reason: format!("{pool}: {why}") }
        }
        _ => Fate::Fail { reason: NO_POOL.into() },
    }
}

fn with_followers<'a>(wait: &Waiting, mirror: &'a Mirror) -> impl Iterator<Item = &'a RequestId> {
    let from_here = mirror.request(&wait.request).and_then(|request| {
        let queue = mirror.index().queue.get(&RequestClass::of(request))?;
        Some(queue.positions.range(QueuePosition::of(&wait.request, request)..))
    });
    from_here.into_iter().flatten().take(1 + wait.followers).map(|position| &position.id)
}
