//! The filters of `list`, and `delete` and `hold`.

use std::time::Duration;

use anyhow::bail;
use slipway_driver::{Name, NodeId};
use tokio::time::{Instant, timeout_at};

use super::{config, with_store};
use crate::cli::records::{self, Unavailable};
use crate::cli::{next_news, print};
use crate::launcher::Loader;
use crate::observe::printable;
use crate::observe::tables::{Listing, NodeFilter};
use crate::store::records::NodeState;
use crate::store::{Store, Then};
use crate::time::Time;

const LOCK_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Filter {
    /// Only nodes of these providers
    #[arg(long, value_delimiter = ',')]
    provider: Vec<String>,
    /// Only nodes of these pools
    #[arg(long, value_delimiter = ',')]
    pool: Vec<String>,
    /// Only nodes with one of these labels
    #[arg(long, value_delimiter = ',')]
    label: Vec<String>,
    /// Only nodes that count against these tenants
    #[arg(long, value_delimiter = ',')]
    tenant: Vec<String>,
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
        let names = |names: Vec<String>| Vec::from_iter(names.into_iter().map(Name::from));
        Self {
            ids: Vec::new(),
            providers: names(filter.provider),
            pools: names(filter.pool),
            labels: names(filter.label),
            tenants: names(filter.tenant),
            states: filter.state,
        }
    }
}

pub async fn mark(loader: &Loader, id: &str, state: NodeState) -> anyhow::Result<()> {
    let id = NodeId::from(id);
    with_store(loader, async |store| match set_state(store, &id, state, Then::Unlock).await? {
        true => print_row(store, &id),
        false => print_not_found(&id),
    })
    .await
}

pub async fn delete_now(loader: &Loader, id: &str) -> anyhow::Result<()> {
    let (id, config) = (NodeId::from(id), config(loader)?);
    with_store(loader, async |store| {
        let Some(name) = store.mirror().node(&id).map(|node| node.provider.clone()) else {
            return print_not_found(&id);
        };
        let Some(provider) = config.providers.get(&name) else {
            let name = printable(&name);
            return Ok(print(format!("Provider {name} for node {id} not defined on this launcher"))?);
        };
        // Marked first, so that a launcher finishes the work if this command does not.
        if !set_state(store, &id, NodeState::Deleting, Then::Hold).await? {
            return print_not_found(&id);
        }
        let backend = provider.backend();
        records::finish_deleting(store, &*backend, &id).await?;
        print_row(store, &id)
    })
    .await
}

/// Waits for the node's lock. Gives whether there is such a node.
async fn set_state(store: &mut Store, id: &NodeId, state: NodeState, then: Then) -> anyhow::Result<bool> {
    let (deadline, mut is_waiting) = (Instant::now() + LOCK_PATIENCE, false);
    loop {
        let written = records::edit(store, id, then, |node| node.state(state, Time::now()));
        let Err(error) = written.await else { return Ok(true) };
        match error.downcast()? {
            Unavailable::Gone(_) => return Ok(false),
            Unavailable::Locked(_) if is_waiting => {}
            Unavailable::Locked(_) => {
                eprintln!("Waiting for the lock of node {id}");
                is_waiting = true;
            }
            refusal => return Err(refusal.into()),
        }
        let Ok(news) = timeout_at(deadline, next_news(store)).await else {
            bail!("node {id} is still locked after {LOCK_PATIENCE:?}; a job or a launcher is using it");
        };
        news?;
    }
}

fn print_row(store: &Store, id: &NodeId) -> anyhow::Result<()> {
    let filter = NodeFilter { ids: vec![id.clone()], ..NodeFilter::default() };
    Ok(print(Listing::Nodes { filter, detail: false }.table(store.mirror()).text())?)
}

fn print_not_found(id: &NodeId) -> anyhow::Result<()> {
    Ok(print(format!("Node id {id} not found"))?)
}
