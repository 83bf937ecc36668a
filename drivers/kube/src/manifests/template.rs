//! From a Jinja file to documents.
//!
//! The YAML parser never sees the text of a `{{ }}`. It sees a stand-in, one plain word, which is swapped for the
//! value after parsing. So no value can add YAML, whatever filters it passed and wherever it stands.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, OutputSpan, OutputSpanKind, UndefinedBehavior};
use serde_json::{Map, Value, json};
use slipway_driver::lock;

use super::bounds::{self, MAX_BYTES, refusal, too_large};
use super::{MAX_OBJECTS, depth};

#[derive(Clone, Debug)]
pub(super) struct Template {
    pub name: String,
    pub reads_request: bool,
    source: String,
    /// Why the engine must not be given the source, with the line.
    too_deep: Option<(usize, String)>,
}

/// Only its text shapes a node, and not its file's name.
impl serde::Serialize for Template {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&slipway_driver::recipe_of_text(&self.source))
    }
}

pub(super) struct Flaw {
    /// The line in the template.
    pub line: usize,
    pub message: String,
}

/// What the `{{ }}` of one rendering gave.
#[derive(Default)]
struct Printed {
    values: Vec<StoodInFor>,
    bytes: usize,
}

struct StoodInFor {
    json: Value,
    by_tojson: bool,
}

impl Template {
    pub fn new(name: String, source: &str) -> Self {
        let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let too_deep = depth::check(&source).err();
        let reads_request = too_deep.is_none()
            && Environment::empty()
                .template_from_str(&source)
                .is_ok_and(|template| template.undeclared_variables(false).contains("request"));
        Self { name, reads_request, source, too_deep }
    }

    /// Each document that is not blank, with its line in the template.
    pub fn render(&self, variables: &Value) -> Result<Vec<(usize, Value)>, Flaw> {
        if let Some((line, message)) = self.too_deep.clone() {
            return Err(Flaw { line, message });
        }
        let mut variables = variables.clone();
        if !self.reads_request {
            // Whatever the search for the name has missed must not find it either.
            variables.as_object_mut().and_then(|all| all.remove("request"));
        }
        // Only digits, which no filter changes, and unknown to whoever wrote the request.
        let secret = RandomState::new().hash_one(0).to_string();
        let printed = Arc::new(Mutex::new(Printed::default()));
        let rendering = environment(secret.clone(), printed.clone()).and_then(|environment| {
            let context = minijinja::Value::from(Serde(&variables));
            environment.template_from_str(&self.source)?.render_with_spans(context)
        });
        let (text, spans) = rendering.map_err(|error| self.flaw(&error))?;
        if text.len() > MAX_BYTES {
            return Err(Flaw { line: 1, message: too_large() });
        }
        let printed = lock(&printed);
        let mut swap = Swap {
            prefix: format!("z{secret}z"),
            values: &printed.values,
            admins: self.reads_request.then(|| json!([variables["vars"], variables["node"]])),
            bytes: 0,
        };
        let flaw = |line, message| Flaw { line: source_line(&text, &spans, line), message };
        let documents = slipway_yaml::documents(&text).map_err(|(line, message)| flaw(line, message))?;
        // One more than a node may have is enough to refuse the file.
        let filled =
            documents.into_iter().take(MAX_OBJECTS + 1).map(|(line, document)| match swap.within(document) {
                Ok(document) => Ok((source_line(&text, &spans, line), document)),
                Err(message) => Err(flaw(line, message)),
            });
        filled.collect()
    }

    fn flaw(&self, error: &minijinja::Error) -> Flaw {
        let message = match (error.kind(), error.detail(), error.range().and_then(|it| self.source.get(it))) {
            (ErrorKind::OutOfFuel, ..) => {
                "the template does too much work, or makes too much text".to_owned()
            }
            (kind, Some(detail), _) => format!("{kind}: {detail}"),
            (kind, None, Some(expression)) => format!("{kind}: {expression}"),
            (kind, None, None) => kind.to_string(),
        };
        Flaw { line: error.line().unwrap_or(1), message: slipway_http::reply::one_line(&message) }
    }
}

fn environment<'a>(
    secret: String,
    printed: Arc<Mutex<Printed>>,
) -> Result<Environment<'a>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    bounds::impose(&mut environment);
    // It is off in release builds, and errors would then not name what is undefined.
    environment.set_debug(true);
    // With these gone, only the result of `tojson` is marked as safe.
    ["safe", "escape", "e"].into_iter().for_each(|filter| environment.remove_filter(filter));
    environment.set_formatter(move |out, _, value| {
        let mut printed = lock(&printed);
        bounds::measure(value, 0, &mut printed.bytes)?;
        if value.as_str().is_some_and(|text| text.contains(&secret)) {
            return Err(refusal("a set or filter block cannot hold {{ }}; join text with ~ instead"));
        }
        let json =
            serde_json::to_value(value).map_err(|why| refusal(format!("JSON cannot hold this: {why}")))?;
        let text = match value.kind() {
            // An `if` expression without `else`.
            ValueKind::Undefined => String::new(),
            // These are harmless as written, and quotes around them make text, as anyone would expect.
            ValueKind::Bool | ValueKind::Number => json.to_string(),
            _ => {
                printed.values.push(StoodInFor { json, by_tojson: value.is_safe() });
                format!("z{secret}z{}z", printed.values.len() - 1)
            }
        };
        Ok(out.write_str(&text)?)
    });
    Ok(environment)
}

/// Puts values in the place of their stand-ins.
struct Swap<'a> {
    prefix: String,
    values: &'a [StoodInFor],
    /// All that is certainly not from the request. `None` if nothing can be.
    admins: Option<Value>,
    /// An alias can repeat a stand-in, so the values are counted as they go in.
    bytes: usize,
}

impl<'a> Swap<'a> {
    fn within(&mut self, value: Value) -> Result<Value, String> {
        match value {
            Value::String(text) => self.scalar(&text),
            Value::Array(items) => items.into_iter().map(|item| self.within(item)).collect(),
            Value::Object(entries) => {
                let entry = |(key, value): (String, Value)| Ok((self.text(&key, true)?, self.within(value)?));
                entries.into_iter().map(entry).collect::<Result<Map<_, _>, String>>().map(Value::Object)
            }
            other => Ok(other),
        }
    }

    /// A stand-in that is a whole scalar keeps its value's type.
    fn scalar(&mut self, text: &str) -> Result<Value, String> {
        let Some((value, "")) = text.strip_prefix(&self.prefix).and_then(|rest| self.split(rest)) else {
            return self.text(text, false).map(Value::String);
        };
        // `key: {{ name | tojson }}` is the usual way to quote, and must not quote twice.
        let quoted = value.json.as_str().filter(|_| value.by_tojson);
        let unquoted =
            quoted.and_then(|json| serde_json::from_str(json).ok()).filter(|it| !is_collection(it));
        let value: Value = unquoted.unwrap_or_else(|| value.json.clone());
        if is_collection(&value) {
            self.check_origin(&value, "a list or mapping")?;
        }
        self.count(value.to_string().len())?;
        Ok(value)
    }

    fn text(&mut self, text: &str, is_key: bool) -> Result<String, String> {
        let prefix = self.prefix.clone();
        let mut parts = text.split(&prefix);
        let mut filled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (value, rest) = self.split(part).ok_or("a {{ }} was cut in two")?;
            let value = value.json.clone();
            if is_key {
                self.check_origin(&value, "a key")?;
            }
            let text = match value {
                Value::Null => String::new(),
                Value::String(text) => text,
                other => other.to_string(),
            };
            self.count(text.len())?;
            filled.extend([text.as_str(), rest]);
        }
        Ok(filled)
    }

    /// Given what follows a prefix, the value and what follows its stand-in.
    fn split<'t>(&self, text: &'t str) -> Option<(&'a StoodInFor, &'t str)> {
        let (index, rest) = text.split_once('z')?;
        Some((self.values.get(index.parse::<usize>().ok()?)?, rest))
    }

    /// A request must not choose an object's fields.
    fn check_origin(&self, value: &Value, what: &str) -> Result<(), String> {
        match &self.admins {
            Some(admins) if !contains(admins, value) => Err(format!(
                "in a file that reads request, {what} from {{{{ }}}} must come unchanged from vars"
            )),
            _ => Ok(()),
        }
    }

    fn count(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES { Err(too_large()) } else { Ok(()) }
    }
}

fn is_collection(value: &Value) -> bool {
    value.is_array() || value.is_object()
}

fn contains(whole: &Value, part: &Value) -> bool {
    whole == part
        || match whole {
            Value::Array(items) => items.iter().any(|item| contains(item, part)),
            Value::Object(entries) => entries.iter().any(|(key, value)| part == key || contains(value, part)),
            _ => false,
        }
}

/// The template's line that made the end of a rendered line. Loops and conditions make the two differ.
fn source_line(text: &str, spans: &[OutputSpan], line: usize) -> usize {
    let end = text.match_indices('\n').nth(line.saturating_sub(1)).map_or(text.len(), |(offset, _)| offset);
    let Some(span) = spans.iter().rfind(|span| span.output_range().start <= end) else { return 1 };
    let before = text.get(span.output_range().start..end).filter(|_| span.kind() == OutputSpanKind::Raw);
    span.line() + before.unwrap_or_default().matches('\n').count()
}
