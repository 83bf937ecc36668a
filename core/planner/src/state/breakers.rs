//! The circuit breakers of one pool.
//!
//! A run of failed launches opens one. It then lets one request try at a time, after a pause that grows, and each
//! launch that works lets more through. Otherwise the whole queue would be sent to fail, as fast as it can.

use std::time::Duration;

use slipway_model::records::{BreakerCause, BreakerState};
use slipway_model::time::Time;
use slipway_types::{Backoff, ErrorScope, LabelName, ZoneName};

use super::work::LaunchedFor;

/// An allowance this large shows that the fault is over.
const RECOVERED_ALLOWANCE: u32 = 8;
/// How long a request that found no room holds up those with other labels, so that it gets the next room. It is no
/// longer, since the backend does not say whether the request will ever fit.
const TURN: Duration = Duration::from_secs(5 * 60);
/// Spare nodes give way to such a request again for one [`TURN`] in each interval this long. What its first turn lacked
/// may have been a job's room, which a spare node has since taken.
const EVICTION_INTERVAL: Duration = Duration::from_secs(30 * 60);
/// A launch that is abandoned this soon after a refusal is taken to be the refused request's.
const ABANDONED_WITHIN: Duration = Duration::from_secs(10);
/// How long a breaker that no job needs is kept after its last pause.
const MEMORY: Duration = Duration::from_secs(5 * 60);
/// If a trial was due for this long and none was made, the next failure may be another fault's.
pub const MAX_UNTESTED: Duration = Duration::from_secs(60);
/// After so many such doubts in a row it is one fault, or a label that is seldom tried would never be declined.
const MAX_DOUBTS: u32 = 3;

/// How a breaker responds to its cause.
struct Policy {
    /// The failures in a row that open it.
    opens_after: u32,
    pauses: Backoff,
    /// How long a trial holds up the next. `None` is as long as a pause.
    trial: Option<Duration>,
    /// What a launch that works adds to the allowance.
    reward: u32,
}

const NO_ROOM: Policy = Policy { opens_after: 1, pauses: Backoff::seconds(1, 30), trial: None, reward: 2 };
/// For a lack of room that costs a boot each time, which has to be paid for.
const NO_ROOM_AFTER_BOOT: Policy = Policy { pauses: Backoff::seconds(5, 300), ..NO_ROOM };
const OUTAGE: Policy = Policy {
    opens_after: 3,
    pauses: Backoff::seconds(1, 10),
    trial: Some(Duration::from_secs(30)),
    reward: 4,
};
const UNSCHEDULABLE: Policy = Policy {
    opens_after: 1,
    pauses: Backoff::seconds(60, 600),
    trial: Some(Duration::from_secs(120)),
    reward: 4,
};

/// A launch that has failed, or is stuck, through no fault of its node.
pub struct Setback<'a> {
    /// What has gone wrong.
    pub cause: BreakerCause,
    /// The launch.
    pub launch: &'a LaunchedFor,
    /// The backend's words.
    pub reason: &'a str,
    /// How far the fault reaches.
    pub scope: ErrorScope,
    /// The backend had made a resource by then.
    pub was_created: bool,
}

/// One pool's circuit breakers.
#[derive(Clone, Debug, Default)]
pub struct Breakers(Vec<Breaker>);

#[derive(Clone, Debug, Default)]
struct Breaker {
    state: BreakerState,
    /// The pauses so far. Launches that were under way together fail together, and cause one.
    pauses: u32,
    failed_at: Time,
    /// The end of the pause after the last failure.
    trial_due: Time,
    /// How often the fault was counted anew after [`MAX_UNTESTED`].
    doubts: u32,
    /// The last failure came after a resource was made.
    was_created: bool,
    /// A try has found room for some of the request's nodes, and those were deleted before they were ready.
    wastes_boots: bool,
    /// The deletions of abandoned launches that are under way. They grant no try, or a request that found room for some
    /// of its nodes would set off its own next one.
    abandoned: u32,
    /// The length of each turn. It is zero if the fault is no concern of other labels.
    turn: Duration,
    turn_holder: TurnHolder,
}

/// The request for which freed room is reserved. A request has one turn, or one that can never fit would get it again
/// and again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum TurnHolder {
    /// A request that the breaker is about, and that still waits.
    Waiting,
    /// No job wants these labels.
    Nobody,
    /// The next request that finds no room, since the last one has fitted or gone.
    #[default]
    Next,
}

impl Breakers {
    /// Whether the pool is not known to have any trouble.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The breakers, open or not.
    pub fn iter(&self) -> impl Iterator<Item = &BreakerState> + Clone {
        self.0.iter().map(|it| &it.state)
    }

    /// Whether the backend has found no room for such a request.
    pub fn lacks_room_for(&self, labels: &[LabelName]) -> bool {
        self.iter().any(|it| it.cause == BreakerCause::NoRoom && it.is_about(labels))
    }

    /// When the turn or eviction round began in which spare nodes give way to such a request, if it has one now.
    pub fn evicts_since(&self, labels: &[LabelName], now: Time) -> Option<Time> {
        let mut breakers = self.0.iter().filter(|it| it.state.cause == BreakerCause::NoRoom);
        breakers.find(|it| it.state.is_about(labels))?.evicts_since(now)
    }

    /// Whether a refused request of several nodes, other than such a one, still waits for this label.
    pub fn has_rival_for(&self, label: &LabelName, labels: &[LabelName]) -> bool {
        let mut rivals = self.0.iter().filter(|it| it.is_for_several() && !it.state.is_about(labels));
        rivals.any(|it| it.turn_holder != TurnHolder::Nobody && it.state.labels.contains(label))
    }

    /// The breaker of a smaller request to which such a one leaves the room, outside its own turn and rounds. Otherwise it
    /// would take back each of its nodes that is evicted, and fail for want of the rest.
    pub fn yields_to(&self, labels: &[LabelName], now: Time) -> Option<&BreakerState> {
        let own =
            self.0.iter().find(|it| it.state.cause == BreakerCause::NoRoom && it.state.is_about(labels))?;
        let is_idle = own.state.turn_ends <= now && own.evicts_since(now).is_none();
        let smaller = self.0.iter().find(|it| it.state.labels.len() < labels.len() && it.is_evicting(now));
        smaller.filter(|_| is_idle).map(|it| &it.state)
    }

    /// Whether a spare node may be launched. The few launches that a troubled backend is allowed are for jobs.
    pub fn admits_spare(&self, label: &LabelName, now: Time) -> bool {
        let mut affecting =
            self.0.iter().filter(|it| it.state.affects(std::slice::from_ref(label), None, now));
        affecting.all(|it| it.has_recovered() || it.state.until <= now)
            && !self.0.iter().any(|it| it.is_evicting(now))
    }

    /// Follows which breakers jobs still need, and drops the old ones of the rest. If the pool has no launch under way,
    /// a trial has ended without a result, and is due again. A turn that was put off moves forward once the larger
    /// request has gone. Returns whether anything has changed.
    pub fn expire(
        &mut self,
        is_wanted: impl Fn(&BreakerState) -> bool,
        is_launching: bool,
        now: Time,
    ) -> bool {
        let mut has_changed = false;
        for Breaker { state, turn_holder, .. } in &mut self.0 {
            *turn_holder = match *turn_holder {
                _ if !is_wanted(state) => TurnHolder::Nobody,
                TurnHolder::Nobody => TurnHolder::Next,
                same => same,
            };
            if state.is_on_trial && !is_launching {
                (state.is_on_trial, state.until, has_changed) = (false, now, true);
            }
        }
        for index in 0..self.0.len() {
            let latest = self.start_of_turn(&self.0[index].state, now) + TURN;
            let turn_ends = &mut self.0[index].state.turn_ends;
            has_changed |= latest < *turn_ends;
            *turn_ends = latest.min(*turn_ends);
        }
        let is_old =
            |it: &mut Breaker| it.turn_holder == TurnHolder::Nobody && it.state.until + MEMORY <= now;
        self.0.extract_if(.., is_old).count() > 0 || has_changed
    }

    /// Counts a failure. `timeout` is the provider's `outage-timeout`. Returns whether a breaker has just opened.
    pub fn on_setback(&mut self, setback: &Setback, timeout: Duration, now: Time) -> bool {
        let Setback { cause, launch, scope, .. } = *setback;
        let (labels, zone) = match cause {
            BreakerCause::NoRoom => (launch.request_labels.clone(), None),
            _ => (vec![launch.label.clone()], launch.zone.clone().filter(|_| scope == ErrorScope::Zone)),
        };
        let known = self.iter().position(|it| (it.cause, &it.labels, &it.zone) == (cause, &labels, &zone));
        let new = || Breaker {
            state: BreakerState { cause, labels, zone, ..Default::default() },
            ..Default::default()
        };
        let mut breaker = known.map_or_else(new, |index| self.0.remove(index));
        let (was_open, turn_ended) = (breaker.state.is_open, breaker.state.turn_ends);
        breaker.count_failure(setback, timeout, now);
        if breaker.state.turn_ends > turn_ended.max(now) {
            breaker.state.turn_ends = self.start_of_turn(&breaker.state, now) + breaker.turn;
        }
        let has_opened = breaker.state.is_open && !was_open;
        self.0.insert(known.unwrap_or(self.0.len()), breaker);
        has_opened
    }

    /// When a turn could begin. A larger request's nodes are spare between its tries, so its turn comes first.
    fn start_of_turn(&self, breaker: &BreakerState, now: Time) -> Time {
        let waiting = self.0.iter().filter(|it| it.is_for_several() && it.turn_holder == TurnHolder::Waiting);
        let larger = waiting.filter(|it| it.state.labels.len() > breaker.labels.len());
        larger.map(|it| it.state.turn_ends).fold(now, Time::max)
    }

    /// A request has been let through.
    pub fn on_admitted(&mut self, labels: &[LabelName], zone: Option<&ZoneName>, now: Time) {
        for breaker in self.0.iter_mut().filter(|it| it.state.affects(labels, zone, now)) {
            breaker.state.allowance = breaker.state.allowance.saturating_sub(1);
            if breaker.state.allowance == 0 {
                let policy = breaker.policy();
                breaker.state.until =
                    now + policy.trial.unwrap_or_else(|| policy.pauses.after(breaker.pauses));
                breaker.state.is_on_trial = true;
            }
        }
    }

    /// A launch has worked. That grants more than it took, so the rate grows while launches work.
    pub fn on_launched(&mut self, launch: &LaunchedFor, now: Time) {
        self.0.retain_mut(|breaker| {
            let is_for_room = breaker.state.cause == BreakerCause::NoRoom;
            let labels =
                if is_for_room { &launch.request_labels } else { std::slice::from_ref(&launch.label) };
            if !breaker.state.affects(labels, launch.zone.as_ref(), now) {
                return true;
            }
            breaker.grant(breaker.policy().reward);
            let state = &mut breaker.state;
            (state.since, state.failures, breaker.doubts) = (None, 0, 0);
            (state.is_open, state.is_on_trial, state.is_overdue) = (false, false, false);
            if breaker.has_recovered() && breaker.turn_holder != TurnHolder::Waiting {
                breaker.state.turn_ends = breaker.state.turn_ends.min(now);
            }
            is_for_room || !breaker.has_recovered()
        });
    }

    /// A request has been fulfilled. Nothing else shows that all of its nodes fit together, so nothing else removes its
    /// breaker for room while such requests wait.
    pub fn on_fulfilled(&mut self, labels: &[LabelName], now: Time) {
        self.0.retain_mut(|breaker| {
            if breaker.state.cause != BreakerCause::NoRoom || !breaker.state.is_about(labels) {
                return true;
            }
            (breaker.turn_holder, breaker.state.turn_ends) = (TurnHolder::Next, now + breaker.turn);
            breaker.wastes_boots = false;
            !breaker.has_recovered()
        });
    }

    /// A launch is being stopped, as its request went back to the queue or away.
    pub fn on_abandoned(&mut self, label: &LabelName, now: Time) {
        for breaker in self.0.iter_mut().filter(|it| it.is_for_several()) {
            breaker.abandoned += 1;
            breaker.wastes_boots |=
                breaker.state.labels.contains(label) && now < breaker.failed_at + ABANDONED_WITHIN;
        }
    }

    /// A node has given its room back.
    pub fn on_node_deleted(&mut self) {
        for breaker in self.with_cause(BreakerCause::NoRoom) {
            match breaker.abandoned {
                0 => breaker.grant(1),
                _ => breaker.abandoned -= 1,
            }
        }
    }

    /// The backend answers probes again, which was most likely all that launches lacked. Their faults keep their
    /// start, so that a backend which comes and goes is one long outage.
    pub fn on_backend_up(&mut self, now: Time) {
        for Breaker { state, .. } in self.with_cause(BreakerCause::Outage) {
            state.until = now;
            (state.allowance, state.failures, state.is_open, state.is_overdue) = (u32::MAX, 0, false, false);
        }
    }

    fn with_cause(&mut self, cause: BreakerCause) -> impl Iterator<Item = &mut Breaker> {
        self.0.iter_mut().filter(move |it| it.state.cause == cause)
    }
}

/// Another launcher's breakers, as it has published them.
impl FromIterator<BreakerState> for Breakers {
    fn from_iter<I: IntoIterator<Item = BreakerState>>(states: I) -> Self {
        Self(states.into_iter().map(|state| Breaker { state, ..Breaker::default() }).collect())
    }
}

impl Breaker {
    fn policy(&self) -> &'static Policy {
        match self.state.cause {
            BreakerCause::NoRoom if self.was_created || self.wastes_boots => &NO_ROOM_AFTER_BOOT,
            BreakerCause::NoRoom => &NO_ROOM,
            BreakerCause::Outage => &OUTAGE,
            BreakerCause::Unschedulable => &UNSCHEDULABLE,
        }
    }

    fn count_failure(&mut self, setback: &Setback, timeout: Duration, now: Time) {
        let began = setback.launch.began;
        self.was_created = setback.was_created;
        let (policy, state) = (self.policy(), &mut self.state);
        if state.since.is_some() && self.trial_due + MAX_UNTESTED < began && self.doubts < MAX_DOUBTS {
            (state.since, self.doubts) = (None, self.doubts + 1);
        }
        let since = *state.since.get_or_insert(now);
        state.failures = state.failures.saturating_add(1);
        state.is_open = state.failures >= policy.opens_after;
        // A free refusal is worth repeating for ever, and an unschedulable pod has its `launch-timeout`.
        let may_decline = state.cause == BreakerCause::Outage
            || (state.cause == BreakerCause::NoRoom && setback.was_created);
        state.is_overdue = may_decline && since + timeout <= began;
        state.lacks_machines = setback.scope == ErrorScope::Zone;
        (state.reason, state.is_on_trial) = (setback.reason.to_owned(), false);
        (state.allowance, state.until) = (u32::MAX, now);
        if state.is_open {
            self.pauses = self.pauses.saturating_add((self.pauses == 0 || self.failed_at <= began).into());
            (state.allowance, state.until) = (0, now + policy.pauses.after(self.pauses));
        }
        (self.failed_at, self.trial_due) = (now, state.until);

        let holds_up_others = state.cause == BreakerCause::NoRoom
            && matches!(setback.scope, ErrorScope::Provider | ErrorScope::Pool);
        let turn = if holds_up_others { TURN } else { Duration::ZERO };
        if self.turn_holder == TurnHolder::Next || self.turn != turn {
            (self.turn, state.turn_ends, self.turn_holder) = (turn, now + turn, TurnHolder::Waiting);
        }
    }

    /// Whether it is about a request of several nodes that has found no room.
    fn is_for_several(&self) -> bool {
        self.state.cause == BreakerCause::NoRoom && self.state.labels.len() > 1
    }

    /// Whether a job keeps finding no room.
    fn is_refused(&self, now: Time) -> bool {
        let BreakerState { cause, is_open, until, .. } = self.state;
        cause == BreakerCause::NoRoom
            && is_open
            && self.turn_holder != TurnHolder::Nobody
            && now < until + MAX_UNTESTED
    }

    /// Whether spare nodes give way to that job just now.
    fn is_evicting(&self, now: Time) -> bool {
        self.is_refused(now) && (now < self.state.turn_ends || self.evicts_since(now).is_some())
    }

    /// The start of the turn or of the later eviction round, if one is running.
    fn evicts_since(&self, now: Time) -> Option<Time> {
        let first = self.state.turn_ends.before(TURN);
        let rounds = now.since(first).as_secs() / EVICTION_INTERVAL.as_secs();
        let start = first + Duration::from_secs(rounds * EVICTION_INTERVAL.as_secs());
        (start..start + TURN).contains(&now).then_some(start)
    }

    fn has_recovered(&self) -> bool {
        self.state.allowance >= RECOVERED_ALLOWANCE
    }

    fn grant(&mut self, requests: u32) {
        self.state.allowance = self.state.allowance.saturating_add(requests);
    }
}
