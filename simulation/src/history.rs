//! One history of one or two sites: a storm of faults, perhaps a disaster and a second storm, then the reckoning. A few
//! have long [`outages`] instead.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use futures::future::join_all;
use slipway_model::paths::REQUESTS;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::host::Host;
use crate::limits::TENANT;
use crate::site::{draw_limits, plant_leak, plant_strays};
use crate::stage::{Sabotage, Stage, State};
use crate::zuul::Job;
use crate::{disaster, judge, outages};

/// The time after the storm for all jobs to end, and again for all else to be cleaned up.
const TIMEOUT: Duration = Duration::from_secs(20 * 60);

/// The time until the last freeze is over, and whatever its launcher did on waking has landed.
const AFTERMATH: Duration = Duration::from_secs(40);

const LONG_EVERY: u64 = 33;

#[derive(Default)]
pub struct Outcome {
    pub breach: Option<String>,
    /// How often each kind of thing happened.
    pub counts: BTreeMap<&'static str, u64>,
    /// The same for the same history.
    pub fingerprint: u64,
}

pub fn run(seed: u64, sabotage: Option<Sabotage>) -> Outcome {
    // The launchers draw their jitter from the thread's generator.
    fastrand::seed(seed);
    let history = async {
        let stage = Stage::new(seed, sabotage);
        let has_neighbour = {
            let mut state = stage.lock();
            state.limits = draw_limits(&mut state);
            state.cloud.failing_percent = state.one_of(&[5, 15, 60]);
            state.chance(15)
        };
        let sites =
            Vec::from_iter([stage.clone()].into_iter().chain(has_neighbour.then(|| stage.neighbour())));
        // Long histories come by turns and not by chance, so that a short run has each of their faults.
        let long = (seed % LONG_EVERY == LONG_EVERY - 1).then_some((seed / LONG_EVERY) as usize);
        let endings =
            join_all(sites.iter().zip([long, None]).map(|(stage, long)| history(stage, long))).await;
        let mut outcome = Outcome::default();
        for (stage, ending) in sites.iter().zip(endings) {
            let mut state = stage.lock();
            let breach = state.breach.take().or(ending.err().map(|error| format!("{error:#}")));
            outcome.breach = outcome.breach.or(breach);
            state.counts.iter().for_each(|(what, count)| *outcome.counts.entry(what).or_default() += count);
            outcome.fingerprint ^= state.fingerprint();
            // The connections hold the stage, which holds them.
            let connections = std::mem::take(&mut state.connections);
            drop(state);
            drop(connections);
        }
        outcome
    };
    match tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build() {
        Ok(runtime) => runtime.block_on(history),
        Err(error) => Outcome { breach: Some(error.to_string()), ..Outcome::default() },
    }
}

/// A history of long faults has its number among those in `long`.
async fn history(stage: &Stage, long: Option<usize>) -> anyhow::Result<()> {
    let mut hosts = set_up(stage)?;
    until_all_pools_are_seen(stage).await;
    let mut running = match long {
        Some(number) => outages::run(stage, number).await,
        None => storm(stage, &mut hosts).await?,
    };
    if long.is_none() && stage.lock().chance(20) {
        disaster::strike(stage, running).await?;
        until_all_pools_are_seen(stage).await;
        running = storm(stage, &mut hosts).await?;
    }

    let aftermath = sleep(AFTERMATH);
    let small_jobs = stage
        .lock()
        .chance(10)
        .then(|| AbortOnDropHandle::new(tokio::spawn(stream_of_small_jobs(stage.clone()))));
    // This passes on the panic of any job.
    let all_ended = timeout(TIMEOUT, running.join_all()).await;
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
    // The admin removes the finalizers.
    {
        let state = stage.lock();
        state.cloud.instances().retain(|_, it| !it.is_stuck || it.maker != Some(state.site));
    }
    let tidy = async {
        while judge::disorder(&stage.lock()).is_some() {
            sleep(Duration::from_secs(1)).await;
        }
    };
    if timeout(TIMEOUT, tidy).await.is_err() {
        let mut state = stage.lock();
        let disorder = judge::disorder(&state).unwrap_or_default();
        state.broke(4, disorder);
    }
    if let Some(job) = outages::remove_a_pool(stage, &mut hosts) {
        sleep(AFTERMATH).await;
        if timeout(TIMEOUT, job.run()).await.is_err() {
            stage.lock().broke(3, "a request for a pool that has left has had no answer".to_owned());
        }
    }
    anyhow::ensure!(hosts.iter().all(Host::is_running), "a launcher has panicked");
    Ok(())
}

/// Starts jobs among faults, and leaves every host running with all its providers. Most storms are short, since a
/// fault that needs few steps is found soonest in one of those.
async fn storm(stage: &Stage, hosts: &mut [Host]) -> anyhow::Result<JoinSet<Option<()>>> {
    let events = {
        let mut state = stage.lock();
        // Its node id would hide a restore that no launcher has had the time to see.
        if state.chance(20) && !state.counts.contains_key("restored trees") {
            plant_leak(&mut state).context("no leak could be planted")?;
        }
        state.stormy = true;
        let (jobs, faults) = (state.one_of(&[1, 2, 2, 3, 3, 4, 6, 12]), state.one_of(&[0, 1, 1, 2, 3, 6]));
        let mut events = Vec::from_iter((0..jobs + faults).map(|it| it < jobs));
        state.dice.shuffle(&mut events);
        events
    };
    let mut running = JoinSet::new();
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
    for host in hosts {
        host.reload();
        host.start_if_stopped();
    }
    Ok(running)
}

/// Zuul starts only then, since a request for a pool that nobody has seen yet would fail.
pub async fn until_all_pools_are_seen(stage: &Stage) {
    let all_seen = |state: &mut State| {
        (state.tree.below("/slipway/v1/sightings").count() == state.limits.all_pools().count()).then_some(())
    };
    stage.until(all_seen).await;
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

fn set_up(stage: &Stage) -> anyhow::Result<Vec<Host>> {
    let mut state = stage.lock();
    disaster::make_directories(&mut state)?;
    if state.chance(30) {
        plant_strays(&mut state)?;
    }
    let providers = Vec::from_iter(state.limits.pools.keys().copied());
    let (count, shared) = (state.one_of(&[1, 2, 2, 2, 3]), state.chance(70));
    drop(state);
    let host = |number: usize| {
        let own =
            if shared || count == 1 { providers.clone() } else { vec![providers[number % providers.len()]] };
        Host::start(stage, number, own)
    };
    Ok((0..count).map(host).collect())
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
    join_all([None, Some(TENANT)].repeat(4).into_iter().map(one_after_another)).await;
}
