//! The loop: plan, carry the plan out, wait for something to happen, and take it in.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Alert, Error, ErrorKind, ProviderName};
use slipway_model::time::Time;
use slipway_model::{OpResult, Ticket, ZkError};
use slipway_planner::audit::LastSeen;
use slipway_planner::{
    LauncherState, NodeStep, NodeWork, Plan, PlanningInput, ProviderHealth, Waiting, plan,
};
use slipway_zookeeper::{Store, StoreEvent};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::backends::Backends;
use crate::connection::ZooKeeperLink;
use crate::event::Event;
use crate::inspect::{Inspector, MAX_QUEUED_QUERIES, Query, View};
use crate::log::{self, Subject, WaitLog};
use crate::pace::Pace;
use crate::panics::contained_now;
use crate::recorder::{News, Update};
use crate::services::Services;
use crate::setup::Setup;
use crate::status::StatusPublisher;
use crate::sweep::{self, Sweep};
use crate::tasks::{TaskKey, Tasks};
use crate::{jobs, nodes, transaction};

/// The time for handing requests back on the way out, and again for closing the session.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// Calls fail together, and one probe does for all.
const PROBE_AFTER_FAULT: Duration = Duration::from_millis(250);
/// Timers follow the monotonic clock and the plan follows the wall clock, which can be set forward.
const MAX_SLEEP: Duration = Duration::from_secs(60);

#[derive(PartialEq)]
enum Ending {
    Stop,
    ClockSetBack,
}

pub struct Launcher {
    services: Services,
    setup: Arc<Setup>,
    state: LauncherState,
    connection: ZooKeeperLink,
    backends: Backends,
    tasks: Tasks,
    sweep: Sweep,
    status: StatusPublisher,
    wait_log: WaitLog,
    /// Set from a loss of the connection until the mirror is complete again.
    last_seen: Option<LastSeen>,
    /// What the log will say of the requests of the steps in flight.
    subjects: BTreeMap<Ticket, Subject>,
    /// The configuration or the session is new, so any fixed host may lack records or have too many.
    review_all_hosts: bool,
    waiting: Vec<Waiting>,
    /// What the history is to be told after the next pass.
    news: Vec<News>,
    passes: u64,
    inspector: Inspector,
    queries: mpsc::Receiver<Query>,
}

impl Launcher {
    pub fn new(setup: Arc<Setup>, services: Services) -> Self {
        let (inspector, queries) = mpsc::channel(MAX_QUEUED_QUERIES);
        let (hostname, has_statsd) = (services.hostname.clone(), services.metrics.has_statsd());
        let mut launcher = Self {
            state: LauncherState { hostname, has_statsd, ..LauncherState::default() },
            connection: ZooKeeperLink::open(&setup.zookeeper, &services),
            setup: setup.clone(),
            services,
            backends: Backends::default(),
            tasks: Tasks::new(),
            sweep: Sweep::default(),
            status: StatusPublisher::default(),
            wait_log: WaitLog::default(),
            last_seen: None,
            subjects: BTreeMap::new(),
            review_all_hosts: true,
            waiting: Vec::new(),
            news: Vec::new(),
            passes: 0,
            inspector: Inspector(inspector),
            queries,
        };
        launcher.configure(setup);
        launcher
    }

    pub fn inspector(&self) -> Inspector {
        self.inspector.clone()
    }

    /// Runs until `stop` is ready, then hands its work back.
    pub async fn run(mut self, mut reloads: watch::Receiver<Arc<Setup>>, stop: impl Future<Output = ()>) {
        let mut stop = std::pin::pin!(stop);
        loop {
            let ending = self.serve(&mut reloads, &mut stop).await;
            self.state.is_stopping = true;
            let _ = timeout(SHUTDOWN_GRACE, self.hand_work_back()).await;
            self.sweep.end_session(&mut self.tasks);
            let _ = timeout(SHUTDOWN_GRACE, self.connection.close()).await;
            if ending == Ending::Stop {
                return;
            }
            tracing::warn!("The clock has been set back. Starting afresh, as every timer would be late");
            self = Self {
                inspector: self.inspector,
                queries: self.queries,
                ..Self::new(self.setup, self.services)
            };
        }
    }

    async fn serve(
        &mut self,
        reloads: &mut watch::Receiver<Arc<Setup>>,
        mut stop: impl Future<Output = ()> + Unpin,
    ) -> Ending {
        let (mut pace, mut last) = (Pace::default(), Time::EPOCH);
        loop {
            if std::mem::replace(&mut last, self.now()) > last {
                return Ending::ClockSetBack;
            }
            let (began, wake_at) = (Instant::now(), self.pass());
            let rest = pace.rest(began, Instant::now(), self.state.work.len() + self.state.in_flight.len());
            if !rest.is_zero() {
                sleep(rest).await;
            }
            tokio::select! {
                biased;
                () = &mut stop => return Ending::Stop,
                Ok(()) = reloads.changed() => self.configure(reloads.borrow_and_update().clone()),
                () = self.take_in(wake_at) => {}
            }
        }
    }

    async fn hand_work_back(&mut self) {
        loop {
            let wake_at = self.pass();
            if self.state.in_flight.is_empty() {
                return;
            }
            self.take_in(wake_at).await;
        }
    }

    fn now(&self) -> Time {
        (self.services.clock)()
    }

    fn configure(&mut self, setup: Arc<Setup>) {
        let (old, new) = (&self.setup.zookeeper, &setup.zookeeper);
        let has_moved = old.chroot != new.chroot || old.servers != new.servers;
        let is_other_tree = !old.is_same_tree(new);
        let must_reconnect = has_moved || (old != new && self.connection.store().is_none());
        self.state.configure(&setup, || (self.services.unique)().simple().to_string());
        self.state.configured_at = self.now();
        self.backends.configure(&setup, &mut self.state, &mut self.tasks, &self.services.clock);
        self.setup = setup;
        self.status.invalidate();
        self.review_all_hosts = true;
        if must_reconnect {
            self.start_new_session();
        }
        // Another tree's past says nothing of this one's.
        self.last_seen.take_if(|_| is_other_tree);
    }

    fn start_new_session(&mut self) {
        self.note_last_seen();
        self.connection = ZooKeeperLink::open(&self.setup.zookeeper, &self.services);
        self.tasks.stop_where(|key| matches!(key, TaskKey::Node(_)));
        self.sweep.end_session(&mut self.tasks);
        self.state.end_session(&self.setup);
        self.setup.backends.keys().for_each(|provider| self.backends.list_now(provider, &mut self.tasks));
        self.status = StatusPublisher::default();
        self.subjects.clear();
        self.review_all_hosts = true;
    }

    fn note_last_seen(&mut self) {
        let now = self.now();
        if let (None, Some(store)) = (&self.last_seen, self.connection.store()) {
            self.last_seen = LastSeen::of(store.mirror(), now);
        }
    }

    /// Returns when to plan again at the latest.
    fn pass(&mut self) -> Option<Time> {
        let now = self.now();
        let wake_at = self.act(now);
        let revisions = self.connection.store().map(Store::take_revisions).unwrap_or_default();
        jobs::log_starts(&revisions, &self.setup);
        let (news, mirror) = (std::mem::take(&mut self.news), self.connection.mirror().ok());
        if let Some(recorder) = &self.services.recorder {
            contained_now(|| {
                recorder.record(Update { config: &self.setup, mirror, revisions: &revisions, news, now })
            });
        }
        wake_at
    }

    /// Plans, and sets every step and task going.
    fn act(&mut self, now: Time) -> Option<Time> {
        self.catch_up(now)?;
        let mirror = self.connection.mirror().ok()?;
        self.status.refresh(&self.setup, mirror, &mut self.state, now);
        let plan = plan(PlanningInput { config: &self.setup, mirror, state: &self.state, now });
        self.passes += 1;
        let wake_at = plan.wake_at;
        let log_at = self.carry_out(plan, now);
        // The pass itself may have made the status stale.
        let publish_at = self.status.due();
        [wake_at, log_at, publish_at].into_iter().flatten().min()
    }

    /// Brings the state up to date with the mirror. `None` while the mirror is incomplete: after a disconnection our
    /// locks may be another's, so nothing is decided until everything has been read again.
    fn catch_up(&mut self, now: Time) -> Option<()> {
        let Self { setup, state, .. } = self;
        let store = self.connection.store().filter(|store| store.mirror().synced_since().is_some())?;
        state.guards_are_open = store.guards_are_open();
        state.review_hosts(setup, store.take_touched_hosts());
        let mirror = store.mirror();
        if state.expire(mirror, now) {
            self.status.invalidate();
        }
        if state.follow_drains(mirror, now) {
            self.review_all_hosts = true;
            self.status.invalidate();
        }
        if std::mem::take(&mut self.review_all_hosts) {
            state.review_hosts(setup, mirror.index().slots.keys().cloned().chain(setup.hosts()));
        }
        if let Some(site) = self.last_seen.take().and_then(|seen| seen.restored_site(mirror)) {
            state.restored_site = Some(site);
        }
        self.sweep.start_audits(store, state, &mut self.tasks, now);
        self.backends.set_known_keys(mirror);
        Some(())
    }

    /// Returns when the next line about a waiting request is due.
    fn carry_out(&mut self, plan: Plan, now: Time) -> Option<Time> {
        let Self { setup, state, backends, tasks, .. } = self;
        let store = self.connection.store()?;
        // All is prepared from the input that the planner saw, before any of it changes the state.
        let input = PlanningInput { config: setup, mirror: store.mirror(), state, now };
        let checks = plan
            .checks
            .into_iter()
            .filter(|id| nodes::start_check(id, input, backends, tasks).is_some())
            .collect();
        let work = Vec::from_iter(
            plan.tasks.iter().map(|task| (task.node(), nodes::start(task, input, backends, tasks))),
        );
        let initial_info = |id: &_| nodes::initial_info(id, input, backends);
        let with_txn =
            |step| Some((transaction::of(&step, input, &initial_info, &*self.services.unique)?, step));
        for (txn, step) in Vec::from_iter(plan.steps.into_iter().filter_map(with_txn)) {
            let ticket = store.commit(txn);
            self.subjects.extend(Subject::of(&step, store.mirror()).map(|subject| (ticket, subject)));
            if state.on_step_sent(ticket, step, store.mirror(), now) {
                self.status.invalidate();
            }
        }
        for (node, work) in work {
            state.work.remove(node);
            state.work.extend(work.map(|work| (node.clone(), work)));
        }
        state.after_pass(checks, store.mirror(), now);
        tasks.stop_where(|key| matches!(key, TaskKey::Check(id) if !state.checks.contains_key(id)));
        state.on_reviewed(&plan.reviewed);
        backends.drop_retired(store.mirror(), state, now);
        self.wait_log.on_standby(plan.standby);
        if let Some(waiting) = plan.waiting {
            if state.on_waits(&waiting, now) {
                self.status.invalidate();
            }
            self.waiting = waiting;
        }
        self.wait_log.on_pass(&self.waiting, store.mirror(), &mut self.news, now)
    }

    /// Waits for something to happen and takes in all that has, so that a burst causes one pass.
    async fn take_in(&mut self, wake_at: Option<Time>) {
        // Under load an event is always waiting, and would keep the queries from ever being answered.
        if let Ok(query) = self.queries.try_recv() {
            query(&self.view());
        }
        let pause = wake_at.map_or(MAX_SLEEP, |time| time.since(self.now()).min(MAX_SLEEP));
        let mut pause = std::pin::pin!(sleep(pause));
        loop {
            tokio::select! {
                biased;
                events = self.connection.events() => break events.into_iter().for_each(|it| self.on_store_event(it)),
                event = self.tasks.next() => break self.on_event(event),
                () = &mut pause => break,
                Some(query) = self.queries.recv() => query(&self.view()),
            }
        }
        while let Some(event) = self.tasks.try_next() {
            self.on_event(event);
        }
    }

    fn view(&self) -> View<'_> {
        let Self { setup, state, waiting, passes, .. } = self;
        let (mirror, calls) = (self.connection.mirror(), self.backends.call_counts());
        View { config: setup, state, mirror, waiting, calls, passes: *passes, now: self.now() }
    }

    fn on_store_event(&mut self, event: StoreEvent) {
        match event {
            // Whatever follows an expiry is the old session's. Both a failed call and the watch may report the expiry.
            _ if self.connection.store().is_none() => {}
            StoreEvent::Changed => {}
            StoreEvent::Committed(ticket, result) => _ = self.on_committed(ticket, result),
            StoreEvent::Disconnected => {
                tracing::warn!("Lost the connection to ZooKeeper");
                self.note_last_seen();
            }
            StoreEvent::Expired => {
                tracing::warn!("The ZooKeeper session has expired; dropping our claims and starting another");
                self.start_new_session();
            }
        }
    }

    fn on_committed(&mut self, ticket: Ticket, result: Result<Vec<OpResult>, ZkError>) -> Option<()> {
        let (now, subject) = (self.now(), self.subjects.remove(&ticket));
        let step = self.state.in_flight.remove(&ticket)?;
        if let Err(error) = result {
            self.state.on_step_failed(&step, &error, self.connection.store()?.mirror(), now);
            return None;
        }
        log::committed(&step, subject.as_ref());
        self.state.on_step_done(&step, now);
        for (node, step) in step.node_steps() {
            if let NodeStep::Delete(reason) = step {
                self.news.push(News::Deleting { node: node.clone(), reason: reason.clone() });
            }
        }
        self.services.metrics.settled(&subject?.answer?, now);
        Some(())
    }

    fn on_event(&mut self, event: Event) {
        let now = self.now();
        self.status.invalidate();
        let Self { state, backends, tasks, news, .. } = self;
        let mirror = self.connection.store().map(|store| store.mirror());
        // The backend may be down altogether, which a probe shows.
        let probe_after = |provider: &ProviderName, error: Option<&Error>, state: &LauncherState| {
            if error.is_some_and(|error| error.kind == ErrorKind::Outage) && state.is_up(provider) {
                backends.probe_in(provider, PROBE_AFTER_FAULT);
            }
        };
        match event {
            Event::Probed { provider, began, result } => {
                if let Some(mirror) = mirror.filter(|_| result.is_ok()) {
                    state.suspect_spares(&provider, &self.setup, mirror);
                }
                let was_down = matches!(state.providers.get(&provider), Some(ProviderHealth::Down { .. }));
                if was_down && result.is_ok() && state.unaudited.contains(&provider) {
                    backends.list_now(&provider, tasks);
                }
                backends.probe_in(&provider, state.on_probe(&provider, result, began, now));
            }
            Event::Alerted { provider, alert: Alert::Changed } => {
                backends.probe_in(&provider, Duration::ZERO)
            }
            Event::Alerted { alert: Alert::Suspect(node), .. } => _ = state.suspects.insert(node),
            Event::Alerted { provider, alert: Alert::Mishap { node, stamp, mishap } } => {
                let hit = mirror.map(|mirror| jobs::hit_by_mishap(&node, &provider, stamp.as_ref(), mirror));
                news.extend(
                    hit.into_iter().flatten().map(|node| News::Mishap { node, mishap: mishap.clone() }),
                );
                state.suspects.insert(node);
            }
            Event::Listed { provider, result: Ok(mut listing) } => {
                let is_recorded = self.services.recorder.is_some() && self.setup.history.enabled;
                if let Some((mirror, running)) = mirror.zip(backends.get(&provider)).filter(|_| is_recorded) {
                    jobs::look_for_missing(&provider, &listing, mirror, running, tasks);
                }
                state.on_stuck(&provider, std::mem::take(&mut listing.stuck));
                self.sweep.on_listing(provider, listing, tasks)
            }
            Event::Listed { provider, result: Err(error) } => {
                self.sweep.on_failed_listing(&provider, state);
                probe_after(&provider, Some(&error), state);
            }
            Event::Audited { provider, baseline, audit } => {
                let Some(audit) = audit else { return };
                self.sweep.on_audit(&provider, baseline);
                if let Some(running) =
                    backends.get(&provider).filter(|_| self.setup.backends.contains_key(&provider))
                {
                    let leaks = state.on_audit(&provider, audit);
                    leaks.into_iter().for_each(|leak| sweep::delete_leak(&provider, leak, running, tasks));
                }
            }
            Event::Swept { provider, kind, count } => self.services.metrics.swept(&provider, &kind, count),
            Event::Waiting { node, launch, reason, is_unscheduled } => {
                news.push(News::LaunchWaits { node: node.clone(), reason: reason.clone() });
                state.on_wait(node, launch, reason, is_unscheduled, now)
            }
            Event::Created { node, external_id: id } => {
                if let Some(NodeWork::Launching { external_id, .. }) = state.work.get_mut(&node) {
                    *external_id = Some(id);
                }
            }
            Event::Launched { node, launch, attempt } => {
                let error = attempt.result.as_ref().err();
                if let Some(node) = mirror.and_then(|mirror| mirror.node(&node))
                    && error.is_none_or(|error| error.kind != ErrorKind::NameTaken)
                {
                    self.services.metrics.launched(node, error, attempt.spent);
                }
                news.extend(
                    error.map(|error| News::LaunchFailed { node: node.clone(), error: error.to_string() }),
                );
                probe_after(&launch.pool.provider, error, state);
                state.on_attempt(&node, &launch, attempt, now);
            }
            Event::Checked { provider, node, result } => {
                probe_after(&provider, result.as_ref().err(), state);
                // An audit may have ruled the node out meanwhile.
                if let Some(check) = state.checks.get_mut(&node).filter(|check| check.outcome.is_none()) {
                    check.outcome = Some((now, result));
                }
            }
            Event::Deleted { node, provider, frees_room, result } => {
                state.on_deletion(&node, &provider, frees_room, result, now)
            }
        }
    }
}
