//! The gauges, which are read from the launcher's state at each scrape.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use slipway_driver::LabelName;
use slipway_launcher::View;
use slipway_model::Scope;
use slipway_model::config::Config;
use slipway_model::records::{BreakerCause, DrainTarget};
use slipway_planner::{PlanningInput, ProviderHealth, WaitReason, spare_target};
use slipway_zookeeper::Credentials;

use super::{Labels, UNKNOWN_LABEL, labels};
use crate::history::Condition;

type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

/// What is known outside the launcher's core task.
pub struct Program {
    is_reload_refused: bool,
    history: Option<Condition>,
    /// When each file of `zookeeper-tls` expires, in seconds since 1970.
    expiries: Vec<(&'static str, i64)>,
}

impl Program {
    pub async fn read(config: &Config, is_reload_refused: bool, history: Condition) -> Self {
        let tls = config.zookeeper.tls.clone();
        let read = move || {
            let credentials = Credentials::load(&tls?).ok()?;
            Some(credentials.expiries().filter_map(|(key, end)| Some((key, end?.as_second()))).collect())
        };
        let expiries = tokio::task::spawn_blocking(read).await.ok().flatten().unwrap_or_default();
        Self { is_reload_refused, history: config.history.enabled.then_some(history), expiries }
    }
}

struct Page(Registry);

impl Page {
    fn gauges(&mut self, name: &str, help: &str) -> impl Fn(&[(&'static str, &str)], f64) + use<> {
        let family = Gauges::default();
        self.0.register(name, help, family.clone());
        move |pairs, value| _ = family.get_or_create(&labels(pairs)).inc_by(value)
    }

    fn program(&mut self, Program { is_reload_refused, history, expiries }: &Program) {
        self.gauges("build_info", "The release")(&[("version", env!("CARGO_PKG_VERSION"))], 1.0);
        self.gauges("reload_refused", "Whether the configuration on disk is not in force")(
            &[],
            (*is_reload_refused).into(),
        );
        let expiry =
            self.gauges("certificate_expiry_timestamp_seconds", "When a file of zookeeper-tls expires");
        expiries
            .iter()
            .for_each(|(key, end)| expiry(&[("file", &format!("zookeeper-tls.{key}"))], *end as f64));
        if let Some(Condition { trouble, unwritten }) = history {
            self.gauges("history_up", "Whether the history's file takes writes")(
                &[],
                trouble.is_none().into(),
            );
            self.gauges("history_unwritten_rows", "Rows that wait in memory")(&[], *unwritten as f64);
        }
    }

    fn providers(&mut self, view: &View) {
        let up = self.gauges("provider_up", "Whether the provider's backend answers");
        for (provider, health) in &view.state.providers {
            up(&[("provider", provider)], matches!(health, ProviderHealth::Up(_)).into());
        }
        let host_up = self.gauges("static_host_up", "Whether the static host passed its last check");
        for (provider, health) in &view.state.providers {
            for (host, check) in health.status().into_iter().flat_map(|status| &status.hosts) {
                let port = host.port.to_string();
                let names = [
                    ("provider", &**provider),
                    ("host", &host.name),
                    ("port", &port),
                    ("username", &host.username),
                ];
                host_up(&names, check.is_ok().into());
            }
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

    fn targets(&mut self, input: PlanningInput) {
        let target =
            self.gauges("label_spare_target", "The spare nodes that a label with max-ready should have");
        for (label, _) in input.config.labels.iter().filter(|(_, policy)| policy.max_ready.is_some()) {
            target(&[("label", label)], spare_target(&input, label).into());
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

    fn by_label(&mut self, PlanningInput { mirror, now, .. }: PlanningInput) {
        let pools = mirror.pools().values().filter_map(|entry| entry.record());
        // A label whose launcher is down is the one to alert on.
        let lately =
            mirror.heartbeats().values().filter_map(|entry| entry.record()).flat_map(|it| &it.labels);
        let known = BTreeSet::from_iter(
            pools.flat_map(|pool| &pool.supported_labels).chain(lately).map(LabelName::as_str),
        );
        let name = |label: &LabelName| known.get(label.as_str()).copied().unwrap_or(UNKNOWN_LABEL);
        let mut counts = BTreeMap::new();
        for node in mirror.nodes().values().filter_map(|entry| entry.record()) {
            for label in BTreeSet::from_iter(node.labels.iter().map(name)) {
                *counts.entry((label, node.state)).or_default() += 1.0;
            }
        }
        let nodes = self.gauges("label_nodes", "Node records, of all launchers");
        counts.into_iter().for_each(|((label, state), count)| {
            nodes(&[("label", label), ("state", &state.to_string())], count)
        });

        let mut waits = BTreeMap::from_iter(known.iter().map(|label| (*label, (0.0, 0.0_f64))));
        for entry in mirror.requests().values() {
            let Some(request) = entry.record().filter(|it| it.is_open() && !it.is_min_ready()) else {
                continue;
            };
            let seconds = now.since(request.open_since(entry.seen)).as_secs_f64();
            for label in BTreeSet::from_iter(request.labels.iter().map(name)) {
                let (count, oldest) = waits.entry(label).or_default();
                (*count, *oldest) = (*count + 1.0, oldest.max(seconds));
            }
        }
        let open = self.gauges("label_requests_open", "Requests that are queued or being launched");
        let oldest = self.gauges("oldest_request_seconds", "The age of the oldest such request, or 0");
        for (label, (count, seconds)) in waits {
            open(&[("label", label)], count);
            oldest(&[("label", label)], seconds);
        }
    }

    fn drains(&mut self, PlanningInput { mirror, now, .. }: PlanningInput) {
        let drained = self.gauges("drained", "What an admin has drained");
        for drain in mirror.drains().filter(|drain| drain.is_active(now)) {
            let (provider, pool, host) = match &drain.target {
                DrainTarget::Pool { provider, pool } => (&**provider, &**pool, ""),
                DrainTarget::Provider { provider } => (&**provider, "", ""),
                DrainTarget::Host { host } => ("", "", &**host),
            };
            drained(&[("provider", provider), ("pool", pool), ("host", host)], 1.0);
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

pub fn gauges(view: &View, program: &Program) -> Registry {
    let mut page = Page(Registry::with_prefix("slipway"));
    page.gauges("zookeeper_up", "Whether the mirror is whole")(&[], view.mirror.is_ok().into());
    page.program(program);
    page.providers(view);
    if let Ok(input) = view.input() {
        page.queue(view, input);
        page.nodes(input);
        page.targets(input);
        page.by_label(input);
        page.drains(input);
        let providers = input.state.providers.keys();
        page.quota(
            input,
            "backend",
            providers.map(|it| (Scope::Provider(it.clone()), vec![("provider", &**it)])),
        );
        let pools = input.state.pools.keys();
        let names = pools.clone().map(|key| vec![("provider", &*key.provider), ("pool", &*key.pool)]);
        page.quota(input, "pool", pools.cloned().map(Scope::Pool).zip(names));
        let tenants = input.tenants().into_iter();
        page.quota(input, "tenant", tenants.map(|it| (Scope::Tenant(it.clone()), vec![("tenant", &**it)])));
    }
    page.0
}
