//! `slipway usage`.

use std::collections::HashSet;
use std::process::ExitCode;

use anyhow::ensure;
use serde_json::{Map, Value, json};
use slipway_model::text::line;
use slipway_model::time::Time;
use slipway_planner::explain::text;

use super::{Format, print, values};
use crate::config::Loader;
use crate::history::story::{gap_lines, length};
use crate::history::usage::{By, Report, UsageRow};
use crate::history::{Places, Reader};

/// A table's columns, each with its key in a row.
const FIGURES: [(&str, &str); 9] = [
    ("nodes", "NODES"),
    ("node_hours", "NODE-H"),
    ("core_hours", "CORE-H"),
    ("ram_gib_hours", "RAM GiB-H"),
    ("held_hours", "HELD-H"),
    ("wait_median_seconds", "WAIT"),
    ("wait_p95_seconds", "WAIT P95"),
    ("failures", "FAILED"),
    ("mishaps", "MISHAPS"),
];
const OF_LABELS: [(&str, &str); 2] = [("spare_share", "SPARES"), ("idle_hours", "IDLE-H")];
const SIZES: [(&str, &str); 9] = [
    ("sampled_nodes", "SAMPLED"),
    ("cores_asked", "CORES"),
    ("cores_mean", "MEAN"),
    ("cores_peak", "PEAK"),
    ("cores_suggested", "SUGGESTED"),
    ("ram_asked", "RAM (MiB)"),
    ("ram_mean", "MEAN"),
    ("ram_peak", "PEAK"),
    ("ram_suggested", "SUGGESTED"),
];

#[derive(clap::Args)]
pub struct Args {
    /// What to group by. Give several with commas
    #[arg(long, value_delimiter = ',', default_value = "tenant", ignore_case = true)]
    by: Vec<By>,
    /// The start: a length such as 12h, or a date
    #[arg(long, value_name = "WHEN", default_value = "30d", value_parser = values::moment)]
    since: Time,
    /// The end, in the same forms [default: now]
    #[arg(long, value_name = "WHEN", value_parser = values::moment)]
    until: Option<Time>,
    /// Print CSV, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(Args { mut by, since, until, csv, format }: Args, loader: &Loader) -> anyhow::Result<ExitCode> {
    let now = Time::now();
    let until = until.map_or(now, |until| until.min(now));
    ensure!(
        since < until,
        "--since ({}; by default 30 days ago) must be before {}",
        since.with_date(),
        until.with_date()
    );
    let mut seen = HashSet::new();
    by.retain(|by| seen.insert(*by));
    let report =
        Reader::open(&Places::from_environment(), &*loader.load_offline()?)?.usage(&by, since, until, now)?;
    let keys = Vec::from_iter(by.iter().flat_map(|by| by.keys()).copied());
    let of_labels = by.contains(&By::Label);
    if format.json {
        print(json!(report))?;
    } else if csv {
        gap_lines(&report.gaps).iter().for_each(|gap| eprintln!("{gap}"));
        print(as_csv(&report, &keys, of_labels)?.trim_end_matches('\n'))?;
    } else {
        print(as_text(&report, &keys, of_labels))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn cells(row: &UsageRow) -> Map<String, Value> {
    if let Value::Object(cells) = json!(row) { cells } else { Map::new() }
}

fn as_csv(report: &Report, keys: &[&str], of_labels: bool) -> anyhow::Result<String> {
    let figures = FIGURES.iter().chain(OF_LABELS.iter().chain(&SIZES).filter(|_| of_labels));
    let columns = Vec::from_iter(keys.iter().copied().chain(figures.map(|(key, _)| *key)));
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(&columns)?;
    for cells in report.rows.iter().map(cells) {
        writer.write_record(columns.iter().map(|column| match &cells[*column] {
            Value::String(name) => spreadsheet_text(name),
            Value::Number(number) => {
                number.as_f64().map_or_else(String::new, |it| ((it * 1e6).round() / 1e6).to_string())
            }
            _ => String::new(),
        }))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A spreadsheet runs a cell that starts like a formula, and turns one such as `1.10` or `3-4` into a number or a date.
/// A leading apostrophe keeps it text. In some locales a semicolon begins a cell too.
fn spreadsheet_text(name: &str) -> String {
    let guard = |part: &str| {
        let is_text = part.is_empty() || part.starts_with(|c: char| c.is_alphabetic() || c == '_');
        let is_truth = ["true", "false"].iter().any(|word| part.eq_ignore_ascii_case(word));
        if is_text && !is_truth { part.to_owned() } else { format!("'{part}") }
    };
    Vec::from_iter(line(name).split(';').map(guard)).join(";")
}

fn as_text(report: &Report, keys: &[&str], of_labels: bool) -> String {
    let table = |figures: &[&[(&str, &str)]], rows: Vec<&UsageRow>| {
        let headers = keys.iter().map(|key| (*key, key.to_uppercase()));
        let figures = figures.iter().copied().flatten().map(|(key, header)| (*key, (*header).to_owned()));
        let (columns, headers): (Vec<_>, Vec<_>) = headers.chain(figures).unzip();
        let row =
            |cells: Map<String, Value>| Vec::from_iter(columns.iter().map(|key| cell(key, &cells[*key])));
        text::table(headers, rows.into_iter().map(cells).map(row))
    };
    let mut parts = vec![format!("From {} to {}", report.since.with_date(), report.until.with_date())];
    parts.push(match report.rows.is_empty() {
        true => "No node was used, and no request failed.".to_owned(),
        false => table(&[&FIGURES, if of_labels { &OF_LABELS } else { &[] }], report.rows.iter().collect()),
    });
    let sampled = Vec::from_iter(
        report.rows.iter().filter(|row| row.of_label.as_ref().is_some_and(|it| it.sampled_nodes > 0)),
    );
    parts.extend((!sampled.is_empty()).then(|| table(&[&SIZES], sampled)));
    parts.extend((!report.gaps.is_empty()).then(|| gap_lines(&report.gaps).join("\n")));
    parts.join("\n\n")
}

fn cell(key: &str, value: &Value) -> String {
    match (value, value.as_f64()) {
        (Value::String(name), _) => name.clone(),
        (_, None) => "-".to_owned(),
        (_, Some(share)) if key.ends_with("_share") => format!("{:.0}%", share * 100.0),
        (_, Some(seconds)) if key.ends_with("_seconds") => length(seconds),
        (_, Some(number)) if key.ends_with("_hours") || key.starts_with("cores_") => format!("{number:.2}"),
        (_, Some(number)) => format!("{number:.0}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_becomes_a_formula_a_number_or_a_date() {
        for name in ["=1+1", "+A1", "-2", "@SUM(A1)", " =1", "1.10", "3-4", "TRUE", "'quoted", "＝1"] {
            assert_eq!(spreadsheet_text(name), format!("'{name}"));
        }
        assert_eq!(
            ["tox-py3.12", "a;=1", "a\n=1", "über"].map(spreadsheet_text),
            ["tox-py3.12", "a;'=1", r"a\n=1", "über"]
        );
    }
}
