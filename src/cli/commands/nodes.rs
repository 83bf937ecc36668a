//! The filters of `list`, and `delete` and `hold`.

use std::time::Duration;

use anyhow::bail;
use slipway_driver::{LabelName, NodeId, PoolName, ProviderName, TenantName};
use slipway_model::LockAfter;
use slipway_model::records::NodeState;
use slipway_model::text::printable;
use slipway_model::time::Time;
use slipway_zookeeper::Store;
use tokio::time::{Instant, timeout_at};

use super::{config, with_store};
use crate::cli::records::{self, Unavailable};
use crate::cli::{next_event, print};
use crate::config::Loader;
use crate::observe::tables::{Listing, NodeFilter};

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

pub async fn mark(loader: &Loader, id: &str, state: NodeState) -> anyhow::Result<()> {
    let id = NodeId::from(id);
    with_store(loader, async |store| match set_state(store, &id, state, LockAfter::Unlock).await? {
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
        let Some(provider) = config.backends.get(&name) else {
            let name = printable(&name);
            return Ok(print(format!("Provider {name} for node {id} not defined on this launcher"))?);
        };
        // Marked first, so that a launcher finishes the work if this command does not.
        if !set_state(store, &id, NodeState::Deleting, LockAfter::Hold).await? {
            return print_not_found(&id);
        }
        let backend = provider.backend();
        records::finish_deleting(store, &*backend, &id, &config.zookeeper).await?;
        print_row(store, &id)
    })
    .await
}

/// Waits for the node's lock. Gives whether there is such a node.
async fn set_state(
    store: &mut Store,
    id: &NodeId,
    state: NodeState,
    then: LockAfter,
) -> anyhow::Result<bool> {
    let (deadline, mut is_waiting) = (Instant::now() + LOCK_TIMEOUT, false);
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
            other => return Err(other.into()),
        }
        let Ok(event) = timeout_at(deadline, next_event(store)).await else {
            bail!("node {id} is still locked after {LOCK_TIMEOUT:?}; a job or a launcher is using it");
        };
        event?;
    }
}

fn print_row(store: &Store, id: &NodeId) -> anyhow::Result<()> {
    let filter = NodeFilter { ids: vec![id.clone()], ..NodeFilter::default() };
    Ok(print(Listing::Nodes { filter, detail: false }.table(store.mirror()).text())?)
}

fn print_not_found(id: &NodeId) -> anyhow::Result<()> {
    Ok(print(format!("Node id {id} not found"))?)
}
