//! One value at a key path, and the types that it can be read as.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::node::{Content, Node};
use crate::report::{Report, join};
use crate::scalar::Scalar;
use crate::{Section, Severity};

/// Longer times are cut to this (136 years), so that adding one to a clock cannot overflow.
const MAX_SECONDS: f64 = u32::MAX as f64;

/// A type that a value in a file can be read as.
pub trait FromYaml: Sized {
    /// Completes "expected …".
    fn expected() -> String;

    /// The type as JSON Schema, in its plainest spelling. The default allows anything.
    fn schema() -> Value {
        json!({})
    }

    /// On `None`, the error says what was expected, unless this has recorded a better one.
    fn from_yaml(field: &Field) -> Option<Self>;
}

/// A value and its place.
#[derive(Clone)]
pub struct Field {
    pub(crate) node: Node,
    pub(crate) path: String,
    pub(crate) report: Report,
    /// Whether errors here and below are [gated](crate::Finding::gated).
    pub(crate) gated: bool,
}

impl Field {
    pub(crate) fn root(node: Node, report: &Report) -> Self {
        Self { node, path: String::new(), report: report.clone(), gated: true }
    }

    pub(crate) fn child(&self, key: &str, node: &Node) -> Self {
        Self {
            node: node.clone(),
            path: join(&self.path, key),
            report: self.report.clone(),
            gated: self.gated,
        }
    }

    pub(crate) fn ungated(&self) -> Self {
        Self { gated: false, ..self.clone() }
    }

    /// Records an error if the value is no `T`.
    pub fn read<T: FromYaml>(&self) -> Option<T> {
        let errors = self.report.errors();
        let value = T::from_yaml(self);
        if value.is_none() && self.report.errors() == errors {
            self.error(format!("expected {}, found {}", T::expected(), self.node.content.describe()));
        }
        value
    }

    pub fn is_null(&self) -> bool {
        matches!(self.node.content, Content::Scalar(Scalar::Null, _))
    }

    /// Any scalar but null, as written.
    pub fn text(&self) -> Option<&str> {
        match &self.node.content {
            Content::Scalar(_, text) if !self.is_null() => Some(text),
            _ => None,
        }
    }

    /// The items. `None` unless this is a list.
    pub fn items(&self) -> Option<Vec<Self>> {
        let Content::List(items) = &self.node.content else { return None };
        let item = |(index, node): (usize, &Node)| Self {
            node: node.clone(),
            path: format!("{}[{index}]", self.path),
            report: self.report.clone(),
            gated: self.gated,
        };
        Some(items.iter().enumerate().map(item).collect())
    }

    pub fn error(&self, message: impl Into<String>) {
        self.report.add(Severity::Error, self.gated, self.node.place, &self.path, message.into());
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.report.add(Severity::Warning, false, self.node.place, &self.path, message.into());
    }

    /// Python counts booleans as numbers, and Nodepool converts quoted ones.
    fn number(&self) -> Option<Scalar> {
        let Content::Scalar(scalar, text) = &self.node.content else { return None };
        let number = match *scalar {
            Scalar::Bool(value) => Scalar::Int(value.into()),
            Scalar::Text => {
                let text = text.trim();
                text.parse().map(Scalar::Int).or_else(|_| text.parse().map(Scalar::Float)).ok()?
            }
            other => other,
        };
        Some(number).filter(|number| !matches!(number, Scalar::Float(value) if value.is_nan()))
    }

    /// `.inf` is a way to write "no limit", so it gives `max`.
    fn whole<T: TryFrom<i128> + std::fmt::Display>(&self, min: T, max: T) -> Option<T> {
        let whole = match self.number()? {
            Scalar::Int(value) => value,
            Scalar::Float(f64::INFINITY) => return Some(max),
            Scalar::Float(value) => {
                if value.fract().abs() > 0.0 {
                    self.warn(format!("expected a whole number, so {value} counts as {}", value as i128));
                }
                value as i128
            }
            _ => return None,
        };
        T::try_from(whole)
            .map_err(|_| self.ungated().error(format!("{whole} is not between {min} and {max}")))
            .ok()
    }
}

impl FromYaml for bool {
    fn expected() -> String {
        "true or false".to_owned()
    }

    fn schema() -> Value {
        json!({"type": "boolean"})
    }

    fn from_yaml(field: &Field) -> Option<Self> {
        match &field.node.content {
            Content::Scalar(Scalar::Bool(value), _) => Some(*value),
            Content::Scalar(Scalar::Int(value), _) => Some(*value != 0),
            Content::Scalar(Scalar::Text, text) => match text.to_lowercase().as_str() {
                "true" | "yes" | "on" | "y" | "1" => Some(true),
                "false" | "no" | "off" | "n" | "0" => {
                    field.error(format!(
                        "{text:?} is text, which Nodepool counts as true; write false or true, without quotes"
                    ));
                    None
                }
                _ => None,
            },
            _ => None,
        }
    }
}

macro_rules! whole_numbers {
    ($($type:ty: $expected:literal),*) => {$(
        impl FromYaml for $type {
            fn expected() -> String {
                $expected.to_owned()
            }

            fn schema() -> Value {
                match Self::MIN {
                    0 => json!({"type": "integer", "minimum": 0, "maximum": Self::MAX}),
                    _ => json!({"type": "integer"}),
                }
            }

            fn from_yaml(field: &Field) -> Option<Self> {
                field.whole(Self::MIN, Self::MAX)
            }
        }
    )*};
}

whole_numbers!(i64: "a whole number", u32: "a whole number from 0", u16: "a whole number from 0 to 65535");

impl FromYaml for f64 {
    fn expected() -> String {
        "a number".to_owned()
    }

    fn schema() -> Value {
        json!({"type": "number"})
    }

    fn from_yaml(field: &Field) -> Option<Self> {
        match field.number()? {
            Scalar::Int(value) => Some(value as f64),
            Scalar::Float(value) => Some(value),
            _ => None,
        }
    }
}

impl FromYaml for Duration {
    fn expected() -> String {
        "a number of seconds".to_owned()
    }

    fn schema() -> Value {
        json!({"type": "number", "minimum": 0})
    }

    fn from_yaml(field: &Field) -> Option<Self> {
        let seconds = f64::from_yaml(field)?.min(MAX_SECONDS);
        Self::try_from_secs_f64(seconds).map_err(|_| field.ungated().error("a time cannot be negative")).ok()
    }
}

macro_rules! texts {
    ($($type:ty: $expected:literal),*) => {$(
        impl FromYaml for $type {
            fn expected() -> String {
                $expected.to_owned()
            }

            fn schema() -> Value {
                json!({"type": "string"})
            }

            fn from_yaml(field: &Field) -> Option<Self> {
                field.text().map(Self::from)
            }
        }
    )*};
}

texts!(String: "text", Arc<str>: "text", PathBuf: "a path");

impl FromYaml for Value {
    fn expected() -> String {
        "any value".to_owned()
    }

    fn from_yaml(field: &Field) -> Option<Self> {
        Some(field.node.content.to_json())
    }
}

impl FromYaml for Map<String, Value> {
    fn expected() -> String {
        Section::expected()
    }

    fn schema() -> Value {
        Section::schema()
    }

    fn from_yaml(field: &Field) -> Option<Self> {
        match field.node.content.to_json() {
            Value::Object(map) => Some(map),
            _ => None,
        }
    }
}

impl<T: FromYaml> FromYaml for Vec<T> {
    fn expected() -> String {
        format!("a list (each item {})", T::expected())
    }

    fn schema() -> Value {
        json!({"type": "array", "items": T::schema()})
    }

    fn from_yaml(field: &Field) -> Option<Self> {
        // Reads every item before giving up, so that each fault is reported.
        let items: Vec<Option<T>> = field.items()?.iter().map(Field::read).collect();
        items.into_iter().collect()
    }
}

/// A key whose value is null counts as absent, unless null is a `T`.
impl<T: FromYaml> FromYaml for BTreeMap<String, T> {
    fn expected() -> String {
        format!("a mapping (each value {})", T::expected())
    }

    fn schema() -> Value {
        json!({"type": "object", "additionalProperties": T::schema()})
    }

    fn from_yaml(field: &Field) -> Option<Self> {
        let Content::Mapping(entries) = &field.node.content else { return None };
        let (mut map, mut complete) = (Self::new(), true);
        for (key, node) in entries.iter() {
            let value = field.child(key, node);
            let read = if value.is_null() { T::from_yaml(&value) } else { value.read() };
            complete &= read.is_some() || value.is_null();
            map.extend(read.map(|read| (key.to_string(), read)));
        }
        complete.then_some(map)
    }
}
