//! All decisions, for all drivers. [`plan`] is pure: it turns what is known into steps, and into a reason for
//! each request that gets none.
//!
//! It keeps no memory between passes. Which requests and nodes are ours is read from the locks in the mirror,
//! so a lost reply or a restart needs no path of its own.

mod bulletins;
mod checks;
mod choosing;
mod crowded;
mod declining;
mod evicting;
mod fill;
mod held;
mod keeping;
mod ledger;
mod matching;
mod min_ready;
mod nodes;
mod own;
mod pass;
mod patience;
mod peers;
mod publishing;
mod queue;
mod reasons;
mod registry;
mod site;
mod slots;
mod step;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use bulletins::Described;
pub use crowded::Crowded;
pub use own::{Check, Failures, Health, Own, OwnPool, Work};
pub use patience::{FaultStarts, PATIENCE};
pub use publishing::declines_on_record;
pub use reasons::{Cause, Refusal, Wait, Waiting};
use slipway_driver::{HostId, Name, NodeId};
pub use step::{Booking, NodeStep, Pick, Step, Task};

use crate::config::Config;
use crate::store::{Key, Mirror};
use crate::time::Time;

#[derive(Clone, Copy)]
pub struct World<'a> {
    pub config: &'a Config,
    /// It must be whole.
    pub mirror: &'a Mirror,
    pub own: &'a Own,
    pub now: Time,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub tasks: Vec<Task>,
    /// Ready nodes to ask their backends about.
    pub checks: BTreeSet<NodeId>,
    /// Those of [`Own::hosts_to_review`] whose records are as they should be.
    pub reviewed: Vec<(Name, HostId)>,
    /// Our providers that another launcher runs, each with that launcher's host.
    pub standby: BTreeMap<Name, Name>,
    /// `None` if the pass did not get through the queue. Another will follow when steps in flight end.
    pub waiting: Option<Vec<Waiting>>,
    /// When to plan again if nothing happens.
    pub wake_at: Option<Time>,
}

pub fn plan(world: World) -> Plan {
    let mut pass = pass::Pass::new(world);
    if !world.own.draining && !pass.ensure_site() {
        return pass.plan;
    }
    let registered = pass.register_pools();
    pass.tend_requests();
    if world.own.draining {
        return pass.plan;
    }
    let registered = pass.claim_providers() && registered;
    pass.tend_nodes();
    pass.tend_spares();
    pass.discard_restored_spares();
    pass.remember_host_keys();
    pass.tend_hosts();
    pass.retire_old_spares();
    // Nothing is declined before all of our pools are in the registry, or a start would fail the queue.
    if registered && world.own.guards_are_open && pass.serve_queue() {
        pass.publish_pauses();
        pass.top_up_min_ready();
    }
    pass.check_alternatives();
    pass.keep_sightings();
    if world.own.has_statsd && world.mirror.lock(&Key::stats_election()).is_free() {
        pass.add(Step::Stand);
    }
    pass.publish();
    pass.remove_idle_lock_dirs();
    pass.plan
}

/// What an [`Own::observed`] launcher would do about the queue.
pub fn forecast(world: World) -> Plan {
    let mut pass = pass::Pass::new(world);
    pass.serve_queue();
    pass.plan
}
