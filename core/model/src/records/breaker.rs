//! A circuit breaker, as far as decisions depend on it.

use serde::{Deserialize, Serialize};
use slipway_types::{LabelName, ZoneName};

use crate::time::Time;

/// What opens a circuit breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BreakerCause {
    /// The backend has answered "no room".
    #[default]
    NoRoom,
    /// Launches have failed by the backend's fault.
    Outage,
    /// A pod has found no machine. Such a breaker holds a request up only if another pool can take it.
    Unschedulable,
}

impl std::fmt::Display for BreakerCause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// One of a pool's circuit breakers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BreakerState {
    /// What has gone wrong.
    pub cause: BreakerCause,
    /// All labels of the request that found no room, or else the one label whose launches fail.
    pub labels: Vec<LabelName>,
    /// The zone, if others are not affected.
    pub zone: Option<ZoneName>,
    /// The last error, in the backend's words.
    pub reason: String,
    /// How many requests may launch before `until`.
    pub allowance: u32,
    /// When one more request may try.
    pub until: Time,
    /// How many launches in a row have failed.
    #[serde(rename = "refusals")]
    pub failures: u32,
    /// The time until which requests with other labels wait too.
    #[serde(rename = "right_of_way_until")]
    pub turn_ends: Time,
    /// When the fault began. `None` once a launch has worked.
    pub since: Option<Time>,
    /// Enough launches have failed in a row, and none has worked since.
    pub is_open: bool,
    /// The last launch that was allowed has yet to end.
    pub is_on_trial: bool,
    /// The last launch that failed began after the provider's `outage-timeout` had passed.
    pub is_overdue: bool,
    /// The backend has found no machine with room for the label.
    pub lacks_machines: bool,
}

impl BreakerState {
    /// Whether the fault is one of a request with these labels.
    pub fn is_about(&self, labels: &[LabelName]) -> bool {
        match self.cause {
            BreakerCause::NoRoom => self.labels == labels,
            _ => self.labels.iter().all(|label| labels.contains(label)),
        }
    }

    /// Whether the breaker has a say in such a request's launch.
    pub fn affects(&self, labels: &[LabelName], zone: Option<&ZoneName>, now: Time) -> bool {
        (self.is_about(labels) || now < self.turn_ends) && (self.zone.is_none() || self.zone.as_ref() == zone)
    }

    /// How many requests may launch. Once the pause is over, one may try.
    pub fn allowance_at(&self, now: Time) -> u32 {
        self.allowance.max((self.until <= now).into())
    }

    /// Whether such a request is not to be tried yet, and holds up no other labels meanwhile.
    pub fn is_hopeless_for_now(&self, labels: &[LabelName], now: Time) -> bool {
        let is_binding = self.cause != BreakerCause::Unschedulable && self.zone.is_none();
        is_binding && self.is_about(labels) && (self.turn_ends..self.until).contains(&now)
    }
}
