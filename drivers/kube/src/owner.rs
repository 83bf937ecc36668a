//! Which objects a node may use and delete.

use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};
use slipway_driver::{Claim, Error, ErrorKind, ExternalRef, LaunchSpec, NodeId, Result};

use crate::cluster::{Cluster, Ensured};
use crate::object::{Collection, Object};
use crate::{labels, readiness};

/// A node, as its record identifies it.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    provider: &'a str,
    node: &'a NodeId,
    claim: &'a Claim,
}

impl<'a> Owner<'a> {
    pub fn of_launch(provider: &'a str, launch: &'a LaunchSpec) -> Self {
        Self { provider, node: &launch.node, claim: &launch.claim }
    }

    pub fn of_resource(provider: &'a str, resource: &'a ExternalRef) -> Self {
        Self { provider, node: &resource.node, claim: &resource.claim }
    }

    pub fn owns(self, object: &Object) -> bool {
        labels::names_provider(object, self.provider)
            && labels::value(object, labels::NODE_ID) == Some(self.node.as_str())
            && self.claim.covers(labels::stamp(object).as_ref())
    }

    /// As [`Self::owns`], and logs why another's object stays.
    pub fn may_delete(self, object: &Object) -> bool {
        let owns = self.owns(object);
        if !owns {
            let (what, node) = (readiness::name(object), self.node);
            tracing::warn!("Leaving {what} alone: it was not made for this record of node {node}");
        }
        owns
    }

    /// Refuses to carry on from an object that is not this node's.
    pub(crate) async fn accept(
        self,
        cluster: &Cluster,
        collection: &Collection,
        ensured: Ensured,
    ) -> Result<Object> {
        let Ensured { object, is_new } = ensured;
        if self.owns(&object) {
            return Ok(object);
        }
        if !is_new {
            return Err(name_taken(&object));
        }
        // No later deletion or sweep would recognise the object, and another name would fare no better.
        let what = readiness::name(&object);
        let deletion = cluster.delete(collection, &object.name_any(), &this_very(&object)).await;
        deletion.map_err(|fault| fault.during(format!("deleting {what}, which has lost its labels")))?;
        let keys = labels::OWNERSHIP.join(", ");
        let why = format!("the cluster's admission changed its labels, and must keep {keys}");
        Err(Error::new(ErrorKind::Never, why).during(what))
    }
}

pub fn name_taken(object: &Object) -> Error {
    let what = readiness::name(object);
    Error::new(ErrorKind::NameTaken, format!("{what} exists, and was not made for this node"))
}

/// Makes a deletion fail if another object has taken the name since this one was read.
pub(crate) fn this_very(object: &Object) -> DeleteParams {
    DeleteParams::background().preconditions(Preconditions { uid: object.uid(), resource_version: None })
}
