//! The launcher's way to ZooKeeper: a session, or the search for one.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Surroundings;
use super::commit::json;
use crate::config;
use crate::store::records::Component;
use crate::store::{Access, Mirror, Mode, News, Op, Session, Store, make_directories, paths};
use crate::time::Backoff;

const RETRY: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(2) };
const REMIND: Duration = Duration::from_secs(60);

pub enum Link {
    /// With the cause of the last failure.
    Connecting(BoxFuture<'static, Store>, watch::Receiver<String>),
    Open(Box<Store>),
}

impl Link {
    pub fn connect(settings: &config::ZooKeeper, surroundings: &Surroundings) -> Self {
        let (causes, cause) = watch::channel("still connecting".to_owned());
        Self::Connecting(keep_trying(settings.clone(), surroundings.clone(), causes).boxed(), cause)
    }

    /// The mirror while it is whole, or else why it is not.
    pub fn mirror(&self) -> Result<&Mirror, String> {
        match self {
            Self::Connecting(_, cause) => Err(cause.borrow().clone()),
            Self::Open(store) if store.mirror().whole_since().is_some() => Ok(store.mirror()),
            Self::Open(_) => Err("the connection was lost, or its records are still being read".to_owned()),
        }
    }

    pub fn store(&mut self) -> Option<&mut Store> {
        match self {
            Self::Connecting(..) => None,
            Self::Open(store) => Some(store),
        }
    }

    /// Cancelling it loses nothing.
    pub async fn news(&mut self) -> Vec<News> {
        loop {
            match self {
                Self::Connecting(store, _) => *self = Self::Open(Box::new(store.await)),
                Self::Open(store) => return store.news().await,
            }
        }
    }

    pub async fn close(self) {
        if let Self::Open(store) = self {
            store.close().await;
        }
    }
}

async fn keep_trying(
    settings: config::ZooKeeper,
    surroundings: Surroundings,
    causes: watch::Sender<String>,
) -> Store {
    let mut reported: Option<(String, Instant)> = None;
    let mut failures = 0;
    loop {
        match open(&settings, &surroundings).await {
            Ok(session) => {
                tracing::info!("Connected to ZooKeeper");
                return Store::new(session, (surroundings.unique)(), Access::ReadWrite, surroundings.clock);
            }
            Err(error) => {
                let cause = format!("{error:#}");
                causes.send_replace(cause.clone());
                if reported.as_ref().is_none_or(|(last, when)| *last != cause || when.elapsed() >= REMIND) {
                    tracing::warn!("Cannot connect to ZooKeeper, still trying: {cause}");
                    reported = Some((cause, Instant::now()));
                }
            }
        }
        failures += 1;
        sleep(RETRY.after(failures)).await;
    }
}

async fn open(settings: &config::ZooKeeper, surroundings: &Surroundings) -> anyhow::Result<Arc<dyn Session>> {
    let session = surroundings.connector.connect(settings).await?;
    make_directories(&*session).await?;
    let path = format!("{}/{}", paths::LAUNCHERS, surroundings.hostname);
    let bytes = json(&Component::running("launcher", &surroundings.hostname));
    session.write(&[Op::Create { path, bytes, mode: Mode::EphemeralSequential }]).await?;
    Ok(session)
}
