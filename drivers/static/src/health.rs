//! What a provider's probers have seen, and what follows from it for each host.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use slipway_driver::{HostId, KnownKeys, lock};
use tokio::sync::{Notify, watch};

use crate::host::{Host, Probed, Verdict};
use crate::trust::texts;

#[derive(Default)]
pub(crate) struct HostHealth {
    state: Mutex<State>,
    pub changed: Notify,
    /// Marked when a change of the remembered keys has stopped a host, which its prober may take to be well.
    pub stopped: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    known: Arc<KnownKeys>,
    hosts: BTreeMap<HostId, Entry>,
}

struct Entry {
    host: Arc<Host>,
    probed: Probed,
    /// Whether the host can be used. `None` until the host's keys are remembered.
    verdict: Option<Verdict>,
}

fn judge(host: &Host, probed: &Probed, known: &KnownKeys) -> Option<Verdict> {
    host.judge(probed, known.get(&host.id.address()).map(Vec::as_slice))
}

impl HostHealth {
    /// Returns whether the host is well.
    pub fn record(&self, host: &Arc<Host>, probed: &Probed) -> bool {
        let mut state = lock(&self.state);
        let verdict = judge(host, probed, &state.known);
        let entry = Entry { host: host.clone(), probed: probed.clone(), verdict: verdict.clone() };
        if state.hosts.insert(host.id.clone(), entry).is_none_or(|before| before.verdict != verdict) {
            self.changed.notify_one();
        }
        !matches!(verdict, Some(Err(_)))
    }

    pub fn set_known_keys(&self, known: &Arc<KnownKeys>) {
        let mut state = lock(&self.state);
        if Arc::ptr_eq(&state.known, known) {
            return;
        }
        let before = std::mem::replace(&mut state.known, known.clone());
        for (id, entry) in &mut state.hosts {
            if before.get(&id.address()) != known.get(&id.address()) {
                entry.verdict = judge(&entry.host, &entry.probed, known);
                self.changed.notify_one();
                if matches!(entry.verdict, Some(Err(_))) {
                    self.stopped.send_replace(());
                }
            }
        }
    }

    pub fn is_stopped(&self, host: &HostId) -> bool {
        lock(&self.state).hosts.get(host).is_some_and(|entry| matches!(entry.verdict, Some(Err(_))))
    }

    /// The state of each host that has been probed. `None` until its keys are remembered.
    pub fn verdicts(&self) -> BTreeMap<HostId, Option<Verdict>> {
        lock(&self.state).hosts.iter().map(|(id, entry)| (id.clone(), entry.verdict.clone())).collect()
    }

    pub fn count_probed(&self) -> usize {
        lock(&self.state).hosts.len()
    }

    /// `recorded` has the keys in a slot's record, which stand in while none are remembered.
    pub fn verdict(&self, host: &HostId, recorded: &[String]) -> Option<Verdict> {
        let state = lock(&self.state);
        let entry = state.hosts.get(host)?;
        entry.verdict.clone().or_else(|| entry.host.judge(&entry.probed, Some(recorded)))
    }

    pub fn first_seen_keys(&self) -> KnownKeys {
        let state = lock(&self.state);
        let new = state.hosts.iter().filter(|(_, entry)| entry.verdict.is_none());
        new.filter_map(|(id, entry)| Some((id.address(), texts(&entry.probed.as_ref().ok()?.keys)))).collect()
    }
}
