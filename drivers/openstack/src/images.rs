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
    nodepool_upload_id: Option<String>,
}

pub async fn built(session: &Session) -> Result<Vec<BuiltImage>> {
    let images: Vec<Image> = list(session, Call::get(Service::Image, &["images"]), "images").await?;
    let built = |Image { id, name, nodepool_build_id, nodepool_upload_id }| {
        Some(BuiltImage { id, name, build: nodepool_build_id?, upload: nodepool_upload_id })
    };
    Ok(images.into_iter().filter_map(built).collect())
}
