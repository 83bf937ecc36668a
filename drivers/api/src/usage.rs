//! The optional ability to tell what nodes really use.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use slipway_types::{Error, NodeId};

use crate::backend::ReadyNode;
use crate::preview::Diagnosis;

/// Measures one provider's nodes. It shares no connection and no [`crate::Calls`] with the provider's backend, so it
/// cannot delay a launch or a deletion. It changes nothing.
#[async_trait]
pub trait Sampler: Send + Sync {
    /// The pause between two rounds of samples.
    fn interval(&self) -> Duration;

    /// Measures nodes that jobs have. A node of which nothing is known is left out.
    async fn sample(&self, nodes: &[ReadyNode]) -> Samples;

    /// Tells `slipway doctor` whether sampling would work, where that can be known without a node.
    async fn diagnose(&self) -> Option<Diagnosis> {
        None
    }
}

/// One round of samples.
#[derive(Clone, Debug, Default)]
pub struct Samples {
    /// The nodes that could be measured.
    pub by_node: BTreeMap<NodeId, Sample>,
    /// Why some could not. After [`slipway_types::ErrorKind::Never`], the next round waits long.
    pub failure: Option<Error>,
}

/// What one node uses. A figure that is missing is unknown, and not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Sample {
    /// The processor cores that are busy.
    pub cores: Option<f64>,
    /// The working set in MiB.
    pub ram: Option<f64>,
    /// The bytes received since the node's start.
    pub received_bytes: Option<f64>,
    /// The bytes sent since the node's start.
    pub sent_bytes: Option<f64>,
}

impl Sample {
    /// The sum of a node's parts. It lacks each figure that any part lacks, and is `None` if there is no part.
    pub fn total(parts: impl IntoIterator<Item = Self>) -> Option<Self> {
        let add = |one: Option<f64>, other: Option<f64>| Some(one? + other?);
        parts.into_iter().reduce(|sum, part| Self {
            cores: add(sum.cores, part.cores),
            ram: add(sum.ram, part.ram),
            received_bytes: add(sum.received_bytes, part.received_bytes),
            sent_bytes: add(sum.sent_bytes, part.sent_bytes),
        })
    }
}
