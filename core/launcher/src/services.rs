//! What the launcher is given of the outside world. The simulation supplies its own.

use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Error, LabelName, Name, ProviderName};
use slipway_model::records::{Node, RequestState};
use slipway_model::time::{Clock, Time};
use slipway_zookeeper::Connector;

use crate::recorder::Recorder;

#[derive(Clone)]
pub struct Services {
    pub connector: Arc<dyn Connector>,
    pub clock: Clock,
    /// Makes random ids.
    pub unique: Arc<dyn Fn() -> uuid::Uuid + Send + Sync>,
    pub hostname: Name,
    pub metrics: Arc<dyn Metrics>,
    pub recorder: Option<Arc<dyn Recorder>>,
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
    fn settled(&self, _answer: &Answer, _now: Time) {}

    /// The sweep has deleted resources. `kind` is a plural, such as `ports`.
    fn swept(&self, _provider: &ProviderName, _kind: &str, _count: u64) {}
}

/// How one of Zuul's requests has ended.
pub struct Answer {
    pub state: RequestState,
    /// When the request was made.
    pub arrived: Time,
    /// One for each node. A label that no pool offers is `None`, since a request can name anything.
    pub labels: Vec<Option<LabelName>>,
    /// For each node of a fulfilled request, whether it was a spare.
    pub spares: Vec<bool>,
}
