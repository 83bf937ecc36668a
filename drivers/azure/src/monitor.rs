//! What machines and container groups use, from Azure Monitor. Its figures come minutes late.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use slipway_cloud::rest::{Call, Refusal, items};
use slipway_driver::quantity::MIB;
use slipway_driver::{ErrorKind, ReadyNode, Resources, Result, Sample, Sampler, Samples};

use crate::api::{CONTAINER_GROUPS, MACHINES, ResourceGroup, Type};
use crate::config::{Kind, Provider};

const VERSION: &str = "2018-01-01";
/// Azure has one point a minute.
const INTERVAL: Duration = Duration::from_secs(60);
/// The most that is asked for, to add a node's traffic up.
const MAX_SPAN: SignedDuration = SignedDuration::from_hours(24);

pub struct Monitor {
    pub provider: Arc<Provider>,
    pub resource_group: ResourceGroup,
}

/// Each metric's series, by its name.
struct Metrics(BTreeMap<String, Value>);

impl Metrics {
    fn series(&self, name: &str, key: &'static str) -> impl Iterator<Item = Vec<f64>> {
        let all = self.0.get(name).into_iter().flat_map(items);
        // A minute that is still to come has a point without a value.
        all.map(move |series| items(&series["data"]).filter_map(|point| point[key].as_f64()).collect())
    }

    /// The sum of each series' last average.
    fn latest(&self, name: &str) -> Option<f64> {
        self.series(name, "average").filter_map(|points| points.last().copied()).reduce(|sum, it| sum + it)
    }

    fn sum(&self, name: &str, key: &'static str) -> Option<f64> {
        self.series(name, key).flatten().reduce(|sum, it| sum + it)
    }
}

impl Monitor {
    async fn read(&self, kind: Type, node: &ReadyNode, names: &str, filter: Option<&str>) -> Result<Metrics> {
        let id = self.resource_group.id_of(kind, node.resource.text_id().unwrap_or_default()).await?;
        let path =
            Vec::from_iter(id.split('/').skip(1).chain(["providers", "Microsoft.Insights", "metrics"]));
        let now = Timestamp::now();
        let created =
            node.resource.claim.stamp.record.parse().ok().and_then(|it| Timestamp::from_microsecond(it).ok());
        let since = created.unwrap_or(now).clamp(now - MAX_SPAN, now - INTERVAL);
        let call =
            Call::get(&path).relative_to("/").query("api-version", VERSION).query("metricnames", names);
        let call = call
            .query("timespan", format!("{since:.0}/{now:.0}"))
            .query("interval", "PT1M")
            .query("aggregation", "Average,Total");
        let call =
            filter.into_iter().fold(call, |call, filter| call.query("$filter", filter).query("top", 60));
        let answer = self.resource_group.api.find(&call).await?.unwrap_or_default();
        let named = items(&answer["value"])
            .filter_map(|it| Some((it["name"]["value"].as_str()?.to_owned(), it["timeseries"].clone())));
        Ok(Metrics(named.collect()))
    }

    async fn of_machine(&self, node: &ReadyNode) -> Result<Sample> {
        const NAMES: [&str; 4] =
            ["Percentage CPU", "Available Memory Bytes", "Network In Total", "Network Out Total"];
        let ([cpu, free, received, sent], metrics) =
            (NAMES, self.read(MACHINES, node, &NAMES.join(","), None).await?);
        let size = |name| Some(node.info.cost.as_ref()?.get(name)?.as_f64()).filter(|it| *it > 0.0);
        Ok(Sample {
            cores: metrics
                .latest(cpu)
                .zip(size(Resources::CORES))
                .map(|(percent, cores)| percent / 100.0 * cores),
            ram: metrics
                .latest(free)
                .zip(size(Resources::RAM))
                .map(|(free, ram)| (ram - free / MIB).max(0.0)),
            received_bytes: metrics.sum(received, "total"),
            sent_bytes: metrics.sum(sent, "total"),
        })
    }

    /// Unless they are split by container, the figures are the containers' average. Traffic cannot be split.
    async fn of_group(&self, node: &ReadyNode) -> Result<Sample> {
        const TRAFFIC: [&str; 2] = ["NetworkBytesReceivedPerSecond", "NetworkBytesTransmittedPerSecond"];
        let own =
            self.read(CONTAINER_GROUPS, node, "CpuUsage,MemoryUsage", Some("containerName eq '*'")).await?;
        let shared = self.read(CONTAINER_GROUPS, node, &TRAFFIC.join(","), None).await?;
        let [received_bytes, sent_bytes] =
            TRAFFIC.map(|name| Some(shared.sum(name, "average")? * INTERVAL.as_secs_f64()));
        Ok(Sample {
            cores: own.latest("CpuUsage").map(|millicores| millicores / 1000.0),
            ram: own.latest("MemoryUsage").map(|bytes| bytes / MIB),
            received_bytes,
            sent_bytes,
        })
    }
}

#[async_trait]
impl Sampler for Monitor {
    fn interval(&self) -> Duration {
        INTERVAL
    }

    async fn sample(&self, nodes: &[ReadyNode]) -> Samples {
        let mut samples = Samples::default();
        for node in nodes {
            let sample =
                match self.provider.label(&node.resource.pool, &node.label).map(|(_, label)| &label.kind) {
                    Some(Kind::Machine(_)) => self.of_machine(node).await,
                    Some(Kind::Group(_)) => self.of_group(node).await,
                    None => continue,
                };
            match sample {
                Ok(sample) => samples
                    .by_node
                    .extend((sample != Sample::default()).then(|| (node.resource.node.clone(), sample))),
                Err(error) if Refusal::has_status(&error, StatusCode::BAD_REQUEST) => {
                    samples.failure =
                        Some(error.during("reading Azure Monitor").with_kind(ErrorKind::Outage));
                }
                // Any other fault would keep the next node from being measured too.
                Err(error) => {
                    let is_denied = Refusal::has_status(&error, StatusCode::FORBIDDEN);
                    let kind = if is_denied { ErrorKind::Never } else { ErrorKind::Outage };
                    return Samples {
                        failure: Some(error.during("reading Azure Monitor").with_kind(kind)),
                        ..samples
                    };
                }
            }
        }
        samples
    }
}
