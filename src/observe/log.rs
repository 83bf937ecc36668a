//! The log, in Nodepool's layout so that a site's searches by event, request or node keep working.

use std::fmt::{self, Write as _};
use std::io::Write as _;

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber, span};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use super::printable;

/// Our fields, and what the log calls them.
const TAGS: [(&str, &str); 3] = [("event", "e"), ("request", "node_request"), ("node", "node")];

pub fn start<W: for<'a> MakeWriter<'a> + Send + Sync + 'static>(level: Level, writer: W) {
    // Libraries' debug lines can hold tokens, and their errors reach us as values, which we report once.
    let filter = Targets::new().with_default(LevelFilter::OFF).with_target("slipway", level);
    tracing_subscriber::registry().with(Lines(writer)).with(filter).init();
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
}

struct Lines<W>(W);

impl<S, W> Layer<S> for Lines<W>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    W: for<'a> MakeWriter<'a> + 'static,
{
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
        let logger = Vec::from_iter(event.metadata().target().split("::").take(2)).join(".");
        let head = format!("{} {level} {logger}", jiff::Zoned::now().strftime("%F %T,%3f"));
        // With nowhere to log, there is nowhere to say so either.
        let _ = self.0.make_writer().write_all(fields.render(&head).as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_text_cannot_forge_an_entry_or_steer_a_terminal() {
        let tags = [Some("5be1".to_owned()), None, Some("0000000007".to_owned())];
        let fields = Fields { message: "failed\nERROR \u{1b}[2J".to_owned(), tags };
        assert_eq!(
            fields.render("T INFO"),
            "T INFO: [e: 5be1] [node: 0000000007] failed\nT INFO:   ERROR \\u{1b}[2J\n"
        );
    }
}
