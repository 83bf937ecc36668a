//! A provider's `diskimages` and `cloud-images`.

use serde::Serialize;
use slipway_cloud::access::Access;
use slipway_cloud::images;
use slipway_cloud::keys::text;
use slipway_yaml::Section;

const BUILDERS_KEYS: &[&str] =
    &["pause", "architecture", "ena-support", "volume-size", "volume-type", "iops", "throughput", "tags"];

pub type Image = images::Image<ImageSource>;
pub(super) type Images = images::Images<ImageSource>;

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

pub(super) fn read_images(provider: &Section) -> Images {
    Images::read(provider, Some(&read_diskimage), &read_cloud_image)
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
