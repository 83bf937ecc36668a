//! A loaded document. Aliases share their anchor's contents, and merges are already made.

use std::rc::Rc;

use indexmap::IndexMap;
use serde_json::Value;

use crate::scalar::Scalar;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub line: usize,
    pub column: usize,
}

impl Place {
    pub const START: Self = Self { line: 1, column: 1 };
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// Where the value is. For a mapping's value it is the key's place, since that is the line an admin looks for.
    pub place: Place,
    /// Whether an anchor is defined on this value or, at any depth, on all that it holds.
    pub only_anchors: bool,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    /// The meaning, and the text as written.
    Scalar(Scalar, Rc<str>),
    List(Rc<[Node]>),
    Mapping(Rc<Mapping>),
}

/// Keys are in the form that they have in JSON: `on` is `true`, and `010` is `8`.
pub(crate) type Mapping = IndexMap<Rc<str>, Node>;

impl Content {
    /// Never quotes the value, which may be a password.
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Scalar(Scalar::Null, _) => "nothing",
            Self::Scalar(Scalar::Bool(_), _) => "a boolean",
            Self::Scalar(Scalar::Float(value), _) if value.is_nan() => ".nan",
            Self::Scalar(Scalar::Int(_) | Scalar::Float(_), _) => "a number",
            Self::Scalar(..) => "text",
            Self::List(_) => "a list",
            Self::Mapping(_) => "a mapping",
        }
    }

    pub fn is_empty_collection(&self) -> bool {
        match self {
            Self::Scalar(..) => false,
            Self::List(items) => items.is_empty(),
            Self::Mapping(entries) => entries.is_empty(),
        }
    }

    /// `.inf`, `.nan` and whole numbers past 64 bits stay as written, since a [`Value`] cannot hold them.
    pub fn to_json(&self) -> Value {
        match self {
            Self::Scalar(Scalar::Null, _) => Value::Null,
            Self::Scalar(Scalar::Bool(value), _) => (*value).into(),
            Self::Scalar(Scalar::Int(value), text) => {
                serde_json::Number::from_i128(*value).map_or_else(|| (**text).into(), Value::Number)
            }
            Self::Scalar(Scalar::Float(value), _) if value.is_finite() => (*value).into(),
            Self::Scalar(_, text) => (**text).into(),
            Self::List(items) => items.iter().map(|item| item.content.to_json()).collect(),
            Self::Mapping(entries) => {
                entries.iter().map(|(key, value)| (key.to_string(), value.content.to_json())).collect()
            }
        }
    }

    /// Every scalar but null is text, as written. A list leaves out its nulls.
    pub fn to_texts(&self) -> Value {
        match self {
            Self::Scalar(Scalar::Null, _) => Value::Null,
            Self::Scalar(_, text) => (**text).into(),
            Self::List(items) => {
                items.iter().map(|item| item.content.to_texts()).filter(|item| !item.is_null()).collect()
            }
            Self::Mapping(entries) => {
                entries.iter().map(|(key, value)| (key.to_string(), value.content.to_texts())).collect()
            }
        }
    }
}
