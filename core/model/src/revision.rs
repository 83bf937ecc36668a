//! The changes that a mirror has seen, for those who need more than its present state.

use slipway_types::{NodeId, RequestId};

use crate::records::{Failure, Node, NodeState, Request};

/// A new content of one record. A record that changes faster than it can be read skips some.
#[derive(Clone, Debug)]
pub enum Revision {
    /// A request's record, or `None` once it is gone.
    Request(RequestId, Option<Request>),
    /// A node's record has changed.
    Node {
        /// The node.
        id: NodeId,
        /// Its state before, if it had a record.
        was: Option<NodeState>,
        /// Its record, or `None` once it is gone.
        node: Option<Node>,
    },
    /// A launcher has stored why pools declined a request.
    Failure(Failure),
}
