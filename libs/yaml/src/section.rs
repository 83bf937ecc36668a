//! A mapping whose keys are settings.

use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::node::Content;
use crate::report::{Visit, join};
use crate::{Field, FromYaml, Severity};

/// A mapping at a key path. Asking for a key makes it known; the others end up as stray-key warnings.
#[derive(Clone)]
pub struct Section {
    field: Rc<Field>,
    visit: Rc<Visit>,
}

impl Section {
    pub(crate) fn root(field: Field) -> Option<Self> {
        if field.is_null() {
            let visit = field.report.visit("", &Rc::default());
            return Some(Self { field: Rc::new(field), visit });
        }
        field.read()
    }

    /// Whether this is the root of a document that holds nothing, not even `{}`.
    pub fn is_blank(&self) -> bool {
        self.field.is_null()
    }

    /// `None` if the key is absent or null, or, with an error, if it is no `T`.
    ///
    /// `{}` where a list belongs, or the reverse, counts as absent, since to Nodepool both are just empty.
    pub fn get<T: FromYaml>(&self, key: &str) -> Option<T> {
        let field = self.field(key)?;
        if field.node.content.is_empty_collection() { T::from_yaml(&field) } else { field.read() }
    }

    /// As [`Self::get`], but `None` always comes with an error.
    pub fn require<T: FromYaml>(&self, key: &str) -> Option<T> {
        let field = self.field(key);
        if field.is_none() {
            self.error(key, format!("missing; expected {}", T::expected()));
        }
        field?.read()
    }

    /// Whether the key is present, even if null.
    pub fn has(&self, key: &str) -> bool {
        self.ignore(&[key]);
        self.visit.entries.contains_key(key)
    }

    pub fn was_asked_for(&self, key: &str) -> bool {
        self.visit.known.borrow().contains(key)
    }

    pub fn section(&self, key: &str) -> Option<Self> {
        self.get(key)
    }

    /// A list of mappings. An item that is none is left out with an error.
    pub fn sections(&self, key: &str) -> Vec<Self> {
        let Some(field) = self.field(key) else { return Vec::new() };
        match field.items() {
            Some(items) => items.iter().filter_map(Field::read).collect(),
            None => self.get(key).unwrap_or_default(),
        }
    }

    /// A list of mappings that each have a `name`. A repeated name replaces the earlier, with a warning.
    pub fn named(&self, key: &str) -> Vec<(Arc<str>, Self)> {
        self.named_by(key, "name")
    }

    /// As [`Self::named`], where another key holds the name.
    pub fn named_by(&self, key: &str, name_key: &str) -> Vec<(Arc<str>, Self)> {
        let mut named = IndexMap::new();
        for section in self.sections(key) {
            let Some(name) = section.require::<Arc<str>>(name_key) else {
                section.ignore_rest();
                continue;
            };
            if let Some(earlier) = named.insert(name.clone(), section.clone()) {
                earlier.ignore_rest();
                section.warn(name_key, format!("{name} is repeated, and replaces {}", earlier.field.path));
            }
        }
        named.into_iter().collect()
    }

    /// In the order of the file. Listing keys does not make them known.
    pub fn keys(&self) -> Vec<String> {
        self.visit.entries.keys().map(|key| key.to_string()).collect()
    }

    /// Accepts keys that have no use here.
    pub fn ignore(&self, keys: &[&str]) {
        self.visit.known.borrow_mut().extend(keys.iter().map(|key| (*key).to_owned()));
    }

    /// Accepts every key, for a section that goes unread.
    pub fn ignore_rest(&self) {
        self.visit.known.borrow_mut().extend(self.keys());
    }

    pub fn error(&self, key: &str, message: impl Into<String>) {
        self.report(Severity::Error, key, message.into());
    }

    pub fn warn(&self, key: &str, message: impl Into<String>) {
        self.report(Severity::Warning, key, message.into());
    }

    pub fn note(&self, key: &str, message: impl Into<String>) {
        self.report(Severity::Note, key, message.into());
    }

    /// All of the section, with merges made. It makes no key known.
    pub fn to_json(&self) -> serde_json::Value {
        Content::Mapping(self.visit.entries.clone()).to_json()
    }

    fn field(&self, key: &str) -> Option<Field> {
        self.ignore(&[key]);
        Some(self.field.child(key, self.visit.entries.get(key)?)).filter(|field| !field.is_null())
    }

    fn report(&self, severity: Severity, key: &str, message: String) {
        let place = self.visit.entries.get(key).unwrap_or(&self.field.node).place;
        self.field.report.add(severity, place, &join(&self.field.path, key), message);
    }
}

impl FromYaml for Section {
    fn expected() -> String {
        "a mapping".to_owned()
    }

    fn from_yaml(field: &Field) -> Option<Self> {
        let Content::Mapping(entries) = &field.node.content else { return None };
        Some(Self { visit: field.report.visit(&field.path, entries), field: Rc::new(field.clone()) })
    }
}
