//! Where things are in ZooKeeper.

use std::fmt::Write;

use slipway_driver::{HostAddress, Name, NodeId, RequestId};

pub const REQUESTS: &str = "/nodepool/requests";
pub const REQUEST_LOCKS: &str = "/nodepool/requests-lock";
pub const NODES: &str = "/nodepool/nodes";
pub const IMAGES: &str = "/nodepool/images";
pub const POOLS: &str = "/nodepool/components/pool";
pub const LAUNCHERS: &str = "/nodepool/components/launcher";
pub const ELECTIONS: &str = "/nodepool/elections";
pub const SITE: &str = "/slipway/v1/site";
pub const HOST_KEYS: &str = "/slipway/v1/host-keys";
pub const SIGHTINGS: &str = "/slipway/v1/sightings";
pub const OWNERS: &str = "/slipway/v1/owners";
pub const BULLETINS: &str = "/slipway/v1/bulletins";
pub const NOTES: &str = "/slipway/v1/launches";
pub const FAILURES: &str = "/slipway/v1/failures";
pub const GUARDS: &str = "/slipway/v1/guards";

/// The one child of [`SITE`].
pub(super) const SITE_RECORD: &str = "id";

pub const WATCHED: &[&str] = &["/nodepool", "/slipway"];
/// The directories whose children the mirror holds.
pub const MIRRORED: [&str; 13] = [
    REQUESTS,
    REQUEST_LOCKS,
    NODES,
    POOLS,
    ELECTIONS,
    SITE,
    HOST_KEYS,
    SIGHTINGS,
    OWNERS,
    BULLETINS,
    NOTES,
    FAILURES,
    GUARDS,
];

/// One thing that the mirror holds: a record together with its lock, if it can have one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Request(RequestId),
    Node(NodeId),
    Pool(Name),
    /// Only a lock.
    Election(Name),
    Site(Name),
    HostKeys(Name),
    Sighting(Name),
    Owner(Name),
    Bulletin(Name),
    Note(NodeId),
    Failure(RequestId),
    Guard(Name),
}

/// Which of a key's znodes a path is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part<'a> {
    Record,
    LockDir,
    Contender(&'a str),
}

impl Key {
    /// Its holder sends the gauges of the whole cluster to statsd.
    pub fn stats_election() -> Self {
        Self::Election("stats".into())
    }

    pub fn site() -> Self {
        Self::Site(SITE_RECORD.into())
    }

    pub fn host_keys(address: &HostAddress) -> Self {
        Self::HostKeys(znode_name(&[&address.name, &address.port.to_string()]))
    }

    pub fn path(&self) -> String {
        match self {
            Self::Request(id) => format!("{REQUESTS}/{id}"),
            Self::Node(id) => format!("{NODES}/{id}"),
            Self::Pool(name) => format!("{POOLS}/{name}"),
            Self::Election(name) => format!("{ELECTIONS}/{name}"),
            Self::Site(name) => format!("{SITE}/{name}"),
            Self::HostKeys(name) => format!("{HOST_KEYS}/{name}"),
            Self::Sighting(name) => format!("{SIGHTINGS}/{name}"),
            Self::Owner(name) => format!("{OWNERS}/{name}"),
            Self::Bulletin(name) => format!("{BULLETINS}/{name}"),
            Self::Note(id) => format!("{NOTES}/{id}"),
            Self::Failure(id) => format!("{FAILURES}/{id}"),
            Self::Guard(name) => format!("{GUARDS}/{name}"),
        }
    }

    pub fn lock_dir(&self) -> Option<String> {
        match self {
            Self::Request(id) => Some(format!("{REQUEST_LOCKS}/{id}")),
            Self::Node(id) => Some(format!("{NODES}/{id}/lock")),
            Self::Election(_) => Some(self.path()),
            _ => None,
        }
    }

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
            (SIGHTINGS, None, ..) => (Self::Sighting(name.into()), Part::Record),
            (OWNERS, None, ..) => (Self::Owner(name.into()), Part::Record),
            (BULLETINS, None, ..) => (Self::Bulletin(name.into()), Part::Record),
            (NOTES, None, ..) => (Self::Note(name.into()), Part::Record),
            (FAILURES, None, ..) => (Self::Failure(name.into()), Part::Record),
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
