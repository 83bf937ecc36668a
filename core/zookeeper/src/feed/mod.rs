//! Keeps the mirror in step with one session, and sends that session's transactions.
//!
//! A watch event only marks its key for reading. Reads and writes share one pipeline, whose replies are taken
//! in the order that they were sent, which is the order in which ZooKeeper carried them out. So the mirror
//! never goes back in time, and our own writes enter it without being read back.

mod scan;
mod write;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::{BoxFuture, poll_fn, ready};
use futures::stream::{self, BoxStream, FuturesOrdered};
use futures::{FutureExt, StreamExt};
use slipway_model::paths::{self, Key};
use slipway_model::time::{Clock, Time};
use slipway_model::{
    Contender, Mirror, OpResult, Read, ReadResult, Rejection, Revision, Ticket, Txn, Uploads, ZkError,
};
use slipway_types::{HostId, Name, ProviderName};
use tokio::time::{Sleep, sleep};

use self::scan::POLL;
pub use self::scan::make_directories;
use super::changes::Changes;
use crate::images::concerns_images;
use crate::{Event, Session};

const KEYS_PER_READ: usize = 200;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessMode {
    ReadOnly,
    /// Makes missing directories too.
    ReadWrite,
}

#[derive(Debug)]
pub enum StoreEvent {
    /// The mirror may have changed.
    Changed,
    /// The mirror shows the write or, after a refusal, what stood in its way.
    Committed(Ticket, Result<Vec<OpResult>, ZkError>),
    Disconnected,
    /// The store is of no further use.
    Expired,
}

enum Reply {
    Watching(Result<BoxStream<'static, Event>, ZkError>),
    /// The directories' children, and when they were asked for.
    Listed(Result<Vec<ReadResult>, ZkError>, Time),
    Uploads(Result<Uploads, ZkError>),
    Read {
        keys: Vec<Key>,
        owed: bool,
        found: Result<Vec<ReadResult>, ZkError>,
    },
    Written {
        ticket: Ticket,
        txn: Txn,
        result: Result<Vec<OpResult>, ZkError>,
    },
    /// The rest are barriers: they come up once all changes known at the time have been read.
    Guard {
        key: Key,
        found: ReadResult,
    },
    Refused {
        ticket: Ticket,
        guarded: bool,
        fault: ZkError,
        again: bool,
    },
    Scanned,
}

pub struct Store {
    session: Arc<dyn Session>,
    access: AccessMode,
    clock: Clock,
    mirror: Mirror,
    watch: BoxStream<'static, Event>,
    pipeline: FuturesOrdered<BoxFuture<'static, (u64, Reply)>>,
    /// Counts the times that the mirror was found incomplete, so that a scan from before cannot finish.
    epoch: u64,
    changes: Changes,
    images_changed: bool,
    image_reads: usize,
    scan: Option<Vec<Key>>,
    scan_reads: usize,
    next_scan: Pin<Box<Sleep>>,
    tickets: u64,
    /// The ticket of the last transaction that has been answered.
    answered: Ticket,
    /// How many transactions in flight will raise each guard's version.
    raises: BTreeMap<Name, i32>,
    /// Guarded transactions that have failed, and whose cause is still being read.
    broken_links: usize,
    outbox: VecDeque<StoreEvent>,
}

impl Store {
    pub fn new(session: Arc<dyn Session>, id: uuid::Uuid, access: AccessMode, clock: Clock) -> Self {
        Self {
            session,
            access,
            clock,
            mirror: Mirror::new(Contender::new(id)),
            watch: stream::pending().boxed(),
            pipeline: FuturesOrdered::new(),
            epoch: 0,
            changes: Changes::default(),
            images_changed: false,
            image_reads: 0,
            scan: None,
            scan_reads: 0,
            next_scan: Box::pin(sleep(Duration::ZERO)),
            tickets: 0,
            answered: Ticket(0),
            raises: BTreeMap::new(),
            broken_links: 0,
            outbox: VecDeque::new(),
        }
    }

    pub fn mirror(&self) -> &Mirror {
        &self.mirror
    }

    /// The session, for writing znodes that take no lock. The mirror learns of such a write as it does of anyone's.
    pub fn session(&self) -> &dyn Session {
        &*self.session
    }

    /// The session, for a task that reads by itself. [`Self::close`] waits until it has let go.
    pub fn shared_session(&self) -> Arc<dyn Session> {
        self.session.clone()
    }

    /// The hosts, with their providers, whose slots have changed since the last call.
    pub fn take_touched_hosts(&mut self) -> BTreeSet<(ProviderName, HostId)> {
        self.mirror.take_touched_hosts()
    }

    /// [`Mirror::take_revisions`].
    pub fn take_revisions(&mut self) -> Vec<Revision> {
        self.mirror.take_revisions()
    }

    /// Waits until something has happened, and gives all that has. Cancelling it loses nothing.
    pub async fn events(&mut self) -> Vec<StoreEvent> {
        poll_fn(|cx| {
            self.advance(cx);
            if self.outbox.is_empty() { Poll::Pending } else { Poll::Ready(self.outbox.drain(..).collect()) }
        })
        .await
    }

    pub async fn close(self) {
        let session = self.session.clone();
        drop(self);
        session.close().await;
    }

    fn advance(&mut self, cx: &mut Context) {
        loop {
            let reply = self.pipeline.poll_next_unpin(cx);
            // Events come second, so that none from before the reply is still unseen when it is taken in.
            while let Poll::Ready(Some(event)) = self.watch.poll_next_unpin(cx) {
                self.on_event(event);
            }
            let idle = !matches!(reply, Poll::Ready(Some(_)));
            if let Poll::Ready(Some((epoch, reply))) = reply {
                self.on_reply(epoch, reply);
            }
            let sent = self.pipeline.len();
            if self.next_scan.poll_unpin(cx).is_ready() {
                self.begin_scan();
                continue;
            }
            if idle {
                // Events that come while a write is unanswered are most likely its own. A read would only
                // queue behind it, so it can as well wait for the next reply.
                if !self.outbox.is_empty() || self.answered == Ticket(self.tickets) {
                    self.read_changed();
                }
                if self.images_changed && self.image_reads == 0 {
                    self.read_images();
                }
                self.continue_scan();
                if self.pipeline.len() == sent {
                    return;
                }
            }
        }
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Changed(path) => match Key::parse(&path) {
                Some((key, _)) => self.changes.note(key, &mut self.mirror),
                // One of our directories was made or deleted.
                None if paths::MIRRORED.contains(&path.as_str()) => self.scan_in(Duration::ZERO),
                None => self.images_changed |= concerns_images(&path),
            },
            Event::Disconnected => {
                self.lose_track(POLL);
                self.outbox.push_back(StoreEvent::Disconnected);
            }
            Event::Reconnected => self.lose_track(Duration::ZERO),
            Event::Expired => {
                self.lose_track(POLL);
                self.outbox.push_back(StoreEvent::Expired);
            }
        }
    }

    fn on_reply(&mut self, epoch: u64, reply: Reply) {
        let now = (self.clock)();
        let current = epoch == self.epoch;
        match reply {
            Reply::Watching(Ok(events)) if current => {
                self.watch = events;
                self.list();
            }
            Reply::Listed(Ok(listings), asked) if current => self.plan_scan(&listings, asked),
            // The chroot has been deleted, and only a new connection can create it.
            Reply::Watching(Err(ZkError::Rejected { rejection: Rejection::Missing, .. })) if current => {
                self.on_event(Event::Expired)
            }
            Reply::Watching(Err(fault)) | Reply::Listed(Err(fault), _) if current => self.on_lost(&fault),
            Reply::Watching(_) | Reply::Listed(..) => {}
            Reply::Uploads(uploads) => {
                self.image_reads -= 1;
                match uploads {
                    Ok(uploads) => self.mirror.uploads = uploads,
                    Err(fault) if current => self.on_lost(&fault),
                    Err(_) => {}
                }
            }
            Reply::Read { keys, owed, found } => self.on_read(&keys, owed, found, current),
            Reply::Written { ticket, txn, result } => self.on_written(ticket, &txn, result, current),
            Reply::Guard { key, found } => {
                self.mirror.settle_read(&key);
                self.mirror.enter(&key, &found, None, now);
            }
            // Reading a guard sets a barrier of its own, and this has to come after that one.
            Reply::Refused { ticket, guarded, fault, again: true } => {
                self.barrier(Reply::Refused { ticket, guarded, fault, again: false });
            }
            Reply::Refused { ticket, guarded, fault, again: false } => {
                self.broken_links -= usize::from(guarded);
                self.outbox.push_back(StoreEvent::Committed(ticket, Err(fault)));
            }
            Reply::Scanned if current && self.mirror.synced_since().is_none() => {
                self.mirror.set_synced_since(Some(now));
            }
            Reply::Scanned => {}
        }
        if self.outbox.is_empty() {
            self.outbox.push_back(StoreEvent::Changed);
        }
    }

    fn on_read(&mut self, keys: &[Key], owed: bool, found: Result<Vec<ReadResult>, ZkError>, current: bool) {
        if owed {
            keys.iter().for_each(|key| self.mirror.settle_read(key));
        } else {
            self.scan_reads -= 1;
        }
        let mut found = match found {
            Ok(found) => found.into_iter(),
            Err(fault) if current => return self.on_lost(&fault),
            Err(_) => return,
        };
        let now = (self.clock)();
        for key in keys {
            let Some(data) = found.next() else { return };
            let contenders = key.lock_dir().and_then(|_| found.next());
            match (key, &data) {
                // A guard's version vouches for having seen the nodes that were made with it. Those may
                // still be unread, but their events have arrived.
                (Key::Guard(name), ReadResult::Data { version, .. })
                    if self.mirror.guard(name) != Some(*version) =>
                {
                    self.mirror.owe_read(key.clone());
                    self.barrier(Reply::Guard { key: key.clone(), found: data });
                }
                _ => self.mirror.enter(key, &data, contenders.as_ref(), now),
            }
        }
    }

    fn on_lost(&mut self, fault: &ZkError) {
        tracing::warn!("ZooKeeper: {fault}");
        if self.session.has_ended() {
            self.outbox.push_back(StoreEvent::Expired);
        }
        self.lose_track(RETRY);
    }

    fn lose_track(&mut self, scan_in: Duration) {
        self.epoch += 1;
        self.scan = None;
        self.mirror.set_synced_since(None);
        self.scan_in(scan_in);
    }

    fn push(&mut self, reply: impl Future<Output = Reply> + Send + 'static) {
        let epoch = self.epoch;
        self.pipeline.push_back(reply.map(move |reply| (epoch, reply)).boxed());
    }

    fn barrier(&mut self, reply: Reply) {
        self.read_changed();
        self.push(ready(reply));
    }

    fn read(&mut self, keys: Vec<Key>, owed: bool) {
        let parts = |key: &Key| [Some(Read::Data(key.path())), key.lock_dir().map(Read::Children)];
        let found = self.session.read(keys.iter().flat_map(parts).flatten().collect());
        self.push(found.map(move |found| Reply::Read { keys, owed, found }));
    }

    fn read_changed(&mut self) {
        self.changes.take().chunks(KEYS_PER_READ).for_each(|keys| self.read(keys.to_vec(), true));
    }
}
