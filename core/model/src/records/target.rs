//! How many spare nodes a label with `max-ready` should have. All launchers read and renew the one record.

use serde::{Deserialize, Serialize};
use slipway_types::{LabelName, Name};

use super::Record;
use crate::Document;
use crate::time::Time;

/// A label's target, with the figures from which the next one follows. Lengths of time are in seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SpareTarget {
    /// The label.
    pub label: LabelName,
    /// The number of spare nodes to keep, ready or booting.
    pub target: u32,
    /// What has decided that number.
    pub bound: TargetBound,
    /// The nodes asked for in a second, averaged over the last minutes.
    pub recent_rate: f64,
    /// The same, averaged over the last hours.
    pub usual_rate: f64,
    /// The nodes asked for within about the last boot time.
    pub burst: f64,
    /// The highest `burst` of the last hours.
    pub peak: f64,
    /// The idle node time that `idle-budget` has earned, and that is not spent yet.
    pub credit: f64,
    /// How long a launch takes. `None` until one has been timed.
    pub boot: Option<f64>,
    /// The session that wrote the record.
    pub by: Name,
    /// When that was.
    pub updated: Time,
}

/// What keeps a target from being lower, or higher.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TargetBound {
    /// Demand and the budget justify no more than `min-ready`.
    #[default]
    MinReady,
    /// The budget pays for no more at the present demand.
    IdleBudget,
    /// No burst has needed more.
    Peak,
    /// The ceiling.
    MaxReady,
}

impl Record for SpareTarget {
    fn parse(_name: &str, document: Document) -> Result<Self, String> {
        document.view()
    }
}
