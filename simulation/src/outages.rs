//! A history of about an hour, with faults that last minutes and meet old backlogs.
//!
//! Each ends within `outage-timeout`, and no launch fails otherwise. So no request that a pool can serve may fail.

use std::time::Duration;

use slipway_planner::OUTAGE_TIMEOUT;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::admin;
use crate::host::Host;
use crate::stage::{LONG_HISTORIES, Stage, State};
use crate::zuul::Job;

const MINUTE: Duration = Duration::from_secs(60);
/// The time between two faults, so that they can be told apart.
const RESPITE: Duration = Duration::from_secs(3 * 60);

/// Switches a fault on or off.
type Switch = fn(&mut State, bool);

const FAULTS: [(&str, Switch); 6] = [
    ("long outages", |state, is_on| state.cloud.is_down = is_on),
    ("runs of 5xx", |state, is_on| state.cloud.refuses_writes = is_on),
    ("webhook outages", |state, is_on| state.cloud.refuses_creates = is_on),
    ("runs of stuck deletions", |state, is_on| state.cloud.holds_deletions = is_on),
    ("reboots of the fixed host", |state, is_on| {
        state.cloud.is_rebooting = is_on;
        state.cloud.host_changed.notify_waiters();
    }),
    // Only the minute's scan shows the launcher what it has missed. Limits across launchers rest on ZooKeeper's
    // promise that a live session's watch misses nothing, so a launcher with a peer is spared.
    ("silent watches", |state, is_on| {
        let is_alone = state.connections.len() == 1;
        state.connections.values_mut().filter(|_| is_alone).for_each(|it| it.watching = !is_on)
    }),
];

/// Starts jobs among three long faults, from the one with this number on.
pub async fn run(stage: &Stage, first: usize) -> JoinSet<Option<()>> {
    stage.lock().note(LONG_HISTORIES, "");
    let mut running = JoinSet::new();
    for (name, switch) in FAULTS.into_iter().cycle().skip(first % FAULTS.len()).take(3) {
        let (backlog_age, length) = {
            let mut state = stage.lock();
            let lengths = [MINUTE / 3, 2 * MINUTE, OUTAGE_TIMEOUT - Duration::from_secs(1)];
            (state.one_of(&[MINUTE / 6, 11 * MINUTE]), state.one_of(&lengths))
        };
        // The first of these fill the pools until the fault has begun, and the rest queue behind them.
        let released_at = Instant::now() + backlog_age + length / 4;
        for _ in 0..5 {
            running.spawn(Job::draw(stage).running_until(released_at).run());
        }
        sleep(backlog_age).await;
        stage.lock().note(name, format_args!("for {length:?}"));
        switch(&mut stage.lock(), true);
        for _ in 0..2 {
            running.spawn(Job::draw(stage).run());
            sleep(length / 2).await;
        }
        switch(&mut stage.lock(), false);
        sleep(RESPITE).await;
    }
    if stage.lock().chance(50) {
        maintenance(stage, &mut running).await;
    }
    running
}

/// A drain of twice `outage-timeout`, during which no job may start in its target. If that is the whole site, its backend is
/// switched off too, and comes back just as the drain ends.
async fn maintenance(stage: &Stage, running: &mut JoinSet<Option<()>>) {
    let (length, notice) = (2 * OUTAGE_TIMEOUT, Duration::from_secs(5));
    running.spawn(Job::draw(stage).run());
    stage.pause(0..=2000).await;
    let drained = admin::drain(&mut stage.lock(), notice + length);
    sleep(notice).await;
    {
        let mut state = stage.lock();
        state.drained = Some(drained);
        if drained.0 == "rack" {
            state.cloud.is_rebooting = true;
            state.cloud.host_changed.notify_waiters();
        } else if state.limits.pools.len() == 1 && drained.1.is_none() {
            state.note("backends switched off", "");
            state.cloud.is_down = true;
        }
    }
    for _ in 0..3 {
        running.spawn(Job::draw(stage).run());
        sleep(length / 3).await;
    }
    let mut state = stage.lock();
    (state.drained, state.cloud.is_down, state.cloud.is_rebooting) = (None, false, false);
    state.cloud.host_changed.notify_waiters();
}

/// Takes the fixed host's provider out of all files, if there is another, and asks for its label. That has to fail.
pub fn remove_a_pool(stage: &Stage, hosts: &mut [Host]) -> Option<Job> {
    {
        let mut state = stage.lock();
        if !state.counts.contains_key(LONG_HISTORIES) || state.limits.pools.len() < 2 {
            return None;
        }
        state.limits.pools.remove("rack")?;
        state.note("removed pools", "");
    }
    hosts.iter_mut().for_each(|host| host.remove_provider("rack"));
    Some(Job::new(stage, &["metal"], None))
}
