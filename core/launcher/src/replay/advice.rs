//! The changes to a file that are worth a replay of their own.

use slipway_driver::{Amount, LabelName, Resources, limit_key};
use slipway_model::config::{Config, LabelPolicy};

use super::demand::Demand;
use super::tally::{Figures, Limit, Outcome};

/// Each change costs a whole replay, so only the limits and labels with the most to gain get any.
const MAX_LIMITS: usize = 4;
const MAX_LABELS: usize = 4;

/// A file with one change.
pub struct Change {
    /// What to write where, such as `label small: min-ready 4`.
    pub text: String,
    pub config: Config,
}

/// The changes that may shorten the waits of this outcome, or save its idle hours.
pub fn changes(config: &Config, demand: &Demand, outcome: &Outcome) -> Vec<Change> {
    let limits = greatest(&outcome.total.limit_waits, |wait| *wait, MAX_LIMITS);
    let mut changes = Vec::from_iter(limits.filter_map(|limit| raise(config, limit)));
    let may_have_spares = |(name, _): &(&LabelName, &Figures)| {
        let mut launching = config.pools().filter(|(_, pool)| pool.hosts.is_none());
        launching.any(|(_, pool)| pool.labels.get(*name).is_some_and(|label| !label.per_request))
    };
    let labels = || outcome.labels.iter().filter(may_have_spares);
    let policy = |label| config.labels.get(label).copied().unwrap_or_default();
    for label in greatest(labels(), |it| it.boot_wait() * it.requests as f64, MAX_LABELS) {
        let more = more_spares(policy(label), greatest_burst(demand, label));
        changes.extend(more.into_iter().map(|it| with_policy(config, label, it)));
    }
    for label in greatest(labels(), |it| it.idle_hours, MAX_LABELS) {
        changes.extend(fewer_spares(policy(label)).into_iter().map(|it| with_policy(config, label, it)));
    }
    changes
}

/// The keys of the `count` entries with the greatest size above 0.
fn greatest<'a, K, V>(
    entries: impl IntoIterator<Item = (&'a K, &'a V)>,
    size: impl Fn(&V) -> f64,
    count: usize,
) -> impl Iterator<Item = &'a K>
where
    K: 'a,
    V: 'a,
{
    let mut sized =
        Vec::from_iter(entries.into_iter().map(|(key, it)| (key, size(it))).filter(|it| it.1 > 0.0));
    sized.sort_by(|one, other| other.1.total_cmp(&one.1));
    sized.into_iter().take(count).map(|(key, _)| key)
}

/// Raises the limit by a tenth, rounded up.
fn raise(config: &Config, limit: &Limit) -> Option<Change> {
    let raise_all = |limits: &mut Resources| {
        let raised = limits
            .iter()
            .map(|(name, it)| (name.clone(), it + Amount::from_f64((it.as_f64() / 10.0).ceil())));
        *limits = raised.collect();
        Vec::from_iter(limits.iter().map(|(name, amount)| format!("{} {amount}", limit_key(name)))).join(", ")
    };
    let mut config = config.clone();
    let text = match limit {
        Limit::Tenant(name) => format!("tenant {name}: {}", raise_all(config.tenants.get_mut(name)?)),
        Limit::Pool(key) => {
            let pool = config.providers.get_mut(&key.provider)?.pools.get_mut(&key.pool)?;
            format!("pool {key}: {}", raise_all(&mut pool.limits))
        }
        Limit::Concurrency(name) => {
            let most = config.providers.get_mut(name)?.max_concurrency.as_mut()?;
            *most = most.saturating_add(most.div_ceil(10));
            format!("provider {name}: max-concurrency {most}")
        }
        Limit::Other(..) => return None,
    };
    Some(Change { text, config })
}

fn more_spares(now: LabelPolicy, burst: u32) -> Vec<LabelPolicy> {
    let min_ready = now.min_ready.saturating_add(now.min_ready.div_ceil(2).max(1));
    let mut all =
        vec![LabelPolicy { min_ready, max_ready: now.max_ready.map(|it| it.max(min_ready)), ..now }];
    match now.max_ready {
        None if burst > now.min_ready => all.push(LabelPolicy { max_ready: Some(burst), ..now }),
        None => {}
        Some(most) => {
            all.push(LabelPolicy { idle_budget: now.idle_budget * 2.0, ..now });
            all.extend((burst > most).then_some(LabelPolicy { max_ready: Some(burst), ..now }));
        }
    }
    all.retain(|policy| *policy != now);
    all
}

fn fewer_spares(now: LabelPolicy) -> Vec<LabelPolicy> {
    let thriftier = now.max_ready.map(|_| LabelPolicy { idle_budget: now.idle_budget / 2.0, ..now });
    let all = [LabelPolicy { min_ready: now.min_ready / 2, ..now }].into_iter().chain(thriftier);
    all.filter(|policy| *policy != now).collect()
}

/// The most nodes of the label that were asked for within one boot time. No more spare nodes could ever help.
fn greatest_burst(demand: &Demand, label: &LabelName) -> u32 {
    let arrivals = demand
        .jobs
        .iter()
        .flat_map(|job| job.nodes.iter().filter(|it| it.label == *label).map(|_| job.arrival));
    let (arrivals, boot) = (Vec::from_iter(arrivals), demand.mean_boot(label).unwrap_or_default());
    let within = |(index, first)| arrivals.partition_point(|it| *it <= first + boot) - index;
    arrivals.iter().copied().enumerate().map(within).max().unwrap_or_default().try_into().unwrap_or(u32::MAX)
}

fn with_policy(config: &Config, label: &LabelName, new: LabelPolicy) -> Change {
    let mut config = config.clone();
    let old = config.labels.insert(label.clone(), new).unwrap_or_default();
    let keys = [
        (new.min_ready != old.min_ready).then(|| format!("min-ready {}", new.min_ready)),
        new.max_ready.filter(|_| new.max_ready != old.max_ready).map(|most| format!("max-ready {most}")),
        (new.idle_budget != old.idle_budget).then(|| format!("idle-budget {}", new.idle_budget)),
    ];
    Change {
        text: format!("label {label}: {}", Vec::from_iter(keys.into_iter().flatten()).join(", ")),
        config,
    }
}
