//! `slipway explain` and `slipway quota`.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde_json::json;
use slipway_model::time::Time;
use slipway_planner::explain::{Fleet, Search, text};

use super::{Format, print, snapshot};
use crate::config::Loader;

/// A tenant can have thousands.
const MAX_MATCHES: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Such as 200-0000000042. With no argument at all, the queue is summarised
    #[arg(conflicts_with_all = ["event", "job", "tenant"])]
    request_id: Option<String>,
    /// Zuul's event id, or its start
    #[arg(long)]
    event: Option<String>,
    /// The job's name
    #[arg(long)]
    job: Option<String>,
    /// The tenant's name
    #[arg(long)]
    tenant: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, loader: &Loader) -> anyhow::Result<ExitCode> {
    let output = snapshot(loader, |store| {
        let now = Time::now();
        explain(args, &Fleet::new(store.mirror(), now, true), now)
    });
    print(output.await??)?;
    Ok(ExitCode::SUCCESS)
}

fn explain(
    Args { request_id, event, job, tenant, format }: Args,
    fleet: &Fleet,
    now: Time,
) -> anyhow::Result<String> {
    const FORGOTTEN: &str =
        "Requests that were served or cancelled leave no trace, and old failures are dropped";
    if let Some(id) = request_id {
        let found = fleet
            .explain(&id.as_str().into())
            .with_context(|| format!("there is no request {id}. {FORGOTTEN}"))?;
        return Ok(if format.json { json!(found).to_string() } else { text::explanation(&found, now) });
    }
    if event.is_none() && job.is_none() && tenant.is_none() {
        let overview = fleet.overview();
        return Ok(if format.json { json!(overview).to_string() } else { text::overview(&overview, now) });
    }
    let ids = fleet.find(&Search { event, job, tenant });
    ensure!(!ids.is_empty(), "no request matches. {FORGOTTEN}");
    if ids.len() > MAX_MATCHES {
        eprintln!("{} requests match; these are the first {MAX_MATCHES}", ids.len());
    }
    let found = Vec::from_iter(ids.iter().take(MAX_MATCHES).filter_map(|id| fleet.explain(id)));
    let texts = found.iter().map(|it| text::explanation(it, now));
    Ok(if format.json { json!(found).to_string() } else { Vec::from_iter(texts).join("\n\n---\n") })
}

pub async fn quota(format: Format, loader: &Loader) -> anyhow::Result<ExitCode> {
    let file = loader.load()?;
    let quota = snapshot(loader, |store| Fleet::new(store.mirror(), Time::now(), true).quota(&file)).await?;
    print(if format.json { json!(quota).to_string() } else { text::quota(&quota) })?;
    Ok(ExitCode::SUCCESS)
}
