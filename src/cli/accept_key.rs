//! `slipway accept-key`.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;
use slipway_driver::{HostAddress, HostId};
use slipway_keyscan::{Depth, HostKey, Target};
use slipway_model::records::RememberedKeys;
use slipway_model::{Key, Txn};
use slipway_zookeeper::{AccessMode, Store};

use super::records::{commit, while_reading};
use super::{Format, open, print};
use crate::config::Loader;

const SCAN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// The host's name, as the configuration has it
    host: String,
    /// Where the name is listed with several ports
    #[arg(long)]
    port: Option<u16>,
    /// Accept only the key with this fingerprint, as `ssh-keygen -l` prints it
    #[arg(long, value_name = "SHA256:...")]
    fingerprint: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, loader: &Loader) -> anyhow::Result<ExitCode> {
    let config = loader.load()?;
    let address = args.choose(config.hosts().map(|(_, host)| host))?;
    let mut store = open(loader, AccessMode::ReadOnly).await?;
    let result = accept(&args, address, &mut store).await;
    store.close().await;
    result.map(|()| ExitCode::SUCCESS)
}

impl Args {
    fn choose(&self, hosts: impl Iterator<Item = HostId>) -> anyhow::Result<HostAddress> {
        let name = &self.host;
        let named = hosts.filter(|it| *it.name == **name && self.port.is_none_or(|port| port == it.port));
        let mut found = BTreeSet::from_iter(named.map(|host| host.address()));
        let ports = Vec::from_iter(found.iter().map(|it| it.port.to_string())).join(", ");
        ensure!(found.len() < 2, "{name} is listed with the ports {ports}; choose one with --port");
        let port = self.port.map(|port| format!(" with port {port}")).unwrap_or_default();
        found.pop_first().with_context(|| format!("no static provider in this file has a host {name}{port}"))
    }
}

async fn accept(args: &Args, address: HostAddress, store: &mut Store) -> anyhow::Result<()> {
    let key = Key::host_keys(&address);
    ensure!(
        store.mirror().has(&key),
        "no keys of {address} are remembered: the file decides by host-key or accept-changed-host-key, or no \
         launcher has reached the host yet"
    );
    let target = Target { host: address.name.clone(), port: address.port, depth: Depth::Keys };
    let scan = while_reading(store, target.probe(SCAN_TIMEOUT, &[])).await?;
    let mut shown = scan.with_context(|| format!("cannot read the keys of {address}"))?.keys;
    if let Some(wanted) = &args.fingerprint {
        let all = HostKey::fingerprints(&shown);
        // Each key comes from a connection of its own, so one key does not vouch for the others.
        shown.retain(|key| key.fingerprint().split(' ').any(|word| word == wanted));
        ensure!(!shown.is_empty(), "nothing was accepted: {address} has {all}");
    }
    let known = store.mirror().known_keys().get(&address).into_iter().flatten();
    let before = Vec::from_iter(known.flat_map(|text| HostKey::find_in(text)));
    let keys = shown.iter().map(HostKey::to_string).collect();
    let bytes = serde_json::to_vec(&RememberedKeys { address: address.clone(), keys })?;
    let replacement = |store: &Store| {
        let mut txn = Txn::default();
        txn.put(store.mirror(), &key, bytes.clone());
        Ok(txn)
    };
    commit(store, replacement).await?;
    let list = |keys: &[HostKey]| Vec::from_iter(keys.iter().map(|key| key.fingerprint().to_owned()));
    Ok(print(if args.format.json {
        json!({"host": address.name, "port": address.port, "before": list(&before), "accepted": list(&shown)})
            .to_string()
    } else if before == shown {
        format!("The keys of {address} have not changed: {}", HostKey::fingerprints(&shown))
    } else {
        let [before, shown] = [before, shown].map(|keys| HostKey::fingerprints(&keys));
        format!("Accepted the keys of {address}\n  now:    {shown}\n  before: {before}")
    })?)
}
