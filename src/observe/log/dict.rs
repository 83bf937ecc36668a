//! Python's `dictConfig` schema, in YAML or JSON.

use anyhow::Context;
use slipway_yaml::{Section, Severity};

use super::python::{self, Handler, Logger, Logging, ROOT};
use super::rotation::Settings;

pub(super) fn read(name: &str, text: &str) -> anyhow::Result<Logging> {
    let (logging, findings) = slipway_yaml::read(name, text, logging);
    let of = |severity| findings.iter().filter(move |finding| finding.severity == severity);
    let mut logging =
        logging.with_context(|| Vec::from_iter(of(Severity::Error).map(ToString::to_string)).join("\n"))?;
    logging
        .ignored
        .extend(of(Severity::Warning).map(|stray| format!("{} (line {})", stray.path, stray.line)));
    Ok(logging)
}

fn logging(top: &Section) -> Logging {
    // Python insists on it too, and it tells a logging file from any other.
    top.require::<u32>("version");
    top.ignore(&["disable_existing_loggers"]);
    let mut logging = Logging::default();
    let loggers =
        entries(top, "loggers").into_iter().chain(top.section(ROOT).map(|root| (String::new(), root)));
    for (name, section) in loggers {
        let logger = Logger {
            level: level(&section),
            handlers: section.get("handlers").unwrap_or_default(),
            propagate: section.get("propagate").unwrap_or(true),
        };
        logging.add_logger(name, logger);
    }
    for (name, section) in entries(top, "handlers") {
        // The formatter is named once, below.
        section.ignore(&["formatter", "encoding"]);
        let handler = Handler {
            class: section.get("()").or_else(|| section.require("class")).unwrap_or_default(),
            level: level(&section),
            target: section.get("filename").or_else(|| section.get("stream")),
            rotation: Settings {
                max_bytes: section.get("maxBytes"),
                backups: section.get("backupCount"),
                when: section.get("when"),
                interval: section.get("interval"),
                utc: section.get("utc"),
            },
        };
        logging.handlers.insert(name, handler);
    }
    for (name, section) in entries(top, "formatters") {
        section.ignore_rest();
        logging.ignored.push(format!("formatter {name}"));
    }
    logging
}

fn entries(top: &Section, key: &str) -> Vec<(String, Section)> {
    let Some(all) = top.section(key) else { return Vec::new() };
    all.keys().into_iter().filter_map(|name| all.section(&name).map(|section| (name, section))).collect()
}

fn level(section: &Section) -> Option<u32> {
    python::level(&section.get::<String>("level")?)
        .map_err(|error| section.error("level", error.to_string()))
        .ok()
}
