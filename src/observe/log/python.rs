//! A site's Python logging file, and what it means for our lines.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use tracing::level_filters::LevelFilter;

use super::rotation::{Rotation, Settings};
use super::{Destination, Setup};

pub(super) const ROOT: &str = "root";
/// Our lines are those of the first, and each is the child of the next.
const LINEAGE: [&str; 3] = ["slipway", "nodepool", ROOT];
const NOTSET: u32 = 0;
const WARNING: u32 = 30;

/// What both of Python's formats describe.
#[derive(Default)]
pub(super) struct Logging {
    pub loggers: BTreeMap<String, Logger>,
    pub handlers: BTreeMap<String, Handler>,
    pub ignored: Vec<String>,
}

pub(super) struct Logger {
    pub level: Option<u32>,
    pub handlers: Vec<String>,
    pub propagate: bool,
}

pub(super) struct Handler {
    pub class: String,
    pub level: Option<u32>,
    /// The file's name, or the stream.
    pub target: Option<String>,
    pub rotation: Settings,
}

pub(super) enum Rotates {
    BySize,
    ByTime,
}

impl Rotates {
    pub fn of(class: &str) -> Option<Self> {
        let kind = class.strip_suffix("RotatingFileHandler")?;
        Some(if kind.ends_with("Timed") { Self::ByTime } else { Self::BySize })
    }
}

pub(super) fn level(text: &str) -> anyhow::Result<u32> {
    Ok(match text.trim().to_uppercase().as_str() {
        "NOTSET" => NOTSET,
        "DEBUG" => 10,
        "INFO" => 20,
        "WARN" | "WARNING" => WARNING,
        "ERROR" => 40,
        "FATAL" | "CRITICAL" => 50,
        number => number.parse().ok().with_context(|| {
            format!("expected DEBUG, INFO, WARNING, ERROR, CRITICAL or NOTSET, found {text:?}")
        })?,
    })
}

fn filter(level: u32) -> LevelFilter {
    match level {
        0..=10 => LevelFilter::DEBUG,
        11..=20 => LevelFilter::INFO,
        21..=30 => LevelFilter::WARN,
        31..=40 => LevelFilter::ERROR,
        _ => LevelFilter::OFF,
    }
}

impl Logging {
    /// The empty name is the root's.
    pub fn add_logger(&mut self, name: String, logger: Logger) {
        self.loggers.insert(if name.is_empty() { ROOT.to_owned() } else { name }, logger);
    }

    pub fn resolve(self, fallback: Destination) -> anyhow::Result<Setup> {
        let mut setup = Setup { ignored: self.ignored, ..Setup::default() };
        let others = self.loggers.keys().filter(|name| !LINEAGE.contains(&name.as_str()));
        setup.ignored.extend(others.map(|name| format!("logger {name}")));

        let lineage = Vec::from_iter(LINEAGE.iter().filter_map(|name| self.loggers.get(*name)));
        let inherited = self.loggers.get(ROOT).and_then(|root| root.level).unwrap_or(WARNING);
        let mut levels = lineage.iter().filter_map(|logger| logger.level);
        let threshold = levels.find(|level| *level != NOTSET).unwrap_or(inherited);
        let reached =
            lineage.iter().position(|logger| !logger.propagate).map_or(lineage.len(), |last| last + 1);
        let mut names = Vec::from_iter(lineage[..reached].iter().flat_map(|logger| &logger.handlers));
        names.sort();
        names.dedup();

        let mut only_null = !names.is_empty();
        for name in names {
            let handler =
                self.handlers.get(name).with_context(|| format!("handler {name} is not defined"))?;
            only_null &= handler.kind() == "NullHandler";
            if let Some(destination) = handler.destination(name, &mut setup.ignored)? {
                let rotation = handler.rotation().with_context(|| format!("handler {name}"))?;
                if let (Destination::File(path), Some(rotation)) = (&destination, rotation) {
                    setup.rotations.entry(path.clone()).or_insert(rotation);
                }
                let level = filter(threshold.max(handler.level.unwrap_or(NOTSET)));
                let route = setup.routes.entry(destination).or_insert(level);
                *route = level.max(*route);
            }
        }
        if setup.routes.is_empty() && !only_null {
            setup.routes.insert(fallback, filter(threshold));
        }
        Ok(setup)
    }
}

impl Handler {
    fn kind(&self) -> &str {
        self.class.rsplit('.').next().unwrap_or_default()
    }

    fn rotation(&self) -> anyhow::Result<Option<Rotation>> {
        match Rotates::of(&self.class) {
            None => Ok(None),
            Some(Rotates::BySize) => Ok(self.rotation.by_size()),
            Some(Rotates::ByTime) => self.rotation.by_time().map(Some),
        }
    }

    fn destination(&self, name: &str, ignored: &mut Vec<String>) -> anyhow::Result<Option<Destination>> {
        Ok(match (self.kind(), self.target.as_deref()) {
            ("NullHandler", _) => None,
            ("StreamHandler", Some("sys.stdout" | "ext://sys.stdout")) => Some(Destination::Stdout),
            ("StreamHandler", None | Some("sys.stderr" | "ext://sys.stderr")) => Some(Destination::Stderr),
            (kind, path) if kind.ends_with("FileHandler") => {
                let Some(path) = path else {
                    bail!("handler {name} has no file name, or one that only Python could work out");
                };
                Some(Destination::File(path.into()))
            }
            _ => {
                ignored.push(format!("handler {name} ({})", self.class));
                None
            }
        })
    }
}
