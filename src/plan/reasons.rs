//! Why a request waits, why a pool declines it, and why a node is deleted.
//!
//! The alternate form of a reason, `{:#}`, leaves out the backend's words, which are not for everyone.

use std::fmt;
use std::sync::Arc;

use slipway_driver::{Name, RequestId, Shortfall};

use crate::store::Scope;
use crate::store::records::PoolKey;
use crate::time::Time;

#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    pub request: RequestId,
    /// Each with the pool that it is about: ours, a peer's or one that has left.
    pub reasons: Arc<[(PoolKey, Wait)]>,
    /// How many later requests are just like it, and so wait for the same reasons.
    pub followers: usize,
}

impl Waiting {
    pub fn main(&self) -> Option<&(PoolKey, Wait)> {
        self.reasons.iter().min_by_key(|(_, wait)| wait.rank())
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
    BackendFull {
        why: String,
        until: Time,
    },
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
    /// The pool cannot serve it, and has not had to say so yet.
    Unable(Box<Refusal>),
    /// Seen only from outside: the launcher's next step is to take it.
    Imminent,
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
            Self::BackendFull { .. } => "backend-full",
            Self::NoFreeSlot(_) => "no-free-slot",
            Self::Checking => "checking",
            Self::Concurrency(_) => "max-concurrency",
            Self::Locks => "locks",
            Self::Preferred(_) | Self::BetterPool | Self::Share | Self::Peer { .. } | Self::Undecided => {
                "other-pool"
            }
            Self::Departed => "pool-restarting",
            Self::Unable(refusal) => refusal.kind(),
            Self::Imminent => "imminent",
        }
    }

    /// Lower tells more. Some reasons only point to another pool.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Imminent => 0,
            Self::Peer { .. } | Self::Departed => 2,
            Self::Preferred(_) | Self::BetterPool | Self::Undecided => 3,
            Self::Unable(_) => 4,
            _ => 1,
        }
    }

    /// Whether earlier requests will be served by the pool first.
    pub fn is_for_a_turn(&self) -> bool {
        self.rank() == 1 || matches!(self, Self::Peer { .. })
    }

    /// Whether the pool should tell those of a worse priority to go ahead.
    pub fn pauses_the_pool(&self) -> bool {
        match self {
            Self::Limit(scope, _) | Self::Behind(scope) => !matches!(scope, Scope::Tenant(_)),
            Self::Unreachable(_)
            | Self::Unusable { .. }
            | Self::BackendFull { .. }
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
            Self::Unreachable(why) => quote(f, format_args!("the backend is unreachable"), why),
            Self::Unusable { label, why } => {
                quote(f, format_args!("label {label} cannot be launched yet"), why)
            }
            Self::Limit(scope, shortfall) => write!(f, "{scope} is full: {shortfall}"),
            Self::Behind(scope) => write!(f, "the room in {scope} is kept for earlier requests"),
            Self::BackendFull { why, until } => quote(
                f,
                format_args!("the pool is backing off until {until}, as the backend has no room"),
                why,
            ),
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
    Oversized,
    NeverFits(Scope, Shortfall),
    TooFewSlots(Name),
    LaunchesNothing,
    Bespoke,
    Unusable { label: Name, why: String },
    Unreachable(String),
    NoRoomForSpare(Wait),
    LaunchFailed { label: Name, attempts: u32, why: String },
}

impl Refusal {
    /// For JSON.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::MissingLabel(_) => "missing-label",
            Self::SwitchedOff => "switched-off",
            Self::TooManyNodes { .. } | Self::TooLarge { .. } | Self::Oversized => "too-large",
            Self::NeverFits(..) | Self::TooFewSlots(_) | Self::LaunchesNothing | Self::Bespoke => {
                "never-fits"
            }
            Self::Unusable { .. } => "label-unusable",
            Self::Unreachable(_) => "backend-unreachable",
            Self::NoRoomForSpare(wait) => wait.kind(),
            Self::LaunchFailed { .. } => "launch-failed",
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingLabel(label) => write!(f, "the pool does not offer label {label}"),
            Self::Bespoke => write!(f, "the label's nodes are made for one request, so none is kept ready"),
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
                quote(f, format_args!("the backend has been unreachable for too long"), why)
            }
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

fn quote(f: &mut fmt::Formatter<'_>, ours: fmt::Arguments, backends: &str) -> fmt::Result {
    if f.alternate() { f.write_fmt(ours) } else { write!(f, "{ours}: {backends}") }
}
