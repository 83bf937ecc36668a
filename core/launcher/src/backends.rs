//! The providers' running backends, and the tasks that keep an eye on each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use slipway_driver::{Backend, Backoff, CallCounts, Calls, ErrorKind, ProviderName};
use slipway_model::time::{Clock, Time};
use slipway_model::{Entry, Mirror, Scope};
use slipway_planner::LauncherState;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::calls::bounded;
use crate::event::Event;
use crate::panics;
use crate::setup::{BackendConfig, Setup};
use crate::tasks::{Reporter, TaskKey, Tasks};

const LISTING_INTERVAL: Duration = Duration::from_secs(60);
const AFTER_FAILED_LISTING: Backoff = Backoff::new(Duration::from_secs(1), LISTING_INTERVAL);
/// How long a provider's backend is kept although another launcher has the provider. That one may be about to get the
/// same file.
const HANDOVER_WAIT: Duration = Duration::from_secs(6 * 60);

#[derive(Default)]
pub struct Backends(BTreeMap<ProviderName, Running>);

pub struct Running {
    pub config: BackendConfig,
    pub backend: Arc<dyn Backend>,
    pub calls: Calls,
    /// When the next probe is to begin. `None` until one is asked for.
    next_probe: watch::Sender<Option<Instant>>,
    /// The provider has left the configuration, and only deletes the nodes that it has left.
    is_retired: bool,
}

impl Backends {
    pub fn get(&self, provider: &ProviderName) -> Option<&Running> {
        self.0.get(provider)
    }

    pub fn call_counts(&self) -> Vec<(ProviderName, CallCounts)> {
        self.0.iter().map(|(name, running)| (name.clone(), running.calls.counts())).collect()
    }

    /// A changed provider gets a new backend. Work under way ends on the old one.
    pub fn configure(&mut self, setup: &Setup, state: &mut LauncherState, tasks: &mut Tasks, clock: &Clock) {
        for (name, running) in self.0.iter_mut().filter(|(name, _)| !setup.backends.contains_key(*name)) {
            running.is_retired = true;
            state.retired.entry(name.clone()).or_insert_with(|| clock());
            [TaskKey::Probe, TaskKey::Alerts, TaskKey::Listings]
                .iter()
                .for_each(|key| tasks.stop(&key(name.clone())));
        }
        for (name, config) in &setup.backends {
            match self.active(name) {
                Some(running) if running.config.source == config.source => continue,
                Some(_) => {}
                None => _ = state.unaudited.insert(name.clone()),
            }
            let calls = Calls::new(config.call_limits);
            let backend = config.settings.clone().backend(calls.clone());
            tasks.start(TaskKey::Alerts(name.clone()), |reporter| {
                pass_on_alerts(name.clone(), backend.clone(), reporter)
            });
            let next_probe = watch::Sender::new(Some(Instant::now()));
            tasks.start(TaskKey::Probe(name.clone()), |reporter| {
                keep_probing(name.clone(), backend.clone(), next_probe.clone(), clock.clone(), reporter)
            });
            let running = Running { config: config.clone(), backend, calls, next_probe, is_retired: false };
            self.0.insert(name.clone(), running);
            state.retired.remove(name);
            state.on_new_backend(name, config.outage_timeout);
            self.list_now(name, tasks);
        }
    }

    /// Drops each retired provider once its nodes are gone, or are another launcher's to delete.
    pub fn drop_retired(&mut self, mirror: &Mirror, state: &mut LauncherState, now: Time) {
        let index = mirror.index();
        let is_needed = |name: &ProviderName, since: Time| {
            let mut entries = index.unsettled_nodes.iter().filter_map(|id| mirror.nodes().get(id));
            let holds_one =
                entries.any(|it| it.lock.is_ours() && it.record().is_some_and(|node| node.provider == *name));
            let has_nodes = index.usage.contains_key(&Scope::Provider(name.clone()))
                || index.spares_of(name).next().is_some()
                || index.backing_nodes.contains_key(name);
            let is_taken_over = since + HANDOVER_WAIT <= now
                && mirror.pools().values().filter_map(Entry::record).any(|pool| pool.provider_name == *name);
            holds_one || (has_nodes && !is_taken_over)
        };
        let is_over =
            |name: &ProviderName, since: &mut Time| state.in_flight.is_empty() && !is_needed(name, *since);
        for (name, _) in state.retired.extract_if(.., is_over) {
            tracing::info!("Done with provider {name}, which has left the file");
            self.0.remove(&name);
            state.providers.remove(&name);
            state.fault_starts.remove(&name);
        }
    }

    pub fn set_known_keys(&self, mirror: &Mirror) {
        let with_hosts = self.0.values().filter_map(|running| running.backend.fixed_hosts());
        with_hosts.for_each(|backend| backend.set_known_keys(mirror.known_keys()));
    }

    /// Has a probe begin within `delay`. A running one is left to end, or on a slow backend none ever might.
    pub fn probe_in(&self, provider: &ProviderName, delay: Duration) {
        if let Some(running) = self.active(provider) {
            running
                .next_probe
                .send_modify(|next| *next = next.iter().copied().chain([Instant::now() + delay]).min());
        }
    }

    /// Lists the provider's resources at once, and then every minute.
    pub fn list_now(&self, provider: &ProviderName, tasks: &mut Tasks) {
        let Some(backend) = self.active(provider).map(|it| it.backend.clone()) else { return };
        tasks.start(TaskKey::Listings(provider.clone()), |reporter| {
            keep_listing(provider.clone(), backend, reporter)
        });
    }

    fn active(&self, provider: &ProviderName) -> Option<&Running> {
        self.0.get(provider).filter(|running| !running.is_retired)
    }
}

async fn keep_probing(
    provider: ProviderName,
    backend: Arc<dyn Backend>,
    next: watch::Sender<Option<Instant>>,
    clock: Clock,
    reporter: Reporter,
) -> Option<Event> {
    let mut changes = next.subscribe();
    loop {
        let due = *changes.borrow_and_update();
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(due.map(sleep_until)) => {
                next.send_replace(None);
                let began = clock();
                reporter.send(Event::Probed { provider: provider.clone(), began, result: bounded(backend.probe()).await });
            }
            _ = changes.changed() => {}
        }
    }
}

async fn pass_on_alerts(
    provider: ProviderName,
    backend: Arc<dyn Backend>,
    reporter: Reporter,
) -> Option<Event> {
    loop {
        match panics::contained(async { backend.alert().await }).await {
            Some(alert) => reporter.send(Event::Alerted { provider: provider.clone(), alert }),
            // Alerts are only hints, and the minute's probe finds what they would have.
            None => sleep(LISTING_INTERVAL).await,
        }
    }
}

async fn keep_listing(
    provider: ProviderName,
    backend: Arc<dyn Backend>,
    reporter: Reporter,
) -> Option<Event> {
    let (mut reported, mut failures) = (None, 0_u32);
    loop {
        let result = bounded(backend.list()).await;
        // The probe reports an outage.
        let mut trouble = match &result {
            Ok(listing) => listing.failures.first().cloned(),
            Err(error) => (error.kind != ErrorKind::Outage).then(|| error.clone()),
        };
        failures = if result.is_err() { failures.saturating_add(1) } else { 0 };
        reporter.send(Event::Listed { provider: provider.clone(), result });
        match bounded(backend.sweep()).await {
            Ok(counts) => {
                for (kind, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
                    reporter.send(Event::Swept { provider: provider.clone(), kind: kind.into(), count });
                }
            }
            Err(error) => trouble = trouble.or((error.kind != ErrorKind::Outage).then_some(error)),
        }
        if let Some(error) = trouble.as_ref().filter(|_| trouble != reported) {
            tracing::warn!("Cannot look for leaks in provider {provider}: {error}");
        }
        reported = trouble;
        sleep(if failures == 0 { LISTING_INTERVAL } else { AFTER_FAILED_LISTING.after(failures) }).await;
    }
}
