//! When a port is probed.

use std::time::Duration;

use slipway_driver::Backoff;
use tokio::time::Instant;

const WHILE_WELL: Duration = Duration::from_secs(30 * 60);
const WHILE_BAD: Backoff = Backoff::seconds(1, 30);
/// Since OpenSSH 9.8, each connection that does not log in earns its source this penalty, which runs down in
/// real time. Above 15 s, sshd refuses the source, and with it any executor at the same address.
const PENALTY: Duration = Duration::from_secs(1);
/// Leaves room for one more scan of five keys.
const TOLERATED: Duration = Duration::from_secs(9);

pub(crate) struct Pace {
    /// When the port is probed if nobody asks sooner.
    pub due: Instant,
    /// The probes in a row that have found a fault.
    failures: u32,
    penalty_ends: Instant,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { due: now, failures: 0, penalty_ends: now }
    }

    pub fn is_retrying(&self) -> bool {
        self.failures > 0
    }

    pub fn may_probe(&self, now: Instant) -> bool {
        self.penalty_ends <= now + TOLERATED
    }

    pub fn record(&mut self, handshakes: u32, all_well: bool, now: Instant) {
        self.penalty_ends = self.penalty_ends.max(now) + PENALTY * handshakes;
        self.failures = if all_well { 0 } else { self.failures.saturating_add(1) };
        // Hosts that were first probed together drift apart.
        let pause =
            if all_well { WHILE_WELL.mul_f64(0.5 + fastrand::f64()) } else { WHILE_BAD.after(self.failures) };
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
            (pace.due - now).as_secs_f64()
        };
        for full in [1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0] {
            assert!((0.8 * full..=full).contains(&pause_after(false)), "{full}");
        }
        assert!((15.0 * 60.0..=45.0 * 60.0).contains(&pause_after(true)));
        assert!((0.8..=1.0).contains(&pause_after(false)));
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
