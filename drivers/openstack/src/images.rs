//! nodepool-builder's images in Glance.

use serde::Deserialize;
use slipway_driver::{BuiltImage, Result};

use crate::replies::list;
use crate::session::{Call, Service, Session};

#[derive(Deserialize)]
struct Image {
    id: String,
    name: Option<String>,
    nodepool_build_id: Option<String>,
}

pub async fn built(session: &Session) -> Result<Vec<BuiltImage>> {
    let images: Vec<Image> = list(session, Call::get(Service::Image, &["images"]), "images").await?;
    let built = images.into_iter().filter(|image| image.nodepool_build_id.is_some());
    Ok(built.map(|Image { id, name, .. }| BuiltImage { id, name }).collect())
}
