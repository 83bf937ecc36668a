//! What all sections of one document share: the findings so far, and which keys were asked for.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use crate::include::{Included, Inclusions};
use crate::node::{Mapping, Node, Place};
use crate::{Field, Finding, Severity, suggestion};

/// Longer keys are cut short in paths.
const MAX_KEY_LENGTH: usize = 100;
/// The most findings of one kind. A file can have a million faults, and nobody reads that far.
pub const MAX_FINDINGS: usize = 1000;

#[derive(Clone)]
pub(crate) struct Report(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    file: String,
    findings: Vec<Finding>,
    /// The counts of findings, by severity and by whether they are gated, so that a flood of one kind hides no other.
    counts: BTreeMap<(Severity, bool), usize>,
    inclusions: Inclusions,
    /// The paths of the list items that are read as if they were not there.
    skipped: HashSet<String>,
    /// Aliases lead to one place by many paths, so of the path only its last key tells findings apart.
    reported: HashSet<(Place, String, String)>,
    /// Repeats included.
    errors: usize,
    /// The mappings that were read, by path too, as an aliased mapping may have other known keys in another place.
    visits: IndexMap<(String, *const Mapping), Rc<Visit>>,
}

/// One mapping, as read at one path.
pub(crate) struct Visit {
    pub entries: Rc<Mapping>,
    pub known: RefCell<BTreeMap<String, Asked>>,
    /// Whether the reader has listed the keys, as it does where the file chooses them.
    pub listed: Cell<bool>,
    gated: bool,
}

/// How a reader has asked for a key.
#[derive(Clone, Copy, Default)]
pub(crate) struct Asked {
    /// The schema of the key's value. `None` if it was only accepted.
    pub schema: Option<fn() -> Value>,
    pub required: bool,
}

impl Report {
    pub fn new(file: &str) -> Self {
        Self(Rc::new(RefCell::new(State { file: file.to_owned(), ..State::default() })))
    }

    pub fn include(&self, file: &Path) -> Result<Arc<str>, String> {
        let mut state = self.0.borrow_mut();
        let path = Path::new(&state.file).with_file_name("").join(file);
        state.inclusions.add(path)
    }

    pub fn included(&self) -> Vec<Included> {
        self.0.borrow().inclusions.all.clone()
    }

    pub fn skip(&self, paths: impl IntoIterator<Item = String>) {
        self.0.borrow_mut().skipped.extend(paths);
    }

    pub fn is_skipped(&self, path: &str) -> bool {
        self.0.borrow().skipped.contains(path)
    }

    pub fn errors(&self) -> usize {
        self.0.borrow().errors
    }

    pub fn add(&self, severity: Severity, gated: bool, place: Place, path: &str, message: String) {
        self.0.borrow_mut().add(severity, gated, place, path, message);
    }

    pub fn visit(&self, field: &Field, entries: &Rc<Mapping>) -> Rc<Visit> {
        let first = || {
            let (known, listed) = Default::default();
            Rc::new(Visit { entries: entries.clone(), known, listed, gated: field.gated })
        };
        self.0
            .borrow_mut()
            .visits
            .entry((field.path.clone(), Rc::as_ptr(entries)))
            .or_insert_with(first)
            .clone()
    }

    /// Each with its path.
    pub fn visits(&self) -> Vec<(String, Rc<Visit>)> {
        self.0.borrow().visits.iter().map(|((path, _), visit)| (path.clone(), visit.clone())).collect()
    }

    /// Adds the stray keys, and gives all findings in the order of the file.
    pub fn finish(self) -> Vec<Finding> {
        let mut state = self.0.take();
        for ((path, _), visit) in std::mem::take(&mut state.visits) {
            let known = visit.known.borrow();
            for (key, value) in visit.entries.iter().filter(|(key, _)| !known.contains_key(&***key)) {
                if state.is_full(Severity::Warning, visit.gated) {
                    break;
                }
                let message = stray(key, value, &known, path.is_empty(), visit.gated);
                state.add(Severity::Warning, visit.gated, value.place, &join(&path, key), message);
            }
        }
        state.findings.sort_by_key(|finding| (finding.line, finding.column));
        state.findings
    }
}

impl State {
    fn is_full(&self, severity: Severity, gated: bool) -> bool {
        self.counts.get(&(severity, gated)) == Some(&MAX_FINDINGS)
    }

    fn add(&mut self, severity: Severity, gated: bool, place: Place, path: &str, mut message: String) {
        self.errors += usize::from(severity == Severity::Error);
        let last_key = path.rsplit('.').next().unwrap_or(path);
        if !self.is_full(severity, gated)
            && self.reported.insert((place, last_key.to_owned(), message.clone()))
        {
            *self.counts.entry((severity, gated)).or_default() += 1;
            if self.is_full(severity, gated) {
                message += &format!(" (no more than {MAX_FINDINGS} of this kind are shown)");
            }
            let (file, path, Place { line, column }) = (self.file.clone(), path.to_owned(), place);
            self.findings.push(Finding { severity, file, line, column, path, message, gated });
        }
    }
}

pub(crate) fn join(path: &str, key: &str) -> String {
    let dot = if path.is_empty() { "" } else { "." };
    format!("{path}{dot}{}", shorten(key))
}

pub(crate) fn shorten(key: &str) -> &str {
    &key[..key.floor_char_boundary(MAX_KEY_LENGTH)]
}

fn stray(
    key: &str,
    value: &Node,
    known: &BTreeMap<String, Asked>,
    top_level: bool,
    is_gated: bool,
) -> String {
    let hint = suggestion(key, known.keys());
    if hint.is_empty() && top_level && value.only_anchors {
        return "not a setting; it only holds anchors, which work as usual".to_owned();
    }
    // A gated one is ignored at the start and refused in a reload, so the caller says which.
    format!("unknown key{}{hint}", if is_gated { "" } else { ", ignored" })
}
