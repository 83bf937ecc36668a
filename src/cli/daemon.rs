//! `slipway launcher`.

use std::process::ExitCode;
use std::sync::Arc;

use futures::future::OptionFuture;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};
use tracing::Level;

use super::first_of;
use crate::launcher::{self, Launcher, Loader, Surroundings};
use crate::observe::web::{self, Web};
use crate::observe::{Meter, Statsd, log};
use crate::store::ZooKeeper;
use crate::time::Time;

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
}

pub async fn run(args: &Args, loader: Loader) -> anyhow::Result<ExitCode> {
    log::start(if args.debug { Level::DEBUG } else { Level::INFO }, std::io::stdout);
    let stop = first_of(&[SignalKind::terminate(), SignalKind::interrupt(), SignalKind::user_defined1()])?;
    let mut hangups = signal(SignalKind::hangup())?;
    let texts = loader.files.read()?;
    let config = loader.load_aloud(&texts)?;
    tracing::info!("Slipway {} is starting", env!("CARGO_PKG_VERSION"));

    let listener = if args.no_webapp { None } else { Some(web::listen(&config.webapp).await?) };
    // Metrics are not worth a site's jobs.
    let statsd = Statsd::from_environment(&loader.environment).unwrap_or_else(|error| {
        tracing::error!("Nothing is sent to statsd: {error:#}");
        None
    });
    let meter = Meter { statsd: statsd.clone(), ..Meter::default() };
    let surroundings = Surroundings {
        connector: Arc::new(ZooKeeper),
        clock: Arc::new(Time::now),
        unique: Arc::new(uuid::Uuid::new_v4),
        hostname: gethostname::gethostname().to_string_lossy().into(),
        meter: meter.clone(),
    };
    let (refusal, refused_reload) = watch::channel(None);
    let (configs, reloads) = watch::channel(config.clone());
    let reload_now = Arc::new(Notify::new());
    let reload_on_hangup = async {
        while hangups.recv().await.is_some() {
            reload_now.notify_one();
        }
    };
    let stop = async {
        stop.await;
        tracing::info!("Stopping");
    };
    let launcher = Launcher::new(config, surroundings);
    let inspector = launcher.inspector();
    let web = Web { inspector: inspector.clone(), meter, refused_reload };
    let serve = OptionFuture::from(listener.map(|listener| web.serve(listener)));
    let report = OptionFuture::from(statsd.as_ref().map(|statsd| statsd.report(inspector)));
    tokio::select! {
        Some(never) = serve => match never {},
        Some(never) = report => match never {},
        () = launcher.run(reloads, stop) => {}
        () = launcher::follow(loader, texts, reload_now.clone(), configs, refusal) => {}
        () = reload_on_hangup => {}
    }
    statsd.iter().for_each(Statsd::flush);
    Ok(ExitCode::SUCCESS)
}
