//! Why a request waits or failed, for every launcher on the ensemble.
//!
//! No rule is repeated here. Each launcher's bulletins give back enough of its state to run its planner on our
//! mirror, and the reasons are that planner's.

mod overview;
mod quota;
mod request;
#[cfg(test)]
mod tests;
pub mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

pub use overview::{Overview, RequestLine, WaitGroup};
pub use quota::{PoolUse, Quota, TenantUse};
pub use request::{Explanation, NodeLine, PoolLine, Search};
use slipway_driver::{Name, RequestId};

use crate::plan::{self, Described, Step, Wait, World};
use crate::store::records::{PoolKey, Request};
use crate::store::{Class, Mirror, Place};
use crate::time::Time;

pub struct Fleet<'a> {
    mirror: &'a Mirror,
    now: Time,
    /// Whether job names and backends' words are given.
    details: bool,
    launchers: Vec<Described>,
    /// For each launcher, by class and place.
    outlooks: Vec<BTreeMap<Class, BTreeMap<Place, Outlook>>>,
}

/// What one launcher's planner makes of a request.
struct Outlook {
    reasons: Vec<(PoolKey, Wait)>,
    /// Whether that holds for the rest of its class too.
    blocks: bool,
}

/// One pool's part in a wait.
struct Reason {
    pool: PoolKey,
    wait: Wait,
    /// The host of the Slipway launcher that runs the pool.
    launcher: Option<Name>,
}

impl<'a> Fleet<'a> {
    pub fn new(mirror: &'a Mirror, now: Time, details: bool) -> Self {
        let launchers = Described::all(mirror);
        let mut fleet = Self { mirror, now, details, launchers, outlooks: Vec::new() };
        // With no launcher of ours, one without pools still tells what the registry means for each request.
        if fleet.launchers.is_empty() {
            let mut nobody = Described::default();
            nobody.own.observed = Some(Name::default());
            fleet.launchers.push(nobody);
        }
        fleet.outlooks = fleet.worlds().map(outlooks).collect();
        fleet
    }

    fn worlds(&self) -> impl Iterator<Item = World<'_>> {
        self.launchers.iter().map(|it| World {
            config: &it.config,
            own: &it.own,
            mirror: self.mirror,
            now: self.now,
        })
    }

    /// The most telling comes first. A pool's own launcher knows better than those that only see it registered.
    fn reasons(&self, id: &RequestId, request: &Request) -> Vec<Reason> {
        let (class, place) = (Class::of(request), Place::of(id, request));
        let mut reasons = Vec::new();
        for (Described { own, .. }, outlooks) in self.launchers.iter().zip(&self.outlooks) {
            let nearest = outlooks.get(&class).and_then(|class| class.range(..=&place).next_back());
            let Some((_, outlook)) = nearest.filter(|(other, it)| it.blocks || **other == place) else {
                continue;
            };
            reasons.extend(outlook.reasons.iter().cloned().map(|(pool, wait)| {
                let is_own =
                    own.pools.contains_key(&pool) && !matches!(wait, Wait::Peer { .. } | Wait::Undecided);
                Reason { launcher: is_own.then(|| own.hostname.clone()), pool, wait }
            }));
        }
        let explained =
            BTreeSet::from_iter(reasons.iter().filter(|it| it.launcher.is_some()).map(|it| it.pool.clone()));
        let mut seen = BTreeSet::new();
        reasons.retain(|it| {
            it.launcher.is_some() || (!explained.contains(&it.pool) && seen.insert(it.pool.clone()))
        });
        reasons.sort_by_key(|it| it.wait.rank());
        reasons
    }

    /// The alternate form of a reason leaves out the backend's words.
    fn say(&self, reason: &impl Display) -> String {
        if self.details { reason.to_string() } else { format!("{reason:#}") }
    }
}

fn outlooks(world: World) -> BTreeMap<Class, BTreeMap<Place, Outlook>> {
    let forecast = plan::forecast(world);
    let pool_of = |node| Some(world.mirror.node(node)?.pool_key());
    let imminent = forecast.steps.iter().filter_map(|step| {
        let reasons = match step {
            Step::Accept { pool, .. } => vec![(pool.clone(), Wait::Imminent)],
            Step::Fulfil { nodes, .. } => vec![(pool_of(nodes.first()?)?, Wait::Imminent)],
            Step::Decline { refusals, .. } => refusals
                .iter()
                .map(|(pool, refusal)| (pool.clone(), Wait::Unable(refusal.clone().into())))
                .collect(),
            _ => return None,
        };
        Some((step.request()?.clone(), Outlook { reasons, blocks: false }))
    });
    let waiting = forecast.waiting.into_iter().flatten();
    let waiting =
        waiting.map(|it| (it.request, Outlook { reasons: it.reasons.to_vec(), blocks: it.followers > 0 }));
    let mut outlooks = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (id, outlook) in imminent.chain(waiting) {
        if let Some(request) = world.mirror.request(&id) {
            outlooks.entry(Class::of(request)).or_default().insert(Place::of(&id, request), outlook);
        }
    }
    outlooks
}
