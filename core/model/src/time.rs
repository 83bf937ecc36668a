//! Wall-clock time, as records hold it.

use std::ops::Add;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Microseconds since the Unix epoch. In JSON it is seconds with a fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

/// Where the time comes from. Tests hand in one that they can stop.
pub type Clock = Arc<dyn Fn() -> Time + Send + Sync>;

impl Time {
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
        serializer.serialize_f64(self.0 as f64 / 1e6)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        f64::deserialize(deserializer).map(Self::from_seconds)
    }
}
