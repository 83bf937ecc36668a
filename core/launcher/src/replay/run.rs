//! The simulated clock, with Zuul and the backends around the launcher.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::iter::Cycle;
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use slipway_driver::{LabelName, NodeId, RequestId};
use slipway_model::config::Config;
use slipway_model::records::NodeState;
use slipway_model::time::Time;
use slipway_planner::{NodeStep, NodeWork, RetryState, Step, Task, Waiting};

use super::demand::{Demand, Job};
use super::site::Site;
use super::tally::{Limit, Outcome, Tally};

/// Once nothing has run or booted for this long, the requests that are left would wait for ever.
const STALL: Duration = Duration::from_secs(24 * 3600);

/// The launcher's timers run all through, so a queue that takes years to empty is cut off. Its requests count as failed.
const LONGEST: Duration = Duration::from_secs(800 * 24 * 3600);

/// Counts each job in `progress` once it is served or has failed.
pub fn replay(config: &Config, demand: &Demand, progress: &AtomicUsize) -> Outcome {
    // Back-offs have jitter, and two replays of one file are to agree.
    fastrand::seed(0);
    let is_offered =
        |job: &&Job| config.pools().any(|(_, pool)| job.labels().all(|it| pool.labels.contains_key(it)));
    let (jobs, hopeless): (Vec<_>, Vec<_>) = demand.jobs.iter().partition(is_offered);
    let start = jobs.first().map(|job| job.arrival).unwrap_or_default();
    let mut run = Run {
        site: Site::new(config, demand, start),
        tally: Tally::default(),
        progress,
        boots: BTreeMap::new(),
        agenda: BinaryHeap::new(),
        open: HashMap::default(),
        waiting: Vec::new(),
        wake_at: None,
    };
    hopeless.into_iter().for_each(|job| run.fail(job));
    // The site has been running before, so its spare nodes are ready: with no boot times yet, they take none.
    run.settle();
    run.tally.count_earlier_boots(demand);
    // Two files' idle hours are to cover the same time, although one has served its last request a boot sooner.
    let longest_boot =
        demand.boots.keys().filter_map(|label| demand.mean_boot(label)).max().unwrap_or_default();
    run.tally.end = jobs.last().map_or(start, |job| job.arrival + longest_boot);
    run.boots.extend(demand.boots.iter().map(|(label, all)| (label, all.iter().cycle())));
    run.play(&jobs);
    std::mem::take(&mut run.open).into_values().for_each(|job| run.fail(job));
    run.tally.finish()
}

struct Run<'a> {
    site: Site,
    tally: Tally,
    progress: &'a AtomicUsize,
    boots: BTreeMap<&'a LabelName, Cycle<slice::Iter<'a, Duration>>>,
    agenda: BinaryHeap<Reverse<(Time, Event, NodeId)>>,
    /// The jobs whose requests the launcher still has.
    open: HashMap<RequestId, &'a Job>,
    /// What the last pass has left in the queue, and when it wants the next.
    waiting: Vec<Waiting>,
    wake_at: Option<Time>,
}

/// What happens to a node, in the order of its life.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Booted,
    Started,
    Finished,
    Gone,
}

impl<'a> Run<'a> {
    fn play(&mut self, jobs: &[&'a Job]) {
        let (mut jobs, mut last_activity) = (jobs.iter().peekable(), self.site.now);
        let end = self.site.now + LONGEST;
        while jobs.peek().is_some() || !self.open.is_empty() || self.site.now < self.tally.end {
            let events = self.agenda.peek().map(|Reverse((time, ..))| *time);
            let activity = events.into_iter().chain(jobs.peek().map(|job| job.arrival)).min();
            let timer = self.wake_at.filter(|time| activity.is_some() || *time < last_activity + STALL);
            let Some(now) = activity.into_iter().chain(timer).min().filter(|it| *it < end) else { return };
            self.advance_to(now);
            last_activity = if activity == Some(now) { now } else { last_activity };
            let mut needs_pass = self.take_events() | (timer == Some(now));
            while let Some(job) = jobs.next_if(|job| job.arrival <= now) {
                self.open.extend(self.site.submit(job).map(|id| (id, *job)));
                needs_pass = true;
            }
            if needs_pass {
                self.settle();
            }
        }
    }

    fn advance_to(&mut self, now: Time) {
        let span = now.since(std::mem::replace(&mut self.site.now, now));
        for waiting in &self.waiting {
            let (limit, count) = (Limit::of(waiting), 1 + waiting.followers);
            match self.open.get(&waiting.request) {
                Some(job) => self.tally.queued(job, limit, span.as_secs_f64() * count as f64),
                // What holds up a backing node holds up the jobs that would get its slots.
                None => {
                    let jobs =
                        self.site.held_up_by(&waiting.request, count).filter_map(|id| self.open.get(id));
                    jobs.for_each(|job| self.tally.queued(job, limit.clone(), span.as_secs_f64()));
                }
            }
        }
    }

    /// Takes in all that is due. Returns whether a pass may now decide otherwise.
    fn take_events(&mut self) -> bool {
        let mut matters = false;
        while self.agenda.peek().is_some_and(|Reverse((time, ..))| *time <= self.site.now)
            && let Some(Reverse((_, event, node))) = self.agenda.pop()
        {
            match event {
                Event::Booted => {
                    if let Some(work @ NodeWork::Launching { .. }) = self.site.state.work.get_mut(&node) {
                        (*work, matters) = (NodeWork::Launched(Box::default()), true);
                    }
                }
                Event::Started => _ = self.site.give_to_zuul(&node, NodeState::InUse),
                Event::Finished => _ = self.site.give_to_zuul(&node, NodeState::Used),
                Event::Gone => {
                    // Most nodes end while nothing needs their room.
                    matters = matters || !self.waiting.is_empty() || self.site.has_use_for_room(&node);
                    self.site.remove(&node);
                }
            }
        }
        matters
    }

    /// Plans until nothing is left to do at this moment.
    fn settle(&mut self) {
        loop {
            let plan = self.site.plan();
            plan.tasks.iter().for_each(|task| self.start(task));
            plan.steps.iter().for_each(|step| self.carry_out(step));
            if !self.take_events() && plan.steps.is_empty() && plan.tasks.is_empty() {
                (self.waiting, self.wake_at) = (plan.waiting.unwrap_or_default(), plan.wake_at);
                return;
            }
        }
    }

    fn start(&mut self, task: &Task) {
        let node = task.node().clone();
        let work = match task {
            Task::Launch(_) => {
                let ready = self.ready_time(&node);
                self.agenda.push(Reverse((ready, Event::Booted, node.clone())));
                NodeWork::Launching { earlier: RetryState::default(), external_id: None }
            }
            Task::Delete(_) => NodeWork::Deleted,
            Task::Forget(_) => return drop(self.site.state.work.remove(&node)),
        };
        self.site.state.work.insert(node, work);
    }

    /// When the node is ready, if its launch begins now or has begun.
    fn ready_time(&mut self, id: &NodeId) -> Time {
        let (now, node) = (self.site.now, self.site.mirror.node(id));
        self.tally.ready_time(id, || {
            // A slot is ready as soon as it has its backing node.
            let boots =
                node.filter(|it| it.backed_slot.is_none()).and_then(|it| self.boots.get_mut(&it.label()));
            now + boots.and_then(Iterator::next).copied().unwrap_or_default()
        })
    }

    fn carry_out(&mut self, step: &Step) {
        let now = self.site.now;
        for id in self.site.commit(step) {
            if let Some(node) = self.site.mirror.node(&id) {
                let is_slot = self.site.config.pool(&node.pool_key()).is_some_and(|pool| pool.has_slots());
                self.tally.made(id, node, is_slot, now);
            }
        }
        for (node, step) in step.node_steps() {
            match step {
                NodeStep::Lease(_) => self.tally.taken(node, now),
                NodeStep::Remove => self.tally.gone(node, now),
                _ => {}
            }
        }
        match step {
            Step::Fulfil { request, .. } => _ = self.hand_over(request),
            Step::Accept { request, pool, .. } => {
                // Nothing else can change when the nodes will be ready, and passes cost far less without their launches.
                let config = &self.site.config;
                let is_timed =
                    config.providers.get(&pool.provider).is_some_and(|it| it.max_concurrency.is_none())
                        && config.pool(pool).is_some_and(|it| it.backing.is_none());
                is_timed.then(|| self.hand_over(request));
            }
            Step::Decline { request, fail: true, .. } => {
                if let Some(job) = self.open.remove(request) {
                    self.site.remove(request);
                    self.fail(job);
                }
            }
            _ => {}
        }
    }

    /// Gives a job the nodes that are allocated to its request, and puts the rest of their lives on the agenda.
    fn hand_over(&mut self, request: &RequestId) -> Option<()> {
        let job = self.open.remove(request)?;
        let mut nodes =
            Vec::from_iter(self.site.mirror.index().allocations.get(request).into_iter().flatten().cloned());
        let now = self.site.now;
        let served = nodes.iter().map(|id| self.ready_time(id)).fold(now, Time::max);
        self.site.remove(request);
        self.tally.served(job, served);
        self.progress.fetch_add(1, Ordering::Relaxed);
        for used in &job.nodes {
            let suits =
                |id: &NodeId| self.site.mirror.node(id).is_some_and(|it| it.labels.contains(&used.label));
            // A slot may answer to several labels, and then any order will do.
            let node =
                (!nodes.is_empty()).then(|| nodes.remove(nodes.iter().position(suits).unwrap_or(0)))?;
            let (finished, is_ready) = (served + used.runs, served == now);
            self.site.give_to_zuul(&node, if is_ready { NodeState::InUse } else { NodeState::Building });
            self.tally.taken(&node, served);
            self.tally.gone(&node, finished + used.lingers);
            let events = [
                (!is_ready).then_some((served, Event::Started)),
                (!used.lingers.is_zero()).then_some((finished, Event::Finished)),
                Some((finished + used.lingers, Event::Gone)),
            ];
            self.agenda
                .extend(events.into_iter().flatten().map(|(time, it)| Reverse((time, it, node.clone()))));
        }
        Some(())
    }

    fn fail(&mut self, job: &Job) {
        self.tally.failed(job);
        self.progress.fetch_add(1, Ordering::Relaxed);
    }
}
