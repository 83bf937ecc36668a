//! `slipway replay`.

mod report;
mod runs;
mod source;
#[cfg(test)]
mod tests;
mod trace;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use slipway_launcher::replay::changes;

use self::report::{Advice, Report};
use self::source::Source;
use super::{Format, print, program};
use crate::config::{Files, Loader};

/// Each is a record in memory from the start.
const MAX_SPARES: u64 = 100_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: source::Args,
    /// Replay this file too, and show the two side by side
    #[arg(long, value_name = "OTHER", value_parser = program::path())]
    against: Option<PathBuf>,
    /// Try changes to limits and spare nodes, and rank them by the wait that they save for each node-hour
    #[arg(long)]
    advise: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args, loader: &Loader) -> anyhow::Result<ExitCode> {
    let mut files = vec![(loader.files.main.clone(), loader.load_offline()?.config)];
    if let Some(main) = args.against {
        let other = Loader { files: Files { main: main.clone(), ..loader.files.clone() }, ..loader.clone() };
        files.push((main, other.load_offline().context("the file of --against cannot be used")?.config));
    }
    for (path, config) in &files {
        let spares: u64 = config.labels.values().map(|it| u64::from(it.min_ready)).sum();
        ensure!(
            spares <= MAX_SPARES,
            "{} has {spares} nodes of min-ready, and a replay takes {MAX_SPARES}",
            path.display()
        );
    }
    let Source { demand, recorded, warnings } = Source::read(&args.source, &files)?;
    let outcomes = runs::replay_all(&Vec::from_iter(files.iter().map(|(_, config)| config)), &demand)?;
    let mut advice = None;
    if args.advise {
        let changes = changes(&files[0].1, &demand, &outcomes[0]);
        let tried = runs::replay_all(&Vec::from_iter(changes.iter().map(|it| &it.config)), &demand)?;
        advice = Some(Advice::ranked(&outcomes[0], changes.into_iter().map(|it| it.text).zip(&tried)));
    }
    let files = files.into_iter().map(|(path, _)| path).zip(outcomes).collect();
    let report = Report { files, recorded, advice, warnings };
    print(if args.format.json { report.json().to_string() } else { report.text() })?;
    Ok(ExitCode::SUCCESS)
}
