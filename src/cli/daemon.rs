//! `slipway launcher`.

use std::path::{PathBuf, absolute};
use std::process::ExitCode;
use std::sync::Arc;

use futures::future::OptionFuture;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use slipway_launcher::{Launcher, Services};
use slipway_model::time::steady_clock;
use slipway_zookeeper::ZooKeeper;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};
use tracing::level_filters::LevelFilter;

use super::detach::{self, Role};
use super::first_of;
use super::pidfile::PidFile;
use super::program::{self, Logging};
use crate::config::{self, Loader};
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
    #[arg(short, value_name = "FILE", default_value = "/var/run/nodepool/nodepool.pid")]
    #[arg(value_parser = program::path())]
    pid_file: PathBuf,
    /// Accepted for Nodepool's sake; there is no console
    #[arg(long)]
    repl: bool,
}

pub async fn run(args: &Args, mut logging: Logging, mut loader: Loader) -> anyhow::Result<ExitCode> {
    if args.foreground || args.debug {
        logging
            .start(if args.debug { LevelFilter::DEBUG } else { LevelFilter::INFO }, Destination::Stdout)?;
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
    let (config, faults) = loader.load_at_start(&texts, &mut included)?;
    tracing::info!("Slipway {} is starting", env!("CARGO_PKG_VERSION"));
    if args.repl {
        tracing::warn!("--repl has no effect: Slipway has no Python console");
    }

    let listener = if args.no_webapp { None } else { Some(web::listen(&config.webapp).await?) };
    log::flush();
    started()?;
    // Metrics are not worth a site's jobs.
    let statsd = Statsd::from_environment(&loader.environment).unwrap_or_else(|error| {
        tracing::error!("Nothing is sent to statsd: {error:#}");
        None
    });
    let meter = Meter { statsd: statsd.clone(), ..Meter::default() };
    let services = Services {
        connector: Arc::new(ZooKeeper::FOR_DAEMON),
        clock: steady_clock(),
        unique: Arc::new(uuid::Uuid::new_v4),
        hostname: gethostname::gethostname().to_string_lossy().into(),
        metrics: Arc::new(meter.clone()),
    };
    let (refusal, refused_reload) = watch::channel(faults);
    let (configs, reloads) = watch::channel(config.clone());
    let reload_now = Arc::new(Notify::new());
    let reload_on_hangup = async {
        while hangups.recv().await.is_some() {
            reload_now.notify_one();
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
    let launcher = Launcher::new(config, services);
    let inspector = launcher.inspector();
    let web = Web { inspector: inspector.clone(), meter, refused_reload, status: Default::default() };
    let serve = OptionFuture::from(listener.map(|listener| web.serve(listener)));
    let report = OptionFuture::from(statsd.as_ref().map(|statsd| statsd.report(inspector)));
    tokio::select! {
        Some(never) = serve => match never {},
        Some(never) = report => match never {},
        () = launcher.run(reloads, stop) => {}
        () = config::follow(loader, (texts, included), reload_now.clone(), configs, refusal) => {}
        () = reload_on_hangup => {}
        () = decline_dumps => {}
    }
    statsd.iter().for_each(Statsd::flush);
    Ok(ExitCode::SUCCESS)
}
