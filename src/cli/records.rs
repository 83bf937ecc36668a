//! Writing a node's record from outside a launcher.

use std::time::Duration;

use anyhow::Context;
use slipway_driver::{Backend, NodeId, RequestId, SiteId};
use tokio::time::timeout;

use super::next_news;
use crate::launcher;
use crate::store::records::{Node, NodeDraft, NodeState, RequestState, Site};
use crate::store::{Done, Fault, Key, Mirror, News, Store, Then, Txn};
use crate::time::Time;

/// For ZooKeeper to answer.
pub const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("someone has deleted node {0}")]
    Gone(NodeId),
    #[error("node {0} is locked: a job or a launcher is using it")]
    Locked(NodeId),
    #[error("node {0} belongs to the fulfilled request {1}: a job is about to use it")]
    HandedOver(NodeId, RequestId),
    #[error("node {0} is held; `slipway delete {0}` ends the hold")]
    Held(NodeId),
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

/// Removes a node's record, unless a job or a launcher is counting on it. A sweep then finds its resource.
pub async fn remove(store: &mut Store, id: &NodeId) -> anyhow::Result<()> {
    remove_if(store, id, |_| Ok(())).await
}

/// As [`remove`], if `check` passes the very record that is removed.
pub async fn remove_if(
    store: &mut Store,
    id: &NodeId,
    check: impl Fn(&Node) -> Result<(), Unavailable>,
) -> anyhow::Result<()> {
    let removal = |store: &Store| {
        let (mirror, mut txn) = (store.mirror(), Txn::default());
        check(available(mirror, id, &mut txn)?)?;
        txn.remove(mirror, id);
        Ok(txn)
    };
    commit(store, removal).await.map(drop)
}

/// Changes a node's record under its lock, unless a job or a launcher is counting on it.
pub async fn edit(
    store: &mut Store,
    id: &NodeId,
    then: Then,
    change: impl Fn(NodeDraft) -> NodeDraft,
) -> anyhow::Result<()> {
    let update = |store: &Store| {
        let (mirror, mut txn) = (store.mirror(), Txn::default());
        let draft = change(available(mirror, id, &mut txn)?.edit());
        txn.update(mirror, id, Some(draft.0.to_bytes()), then);
        Ok(txn)
    };
    commit(store, update).await.map(drop)
}

/// No lock protects a node between its request's fulfilment and its job's start. A launcher can fulfil the request
/// without writing the node, so `txn` is made to fail if the request has changed.
fn available<'a>(mirror: &'a Mirror, id: &NodeId, txn: &mut Txn) -> Result<&'a Node, Unavailable> {
    let node = mirror.node(id).ok_or_else(|| Unavailable::Gone(id.clone()))?;
    if mirror.lock(&id.into()).is_theirs() {
        return Err(Unavailable::Locked(id.clone()));
    }
    let request =
        node.allocated_to.as_ref().filter(|it| node.state == NodeState::Ready && !mirror.is_gone(it));
    if let Some(request) = request {
        if mirror
            .request(request)
            .is_some_and(|it| it.state == RequestState::Fulfilled && it.nodes.contains(id))
        {
            return Err(Unavailable::HandedOver(id.clone(), request.clone()));
        }
        txn.require_unchanged(mirror, request);
    }
    Ok(node)
}

/// Makes the site's id if no launcher has yet.
pub async fn site_id(store: &mut Store) -> anyhow::Result<SiteId> {
    let creation = |store: &Store| {
        let mut txn = Txn::default();
        match store.mirror().site() {
            Some(_) => txn.require(Key::site()),
            None => {
                let site = Site::new(uuid::Uuid::new_v4(), None);
                txn.put(store.mirror(), &Key::site(), serde_json::to_vec(&site)?);
            }
        }
        Ok(txn)
    };
    commit(store, creation).await?;
    Ok(store.mirror().site().context("the site's id has gone")?.id.clone())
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

/// Keeps the mirror current meanwhile.
pub async fn while_reading<T>(store: &mut Store, work: impl Future<Output = T>) -> anyhow::Result<T> {
    let mut work = std::pin::pin!(work);
    loop {
        tokio::select! {
            done = &mut work => return Ok(done),
            news = next_news(store) => drop(news?),
        }
    }
}
