//! What the labels name, what their nodes cost, and the region's quota.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde_json::Value;
use slipway_cloud::Quota;
use slipway_cloud::rest::{Call, Refusal, items, malformed};
use slipway_driver::{Amount, ErrorKind, Resources, Result, lock};

use crate::api::Api;
use crate::config::{Label, Pool, Provider, region_of};
use crate::request::Links;

/// The families whose vCPUs count towards `CPUS`. Each other has a quota of its own.
const IN_COMMON_POOL: [&str; 5] = ["n1", "e2", "f1", "g1", "custom"];
/// The one quota that records have a name for.
const INSTANCES: &str = "INSTANCES";

/// The answers of the present probe, by path. Labels share most of what they name.
#[derive(Default)]
pub struct Lookups(Mutex<BTreeMap<String, Result<Value>>>);

impl Lookups {
    /// `path` is relative to the API's root.
    async fn get(&self, api: &Api, what: &str, path: String) -> Result<Value> {
        if let Some(known) = lock(&self.0).get(&path) {
            return known.clone();
        }
        let found = api.read(&Call::get(&Vec::from_iter(path.split('/')))).await;
        let found = found.map_err(|error| error.during(format!("looking up its {what}")));
        lock(&self.0).insert(path, found.clone());
        found
    }

    /// The label's links and its cost.
    pub async fn resolve(
        &self,
        api: &Api,
        provider: &Provider,
        pool: &Pool,
        label: &Label,
    ) -> Result<(Links, Resources)> {
        let (project, zone, boot) = (&provider.project, &provider.zone, &label.image.source);
        let path = format!("projects/{project}/zones/{zone}/machineTypes/{}", label.instance_type);
        let machine = self.get(api, "instance-type", path).await?;
        let link = |found: &Value| found["selfLink"].as_str().map(str::to_owned).ok_or_else(malformed);
        let image = match &boot.id {
            Some(id) => self.confirm(api, "image-id", project, id).await.map(|()| id.clone())?,
            None => {
                let path = format!("projects/{}/global/images/family/{}", boot.project, boot.family);
                link(&self.get(api, "image-family", path).await?)?
            }
        };
        for (key, path) in [("network", &pool.network.network), ("subnet", &pool.network.subnet)] {
            if let Some(path) = path {
                self.confirm(api, key, project, path).await?;
            }
        }
        self.confirm(api, "volume-type", project, &format!("zones/{zone}/diskTypes/{}", label.volume_type))
            .await?;
        let amount = |key: &str| machine[key].as_f64().map(Amount::from_f64).ok_or_else(malformed);
        let cost = cost(pool, label, amount("guestCpus")?, amount("memoryMb")?);
        Ok((Links { machine_type: link(&machine)?, image }, cost))
    }

    /// Fails only if Google says that there is no such thing. An account may use what it may not read.
    async fn confirm(&self, api: &Api, what: &str, project: &str, link: &str) -> Result<()> {
        let path = link
            .find("projects/")
            .map_or_else(|| format!("projects/{project}/{link}"), |at| link[at..].to_owned());
        match self.get(api, what, path).await {
            Err(error) if Refusal::has_status(&error, http::StatusCode::FORBIDDEN) => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}

/// Besides cores and RAM, it has each of Google's quotas under Google's name.
fn cost(pool: &Pool, label: &Label, cores: Amount, ram: Amount) -> Resources {
    let family = label.instance_type.split('-').next().unwrap_or_default();
    let cpus = if IN_COMMON_POOL.contains(&family) {
        "CPUS".to_owned()
    } else {
        format!("{}_CPUS", family.to_uppercase())
    };
    let disks = match &*label.volume_type {
        "pd-standard" => Some("DISKS_TOTAL_GB"),
        "pd-balanced" | "pd-ssd" => Some("SSD_TOTAL_GB"),
        _ => None,
    };
    let mut cost = Resources::instance(cores, ram);
    cost.extend([(&*cpus, cores)]);
    cost.extend(disks.map(|name| (name, Amount::from(i64::from(label.gibibytes)))));
    cost.extend(pool.network.public_ipv4.then(|| ("IN_USE_ADDRESSES", Amount::from(1))));
    cost
}

/// The limits and the use of all of the region's zones, as far as they are `wanted`.
pub async fn quota(api: &Api, provider: &Provider, wanted: impl Fn(&str) -> bool) -> Result<Quota> {
    let region =
        api.read(&Call::get(&["projects", &provider.project, "regions", region_of(&provider.zone)])).await;
    let region =
        region.map_err(|error| error.during("reading the region's quota").with_kind(ErrorKind::Outage))?;
    let column = |key: &str| {
        let rows = items(&region["quotas"]).filter_map(|row| {
            let name = row["metric"]
                .as_str()
                .map(|name| if name == INSTANCES { Resources::INSTANCES } else { name })?;
            // A limit of -1 is none.
            let is_limited = row["limit"].as_f64()? >= 0.0;
            (wanted(name) && is_limited)
                .then(|| (name, Amount::from_f64(row[key].as_f64().unwrap_or_default())))
        });
        Resources::from_iter(rows)
    };
    Ok(Quota { limits: column("limit"), stated_use: Some(column("usage")), ..Quota::default() })
}
