//! Every decision of a launcher, for all drivers. [`plan`] is pure: it turns what is known into steps, and into a
//! reason for each request that gets none.
//!
//! A pass is a list of phases. Each phase asks a rule about one thing after another. A rule only reads, from the
//! `Snapshot` and the `Ledger`, and returns a `Decision`. Only the ledger changes during a pass.
//!
//! The planner keeps no memory between passes. Which requests and nodes are ours is read from the locks in the
//! mirror, so a lost reply or a restart needs no path of its own.

#![warn(missing_docs)]

mod accepted;
mod admission;
pub mod audit;
mod backing;
mod booting;
mod checks;
mod decision;
mod decline;
mod drains;
mod evaluate;
pub mod explain;
mod input;
mod ledger;
mod min_ready;
mod nodes;
mod peers;
mod placement;
mod publish;
mod queue;
mod reasons;
mod registration;
mod registry;
mod snapshot;
mod spares;
mod state;
mod status;
mod step;
mod stranded;
mod supply;
mod surplus;
mod target;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use input::PlanningInput;
pub use reasons::{DeclineReason, DeleteReason, RetireReason, WaitReason, Waiting};
use slipway_model::Key;
use slipway_model::time::Time;
use slipway_types::{HostId, Name, NodeId, ProviderName};
pub use state::{
    Attempt, BackingClocks, Breakers, Check, FaultStarts, LaunchedFor, LauncherState, NodeWork,
    OUTAGE_TIMEOUT, Observed, PoolState, ProviderHealth, RetryState, Setback, Unscheduled,
};
pub use status::statuses;
pub use step::{Booking, NodeSource, NodeStep, Step, Task};

use crate::ledger::Ledger;
use crate::queue::Reasons;
use crate::snapshot::Snapshot;
pub use crate::target::{lacks_spares, spare_target};

/// What one pass has decided.
#[derive(Debug, Default)]
pub struct Plan {
    /// The transactions to send, in order.
    pub steps: Vec<Step>,
    /// The launches and deletions to start or stop.
    pub tasks: Vec<Task>,
    /// The ready nodes to ask their backends about.
    pub checks: BTreeSet<NodeId>,
    /// The hosts of [`LauncherState::hosts_to_review`] whose records are as they should be.
    pub reviewed: Vec<(ProviderName, HostId)>,
    /// Our providers that another launcher runs, each with that launcher's host.
    pub standby: BTreeMap<ProviderName, Name>,
    /// Why requests wait. `None` if the pass did not get through the queue: another follows when steps in flight end.
    pub waiting: Option<Vec<Waiting>>,
    /// When to plan again if nothing happens.
    pub wake_at: Option<Time>,
}

/// Makes one pass.
pub fn plan(input: PlanningInput) -> Plan {
    plan_with(input, Reasons::Brief)
}

fn plan_with(input: PlanningInput, reasons: Reasons) -> Plan {
    let snapshot = &Snapshot::new(input);
    let mut ledger = Ledger::new(snapshot);
    let mut plan = Plan { standby: snapshot.registry.run_elsewhere.clone(), ..Plan::default() };
    if input.state.is_stopping {
        ledger.apply(registration::pools(snapshot));
        accepted::reconcile(snapshot, &mut ledger);
    } else if let Some(step) = registration::site(snapshot) {
        ledger.apply(step);
    } else {
        (plan.reviewed, plan.waiting) = run_phases(snapshot, &mut ledger, reasons);
    }
    let decided = ledger.finish();
    Plan {
        steps: decided.steps,
        tasks: decided.tasks,
        checks: decided.checks,
        wake_at: decided.wake_at,
        ..plan
    }
}

/// The order matters: an earlier phase has the first call on nodes, quota, locks and steps.
fn run_phases(
    snapshot: &Snapshot,
    ledger: &mut Ledger,
    reasons: Reasons,
) -> (Vec<(ProviderName, HostId)>, Option<Vec<Waiting>>) {
    let (pools, providers) = (registration::pools(snapshot), registration::providers(snapshot));
    let is_registered = pools.is_empty() && !providers.iter().any(|step| matches!(step, Step::Own { .. }));
    ledger.apply(pools);
    accepted::reconcile(snapshot, ledger);
    ledger.apply(providers);
    nodes::reconcile(snapshot, ledger);
    spares::discard_unfit(snapshot, ledger);
    let reviewed = supply::slots::reconcile(snapshot, ledger);
    backing::reconcile(snapshot, ledger);
    spares::expire(snapshot, ledger);
    spares::discard_outdated(snapshot, ledger);

    let mut waiting = None;
    // Nothing is declined before all of our pools are in the registry, or a start would fail the queue.
    if is_registered && snapshot.state.guards_are_open {
        let served = queue::serve(snapshot, ledger, reasons);
        if served.is_complete {
            ledger.apply(registration::pauses(snapshot, &served.paused, &served.short_of_room));
            queue::move_unschedulable(snapshot, ledger);
            surplus::discard(snapshot, ledger);
            min_ready::top_up(snapshot, ledger, &served.paused);
            waiting = Some(served.waiting);
        }
        for (pool, label) in served.awaited_spares {
            ledger.apply(checks::alternatives(snapshot, ledger, pool, label));
        }
    }

    spares::record_recipes(snapshot, ledger);
    ledger.apply(target::renew(snapshot));
    ledger.apply(drains::expire(**snapshot));
    ledger.apply(registration::heartbeats(snapshot));
    if snapshot.state.has_statsd && snapshot.mirror.lock(&Key::stats_election()).is_free() {
        ledger.apply(Step::ClaimStatsLeader);
    }
    ledger.apply(publish::updates(snapshot, ledger));
    ledger.apply(Vec::from_iter(accepted::idle_lock_dirs(snapshot, ledger)));
    (reviewed, waiting)
}
