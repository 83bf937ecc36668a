//! The counters and histograms, which are each launcher's own.

use std::collections::BTreeSet;
use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use slipway_launcher::Answer;
use slipway_model::config::Config;
use slipway_model::records::{Node, RequestState};

use super::{Labels, UNKNOWN_LABEL, labels};
use crate::observe::log;

/// From a ready node to a long queue, in seconds.
const BUCKETS: [f64; 14] = [0.01, 0.03, 0.1, 0.3, 1., 3., 10., 30., 60., 120., 300., 600., 1800., 3600.];

type Timings = Family<Labels, Histogram, fn() -> Histogram>;

#[derive(Clone)]
pub struct Totals {
    requests: Timings,
    requests_by_label: Timings,
    launches: Timings,
    launches_by_label: Timings,
    served: Family<Labels, Counter>,
    failed: Family<Labels, Counter>,
    leaks: Family<Labels, Counter>,
}

impl Default for Totals {
    fn default() -> Self {
        let timings = || Timings::new_with_constructor(|| Histogram::new(BUCKETS));
        let [requests, requests_by_label, launches, launches_by_label] = [(); 4].map(|()| timings());
        Self {
            requests,
            requests_by_label,
            launches,
            launches_by_label,
            served: Family::default(),
            failed: Family::default(),
            leaks: Family::default(),
        }
    }
}

impl Totals {
    pub fn settled(&self, answer: &Answer, waited: Duration) {
        let (result, seconds) = (answer.state.to_string(), waited.as_secs_f64());
        self.requests.get_or_create(&labels(&[("result", &result)])).observe(seconds);
        let names = answer.labels.iter().map(|label| label.as_deref().unwrap_or(UNKNOWN_LABEL));
        for label in BTreeSet::from_iter(names.clone()) {
            self.failed
                .get_or_create(&labels(&[("label", label)]))
                .inc_by((answer.state == RequestState::Failed).into());
            self.requests_by_label
                .get_or_create(&labels(&[("label", label), ("result", &result)]))
                .observe(seconds);
        }
        for (label, is_spare) in names.zip(&answer.spares) {
            // Both series appear together, so that their ratio has a value.
            for (source, count) in [("spare", *is_spare), ("launch", !is_spare)] {
                self.served
                    .get_or_create(&labels(&[("label", label), ("source", source)]))
                    .inc_by(count.into());
            }
        }
    }

    pub fn launched(&self, node: &Node, result: &str, spent: Duration) {
        let of_pool = labels(&[("provider", &node.provider), ("pool", &node.pool), ("result", result)]);
        self.launches.get_or_create(&of_pool).observe(spent.as_secs_f64());
        let of_label =
            labels(&[("label", &node.label()), ("result", if result == "ready" { result } else { "error" })]);
        self.launches_by_label.get_or_create(&of_label).observe(spent.as_secs_f64());
    }

    pub fn swept(&self, provider: &str, kind: &str, count: u64) {
        self.leaks.get_or_create(&labels(&[("provider", provider), ("kind", kind)])).inc_by(count);
    }

    /// The whole page.
    pub fn with(&self, mut page: Registry, config: &Config) -> String {
        // `increase` misses what a series counts before its first scrape.
        let offered = config.pools().flat_map(|(_, pool)| pool.labels.keys()).map(|label| label.as_str());
        for label in offered.chain([UNKNOWN_LABEL]) {
            drop(self.failed.get_or_create(&labels(&[("label", label)])));
        }
        const WAIT: &str = "From a request's arrival to its answer";
        const LAUNCH: &str = "From a node's first attempt to the end of each";
        page.register("request_seconds", WAIT, self.requests.clone());
        page.register("label_request_seconds", WAIT, self.requests_by_label.clone());
        page.register("launch_seconds", LAUNCH, self.launches.clone());
        page.register("label_launch_seconds", LAUNCH, self.launches_by_label.clone());
        page.register("label_served", "Nodes handed over, by whether they were spares", self.served.clone());
        page.register("label_failures", "Requests that this launcher has failed", self.failed.clone());
        page.register("leaks_swept", "Resources deleted for lack of a record", self.leaks.clone());
        page.register(
            "log_lines_dropped",
            "Lines that the log had no room for",
            ConstCounter::new(log::dropped()),
        );
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &page);
        text
    }
}
