//! Wall-clock time, as records hold it.

use std::ops::Add;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Microseconds since the Unix epoch. In JSON it is seconds with a fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

/// Where the time comes from. Tests hand in one that they can stop.
pub type Clock = Arc<dyn Fn() -> Time + Send + Sync>;

/// How far the steady clock may be ahead of the system's. Other hosts' times, such as a hold's, would seem that much older.
const MAX_LEAD: Duration = Duration::from_secs(30);

/// The system's time, except that it goes back only by more than [`MAX_LEAD`]. Going back freezes every back-off, so
/// the launcher then starts afresh.
pub fn steady_clock() -> Clock {
    let last = Mutex::new((Instant::now(), Time::now()));
    Arc::new(move || {
        let (mut last, instant) = (last.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        *last = (instant, last.1.followed_by(instant - last.0, Time::now()));
        last.1
    })
}

impl Time {
    /// The steady clock's next reading. While the `system`'s is behind, it runs a tenth slow to let that catch up.
    fn followed_by(self, elapsed: Duration, system: Self) -> Self {
        let slowed = self + elapsed.mul_f64(0.9);
        if system + MAX_LEAD < slowed { system } else { system.max(slowed) }
    }

    /// The start of 1970.
    pub const EPOCH: Self = Self(0);

    /// The system's time.
    pub fn now() -> Self {
        Self::EPOCH + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    /// The time so many seconds after the epoch.
    pub fn from_seconds(seconds: f64) -> Self {
        Self((seconds * 1e6).round() as i64)
    }

    /// The microseconds since the epoch.
    pub fn micros(self) -> i64 {
        self.0
    }

    /// The seconds since the epoch.
    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// The moment that is `span` earlier.
    pub fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_micros().try_into().unwrap_or(i64::MAX)))
    }

    /// The date and the time of day, for a moment that may be far.
    pub fn with_date(self) -> String {
        jiff::Timestamp::from_microsecond(self.0)
            .unwrap_or(jiff::Timestamp::MAX)
            .strftime("%F %T UTC")
            .to_string()
    }

    /// The time since `earlier`, or zero if that is in fact later, as when another host's clock is ahead.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_micros().try_into().unwrap_or(i64::MAX)))
    }
}

/// The time of day, for a moment that is near.
impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        jiff::Timestamp::from_microsecond(self.0).unwrap_or_default().strftime("%T UTC").fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.seconds())
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        f64::deserialize(deserializer).map(Self::from_seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_is_set_back_a_little_keeps_running_until_the_system_has_caught_up() {
        let (mut steady, mut system) = (Time::from_seconds(1000.0), Time::from_seconds(980.0));
        let readings = [10, 90, 200].map(Duration::from_secs).map(|elapsed| {
            system = system + elapsed;
            steady = steady.followed_by(elapsed, system);
            steady
        });
        assert_eq!(readings, [1009.0, 1090.0, 1280.0].map(Time::from_seconds));
        assert_eq!(steady.followed_by(Duration::ZERO, Time::from_seconds(5.0)), Time::from_seconds(5.0));
    }
}
