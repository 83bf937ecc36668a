//! `slipway launcher --dry-run`.

use std::process::ExitCode;
use std::sync::Arc;

use slipway_launcher::Setup;
use slipway_launcher::dry_run::{self, Difference, ReadOnlyConnector, Summary};
use slipway_model::time::steady_clock;
use slipway_planner::explain::text::{count, table};
use slipway_zookeeper::ZooKeeper;
use tokio::sync::watch;

use super::{Format, print};

/// Watches until `stop` is ready, and then prints the summary.
pub async fn run(
    setups: watch::Receiver<Arc<Setup>>,
    stop: impl Future<Output = ()>,
    format: Format,
) -> anyhow::Result<ExitCode> {
    let connector = ReadOnlyConnector::new(Arc::new(ZooKeeper::FOR_COMMANDS));
    let summary = dry_run::run(setups, &connector, steady_clock(), stop).await?;
    crate::observe::log::flush();
    print(if format.json { serde_json::to_string(&summary)? } else { text(&summary) })?;
    Ok(ExitCode::SUCCESS)
}

fn text(Summary { requests, nodes, differed, differences, undecided, leaks, unclaimed }: &Summary) -> String {
    let mut parts = vec![format!(
        "Compared {} and {}. Differences: {differed}. Too early to tell: {undecided}",
        count(*requests, "request"),
        count(*nodes, "node")
    )];
    let row = |it: &Difference| [it.subject.clone(), it.incumbent.clone(), it.slipway.clone()];
    parts.extend(
        (*differed > 0).then(|| table(["ON", "THE INCUMBENT", "SLIPWAY WOULD"], differences.iter().map(row))),
    );
    parts.push(format!(
        "Slipway would sweep {}, and leave {} unclaimed",
        count(leaks.len(), "resource"),
        unclaimed.len()
    ));
    parts.join("\n")
}
