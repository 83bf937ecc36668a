//! A backend that has said "no room". Requests are then let through a few at a time, or each free slot would
//! send the whole queue to be refused again.

use std::collections::BTreeMap;
use std::time::Duration;

use slipway_driver::Name;

use super::Failures;
use crate::store::records;
use crate::time::{Backoff, Time};

const WHILE_FULL: Backoff = Backoff::seconds(1, 30);
/// An allowance of this shows that the backend is no longer full.
const ROOMY: u32 = 8;
/// For this long, a refused request holds up those with other labels, so that it gets the next room. No longer,
/// since the backend does not say whether it will ever fit.
const RIGHT_OF_WAY: Duration = Duration::from_secs(5 * 60);

/// One pool's refusals, by the labels of the request that was refused.
#[derive(Clone, Debug, Default)]
pub struct Crowded(BTreeMap<Vec<Name>, Full>);

#[derive(Clone, Debug)]
pub struct Full {
    pub message: String,
    /// How many requests may launch before `failures.retry_at`.
    pub allowance: u32,
    pub failures: Failures,
    pub right_of_way_until: Time,
    claimant: Claimant,
}

/// Whose the right of way is. It is given once, or a request that can never fit would get it again and again.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Claimant {
    /// A request that was refused, and still waits.
    Refused,
    /// No job wants these labels.
    Nobody,
    /// The next request that is refused, since the last one has fitted or gone.
    Next,
}

impl Crowded {
    /// The refusals that hold up a request for `labels`.
    pub fn in_the_way<'a>(&'a self, labels: &'a [Name], now: Time) -> impl Iterator<Item = &'a Full> {
        let applies = move |(refused, full): &(&Vec<Name>, &Full)| full.applies(refused, labels, now);
        self.0.iter().filter(applies).map(|(_, full)| full)
    }

    pub fn backoffs(&self) -> Vec<records::Backoff> {
        let backoff = |(labels, full): (&Vec<Name>, &Full)| records::Backoff {
            labels: labels.clone(),
            reason: full.message.clone(),
            allowance: full.allowance,
            until: full.failures.retry_at,
            refusals: full.failures.count,
            right_of_way_until: full.right_of_way_until,
        };
        self.0.iter().map(backoff).collect()
    }

    pub fn from_backoffs(backoffs: Vec<records::Backoff>) -> Self {
        let full = |records::Backoff { labels, reason, allowance, until, refusals, right_of_way_until }| {
            let failures = Failures { count: refusals, retry_at: until };
            (
                labels,
                Full {
                    message: reason,
                    allowance,
                    failures,
                    right_of_way_until,
                    claimant: Claimant::Refused,
                },
            )
        };
        Self(backoffs.into_iter().map(full).collect())
    }

    /// If so, there is no sign that making room would help such a request.
    pub fn has_had_right_of_way(&self, labels: &[Name], now: Time) -> bool {
        self.0.get(labels).is_some_and(|full| full.right_of_way_until <= now)
    }

    /// Whether such a request has had its right of way in vain, and is not to be tried again yet.
    pub fn keeps_refusing(&self, labels: &[Name], now: Time) -> bool {
        self.0
            .get(labels)
            .is_some_and(|full| (full.right_of_way_until..full.failures.retry_at).contains(&now))
    }

    /// Follows which labels jobs want, and forgets old refusals of the others. Returns how many have gone.
    pub fn review(&mut self, is_wanted: impl Fn(&[Name]) -> bool, now: Time) -> usize {
        for (labels, full) in &mut self.0 {
            full.claimant = match full.claimant {
                _ if !is_wanted(labels) => Claimant::Nobody,
                Claimant::Nobody => Claimant::Next,
                same => same,
            };
        }
        let is_old = |full: &Full| now.since(full.failures.retry_at) >= RIGHT_OF_WAY;
        self.0.extract_if(.., |_, full| full.claimant == Claimant::Nobody && is_old(full)).count()
    }

    pub fn refused(&mut self, labels: &[Name], message: String, now: Time) {
        let before = self.0.remove(labels);
        let failures = before.as_ref().map(|it| it.failures).unwrap_or_default().and_another(WHILE_FULL, now);
        let (right_of_way_until, claimant) = before
            .filter(|it| it.claimant != Claimant::Next)
            .map_or((now + RIGHT_OF_WAY, Claimant::Refused), |it| (it.right_of_way_until, it.claimant));
        let full = Full { message, allowance: 0, failures, right_of_way_until, claimant };
        self.0.insert(labels.to_vec(), full);
    }

    pub fn admitted(&mut self, labels: &[Name], now: Time) {
        for (_, full) in self.0.iter_mut().filter(|(refused, full)| full.applies(refused, labels, now)) {
            full.allowance = full.allowance.saturating_sub(1);
            full.failures.retry_at = now + WHILE_FULL.after(full.failures.count);
        }
    }

    /// Grants more than the one that was spent, so that the rate doubles while launches work.
    pub fn launched(&mut self, labels: &[Name], now: Time) {
        for (_, full) in self.0.iter_mut().filter(|(refused, full)| full.applies(refused, labels, now)) {
            full.grant(2);
            if full.is_roomy() && full.claimant != Claimant::Refused {
                full.right_of_way_until = full.right_of_way_until.min(now);
            }
        }
    }

    /// Nothing else shows that such requests do fit, so nothing else ends a refusal while they wait.
    pub fn fulfilled(&mut self, labels: &[Name], now: Time) {
        let Some(full) = self.0.get_mut(labels) else { return };
        (full.claimant, full.right_of_way_until) = (Claimant::Next, now + RIGHT_OF_WAY);
        if full.is_roomy() {
            self.0.remove(labels);
        }
    }

    pub fn node_deleted(&mut self) {
        self.0.values_mut().for_each(|full| full.grant(1));
    }
}

impl Full {
    pub fn is_roomy(&self) -> bool {
        self.allowance >= ROOMY
    }

    fn applies(&self, refused: &[Name], wanted: &[Name], now: Time) -> bool {
        refused == wanted || now < self.right_of_way_until
    }

    fn grant(&mut self, requests: u32) {
        self.allowance = self.allowance.saturating_add(requests);
    }
}
