//! Since when a provider's probes have found something lacking. Requests wait for `outage-timeout` from then, however
//! long they had queued before.
//!
//! A fault is overdue only once a probe that began after that time has found it. So one that ends in time fails nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use slipway_model::time::Time;
use slipway_types::{LabelName, PoolName, ProviderStatus, Resources};

/// The default of a provider's `outage-timeout`.
pub const OUTAGE_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// When each of one provider's present faults began.
#[derive(Clone, Debug, PartialEq)]
pub struct FaultStarts {
    /// The labels that cannot be launched.
    pub labels: BTreeMap<(PoolName, LabelName), Time>,
    /// The backend's limits within the last `timeout`, each with the time at which it ended.
    pub earlier_limits: Vec<(Time, Resources)>,
    limits: Resources,
    /// The provider's `outage-timeout`.
    pub(super) timeout: Duration,
    /// When the last probe began.
    pub(super) probed_at: Time,
    /// The probes in a row that have failed.
    pub(super) failed_probes: u32,
    /// When a probe, a launch or a deletion last failed by the backend's fault.
    pub(super) last_outage: Option<Time>,
}

impl Default for FaultStarts {
    fn default() -> Self {
        Self::new(OUTAGE_TIMEOUT)
    }
}

impl FaultStarts {
    /// No faults yet, for a provider with this `outage-timeout`.
    pub fn new(timeout: Duration) -> Self {
        let (labels, earlier_limits, limits, probed_at) = Default::default();
        Self { labels, earlier_limits, limits, timeout, probed_at, failed_probes: 0, last_outage: None }
    }

    /// Enters what a probe has found.
    pub(super) fn note(&mut self, status: &ProviderStatus, now: Time) {
        let unusable = status.labels.iter().filter(|(_, state)| state.is_err());
        self.labels =
            unusable.map(|(key, _)| (key.clone(), self.labels.get(key).copied().unwrap_or(now))).collect();
        self.earlier_limits.retain(|(ended, _)| self.probed_at < *ended + self.timeout);
        if self.limits != status.limits {
            let ended = std::mem::replace(&mut self.limits, status.limits.clone());
            self.earlier_limits.retain(|(_, limits)| *limits != ended);
            self.earlier_limits.push((now, ended));
        }
    }

    /// Whether the backend's limits have had room for `cost` within the last `outage-timeout`.
    pub fn has_fitted_lately(&self, cost: &Resources) -> bool {
        self.earlier_limits.iter().any(|(_, limits)| limits.shortfall(&Resources::default(), cost).is_none())
    }

    /// Whether the label's fault has outlasted `outage-timeout`.
    pub fn is_label_overdue(&self, label: &(PoolName, LabelName)) -> bool {
        self.labels.get(label).is_some_and(|since| self.is_overdue(*since))
    }

    pub(super) fn is_overdue(&self, since: Time) -> bool {
        since + self.timeout <= self.probed_at
    }

    /// The `usual` pause before the next probe, or less if a fault with one of these `starts` falls due sooner.
    pub(super) fn next_probe_in(
        &self,
        usual: Duration,
        starts: impl Iterator<Item = Time>,
        now: Time,
    ) -> Duration {
        let pending = starts.filter(|since| !self.is_overdue(*since));
        pending.map(|since| (since + self.timeout).since(now)).fold(usual, Duration::min)
    }
}
