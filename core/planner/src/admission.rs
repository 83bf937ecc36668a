//! What a pool's circuit breakers mean for one placement.

use slipway_model::records::{BreakerCause, BreakerState, Node, NodeState};
use slipway_types::{LabelName, ZoneName};

use crate::ledger::Ledger;
use crate::placement::Placement;
use crate::reasons::DeclineReason;
use crate::snapshot::Snapshot;

pub struct Admission<'s, 'a> {
    pub snapshot: &'s Snapshot<'a>,
    pub ledger: &'s Ledger<'s>,
    pub placement: &'s Placement<'a>,
    pub labels: &'s [LabelName],
}

impl<'a> Admission<'_, 'a> {
    /// The breaker with this cause that keeps the placement from launching, in whichever zone.
    pub fn blocker(&self, cause: BreakerCause) -> Option<&'a BreakerState> {
        if self.placement.pool.breakers.is_empty() || self.placement.launches() == 0 {
            return None;
        }
        let in_each_zone = self.zones().into_iter().map(|zone| self.blocker_in(zone.as_ref(), cause));
        let blockers: Vec<_> = in_each_zone.collect::<Option<_>>()?;
        blockers.into_iter().min_by_key(|it| self.has_given_up(it))
    }

    /// Why the pool declines the request, if a fault has outlasted `outage-timeout`.
    pub fn decline_reason(&self) -> Option<DeclineReason> {
        let overdue = |cause| self.blocker(cause).filter(|it| self.has_given_up(it));
        let no_room =
            || overdue(BreakerCause::NoRoom).filter(|it| it.is_about(self.labels) && !self.has_job(|_| true));
        // The end of such a job frees a machine that is known to suit the label.
        let may_free_machine =
            |it: &BreakerState| it.lacks_machines && self.has_job(|node| it.is_about(&node.labels));
        let outage = overdue(BreakerCause::Outage).filter(|it| !may_free_machine(it));
        outage.or_else(no_room).map(|it| DeclineReason::Failing(it.reason.clone()))
    }

    /// The zones in which the placement may launch now. Empty if its driver chooses.
    pub fn open_zones(&self) -> Vec<ZoneName> {
        let is_open = |zone: &ZoneName| self.blocker_in(Some(zone), BreakerCause::Outage).is_none();
        self.zones()
            .into_iter()
            .flatten()
            .filter(|zone| self.placement.launches() == 0 || is_open(zone))
            .collect()
    }

    /// The zones to choose from: a reused node's if there is one, or else the pool's.
    fn zones(&self) -> Vec<Option<ZoneName>> {
        let reused = self.placement.reused().find_map(|id| self.snapshot.mirror.node(id)?.zone.clone());
        let zones = if reused.is_some() { Vec::new() } else { self.placement.pool.zones(self.labels) };
        if zones.is_empty() { vec![reused] } else { zones.into_iter().map(Some).collect() }
    }

    fn blocker_in(&self, zone: Option<&ZoneName>, cause: BreakerCause) -> Option<&'a BreakerState> {
        let (pool, now) = (self.placement.pool, self.snapshot.now);
        let affecting =
            pool.breakers.iter().filter(|it| it.cause == cause && it.affects(self.labels, zone, now));
        let exhausted = affecting.filter(|it| self.ledger.admitted(pool.key) >= it.allowance_at(now));
        let yielded_to = || {
            pool.breakers
                .yields_to(self.labels, now)
                .filter(|it| it.cause == cause && self.placement.reused().next().is_some())
        };
        exhausted.max_by_key(|it| self.has_given_up(it)).or_else(yielded_to)
    }

    /// Only a fresh failure declines requests. While a trial is due or under way, the fault may be over.
    fn has_given_up(&self, breaker: &BreakerState) -> bool {
        breaker.is_overdue && !breaker.is_on_trial && breaker.allowance_at(self.snapshot.now) == 0
    }

    /// Whether one of the provider's `wanted` nodes has a job, whose end may make the room that is lacking.
    fn has_job(&self, wanted: impl Fn(&Node) -> bool) -> bool {
        let mut nodes = self.snapshot.mirror.nodes().values().filter_map(|entry| entry.record());
        nodes.any(|it| {
            it.provider == self.placement.pool.key.provider && it.state == NodeState::InUse && wanted(it)
        })
    }
}
