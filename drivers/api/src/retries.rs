//! Pausing between the tries of one loop.

use std::time::Duration;

use slipway_types::Backoff;

/// The pauses of one loop that tries until something works.
#[derive(Debug)]
pub struct Retries {
    backoff: Backoff,
    count: u32,
    paused: Duration,
}

impl Retries {
    /// A loop that has not paused yet.
    pub const fn new(backoff: Backoff) -> Self {
        Self { backoff, count: 0, paused: Duration::ZERO }
    }

    /// Sleeps for the next pause.
    pub async fn pause(&mut self) {
        self.count = self.count.saturating_add(1);
        let pause = self.backoff.after(self.count);
        tokio::time::sleep(pause).await;
        self.paused += pause;
    }

    /// The sum of the pauses so far. It leaves out the tries themselves, which a rate limit can stretch.
    pub fn paused(&self) -> Duration {
        self.paused
    }
}
