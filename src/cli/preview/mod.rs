//! Commands that show, check and try a label before any job depends on it.

mod certificates;
mod doctor;
mod map;
mod resource;
mod sample;
mod template;

use std::process::ExitCode;

use clap::Subcommand;
use slipway_driver::Resources;
use slipway_launcher::Setup;

use super::Format;
use crate::config::{Loader, errors};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show providers, pools and labels with what each creates, offline
    ResourceMap(Format),
    /// Show the objects that a launch would send, offline
    ResourceTemplate(template::Args),
    /// Make or delete one node by hand, without a launcher
    #[command(subcommand)]
    Resource(resource::Command),
    /// Check what launches will need, changing nothing
    Doctor(Format),
}

pub(super) async fn run(command: Command, loader: &Loader) -> anyhow::Result<ExitCode> {
    match command {
        Command::ResourceMap(format) => map::run(format, &config(loader)?),
        Command::ResourceTemplate(args) => template::run(&args, &config(loader)?),
        Command::Resource(command) => resource::run(command, &config(loader)?, loader).await,
        Command::Doctor(format) => super::interruptible(doctor::run(format, loader)).await,
    }
}

/// Unlike the daemon's, this needs nothing of ZooKeeper's settings.
fn config(loader: &Loader) -> anyhow::Result<Setup> {
    let (config, findings) = loader.files.read()?.parse(loader.drivers, &loader.environment);
    config.ok_or_else(|| errors(&findings))
}

/// The amounts in words, such as "cores 2, ram 512".
fn amounts(resources: &Resources) -> String {
    Vec::from_iter(resources.iter().map(|(name, amount)| format!("{name} {amount}"))).join(", ")
}

fn date(moment: jiff::Timestamp) -> String {
    moment.strftime("%F %T UTC").to_string()
}
