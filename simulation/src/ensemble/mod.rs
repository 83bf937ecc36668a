//! An in-memory ZooKeeper, and the network to it. One contract test holds it to the real one.

mod sabotage;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::channel::{mpsc, oneshot};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use slipway_model::paths::REQUESTS;
use slipway_model::{Op, OpResult, Read, ReadResult, ZkError, config};
use slipway_zookeeper::{Connector, Event, Session};
use tokio::time::{Instant, sleep, sleep_until};

use crate::judge;
use crate::stage::{Link, Message, Stage, State, Wire};
use crate::tree::{Tree, Undo};

pub const SESSION_TIMEOUT: Duration = Duration::from_secs(10);

impl Wire {
    fn new(stage: Stage, session: u64) -> Self {
        let (sender, mut messages) = mpsc::unbounded::<(Instant, u64, Message)>();
        tokio::spawn(async move {
            while let Some((due, epoch, message)) = messages.next().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                let state_of = |it: &Link| (it.is_open() || it.epoch != epoch).then_some(it.epoch == epoch);
                if stage.until(|state| state.connections.get(&session).map_or(Some(false), state_of)).await {
                    message(&mut stage.lock());
                }
            }
        });
        Self(sender)
    }
}

impl State {
    fn send(&mut self, session: u64, wire: fn(&Link) -> &Wire, message: Message) {
        let delay = if self.mishap(3) { self.span(5..=3000) } else { self.span(0..=2) };
        if let Some(connection) = self.connections.get(&session) {
            let _ = wire(connection).0.unbounded_send((Instant::now() + delay, connection.epoch, message));
        }
    }

    /// Holds up all that the session sends from now on, if the script asks for that.
    fn stall_if_scripted(&mut self, session: u64) {
        if let Some(connection) = self.connections.get(&session)
            && let Some((_, delay)) = self.stall.take_if(|(host, _)| *host == connection.host)
        {
            let _ =
                connection.up.0.unbounded_send((Instant::now() + delay, connection.epoch, Box::new(|_| {})));
        }
    }

    /// Carries out a transaction and tells the watchers.
    pub fn write(&mut self, session: u64, ops: &[Op]) -> Result<(Vec<OpResult>, Undo), ZkError> {
        let (done, undo) = self.tree.write(session, ops)?;
        let watchers =
            self.connections.iter().filter(|(_, it)| it.watching).map(|(id, it)| (*id, it.events.clone()));
        for (watcher, events) in Vec::from_iter(watchers) {
            for (path, _) in &undo {
                let (events, path) = (events.clone(), path.clone());
                let tell = move |_: &mut State| {
                    events.iter().for_each(|to| _ = to.unbounded_send(Event::Changed(path.clone())))
                };
                self.send(watcher, |it| &it.down, Box::new(tell));
            }
        }
        for (path, _) in &undo {
            self.remember((session, path));
        }
        self.written.notify_waiters();
        Ok((done, undo))
    }

    fn write_as_launcher(&mut self, session: u64, ops: &[Op]) -> Result<Vec<OpResult>, ZkError> {
        let ops = &sabotage::apply(self, session, ops);
        let (promised, locked) = (judge::nodes_in_zuuls_hands(self), judge::locked_by_others(self, session));
        let (done, undo) =
            self.write(session, ops).inspect_err(|fault| self.note("refused transactions", fault))?;
        let paths = std::fmt::from_fn(|f| undo.iter().try_for_each(|(path, _)| write!(f, " {path}")));
        self.note("transactions", format_args!("session {session}:{paths}"));
        judge::transaction(self, &promised, &locked, &undo);
        Ok(done)
    }

    /// The client notices at once. What it sends from now on waits for the reconnection.
    pub fn disconnect(&mut self, session: u64) {
        if let Some(connection) = self.connections.get_mut(&session).filter(|it| it.connected) {
            (connection.epoch, connection.connected, connection.watching) =
                (connection.epoch + 1, false, false);
            connection.tell(Event::Disconnected);
            self.written.notify_waiters();
        }
    }

    fn reconnect(&mut self, session: u64) {
        if let Some(connection) = self.connections.get_mut(&session).filter(|it| !it.connected) {
            connection.connected = true;
            connection.tell(Event::Reconnected);
            self.written.notify_waiters();
        }
    }

    /// On the server. The client does not know yet.
    pub fn end_session(&mut self, session: u64) {
        self.disconnect(session);
        self.remove_ephemerals(session);
    }

    fn remove_ephemerals(&mut self, session: u64) {
        let ephemerals = Vec::from_iter(self.tree.owned_by(session).into_iter().map(Op::delete));
        let _ = self.write(session, &ephemerals);
    }

    /// Restarts the ensemble with other data, which ends every session.
    pub fn replace_tree(&mut self, tree: Tree) {
        Vec::from_iter(self.connections.keys().copied()).into_iter().for_each(|id| self.drop_connection(id));
        self.tree = tree;
        self.has_lost_data = true;
    }

    fn drop_connection(&mut self, session: u64) {
        self.end_session(session);
        if let Some(connection) = self.connections.remove(&session) {
            connection.ended.store(true, Relaxed);
            connection.tell(Event::Expired);
            self.written.notify_waiters();
        }
    }
}

impl Link {
    fn is_open(&self) -> bool {
        self.connected && !self.silent
    }

    fn tell(&self, event: Event) {
        self.events.iter().for_each(|events| _ = events.unbounded_send(event.clone()));
    }
}

/// Cuts a session off. One that stays cut off for too long expires, which its client learns later.
pub async fn cut(stage: Stage, session: u64, outage: Duration) {
    if !stage.lock().connections.get(&session).is_some_and(Link::is_open) {
        return;
    }
    stage.lock().disconnect(session);
    sleep(outage.min(SESSION_TIMEOUT)).await;
    if outage < SESSION_TIMEOUT {
        return stage.lock().reconnect(session);
    }
    stage.lock().note("expired sessions", session);
    stage.lock().end_session(session);
    stage.pause(0..=4000).await;
    stage.lock().drop_connection(session);
}

/// As [`cut`], but the client learns nothing until the outage is over, and goes on trusting its locks.
pub async fn silence(stage: Stage, session: u64, outage: Duration) {
    match stage.lock().connections.get_mut(&session).filter(|it| it.is_open()) {
        Some(connection) => connection.silent = true,
        None => return,
    }
    sleep(outage.min(SESSION_TIMEOUT)).await;
    if outage < SESSION_TIMEOUT {
        stage.lock().connections.entry(session).and_modify(|it| it.silent = false);
        return stage.lock().written.notify_waiters();
    }
    stage.lock().note("expired sessions", session);
    stage.lock().remove_ephemerals(session);
    sleep(outage - SESSION_TIMEOUT).await;
    stage.lock().drop_connection(session);
}

/// The way to the ensemble from one host.
pub struct Ensemble {
    stage: Stage,
    host: usize,
}

impl Ensemble {
    pub(crate) fn from_host(stage: Stage, host: usize) -> Self {
        Self { stage, host }
    }

    /// An empty one without faults.
    pub fn calm() -> Self {
        Self::from_host(Stage::new(0, None), 0)
    }
}

impl Connector for Ensemble {
    fn connect(&self, _: &config::ZooKeeper) -> BoxFuture<'static, anyhow::Result<Arc<dyn Session>>> {
        let (stage, mut state) = (self.stage.clone(), self.stage.lock());
        state.note("sessions", self.host);
        let (id, ended) = (state.counts["sessions"], Arc::<AtomicBool>::default());
        let [up, down] = [(); 2].map(|()| Wire::new(stage.clone(), id));
        let connection = Link {
            epoch: 0,
            connected: true,
            silent: false,
            watching: false,
            events: None,
            up,
            down,
            ended: ended.clone(),
            host: self.host,
        };
        state.connections.insert(id, connection);
        std::future::ready(Ok(Arc::new(Client { stage, id, ended }) as Arc<dyn Session>)).boxed()
    }
}

struct Client {
    stage: Stage,
    id: u64,
    ended: Arc<AtomicBool>,
}

impl Client {
    fn call<T: Send + 'static>(
        &self,
        on_server: impl FnOnce(&mut State, u64) -> Result<T, ZkError> + Send + 'static,
    ) -> BoxFuture<'static, Result<T, ZkError>> {
        let ((sender, reply), id) = (oneshot::channel(), self.id);
        let request = move |state: &mut State| {
            let answer = on_server(state, id);
            state.send(id, |it| &it.down, Box::new(|_| drop(sender.send(answer))));
        };
        self.stage.lock().send(id, |it| &it.up, Box::new(request));
        reply.map(|answer| answer.unwrap_or_else(|_| Err(ZkError::Lost("connection loss".into())))).boxed()
    }
}

impl Session for Client {
    fn read(&self, reads: Vec<Read>) -> BoxFuture<'static, Result<Vec<ReadResult>, ZkError>> {
        self.call(move |state, id| Ok(reads.iter().map(|read| sabotage::read(state, id, read)).collect()))
    }

    fn write(&self, ops: &[Op]) -> BoxFuture<'static, Result<Vec<OpResult>, ZkError>> {
        let ops = ops.to_vec();
        if ops.iter().any(|op| op.path().starts_with(&format!("{REQUESTS}/"))) {
            self.stage.lock().stall_if_scripted(self.id);
        }
        self.call(move |state, id| state.write_as_launcher(id, &ops))
    }

    fn watch(
        &self,
        _: &'static [&'static str],
    ) -> BoxFuture<'static, Result<BoxStream<'static, Event>, ZkError>> {
        self.call(|state, id| {
            let (sender, events) = mpsc::unbounded();
            state.connections.entry(id).and_modify(|it| (it.events, it.watching) = (Some(sender), true));
            Ok(events.boxed())
        })
    }

    fn has_ended(&self) -> bool {
        self.ended.load(Relaxed)
    }

    fn close(self: Arc<Self>) -> BoxFuture<'static, ()> {
        let goodbye = |state: &mut State, id| {
            state.drop_connection(id);
            Ok(())
        };
        self.call(goodbye).map(drop).boxed()
    }
}

/// A client that is dropped without a goodbye leaves its session to expire.
impl Drop for Client {
    fn drop(&mut self) {
        let (stage, id) = (self.stage.clone(), self.id);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                sleep(SESSION_TIMEOUT).await;
                stage.lock().drop_connection(id);
            });
        }
    }
}
