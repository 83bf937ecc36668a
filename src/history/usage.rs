//! Who has used how much: the history's nodes and failures, summed up by group.

use foldhash::HashMap;
use rusqlite::Row;
use serde::Serialize;
use serde_json::{Map, Value};
use slipway_model::statistics;
use slipway_model::time::Time;

use super::reader::{Gap, Reader};

/// A size is suggested from this many sampled jobs on.
const LEAST_JOBS: usize = 10;
/// A job with fewer samples may have ended before its real work showed.
const LEAST_SAMPLES: f64 = 3.0;
/// A sampled peak is a lower bound, and a job that passes its memory is killed.
const RAM_HEADROOM: f64 = 1.25;
const RAM_STEP_MIB: f64 = 64.0;
const STEPS_PER_CORE: f64 = 10.0;

/// What rows can be grouped by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum By {
    Tenant,
    Project,
    Job,
    Label,
    Pool,
}

impl By {
    /// Its keys in a row, which are columns of `nodes` too.
    pub fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Tenant => &["tenant"],
            Self::Project => &["project"],
            Self::Job => &["job"],
            Self::Label => &["label"],
            Self::Pool => &["provider", "pool"],
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub since: Time,
    pub until: Time,
    pub gaps: Vec<Gap>,
    /// The most node hours first.
    pub rows: Vec<UsageRow>,
}

#[derive(Debug, Serialize)]
pub struct UsageRow {
    #[serde(flatten)]
    pub keys: Map<String, Value>,
    pub nodes: u64,
    pub node_hours: f64,
    /// `None` if the size of no node is known.
    pub core_hours: Option<f64>,
    pub ram_gib_hours: Option<f64>,
    pub held_hours: f64,
    pub wait_median_seconds: Option<f64>,
    pub wait_p95_seconds: Option<f64>,
    pub failures: u64,
    pub mishaps: u64,
    #[serde(flatten)]
    pub of_label: Option<LabelFigures>,
}

#[derive(Debug, Serialize)]
pub struct LabelFigures {
    pub spare_share: Option<f64>,
    pub idle_hours: f64,
    pub sampled_nodes: usize,
    pub cores_asked: Option<f64>,
    pub cores_mean: Option<f64>,
    pub cores_peak: Option<f64>,
    pub cores_suggested: Option<f64>,
    pub ram_asked: Option<f64>,
    pub ram_mean: Option<f64>,
    pub ram_peak: Option<f64>,
    pub ram_suggested: Option<f64>,
}

#[derive(Default)]
struct Group {
    nodes: u64,
    seconds: f64,
    held_seconds: f64,
    idle_seconds: f64,
    waits: Vec<f32>,
    failures: u64,
    mishaps: u64,
    ran_out_of_memory: bool,
    /// How many nodes were spares, and of how many that is known.
    spares: (u32, u32),
    sampled_nodes: usize,
    cores: Size,
    ram: Size,
}

/// One resource of a group's nodes.
#[derive(Default)]
struct Size {
    /// What was asked for, times the seconds of use.
    seconds: Option<f64>,
    /// What the newest node has asked for, with its start.
    asked: Option<(f64, f64)>,
    samples: f64,
    sum: f64,
    peak: Option<f64>,
    /// The peak of each job that has enough samples.
    peaks: Vec<f32>,
}

/// The part of the time that a report covers.
#[derive(Clone, Copy)]
struct Window {
    since: f64,
    until: f64,
    /// The end of the last recording. Nothing is known of a node after that.
    recorded: f64,
}

impl Window {
    /// How much of a span is within. One that has not ended lasts while it is recorded.
    fn overlap(self, from: Option<f64>, to: Option<f64>) -> Option<f64> {
        let (from, to) = (from?.max(self.since), to.unwrap_or(self.recorded).min(self.until));
        (to >= self.since && from <= self.until).then(|| (to - from).max(0.0))
    }
}

/// The groups, by their keys' values. A lookup allocates nothing, as there is one for each of a million rows.
#[derive(Default)]
struct Groups {
    all: HashMap<Vec<u8>, (Vec<Value>, Group)>,
    key: Vec<u8>,
}

impl Groups {
    /// The group that the row's columns from `first` on name.
    fn of(&mut self, row: &Row, first: usize, count: usize) -> rusqlite::Result<&mut Group> {
        let value = |index| rusqlite::Result::<_>::Ok(row.get_ref(index)?.as_bytes_or_null()?);
        self.key.clear();
        for index in first..first + count {
            // Neither byte is in any UTF-8.
            self.key.extend(value(index)?.unwrap_or(&[0xFE]).iter().chain(&[0xFF]));
        }
        if !self.all.contains_key(&self.key) {
            let names =
                (first..first + count).map(|index| Ok(value(index)?.map(String::from_utf8_lossy).into()));
            self.all.insert(self.key.clone(), (names.collect::<rusqlite::Result<_>>()?, Group::default()));
        }
        self.all.get_mut(&self.key).map(|(_, group)| group).ok_or(rusqlite::Error::QueryReturnedNoRows)
    }
}

impl Reader {
    /// Sums up the time between `since` and `until`. A node that straddles either counts with its part within.
    pub fn usage(&self, by: &[By], since: Time, until: Time, now: Time) -> anyhow::Result<Report> {
        // One snapshot for all queries.
        let _snapshot = self.connection.unchecked_transaction()?;
        let last_gap = self.gaps(Time::EPOCH, now)?.pop().filter(|gap| gap.to >= now);
        let recorded = last_gap.map_or(now, |gap| gap.from).seconds();
        let window = Window { since: since.seconds(), until: until.seconds(), recorded };
        let keys = Vec::from_iter(by.iter().flat_map(|by| by.keys()).copied());
        let mut groups = Groups::default();
        self.add_nodes(&mut groups, &keys, window)?;
        self.add_failures(&mut groups, &keys, window)?;
        let has_label = by.contains(&By::Label);
        let groups = groups.all.into_values().filter(|(_, it)| {
            it.nodes + it.failures > 0 || it.held_seconds > 0.0 || (has_label && it.idle_seconds > 0.0)
        });
        let row = |(values, group): (Vec<Value>, Group)| {
            group.into_row(keys.iter().map(|key| (*key).to_owned()).zip(values).collect(), has_label)
        };
        let mut rows = Vec::from_iter(groups.map(row));
        rows.sort_by_cached_key(|row| {
            (std::cmp::Reverse(row.node_hours.to_bits()), Value::from(row.keys.clone()).to_string())
        });
        Ok(Report { since, until, gaps: self.gaps(since, until)?, rows })
    }

    fn add_nodes(&self, groups: &mut Groups, keys: &[&str], window: Window) -> rusqlite::Result<()> {
        const COLUMNS: &str = "ready, coalesce(started, finished), coalesce(finished, held, deleting, ended), held, \
            coalesce(deleting, ended), served - requested, was_spare, mishap, \
            cores, cores_samples, cores_sum, cores_peak, ram, ram_samples, ram_sum, ram_peak";
        const FIRST_KEY: usize = 16;
        for ended in ["ended >= ?2", "ended IS NULL AND ?2 NOT NULL"] {
            let query =
                format!("SELECT {COLUMNS}, {} FROM nodes WHERE {ended} AND site = ?1", keys.join(", "));
            let mut statement = self.connection.prepare(&query)?;
            let mut rows = statement.query((self.site, window.since))?;
            while let Some(row) = rows.next()? {
                groups.of(row, FIRST_KEY, keys.len())?.add_node(row, window)?;
            }
        }
        Ok(())
    }

    /// A request counts once for each of its labels. Zuul does not tell a request's project.
    fn add_failures(&self, groups: &mut Groups, keys: &[&str], window: Window) -> rusqlite::Result<()> {
        let column = |key: &&'_ str| match *key {
            "project" => "NULL".to_owned(),
            "label" => "each.value".to_owned(),
            other => other.to_owned(),
        };
        let labels = if keys.contains(&"label") { ", json_each(labels) AS each" } else { "" };
        let mut statement = self.connection.prepare(&format!(
            "SELECT DISTINCT requests.rowid, {} FROM requests{labels}
             WHERE outcome = 'failed' AND ended BETWEEN ? AND ? AND site = ?",
            Vec::from_iter(keys.iter().map(column)).join(", "),
        ))?;
        let mut rows = statement.query((window.since, window.until, self.site))?;
        while let Some(row) = rows.next()? {
            groups.of(row, 1, keys.len())?.failures += 1;
        }
        Ok(())
    }
}

impl Group {
    fn add_node(&mut self, row: &Row, window: Window) -> rusqlite::Result<()> {
        let number = |index: usize| row.get::<_, Option<f64>>(index);
        let (ready, started, finished) = (number(0)?, number(1)?, number(2)?);
        self.idle_seconds += window.overlap(ready, started.or(finished)).unwrap_or_default();
        if let Some(held) = number(3)? {
            self.held_seconds += window.overlap(Some(held), number(4)?).unwrap_or_default();
        }
        let Some((seconds, started)) = window.overlap(started, finished).zip(started) else { return Ok(()) };
        (self.nodes, self.seconds) = (self.nodes + 1, self.seconds + seconds);
        if started >= window.since {
            self.waits.extend(number(5)?.map(|wait| wait.max(0.0) as f32));
            let was_spare = number(6)?;
            self.spares = (
                self.spares.0 + u32::from(was_spare == Some(1.0)),
                self.spares.1 + u32::from(was_spare.is_some()),
            );
        }
        if let Some(mishap) = row.get_ref(7)?.as_str_or_null()? {
            self.mishaps += 1;
            self.ran_out_of_memory |= mishap == "out-of-memory";
        }
        let mut is_sampled = false;
        for (size, first) in [(&mut self.cores, 8), (&mut self.ram, 12)] {
            if let Some(asked) = number(first)? {
                *size.seconds.get_or_insert_default() += asked * seconds;
                size.asked = size.asked.filter(|(_, newest)| *newest > started).or(Some((asked, started)));
            }
            let Some(peak) = number(first + 3)? else { continue };
            let samples = row.get::<_, f64>(first + 1)?;
            (size.samples, size.sum) = (size.samples + samples, size.sum + row.get::<_, f64>(first + 2)?);
            size.peak = Some(size.peak.map_or(peak, |highest| highest.max(peak)));
            size.peaks.extend((samples >= LEAST_SAMPLES).then_some(peak as f32));
            is_sampled = true;
        }
        self.sampled_nodes += usize::from(is_sampled);
        Ok(())
    }

    fn into_row(mut self, keys: Map<String, Value>, has_label: bool) -> UsageRow {
        let hours = |seconds: f64| seconds / 3600.0;
        let mean = |size: &Size| (size.samples > 0.0).then(|| size.sum / size.samples);
        let asked = |size: &Size| size.asked.map(|(asked, _)| asked);
        let of_label = has_label.then(|| LabelFigures {
            spare_share: (self.spares.1 > 0).then(|| f64::from(self.spares.0) / f64::from(self.spares.1)),
            idle_hours: hours(self.idle_seconds),
            sampled_nodes: self.sampled_nodes,
            cores_asked: asked(&self.cores),
            cores_mean: mean(&self.cores),
            cores_peak: self.cores.peak,
            cores_suggested: self.suggested_cores(),
            ram_asked: asked(&self.ram),
            ram_mean: mean(&self.ram),
            ram_peak: self.ram.peak,
            ram_suggested: self.suggested_ram(),
        });
        UsageRow {
            keys,
            nodes: self.nodes,
            node_hours: hours(self.seconds),
            core_hours: self.cores.seconds.map(hours),
            ram_gib_hours: self.ram.seconds.map(|mib| hours(mib) / 1024.0),
            held_hours: hours(self.held_seconds),
            wait_median_seconds: percentile(&mut self.waits, 0.5),
            wait_p95_seconds: percentile(&mut self.waits, 0.95),
            failures: self.failures,
            mishaps: self.mishaps,
            of_label,
        }
    }

    /// Enough for the peak of 19 jobs in 20. Too few cores only slow a job down.
    fn suggested_cores(&mut self) -> Option<f64> {
        let is_enough = self.cores.peaks.len() >= LEAST_JOBS;
        let peak = percentile(&mut self.cores.peaks, 0.95).filter(|_| is_enough)?;
        Some((peak * STEPS_PER_CORE).ceil().max(1.0) / STEPS_PER_CORE)
    }

    /// Enough for every job. One that was killed for its memory needed more than it had, whatever its samples show.
    fn suggested_ram(&self) -> Option<f64> {
        let outgrown = self.ram.asked.filter(|_| self.ran_out_of_memory).map_or(0.0, |(asked, _)| asked);
        let peak = self.ram.peak.filter(|_| self.ram.peaks.len() >= LEAST_JOBS)?.max(outgrown);
        Some((peak * RAM_HEADROOM / RAM_STEP_MIB).ceil() * RAM_STEP_MIB)
    }
}

/// A percentile to a thousandth, as the further digits of an `f32` are noise.
fn percentile(values: &mut [f32], share: f64) -> Option<f64> {
    statistics::percentile(values, share).map(|value| (value * 1000.0).round() / 1000.0)
}
