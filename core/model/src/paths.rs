//! Where things are in ZooKeeper.

use std::fmt::Write;

use slipway_types::{HostAddress, LabelName, Name, NodeId, RequestId};

/// The node requests.
pub const REQUESTS: &str = "/nodepool/requests";
/// The requests' lock directories.
pub const REQUEST_LOCKS: &str = "/nodepool/requests-lock";
/// The nodes, each with its lock directory.
pub const NODES: &str = "/nodepool/nodes";
/// The tree of nodepool-builder.
pub const IMAGES: &str = "/nodepool/images";
/// The registry of pools.
pub const POOLS: &str = "/nodepool/components/pool";
/// The registry of launchers.
pub const LAUNCHERS: &str = "/nodepool/components/launcher";
/// The elections, each a lock directory.
pub const ELECTIONS: &str = "/nodepool/elections";
/// The directory of the site's id.
pub const SITE: &str = "/slipway/v1/site";
/// The remembered keys of fixed hosts.
pub const HOST_KEYS: &str = "/slipway/v1/host-keys";
/// The pools' heartbeats.
pub const HEARTBEATS: &str = "/slipway/v1/sightings";
/// The owners of the providers with fixed hosts.
pub const OWNERS: &str = "/slipway/v1/owners";
/// The launchers' statuses.
pub const STATUSES: &str = "/slipway/v1/bulletins";
/// The notes on slow launches.
pub const NOTES: &str = "/slipway/v1/launches";
/// The reasons of recent declines.
pub const FAILURES: &str = "/slipway/v1/failures";
/// The drains of providers, pools and hosts.
pub const DRAINS: &str = "/slipway/v1/drains";
/// The number of spare nodes that each label with `max-ready` should have.
pub const TARGETS: &str = "/slipway/v1/targets";
/// The guards, whose versions keep two launchers from taking the same quota.
pub const GUARDS: &str = "/slipway/v1/guards";

/// The one child of [`SITE`].
pub(super) const SITE_RECORD: &str = "id";

/// The roots that a session watches recursively.
pub const WATCHED: &[&str] = &["/nodepool", "/slipway"];
/// The directories whose children the mirror holds.
pub const MIRRORED: [&str; 15] = [
    REQUESTS,
    REQUEST_LOCKS,
    NODES,
    POOLS,
    ELECTIONS,
    SITE,
    HOST_KEYS,
    HEARTBEATS,
    OWNERS,
    STATUSES,
    NOTES,
    FAILURES,
    DRAINS,
    TARGETS,
    GUARDS,
];

/// The rest of a path in nodepool-builder's tree.
pub fn below_images(path: &str) -> Option<&str> {
    path.strip_prefix(IMAGES)?.strip_prefix('/')
}

/// One thing that the mirror holds: a record together with its lock, if it can have one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    /// A node request.
    Request(RequestId),
    /// A node.
    Node(NodeId),
    /// A pool's registration.
    Pool(Name),
    /// An election, which is a lock without a record.
    Election(Name),
    /// The site's id.
    Site(Name),
    /// The remembered keys of one SSH server.
    HostKeys(Name),
    /// A pool's heartbeat.
    Heartbeat(Name),
    /// The owner of a provider with fixed hosts.
    Owner(Name),
    /// A part of a launcher's status.
    LauncherStatus(Name),
    /// The note on a node's launch.
    Note(NodeId),
    /// The reasons why a request was declined.
    Failure(RequestId),
    /// A drain.
    Drain(Name),
    /// A label's target for spare nodes.
    Target(Name),
    /// A guard.
    Guard(Name),
}

/// Which of a key's znodes a path is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part<'a> {
    /// The record itself.
    Record,
    /// The directory of the record's lock.
    LockDir,
    /// The child of that directory with this name.
    Contender(&'a str),
}

impl Key {
    /// The election whose winner sends the ensemble's gauges to statsd.
    pub fn stats_election() -> Self {
        Self::Election("stats".into())
    }

    /// The key of the site's id.
    pub fn site() -> Self {
        Self::Site(SITE_RECORD.into())
    }

    /// The key of an SSH server's remembered keys.
    pub fn host_keys(address: &HostAddress) -> Self {
        Self::HostKeys(znode_name(&[&address.name, &address.port.to_string()]))
    }

    /// The key of a label's target for spare nodes.
    pub fn target(label: &LabelName) -> Self {
        Self::Target(znode_name(&[label]))
    }

    /// The record's path.
    pub fn path(&self) -> String {
        match self {
            Self::Request(id) => format!("{REQUESTS}/{id}"),
            Self::Node(id) => format!("{NODES}/{id}"),
            Self::Pool(name) => format!("{POOLS}/{name}"),
            Self::Election(name) => format!("{ELECTIONS}/{name}"),
            Self::Site(name) => format!("{SITE}/{name}"),
            Self::HostKeys(name) => format!("{HOST_KEYS}/{name}"),
            Self::Heartbeat(name) => format!("{HEARTBEATS}/{name}"),
            Self::Owner(name) => format!("{OWNERS}/{name}"),
            Self::LauncherStatus(name) => format!("{STATUSES}/{name}"),
            Self::Note(id) => format!("{NOTES}/{id}"),
            Self::Failure(id) => format!("{FAILURES}/{id}"),
            Self::Drain(name) => format!("{DRAINS}/{name}"),
            Self::Target(name) => format!("{TARGETS}/{name}"),
            Self::Guard(name) => format!("{GUARDS}/{name}"),
        }
    }

    /// The path of the lock's directory, for a record that can be locked.
    pub fn lock_dir(&self) -> Option<String> {
        match self {
            Self::Request(id) => Some(format!("{REQUEST_LOCKS}/{id}")),
            Self::Node(id) => Some(format!("{NODES}/{id}/lock")),
            Self::Election(_) => Some(self.path()),
            _ => None,
        }
    }

    /// The key that a path belongs to. `None` for a path that the mirror does not hold.
    pub fn parse(path: &str) -> Option<(Self, Part<'_>)> {
        let below = |dir: &'static str| Some((dir, path.strip_prefix(dir)?.strip_prefix('/')?));
        let (dir, rest) = MIRRORED.into_iter().find_map(below)?;
        let mut steps = rest.split('/');
        let name = steps.next().filter(|name| !name.is_empty())?;
        Some(match (dir, steps.next(), steps.next(), steps.next()) {
            (REQUESTS, None, ..) => (Self::Request(name.into()), Part::Record),
            (REQUEST_LOCKS, None, ..) => (Self::Request(name.into()), Part::LockDir),
            (REQUEST_LOCKS, Some(child), None, _) => (Self::Request(name.into()), Part::Contender(child)),
            (NODES, None, ..) => (Self::Node(name.into()), Part::Record),
            (NODES, Some("lock"), None, _) => (Self::Node(name.into()), Part::LockDir),
            (NODES, Some("lock"), Some(child), None) => (Self::Node(name.into()), Part::Contender(child)),
            (POOLS, None, ..) => (Self::Pool(name.into()), Part::Record),
            (ELECTIONS, None, ..) => (Self::Election(name.into()), Part::LockDir),
            (ELECTIONS, Some(child), None, _) => (Self::Election(name.into()), Part::Contender(child)),
            (SITE, None, ..) => (Self::Site(name.into()), Part::Record),
            (HOST_KEYS, None, ..) => (Self::HostKeys(name.into()), Part::Record),
            (HEARTBEATS, None, ..) => (Self::Heartbeat(name.into()), Part::Record),
            (OWNERS, None, ..) => (Self::Owner(name.into()), Part::Record),
            (STATUSES, None, ..) => (Self::LauncherStatus(name.into()), Part::Record),
            (NOTES, None, ..) => (Self::Note(name.into()), Part::Record),
            (FAILURES, None, ..) => (Self::Failure(name.into()), Part::Record),
            (DRAINS, None, ..) => (Self::Drain(name.into()), Part::Record),
            (TARGETS, None, ..) => (Self::Target(name.into()), Part::Record),
            (GUARDS, None, ..) => (Self::Guard(name.into()), Part::Record),
            _ => return None,
        })
    }
}

impl From<&RequestId> for Key {
    fn from(id: &RequestId) -> Self {
        Self::Request(id.clone())
    }
}

impl From<&NodeId> for Key {
    fn from(id: &NodeId) -> Self {
        Self::Node(id.clone())
    }
}

/// Whether a listing is above the default of `jute.maxbuffer`. Servers send it all the same, and our client and
/// kazoo take it, but Java's drops its connection.
pub fn outgrows_a_packet(children: &[String]) -> bool {
    const PACKET: usize = 0xfffff;
    children.iter().map(|name| size_of::<i32>() + name.len()).sum::<usize>() > PACKET
}

/// Joins any texts into one znode name, such that different texts give different names.
pub fn znode_name(parts: &[&str]) -> Name {
    let mut name = String::new();
    for (index, part) in parts.iter().enumerate() {
        name.extend((index > 0).then_some(':'));
        for byte in part.bytes() {
            if byte.is_ascii_alphanumeric() || b"-_".contains(&byte) {
                name.push(byte.into());
            } else {
                let _ = write!(name, "%{byte:02X}");
            }
        }
    }
    name.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_lead_to_their_keys() {
        let (request, node) = (Key::Request("200-1".into()), Key::Node("7".into()));
        for (path, expected) in [
            ("/nodepool/requests/200-1", Some((request.clone(), Part::Record))),
            ("/nodepool/requests-lock/200-1", Some((request.clone(), Part::LockDir))),
            ("/nodepool/requests-lock/200-1/c", Some((request, Part::Contender("c")))),
            ("/nodepool/nodes/7/lock/c", Some((node, Part::Contender("c")))),
            ("/nodepool/nodes/7/other", None),
            ("/nodepool/nodes/", None),
            ("/nodepool/images/jammy", None),
        ] {
            assert_eq!(Key::parse(path), expected, "{path}");
        }
    }

    #[test]
    fn a_packet_holds_the_names_of_58_000_requests() {
        let listing = |count| vec!["200-0000000001".to_owned(); count];
        assert_eq!([58_000, 59_000].map(|count| outgrows_a_packet(&listing(count))), [false, true]);
    }

    #[test]
    fn any_text_makes_a_distinct_znode_name() {
        assert_eq!(&*znode_name(&["a/b", "c:ü"]), "a%2Fb:c%3A%C3%BC");
    }
}
