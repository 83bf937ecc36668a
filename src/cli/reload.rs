//! `slipway reload`, and the socket on which a launcher answers it. A signal could not bring a refusal back.
//!
//! The socket is abstract and named after the launcher's pid, so it needs no directory and leaves no file.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use nix::unistd::geteuid;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::pidfile::DEFAULT_PATH;
use super::{Format, print, program};
use crate::config::Reloaded;

/// The time for a reload, and again for its answer.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// The launcher's process id, such as systemd's $MAINPID
    #[arg(long, conflicts_with = "pid_file")]
    pid: Option<u32>,
    /// The launcher's pid file
    #[arg(short, value_name = "FILE", default_value = DEFAULT_PATH, value_parser = program::path())]
    pid_file: PathBuf,
    #[command(flatten)]
    format: Format,
}

fn address(pid: u32) -> String {
    format!("\0slipway/{pid}/reload")
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let from_file =
        || anyhow::Ok(slipway_yaml::read_text(&args.pid_file).map_err(anyhow::Error::msg)?.trim().parse()?);
    let pid = args.pid.map_or_else(from_file, Ok);
    let pid =
        pid.with_context(|| format!("give --pid, as there is no pid in {}", args.pid_file.display()))?;
    let reloaded =
        timeout(TIMEOUT, ask(pid)).await.with_context(|| format!("launcher {pid} does not answer"))??;
    if args.format.json {
        let (last, error) = (reloaded.as_ref().ok(), reloaded.as_ref().err());
        let (since, changes) = last.map(|it| (it.since, &it.changes)).unzip();
        print(json!({"reloaded": last.is_some(), "since": since, "changes": changes, "error": error}))?;
    }
    let last =
        reloaded.map_err(|error| anyhow!("the launcher refuses the file, and keeps the old one: {error}"))?;
    if !args.format.json {
        print(format!("The file on disk has been in force since {}", last.since.with_date()))?;
        last.changes.iter().try_for_each(|change| print(format!("  {change}")))?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn ask(pid: u32) -> anyhow::Result<Reloaded> {
    let mut stream = UnixStream::connect(address(pid))
        .await
        .with_context(|| format!("process {pid} is no running Slipway launcher"))?;
    // Anyone can take an abstract name.
    ensure!(stream.peer_cred()?.pid() == pid.try_into().ok(), "another process than {pid} has its socket");
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).await?;
    ensure!(!answer.is_empty(), "launcher {pid} takes this only from its own user and from root");
    Ok(serde_json::from_slice(&answer)?)
}

/// Takes each connection from our own user or root as a demand for a reload. It never returns.
pub async fn answer(demands: &mpsc::Sender<oneshot::Sender<Reloaded>>) {
    let listener = match UnixListener::bind(address(std::process::id())) {
        Ok(listener) => listener,
        Err(error) => {
            tracing::warn!("`slipway reload` cannot reach this launcher, though SIGHUP can: {error}");
            return std::future::pending().await;
        }
    };
    loop {
        match listener.accept().await {
            Ok((stream, _)) => _ = answer_one(stream, demands).await,
            // Out of file descriptors, most likely.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn answer_one(
    mut stream: UnixStream,
    demands: &mpsc::Sender<oneshot::Sender<Reloaded>>,
) -> anyhow::Result<()> {
    ensure!([0, geteuid().as_raw()].contains(&stream.peer_cred()?.uid()));
    let (demand, outcome) = oneshot::channel();
    demands.send(demand).await?;
    Ok(timeout(TIMEOUT, stream.write_all(&serde_json::to_vec(&outcome.await?)?)).await??)
}
