//! Gathering what is replayed, from a trace, the history and the command line.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use slipway_driver::{Amount, LabelName, Resources, limit_key};
use slipway_launcher::replay::{Demand, Job};
use slipway_model::config::Config;
use slipway_model::time::Time;
use slipway_planner::explain::text::count;

use super::trace;
use crate::cli::{program, values};
use crate::history::story::gap_lines;
use crate::history::{Places, Reader};

const LONGEST_BOOT: f64 = 86_400.0;

#[derive(clap::Args)]
#[group(id = "source")]
pub struct Args {
    /// The start of the history to replay: a length such as 12h, or a date
    #[arg(long, value_name = "WHEN", default_value = "7d", value_parser = values::moment, conflicts_with = "trace")]
    since: Time,
    /// Its end, in the same forms [default: now]
    #[arg(long, value_name = "WHEN", value_parser = values::moment, conflicts_with = "trace")]
    until: Option<Time>,
    /// Replay this file instead. Its columns are arrival_s, label, duration_s, and optionally tenant
    #[arg(long, value_name = "CSV", value_parser = program::path())]
    trace: Option<PathBuf>,
    /// How long every launch takes [default: each label's times in the history]
    #[arg(long, value_name = "SECONDS", value_parser = boot_time, allow_negative_numbers = true)]
    boot: Option<Duration>,
}

fn boot_time(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().or_else(|| Some(values::length(text).ok()?.as_secs_f64()));
    let seconds = seconds.filter(|it| (0.0..=LONGEST_BOOT).contains(it));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| format!("give seconds from 0 to {LONGEST_BOOT}, such as 90"))
}

pub struct Source {
    pub demand: Demand,
    /// The real wait of each job in seconds, if they are from the history.
    pub recorded: Option<RecordedWaits>,
    /// What makes the replay less true than it might be.
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct RecordedWaits {
    pub labels: BTreeMap<LabelName, Vec<f64>>,
    pub total: Vec<f64>,
}

impl Source {
    /// The first of `files` tells where the history is.
    pub fn read(args: &Args, files: &[(PathBuf, Config)]) -> anyhow::Result<Self> {
        let (config, now) = (&files[0].1, Time::now());
        let (reader, until) = (Reader::open(&Places::from_environment(), config), args.until.unwrap_or(now));
        let mut source = match &args.trace {
            Some(path) => {
                let demand = Demand { jobs: trace::read(path)?, ..Demand::default() };
                Self { demand, recorded: None, warnings: Vec::new() }
            }
            None => {
                let reader =
                    reader.as_ref().map_err(|error| anyhow::anyhow!("{error:#}. Or give --trace"))?;
                Self::of_history(reader, config, args.since, until)?
            }
        };
        source.warnings.extend(long_jobs(&source.demand));
        let launched = BTreeSet::from_iter(
            files.iter().flat_map(|(_, config)| launched_labels(config, &source.demand.jobs)),
        );
        if let Ok(reader) = &reader {
            // A label that was not launched in the period has its times from before.
            let Demand { boots, sizes, .. } = &mut source.demand;
            for (since, until) in [(args.since, until), (Time::EPOCH, now)] {
                if launched.iter().any(|label| !boots.contains_key(*label)) {
                    let found = reader.launches(config, since, until)?;
                    *boots = found.boots.into_iter().chain(std::mem::take(boots)).collect();
                    *sizes = found.sizes.into_iter().chain(std::mem::take(sizes)).collect();
                }
            }
        }
        if let Some(boot) = args.boot {
            source.demand.boots = launched.iter().map(|label| ((*label).clone(), vec![boot])).collect();
        }
        source.check_boots(&launched, reader.err())?;
        for (path, config) in files {
            let doubts = unoffered(config, &source.demand)
                .into_iter()
                .chain(unmatched_tenants(config, &source.demand))
                .chain(unsized_labels(config, &source.demand));
            source
                .warnings
                .extend(doubts.map(|doubt| format!("{}: {doubt}", path.display())).collect::<Vec<_>>());
        }
        Ok(source)
    }

    fn of_history(reader: &Reader, config: &Config, since: Time, until: Time) -> anyhow::Result<Self> {
        ensure!(since < until, "--since is not before --until, which is now by default");
        let period = format!("from {} to {}", since.with_date(), until.with_date());
        let found = reader.recorded(config, since, until, Time::now()).context("cannot read the history")?;
        ensure!(!found.jobs.is_empty(), "the history has no request that was served {period}");
        let mut recorded = RecordedWaits::default();
        for (job, wait) in &found.jobs {
            job.labels().for_each(|label| recorded.labels.entry(label.clone()).or_default().push(*wait));
            recorded.total.push(*wait);
        }
        let jobs = Vec::from_iter(found.jobs.into_iter().map(|(job, _)| job));
        let mut warnings = gap_lines(&reader.gaps(jobs[0].arrival, jobs[jobs.len() - 1].arrival)?);
        if found.unserved > 0 {
            warnings.push(format!(
                "Left out, as failed, cancelled or still waiting: {}.",
                count(found.unserved, "request")
            ));
        }
        Ok(Self { demand: Demand { jobs, ..Demand::default() }, recorded: Some(recorded), warnings })
    }

    /// A label that no job asks for needs no boot time, as its spare nodes are ready from the start.
    fn check_boots(
        &self,
        launched: &BTreeSet<&LabelName>,
        no_history: Option<anyhow::Error>,
    ) -> anyhow::Result<()> {
        let unknown = Vec::from_iter(
            launched.iter().filter(|it| !self.demand.boots.contains_key(**it)).map(|it| it.as_str()),
        );
        match no_history {
            _ if unknown.is_empty() => Ok(()),
            Some(error) => {
                bail!("give --boot SECONDS, as boot times cannot be taken from the history: {error:#}")
            }
            None => bail!("give --boot SECONDS, as the history has no launch of {}", unknown.join(", ")),
        }
    }
}

/// The labels of the machines that the file would launch for these jobs.
fn launched_labels<'a>(config: &'a Config, jobs: &[Job]) -> BTreeSet<&'a LabelName> {
    let mut wanted = BTreeSet::from_iter(jobs.iter().flat_map(Job::labels));
    let backing = config.pools().flat_map(|(_, pool)| pool.backing.iter().flatten());
    let backing = Vec::from_iter(backing);
    // A backing node may be a slot itself.
    while let Some((_, it)) =
        backing.iter().find(|(slot, it)| wanted.contains(slot) && !wanted.contains(&it.label))
    {
        wanted.insert(&it.label);
    }
    let launching = config.pools().filter(|(_, pool)| !pool.has_slots());
    launching.flat_map(|(_, pool)| pool.labels.keys()).filter(|label| wanted.contains(label)).collect()
}

/// A trace in milliseconds has no other sign.
fn long_jobs(demand: &Demand) -> Option<String> {
    let long =
        demand.jobs.iter().filter(|job| job.nodes.iter().any(|it| it.runs > Duration::from_secs(24 * 3600)));
    (long.count() * 2 > demand.jobs.len())
        .then(|| "Most jobs run for more than a day. Is duration_s in seconds?".to_owned())
}

fn unoffered(config: &Config, demand: &Demand) -> Option<String> {
    let mut labels = BTreeSet::from_iter(demand.jobs.iter().flat_map(Job::labels));
    labels.retain(|label| !config.pools().any(|(_, pool)| pool.labels.contains_key(*label)));
    (!labels.is_empty()).then(|| format!("no pool offers {}, so those requests fail", names(labels)))
}

fn unmatched_tenants(config: &Config, demand: &Demand) -> Option<String> {
    let asking = BTreeSet::from_iter(demand.jobs.iter().filter_map(|job| job.tenant.as_ref()));
    let idle = Vec::from_iter(config.tenants.keys().filter(|it| !asking.contains(it)).map(|it| it.as_str()));
    (!idle.is_empty())
        .then(|| format!("no request has the tenant {}, so those limits hold nothing back", names(idle)))
}

/// Tells of the limits on cores or RAM that the replay cannot apply to some labels.
fn unsized_labels(config: &Config, demand: &Demand) -> Vec<String> {
    let launched = launched_labels(config, &demand.jobs);
    let doubt = |resource: &str| {
        let has = |amounts: &Resources| amounts.amount(resource) > Amount::ZERO;
        let limited =
            config.pools().filter(|(_, pool)| has(&pool.limits) || config.tenants.values().any(has));
        let labels = limited.flat_map(|(_, pool)| &pool.labels).filter(|(name, label)| {
            launched.contains(name) && !has(&label.cost) && !demand.sizes.get(*name).is_some_and(has)
        });
        let labels = BTreeSet::from_iter(labels.map(|(name, _)| name));
        (!labels.is_empty()).then(|| {
            format!(
                "{} does not hold back {}, whose size is in neither the file nor the history",
                limit_key(resource),
                names(labels)
            )
        })
    };
    [Resources::CORES, Resources::RAM].into_iter().filter_map(doubt).collect()
}

fn names<T: ToString>(all: impl IntoIterator<Item = T>) -> String {
    const MOST: usize = 10;
    let all = Vec::from_iter(all.into_iter().map(|it| it.to_string()));
    let shown = all[..all.len().min(MOST)].join(", ");
    if all.len() > MOST { format!("{shown} and {} more", all.len() - MOST) } else { shown }
}
