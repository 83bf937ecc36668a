//! A mapping whose keys are settings.

use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::node::Content;
use crate::report::{Asked, Visit, join};
use crate::{Field, FromYaml, Severity};

/// A mapping at a key path. Asking for a key makes it known; the others end up as stray-key warnings.
#[derive(Clone)]
pub struct Section {
    pub(crate) field: Rc<Field>,
    visit: Rc<Visit>,
}

/// What Nodepool's validator asks of the names in a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Names {
    Unchecked,
    Present,
    Unique,
}

impl Section {
    pub(crate) fn root(field: Field) -> Option<Self> {
        if field.is_null() {
            let visit = field.report.visit(&field, &Rc::default());
            return Some(Self { field: Rc::new(field), visit });
        }
        field.read()
    }

    /// Whether this is the root of a document that holds nothing, not even `{}`.
    pub fn is_blank(&self) -> bool {
        self.field.is_null()
    }

    pub fn is_empty(&self) -> bool {
        self.visit.entries.is_empty()
    }

    /// The same section, for what Nodepool's validator does not check: no finding made through it, at any
    /// depth, is [gated](crate::Finding::gated).
    pub fn ungated(&self) -> Self {
        Self { field: Rc::new(self.field.ungated()), visit: self.visit.clone() }
    }

    /// `None` if the key is absent or null, or, with an error, if it is no `T`.
    ///
    /// `{}` where a list belongs, or the reverse, counts as absent, since to Nodepool both are just empty.
    pub fn get<T: FromYaml>(&self, key: &str) -> Option<T> {
        let field = self.field::<T>(key, false)?;
        if field.node.content.is_empty_collection() { T::from_yaml(&field) } else { field.read() }
    }

    /// As [`Self::get`], but `None` always comes with an error.
    pub fn require<T: FromYaml>(&self, key: &str) -> Option<T> {
        self.require_as(key, true)
    }

    /// As [`Self::require`], for a key that Nodepool's validator checks only if it is there.
    pub fn require_ungated<T: FromYaml>(&self, key: &str) -> Option<T> {
        self.require_as(key, false)
    }

    fn require_as<T: FromYaml>(&self, key: &str, gated: bool) -> Option<T> {
        let field = self.field::<T>(key, true);
        if field.is_none() {
            self.report(Severity::Error, gated, key, format!("missing; expected {}", T::expected()));
        }
        field?.read()
    }

    /// Whether the key is present, even if null.
    pub fn has(&self, key: &str) -> bool {
        self.ignore(&[key]);
        self.visit.entries.contains_key(key)
    }

    pub fn was_asked_for(&self, key: &str) -> bool {
        self.visit.known.borrow().contains_key(key)
    }

    pub fn section(&self, key: &str) -> Option<Self> {
        self.get(key)
    }

    /// A list of mappings. An item that is none is left out with an error.
    pub fn sections(&self, key: &str) -> Vec<Self> {
        let Some(field) = self.field::<Vec<Self>>(key, false) else { return Vec::new() };
        match field.items() {
            Some(items) => {
                items.iter().filter(|it| !it.report.is_skipped(&it.path)).filter_map(Field::read).collect()
            }
            None => self.get(key).unwrap_or_default(),
        }
    }

    /// Has [`Self::sections`] pass over the items at these paths, anywhere in the document.
    pub fn skip(&self, paths: impl IntoIterator<Item = String>) {
        self.field.report.skip(paths);
    }

    /// A list of mappings that each have a `name`. A repeated name replaces the earlier, with a warning.
    pub fn named(&self, key: &str) -> Vec<(Arc<str>, Self)> {
        self.named_by(key, "name", Names::Present)
    }

    /// As [`Self::named`], for names that have a type of their own.
    pub fn named_as<N: From<Arc<str>>>(&self, key: &str) -> Vec<(N, Self)> {
        self.named(key).into_iter().map(|(name, section)| (name.into(), section)).collect()
    }

    /// As [`Self::named`], where another key holds the name or Nodepool's validator asks more or less.
    pub fn named_by(&self, key: &str, name_key: &str, names: Names) -> Vec<(Arc<str>, Self)> {
        let mut named = IndexMap::new();
        for section in self.sections(key) {
            let Some(name) = section.require_as::<Arc<str>>(name_key, names != Names::Unchecked) else {
                section.ignore_rest();
                continue;
            };
            if let Some(earlier) = named.insert(name.clone(), section.clone()) {
                earlier.ignore_rest();
                let message = format!("{name} is repeated, and replaces {}", earlier.field.path);
                section.report(Severity::Warning, names == Names::Unique, name_key, message);
            }
        }
        // An item that is skipped must not bring back the one that it replaces.
        let items = self.field::<Vec<Self>>(key, false).and_then(|field| field.items()).unwrap_or_default();
        for (index, item) in items.iter().enumerate().filter(|(_, it)| it.report.is_skipped(&it.path)) {
            let name = item.node.content.to_json()[name_key].take();
            let is_earlier = |kept: &Self| items[..index].iter().any(|it| it.path == kept.field.path);
            named.retain(|own, kept| name != **own || !is_earlier(kept));
        }
        named.into_iter().collect()
    }

    /// The keys, in the order of the file. Listing keys does not make them known.
    pub fn keys(&self) -> Vec<String> {
        self.visit.listed.set(true);
        self.visit.entries.keys().map(|key| key.to_string()).collect()
    }

    /// Accepts keys that have no use here.
    pub fn ignore(&self, keys: &[&str]) {
        let mut known = self.visit.known.borrow_mut();
        for key in keys {
            known.entry((*key).to_owned()).or_default();
        }
    }

    /// Accepts every key, for a section that goes unread.
    pub fn ignore_rest(&self) {
        self.keys().iter().for_each(|key| self.ignore(&[key]));
    }

    pub fn error(&self, key: &str, message: impl Into<String>) {
        self.report(Severity::Error, true, key, message.into());
    }

    pub fn warn(&self, key: &str, message: impl Into<String>) {
        self.report(Severity::Warning, false, key, message.into());
    }

    /// Warns of a fault that the launcher can live with, but that Nodepool's validator rejects.
    pub fn warn_gated(&self, key: &str, message: impl Into<String>) {
        self.report(Severity::Warning, true, key, message.into());
    }

    pub fn note(&self, key: &str, message: impl Into<String>) {
        self.report(Severity::Note, false, key, message.into());
    }

    /// All of the section, with merges made. It makes no key known.
    pub fn to_json(&self) -> Value {
        Content::Mapping(self.visit.entries.clone()).to_json()
    }

    /// As [`Self::to_json`], but with numbers and booleans as the text that they were written as.
    pub fn to_texts(&self) -> Value {
        Content::Mapping(self.visit.entries.clone()).to_texts()
    }

    fn field<T: FromYaml>(&self, key: &str, required: bool) -> Option<Field> {
        self.visit.known.borrow_mut().insert(key.to_owned(), Asked { schema: Some(T::schema), required });
        Some(self.field.child(key, self.visit.entries.get(key)?)).filter(|field| !field.is_null())
    }

    fn report(&self, severity: Severity, gated: bool, key: &str, message: String) {
        let place = self.visit.entries.get(key).unwrap_or(&self.field.node).place;
        self.field.report.add(
            severity,
            gated && self.field.gated,
            place,
            &join(&self.field.path, key),
            message,
        );
    }
}

impl FromYaml for Section {
    fn expected() -> String {
        "a mapping".to_owned()
    }

    fn schema() -> Value {
        json!({"type": "object"})
    }

    fn from_yaml(field: &Field) -> Option<Self> {
        let Content::Mapping(entries) = &field.node.content else { return None };
        Some(Self { visit: field.report.visit(field, entries), field: Rc::new(field.clone()) })
    }
}
