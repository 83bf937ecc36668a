//! The names that the binary answers to, and the options that all of them share.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches};
use slipway_model::text::printable;
use tracing::level_filters::LevelFilter;

use super::{Cli, print};
use crate::observe::log::{self, Destination, Layout, Setup};

const LAUNCHER: &str = "nodepool-launcher";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The release whose behaviour we match, for scripts that ask.
const NODEPOOL_VERSION: &str = "11.0.0";

#[derive(clap::Args)]
pub struct Logging {
    /// A Python logging file: YAML or JSON if so named, and otherwise INI
    #[arg(short = 'l', value_name = "FILE", value_parser = path(), global = true)]
    log_config: Option<PathBuf>,
    /// The layout of the log's entries
    #[arg(long, value_name = "FORMAT", value_enum, default_value = "text", global = true)]
    log_format: Layout,
    /// Log at DEBUG, and ignore -l
    #[arg(long = "debug")]
    log_everything: bool,
}

impl Logging {
    /// The arguments hold where no option says otherwise.
    pub fn start(&self, level: LevelFilter, destination: Destination) -> anyhow::Result<()> {
        let is_daemon = destination != Destination::Stderr;
        let setup = match &self.log_config {
            _ if self.log_everything => Setup::plain(LevelFilter::DEBUG, destination),
            Some(file) => Setup::from_file(file, destination)?,
            None => Setup::plain(level, destination),
        };
        let (remark, shows_warnings) = (setup.remark(), setup.shows_warnings());
        log::start(
            if is_daemon { setup.in_background() } else { setup.without_rotation() },
            self.log_format,
        )?;
        match remark {
            Some(remark) if is_daemon && shows_warnings => tracing::warn!("{remark}"),
            // The file may send warnings to standard output, where scripts expect a command's result alone.
            Some(remark) => eprintln!("{}", printable(&remark)),
            None => {}
        }
        Ok(())
    }

    pub fn ignore_file(&mut self) {
        self.log_config = None;
    }

    pub fn anchor(&mut self) -> std::io::Result<()> {
        self.log_config = self.log_config.as_ref().map(std::path::absolute).transpose()?;
        Ok(())
    }
}

/// Expands `~`, since units and `-c~/file` go through no shell that would.
pub fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(|path| match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.clone(),
    })
}

/// The error is the status to exit with, once help, the version or a usage error has been printed.
pub(super) fn parse() -> Result<Cli, ExitCode> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let name =
        arguments.first().and_then(|first| Path::new(first).file_name()).unwrap_or_default().to_owned();
    let mut command = Cli::command().subcommand_required(false).arg_required_else_help(false);
    if name == LAUNCHER {
        arguments.insert(1, "launcher".into());
        let usage = format!("{LAUNCHER} [OPTIONS]");
        command =
            command.mut_subcommand("launcher", |launcher| launcher.version(VERSION).override_usage(usage));
    }
    let cli = match command.try_get_matches_from_mut(arguments) {
        Ok(matches) if matches.subcommand().is_none() => {
            let _ = command.print_help();
            return Err(ExitCode::FAILURE);
        }
        matches => matches.and_then(|matches| Cli::from_arg_matches(&matches)),
    };
    cli.map_err(|error| {
        let _ = if error.kind() == ErrorKind::DisplayVersion && (name == LAUNCHER || name == "nodepool") {
            print(format!("Nodepool version: {NODEPOOL_VERSION}+slipway.{VERSION}"))
        } else {
            error.print()
        };
        if error.use_stderr() { ExitCode::from(2) } else { ExitCode::SUCCESS }
    })
}
