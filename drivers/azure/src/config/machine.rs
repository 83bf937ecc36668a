//! A label whose nodes are virtual machines, and the images that those boot.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Value, json};
use slipway_cloud::access::Access;
use slipway_cloud::images::{Image, Images};
use slipway_cloud::keys::{public_key, text};
use slipway_cloud::mark::Tags;
use slipway_cloud::tags::Properties;
use slipway_yaml::Section;

#[derive(Serialize)]
pub struct MachineLabel {
    pub image: Image<Boot>,
    pub size: String,
    pub is_spot: bool,
    pub gibibytes: Option<u32>,
    pub user_data: Option<String>,
    pub custom_data: Option<String>,
    pub tags: Properties,
}

/// What a machine boots, and whom it lets in.
#[derive(Clone, Default, Serialize)]
pub struct Boot {
    pub image: ImageSource,
    pub public_key: Option<String>,
    pub password: Option<String>,
    pub generates_password: bool,
}

#[derive(Clone, Default, PartialEq, Serialize)]
pub enum ImageSource {
    /// nodepool-builder's newest, which the core finds.
    #[default]
    Upload,
    /// An `imageReference`, as Azure takes it.
    Reference(Value),
    /// The last by name of the resource group's images that match.
    Filter(ImageFilter),
}

#[derive(Clone, PartialEq, Serialize)]
pub struct ImageFilter {
    pub name: Option<String>,
    pub location: Option<String>,
    pub tags: Tags,
}

impl MachineLabel {
    pub(super) fn read(label: &Section, images: &Images<Boot>) -> Self {
        let hardware = label.require::<Section>("hardware-profile");
        Self {
            image: images.of(label),
            size: hardware.and_then(|it| it.require("vm-size")).unwrap_or_default(),
            is_spot: label.get("use-spot").unwrap_or(false),
            gibibytes: label.get("volume-size").filter(|size| *size > 0),
            user_data: text(label, "user-data"),
            custom_data: text(label, "custom-data"),
            tags: super::read_tags(label, "tags", "dynamic-tags"),
        }
    }

    /// As they are written, and as they are sent.
    pub(super) fn secrets(&self) -> impl Iterator<Item = String> {
        let all = [&self.image.source.password, &self.user_data, &self.custom_data].into_iter().flatten();
        all.flat_map(|secret| [secret.clone(), BASE64_STANDARD.encode(secret)])
    }
}

pub(super) fn read_images(provider: &Section) -> Images<Boot> {
    let usual_key = public_key(provider, "zuul-public-key");
    let diskimage = |image: &Section| {
        image.ignore(&["pause", "tags"]);
        (boot(image, ImageSource::Upload, None), Access::read(image))
    };
    let cloud_image = |image: &Section| {
        let access = Access { username: image.require("username"), ..Access::read(image) };
        (boot(image, read_source(image), usual_key.as_ref()), access)
    };
    Images::read(provider, Some(&diskimage), &cloud_image)
}

fn boot(section: &Section, image: ImageSource, usual_key: Option<&String>) -> Boot {
    let boot = Boot {
        image,
        public_key: public_key(section, "key").or(usual_key.cloned()),
        password: text(section, "password"),
        generates_password: section.get("generate-password").unwrap_or(false),
    };
    if boot.public_key.is_none() && boot.password.is_none() && !boot.generates_password {
        section.warn("name", "Azure refuses a machine without key, password or generate-password");
    }
    boot
}

fn read_source(image: &Section) -> ImageSource {
    let required = |section: &Section, key| section.require::<String>(key).unwrap_or_default();
    let reference = image.section("image-reference").map(|it| {
        Value::from_iter(["publisher", "offer", "sku", "version"].map(|key| (key, required(&it, key))))
    });
    let gallery = |key, field: &str, root| {
        let it = image.section(key)?;
        let version = text(&it, "version").map(|version| format!("/Versions/{version}")).unwrap_or_default();
        Some(
            json!({field: format!("/{root}/{}/Images/{}{version}", required(&it, "gallery-name"), required(&it, "name"))}),
        )
    };
    let references = [
        reference,
        text(image, "image-id").map(|id| json!({"id": id})),
        gallery("community-gallery-image", "communityGalleryImageId", "CommunityGalleries"),
        gallery("shared-gallery-image", "sharedGalleryImageId", "SharedGalleries"),
    ];
    let filter = image.section("image-filter").map(|it| ImageFilter {
        name: text(&it, "name"),
        location: text(&it, "location"),
        tags: it.get("tags").unwrap_or_default(),
    });
    let references = references.into_iter().flatten().map(ImageSource::Reference);
    match <[_; 1]>::try_from(Vec::from_iter(references.chain(filter.map(ImageSource::Filter)))) {
        Ok([source]) => source,
        Err(_) => {
            let keys =
                "image-reference, image-id, image-filter, community-gallery-image and shared-gallery-image";
            image.error("name", format!("the image needs exactly one of {keys}"));
            ImageSource::Reference(Value::Null)
        }
    }
}
