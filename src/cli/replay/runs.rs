//! Running replays on all processors, and showing their progress.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use slipway_launcher::replay::{Demand, Outcome, replay};
use slipway_model::config::Config;
use slipway_planner::explain::text::count;

use crate::cli::tell_progress;

/// The time before the first line of progress. It doubles after each, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// The outcomes, in the order of `configs`.
pub fn replay_all(configs: &[&Config], demand: &Demand) -> anyhow::Result<Vec<Outcome>> {
    let (started, next, progress) = (Instant::now(), &AtomicUsize::new(0), &AtomicUsize::new(0));
    let (sender, results) = mpsc::channel();
    let mut outcomes = Vec::new();
    thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(1, usize::from).min(configs.len());
        let work = |sender: mpsc::Sender<_>| {
            let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            for (index, config) in indices.map_while(|index| Some((index, configs.get(index)?))) {
                let _ = sender.send((index, replay(config, demand, progress)));
            }
        };
        for sender in std::iter::repeat_n(sender, threads) {
            scope.spawn(move || work(sender));
        }
        let (mut pause, mut due) = (FIRST_PAUSE, started + FIRST_PAUSE);
        loop {
            match results.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(outcome) => outcomes.push(outcome),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    let percent =
                        100 * progress.load(Ordering::Relaxed) / (configs.len() * demand.jobs.len()).max(1);
                    let (runs, requests) =
                        (count(configs.len(), "replay"), count(demand.jobs.len(), "request"));
                    tell_progress(started, &format!("{percent}% of {runs} of {requests}"));
                    pause = LONGEST_PAUSE.min(pause * 2);
                    due = Instant::now() + pause;
                }
            }
        }
    });
    ensure!(outcomes.len() == configs.len(), "a replay has ended without a result");
    outcomes.sort_by_key(|(index, _)| *index);
    Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
}
