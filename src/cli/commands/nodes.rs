//! The filters of `list`, and `delete` and `hold`.

use std::time::Duration;

use anyhow::bail;
use slipway_driver::{LabelName, NodeId, PoolName, ProviderName, TenantName};
use slipway_model::LockAfter;
use slipway_model::records::{NodeDraft, NodeState};
use slipway_model::text::printable;
use slipway_model::time::Time;
use slipway_zookeeper::Store;
use tokio::time::{Instant, timeout_at};

use super::with_store;
use crate::cli::leaks::{STRANDED_ADVICE, is_run_now};
use crate::cli::records::{self, Unavailable};
use crate::cli::{Format, next_event, print, values};
use crate::config::Loader;
use crate::observe::tables::{HoldEnds, Listing, NodeFilter};

const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Filter {
    /// Only nodes of these providers
    #[arg(long, value_delimiter = ',')]
    provider: Vec<ProviderName>,
    /// Only nodes of these pools
    #[arg(long, value_delimiter = ',')]
    pool: Vec<PoolName>,
    /// Only nodes with one of these labels
    #[arg(long, value_delimiter = ',')]
    label: Vec<LabelName>,
    /// Only nodes that count against these tenants
    #[arg(long, value_delimiter = ',')]
    tenant: Vec<TenantName>,
    /// Only nodes in these states
    #[arg(long, value_delimiter = ',', value_parser = state)]
    state: Vec<NodeState>,
}

fn state(name: &str) -> Result<NodeState, String> {
    let known = NodeState::ALL.into_iter().find(|state| state.to_string() == name);
    known.ok_or_else(|| format!("the states are {}", NodeState::ALL.map(|it| it.to_string()).join(", ")))
}

impl From<Filter> for NodeFilter {
    fn from(filter: Filter) -> Self {
        Self {
            ids: Vec::new(),
            providers: filter.provider,
            pools: filter.pool,
            labels: filter.label,
            tenants: filter.tenant,
            states: filter.state,
        }
    }
}

#[derive(clap::Args)]
pub struct HoldArgs {
    /// The node
    id: NodeId,
    /// Why, for the Comment of `list --detail`
    #[arg(long, value_name = "TEXT", value_parser = values::reason)]
    reason: Option<String>,
    /// Delete the node after this long, such as 90m, 2h or 3d
    #[arg(long = "for", value_name = "DURATION", value_parser = values::length)]
    length: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

pub async fn hold(loader: &Loader, HoldArgs { id, reason, length, format }: HoldArgs) -> anyhow::Result<()> {
    let config = loader.load()?;
    if let Some(most) = config.max_hold_age.filter(|most| length > Some(*most)) {
        eprintln!("The hold ends sooner, at the max-hold-age of {} s", most.as_secs());
    }
    // Without the flags that Nodepool lacks, it does just as Nodepool does.
    let is_plain = reason.is_none() && length.is_none() && !format.json;
    let id = if is_plain { id } else { id.padded() };
    let hold = |node: NodeDraft| {
        let keeps_its_end = reason.is_some() && length.is_none() && node.0.get("state") == "hold";
        let node = if keeps_its_end { node } else { node.state(NodeState::Hold, Time::now()) };
        node.held_for(reason.as_deref(), length)
    };
    with_store(loader, async |store| match change(store, &id, LockAfter::Unlock, hold).await? {
        true => print_row(store, &id, (!is_plain).then(|| HoldEnds::under(&config)), format),
        false if is_plain => print_not_found(&id, format),
        false => bail!("there is no node {id}"),
    })
    .await
}

pub async fn delete(loader: &Loader, id: &str, format: Format) -> anyhow::Result<()> {
    let (id, config) = (NodeId::from(id), loader.load()?);
    with_store(loader, async |store| {
        if store.mirror().lease(&id).is_some() {
            records::retire(store, &id).await?;
            eprintln!("Node {id} is a backing node. Slipway gives it no more jobs, and deletes it once its slots are gone");
        } else if !change(store, &id, LockAfter::Unlock, deleting).await? {
            return print_not_found(&id, format);
        }
        if store.mirror().node(&id).is_some_and(|node| !is_run_now(&config, store.mirror(), &node.provider)) {
            eprintln!("No launcher seems to have the provider of node {id}. If it stays, {STRANDED_ADVICE}");
        }
        print_row(store, &id, None, format)
    })
    .await
}

fn deleting(node: NodeDraft) -> NodeDraft {
    node.state(NodeState::Deleting, Time::now())
}

pub async fn delete_now(loader: &Loader, id: &str, format: Format) -> anyhow::Result<()> {
    let (id, config) = (NodeId::from(id), loader.load()?);
    with_store(loader, async |store| {
        let Some(name) = store.mirror().node(&id).map(|node| node.provider.clone()) else {
            return print_not_found(&id, format);
        };
        let Some(provider) = config.backends.get(&name) else {
            let name = printable(&name);
            return print_excuse(
                &format!("Provider {name} for node {id} not defined on this launcher"),
                format,
            );
        };
        // Marked first, so that a launcher finishes the work if this command does not.
        if !change(store, &id, LockAfter::Hold, deleting).await? {
            return print_not_found(&id, format);
        }
        let backend = provider.backend();
        records::finish_deleting(store, &*backend, &id, &config.zookeeper).await?;
        print_row(store, &id, None, format)
    })
    .await
}

/// Waits for the node's lock. Gives whether there is such a node.
async fn change(
    store: &mut Store,
    id: &NodeId,
    then: LockAfter,
    edit: impl Fn(NodeDraft) -> NodeDraft,
) -> anyhow::Result<bool> {
    let (deadline, mut is_waiting) = (Instant::now() + LOCK_TIMEOUT, false);
    loop {
        let written = records::edit(store, id, then, &edit);
        let Err(error) = written.await else { return Ok(true) };
        match error.downcast()? {
            Unavailable::Gone(_) => return Ok(false),
            Unavailable::Locked(_) if is_waiting => {}
            Unavailable::Locked(_) => {
                eprintln!("Waiting for the lock of node {id}");
                is_waiting = true;
            }
            other => return Err(other.into()),
        }
        let Ok(event) = timeout_at(deadline, next_event(store)).await else {
            bail!("node {id} is still locked after {LOCK_TIMEOUT:?}; a job or a launcher is using it");
        };
        event?;
    }
}

fn print_row(store: &Store, id: &NodeId, holds: Option<HoldEnds>, format: Format) -> anyhow::Result<()> {
    let filter = NodeFilter { ids: vec![id.clone()], ..NodeFilter::default() };
    format.print(&Listing::Nodes { filter, detail: false, holds }.table(store.mirror())).map(drop)
}

fn print_not_found(id: &NodeId, format: Format) -> anyhow::Result<()> {
    if *id != id.padded() {
        eprintln!("As in Nodepool, this command needs the whole id, such as {}", id.padded());
    }
    print_excuse(&format!("Node id {id} not found"), format)
}

/// Nodepool exits with 0 after such a message. It has no `--json`, so there it can be an error.
fn print_excuse(excuse: &str, format: Format) -> anyhow::Result<()> {
    if format.json { bail!("{excuse}") } else { Ok(print(excuse)?) }
}
