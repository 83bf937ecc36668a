//! Writing a node's record from outside a launcher.

use std::time::Duration;

use anyhow::{Context, ensure};
use slipway_driver::{Backend, NodeId};
use tokio::time::timeout;

use super::next_news;
use crate::launcher;
use crate::store::records::{Node, NodeDraft, NodeState};
use crate::store::{Done, Fault, Mirror, News, Store, Then, Txn};
use crate::time::Time;

/// For ZooKeeper to answer.
pub const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("someone has deleted node {0}")]
    Gone(NodeId),
    #[error("node {0} is locked: a job or a launcher is using it")]
    Locked(NodeId),
}

/// The node is marked first, so that a launcher finishes the work if this does not.
pub async fn delete_node(store: &mut Store, backend: &dyn Backend, id: &NodeId) -> anyhow::Result<()> {
    edit(store, id, Then::Hold, |node| node.state(NodeState::Deleting, Time::now())).await?;
    finish_deleting(store, backend, id).await
}

/// For a node that is `deleting` under our lock.
pub async fn finish_deleting(store: &mut Store, backend: &dyn Backend, id: &NodeId) -> anyhow::Result<()> {
    let resource = launcher::resource(id, store.mirror().node(id).context("the node has gone")?);
    launcher::delete_resource(backend, &resource)
        .await
        .with_context(|| format!("node {id} is left to a launcher to delete"))?;
    let removal = |store: &Store| {
        let mut txn = Txn::default();
        txn.remove(store.mirror(), id);
        Ok(txn)
    };
    commit(store, removal).await.map(drop)
}

/// As [`rewrite`], unless a request is counting on the node.
pub async fn edit(
    store: &mut Store,
    id: &NodeId,
    then: Then,
    change: impl Fn(NodeDraft) -> NodeDraft,
) -> anyhow::Result<()> {
    rewrite(store, id, then, |mirror, node| {
        if let Some(request) = node.allocated_to.as_ref().filter(|it| mirror.request(it).is_some()) {
            anyhow::bail!("node {id} is allocated to request {request}: a job is about to use it");
        }
        Ok(change(node.edit()))
    })
    .await
}

/// Changes a node's record under its lock.
pub async fn rewrite(
    store: &mut Store,
    id: &NodeId,
    then: Then,
    change: impl Fn(&Mirror, &Node) -> anyhow::Result<NodeDraft>,
) -> anyhow::Result<()> {
    let update = |store: &Store| {
        let (mirror, mut txn) = (store.mirror(), Txn::default());
        let node = mirror.node(id).ok_or_else(|| Unavailable::Gone(id.clone()))?;
        ensure!(!mirror.lock(&id.into()).is_theirs(), Unavailable::Locked(id.clone()));
        txn.update(mirror, id, Some(change(mirror, node)?.0.to_bytes()), then);
        Ok(txn)
    };
    commit(store, update).await.map(drop)
}

/// Writes the transaction again whenever another's change has come first. The mirror then shows that change.
pub async fn commit(
    store: &mut Store,
    write: impl Fn(&Store) -> anyhow::Result<Txn>,
) -> anyhow::Result<Vec<Done>> {
    let tries = async {
        let txn = write(store)?;
        let mut sent = store.commit(txn);
        loop {
            for news in next_news(store).await? {
                match news {
                    News::Committed(ticket, Err(Fault::Refused { .. })) if ticket == sent => {
                        let txn = write(store)?;
                        sent = store.commit(txn);
                    }
                    News::Committed(ticket, result) if ticket == sent => return anyhow::Ok(result?),
                    _ => {}
                }
            }
        }
    };
    timeout(PATIENCE, tries).await.context("ZooKeeper has not taken the node's record")?
}
