//! The target of each label that has `max-ready`, and why it is what it is.

use serde::Serialize;
use slipway_model::Entry;
use slipway_model::records::{SpareTarget, TargetBound};
use slipway_types::LabelName;

use crate::PlanningInput;
use crate::snapshot::Snapshot;
use crate::target::{self, ABANDONED_AFTER, RECENT};

const HOUR: f64 = 3600.0;

/// One label's spare nodes.
#[derive(Clone, Debug, Serialize)]
pub struct SpareUse {
    /// The label.
    pub label: LabelName,
    /// The number of spare nodes that launchers aim at.
    pub target: u32,
    /// The spare nodes that are ready.
    pub ready: usize,
    /// The spare nodes that have been asked for.
    pub booting: usize,
    /// What has decided the target.
    pub bound: TargetBound,
    /// The bound in words, with the demand and the credit.
    pub reason: String,
    /// The nodes that requests ask for in an hour, at the rate of the last minutes.
    pub nodes_per_hour: f64,
    /// The idle hours that `idle-budget` has earned, and that are not spent yet.
    pub credit_hours: f64,
}

impl SpareUse {
    /// The labels whose target a launcher is renewing, or that have `max-ready` in the input's file.
    pub(super) fn all(input @ PlanningInput { config, mirror, now, .. }: PlanningInput) -> Vec<Self> {
        let snapshot = &Snapshot::new(input);
        let is_followed = |it: &&SpareTarget| {
            now < it.updated + ABANDONED_AFTER
                || config.labels.get(&it.label).is_some_and(|it| it.max_ready.is_some())
        };
        let line = |SpareTarget { label, target, bound, recent_rate, credit, .. }: &SpareTarget| {
            let (nodes_per_hour, credit_hours) = (recent_rate * HOUR, credit / HOUR);
            let (hours, side) = (credit_hours.abs(), if *credit < 0.0 { "overspent" } else { "in credit" });
            let why = match bound {
                TargetBound::MinReady => "demand and idle-budget justify no more",
                TargetBound::IdleBudget => "idle-budget pays for this many at this demand",
                TargetBound::Peak => "no recent burst has needed more",
                TargetBound::MaxReady => "max-ready allows no more",
            };
            Self {
                label: label.clone(),
                target: *target,
                ready: target::ready(snapshot, label),
                booting: target::asked_for(snapshot, label),
                bound: *bound,
                reason: format!(
                    "{why}; jobs took {nodes_per_hour:.0} nodes an hour in the last {} minutes, and {hours:.2} idle hours are {side}",
                    RECENT / 60.0
                ),
                nodes_per_hour,
                credit_hours,
            }
        };
        mirror.targets().values().filter_map(Entry::record).filter(is_followed).map(line).collect()
    }
}
