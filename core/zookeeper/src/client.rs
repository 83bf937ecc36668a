//! [`Session`] on a real ensemble, which hides the traps of zookeeper-client.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use futures::future::{BoxFuture, ready};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use slipway_model::time::Time;
use slipway_model::{Mode, Op, OpResult, Read, ReadResult, Rejection, ZkError, config};
use zookeeper_client as zk;

use crate::connect::connect_to_any;
use crate::tls::Credentials;
use crate::{Connector, Event, Session};

/// A server drops the connection on a packet above `jute.maxbuffer`, 1 MiB by default. Refusing the write
/// here keeps one oversized record from costing the connection again and again.
const MAX_WRITE_BYTES: usize = 1_000_000;
/// Covers an operation's header, ACL and chroot.
const OP_OVERHEAD: usize = 128;

pub struct ZooKeeper {
    creates_chroot: bool,
}

impl ZooKeeper {
    pub const FOR_DAEMON: Self = Self { creates_chroot: true };
    /// Fails with [`MissingChroot`] rather than show a mistyped chroot as an empty site.
    pub const FOR_COMMANDS: Self = Self { creates_chroot: false };
}

#[derive(Debug, thiserror::Error)]
#[error("the chroot {0} does not exist: check its spelling, or start a launcher, which creates it")]
pub struct MissingChroot(pub String);

/// Finds what no retry could mend, without touching the network.
pub fn check_settings(settings: &config::ZooKeeper) -> anyhow::Result<()> {
    credentials(settings).map(drop)
}

fn credentials(settings: &config::ZooKeeper) -> anyhow::Result<Credentials> {
    let tls = settings.tls.as_ref().context(
        "zookeeper-tls is not set: Slipway reaches ZooKeeper over TLS only, and needs its ca, cert and key",
    )?;
    ensure!(!settings.servers.is_empty(), "zookeeper-servers names no server");
    Credentials::load(tls)
}

impl Connector for ZooKeeper {
    fn connect(&self, settings: &config::ZooKeeper) -> BoxFuture<'static, anyhow::Result<Arc<dyn Session>>> {
        let (settings, creates_chroot) = (settings.clone(), self.creates_chroot);
        async move { Ok(Arc::new(Client(connect(&settings, creates_chroot).await?)) as Arc<dyn Session>) }
            .boxed()
    }
}

async fn connect(settings: &config::ZooKeeper, creates_chroot: bool) -> anyhow::Result<zk::Client> {
    let client = connect_to_any(settings, &credentials(settings)?).await?;
    let Some(chroot) = &settings.chroot else { return Ok(client) };
    if client.check_stat(chroot).await?.is_none() {
        ensure!(creates_chroot, MissingChroot(chroot.clone()));
        let created = client.mkdir(chroot, &options(Mode::Persistent)).await;
        created.with_context(|| format!("creating the chroot {chroot}"))?;
        tracing::warn!(
            "Created the chroot {chroot}, which did not exist. This is a new site, unless Zuul uses it too"
        );
    }
    client.chroot(chroot.clone()).map_err(|_| anyhow!("{chroot} is no valid chroot"))
}

/// Zuul and Nodepool create and delete below our znodes, so the ACL is open.
fn options(mode: Mode) -> zk::CreateOptions<'static> {
    let mode = match mode {
        Mode::Persistent => zk::CreateMode::Persistent,
        Mode::Ephemeral => zk::CreateMode::Ephemeral,
        Mode::PersistentSequential => zk::CreateMode::PersistentSequential,
        Mode::EphemeralSequential => zk::CreateMode::EphemeralSequential,
    };
    mode.with_acls(zk::Acls::anyone_all())
}

struct Client(zk::Client);

impl Session for Client {
    fn read(&self, reads: Vec<Read>) -> BoxFuture<'static, Result<Vec<ReadResult>, ZkError>> {
        let client = self.0.clone();
        send_now(async move {
            let mut reader = client.new_multi_reader();
            for read in &reads {
                match read {
                    Read::Data(path) | Read::Created(path) | Read::NextSequence(path) => {
                        reader.add_get_data(path)
                    }
                    Read::Children(path) => reader.add_get_children(path),
                }
                .map_err(lost)?;
            }
            let results = reader.commit().await.map_err(lost)?;
            Ok(reads
                .iter()
                .zip(results)
                .map(|(read, result)| found(read, result, client.session_id()))
                .collect())
        })
    }

    fn write(&self, ops: &[Op]) -> BoxFuture<'static, Result<Vec<OpResult>, ZkError>> {
        let (client, ops) = (self.0.clone(), ops.to_vec());
        send_now(async move {
            let mut writer = client.new_multi_writer();
            let mut size = 0;
            for op in &ops {
                size += add(&mut writer, op).map_err(|error| refused(op, error))?;
                if size > MAX_WRITE_BYTES {
                    let rejection = Rejection::TooLarge(MAX_WRITE_BYTES);
                    return Err(ZkError::Rejected { path: op.path().to_owned(), rejection });
                }
            }
            match writer.commit().await {
                Ok(results) => Ok(results.into_iter().map(done).collect()),
                Err(zk::MultiWriteError::OperationFailed { index, source }) if index < ops.len() => {
                    Err(refused(&ops[index], source))
                }
                Err(error) => Err(lost(error.into())),
            }
        })
    }

    fn watch(
        &self,
        roots: &'static [&'static str],
    ) -> BoxFuture<'static, Result<BoxStream<'static, Event>, ZkError>> {
        let client = self.0.clone();
        Box::pin(async move {
            let mut streams = Vec::new();
            for root in roots {
                let watcher =
                    client.watch(root, zk::AddWatchMode::PersistentRecursive).await.map_err(lost)?;
                // Each watcher reports the session's state. The first has missed none of it.
                let first = streams.is_empty();
                let wanted = move |event: &Event| ready(first || matches!(event, Event::Changed(_)));
                streams.push(events(watcher).filter(wanted).boxed());
            }
            Ok(stream::select_all(streams).boxed())
        })
    }

    fn has_ended(&self) -> bool {
        self.0.state().is_terminated()
    }

    fn close(self: Arc<Self>) -> BoxFuture<'static, ()> {
        let mut state = self.0.state_watcher();
        // The client says goodbye to the server when its last clone is dropped.
        drop(self);
        Box::pin(async move {
            while !state.peek_state().is_terminated() {
                state.changed().await;
            }
        })
    }
}

/// The client's futures borrow it, so they are made inside a block that owns it. Polling that block once
/// sends the request, which keeps requests in the order of the calls.
fn send_now<T: Send + 'static>(call: impl Future<Output = T> + Send + 'static) -> BoxFuture<'static, T> {
    let mut call = call.boxed();
    match (&mut call).now_or_never() {
        Some(answer) => ready(answer).boxed(),
        None => call,
    }
}

/// Returns the operation's size on the wire, roughly.
fn add(writer: &mut zk::MultiWriter, op: &Op) -> Result<usize, zk::Error> {
    let payload = match op {
        Op::Check { path, version } => writer.add_check_version(path, version.unwrap_or(-1)).map(|()| 0),
        Op::Create { path, bytes, mode } => {
            writer.add_create(path, bytes, &options(*mode)).map(|()| bytes.len())
        }
        Op::Set { path, bytes, version } => {
            writer.add_set_data(path, bytes, Some(*version)).map(|()| bytes.len())
        }
        Op::Delete { path, version } => writer.add_delete(path, *version).map(|()| 0),
    };
    Ok(payload? + op.path().len() + OP_OVERHEAD)
}

fn events(watcher: zk::PersistentWatcher) -> impl futures::Stream<Item = Event> {
    // A watcher panics if it is polled after the session's end.
    stream::unfold(Some(watcher), |watcher| async {
        let mut watcher = watcher?;
        let event = watcher.changed().await;
        Some(match (event.event_type, event.session_state) {
            (zk::EventType::Session, state) if state.is_terminated() => (Event::Expired, None),
            (zk::EventType::Session, zk::SessionState::SyncConnected) => (Event::Reconnected, Some(watcher)),
            (zk::EventType::Session, _) => (Event::Disconnected, Some(watcher)),
            _ => (Event::Changed(event.path), Some(watcher)),
        })
    })
}

fn found(read: &Read, result: zk::MultiReadResult, session: zk::SessionId) -> ReadResult {
    match result {
        zk::MultiReadResult::Data { stat, .. } if matches!(read, Read::Created(_)) => {
            ReadResult::Created(Time::from_seconds(stat.ctime as f64 / 1e3))
        }
        // `cversion` counts the children that were made and those that were deleted.
        zk::MultiReadResult::Data { stat, .. } if matches!(read, Read::NextSequence(_)) => {
            ReadResult::NextSequence(
                (u64::from(stat.cversion.cast_unsigned()) + u64::from(stat.num_children.cast_unsigned())) / 2,
            )
        }
        zk::MultiReadResult::Data { data, stat } => {
            ReadResult::Data { bytes: data, version: stat.version, ours: stat.ephemeral_owner == session.0 }
        }
        zk::MultiReadResult::Children { children } => ReadResult::Children(children),
        zk::MultiReadResult::Error { err: zk::Error::NoNode } => ReadResult::Missing,
        _ => ReadResult::Denied,
    }
}

fn done(result: zk::MultiWriteResult) -> OpResult {
    match result {
        zk::MultiWriteResult::Create { path, .. } => OpResult::Created(path),
        _ => OpResult::Other,
    }
}

fn refused(op: &Op, error: zk::Error) -> ZkError {
    let rejection = match error {
        zk::Error::NoNode => Rejection::Missing,
        zk::Error::NodeExists => Rejection::Exists,
        zk::Error::BadVersion => Rejection::Changed,
        zk::Error::NotEmpty => Rejection::NotEmpty,
        other => Rejection::Other(other.to_string()),
    };
    ZkError::Rejected { path: op.path().to_owned(), rejection }
}

fn lost(error: zk::Error) -> ZkError {
    ZkError::Lost(error.to_string())
}
