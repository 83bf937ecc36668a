//! The whole queue by reason, and recent failures.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use slipway_driver::{Name, RequestId};

use super::{Explanation, Fleet};
use crate::plan::Wait;
use crate::store::Scope;
use crate::store::records::{Request, RequestState};
use crate::time::Time;

const MOST_FAILURES: usize = 20;

#[derive(Clone, Debug, Serialize)]
pub struct Overview {
    pub queued: usize,
    pub launching: usize,
    /// The largest first.
    pub groups: Vec<WaitGroup>,
    /// The newest first.
    pub failures: Vec<Explanation>,
}

/// Requests that wait for the same thing.
#[derive(Clone, Debug, Serialize)]
pub struct WaitGroup {
    pub kind: Name,
    pub count: usize,
    /// The one that has waited longest, and why.
    pub oldest: RequestId,
    pub since: Time,
    pub reason: String,
    pub labels: BTreeSet<Name>,
    pub tenants: BTreeSet<Name>,
}

/// What a request waits for: the kind of reason, and the tenant or pool that it is about.
type Cause = (Name, String);

impl Fleet<'_> {
    pub fn overview(&self) -> Overview {
        let mut groups = BTreeMap::<Cause, WaitGroup>::new();
        let (mut queued, mut launching) = (0, 0);
        for (id, slot) in self.mirror.requests() {
            let Some(request) = slot.record().filter(|it| it.is_open()) else { continue };
            *if request.state == RequestState::Requested { &mut queued } else { &mut launching } += 1;
            let (since, (cause, reason)) = (request.created.unwrap_or(slot.seen), self.cause(id, request));
            let group = groups.entry(cause).or_insert_with_key(|(kind, _)| WaitGroup {
                kind: kind.clone(),
                count: 0,
                oldest: id.clone(),
                since,
                reason: reason.clone(),
                labels: BTreeSet::new(),
                tenants: BTreeSet::new(),
            });
            if since < group.since {
                (group.oldest, group.since, group.reason) = (id.clone(), since, reason);
            }
            group.count += 1;
            group.labels.extend(request.labels.iter().cloned());
            group.tenants.extend(request.tenant.clone());
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        let failures =
            self.failures().filter(|it| it.failed).take(MOST_FAILURES).map(|it| self.explain_gone(it));
        Overview { queued, launching, groups, failures: failures.collect() }
    }

    fn cause(&self, id: &RequestId, request: &Request) -> (Cause, String) {
        if request.state == RequestState::Pending {
            let nodes = self.nodes(self.mirror.index().allocations.get(id).into_iter().flatten());
            let (kind, answer) = self.why_pending(id, &nodes);
            return ((kind, nodes.first().map(|node| node.pool.to_string()).unwrap_or_default()), answer);
        }
        let Some(main) = self.reasons(id, request).into_iter().next() else {
            return ((Wait::NO_POOL.into(), String::new()), "No pool has taken it up".to_owned());
        };
        let (kind, reason) = (main.wait.kind().into(), self.say(&main.wait));
        match &main.wait {
            Wait::Limit(Scope::Tenant(tenant), _) | Wait::Behind(Scope::Tenant(tenant)) => {
                ((kind, tenant.to_string()), reason)
            }
            _ => ((kind, main.pool.to_string()), format!("{}: {reason}", main.pool)),
        }
    }
}
