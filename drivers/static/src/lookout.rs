//! A task for each port. Entries that differ only in `username` share it, and so share its probes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use slipway_driver::{HostId, Name, lock};
use slipway_keyscan::{Depth, HostKey, Target};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::host::{Host, Verdict, fingerprints};
use crate::pace::Pace;

/// For each of the three reasons to probe. A silent host takes one socket, so together they stay well within the
/// usual limit of 1,024 open files.
const PROBES_AT_ONCE: usize = 128;

/// What a provider's lookouts share.
pub(crate) struct Board {
    provider: Name,
    verdicts: Mutex<BTreeMap<HostId, Verdict>>,
    pub changed: Notify,
    // Apart, so that a job never waits for background work, nor a new host for those known to be bad.
    checks: Semaphore,
    rounds: Semaphore,
    retries: Semaphore,
}

impl Board {
    pub fn new(provider: Name) -> Self {
        let [checks, rounds, retries] = [PROBES_AT_ONCE; 3].map(Semaphore::new);
        Self { provider, verdicts: Mutex::default(), changed: Notify::new(), checks, rounds, retries }
    }

    pub fn verdicts(&self) -> MutexGuard<'_, BTreeMap<HostId, Verdict>> {
        lock(&self.verdicts)
    }

    fn post(&self, host: &HostId, verdict: Verdict) {
        if self.verdicts().insert(host.clone(), verdict.clone()) != Some(verdict) {
            self.changed.notify_one();
        }
    }
}

/// Asks for a probe. The lookout drops it once the board is up to date.
pub(crate) type Errand = oneshot::Sender<()>;

pub(crate) struct Lookout {
    target: Target,
    hosts: Vec<Arc<Host>>,
    board: Arc<Board>,
    /// As last shown, those that are configured first: a short probe proves only the first.
    keys: Vec<HostKey>,
    pace: Pace,
}

impl Lookout {
    pub fn new(target: Target, hosts: Vec<Arc<Host>>, board: Arc<Board>) -> Self {
        Self { target, hosts, board, keys: Vec::new(), pace: Pace::new(Instant::now()) }
    }

    pub async fn run(mut self, mut errands: mpsc::UnboundedReceiver<Errand>) {
        let board = self.board.clone();
        loop {
            let (due, lane) =
                (self.pace.due, if self.pace.is_retrying() { &board.retries } else { &board.rounds });
            let own_turn = async {
                sleep_until(due).await;
                lane.acquire().await
            };
            tokio::select! {
                _turn = own_turn => self.probe(&[]).await,
                Some(_errand) = errands.recv() => {
                    // If not, the last probe is only moments old and has to do.
                    if self.pace.may_probe(Instant::now()) {
                        let _turn = board.checks.acquire().await;
                        self.probe(&self.keys.clone()).await;
                    }
                }
            }
            // Whoever asked meanwhile shares this probe.
            while errands.try_recv().is_ok() {}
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
            let verdict = host.judge(&probed);
            all_well &= verdict.is_ok();
            self.board.post(&host.id, verdict);
        }
        self.pace.record(handshakes, all_well, Instant::now());
    }

    fn remember(&mut self, shown: &[HostKey]) {
        let changed = self.keys.iter().any(|key| !shown.contains(key));
        if changed && let Some(host) = self.hosts.iter().find(|host| host.keys.is_empty()) {
            tracing::warn!(
                "The host key of {} in provider {} has changed, and is accepted because host-key is not set. \
                 The host now has {}",
                host.id,
                self.board.provider,
                fingerprints(shown)
            );
        }
        self.keys = shown.to_vec();
        self.keys.sort_by_key(|key| !self.hosts.iter().any(|host| host.keys.contains(key)));
    }
}
