//! What the planner asks the launcher to do.

use slipway_model::paths::znode_name;
use slipway_model::records::{
    BackedSlot, BackingOrder, Failure, Heartbeat, Lease, PoolKey, Registration, RememberedKeys, Report,
    RequestState, Site, SiteOrigin, SlotRecord, SpareTarget, TenantUse,
};
use slipway_model::{Key, Mirror, Scope};
use slipway_types::{HostId, LabelName, Name, NodeId, PoolId, ProviderName, RequestId, Resources, ZoneName};

use crate::reasons::{DeclineReason, DeleteReason, RetireReason};

/// One ZooKeeper transaction.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Gives the tree a new random id.
    NewSite(SiteOrigin),
    /// Writes the site's record with this launcher's baseline.
    StoreBaseline(Site),
    /// Registers one of our pools.
    Register {
        /// The registration to update, if there is one.
        znode: Option<Name>,
        /// The new record.
        pool: Registration,
    },
    /// Takes one of our pools out of the registry.
    Unregister {
        /// The registration's znode.
        znode: Name,
    },
    /// Takes the vacant election of who reports the ensemble's gauges.
    ClaimStatsLeader,
    /// Records that a pool is still registered.
    Heartbeat(Heartbeat),
    /// Writes a part of the launcher's status.
    PublishStatus {
        /// The part's key in [`crate::LauncherState::statuses`].
        znode: Name,
    },
    /// Records what a launch is waiting for.
    Note {
        /// The node that is being launched.
        node: NodeId,
        /// The backend's words.
        reason: String,
    },
    /// Removes a record below `/slipway`.
    Erase(Key),

    /// Becomes the one launcher that runs a provider whose nodes are slots.
    Own {
        /// The provider.
        provider: ProviderName,
    },
    /// Stores the keys that a fixed host has shown first.
    RememberKeys(RememberedKeys),
    /// Makes a ready node for each of a host's vacant slots.
    RegisterSlots {
        /// The host's provider.
        provider: ProviderName,
        /// The host.
        host: HostId,
        /// One record for each slot.
        records: Vec<SlotRecord>,
    },

    /// Takes a request and all of its nodes, of which some are still to become ready.
    Accept {
        /// The request.
        request: RequestId,
        /// The pool that serves it.
        pool: PoolKey,
        /// Where the node for each label comes from.
        sources: Vec<NodeSource>,
        /// The zone of the new nodes.
        zone: Option<ZoneName>,
        /// The quota that it takes.
        booking: Booking,
    },
    /// Takes over a request and its nodes from a launcher that has gone.
    Adopt {
        /// The request.
        request: RequestId,
        /// Its nodes, in the order of its labels.
        nodes: Vec<NodeId>,
    },
    /// Hands ready nodes over. With only spare nodes, no [`Step::Accept`] comes first.
    Fulfil {
        /// The request.
        request: RequestId,
        /// Its nodes, in the order of its labels.
        nodes: Vec<NodeId>,
        /// The tenant's figures for the report.
        tenant: Option<TenantUse>,
        /// The quota that it takes, unless an [`Step::Accept`] has.
        booking: Booking,
    },
    /// Writes that some of our pools cannot serve a request.
    Decline {
        /// The request.
        request: RequestId,
        /// The pools that decline now, and why.
        reasons: Vec<(PoolKey, DeclineReason)>,
        /// All pools that have declined, these included.
        declined_by: Vec<PoolId>,
        /// Everyone's reasons, for the request's record.
        report: Report,
        /// Every pool has declined, so the request fails.
        fail: bool,
        /// What `explain` will know once the request is gone. A min-ready request leaves none.
        failure: Option<Box<Failure>>,
        /// What becomes of its nodes, if we had accepted it.
        nodes: Vec<(NodeId, NodeStep)>,
    },
    /// Puts an accepted request back in the queue, for any pool.
    HandBack {
        /// The request.
        request: RequestId,
        /// The reason, for the log.
        why: String,
        /// The pool in which this costs the request one of its attempts.
        spends_attempt_in: Option<PoolKey>,
        /// What becomes of its nodes.
        nodes: Vec<(NodeId, NodeStep)>,
    },
    /// Unlocks a request that its requestor has deleted, or that someone else has settled.
    ReleaseRequest {
        /// The request.
        request: RequestId,
        /// What becomes of its nodes.
        nodes: Vec<(NodeId, NodeStep)>,
    },

    /// Writes how many spare nodes a label should have.
    SetTarget(Box<SpareTarget>),
    /// Asks for spare nodes.
    TopUp {
        /// One label for each min-ready request.
        labels: Vec<LabelName>,
    },
    /// Deletes a min-ready request of ours that has been answered.
    Collect {
        /// The request.
        request: RequestId,
        /// What it asked for.
        labels: Vec<LabelName>,
        /// How it ended.
        state: RequestState,
        /// The release of the node that it got.
        nodes: Vec<(NodeId, NodeStep)>,
    },

    /// Asks for backing nodes for one label's slots.
    RequestBacking {
        /// The backing nodes' label.
        label: LabelName,
        /// One for each request.
        orders: Vec<BackingOrder>,
    },
    /// Deletes a request of ours for a backing node.
    CollectBacking {
        /// The request.
        request: RequestId,
        /// The lease on the node that it got, if it got one.
        nodes: Vec<(NodeId, NodeStep)>,
    },

    /// Changes one node by itself.
    Node(NodeId, NodeStep),
    /// Removes the lock directories of requests that are gone.
    RemoveLockDirs(Vec<RequestId>),
}

/// A change to one node's record or lock.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeStep {
    /// From `init` to `building`, under our lock.
    Start,
    /// Marks it as [`slipway_model::records::Node::retrying`]. The next attempt is made in this zone.
    Retry(Option<ZoneName>),
    /// Stores the `external_id` that its launch has learnt. By then no earlier attempt is being removed.
    Identify(slipway_types::ExternalId),
    /// From `building` to `ready`. The lock is kept while a request of ours waits for other nodes.
    Finish,
    /// Clears the allocation. The lock is kept while the node is building.
    Release,
    /// To `deleting`, under our lock.
    Delete(DeleteReason),
    /// Gives up the lock, and leaves the record as it is.
    Unlock,
    /// Stores what a spare node is taken to be made from.
    RecordRecipe(slipway_types::Recipe),
    /// Brings a free slot up to date with its host.
    Renew(SlotRecord),
    /// Makes it a backing node: `in-use`, with this lease, and locked for good.
    Lease(Lease),
    /// Makes it this slot of a backing node.
    Assign(BackedSlot),
    /// Marks a backing node, so that no launcher gives it another slot.
    Retire(RetireReason),
    /// Ends a backing node's lease and lock, so that its own launcher deletes it.
    GiveBack(RetireReason),
    /// Removes the record.
    Remove,
    /// Removes the record of a resource whose deletion is stuck for this reason.
    GiveUp(String),
}

/// Where the node for one of a request's labels comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeSource {
    /// A spare node.
    Ready(NodeId),
    /// One of our launches, whose own request has gone.
    Building(NodeId),
    /// One of our launches for a min-ready request, which goes so that another can be made.
    Booting {
        /// The node.
        node: NodeId,
        /// The min-ready request.
        request: RequestId,
    },
    /// A new launch.
    Launch {
        /// The label to launch.
        label: LabelName,
        /// What the node will cost.
        cost: Resources,
    },
}

impl NodeSource {
    pub(crate) fn is_launch(&self) -> bool {
        self.node().is_none()
    }

    /// The node, if it exists already.
    pub fn node(&self) -> Option<&NodeId> {
        match self {
            Self::Ready(node) | Self::Building(node) | Self::Booting { node, .. } => Some(node),
            Self::Launch { .. } => None,
        }
    }
}

/// The quota that a step takes. It counts from the moment that the step is planned.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Booking {
    /// What it adds to each scope.
    pub charges: Vec<(Scope, Resources)>,
    /// The scopes that have limits, where another launcher must not have booked unseen.
    pub guarded: Vec<Scope>,
}

/// Work for a backend.
#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    /// Starts a launch attempt.
    Launch(NodeId),
    /// Starts a deletion, after stopping any launch of the node.
    Delete(NodeId),
    /// Stops and forgets the work on a node that is no longer ours.
    Forget(NodeId),
}

impl Task {
    /// The node that the task is about.
    pub fn node(&self) -> &NodeId {
        let (Self::Launch(node) | Self::Delete(node) | Self::Forget(node)) = self;
        node
    }
}

impl Step {
    /// The request that the step changes.
    pub fn request(&self) -> Option<&RequestId> {
        match self {
            Self::Accept { request, .. }
            | Self::Adopt { request, .. }
            | Self::Fulfil { request, .. }
            | Self::Decline { request, .. }
            | Self::HandBack { request, .. }
            | Self::ReleaseRequest { request, .. }
            | Self::Collect { request, .. }
            | Self::CollectBacking { request, .. } => Some(request),
            _ => None,
        }
    }

    /// The quota that the step takes.
    pub fn booking(&self) -> Option<&Booking> {
        match self {
            Self::Accept { booking, .. } | Self::Fulfil { booking, .. } => Some(booking),
            _ => None,
        }
    }

    /// The pool of the nodes that the step makes or changes.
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

    /// The changes to single nodes that are part of the step.
    pub fn node_steps(&self) -> Vec<(&NodeId, &NodeStep)> {
        match self {
            Self::Decline { nodes, .. }
            | Self::HandBack { nodes, .. }
            | Self::ReleaseRequest { nodes, .. }
            | Self::Collect { nodes, .. }
            | Self::CollectBacking { nodes, .. } => nodes.iter().map(|(node, step)| (node, step)).collect(),
            Self::Node(node, step) => vec![(node, step)],
            _ => Vec::new(),
        }
    }

    /// What no other step may touch until this one has ended.
    pub fn keys(&self) -> Vec<Key> {
        let mut keys: Vec<Key> = self.request().map(Key::from).into_iter().collect();
        keys.extend(self.node_steps().into_iter().map(|(node, _)| Key::from(node)));
        match self {
            Self::Register { pool, .. } => keys.push(Key::Pool(pool.id.as_str().into())),
            Self::Unregister { znode } => keys.push(Key::Pool(znode.clone())),
            Self::NewSite(_) | Self::StoreBaseline(_) => keys.push(Key::site()),
            Self::RememberKeys(record) => keys.push(Key::host_keys(&record.address)),
            Self::ClaimStatsLeader => keys.push(Key::stats_election()),
            Self::Heartbeat(heartbeat) => {
                keys.push(Key::Heartbeat(Heartbeat::znode_name(&heartbeat.pool, &heartbeat.labels)))
            }
            Self::PublishStatus { znode } => keys.push(Key::LauncherStatus(znode.clone())),
            Self::Note { node, .. } => keys.push(Key::Note(node.clone())),
            Self::Erase(key) => keys.push(key.clone()),
            Self::Decline { request, failure: Some(_), .. } => keys.push(Key::Failure(request.clone())),
            Self::Own { provider } => keys.push(Key::Owner(znode_name(&[provider]))),
            // There is no such znode. The key only keeps two steps from filling the same vacancy.
            Self::RegisterSlots { provider, host, .. } => {
                keys.push(Key::Owner(znode_name(&[provider, &host.to_string()])))
            }
            // Likewise, so that requests which the mirror does not show yet are not made twice.
            Self::RequestBacking { orders, .. } => {
                keys.extend(orders.first().map(|it| Key::Owner(znode_name(&[&it.provider, &it.label]))))
            }
            Self::Accept { sources, .. } => {
                for source in sources {
                    keys.extend(source.node().map(Key::from));
                    if let NodeSource::Booting { request, .. } = source {
                        keys.push(request.into());
                    }
                }
            }
            Self::Adopt { nodes, .. } | Self::Fulfil { nodes, .. } => {
                keys.extend(nodes.iter().map(Key::from))
            }
            Self::SetTarget(target) => keys.push(Key::target(&target.label)),
            Self::TopUp { .. } => keys.push(Key::Guard(Self::TOP_UP_GUARD.into())),
            Self::RemoveLockDirs(requests) => keys.extend(requests.iter().map(Key::from)),
            _ => {}
        }
        keys
    }

    /// Keeps launchers that see the same shortfall at the same moment from each making it up.
    pub const TOP_UP_GUARD: &str = "min-ready";
}
