//! Pauses between tries.

use std::time::Duration;

use tokio::time::sleep;

/// Most of what a cluster is not ready for is over in milliseconds, so the pauses start there.
const FIRST: Duration = Duration::from_millis(5);
const LONGEST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Backoff {
    paused: Duration,
}

impl Backoff {
    /// Pauses for half as long as all earlier pauses together.
    pub async fn pause(&mut self) {
        let pause = (self.paused / 2).clamp(FIRST, LONGEST);
        sleep(pause).await;
        self.paused += pause;
    }

    /// Leaves out the time of the tries themselves, which a rate limit can stretch.
    pub fn paused(&self) -> Duration {
        self.paused
    }
}
