//! The mark that says which node a resource belongs to. Most services keep that in tags, and some in a description.

use std::collections::BTreeMap;

use slipway_driver::{
    ExternalKind, ExternalObject, ExternalRef, LaunchSpec, NodeId, PoolName, ProviderName, Stamp,
};

/// An instance's metadata, tags or labels.
pub type Tags = BTreeMap<String, String>;

// Nodepool's names. Each launcher cleans up after the other by them.
pub const NODE: &str = "nodepool_node_id";
const POOL: &str = "nodepool_pool_name";
pub const PROVIDER: &str = "nodepool_provider_name";

#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    pub provider: ProviderName,
    pub node: NodeId,
    /// Empty if read from a description.
    pub pool: PoolName,
    pub stamp: Option<Stamp>,
}

impl Mark {
    pub fn new(provider: &str, launch: &LaunchSpec) -> Self {
        let stamp = Some(launch.claim.stamp.clone());
        Self { provider: provider.into(), node: launch.node.clone(), pool: launch.pool.clone(), stamp }
    }

    /// Reads a mark from tags. `None` unless the tags name this provider and a node.
    pub fn in_tags(tags: &Tags, provider: &str) -> Option<Self> {
        let value = |key: &str| tags.get(key).map(String::as_str);
        Some(Self {
            provider: value(PROVIDER).filter(|name| *name == provider)?.into(),
            node: value(NODE)?.into(),
            pool: value(POOL).unwrap_or_default().into(),
            stamp: Stamp::read(value),
        })
    }

    pub fn tags(&self) -> Tags {
        let names = [(NODE, self.node.as_str()), (POOL, &self.pool), (PROVIDER, &self.provider)];
        let all = names.into_iter().chain(self.stamp.iter().flat_map(Stamp::entries));
        all.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    /// Reads a mark from a description. `None` unless [`Self::description`] gave the text for this provider.
    pub fn in_description(text: &str, provider: &str) -> Option<Self> {
        let (node, rest) = text.strip_prefix("Node ")?.split_once(" of provider ")?;
        let stamp = match rest.strip_prefix(provider)? {
            "" => None,
            rest => {
                let (site, record) = rest.strip_prefix(", site ")?.split_once(", record ")?;
                Some(Stamp { site: site.into(), record: record.into() })
            }
        };
        Some(Self { provider: provider.into(), node: node.into(), pool: PoolName::default(), stamp })
    }

    pub fn description(&self) -> String {
        let stamp = self.stamp.as_ref().map(|it| format!(", site {}, record {}", it.site, it.record));
        format!("Node {} of provider {}{}", self.node, self.provider, stamp.unwrap_or_default())
    }

    /// Whether the resource with this mark and id is to go with `resource`.
    pub fn goes_with(&self, resource: &ExternalRef, id: &str) -> bool {
        // Without a record or a stamp, a namesake may be another site's, and only what was named goes.
        let is_tied = !resource.claim.stamp.record.is_empty() || resource.text_id() == Some(id);
        is_tied && self.node == resource.node && resource.claim.covers(self.stamp.as_ref())
    }

    /// Whether a launch may carry on from the resource with this mark.
    pub fn suits(&self, launch: &LaunchSpec) -> bool {
        self.node == launch.node && launch.claim.covers(self.stamp.as_ref())
    }

    pub fn listed(self, id: &str, kind: ExternalKind) -> ExternalObject {
        ExternalObject {
            node: self.node,
            pool: self.pool,
            external_id: id.into(),
            kind,
            stamp: self.stamp,
            ..ExternalObject::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::spec;

    #[test]
    fn a_mark_is_read_back_by_its_provider_alone() {
        let stamped = Mark { pool: PoolName::default(), ..Mark::new("sky", &spec(7)) };
        let plain = Mark { stamp: None, ..stamped.clone() };
        assert_eq!(plain.description(), "Node 0000000007 of provider sky");
        for mark in [stamped, plain] {
            for (provider, expected) in [("sky", Some(&mark)), ("sk", None), ("sky2", None)] {
                assert_eq!(Mark::in_description(&mark.description(), provider).as_ref(), expected);
                assert_eq!(Mark::in_tags(&mark.tags(), provider).as_ref(), expected);
            }
        }
    }

    #[test]
    fn an_unclaimed_resource_takes_no_namesake_along() {
        let plain = Mark { stamp: None, ..Mark::new("sky", &spec(7)) };
        let mut resource = plain.clone().listed("a", ExternalKind::Node).resource();
        assert_eq!(["a", "b"].map(|id| plain.goes_with(&resource, id)), [true, false]);
        resource.claim.stamp.record = "1".into();
        assert!(plain.goes_with(&resource, "b"));
    }
}
