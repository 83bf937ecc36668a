//! Keeps the status that the launcher publishes up to date, without a write for every event.

use std::time::Duration;

use slipway_model::config::Config;
use slipway_model::time::Time;
use slipway_model::{MAX_RECORD_BYTES, Mirror};
use slipway_planner::{LauncherState, PlanningInput, statuses};

use crate::transaction::json;

const MIN_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct StatusPublisher {
    is_current: bool,
    written: Time,
    has_warned: bool,
}

impl StatusPublisher {
    pub fn invalidate(&mut self) {
        self.is_current = false;
    }

    pub fn refresh(&mut self, config: &Config, mirror: &Mirror, state: &mut LauncherState, now: Time) {
        if !self.is_current && self.written + MIN_INTERVAL <= now {
            let statuses = statuses(PlanningInput { config, mirror, state, now });
            state.statuses = statuses.iter().map(|(znode, status)| (znode.clone(), json(status))).collect();
            let oversized = state.statuses.extract_if(.., |_, bytes| bytes.len() > MAX_RECORD_BYTES).count();
            if oversized > 0 && !std::mem::replace(&mut self.has_warned, true) {
                tracing::warn!(
                    "A provider has too many labels, or the file too many tenants, for explain to cover"
                );
            }
            (self.is_current, self.written) = (true, now);
        }
    }

    /// When to refresh next.
    pub fn due(&self) -> Option<Time> {
        (!self.is_current).then_some(self.written + MIN_INTERVAL)
    }
}
