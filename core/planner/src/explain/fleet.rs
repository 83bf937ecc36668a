//! Running every launcher's planner from outside.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use slipway_model::records::{Drain, PoolKey, Request};
use slipway_model::time::Time;
use slipway_model::{Mirror, QueuePosition, RequestClass};
use slipway_types::{Name, RequestId};

use crate::input::PlanningInput;
use crate::ledger::Ledger;
use crate::queue::{self, Reasons};
use crate::reasons::WaitReason;
use crate::snapshot::Snapshot;
use crate::state::Observed;
use crate::status::ObservedLauncher;
use crate::step::Step;

/// All launchers of an ensemble, and what each would do about the queue.
pub struct Fleet<'a> {
    pub(super) mirror: &'a Mirror,
    pub(super) now: Time,
    /// Whether job names and backends' words are given.
    pub(super) details: bool,
    launchers: Vec<ObservedLauncher>,
    outlooks: OnceCell<Vec<Outlooks>>,
}

/// One launcher's outlooks, by class and queue position.
type Outlooks = BTreeMap<RequestClass, BTreeMap<QueuePosition, Outlook>>;

/// What one launcher's planner makes of a request.
pub(super) struct Outlook {
    reasons: Vec<(PoolKey, WaitReason)>,
    /// Whether the reasons hold for the rest of its class too.
    blocks: bool,
}

/// One pool's part in a wait.
pub(super) struct Reason {
    pub(super) pool: PoolKey,
    pub(super) wait: WaitReason,
    /// The host of the Slipway launcher that runs the pool.
    pub(super) launcher: Option<Name>,
}

impl<'a> Fleet<'a> {
    /// Finds the launchers in the mirror. `details` allows job names and backends' words in the answers.
    pub fn new(mirror: &'a Mirror, now: Time, details: bool) -> Self {
        let launchers = ObservedLauncher::all(mirror);
        let mut fleet = Self { mirror, now, details, launchers, outlooks: OnceCell::new() };
        // With no launcher of ours, one without pools still tells what the registry means for each request.
        if fleet.launchers.is_empty() {
            let mut nobody = ObservedLauncher::default();
            nobody.state.observed = Some(Observed::default());
            fleet.launchers.push(nobody);
        }
        fleet
    }

    /// Runs every launcher's planner, once.
    pub(super) fn outlooks(&self) -> &[Outlooks] {
        self.outlooks.get_or_init(|| self.inputs().map(outlooks).collect())
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = PlanningInput<'_>> {
        self.launchers.iter().map(|it| PlanningInput {
            config: &it.config,
            state: &it.state,
            mirror: self.mirror,
            now: self.now,
        })
    }

    /// The pools' reasons, the most telling first. A pool's own launcher knows better than its peers.
    pub(super) fn reasons(&self, id: &RequestId, request: &Request) -> Vec<Reason> {
        let (class, place) = (RequestClass::of(request), QueuePosition::of(id, request));
        let mut reasons = Vec::new();
        for (ObservedLauncher { state, .. }, outlooks) in self.launchers.iter().zip(self.outlooks()) {
            let nearest = outlooks.get(&class).and_then(|class| class.range(..=&place).next_back());
            let Some((_, outlook)) = nearest.filter(|(other, it)| it.blocks || **other == place) else {
                continue;
            };
            reasons.extend(outlook.reasons.iter().cloned().map(|(pool, wait)| {
                let is_own = state.pools.contains_key(&pool) && wait.is_local();
                Reason { launcher: is_own.then(|| state.hostname.clone()), pool, wait }
            }));
        }
        let explained =
            BTreeSet::from_iter(reasons.iter().filter(|it| it.launcher.is_some()).map(|it| it.pool.clone()));
        let mut seen = BTreeSet::new();
        reasons.retain(|it| {
            it.launcher.is_some() || (!explained.contains(&it.pool) && seen.insert(it.pool.clone()))
        });
        // If one launcher can reach a pool's backend, another's outage is not what the request waits for.
        let working = reasons.iter().filter(|it| !it.wait.is_outage()).map(|it| it.pool.clone());
        let working = BTreeSet::from_iter(working);
        reasons.sort_by_key(|it| (it.wait.rank(), it.wait.is_outage() && working.contains(&it.pool)));
        reasons
    }

    /// The drains that have not ended.
    pub fn drains(&self) -> Vec<Drain> {
        self.mirror.drains().filter(|drain| drain.is_active(self.now)).cloned().collect()
    }

    /// The alternate form of a reason leaves out the backend's words.
    pub(super) fn say(&self, reason: &impl Display) -> String {
        if self.details { reason.to_string() } else { format!("{reason:#}") }
    }
}

/// Runs the queue phase of a launcher's planner.
fn outlooks(input: PlanningInput) -> Outlooks {
    let snapshot = Snapshot::new(input);
    let mut ledger = Ledger::new(&snapshot);
    let waiting = queue::serve(&snapshot, &mut ledger, Reasons::Exact).waiting;
    let steps = ledger.finish().steps;
    let pool_of = |node| Some(input.mirror.node(node)?.pool_key());
    let imminent = steps.iter().filter_map(|step| {
        let reasons = match step {
            Step::Accept { pool, .. } => vec![(pool.clone(), WaitReason::Imminent)],
            Step::Fulfil { nodes, .. } => vec![(pool_of(nodes.first()?)?, WaitReason::Imminent)],
            Step::Decline { reasons, .. } => reasons
                .iter()
                .map(|(pool, reason)| (pool.clone(), WaitReason::Unable(reason.clone().into())))
                .collect(),
            _ => return None,
        };
        Some((step.request()?.clone(), Outlook { reasons, blocks: false }))
    });
    let waiting = waiting
        .into_iter()
        .map(|it| (it.request, Outlook { reasons: it.reasons.to_vec(), blocks: it.followers > 0 }));
    let mut outlooks = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (id, outlook) in imminent.chain(waiting) {
        if let Some(request) = input.mirror.request(&id) {
            outlooks
                .entry(RequestClass::of(request))
                .or_default()
                .insert(QueuePosition::of(&id, request), outlook);
        }
    }
    outlooks
}
