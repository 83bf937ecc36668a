//! Which resources a site may touch.
//!
//! Nodepool's marks, the provider's name and the node id, are not enough: a copy of the file has the same names,
//! and another ZooKeeper tree issues the same ids. So each resource also gets a [`Stamp`].

use crate::{Error, ExternalId, Name, NodeId, PoolName, Result, SiteId};

/// Ties a resource to one record of one site. Both values suit a Kubernetes label.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// The site that made the resource.
    pub site: SiteId,
    /// The record's `created_time` in microseconds. Zuul and Nodepool keep that key when they rewrite a record.
    pub record: Name,
}

impl Stamp {
    /// The name of the label or tag with the site's id.
    pub const SITE_KEY: &str = "slipway_site";
    /// The name of the label or tag with the record's time.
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
    /// The stamp for every resource that is made for the node.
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
    /// The cloud's region.
    pub region: Option<String>,
    /// The URL of a cluster's API server.
    pub cluster_url: Option<String>,
    /// Nodepool puts no mark on a floating IP, so only the record tells which one it made.
    pub public_ipv4: Option<String>,
    /// The record's [`crate::NodeInfo::uid`].
    pub uid: Option<String>,
    /// The record's [`crate::NodeInfo::place`].
    pub place: Option<String>,
}

/// A node's resources in the backend.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExternalRef {
    /// The node's id.
    pub node: NodeId,
    /// The node's pool, which may have left the configuration.
    pub pool: PoolName,
    /// The backend's id. `None` if the launch never got as far as storing one.
    pub external_id: Option<ExternalId>,
    /// Anything but [`ExternalKind::Node`] comes from a listing, and means that one attachment alone.
    pub kind: ExternalKind,
    /// Which stamps the resources may have.
    pub claim: Claim,
    /// Where the resources were made.
    pub location: Location,
}

/// Whether a resource is a node, or only belongs to one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExternalKind {
    /// The namespace, pod or server itself.
    #[default]
    Node,
    /// Something that was made with the node and can outlive it, by what metrics call it, such as `volumes`.
    Attachment(Name),
}

/// A resource that carries a provider's name, whichever site made it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExternalObject {
    /// The node id in its mark.
    pub node: NodeId,
    /// The pool's name in its mark.
    pub pool: PoolName,
    /// The backend's id of it.
    pub external_id: ExternalId,
    /// Whether it is a node or an attachment.
    pub kind: ExternalKind,
    /// The resource's stamp. `None` on what Nodepool or a release without stamps made.
    pub stamp: Option<Stamp>,
    /// The job that runs on it can change its marks, so they prove nothing of the tree.
    pub job_can_edit_mark: bool,
    /// What holds its deletion up, if that began more than [`crate::STUCK_AFTER`] ago.
    pub stuck: Option<String>,
}

/// A provider's resources, as far as its backend could list them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// The resources that are not on their way out.
    pub objects: Vec<ExternalObject>,
    /// The resources that are [`ExternalObject::stuck`].
    pub stuck: Vec<ExternalObject>,
    /// Why there may be more, as when one of several services is down.
    pub failures: Vec<Error>,
}

/// Joins the listings of several services or namespaces.
impl FromIterator<Result<Vec<ExternalObject>>> for Inventory {
    fn from_iter<I: IntoIterator<Item = Result<Vec<ExternalObject>>>>(listings: I) -> Self {
        let mut inventory = Self::default();
        for listing in listings {
            match listing {
                Ok(objects) => inventory.objects.extend(objects),
                Err(error) => inventory.failures.push(error),
            }
        }
        inventory.stuck = inventory.objects.extract_if(.., |it| it.stuck.is_some()).collect();
        inventory
    }
}

/// A complete inventory.
impl FromIterator<ExternalObject> for Inventory {
    fn from_iter<I: IntoIterator<Item = ExternalObject>>(objects: I) -> Self {
        Self::from_iter([Ok(Vec::from_iter(objects))])
    }
}

impl ExternalRef {
    /// The [`Self::external_id`], for a backend whose ids are text.
    pub fn text_id(&self) -> Option<&str> {
        self.external_id.as_ref()?.as_str()
    }
}

impl ExternalObject {
    /// The argument with which a backend deletes this resource, and none with another stamp.
    pub fn resource(&self) -> ExternalRef {
        ExternalRef {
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
        assert!(!ExternalObject::default().resource().claim.covers(half.as_ref()));
        assert_eq!(Stamp::read(|_| None), None);
    }
}
