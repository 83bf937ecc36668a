//! `slipway launcher`.

use std::process::ExitCode;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};
use tracing::Level;

use super::first_of;
use crate::launcher::{self, Launcher, Loader, Surroundings};
use crate::observe::log;
use crate::store::ZooKeeper;
use crate::time::Time;

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Args {
    /// Stay in the foreground
    #[arg(short)]
    foreground: bool,
    /// Stay in the foreground, and log at DEBUG
    #[arg(short)]
    debug: bool,
}

pub async fn run(args: &Args, loader: Loader) -> anyhow::Result<ExitCode> {
    log::start(if args.debug { Level::DEBUG } else { Level::INFO }, std::io::stdout);
    let stop = first_of(&[SignalKind::terminate(), SignalKind::interrupt(), SignalKind::user_defined1()])?;
    let mut hangups = signal(SignalKind::hangup())?;
    let texts = loader.files.read()?;
    let config = loader.load_aloud(&texts)?;
    tracing::info!("Slipway {} is starting", env!("CARGO_PKG_VERSION"));

    let surroundings = Surroundings {
        connector: Arc::new(ZooKeeper),
        clock: Arc::new(Time::now),
        unique: Arc::new(uuid::Uuid::new_v4),
        hostname: gethostname::gethostname().to_string_lossy().into(),
    };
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
    tokio::select! {
        () = Launcher::new(config, surroundings).run(reloads, stop) => {}
        () = launcher::follow(loader, texts, reload_now.clone(), configs) => {}
        () = reload_on_hangup => {}
    }
    Ok(ExitCode::SUCCESS)
}
