//! From an order to a capsule that runs and has its addresses.

use futures::future::try_join_all;
use slipway_driver::refusal::one_line;
use slipway_driver::{Details, Error, ErrorKind, Order, Progress, Result};

use super::zun::{Capsule, versioned};
use super::{Capsules, Label};
use crate::config::Pool;
use crate::mark::Mark;
use crate::replies::parse;
use crate::security_groups;
use crate::session::{Call, Service};

impl Capsules {
    /// Waits until the capsule runs, puts it in the pool's security groups, and gives it a floating IP if it needs one.
    pub async fn start(&self, id: &str, order: &Order, pool: &Pool, progress: &Progress) -> Result<Details> {
        let (capsule, networks, groups) = tokio::try_join!(
            self.until_running(id, progress),
            self.networks.next(),
            security_groups::ids(&self.session, &pool.security_groups),
        )?;
        // Zun takes no groups for a capsule, and starts it in the project's default one.
        if !groups.is_empty() {
            self.attachments.secure_ports(id, &groups).await?;
        }
        let mark = Mark::new(&self.provider.name, order);
        self.attachments.mark_ports(id, &mark).await;
        let mut addresses = capsule.addresses(&networks);
        if pool.auto_floating_ip && networks.routing.needs_floating_ip(&addresses, &[]) {
            progress.waiting(format!("capsule {id} has no active floating IP yet"));
            let floating = self.attachments.floating_ip(id, &mark, &networks).await?;
            // Zun tells no MAC addresses, and with its one port there is nothing to match.
            addresses.extend(floating.map(|address| crate::addresses::Address { mac: None, ..address }));
        }
        let details = Details { external_id: Some(id.to_owned()), ..Details::default() };
        networks.routing.choose(&addresses, &[]).record(details)
    }

    /// The id of the capsule that an earlier call or launcher has made for the order.
    pub async fn find(&self, order: &Order) -> Result<Option<String>> {
        let all = self.all.next().await?;
        Ok(self.marked(&all).find(|(_, mark)| mark.suits(order)).map(|(capsule, _)| capsule.uuid.clone()))
    }

    /// Gives the new capsule's id.
    pub async fn ask_for(&self, order: &Order, pool: &Pool, label: &Label) -> Result<String> {
        const STEP: &str = "creating the capsule";
        let mark = Mark::new(&self.provider.name, order);
        let volumes = label.new_volumes.iter().map(|(_, size)| self.attachments.create_volume(*size, &mark));
        let body = body(&self.provider.name, order, pool, label, &try_join_all(volumes).await?);
        let call = Call::post(Service::Container, &["capsules"], body);
        match self.session.send(versioned(call)).await {
            Ok(reply) => parse("new capsule's uuid", &reply["uuid"]),
            // The spec breaks one of the operator's bounds, such as that on a container's memory.
            Err(fault) if fault.code() == Some(400) => {
                Err(Error { kind: ErrorKind::Never, ..fault.during(STEP) })
            }
            Err(fault) if matches!(fault.code(), Some(401..500)) => Err(fault.during(STEP)),
            // Zun may have acted all the same.
            Err(fault) => self.find(order).await.ok().flatten().ok_or_else(|| fault.during(STEP)),
        }
    }

    async fn until_running(&self, id: &str, progress: &Progress) -> Result<Capsule> {
        loop {
            let capsule = match self.all.next().await {
                Ok(all) => all.iter().find(|capsule| capsule.uuid == id).cloned(),
                // The capsule is none the worse for a failed listing.
                Err(error) => {
                    progress.waiting(error.message);
                    continue;
                }
            };
            let failed = |why: &str| Err(Error::new(ErrorKind::TryAgain, one_line(why)));
            let Some(capsule) = capsule else { return failed("it was deleted while it was starting") };
            match (&*capsule.status, capsule.status_reason.as_deref()) {
                ("Running", _) if capsule.has_address() => return Ok(capsule),
                ("Running", _) => progress.waiting(format!("capsule {id} has no address yet")),
                (status @ ("Error" | "Failed" | "Dead" | "Stopped" | "Succeeded" | "Deleted"), reason) => {
                    return failed(&format!(
                        "it is in state {status}: {}",
                        reason.unwrap_or("Zun gives no reason")
                    ));
                }
                (status, _) => progress.waiting(one_line(&format!("capsule {id} is in state {status}"))),
            }
        }
    }
}

/// The body of the call that creates a capsule. `volumes` are the ids of the label's new volumes.
pub fn body(
    provider: &str,
    order: &Order,
    pool: &Pool,
    label: &Label,
    volumes: &[String],
) -> serde_json::Value {
    let mut template = label.template(provider, order, volumes);
    // A zone that the pool does not name is one of Nova's, and Zun has its own.
    if let Some(zone) = order.zone.as_deref().filter(|_| !pool.zones.is_empty()) {
        template["availabilityZone"] = zone.into();
    }
    serde_json::json!({"template": template})
}
