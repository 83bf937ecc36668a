//! The sizes and images that labels name, and what a machine takes of the quota.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};
use slipway_cloud::rest::{Call, items};
use slipway_driver::{Amount, Error, ErrorKind, Resources, Result, lock};
use slipway_yaml::suggestion;
use tokio::time::Instant;

use crate::api::{IMAGES, ResourceGroup, SKUS, tags, text};
use crate::config::ImageFilter;

/// The listing is megabytes long, and seldom changes.
const SIZES_TTL: Duration = Duration::from_secs(3600);
/// Azure calls this quota `cores`, but in a record that name also counts the cores of spot machines and of groups.
pub const REGIONAL_CORES: &str = "regionalCores";
const SPOT_CORES: &str = "lowPriorityCores";
const MACHINE_COUNT: &str = "virtualMachines";

#[derive(Clone)]
struct Size {
    name: String,
    cores: Amount,
    ram: Amount,
    family: Option<String>,
    /// Why the subscription cannot have it in the region.
    restriction: Option<String>,
}

/// The region's sizes by their names in lower case, and when they were read.
#[derive(Default)]
pub struct Sizes(Mutex<Option<(Instant, BTreeMap<String, Size>)>>);

impl Sizes {
    pub async fn refresh(&self, group: &ResourceGroup, region: &str) -> Result<()> {
        if lock(&self.0).as_ref().is_some_and(|(read, _)| read.elapsed() < SIZES_TTL) {
            return Ok(());
        }
        let call = Call::get(&["providers", SKUS.namespace, SKUS.name]).query("api-version", SKUS.version);
        let skus = group.pages(call.query("$filter", format!("location eq '{region}'"))).await;
        let skus = match skus {
            Err(_) if lock(&self.0).is_some() => return Ok(()),
            skus => {
                skus.map_err(|error| error.during("listing the region's sizes").with_kind(ErrorKind::Outage))?
            }
        };
        let sizes = BTreeMap::from_iter(skus.iter().filter_map(size).map(|it| (it.name.to_lowercase(), it)));
        if sizes.is_empty() {
            return Err(Error::new(ErrorKind::Outage, format!("Azure has no machines in location {region}")));
        }
        *lock(&self.0) = Some((Instant::now(), sizes));
        Ok(())
    }

    /// Besides cores and RAM, it has each quota under Azure's name.
    pub fn cost(&self, name: &str, is_spot: bool) -> Result<Resources> {
        let known = lock(&self.0);
        let sizes = || known.iter().flat_map(|(_, sizes)| sizes.values());
        let size =
            known.as_ref().and_then(|(_, sizes)| sizes.get(&name.to_lowercase())).ok_or_else(|| {
                let hint = suggestion(name, sizes().map(|it| &it.name));
                Error::new(ErrorKind::Never, format!("the region has no vm-size {name}{hint}"))
            })?;
        if let Some(why) = &size.restriction {
            return Err(Error::new(
                ErrorKind::Never,
                format!("vm-size {name} is restricted in the region: {why}"),
            ));
        }
        let quotas =
            if is_spot { [Some(SPOT_CORES), None] } else { [Some(REGIONAL_CORES), size.family.as_deref()] };
        let mut cost = Resources::instance(size.cores, size.ram);
        cost.extend(
            quotas
                .into_iter()
                .flatten()
                .map(|quota| (quota, size.cores))
                .chain([(MACHINE_COUNT, Amount::from(1))]),
        );
        Ok(cost)
    }
}

fn size(sku: &Value) -> Option<Size> {
    (sku["resourceType"] == "virtualMachines").then_some(())?;
    let capability = |name: &str| {
        items(&sku["capabilities"]).find(|it| it["name"] == name)?["value"].as_str()?.parse::<f64>().ok()
    };
    let restriction = items(&sku["restrictions"]).find(|it| it["type"] == "Location");
    Some(Size {
        name: text(&sku["name"])?,
        cores: Amount::from_f64(capability("vCPUs")?),
        ram: Amount::from_f64((capability("MemoryGB")? * 1024.0).floor()),
        family: text(&sku["family"]),
        restriction: restriction.map(|it| text(&it["reasonCode"]).unwrap_or_default()),
    })
}

/// The `imageReference` of the last image by name that matches.
pub async fn matching_image(group: &ResourceGroup, filter: &ImageFilter) -> Result<Value> {
    let images = group.list(IMAGES, |call| call).await?;
    let matches = |image: &&Value| {
        let agrees = |wanted: &Option<String>, key: &str| {
            wanted
                .as_ref()
                .is_none_or(|it| image[key].as_str().is_some_and(|found| found.eq_ignore_ascii_case(it)))
        };
        let tags = tags(image);
        image["properties"]["provisioningState"] == "Succeeded"
            && agrees(&filter.name, "name")
            && agrees(&filter.location, "location")
            && filter.tags.iter().all(|(key, value)| tags.get(key) == Some(value))
    };
    let last = images.iter().filter(matches).max_by_key(|image| image["name"].as_str());
    let none = || Error::new(ErrorKind::Never, "no image of the resource group matches its image-filter");
    last.map(|image| json!({"id": image["id"]})).ok_or_else(none)
}
