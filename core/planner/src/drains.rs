//! Which drains concern a pool or a host, and when their records go.

use std::time::Duration;

use slipway_model::records::{Drain, PoolKey};
use slipway_types::{Hosts, LabelName};

use crate::decision::Decision;
use crate::input::PlanningInput;
use crate::step::Step;

/// How long after a drain its target's faults still fail no request. They have long outlasted `outage-timeout` if the
/// backend was switched off, and its return takes a probe or a trial to notice.
const RESUME_GRACE: Duration = Duration::from_secs(10 * 60);

impl<'a> PlanningInput<'a> {
    /// The pool's drain or its provider's, active or within [`RESUME_GRACE`].
    pub(crate) fn pool_drain(&self, pool: &PoolKey) -> Option<&'a Drain> {
        self.latest_drain(|drain| drain.target.has_pool(pool))
    }

    /// As [`Self::pool_drain`], for a fixed host.
    pub(crate) fn host_drain(&self, name: &str) -> Option<&'a Drain> {
        self.latest_drain(|drain| drain.target.is_host(name))
    }

    /// As [`Self::pool_drain`], for any of the hosts that offer one of the labels.
    pub(crate) fn drain_among(&self, hosts: &Hosts, labels: &[LabelName]) -> Option<&'a Drain> {
        self.latest_drain(|drain| {
            labels.iter().flat_map(|label| hosts.offering(label)).any(|host| drain.target.is_host(&host.name))
        })
    }

    /// The drain, unless it has ended.
    pub(crate) fn if_active(&self, drain: Option<&'a Drain>) -> Option<&'a Drain> {
        drain.filter(|drain| drain.is_active(self.now))
    }

    fn latest_drain(&self, wanted: impl Fn(&Drain) -> bool) -> Option<&'a Drain> {
        let is_recent =
            |drain: &Drain| drain.until.is_none_or(|until| !self.has_passed(until + RESUME_GRACE));
        let drains = self.mirror.drains().filter(|drain| is_recent(drain) && wanted(drain));
        drains.max_by_key(|drain| (drain.until.is_none(), drain.until))
    }
}

/// Plans again when a drain ends, and removes its record after the grace.
pub fn expire(input: PlanningInput) -> Decision {
    let expiry = |drain: &Drain| {
        let removal = Decision::from(Step::Erase(drain.target.key()));
        drain
            .until
            .map(|until| removal.not_before(until + RESUME_GRACE, input.now).and(Decision::recheck([until])))
    };
    input.mirror.drains().filter_map(expiry).collect()
}
