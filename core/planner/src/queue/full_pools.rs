//! The pools that a pass has found to have no room for any node. They are not evaluated again in that pass, so its
//! cost grows with the classes of requests plus the pools, and not with their product.
//!
//! A request is passed over only if an evaluation could do nothing but tell it to wait. So it must not be one that a
//! pool would decline, that its tenant holds up, or that is due its tenant's reservation. Room that it might reserve
//! in a full pool would change nothing. A new reason to decline has to be ruled out in [`FullPools::block`] too.

use std::sync::Arc;

use foldhash::HashMap;
use slipway_model::records::PoolKey;
use slipway_model::{ClassQueue, RequestClass, Scope};
use slipway_types::{Amount, LabelName, Resources};

use super::offers::PoolSet;
use super::options::{load, reserves_from};
use crate::evaluate::{MAX_NODES, outage};
use crate::ledger::Ledger;
use crate::reasons::WaitReason;
use crate::registry::LocalPool;
use crate::snapshot::Snapshot;
use crate::{booting, supply};

pub struct FullPools<'a> {
    /// The pools by their numbers. A pool is entered when it first blocks a request.
    pools: Vec<Option<BlockingPool>>,
    /// The most that each label costs in any of these pools. `None` if it cannot be launched in one of them.
    dearest_by_label: HashMap<&'a LabelName, Option<Resources>>,
    /// The sets of pools that are all full, each as one pool. Many classes have the same set.
    sets: HashMap<PoolSet, Full>,
}

struct BlockingPool {
    /// The least and the most of each resource that one of its nodes costs.
    cheapest: Resources,
    dearest: Resources,
    /// Set once the pool has no room for any node. `None` while it may have room for a smaller request.
    full: Option<Full>,
}

#[derive(Clone)]
struct Full {
    reason: Arc<[(PoolKey, WaitReason)]>,
    /// Any request for up to so many nodes would wait for this reason, and could come to fit.
    max_nodes: usize,
    /// The pool's place among a request's candidates.
    rank: (i64, (u64, Amount)),
}

impl<'a> FullPools<'a> {
    pub fn new(snapshot: &Snapshot) -> Self {
        Self {
            pools: snapshot.registry.local.iter().map(|_| None).collect(),
            dearest_by_label: HashMap::default(),
            sets: HashMap::default(),
        }
    }

    /// The reason of the best pool, if all of our `pools` are full and the class can only wait for them.
    pub fn block(
        &mut self,
        snapshot: &Snapshot,
        ledger: &Ledger,
        (class, queue): (&RequestClass, &ClassQueue),
        pools: &PoolSet,
    ) -> Option<Arc<[(PoolKey, WaitReason)]>> {
        if class.labels.is_empty() || class.provider.is_some() || class.is_min_ready || class.is_too_large {
            return None;
        }
        let best = match self.sets.get(pools) {
            Some(known) => known,
            None => {
                let best = self.as_one(pools)?;
                self.sets.entry(pools.clone()).or_insert(best)
            }
        };
        if class.labels.len() > best.max_nodes {
            return None;
        }
        let limited = class
            .tenant
            .as_ref()
            .filter(|tenant| snapshot.config.tenants.get(*tenant).is_some_and(|it| !it.is_empty()));
        let mut cost = Resources::default();
        for label in &class.labels {
            let dearest = self.dearest_by_label.get(label)?.as_ref()?;
            limited.inspect(|_| cost += dearest);
        }
        let tenant_has_no_say = limited.is_none_or(|tenant| {
            (ledger.has_reservation(tenant) || !snapshot.has_passed(reserves_from(queue)))
                && ledger.obstacle(&Scope::Tenant(tenant.clone()), &cost).is_none()
        });
        tenant_has_no_say.then(|| best.reason.clone())
    }

    /// The best of our `pools`, with the least `max_nodes` of any, if all are full.
    fn as_one(&self, pools: &PoolSet) -> Option<Full> {
        let (mut best, mut max_nodes, mut has_limit) = (None::<&Full>, usize::MAX, false);
        for pool in pools.ones().map_while(|number| self.pools.get(number)) {
            let full = pool.as_ref()?.full.as_ref()?;
            has_limit |= matches!(full.reason[0].1, WaitReason::Full(..));
            max_nodes = max_nodes.min(full.max_nodes);
            best = best.filter(|best| best.rank <= full.rank).or(Some(full));
        }
        // Behind outages alone, a request would reserve room that we share with a peer.
        Some(Full { max_nodes, ..best.filter(|_| has_limit)?.clone() })
    }

    /// Looks at each of our pools that has just held up a request by a limit or an outage.
    pub fn note<'r>(
        &mut self,
        snapshot: &Snapshot<'a>,
        ledger: &Ledger,
        reasons: impl Iterator<Item = &'r (PoolKey, WaitReason)>,
    ) {
        for (key, reason) in reasons {
            let is_for_all = match reason {
                WaitReason::Limit(scope, _) | WaitReason::Behind(scope) => !scope.is_tenant(),
                other => matches!(
                    other,
                    WaitReason::Starting | WaitReason::Drained(_) | WaitReason::Unreachable(_)
                ),
            };
            let number = snapshot.registry.local.binary_search_by_key(&key, |pool| pool.key);
            let Some(number) = number.ok().filter(|_| is_for_all) else { continue };
            let pool = snapshot.registry.local[number];
            let known = self.pools[number]
                .get_or_insert_with(|| price_labels(snapshot, pool, &mut self.dearest_by_label));
            match &known.full {
                None => known.full = if_full(snapshot, ledger, pool, known),
                // The request may have reserved the pool's own room, which is then the first thing in the way.
                Some(full) if matches!(full.reason[0].1, WaitReason::Full(Scope::Provider(_), _)) => {
                    known.full = if_full(snapshot, ledger, pool, known);
                    self.sets.clear();
                }
                Some(_) => {}
            }
        }
    }
}

fn price_labels<'a>(
    snapshot: &Snapshot,
    pool: LocalPool<'a>,
    dearest_by_label: &mut HashMap<&'a LabelName, Option<Resources>>,
) -> BlockingPool {
    let (mut cheapest, mut dearest, mut last) = (None::<Resources>, Resources::default(), None);
    let probed = pool.health.status().map(|status| &status.labels).filter(|labels| !labels.is_empty());
    for (name, label) in &pool.config.labels {
        let probed = probed.and_then(|labels| labels.get(&(pool.key.pool.clone(), name.clone())));
        let cost = probed.and_then(|it| it.as_ref().ok()).unwrap_or(&label.cost);
        let may_fail = label.image.is_some() || probed.is_some_and(Result::is_err);
        let fails =
            may_fail && outage(snapshot, pool, std::slice::from_ref(name)) != outage(snapshot, pool, &[]);
        let known = dearest_by_label.entry(name).or_insert_with(|| Some(cost.clone()));
        known.take_if(|_| fails);
        known.iter_mut().filter(|known| *known != cost).for_each(|known| known.raise_to(cost));
        if last.replace(cost) != Some(cost) {
            cheapest.get_or_insert_with(|| cost.clone()).lower_to(cost);
            dearest.raise_to(cost);
        }
    }
    BlockingPool { cheapest: cheapest.unwrap_or_default(), dearest, full: None }
}

fn if_full<'a>(
    snapshot: &Snapshot<'a>,
    ledger: &Ledger,
    pool: LocalPool<'a>,
    known: &BlockingPool,
) -> Option<Full> {
    let BlockingPool { cheapest, dearest, .. } = known;
    if !supply::of(pool).counts_spares() {
        return None;
    }
    let (own, backend) = (Scope::Pool(pool.key.clone()), Scope::Provider(pool.key.provider.clone()));
    let room = |scope: &Scope, used: &Resources, cost| {
        snapshot.limits(scope).map_or(usize::MAX, |it| it.room_for(used, cost))
    };
    let is_exhausted = |scope: &Scope| room(scope, &ledger.account(scope).soon, cheapest) == 0;
    let is_metered =
        || !pool.config.ignores_backend_limits && pool.config.labels.values().all(|label| !label.unmetered);
    let full = |scope: Scope| {
        let shortfall =
            snapshot.limits(&scope).and_then(|it| it.shortfall(&ledger.account(&scope).now, cheapest));
        (WaitReason::Full(scope.clone(), shortfall), scope)
    };
    let mut max_nodes =
        pool.scopes(None).map(|scope| room(&scope, &snapshot.held(&scope), dearest)).min()?.min(MAX_NODES);
    let (reason, scope) = match outage(snapshot, pool, &[]).ok()? {
        Some(outage) => (outage, own),
        None if !pool.breakers.is_empty() => return None,
        // The request would reserve the provider's room too, which matters to its other pools.
        None if is_exhausted(&own) && shares_provider_limits(snapshot, pool) => return None,
        None if is_exhausted(&own) => full(own),
        None if is_metered() && is_exhausted(&backend) => {
            // A larger request would wait for the pool's own limit first.
            let account = ledger.account(&own);
            max_nodes =
                max_nodes.min(room(&own, &account.now, dearest)).min(room(&own, &account.soon, dearest));
            full(backend)
        }
        None => return None,
    };
    // A request could take or evict an orphan, or a spare node that is ready or booting.
    let is_in_scope = |key: &PoolKey| Scope::all(key, None).any(|it| it == scope);
    let spares =
        snapshot.mirror.index().spares_of(&pool.key.provider).filter(|((key, _), _)| is_in_scope(key));
    let building = snapshot.orphans.iter().copied().chain(booting::ours(snapshot));
    let building = building.filter(|(_, node)| is_in_scope(&node.pool_key())).map(|(id, _)| id);
    let mut unwanted = spares.flat_map(|(_, spares)| spares).map(|(_, id)| id).chain(building);
    let rank = (pool.priority(), load(ledger, pool));
    unwanted.all(|id| ledger.is_taken(id)).then(|| Full {
        reason: [(pool.key.clone(), reason)].into(),
        max_nodes,
        rank,
    })
}

fn shares_provider_limits(snapshot: &Snapshot, pool: LocalPool) -> bool {
    let is_sibling = |other: &LocalPool| other.key.provider == pool.key.provider && other.key != pool.key;
    snapshot.limits(&Scope::Provider(pool.key.provider.clone())).is_some()
        && snapshot.registry.local.iter().any(is_sibling)
}
