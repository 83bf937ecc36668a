//! One circuit breaker, and how it responds to each cause.

use std::time::Duration;

use slipway_model::records::{BreakerCause, BreakerState};
use slipway_model::time::Time;
use slipway_types::{Backoff, ErrorScope};

use crate::state::work::LaunchedFor;

/// How long a request that found no room holds up those with other labels, so that it gets the next room. It is no
/// longer, since the backend does not say whether the request will ever fit.
pub const TURN: Duration = Duration::from_secs(5 * 60);
/// Spare nodes give way to such a request again for one [`TURN`] in each interval this long. What its first turn lacked
/// may have been a job's room, which a spare node has since taken.
const EVICTION_INTERVAL: Duration = Duration::from_secs(30 * 60);
/// An allowance this large shows that the fault is over.
const RECOVERED_ALLOWANCE: u32 = 8;
/// If a trial was due for this long and none was made, the next failure may be another fault's.
pub const MAX_UNTESTED: Duration = Duration::from_secs(60);
/// After so many such doubts in a row it is one fault, or a label that is seldom tried would never be declined.
const MAX_DOUBTS: u32 = 3;

/// How a breaker responds to its cause.
pub struct Policy {
    /// The failures in a row that open it.
    opens_after: u32,
    pub pauses: Backoff,
    /// How long a trial holds up the next. `None` is as long as a pause.
    pub trial: Option<Duration>,
    /// What a launch that works adds to the allowance.
    pub reward: u32,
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

#[derive(Clone, Debug, Default)]
pub struct Breaker {
    pub state: BreakerState,
    /// The pauses so far. Launches that were under way together fail together, and cause one.
    pub pauses: u32,
    pub failed_at: Time,
    /// The end of the pause after the last failure.
    pub trial_due: Time,
    /// How often the fault was counted anew after [`MAX_UNTESTED`].
    pub doubts: u32,
    /// The last failure came after a resource was made.
    pub was_created: bool,
    /// A try has found room for some of the request's nodes, and those were deleted before they were ready.
    pub wastes_boots: bool,
    /// The deletions of abandoned launches that are under way. They grant no try, or a request that found room for some
    /// of its nodes would set off its own next one.
    pub abandoned: u32,
    /// The length of each turn. It is zero if the fault is no concern of other labels.
    pub turn: Duration,
    pub turn_holder: TurnHolder,
}

/// The request for which freed room is reserved. A request has one turn, or one that can never fit would get it again
/// and again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TurnHolder {
    /// A request that the breaker is about, and that still waits.
    Waiting,
    /// No job wants these labels.
    Nobody,
    /// The next request that finds no room, since the last one has fitted or gone.
    #[default]
    Next,
}

impl Breaker {
    pub fn policy(&self) -> &'static Policy {
        match self.state.cause {
            BreakerCause::NoRoom if self.was_created || self.wastes_boots => &NO_ROOM_AFTER_BOOT,
            BreakerCause::NoRoom => &NO_ROOM,
            BreakerCause::Outage => &OUTAGE,
            BreakerCause::Unschedulable => &UNSCHEDULABLE,
        }
    }

    pub fn count_failure(&mut self, setback: &Setback, timeout: Duration, now: Time) {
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

    pub fn has_recovered(&self) -> bool {
        self.state.allowance >= RECOVERED_ALLOWANCE
    }

    pub fn grant(&mut self, requests: u32) {
        self.state.allowance = self.state.allowance.saturating_add(requests);
    }

    /// Whether it is about a request of several nodes that has found no room.
    pub fn is_for_several(&self) -> bool {
        self.state.cause == BreakerCause::NoRoom && self.state.labels.len() > 1
    }

    /// Whether a job keeps finding no room.
    pub fn is_refused(&self, now: Time) -> bool {
        let BreakerState { cause, is_open, until, .. } = self.state;
        cause == BreakerCause::NoRoom
            && is_open
            && self.turn_holder != TurnHolder::Nobody
            && now < until + MAX_UNTESTED
    }

    /// Whether spare nodes give way to that job just now.
    pub fn is_evicting(&self, now: Time) -> bool {
        self.is_refused(now) && (now < self.state.turn_ends || self.evicts_since(now).is_some())
    }

    /// The start of the turn or of the later eviction round, if one is running.
    pub fn evicts_since(&self, now: Time) -> Option<Time> {
        let first = self.state.turn_ends.before(TURN);
        let rounds = now.since(first).as_secs() / EVICTION_INTERVAL.as_secs();
        let start = first + Duration::from_secs(rounds * EVICTION_INTERVAL.as_secs());
        (start..start + TURN).contains(&now).then_some(start)
    }
}
