//! Where lines go.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Context;
use jiff::Zoned;
use slipway_driver::lock;

use super::rotation::{Rotation, Rotator};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Stdout,
    Stderr,
    File(PathBuf),
}

pub(super) enum Output {
    Stdout,
    Stderr,
    File(Mutex<LogFile>),
}

pub(super) struct LogFile {
    path: PathBuf,
    file: File,
    rotator: Option<Rotator>,
    rotation_is_failing: bool,
}

impl Output {
    pub fn open(destination: Destination, rotations: &BTreeMap<PathBuf, Rotation>) -> anyhow::Result<Self> {
        Ok(match destination {
            Destination::Stdout => Self::Stdout,
            Destination::Stderr => Self::Stderr,
            Destination::File(path) => {
                let opened = LogFile::open(path.clone(), rotations.get(&path).copied());
                Self::File(opened.with_context(|| format!("cannot open the log {}", path.display()))?.into())
            }
        })
    }

    /// Rotates the file, if that is due before so many more bytes. Of failures in a row, only the first is an error.
    pub fn rotate(&self, coming: usize) -> io::Result<()> {
        let Self::File(log) = self else { return Ok(()) };
        let LogFile { path, rotator: Some(rotator), rotation_is_failing, .. } = &mut *lock(log) else {
            return Ok(());
        };
        let result = rotator.rotate_if_due(path, coming as u64, &Zoned::now());
        if std::mem::replace(rotation_is_failing, result.is_err()) { Ok(()) } else { result }
    }

    pub fn write(&self, text: &[u8]) -> io::Result<()> {
        match self {
            Self::Stdout => io::stdout().write_all(text),
            Self::Stderr => io::stderr().write_all(text),
            Self::File(log) => lock(log).write(text),
        }
    }
}

impl LogFile {
    fn open(path: PathBuf, rotation: Option<Rotation>) -> anyhow::Result<Self> {
        let file = append(&path)?;
        let last_written = Zoned::try_from(file.metadata()?.modified()?)?;
        let rotator = rotation.map(|rotation| Rotator::new(rotation, &last_written));
        Ok(Self { path, file, rotator, rotation_is_failing: false })
    }

    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        // Until a new file can be made, lines are better off in the rotated one than lost.
        if !is_at(&self.file, &self.path)
            && let Ok(new) = append(&self.path)
        {
            self.file = new;
        }
        self.file.write_all(text)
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
