//! The log, in Nodepool's layout so that a site's searches by event, request or node keep working.

mod arguments;
mod dict;
mod file;
mod ini;
mod output;
mod python;
mod rotation;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::path::PathBuf;

use output::Output;
pub use output::{Destination, is_at};
use rotation::Rotation;
use serde_json::json;
use slipway_model::text::printable;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber, span};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use writer::Writer;
pub use writer::{dropped, flush};

/// Our fields, and what the log calls them.
const TAGS: [(&str, &str); 3] = [("event", "e"), ("request", "node_request"), ("node", "node")];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Layout {
    Text,
    Json,
}

type Routes = BTreeMap<Destination, LevelFilter>;

#[derive(Debug, Default)]
pub struct Setup {
    routes: Routes,
    rotations: BTreeMap<PathBuf, Rotation>,
    /// The parts of a logging file that have no effect.
    ignored: Vec<String>,
    /// No line is waited for.
    is_in_background: bool,
}

impl Setup {
    pub fn plain(level: LevelFilter, destination: Destination) -> Self {
        Self { routes: [(destination, level)].into(), ..Self::default() }
    }

    /// The same set-up for a command, which does not rotate. It may run as another user, whose new file the daemon
    /// could not write to.
    pub fn without_rotation(self) -> Self {
        Self { rotations: BTreeMap::new(), ..self }
    }

    /// The same set-up for the daemon, which must never wait for its log. Call [`flush`] before the exit.
    pub fn in_background(self) -> Self {
        Self { is_in_background: true, ..self }
    }

    pub fn remark(&self) -> Option<String> {
        (!self.ignored.is_empty())
            .then(|| format!("Ignored in the logging file: {}", self.ignored.join(", ")))
    }

    pub fn shows_warnings(&self) -> bool {
        self.routes.values().any(|level| *level >= LevelFilter::WARN)
    }
}

pub fn start(setup: Setup, layout: Layout) -> anyhow::Result<()> {
    subscriber(setup, layout)?.init();
    Ok(())
}

fn subscriber(setup: Setup, layout: Layout) -> anyhow::Result<impl Subscriber + Send + Sync> {
    let Setup { routes, rotations, is_in_background, .. } = setup;
    // The spans that carry the tags are at INFO, and a log of warnings needs them too.
    let level = routes.values().copied().fold(LevelFilter::INFO, LevelFilter::max);
    // Libraries' debug lines can hold tokens, and their errors reach us as values, which we report once.
    let filter = Targets::new().with_default(LevelFilter::OFF).with_target("slipway", level);
    let outputs = routes.into_iter().map(|(destination, level)| {
        let output = Output::open(destination, &rotations)?;
        Ok((
            if is_in_background { Writer::background(output, layout)? } else { Writer::Direct(output) },
            level,
        ))
    });
    let lines = Lines { outputs: outputs.collect::<anyhow::Result<_>>()?, layout };
    Ok(tracing_subscriber::registry().with(lines).with(filter))
}

#[derive(Clone, Default)]
struct Fields {
    message: String,
    tags: [Option<String>; TAGS.len()],
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        match TAGS.iter().position(|(name, _)| *name == field.name()) {
            Some(index) => self.tags[index] = Some(value.to_owned()),
            None if field.name() == "message" => self.message.insert_str(0, value),
            None => _ = write!(self.message, " {field}={value}"),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

impl Fields {
    /// Further lines repeat the head and are indented, so that no text can pass for an entry of its own.
    fn render(&self, head: &str) -> String {
        let tags = TAGS
            .iter()
            .zip(&self.tags)
            .filter_map(|((_, name), tag)| Some(format!("[{name}: {}] ", tag.as_ref()?)));
        let text = printable(&tags.chain([self.message.clone()]).collect::<String>());
        format!("{head}: {}\n", text.replace('\n', &format!("\n{head}:   ")))
    }

    fn render_json(&self, level: &str, logger: &str) -> String {
        let time = format!("{:.3}", jiff::Timestamp::now());
        let mut entry = json!({"time": time, "level": level, "logger": logger, "message": self.message});
        for ((name, _), tag) in TAGS.iter().zip(&self.tags) {
            if let Some(tag) = tag {
                entry[*name] = json!(tag);
            }
        }
        format!("{entry}\n")
    }
}

struct Lines {
    outputs: Vec<(Writer, LevelFilter)>,
    layout: Layout,
}

impl Layout {
    fn render(self, fields: &Fields, level: &str, logger: &str) -> String {
        match self {
            Layout::Text => {
                fields.render(&format!("{} {level} {logger}", jiff::Zoned::now().strftime("%F %T,%3f")))
            }
            Layout::Json => fields.render_json(level, logger),
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &span::Attributes, id: &span::Id, context: Context<S>) {
        let Some(span) = context.span(id) else { return };
        let mut fields: Fields =
            span.parent().and_then(|parent| parent.extensions().get().cloned()).unwrap_or_default();
        attributes.record(&mut fields);
        span.extensions_mut().insert(fields);
    }

    fn on_event(&self, event: &Event, context: Context<S>) {
        let span = context.event_span(event);
        let mut fields: Fields = span.and_then(|span| span.extensions().get().cloned()).unwrap_or_default();
        event.record(&mut fields);
        let level = match *event.metadata().level() {
            Level::WARN => "WARNING",
            level => level.as_str(),
        };
        // Both the crate `slipway_launcher` and the module `slipway::cli` become children of `slipway`.
        let target = event.metadata().target().replacen("slipway_", "slipway::", 1);
        let logger = Vec::from_iter(target.split("::").take(2)).join(".");
        let entry = self.layout.render(&fields, level, &logger);
        for (output, _) in self.outputs.iter().filter(|(_, filter)| event.metadata().level() <= filter) {
            output.write(self.layout, &entry);
        }
    }
}
