//! Reading a logging file in either of Python's formats.

use std::path::Path;

use anyhow::Context;

use super::{Destination, Setup, dict, ini};
use crate::config::Text;

impl Setup {
    /// `fallback` stands in for the file's handlers if we can use none of them.
    pub fn from_file(path: &Path, fallback: Destination) -> anyhow::Result<Self> {
        let text = Text::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(path, &text.contents, fallback)
    }

    pub(super) fn parse(path: &Path, text: &str, fallback: Destination) -> anyhow::Result<Self> {
        let name = path.display().to_string();
        let extension = path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
        let logging = match extension.as_deref() {
            Some("yaml" | "yml" | "json") => dict::read(&name, text)?,
            _ => ini::read(text).context(name.clone())?,
        };
        logging.resolve(fallback).context(name)
    }
}
