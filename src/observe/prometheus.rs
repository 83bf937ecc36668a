//! `/metrics`.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use slipway_launcher::View;
use slipway_model::Scope;
use slipway_model::records::{BreakerCause, PoolKey, RequestState};
use slipway_planner::{PlanningInput, ProviderHealth, WaitReason};

use super::log;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// From a ready node to a long queue, in seconds.
const BUCKETS: [f64; 14] = [0.01, 0.03, 0.1, 0.3, 1., 3., 10., 30., 60., 120., 300., 600., 1800., 3600.];

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;
type Timings = Family<Labels, Histogram, fn() -> Histogram>;

fn labels(pairs: &[(&'static str, &str)]) -> Labels {
    pairs.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}

#[derive(Clone)]
pub struct Totals {
    requests: Timings,
    launches: Timings,
    leaks: Family<Labels, Counter>,
}

impl Default for Totals {
    fn default() -> Self {
        let timings = || Timings::new_with_constructor(|| Histogram::new(BUCKETS));
        Self { requests: timings(), launches: timings(), leaks: Family::default() }
    }
}

impl Totals {
    pub(super) fn settled(&self, state: RequestState, waited: Duration) {
        self.requests.get_or_create(&labels(&[("result", &state.to_string())])).observe(waited.as_secs_f64());
    }

    pub(super) fn launched(&self, PoolKey { provider, pool }: &PoolKey, result: &str, spent: Duration) {
        let labels = labels(&[("provider", provider), ("pool", pool), ("result", result)]);
        self.launches.get_or_create(&labels).observe(spent.as_secs_f64());
    }

    pub(super) fn swept(&self, provider: &str, kind: &str, count: u64) {
        self.leaks.get_or_create(&labels(&[("provider", provider), ("kind", kind)])).inc_by(count);
    }

    /// The whole page.
    pub(super) fn with(&self, mut page: Registry) -> String {
        page.register("request_seconds", "From a request's arrival to its answer", self.requests.clone());
        page.register(
            "launch_seconds",
            "From a node's first attempt to the end of each",
            self.launches.clone(),
        );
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

struct Page(Registry);

impl Page {
    fn gauges(&mut self, name: &str, help: &str) -> impl Fn(&[(&'static str, &str)], f64) + use<> {
        let family = Gauges::default();
        self.0.register(name, help, family.clone());
        move |pairs, value| _ = family.get_or_create(&labels(pairs)).inc_by(value)
    }

    fn providers(&mut self, view: &View) {
        let up = self.gauges("provider_up", "Whether the provider's backend answers");
        for (provider, health) in &view.state.providers {
            up(&[("provider", provider)], matches!(health, ProviderHealth::Up(_)).into());
        }
        let open = self.gauges("breakers_open", "The pool's circuit breakers that are open");
        for (key, pool) in &view.state.pools {
            for cause in [BreakerCause::NoRoom, BreakerCause::Outage, BreakerCause::Unschedulable] {
                let count = pool.breakers.iter().filter(|it| it.is_open && it.cause == cause).count();
                open(
                    &[("provider", &key.provider), ("pool", &key.pool), ("cause", &cause.to_string())],
                    count as f64,
                );
            }
        }
        let unclaimed =
            self.gauges("unclaimed_resources", "Resources with the provider's name that are not this site's");
        for (provider, resources) in &view.state.unclaimed {
            unclaimed(&[("provider", provider)], resources.len() as f64);
        }
        let stuck = self.gauges("stuck_resources", "Resources whose deletion the backend does not finish");
        for (provider, resources) in &view.state.stuck {
            stuck(&[("provider", provider)], resources.len() as f64);
        }
        let calls = Family::<Labels, Counter>::default();
        for (provider, counts) in &view.calls {
            for (result, count) in
                [("ok", counts.answered), ("error", counts.failed), ("timeout", counts.timed_out)]
            {
                calls.get_or_create(&labels(&[("provider", provider), ("result", result)])).inc_by(count);
            }
        }
        self.0.register("backend_calls", "Calls to the provider's backend", calls);
    }

    fn queue(&mut self, view: &View, PlanningInput { mirror, .. }: PlanningInput) {
        let queued: usize = mirror.index().queue.values().map(|class| class.positions.len()).sum();
        self.gauges("queue_depth", "Requests that no pool has accepted yet")(&[], queued as f64);
        let waiting = self.gauges("requests_waiting", "Queued requests by their main reason");
        for wait in view.waiting {
            let reason = wait.main().map_or(WaitReason::NO_POOL, |(_, wait)| wait.kind());
            waiting(&[("reason", reason)], (1 + wait.followers) as f64);
        }
    }

    fn nodes(&mut self, PlanningInput { mirror, .. }: PlanningInput) {
        let mut counts = BTreeMap::new();
        for node in mirror.nodes().values().filter_map(|entry| entry.record()) {
            *counts.entry((&node.provider, &node.pool, node.state)).or_default() += 1.0;
        }
        let nodes = self.gauges("nodes", "Node records, of all launchers");
        for ((provider, pool, state), count) in counts {
            nodes(&[("provider", provider), ("pool", pool), ("state", &state.to_string())], count);
        }
    }

    fn quota<'a>(
        &mut self,
        input: PlanningInput,
        kind: &str,
        scopes: impl Iterator<Item = (Scope, Vec<(&'static str, &'a str)>)>,
    ) {
        let used = self.gauges(&format!("{kind}_used"), &format!("What the {kind}'s nodes use"));
        let limit = self.gauges(&format!("{kind}_limit"), &format!("The {kind}'s limits"));
        for (scope, names) in scopes {
            let (limits, mut now) = (input.limits(&scope).cloned().unwrap_or_default(), input.used(&scope));
            now.add_times(&limits, 0);
            for (gauge, amounts) in [(&used, &now), (&limit, &limits)] {
                for (resource, amount) in amounts.iter() {
                    gauge(&[&names[..], &[("resource", &**resource)]].concat(), amount.as_f64());
                }
            }
        }
    }
}

pub(super) fn gauges(view: &View) -> Registry {
    let mut page = Page(Registry::with_prefix("slipway"));
    page.gauges("zookeeper_up", "Whether the mirror is whole")(&[], view.mirror.is_ok().into());
    page.providers(view);
    if let Ok(input) = view.input() {
        page.queue(view, input);
        page.nodes(input);
        let pools = input.state.pools.keys();
        let names = pools.clone().map(|key| vec![("provider", &*key.provider), ("pool", &*key.pool)]);
        page.quota(input, "pool", pools.cloned().map(Scope::Pool).zip(names));
        let tenants = input.tenants().into_iter();
        page.quota(input, "tenant", tenants.map(|it| (Scope::Tenant(it.clone()), vec![("tenant", &**it)])));
    }
    page.0
}
