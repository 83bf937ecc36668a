//! Whether the cloud has all that the labels name. Nova has no dry run.
//!
//! A probe has looked up flavors, images by name and networks. This adds what only a launch would find missing.

use serde_json::Value;
use slipway_driver::{Diagnosis, Error, ErrorKind, LaunchSpec, ProviderStatus, Result};

use crate::config::{ImageSource, Kind, Pool, Provider, ServerLabel};
use crate::replies::{found, list, list_if_offered};
use crate::session::{Call, Service, Session};
use crate::{names, security_groups};

pub async fn run(
    provider: &Provider,
    session: &Session,
    status: &Result<ProviderStatus>,
    launches: &[LaunchSpec],
) -> Vec<Diagnosis> {
    let status = match status {
        Ok(status) => status,
        Err(error) if error.kind == ErrorKind::Outage && session.cloud().await.is_ok() => {
            return vec![Diagnosis::fault(
                "cloud",
                error,
                "the login works, so check that service and the way to it",
            )];
        }
        Err(error) => {
            let fix = "check the provider's cloud and region-name, and that entry of clouds.yaml with its cacert and its user's roles. \
                NO_PROXY avoids a proxy";
            return vec![Diagnosis::fault("login", error, fix)];
        }
    };
    let mut all = vec![Diagnosis::ok(
        "login",
        format!("the cloud accepts it{}", session.way().await.unwrap_or_default()),
    )];
    for launch in launches {
        all.push(match label(provider, session, status, launch).await {
            Ok(message) => Diagnosis::ok(launch.subject(), message),
            Err(error) if error.kind == ErrorKind::Never => {
                let fix = "correct the label or its pool, or give the project what it lacks";
                Diagnosis::fault(launch.subject(), error, fix)
            }
            Err(error) => Diagnosis::fault(launch.subject(), error, "check that service, and run this again"),
        });
    }
    all
}

async fn label(
    provider: &Provider,
    session: &Session,
    status: &ProviderStatus,
    launch: &LaunchSpec,
) -> Result<&'static str> {
    if let Some(error) = launch.obstacle(status) {
        return Err(error.clone());
    }
    let (pool, label) = provider.label_of(launch)?;
    if session.has(Service::Network).await? {
        security_groups::ids(session, &pool.security_groups).await?;
    }
    let Kind::Server(server) = &label.kind else { return Ok("Zun answers; only a launch tries the spec") };
    image_by_id(session, server).await?;
    key_pair(session, server).await?;
    zones(session, pool).await?;
    Ok("the project has its flavor, image and networks")
}

async fn image_by_id(session: &Session, label: &ServerLabel) -> Result<()> {
    let ImageSource::Id(id) = &label.image.source else { return Ok(()) };
    let reply = found(session.send(Call::get(Service::Image, &["images", id])).await);
    match reply.map_err(|fault| fault.during(format!("looking for image {id}")))? {
        Some(image) if image["status"] == "active" => Ok(()),
        _ => Err(Error::new(ErrorKind::Never, format!("there is no active image with the id {id}"))),
    }
}

async fn key_pair(session: &Session, label: &ServerLabel) -> Result<()> {
    let Some(name) = &label.key_name else { return Ok(()) };
    let pairs: Vec<Value> = list(session, Call::get(Service::Compute, &["os-keypairs"]), "keypairs").await?;
    among("key pair", name, "the user", &texts(&pairs, "/keypair/name"))
}

async fn zones(session: &Session, pool: &Pool) -> Result<()> {
    if pool.zones.is_empty() {
        return Ok(());
    }
    let call = Call::get(Service::Compute, &["os-availability-zone"]);
    let zones: Vec<Value> = list_if_offered(session, call, "availabilityZoneInfo").await?;
    let known = texts(&zones, "/zoneName");
    // An admin may add a host to the zone, after a colon.
    let mut wanted =
        pool.zones.iter().filter_map(|zone| zone.split(':').next()).filter(|_| !known.is_empty());
    wanted.try_for_each(|zone| among("availability zone", zone, "the cloud", &known))
}

fn texts<'a>(items: &'a [Value], pointer: &str) -> Vec<&'a str> {
    items.iter().filter_map(|item| item.pointer(pointer)?.as_str()).collect()
}

fn among(what: &str, name: &str, owner: &str, known: &[&str]) -> Result<()> {
    if known.contains(&name) {
        Ok(())
    } else {
        Err(Error::new(ErrorKind::Never, names::unknown(what, name, owner, known)))
    }
}
