//! A machine that runs a launcher, and all that can befall it.

use std::sync::Arc;
use std::time::Duration;

use slipway_launcher::{Launcher, Metrics, Services, Setup};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::ensemble::{Ensemble, SESSION_TIMEOUT, cut, silence};
use crate::site::draw_setup;
use crate::stage::Stage;
use crate::{admin, explain};

pub struct Host {
    stage: Stage,
    number: usize,
    providers: Vec<&'static str>,
    process: Option<Process>,
    /// Launchers that were told to stop.
    leaving: JoinSet<()>,
}

struct NoMetrics;

impl Metrics for NoMetrics {}

/// The outside world, as the launcher on this host sees it.
pub fn services(stage: &Stage, host: usize) -> Services {
    let (for_time, for_ids) = (stage.clone(), stage.clone());
    Services {
        connector: Arc::new(Ensemble::from_host(stage.clone(), host)),
        clock: Arc::new(move || for_time.lock().now()),
        unique: Arc::new(move || uuid::Uuid::from_u128(for_ids.lock().dice.u128(..))),
        hostname: format!("host{host}").into(),
        metrics: Arc::new(NoMetrics),
        recorder: None,
    }
}

struct Process {
    task: AbortOnDropHandle<()>,
    configs: watch::Sender<Arc<Setup>>,
    stop: oneshot::Sender<()>,
}

impl Host {
    pub fn start(stage: &Stage, number: usize, providers: Vec<&'static str>) -> Self {
        let mut host =
            Self { stage: stage.clone(), number, providers, process: None, leaving: JoinSet::new() };
        host.start_if_stopped();
        host
    }

    pub fn reload(&self) {
        let config = draw_setup(&self.stage, self.number, &self.providers);
        self.process.iter().for_each(|process| _ = process.configs.send(config.clone()));
    }

    /// Takes a provider out of the host's file for good.
    pub fn remove_provider(&mut self, provider: &str) {
        self.providers.retain(|name| *name != provider);
        self.reload();
    }

    pub fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(|it| !it.task.is_finished())
    }

    pub fn start_if_stopped(&mut self) {
        if self.process.is_some() {
            return;
        }
        let config = draw_setup(&self.stage, self.number, &self.providers);
        let services = services(&self.stage, self.number);
        let ((configs, reloads), (stop, stopped)) = (watch::channel(config.clone()), oneshot::channel());
        let launcher = Launcher::new(config, services);
        let comparison = explain::compare(self.stage.clone(), launcher.inspector());
        let launcher = async {
            tokio::select! {
                biased;
                () = launcher.run(reloads, async { drop(stopped.await) }) => {}
                never = comparison => match never {},
            }
        };
        let (stage, number) = (self.stage.clone(), self.number);
        let span = tracing::info_span!("launcher", site = stage.lock().site, host = number);
        let task = tokio::spawn(async move { stage.on_host(number, launcher).await }.instrument(span));
        self.process = Some(Process { task: AbortOnDropHandle::new(task), configs, stop });
    }

    /// Stops the launcher as SIGTERM does.
    pub fn stop(&mut self) {
        let Some(Process { task, stop, configs }) = self.process.take() else { return };
        let _ = stop.send(());
        let stage = self.stage.clone();
        self.leaving.spawn(async move {
            if task.await.is_err() {
                stage.lock().broke(3, "a launcher has panicked while it was stopping".to_owned());
            }
            drop(configs);
        });
    }

    pub fn strike(&mut self) -> anyhow::Result<()> {
        let mut state = self.stage.lock();
        let sessions = state.connections.iter().filter(|(_, it)| it.host == self.number);
        let session = sessions.map(|(id, _)| *id).next_back().unwrap_or_default();
        let kind = state.one_of(&[
            "crashes",
            "stops",
            "disconnections",
            "disconnections",
            "silent networks",
            "freezes",
            "freezes",
            "reloads",
            "backend outages",
            "short drains",
        ]);
        let (outage, restart) =
            (if state.chance(40) { SESSION_TIMEOUT } else { state.span(0..=9000) }, state.chance(60));
        anyhow::ensure!(self.process.is_none() || self.is_running(), "a launcher has panicked");
        state.note(kind, self.number);
        drop(state);
        match (kind, self.process.take()) {
            ("crashes", Some(process)) => {
                process.task.abort();
                tokio::spawn(cut(self.stage.clone(), session, SESSION_TIMEOUT));
            }
            (_, process) => self.process = process,
        }
        match kind {
            "stops" => self.stop(),
            "disconnections" => drop(tokio::spawn(cut(self.stage.clone(), session, outage))),
            "backend outages" => drop(tokio::spawn(backend_outage(self.stage.clone(), outage))),
            "silent networks" | "freezes" => {
                let mut state = self.stage.lock();
                let outage = outage * state.one_of(&[1, 2, 3]);
                if kind == "freezes" {
                    state.frozen_until.insert(self.number, Instant::now() + outage);
                }
                // A process that wakes up acts for a moment before it learns what it has missed.
                tokio::spawn(silence(self.stage.clone(), session, outage + state.span(0..=2000)));
            }
            "reloads" => self.reload(),
            "short drains" => _ = admin::drain(&mut self.stage.lock(), outage * 4),
            _ => {}
        }
        if restart {
            self.start_if_stopped();
        }
        Ok(())
    }
}

async fn backend_outage(stage: Stage, outage: Duration) {
    stage.lock().cloud.is_down = true;
    sleep(outage).await;
    stage.lock().cloud.is_down = false;
}
