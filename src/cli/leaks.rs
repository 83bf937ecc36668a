//! `slipway leaks`: resources without a record, and records that no launcher will delete.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::future::{OptionFuture, join_all};
use serde::Serialize;
use serde_json::json;
use slipway_driver::{Artifact, Backend, Error, ExternalObject, Name, NodeId, ProviderName, SiteId};
use slipway_launcher::{Setup, audit, bounded};
use slipway_model::config::Config;
use slipway_model::records::{Node, NodeState};
use slipway_model::text::line;
use slipway_model::time::Time;
use slipway_model::{Baseline, Mirror};
use slipway_planner::audit::Audit;
use slipway_planner::{LauncherState, PlanningInput};
use slipway_zookeeper::{AccessMode, Session, Store};

use super::records::{self, while_reading};
use super::{Format, confirm, open, print};
use crate::config::Loader;
use crate::observe::tables::Table;

/// No deletion that works takes this long.
const FAILING_AFTER: Duration = Duration::from_secs(10 * 60);
pub(super) const STRANDED_ADVICE: &str = "run `slipway -c FILE delete --now ID` with a file that has the provider. \
    Once `slipway leaks` lists the node, `slipway leaks --delete ID` removes only the record";

#[derive(clap::Args)]
pub struct Args {
    /// Delete these, by the names that the list shows
    #[arg(long, value_name = "NAME", num_args = 1..)]
    delete: Vec<String>,
    /// Only this provider's
    #[arg(long)]
    provider: Option<ProviderName>,
    /// Don't ask before deleting
    #[arg(long, requires = "delete")]
    force: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, PartialEq, Serialize)]
struct Finding {
    name: String,
    provider: ProviderName,
    kind: Name,
    node: NodeId,
    site: Option<SiteId>,
    reason: String,
    /// The resource. `None` for a record.
    #[serde(skip)]
    resource: Option<ExternalObject>,
}

#[derive(Default, Serialize)]
struct Report {
    site: Option<SiteId>,
    leaks: Vec<Finding>,
    unclaimed: Vec<Finding>,
    stuck: Vec<Finding>,
    records: Vec<Finding>,
    /// Why some providers' resources could not be listed.
    errors: Vec<String>,
}

pub async fn run(args: Args, loader: &Loader) -> anyhow::Result<ExitCode> {
    let config = loader.load()?;
    let mut store = open(loader, AccessMode::ReadOnly).await?;
    let result = match args.delete.is_empty() {
        true => show(&args, &config, &mut store).await,
        false => delete(&args, &config, &mut store).await,
    };
    store.close().await;
    result
}

async fn show(args: &Args, config: &Setup, store: &mut Store) -> anyhow::Result<ExitCode> {
    let report = Report::gather(args.provider.as_ref(), config, store).await?;
    print(if args.format.json { json!(report).to_string() } else { report.text() })?;
    report.errors.iter().for_each(|error| eprintln!("slipway: {}", line(error)));
    Ok(if report.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn delete(args: &Args, config: &Setup, store: &mut Store) -> anyhow::Result<ExitCode> {
    let chosen = Report::gather(args.provider.as_ref(), config, store).await?.choose(&args.delete)?;
    if !args.force {
        eprintln!("{}", table(&chosen));
        if chosen
            .iter()
            .any(|it| it.resource.is_some() && it.site.as_ref() != store.mirror().site().map(|it| &it.id))
        {
            eprintln!(
                "A job of another site, or of this one before ZooKeeper lost its data, may be using these."
            );
        }
        let answer = tokio::task::spawn_blocking(|| confirm(std::io::stderr(), "Delete them?"));
        let is_confirmed = while_reading(store, answer).await??.context("nothing was deleted")?;
        ensure!(is_confirmed, "nothing was deleted");
        let now = Report::gather(args.provider.as_ref(), config, store).await?.choose(&args.delete)?;
        ensure!(now == chosen, "they have changed since the question, so nothing was deleted");
    }
    let backends = Vec::from_iter(config.backends.iter().map(|(name, it)| (name, it.backend())));
    let deletions = join_all(chosen.iter().map(async |finding| {
        let (resource, (_, backend)) =
            (finding.resource.as_ref()?, backends.iter().find(|(name, _)| **name == finding.provider)?);
        eprintln!("Deleting {} of provider {}", line(&finding.name), finding.provider);
        Some(slipway_launcher::delete(&**backend, &resource.resource()).await)
    }));
    let (mut deleted, mut errors) = (Vec::new(), Vec::new());
    for (finding, outcome) in chosen.iter().zip(while_reading(store, deletions).await?) {
        let outcome = match outcome {
            Some(outcome) => outcome.map_err(Into::into),
            None => records::remove(store, &finding.node).await,
        };
        match outcome {
            Ok(()) => deleted.push(finding),
            Err(error) => errors.push(format!("cannot delete {}: {error:#}", finding.name)),
        }
    }
    if args.format.json {
        print(json!({"deleted": deleted, "errors": errors}))?;
    } else {
        deleted.iter().try_for_each(|it| print(line(&format!("Deleted {}", it.name))))?;
    }
    errors.iter().for_each(|error| eprintln!("slipway: {}", line(error)));
    Ok(if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The provider's resources that have no record, and why there may be more.
pub(super) async fn audit(
    session: &dyn Session,
    provider: &ProviderName,
    backend: &dyn Backend,
) -> anyhow::Result<(Audit, Vec<Error>)> {
    let mut listing = bounded(backend.list()).await?;
    let mut audit = audit::run(session, provider, listing.objects, Some(Baseline::default())).await?;
    if !listing.stuck.is_empty() {
        let Audit { leaks, unclaimed, .. } = audit::run(session, provider, listing.stuck, None).await?;
        audit.stuck = [leaks, unclaimed].concat();
    }
    // A node that a launcher deleted just after the listing has no record either.
    if !(audit.leaks.is_empty() && audit.unclaimed.is_empty()) {
        let again = bounded(backend.list()).await?;
        audit.keep_only(&again.objects);
        if listing.failures.is_empty() {
            listing.failures = again.failures;
        }
    }
    Ok((audit, listing.failures))
}

impl Report {
    async fn gather(only: Option<&ProviderName>, config: &Setup, store: &mut Store) -> anyhow::Result<Self> {
        let is_wanted = |name: &ProviderName| only.is_none_or(|only| only == name);
        let session = store.shared_session();
        let providers = config.backends.iter().filter(|(name, _)| is_wanted(name));
        let audits = join_all(providers.map(async |(name, provider)| {
            let backend = provider.backend();
            let artifacts = OptionFuture::from(backend.images().map(|images| bounded(images.artifacts())));
            (name, provider, tokio::join!(audit(&*session, name, &*backend), artifacts))
        }));
        let mut report = Self::default();
        for (name, provider, (audit, artifacts)) in while_reading(store, audits).await? {
            let (audit, mut failures) = match audit {
                Ok((audit, failures)) => (audit, failures.into_iter().map(Into::into).collect()),
                Err(error) => (Audit::default(), vec![error]),
            };
            let artifacts =
                artifacts.transpose().map_err(|error| failures.push(error.into())).unwrap_or_default();
            let describe = |error| format!("cannot list the resources of provider {name}: {error:#}");
            report.errors.extend(failures.iter().map(describe));
            let finding = |resource: &ExternalObject, reason: &str| Finding {
                name: resource.external_id.to_string(),
                provider: name.clone(),
                kind: provider.plural_of(&resource.kind),
                node: resource.node.clone(),
                site: resource.stamp.as_ref().map(|stamp| stamp.site.clone()),
                reason: reason.to_owned(),
                resource: Some(resource.clone()),
            };
            report.leaks.extend(audit.leaks.iter().map(|it| finding(it, "this site made it")));
            report
                .stuck
                .extend(audit.stuck.iter().map(|it| finding(it, it.stuck.as_deref().unwrap_or_default())));
            report.unclaimed.extend(audit.unclaimed.iter().map(|it| finding(it, origin(it, &audit))));
            // The builder records an upload before it begins, and the mirror is newer than the listing.
            let forgotten = artifacts.iter().flatten().filter(|it| !has_upload(store.mirror(), name, it));
            let why = "an image builder made it, and this site has no record of its upload";
            report.unclaimed.extend(forgotten.map(|it| finding(&it.resource, why)));
        }
        report.records = stranded_records(config, store.mirror());
        report.records.retain(|it| is_wanted(&it.provider));
        report.site = store.mirror().site().map(|site| site.id.clone());
        if let Some(name) =
            only.filter(|name| !config.providers.contains_key(*name) && report.records.is_empty())
        {
            bail!("there is no provider {name}");
        }
        Ok(report)
    }

    /// Fails unless each name means exactly one finding.
    fn choose(&self, names: &[String]) -> anyhow::Result<Vec<Finding>> {
        let all = self.leaks.iter().chain(&self.unclaimed).chain(&self.stuck).chain(&self.records);
        let choose = |name: &String| {
            let mut found = all.clone().filter(|it| it.name == *name);
            let first = found.next().with_context(|| match self.errors.first() {
                Some(error) => format!("{name} was not found, and nothing was deleted: {error}"),
                None => format!("`slipway leaks` does not list {name}, so nothing was deleted"),
            })?;
            ensure!(found.next().is_none(), "several providers have a {name}; choose one with --provider");
            let why = &first.reason;
            ensure!(
                !self.stuck.contains(first),
                "nothing was deleted, as the backend has been asked already: {why}"
            );
            Ok(first.clone())
        };
        BTreeSet::from_iter(names).into_iter().map(choose).collect()
    }

    fn text(&self) -> String {
        let sections = [
            ("Leaks, which the next sweep deletes", &self.leaks),
            ("Unclaimed resources, which no launcher of this site touches", &self.unclaimed),
            ("Deletions that the backend does not finish, and that use no quota here", &self.stuck),
            ("Records that no launcher removes", &self.records),
        ];
        let section = |(title, findings): (&str, &Vec<Finding>)| match findings.len() {
            0 if !self.errors.is_empty() => format!("{title}: none in what could be listed"),
            0 => format!("{title}: none"),
            count => format!("{title}: {count}\n{}", table(findings)),
        };
        let mut parts = sections.map(section).to_vec();
        if !(self.unclaimed.is_empty() && self.records.is_empty()) {
            parts.push("To delete some: slipway leaks --delete NAME...".to_owned());
        }
        if !self.records.is_empty() {
            parts.push(format!("To delete such a node with its resource, {STRANDED_ADVICE}"));
        }
        parts.join("\n")
    }
}

fn has_upload(mirror: &Mirror, provider: &str, Artifact { build, upload, .. }: &Artifact) -> bool {
    let mut paths = mirror.uploads.tree.uploads.iter().map(|record| &record.path);
    paths.any(|path| [path.provider(), path.build(), path.upload()] == [provider, build, upload])
}

fn origin(resource: &ExternalObject, audit: &Audit) -> &'static str {
    match &resource.stamp {
        None => "it has no stamp: Nodepool or an earlier release made it",
        Some(stamp) if Some(&stamp.site) == audit.site.as_ref() => {
            "ZooKeeper has been restored since it was made"
        }
        Some(_) => "another site made it, or this one before ZooKeeper lost data",
    }
}

/// Whether the file or a running launcher has the provider. Otherwise its launcher may still be restarting.
pub(super) fn is_run_now(config: &Config, mirror: &Mirror, provider: &ProviderName) -> bool {
    let mut registered = mirror.pools().values().filter_map(|entry| entry.record());
    config.providers.contains_key(provider) || registered.any(|pool| pool.provider_name == *provider)
}

pub(super) fn is_failing_to_go(node: &Node) -> bool {
    node.state == NodeState::Deleting && node.state_time + FAILING_AFTER < Time::now()
}

fn stranded_records(config: &Config, mirror: &Mirror) -> Vec<Finding> {
    let input = PlanningInput { config, mirror, state: &LauncherState::default(), now: Time::now() };
    let finding = |id: &NodeId| {
        let node = mirror.node(id)?;
        let reason = if !input.is_run(&node.provider) {
            "its provider is not in this file, and no launcher runs it"
        } else if is_failing_to_go(node) {
            "its deletion keeps failing; the launcher's log says why"
        } else {
            return None;
        };
        let (provider, site) = (node.provider.clone(), node.site.clone());
        let (name, kind) = (id.to_string(), "records".into());
        Some(Finding {
            name,
            provider,
            kind,
            node: id.clone(),
            site,
            reason: reason.to_owned(),
            resource: None,
        })
    };
    mirror.nodes().keys().filter_map(finding).collect()
}

fn table(findings: &[Finding]) -> String {
    let columns = [
        ("name", "Name"),
        ("provider", "Provider"),
        ("kind", "Kind"),
        ("node", "Node"),
        ("reason", "Reason"),
    ];
    let row =
        |it: &Finding| [json!(it.name), json!(it.provider), json!(it.kind), json!(it.node), json!(it.reason)];
    Table::new(columns, findings.iter().map(row)).text()
}
