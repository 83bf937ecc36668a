//! Tells a cloud without a free host from a failed launch. OpenStack has no code for that, only words.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use slipway_driver::{Error, ErrorKind, LabelName, LaunchSpec, PoolName, lock};
use tokio::time::Instant;

/// Fewer may be bad luck with the scheduler, and are ordinary failed attempts.
const NO_HOST_IN_A_ROW: u32 = 3;
/// A flavor that fits on no host must not keep its requests waiting for ever.
const MAX_WAIT_FOR_A_HOST: Duration = Duration::from_secs(30 * 60);
/// Refusals that lie further apart than this are not one fault.
const MAX_GAP: Duration = Duration::from_secs(10 * 60);

fn is_no_host(message: &str) -> bool {
    let message = message.to_lowercase();
    message.contains("no valid host") || message.contains("not enough hosts")
}

#[derive(Default)]
pub struct NoHost {
    /// How many launches of each pool have found no host since the last that did.
    no_host: Mutex<BTreeMap<PoolName, u32>>,
    /// The first and the last of each label's refusals in a row.
    faults: Mutex<BTreeMap<(PoolName, LabelName), (Instant, Instant)>>,
}

impl NoHost {
    pub fn on_launched(&self, launch: &LaunchSpec) {
        lock(&self.no_host).remove(&launch.pool);
        lock(&self.faults).remove(&(launch.pool.clone(), launch.label.clone()));
    }

    /// Notes a refusal, and gives for how long the launch's label has found no host.
    fn fault_age(&self, launch: &LaunchSpec, now: Instant) -> Duration {
        let mut faults = lock(&self.faults);
        let (first, last) = faults.entry((launch.pool.clone(), launch.label.clone())).or_insert((now, now));
        if now - std::mem::replace(last, now) > MAX_GAP {
            *first = now;
        }
        now - *first
    }

    /// Gives the error of a failed attempt the kind that its words call for.
    pub fn on_error(&self, launch: &LaunchSpec, error: Error, now: Instant) -> Error {
        if error.kind == ErrorKind::NoRoom || !is_no_host(&error.message) {
            return error;
        }
        let age = self.fault_age(launch, now);
        let mut counts = lock(&self.no_host);
        let count = counts.entry(launch.pool.clone()).or_default();
        *count = count.saturating_add(1);
        if *count < NO_HOST_IN_A_ROW {
            error.with_kind(ErrorKind::TryAgain)
        } else if age > MAX_WAIT_FOR_A_HOST {
            error.with_kind(ErrorKind::Never).during("the cloud has found no host for 30 minutes")
        } else {
            error.with_kind(ErrorKind::NoRoom).during("the cloud keeps finding no host")
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::config::tests::launch;

    #[test]
    fn no_host_backs_a_pool_off_from_the_third_in_a_row_and_for_half_an_hour() {
        use ErrorKind::{Never, NoRoom, TryAgain};
        let (no_host, mut launch, start) = (NoHost::default(), launch(), Instant::now());
        Arc::make_mut(&mut launch.request).created_time = Some(0.0);
        let judge = |launch: &LaunchSpec, minute: u64| {
            let now = start + Duration::from_secs(60 * minute);
            no_host.on_error(launch, Error::new(TryAgain, "No valid host was found."), now).kind
        };
        assert_eq!(
            [0, 1, 10, 20, 30, 31].map(|minute| judge(&launch, minute)),
            [TryAgain, TryAgain, NoRoom, NoRoom, NoRoom, Never]
        );
        assert_eq!(judge(&LaunchSpec { label: "other".into(), ..launch.clone() }, 31), NoRoom);
        assert_eq!(judge(&LaunchSpec { pool: "other".into(), ..launch.clone() }, 31), TryAgain);
        assert_eq!(judge(&launch, 42), NoRoom, "after a gap it is another fault");
        no_host.on_launched(&launch);
        assert_eq!(judge(&launch, 43), TryAgain);
    }
}
