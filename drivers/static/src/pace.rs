//! When a port is probed.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use tokio::time::Instant;

const WHILE_WELL: Duration = Duration::from_secs(30 * 60);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Since OpenSSH 9.8, each connection that does not log in earns its source this penalty, which runs down in
/// real time. Above 15 s, sshd refuses the source, and with it any executor at the same address.
const PENALTY: Duration = Duration::from_secs(1);
/// Leaves room for one more scan of five keys.
const TOLERATED: Duration = Duration::from_secs(9);

pub(crate) struct Pace {
    /// When the port is probed if nobody asks sooner.
    pub due: Instant,
    /// The pause after the last probe, if that one found a fault.
    retry: Option<Duration>,
    penalty_ends: Instant,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { due: now, retry: None, penalty_ends: now }
    }

    pub fn is_retrying(&self) -> bool {
        self.retry.is_some()
    }

    pub fn may_probe(&self, now: Instant) -> bool {
        self.penalty_ends <= now + TOLERATED
    }

    pub fn record(&mut self, handshakes: u32, all_well: bool, now: Instant) {
        self.penalty_ends = self.penalty_ends.max(now) + PENALTY * handshakes;
        let longer = self.retry.map_or(FIRST_RETRY, |last| (last * 2).min(LONGEST_RETRY));
        self.retry = (!all_well).then_some(longer);
        // Hosts that were first probed together drift apart.
        let chance = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
        let pause = self.retry.unwrap_or(WHILE_WELL.mul_f64(0.5 + chance));
        self.due = now + pause.max((self.penalty_ends - now).saturating_sub(TOLERATED));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_host_is_retried_ever_later_and_a_good_one_seldom() {
        let mut pace = Pace::new(Instant::now());
        let mut pause_after = |all_well| {
            let now = pace.due;
            pace.record(1, all_well, now);
            (pace.due - now).as_secs()
        };
        assert_eq!([false; 7].map(&mut pause_after), [1, 2, 4, 8, 16, 30, 30]);
        assert!((15 * 60..=45 * 60).contains(&pause_after(true)));
        assert_eq!(pause_after(false), 1);
    }

    #[test]
    fn no_stream_of_checks_makes_sshd_refuse_us() {
        let start = Instant::now();
        let (mut pace, mut handshakes) = (Pace::new(start), 0);
        for tenths in 0..600 {
            let now = start + Duration::from_millis(100) * tenths;
            if pace.may_probe(now) || pace.due <= now {
                pace.record(5, false, now);
                handshakes += 5;
            }
            assert!(handshakes < 15 + tenths / 10, "{handshakes} after {tenths} tenths of a second");
        }
        assert!(handshakes >= 60);
    }
}
