//! Tells a full cloud from a failed launch. OpenStack has no code for either, only words.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use slipway_driver::{Error, ErrorKind, Name, Order, lock};
use tokio::time::Instant;

use crate::session::is_quota;

/// Fewer may be bad luck with the scheduler, and are ordinary failed attempts.
const NO_HOST_IN_A_ROW: u32 = 3;
/// A flavor that fits on no host must not keep its requests waiting for ever.
const LONGEST_WAIT_FOR_A_HOST: Duration = Duration::from_secs(30 * 60);
/// Refusals that lie further apart than this are not one fault.
const LONGEST_GAP: Duration = Duration::from_secs(10 * 60);

fn is_no_host(message: &str) -> bool {
    let message = message.to_lowercase();
    message.contains("no valid host") || message.contains("not enough hosts")
}

#[derive(Default)]
pub struct Refusals {
    /// By pool: the launches that found no host since the last that did.
    no_host: Mutex<BTreeMap<Name, u32>>,
    /// By pool and label: the first and the last of its refusals in a row.
    faults: Mutex<BTreeMap<(Name, Name), (Instant, Instant)>>,
}

impl Refusals {
    pub fn launched(&self, order: &Order) {
        lock(&self.no_host).remove(&order.pool);
        lock(&self.faults).remove(&(order.pool.clone(), order.label.clone()));
    }

    /// Notes a refusal, and gives for how long the order's label has found no host.
    fn fault_age(&self, order: &Order, now: Instant) -> Duration {
        let mut faults = lock(&self.faults);
        let (first, last) = faults.entry((order.pool.clone(), order.label.clone())).or_insert((now, now));
        if now - std::mem::replace(last, now) > LONGEST_GAP {
            *first = now;
        }
        now - *first
    }

    /// Gives the error of a failed attempt the kind that its words call for.
    pub fn judge(&self, order: &Order, error: Error, now: Instant) -> Error {
        // A gateway's limit on calls can be worded as a quota too.
        if error.kind != ErrorKind::Unreachable && is_quota(&error.message) {
            return Error { kind: ErrorKind::NoRoom, ..error };
        }
        if !is_no_host(&error.message) {
            return error;
        }
        let age = self.fault_age(order, now);
        let mut counts = lock(&self.no_host);
        let count = counts.entry(order.pool.clone()).or_default();
        *count = count.saturating_add(1);
        if *count < NO_HOST_IN_A_ROW {
            Error { kind: ErrorKind::TryAgain, ..error }
        } else if age > LONGEST_WAIT_FOR_A_HOST {
            Error { kind: ErrorKind::Never, ..error }.during("the cloud has found no host for 30 minutes")
        } else {
            Error { kind: ErrorKind::NoRoom, ..error }.during("the cloud keeps finding no host")
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::config::tests::order;

    #[test]
    fn quota_errors_are_seen_through_their_disguises() {
        for (message, expected) in [
            ("Quota exceeded for cores: Requested 8, but already used 16 of 20 cores", true),
            ("Maximum number of ports exceeded", true),
            ("Quota exceeded for resources: ['floatingip'].", true),
            (
                "VolumeSizeExceedsAvailableQuota: Requested volume or snapshot exceeds allowed gigabytes quota",
                true,
            ),
            (
                "VolumeLimitExceeded: Maximum number of volumes allowed (1) exceeded for quota 'volumes'.",
                true,
            ),
            ("Exceeded maximum number of retries. Exhausted all hosts available for retrying build", false),
            ("Maximum number of metadata items exceeds 128", false),
        ] {
            let error =
                Refusals::default().judge(&order(), Error::new(ErrorKind::TryAgain, message), Instant::now());
            assert_eq!(error.kind == ErrorKind::NoRoom, expected, "{message}");
        }
        let throttled = Error::new(ErrorKind::Unreachable, "API quota exceeded");
        assert_eq!(Refusals::default().judge(&order(), throttled.clone(), Instant::now()), throttled);
    }

    #[test]
    fn no_host_backs_a_pool_off_from_the_third_in_a_row_and_for_half_an_hour() {
        use ErrorKind::{Never, NoRoom, TryAgain};
        let (refusals, mut order, start) = (Refusals::default(), order(), Instant::now());
        Arc::make_mut(&mut order.request).created_time = Some(0.0);
        let judge = |order: &Order, minute: u64| {
            let now = start + Duration::from_secs(60 * minute);
            refusals.judge(order, Error::new(TryAgain, "No valid host was found."), now).kind
        };
        assert_eq!(
            [0, 1, 10, 20, 30, 31].map(|minute| judge(&order, minute)),
            [TryAgain, TryAgain, NoRoom, NoRoom, NoRoom, Never]
        );
        assert_eq!(judge(&Order { label: "other".into(), ..order.clone() }, 31), NoRoom);
        assert_eq!(judge(&Order { pool: "other".into(), ..order.clone() }, 31), TryAgain);
        assert_eq!(judge(&order, 42), NoRoom, "after a gap it is another fault");
        refusals.launched(&order);
        assert_eq!(judge(&order, 43), TryAgain);
    }
}
