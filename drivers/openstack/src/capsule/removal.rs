//! Deletes a node's capsule, and waits until it is gone.

use std::time::Duration;

use futures::future::try_join_all;
use slipway_driver::{Calls, Resource, Result};

use super::Capsules;
use super::zun::{Capsule, versioned};
use crate::replies::found;
use crate::session::{Call, Service};

/// Zun forgets a capsule that is deleted too early, and then goes on to make its port.
const CREATION_ENDS_WITHIN: Duration = Duration::from_secs(30);

impl Capsules {
    /// Takes every capsule that is marked with the node. Gives their ids, or `None` if Zun knows nothing of it.
    pub async fn delete(&self, resource: &Resource) -> Result<Option<Vec<String>>> {
        let all = self.all_if_known().await?.unwrap_or_default();
        let own = self.marked(&all).filter(|(capsule, mark)| mark.goes_with(resource, &capsule.uuid));
        let own = Vec::from_iter(own.map(|(capsule, _)| capsule));
        try_join_all(own.iter().map(|capsule| self.remove(capsule))).await?;
        let is_known =
            !own.is_empty() || all.iter().any(|it| resource.external_id.as_ref() == Some(&it.uuid));
        Ok(is_known.then(|| own.iter().map(|capsule| capsule.uuid.clone()).collect()))
    }

    async fn remove(&self, capsule: &Capsule) -> Result<()> {
        let id = &capsule.uuid;
        let is_unsettled = |it: &Capsule| it.uuid == *id && it.status == "Creating" && !it.has_address();
        if is_unsettled(capsule) {
            let settled =
                async { while self.all.next().await.is_ok_and(|all| all.iter().any(is_unsettled)) {} };
            Calls::within(CREATION_ENDS_WITHIN, settled).await;
        }
        let exists = async |call: fn(Service, &[&str]) -> Call| {
            let reply =
                found(self.session.send(versioned(call(Service::Container, &["capsules", id]))).await);
            reply.map(|body| body.is_some()).map_err(|fault| fault.during(format!("deleting capsule {id}")))
        };
        tracing::info!("Deleting capsule {id}");
        if exists(Call::delete).await? {
            // Nothing shows that a deletion is under way. The capsule itself is asked only to confirm its end.
            while self.all.next().await?.iter().any(|it| it.uuid == *id) || exists(Call::get).await? {}
        }
        Ok(())
    }
}
