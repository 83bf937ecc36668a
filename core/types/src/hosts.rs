//! Fixed hosts, whose slots are handed out instead of new nodes.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{LabelName, Name};

/// What tells hosts apart. In a slot's record these are `hostname`, `username` and `connection_port`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId {
    /// The host's DNS name or address.
    pub name: Name,
    /// The account to which Zuul logs in.
    pub username: Name,
    /// The port to which Zuul connects.
    pub port: u16,
}

impl HostId {
    /// The host's SSH server.
    pub fn address(&self) -> HostAddress {
        HostAddress { name: self.name.clone(), port: self.port }
    }
}

/// One SSH server. Hosts that differ only in `username` share it, and its keys.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostAddress {
    /// The server's DNS name or address.
    pub name: Name,
    /// The server's port.
    pub port: u16,
}

impl fmt::Display for HostAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.name, self.port)
    }
}

/// SSH host keys, each a type, a space and Base64.
pub type KnownKeys = BTreeMap<HostAddress, Vec<String>>;

impl fmt::Display for HostId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{} port {}", self.username, self.name, self.port)
    }
}

/// What a fixed host offers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// The labels. Each slot answers to all of them.
    pub labels: Vec<LabelName>,
    /// How many jobs can use it at once.
    pub slots: u32,
}

/// A pool's hosts.
#[derive(Debug, Default)]
pub struct Hosts {
    all: BTreeMap<HostId, Host>,
    by_label: BTreeMap<LabelName, Vec<(HostId, u32)>>,
}

impl Hosts {
    /// The host, if the pool has it.
    pub fn get(&self, id: &HostId) -> Option<&Host> {
        self.all.get(id)
    }

    /// The ids of all hosts.
    pub fn ids(&self) -> impl Iterator<Item = &HostId> {
        self.all.keys()
    }

    /// The hosts that have the label.
    pub fn offering(&self, label: &LabelName) -> impl Iterator<Item = &HostId> + use<'_> {
        self.by_label.get(label).into_iter().flatten().map(|(id, _)| id)
    }

    /// Every slot that answers to the label, as its host and its number.
    pub fn slots(&self, label: &LabelName) -> impl Iterator<Item = (&HostId, u32)> + use<'_> {
        let hosts = self.by_label.get(label).into_iter().flatten();
        hosts.flat_map(|(id, slots)| (0..*slots).map(move |slot| (id, slot)))
    }
}

impl FromIterator<(HostId, Host)> for Hosts {
    fn from_iter<I: IntoIterator<Item = (HostId, Host)>>(hosts: I) -> Self {
        let mut hosts = Self { all: hosts.into_iter().collect(), by_label: BTreeMap::new() };
        for (id, host) in &hosts.all {
            for label in &host.labels {
                hosts.by_label.entry(label.clone()).or_default().push((id.clone(), host.slots));
            }
        }
        hosts
    }
}
