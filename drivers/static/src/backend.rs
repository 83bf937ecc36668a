//! Answers the core from what the probers have seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use slipway_driver::{
    Alert, Backend, Checking, Connection, Diagnosis, Error, FixedHosts, HostId, KnownKeys, LaunchSpec,
    NodeInfo, Preflight, ProviderStatus, ReadyNode, Result,
};
use slipway_keyscan::Target;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::config::Provider;
use crate::health::HostHealth;
use crate::host::Host;
use crate::prober::{Lanes, ProbeRequest, Prober};
use crate::unusable::unusable_host;

/// Each alert makes the core go through all hosts, so changes that come in a burst share one.
const BETWEEN_ALERTS: Duration = Duration::from_millis(100);
const CAUSES_SHOWN: usize = 3;

pub(crate) struct Fleet {
    provider: Arc<Provider>,
    health: Arc<HostHealth>,
    probers: OnceLock<Probers>,
    next_alert: Mutex<Instant>,
}

struct Probers {
    requests: BTreeMap<Target, mpsc::UnboundedSender<ProbeRequest>>,
    _tasks: JoinSet<()>,
}

impl Fleet {
    pub fn new(provider: Arc<Provider>) -> Self {
        Self {
            health: Arc::default(),
            provider,
            probers: OnceLock::new(),
            next_alert: Mutex::new(Instant::now()),
        }
    }

    /// Starts them on first use.
    fn probers(&self) -> &Probers {
        self.probers.get_or_init(|| {
            let mut by_target = BTreeMap::<_, Vec<_>>::new();
            for host in self.provider.hosts.values() {
                by_target.entry(host.target()).or_default().push(host.clone());
            }
            let (mut requests, mut tasks) = (BTreeMap::new(), JoinSet::new());
            let lanes = Arc::<Lanes>::default();
            for (target, hosts) in by_target {
                let (sender, receiver) = mpsc::unbounded_channel();
                requests.insert(target.clone(), sender);
                let prober = Prober::new(self.provider.name.clone(), target, hosts, self.health.clone());
                tasks.spawn(prober.run(lanes.clone(), receiver));
            }
            Probers { requests, _tasks: tasks }
        })
    }

    fn host_of(&self, node: &NodeInfo) -> Option<&Arc<Host>> {
        let Some(Connection::Port(port)) = node.connection_port else { return None };
        let (name, username) = (node.hostname.as_deref()?.into(), node.username.as_deref()?.into());
        self.provider.hosts.get(&HostId { name, username, port })
    }
}

#[async_trait]
impl Backend for Fleet {
    async fn probe(&self) -> Result<ProviderStatus> {
        self.probers();
        let judged = self.health.verdicts().into_iter().filter_map(|(id, verdict)| Some((id, verdict?)));
        let hosts = BTreeMap::from_iter(judged);
        let (mut causes, mut hopeful) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for host in self.provider.hosts.values().filter(|host| host.common.slots > 0) {
            for label in &host.common.labels {
                let label = (host.pool.clone(), label.clone());
                match hosts.get(&host.id) {
                    Some(Err(error)) => causes.entry(label).or_default().push((&host.id, error)),
                    _ => _ = hopeful.insert(label),
                }
            }
        }
        let hopeless = causes.into_iter().filter(|(label, _)| !hopeful.contains(label));
        let labels = hopeless.map(|(label, causes)| (label, Err(no_host(&causes)))).collect();
        Ok(ProviderStatus {
            labels,
            hosts,
            first_seen_keys: self.health.first_seen_keys(),
            ..ProviderStatus::default()
        })
    }

    async fn alert(&self) -> Alert {
        let mut next = self.next_alert.lock().await;
        sleep_until(*next).await;
        self.health.changed.notified().await;
        *next = Instant::now() + BETWEEN_ALERTS;
        Alert::Changed
    }

    fn checking(&self) -> Option<&dyn Checking> {
        Some(self)
    }

    fn fixed_hosts(&self) -> Option<&dyn FixedHosts> {
        Some(self)
    }

    fn preflight(&self) -> Option<&dyn Preflight> {
        Some(self)
    }
}

#[async_trait]
impl Checking for Fleet {
    async fn check(&self, node: &ReadyNode) -> Result<NodeInfo> {
        let host =
            self.host_of(&node.info).ok_or_else(|| unusable_host("its host is no longer configured"))?;
        let verdict = || self.health.verdict(&host.id, node.info.host_keys.as_deref().unwrap_or_default());
        // A bad host is being retried anyway, and no job should wait for that.
        let needs_probe = verdict().is_none_or(|verdict| verdict.is_ok() && host.is_probed());
        if needs_probe && let Some(prober) = self.probers().requests.get(&host.target()) {
            let (request, done) = oneshot::channel();
            let _ = prober.send(request);
            let _ = done.await;
        }
        let verdict = verdict().unwrap_or_else(|| Err(unusable_host("it has not been probed")));
        verdict.map(Arc::unwrap_or_clone).map_err(|error| error.during(&host.id))
    }
}

impl FixedHosts for Fleet {
    fn set_known_keys(&self, known: &Arc<KnownKeys>) {
        self.health.set_known_keys(known);
    }
}

#[async_trait]
impl Preflight for Fleet {
    async fn diagnose(&self, _: &Result<ProviderStatus>, _: &[LaunchSpec]) -> Vec<Diagnosis> {
        self.probers();
        crate::preflight::run(&self.provider, &self.health).await
    }
}

fn no_host(causes: &[(&HostId, &Error)]) -> Error {
    let mut shown = Vec::from_iter(causes.iter().take(CAUSES_SHOWN).map(|(id, why)| format!("{id}: {why}")));
    if causes.len() > CAUSES_SHOWN {
        shown.push(format!("and {} more", causes.len() - CAUSES_SHOWN));
    }
    unusable_host(format!("none of its hosts is usable ({})", shown.join("; ")))
}
