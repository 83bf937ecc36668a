//! A pass looks at all work under way, and each piece of it causes passes. So in a burst their cost would grow
//! with the square of its size, unless events are left to gather.

use std::time::Duration;

use tokio::time::Instant;

/// The least work under way that earns a rest. With less work under way, waiting would gather nothing.
const BUSY: usize = 16;
/// Under lasting load, the launcher rests this many times as long as it plans.
const REST: u32 = 15;
const MAX_REST: Duration = Duration::from_millis(25);
/// Rests that may be skipped, so that a lone request is not slowed however much else is under way.
const CREDIT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Pace {
    rested_at: Option<Instant>,
}

impl Pace {
    /// How long to rest after a pass, with so much work under way.
    pub fn rest(&mut self, began: Instant, ended: Instant, work: usize) -> Duration {
        let due = ((ended - began) * REST).min(MAX_REST);
        let rested_at = self.rested_at.map_or(ended, |it| it.clamp(ended, ended + CREDIT)) + due;
        self.rested_at = Some(rested_at);
        match work {
            // The session's pings share our thread, and must get it between long passes.
            _ if ended - began > MAX_REST => MAX_REST,
            ..BUSY => Duration::ZERO,
            _ => rested_at.saturating_duration_since(ended + CREDIT),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lasting_and_plentiful_work_earns_a_rest() {
        let (mut pace, mut now) = (Pace::default(), Instant::now());
        let mut pass_after = |pause, work| {
            let began = now + Duration::from_millis(pause);
            let ended = began + Duration::from_millis(1);
            let rest = pace.rest(began, ended, work);
            now = ended + rest;
            rest.as_millis()
        };
        let rests = [0; 30].map(|pause| pass_after(pause, 300));
        assert_eq!((rests[15], rests[29]), (0, 14));
        assert_eq!(pass_after(0, 1), 0);
        assert_eq!(pass_after(100, 300), 0);
    }

    #[test]
    fn a_long_pass_always_earns_a_rest() {
        let began = Instant::now();
        assert_eq!(Pace::default().rest(began, began + Duration::from_millis(200), 0), MAX_REST);
    }
}
