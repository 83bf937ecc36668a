//! Since when a provider has lacked what a request needs. Requests wait for a fixed time from then, however long
//! they had queued before.

use std::collections::BTreeMap;
use std::time::Duration;

use slipway_model::time::Time;
use slipway_types::{LabelName, PoolName, ProviderStatus, Resources};

use super::work::RetryState;

/// How long requests wait for a backend, or for something that it lacks, before the pool declines them.
pub const OUTAGE_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// When each of one provider's present faults began.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FaultStarts {
    /// The labels that cannot be launched.
    pub labels: BTreeMap<(PoolName, LabelName), Time>,
    /// The backend's limits of the last [`OUTAGE_TIMEOUT`], each with the time at which it ended.
    pub earlier_limits: Vec<(Time, Resources)>,
    limits: Resources,
    /// The start of the outage, and the probes since. It is kept until a launch works or a second probe does, so that a
    /// backend which answers probes and drops launches is one long outage and not many short ones.
    pub(super) outage: Option<(Time, RetryState)>,
    /// The first and the last outage in a row that a label's launches have reported and no probe has confirmed. Once
    /// these are [`OUTAGE_TIMEOUT`] apart, the fault counts as the label's and spends attempts.
    pub(super) relapses: BTreeMap<LabelName, (Time, Time)>,
}

impl FaultStarts {
    /// Enters what a probe has found.
    pub fn note(&mut self, status: &ProviderStatus, now: Time) {
        let unusable = status.labels.iter().filter(|(_, state)| state.is_err());
        self.labels =
            unusable.map(|(key, _)| (key.clone(), self.labels.get(key).copied().unwrap_or(now))).collect();
        self.earlier_limits.retain(|(ended, _)| now < *ended + OUTAGE_TIMEOUT);
        if self.limits != status.limits {
            let ended = std::mem::replace(&mut self.limits, status.limits.clone());
            self.earlier_limits.retain(|(_, limits)| *limits != ended);
            self.earlier_limits.push((now, ended));
        }
    }

    /// When the backend's limits last had room for `cost`. `None` if that is longer ago than [`OUTAGE_TIMEOUT`].
    pub fn last_fitted(&self, cost: &Resources) -> Option<Time> {
        let fits = |limits: &Resources| limits.shortfall(&Resources::default(), cost).is_none();
        self.earlier_limits.iter().filter(|(_, limits)| fits(limits)).map(|(ended, _)| *ended).max()
    }

    /// The start of each fault of a label or of the quota.
    pub fn all(&self) -> impl Iterator<Item = Time> {
        self.labels.values().copied().chain(self.earlier_limits.iter().map(|(ended, _)| *ended))
    }
}
