//! How to reach ZooKeeper.

use rustls::pki_types::ServerName;
use slipway_model::config::{Server, Tls, ZooKeeper};
use slipway_yaml::Section;

/// ZooKeeper's usual port for TLS.
const DEFAULT_PORT: u16 = 2281;

/// The settings that the secure file can replace.
#[derive(Default)]
pub(super) struct Overrides {
    servers: Vec<Server>,
    chroot: Option<String>,
    tls: Option<Tls>,
}

pub(super) fn read(root: &Section, secure: Overrides) -> ZooKeeper {
    let Overrides { servers, chroot, tls } = Overrides::read(root, secure);
    ZooKeeper {
        servers,
        chroot,
        tls,
        timeout: root.get("zookeeper-timeout").unwrap_or(ZooKeeper::default().timeout),
    }
}

impl Overrides {
    /// Reads what `secure` does not set. The rest goes unchecked, as it may be a placeholder.
    pub(super) fn read(root: &Section, mut secure: Self) -> Self {
        let replaced = |key| {
            if root.has(key) {
                root.note(key, "replaced as a whole by the secure file");
            }
        };
        if secure.servers.is_empty() {
            let entries = root.sections("zookeeper-servers");
            secure.servers = entries.iter().filter_map(read_server).collect();
            secure.chroot = chroot(&entries);
        } else {
            replaced("zookeeper-servers");
        }
        if secure.tls.is_none() {
            secure.tls = root.section("zookeeper-tls").and_then(|tls| read_tls(&tls));
        } else {
            replaced("zookeeper-tls");
        }
        secure
    }
}

fn read_server(entry: &Section) -> Option<Server> {
    let port = entry.get("port").unwrap_or(DEFAULT_PORT);
    let written: String = entry.require_ungated("host")?;
    let host = written.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(&written);
    if ServerName::try_from(host).is_err() {
        let hint = if host.contains(':') { "; a port goes under its own key, port" } else { "" };
        entry.ungated().error("host", format!("{written:?} is neither a DNS name nor an address{hint}"));
    }
    Some(Server { host: host.to_owned(), port })
}

fn read_tls(tls: &Section) -> Option<Tls> {
    if tls.is_empty() {
        return None;
    }
    let [ca, cert, key] = ["ca", "cert", "key"].map(|key| tls.require_ungated(key));
    let verify_hostname = tls.get("verify-hostname");
    Some(Tls { ca: ca?, cert: cert?, key: key?, verify_hostname })
}

/// An ensemble has one chroot, whichever of its entries gives it.
fn chroot(entries: &[Section]) -> Option<String> {
    let mut chosen: Option<String> = None;
    for entry in entries {
        let Some(written) = entry.get::<String>("chroot").filter(|path| !path.is_empty()) else { continue };
        let steps = || written.split('/').filter(|step| !step.is_empty());
        if !written.starts_with('/') || steps().any(|step| matches!(step, "." | "..")) {
            entry.ungated().error("chroot", "expected a path that starts with / and has no . or .. in it");
            continue;
        }
        let path = format!("/{}", steps().collect::<Vec<_>>().join("/"));
        let first = chosen.get_or_insert_with(|| path.clone());
        if *first != path {
            entry
                .ungated()
                .error("chroot", format!("an earlier server has {first}, and all must have the same"));
        }
    }
    chosen.filter(|path| path != "/")
}
