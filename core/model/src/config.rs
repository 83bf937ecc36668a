//! A launcher's configuration, as data. The program reads it from `nodepool.yaml`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use slipway_types::{
    Backing, HostId, Hosts, Label, LabelName, Name, Pool, PoolName, ProviderName, Resources, TenantName,
};

use crate::records::PoolKey;

/// Everything in the file but the drivers' own settings.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// How to reach ZooKeeper.
    pub zookeeper: ZooKeeper,
    /// The web server's settings.
    pub webapp: Webapp,
    /// Where and how long the history is kept.
    pub history: History,
    /// The top-level labels.
    pub labels: BTreeMap<LabelName, LabelPolicy>,
    /// The top-level diskimages, without those that are only parents.
    pub diskimages: BTreeMap<Name, DiskImage>,
    /// The longest that any node stays on hold.
    pub max_hold_age: Option<Duration>,
    /// Each tenant's limits.
    pub tenants: BTreeMap<TenantName, Resources>,
    /// The providers whose driver Slipway has.
    pub providers: BTreeMap<ProviderName, Provider>,
    /// The other providers, each with the driver that it names.
    pub left_out: BTreeMap<ProviderName, Name>,
}

impl Config {
    /// The pool, if this file has it.
    pub fn pool(&self, key: &PoolKey) -> Option<&Pool> {
        self.providers.get(&key.provider)?.pools.get(&key.pool)
    }

    /// The label as the pool offers it.
    pub fn label(&self, pool: &PoolKey, label: &LabelName) -> Option<&Label> {
        self.pool(pool)?.labels.get(label)
    }

    /// The backing nodes of a provider's label, if its nodes are slots on such.
    pub fn backing(&self, provider: &ProviderName, label: &LabelName) -> Option<&Backing> {
        self.providers.get(provider)?.pools.values().find_map(|pool| pool.backing.as_ref()?.get(label))
    }

    /// All pools.
    pub fn pools(&self) -> impl Iterator<Item = (PoolKey, &Pool)> {
        self.providers.iter().flat_map(|(name, provider)| {
            provider
                .pools
                .iter()
                .map(|(pool, it)| (PoolKey { provider: name.clone(), pool: pool.clone() }, it))
        })
    }

    /// All fixed hosts, each with its provider.
    pub fn hosts(&self) -> impl Iterator<Item = (ProviderName, HostId)> {
        self.providers.iter().flat_map(|(name, provider)| {
            let hosts = provider.pools.values().filter_map(|pool| pool.hosts.as_deref());
            hosts.flat_map(Hosts::ids).map(|host| (name.clone(), host.clone()))
        })
    }
}

/// How many spare nodes a label has, and for how long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LabelPolicy {
    /// The number of spare nodes to keep, across all launchers.
    pub min_ready: u32,
    /// If set, that number follows demand up to this one.
    pub max_ready: Option<u32>,
    /// The idle node time that following may spend, as a share of the label's busy time.
    pub idle_budget: f64,
    /// The age at which a spare node is deleted.
    pub max_ready_age: Option<Duration>,
}

impl Default for LabelPolicy {
    fn default() -> Self {
        Self { min_ready: 0, max_ready: None, idle_budget: 0.2, max_ready_age: None }
    }
}

impl LabelPolicy {
    /// Whether the label may have spare nodes made for it.
    pub fn wants_spares(&self) -> bool {
        self.min_ready > 0 || self.max_ready > Some(0)
    }
}

/// What scheduling needs to know of a provider.
#[derive(Clone, Debug)]
pub struct Provider {
    /// The name of its driver.
    pub driver: Name,
    /// The priority of its pools that set none. Lower is preferred.
    pub priority: i64,
    /// The most launches at once. `None` is unlimited, and 0 takes no requests.
    pub max_concurrency: Option<u32>,
    /// The attempts for one node in total (`launch-retries`).
    pub attempts: u32,
    /// Its pools.
    pub pools: BTreeMap<PoolName, Pool>,
}

impl Default for Provider {
    fn default() -> Self {
        Self {
            driver: Name::default(),
            priority: 100,
            max_concurrency: None,
            attempts: 1,
            pools: BTreeMap::new(),
        }
    }
}

impl Provider {
    /// Whether its nodes are slots on fixed hosts.
    pub fn has_hosts(&self) -> bool {
        self.pools.values().any(|pool| pool.hosts.is_some())
    }
}

/// How to reach ZooKeeper. A file may leave all of it out, as only commands that connect need it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZooKeeper {
    /// The ensemble's servers.
    pub servers: Vec<Server>,
    /// The chroot. It starts with a slash, and does not end with one.
    pub chroot: Option<String>,
    /// The client's certificate and the CA.
    pub tls: Option<Tls>,
    /// The session's timeout.
    pub timeout: Duration,
}

/// One server of the ensemble.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// A DNS name or an address, without brackets.
    pub host: String,
    /// The server's TLS port.
    pub port: u16,
}

/// The files of `zookeeper-tls`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    /// The CA that has signed the servers' certificates.
    pub ca: PathBuf,
    /// The client's certificate.
    pub cert: PathBuf,
    /// The certificate's private key.
    pub key: PathBuf,
    /// Whether to check the servers' names. `None` checks the name if the server's certificate names any host.
    pub verify_hostname: Option<bool>,
}

impl ZooKeeper {
    /// Whether both lead to one tree, as far as they tell. An ensemble's servers can be replaced, a few at a time.
    pub fn is_same_tree(&self, other: &Self) -> bool {
        self.chroot == other.chroot && self.servers.iter().any(|it| other.servers.contains(it))
    }

    /// The chroot, or `/`.
    pub fn root(&self) -> &str {
        self.chroot.as_deref().unwrap_or("/")
    }
}

impl Default for ZooKeeper {
    fn default() -> Self {
        Self { servers: Vec::new(), chroot: None, tls: None, timeout: Duration::from_secs(10) }
    }
}

/// The web server's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Webapp {
    /// The address to listen on.
    pub address: String,
    /// The port to listen on.
    pub port: u16,
    /// Whether the routes show job names and backends' messages. The port has no login.
    pub details: bool,
}

impl Default for Webapp {
    fn default() -> Self {
        Self { address: "0.0.0.0".to_owned(), port: 8005, details: false }
    }
}

/// The settings of the history of requests and nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct History {
    /// Whether the launcher records it.
    pub enabled: bool,
    /// The database's file. `None` leaves the choice to the environment.
    pub path: Option<PathBuf>,
    /// How many days a record is kept after its end.
    pub days: u32,
    /// The bound on the file's size, in MiB.
    pub max_size: u32,
}

impl Default for History {
    fn default() -> Self {
        Self { enabled: true, path: None, days: 90, max_size: 2048 }
    }
}

/// A top-level diskimage, which nodepool-builder builds.
#[derive(Clone, Debug, PartialEq)]
pub struct DiskImage {
    /// The account to which Zuul logs in.
    pub username: String,
    /// Ansible's `ansible_python_interpreter`.
    pub python_path: String,
    /// Ansible's `ansible_shell_type`.
    pub shell_type: Option<String>,
    /// The file tells the builder not to build it.
    pub paused: bool,
}
