//! The answers of the metrics API and of a kubelet.
//!
//! A pod's figures are the sum of its containers': its own totals read 0 for its first seconds.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;
use slipway_driver::Sample;
use slipway_driver::quantity::{self, MIB};

/// A kubelet gives 0 for a rate until it has two readings, which are up to 20 s apart.
const FIRST_RATE_WITHIN: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, PartialEq)]
pub struct PodFigures {
    pub namespace: String,
    pub name: String,
    pub sample: Sample,
}

#[derive(Deserialize)]
struct PodName {
    namespace: String,
    name: String,
}

impl PodName {
    /// `None` for a pod whose containers are yet to be measured.
    fn with(self, containers: impl Iterator<Item = Sample>) -> Option<PodFigures> {
        Some(PodFigures { namespace: self.namespace, name: self.name, sample: Sample::total(containers)? })
    }
}

#[derive(Deserialize)]
pub struct PodMetricsList {
    items: Option<Vec<PodMetrics>>,
}

#[derive(Deserialize)]
struct PodMetrics {
    metadata: PodName,
    containers: Option<Vec<Value>>,
}

impl PodMetricsList {
    pub fn figures(self) -> impl Iterator<Item = PodFigures> {
        let sample = |container: Value| Sample {
            cores: quantity::from_json(&container["usage"]["cpu"]),
            ram: mebibytes(quantity::from_json(&container["usage"]["memory"])),
            ..Sample::default()
        };
        let pods = self.items.into_iter().flatten();
        pods.filter_map(move |pod| pod.metadata.with(pod.containers.into_iter().flatten().map(sample)))
    }
}

#[derive(Deserialize)]
pub struct Summary {
    pods: Option<Vec<PodStats>>,
}

#[derive(Deserialize)]
struct PodStats {
    #[serde(rename = "podRef")]
    name: PodName,
    containers: Option<Vec<Value>>,
    #[serde(default)]
    network: Value,
}

impl Summary {
    pub fn figures(self) -> impl Iterator<Item = PodFigures> {
        self.pods.into_iter().flatten().filter_map(|PodStats { name, containers, network }| {
            let mut pod = name.with(containers.iter().flatten().map(container_stats))?;
            pod.sample.received_bytes = network["rxBytes"].as_f64();
            pod.sample.sent_bytes = network["txBytes"].as_f64();
            Some(pod)
        })
    }
}

fn container_stats(container: &Value) -> Sample {
    let time = |value: &Value| value.as_str()?.parse::<Timestamp>().ok();
    let age = time(&container["cpu"]["time"]).zip(time(&container["startTime"]));
    let has_rate = age.is_some_and(|(read, started)| read.duration_since(started) >= FIRST_RATE_WITHIN);
    let nanocores = container["cpu"]["usageNanoCores"].as_f64().filter(|it| *it > 0.0 || has_rate);
    Sample {
        cores: nanocores.map(|it| it / 1e9),
        ram: mebibytes(container["memory"]["workingSetBytes"].as_f64()),
        ..Sample::default()
    }
}

/// No process runs in no memory, so 0 stands for a missing reading.
fn mebibytes(bytes: Option<f64>) -> Option<f64> {
    bytes.filter(|bytes| *bytes > 0.0).map(|bytes| bytes / MIB)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_kubelets_first_zeros_are_missing_figures_and_later_ones_are_an_idle_pod() {
        let sample = |seconds: &str, nanocores: u64, bytes: u64| {
            let container = json!({
                "startTime": "2026-01-01T00:00:00Z", "memory": {"workingSetBytes": bytes},
                "cpu": {"time": format!("2026-01-01T00:00:{seconds}Z"), "usageNanoCores": nanocores},
            });
            let pod =
                json!({"podRef": {"namespace": "n", "name": "p"}, "containers": [container, container]});
            let sample =
                Summary::deserialize(json!({"pods": [pod]})).unwrap().figures().next().unwrap().sample;
            (sample.cores, sample.ram, sample.sent_bytes)
        };
        assert_eq!(sample("05", 0, 0), (None, None, None));
        assert_eq!(sample("12", 250_000_000, 1 << 20), (Some(0.5), Some(2.0), None));
        assert_eq!(sample("45", 0, 1 << 20), (Some(0.0), Some(2.0), None));
    }

    #[test]
    fn a_pod_lacks_each_figure_that_one_of_its_containers_lacks() {
        let containers =
            json!([{"usage": {"cpu": "250m", "memory": "1024Ki"}}, {"usage": {"cpu": "500000000n"}}]);
        let pod = |name: &str, containers| json!({"metadata": {"namespace": "n", "name": name}, "containers": containers});
        let list =
            PodMetricsList::deserialize(json!({"items": [pod("a", containers), pod("new", Value::Null)]}));
        let sample = Sample { cores: Some(0.75), ..Sample::default() };
        let expected = PodFigures { namespace: "n".into(), name: "a".into(), sample };
        assert_eq!(Vec::from_iter(list.unwrap().figures()), [expected]);
    }
}
