//! Open circuit breakers, for people.

use serde::Serialize;
use slipway_model::records::{BreakerCause, PoolKey};
use slipway_model::time::Time;
use slipway_types::{LabelName, Name, ZoneName};

use crate::LauncherState;

/// An open circuit breaker.
#[derive(Clone, Debug, Serialize)]
pub struct BreakerLine {
    /// The breaker's pool.
    #[serde(flatten)]
    pub pool: PoolKey,
    /// The host of the launcher that has it.
    pub launcher: Name,
    /// What has opened it.
    pub cause: BreakerCause,
    /// The labels whose launches it holds up.
    pub labels: Vec<LabelName>,
    /// The zone, if others are not affected.
    pub zone: Option<ZoneName>,
    /// When the fault began.
    pub since: Time,
    /// The backend's words, if details are allowed.
    pub reason: Option<String>,
}

impl BreakerLine {
    /// One launcher's open breakers.
    pub fn all(state: &LauncherState, details: bool) -> impl Iterator<Item = Self> {
        state.pools.iter().flat_map(move |(key, pool)| {
            pool.breakers.iter().filter(|it| it.is_open).map(move |it| Self {
                pool: key.clone(),
                launcher: state.hostname.clone(),
                cause: it.cause,
                labels: it.labels.clone(),
                zone: it.zone.clone(),
                since: it.since.unwrap_or_default(),
                reason: details.then(|| it.reason.clone()),
            })
        })
    }
}
