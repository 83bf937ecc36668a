//! The launcher's way to ZooKeeper: a session, or the search for one.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use slipway_driver::Backoff;
use slipway_model::records::Component;
use slipway_model::{Mirror, Mode, Op, config, paths};
use slipway_zookeeper::{AccessMode, Session, Store, StoreEvent, make_directories};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::services::Services;
use crate::transaction::json;

const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(2));
const REMIND: Duration = Duration::from_secs(60);

pub enum ZooKeeperLink {
    /// There is no session yet. The receiver has the cause of the last failure.
    Connecting(BoxFuture<'static, Store>, watch::Receiver<String>),
    Open(Box<Store>),
}

impl ZooKeeperLink {
    pub fn open(settings: &config::ZooKeeper, services: &Services) -> Self {
        let (causes, cause) = watch::channel("still connecting".to_owned());
        Self::Connecting(keep_trying(settings.clone(), services.clone(), causes).boxed(), cause)
    }

    /// The mirror while it is complete, or else why it is not.
    pub fn mirror(&self) -> Result<&Mirror, String> {
        match self {
            Self::Connecting(_, cause) => Err(cause.borrow().clone()),
            Self::Open(store) if store.mirror().synced_since().is_some() => Ok(store.mirror()),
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
    pub async fn events(&mut self) -> Vec<StoreEvent> {
        loop {
            match self {
                Self::Connecting(store, _) => *self = Self::Open(Box::new(store.await)),
                Self::Open(store) => return store.events().await,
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
    services: Services,
    causes: watch::Sender<String>,
) -> Store {
    let mut reported: Option<(String, Instant)> = None;
    let mut failures = 0;
    loop {
        match open_session(&settings, &services).await {
            Ok(session) => {
                tracing::info!("Connected to ZooKeeper");
                return Store::new(session, (services.unique)(), AccessMode::ReadWrite, services.clock);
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

async fn open_session(settings: &config::ZooKeeper, services: &Services) -> anyhow::Result<Arc<dyn Session>> {
    let session = services.connector.connect(settings).await?;
    make_directories(&*session).await?;
    let path = format!("{}/{}", paths::LAUNCHERS, services.hostname);
    let bytes = json(&Component::running("launcher", &services.hostname));
    session.write(&[Op::Create { path, bytes, mode: Mode::EphemeralSequential }]).await?;
    Ok(session)
}
