//! The answer of `slipway replay`, as text and as JSON.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Map, Value, json};
use slipway_driver::LabelName;
use slipway_launcher::replay::{Figures, Outcome, mean_and_p95};
use slipway_model::text::line;
use slipway_planner::explain::text::{count, table};

use super::source::RecordedWaits;
use crate::history::story::length;

/// A smaller difference in hours is none.
const NEGLIGIBLE: f64 = 0.005;

pub struct Report {
    /// The file of `-c`, and then that of `--against`.
    pub files: Vec<(PathBuf, Outcome)>,
    pub recorded: Option<RecordedWaits>,
    pub advice: Option<Vec<Advice>>,
    pub warnings: Vec<String>,
}

/// What one change would do to the totals.
#[derive(Serialize)]
pub struct Advice {
    change: String,
    mean_wait: f64,
    /// Negative if requests would wait longer.
    wait_hours_saved: f64,
    /// Negative if node time is saved.
    extra_node_hours: f64,
    /// `None` if the change gives one of the two for nothing.
    wait_hours_per_node_hour: Option<f64>,
}

impl Advice {
    /// Changes that shorten waits come first, the free ones before the best buys. Then come those that save node time,
    /// the least harmful first. The rest are left out, as is any that makes more requests fail.
    pub fn ranked<'a>(now: &Outcome, tried: impl Iterator<Item = (String, &'a Outcome)>) -> Vec<Self> {
        let advice = tried.filter(|(_, it)| it.total.failed <= now.total.failed).map(
            |(change, Outcome { total, .. })| {
                let difference = |hours: f64| if hours.abs() < NEGLIGIBLE { 0.0 } else { round(hours) };
                let served = (total.requests - total.failed) as f64;
                let saved = difference((now.total.mean_wait - total.mean_wait) * served / 3600.0);
                let extra = difference(total.node_hours - now.total.node_hours);
                let rate = (saved * extra > 0.0).then(|| round(saved / extra));
                Self {
                    change,
                    mean_wait: round(total.mean_wait),
                    wait_hours_saved: saved,
                    extra_node_hours: extra,
                    wait_hours_per_node_hour: rate,
                }
            },
        );
        let mut advice =
            Vec::from_iter(advice.filter(|it| it.wait_hours_saved > 0.0 || it.extra_node_hours < 0.0));
        let rank = |it: &Self| match (it.wait_hours_saved > 0.0, it.wait_hours_per_node_hour) {
            (true, None) => (0, -it.wait_hours_saved),
            (true, Some(rate)) => (1, -rate),
            (false, None) => (2, it.extra_node_hours),
            (false, Some(rate)) => (3, rate),
        };
        advice.sort_by(|one, other| {
            rank(one).0.cmp(&rank(other).0).then(rank(one).1.total_cmp(&rank(other).1))
        });
        advice
    }
}

fn round(value: f64) -> f64 {
    (value * 1e4).round() / 1e4 + 0.0
}

impl Report {
    /// The real mean and 95th percentile of a label's waits, or of all.
    fn recorded(&self, label: Option<&LabelName>) -> Option<(f64, f64)> {
        let recorded = self.recorded.as_ref()?;
        let waits = label.map_or(Some(&recorded.total), |label| recorded.labels.get(label))?;
        Some(mean_and_p95(&mut waits.clone()))
    }

    pub fn json(&self) -> Value {
        let figures = |label: Option<&LabelName>, it: &Figures| {
            let limits = it.limit_waits.iter().map(|(limit, wait)| {
                json!({"kind": limit.kind(), "of": limit.owner().to_string(), "mean_wait": round(*wait)})
            });
            let recorded = self
                .recorded(label)
                .map(|(mean, p95)| json!({"mean_wait": round(mean), "p95_wait": round(p95)}));
            json!({
                "requests": it.requests,
                "failed": it.failed,
                "mean_wait": round(it.mean_wait),
                "p95_wait": round(it.p95_wait),
                "boot_wait": round(it.boot_wait()),
                "limit_waits": Vec::from_iter(limits),
                "idle_hours": round(it.idle_hours),
                "node_hours": round(it.node_hours),
                "recorded": recorded,
            })
        };
        let of_file = |(path, Outcome { labels, total }): &(PathBuf, Outcome)| {
            let labels = Map::from_iter(
                labels.iter().map(|(label, it)| (label.to_string(), figures(Some(label), it))),
            );
            json!({"file": path.to_string_lossy(), "labels": labels, "total": figures(None, total)})
        };
        let mut all = of_file(&self.files[0]);
        all["against"] = json!(self.files.get(1).map(of_file));
        (all["advice"], all["warnings"]) = (json!(self.advice), json!(self.warnings));
        all
    }

    pub fn text(&self) -> String {
        let paths = Vec::from_iter(self.files.iter().map(|(path, _)| line(&path.to_string_lossy())));
        let requests = count(self.files[0].1.total.requests, "request");
        let mut parts = vec![format!("{requests} with {}", paths.join(" -> ")), self.labels()];
        parts.extend(self.limits());
        parts.extend(self.advice.as_deref().map(advice_text).unwrap_or_default());
        parts.extend(
            (!self.warnings.is_empty())
                .then(|| Vec::from_iter(self.warnings.iter().map(|it| line(it))).join("\n")),
        );
        parts.join("\n\n")
    }

    /// Each label, and then `None` for all together if there are several.
    fn rows(&self) -> Vec<Option<&LabelName>> {
        let labels = BTreeSet::from_iter(self.files.iter().flat_map(|(_, it)| it.labels.keys()));
        let total = (labels.len() > 1).then_some(None);
        labels.into_iter().map(Some).chain(total).collect()
    }

    /// One figure of each file, or just one if they agree.
    fn cell(&self, label: Option<&LabelName>, show: impl Fn(&Figures) -> Option<String>) -> String {
        let figures =
            self.files.iter().map(|(_, it)| label.map_or(Some(&it.total), |label| it.labels.get(label)));
        let mut shown =
            Vec::from_iter(figures.map(|it| it.and_then(&show).unwrap_or_else(|| "-".to_owned())));
        shown.dedup();
        shown.join(" -> ")
    }

    fn labels(&self) -> String {
        let mut header =
            vec!["LABEL", "REQUESTS", "FAILED", "MEAN WAIT", "OF IT BOOT", "P95 WAIT", "IDLE-H", "NODE-H"];
        header.extend(self.recorded.iter().flat_map(|_| ["RECORDED MEAN", "RECORDED P95"]));
        let row = |label: Option<&LabelName>| {
            let wait = |of: fn(&Figures) -> f64| {
                self.cell(label, |it| (it.requests > it.failed).then(|| length(of(it))))
            };
            let mut cells = vec![
                name(label),
                self.cell(label, |it| Some(it.requests.to_string())),
                self.cell(label, |it| Some(it.failed.to_string())),
                wait(|it| it.mean_wait),
                wait(Figures::boot_wait),
                wait(|it| it.p95_wait),
                self.cell(label, |it| Some(hours(it.idle_hours))),
                self.cell(label, |it| Some(hours(it.node_hours))),
            ];
            cells
                .extend(self.recorded(label).into_iter().flat_map(|(mean, p95)| [length(mean), length(p95)]));
            cells
        };
        table(header, self.rows().into_iter().map(row))
    }

    fn limits(&self) -> Option<String> {
        let limits = BTreeSet::from_iter(self.files.iter().flat_map(|(_, it)| it.total.limit_waits.keys()));
        let rows = limits.iter().flat_map(|limit| {
            self.rows().into_iter().filter_map(move |label| {
                let wait = self.cell(label, |it| it.limit_waits.get(limit).copied().map(length));
                (wait != "-").then(|| [limit.kind().to_owned(), limit.owner().to_string(), name(label), wait])
            })
        });
        (!limits.is_empty()).then(|| table(["WAITED FOR", "OF", "LABEL", "OF THE MEAN WAIT"], rows))
    }
}

fn name(label: Option<&LabelName>) -> String {
    label.map_or_else(|| "(all)".to_owned(), ToString::to_string)
}

fn hours(hours: f64) -> String {
    if hours.abs() < 100.0 { format!("{hours:.2}") } else { format!("{hours:.0}") }
}

fn advice_text(advice: &[Advice]) -> Vec<String> {
    let part = |header: [&str; 5], sign: f64| {
        let of_part = advice.iter().filter(|it| (it.wait_hours_saved > 0.0) == (sign > 0.0));
        let rows = Vec::from_iter(of_part.map(|it| {
            let rate =
                it.wait_hours_per_node_hour.map_or_else(|| "free".to_owned(), |rate| length(rate * 3600.0));
            let [wait, nodes] = [it.wait_hours_saved, it.extra_node_hours].map(|it| hours(sign * it + 0.0));
            [it.change.clone(), length(it.mean_wait), wait, nodes, rate]
        }));
        (!rows.is_empty()).then(|| table(header, rows))
    };
    let shorter = part(["TO WAIT LESS", "MEAN WAIT", "WAIT-H SAVED", "NODE-H MORE", "WAIT PER NODE-H"], 1.0);
    let cheaper =
        part(["TO SPEND LESS", "MEAN WAIT", "WAIT-H MORE", "NODE-H SAVED", "WAIT PER NODE-H"], -1.0);
    let shorter = shorter.unwrap_or_else(|| "No change that was tried would shorten the waits.".to_owned());
    [shorter].into_iter().chain(cheaper).collect()
}
