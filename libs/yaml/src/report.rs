//! What all sections of one document share: the findings so far, and which keys were asked for.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use indexmap::IndexMap;

use crate::node::{Mapping, Node, Place};
use crate::{Finding, Severity};

/// Longer keys are cut short in paths.
const LONGEST_KEY: usize = 100;

#[derive(Clone)]
pub(crate) struct Report(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    file: String,
    findings: Vec<Finding>,
    /// Aliases lead to one place by many paths, so of the path only its last key tells findings apart.
    reported: HashSet<(Place, String, String)>,
    /// Repeats included.
    errors: usize,
    /// By path as well as by mapping, as an aliased mapping may have other known keys in another place.
    visits: IndexMap<(String, *const Mapping), Rc<Visit>>,
}

/// One mapping, as read at one path.
pub(crate) struct Visit {
    pub entries: Rc<Mapping>,
    pub known: RefCell<BTreeSet<String>>,
}

impl Report {
    pub fn new(file: &str) -> Self {
        Self(Rc::new(RefCell::new(State { file: file.to_owned(), ..State::default() })))
    }

    pub fn errors(&self) -> usize {
        self.0.borrow().errors
    }

    pub fn add(&self, severity: Severity, place: Place, path: &str, message: String) {
        self.0.borrow_mut().add(severity, place, path, message, false);
    }

    pub fn visit(&self, path: &str, entries: &Rc<Mapping>) -> Rc<Visit> {
        let first = || Rc::new(Visit { entries: entries.clone(), known: RefCell::default() });
        self.0.borrow_mut().visits.entry((path.to_owned(), Rc::as_ptr(entries))).or_insert_with(first).clone()
    }

    /// Adds the stray keys, and gives all findings in the order of the file.
    pub fn finish(self) -> Vec<Finding> {
        let mut state = self.0.take();
        for ((path, _), visit) in std::mem::take(&mut state.visits) {
            let known = visit.known.borrow();
            for (key, value) in visit.entries.iter().filter(|(key, _)| !known.contains(&***key)) {
                let message = stray(key, value, &known, path.is_empty());
                state.add(Severity::Warning, value.place, &join(&path, key), message, true);
            }
        }
        state.findings.sort_by_key(|finding| (finding.line, finding.column));
        state.findings
    }
}

impl State {
    fn add(&mut self, severity: Severity, place: Place, path: &str, message: String, stray: bool) {
        self.errors += usize::from(severity == Severity::Error);
        let last_key = path.rsplit('.').next().unwrap_or(path);
        if self.reported.insert((place, last_key.to_owned(), message.clone())) {
            let (file, path, Place { line, column }) = (self.file.clone(), path.to_owned(), place);
            self.findings.push(Finding { severity, file, line, column, path, message, stray });
        }
    }
}

pub(crate) fn join(path: &str, key: &str) -> String {
    let dot = if path.is_empty() { "" } else { "." };
    format!("{path}{dot}{}", shorten(key))
}

fn shorten(key: &str) -> &str {
    &key[..key.floor_char_boundary(LONGEST_KEY)]
}

fn stray(key: &str, value: &Node, known: &BTreeSet<String>, top_level: bool) -> String {
    let key = shorten(key).to_lowercase();
    let distances = known.iter().map(|known| (strsim::osa_distance(&key, known), known));
    match distances.min().filter(|(distance, _)| *distance <= (key.len() / 3).min(3)) {
        Some((_, nearest)) => format!("unknown key, ignored; did you mean {nearest}?"),
        None if top_level && value.only_anchors => {
            "not a setting; it only holds anchors, which work as usual".to_owned()
        }
        None => "unknown key, ignored".to_owned(),
    }
}
