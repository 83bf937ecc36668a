//! How probes change a launcher's state.

use std::time::Duration;

use slipway_model::Mirror;
use slipway_model::config::Config;
use slipway_model::time::Time;
use slipway_types::{Backoff, Error, NodeId, ProviderName, ProviderStatus, Result};

use super::breakers::Breakers;
use super::faults::FaultStarts;
use super::health::ProviderHealth;
use super::launcher::LauncherState;

const PROBE_INTERVAL: Duration = Duration::from_secs(60);
const WHILE_DOWN: Backoff = Backoff::seconds(1, 15);

impl LauncherState {
    /// A provider is new or has changed, and has a new backend.
    pub fn on_new_backend(&mut self, provider: &ProviderName, outage_timeout: Duration) {
        self.fault_starts.insert(provider.clone(), FaultStarts::new(outage_timeout));
        self.providers.insert(provider.clone(), ProviderHealth::Starting);
        self.breakers_of(provider).for_each(|breakers| *breakers = Breakers::default());
    }

    /// A probe has ended. Returns the pause before the next.
    pub fn on_probe(
        &mut self,
        provider: &ProviderName,
        result: Result<ProviderStatus>,
        began: Time,
        now: Time,
    ) -> Duration {
        let faults = self.fault_starts.entry(provider.clone()).or_default();
        faults.probed_at = began;
        let status = match result {
            Ok(status) => status,
            Err(error) => return self.on_failed_probe(provider, &error, now),
        };
        faults.failed_probes = 0;
        faults.note(&status, now);
        let pause = faults.next_probe_in(PROBE_INTERVAL, faults.labels.values().copied(), now);
        let known = match self.providers.remove(provider) {
            Some(ProviderHealth::Up(known)) => known,
            _ => {
                tracing::info!("Provider {provider} is up");
                self.breakers_of(provider).for_each(|it| it.on_backend_up(now));
                ProviderStatus::default()
            }
        };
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
        pause
    }

    fn on_failed_probe(&mut self, provider: &ProviderName, error: &Error, now: Time) -> Duration {
        let (faults, message) = (self.fault_starts.entry(provider.clone()).or_default(), error.to_string());
        (faults.failed_probes, faults.last_outage) = (faults.failed_probes.saturating_add(1), Some(now));
        let (since, is_news) = match self.providers.get(provider) {
            Some(ProviderHealth::Down { since, message: known, .. }) => (*since, *known != message),
            _ => (now, true),
        };
        if is_news {
            tracing::error!("Provider {provider} is paused until its backend answers: {error}");
        }
        let health = ProviderHealth::Down { since, message, is_overdue: faults.is_overdue(since) };
        self.providers.insert(provider.clone(), health);
        faults.next_probe_in(WHILE_DOWN.after(faults.failed_probes), [since].into_iter(), now)
    }

    /// Has the provider's spare nodes and backing nodes checked. This is the safety net for backends that cannot raise an alert. Fixed
    /// hosts need none, as the probe looks at them.
    pub fn suspect_spares(&mut self, provider: &ProviderName, config: &Config, mirror: &Mirror) {
        if config.providers.get(provider).is_some_and(|provider| !provider.has_hosts()) {
            let spares = mirror.index().spares_of(provider).flat_map(|(_, spares)| spares);
            self.suspects.extend(spares.map(|(_, id)| id.clone()));
            let is_its = |id: &&NodeId| mirror.node(id).is_some_and(|node| node.provider == *provider);
            self.suspects.extend(mirror.index().backing_nodes.values().flatten().filter(is_its).cloned());
        }
    }

    /// Whether the provider's backend answers.
    pub fn is_up(&self, provider: &ProviderName) -> bool {
        self.providers.get(provider).and_then(ProviderHealth::status).is_some()
    }
}
