//! One history: a storm of faults, then calm, then the reckoning.

use std::collections::BTreeMap;
use std::time::Duration;

use slipway::store::Op;
use slipway::store::paths::{NODES, REQUEST_LOCKS, REQUESTS};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::host::Host;
use crate::judge;
use crate::site::{Limits, TENANT, plant_strays};
use crate::stage::{Sabotage, Stage, State};
use crate::zuul::Job;

/// After the storm, for all jobs to end, and again for all else to be tidied away.
const PATIENCE: Duration = Duration::from_secs(20 * 60);

/// Until the last freeze is over, and whatever its launcher did on waking has landed.
const AFTERMATH: Duration = Duration::from_secs(40);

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
            (state.tree.below("/slipway/v1/sightings").count() == state.limits.all_pools().count())
                .then_some(())
        })
        .await;
    stage.lock().stormy = true;
    let (mut running, mut events) = (JoinSet::new(), Vec::from_iter((0..jobs + faults).map(|it| it < jobs)));
    stage.lock().dice.shuffle(&mut events);
    for is_job in events {
        next_moment(stage).await;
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
    hosts.iter_mut().try_for_each(|host| host.reload().and_then(|()| host.start_if_stopped()))?;

    let aftermath = sleep(AFTERMATH);
    let small_jobs = stage
        .lock()
        .chance(10)
        .then(|| AbortOnDropHandle::new(tokio::spawn(stream_of_small_jobs(stage.clone()))));
    // This passes on the panic of any job.
    let all_ended = timeout(PATIENCE, running.join_all()).await;
    drop(small_jobs);
    if all_ended.is_err() {
        let mut state = stage.lock();
        let open = Vec::from_iter(
            state.tree.children(REQUESTS).take(3).map(|(id, it)| format!("{id} {}", it.record)),
        );
        state.broke(3, format!("no answer to {open:?}"));
        return Ok(());
    }
    aftermath.await;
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

/// Some time later, or just after one of the next few things that launchers do.
async fn next_moment(stage: &Stage) {
    if stage.lock().chance(40) {
        return stage.pause(0..=4000).await;
    }
    let done = |state: &State| state.counts.get("transactions").copied().unwrap_or_default();
    let target = {
        let mut state = stage.lock();
        done(&state) + state.dice.u64(1..=6)
    };
    let _ = timeout(Duration::from_secs(4), stage.until(|state| (done(state) >= target).then_some(()))).await;
    stage.pause(0..=600).await;
}

/// Gives the hosts, and how many jobs and faults there will be. Most histories are short, since a fault that
/// needs few steps is found soonest in one of those.
fn set_up(stage: &Stage) -> anyhow::Result<(Vec<Host>, usize, usize)> {
    let mut state = stage.lock();
    state.limits = Limits::draw(&mut state);
    state.cloud.failing_percent = state.one_of(&[5, 15, 60]);
    state.write(0, &["/nodepool", REQUESTS, REQUEST_LOCKS, NODES].map(Op::mkdir))?;
    if state.chance(30) {
        plant_strays(&mut state)?;
    }
    let providers = Vec::from_iter(state.limits.pools.keys().copied());
    let (count, shared) = (state.one_of(&[1, 2, 2, 2, 3]), state.chance(70));
    let (jobs, faults) = (state.one_of(&[1, 2, 2, 3, 3, 4, 6, 12]), state.one_of(&[0, 1, 1, 2, 3, 6]));
    drop(state);
    let host = |number: usize| {
        let own =
            if shared || count == 1 { providers.clone() } else { vec![providers[number % providers.len()]] };
        Host::start(stage, number, own)
    };
    Ok(((0..count).map(host).collect::<anyhow::Result<_>>()?, jobs, faults))
}

/// A large request must not starve behind these. There are more than any limit lets run, so some always wait.
async fn stream_of_small_jobs(stage: Stage) {
    let one_after_another = async |tenant| {
        loop {
            // The last one runs to its end after the stream has.
            let _ = tokio::spawn(Job::new(&stage, &["small"], tenant).run()).await;
            sleep(Duration::from_secs(1)).await;
        }
    };
    futures::future::join_all([None, Some(TENANT)].repeat(4).into_iter().map(one_after_another)).await;
}
