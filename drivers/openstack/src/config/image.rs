//! A provider's `diskimages` and `cloud-images`.

use std::collections::BTreeMap;

use serde::Serialize;
use slipway_cloud::access::Access;
use slipway_driver::{Name, NodeInfo};
use slipway_yaml::{Names, Section, suggestion};

use super::{lacks_both, text};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Image {
    pub name: Name,
    pub source: ImageSource,
    pub config_drive: bool,
    pub access: Access,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum ImageSource {
    /// nodepool-builder's newest, which the core finds.
    Upload,
    Id(String),
    /// A name or an id, to be found in Glance.
    Lookup(String),
}

impl Image {
    pub fn diskimage(&self) -> Option<Name> {
        (self.source == ImageSource::Upload).then(|| self.name.clone())
    }

    pub fn info(&self) -> NodeInfo {
        let image_id = (self.source != ImageSource::Upload).then(|| self.name.to_string());
        NodeInfo { image_id, ..self.access.info() }
    }
}

pub(super) struct Images {
    disk: BTreeMap<Name, Image>,
    cloud: BTreeMap<Name, Image>,
}

impl Images {
    pub fn read(provider: &Section) -> Self {
        let list = |key, names, read: fn(&Name, &Section) -> (ImageSource, Access)| {
            let image = |(name, section): (Name, Section)| {
                let (source, access) = read(&name, &section);
                let config_drive = section.get("config-drive").unwrap_or(false);
                (name.clone(), Image { name, source, config_drive, access })
            };
            provider.named_by(key, "name", names).into_iter().map(image).collect()
        };
        Self {
            disk: list("diskimages", Names::Present, read_diskimage),
            cloud: list("cloud-images", Names::Unchecked, read_cloud_image),
        }
    }

    /// The error has been reported: as a warning where Nodepool would load the file.
    pub fn of(&self, label: &Section) -> Result<Image, String> {
        let find = |images: &BTreeMap<Name, Image>, key: &str, name: String| {
            let unknown = || {
                crate::names::unknown(key, &name, "the provider", images.keys())
                    + &suggestion(&name, images.keys())
            };
            images.get(&*name).cloned().ok_or_else(unknown)
        };
        match (text(label, "diskimage"), text(label, "cloud-image")) {
            (Some(name), other) => {
                if other.is_some() {
                    label.warn_gated("cloud-image", "has no effect beside diskimage");
                }
                find(&self.disk, "diskimage", name).inspect_err(|why| label.warn("diskimage", why))
            }
            (None, Some(name)) => find(&self.cloud, "cloud-image", name)
                .inspect_err(|why| label.ungated().error("cloud-image", why)),
            (None, None) => Err(lacks_both(label, ["diskimage", "cloud-image"])),
        }
    }
}

fn read_diskimage(_: &Name, image: &Section) -> (ImageSource, Access) {
    // These are the builder's.
    image.ignore(&["pause", "meta"]);
    (ImageSource::Upload, Access::read_connection(image))
}

fn read_cloud_image(name: &Name, image: &Section) -> (ImageSource, Access) {
    let source = match (text(image, "image-id"), text(image, "image-name")) {
        (Some(id), other) => {
            if other.is_some() {
                image.warn_gated("image-name", "has no effect beside image-id");
            }
            ImageSource::Id(id)
        }
        (None, wanted) => ImageSource::Lookup(wanted.unwrap_or_else(|| name.to_string())),
    };
    (source, Access::read(image))
}
