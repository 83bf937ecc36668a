//! The daemon's core task: it feeds the planner, and carries out what the planner returns.
//!
//! All state belongs to this one task. Calls to backends run in tasks of their own and report back as events.

pub mod audit;
mod checks;
mod commit;
mod inspect;
mod journal;
mod link;
mod notices;
mod order;
mod pace;
mod providers;
mod reload;
mod rollback;
mod sweep;
mod tasks;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use slipway_driver::{Alert, Details, ErrorKind, Listed, Name, NodeId, Result, Survey};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use self::checks::Checks;
pub use self::inspect::{Inspector, View};
use self::inspect::{LOOKS_AT_ONCE, Look};
pub use self::order::{upload, with_image};
pub use self::reload::{Loader, follow};
pub use self::tasks::{bounded, delete as delete_resource, launch, resource};
use self::{
    audit::Audit,
    journal::{Journal, Subject},
    link::Link,
    notices::Notices,
    pace::Pace,
    providers::Providers,
    rollback::LastSeen,
    sweep::Sweep,
    tasks::{Attempt, Tasks},
};
use crate::config::Config;
use crate::observe::Meter;
use crate::plan::{self, NodeStep, Own, Step, Task, Waiting, World};
use crate::store::records::RequestState;
use crate::store::{Connector, Done, Fault, Key, News, Refusal, Ticket};
use crate::time::{Backoff, Clock, Time};

/// For handing requests back on the way out, and again for closing the session.
const FAREWELL: Duration = Duration::from_secs(2);
/// A conflict is normal, and the next pass settles it. The pause only matters if it keeps coming back.
const AFTER_REFUSAL: Backoff =
    Backoff { first: Duration::from_micros(100), longest: Duration::from_secs(30) };
const REFUSALS_TO_REPORT: u32 = 12;
const AFTER_MIN_READY_FAILURE: Backoff = Backoff::seconds(5, 300);
/// Timers follow the monotonic clock and the plan follows the wall clock, which can be set.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// What the launcher is given of the outside world.
#[derive(Clone)]
pub struct Surroundings {
    pub connector: Arc<dyn Connector>,
    pub clock: Clock,
    pub unique: Arc<dyn Fn() -> uuid::Uuid + Send + Sync>,
    pub hostname: Name,
    pub meter: Meter,
}

/// What a background task has found out. A `serial` tells a task from the one that replaced it.
enum Event {
    Surveyed { provider: Name, serial: u64, result: Result<Survey> },
    Listed { provider: Name, result: Result<Vec<Listed>> },
    Audited { provider: Name, serial: u64, audit: Option<Audit> },
    Tidied { provider: Name, kind: &'static str, count: u64 },
    Waiting { node: NodeId, serial: u64, reason: String },
    Created { node: NodeId, serial: u64, external_id: Option<String> },
    Launched { node: NodeId, serial: u64, attempt: Attempt },
    Checked { provider: Name, node: NodeId, serial: u64, result: Result<Box<Details>> },
    Alerted { provider: Name, alert: Alert },
    Deleted { node: NodeId, serial: u64, result: Result<()> },
}

pub struct Launcher {
    surroundings: Surroundings,
    config: Arc<Config>,
    own: Own,
    link: Link,
    providers: Providers,
    tasks: Tasks,
    checks: Checks,
    sweep: Sweep,
    /// Set from a loss of the connection until the mirror is whole again.
    last_seen: Option<LastSeen>,
    journal: Journal,
    /// Of the steps in flight.
    subjects: BTreeMap<Ticket, Subject>,
    notices: Notices,
    /// The configuration or the session is new, so any fixed host may lack records or have too many.
    review_all_hosts: bool,
    waiting: Vec<Waiting>,
    passes: u64,
    events: mpsc::UnboundedReceiver<Event>,
    looks: (Inspector, mpsc::Receiver<Look>),
}

impl Launcher {
    pub fn new(config: Arc<Config>, surroundings: Surroundings) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let (inspector, looks) = mpsc::channel(LOOKS_AT_ONCE);
        let has_statsd = surroundings.meter.statsd.is_some();
        let mut launcher = Self {
            own: Own { hostname: surroundings.hostname.clone(), has_statsd, ..Own::default() },
            link: Link::connect(&config.zookeeper, &surroundings),
            providers: Providers::new(sender.clone()),
            checks: Checks::new(sender.clone()),
            sweep: Sweep::new(sender.clone()),
            tasks: Tasks::new(sender),
            review_all_hosts: true,
            last_seen: None,
            journal: Journal::default(),
            subjects: BTreeMap::new(),
            notices: Notices::default(),
            config: config.clone(),
            surroundings,
            waiting: Vec::new(),
            passes: 0,
            events,
            looks: (Inspector(inspector), looks),
        };
        launcher.configure(config);
        launcher
    }

    pub fn inspector(&self) -> Inspector {
        self.looks.0.clone()
    }

    /// Runs until `stop` is ready, then hands its work back.
    pub async fn run(mut self, mut reloads: watch::Receiver<Arc<Config>>, stop: impl Future<Output = ()>) {
        let mut stop = std::pin::pin!(stop);
        let mut pace = Pace::default();
        loop {
            let (began, wake_at) = (Instant::now(), self.pass());
            let rest = pace.rest(began, Instant::now(), self.own.work.len() + self.own.in_flight.len());
            if !rest.is_zero() {
                sleep(rest).await;
            }
            tokio::select! {
                biased;
                () = &mut stop => break,
                Ok(()) = reloads.changed() => self.configure(reloads.borrow_and_update().clone()),
                () = self.take_in(wake_at) => {}
            }
        }
        self.own.draining = true;
        let _ = timeout(FAREWELL, self.drain()).await;
        self.sweep.forget_session();
        let _ = timeout(FAREWELL, self.link.close()).await;
    }

    async fn drain(&mut self) {
        loop {
            let wake_at = self.pass();
            if self.own.in_flight.is_empty() {
                return;
            }
            self.take_in(wake_at).await;
        }
    }

    fn now(&self) -> Time {
        (self.surroundings.clock)()
    }

    fn configure(&mut self, config: Arc<Config>) {
        let (old, new) = (&self.config.zookeeper, &config.zookeeper);
        let moved = (&old.servers, &old.chroot) != (&new.servers, &new.chroot);
        let reconnect = moved || (old != new && self.link.store().is_none());
        self.own.configure(&config, || (self.surroundings.unique)().simple().to_string());
        self.providers.configure(&config, &mut self.own);
        self.config = config;
        self.notices.outdate();
        self.review_all_hosts = true;
        if reconnect {
            self.start_over();
        }
    }

    /// Drops every claim. The next session adopts what no other launcher has taken meanwhile.
    fn start_over(&mut self) {
        self.note_last_seen();
        self.link = Link::connect(&self.config.zookeeper, &self.surroundings);
        self.tasks.stop_all();
        self.sweep.forget_session();
        self.providers.audit_again(&mut self.own);
        self.own.work.clear();
        self.notices = Notices::default();
        self.own.unlaunched.clear();
        self.own.in_flight.clear();
        self.subjects.clear();
        self.own.refusals.clear();
        self.own.oversized.clear();
        self.review_all_hosts = true;
    }

    fn note_last_seen(&mut self) {
        if let (None, Some(store)) = (&self.last_seen, self.link.store()) {
            self.last_seen = LastSeen::of(store.mirror());
        }
    }

    /// Waits for something to happen and takes in all that has, so that a burst causes one pass.
    async fn take_in(&mut self, wake_at: Option<Time>) {
        let pause = wake_at.map_or(LONGEST_SLEEP, |time| time.since(self.now()).min(LONGEST_SLEEP));
        let mut pause = std::pin::pin!(sleep(pause));
        // A busy launcher still answers, and a flood of looks cannot keep it from its work.
        if let Ok(look) = self.looks.1.try_recv() {
            look(&self.view());
        }
        loop {
            tokio::select! {
                biased;
                news = self.link.news() => break news.into_iter().for_each(|news| self.on_news(news)),
                Some(event) = self.events.recv() => break self.on_event(event),
                () = &mut pause => break,
                Some(look) = self.looks.1.recv() => look(&self.view()),
            }
        }
        while let Ok(event) = self.events.try_recv() {
            self.on_event(event);
        }
    }

    fn view(&self) -> View<'_> {
        let Self { config, own, waiting, passes, .. } = self;
        let (mirror, calls) = (self.link.mirror(), self.providers.calls());
        View { config, own, mirror, waiting, calls, passes: *passes, now: self.now() }
    }

    /// Plans, and sets every step and task going. Returns when to plan again at the latest.
    fn pass(&mut self) -> Option<Time> {
        let now = self.now();
        // From a disconnection on, our locks may be another's. So nothing is decided until all is read again.
        let store = self.link.store().filter(|store| store.mirror().whole_since().is_some())?;
        self.passes += 1;
        self.own.guards_are_open = store.guards_are_open();
        self.own.refusals.retain(|_, failures| now.since(failures.retry_at) < AFTER_REFUSAL.longest);
        self.own.oversized.retain(|id, _| store.mirror().requests().contains_key(id));
        if self.own.review_refusals(store.mirror(), now) > 0 {
            self.notices.outdate();
        }
        self.own.review(&self.config, store.take_touched_hosts());
        if std::mem::take(&mut self.review_all_hosts) {
            let recorded = store.mirror().index().slots.keys().cloned();
            self.own.review(&self.config, recorded.chain(self.config.hosts()));
        }
        if let Some(site) = self.last_seen.take().and_then(|seen| seen.restored_site(store.mirror())) {
            self.own.restored_site = Some(site);
        }
        self.sweep.start_audits(store, &mut self.own, now);
        self.providers.set_known_keys(store.mirror());
        let post_at = self.notices.refresh(&self.config, store.mirror(), &mut self.own, now);
        let world = World { config: &self.config, mirror: store.mirror(), own: &self.own, now };
        let plan = plan::plan(world);
        let checks = self.checks.start(plan.checks, world, &self.providers);
        let work =
            Vec::from_iter(plan.tasks.iter().map(|task| self.tasks.start(task, world, &self.providers)));
        let transactions = plan.steps.into_iter().filter_map(|step| {
            let txn = commit::transaction(&step, world, &self.providers, &*self.surroundings.unique)?;
            Some((step, txn))
        });
        for (step, txn) in Vec::from_iter(transactions) {
            if providers::count_in(&step, store.mirror(), &mut self.own, now).is_some() {
                self.notices.outdate();
            }
            if let Step::Node(node, NodeStep::Start) = &step {
                self.own.unlaunched.insert(node.clone());
            }
            let ticket = store.commit(txn);
            self.subjects.extend(Subject::of(&step, store.mirror()).map(|subject| (ticket, subject)));
            self.own.in_flight.insert(ticket, step);
        }
        for (node, work) in plan.tasks.iter().map(Task::node).zip(work) {
            self.own.work.remove(node);
            self.own.work.extend(work.map(|work| (node.clone(), work)));
        }
        let own = &mut self.own;
        own.unlaunched.retain(|id| !own.work.contains_key(id) && store.mirror().node(id).is_some());
        self.checks.keep_up(checks, store.mirror(), &mut self.own, now);
        for (provider, host) in plan.reviewed {
            self.own.hosts_to_review.entry(provider).or_default().remove(&host);
        }
        self.journal.standby(plan.standby);
        self.providers.drop_retired(&self.config, store.mirror(), &mut self.own);
        let log_at = self.journal.waiting(plan.waiting.as_deref(), store.mirror(), now);
        if let Some(waiting) = plan.waiting {
            self.waiting = waiting;
        }
        plan.wake_at.into_iter().chain(log_at).chain(post_at).min()
    }

    fn on_news(&mut self, news: News) {
        match news {
            News::Changed => {}
            News::Committed(ticket, result) => self.on_committed(ticket, &result),
            News::Disconnected => {
                tracing::warn!("Lost the connection to ZooKeeper");
                self.note_last_seen();
            }
            // Both a failed call and the watch may bring this news.
            News::Expired if self.link.store().is_none() => {}
            News::Expired => {
                tracing::warn!("The ZooKeeper session has expired; dropping our claims and starting another");
                self.start_over();
            }
        }
    }

    fn on_committed(&mut self, ticket: Ticket, result: &Result<Vec<Done>, Fault>) {
        let now = self.now();
        // Whatever follows the news of an expiry is the old session's.
        if self.link.store().is_none() {
            return;
        }
        let subject = self.subjects.remove(&ticket);
        let Some(step) = self.own.in_flight.remove(&ticket) else { return };
        match result {
            Ok(_) => {
                journal::committed(&step, subject.as_ref());
                if let Some((state, arrived)) = step.settles().zip(subject.and_then(|it| it.arrived)) {
                    self.surroundings.meter.settled(state, arrived, now);
                }
                step.keys().iter().for_each(|key| _ = self.own.refusals.remove(key));
                if let Step::Collect { labels, state, .. } = step {
                    self.on_collected(labels, state, now);
                }
            }
            // The mirror is read afresh, and shows whether it took effect.
            Err(Fault::Lost(_)) => {}
            Err(Fault::Refused { path, refusal: Refusal::Changed })
                if matches!(Key::parse(path), Some((Key::Guard(_), _))) => {}
            Err(fault) => {
                tracing::debug!("ZooKeeper refused a step: {fault}");
                if let (Fault::Refused { refusal: Refusal::TooLarge(_), .. }, Some(request)) =
                    (fault, step.request())
                {
                    let pool = self.link.store().and_then(|store| step.pool(store.mirror()));
                    self.own.oversized.entry(request.clone()).or_default().extend(pool);
                }
                for key in step.keys() {
                    let failures = self.own.refusals.entry(key.clone()).or_default();
                    *failures = failures.and_another(AFTER_REFUSAL, now);
                    if failures.count == REFUSALS_TO_REPORT {
                        tracing::warn!("ZooKeeper keeps refusing our change to {}: {fault}", key.path());
                    }
                }
            }
        }
    }

    fn on_collected(&mut self, labels: Vec<Name>, state: RequestState, now: Time) {
        for label in labels {
            let failures = self.own.min_ready_failures.remove(&label).unwrap_or_default();
            if state == RequestState::Failed {
                // Requests that were made together fail together, and count as one failure.
                let again = failures.retry_at <= now;
                let failures =
                    if again { failures.and_another(AFTER_MIN_READY_FAILURE, now) } else { failures };
                self.own.min_ready_failures.insert(label, failures);
            }
        }
    }

    fn on_event(&mut self, event: Event) {
        let now = self.now();
        self.notices.outdate();
        let (own, providers) = (&mut self.own, &mut self.providers);
        match event {
            Event::Surveyed { provider, serial, result } => {
                if let (Ok(_), Some(store)) = (&result, self.link.store()) {
                    checks::suspect_spares(&provider, &self.config, store.mirror(), own);
                }
                providers.on_survey(&provider, serial, result, own, now)
            }
            Event::Alerted { provider, alert: Alert::Changed } => {
                providers.survey_in(&provider, Duration::ZERO)
            }
            Event::Alerted { alert: Alert::Suspect(node), .. } => _ = own.suspects.insert(node),
            Event::Checked { provider, node, serial, result } => {
                if let Err(error) = &result {
                    providers.on_error(&provider, error, own, now);
                }
                self.checks.on_checked(&node, serial, result, own, now);
            }
            Event::Listed { provider, result: Ok(listing) } => self.sweep.on_listing(provider, listing),
            Event::Listed { provider, result: Err(error) } => {
                self.sweep.on_failed_listing(&provider, own);
                // Ready nodes wait for the listing, so requests should go to other pools meanwhile.
                if own.unaudited.contains(&provider) {
                    providers.on_error(&provider, &error, own, now);
                }
            }
            Event::Audited { provider, serial, audit } => {
                self.sweep.on_audit((provider, serial), audit, own, providers, &self.surroundings.meter)
            }
            Event::Tidied { provider, kind, count } => self.surroundings.meter.swept(&provider, kind, count),
            Event::Waiting { node, serial, reason } => self.tasks.on_waiting(node, serial, reason, own),
            Event::Created { node, serial, external_id } => {
                self.tasks.on_created(&node, serial, external_id, own)
            }
            Event::Launched { node, serial, attempt } => {
                if let Some(node) = self.link.store().and_then(|store| store.mirror().node(&node))
                    && !attempt.result.as_ref().is_err_and(|error| error.kind == ErrorKind::NameTaken)
                {
                    self.surroundings.meter.launched(node, attempt.result.as_ref().err(), attempt.spent);
                }
                self.tasks.on_launched(node, serial, attempt, providers, own, now);
            }
            Event::Deleted { node, serial, result } => self.tasks.on_deleted(node, serial, result, own, now),
        }
    }
}
