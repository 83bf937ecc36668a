//! `slipway launcher`.

use std::net::IpAddr;
use std::path::{PathBuf, absolute};
use std::process::ExitCode;
use std::sync::Arc;

use futures::future::OptionFuture;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use slipway_launcher::{Launcher, Services, Setup};
use slipway_model::time::steady_clock;
use slipway_zookeeper::ZooKeeper;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot, watch};
use tracing::level_filters::LevelFilter;

use super::detach::{self, Role};
use super::pidfile::{self, PidFile};
use super::program::{self, Logging};
use super::{Format, dry_run, first_of, reload};
use crate::config::{self, Loader};
use crate::history::{History, Places, sampling};
use crate::observe::log::{self, Destination};
use crate::observe::web::{self, Web};
use crate::observe::{Meter, Statsd};

const LOG_FILE: &str = "/var/log/nodepool/nodepool.log";

#[derive(clap::Args)]
pub struct Args {
    /// Stay in the foreground
    #[arg(short)]
    foreground: bool,
    /// Stay in the foreground, and log at DEBUG
    #[arg(short)]
    debug: bool,
    /// Run no web server
    #[arg(long)]
    no_webapp: bool,
    /// The pid file, unless in the foreground
    #[arg(short, value_name = "FILE", default_value = pidfile::DEFAULT_PATH)]
    #[arg(value_parser = program::path())]
    pid_file: PathBuf,
    /// Accepted for Nodepool's sake; there is no console
    #[arg(long)]
    repl: bool,
    /// The address at which the web server is asked. For one of IPv6, it listens on :: in place of 0.0.0.0
    #[arg(long, value_name = "ADDRESS")]
    asked_at: Option<IpAddr>,
    /// Only log what it would do, beside the real launcher, and sum up on exit where they differed
    #[arg(long)]
    dry_run: bool,
    /// Print the dry run's summary as JSON
    #[arg(long, requires = "dry_run")]
    json: bool,
}

pub async fn run(args: &Args, mut logging: Logging, mut loader: Loader) -> anyhow::Result<ExitCode> {
    if args.foreground || args.debug || args.dry_run {
        // A dry run prints its summary there, and must not write to or rotate the real launcher's log.
        let destination = if args.dry_run { Destination::Stderr } else { Destination::Stdout };
        if args.dry_run {
            logging.ignore_file();
        }
        logging.start(if args.debug { LevelFilter::DEBUG } else { LevelFilter::INFO }, destination)?;
        return serve(args, loader, || Ok(())).await;
    }
    let role = Role::of_this_process();
    if role == Role::Starter {
        return detach::start();
    }
    let pid_file = absolute(&args.pid_file)?;
    logging.anchor()?;
    loader.files.main = absolute(&loader.files.main)?;
    loader.files.secure = loader.files.secure.as_ref().map(absolute).transpose()?;
    std::env::set_current_dir("/")?;
    let _pid_file = PidFile::claim(&pid_file).await?;
    logging.start(LevelFilter::INFO, Destination::File(LOG_FILE.into()))?;
    serve(args, loader, || if role == Role::Detached { detach::finish() } else { Ok(()) }).await
}

/// Calls `started` once nothing more can stop the start.
async fn serve(
    args: &Args,
    loader: Loader,
    started: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<ExitCode> {
    crate::panics::make_fatal();
    // Many systems give 1,024 files unless asked, and each call and key scan takes one.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let stop = first_of(&[SignalKind::terminate(), SignalKind::interrupt(), SignalKind::user_defined1()])?;
    let mut hangups = signal(SignalKind::hangup())?;
    let mut dumps = signal(SignalKind::user_defined2())?;
    let texts = loader.files.read()?;
    let mut included = Vec::new();
    let (running, faults) = loader.load_at_start(&texts, &mut included)?;
    tracing::info!("Slipway {} is starting", env!("CARGO_PKG_VERSION"));
    if args.repl {
        tracing::warn!("--repl has no effect: Slipway has no Python console");
    }
    let (refusal, refused_reload) = watch::channel(faults);
    let (setups, reloads) = watch::channel(running.setup.clone());
    let (demands, demanded) = mpsc::channel(1);
    let reload_on_hangup = async {
        while hangups.recv().await.is_some() {
            let _ = demands.send(oneshot::channel().0).await;
        }
    };
    let decline_dumps = async {
        while dumps.recv().await.is_some() {
            tracing::info!("SIGUSR2 has no effect: Slipway has no stacks to dump");
        }
    };
    let stop = async {
        stop.await;
        tracing::info!("Stopping");
    };
    let work = async {
        match args.dry_run {
            true => dry_run::run(reloads, stop, Format { json: args.json }).await,
            false => launch(args, &loader, (reloads, refused_reload), stop, started).await,
        }
    };
    tokio::select! {
        status = work => return status,
        () = config::follow(loader.clone(), (running, texts, included), demanded, setups, refusal) => {}
        () = reload::answer(&demands) => {}
        () = reload_on_hangup => {}
        () = decline_dumps => {}
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs the launcher with its web server, its metrics and its history.
async fn launch(
    args: &Args,
    loader: &Loader,
    (mut reloads, refused_reload): (watch::Receiver<Arc<Setup>>, watch::Receiver<Option<String>>),
    stop: impl Future<Output = ()>,
    started: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<ExitCode> {
    let setup = reloads.borrow_and_update().clone();
    let listener = if args.no_webapp { None } else { Some(web::listen(&setup.webapp, args.asked_at).await?) };
    log::flush();
    started()?;
    // Metrics are not worth a site's jobs.
    let statsd = Statsd::from_environment(&loader.environment).unwrap_or_else(|error| {
        tracing::error!("Nothing is sent to statsd: {error:#}");
        None
    });
    let meter = Meter { statsd: statsd.clone(), ..Meter::default() };
    let (clock, places) = (steady_clock(), Places::from_environment());
    let history = History::start(places.clone(), clock.clone())?;
    let services = Services {
        connector: Arc::new(ZooKeeper::FOR_DAEMON),
        clock,
        unique: Arc::new(uuid::Uuid::new_v4),
        hostname: gethostname::gethostname().to_string_lossy().into(),
        metrics: Arc::new(meter.clone()),
        recorder: Some(Arc::new(history.clone())),
    };
    let launcher = Launcher::new(setup, services);
    let inspector = launcher.inspector();
    sampling::start(reloads.clone(), inspector.clone(), history.clone())?;
    let (setups, past) = (reloads.clone(), web::past::Past::new(places));
    let web = Web {
        inspector: inspector.clone(),
        meter,
        refused_reload,
        setups,
        history: history.clone(),
        past,
        status: Default::default(),
    };
    let serve = OptionFuture::from(listener.map(|listener| web.serve(listener)));
    let report = OptionFuture::from(statsd.as_ref().map(|statsd| statsd.report(inspector)));
    tokio::select! {
        Some(never) = serve => match never {},
        Some(never) = report => match never {},
        never = history.keep() => match never {},
        () = launcher.run(reloads, stop) => {}
    }
    history.close();
    statsd.iter().for_each(Statsd::flush);
    Ok(ExitCode::SUCCESS)
}
