//! Why a request waits, why a pool declines it, and why a node is deleted.

use std::fmt;

use slipway_driver::{Name, RequestId, Shortfall};

use crate::store::Scope;
use crate::store::records::PoolKey;

#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    pub request: RequestId,
    /// Each with the pool that it is about: ours, a peer's or one that has left.
    pub reasons: Vec<(PoolKey, Wait)>,
    /// How many later requests are just like it, and so wait for the same reasons.
    pub followers: usize,
}

impl Waiting {
    /// The first of those that do not only point to another pool.
    pub fn main(&self) -> Option<&(PoolKey, Wait)> {
        self.reasons.iter().min_by_key(|(_, wait)| match wait {
            Wait::Preferred(_) | Wait::BetterPool | Wait::Undecided => 2,
            Wait::Peer { .. } | Wait::Departed => 1,
            _ => 0,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Starting,
    Unreachable(String),
    Unusable {
        label: Name,
        why: String,
    },
    Limit(Scope, Shortfall),
    /// There is room, but it is kept for earlier requests.
    Behind(Scope),
    BackendFull(String),
    NoFreeSlot(Name),
    Checking,
    Concurrency(u32),
    Locks,
    Preferred(Name),
    BetterPool,
    Share,
    /// Another launcher's pool can serve it.
    Peer {
        paused: bool,
    },
    /// Another launcher's pool cannot serve it, and has yet to say so.
    Undecided,
    Departed,
}

impl Wait {
    /// The kind of a wait that has no reasons.
    pub const NO_POOL: &str = "no-pool";

    /// For metrics and JSON.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Starting => "provider-starting",
            Self::Unreachable(_) => "backend-unreachable",
            Self::Unusable { .. } => "label-unusable",
            Self::Limit(scope, _) | Self::Behind(scope) => match scope {
                Scope::Tenant(_) => "tenant-limit",
                Scope::Pool(_) => "pool-limit",
                Scope::Provider(_) => "backend-quota",
            },
            Self::BackendFull(_) => "backend-full",
            Self::NoFreeSlot(_) => "no-free-slot",
            Self::Checking => "checking",
            Self::Concurrency(_) => "max-concurrency",
            Self::Locks => "locks",
            Self::Preferred(_) | Self::BetterPool | Self::Share | Self::Peer { .. } | Self::Undecided => {
                "other-pool"
            }
            Self::Departed => "pool-restarting",
        }
    }

    /// Whether the pool should tell those of a worse priority to go ahead.
    pub fn pauses_the_pool(&self) -> bool {
        match self {
            Self::Limit(scope, _) | Self::Behind(scope) => !matches!(scope, Scope::Tenant(_)),
            Self::Unreachable(_)
            | Self::Unusable { .. }
            | Self::BackendFull(_)
            | Self::NoFreeSlot(_)
            | Self::Locks => true,
            _ => false,
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Starting => write!(f, "the provider is starting"),
            Self::Unreachable(why) => write!(f, "the backend is unreachable: {why}"),
            Self::Unusable { label, why } => write!(f, "label {label} cannot be launched yet: {why}"),
            Self::Limit(scope, shortfall) => write!(f, "{scope} is full: {shortfall}"),
            Self::Behind(scope) => write!(f, "the room in {scope} is kept for earlier requests"),
            Self::BackendFull(why) => write!(f, "the backend has no room: {why}"),
            Self::NoFreeSlot(label) => write!(f, "too few slots with label {label} are free"),
            Self::Checking => write!(f, "its ready nodes are being checked"),
            Self::Concurrency(limit) => write!(f, "the provider is at max-concurrency {limit}"),
            Self::Locks => write!(f, "the launcher holds as many locks as one session may"),
            Self::Preferred(provider) => write!(f, "the request prefers provider {provider}"),
            Self::BetterPool => write!(f, "a pool of a better priority has room"),
            Self::Share => write!(f, "it is left to an equal pool of another launcher for a moment"),
            Self::Peer { paused: false } => write!(f, "its launcher has not taken the request yet"),
            Self::Peer { paused: true } => write!(f, "its launcher has paused it"),
            Self::Undecided => write!(f, "it lacks the labels, and its launcher has not declined yet"),
            Self::Departed => write!(f, "it left the registry a short while ago, and may be restarting"),
        }
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.reasons.is_empty() {
            return write!(f, "no pool is registered");
        }
        let lines: Vec<_> = self.reasons.iter().map(|(pool, wait)| format!("{pool}: {wait}")).collect();
        write!(f, "{}", lines.join("; "))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    MissingLabel(Name),
    SwitchedOff,
    TooManyNodes { most: usize },
    TooLarge { most: usize },
    NeverFits(Scope, Shortfall),
    TooFewSlots(Name),
    LaunchesNothing,
    Unusable { label: Name, why: String },
    Unreachable(String),
    NoRoomForSpare(Wait),
    LaunchFailed { label: Name, attempts: u32, why: String },
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingLabel(label) => write!(f, "the pool does not offer label {label}"),
            Self::SwitchedOff => write!(f, "the pool is switched off by max-servers 0"),
            Self::TooManyNodes { most } => write!(f, "the request asks for more than {most} nodes"),
            Self::TooLarge { most } => write!(f, "the request's record is larger than {} KiB", most / 1024),
            Self::NeverFits(scope, shortfall) => write!(f, "it can never fit {scope}: {shortfall}"),
            Self::TooFewSlots(label) => {
                write!(f, "its hosts have too few slots with label {label} for this request")
            }
            Self::LaunchesNothing => {
                write!(f, "the request wants new nodes, and the pool has only fixed hosts")
            }
            Self::Unusable { label, why } => write!(f, "label {label} cannot be launched: {why}"),
            Self::Unreachable(why) => write!(f, "the backend has been unreachable for too long: {why}"),
            Self::NoRoomForSpare(wait) => write!(f, "no spare node is launched while {wait}"),
            Self::LaunchFailed { label, attempts: 1, why } => write!(f, "launching {label} failed: {why}"),
            Self::LaunchFailed { label, attempts, why } => {
                write!(f, "launching {label} failed {attempts} times, last with: {why}")
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Used,
    /// Its launcher or its job went away.
    Abandoned,
    /// Someone else set it to `deleting`, or an earlier deletion failed.
    Marked,
    LaunchFailed,
    Unwanted,
    ReadyAge,
    HoldAge,
    Dead(String),
    NoSuchSlot,
    NoSuchPool,
    RoomFor(RequestId),
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Used => write!(f, "it has been used"),
            Self::Abandoned => write!(f, "its holder has gone"),
            Self::Marked => write!(f, "it is marked for deletion"),
            Self::LaunchFailed => write!(f, "its launch failed"),
            Self::Unwanted => write!(f, "no request wants it any more"),
            Self::ReadyAge => write!(f, "it has reached max-ready-age"),
            Self::HoldAge => write!(f, "its hold has expired"),
            Self::Dead(why) => write!(f, "it cannot be used: {why}"),
            Self::NoSuchSlot => write!(f, "the configuration has no slot for it"),
            Self::NoSuchPool => write!(f, "no launcher has its pool any more"),
            Self::RoomFor(request) => write!(f, "request {request} needs the room"),
        }
    }
}
