//! The number of spare nodes that a label with `max-ready` should have. `doc/performance.md` has how it was tuned.
//!
//! Each second of a job earns `idle-budget` seconds of credit, and idle spare nodes spend it. At the usual demand, the
//! target is what the credit would pay for over [`HORIZON`]. It rises and falls with the recent demand, so the credit goes
//! where it saves the most waiting.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::time::Duration;

use slipway_model::config::LabelPolicy;
use slipway_model::records::{PoolKey, SpareTarget, TargetBound};
use slipway_model::{Key, Traffic};
use slipway_types::LabelName;

use crate::decision::Decision;
use crate::input::PlanningInput;
use crate::snapshot::Snapshot;
use crate::step::Step;

/// How often the record's last writer renews it.
const INTERVAL: Duration = Duration::from_secs(10);
/// How long another launcher waits, so that the two do not collide each time.
const TAKEOVER_INTERVAL: Duration = Duration::from_secs(15);
/// After this long without a renewal, no running launcher has `max-ready` for the label.
pub const ABANDONED_AFTER: Duration = Duration::from_secs(60);
/// How long the record is kept for a launcher that is away, by those whose file lacks the label.
const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long a spare node beyond the target may stay idle.
pub const SURPLUS_AGE: Duration = Duration::from_secs(120);

// In seconds: the time constants of the two averages, and the time over which the credit is spread.
pub const RECENT: f64 = 15.0 * 60.0;
const USUAL: f64 = 12.0 * 3600.0;
const HORIZON: f64 = 2.0 * 3600.0;
/// The target follows demand to this power. Below 1 it keeps some nodes through a lull, for the burst that ends it.
const DAMPING: f64 = 0.8;
/// The boot time in seconds, until a launch has been timed.
const ASSUMED_BOOT: f64 = 60.0;

/// What a label has seen since its record was written.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub seconds: f64,
    pub traffic: Traffic,
    /// The nodes in use now, and the ready spare nodes but for slots on fixed hosts, which cost nothing.
    pub busy: f64,
    pub idle: f64,
}

/// The number of spare nodes that the label should have, within the bounds of our own file.
pub fn spare_target(input: &PlanningInput, label: &LabelName) -> u32 {
    let Some(policy) = input.config.labels.get(label) else { return 0 };
    let followed =
        policy.max_ready.and_then(|most| Some(input.mirror.target(label)?.record()?.target.min(most)));
    followed.unwrap_or_default().max(policy.min_ready)
}

/// The label's ready spare nodes in each pool that is running, or may only be restarting.
fn ready_by_pool<'a>(
    snapshot: &'a Snapshot,
    label: &LabelName,
) -> impl Iterator<Item = (&'a PoolKey, usize)> + use<'a> {
    let pools = snapshot.mirror.index().spare_counts.get(label).into_iter().flatten();
    pools.filter(|(pool, _)| snapshot.is_alive(pool)).map(|(pool, count)| (pool, *count as usize))
}

/// The ready spare nodes that count towards the label's target.
pub fn ready(snapshot: &Snapshot, label: &LabelName) -> usize {
    ready_by_pool(snapshot, label).map(|(_, count)| count).sum()
}

/// The label's open min-ready requests, of all launchers.
pub fn asked_for(input: &PlanningInput, label: &LabelName) -> usize {
    input.mirror.index().min_ready_requests.get(label).map_or(0, BTreeSet::len)
}

/// How many spare nodes the label lacks for its target, counting those that have been asked for.
pub fn shortfall(snapshot: &Snapshot, label: &LabelName) -> usize {
    (spare_target(snapshot, label) as usize)
        .saturating_sub(ready(snapshot, label) + asked_for(snapshot, label))
}

/// Whether some label has a shortfall of spare nodes.
pub fn lacks_spares(input: PlanningInput) -> bool {
    let snapshot = LazyCell::new(|| Snapshot::new(input));
    let mut labels = input.config.labels.iter().filter(|(_, policy)| policy.wants_spares());
    labels.any(|(label, _)| shortfall(&snapshot, label) > 0)
}

/// Whether the pool's spare nodes are slots on fixed hosts.
pub fn is_fixed(snapshot: &Snapshot, pool: &PoolKey, label: &LabelName) -> bool {
    snapshot
        .spares(pool, label)
        .next()
        .and_then(|id| snapshot.mirror.node(id))
        .is_some_and(|node| node.host.is_some())
}

/// Renews each record that is due, and removes those of labels that have long gone.
pub fn renew(snapshot: &Snapshot) -> Decision {
    let labels = snapshot.config.labels.iter().filter(|(_, policy)| policy.max_ready.is_some());
    let forgotten = snapshot.mirror.targets().iter().filter(|(_, entry)| {
        entry.record().is_some_and(|it| {
            !snapshot.config.labels.contains_key(&it.label) && snapshot.has_passed(it.updated + RETENTION)
        })
    });
    let removals = forgotten.map(|(znode, _)| Step::Erase(Key::Target(znode.clone())).into());
    labels.map(|(label, policy)| renew_one(snapshot, label, policy)).chain(removals).collect()
}

fn renew_one(snapshot: &Snapshot, label: &LabelName, policy: &LabelPolicy) -> Decision {
    let (mirror, index, now) = (snapshot.mirror, snapshot.mirror.index(), snapshot.now);
    let (us, mut sample) = (mirror.contender().as_str(), Sample::default());
    let mut last = SpareTarget::default();
    if let Some((record, changed)) = mirror.target(label).and_then(|it| Some((it.record()?, it.changed))) {
        let due = changed + if *record.by == *us { INTERVAL } else { TAKEOVER_INTERVAL };
        if !snapshot.has_passed(due) {
            return Decision::recheck([due]);
        }
        let launched = ready_by_pool(snapshot, label).filter(|(pool, _)| !is_fixed(snapshot, pool, label));
        last = record.clone();
        sample = Sample {
            // One look at the nodes says little of a long disconnection.
            seconds: now.since(changed).min(ABANDONED_AFTER).as_secs_f64(),
            traffic: index.traffic.get(label).copied().unwrap_or_default(),
            busy: index.busy_counts.get(label).copied().unwrap_or_default() as f64,
            idle: launched.map(|(_, count)| count as f64).sum(),
        };
    }
    let boot = snapshot.state.boot_times.get(label).map(Duration::as_secs_f64).or(last.boot);
    let last = SpareTarget { label: label.clone(), by: us.into(), updated: now, boot, ..last };
    Step::SetTarget(Box::new(next(last, sample, policy))).into()
}

/// The record after the sample.
pub fn next(
    last: SpareTarget,
    Sample { seconds, traffic, busy, idle }: Sample,
    policy: &LabelPolicy,
) -> SpareTarget {
    let (least, most) = (f64::from(policy.min_ready), f64::from(policy.max_ready.unwrap_or_default()));
    let (arrivals, boot) = (f64::from(traffic.arrivals), last.boot.unwrap_or(ASSUMED_BOOT).max(1.0));
    let faded = |value: f64, constant: f64| value * (-seconds / constant).exp();
    let recent_rate = faded(last.recent_rate, RECENT) + arrivals / RECENT;
    let usual_rate = faded(last.usual_rate, USUAL) + arrivals / USUAL;
    let burst = faded(last.burst, boot) + arrivals;
    let peak = faded(last.peak, USUAL).max(burst);

    let balance =
        last.credit + (policy.idle_budget * busy - idle) * seconds - f64::from(traffic.discards) * boot;
    // What `min-ready` spends in a quiet night leaves no debt for the morning.
    let is_at_minimum = last.target <= policy.min_ready && idle <= least;
    let floor = if is_at_minimum { last.credit.min(0.0) } else { f64::MIN };
    // A credit or a debt that grew for days would hold the target at one end long after its cause has gone.
    let credit = balance.max(floor).clamp(-most * HORIZON, 2.0 * most * HORIZON);

    let demand = if usual_rate > 0.0 { (recent_rate / usual_rate).powf(DAMPING) } else { 0.0 };
    // The credit has to cover each node even if it is never used.
    let covered = (credit / (boot + SURPLUS_AGE.as_secs_f64())).floor();
    let affordable = (credit / HORIZON * demand).round().min(covered);
    let (target, bound) = match affordable.min(peak.round()) {
        wanted if wanted <= least => (least, TargetBound::MinReady),
        wanted if wanted >= most => (most, TargetBound::MaxReady),
        wanted if wanted < affordable => (wanted, TargetBound::Peak),
        wanted => (wanted, TargetBound::IdleBudget),
    };
    SpareTarget { target: target as u32, bound, recent_rate, usual_rate, burst, peak, credit, ..last }
}
