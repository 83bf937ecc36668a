//! A provider's part of the configuration.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Amount, HostId, Hosts, Label, LabelName, Pool, PoolName, ProviderName, Resources};
use slipway_keyscan::{Depth, HostKey};
use slipway_yaml::{Field, FromYaml, Names, Section};

use crate::host::Host;
use crate::trust::Trust;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// Each slot is a record in ZooKeeper, so a slip of the finger must not make millions.
const MAX_SLOTS: u32 = 10_000;

#[derive(Debug)]
pub(crate) struct Provider {
    pub name: ProviderName,
    pub pools: BTreeMap<PoolName, Pool>,
    pub hosts: BTreeMap<HostId, Arc<Host>>,
}

impl Provider {
    pub fn read(name: &ProviderName, provider: &Section) -> Self {
        for key in ["rate-limit", "max-calls-in-flight", "call-timeout"] {
            if provider.has(key) {
                provider.note(key, "has no effect on static hosts, which each have their own timeout");
            }
        }
        let (mut pools, mut hosts) = (BTreeMap::new(), BTreeMap::<_, Arc<Host>>::new());
        for (name, pool) in provider.named_by("pools", "name", Names::Unchecked) {
            let name = PoolName::from(name);
            for node in pool.sections("nodes") {
                let host = read_host(&name, &node);
                if let Some(Host { id, pool, .. }) = hosts.insert(host.id.clone(), host.into()).as_deref() {
                    node.warn("name", format!("{id} is repeated, and replaces the entry in pool {pool}"));
                }
            }
            pools.insert(name, Pool::read(&pool, Resources::default()));
        }
        for (name, pool) in &mut pools {
            let members = || hosts.values().filter(|host| host.pool == *name);
            for host in members() {
                for label in &host.common.labels {
                    let label: &mut Label = pool.labels.entry(label.clone()).or_default();
                    label.cost = Resources::instance(Amount::ZERO, Amount::ZERO);
                    label.checked_before_use |= host.is_probed();
                }
            }
            pool.hosts =
                Some(Hosts::from_iter(members().map(|it| (it.id.clone(), it.common.clone()))).into());
        }
        Self { name: name.clone(), pools, hosts }
    }
}

fn read_host(pool: &PoolName, node: &Section) -> Host {
    let old_port = node.get("ssh-port");
    let id = HostId {
        name: node.require("name").unwrap_or_default(),
        username: node.get("username").unwrap_or_else(|| "zuul".into()),
        port: node.get("connection-port").or(old_port).unwrap_or(22),
    };
    let connection_type = node.get("connection-type").unwrap_or_else(|| "ssh".to_owned());
    if connection_type == "winrm" && id.port == 22 && !node.has("connection-port") {
        node.note("connection-type", "the port is 22 unless connection-port is set; WinRM usually has 5986");
    }
    let checking = node.get("host-key-checking").unwrap_or(true);
    let depth = match Depth::of(&connection_type) {
        Depth::Keys if !checking => Depth::Address,
        depth => depth,
    };
    let trust = read_trust(node);
    Host {
        id,
        pool: pool.clone(),
        common: slipway_driver::Host { labels: read_labels(node), slots: read_slots(node) },
        connection_type,
        depth,
        trust,
        timeout: read_timeout(node),
        python_path: node.get("python-path").unwrap_or_else(|| "auto".to_owned()),
        shell_type: node.get("shell-type"),
    }
}

fn read_labels(node: &Section) -> Vec<LabelName> {
    let written = match node.require("labels") {
        Some(Texts::One(text)) => text.split_whitespace().map(str::to_owned).collect(),
        Some(Texts::Many(texts)) => texts,
        None => Vec::new(),
    };
    let mut labels = Vec::new();
    for label in written.into_iter().map(LabelName::from) {
        if !labels.contains(&label) {
            labels.push(label);
        }
    }
    labels
}

fn read_trust(node: &Section) -> Trust {
    const ACCEPT: &str = "accept-changed-host-key";
    let (keys, unreadable) = read_keys(node);
    let accepts_changes = node.get(ACCEPT).unwrap_or(false);
    if keys.is_empty() && unreadable.is_empty() {
        return if accepts_changes { Trust::Any } else { Trust::FirstSeen };
    }
    if accepts_changes {
        node.warn(ACCEPT, "has no effect beside host-key");
    }
    Trust::Pinned { keys, unreadable }
}

/// The keys, and the lines that hold none.
fn read_keys(node: &Section) -> (Vec<HostKey>, Vec<String>) {
    let text = match node.get("host-key") {
        Some(Texts::One(text)) => text,
        Some(Texts::Many(texts)) => texts.join("\n"),
        None => String::new(),
    };
    let (mut keys, mut unreadable, mut comments) = (Vec::new(), Vec::new(), Vec::new());
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        match HostKey::find_in(line) {
            _ if line.starts_with('#') => comments.push(line.to_owned()),
            found if found.is_empty() => unreadable.push(line.to_owned()),
            found => keys.extend(found),
        }
    }
    // Comments alone must not turn the comparison off.
    if keys.is_empty() {
        unreadable.append(&mut comments);
    }
    if !unreadable.is_empty() {
        // The text is not repeated, as it could be a private key.
        node.warn("host-key", "expected public keys, each a type and Base64 as in a .pub file");
    }
    (keys, unreadable)
}

fn read_slots(node: &Section) -> u32 {
    let wanted = node.get::<i64>("max-parallel-jobs").unwrap_or(1);
    let slots = u32::try_from(wanted.max(0)).unwrap_or(MAX_SLOTS).min(MAX_SLOTS);
    if i64::from(slots) != wanted {
        node.warn("max-parallel-jobs", format!("is not between 0 and {MAX_SLOTS}, and counts as {slots}"));
    }
    slots
}

fn read_timeout(node: &Section) -> Duration {
    let timeout = node.get("timeout").unwrap_or(DEFAULT_TIMEOUT);
    if timeout.is_zero() {
        node.warn("timeout", format!("no host answers in no time, so it is {} s", DEFAULT_TIMEOUT.as_secs()));
        return DEFAULT_TIMEOUT;
    }
    timeout
}

enum Texts {
    One(String),
    Many(Vec<String>),
}

impl FromYaml for Texts {
    fn expected() -> String {
        "text or a list of texts".to_owned()
    }

    fn from_yaml(field: &Field) -> Option<Self> {
        String::from_yaml(field).map(Self::One).or_else(|| Vec::from_yaml(field).map(Self::Many))
    }
}
