//! A launcher that only watches: it plans as if it had taken over its file's pools, and compares that with what their
//! real launcher, the incumbent, does.
//!
//! It shares the planner with [`crate::Launcher`], and nothing that carries a plan out.

mod journal;
mod read_only;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use slipway_driver::{ProviderName, ProviderStatus, Result};
use slipway_model::time::{Clock, Time};
use slipway_planner::audit::Audit;
use slipway_planner::explain::Forecast;
use slipway_planner::{LauncherState, PlanningInput};
use slipway_zookeeper::{AccessMode, Connector, Session, Store, StoreEvent};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use self::journal::Journal;
pub use self::journal::{Difference, Summary};
use self::read_only::ReadOnlyBackend;
pub use self::read_only::ReadOnlyConnector;
use crate::audit;
use crate::setup::{BackendConfig, Setup};

const LOOK_INTERVAL: Duration = Duration::from_secs(60);
/// The pause after a failed probe or connect.
const RETRY: Duration = Duration::from_secs(5);
/// The longest time between passes, for the planner's timers.
const TICK: Duration = Duration::from_secs(1);

/// What one look at a backend has found. The audit is `None` if its resources could not be listed.
struct Look {
    provider: ProviderName,
    began: Time,
    status: Result<ProviderStatus>,
    audit: Option<Audit>,
}

/// Watches until `stop` is ready. Only the first connect can fail it, since that is where a wrong file shows.
pub async fn run(
    mut setups: watch::Receiver<Arc<Setup>>,
    connector: &ReadOnlyConnector,
    clock: Clock,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<Summary> {
    let mut journal = Journal::default();
    let watching = async {
        let mut has_connected = false;
        loop {
            let setup = setups.borrow_and_update().clone();
            let session = match connector.connect(&setup.zookeeper).await {
                Ok(session) => session,
                Err(error) if !has_connected => return error.context("cannot connect to ZooKeeper"),
                Err(error) => {
                    tracing::warn!("Cannot connect to ZooKeeper, still trying: {error:#}");
                    sleep(RETRY).await;
                    continue;
                }
            };
            has_connected = true;
            tracing::info!("Watching ZooKeeper. This dry run writes nothing");
            tokio::select! {
                () = watch_session(&setup, session, &clock, &mut journal) => {}
                Ok(()) = setups.changed() => {}
            }
        }
    };
    tokio::select! {
        error = watching => return Err(error),
        () = stop => {}
    }
    Ok(journal.close(clock()))
}

/// Returns when the session has expired.
async fn watch_session(setup: &Setup, session: Arc<dyn Session>, clock: &Clock, journal: &mut Journal) {
    let mut state = LauncherState::stand_in(setup, setup.pools().map(|(key, _)| key).collect(), clock());
    let mut looks = stream::select_all(setup.backends.iter().map(|(name, config)| {
        state.on_new_backend(name, config.outage_timeout);
        keep_looking(name.clone(), config, session.clone(), clock.clone())
    }));
    let mut store = Store::new(session, uuid::Uuid::nil(), AccessMode::ReadOnly, clock.clone());
    loop {
        tokio::select! {
            events = store.events() => if events.iter().any(|event| matches!(event, StoreEvent::Expired)) {
                return;
            },
            Some(Look { provider, began, status, audit }) = looks.next() => {
                state.on_probe(&provider, status, began, clock());
                audit.iter().for_each(|audit| journal.on_audit(&provider, audit));
            }
            () = sleep(TICK) => {}
        }
        if store.mirror().synced_since().is_some() {
            let began = Instant::now();
            let input = PlanningInput { config: setup, mirror: store.mirror(), state: &state, now: clock() };
            journal.on_pass(Forecast::of(input), input);
            // The session's pings share this thread.
            sleep(began.elapsed()).await;
        }
    }
}

fn keep_looking(
    provider: ProviderName,
    config: &BackendConfig,
    session: Arc<dyn Session>,
    clock: Clock,
) -> BoxStream<'static, Look> {
    let backend = Arc::new(ReadOnlyBackend::new(config));
    let look = move |pause| {
        let (provider, backend, session, clock) =
            (provider.clone(), backend.clone(), session.clone(), clock.clone());
        async move {
            sleep(pause).await;
            let began = clock();
            let status = backend.probe().await;
            let audit = if status.is_ok() { audit_of(&provider, &backend, &*session).await } else { None };
            let pause = if status.is_ok() { LOOK_INTERVAL } else { RETRY };
            Some((Look { provider, began, status, audit }, pause))
        }
    };
    stream::unfold(Duration::ZERO, look).boxed()
}

async fn audit_of(
    provider: &ProviderName,
    backend: &ReadOnlyBackend,
    session: &dyn Session,
) -> Option<Audit> {
    let listing =
        backend.list().await.inspect_err(|error| tracing::warn!("Cannot list provider {provider}: {error}"));
    let mut audit = audit::run(session, provider, listing.ok()?.objects, None).await.ok()?;
    // A node that the incumbent deleted just after the listing has no record either.
    if !(audit.leaks.is_empty() && audit.unclaimed.is_empty()) {
        audit.keep_only(&backend.list().await.ok()?.objects);
    }
    Some(audit)
}
