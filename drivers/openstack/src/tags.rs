//! A server's metadata or a capsule's labels: whose it is, and what the label adds.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use slipway_driver::{Listed, NodeId, Order, Templates};
use slipway_yaml::Section;

// Nodepool's names. Each launcher cleans up after the other by them.
const NODE: &str = "nodepool_node_id";
const POOL: &str = "nodepool_pool_name";
const PROVIDER: &str = "nodepool_provider_name";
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
        let ownership = [(NODE, order.node.as_str()), (POOL, &*order.pool), (PROVIDER, provider)];
        properties.chain(ownership.map(|(key, value)| (key.to_owned(), value.to_owned()))).collect()
    }
}

/// The node that the tags name, if they are this provider's.
pub fn node<'a>(tags: &'a Tags, provider: &str) -> Option<&'a str> {
    tags.get(NODE).filter(|_| tags.get(PROVIDER).is_some_and(|name| name == provider)).map(String::as_str)
}

/// `None` unless the tags are this provider's.
pub fn resource(tags: &Tags, provider: &str, external_id: &str) -> Option<Listed> {
    Some(Listed {
        node: NodeId::from(node(tags, provider)?),
        pool: tags.get(POOL).map_or("", String::as_str).into(),
        external_id: external_id.to_owned(),
        ..Listed::default()
    })
}
