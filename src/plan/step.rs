//! What the planner asks the launcher to do.

use slipway_driver::{HostId, Name, NodeId, RequestId, Resources};

use super::{Cause, Refusal};
use crate::store::paths::znode_name;
use crate::store::records::{
    Failure, PoolKey, Registration, RememberedKeys, Report, RequestState, Sighting, SlotRecord, TenantUse,
};
use crate::store::{Key, Mirror, Scope};

/// One ZooKeeper transaction.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Gives the tree a new random id.
    NewSite {
        restored: bool,
    },
    /// With a `znode`, this updates the registration there.
    Register {
        znode: Option<Name>,
        pool: Registration,
    },
    Unregister {
        znode: Name,
    },
    /// Takes the vacant election of who reports the cluster's gauges.
    Stand,
    Remember(Sighting),
    /// One of [`super::Own::bulletins`].
    Post {
        znode: Name,
    },
    Note {
        node: NodeId,
        reason: String,
    },
    /// Removes a record below `/slipway`.
    Erase(Key),

    /// Becomes the one launcher that runs a provider with fixed hosts.
    Own {
        provider: Name,
    },
    RememberKeys(RememberedKeys),
    /// Makes a ready node for each of a host's vacant slots.
    Enrol {
        provider: Name,
        host: HostId,
        records: Vec<SlotRecord>,
    },

    /// Takes the request and all of its nodes, of which some are still to become ready.
    Accept {
        request: RequestId,
        pool: PoolKey,
        picks: Vec<Pick>,
        zone: Option<Name>,
        booking: Booking,
    },
    /// Takes over a request and its nodes from a launcher that has gone.
    Adopt {
        request: RequestId,
        nodes: Vec<NodeId>,
    },
    /// `nodes` answer the request's labels in order. With only spare nodes, no [`Step::Accept`] comes first.
    Fulfil {
        request: RequestId,
        nodes: Vec<NodeId>,
        tenant: Option<TenantUse>,
        booking: Booking,
    },
    Decline {
        request: RequestId,
        refusals: Vec<(PoolKey, Refusal)>,
        declined_by: Vec<Name>,
        report: Report,
        fail: bool,
        failure: Option<Box<Failure>>,
        nodes: Vec<(NodeId, NodeStep)>,
    },
    /// Puts the request back in the queue, for any pool.
    HandBack {
        request: RequestId,
        why: String,
        nodes: Vec<(NodeId, NodeStep)>,
    },
    /// Lets go of a request that its requestor has deleted, or that someone else has settled.
    LetGo {
        request: RequestId,
        nodes: Vec<(NodeId, NodeStep)>,
    },

    /// One min-ready request for each entry.
    TopUp {
        labels: Vec<Name>,
    },
    /// Deletes a min-ready request of ours, and frees the node that it got.
    Collect {
        request: RequestId,
        labels: Vec<Name>,
        state: RequestState,
        nodes: Vec<(NodeId, NodeStep)>,
    },

    Node(NodeId, NodeStep),
    RemoveLockDirs(Vec<RequestId>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum NodeStep {
    /// From `init` to `building`, under our lock.
    Start,
    /// Marks it as [`crate::store::records::Node::retrying`]. The next attempt is made in this zone.
    Retry(Option<Name>),
    /// Stores the `external_id` that its launch has learnt. By then no earlier attempt is being removed.
    Identify(String),
    /// From `building` to `ready`. The lock is kept while a request of ours waits for other nodes.
    Finish,
    /// Clears the allocation. The lock is kept while the node is building.
    Release,
    /// To `deleting`, under our lock.
    Delete(Cause),
    Unlock,
    /// Brings a free slot up to date with its host.
    Renew(SlotRecord),
    /// Removes the record.
    Remove,
}

/// How one of a request's labels is answered.
#[derive(Clone, Debug, PartialEq)]
pub enum Pick {
    Ready(NodeId),
    /// One of our launches, whose own request has gone.
    Building(NodeId),
    Launch {
        label: Name,
        cost: Resources,
    },
}

impl Pick {
    pub fn node(&self) -> Option<&NodeId> {
        match self {
            Self::Ready(node) | Self::Building(node) => Some(node),
            Self::Launch { .. } => None,
        }
    }
}

/// The quota that a step takes. It counts from the moment that the step is planned.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Booking {
    pub charges: Vec<(Scope, Resources)>,
    /// The scopes that have limits, where another launcher must not have booked unseen.
    pub guarded: Vec<Scope>,
}

/// Work for a backend.
#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    Launch(NodeId),
    /// Stops any launch of the node first.
    Delete(NodeId),
    /// Stops and forgets the work on a node that is no longer ours.
    Forget(NodeId),
}

impl Task {
    pub fn node(&self) -> &NodeId {
        let (Self::Launch(node) | Self::Delete(node) | Self::Forget(node)) = self;
        node
    }
}

impl Step {
    pub fn request(&self) -> Option<&RequestId> {
        match self {
            Self::Accept { request, .. }
            | Self::Adopt { request, .. }
            | Self::Fulfil { request, .. }
            | Self::Decline { request, .. }
            | Self::HandBack { request, .. }
            | Self::LetGo { request, .. }
            | Self::Collect { request, .. } => Some(request),
            _ => None,
        }
    }

    /// That of the nodes which the step makes or changes.
    pub fn pool(&self, mirror: &Mirror) -> Option<PoolKey> {
        match self {
            Self::Accept { pool, .. } => Some(pool.clone()),
            _ => self.keys().iter().find_map(|key| match key {
                Key::Node(id) => Some(mirror.node(id)?.pool_key()),
                _ => None,
            }),
        }
    }

    /// The request's final state, if this step gives it one.
    pub fn settles(&self) -> Option<RequestState> {
        match self {
            Self::Fulfil { .. } => Some(RequestState::Fulfilled),
            Self::Decline { fail: true, .. } => Some(RequestState::Failed),
            _ => None,
        }
    }

    pub fn node_steps(&self) -> Vec<(&NodeId, &NodeStep)> {
        match self {
            Self::Decline { nodes, .. }
            | Self::HandBack { nodes, .. }
            | Self::LetGo { nodes, .. }
            | Self::Collect { nodes, .. } => nodes.iter().map(|(node, step)| (node, step)).collect(),
            Self::Node(node, step) => vec![(node, step)],
            _ => Vec::new(),
        }
    }

    /// What no other step may touch until this one has ended.
    pub fn keys(&self) -> Vec<Key> {
        let mut keys: Vec<Key> = self.request().map(Key::from).into_iter().collect();
        keys.extend(self.node_steps().into_iter().map(|(node, _)| Key::from(node)));
        match self {
            Self::Register { pool, .. } => keys.push(Key::Pool(pool.id.clone())),
            Self::Unregister { znode } => keys.push(Key::Pool(znode.clone())),
            Self::NewSite { .. } => keys.push(Key::site()),
            Self::RememberKeys(record) => keys.push(Key::host_keys(&record.address)),
            Self::Stand => keys.push(Key::stats_election()),
            Self::Remember(sighting) => keys.push(Key::Sighting(sighting.znode_name())),
            Self::Post { znode } => keys.push(Key::Bulletin(znode.clone())),
            Self::Note { node, .. } => keys.push(Key::Note(node.clone())),
            Self::Erase(key) => keys.push(key.clone()),
            Self::Decline { request, failure: Some(_), .. } => keys.push(Key::Failure(request.clone())),
            Self::Own { provider } => keys.push(Key::Owner(znode_name(&[provider]))),
            // There is no such znode. The key only keeps two steps from filling the same vacancy.
            Self::Enrol { provider, host, .. } => {
                keys.push(Key::Owner(znode_name(&[provider, &host.to_string()])))
            }
            Self::Accept { picks, .. } => keys.extend(picks.iter().filter_map(Pick::node).map(Key::from)),
            Self::Adopt { nodes, .. } | Self::Fulfil { nodes, .. } => {
                keys.extend(nodes.iter().map(Key::from))
            }
            Self::TopUp { .. } => keys.push(Key::Guard(Self::TOP_UP_GUARD.into())),
            Self::RemoveLockDirs(requests) => keys.extend(requests.iter().map(Key::from)),
            _ => {}
        }
        keys
    }

    /// Keeps launchers that see the same shortfall at the same moment from each making it up.
    pub const TOP_UP_GUARD: &str = "min-ready";
}
