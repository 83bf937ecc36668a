//! What is replayed.

use std::collections::BTreeMap;
use std::time::Duration;

use slipway_driver::{LabelName, Resources, TenantName};
use slipway_model::time::Time;

/// The jobs, and what is known of their labels beyond the file.
#[derive(Default)]
pub struct Demand {
    /// The earliest comes first.
    pub jobs: Vec<Job>,
    /// Each label's boot times, which its launches take in turn. A label that has none boots at once.
    pub boots: BTreeMap<LabelName, Vec<Duration>>,
    /// The cores and RAM of a node, for labels whose size only their backend knows.
    pub sizes: BTreeMap<LabelName, Resources>,
}

/// One request, and the use of its nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub arrival: Time,
    /// The number in front of the request's id. Lower comes first.
    pub priority: u16,
    pub tenant: Option<TenantName>,
    pub nodes: Vec<NodeUse>,
}

/// One of a job's nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeUse {
    pub label: LabelName,
    /// How long the job keeps it.
    pub runs: Duration,
    /// How long it takes up room after that, on hold or while it is deleted.
    pub lingers: Duration,
}

impl Demand {
    pub(super) fn mean_boot(&self, label: &LabelName) -> Option<Duration> {
        let boots = self.boots.get(label)?;
        boots.iter().sum::<Duration>().checked_div(boots.len().try_into().ok()?)
    }
}

impl Job {
    /// Zuul's priority for a pipeline of normal precedence.
    pub const NORMAL_PRIORITY: u16 = 200;

    /// Each of its labels once.
    pub fn labels(&self) -> impl Iterator<Item = &LabelName> {
        let is_first =
            |(index, node): &(usize, &NodeUse)| self.nodes[..*index].iter().all(|it| it.label != node.label);
        self.nodes.iter().enumerate().filter(is_first).map(|(_, node)| &node.label)
    }
}
