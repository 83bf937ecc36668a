//! A task for each port. Entries that differ only in `username` share it, and so share its probes.

use std::sync::Arc;

use slipway_driver::ProviderName;
use slipway_keyscan::{Depth, HostKey, Target};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::health::HostHealth;
use crate::host::Host;
use crate::pace::Pace;
use crate::trust::Trust;

/// The most probes at once, for each of the three reasons to probe. A silent host takes one socket, so together they
/// stay well within the usual limit of 1,024 open files.
const PROBES_AT_ONCE: usize = 128;

/// Separate limits on probes, so that a job never waits for background work, nor a new host for those known to be bad.
pub(crate) struct Lanes {
    checks: Semaphore,
    rounds: Semaphore,
    retries: Semaphore,
}

impl Default for Lanes {
    fn default() -> Self {
        let [checks, rounds, retries] = [PROBES_AT_ONCE; 3].map(Semaphore::new);
        Self { checks, rounds, retries }
    }
}

/// Asks for a probe. The prober drops it once the health is up to date.
pub(crate) type ProbeRequest = oneshot::Sender<()>;

pub(crate) struct Prober {
    provider: ProviderName,
    target: Target,
    hosts: Vec<Arc<Host>>,
    health: Arc<HostHealth>,
    /// The keys that the host showed last. Configured ones come first, as a short probe proves only the first.
    keys: Vec<HostKey>,
    pace: Pace,
}

impl Prober {
    pub fn new(
        provider: ProviderName,
        target: Target,
        hosts: Vec<Arc<Host>>,
        health: Arc<HostHealth>,
    ) -> Self {
        Self { provider, target, hosts, health, keys: Vec::new(), pace: Pace::new(Instant::now()) }
    }

    pub async fn run(mut self, lanes: Arc<Lanes>, mut requests: mpsc::UnboundedReceiver<ProbeRequest>) {
        let mut stopped = self.health.stopped.subscribe();
        loop {
            let (due, lane) =
                (self.pace.due, if self.pace.is_retrying() { &lanes.retries } else { &lanes.rounds });
            let own_turn = async {
                sleep_until(due).await;
                lane.acquire().await
            };
            tokio::select! {
                _turn = own_turn => self.probe(&[]).await,
                Ok(()) = stopped.changed(), if !self.pace.is_retrying() => {
                    if self.hosts.iter().any(|host| self.health.is_stopped(&host.id)) {
                        self.pace.record(0, false, Instant::now());
                    }
                    // No probe was made, so those who have asked for one still need it.
                    continue;
                }
                Some(_errand) = requests.recv() => {
                    // If not, the last probe is only moments old and has to do.
                    if self.pace.may_probe(Instant::now()) {
                        let _turn = lanes.checks.acquire().await;
                        self.probe(&self.keys.clone()).await;
                    }
                }
            }
            // Whoever asked meanwhile shares this probe.
            while requests.try_recv().is_ok() {}
        }
    }

    async fn probe(&mut self, known: &[HostKey]) {
        let timeout = self.hosts.iter().map(|host| host.timeout).max().unwrap_or_default();
        let probed = self.target.probe(timeout, known).await;
        let mut handshakes = u32::from(self.target.depth == Depth::Keys);
        if let Ok(answer) = &probed {
            self.remember(&answer.keys);
            if self.keys != known {
                handshakes = self.keys.len() as u32;
            }
        }
        let mut all_well = true;
        for host in &self.hosts {
            all_well &= self.health.record(host, &probed);
        }
        self.pace.record(handshakes, all_well, Instant::now());
    }

    fn remember(&mut self, shown: &[HostKey]) {
        let changed = self.keys.iter().any(|key| !shown.contains(key));
        if changed && let Some(host) = self.hosts.iter().find(|host| matches!(host.trust, Trust::Any)) {
            tracing::warn!(
                "The host key of {} in provider {} has changed, and is accepted because of accept-changed-host-key. \
                 The host now has {}",
                host.id,
                self.provider,
                HostKey::fingerprints(shown)
            );
        }
        self.keys = shown.to_vec();
        self.keys.sort_by_key(|key| !self.hosts.iter().any(|host| host.trust.pinned().contains(key)));
    }
}
