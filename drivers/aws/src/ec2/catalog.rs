//! Looking up what labels name: images, instance types and subnets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use slipway_driver::{Error, ErrorKind, Result, ZoneName, lock};
use tokio::time::Instant;

use super::costs::Size;
use super::instance::text;
use crate::api::{Api, Fault, items};
use crate::config::{Filter, ImageSource, Network, Volume};
use crate::requests::Ami;

/// How long an image is taken to be the newest, and to exist.
const IMAGE_STANDS_FOR: Duration = Duration::from_secs(300);
/// The most values that one filter takes.
const VALUES_PER_FILTER: usize = 100;

pub struct Lookups {
    api: Arc<Api>,
    images: Mutex<BTreeMap<ImageSource, (Instant, Ami)>>,
    sizes: Mutex<BTreeMap<String, Size>>,
    /// Each subnet's zone, which never changes.
    zones: Mutex<BTreeMap<String, ZoneName>>,
}

fn mistake(message: String) -> Error {
    Error::new(ErrorKind::Never, message)
}

pub fn number<T: std::str::FromStr>(value: &Value) -> Option<T> {
    value.as_str()?.parse().ok()
}

impl Lookups {
    pub fn new(api: Arc<Api>) -> Self {
        let (images, sizes, zones) = Default::default();
        Self { api, images, sizes, zones }
    }

    pub async fn image(&self, source: &ImageSource) -> Result<Ami> {
        lock(&self.images).retain(|_, (found, _)| found.elapsed() < IMAGE_STANDS_FOR);
        if let Some((_, image)) = lock(&self.images).get(source) {
            return Ok(image.clone());
        }
        let image = match source {
            ImageSource::Id(id) => newest(self.describe_images(&json!({"ImageId": [id]})).await?)
                .ok_or_else(|| mistake(format!("there is no available image {id}"))),
            ImageSource::Filters(filters) => self.matching(filters).await,
            ImageSource::Upload => Err(Error::new(ErrorKind::TryAgain, "the builder's upload has just gone")),
        }?;
        lock(&self.images).insert(source.clone(), (Instant::now(), image.clone()));
        Ok(image)
    }

    /// Makes the next look-ups ask again.
    pub fn forget_images(&self) {
        lock(&self.images).clear();
    }

    /// Anyone can publish an image under any name, so a stranger's counts only if a filter names its owner.
    async fn matching(&self, filters: &[Filter]) -> Result<Ami> {
        let (anyones, nothing) = (json!({"Filter": filters}), "no available image matches its image-filters");
        if filters.iter().any(|filter| matches!(&*filter.name, "owner-id" | "owner-alias" | "image-id")) {
            return newest(self.describe_images(&anyones).await?).ok_or_else(|| mistake(nothing.to_owned()));
        }
        if let Some(image) =
            newest(self.describe_images(&json!({"Filter": filters, "Owner": ["self", "amazon"]})).await?)
        {
            return Ok(image);
        }
        // Sharing needs no consent, so a shared image never beats one of those.
        let shared = self.describe_images(&json!({"Filter": filters, "ExecutableBy": ["self"]})).await?;
        if let Some(image) = newest(shared.into_iter().filter(|it| it["isPublic"] == "false")) {
            return Ok(image);
        }
        Err(mistake(match self.describe_images(&anyones).await?.first() {
            Some(image) => format!(
                "only public images of other accounts match its image-filters, such as {} of account {}. To trust an \
                 account, add a filter on owner-id",
                image["imageId"].as_str().unwrap_or_default(),
                image["imageOwnerId"].as_str().unwrap_or_default(),
            ),
            None => nothing.to_owned(),
        }))
    }

    async fn describe_images(&self, search: &Value) -> Result<Vec<Value>> {
        let mut search = search.clone();
        // A search by id cannot be paged.
        search["MaxResults"] = search.get("ImageId").is_none().then_some(1000).into();
        let found = self.api.describe("DescribeImages", search, "imagesSet").await;
        let found = found.map_err(|fault| fault.during("looking for its image"))?;
        Ok(found.into_iter().filter(|image| image["imageState"] == "available").collect())
    }

    /// Looks up those of the types that are new. One that the region lacks stays unknown.
    pub async fn learn_sizes(&self, kinds: impl IntoIterator<Item = &String>) -> Result<(), Fault> {
        let new = Vec::from_iter(BTreeSet::from_iter(
            kinds.into_iter().filter(|kind| self.size(kind).is_none()).cloned(),
        ));
        for kinds in new.chunks(VALUES_PER_FILTER) {
            // Asked for by name, one unknown type would fail the call.
            let search = json!({"Filter": [Filter::new("instance-type", kinds)]});
            let found = self.api.describe("DescribeInstanceTypes", search, "instanceTypeSet").await?;
            lock(&self.sizes).extend(found.iter().filter_map(|it| {
                let vcpus = number(&it["vCpuInfo"]["defaultVCpus"])?;
                let (cores, ram) =
                    (number(&it["vCpuInfo"]["defaultCores"]), number(&it["memoryInfo"]["sizeInMiB"]));
                Some((text(&it["instanceType"])?, Size { cores: cores.unwrap_or(vcpus), vcpus, ram: ram? }))
            }));
        }
        Ok(())
    }

    pub fn size(&self, kind: &str) -> Option<Size> {
        lock(&self.sizes).get(kind).copied()
    }

    /// The pool's subnets, each with its zone if the account may ask. Fails for one that is missing.
    pub async fn subnets<'a>(&self, network: &'a Network) -> Result<Vec<(&'a str, Option<ZoneName>)>> {
        let zone_of = |id: &String| lock(&self.zones).get(id).cloned();
        if network.subnets.iter().any(|id| zone_of(id).is_none()) {
            let search = json!({"Filter": [Filter::new("subnet-id", &network.subnets)]});
            match self.api.describe("DescribeSubnets", search, "subnetSet").await {
                Ok(found) => {
                    lock(&self.zones).extend(found.iter().filter_map(|it| {
                        Some((text(&it["subnetId"])?, text(&it["availabilityZone"])?.into()))
                    }))
                }
                // Nodepool needs no such right.
                Err(fault) if fault.is_denied() => {
                    return Ok(network.subnets.iter().map(|id| (id.as_str(), None)).collect());
                }
                Err(fault) => return Err(fault.during("looking for the pool's subnets")),
            }
        }
        let with_zone = |id: &'a String| match (zone_of(id), &network.zone) {
            (None, _) => Err(mistake(format!("the region has no subnet {id}"))),
            (Some(zone), Some(wanted)) if zone != *wanted => {
                Err(mistake(format!("subnet {id} is in {zone}, and the pool in {wanted}")))
            }
            (zone, _) => Ok((id.as_str(), zone)),
        };
        network.subnets.iter().map(with_zone).collect()
    }
}

fn newest(images: impl IntoIterator<Item = Value>) -> Option<Ami> {
    let image = images.into_iter().max_by_key(|image| text(&image["creationDate"]))?;
    let mut mappings = items(&image["blockDeviceMapping"]);
    let root = mappings.clone().find(|it| it["deviceName"] == image["rootDeviceName"]).or(mappings.next());
    let root = root.filter(|it| it["ebs"].is_object());
    let snapshot = root.and_then(|it| text(&it["ebs"]["snapshotId"]));
    let root = root.and_then(|it| Some((text(&it["deviceName"])?, volume(&it["ebs"], "volumeSize"))));
    Some(Ami { id: text(&image["imageId"])?, root, snapshot })
}

/// A volume as an image's mapping or `DescribeVolumes` has it.
pub fn volume(it: &Value, size_key: &str) -> Volume {
    Volume {
        kind: text(&it["volumeType"]),
        gibibytes: number(&it[size_key]),
        iops: number(&it["iops"]),
        throughput: None,
    }
}
