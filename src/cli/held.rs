//! `slipway kubeconfig` and `slipway ssh`: the ways into a held node.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use slipway_driver::{Connection, NodeId};
use slipway_keyscan::HostKey;
use slipway_launcher::bounded;
use slipway_model::Mirror;
use slipway_model::records::{Node, NodeState};

use super::{Format, as_child, kubeconfig, print, program, snapshot};
use crate::config::Loader;

/// The node's name in the file of known hosts, whatever its address and port.
const ALIAS: &str = "slipway-node";

#[derive(clap::Args)]
pub struct KubeconfigArgs {
    /// A node on hold
    node_id: NodeId,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct SshArgs {
    /// A server or a static host's slot
    node_id: NodeId,
    /// The private key, such as the executor's
    #[arg(short, value_name = "FILE", value_parser = program::path())]
    identity: Option<PathBuf>,
    /// The account, in place of the job's
    #[arg(long)]
    user: Option<String>,
    /// Print the address and the host keys, and do not connect
    #[arg(long)]
    json: bool,
    /// Runs on the node, in place of a shell
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// Where a job finds a server or a static host.
#[derive(Serialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
    pub user: String,
    host_keys: Vec<String>,
}

impl Address {
    /// `None` for a node in a cluster, and for one that has no address yet.
    pub fn of(node: &Node) -> Option<Self> {
        let info = node.info();
        let Some(Connection::Port(port)) = info.connection_port.filter(|_| !is_in_cluster(node)) else {
            return None;
        };
        let (user, host_keys) =
            (info.username.unwrap_or_else(|| "zuul".to_owned()), info.host_keys.unwrap_or_default());
        Some(Self { host: info.interface_ip.filter(|it| !it.is_empty())?, port, user, host_keys })
    }
}

fn is_in_cluster(node: &Node) -> bool {
    matches!(node.info().connection_type.as_deref(), Some("kubectl" | "namespace" | "project"))
}

async fn find(loader: &Loader, id: &NodeId) -> anyhow::Result<(NodeId, Node)> {
    let id = id.padded();
    let look = |mirror: &Mirror| mirror.node(&id).cloned();
    let node = snapshot(loader, |store| look(store.mirror())).await?;
    Ok((id.clone(), node.with_context(|| format!("there is no node {id}; `slipway list` shows them"))?))
}

pub async fn kubeconfig(args: KubeconfigArgs, loader: &Loader) -> anyhow::Result<ExitCode> {
    let setup = loader.load()?;
    let (id, node) = find(loader, &args.node_id).await?;
    let provider = &node.provider;
    let backend = setup
        .backends
        .get(provider)
        .with_context(|| format!("this file lacks {provider}, the provider of node {id}"))?
        .backend();
    let credentials = backend
        .credentials()
        .with_context(|| format!("node {id} is in no cluster; try `slipway ssh {id}`"))?;
    // Any other node's token is, or will be, a job's.
    ensure!(
        node.state == NodeState::Hold,
        "node {id} is {}, and not held; `slipway hold {id}` holds one that no job has",
        node.state
    );
    let connection = bounded(credentials.connection_to(&node.external_ref(&id))).await;
    let config = kubeconfig::of(&[connection.with_context(|| format!("node {id}"))?]).unwrap_or_default();
    print(if args.format.json {
        config.to_string()
    } else {
        serde_saphyr::to_string(&config)?.trim_end().to_owned()
    })?;
    Ok(ExitCode::SUCCESS)
}

pub async fn ssh(args: SshArgs, loader: &Loader) -> anyhow::Result<ExitCode> {
    let (id, node) = find(loader, &args.node_id).await?;
    ensure!(!is_in_cluster(&node), "node {id} is in a cluster; try `slipway kubeconfig {id}`");
    let mut address =
        Address::of(&node).with_context(|| format!("node {id} is {}, and has no address", node.state))?;
    address.user = args.user.unwrap_or(address.user);
    if args.json {
        print(serde_json::to_string(&address)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(other) = node.info().connection_type.filter(|it| !matches!(&**it, "ssh" | "network_cli")) {
        bail!("node {id} is reached by {other}, and not by SSH; --json prints its address");
    }
    // A record's text must not become an option, nor reach the shell of a ProxyCommand.
    for word in [&address.host, &address.user] {
        let is_plain =
            word.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@".contains(c)) && !word.starts_with('-');
        ensure!(is_plain, "{word:?} is no plain name or address");
    }
    let mut ssh = tokio::process::Command::new("ssh");
    let mut known_hosts = tempfile::Builder::new().prefix("slipway-known-hosts-").tempfile()?;
    if address.host_keys.is_empty() {
        eprintln!("Node {id} has no recorded host keys, so ssh goes by your own settings");
    } else {
        address
            .host_keys
            .iter()
            .flat_map(|text| HostKey::find_in(text))
            .try_for_each(|key| writeln!(known_hosts, "{ALIAS} {key}"))?;
        let own = [
            format!("UserKnownHostsFile=\"{}\"", known_hosts.path().display()),
            format!("HostKeyAlias={ALIAS}"),
        ];
        let strict = [
            "GlobalKnownHostsFile=/dev/null",
            "StrictHostKeyChecking=yes",
            "CheckHostIP=no",
            "UpdateHostKeys=no",
            "ControlPath=none",
        ];
        ssh.args(own.iter().map(String::as_str).chain(strict).flat_map(|option| ["-o", option]));
    }
    ssh.args(args.identity.iter().flat_map(|file| ["-i".as_ref(), file.as_os_str()]));
    ssh.args(["-p", &address.port.to_string(), "-l", &address.user, "--", &address.host]).args(&args.command);
    let mut child = ssh.kill_on_drop(true).spawn().context("cannot run ssh")?;
    Ok(as_child(child.wait().await?))
}
