//! Answers the core from what the lookouts have seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use slipway_driver::{
    Alert, Backend, Connection, Details, Diagnosis, Error, ErrorKind, HostId, KnownKeys, Listed, Order,
    Progress, ReadyNode, Resource, Result, Survey,
};
use slipway_keyscan::Target;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::board::Board;
use crate::config::Provider;
use crate::host::{Host, bad};
use crate::lookout::{Errand, Lanes, Lookout};

/// Each alert makes the core go through all hosts, so changes that come in a burst share one.
const BETWEEN_ALERTS: Duration = Duration::from_millis(100);
const CAUSES_SHOWN: usize = 3;

pub(crate) struct Fleet {
    provider: Arc<Provider>,
    board: Arc<Board>,
    lookouts: OnceLock<Lookouts>,
    next_alert: Mutex<Instant>,
}

struct Lookouts {
    errands: BTreeMap<Target, mpsc::UnboundedSender<Errand>>,
    _tasks: JoinSet<()>,
}

impl Fleet {
    pub fn new(provider: Arc<Provider>) -> Self {
        Self {
            board: Arc::default(),
            provider,
            lookouts: OnceLock::new(),
            next_alert: Mutex::new(Instant::now()),
        }
    }

    /// Starts them on first use.
    fn lookouts(&self) -> &Lookouts {
        self.lookouts.get_or_init(|| {
            let mut by_target = BTreeMap::<_, Vec<_>>::new();
            for host in self.provider.hosts.values() {
                by_target.entry(host.target()).or_default().push(host.clone());
            }
            let (mut errands, mut tasks) = (BTreeMap::new(), JoinSet::new());
            let lanes = Arc::<Lanes>::default();
            for (target, hosts) in by_target {
                let (sender, receiver) = mpsc::unbounded_channel();
                errands.insert(target.clone(), sender);
                let lookout = Lookout::new(self.provider.name.clone(), target, hosts, self.board.clone());
                tasks.spawn(lookout.run(lanes.clone(), receiver));
            }
            Lookouts { errands, _tasks: tasks }
        })
    }

    fn host_of(&self, node: &Details) -> Option<&Arc<Host>> {
        let Some(Connection::Port(port)) = node.connection_port else { return None };
        let (name, username) = (node.hostname.as_deref()?.into(), node.username.as_deref()?.into());
        self.provider.hosts.get(&HostId { name, username, port })
    }
}

#[async_trait]
impl Backend for Fleet {
    async fn survey(&self) -> Result<Survey> {
        self.lookouts();
        let judged = self.board.verdicts().into_iter().filter_map(|(id, verdict)| Some((id, verdict?)));
        let hosts = BTreeMap::from_iter(judged);
        let (mut causes, mut hopeful) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for host in self.provider.hosts.values().filter(|host| host.offer.slots > 0) {
            for label in &host.offer.labels {
                let label = (host.pool.clone(), label.clone());
                match hosts.get(&host.id) {
                    Some(Err(error)) => causes.entry(label).or_default().push((&host.id, error)),
                    _ => _ = hopeful.insert(label),
                }
            }
        }
        let hopeless = causes.into_iter().filter(|(label, _)| !hopeful.contains(label));
        let labels = hopeless.map(|(label, causes)| (label, Err(no_host(&causes)))).collect();
        Ok(Survey { labels, hosts, first_seen_keys: self.board.first_seen_keys(), ..Survey::default() })
    }

    fn foresee(&self, _: &Order) -> Details {
        Details::default()
    }

    async fn launch(&self, _: &Order, _: &Progress) -> Result<Details> {
        Err(Error::new(ErrorKind::Never, "static hosts are not launched"))
    }

    async fn delete(&self, _: &Resource) -> Result<()> {
        Ok(())
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        Ok(Vec::new())
    }

    async fn check(&self, node: &ReadyNode) -> Result<Details> {
        let host = self.host_of(&node.details).ok_or_else(|| bad("its host is no longer configured"))?;
        let verdict = || self.board.verdict(&host.id, node.details.host_keys.as_deref().unwrap_or_default());
        // A bad host is being retried anyway, and no job should wait for that.
        let needs_probe = verdict().is_none_or(|verdict| verdict.is_ok() && host.is_probed());
        if needs_probe && let Some(lookout) = self.lookouts().errands.get(&host.target()) {
            let (errand, done) = oneshot::channel();
            let _ = lookout.send(errand);
            let _ = done.await;
        }
        let verdict = verdict().unwrap_or_else(|| Err(bad("it has not been probed")));
        verdict.map(Arc::unwrap_or_clone).map_err(|error| error.during(&host.id))
    }

    fn set_known_keys(&self, known: &Arc<KnownKeys>) {
        self.board.set_known_keys(known);
    }

    async fn preflight(&self, _: &Result<Survey>, _: &[Order]) -> Vec<Diagnosis> {
        self.lookouts();
        crate::preflight::run(&self.provider, &self.board).await
    }

    async fn alert(&self) -> Alert {
        let mut next = self.next_alert.lock().await;
        sleep_until(*next).await;
        self.board.changed.notified().await;
        *next = Instant::now() + BETWEEN_ALERTS;
        Alert::Changed
    }
}

fn no_host(causes: &[(&HostId, &Error)]) -> Error {
    let mut shown = Vec::from_iter(causes.iter().take(CAUSES_SHOWN).map(|(id, why)| format!("{id}: {why}")));
    if causes.len() > CAUSES_SHOWN {
        shown.push(format!("and {} more", causes.len() - CAUSES_SHOWN));
    }
    bad(format!("none of its hosts is usable ({})", shown.join("; ")))
}
