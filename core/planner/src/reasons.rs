//! Why a request waits, why a pool declines it, and why a node is deleted or retired.
//!
//! The alternate form of a reason, `{:#}`, leaves out the backend's words, which are not for everyone.

use std::fmt;
use std::sync::Arc;

use slipway_model::Scope;
use slipway_model::records::{Decline, Drain, PoolKey};
use slipway_model::time::Time;
use slipway_types::{LabelName, ProviderName, RequestId, Shortfall};

/// The most pools that a line about a waiting request names.
const MAX_POOLS_SHOWN: usize = 3;

/// A request that a pass has left in the queue.
#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    /// The request.
    pub request: RequestId,
    /// The reason of each pool: ours, a peer's or one that has left.
    pub reasons: Arc<[(PoolKey, WaitReason)]>,
    /// How many more pools could serve it, and are left out of `reasons`.
    pub omitted: usize,
    /// How many later requests are just like it, and so wait for the same reasons.
    pub followers: usize,
}

impl Waiting {
    /// The reason that tells the most.
    pub fn main(&self) -> Option<&(PoolKey, WaitReason)> {
        self.reasons.iter().min_by_key(|(_, wait)| wait.rank())
    }
}

/// Why one pool does not serve a request now.
#[derive(Clone, Debug, PartialEq)]
pub enum WaitReason {
    /// The provider's first probe has yet to end.
    Starting,
    /// An admin has paused the pool, or a host that the request needs.
    Drained(Box<Drain>),
    /// The backend is down, with its last error.
    Unreachable(String),
    /// Launches fail by the backend's fault, and the pool's breaker is open. It has the last error.
    Failing(String),
    /// The pool cannot schedule such pods, and another has room. It has the scheduler's words.
    Unschedulable(String),
    /// A label has a fault that may pass.
    Unusable {
        /// The label.
        label: LabelName,
        /// The backend's words.
        why: String,
    },
    /// The request would pass a limit.
    Limit(Scope, Shortfall),
    /// There is room, but it is reserved for earlier requests.
    Behind(Scope),
    /// An earlier request found no room for any node, so this one was not evaluated.
    Full(Scope, Option<Shortfall>),
    /// The backend has answered "no room", and the pool backs off.
    BackendFull {
        /// The backend's words.
        why: String,
        /// The end of the back-off.
        until: Time,
    },
    /// The fixed hosts with the label are busy or down.
    NoFreeSlot(LabelName),
    /// Its nodes would be slots, and their backing nodes are slow to come.
    NoBacking,
    /// Its ready nodes are being checked.
    Checking,
    /// The provider has as many launches running as this limit allows.
    Concurrency(u32),
    /// The launcher holds as many locks as one session may.
    Locks,
    /// The request prefers this other provider.
    Preferred(ProviderName),
    /// A pool of a better priority has room.
    BetterPool,
    /// It is the turn of an equal pool of another launcher.
    PeersTurn,
    /// The pool is another launcher's, and can serve it.
    Peer {
        /// The pool says that it is full or down.
        paused: bool,
    },
    /// The pool is another launcher's, and has answered nothing for so long that it is passed over.
    Silent,
    /// The pool is another launcher's, lacks a label, and has yet to decline.
    Undecided,
    /// The pool has just left the registry, and may be restarting.
    Departed,
    /// The pool cannot serve it, and has not had to say so yet.
    Unable(Box<DeclineReason>),
    /// Seen only from outside: the launcher's next step is to take it.
    Imminent,
}

impl From<&Drain> for WaitReason {
    fn from(drain: &Drain) -> Self {
        Self::Drained(Box::new(drain.clone()))
    }
}

impl WaitReason {
    /// Whether the pool's own launcher gives it. Other reasons are about a pool that it only sees in the registry.
    pub fn is_local(&self) -> bool {
        !matches!(self, Self::Peer { .. } | Self::Silent | Self::Undecided)
    }

    /// The kind of a wait that has no reasons.
    pub const NO_POOL: &str = "no-pool";

    /// The kind of a wait for a backing node, in the queue or after it.
    pub const BACKING_NODE: &str = "backing-node";

    /// The name of its kind in metrics and JSON.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Starting => "provider-starting",
            Self::Drained(_) => "drained",
            Self::Unreachable(_) => "backend-unreachable",
            Self::Failing(_) => "backend-failing",
            Self::Unschedulable(_) => "unschedulable",
            Self::Unusable { .. } => "label-unusable",
            Self::Limit(scope, _) | Self::Behind(scope) | Self::Full(scope, _) => match scope {
                Scope::Tenant(_) => "tenant-limit",
                Scope::Pool(_) => "pool-limit",
                Scope::Provider(_) => "backend-quota",
            },
            Self::BackendFull { .. } => "backend-full",
            Self::NoFreeSlot(_) => "no-free-slot",
            Self::NoBacking => Self::BACKING_NODE,
            Self::Checking => "checking",
            Self::Concurrency(_) => "max-concurrency",
            Self::Locks => "locks",
            Self::Preferred(_)
            | Self::BetterPool
            | Self::PeersTurn
            | Self::Peer { .. }
            | Self::Silent
            | Self::Undecided => "other-pool",
            Self::Departed => "pool-restarting",
            Self::Unable(refusal) => refusal.kind(),
            Self::Imminent => "imminent",
        }
    }

    /// How little the reason tells, from 0 up. Some reasons only point to another pool.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Imminent => 0,
            Self::Peer { .. } | Self::Silent | Self::Departed => 2,
            Self::Preferred(_) | Self::BetterPool | Self::Undecided => 3,
            Self::Unable(_) => 4,
            _ => 1,
        }
    }

    /// Whether earlier requests will be served by the pool first.
    pub fn is_for_a_turn(&self) -> bool {
        self.rank() == 1 || matches!(self, Self::Peer { .. })
    }

    /// Whether the pool could launch nothing for the request, however much room it had.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(
            self,
            Self::Starting
                | Self::Drained(_)
                | Self::Unreachable(_)
                | Self::Failing(_)
                | Self::Unusable { .. }
        )
    }

    /// Whether the pool should tell those of a worse priority to go ahead.
    pub fn pauses_the_pool(&self) -> bool {
        match self {
            Self::Limit(scope, _) | Self::Behind(scope) | Self::Full(scope, _) => !scope.is_tenant(),
            Self::Drained(_)
            | Self::Unreachable(_)
            | Self::Failing(_)
            | Self::Unusable { .. }
            | Self::BackendFull { .. }
            | Self::NoFreeSlot(_)
            | Self::NoBacking
            | Self::Locks => true,
            Self::Starting
            | Self::Unschedulable(_)
            | Self::Checking
            | Self::Concurrency(_)
            | Self::Preferred(_)
            | Self::BetterPool
            | Self::PeersTurn
            | Self::Peer { .. }
            | Self::Silent
            | Self::Undecided
            | Self::Departed
            | Self::Unable(_)
            | Self::Imminent => false,
        }
    }
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Starting => write!(f, "the provider is starting"),
            Self::Drained(drain) => drain.fmt(f),
            Self::Unreachable(why) => quote(f, format_args!("the backend is unreachable"), why),
            Self::Failing(why) => {
                quote(f, format_args!("launches keep failing, so one request at a time tries"), why)
            }
            Self::Unschedulable(why) => {
                quote(f, format_args!("it cannot schedule such pods, and another pool has room"), why)
            }
            Self::Unusable { label, why } => {
                quote(f, format_args!("label {label} cannot be launched yet"), why)
            }
            Self::Limit(scope, shortfall) => write!(f, "{scope} is full: {shortfall}"),
            Self::Behind(scope) => write!(f, "the room in {scope} is reserved for earlier requests"),
            Self::Full(scope, Some(shortfall)) => write!(f, "{scope} is full: {}", shortfall.usage()),
            Self::Full(scope, None) => {
                write!(f, "{scope} is full, or its room is reserved for earlier requests")
            }
            Self::BackendFull { why, until } => quote(
                f,
                format_args!("the pool is backing off until {until}, as the backend has no room"),
                why,
            ),
            Self::NoFreeSlot(label) => write!(f, "too few slots with label {label} are free"),
            Self::NoBacking => write!(f, "others are waiting for its backing nodes, or for their room"),
            Self::Checking => write!(f, "its ready nodes are being checked"),
            Self::Concurrency(limit) => write!(f, "the provider is at max-concurrency {limit}"),
            Self::Locks => write!(f, "the launcher holds as many locks as one session may"),
            Self::Preferred(provider) => write!(f, "the request prefers provider {provider}"),
            Self::BetterPool => write!(f, "a pool of a better priority has room"),
            Self::PeersTurn => write!(f, "it is left to an equal pool of another launcher for a moment"),
            Self::Peer { paused: false } => write!(f, "its launcher has not taken the request yet"),
            Self::Peer { paused: true } => write!(f, "its launcher has paused it"),
            Self::Silent => write!(f, "its launcher has answered nothing for two minutes"),
            Self::Undecided => write!(f, "it lacks the labels, and its launcher has not declined yet"),
            Self::Unable(refusal) => refusal.fmt(f),
            Self::Imminent => write!(f, "it has room, and its launcher should take the request at once"),
            Self::Departed => write!(f, "it offered the labels a short while ago, and may be restarting"),
        }
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.reasons.is_empty() {
            return write!(f, "no pool is registered");
        }
        let mut shown = Vec::from_iter(self.reasons.iter());
        if shown.len() > MAX_POOLS_SHOWN {
            shown.sort_by_key(|(_, wait)| wait.rank());
            shown.truncate(MAX_POOLS_SHOWN);
        }
        let mut lines = Vec::from_iter(shown.iter().map(|(pool, wait)| format!("{pool}: {wait}")));
        let more = self.reasons.len() - shown.len() + self.omitted;
        lines.extend((more > 0).then(|| format!("`slipway explain` has the reasons of {more} more")));
        write!(f, "{}", lines.join("; "))
    }
}

/// Why a pool will never serve a request.
#[derive(Clone, Debug, PartialEq)]
pub enum DeclineReason {
    /// The pool does not offer the label.
    MissingLabel(LabelName),
    /// The pool has `max-servers: 0`.
    SwitchedOff,
    /// The request has too many labels.
    TooManyNodes {
        /// The limit.
        most: usize,
    },
    /// The request's record is too large.
    TooLarge {
        /// The limit in bytes.
        most: usize,
    },
    /// The records of its nodes do not fit in one transaction.
    Oversized,
    /// The request alone would pass a limit.
    NeverFits(Scope, Shortfall),
    /// The fixed hosts have too few slots with the label.
    TooFewSlots(LabelName),
    /// The request wants new nodes from a pool of fixed hosts.
    LaunchesNothing,
    /// A min-ready request wants a label whose nodes are made for one request.
    PerRequest,
    /// A label has a fault that will not pass, or has lasted too long.
    Unusable {
        /// The label.
        label: LabelName,
        /// The backend's words.
        why: String,
    },
    /// The backend has been down for too long, with its last error.
    Unreachable(String),
    /// Launches have failed by the backend's fault for too long, last with this error.
    Failing(String),
    /// One of the request's fields makes no sense.
    Malformed(String),
    /// A min-ready request would have to wait for this reason.
    NoRoomForSpare(WaitReason),
    /// A node has failed for good, or has used up its attempts.
    LaunchFailed {
        /// The node's label.
        label: LabelName,
        /// The attempts that were made.
        attempts: u32,
        /// The last error.
        why: String,
    },
}

impl DeclineReason {
    /// The name of its kind in JSON.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::MissingLabel(_) => "missing-label",
            Self::SwitchedOff => "switched-off",
            Self::TooManyNodes { .. } | Self::TooLarge { .. } | Self::Oversized => "too-large",
            Self::NeverFits(..) | Self::TooFewSlots(_) | Self::LaunchesNothing | Self::PerRequest => {
                "never-fits"
            }
            Self::Unusable { .. } => "label-unusable",
            Self::Unreachable(_) => "backend-unreachable",
            Self::Failing(_) => "backend-failing",
            Self::Malformed(_) => "malformed",
            Self::NoRoomForSpare(wait) => wait.kind(),
            Self::LaunchFailed { .. } => "launch-failed",
        }
    }

    pub(crate) fn record(&self, pool: PoolKey) -> Decline {
        Decline { pool, kind: self.kind().into(), reason: self.to_string(), summary: format!("{self:#}") }
    }
}

impl fmt::Display for DeclineReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingLabel(label) => write!(f, "the pool does not offer label {label}"),
            Self::PerRequest => {
                write!(f, "the label's nodes are made for one request, so none is kept ready")
            }
            Self::SwitchedOff => write!(f, "the pool is switched off by max-servers 0"),
            Self::TooManyNodes { most } => write!(f, "the request asks for more than {most} nodes"),
            Self::TooLarge { most } => write!(f, "the request's record is larger than {} KiB", most / 1024),
            Self::Oversized => write!(f, "the records of its nodes are too large for one write to ZooKeeper"),
            Self::NeverFits(scope, shortfall) => write!(f, "it can never fit {scope}: {shortfall}"),
            Self::TooFewSlots(label) => {
                write!(f, "its hosts have too few slots with label {label} for this request")
            }
            Self::LaunchesNothing => {
                write!(f, "the request wants new nodes, and the pool has only fixed hosts")
            }
            Self::Unusable { label, why } => quote(f, format_args!("label {label} cannot be launched"), why),
            Self::Unreachable(why) => {
                quote(f, format_args!("the backend has been unreachable for longer than outage-timeout"), why)
            }
            Self::Failing(why) => {
                quote(f, format_args!("launches have kept failing for longer than outage-timeout"), why)
            }
            Self::Malformed(flaw) => write!(f, "the request makes no sense: {flaw}"),
            Self::NoRoomForSpare(wait) => {
                f.write_str("no spare node is launched while ").and_then(|()| wait.fmt(f))
            }
            Self::LaunchFailed { label, attempts: 1, why } => {
                quote(f, format_args!("launching {label} failed"), why)
            }
            Self::LaunchFailed { label, attempts, why } => {
                let last = if f.alternate() { "" } else { ", last with" };
                quote(f, format_args!("launching {label} failed {attempts} times{last}"), why)
            }
        }
    }
}

/// Why a node is deleted.
#[derive(Clone, Debug, PartialEq)]
pub enum DeleteReason {
    /// Its job has ended.
    Used,
    /// Its launcher or its job went away.
    Abandoned,
    /// Someone else set it to `deleting`, or an earlier deletion failed.
    Marked,
    /// Its launch failed.
    LaunchFailed,
    /// Its pod has found no machine, and its request has moved on.
    Unschedulable,
    /// Its request has gone, and no other can take it.
    Unwanted,
    /// It has been spare for `max-ready-age`.
    ReadyAge,
    /// Its hold has expired.
    HoldAge,
    /// A check or an audit has found this defect.
    Dead(String),
    /// It is a slot that the configuration no longer has.
    NoSuchSlot,
    /// It is spare, and no launcher has its pool.
    NoSuchPool,
    /// It is spare, and its pool no longer offers its label.
    NoSuchLabel,
    /// It is spare, and its pool takes no requests.
    SwitchedOff,
    /// It is spare, and its pool or host is drained.
    Drained,
    /// It is spare, and its label has changed since it was made.
    Outdated,
    /// It is spare, and this request needs its room.
    RoomFor(RequestId),
    /// It is spare, and beyond the target of a label that has or had `max-ready`.
    Surplus,
    /// It is a spare slot that min-ready does not ask for.
    SurplusSlot,
    /// It is a spare slot, and jobs wait for the room that its backing node takes.
    RoomForJobs,
}

impl fmt::Display for DeleteReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Used => write!(f, "it has been used"),
            Self::Abandoned => write!(f, "its holder has gone"),
            Self::Marked => write!(f, "it is marked for deletion"),
            Self::LaunchFailed => write!(f, "its launch failed"),
            Self::Unschedulable => write!(f, "it cannot be scheduled"),
            Self::Unwanted => write!(f, "no request wants it any more"),
            Self::ReadyAge => write!(f, "it has reached max-ready-age"),
            Self::HoldAge => write!(f, "its hold has expired"),
            Self::Dead(why) => write!(f, "it cannot be used: {why}"),
            Self::NoSuchSlot => write!(f, "the configuration has no slot for it"),
            Self::NoSuchPool => write!(f, "no launcher has its pool any more"),
            Self::NoSuchLabel => write!(f, "its pool no longer offers its label"),
            Self::SwitchedOff => write!(f, "its pool is switched off"),
            Self::Drained => write!(f, "a drain covers it"),
            Self::Outdated => write!(f, "its label has changed since it was made"),
            Self::RoomFor(request) => write!(f, "request {request} needs the room"),
            Self::Surplus => write!(f, "its label has more spare nodes than its target"),
            Self::SurplusSlot => write!(f, "it has been spare beyond min-ready for grace-time"),
            Self::RoomForJobs => write!(f, "jobs need the room of its backing node"),
        }
    }
}

/// Why a backing node gets no more jobs.
#[derive(Clone, Debug, PartialEq)]
pub enum RetireReason {
    /// A check, a key scan or a restore has ruled it out.
    Dead(String),
    /// Its lease says that it has failed, or its record is no longer `in-use`.
    Failed,
    /// Its pool or host is drained.
    Drained,
    /// Its lease says that it is retired.
    Retired,
    /// It has reached `max-age`.
    MaxAge,
    /// The label of its slots has gone, or has another `backing-label` now.
    NoSuchLabel,
    /// It has been empty for `grace-time`.
    Idle,
    /// No launcher runs the provider of its slots.
    Unowned,
    /// Its own provider has been removed or renamed, so no pool counts it.
    Stranded,
    /// This request for another tenant's or label's first backing node needs its room.
    RoomFor(RequestId),
}

impl RetireReason {
    /// Whether even a slot that the node has already must get no job.
    pub fn bars_its_slots(&self) -> bool {
        matches!(self, Self::Dead(_) | Self::Failed | Self::Drained)
    }
}

impl fmt::Display for RetireReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dead(why) => write!(f, "it cannot be used: {why}"),
            Self::Failed => write!(f, "it is marked as failed"),
            Self::Drained => write!(f, "a drain covers it"),
            Self::Retired => write!(f, "it has been retired"),
            Self::MaxAge => write!(f, "it has reached max-age"),
            Self::NoSuchLabel => write!(f, "the label of its slots has changed or gone"),
            Self::Idle => write!(f, "it is empty, and its grace-time and min-retention-time have passed"),
            Self::Stranded => {
                write!(f, "no launcher has its own provider, and another pool offers its label")
            }
            Self::Unowned => write!(f, "no launcher runs the provider of its slots"),
            Self::RoomFor(request) => write!(f, "request {request} needs the room"),
        }
    }
}

fn quote(f: &mut fmt::Formatter<'_>, ours: fmt::Arguments, backends: &str) -> fmt::Result {
    if f.alternate() { f.write_fmt(ours) } else { write!(f, "{ours}: {backends}") }
}
