//! What all actors of one site share.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;
use std::time::Duration;

use futures::channel::mpsc;
use slipway_driver::lock;
use slipway_model::time::Time;
use slipway_zookeeper::Event;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use crate::cloud::Cloud;
use crate::limits::Limits;
use crate::tree::Tree;

/// The first session of a job. Launchers' sessions have lower ids.
pub const FIRST_SESSION: u64 = 1_000_000;
/// What is noted at the start of a history of long faults.
pub const LONG_HISTORIES: &str = "histories of long faults";

/// A safeguard that the imagined ZooKeeper or backend ignores, as if the launcher had left it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Sabotage {
    VersionCheck,
    LockCheck,
    QuotaReservation,
    StampCheck,
    RestoreCheck,
}

#[derive(Clone)]
pub struct Stage(Arc<Mutex<State>>);

pub struct State {
    pub dice: fastrand::Rng,
    /// Nothing is left to chance: each choice is the first, and each pause the longest.
    pub is_scripted: bool,
    /// The host whose next write to a request is to be late, and by how much.
    pub stall: Option<(usize, Duration)>,
    /// Tells the sites on one backend apart.
    pub site: usize,
    pub tree: Tree,
    /// The tree has been wiped or restored.
    pub has_lost_data: bool,
    /// Launchers' sessions, by id. Those that have expired are gone.
    pub connections: BTreeMap<u64, Link>,
    pub cloud: Cloud,
    pub limits: Limits,
    /// While this is set, messages are late and calls fail.
    pub stormy: bool,
    pub sabotage: Option<Sabotage>,
    /// Nodes whose launch was made to fail.
    pub doomed: BTreeSet<String>,
    /// Requests that have had such a node, and so may fail although a pool could serve them.
    pub excused: BTreeSet<String>,
    /// The paths of znodes and the ids of instances that are no launcher's business.
    pub foreign: BTreeSet<String>,
    /// When each frozen host thaws.
    pub frozen_until: BTreeMap<usize, Instant>,
    /// The provider, with the pool unless it is all of them, in which no request may be fulfilled just now.
    pub drained: Option<(&'static str, Option<&'static str>)>,
    /// The image of label `small` in the newest file of each host, for each of the file's providers.
    pub images: BTreeMap<(usize, &'static str), &'static str>,
    /// The first broken promise.
    pub breach: Option<String>,
    pub counts: BTreeMap<&'static str, u64>,
    /// A hash of all writes and their times.
    pub fingerprint: DefaultHasher,
    pub written: Arc<Notify>,
    started: Instant,
}

/// The server's side of a launcher's session.
pub struct Link {
    /// Counts disconnections. What was on its way at one is lost.
    pub epoch: u64,
    pub connected: bool,
    /// Nothing gets through, and the client does not know.
    pub silent: bool,
    /// Whether changes are reported. They are not after a disconnection, until the client watches again.
    pub watching: bool,
    pub events: Option<mpsc::UnboundedSender<Event>>,
    pub up: Wire,
    pub down: Wire,
    pub ended: Arc<AtomicBool>,
    pub host: usize,
}

pub type Message = Box<dyn FnOnce(&mut State) + Send>;

/// Delivers in order, each message with a delay of its own.
pub struct Wire(pub mpsc::UnboundedSender<(Instant, u64, Message)>);

impl Stage {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        Self(Arc::new(Mutex::new(State {
            dice: fastrand::Rng::with_seed(seed),
            is_scripted: false,
            stall: None,
            site: 0,
            tree: Tree::default(),
            has_lost_data: false,
            connections: BTreeMap::new(),
            cloud: Cloud::default(),
            limits: Limits::default(),
            stormy: false,
            sabotage,
            doomed: BTreeSet::new(),
            excused: BTreeSet::new(),
            foreign: BTreeSet::new(),
            frozen_until: BTreeMap::new(),
            drained: None,
            images: BTreeMap::new(),
            breach: None,
            counts: BTreeMap::new(),
            fingerprint: DefaultHasher::new(),
            written: Arc::default(),
            started: Instant::now(),
        })))
    }

    /// A second site, with a ZooKeeper and a Zuul of its own, and the same providers on the same backend.
    pub fn neighbour(&self) -> Self {
        let mut ours = self.lock();
        ours.note("second sites", "");
        let neighbour = Self::new(ours.dice.u64(..), ours.sabotage);
        let mut theirs = neighbour.lock();
        (theirs.site, theirs.limits, theirs.cloud) = (ours.site + 1, ours.limits.clone(), ours.cloud.clone());
        drop(theirs);
        neighbour
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    pub async fn pause(&self, millis: RangeInclusive<u64>) {
        let pause = self.lock().span(millis);
        sleep(pause).await;
    }

    /// The work makes no progress while its host is frozen.
    pub async fn on_host<T>(&self, host: usize, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            let step = poll_fn(|cx| {
                let thaw = self.lock().frozen_until.get(&host).copied().filter(|it| *it > Instant::now());
                thaw.map_or_else(|| work.as_mut().poll(cx).map(Ok), |thaw| Poll::Ready(Err(thaw)))
            });
            match step.await {
                Ok(done) => return done,
                Err(thaw) => sleep_until(thaw).await,
            }
        }
    }

    /// Looks again after each write to the tree.
    pub async fn until<T>(&self, mut look: impl FnMut(&mut State) -> Option<T>) -> T {
        let written = self.lock().written.clone();
        loop {
            let next_write = written.notified();
            if let Some(found) = look(&mut self.lock()) {
                return found;
            }
            next_write.await;
        }
    }
}

impl State {
    pub fn now(&self) -> Time {
        Time::from_seconds(1e9) + self.started.elapsed()
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        !self.is_scripted && self.dice.u32(..100) < percent
    }

    pub fn mishap(&mut self, percent: u32) -> bool {
        self.stormy && self.chance(percent)
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[if self.is_scripted { 0 } else { self.dice.usize(..choices.len()) }]
    }

    /// Each order of magnitude is as likely as the next, so that both races and long waits come up.
    pub fn span(&mut self, millis: RangeInclusive<u64>) -> Duration {
        let (least, width) = (*millis.start(), (millis.end() - millis.start() + 1) as f64);
        Duration::from_millis(
            least + width.powf(if self.is_scripted { 1.0 } else { self.dice.f64() }) as u64 - 1,
        )
    }

    /// Counts what happened, and shows it in a replay.
    pub fn note(&mut self, what: &'static str, about: impl std::fmt::Display) {
        *self.counts.entry(what).or_default() += 1;
        tracing::info!("{:9.3} site {} {what}: {about}", self.started.elapsed().as_secs_f64(), self.site);
    }

    pub fn remember(&mut self, what: impl Hash) {
        (what, self.now()).hash(&mut self.fingerprint);
    }

    pub fn fingerprint(&self) -> u64 {
        self.fingerprint.finish()
    }

    pub fn broke(&mut self, promise: u8, how: String) {
        self.note("broken promises", &how);
        self.breach.get_or_insert(format!("promise {promise}: {how}"));
    }
}
