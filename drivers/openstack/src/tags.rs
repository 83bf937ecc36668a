//! A server's metadata or a capsule's labels: whose it is, and what the label adds.

use std::collections::BTreeMap;

use serde::Deserializer;
use serde_json::{Map, Value};
use slipway_driver::{Order, Templates};
use slipway_yaml::Section;

use crate::mark::Mark;
use crate::replies::or_default;

/// Characters in a value. Nova and Zun refuse more, and a job's long name must not fail its launch.
const LONGEST: usize = 255;

pub type Tags = BTreeMap<String, String>;

/// What a label adds to the tags of its nodes.
#[derive(Clone, Debug, Default)]
pub struct Properties {
    pub fixed: Tags,
    pub dynamic: Templates,
}

impl Properties {
    pub fn read(label: &Section, fixed_key: &str, dynamic_key: &str) -> Self {
        let text = |(key, value): (String, Value)| match value {
            Value::String(text) => Some((key, text)),
            Value::Bool(_) | Value::Number(_) => Some((key, value.to_string())),
            _ => {
                label.warn(fixed_key, format!("{key} is left out: its value must be text"));
                None
            }
        };
        let fixed = label.get::<Map<_, _>>(fixed_key).into_iter().flatten().filter_map(text).collect();
        Self { fixed, dynamic: Templates::read(label, dynamic_key) }
    }

    /// Ownership comes last, so that no property can disown a node.
    pub fn tags(&self, provider: &str, order: &Order) -> Tags {
        let properties = self.fixed.clone().into_iter().chain(self.dynamic.fill(&order.request));
        let properties = properties.map(|(key, value)| (key, value.chars().take(LONGEST).collect()));
        properties.chain(Mark::new(provider, order).tags()).collect()
    }
}

/// Reads tags, and leaves out values that are no text: others' resources can have any.
pub fn texts<'de, D: Deserializer<'de>>(from: D) -> Result<Tags, D::Error> {
    let all: Value = or_default(from)?;
    let entries = all.as_object().into_iter().flatten();
    Ok(entries.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect())
}
