//! What a rule returns.

use slipway_model::Scope;
use slipway_model::time::Time;
use slipway_types::{NodeId, Resources, TenantName};

use crate::reasons::DeleteReason;
use crate::step::{NodeStep, Step, Task};

/// What a rule asks for. The default asks for nothing.
#[derive(Default)]
#[must_use]
pub struct Decision {
    pub steps: Vec<Step>,
    pub tasks: Vec<Task>,
    /// The ready nodes to check.
    pub checks: Vec<NodeId>,
    pub reservation: Reservation,
    /// The times at which the rule may decide otherwise. Those in the past are ignored.
    pub recheck_at: Vec<Time>,
}

/// What is kept from everything that comes later in the pass. It ends with the pass, and the next makes it again.
#[derive(Default)]
#[must_use]
pub struct Reservation {
    pub charges: Vec<(Scope, Resources)>,
    pub nodes: Vec<NodeId>,
    pub locks: usize,
    /// The tenant whose one reservation for a blocked request this is.
    pub tenant: Option<TenantName>,
}

impl Decision {
    pub fn node(id: &NodeId, step: NodeStep) -> Self {
        Step::Node(id.clone(), step).into()
    }

    pub fn delete(id: &NodeId, reason: DeleteReason) -> Self {
        Self::node(id, NodeStep::Delete(reason))
    }

    /// Deletes a spare node. Even if the step has to wait for a later pass, no request gets the node.
    pub fn discard(id: &NodeId, reason: DeleteReason) -> Self {
        let reservation = Reservation { nodes: vec![id.clone()], ..Reservation::default() };
        Self { reservation, ..Self::delete(id, reason) }
    }

    pub fn recheck(times: impl IntoIterator<Item = Time>) -> Self {
        Self { recheck_at: times.into_iter().collect(), ..Self::default() }
    }

    /// This decision if `due` has come, or else a recheck then.
    pub fn not_before(self, due: Time, now: Time) -> Self {
        if due <= now { self } else { Self::recheck([due]) }
    }

    pub fn and(mut self, other: impl Into<Self>) -> Self {
        let other = other.into();
        self.steps.extend(other.steps);
        self.tasks.extend(other.tasks);
        self.checks.extend(other.checks);
        self.recheck_at.extend(other.recheck_at);
        Self { reservation: self.reservation.and(other.reservation), ..self }
    }
}

impl Reservation {
    pub fn and(mut self, other: Self) -> Self {
        self.charges.extend(other.charges);
        self.nodes.extend(other.nodes);
        Self { locks: self.locks + other.locks, tenant: self.tenant.or(other.tenant), ..self }
    }
}

impl From<Vec<Step>> for Decision {
    fn from(steps: Vec<Step>) -> Self {
        Self { steps, ..Self::default() }
    }
}

impl From<Step> for Decision {
    fn from(step: Step) -> Self {
        vec![step].into()
    }
}

impl From<Task> for Decision {
    fn from(task: Task) -> Self {
        Self { tasks: vec![task], ..Self::default() }
    }
}

impl From<Reservation> for Decision {
    fn from(reservation: Reservation) -> Self {
        Self { reservation, ..Self::default() }
    }
}

impl FromIterator<Self> for Decision {
    fn from_iter<I: IntoIterator<Item = Self>>(decisions: I) -> Self {
        decisions.into_iter().fold(Self::default(), Self::and)
    }
}
