//! Dedicated hosts. Each serves one instance, and is paid for until it is released.

use serde_json::{Value, json};
use slipway_cloud::mark::{Mark, PROVIDER};
use slipway_driver::{
    Backoff, Error, ErrorKind, ExternalKind, ExternalObject, ExternalRef, LaunchSpec, Result, Retries,
};

use super::creating;
use super::instance::{tags, text};
use crate::api::{Api, Fault, items};
use crate::config::Filter;
use crate::requests::LaunchInputs;

/// What metrics call them.
pub const HOSTS: &str = "hosts";
const WHILE_PENDING: Backoff = Backoff::seconds(1, 10);

struct Host {
    id: String,
    state: String,
    mark: Mark,
    is_empty: bool,
}

/// The provider's hosts that are not released. No filter can ask for a tag's value.
async fn list(api: &Api, provider: &str) -> Result<Vec<Host>, Fault> {
    let found = api
        .describe("DescribeHosts", json!({"Filter": [Filter::new("tag-key", [PROVIDER])]}), "hostSet")
        .await?;
    let host = |it: &Value| {
        let (id, state) =
            (text(&it["hostId"])?, text(&it["state"]).filter(|state| !state.starts_with("released"))?);
        Some(Host {
            id,
            state,
            mark: Mark::in_tags(&tags(it), provider)?,
            is_empty: items(&it["instances"]).len() == 0,
        })
    };
    Ok(found.iter().filter_map(host).collect())
}

/// The id of the host that has been allocated for the launch.
pub async fn find(api: &Api, provider: &str, launch: &LaunchSpec) -> Result<Option<String>, Fault> {
    Ok(list(api, provider).await?.into_iter().find(|host| host.mark.suits(launch)).map(|host| host.id))
}

/// Returns the id of the launch's host, once that takes an instance.
pub async fn provide(api: &Api, inputs: &LaunchInputs<'_>) -> Result<String> {
    let (provider, launch) = (&inputs.provider.name, inputs.launch);
    let find = || find(api, provider, launch);
    let id = match if inputs.launch.adopted { find().await? } else { None } {
        Some(id) => id,
        None => {
            let read = |answer: &Value| creating::id(&answer["hostIdSet"][0]);
            let allocation = creating::create(api, "AllocateHosts", inputs.allocate_hosts(), read, find);
            allocation.await.map_err(|fault| fault.during("allocating its host"))?
        }
    };
    let (mut retries, mut was_listed) = (Retries::new(WHILE_PENDING), false);
    let failed = |how: &str| Err(Error::new(ErrorKind::TryAgain, format!("host {id} {how}")));
    loop {
        // The host is paid for, so it is kept through a failed listing.
        let state =
            list(api, provider).await.map(|hosts| Some(hosts.into_iter().find(|host| host.id == id)?.state));
        match state.as_ref().map(Option::as_deref) {
            Ok(Some("available")) => return Ok(id),
            Ok(Some("permanent-failure")) => return failed("has failed"),
            Ok(None) if was_listed => return failed("has been released"),
            Ok(state) => was_listed = state.is_some(),
            Err(fault) => tracing::warn!("Cannot tell whether host {id} is available: {fault}"),
        }
        retries.pause().await;
    }
}

/// The hosts without an instance.
pub async fn leftovers(api: &Api, provider: &str) -> Result<Vec<ExternalObject>, Fault> {
    let empty = list(api, provider).await?.into_iter().filter(|host| host.is_empty);
    Ok(empty.map(|host| host.mark.listed(&host.id, ExternalKind::Attachment(HOSTS.into()))).collect())
}

/// Releases the node's hosts, or the one host that a listing has named.
pub async fn release(api: &Api, provider: &str, resource: &ExternalRef) -> Result<()> {
    let hosts = list(api, provider).await.map_err(|fault| fault.during("looking for its host"))?;
    for Host { id, .. } in hosts.iter().filter(|host| host.mark.goes_with(resource, &host.id)) {
        tracing::info!("Releasing host {id}");
        let answer = api.ec2("ReleaseHosts", json!({"HostId": [id]})).await;
        // A refusal comes within a 200, as for a Mac host in its first day.
        let refusal = |answer: Value| {
            items(&answer["unsuccessful"])
                .next()
                .map(|it| Fault::within(&it["error"]["code"], &it["error"]["message"]))
        };
        if let Some(fault) =
            answer.map(refusal).map_err(|fault| fault.during(format!("releasing host {id}")))?
        {
            return Err(fault.during(format!("releasing host {id}")).with_kind(ErrorKind::TryAgain));
        }
    }
    Ok(())
}
