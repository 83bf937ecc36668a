//! `slipway plan`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use futures::future::{OptionFuture, join_all};
use serde::Serialize;
use slipway_driver::{Error, ErrorKind, ExternalRef, ProviderName, limit_key};
use slipway_launcher::{BackendConfig, Setup, bounded};
use slipway_model::records::{Node, NodeState};
use slipway_model::text::line;
use slipway_model::time::Time;
use slipway_model::{Contender, Mirror};
use slipway_planner::explain::{AffectedNode, Fate, Impact, Probes, text};
use slipway_yaml::{Finding, Severity};
use slipway_zookeeper::AccessMode;
use tokio::time::timeout;

use super::records::while_reading;
use super::{Format, print, program, with_store};
use crate::config::changes::{self, Change};
use crate::config::{Files, Loader, Texts, errors, gate};

/// The exit status if jobs would fail or nodes be stranded.
const HARMFUL: u8 = 3;
/// The most requests that the text lists.
const MAX_REQUESTS: usize = 20;
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// The proposed file. The one given with -c is the current one
    #[arg(value_name = "NEW", value_parser = program::path())]
    new: PathBuf,
    /// Compare only the files, without trying ZooKeeper or any backend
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
    /// What the new file adds to the warnings of `config-validate`, and what could not be checked.
    warnings: Vec<String>,
    #[serde(flatten)]
    impact: Impact,
}

pub async fn run(args: Args, loader: &Loader) -> anyhow::Result<ExitCode> {
    let (current, known) =
        parse(loader, &readable(&loader.files).read()?).context("the current file cannot be used")?;
    let proposed = Files { main: args.new, ..loader.files.clone() };
    let texts = readable(&proposed).read()?;
    let (new, findings) = parse(loader, &texts)
        .and_then(|(new, findings)| gate::ensure_no_new_error(&known, &findings).map(|()| (new, findings)))
        .context("a launcher would refuse the new file")?;
    let mut warnings = gate::new_findings(&known, &findings, |it| it.severity == Severity::Warning);
    warnings.extend(cautions(&current, &known, &new));

    let on = |probes, mirror: &Mirror| Impact::of(&current, &new, probes, mirror, Time::now());
    let mut loses_nodes = false;
    let live = with_store(loader, AccessMode::ReadOnly, async |store| {
        let (probes, doubts) = while_reading(store, probe_changed(&current, &new)).await?;
        warnings.extend(doubts);
        let nodes = samples(&probes, store.mirror());
        let lost = while_reading(store, out_of_reach(&current, &new, nodes)).await?;
        loses_nodes = !lost.is_empty();
        warnings.extend(lost);
        Ok(on(probes, store.mirror()))
    });
    let live = OptionFuture::from((!args.offline).then_some(live))
        .await
        .and_then(|it| it.inspect_err(explain_offline).ok());
    let is_live = live.is_some();
    let impact = live.unwrap_or_else(|| on(Probes::new(), &Mirror::new(Contender::new(uuid::Uuid::nil()))));
    let removed = current.providers.keys().filter(|name| !is_live && !new.providers.contains_key(*name));
    warnings.extend(
        removed
            .map(|name| format!("provider {name} goes, so drain it first, or a restart strands its nodes")),
    );
    let harmful = impact.does_harm() || loses_nodes || current.zookeeper.chroot != new.zookeeper.chroot;
    let report =
        Report { live: is_live, harmful, changes: changes::between(&current, &new), warnings, impact };
    print(if args.format.json { serde_json::to_string(&report)? } else { report.text() })?;
    Ok(if harmful { ExitCode::from(HARMFUL) } else { ExitCode::SUCCESS })
}

/// A merge gate has neither the secure file nor ZooKeeper's certificates.
fn readable(files: &Files) -> Files {
    Files { secure: files.secure.clone().filter(|path| path.exists()), main: files.main.clone() }
}

fn parse(loader: &Loader, texts: &Texts) -> anyhow::Result<(Setup, Vec<Finding>)> {
    let (setup, findings) = texts.parse(loader.drivers, &loader.environment);
    Ok((setup.ok_or_else(|| errors(&findings))?, findings))
}

fn cautions(current: &Setup, known: &[Finding], new: &Setup) -> Vec<String> {
    let mut cautions = Vec::new();
    if let Some(error) = known.iter().find(|it| gate::is_error(it)) {
        cautions
            .push(format!("the current file may have been refused, and so not be the one in force: {error}"));
    }
    if current.zookeeper != new.zookeeper && !current.zookeeper.is_same_tree(&new.zookeeper) {
        cautions.push(
            "the new file names another ZooKeeper tree, so no launcher would serve this one".to_owned(),
        );
    }
    cautions
}

/// Probes the providers whose settings change. A failure counts against the new ones only if the current ones work, since
/// this host may lack the credentials. The second value has what has failed.
async fn probe_changed(current: &Setup, new: &Setup) -> (Probes, Vec<String>) {
    let probe = async |config: &BackendConfig| {
        let late =
            |_| Err(Error::new(ErrorKind::Outage, format!("no answer within {} s", PROBE_TIMEOUT.as_secs())));
        timeout(PROBE_TIMEOUT, bounded(config.backend().probe())).await.unwrap_or_else(late)
    };
    let changed = new.backends.iter().filter(|(name, config)| {
        current.backends.get(*name).is_none_or(|old| old.source != config.source)
            && !new.providers[*name].has_hosts()
    });
    let results = join_all(changed.map(async |(name, config)| {
        let (result, old) = (probe(config).await, current.backends.get(name));
        let is_telling =
            result.is_ok() || OptionFuture::from(old.map(probe)).await.is_some_and(|it| it.is_ok());
        (name, result, is_telling)
    }));
    let (mut probes, mut failures) = (Probes::new(), Vec::new());
    for (name, result, is_telling) in results.await {
        let verdict = if is_telling { "would be unreachable" } else { "could not be checked" };
        failures.extend(result.as_ref().err().map(|error| format!("provider {name} {verdict}: {error}")));
        let labels = result.iter().flat_map(|status| &status.labels);
        failures.extend(labels.filter_map(|((pool, label), it)| {
            Some(format!("label {name}/{pool}/{label}: {}", it.as_ref().err()?))
        }));
        probes.extend(is_telling.then(|| (name.clone(), result)));
    }
    (probes, failures)
}

/// The oldest ready or busy node of each changed provider whose probe has worked.
fn samples(probes: &Probes, mirror: &Mirror) -> Vec<(ProviderName, ExternalRef)> {
    let sample = |provider: &ProviderName| {
        let mut nodes = mirror.nodes().iter().filter_map(|(id, entry)| Some((id, entry.record()?)));
        let is_up = |node: &Node| matches!(node.state, NodeState::Ready | NodeState::InUse | NodeState::Hold);
        let (id, node) = nodes.find(|(_, node)| node.provider == *provider && is_up(node))?;
        Some((provider.clone(), node.external_ref(id)))
    };
    probes.iter().filter(|(_, result)| result.is_ok()).filter_map(|(provider, _)| sample(provider)).collect()
}

/// Tells of the nodes that only the current settings can reach, as when the new login is another account's.
async fn out_of_reach(current: &Setup, new: &Setup, nodes: Vec<(ProviderName, ExternalRef)>) -> Vec<String> {
    let fault = async |config: &BackendConfig, resource: &ExternalRef| {
        let backend = config.backend();
        timeout(PROBE_TIMEOUT, bounded(backend.checking()?.is_deleted(resource))).await.ok()?.err()
    };
    let lost = nodes.iter().map(async |(provider, node)| {
        let error = fault(new.backends.get(provider)?, node).await?;
        fault(current.backends.get(provider)?, node)
            .await
            .is_none()
            .then(|| format!("provider {provider} could not delete its nodes, so drain it first: {error}"))
    });
    join_all(lost).await.into_iter().flatten().collect()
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
            ("Warnings", self.warnings.clone()),
            (
                "Labels that lose their last pool, so that their jobs would fail",
                lost_labels.iter().map(ToString::to_string).collect(),
            ),
            ("Nodes that would be deleted", deleted.iter().map(node).collect()),
            ("Nodes that a restart would strand", stranded.iter().map(node).collect()),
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
            if self.live { "" } else { " Nodes, requests and backends were not looked at." }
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
