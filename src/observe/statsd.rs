//! Nodepool's statsd keys.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::net::UdpSocket;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use cadence::prelude::*;
use cadence::{BufferedUdpMetricSink, MetricSink, StatsdClient};
use slipway_driver::{Backoff, LabelName, Resources, lock};
use slipway_launcher::Inspector;
use slipway_model::Mirror;
use slipway_model::records::{Node, NodeState};
use slipway_planner::PlanningInput;
use tokio::time::{Instant, sleep};

const TICK: Duration = Duration::from_secs(1);
/// How often all gauges are sent. In between, only the gauges that have changed are sent.
const REFRESH: Duration = Duration::from_secs(10);
const LOOK_UP_EVERY: Duration = Duration::from_secs(60);
const AFTER_FAILED_LOOK_UP: Backoff = Backoff::new(TICK, LOOK_UP_EVERY);

type Gauges = BTreeMap<String, f64>;

/// A datagram that cannot be sent is dropped, as it might be on its way.
#[derive(Clone)]
pub struct Statsd {
    client: Arc<StatsdClient>,
    server: Server,
}

/// Sends to the host's present address. Until it has one, all is dropped.
#[derive(Clone)]
struct Server {
    host: String,
    port: u16,
    sink: Arc<Mutex<Option<BufferedUdpMetricSink>>>,
}

impl MetricSink for Server {
    fn emit(&self, metric: &str) -> io::Result<usize> {
        lock(&self.sink).as_ref().map_or(Ok(0), |sink| sink.emit(metric))
    }

    fn flush(&self) -> io::Result<()> {
        lock(&self.sink).as_ref().map_or(Ok(()), MetricSink::flush)
    }
}

impl Server {
    async fn look_up(&self) -> anyhow::Result<()> {
        let found = tokio::net::lookup_host((&*self.host, self.port)).await?;
        // Nodepool knows only IPv4, so that is where a site's server listens.
        let address = found.min_by_key(|address| address.is_ipv6()).context("it has no address")?;
        let socket = UdpSocket::bind(if address.is_ipv6() { "[::]:0" } else { "0.0.0.0:0" })?;
        socket.set_nonblocking(true)?;
        *lock(&self.sink) = Some(BufferedUdpMetricSink::from(address, socket)?);
        Ok(())
    }

    /// Looks the host up again and again, since its name may come or move. The last address serves meanwhile.
    async fn follow(&self, mut last: anyhow::Result<()>) -> Infallible {
        let mut failures = 0_u32;
        loop {
            failures = if last.is_ok() { 0 } else { failures.saturating_add(1) };
            if let (Err(error), 1) = (last, failures) {
                tracing::error!("Cannot find the statsd host {}, still trying: {error:#}", self.host);
            }
            sleep(if failures == 0 { LOOK_UP_EVERY } else { AFTER_FAILED_LOOK_UP.after(failures) }).await;
            last = self.look_up().await;
        }
    }
}

impl Statsd {
    /// A client for the server in the environment. `None` unless `STATSD_HOST` or `STATSD_PORT` is set.
    pub fn from_environment(environment: &[(String, String)]) -> anyhow::Result<Option<Self>> {
        let variable = |wanted| {
            let found = environment.iter().find(|(name, value)| name == wanted && !value.is_empty());
            found.map(|(_, value)| value.as_str())
        };
        let (host, port) = match (variable("STATSD_HOST"), variable("STATSD_PORT")) {
            (None, None) => return Ok(None),
            (host, port) => (host.unwrap_or("localhost"), port.unwrap_or("8125")),
        };
        let port: u16 = port.trim().parse().with_context(|| format!("STATSD_PORT is {port}"))?;
        let server = Server { host: host.to_owned(), port, sink: Arc::default() };
        Ok(Some(Self { client: Arc::new(StatsdClient::from_sink("nodepool", server.clone())), server }))
    }

    pub(super) fn launched(&self, node: &Node, result: &str, spent: Duration) {
        let provider = format!("launch.provider.{}", name(&node.provider));
        let requestor = node.document.edit().get("requestor");
        let prefixes = [
            Some("launch".to_owned()),
            node.zone.as_ref().map(|zone| format!("{provider}.{}", name(zone))),
            Some(provider),
            requestor.as_str().map(|requestor| format!("launch.requestor.{}", segment(requestor))),
        ];
        for key in prefixes.into_iter().flatten().map(|prefix| format!("{prefix}.{result}")) {
            let _ = (self.client.time(&key, spent), self.client.count(&key, 1));
        }
    }

    pub(super) fn swept(&self, provider: &str, kind: &str, count: u64) {
        let _ = self.client.count(&format!("provider.{}.leaked.{kind}", name(provider)), count);
    }

    /// Sends the gauges, and whatever else has gathered.
    pub async fn report(&self, inspector: Inspector) -> Infallible {
        let found = self.server.look_up().await;
        tokio::select! {
            never = self.server.follow(found) => never,
            never = self.send_gauges(inspector) => never,
        }
    }

    async fn send_gauges(&self, inspector: Inspector) -> Infallible {
        let (mut sent, mut refreshed, mut seen) = (Gauges::new(), Instant::now(), None);
        loop {
            if refreshed.elapsed() >= REFRESH {
                (sent, refreshed, seen) = (Gauges::new(), Instant::now(), None);
            }
            let query = inspector.query(move |view| {
                let input = view.input().ok().filter(|_| seen != Some(view.passes))?;
                Some((view.passes, gauges(input)))
            });
            if let Some((passes, mut gauges)) = query.await.flatten() {
                let changed = gauges.iter().filter(|(key, value)| sent.get(*key) != Some(value));
                changed.for_each(|(key, value)| _ = self.client.gauge(key, *value));
                sent.append(&mut gauges);
                seen = Some(passes);
            }
            self.flush();
            sleep(TICK).await;
        }
    }

    pub fn flush(&self) {
        let _ = self.client.flush();
    }
}

/// An unlimited one is left out, since many servers refuse Nodepool's `inf`.
fn gauges(PlanningInput { config, mirror, state, .. }: PlanningInput) -> Gauges {
    let mut gauges = if mirror.holds_stats_election() { cluster_gauges(mirror) } else { Gauges::new() };
    for (provider, settings) in &config.providers {
        let servers = settings.pools.values().map(|pool| pool.limits.get(Resources::INSTANCES));
        let total = servers.map(|limit| Some(limit?.as_f64().max(0.0))).sum::<Option<f64>>();
        gauges.extend(total.map(|total| (format!("provider.{}.max_servers", name(provider)), total)));
    }
    for (tenant, limits) in &config.tenants {
        let key = |resource| format!("tenant_limits.{}.{}", segment(tenant), segment(resource));
        gauges.extend(limits.iter().map(|(resource, limit)| (key(resource), limit.as_f64().max(0.0))));
    }
    let (requests, nodes) = mirror.unread();
    let queues = [
        ("client.connection_queue", state.in_flight.len()),
        ("request_cache.event_queue", requests),
        ("node_cache.event_queue", nodes),
    ];
    let prefix = format!("launcher.{}.zk", name(&state.hostname));
    gauges.extend(queues.map(|(queue, length)| (format!("{prefix}.{queue}"), length as f64)));
    gauges
}

fn cluster_gauges(mirror: &Mirror) -> Gauges {
    type Counts<'a> = BTreeMap<(&'static str, &'a str), BTreeMap<NodeState, u32>>;
    fn places<'a>(
        provider: &'a str,
        labels: impl IntoIterator<Item = &'a LabelName>,
    ) -> Vec<(&'static str, &'a str)> {
        let labels = labels.into_iter().map(|label| ("label", &**label));
        [("", ""), ("provider", provider)].into_iter().chain(labels).collect()
    }
    let mut by_labels = BTreeMap::<&[LabelName], u32>::new();
    for request in mirror.requests().values().filter_map(|entry| entry.record()) {
        *by_labels.entry(&request.labels).or_default() += 1;
    }
    let (mut gauges, mut counts) = (Gauges::new(), Counts::from([(("", ""), BTreeMap::new())]));
    for pool in mirror.pools().values().filter_map(|entry| entry.record()) {
        counts.extend(
            places(&pool.provider_name, &pool.supported_labels).into_iter().map(|it| (it, [].into())),
        );
        let offered =
            by_labels.iter().filter(|(labels, _)| labels.iter().all(|it| pool.supported_labels.contains(it)));
        let key =
            format!("provider.{}.pool.{}.addressable_requests", name(&pool.provider_name), name(&pool.name));
        gauges.insert(key, offered.map(|(_, count)| count).sum::<u32>().into());
    }
    for node in mirror.nodes().values().filter_map(|entry| entry.record()) {
        for place in places(&node.provider, &node.labels) {
            *counts.entry(place).or_default().entry(node.state).or_default() += 1;
        }
    }
    for ((kind, which), by_state) in counts {
        let prefix = if kind.is_empty() { String::new() } else { format!("{kind}.{}.", name(which)) };
        let count = |state| by_state.get(&state).copied().unwrap_or_default().into();
        gauges.extend(NodeState::ALL.map(|state| (format!("{prefix}nodes.{state}"), count(state))));
    }
    gauges
}

/// Keeps a name from ending the key or the line. Its dots stay, as in Nodepool.
fn name(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, ':' | '|'), "_")
}

fn segment(text: &str) -> String {
    name(text).replace('.', "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_text_cannot_add_a_metric() {
        assert_eq!(segment("NodePool:min-ready"), "NodePool_min-ready");
        assert_eq!(segment("zuul.example\nforged:1|c"), "zuul_example_forged_1_c");
        assert_eq!(name("ubuntu-24.04"), "ubuntu-24.04");
    }
}
