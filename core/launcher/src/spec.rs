//! What a backend is told about a node to launch.

use std::sync::Arc;

use slipway_driver::{ImageUpload, LaunchSpec, NodeId, ReadyNode};
use slipway_model::records::Node;
use slipway_planner::PlanningInput;

/// The node's launch. `None` unless the node is allocated to a request that exists.
pub fn launch_spec(id: &NodeId, input: PlanningInput) -> Option<LaunchSpec> {
    let node = input.mirror.node(id)?;
    let request = node.allocated_to.as_ref()?;
    Some(LaunchSpec {
        node: id.clone(),
        pool: node.pool.clone(),
        label: node.label(),
        request: Arc::new(input.mirror.request(request)?.facts(request)),
        zone: node.zone.clone(),
        image: image_upload(node, input),
        adopted: !input.state.unlaunched.contains(id) && !input.state.work.contains_key(id),
        claim: node.claim(input.mirror.site().map(|site| &site.id)),
        location: node.location(),
        slot: node.backed_slot.as_ref().map(|_| Box::new(node.info())),
    })
}

/// The builder's newest upload, if the node's label boots a diskimage.
pub fn image_upload(node: &Node, PlanningInput { config, mirror, .. }: PlanningInput) -> Option<ImageUpload> {
    let name = config.label(&node.pool_key(), &node.label())?.image.as_ref()?;
    let (image, upload) =
        (config.diskimages.get(name)?.clone(), mirror.uploads.newest(name, &node.provider)?);
    Some(ImageUpload {
        external_id: upload.external_id.clone(),
        path: upload.path.clone(),
        username: image.username,
        python_path: image.python_path,
        shell_type: image.shell_type,
    })
}

/// A node as its driver is told of it, under its first label.
pub fn ready_node(id: &NodeId, node: &Node) -> ReadyNode {
    ReadyNode { resource: node.external_ref(id), label: node.label(), info: node.info() }
}
