//! The command line.

mod accept_key;
mod commands;
mod daemon;
mod detach;
mod drain;
mod dry_run;
mod explain;
mod held;
mod kubeconfig;
mod leaks;
mod manual;
mod pidfile;
mod plan;
mod preview;
mod program;
mod records;
mod reload;
mod replay;
mod request;
mod top;
mod usage;
mod validate;
mod values;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use clap::{Parser, Subcommand};
use slipway_model::text::printable;
use slipway_model::time::Time;
use slipway_zookeeper::{AccessMode, Connector, Store, StoreEvent, ZooKeeper};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use crate::config::{Files, Loader};
use crate::observe::log;
use crate::observe::tables::Table;

/// A launcher for Zuul's Nodepool protocol
#[derive(Parser)]
#[command(name = "slipway", version, args_override_self = true, infer_long_args = true)]
struct Cli {
    /// The configuration
    #[arg(short, value_name = "FILE", default_value = "/etc/nodepool/nodepool.yaml", global = true)]
    #[arg(value_parser = program::path())]
    config: PathBuf,
    /// The secure file, which overrides the ZooKeeper settings
    #[arg(short, value_name = "FILE", value_parser = program::path(), global = true)]
    secure: Option<PathBuf>,
    #[command(flatten)]
    logging: program::Logging,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Launcher(daemon::Args),
    /// Print a shell's completion script
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
    /// Print the manual page, as roff
    Manpage,
    /// Act as the scheduler: get nodes, run a command with them, and give them back
    Request(request::Args),
    #[command(flatten)]
    Nodepool(commands::Command),
    /// Tell why a request waits or has failed, or what became of a request or a node
    Explain(explain::Args),
    /// Show use against limits, by tenant and by pool
    Quota(Format),
    /// Show who has used how much, from the history
    Usage(usage::Args),
    /// Run past demand through this file's limits and spare nodes, and show the waits
    Replay(replay::Args),
    /// Show what the nodes of running jobs use now
    Top(Format),
    /// List resources that have no record and records that no launcher removes, or delete some
    Leaks(leaks::Args),
    /// Show what a new file would change on this site, changing nothing
    Plan(plan::Args),
    /// Have a running launcher reload its files, and fail if it refuses them
    Reload(reload::Args),
    /// Pause a provider, a pool or a static host without failing a job, or list the drains
    Drain(drain::DrainArgs),
    /// End a drain
    Resume(drain::ResumeArgs),
    /// Print a kubeconfig with a held node's own token
    Kubeconfig(held::KubeconfigArgs),
    /// Log in to a server or a static host, trusting its recorded host keys
    Ssh(held::SshArgs),
    /// Trust the SSH keys that a static host has now
    AcceptKey(accept_key::Args),
    /// Check the configuration, offline
    ConfigValidate(validate::Args),
    #[command(flatten)]
    Preview(preview::Command),
}

#[derive(clap::Args, Clone, Copy)]
struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    fn print(self, table: &Table) -> anyhow::Result<ExitCode> {
        print(if self.json { table.json() } else { table.text() })?;
        Ok(ExitCode::SUCCESS)
    }
}

pub fn main() -> ExitCode {
    // Dependencies may bring a second provider, and rustls then panics rather than choose.
    slipway_http::tls::install_default();
    let cli = match program::parse() {
        Ok(cli) => cli,
        Err(status) => return status,
    };
    // All tasks wait on sockets. On one thread they pass messages without waking another.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime
        .map_err(Into::into)
        .and_then(|runtime| {
            let result = runtime.block_on(run(cli));
            // A name lookup or a credential plugin that hangs must not hold up the exit.
            runtime.shutdown_background();
            crate::observe::log::flush();
            result
        })
        .unwrap_or_else(|error: anyhow::Error| {
            eprintln!("slipway: {}", printable(&format!("{error:#}")));
            ExitCode::FAILURE
        })
}

async fn run(Cli { config, secure, logging, command }: Cli) -> anyhow::Result<ExitCode> {
    let environment = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    if let Some(path) = &secure {
        crate::DRIVERS.iter().for_each(|driver| driver.exclude_file(path));
    }
    let files = Files { main: config, secure };
    let loader = Loader { files, drivers: crate::DRIVERS, environment: environment.collect() };
    if !matches!(command, Command::Launcher(_)) {
        logging.start(LevelFilter::WARN, log::Destination::Stderr)?;
    }
    match command {
        Command::Launcher(args) => daemon::run(&args, logging, loader).await,
        Command::Completions { shell } => manual::completions(shell),
        Command::Manpage => manual::manpage(),
        Command::Explain(args) => explain::run(args, &loader).await,
        Command::Quota(format) => explain::quota(format, &loader).await,
        Command::Usage(args) => usage::run(args, &loader),
        Command::Replay(args) => replay::run(args, &loader),
        Command::Top(format) => interruptible(top::run(format, &loader)).await,
        Command::Leaks(args) => interruptible(leaks::run(args, &loader)).await,
        Command::Plan(args) => interruptible(plan::run(args, &loader)).await,
        Command::Reload(args) => reload::run(args).await,
        Command::Drain(args) => drain::drain(args, &loader).await,
        Command::Resume(args) => drain::resume(args, &loader).await,
        Command::Kubeconfig(args) => interruptible(held::kubeconfig(args, &loader)).await,
        Command::Ssh(args) => interruptible(held::ssh(args, &loader)).await,
        Command::AcceptKey(args) => accept_key::run(args, &loader).await,
        Command::Request(args) => request::run(args, &loader).await,
        Command::Nodepool(command) => command.run(&loader).await,
        Command::ConfigValidate(args) => validate::run(&args, &loader),
        Command::Preview(command) => preview::run(command, &loader).await,
    }
}

/// Connects, with one try, and reads everything.
async fn open(loader: &Loader, access: AccessMode) -> anyhow::Result<Store> {
    let mut zookeeper = loader.load()?.config.zookeeper;
    if access == AccessMode::ReadOnly {
        // It is also how long silent servers are waited for, and commands are to fail within 10 s.
        zookeeper.timeout = zookeeper.timeout.min(std::time::Duration::from_secs(9));
    }
    let session = ZooKeeper::FOR_COMMANDS.connect(&zookeeper).await.context("cannot connect to ZooKeeper")?;
    let mut store = Store::new(session, uuid::Uuid::new_v4(), access, Arc::new(Time::now));
    while store.mirror().synced_since().is_none() {
        next_event(&mut store).await?;
    }
    Ok(store)
}

/// Ends the session after an error too, so that no lock outlasts the command.
async fn with_store<T>(
    loader: &Loader,
    access: AccessMode,
    work: impl AsyncFnOnce(&mut Store) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let mut store = open(loader, access).await?;
    let result = work(&mut store).await;
    store.close().await;
    result
}

async fn snapshot<T>(loader: &Loader, look: impl FnOnce(&Store) -> T) -> anyhow::Result<T> {
    with_store(loader, AccessMode::ReadOnly, async |store| Ok(look(store))).await
}

async fn next_event(store: &mut Store) -> anyhow::Result<Vec<StoreEvent>> {
    let events = store.events().await;
    if events.iter().any(|event| matches!(event, StoreEvent::Expired)) {
        bail!("the ZooKeeper session has expired");
    }
    Ok(events)
}

/// Drops the command at a signal, and so ends its credential plugins. They have process groups of their own, which
/// Ctrl-C does not reach.
async fn interruptible(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let signal = first_of(&[SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()])?;
    tokio::select! {
        status = command => status,
        signal = signal => Ok(by_signal(signal.as_raw_value())),
    }
}

/// The exit status after a signal, as a shell reports it.
fn by_signal(signal: i32) -> ExitCode {
    ExitCode::from((128 + signal) as u8)
}

/// Our exit status when we stand for a child.
fn as_child(status: std::process::ExitStatus) -> ExitCode {
    use std::os::unix::process::ExitStatusExt;
    status.signal().map_or(ExitCode::from(status.code().unwrap_or(1) as u8), by_signal)
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: impl std::fmt::Display) -> std::io::Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Asks on `to`, and reads the answer from standard input.
fn confirm(mut to: impl Write, question: &str) -> anyhow::Result<bool> {
    write!(to, "{question} [N/y] ")?;
    to.flush()?;
    let mut answer = String::new();
    ensure!(
        std::io::stdin().read_line(&mut answer)? > 0,
        "no answer came; --force goes ahead without asking"
    );
    Ok(answer.trim_end_matches(['\r', '\n']).eq_ignore_ascii_case("y"))
}

/// A terminal that has hung up must not stop the clean-up, as a panic in `eprintln!` would.
fn tell_progress(started: std::time::Instant, text: &str) {
    let _ = writeln!(std::io::stderr(), "{:7.3} s  {text}", started.elapsed().as_secs_f64());
}

/// Takes over the signals at once. The future gives the first that arrives.
fn first_of(kinds: &[SignalKind]) -> std::io::Result<impl Future<Output = SignalKind> + Unpin + use<>> {
    let mut arrivals = Vec::new();
    for &kind in kinds {
        let mut signal = signal(kind)?;
        arrivals.push(Box::pin(async move {
            signal.recv().await;
            kind
        }));
    }
    Ok(futures::FutureExt::map(futures::future::select_all(arrivals), |(kind, ..)| kind))
}
