//! The circuit breakers of one pool.
//!
//! A run of failed launches opens one. It then lets one request try at a time, after a pause that grows, and each
//! launch that works lets more through. Otherwise the whole queue would be sent to fail, as fast as it can.

mod breaker;
mod turns;

use std::time::Duration;

use slipway_model::records::{BreakerCause, BreakerState};
use slipway_model::time::Time;
use slipway_types::{ErrorScope, LabelName, ZoneName};

use self::breaker::{Breaker, TURN, TurnHolder};
pub use self::breaker::{MAX_UNTESTED, Setback};
use super::work::LaunchedFor;

/// How long a breaker that no job needs is kept after its last pause.
const MEMORY: Duration = Duration::from_secs(5 * 60);

/// One pool's circuit breakers.
#[derive(Clone, Debug, Default)]
pub struct Breakers(Vec<Breaker>);

impl Breakers {
    /// Whether the pool is not known to have any trouble.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The breakers, open or not.
    pub fn iter(&self) -> impl Iterator<Item = &BreakerState> + Clone {
        self.0.iter().map(|it| &it.state)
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
