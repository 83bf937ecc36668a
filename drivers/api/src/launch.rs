//! What a launch is given.

use std::sync::Arc;

use slipway_types::{
    Claim, Error, ExternalRef, LabelName, Location, NodeId, NodeInfo, PoolName, ProviderStatus, RequestFacts,
    ZoneName,
};

/// One node to launch. Its pool and label are in the configuration that this backend came from.
#[derive(Clone, Debug)]
pub struct LaunchSpec {
    /// The id of the node's record.
    pub node: NodeId,
    /// The pool that has accepted the request.
    pub pool: PoolName,
    /// The label to launch.
    pub label: LabelName,
    /// The request that the node is for.
    pub request: Arc<RequestFacts>,
    /// The zone of all of the request's nodes, if the core has chosen one.
    pub zone: Option<ZoneName>,
    /// The newest upload of the label's [`slipway_types::Label::image`]. `None` if that has just vanished.
    pub image: Option<ImageUpload>,
    /// Another launcher may have begun this launch, so look for its resource before making one.
    pub adopted: bool,
    /// Which existing resources are the node's, and the stamp for new ones.
    pub claim: Claim,
    /// What the record says so far. For an adopted launch, it is where the other launcher began it.
    pub location: Location,
    /// What the record has from its backing node, if the node is a slot on one.
    pub slot: Option<Box<NodeInfo>>,
}

impl LaunchSpec {
    /// Whatever has been made for this launch so far, at its [`Self::location`].
    pub fn resource(&self) -> ExternalRef {
        let Self { node, pool, claim, location, .. } = self.clone();
        ExternalRef { node, pool, claim, location, ..ExternalRef::default() }
    }

    /// The [`crate::Diagnosis::subject`] for its label.
    pub fn subject(&self) -> String {
        format!("label {}/{}", self.pool, self.label)
    }

    /// Why its label cannot be launched, according to a probe.
    pub fn obstacle<'a>(&self, status: &'a ProviderStatus) -> Option<&'a Error> {
        status.labels.get(&(self.pool.clone(), self.label.clone()))?.as_ref().err()
    }
}

/// An image that nodepool-builder has uploaded to the provider, with the settings of its top-level diskimage.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageUpload {
    /// The backend's id of the image.
    pub external_id: String,
    /// The path of the upload's record in ZooKeeper.
    pub path: String,
    /// The diskimage's `username`.
    pub username: String,
    /// The diskimage's `python-path`.
    pub python_path: String,
    /// The diskimage's `shell-type`.
    pub shell_type: Option<String>,
}

impl ImageUpload {
    /// Puts its settings into a node's record. A driver whose providers set their own `username` does so afterwards.
    pub fn applied_to(&self, info: NodeInfo) -> NodeInfo {
        let Self { path, username, python_path, shell_type, .. } = self.clone();
        NodeInfo {
            image_id: Some(path),
            username: Some(username),
            python_path: Some(python_path),
            shell_type,
            ..info
        }
    }
}
