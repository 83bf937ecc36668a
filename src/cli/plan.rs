//! `slipway plan`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use serde::Serialize;
use slipway_driver::limit_key;
use slipway_launcher::Setup;
use slipway_model::text::line;
use slipway_model::time::Time;
use slipway_model::{Contender, Mirror};
use slipway_planner::explain::{AffectedNode, Fate, Impact, text};
use slipway_yaml::{Finding, Severity};

use super::{Format, print, program, snapshot};
use crate::config::changes::{self, Change};
use crate::config::{Files, Loader, errors, gate};

/// The exit status if jobs would fail or nodes be stranded.
const HARMFUL: u8 = 3;
/// The most requests that the text lists.
const MAX_REQUESTS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// The proposed file. The one given with -c is the current one
    #[arg(value_name = "NEW", value_parser = program::path())]
    new: PathBuf,
    /// Compare only the files, without trying ZooKeeper
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    /// Whether the site's nodes and requests were looked at.
    live: bool,
    harmful: bool,
    changes: Vec<Change>,
    /// What the new file adds to the warnings of `config-validate`.
    warnings: Vec<String>,
    #[serde(flatten)]
    impact: Impact,
}

pub async fn run(args: Args, loader: &Loader) -> anyhow::Result<ExitCode> {
    let (current, known) = read(loader, &loader.files).context("the current file cannot be used")?;
    let proposed = read(loader, &Files { main: args.new, ..loader.files.clone() });
    let (new, findings) = proposed
        .and_then(|(new, findings)| gate::ensure_no_new_error(&known, &findings).map(|()| (new, findings)))
        .context("a launcher would refuse the new file")?;
    let (old_tree, new_tree) = (&current.zookeeper, &new.zookeeper);
    let mut warnings = gate::new_findings(&known, &findings, |it| it.severity == Severity::Warning);
    if old_tree != new_tree && !old_tree.is_same_tree(new_tree) {
        warnings.push(
            "the new file names another ZooKeeper tree, so no launcher would serve this one".to_owned(),
        );
    }

    let on = |mirror: &Mirror| Impact::of(&current, &new, mirror, Time::now());
    let live = match args.offline {
        true => None,
        false => snapshot(loader, |store| on(store.mirror())).await.inspect_err(explain_offline).ok(),
    };
    let (is_live, impact) =
        (live.is_some(), live.unwrap_or_else(|| on(&Mirror::new(Contender::new(uuid::Uuid::nil())))));
    let (harmful, changes) =
        (impact.does_harm() || old_tree.chroot != new_tree.chroot, changes::between(&current, &new));
    let report = Report { live: is_live, harmful, changes, warnings, impact };
    print(if args.format.json { serde_json::to_string(&report)? } else { report.text() })?;
    Ok(if harmful { ExitCode::from(HARMFUL) } else { ExitCode::SUCCESS })
}

/// A merge gate has neither the secure file nor ZooKeeper's certificates.
fn read(loader: &Loader, files: &Files) -> anyhow::Result<(Setup, Vec<Finding>)> {
    let files = Files { secure: files.secure.clone().filter(|path| path.exists()), main: files.main.clone() };
    let (setup, findings) = files.read()?.parse(loader.drivers, &loader.environment);
    Ok((setup.ok_or_else(|| errors(&findings))?, findings))
}

fn explain_offline(error: &anyhow::Error) {
    eprintln!("{}", line(&format!("Comparing only the files: {error:#}")));
}

impl Report {
    fn text(&self) -> String {
        let Impact { lost_labels, deleted, stranded, limits, leftover_drains, .. } = &self.impact;
        let limits = limits.iter().map(|it| {
            format!(
                "{}: {} would be {}, and {} is in use",
                it.scope,
                limit_key(&it.resource),
                it.limit,
                it.used
            )
        });
        let sections = [
            ("Changes", Vec::from_iter(self.changes.iter().map(Change::to_string))),
            ("New warnings", self.warnings.clone()),
            (
                "Labels that lose their last pool, so that their jobs would fail",
                lost_labels.iter().map(ToString::to_string).collect(),
            ),
            ("Nodes that would be deleted", deleted.iter().map(node).collect()),
            (
                "Nodes that a restart would strand; drain their provider first",
                stranded.iter().map(node).collect(),
            ),
            ("Limits below the present use, under which new nodes would wait", limits.collect()),
            (
                "Drains to resume afterwards, or requests keep waiting for their pools",
                leftover_drains.iter().map(ToString::to_string).collect(),
            ),
            ("Queued requests", self.requests()),
        ];
        let section = |(title, lines): (&str, Vec<String>)| {
            (!lines.is_empty()).then(|| {
                format!("{title}:\n{}", String::from_iter(lines.iter().map(|it| format!("  {}\n", line(it)))))
            })
        };
        let mut parts = Vec::from_iter(sections.into_iter().filter_map(section));
        let verdict = match (self.harmful, self.changes.is_empty(), self.live) {
            (true, ..) => "This change would fail jobs or strand nodes.",
            (_, true, _) => "Nothing changes.",
            (_, _, true) => "No job would fail, and no node be stranded.",
            (_, _, false) => "No label loses its last pool.",
        };
        parts.push(format!(
            "{verdict}{}",
            if self.live { "" } else { " Nodes and requests were not looked at." }
        ));
        parts.join("\n")
    }

    /// The totals, and the requests whose outcome changes, those that would fail first.
    fn requests(&self) -> Vec<String> {
        let all = &self.impact.requests;
        let count = |is_it: fn(&Fate) -> bool| all.iter().filter(|it| is_it(&it.fate)).count();
        let (start, fail) =
            (count(|it| matches!(it, Fate::Start(_))), count(|it| matches!(it, Fate::Fail { .. })));
        let totals = format!("{start} would start, {} wait and {fail} fail", all.len() - start - fail);
        let mut changed = Vec::from_iter(all.iter().filter(|it| it.changed));
        changed.sort_by_key(|it| !matches!(it.fate, Fate::Fail { .. }));
        let listed = changed
            .iter()
            .take(MAX_REQUESTS)
            .map(|it| format!("{} for {} would {}", it.request, it.labels.join(", "), it.fate));
        let more = changed.len().checked_sub(MAX_REQUESTS).filter(|more| *more > 0);
        let more =
            more.map(|more| format!("--json has {} whose outcome changes", text::count(more, "other")));
        (!all.is_empty()).then_some(totals).into_iter().chain(listed).chain(more).collect()
    }
}

fn node(AffectedNode { id, label, pool, state, reason }: &AffectedNode) -> String {
    format!("{id} ({label} in {pool}, {state}): {reason}")
}
