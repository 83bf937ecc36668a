//! What happens, counted for Prometheus and sent to statsd. What *is* gets read from the mirror when it is wanted.

use std::time::Duration;

use slipway_driver::{Error, ErrorKind};

use super::prometheus::Totals;
use super::statsd::Statsd;
use crate::store::records::{Node, RequestState};

/// Clones count together.
#[derive(Clone, Default)]
pub struct Meter {
    pub totals: Totals,
    pub statsd: Option<Statsd>,
}

impl Meter {
    /// One attempt has ended. `spent` is the time of all so far.
    pub fn launched(&self, node: &Node, error: Option<&Error>, spent: Duration) {
        let result = match error {
            None => "ready".to_owned(),
            Some(error) if error.kind == ErrorKind::NoRoom => "error.quota".to_owned(),
            Some(error) => format!("error.{}", error.category.unwrap_or("unknown")),
        };
        self.totals.launched(&node.pool_key(), &result, spent);
        self.statsd.iter().for_each(|statsd| statsd.launched(node, &result, spent));
    }

    /// One of Zuul's requests is fulfilled or has failed.
    pub fn settled(&self, state: RequestState, waited: Duration) {
        self.totals.settled(state, waited);
    }

    /// `kind` is a plural, such as `ports`.
    pub fn swept(&self, provider: &str, kind: &str, count: u64) {
        self.totals.swept(provider, kind, count);
        self.statsd.iter().for_each(|statsd| statsd.swept(provider, kind, count));
    }
}
