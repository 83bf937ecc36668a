//! Going into the background.
//!
//! A process with threads cannot safely fork, so the first process starts the binary again and waits for
//! word that it is up. Whatever stops the start thus reaches the terminal and the exit status.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{self, Command, ExitCode};

use anyhow::{Context, bail};
use nix::sys::stat::{SFlag, fstat};
use nix::unistd;

/// Holds the first process's id, so that it means nothing to the daemon's own descendants.
const STARTER: &str = "SLIPWAY_STARTER";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Starts the daemon, and exits.
    Starter,
    /// Was started by the starter.
    Detached,
    /// Is the daemon itself, since whatever started it takes its exit for the end of the service.
    Supervised,
}

impl Role {
    pub fn of_this_process() -> Self {
        let on_socket = fstat(io::stdin())
            .is_ok_and(|stat| SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT == SFlag::S_IFSOCK);
        if std::env::var(STARTER).is_ok_and(|starter| starter == parent_id().to_string()) {
            Self::Detached
        } else if process::id() == 1 || parent_id() == 1 || on_socket {
            Self::Supervised
        } else {
            Self::Starter
        }
    }
}

pub fn start() -> anyhow::Result<ExitCode> {
    let (mut word, report) = io::pipe()?;
    let mut arguments = std::env::args_os();
    let mut daemon = Command::new(std::env::current_exe()?)
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments)
        .env(STARTER, process::id().to_string())
        // The one descriptor that can be passed on and is otherwise unused.
        .stdin(report)
        .spawn()
        .context("cannot start the daemon")?;
    if word.read_exact(&mut [0]).is_ok() {
        return Ok(ExitCode::SUCCESS);
    }
    match daemon.wait()? {
        // It has said why.
        status if status.code() == Some(1) => Ok(ExitCode::FAILURE),
        status => bail!("the daemon ended while starting ({status})"),
    }
}

/// Leaves the terminal, and lets the starter exit.
pub fn finish() -> anyhow::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    unistd::setsid()?;
    unistd::dup2_stdout(&null)?;
    unistd::write(io::stdin(), b"\n").context("the start was interrupted")?;
    unistd::dup2_stdin(&null)?;
    Ok(unistd::dup2_stderr(&null)?)
}
