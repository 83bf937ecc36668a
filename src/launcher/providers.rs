//! The running backends, and what their answers say about their health and their room.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Backend, CallCounts, Calls, Error, ErrorKind, Name, Result, Survey};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::tasks::{Ordered, bounded, spawn};
use super::{Event, sweep};
use crate::config::{Config, Provider};
use crate::plan::{Failures, Health, Own, PATIENCE, Step};
use crate::store::Mirror;
use crate::time::{Backoff, Time};

const SURVEY_EVERY: Duration = Duration::from_secs(60);
const WHILE_DOWN: Backoff = Backoff::seconds(1, 15);
/// Failed launches that lie further apart than this are not one fault.
const MAX_RELAPSE_GAP: Duration = Duration::from_secs(5 * 60);

pub struct Providers {
    running: BTreeMap<Name, Running>,
    events: UnboundedSender<Event>,
    serials: u64,
}

struct Running {
    config: Provider,
    backend: Arc<dyn Backend>,
    calls: Calls,
    survey: Option<(u64, AbortOnDropHandle<()>)>,
    /// Lists resources for the sweep, and passes alerts on. `None` once the provider has left the configuration.
    lookout: Option<AbortOnDropHandle<()>>,
    /// Kept until a launch works or a second survey does, so that a backend which answers surveys and drops
    /// launches is one long outage and not many short ones.
    outage: Option<(Time, Failures)>,
    /// By label: the first and the last outage in a row that its launches have reported and no survey has confirmed.
    /// Once these are [`PATIENCE`] apart, the fault counts as the label's and spends attempts.
    relapses: BTreeMap<Name, (Time, Time)>,
    /// Has the lookout list resources at once.
    list_now: Arc<Notify>,
}

impl Providers {
    pub(super) fn new(events: UnboundedSender<Event>) -> Self {
        Self { running: BTreeMap::new(), events, serials: 0 }
    }

    pub fn backend(&self, name: &str) -> Option<&Arc<dyn Backend>> {
        Some(&self.running.get(name)?.backend)
    }

    pub fn config(&self, name: &str) -> Option<&Provider> {
        Some(&self.running.get(name)?.config)
    }

    pub fn calls(&self) -> Vec<(Name, CallCounts)> {
        self.running.iter().map(|(name, running)| (name.clone(), running.calls.counts())).collect()
    }

    /// A changed provider gets a new backend. Work under way ends on the old one.
    pub fn configure(&mut self, config: &Config, own: &mut Own) {
        for (_, running) in self.running.iter_mut().filter(|(name, _)| !config.providers.contains_key(*name))
        {
            (running.survey, running.lookout) = (None, None);
        }
        own.unaudited.retain(|name| config.providers.contains_key(name));
        for (name, provider) in &config.providers {
            if self
                .running
                .get(name)
                .is_some_and(|it| it.lookout.is_some() && it.config.source == provider.source)
            {
                continue;
            }
            let calls = Calls::new(provider.call_limits);
            let backend = provider.offer.settings.clone().backend(calls.clone());
            let list_now = Arc::<Notify>::default();
            let lookout =
                Some(spawn(look_out(name.clone(), backend.clone(), list_now.clone(), self.events.clone())));
            let running = Running {
                config: provider.clone(),
                backend,
                calls,
                survey: None,
                lookout,
                outage: None,
                relapses: BTreeMap::new(),
                list_now,
            };
            if self.running.insert(name.clone(), running).is_none_or(|before| before.lookout.is_none()) {
                own.unaudited.insert(name.clone());
            }
            own.fault_starts.remove(name);
            own.providers.insert(name.clone(), Health::Starting);
            self.survey_in(name, Duration::ZERO);
        }
    }

    /// A provider that has left the configuration stays until the nodes that we hold of it are dealt with.
    pub fn drop_retired(&mut self, config: &Config, mirror: &Mirror, own: &mut Own) {
        let in_hand = |name: &Name| {
            let mut slots = mirror.index().unsettled_nodes.iter().filter_map(|id| mirror.nodes().get(id));
            slots.any(|slot| slot.lock.is_ours() && slot.record().is_some_and(|node| node.provider == *name))
        };
        self.running.retain(|name, _| {
            config.providers.contains_key(name) || !own.in_flight.is_empty() || in_hand(name)
        });
        own.providers.retain(|name, _| self.running.contains_key(name));
        own.fault_starts.retain(|name, _| self.running.contains_key(name));
        own.unclaimed.retain(|name, _| config.providers.contains_key(name));
    }

    /// For a new session, whose tree may not be the one that the last audits saw.
    pub fn audit_again(&self, own: &mut Own) {
        for (name, running) in self.running.iter().filter(|(_, it)| it.lookout.is_some()) {
            own.unaudited.insert(name.clone());
            running.list_now.notify_one();
        }
    }

    pub fn set_known_keys(&self, mirror: &Mirror) {
        self.running.values().for_each(|running| running.backend.set_known_keys(mirror.known_keys()));
    }

    pub fn survey_in(&mut self, name: &Name, delay: Duration) {
        let Some(running) = self.running.get_mut(name).filter(|it| it.lookout.is_some()) else { return };
        self.serials += 1;
        let (provider, serial, backend, events) =
            (name.clone(), self.serials, running.backend.clone(), self.events.clone());
        let task = spawn(async move {
            sleep(delay).await;
            let result = bounded(backend.survey()).await;
            let _ = events.send(Event::Surveyed { provider, serial, result });
        });
        running.survey = Some((serial, task));
    }

    pub fn on_survey(&mut self, name: &Name, serial: u64, result: Result<Survey>, own: &mut Own, now: Time) {
        let current = |running: &&mut Running| running.survey.as_ref().is_some_and(|(own, _)| *own == serial);
        let Some(running) = self.running.get_mut(name).filter(current) else { return };
        let survey = match result {
            Ok(survey) => survey,
            Err(error) => {
                running.relapses.clear();
                return self.on_outage(name, &error, own, now);
            }
        };
        let known = match own.providers.remove(name) {
            Some(Health::Up(known)) => {
                running.outage = None;
                known
            }
            before => {
                tracing::info!("Provider {name} is up");
                if matches!(before, Some(Health::Down { .. })) && own.unaudited.contains(name) {
                    running.list_now.notify_one();
                }
                Survey::default()
            }
        };
        for (key @ (pool, label), state) in &survey.labels {
            if let Err(error) = state
                && known.labels.get(key) != Some(state)
            {
                tracing::warn!("Label {label} of {name}/{pool} cannot be launched: {error}");
            }
        }
        for (host, state) in survey.hosts.iter().filter(|(host, state)| known.hosts.get(host) != Some(state))
        {
            match (state, known.hosts.get(host)) {
                (Err(error), _) => tracing::warn!("Host {host} of provider {name} cannot be used: {error}"),
                (Ok(_), Some(Err(_))) => tracing::info!("Host {host} of provider {name} is back"),
                (Ok(_), _) => {}
            }
            own.hosts_to_review.entry(name.clone()).or_default().insert(host.clone());
        }
        own.fault_starts.entry(name.clone()).or_default().note(&survey, now);
        own.providers.insert(name.clone(), Health::Up(survey));
        self.survey_in(name, SURVEY_EVERY);
    }

    fn on_outage(&mut self, name: &Name, error: &Error, own: &mut Own, now: Time) {
        let Some(running) = self.running.get_mut(name) else { return };
        let (since, failures) = running.outage.unwrap_or((now, Failures::default()));
        let failures = failures.and_another(WHILE_DOWN, now);
        running.outage = Some((since, failures));
        let health = Health::Down { since, message: error.to_string() };
        if own.providers.insert(name.clone(), health.clone()) != Some(health) {
            tracing::error!("Provider {name} is paused until its backend answers: {error}");
        }
        self.survey_in(name, failures.retry_at.since(now));
    }

    /// Many calls fail together, and count as one failure.
    pub fn on_error(&mut self, name: &Name, error: &Error, own: &mut Own, now: Time) {
        if error.kind == ErrorKind::Unreachable && matches!(own.providers.get(name), Some(Health::Up(_))) {
            self.on_outage(name, error, own, now);
        }
    }

    /// May change the kind of the error.
    pub fn on_launch(&mut self, order: &Ordered, error: Option<&mut Error>, own: &mut Own, now: Time) {
        let (name, labels) = (&order.pool.provider, &order.request_labels);
        let is_up = matches!(own.providers.get(name), Some(Health::Up(_)));
        let crowded = own.pools.get_mut(&order.pool).map(|pool| &mut pool.crowded);
        let Some(running) = self.running.get_mut(name) else { return };
        match error {
            None => {
                running.relapses.remove(&order.label);
                running.outage.take_if(|_| is_up);
                crowded.into_iter().for_each(|crowded| crowded.launched(labels, now));
            }
            Some(error) if error.kind == ErrorKind::NoRoom => {
                crowded.into_iter().for_each(|crowded| crowded.refused(labels, error.to_string(), now));
            }
            Some(error) if error.kind == ErrorKind::Unreachable && is_up => {
                let (first, last) = running.relapses.entry(order.label.clone()).or_insert((now, now));
                if now.since(std::mem::replace(last, now)) > MAX_RELAPSE_GAP {
                    *first = now;
                }
                if now < *first + PATIENCE {
                    return self.on_outage(name, error, own, now);
                }
                error.kind = ErrorKind::TryAgain;
                self.survey_in(name, Duration::ZERO);
            }
            Some(_) => {}
        }
    }
}

async fn look_out(
    provider: Name,
    backend: Arc<dyn Backend>,
    list_now: Arc<Notify>,
    events: UnboundedSender<Event>,
) {
    let alerts = async {
        while events.send(Event::Alerted { provider: provider.clone(), alert: backend.alert().await }).is_ok()
        {
        }
    };
    tokio::join!(
        alerts,
        sweep::list_now_and_then(provider.clone(), backend.clone(), list_now, events.clone())
    );
}

/// Tells a crowded backend's pool of the requests that go in and come out.
pub fn count_in(step: &Step, mirror: &Mirror, own: &mut Own, now: Time) -> Option<()> {
    let labels = &mirror.request(step.request()?)?.labels;
    match step {
        Step::Accept { pool, picks, .. } if picks.iter().any(|pick| pick.node().is_none()) => {
            own.pools.get_mut(pool)?.crowded.admitted(labels, now);
        }
        Step::Fulfil { nodes, .. } => {
            own.pools.get_mut(&mirror.node(nodes.first()?)?.pool_key())?.crowded.fulfilled(labels, now);
        }
        _ => {}
    }
    Some(())
}
