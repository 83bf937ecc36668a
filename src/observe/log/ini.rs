//! Python's `fileConfig` schema.

use std::collections::HashMap;

use anyhow::{Context, anyhow, ensure};
use configparser::ini::Ini;

use super::python::{self, Handler, Logger, Logging, ROOT};

const DEFAULT: &str = "DEFAULT";

type Sections = HashMap<String, HashMap<String, Option<String>>>;

pub(super) fn read(text: &str) -> anyhow::Result<Logging> {
    let mut ini = Ini::new_cs();
    ini.set_default_section(DEFAULT);
    ini.set_inline_comment_symbols(Some(&[]));
    ini.set_multiline(true);
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let all = ini.read(text).map_err(|error| anyhow!(error))?;
    ensure!(
        all.contains_key("loggers"),
        "it has no [loggers] section; a file is read as INI unless its name ends in .yaml, .yml or .json"
    );
    let listed = |kind: &str| -> anyhow::Result<Vec<String>> {
        if !all.contains_key(kind) {
            return Ok(Vec::new());
        }
        let section = Section::find(&all, kind)?;
        section.require("keys")?;
        Ok(section.list("keys"))
    };

    let mut logging = Logging::default();
    for key in listed("loggers")? {
        let section = Section::find(&all, &format!("logger_{key}"))?;
        let name = if key == ROOT { String::new() } else { section.require("qualname")? };
        let propagate = section.get("propagate").unwrap_or_else(|| "1".to_owned());
        let propagate: i64 = propagate
            .parse()
            .ok()
            .with_context(|| format!("[{}] propagate: expected 0 or 1, found {propagate:?}", section.name))?;
        let logger =
            Logger { level: section.level()?, handlers: section.list("handlers"), propagate: propagate != 0 };
        logging.add_logger(name, logger);
    }
    for name in listed("handlers")? {
        let section = Section::find(&all, &format!("handler_{name}"))?;
        let handler =
            Handler { class: section.require("class")?, level: section.level()?, target: section.target() };
        logging.handlers.insert(name, handler);
    }
    logging.ignored.extend(listed("formatters")?.iter().map(|name| format!("formatter {name}")));
    Ok(logging)
}

struct Section {
    name: String,
    /// With the defaults. Keys are in lower case.
    values: HashMap<String, String>,
}

impl Section {
    fn find(all: &Sections, name: &str) -> anyhow::Result<Self> {
        let own = all.get(name).with_context(|| format!("it has no [{name}] section"))?;
        let mut values = HashMap::new();
        for (key, value) in all.get(DEFAULT).into_iter().flatten().chain(own) {
            let value = value.clone().with_context(|| format!("[{name}] has a line without `=`: {key}"))?;
            values.insert(key.to_lowercase(), value);
        }
        Ok(Self { name: name.to_owned(), values })
    }

    /// Fills in each `%(key)s`.
    fn get(&self, key: &str) -> Option<String> {
        let mut pieces = self.values.get(key)?.split("%(");
        let mut value = pieces.next()?.to_owned();
        for piece in pieces {
            let known = piece
                .split_once(")s")
                .and_then(|(key, rest)| Some((self.values.get(&key.to_lowercase())?, rest)));
            value += &known.map_or_else(|| format!("%({piece}"), |(known, rest)| format!("{known}{rest}"));
        }
        Some(value.replace("%%", "%"))
    }

    fn require(&self, key: &str) -> anyhow::Result<String> {
        self.get(key).with_context(|| format!("[{}] has no {key}", self.name))
    }

    fn list(&self, key: &str) -> Vec<String> {
        let text = self.get(key).unwrap_or_default();
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    fn level(&self) -> anyhow::Result<Option<u32>> {
        let level = self.get("level").map(|text| python::level(&text));
        level.transpose().with_context(|| format!("[{}] level", self.name))
    }

    /// A handler's first argument, by place or by name.
    fn target(&self) -> Option<String> {
        let by_place = self.get("args").and_then(|args| literal(args.strip_prefix(['(', '['])?));
        by_place.or_else(|| {
            let kwargs = self.get("kwargs")?;
            let (_, rest) = ["filename", "stream"].iter().find_map(|key| kwargs.split_once(key))?;
            literal(rest.split_once([':', '='])?.1)
        })
    }
}

/// The plain string or standard stream that `code` starts with. Python would evaluate anything here.
fn literal(code: &str) -> Option<String> {
    let code = code.trim_start();
    let (value, rest) = match code.chars().next()? {
        quote @ ('\'' | '"') => code[1..].split_once(quote)?,
        _ => ["sys.stdout", "sys.stderr"]
            .into_iter()
            .find_map(|name| Some((name, code.strip_prefix(name)?)))?,
    };
    let is_plain =
        rest.trim_start().starts_with([',', ')', ']', '}']) && !value.contains('\\') && !value.contains("%(");
    is_plain.then(|| value.to_owned())
}
