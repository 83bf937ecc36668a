//! Which resources a site may touch.
//!
//! Nodepool's marks, the provider's name and the node id, are not enough: a copy of the file has the same names,
//! and another ZooKeeper tree issues the same ids. So each resource also gets a [`Stamp`].

use crate::{Name, NodeId, SiteId};

/// Ties a resource to one record of one site. Both values suit a Kubernetes label.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub site: SiteId,
    /// The record's `created_time` in microseconds. Zuul and Nodepool keep that key when they rewrite a record.
    pub record: Name,
}

impl Stamp {
    pub const SITE_KEY: &str = "slipway_site";
    pub const RECORD_KEY: &str = "slipway_record";

    /// The stamp as labels, tags or metadata.
    pub fn entries(&self) -> [(&'static str, &str); 2] {
        [(Self::SITE_KEY, self.site.as_str()), (Self::RECORD_KEY, &self.record)]
    }

    /// Reads what [`Self::entries`] gave. Half a stamp still counts as one, so that it passes for nobody's.
    pub fn read<'a>(value: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        match (value(Self::SITE_KEY), value(Self::RECORD_KEY)) {
            (None, None) => None,
            (site, record) => Some(Self {
                site: site.unwrap_or_default().into(),
                record: record.unwrap_or_default().into(),
            }),
        }
    }
}

/// What a node's record lays claim to, among the resources that carry its provider's name and its node id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    /// Goes on every resource that is made for the node.
    pub stamp: Stamp,
    /// The record names no site: Nodepool wrote it last, or a release without stamps made it.
    pub is_legacy: bool,
}

impl Claim {
    /// Whether a resource with this stamp, or with none, may be used and deleted as the node's.
    pub fn covers(&self, found: Option<&Stamp>) -> bool {
        match found {
            None => self.is_legacy,
            Some(found) if self.is_legacy => !found.record.is_empty() && found.record == self.stamp.record,
            Some(found) => *found == self.stamp,
        }
    }
}

/// Where a node was made, as far as its record tells. The provider may have been pointed elsewhere since.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location {
    /// The name of a cloud, or of a kubeconfig's context.
    pub cloud: Option<String>,
    pub region: Option<String>,
    /// The URL of a cluster's API server.
    pub cluster_url: Option<String>,
    /// Nodepool puts no mark on a floating IP, so only the record tells which one it made.
    pub public_ipv4: Option<String>,
}

/// A node's resources in the backend.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resource {
    pub node: NodeId,
    /// It may have left the configuration.
    pub pool: Name,
    /// `None` if the launch never got as far as storing one.
    pub external_id: Option<String>,
    /// Anything but [`ResourceKind::Node`] comes from a listing, and means that one attachment alone.
    pub kind: ResourceKind,
    pub claim: Claim,
    pub location: Location,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceKind {
    /// The namespace, pod or server itself.
    #[default]
    Node,
    /// Something that was made with the node and can outlive it, by what metrics call it, such as `volumes`.
    Attachment(Name),
}

/// A resource that carries a provider's name, whichever site made it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listed {
    pub node: NodeId,
    pub pool: Name,
    pub external_id: String,
    pub kind: ResourceKind,
    /// `None` on what Nodepool or a release without stamps made.
    pub stamp: Option<Stamp>,
}

impl Listed {
    /// The argument with which [`crate::Backend::delete`] removes this resource, and none with another stamp.
    pub fn resource(&self) -> Resource {
        Resource {
            node: self.node.clone(),
            pool: self.pool.clone(),
            external_id: Some(self.external_id.clone()),
            kind: self.kind.clone(),
            claim: Claim { stamp: self.stamp.clone().unwrap_or_default(), is_legacy: self.stamp.is_none() },
            location: Location::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(site: &str, record: &str) -> Stamp {
        Stamp { site: site.into(), record: record.into() }
    }

    #[test]
    fn a_claim_covers_only_what_was_made_for_its_record() {
        let found = [Some(stamp("a", "1")), Some(stamp("b", "1")), Some(stamp("a", "2")), None];
        let covered = |is_legacy| {
            let claim = Claim { stamp: stamp("a", "1"), is_legacy };
            found.each_ref().map(|found| claim.covers(found.as_ref()))
        };
        assert_eq!(covered(false), [true, false, false, false]);
        assert_eq!(covered(true), [true, true, false, true]);
    }

    #[test]
    fn half_a_stamp_does_not_pass_for_none() {
        let half = Stamp::read(|key| (key == Stamp::SITE_KEY).then_some("a"));
        assert!(!Listed::default().resource().claim.covers(half.as_ref()));
        assert_eq!(Stamp::read(|_| None), None);
    }
}
