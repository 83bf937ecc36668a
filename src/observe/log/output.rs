//! Where lines go.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Context;
use slipway_driver::lock;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Stdout,
    Stderr,
    File(PathBuf),
}

pub(super) enum Output {
    Stdout,
    Stderr,
    File(PathBuf, Mutex<File>),
}

impl Output {
    pub fn open(destination: Destination) -> anyhow::Result<Self> {
        Ok(match destination {
            Destination::Stdout => Self::Stdout,
            Destination::Stderr => Self::Stderr,
            Destination::File(path) => {
                let file =
                    append(&path).with_context(|| format!("cannot open the log {}", path.display()))?;
                Self::File(path, Mutex::new(file))
            }
        })
    }

    pub fn write(&self, text: &[u8]) -> io::Result<()> {
        match self {
            Self::Stdout => io::stdout().write_all(text),
            Self::Stderr => io::stderr().write_all(text),
            Self::File(path, file) => {
                let mut file = lock(file);
                // Until a new file can be made, lines are better off in the rotated one than lost.
                if !is_at(&file, path)
                    && let Ok(new) = append(path)
                {
                    *file = new;
                }
                file.write_all(text)
            }
        }
    }
}

fn append(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

/// Whether `path` still names the open file.
pub fn is_at(file: &File, path: &Path) -> bool {
    let identity = |found: io::Result<Metadata>| found.ok().map(|found| (found.dev(), found.ino()));
    identity(file.metadata()) == identity(path.metadata())
}
