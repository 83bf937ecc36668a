//! The launcher's end of the history. It only ever touches memory, so no state of the file can delay a launch.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use slipway_driver::{NodeId, Sample, lock};
use slipway_launcher::{Recorder, Update};
use slipway_model::time::{Clock, Time};
use slipway_model::{Contender, Mirror};

use super::file::Places;
use super::rows::Recording;
use super::tracker::Tracker;
use super::writer::Writer;

/// How often changed rows are passed to the writer. A SIGKILL loses what is younger.
const BATCH_EVERY: Duration = Duration::from_millis(500);
/// How often the file is told that the recording goes on, when nothing happens.
pub const RENEW_EVERY: Duration = Duration::from_secs(15);
/// A launcher that has stood still for longer has missed what happened meanwhile.
const MAX_STALL: Duration = Duration::from_secs(30);

/// Clones share one history.
#[derive(Clone)]
pub struct History {
    state: Arc<Mutex<State>>,
    writer: Writer,
    clock: Clock,
}

#[derive(Default)]
struct State {
    /// The recording under way, with the session and the time at which its mirror became complete.
    current: Option<(Tracker, Contender, Option<Time>)>,
    renewed: Time,
}

/// Whether the history is being kept.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    /// Why the last write has failed.
    pub trouble: Option<String>,
    /// The rows that wait in memory.
    pub unwritten: usize,
}

impl History {
    pub fn start(places: Places, clock: Clock) -> std::io::Result<Self> {
        Ok(Self { state: Arc::default(), writer: Writer::start(places)?, clock })
    }

    /// Passes rows on to the writer, for as long as it is polled.
    pub async fn keep(&self) -> Infallible {
        loop {
            tokio::time::sleep(BATCH_EVERY).await;
            self.pass_on((self.clock)());
        }
    }

    pub(super) fn pass_on(&self, now: Time) {
        let mut state = lock(&self.state);
        self.advance(&mut state, now);
        let State { current: Some((tracker, ..)), renewed } = &mut *state else { return };
        let batch = tracker.batch();
        if batch.size() > 0 || batch.is_first || *renewed + RENEW_EVERY <= now {
            *renewed = now;
            self.writer.send(batch);
        }
    }

    pub fn add_samples(&self, samples: BTreeMap<NodeId, Sample>) {
        if let Some((tracker, ..)) = &mut lock(&self.state).current {
            samples.iter().for_each(|(node, sample)| tracker.on_sample(node, *sample, (self.clock)()));
        }
    }

    /// Ends the recording, and waits a short while for the file to have it all.
    pub fn close(&self) {
        self.end(&mut lock(&self.state));
        self.writer.close();
    }

    pub fn condition(&self) -> Condition {
        let (trouble, unwritten) = self.writer.backlog();
        Condition { trouble, unwritten }
    }

    /// Extends the recording to `now`, or ends it if it cannot be whole up to then.
    fn advance(&self, state: &mut State, now: Time) {
        let Some((tracker, ..)) = &mut state.current else { return };
        if self.writer.take_need_for_all_rows() {
            tracker.mark_all_as_changed();
        }
        let recording = &mut tracker.recording;
        if now.since(recording.ended) > MAX_STALL || self.writer.is_full() {
            self.end(state);
        } else {
            recording.ended = recording.ended.max(now);
        }
    }

    fn end(&self, state: &mut State) {
        if let Some((mut tracker, ..)) = state.current.take() {
            tracker.recording.is_over = true;
            self.writer.send(tracker.batch());
        }
    }
}

impl Recorder for History {
    fn record(&self, Update { config, mirror, revisions, news, now }: Update) {
        let (mut state, mirror) = (lock(&self.state), mirror.filter(|_| config.history.enabled));
        let goes_on = |(tracker, session, synced): &(Tracker, Contender, _), mirror: &Mirror| {
            (mirror.contender(), mirror.synced_since(), &config.history)
                == (session, *synced, &tracker.recording.settings)
        };
        if !state.current.as_ref().zip(mirror).is_some_and(|(current, mirror)| goes_on(current, mirror)) {
            self.end(&mut state);
        }
        self.advance(&mut state, now);
        let Some(mirror) = mirror else { return };
        let tracker = match &mut state.current {
            Some((tracker, ..)) => {
                revisions.iter().for_each(|revision| tracker.on_revision(revision, now));
                tracker
            }
            None if self.writer.is_full() => return,
            none => {
                let (id, settings, tree) =
                    (uuid::Uuid::new_v4(), config.history.clone(), config.zookeeper.clone());
                let recording =
                    Recording { id, settings, tree, tree_id: None, began: now, ended: now, is_over: false };
                let tracker = Tracker::new(recording, mirror);
                &mut none.insert((tracker, mirror.contender().clone(), mirror.synced_since())).0
            }
        };
        tracker.recording.tree_id = mirror.site().map(|site| site.id.clone());
        news.into_iter().for_each(|news| _ = tracker.on_news(news, now));
    }
}
