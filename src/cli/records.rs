//! Writing a node's record from outside a launcher.

use std::time::Duration;

use anyhow::Context;
use slipway_driver::{Backend, NodeId, RequestId, SiteId};
use slipway_model::config::ZooKeeper;
use slipway_model::records::{Node, NodeDraft, NodeState, RequestState, Site, SiteOrigin};
use slipway_model::time::Time;
use slipway_model::{Key, LockAfter, Mirror, OpResult, Txn, ZkError};
use slipway_zookeeper::{Store, StoreEvent};
use tokio::time::timeout;

use super::next_event;

/// How long ZooKeeper has to answer a write.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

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
    #[error(
        "node {0} is a backing node: a hold on one of its slots keeps it, and `slipway delete {0}` retires it"
    )]
    Backing(NodeId),
}

/// The node is marked first, so that a launcher finishes the work if this does not.
pub async fn delete_node(
    store: &mut Store,
    backend: &dyn Backend,
    id: &NodeId,
    zookeeper: &ZooKeeper,
) -> anyhow::Result<()> {
    edit(store, id, LockAfter::Hold, |node| node.state(NodeState::Deleting, Time::now())).await?;
    finish_deleting(store, backend, id, zookeeper).await
}

/// Deletes the resource and the record of a node that is `deleting` under our lock.
pub async fn finish_deleting(
    store: &mut Store,
    backend: &dyn Backend,
    id: &NodeId,
    zookeeper: &ZooKeeper,
) -> anyhow::Result<()> {
    let node = store.mirror().node(id).context("the node has gone")?;
    if store.mirror().site().is_some_and(|site| site.is_copy(zookeeper.root()) || site.has_copied(node)) {
        eprintln!(
            "The record of node {id} is a copy from another chroot, so its resource is left to that site"
        );
    } else {
        let deletion = slipway_launcher::delete(backend, &node.external_ref(id)).await;
        deletion.with_context(|| format!("node {id} is left to a launcher to delete"))?;
    }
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
    then: LockAfter,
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

/// Marks a backing node as failed. It gets no more jobs, and the launcher of its slots gives it back once it is empty.
pub async fn retire(store: &mut Store, id: &NodeId) -> anyhow::Result<()> {
    let update = |store: &Store| {
        let (mirror, mut txn) = (store.mirror(), Txn::default());
        let (node, lease) =
            mirror.node(id).zip(mirror.lease(id)).ok_or_else(|| Unavailable::Gone(id.clone()))?;
        txn.put(mirror, &id.into(), node.edit().leased(Some(&lease.ended(false))).0.to_bytes());
        Ok(txn)
    };
    commit(store, update).await.map(drop)
}

/// No lock protects a node between its request's fulfilment and its job's start. A launcher can fulfil the request
/// without writing the node, so `txn` is made to fail if the request has changed.
fn available<'a>(mirror: &'a Mirror, id: &NodeId, txn: &mut Txn) -> Result<&'a Node, Unavailable> {
    let node = mirror.node(id).ok_or_else(|| Unavailable::Gone(id.clone()))?;
    if mirror.lease(id).is_some() {
        return Err(Unavailable::Backing(id.clone()));
    }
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

/// Makes the site's id if no launcher has yet, or if the tree has only a copy of another's.
pub async fn site_id(store: &mut Store, zookeeper: &ZooKeeper) -> anyhow::Result<SiteId> {
    let creation = |store: &Store| {
        let (mut txn, before) = (Txn::default(), store.mirror().site());
        if before.is_some_and(|site| !site.is_copy(zookeeper.root())) {
            txn.require(Key::site());
        } else {
            let origin = if before.is_some() { SiteOrigin::Copied } else { SiteOrigin::New };
            let site = Site::new(uuid::Uuid::new_v4(), origin, before, zookeeper.root(), Time::now());
            txn.put(store.mirror(), &Key::site(), serde_json::to_vec(&site)?);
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
) -> anyhow::Result<Vec<OpResult>> {
    let tries = async {
        let txn = write(store)?;
        let mut sent = store.commit(txn);
        loop {
            for event in next_event(store).await? {
                match event {
                    StoreEvent::Committed(ticket, Err(ZkError::Rejected { .. })) if ticket == sent => {
                        let txn = write(store)?;
                        sent = store.commit(txn);
                    }
                    StoreEvent::Committed(ticket, result) if ticket == sent => return anyhow::Ok(result?),
                    _ => {}
                }
            }
        }
    };
    timeout(WRITE_TIMEOUT, tries).await.context("ZooKeeper has not taken the record")?
}

/// Keeps the mirror current meanwhile.
pub async fn while_reading<T>(store: &mut Store, work: impl Future<Output = T>) -> anyhow::Result<T> {
    let mut work = std::pin::pin!(work);
    loop {
        tokio::select! {
            done = &mut work => return Ok(done),
            event = next_event(store) => drop(event?),
        }
    }
}
