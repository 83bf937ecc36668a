//! An instance's tags: whose it is, and what its label adds.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use slipway_driver::{LaunchSpec, Templates};
use slipway_yaml::Section;

use crate::mark::{Mark, Tags};

/// Characters in a value. Nova and Zun refuse more, and a job's long name must not fail its launch.
const MAX_VALUE_LENGTH: usize = 255;

/// What a label adds to the tags of its nodes.
#[derive(Clone, Debug, Default, Serialize)]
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
    pub fn tags(&self, provider: &str, launch: &LaunchSpec) -> Tags {
        let properties = self.fixed.clone().into_iter().chain(self.dynamic.fill(&launch.request));
        let properties = properties.map(|(key, value)| (key, value.chars().take(MAX_VALUE_LENGTH).collect()));
        properties.chain(Mark::new(provider, launch).tags()).collect()
    }
}

/// Reads tags, and leaves out values that are no text: others' resources can have any.
pub fn texts<'de, D: Deserializer<'de>>(from: D) -> Result<Tags, D::Error> {
    let all = Value::deserialize(from)?;
    let entries = all.as_object().into_iter().flatten();
    Ok(entries.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect())
}
