//! Learning of changes to a provider's objects, in the cheapest [`Way`] that our permissions allow.
//!
//! Nothing is cached. Whoever is about to create or delete an object first takes a [`Follower`] for its name.
//! Feeds, which watch or list, pass each object that they see to its follower. A feed can lag, so anything
//! surprising, such as a missing object or another one of the same name, is checked by reading it directly.

mod feed;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use kube::ResourceExt;
use slipway_driver::{ErrorKind, Progress, lock};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use self::feed::{BETWEEN_DOUBTS, Pulse};
use crate::cluster::{Cluster, Fault, ROLES_ARRIVE_WITHIN};
use crate::object::{Collection, Object};
use crate::{labels, polling};

/// Trying a better way restarts every feed, so it is not done often.
const DENIAL_STANDS_FOR: Duration = Duration::from_secs(600);

/// From best to worst. When one is denied, the next is tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    WatchCluster,
    WatchNamespace,
    ListCluster,
    ListNamespace,
    ReadEach,
}

impl Way {
    fn next(self) -> Self {
        match self {
            Self::WatchCluster => Self::WatchNamespace,
            Self::WatchNamespace => Self::ListCluster,
            Self::ListCluster => Self::ListNamespace,
            Self::ListNamespace | Self::ReadEach => Self::ReadEach,
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Self::WatchCluster => "watching the cluster",
            Self::WatchNamespace => "watching each namespace",
            Self::ListCluster => "polling the cluster",
            Self::ListNamespace => "polling each namespace",
            Self::ReadEach => "polling each of them",
        }
    }
}

#[derive(Clone)]
enum Observation {
    Present(Arc<Object>),
    Deleted(Arc<Object>),
    /// A listing lacks it, but may have been made before it was.
    Unlisted,
}

/// A namespace and a name.
type Key = (String, String);

/// It runs for as long as someone holds it.
struct Feed {
    _task: AbortOnDropHandle<()>,
    pulse: Arc<Pulse>,
}

/// Is given an object that changed, and whether it was deleted.
type Observer = dyn Fn(&Object, bool) + Send + Sync;

/// Follows one provider's objects of one kind.
pub struct Watcher {
    shared: Arc<Shared>,
    standing: OnceLock<AbortOnDropHandle<()>>,
}

struct Shared {
    cluster: Arc<Cluster>,
    all: Collection,
    provider: String,
    way: watch::Sender<Way>,
    can_watch_namespaces: AtomicBool,
    state: Mutex<State>,
    observer: Box<Observer>,
}

struct State {
    followers: HashMap<Key, watch::Sender<Observation>>,
    /// The feeds of the current way, by namespace.
    feeds: HashMap<Option<String>, Weak<Feed>>,
    switched: Instant,
    worst_logged: Way,
}

impl Watcher {
    pub fn new(cluster: Arc<Cluster>, all: Collection, provider: &str) -> Self {
        Self::observed(cluster, all, provider, |_, _| {})
    }

    /// `observer` is told what a watch sees happen to an object that has no follower.
    pub(crate) fn observed(
        cluster: Arc<Cluster>,
        all: Collection,
        provider: &str,
        observer: impl Fn(&Object, bool) + Send + Sync + 'static,
    ) -> Self {
        let state = State {
            followers: HashMap::new(),
            feeds: HashMap::new(),
            switched: Instant::now(),
            worst_logged: Way::WatchCluster,
        };
        let way = watch::Sender::new(Way::WatchCluster);
        let shared = Shared {
            cluster,
            all,
            provider: provider.to_owned(),
            way,
            can_watch_namespaces: AtomicBool::new(false),
            state: Mutex::new(state),
            observer: Box::new(observer),
        };
        Self { shared: Arc::new(shared), standing: OnceLock::new() }
    }

    /// Keeps a watch open between launches: on the cluster, or failing that on each of the `namespaces` of
    /// the first call. If a watch was denied long ago, it is tried again.
    pub fn open(&self, namespaces: &[&str]) {
        let (way, switched) = (self.shared.way(), lock(&self.shared.state).switched);
        if switched.elapsed() > DENIAL_STANDS_FOR {
            self.shared.switch(way, Way::WatchCluster);
        }
        let namespaces = namespaces.iter().map(|name| (*name).to_owned()).collect();
        self.standing
            .get_or_init(|| AbortOnDropHandle::new(tokio::spawn(self.shared.clone().stand(namespaces))));
    }

    /// Call this before the create, read or delete whose consequences are to be followed.
    pub fn follow(&self, namespace: &str, name: &str) -> Follower {
        let key = (namespace.to_owned(), name.to_owned());
        let mut state = lock(&self.shared.state);
        let sender =
            state.followers.entry(key.clone()).or_insert_with(|| watch::Sender::new(Observation::Unlisted));
        let observations = sender.subscribe();
        Follower {
            shared: self.shared.clone(),
            key,
            observations,
            feed: None,
            awaits_echo: false,
            doubts: 0,
            polls: polling::retries(),
        }
    }
}

impl Shared {
    fn way(&self) -> Way {
        *self.way.borrow()
    }

    /// Holds the feeds of the current way, unless it is one that polls.
    async fn stand(self: Arc<Self>, namespaces: Vec<String>) {
        let mut ways = self.way.subscribe();
        loop {
            let way = *ways.borrow_and_update();
            let _feeds: Vec<_> = match way {
                Way::WatchCluster => vec![self.feed(way, "")],
                Way::WatchNamespace => namespaces.iter().map(|name| self.feed(way, name)).collect(),
                _ => Vec::new(),
            };
            let _ = ways.changed().await;
        }
    }

    /// Joins or starts the feed that covers a namespace. A new feed begins with a listing, so none misses
    /// what happened before it.
    fn feed(self: &Arc<Self>, way: Way, namespace: &str) -> Option<Arc<Feed>> {
        let scope = match way {
            Way::WatchCluster | Way::ListCluster => None,
            Way::WatchNamespace | Way::ListNamespace => Some(namespace.to_owned()),
            Way::ReadEach => return None,
        };
        let mut state = lock(&self.state);
        if self.way() != way {
            return None;
        }
        state.feeds.get(&scope).and_then(Weak::upgrade).or_else(|| {
            let collection = Collection { kind: self.all.kind.clone(), namespace: scope.clone() };
            let pulse = Arc::<Pulse>::default();
            let task = tokio::spawn(feed::run(self.clone(), way, collection, pulse.clone()));
            let feed = Arc::new(Feed { _task: AbortOnDropHandle::new(task), pulse });
            state.feeds.retain(|_, feed| feed.strong_count() > 0);
            state.feeds.insert(scope, Arc::downgrade(&feed));
            Some(feed)
        })
    }

    fn switch(&self, from: Way, to: Way) {
        let mut state = lock(&self.state);
        if from != to && self.way() == from {
            state.feeds.clear();
            state.switched = Instant::now();
            self.way.send_replace(to);
        }
    }

    fn give_up(&self, way: Way, denial: &Fault) {
        let next = way.next();
        self.switch(way, next);
        let mut state = lock(&self.state);
        if next > state.worst_logged {
            state.worst_logged = next;
            let (provider, kinds) = (&self.provider, &self.all.kind.plural);
            tracing::info!("Provider {provider} follows its {kinds} by {}: {denial}", next.describe());
        }
    }

    fn tell(&self, object: Object, observation: fn(Arc<Object>) -> Observation) {
        match (lock(&self.state).followers.get(&key(&object)), observation(Arc::new(object))) {
            (Some(follower), observation) => drop(follower.send_replace(observation)),
            (None, Observation::Present(object)) => (self.observer)(&object, false),
            (None, Observation::Deleted(object)) => (self.observer)(&object, true),
            (None, Observation::Unlisted) => {}
        }
    }

    fn tell_all(&self, namespace: Option<&str>, listed: Vec<Object>) {
        let mut listed: HashMap<Key, Object> =
            listed.into_iter().map(|object| (key(&object), object)).collect();
        for (key, follower) in &lock(&self.state).followers {
            if namespace.is_none_or(|namespace| namespace == key.0) {
                let found = listed.remove(key).map(Arc::new);
                follower.send_replace(found.map_or(Observation::Unlisted, Observation::Present));
            }
        }
    }
}

/// An interest in the object of one name.
pub struct Follower {
    shared: Arc<Shared>,
    key: Key,
    observations: watch::Receiver<Observation>,
    feed: Option<Arc<Feed>>,
    /// We have changed the object, and no feed has shown it since.
    awaits_echo: bool,
    doubts: u32,
    polls: slipway_driver::Retries,
}

impl Follower {
    /// Says whether we have changed the object since this follower was made. If so, a watch has to echo that.
    #[must_use]
    pub fn after_write(mut self, has_written: bool) -> Self {
        self.awaits_echo = has_written;
        self
    }

    /// Waits for another look at `known`, which may be unchanged. `None` means that it is gone.
    ///
    /// An outage of the API server only makes the wait longer.
    pub async fn next(&mut self, known: &Object, progress: &Progress) -> Result<Option<Arc<Object>>, Fault> {
        let same = |object: &Object| object.metadata.uid == known.metadata.uid;
        match self.observation(labels::names_provider(known, &self.shared.provider)).await {
            Some(Observation::Present(object)) if same(&object) => Ok(Some(object)),
            Some(Observation::Deleted(object)) if same(&object) => Ok(None),
            _ => Ok(Box::pin(self.read(progress)).await?.filter(same).map(Arc::new)),
        }
    }

    /// What the watch shows of the object. `None` means that no feed covers the object, and that it is time to poll.
    async fn observation(&mut self, labelled: bool) -> Option<Observation> {
        let mut ways = self.shared.way.subscribe();
        loop {
            let way = if labelled { *ways.borrow_and_update() } else { Way::ReadEach };
            self.feed = self.shared.feed(way, &self.key.0);
            let doubted = self.feed.as_ref().filter(|feed| self.awaits_echo || feed.pulse.is_silent());
            tokio::select! {
                () = sleep(BETWEEN_DOUBTS.after(self.doubts + 1)), if doubted.is_some() => {
                    doubted.into_iter().for_each(|feed| feed.pulse.doubt());
                    self.doubts += 1;
                }
                Ok(()) = self.observations.changed(), if labelled => {
                    self.awaits_echo = false;
                    return Some(self.observations.borrow_and_update().clone());
                }
                () = self.polls.pause(), if self.feed.is_none() => return None,
                _ = ways.changed() => {}
            }
        }
    }

    async fn read(&self, progress: &Progress) -> Result<Option<Object>, Fault> {
        let (namespace, name) = &self.key;
        let collection =
            Collection { kind: self.shared.all.kind.clone(), namespace: Some(namespace.clone()) };
        let (mut outage, mut denial) = (polling::retries(), polling::retries());
        loop {
            match self.shared.cluster.get(&collection, name).await {
                Err(fault) if fault.is_denied() && denial.paused() < ROLES_ARRIVE_WITHIN => {
                    denial.pause().await
                }
                Err(fault) if fault.kind() != ErrorKind::Never => {
                    progress.waiting_for(fault.awaited(), fault.to_string());
                    outage.pause().await;
                }
                outcome => return outcome,
            }
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let mut state = lock(&self.shared.state);
        // Let go under the lock, so that of two followers dropped together one sees that it is the last.
        self.observations = watch::channel(Observation::Unlisted).1;
        if state.followers.get(&self.key).is_some_and(watch::Sender::is_closed) {
            state.followers.remove(&self.key);
        }
    }
}

fn key(object: &Object) -> Key {
    (object.namespace().unwrap_or_default(), object.name_any())
}
