//! Builds a document from the parser's events: scalars, tags, aliases and merges, within limits.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use granit_parser::{ErrorKind, Event, Marker, Options, Parser, ScanError, StrInput, StructureStyle, Tag};

use crate::node::{Content, Mapping, Node, Place};
use crate::scalar::Scalar;

/// The size of a document as written.
pub const MAX_BYTES: usize = 8 << 20;
/// Lists and mappings within each other, aliases followed.
pub const MAX_DEPTH: usize = 64;
/// Keys and values, with each alias counted as a copy.
pub const MAX_VALUES: usize = 1_000_000;
/// The text of all keys and values, with each alias counted as a copy.
pub const MAX_EXPANDED_BYTES: usize = 32 << 20;

/// Why a document cannot be loaded.
#[derive(Debug)]
pub(crate) struct Fault {
    pub place: Place,
    pub message: String,
}

fn fault<T>(place: Place, message: impl Into<String>) -> Result<T, Fault> {
    Err(Fault { place, message: message.into() })
}

/// A blank document is null.
pub(crate) fn load(text: &str) -> Result<Node, Fault> {
    let mut loader = loader(text)?;
    let root = loader.node(0)?;
    if root.is_some()
        && let Some(second) = loader.node(0)?
    {
        return fault(second.place, "a second document starts here, and a file may hold only one");
    }
    let blank = Content::Scalar(Scalar::Null, "".into());
    Ok(root.unwrap_or(Node { place: Place::START, only_anchors: false, content: blank }))
}

/// Each document that is not blank, with the line that it starts on. An error is a line and a message.
pub fn documents(text: &str) -> Result<Vec<(usize, serde_json::Value)>, (usize, String)> {
    let placed = |fault: Fault| (fault.place.line, fault.message);
    let (mut loader, mut documents) = (loader(text).map_err(placed)?, Vec::new());
    while let Some(root) = loader.node(0).map_err(placed)? {
        loader.anchor_names.clear();
        documents.extend(Some((root.place.line, root.content.to_json())).filter(|(_, it)| !it.is_null()));
    }
    Ok(documents)
}

fn loader(text: &str) -> Result<Loader<'_>, Fault> {
    if text.len() > MAX_BYTES {
        return fault(Place::START, format!("the file is larger than {} MiB", MAX_BYTES >> 20));
    }
    refuse_rare_line_breaks(text)?;
    let mut options = Options::default();
    options.emit_anchor_events = true;
    options.block_scalar_eof_without_line_feed = true;
    options.block_scalar_indent_at_least_one = true;
    Ok(Loader {
        events: Parser::new_from_str_with_options(text.strip_prefix('\u{feff}').unwrap_or(text), options),
        anchor_names: HashSet::new(),
        anchors: HashMap::new(),
        open: Vec::new(),
        total: Size::default(),
    })
}

/// Refuses the characters that end a line for PyYAML, but are text to our parser and to most editors.
fn refuse_rare_line_breaks(text: &str) -> Result<(), Fault> {
    let first = |rare| Some((text.find(rare)?, u32::from(rare)));
    let Some((at, code)) = ['\u{85}', '\u{2028}', '\u{2029}'].into_iter().filter_map(first).min() else {
        return Ok(());
    };
    let lines = text[..at].split('\n');
    let column = lines.clone().next_back().unwrap_or_default().chars().count() + 1;
    fault(
        Place { line: lines.count(), column },
        format!(
            "this is U+{code:04X}, an invisible line break; remove it, or write \\u{code:04X} in double quotes"
        ),
    )
}

struct Loader<'a> {
    events: Parser<'a, StrInput<'a>>,
    anchor_names: HashSet<String>,
    /// The anchored values that have ended, by the parser's id.
    anchors: HashMap<usize, (Content, Size)>,
    /// The lists and mappings that have started and not ended.
    open: Vec<StructureStyle>,
    /// The size of the document so far.
    total: Size,
}

/// What a value would take if its aliases were copies, as they are once it is turned into JSON.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

impl<'a> Loader<'a> {
    /// The next event that starts or ends a value.
    fn event(&mut self) -> Result<Option<(Event<'a>, Place)>, Fault> {
        for next in &mut self.events {
            let (event, span) = next.or_else(|error| unparsable(&error))?;
            match &event {
                Event::SequenceStart { style, .. } | Event::MappingStart { style, .. } => {
                    self.open.push(*style)
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => _ = self.open.pop(),
                _ => {}
            }
            let in_brackets = matches!(self.open.last(), Some(StructureStyle::Flow));
            match &event {
                // PyYAML reads these two otherwise than the parser does.
                Event::Anchor { name, .. }
                    if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) =>
                {
                    return fault(place(&span.start), "an anchor's name takes only letters, digits, - and _");
                }
                Event::Scalar { value, style, .. }
                    if in_brackets && style.is_plain() && value.starts_with(['?', ':']) =>
                {
                    return fault(
                        place(&span.start),
                        "within brackets, put text that starts with ? or : in quotes",
                    );
                }
                Event::Anchor { name, .. } if !self.anchor_names.insert(name.to_string()) => {
                    return fault(place(&span.start), format!("the anchor &{name} is already defined"));
                }
                Event::Alias { .. }
                | Event::Scalar { .. }
                | Event::SequenceStart { .. }
                | Event::SequenceEnd { .. }
                | Event::MappingStart { .. }
                | Event::MappingEnd { .. } => return Ok(Some((event, place(&span.start)))),
                _ => {}
            }
        }
        Ok(None)
    }

    /// The next value inside `depth` lists and mappings, or `None` at the end of the innermost.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Fault> {
        let Some((event, place)) = self.event()? else { return Ok(None) };
        let tag = event.tag().map(|tag| standard_tag(tag, place)).transpose()?;
        let before = self.total;
        let content = match &event {
            Event::Alias { anchor_id, .. } => {
                return Ok(Some(Node {
                    place,
                    only_anchors: false,
                    content: self.alias(*anchor_id, depth, place)?,
                }));
            }
            Event::Scalar { value, style, .. } => {
                self.count(Size { values: 1, bytes: value.len() }, depth, place)?;
                scalar(value, style.is_plain(), tag.as_deref(), place)?
            }
            Event::SequenceStart { .. } => list(self.children(depth + 1, place)?, tag.as_deref(), place)?,
            Event::MappingStart { .. } => mapping(self.children(depth + 1, place)?, tag.as_deref(), place)?,
            _ => return Ok(None),
        };
        let only_anchors = match (event.anchor_id(), &content) {
            (Some(id), _) => {
                let size = Size {
                    values: self.total.values - before.values,
                    bytes: self.total.bytes - before.bytes,
                };
                self.anchors.insert(id, (content.clone(), size));
                true
            }
            (None, Content::Scalar(..)) => false,
            (None, Content::List(items)) => !items.is_empty() && items.iter().all(|item| item.only_anchors),
            (None, Content::Mapping(map)) => !map.is_empty() && map.values().all(|value| value.only_anchors),
        };
        Ok(Some(Node { place, only_anchors, content }))
    }

    fn children(&mut self, depth: usize, place: Place) -> Result<Vec<Node>, Fault> {
        self.count(Size { values: 1, bytes: 0 }, depth, place)?;
        std::iter::from_fn(|| self.node(depth).transpose()).collect()
    }

    fn alias(&mut self, id: usize, depth: usize, place: Place) -> Result<Content, Fault> {
        let Some((content, size)) = self.anchors.get(&id).cloned() else {
            return fault(place, "this alias is inside the value that it refers to");
        };
        self.count(size, depth + height(&content), place)?;
        Ok(content)
    }

    fn count(&mut self, size: Size, depth: usize, place: Place) -> Result<(), Fault> {
        self.total.values += size.values;
        self.total.bytes += size.bytes;
        let excess = if depth > MAX_DEPTH {
            format!("{MAX_DEPTH} levels of nesting")
        } else if self.total.values > MAX_VALUES {
            format!("{MAX_VALUES} keys and values")
        } else if self.total.bytes > MAX_EXPANDED_BYTES {
            format!("{} MiB of text", MAX_EXPANDED_BYTES >> 20)
        } else {
            return Ok(());
        };
        fault(place, format!("the file has more than {excess}, with aliases expanded"))
    }
}

fn unparsable<T>(error: &ScanError) -> Result<T, Fault> {
    let message = match error.kind() {
        // The parser looks ahead, and so meets its own, higher limit before we meet ours.
        ErrorKind::RecursionLimitExceeded => format!("the file has more than {MAX_DEPTH} levels of nesting"),
        _ => error.info(),
    };
    fault(place(error.marker()), message)
}

fn place(marker: &Marker) -> Place {
    Place { line: marker.line(), column: marker.col() + 1 }
}

/// Walks all of a value, which is cheap because each walk is counted towards [`MAX_VALUES`].
fn height(content: &Content) -> usize {
    match content {
        Content::Scalar(..) => 0,
        Content::List(items) => 1 + items.iter().map(|item| height(&item.content)).max().unwrap_or(0),
        Content::Mapping(map) => 1 + map.values().map(|value| height(&value.content)).max().unwrap_or(0),
    }
}

/// `int` for `!!int`, and `!` for the tag that says nothing.
fn standard_tag(tag: &Tag, place: Place) -> Result<String, Fault> {
    match tag.suffix_in_namespace("tag:yaml.org,2002:") {
        Some(name) => Ok(name.into_owned()),
        None if tag.original() == "!" => Ok("!".to_owned()),
        // The tag goes unnamed, because it may be a password that lacks its quotes.
        None => fault(place, "custom tags are not supported; put text that starts with ! in quotes"),
    }
}

fn unsuitable<T>(tag: &str, place: Place) -> Result<T, Fault> {
    fault(place, format!("this value cannot be read as !!{tag}"))
}

fn scalar(text: &str, plain: bool, tag: Option<&str>, place: Place) -> Result<Content, Fault> {
    let meaning = match tag {
        None if !plain => Scalar::Text,
        None | Some("!") => Scalar::plain(text),
        Some("binary") => {
            let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
            return match bytes.map(String::from_utf8) {
                Ok(Ok(text)) => Ok(Content::Scalar(Scalar::Text, text.into())),
                _ => fault(place, "!!binary needs base64 of UTF-8 text"),
            };
        }
        Some(tag) => Scalar::tagged(tag, text).map_or_else(|| unsuitable(tag, place), Ok)?,
    };
    Ok(Content::Scalar(meaning, text.into()))
}

fn list(items: Vec<Node>, tag: Option<&str>, place: Place) -> Result<Content, Fault> {
    let pair = |item: Node| match &item.content {
        Content::Mapping(entry) if entry.len() == 1 => {
            let key = entry.keys().map(|key| Content::Scalar(Scalar::Text, key.clone()));
            let key = key.map(|content| Node { content, ..item });
            Ok(Node { content: Content::List(key.chain(entry.values().cloned()).collect()), ..item })
        }
        _ => fault(item.place, "expected a mapping with one key"),
    };
    match tag {
        None | Some("!" | "seq") => Ok(Content::List(items.into())),
        Some("omap" | "pairs") => items.into_iter().map(pair).collect::<Result<_, _>>().map(Content::List),
        Some(tag) => unsuitable(tag, place),
    }
}

/// Own keys beat merged ones wherever they stand, and in a `<<` the first of a list wins.
///
/// Of several `<<`, PyYAML 6.0.2 merges all and 6.0.5 only the last. Where that matters, we do not guess.
fn mapping(keys_and_values: Vec<Node>, tag: Option<&str>, place: Place) -> Result<Content, Fault> {
    if let Some(tag) = tag.filter(|tag| !["!", "map", "set"].contains(tag)) {
        return unsuitable(tag, place);
    }
    let (mut entries, mut own) = (Mapping::new(), Vec::new());
    let (mut in_doubt, mut last_merge) = (Vec::new(), place);
    for [key, value] in keys_and_values.as_chunks().0 {
        let name = match &key.content {
            Content::Scalar(Scalar::Merge, _) => {
                in_doubt.extend(std::mem::replace(&mut entries, merged(value)?).into_keys());
                last_merge = key.place;
                continue;
            }
            Content::Scalar(Scalar::Text, text) => text.clone(),
            Content::Scalar(..) => key.content.to_json().to_string().trim_matches('"').into(),
            other => return fault(key.place, format!("a key cannot be {}", other.describe())),
        };
        own.push((name, Node { place: key.place, ..value.clone() }));
    }
    entries.extend(own);
    if in_doubt.iter().any(|key| !entries.contains_key(key)) {
        return fault(
            last_merge,
            "versions of PyYAML disagree on a second <<; write one, as <<: [*later, *earlier]",
        );
    }
    Ok(Content::Mapping(Rc::new(entries)))
}

fn merged(value: &Node) -> Result<Mapping, Fault> {
    let mut entries = Mapping::new();
    let sources = match &value.content {
        Content::List(sources) => sources,
        _ => std::slice::from_ref(value),
    };
    for source in sources.iter().rev() {
        let Content::Mapping(merged) = &source.content else {
            return fault(
                source.place,
                format!("<< merges mappings, but this is {}", source.content.describe()),
            );
        };
        entries.extend(merged.iter().map(|(key, value)| (key.clone(), value.clone())));
    }
    Ok(entries)
}
