//! Python's `fileConfig` schema.

use std::collections::HashMap;

use anyhow::{Context, anyhow, bail, ensure};
use configparser::ini::Ini;

use super::arguments::{Arguments, boolean, number, text};
use super::python::{self, Handler, Logger, Logging, ROOT, Rotates};
use super::rotation::Settings;

const DEFAULT: &str = "DEFAULT";
/// The longest value, both as written and with each `%(key)s` filled in.
const MAX_VALUE_LENGTH: usize = 64 << 10;
const MAX_LIST_LENGTH: usize = 1000;

/// Keys are in lower case, and have no value on a line without `=`.
type Values = HashMap<String, Option<String>>;
type Sections = HashMap<String, Values>;

pub(super) fn read(text: &str) -> anyhow::Result<Logging> {
    let mut ini = Ini::new_cs();
    ini.set_default_section(DEFAULT);
    ini.set_inline_comment_symbols(Some(&[]));
    ini.set_multiline(true);
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let lower = |values: Values| values.into_iter().map(|(key, value)| (key.to_lowercase(), value)).collect();
    let sections = ini.read(text).map_err(|error| anyhow!(error))?.into_iter();
    let all: Sections = sections.map(|(name, values)| (name, lower(values))).collect();
    ensure!(
        all.contains_key("loggers"),
        "it has no [loggers] section; a file is read as INI unless its name ends in .yaml, .yml or .json"
    );
    for (name, values) in &all {
        if let Some((key, _)) = values.iter().find(|(_, value)| value.is_none()) {
            bail!("[{name}] has a line without `=`: {key}");
        }
    }
    let listed = |kind: &str| -> anyhow::Result<Vec<String>> {
        if !all.contains_key(kind) {
            return Ok(Vec::new());
        }
        let section = Section::find(&all, kind)?;
        section.require("keys")?;
        section.list("keys")
    };

    let mut logging = Logging::default();
    for key in listed("loggers")? {
        let section = Section::find(&all, &format!("logger_{key}"))?;
        let name = if key == ROOT { String::new() } else { section.require("qualname")? };
        let propagate = section.get("propagate")?.unwrap_or_else(|| "1".to_owned());
        let propagate: i64 = propagate
            .parse()
            .ok()
            .with_context(|| format!("[{}] propagate: expected 0 or 1, found {propagate:?}", section.name))?;
        let logger = Logger {
            level: section.level()?,
            handlers: section.list("handlers")?,
            propagate: propagate != 0,
        };
        logging.add_logger(name, logger);
    }
    for name in listed("handlers")? {
        let section = Section::find(&all, &format!("handler_{name}"))?;
        logging.handlers.insert(name, section.handler()?);
    }
    logging.ignored.extend(listed("formatters")?.iter().map(|name| format!("formatter {name}")));
    Ok(logging)
}

struct Section<'a> {
    name: String,
    state: &'a Values,
    defaults: Option<&'a Values>,
}

impl<'a> Section<'a> {
    fn find(all: &'a Sections, name: &str) -> anyhow::Result<Self> {
        let state = all.get(name).with_context(|| format!("it has no [{name}] section"))?;
        Ok(Self { name: name.to_owned(), state, defaults: all.get(DEFAULT) })
    }

    fn written(&self, key: &str) -> Option<&'a str> {
        self.state.get(key).or_else(|| self.defaults?.get(key))?.as_deref()
    }

    /// Fills in each `%(key)s`.
    fn get(&self, key: &str) -> anyhow::Result<Option<String>> {
        let Some(written) = self.written(key) else { return Ok(None) };
        let too_long = || format!("[{}] {key} is longer than {} KiB", self.name, MAX_VALUE_LENGTH >> 10);
        ensure!(written.len() <= MAX_VALUE_LENGTH, too_long());
        let mut pieces = written.split("%(");
        let mut value = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let known = piece
                .split_once(")s")
                .and_then(|(key, rest)| Some([self.written(&key.to_lowercase())?, rest]));
            value.extend(known.unwrap_or(["%(", piece]));
            ensure!(value.len() <= MAX_VALUE_LENGTH, too_long());
        }
        Ok(Some(value.replace("%%", "%")))
    }

    fn require(&self, key: &str) -> anyhow::Result<String> {
        self.get(key)?.with_context(|| format!("[{}] has no {key}", self.name))
    }

    fn list(&self, key: &str) -> anyhow::Result<Vec<String>> {
        let text = self.get(key)?.unwrap_or_default();
        let items =
            Vec::from_iter(text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned));
        ensure!(
            items.len() <= MAX_LIST_LENGTH,
            "[{}] {key} has more than {MAX_LIST_LENGTH} names",
            self.name
        );
        Ok(items)
    }

    fn level(&self) -> anyhow::Result<Option<u32>> {
        let level = self.get("level")?.map(|text| python::level(&text));
        level.transpose().with_context(|| format!("[{}] level", self.name))
    }

    fn handler(&self) -> anyhow::Result<Handler> {
        let class = self.require("class")?;
        let (args, kwargs) = (self.get("args")?.unwrap_or_default(), self.get("kwargs")?.unwrap_or_default());
        let arguments = Arguments::new(&args, &kwargs);
        let target = arguments.code(0, "filename").or_else(|| arguments.code(0, "stream")).and_then(text);
        let rotation = rotation(&class, &arguments).with_context(|| format!("[{}]", self.name))?;
        Ok(Handler { class, level: self.level()?, target, rotation })
    }
}

/// The places are those in the signatures of Python's two classes.
fn rotation(class: &str, arguments: &Arguments) -> anyhow::Result<Settings> {
    Ok(match Rotates::of(class) {
        None => Settings::default(),
        Some(Rotates::BySize) => Settings {
            max_bytes: arguments.get(2, "maxBytes", number)?,
            backups: arguments.get(3, "backupCount", number)?,
            ..Settings::default()
        },
        Some(Rotates::ByTime) => Settings {
            when: arguments.get(1, "when", text)?,
            interval: arguments.get(2, "interval", number)?,
            backups: arguments.get(3, "backupCount", number)?,
            utc: arguments.get(6, "utc", boolean)?,
            ..Settings::default()
        },
    })
}
