//! What a backend is told about a node to launch.

use std::sync::Arc;

use slipway_driver::{Details, NodeId, Order};

use crate::plan::World;
use crate::store::records::Node;

pub struct Launch {
    pub order: Order,
    /// The keys that follow from the builder's upload, if the label boots one.
    pub image: Option<Details>,
}

impl Launch {
    /// `None` unless the node is allocated to a request that exists.
    pub fn of(id: &NodeId, world: World) -> Option<Self> {
        let node = world.mirror.node(id)?;
        let request = node.allocated_to.as_ref()?;
        let (upload, image) = upload(node, world).unzip();
        let order = Order {
            node: id.clone(),
            pool: node.pool.clone(),
            label: node.label(),
            request: Arc::new(world.mirror.request(request)?.facts(request)),
            zone: node.zone.clone(),
            image: upload,
            adopted: !world.own.unlaunched.contains(id) && !world.own.work.contains_key(id),
            claim: node.claim(world.mirror.site().map(|site| &site.id)),
            location: node.location(),
        };
        Some(Self { order, image })
    }
}

/// The backend's id of the image to boot, and the keys that follow from it.
pub fn upload(node: &Node, World { config, mirror, .. }: World) -> Option<(String, Details)> {
    let pool = config.providers.get(&node.provider)?.offer.pools.get(&node.pool)?;
    let name = pool.labels.get(&node.label())?.image.as_ref()?;
    let (image, upload) =
        (config.diskimages.get(name)?.clone(), mirror.uploads.newest(name, &node.provider)?);
    let details = Details {
        image_id: Some(upload.path.clone()),
        username: Some(image.username),
        python_path: Some(image.python_path),
        shell_type: image.shell_type,
        ..Details::default()
    };
    Some((upload.external_id.clone(), details))
}

pub fn with_image(details: Details, image: Option<Details>) -> Details {
    let Some(Details { image_id, username, python_path, shell_type, .. }) = image else { return details };
    Details { image_id, username, python_path, shell_type, ..details }
}
