//! The daemon's pid file.

use std::fs::{File, TryLockError};
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::observe::log::is_at;

pub const DEFAULT_PATH: &str = "/var/run/nodepool/nodepool.pid";
/// Restart scripts start the new daemon while the old one is still stopping.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(10);

/// Dropping it removes the file.
pub struct PidFile {
    path: PathBuf,
    locked: File,
}

impl PidFile {
    pub async fn claim(path: &Path) -> anyhow::Result<Self> {
        let deadline = Instant::now() + CLAIM_TIMEOUT;
        loop {
            let name = path.display();
            match Self::try_claim(path).with_context(|| format!("cannot use the pid file {name}"))? {
                Some(claimed) => return Ok(claimed),
                None if Instant::now() >= deadline => bail!("the process named in {name} is still running"),
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }

    /// The lock decides between two of us. Nodepool takes none, so the pid counts as well.
    fn try_claim(path: &Path) -> anyhow::Result<Option<Self>> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o644).custom_flags(OFlag::O_NOFOLLOW.bits());
        let file = options.open(path)?;
        if !file.metadata()?.is_file() {
            bail!("it is not a regular file");
        }
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            result => result?,
        }
        let mut text = String::new();
        (&file).take(64).read_to_string(&mut text)?;
        let is_held = match text.trim() {
            "" => false,
            pid => is_another_process(pid.parse().ok().context("it holds something other than a pid")?),
        };
        // Its last owner may have removed it since we opened it.
        if is_held || !is_at(&file, path) {
            return Ok(None);
        }
        file.set_len(0)?;
        file.write_all_at(format!("{}\n", std::process::id()).as_bytes(), 0)?;
        Ok(Some(Self { path: path.to_owned(), locked: file }))
    }
}

/// Whether the pid is that of another running process. In a container, the last daemon had the pid that we have now.
fn is_another_process(pid: i32) -> bool {
    pid > 0 && pid != Pid::this().as_raw() && kill(Pid::from_raw(pid), None) != Err(Errno::ESRCH)
}

impl Drop for PidFile {
    fn drop(&mut self) {
        if is_at(&self.locked, &self.path)
            && let Err(error) = std::fs::remove_file(&self.path)
        {
            tracing::warn!("Cannot remove {}: {error}", self.path.display());
        }
    }
}
