//! What the launcher is given of the outside world. The simulation supplies its own.

use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Error, Name, ProviderName};
use slipway_model::records::{Node, RequestState};
use slipway_model::time::{Clock, Time};
use slipway_zookeeper::Connector;

#[derive(Clone)]
pub struct Services {
    pub connector: Arc<dyn Connector>,
    pub clock: Clock,
    /// Makes random ids.
    pub unique: Arc<dyn Fn() -> uuid::Uuid + Send + Sync>,
    pub hostname: Name,
    pub metrics: Arc<dyn Metrics>,
}

/// Counts what happens. What *is* gets read through [`crate::Inspector`] when it is wanted.
pub trait Metrics: Send + Sync {
    /// Whether the launcher should stand for sending the ensemble's gauges to statsd.
    fn has_statsd(&self) -> bool {
        false
    }

    /// One launch attempt has ended. `spent` is the time of all so far.
    fn launched(&self, _node: &Node, _error: Option<&Error>, _spent: Duration) {}

    /// One of Zuul's requests is fulfilled or has failed.
    fn settled(&self, _state: RequestState, _created: Time, _now: Time) {}

    /// The sweep has deleted resources. `kind` is a plural, such as `ports`.
    fn swept(&self, _provider: &ProviderName, _kind: &str, _count: u64) {}
}
