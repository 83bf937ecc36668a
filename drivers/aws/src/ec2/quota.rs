//! The account's limits from Service Quotas, and what others use of them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use slipway_cloud::mark::PROVIDER;
use slipway_cloud::{Quota, Usage};
use slipway_driver::{Amount, Name, Resources, Result, lock};
use tokio::time::Instant;

use super::catalog::{Lookups, volume};
use super::costs;
use super::instance::{Ec2Instance, tags, text};
use crate::api::{Api, Fault, items};
use crate::config::Filter;

/// Quotas seldom change, and their listing has dozens of pages.
const QUOTAS_STAND_FOR: Duration = Duration::from_secs(300);

/// When the quotas were last asked for, the last answer, and why no newer one came.
type Known = (Instant, Arc<[Value]>, Option<Fault>);

#[derive(Default)]
pub struct Quotas {
    known: Mutex<Option<Known>>,
}

impl Quotas {
    /// Without an answer, the last one stands, and at first there is no limit: EC2 itself refuses what is too much.
    pub async fn refresh(&self, api: &Api, provider: &str) {
        let known = lock(&self.known).clone();
        if known.as_ref().is_some_and(|(asked, ..)| asked.elapsed() < QUOTAS_STAND_FOR) {
            return;
        }
        let (_, last, last_fault) = known.unwrap_or((Instant::now(), Arc::default(), None));
        let (quotas, fault) = match tokio::try_join!(api.quotas("ec2"), api.quotas("ebs")) {
            Ok((ec2, ebs)) => ([ec2, ebs].concat().into(), None),
            Err(fault) => (last, Some(fault)),
        };
        if let Some(fault) = fault.as_ref().filter(|_| last_fault.is_none()) {
            tracing::warn!("Provider {provider} goes on without Service Quotas: {fault}");
        }
        *lock(&self.known) = Some((Instant::now(), quotas, fault));
    }

    /// Why the last look at Service Quotas has failed.
    pub fn fault(&self) -> Option<Fault> {
        lock(&self.known).as_ref()?.2.clone()
    }

    pub fn code_of(&self, name: &str) -> Option<String> {
        text(&lock(&self.known).as_ref()?.1.iter().find(|quota| quota["QuotaName"] == name)?["QuotaCode"])
    }

    /// The limits among `codes`. One that is not listed is unlimited.
    pub fn limits(&self, codes: &BTreeSet<Name>) -> Resources {
        let known = lock(&self.known);
        let limit = |quota: &Value| {
            let code = codes.get(quota["QuotaCode"].as_str()?)?;
            let scale = if costs::is_volume_size(code) { costs::GIB_PER_TIB } else { 1.0 };
            Some((code.clone(), Amount::from_f64(quota["Value"].as_f64()? * scale)))
        };
        known.iter().flat_map(|(_, quotas, _)| quotas.iter()).filter_map(limit).collect()
    }
}

/// Adds to `limits` what the region's other instances and its volumes use. The provider's own listing has the rest.
pub async fn with_others_use(
    limits: Resources,
    api: &Api,
    lookups: &Lookups,
    provider: &str,
) -> Result<Quota, Fault> {
    let mut other_usage = Vec::new();
    if limits.iter().any(|(code, _)| !costs::is_volume_size(code)) {
        // A stopped instance has no vCPUs.
        let search = json!({"Filter": [Filter::new("instance-state-name", ["pending", "running"])], "MaxResults": 500});
        let mut others =
            Ec2Instance::all_in(&api.describe("DescribeInstances", search, "reservationSet").await?);
        others.retain(|it| it.tags.get(PROVIDER).is_none_or(|name| name != provider));
        lookups.learn_sizes(others.iter().map(|it| &it.kind)).await?;
        other_usage.extend(others.iter().map(|it| Usage { cost: cost(it, lookups), instances: Vec::new() }));
    }
    if limits.iter().any(|(code, _)| costs::is_volume_size(code)) {
        let volumes = api.describe("DescribeVolumes", json!({"MaxResults": 500}), "volumeSet").await?;
        // A new instance's volume has the provider's name before it is attached.
        let is_pending = |it: &&Value| {
            it["status"] == "creating" && tags(it).get(PROVIDER).is_some_and(|name| name == provider)
        };
        other_usage.extend(
            volumes.iter().filter(|it| !is_pending(it)).map(|it| Usage {
                cost: costs::of_volume(&volume(it, "size")),
                instances: items(&it["attachmentSet"])
                    .filter_map(|attachment| text(&attachment["instanceId"]))
                    .collect(),
            }),
        );
    }
    Ok(Quota { limits, other_usage, ..Quota::default() })
}

/// What any instance takes of the quota.
pub fn cost(instance: &Ec2Instance, lookups: &Lookups) -> Resources {
    match (&instance.host, &*instance.state) {
        (_, "stopped") => Resources::default(),
        (Some(_), _) => costs::of_host(&instance.kind, |_| None),
        (None, _) => costs::of_instance(
            &instance.kind,
            lookups.size(&instance.kind).unwrap_or_default(),
            instance.is_spot,
        ),
    }
}
