//! Which request gets the room after a backend has answered "no room", and whose spare nodes give way to it.

use std::time::Duration;

use slipway_model::records::{BreakerCause, BreakerState};
use slipway_model::time::Time;
use slipway_types::LabelName;

use super::Breakers;
use super::breaker::TurnHolder;

/// A launch that is abandoned this soon after a refusal is taken to be the refused request's.
const ABANDONED_WITHIN: Duration = Duration::from_secs(10);

impl Breakers {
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

    /// When a turn could begin. A larger request's nodes are spare between its tries, so its turn comes first.
    pub(super) fn start_of_turn(&self, breaker: &BreakerState, now: Time) -> Time {
        let waiting = self.0.iter().filter(|it| it.is_for_several() && it.turn_holder == TurnHolder::Waiting);
        let larger = waiting.filter(|it| it.state.labels.len() > breaker.labels.len());
        larger.map(|it| it.state.turn_ends).fold(now, Time::max)
    }

    /// A launch is being stopped, as its request went back to the queue or away.
    pub fn on_abandoned(&mut self, label: &LabelName, now: Time) {
        for breaker in self.0.iter_mut().filter(|it| it.is_for_several()) {
            breaker.abandoned += 1;
            breaker.wastes_boots |=
                breaker.state.labels.contains(label) && now < breaker.failed_at + ABANDONED_WITHIN;
        }
    }
}
