//! One history: a storm of faults, then calm, then the reckoning.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use slipway::config::Config;
use slipway::launcher::{Launcher, Surroundings};
use slipway::store::Op;
use slipway::store::paths::{NODES, REQUEST_LOCKS, REQUESTS};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::ensemble::{Ensemble, SESSION_TIMEOUT, cut};
use crate::judge;
use crate::site::{Limits, draw_config};
use crate::stage::{Sabotage, Stage};
use crate::zuul::Job;

/// After the storm, for all jobs to end, and again for all else to be tidied away.
const PATIENCE: Duration = Duration::from_secs(20 * 60);

pub struct Outcome {
    pub breach: Option<String>,
    /// How often each kind of thing happened.
    pub counts: BTreeMap<&'static str, u64>,
    /// The same for the same history.
    pub fingerprint: u64,
}

pub fn run(seed: u64, sabotage: Option<Sabotage>) -> Outcome {
    let history = async {
        let stage = Stage::new(seed, sabotage);
        let ending = history(&stage).await;
        let mut state = stage.lock();
        let breach = state.breach.take().or(ending.err().map(|error| format!("{error:#}")));
        // They hold the stage, which holds them.
        let connections = std::mem::take(&mut state.connections);
        let outcome = Outcome { breach, counts: state.counts.clone(), fingerprint: state.fingerprint() };
        drop(state);
        drop(connections);
        outcome
    };
    match tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build() {
        Ok(runtime) => runtime.block_on(history),
        Err(error) => Outcome { breach: Some(error.to_string()), counts: BTreeMap::new(), fingerprint: 0 },
    }
}

async fn history(stage: &Stage) -> anyhow::Result<()> {
    let (mut hosts, jobs, faults) = set_up(stage)?;
    // Zuul starts later, so that every pool has been seen once.
    stage
        .until(|state| {
            (state.tree.below("/slipway/v1/sightings").count() == state.limits.pools.len()).then_some(())
        })
        .await;
    stage.lock().stormy = true;
    let (mut running, mut events) = (JoinSet::new(), Vec::from_iter((0..jobs + faults).map(|it| it < jobs)));
    stage.lock().dice.shuffle(&mut events);
    for is_job in events {
        stage.pause(0..=4000).await;
        if is_job {
            running.spawn(Job::draw(stage).run());
        } else {
            let host = stage.lock().dice.usize(..hosts.len());
            hosts[host].strike()?;
        }
    }
    stage.pause(0..=20_000).await;
    stage.lock().stormy = false;
    stage.lock().note("calms", "");
    hosts.iter_mut().try_for_each(Host::start_if_stopped)?;

    let small_jobs = stage
        .lock()
        .chance(5)
        .then(|| AbortOnDropHandle::new(tokio::spawn(stream_of_small_jobs(stage.clone()))));
    let all_ended = timeout(PATIENCE, async { while running.join_next().await.is_some() {} }).await;
    drop(small_jobs);
    if all_ended.is_err() {
        let mut state = stage.lock();
        let open = Vec::from_iter(
            state.tree.children(REQUESTS).take(3).map(|(id, it)| format!("{id} {}", it.record)),
        );
        state.broke(3, format!("no answer to {open:?}"));
        return Ok(());
    }
    let tidy = async {
        while judge::disorder(&stage.lock()).is_some() {
            sleep(Duration::from_secs(1)).await;
        }
    };
    if timeout(PATIENCE, tidy).await.is_err() {
        let mut state = stage.lock();
        let disorder = judge::disorder(&state).unwrap_or_default();
        state.broke(4, disorder);
    }
    anyhow::ensure!(hosts.iter().all(Host::is_running), "a launcher has panicked");
    Ok(())
}

/// Gives the hosts, and how many jobs and faults there will be. Most histories are short, since a fault that
/// needs few steps is found soonest in one of those.
fn set_up(stage: &Stage) -> anyhow::Result<(Vec<Host>, usize, usize)> {
    let mut state = stage.lock();
    state.limits = Limits::draw(&mut state);
    state.write(0, &["/nodepool", REQUESTS, REQUEST_LOCKS, NODES].map(Op::mkdir))?;
    let providers = Vec::from_iter(state.limits.pools.keys().copied());
    let (count, shared) = (state.one_of(&[1, 2, 2, 2, 3]), state.chance(70));
    let (jobs, faults) = (state.one_of(&[1, 2, 2, 3, 3, 4, 6, 12]), state.one_of(&[0, 1, 1, 2, 3, 6]));
    drop(state);
    let host = |number: usize| {
        let own =
            if shared || count == 1 { providers.clone() } else { vec![providers[number % providers.len()]] };
        let mut host =
            Host { stage: stage.clone(), number, providers: own, process: None, leaving: JoinSet::new() };
        host.start_if_stopped().map(|()| host)
    };
    Ok(((0..count).map(host).collect::<anyhow::Result<_>>()?, jobs, faults))
}

/// A large request must not starve behind these.
async fn stream_of_small_jobs(stage: Stage) {
    loop {
        let pair = [(); 2].map(|()| tokio::spawn(Job::new(&stage, &["small"], None).run()));
        let _ = futures::future::select_all(pair).await;
        sleep(Duration::from_secs(1)).await;
    }
}

struct Host {
    stage: Stage,
    number: usize,
    providers: Vec<&'static str>,
    process: Option<Process>,
    /// Launchers that were told to stop.
    leaving: JoinSet<()>,
}

struct Process {
    task: AbortOnDropHandle<()>,
    configs: watch::Sender<Arc<Config>>,
    stop: oneshot::Sender<()>,
}

impl Host {
    fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(|it| !it.task.is_finished())
    }

    fn start_if_stopped(&mut self) -> anyhow::Result<()> {
        if self.process.is_some() {
            return Ok(());
        }
        let config = draw_config(&self.stage, &self.providers)?;
        let (for_time, for_ids) = (self.stage.clone(), self.stage.clone());
        let surroundings = Surroundings {
            connector: Arc::new(Ensemble::from_host(self.stage.clone(), self.number)),
            clock: Arc::new(move || for_time.lock().now()),
            unique: Arc::new(move || uuid::Uuid::from_u128(for_ids.lock().dice.u128(..))),
            hostname: format!("host{}", self.number).into(),
            meter: Default::default(),
        };
        let ((configs, reloads), (stop, stopped)) = (watch::channel(config.clone()), oneshot::channel());
        let launcher = Launcher::new(config, surroundings).run(reloads, async { drop(stopped.await) });
        let task = tokio::spawn(launcher.instrument(tracing::info_span!("launcher", host = self.number)));
        self.process = Some(Process { task: AbortOnDropHandle::new(task), configs, stop });
        Ok(())
    }

    fn strike(&mut self) -> anyhow::Result<()> {
        let mut state = self.stage.lock();
        let sessions = state.connections.iter().filter(|(_, it)| it.host == self.number);
        let session = sessions.map(|(id, _)| *id).next_back().unwrap_or_default();
        let kind = state.one_of(&[
            "crashes",
            "stops",
            "disconnections",
            "disconnections",
            "reloads",
            "backend outages",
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
            ("stops", Some(Process { task, stop, configs })) => {
                let _ = stop.send(());
                self.leaving.spawn(async move { drop((task.await, configs)) });
            }
            (_, process) => self.process = process,
        }
        match (kind, &self.process) {
            ("disconnections", _) => drop(tokio::spawn(cut(self.stage.clone(), session, outage))),
            ("backend outages", _) => drop(tokio::spawn(backend_outage(self.stage.clone(), outage))),
            ("reloads", Some(process)) => {
                drop(process.configs.send(draw_config(&self.stage, &self.providers)?))
            }
            _ => {}
        }
        if restart { self.start_if_stopped() } else { Ok(()) }
    }
}

async fn backend_outage(stage: Stage, outage: Duration) {
    stage.lock().cloud.is_down = true;
    sleep(outage).await;
    stage.lock().cloud.is_down = false;
}
