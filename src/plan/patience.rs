//! Since when a provider has lacked what a request needs. Requests wait for a fixed time from then, however long
//! they had queued before.

use std::collections::BTreeMap;
use std::time::Duration;

use slipway_driver::{Name, Resources, Survey};

use crate::time::Time;

/// How long requests wait for a backend, or for something that it lacks, before the pool declines them.
pub const PATIENCE: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FaultStarts {
    /// By pool and label, for those that cannot be launched.
    pub labels: BTreeMap<(Name, Name), Time>,
    /// The backend's limits of the last [`PATIENCE`], each with the time at which it ended.
    pub earlier_limits: Vec<(Time, Resources)>,
    limits: Resources,
}

impl FaultStarts {
    pub fn note(&mut self, survey: &Survey, now: Time) {
        let unusable = survey.labels.iter().filter(|(_, state)| state.is_err());
        self.labels =
            unusable.map(|(key, _)| (key.clone(), self.labels.get(key).copied().unwrap_or(now))).collect();
        self.earlier_limits.retain(|(ended, _)| now < *ended + PATIENCE);
        if self.limits != survey.limits {
            let ended = std::mem::replace(&mut self.limits, survey.limits.clone());
            self.earlier_limits.retain(|(_, limits)| *limits != ended);
            self.earlier_limits.push((now, ended));
        }
    }

    /// When the backend's limits last had room for `cost`. `None` if that is longer ago than [`PATIENCE`].
    pub fn last_fitted(&self, cost: &Resources) -> Option<Time> {
        let fits = |limits: &Resources| limits.shortfall(&Resources::default(), cost).is_none();
        self.earlier_limits.iter().filter(|(_, limits)| fits(limits)).map(|(ended, _)| *ended).max()
    }
}
