//! How the answers of backends change a launcher's state. A result that is a pause says when to probe next.

use std::time::Duration;

use slipway_model::Mirror;
use slipway_model::config::Config;
use slipway_model::records::PoolKey;
use slipway_model::time::Time;
use slipway_types::{
    Backoff, Error, ErrorKind, ErrorScope, LabelName, NodeId, NodeInfo, ProviderName, ProviderStatus, Result,
};

use super::faults::OUTAGE_TIMEOUT;
use super::health::ProviderHealth;
use super::launcher::LauncherState;
use super::work::{NodeWork, RetryState};

const PROBE_INTERVAL: Duration = Duration::from_secs(60);
const WHILE_DOWN: Backoff = Backoff::seconds(1, 15);
const BETWEEN_ATTEMPTS: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
const BETWEEN_DELETIONS: Backoff = Backoff::seconds(1, 120);
/// Failed launches that lie further apart than this are not one fault.
const MAX_RELAPSE_GAP: Duration = Duration::from_secs(5 * 60);

/// What a node was launched as, and for.
#[derive(Clone, Debug)]
pub struct LaunchedFor {
    /// The node's pool.
    pub pool: PoolKey,
    /// The node's label.
    pub label: LabelName,
    /// All labels of its request.
    pub request_labels: Vec<LabelName>,
}

impl LauncherState {
    /// A provider is new or has changed, and has a new backend.
    pub fn on_new_backend(&mut self, provider: &ProviderName) {
        self.fault_starts.remove(provider);
        self.providers.insert(provider.clone(), ProviderHealth::Starting);
    }

    /// A probe has ended.
    pub fn on_probe(
        &mut self,
        provider: &ProviderName,
        result: Result<ProviderStatus>,
        now: Time,
    ) -> Duration {
        let faults = self.fault_starts.entry(provider.clone()).or_default();
        let status = match result {
            Ok(status) => status,
            Err(error) => {
                faults.relapses.clear();
                return self.on_outage(provider, &error, now);
            }
        };
        let known = match self.providers.remove(provider) {
            Some(ProviderHealth::Up(known)) => {
                faults.outage = None;
                known
            }
            _ => {
                tracing::info!("Provider {provider} is up");
                ProviderStatus::default()
            }
        };
        faults.note(&status, now);
        for (key @ (pool, label), state) in &status.labels {
            if let Err(error) = state
                && known.labels.get(key) != Some(state)
            {
                tracing::warn!("Label {label} of {provider}/{pool} cannot be launched: {error}");
            }
        }
        for (host, state) in status.hosts.iter().filter(|(host, state)| known.hosts.get(host) != Some(state))
        {
            match (state, known.hosts.get(host)) {
                (Err(error), _) => {
                    tracing::warn!("Host {host} of provider {provider} cannot be used: {error}")
                }
                (Ok(_), Some(Err(_))) => tracing::info!("Host {host} of provider {provider} is back"),
                (Ok(_), _) => {}
            }
            self.hosts_to_review.entry(provider.clone()).or_default().insert(host.clone());
        }
        self.providers.insert(provider.clone(), ProviderHealth::Up(status));
        PROBE_INTERVAL
    }

    /// Has the provider's spare nodes checked. This is the safety net for backends that cannot raise an alert. Fixed
    /// hosts need none, as the probe looks at them.
    pub fn suspect_spares(&mut self, provider: &ProviderName, config: &Config, mirror: &Mirror) {
        if config.providers.get(provider).is_some_and(|provider| !provider.has_hosts()) {
            let spares = mirror.index().spares_of(provider).flat_map(|(_, spares)| spares);
            self.suspects.extend(spares.map(|(_, id)| id.clone()));
        }
    }

    /// A check or a listing has failed. Many calls fail together, and count as one failure.
    pub fn on_failed_call(&mut self, provider: &ProviderName, error: &Error, now: Time) -> Option<Duration> {
        (error.kind == ErrorKind::Unreachable && self.is_up(provider))
            .then(|| self.on_outage(provider, error, now))
    }

    /// A launch attempt has ended. `spent` is the time of all attempts so far.
    pub fn on_attempt(
        &mut self,
        node: &NodeId,
        launch: &LaunchedFor,
        (result, spent): (Result<Box<NodeInfo>>, Duration),
        now: Time,
    ) -> Option<Duration> {
        let &NodeWork::Launching { earlier, .. } = self.work.get(node)? else { return None };
        let (is_up, pool) = (self.is_up(&launch.pool.provider), self.pools.get_mut(&launch.pool));
        let mut error = match result {
            Err(error) => error,
            Ok(info) => {
                pool.into_iter().for_each(|pool| pool.capacity.on_launched(&launch.request_labels, now));
                let faults = self.fault_starts.entry(launch.pool.provider.clone()).or_default();
                faults.relapses.remove(&launch.label);
                faults.outage.take_if(|_| is_up);
                self.work.insert(node.clone(), NodeWork::Launched(info));
                return None;
            }
        };
        let mut probe_in = None;
        match error.kind {
            ErrorKind::NoRoom => self.on_no_room(launch, &error, now),
            ErrorKind::Unreachable if is_up => match self.on_relapse(launch, now) < OUTAGE_TIMEOUT {
                true => probe_in = Some(self.on_outage(&launch.pool.provider, &error, now)),
                false => (error.kind, probe_in) = (ErrorKind::TryAgain, Some(Duration::ZERO)),
            },
            _ => {}
        }
        let failures = earlier.after_failure(BETWEEN_ATTEMPTS, now);
        tracing::warn!(
            node = node.as_str(),
            "Launch attempt {} in {} failed: {error}",
            failures.count,
            launch.pool
        );
        self.launch_notes.insert(node.clone(), format!("attempt {} failed: {error}", failures.count));
        self.work.insert(node.clone(), NodeWork::LaunchFailed { error, failures, spent });
        probe_in
    }

    /// A deletion has ended. `frees_room_in` names the provider, unless the node never got its room in the backend.
    pub fn on_deletion(
        &mut self,
        node: &NodeId,
        frees_room_in: Option<&ProviderName>,
        result: Result<()>,
        now: Time,
    ) {
        let Some(&NodeWork::Deleting { earlier }) = self.work.get(node) else { return };
        let work = match result {
            Ok(()) => {
                let pools = self.pools.iter_mut().filter(|(key, _)| Some(&key.provider) == frees_room_in);
                pools.for_each(|(_, pool)| pool.capacity.on_node_deleted());
                NodeWork::Deleted
            }
            Err(error) => {
                let failures = earlier.after_failure(BETWEEN_DELETIONS, now);
                let (count, pause) = (failures.count, failures.retry_at.since(now));
                tracing::warn!(
                    node = node.as_str(),
                    "Deletion attempt {count} failed, next in {pause:.0?}: {error}"
                );
                NodeWork::DeleteFailed { failures }
            }
        };
        self.work.insert(node.clone(), work);
    }

    /// Whether the provider's backend answers.
    pub fn is_up(&self, provider: &ProviderName) -> bool {
        self.providers.get(provider).and_then(ProviderHealth::status).is_some()
    }

    fn on_no_room(&mut self, launch: &LaunchedFor, error: &Error, now: Time) {
        let is_affected = |key: &PoolKey| match error.scope {
            ErrorScope::Provider => key.provider == launch.pool.provider,
            ErrorScope::Pool | ErrorScope::Label | ErrorScope::Zone => *key == launch.pool,
        };
        for (_, pool) in self.pools.iter_mut().filter(|(key, _)| is_affected(key)) {
            pool.capacity.on_no_room(&launch.request_labels, error, now);
        }
    }

    /// Returns for how long the label's launches have got no answer from a backend that is otherwise up.
    fn on_relapse(&mut self, launch: &LaunchedFor, now: Time) -> Duration {
        let relapses = &mut self.fault_starts.entry(launch.pool.provider.clone()).or_default().relapses;
        let (first, last) = relapses.entry(launch.label.clone()).or_insert((now, now));
        if now.since(std::mem::replace(last, now)) > MAX_RELAPSE_GAP {
            *first = now;
        }
        now.since(*first)
    }

    fn on_outage(&mut self, provider: &ProviderName, error: &Error, now: Time) -> Duration {
        let outage = &mut self.fault_starts.entry(provider.clone()).or_default().outage;
        let (since, probes) = outage.get_or_insert((now, RetryState::default()));
        *probes = probes.after_failure(WHILE_DOWN, now);
        let health = ProviderHealth::Down { since: *since, message: error.to_string() };
        if self.providers.insert(provider.clone(), health.clone()) != Some(health) {
            tracing::error!("Provider {provider} is paused until its backend answers: {error}");
        }
        probes.retry_at.since(now)
    }
}
