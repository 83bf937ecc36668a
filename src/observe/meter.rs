//! What happens, counted for Prometheus and sent to statsd. What *is* gets read from the mirror when it is wanted.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Serialize;
use slipway_driver::{Error, ErrorKind, ProviderName, lock};
use slipway_launcher::{Answer, Metrics};
use slipway_model::records::{Node, RequestState};
use slipway_model::time::Time;

use super::prometheus::Totals;
use super::statsd::Statsd;

const MAX_WAITS: usize = 500;

/// Clones count together.
#[derive(Clone, Default)]
pub struct Meter {
    pub totals: Totals,
    pub statsd: Option<Statsd>,
    pub waits: Waits,
}

/// How long the latest requests took, the oldest first.
#[derive(Clone, Default)]
pub struct Waits(Arc<Mutex<VecDeque<Settled>>>);

#[derive(Clone, Copy, Serialize)]
pub struct Settled {
    time: Time,
    seconds: f32,
    failed: bool,
}

impl Waits {
    fn add(&self, settled: Settled) {
        let mut waits = lock(&self.0);
        if waits.len() == MAX_WAITS {
            waits.pop_front();
        }
        waits.push_back(settled);
    }

    pub fn list(&self) -> Vec<Settled> {
        lock(&self.0).iter().copied().collect()
    }
}

impl Metrics for Meter {
    fn has_statsd(&self) -> bool {
        self.statsd.is_some()
    }

    fn launched(&self, node: &Node, error: Option<&Error>, spent: Duration) {
        let result = match error {
            None => "ready".to_owned(),
            Some(error) if error.kind == ErrorKind::NoRoom => "error.quota".to_owned(),
            Some(error) => format!("error.{}", error.category.unwrap_or("unknown")),
        };
        self.totals.launched(node, &result, spent);
        self.statsd.iter().for_each(|statsd| statsd.launched(node, &result, spent));
    }

    fn settled(&self, answer: &Answer, now: Time) {
        let waited = now.since(answer.arrived);
        self.totals.settled(answer, waited);
        self.waits.add(Settled {
            time: now,
            seconds: waited.as_secs_f32(),
            failed: answer.state == RequestState::Failed,
        });
    }

    fn swept(&self, provider: &ProviderName, kind: &str, count: u64) {
        self.totals.swept(provider, kind, count);
        self.statsd.iter().for_each(|statsd| statsd.swept(provider, kind, count));
    }
}
