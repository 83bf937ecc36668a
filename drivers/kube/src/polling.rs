//! The pauses between tries at a cluster.

use std::time::Duration;

use slipway_driver::{Backoff, Retries};

/// Most of what a cluster is not ready for is over in milliseconds, so the pauses start there and grow slowly.
pub const fn retries() -> Retries {
    Retries::new(Backoff::new(Duration::from_millis(5), Duration::from_secs(1)).growing_by(1.5))
}
