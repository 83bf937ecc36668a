//! Tells a full cloud from a failed launch. OpenStack has no code for either, only words.

use std::collections::BTreeMap;
use std::sync::Mutex;

use slipway_driver::{Error, ErrorKind, Name, Order, lock};

use crate::session::is_quota;

/// Fewer may be bad luck with the scheduler, and are ordinary failed attempts.
const NO_HOST_IN_A_ROW: u32 = 3;
/// Seconds. A flavor that fits on no host must not keep its request waiting for ever.
const LONGEST_WAIT_FOR_A_HOST: f64 = 30.0 * 60.0;

fn is_no_host(message: &str) -> bool {
    let message = message.to_lowercase();
    message.contains("no valid host") || message.contains("not enough hosts")
}

#[derive(Default)]
pub struct Refusals {
    /// By pool: the launches that found no host since the last that did.
    no_host: Mutex<BTreeMap<Name, u32>>,
}

impl Refusals {
    pub fn launched(&self, pool: &str) {
        lock(&self.no_host).remove(pool);
    }

    /// Gives the error of a failed attempt the kind that its words call for. `now` is in Unix seconds.
    pub fn judge(&self, order: &Order, error: Error, now: f64) -> Error {
        // A gateway's limit on calls can be worded as a quota too.
        if error.kind != ErrorKind::Unreachable && is_quota(&error.message) {
            return Error { kind: ErrorKind::NoRoom, ..error };
        }
        if !is_no_host(&error.message) {
            return error;
        }
        let mut counts = lock(&self.no_host);
        let count = counts.entry(order.pool.clone()).or_default();
        *count = count.saturating_add(1);
        if *count < NO_HOST_IN_A_ROW {
            Error { kind: ErrorKind::TryAgain, ..error }
        } else if order.request.created_time.is_some_and(|created| now - created > LONGEST_WAIT_FOR_A_HOST) {
            Error { kind: ErrorKind::Never, ..error }
                .during("no host, and the request is over 30 minutes old")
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
            let error = Refusals::default().judge(&order(), Error::new(ErrorKind::TryAgain, message), 0.0);
            assert_eq!(error.kind == ErrorKind::NoRoom, expected, "{message}");
        }
        let throttled = Error::new(ErrorKind::Unreachable, "API quota exceeded");
        assert_eq!(Refusals::default().judge(&order(), throttled.clone(), 0.0), throttled);
    }

    #[test]
    fn no_host_backs_a_pool_off_from_the_third_in_a_row() {
        use ErrorKind::{Never, NoRoom, TryAgain};
        let (refusals, mut order) = (Refusals::default(), order());
        Arc::make_mut(&mut order.request).created_time = Some(100.0);
        let judge = |order: &Order, now| {
            refusals.judge(order, Error::new(TryAgain, "No valid host was found."), now).kind
        };
        assert_eq!(
            [100.0, 5000.0, 100.0, 1900.0, 1901.0].map(|now| judge(&order, now)),
            [TryAgain, TryAgain, NoRoom, NoRoom, Never]
        );
        assert_eq!(judge(&Order { pool: "other".into(), ..order.clone() }, 100.0), TryAgain);
        refusals.launched("p");
        assert_eq!(judge(&order, 100.0), TryAgain);
    }
}
