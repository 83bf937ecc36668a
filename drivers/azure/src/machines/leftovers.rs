//! What can outlive a machine, and what nodepool-builder's uploads leave.

use async_trait::async_trait;
use serde_json::Value;
use slipway_cloud::mark::{Mark, NODE, PROVIDER};
use slipway_driver::{
    Artifact, BuiltImage, ExternalKind, ExternalObject, ExternalRef, Images, ProviderName, Result, Stamp,
};

use crate::api::{ADDRESSES, DISKS, IMAGES, INTERFACES, ResourceGroup, Type, tags, text};

const BUILD: &str = "nodepool_build_id";
const UPLOAD: &str = "nodepool_upload_id";

/// A type with what metrics call it, and where it names the machine or the interface that has it.
type Kind = (Type, &'static str, &'static str);

const INTERFACE: Kind = (INTERFACES, "nics", "/properties/virtualMachine");
const ADDRESS: Kind = (ADDRESSES, "pips", "/properties/ipConfiguration");
const DISK: Kind = (DISKS, "disks", "/managedBy");
const IMAGE: Kind = (IMAGES, "images", "/managedBy");

pub struct Leftovers {
    pub provider: ProviderName,
    pub resource_group: std::sync::Arc<ResourceGroup>,
}

impl Leftovers {
    /// The resources of these kinds that nothing is using, each with its kind.
    async fn unused(&self, kinds: &[Kind]) -> Result<Vec<(ExternalKind, Value)>> {
        let mut all = Vec::new();
        for (kind, plural, user) in kinds {
            let listed = self.resource_group.list(*kind, |call| call).await?.into_iter();
            let unused = listed.filter(|it| it.pointer(user).is_none_or(Value::is_null));
            all.extend(unused.map(|it| (ExternalKind::Attachment((*plural).into()), it)));
        }
        Ok(all)
    }

    pub async fn of_machines(&self) -> Result<Vec<ExternalObject>> {
        let object = |(kind, it): (_, Value)| {
            Some(Mark::in_tags(&tags(&it), &self.provider)?.listed(it["name"].as_str()?, kind))
        };
        Ok(self.unused(&[INTERFACE, ADDRESS, DISK]).await?.into_iter().filter_map(object).collect())
    }

    /// Looks once more, since its name may have passed to a stranger's.
    pub async fn delete(&self, leftover: &ExternalRef) -> Result<()> {
        let kind = [INTERFACE, ADDRESS, DISK, IMAGE]
            .iter()
            .find(|(_, plural, _)| leftover.kind == ExternalKind::Attachment((*plural).into()));
        let Some(((kind, _, user), name)) = kind.zip(leftover.text_id()) else { return Ok(()) };
        let is_it = |found: &Value| {
            let tags = tags(found);
            let value = |key: &str| tags.get(key).map(String::as_str);
            value(PROVIDER) == Some(&self.provider)
                && value(NODE).unwrap_or_default() == leftover.node.as_str()
                && leftover.claim.covers(Stamp::read(value).as_ref())
                && found.pointer(user).is_none_or(Value::is_null)
        };
        match self.resource_group.get(*kind, name, |call| call).await?.filter(is_it) {
            Some(_) => self.resource_group.delete(*kind, name).await,
            None => Ok(()),
        }
    }

    /// What the builder has made for the provider, each with its kind and the ids of its build and its upload.
    async fn built(&self, kinds: &[Kind]) -> Result<Vec<(ExternalKind, BuiltImage)>> {
        let built = |(kind, it): (_, Value)| {
            let (mut tags, name) = (tags(&it), text(&it["name"])?);
            tags.get(PROVIDER).filter(|provider| **provider == *self.provider)?;
            Some((
                kind,
                BuiltImage {
                    id: name.clone(),
                    name: Some(name),
                    build: tags.remove(BUILD)?,
                    upload: tags.remove(UPLOAD),
                },
            ))
        };
        Ok(self.unused(kinds).await?.into_iter().filter_map(built).collect())
    }
}

#[async_trait]
impl Images for Leftovers {
    async fn built_images(&self) -> Result<Vec<BuiltImage>> {
        Ok(self.built(&[IMAGE]).await?.into_iter().map(|(_, image)| image).collect())
    }

    async fn artifacts(&self) -> Result<Vec<Artifact>> {
        let artifact = |(kind, BuiltImage { id, build, upload, .. })| {
            Some(Artifact {
                resource: ExternalObject { external_id: id.into(), kind, ..Default::default() },
                build,
                upload: upload?,
            })
        };
        Ok(self.built(&[DISK, IMAGE]).await?.into_iter().filter_map(artifact).collect())
    }
}
