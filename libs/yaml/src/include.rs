//! Files that a document names.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{MAX_BYTES, Section};

/// How often one document may name a file, and the size of them all, each counted as often as it is named.
const MAX_INCLUSIONS: usize = 10_000;
const MAX_INCLUDED_BYTES: usize = 64 << 20;

/// What a file held at one moment, or why it could not be read.
#[derive(Clone, PartialEq, Eq)]
pub struct Included {
    pub path: PathBuf,
    pub contents: Result<Arc<str>, String>,
}

/// The contents may be secret.
impl std::fmt::Debug for Included {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

impl Included {
    pub fn read(path: &Path) -> Self {
        Self { path: path.to_owned(), contents: read_text(path).map(Arc::from) }
    }
}

#[derive(Default)]
pub(crate) struct Inclusions {
    pub all: Vec<Included>,
    /// Each file is read once, so that all who name it get the same text.
    by_path: HashMap<PathBuf, Included>,
    bytes: usize,
}

impl Inclusions {
    pub fn add(&mut self, path: PathBuf) -> Result<Arc<str>, String> {
        if self.all.len() == MAX_INCLUSIONS {
            return Err(format!("the configuration names files more than {MAX_INCLUSIONS} times"));
        }
        self.check_size()?;
        let included = self.by_path.entry(path).or_insert_with_key(|path| Included::read(path)).clone();
        self.all.push(included.clone());
        let text = included.contents?;
        self.bytes += text.len();
        self.check_size().map(|()| text)
    }

    fn check_size(&self) -> Result<(), String> {
        if self.bytes > MAX_INCLUDED_BYTES {
            let most = MAX_INCLUDED_BYTES >> 20;
            return Err(format!("the files that the configuration names come to more than {most} MiB"));
        }
        Ok(())
    }
}

/// Reads no more of a file than a document may have.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let reading = File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    if reading.map_err(|error| error.to_string())? > MAX_BYTES {
        return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20));
    }
    Ok(bytes)
}

/// As [`read_bytes`], for text.
pub fn read_text(path: &Path) -> Result<String, String> {
    String::from_utf8(read_bytes(path)?).map_err(|_| "it is not UTF-8".to_owned())
}

impl Section {
    /// The text of a file, relative to the document's own.
    pub fn include(&self, file: &Path) -> Result<Arc<str>, String> {
        self.field.report.include(file)
    }

    /// One for each call of [`Self::include`] so far, in the whole document.
    pub fn included(&self) -> Vec<Included> {
        self.field.report.included()
    }
}
