//! The thread that writes the history. While the file refuses, rows wait in memory, up to a bound.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context;
use rusqlite::Connection;
use slipway_driver::lock;
use slipway_model::config::History;

use super::file::{self, Places};
use super::merge;
use super::rows::{Batch, Recording};

/// About 100 MB. Past it the recording ends, and the next begins when half of them are written.
const MAX_UNWRITTEN_ROWS: usize = 200_000;
const RETRY: Duration = Duration::from_secs(5);
const PRUNE_BY_AGE_EVERY: Duration = Duration::from_secs(3600);
/// How long an exit waits for a file that is slow or locked. systemd and Kubernetes allow longer.
const EXIT_GRACE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Writer(Arc<(Mutex<Queue>, Condvar)>);

#[derive(Default)]
struct Queue {
    /// The oldest first. One stays here until it is in the file.
    batches: VecDeque<Arc<Batch>>,
    rows: usize,
    trouble: Option<String>,
    /// The file is a new one, and lacks the rows that have not changed lately.
    needs_all_rows: bool,
    is_full: bool,
    is_closing: bool,
    is_closed: bool,
}

/// The open file.
struct Open {
    connection: Connection,
    settings: History,
    identity: file::Identity,
    pruned: Option<Instant>,
}

impl Writer {
    pub fn start(places: Places) -> std::io::Result<Self> {
        let writer = Self(Arc::default());
        let thread = writer.clone();
        std::thread::Builder::new().name("history".into()).spawn(move || thread.run(&places))?;
        Ok(writer)
    }

    pub fn send(&self, batch: Batch) {
        let mut queue = lock(&self.0.0);
        // A renewal outdates the one before it, so an idle launcher's queue does not grow.
        let is_outdated =
            |last: &Arc<Batch>| last.size() == 0 && !last.is_first && last.recording.id == batch.recording.id;
        if queue.batches.len() > 1 && queue.batches.back().is_some_and(is_outdated) {
            queue.batches.pop_back();
        }
        queue.rows += batch.size();
        queue.is_full |= queue.rows >= MAX_UNWRITTEN_ROWS;
        queue.batches.push_back(Arc::new(batch));
        self.0.1.notify_all();
    }

    pub fn is_full(&self) -> bool {
        lock(&self.0.0).is_full
    }

    /// Whether the file has been replaced since the last call.
    pub fn take_need_for_all_rows(&self) -> bool {
        std::mem::take(&mut lock(&self.0.0).needs_all_rows)
    }

    /// Why the last write has failed, and how many rows wait.
    pub fn backlog(&self) -> (Option<String>, usize) {
        let queue = lock(&self.0.0);
        (queue.trouble.clone(), queue.rows)
    }

    /// Returns once all is written, or the file has refused a last attempt.
    pub fn close(&self) {
        let mut queue = lock(&self.0.0);
        queue.is_closing = true;
        self.0.1.notify_all();
        let waited = self.0.1.wait_timeout_while(queue, EXIT_GRACE, |queue| !queue.is_closed);
        let (queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if queue.rows > 0 {
            let why = queue.trouble.as_deref().unwrap_or("the file is too slow");
            tracing::error!("The history has lost its last {} changes: {why}", queue.rows);
        }
    }

    fn run(&self, places: &Places) {
        let (Self(shared), mut open) = (self, None);
        loop {
            let queue = shared.1.wait_while(lock(&shared.0), |it| it.batches.is_empty() && !it.is_closing);
            let queue = queue.unwrap_or_else(PoisonError::into_inner);
            let (Some(batch), is_last_attempt) = (queue.batches.front().cloned(), queue.is_closing) else {
                break;
            };
            // Rows that a file would not take go to the one that the settings name now.
            let settings = queue.batches.back().unwrap_or(&batch).recording.settings.clone();
            drop(queue);
            let outcome = write(&mut open, places, &settings, &batch);
            let trouble = outcome.as_ref().err().map(|error| format!("{error:#}"));
            let mut queue = lock(&shared.0);
            match &trouble {
                _ if trouble == queue.trouble => {}
                Some(why) => {
                    tracing::error!("Cannot write the history, and keeping it in memory meanwhile: {why}")
                }
                None => tracing::info!("The history is being written again"),
            }
            queue.trouble = trouble;
            match outcome {
                Ok(lacks_rows) => {
                    queue.batches.pop_front();
                    queue.rows -= batch.size();
                    queue.is_full &= queue.rows > MAX_UNWRITTEN_ROWS / 2;
                    queue.needs_all_rows |= lacks_rows;
                }
                // A lock passes, and each attempt has waited for it.
                Err(error) if is_last_attempt && !(file::is_locked(&error) && queue.rows > 0) => break,
                Err(_) => drop(shared.1.wait_timeout_while(queue, RETRY, |queue| !queue.is_closing)),
            }
        }
        open.into_iter().for_each(Open::close);
        lock(&shared.0).is_closed = true;
        shared.1.notify_all();
    }
}

/// Returns what [`merge::add`] does.
fn write(
    open: &mut Option<Open>,
    places: &Places,
    settings: &History,
    batch: &Batch,
) -> anyhow::Result<bool> {
    let path = places.for_launcher(settings)?;
    let attempt = |open: &mut Option<Open>| {
        // An admin may have moved or removed the file, and writes would still succeed.
        let is_replaced = |it: &mut Open| !file::identity(&path).is_ok_and(|now| now == it.identity);
        open.take_if(|it| it.settings != *settings).into_iter().for_each(Open::close);
        if let Some(earlier) = open.take_if(is_replaced) {
            tracing::warn!("The history in {} has been moved, removed or replaced", path.display());
            earlier.close();
        }
        let mut file = match open.take() {
            Some(file) => file,
            None => {
                let connection = file::open_for_writing(&path)?;
                tracing::info!("Recording the history in {}", path.display());
                Open {
                    connection,
                    settings: settings.clone(),
                    identity: file::identity(&path)?,
                    pruned: None,
                }
            }
        };
        let written = file.write(batch);
        *open = Some(file);
        written
    };
    let mut outcome = attempt(open);
    if let Some(error) = outcome.as_ref().err().filter(|error| file::is_damage(error, settings)) {
        *open = None;
        let aside = file::set_aside(&path).with_context(|| format!("{}: {error}", path.display()))?;
        tracing::error!(
            "The history is damaged ({error}). It is now {}, and a new one begins",
            aside.display()
        );
        outcome = attempt(open);
    }
    outcome.with_context(|| path.display().to_string())
}

impl Open {
    /// Prunes first, so that a failure leaves no batch half done and a full disk gets room.
    fn write(&mut self, batch: &Batch) -> anyhow::Result<bool> {
        let Recording { tree, tree_id, ended, .. } = &batch.recording;
        if self.pruned.is_none_or(|time| time.elapsed() >= PRUNE_BY_AGE_EVERY) {
            let kept = Duration::from_secs(u64::from(self.settings.days) * 86_400);
            // Another site in the file may keep its rows for longer.
            if let Some(site) = file::site(&self.connection, tree, tree_id.as_deref())? {
                merge::forget_before(&mut self.connection, Some(site), ended.before(kept))?;
            }
            self.pruned = Some(Instant::now());
        }
        merge::shrink_to(&mut self.connection, u64::from(self.settings.max_size) << 20)?;
        merge::add(&mut self.connection, batch)
    }

    /// Moves the write-ahead log into the file first. SQLite would leave that out if the file has been moved.
    fn close(self) {
        let _ = self.connection.execute_batch("PRAGMA wal_checkpoint(passive)");
    }
}
