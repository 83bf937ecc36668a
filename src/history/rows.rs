//! The rows of the history's tables. `schema.sql` says what each column means.

use serde::{Deserialize, Serialize};
use slipway_driver::{
    LabelName, MishapKind, Name, NodeId, PoolName, ProviderName, RequestId, Sample, SiteId, TenantName,
};
use slipway_model::config::{History, ZooKeeper};
use slipway_model::time::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestRow {
    pub id: RequestId,
    pub created: Time,
    pub seen: Time,
    /// A JSON list.
    pub labels: Name,
    pub tenant: Option<TenantName>,
    pub job: Option<Name>,
    pub event: Option<Name>,
    pub provider: Option<ProviderName>,
    pub pool: Option<PoolName>,
    pub accepted: Option<Time>,
    pub ended: Option<Time>,
    pub outcome: Option<Outcome>,
    pub wait_kind: Option<Name>,
    pub wait: Option<Name>,
    pub failure: Option<Name>,
}

impl RequestRow {
    pub fn label_list(&self) -> Vec<LabelName> {
        serde_json::from_str(&self.labels).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Fulfilled,
    Failed,
    Cancelled,
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeRow {
    pub id: NodeId,
    pub created: Time,
    pub seen: Time,
    pub label: LabelName,
    pub provider: ProviderName,
    pub pool: PoolName,
    pub cores: Option<f64>,
    pub ram: Option<f64>,
    pub request: Option<RequestId>,
    pub requested: Option<Time>,
    pub served: Option<Time>,
    pub tenant: Option<TenantName>,
    pub job: Option<Name>,
    pub event: Option<Name>,
    pub was_spare: Option<bool>,
    pub project: Option<Name>,
    pub ready: Option<Time>,
    pub started: Option<Time>,
    pub finished: Option<Time>,
    pub held: Option<Time>,
    pub deleting: Option<Time>,
    pub ended: Option<Time>,
    pub ended_in_gap: Option<bool>,
    pub mishap: Option<MishapKind>,
    /// On their way to the file, the counts and sums are only what is to be added to its own.
    pub cores_samples: u32,
    pub cores_sum: f64,
    pub cores_peak: Option<f64>,
    pub ram_samples: u32,
    pub ram_sum: f64,
    pub ram_peak: Option<f64>,
    pub received_bytes: Option<f64>,
    pub sent_bytes: Option<f64>,
    pub mishap_time: Option<Time>,
    pub mishap_detail: Option<Name>,
    pub external_id: Option<Name>,
    pub launch_wait: Option<Name>,
    pub launch_error: Option<Name>,
    pub delete_reason: Option<Name>,
    /// The file works it out.
    #[serde(skip_serializing)]
    pub fate: Option<Name>,
}

impl NodeRow {
    pub fn add_sample(&mut self, Sample { cores, ram, received_bytes, sent_bytes }: Sample) {
        for (figure, count, sum) in [
            (cores, &mut self.cores_samples, &mut self.cores_sum),
            (ram, &mut self.ram_samples, &mut self.ram_sum),
        ] {
            (*count, *sum) = (*count + u32::from(figure.is_some()), *sum + figure.unwrap_or_default());
        }
        for (figure, highest) in [
            (cores, &mut self.cores_peak),
            (ram, &mut self.ram_peak),
            (received_bytes, &mut self.received_bytes),
            (sent_bytes, &mut self.sent_bytes),
        ] {
            *highest = highest.iter().copied().chain(figure).reduce(f64::max);
        }
    }

    /// A copy for the file, which takes the samples along so that none is added twice.
    pub fn take(&mut self) -> Self {
        let copy = self.clone();
        (self.cores_samples, self.cores_sum, self.ram_samples, self.ram_sum) = Default::default();
        copy
    }
}

/// A span in which one launcher saw all that happened in one tree.
#[derive(Clone, Debug)]
pub struct Recording {
    pub id: uuid::Uuid,
    pub settings: History,
    pub tree: ZooKeeper,
    pub tree_id: Option<SiteId>,
    pub began: Time,
    pub ended: Time,
    pub is_over: bool,
}

/// The rows that have changed in a part of a recording.
#[derive(Debug)]
pub struct Batch {
    pub recording: Recording,
    /// It is its recording's first, and so has every record that existed when that began.
    pub is_first: bool,
    pub requests: Vec<RequestRow>,
    pub nodes: Vec<NodeRow>,
}

impl Batch {
    pub fn size(&self) -> usize {
        self.requests.len() + self.nodes.len()
    }
}
