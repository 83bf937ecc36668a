//! Pauses between tries.

use std::time::Duration;

/// The share of a pause that jitter may take off, so that launchers which failed together do not retry together.
const JITTER: f64 = 0.2;

/// A pause that grows with each failure in a row.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    growth: f64,
}

impl Backoff {
    /// A pause that doubles from `first` up to `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, growth: 2.0 }
    }

    /// As [`Self::new`], in whole seconds.
    pub const fn seconds(first: u64, longest: u64) -> Self {
        Self::new(Duration::from_secs(first), Duration::from_secs(longest))
    }

    /// Multiplies each pause by `growth` instead of doubling it.
    #[must_use]
    pub const fn growing_by(self, growth: f64) -> Self {
        Self { growth, ..self }
    }

    /// The pause after so many failures in a row, with jitter.
    pub fn after(self, failures: u32) -> Duration {
        let seconds = self.first.as_secs_f64() * self.growth.powf(failures.saturating_sub(1).into());
        Duration::from_secs_f64(seconds.min(self.longest.as_secs_f64()) * (1.0 - JITTER * fastrand::f64()))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_and_differ_by_at_most_a_fifth() {
        for (failures, seconds) in [(1, 1), (2, 2), (5, 16), (6, 30), (u32::MAX, 30)] {
            let pauses = BTreeSet::from_iter((0..20).map(|_| Backoff::seconds(1, 30).after(failures)));
            let full = Duration::from_secs(seconds);
            assert!(
                pauses.len() > 1 && pauses.iter().all(|it| (full * 4 / 5..=full).contains(it)),
                "{pauses:?}"
            );
        }
    }
}
