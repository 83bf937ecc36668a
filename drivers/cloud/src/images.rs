//! A provider's `diskimages` and `cloud-images`, of which each label names one.

use std::collections::BTreeMap;

use serde::Serialize;
use slipway_driver::{ImageUpload, Name, NodeInfo};
use slipway_yaml::{Section, suggestion};

use crate::access::Access;
use crate::keys::text;

/// `S` is all that only the driver understands, such as where the image is.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Image<S> {
    pub name: Name,
    pub source: S,
    pub access: Access,
}

impl<S> Image<S> {
    /// What a provider sets for a diskimage wins over the top-level settings.
    pub fn info(&self, upload: Option<&ImageUpload>) -> NodeInfo {
        let own = self.access.info();
        let Some(upload) = upload else { return NodeInfo { image_id: Some(self.name.to_string()), ..own } };
        let built = upload.applied_to(own.clone());
        NodeInfo {
            username: own.username.or(built.username.clone()),
            python_path: own.python_path.or(built.python_path.clone()),
            shell_type: own.shell_type.or(built.shell_type.clone()),
            ..built
        }
    }
}

/// Reads one entry of either list.
pub type Reader<'a, S> = &'a dyn Fn(&Section) -> (S, Access);

pub struct Images<S> {
    /// `None` if the builder cannot upload to this cloud.
    disk: Option<BTreeMap<Name, Image<S>>>,
    cloud: BTreeMap<Name, Image<S>>,
}

impl<S: Clone + Default> Images<S> {
    pub fn read(provider: &Section, diskimage: Option<Reader<S>>, cloud_image: Reader<S>) -> Self {
        let list = |key, read: Reader<S>| {
            let image = |(name, section): (Name, Section)| {
                let (source, access) = read(&section);
                (name.clone(), Image { name, source, access })
            };
            provider.named(key).into_iter().map(image).collect()
        };
        Self {
            disk: diskimage.map(|read| list("diskimages", read)),
            cloud: list("cloud-images", cloud_image),
        }
    }

    /// The label's image. A fault is reported, and gives a blank one.
    pub fn of(&self, label: &Section) -> Image<S> {
        let built = self.disk.as_ref().and_then(|images| Some((text(label, "diskimage")?, images)));
        let (key, name, images) = match (built, text(label, "cloud-image")) {
            (Some((name, images)), None) => ("diskimage", name, images),
            (None, Some(name)) => ("cloud-image", name, &self.cloud),
            _ => {
                let keys =
                    if self.disk.is_some() { "either diskimage or cloud-image" } else { "a cloud-image" };
                label.error("name", format!("the label needs {keys}"));
                return Image::default();
            }
        };
        images.get(&*name).cloned().unwrap_or_else(|| {
            label.error(key, format!("the provider has no {key} {name}{}", suggestion(&name, images.keys())));
            Image::default()
        })
    }
}
