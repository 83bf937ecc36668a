//! A provider's `diskimages` and `cloud-images`.

use std::collections::BTreeMap;

use serde::Serialize;
use slipway_cloud::access::Access;
use slipway_driver::{ImageUpload, Name, NodeInfo};
use slipway_yaml::{Section, suggestion};

const BUILDERS_KEYS: &[&str] =
    &["pause", "architecture", "ena-support", "volume-size", "volume-type", "iops", "throughput", "tags"];

#[derive(Clone, Debug, Default, Serialize)]
pub struct Image {
    pub name: Name,
    pub source: ImageSource,
    pub access: Access,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum ImageSource {
    /// nodepool-builder's newest, which the core finds.
    #[default]
    Upload,
    Id(String),
    /// The newest that matches all.
    Filters(Vec<Filter>),
}

/// A filter of EC2's, under the names of its API.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Filter {
    #[serde(rename = "Name")]
    pub name: String,
    #[serde(rename = "Value")]
    pub values: Vec<String>,
}

impl Filter {
    pub fn new(name: &str, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { name: name.to_owned(), values: values.into_iter().map(Into::into).collect() }
    }
}

impl Image {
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

pub(super) struct Images {
    disk: BTreeMap<Name, Image>,
    cloud: BTreeMap<Name, Image>,
}

impl Images {
    pub fn read(provider: &Section) -> Self {
        let list = |key, read: fn(&Section) -> (ImageSource, Access)| {
            let image = |(name, section): (Name, Section)| {
                let (source, access) = read(&section);
                (name.clone(), Image { name, source, access })
            };
            provider.named(key).into_iter().map(image).collect()
        };
        Self { disk: list("diskimages", read_diskimage), cloud: list("cloud-images", read_cloud_image) }
    }

    /// The label's image. A fault is reported, and gives a blank one.
    pub fn of(&self, label: &Section) -> Image {
        let (key, name, images) = match (text(label, "diskimage"), text(label, "cloud-image")) {
            (Some(name), None) => ("diskimage", name, &self.disk),
            (None, Some(name)) => ("cloud-image", name, &self.cloud),
            _ => {
                label.error("name", "the label needs either diskimage or cloud-image");
                return Image::default();
            }
        };
        images.get(&*name).cloned().unwrap_or_else(|| {
            label.error(key, format!("the provider has no {key} {name}{}", suggestion(&name, images.keys())));
            Image::default()
        })
    }
}

fn read_diskimage(image: &Section) -> (ImageSource, Access) {
    image.ignore(BUILDERS_KEYS);
    let [method, support] = ["import-method", "imds-support"].map(|key| text(image, key));
    if method.as_deref() == Some("image") && support.as_deref() == Some("v2.0") {
        image.error("imds-support", "the builder cannot set this with import-method: image");
    }
    (ImageSource::Upload, Access { python_path: image.get("python-path"), ..Access::read(image) })
}

fn read_cloud_image(image: &Section) -> (ImageSource, Access) {
    let filter = |filter: Section| {
        let [name, values] = [["name", "Name"], ["values", "Values"]]
            .map(|[usual, other]| if filter.has(other) { other } else { usual });
        Filter {
            name: filter.require(name).unwrap_or_default(),
            values: filter.require(values).unwrap_or_default(),
        }
    };
    let filters = Vec::from_iter(image.sections("image-filters").into_iter().map(filter));
    let source = match (text(image, "image-id"), filters.is_empty()) {
        (Some(id), true) => ImageSource::Id(id),
        (None, false) => ImageSource::Filters(filters),
        _ => {
            image.error("name", "the image needs either image-id or image-filters");
            ImageSource::Id(String::new())
        }
    };
    (source, Access { username: image.require("username"), ..Access::read(image) })
}

/// Empty text counts as none, as it does in Python.
pub(super) fn text(section: &Section, key: &str) -> Option<String> {
    section.get::<String>(key).filter(|text| !text.is_empty())
}
