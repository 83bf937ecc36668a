//! A backend that has said "no room". Requests are then let through a few at a time, or each free slot would send the
//! whole queue to be turned away again.

use std::collections::BTreeMap;
use std::time::Duration;

use slipway_model::records::PublishedBackoff;
use slipway_model::time::Time;
use slipway_types::{Backoff, Error, ErrorScope, LabelName};

use super::work::RetryState;

const WHILE_FULL: Backoff = Backoff::seconds(1, 30);
/// An allowance this large shows that the backend is no longer full.
const RECOVERED_ALLOWANCE: u32 = 8;
/// The length of a turn, in which a request that found no room holds up those with other labels, so that it gets the
/// next room. It is no longer, since the backend does not say whether the request will ever fit.
const TURN: Duration = Duration::from_secs(5 * 60);

/// One pool's back-offs, by the labels of the request that found no room.
#[derive(Clone, Debug, Default)]
pub struct CapacityBackoffs(BTreeMap<Vec<LabelName>, CapacityBackoff>);

#[derive(Clone, Debug)]
pub struct CapacityBackoff {
    pub message: String,
    /// How many requests may launch before `retry.retry_at`.
    allowance: u32,
    pub retry: RetryState,
    /// The length of each turn. It is zero if the shortage is no concern of other labels.
    turn: Duration,
    turn_ends: Time,
    turn_holder: TurnHolder,
}

/// The request for which freed capacity is reserved. A request has one turn, or one that can never fit would get it
/// again and again.
#[derive(Clone, Copy, Debug, PartialEq)]
enum TurnHolder {
    /// A request that found no room, and still waits.
    Waiting,
    /// No job wants these labels.
    Nobody,
    /// The next request that finds no room, since the last one has fitted or gone.
    Next,
}

impl CapacityBackoffs {
    /// Whether the backend is not known to be short of room for anything.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The back-offs that hold up a request for `labels`.
    pub fn affecting<'a>(
        &'a self,
        labels: &'a [LabelName],
        now: Time,
    ) -> impl Iterator<Item = &'a CapacityBackoff> {
        self.0.iter().filter(move |(own, it)| it.affects(own, labels, now)).map(|(_, it)| it)
    }

    /// The times at which a back-off or a turn ends.
    pub fn deadlines(&self) -> impl Iterator<Item = Time> {
        self.0.values().flat_map(|it| [it.retry.retry_at, it.turn_ends])
    }

    /// Whether such a request has had its turn in vain, so that there is no sign that evictions would help it.
    pub fn has_had_its_turn(&self, labels: &[LabelName], now: Time) -> bool {
        self.0.get(labels).is_some_and(|it| it.turn_ends <= now)
    }

    /// Whether such a request has had its turn in vain, and is not to be tried again yet.
    pub fn is_hopeless_for_now(&self, labels: &[LabelName], now: Time) -> bool {
        self.0.get(labels).is_some_and(|it| (it.turn_ends..it.retry.retry_at).contains(&now))
    }

    /// The form in which a launcher's status has them.
    pub fn published(&self) -> Vec<PublishedBackoff> {
        let publish = |(labels, it): (&Vec<LabelName>, &CapacityBackoff)| PublishedBackoff {
            labels: labels.clone(),
            reason: it.message.clone(),
            allowance: it.allowance,
            until: it.retry.retry_at,
            failures: it.retry.count,
            turn_ends: it.turn_ends,
        };
        self.0.iter().map(publish).collect()
    }

    /// The reverse of [`Self::published`].
    pub fn from_published(backoffs: Vec<PublishedBackoff>) -> Self {
        let read = |PublishedBackoff { labels, reason, allowance, until, failures, turn_ends }| {
            let retry = RetryState { count: failures, retry_at: until };
            (
                labels,
                CapacityBackoff {
                    message: reason,
                    allowance,
                    retry,
                    turn: TURN,
                    turn_ends,
                    turn_holder: TurnHolder::Waiting,
                },
            )
        };
        Self(backoffs.into_iter().map(read).collect())
    }

    /// Follows which labels jobs want, drops the expired back-offs of the others, and returns their number.
    pub fn expire(&mut self, is_wanted: impl Fn(&[LabelName]) -> bool, now: Time) -> usize {
        for (labels, backoff) in &mut self.0 {
            backoff.turn_holder = match backoff.turn_holder {
                _ if !is_wanted(labels) => TurnHolder::Nobody,
                TurnHolder::Nobody => TurnHolder::Next,
                same => same,
            };
        }
        self.0
            .extract_if(.., |_, it| it.turn_holder == TurnHolder::Nobody && it.retry.retry_at + TURN <= now)
            .count()
    }

    /// The backend has had no room for a request with these labels.
    pub fn on_no_room(&mut self, labels: &[LabelName], error: &Error, now: Time) {
        let turn =
            if matches!(error.scope, ErrorScope::Label | ErrorScope::Zone) { Duration::ZERO } else { TURN };
        let before = self.0.remove(labels);
        let retry = before.as_ref().map(|it| it.retry).unwrap_or_default().after_failure(WHILE_FULL, now);
        let (turn_ends, turn_holder) = before
            .filter(|it| it.turn_holder != TurnHolder::Next && it.turn == turn)
            .map_or((now + turn, TurnHolder::Waiting), |it| (it.turn_ends, it.turn_holder));
        self.0.insert(
            labels.to_vec(),
            CapacityBackoff { message: error.to_string(), allowance: 0, retry, turn, turn_ends, turn_holder },
        );
    }

    /// A request has been let through.
    pub fn on_admitted(&mut self, labels: &[LabelName], now: Time) {
        for (_, backoff) in self.0.iter_mut().filter(|(own, it)| it.affects(own, labels, now)) {
            backoff.allowance = backoff.allowance.saturating_sub(1);
            backoff.retry.retry_at = now + WHILE_FULL.after(backoff.retry.count);
        }
    }

    /// A launch has worked. That grants more than the one that was spent, so the rate doubles while launches work.
    pub fn on_launched(&mut self, labels: &[LabelName], now: Time) {
        for (_, backoff) in self.0.iter_mut().filter(|(own, it)| it.affects(own, labels, now)) {
            backoff.grant(2);
            if backoff.has_recovered() && backoff.turn_holder != TurnHolder::Waiting {
                backoff.turn_ends = backoff.turn_ends.min(now);
            }
        }
    }

    /// A request has been fulfilled. Nothing else shows that such requests do fit, so nothing else ends their back-off
    /// while they wait.
    pub fn on_fulfilled(&mut self, labels: &[LabelName], now: Time) {
        let Some(backoff) = self.0.get_mut(labels) else { return };
        (backoff.turn_holder, backoff.turn_ends) = (TurnHolder::Next, now + backoff.turn);
        if backoff.has_recovered() {
            self.0.remove(labels);
        }
    }

    /// A node has given its room back.
    pub fn on_node_deleted(&mut self) {
        self.0.values_mut().for_each(|backoff| backoff.grant(1));
    }
}

impl CapacityBackoff {
    pub fn has_recovered(&self) -> bool {
        self.allowance >= RECOVERED_ALLOWANCE
    }

    /// How many requests may launch. Once the pause is over, one may try.
    pub fn allowance_at(&self, now: Time) -> u32 {
        self.allowance.max((self.retry.retry_at <= now).into())
    }

    fn affects(&self, own: &[LabelName], wanted: &[LabelName], now: Time) -> bool {
        own == wanted || now < self.turn_ends
    }

    fn grant(&mut self, requests: u32) {
        self.allowance = self.allowance.saturating_add(requests);
    }
}
