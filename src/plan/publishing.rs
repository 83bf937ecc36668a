//! Keeping up what is stored for `explain`: bulletins, notes on launches, and past failures.

use std::time::Duration;

use slipway_driver::RequestId;

use super::pass::Pass;
use super::registry::Local;
use super::{Refusal, Step};
use crate::store::records::{About, Decline, Declined, Failure, NodeState, PoolKey, Report, Request};
use crate::store::{Key, Mirror, Slot};

const MOST_FAILURES: usize = 1000;
const KEEP_FAILURE: Duration = Duration::from_secs(7 * 24 * 3600);

impl Pass<'_> {
    pub fn publish(&mut self) {
        self.post_bulletins();
        self.keep_notes();
        let failures = &self.mirror.index().failures;
        for (older, (time, id)) in failures.iter().enumerate() {
            let is_over = failures.len() - older > MOST_FAILURES || self.is_due(*time + KEEP_FAILURE);
            if !is_over || !self.has_step_to_spare() {
                break;
            }
            self.add(Step::Erase(Key::Failure(id.clone())));
        }
    }

    fn post_bulletins(&mut self) {
        let (wanted, posted) = (&self.world.own.bulletins, self.mirror.bulletins());
        for (znode, bytes) in wanted {
            if !posted.get(znode).and_then(|slot| slot.record()).is_some_and(|it| it.0.is(bytes)) {
                self.add(Step::Post { znode: znode.clone() });
            }
        }
        for (znode, _) in posted.iter().filter(|(znode, slot)| slot.ours && !wanted.contains_key(*znode)) {
            self.add(Step::Erase(Key::Bulletin(znode.clone())));
        }
    }

    fn keep_notes(&mut self) {
        let (mirror, reasons) = (self.mirror, &self.world.own.reasons);
        for (node, reason) in reasons {
            if mirror.notes().get(node).and_then(|slot| slot.record()).is_none_or(|it| it.reason != *reason) {
                self.add(Step::Note { node: node.clone(), reason: reason.clone() });
            }
        }
        for node in
            mirror.notes().keys().filter(|id| !reasons.contains_key(id) && !mirror.is_stale(&(*id).into()))
        {
            if mirror.node(node).is_none_or(|node| node.state != NodeState::Building) {
                self.add(Step::Erase(Key::Note(node.clone())));
            }
        }
    }

    /// What to keep of a decline. `failed` means that no pool is left that could serve the request.
    pub fn failure(
        &self,
        (id, request): (&RequestId, &Request),
        refusals: &[(Local, Refusal)],
        report: &Report,
        failed: bool,
    ) -> Option<Failure> {
        let (Report::Declined { declined }, false) = (report, request.is_min_ready()) else { return None };
        let earlier = self.mirror.failures().get(id).and_then(|slot| slot.record());
        let decline = |Declined { pool, reason }: &Declined| {
            let ours = refusals.iter().find(|(local, _)| local.key == pool);
            let known = || earlier?.declined.iter().find(|it| it.pool == *pool).cloned();
            let others = || declines_on_record(self.mirror, request).into_iter().find(|it| it.pool == *pool);
            ours.map(|(_, refusal)| refusal.by(pool.clone()))
                .or_else(known)
                .or_else(others)
                .unwrap_or_else(|| Decline::by_another(pool.clone(), reason.clone()))
        };
        let declined = declined.iter().map(decline).collect();
        Some(Failure { about: About::new(id, request), time: self.world.now, failed, declined })
    }
}

/// What a request and the registry tell of the pools that have declined it. Nodepool's leave no reason.
pub fn declines_on_record(mirror: &Mirror, request: &Request) -> Vec<Decline> {
    let registered = mirror.pools().values().filter_map(Slot::record);
    let pools = Vec::from_iter(registered.filter(|it| request.declined_by.contains(&it.id)));
    let lacking = pools.iter().filter_map(|pool| {
        let label = request.labels.iter().find(|label| !pool.supported_labels.contains(*label))?;
        Some(Refusal::MissingLabel(label.clone()).by(pool.key()))
    });
    let reported = match request.report() {
        Some(Report::Declined { declined }) => declined,
        _ => Vec::new(),
    };
    let reported = reported.into_iter().map(|it| Decline::by_another(it.pool, it.reason));
    let silent = pools.iter().map(|pool| {
        Decline::by_another(pool.key(), "it has declined, and its launcher's log has the reason".to_owned())
    });
    let mut all = Vec::new();
    Decline::merge(&mut all, lacking.chain(reported).chain(silent));
    all
}

impl Refusal {
    fn by(&self, pool: PoolKey) -> Decline {
        Decline { pool, kind: self.kind().into(), reason: self.to_string(), summary: format!("{self:#}") }
    }
}
