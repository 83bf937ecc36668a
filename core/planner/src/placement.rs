//! What a request asks of a pool, and how a pool would answer it.

use slipway_model::Scope;
use slipway_model::records::Request;
use slipway_types::{LabelName, NodeId, Resources, TenantName};

use crate::registry::LocalPool;
use crate::step::NodeSource;

/// What a request asks of a pool.
#[derive(Clone, Copy)]
pub struct Demand<'r> {
    pub labels: &'r [LabelName],
    pub tenant: Option<&'r TenantName>,
    pub may_reuse: bool,
    pub is_min_ready: bool,
}

impl<'r> Demand<'r> {
    pub fn of(request: &'r Request) -> Self {
        Self {
            labels: &request.labels,
            tenant: request.tenant.as_ref(),
            may_reuse: request.may_reuse(),
            is_min_ready: request.is_min_ready(),
        }
    }
}

/// How a pool would serve a request.
pub struct Placement<'a> {
    pub pool: LocalPool<'a>,
    /// Where the node for each label comes from.
    pub sources: Vec<NodeSource>,
    /// The quota that it takes. The tenant's comes first, so that a request which its tenant holds up pauses no pool.
    pub charges: Vec<(Scope, Resources)>,
}

/// What a request would have to wait for, the least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Speed {
    Ready,
    /// Launches that are under way.
    Booting,
    Launch,
}

impl Placement<'_> {
    pub fn launches(&self) -> usize {
        self.sources.iter().filter(|source| source.is_launch()).count()
    }

    /// The locks that it takes: the request's, and one for each node.
    pub fn locks(&self) -> usize {
        1 + self.sources.len()
    }

    /// The nodes that exist already.
    pub fn reused(&self) -> impl Iterator<Item = &NodeId> {
        self.sources.iter().filter_map(NodeSource::node)
    }

    /// How soon the request would have its nodes.
    pub fn speed(&self) -> Speed {
        match self.launches() {
            0 if self.is_ready() => Speed::Ready,
            0 => Speed::Booting,
            _ => Speed::Launch,
        }
    }

    /// Whether the request could have all of its nodes at once.
    pub fn is_ready(&self) -> bool {
        self.sources.iter().all(|source| matches!(source, NodeSource::Ready(_)))
    }
}
