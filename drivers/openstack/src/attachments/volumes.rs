//! A server's boot volume, which Nova makes, and a capsule's new volumes, which we make because Zun hides their ids.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use slipway_cloud::listing::Source;
use slipway_cloud::mark::{self, Mark, Tags};
use slipway_cloud::tags::texts;
use slipway_driver::{
    Calls, Error, ErrorKind, ExternalKind, ExternalObject, ExternalRef, ProviderName, Result,
};

use super::{Attachments, Holders, ensure_marked, in_use};
use crate::names::printable;
use crate::replies::{found, list, or_default, parse};
use crate::session::{Call, Service, Session};

pub const VOLUMES: &str = "volumes";
/// The volume's own id. A restored backup has the metadata of its original, and must not pass for it.
const VOLUME_KEY: &str = "slipway_volume";
/// The id of the server that it was made for. A capsule's volume has none.
const SERVER_KEY: &str = "slipway_server";
/// How long a provider whose labels have no volumes waits for Cinder.
const GLANCE_AT_CINDER: Duration = Duration::from_secs(5);
const WITH_ATTACHMENTS: (u8, u8) = (3, 27);

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    id: String,
    #[serde(deserialize_with = "or_default")]
    status: String,
    #[serde(deserialize_with = "texts")]
    metadata: Tags,
    #[serde(deserialize_with = "or_default")]
    attachments: Vec<Value>,
}

impl Volume {
    fn mark(&self, provider: &str) -> Option<Mark> {
        let is_original = self.metadata.get(VOLUME_KEY).is_none_or(|id| *id == self.id);
        Mark::in_tags(&self.metadata, provider).filter(|_| is_original)
    }

    fn server(&self) -> Option<&str> {
        self.metadata.get(SERVER_KEY).map(String::as_str)
    }

    fn is_idle(&self) -> bool {
        self.attachments.is_empty() && matches!(&*self.status, "available" | "error")
    }

    /// Whether what it was made for is gone, and nothing else has it.
    fn is_loose(&self, mark: &Mark, holders: Holders) -> bool {
        let is_orphan = match self.server() {
            Some(server) => holders.servers.is_some_and(|servers| !servers.ids.contains(server)),
            None => holders.capsules.is_some_and(|capsules| {
                !capsules.listed.iter().any(|it| it.node == mark.node && it.stamp == mark.stamp)
            }),
        };
        is_orphan
            && !matches!(&*self.status, "creating" | "downloading" | "deleting")
            && self.attachments.iter().all(|it| self.server().is_some_and(|server| it["server_id"] == server))
    }
}

/// The volumes that carry the provider's name.
pub struct Cinder {
    pub session: Arc<Session>,
    pub provider: ProviderName,
}

impl Source for Cinder {
    type Contents = Vec<Volume>;

    async fn list(&self, _: Option<&Self::Contents>) -> Result<Self::Contents> {
        if !self.session.has(Service::Volume).await? {
            return Ok(Vec::new());
        }
        let call = Call::get(Service::Volume, &[VOLUMES, "detail"]);
        list(&self.session, call.query("metadata", json!({mark::PROVIDER: self.provider})), VOLUMES).await
    }
}

impl Attachments {
    /// Marks the volumes that Nova is to delete with the server. A failure is only logged, as Nova seldom leaves one.
    pub async fn mark_volumes(&self, ids: impl Iterator<Item = &str>, server: &str, mark: &Mark) {
        for id in ids {
            let mut tags = mark.tags();
            tags.insert(SERVER_KEY.into(), server.into());
            if let Err(error) = self.add_metadata(id, tags).await {
                tracing::warn!("Cannot mark the volume of server {server}: {error}");
            }
        }
    }

    /// Whether the last listing has the volume with a mark.
    pub async fn was_listed_as_marked(&self, id: &str) -> bool {
        let is_it = |volume: &Volume| volume.id == id && volume.mark(&self.provider.name).is_some();
        self.volumes.last().await.is_some_and(|all| all.iter().any(is_it))
    }

    /// Takes the mark off a volume that an admin has told Nova to keep.
    pub async fn disown_volume(&self, id: &str, server: &str) -> Result<()> {
        if !self.session.has(Service::Volume).await? {
            return Ok(());
        }
        let volume = self.fetch::<Volume>(Service::Volume, VOLUMES, id).await?;
        if volume.is_some_and(|it| it.server() == Some(server) && it.mark(&self.provider.name).is_some()) {
            let call = Call::delete(Service::Volume, &[VOLUMES, id, "metadata", mark::NODE]);
            found(self.session.send(call).await).map_err(|it| it.during(format!("unmarking volume {id}")))?;
        }
        Ok(())
    }

    async fn add_metadata(&self, id: &str, mut tags: Tags) -> Result<()> {
        tags.insert(VOLUME_KEY.into(), id.into());
        let call = Call::post(Service::Volume, &[VOLUMES, id, "metadata"], json!({"metadata": tags}));
        found(self.session.send(call).await).map(drop).map_err(|it| it.during(format!("marking volume {id}")))
    }

    /// Makes an empty volume for a capsule, and gives its id once Zun can use it.
    pub async fn create_volume(&self, gigabytes: u64, mark: &Mark) -> Result<String> {
        let volume = json!({"name": format!("np{}", mark.node), "size": gigabytes, "metadata": mark.tags()});
        let reply =
            self.session.send(Call::post(Service::Volume, &[VOLUMES], json!({"volume": volume}))).await;
        let reply = reply.map_err(|fault| fault.during("creating a volume"))?;
        let id: String = parse("new volume's id", &reply["volume"]["id"])?;
        self.add_metadata(&id, Tags::new()).await?;
        loop {
            let all = self.volumes.next().await?;
            match all.iter().find(|it| it.id == id).map_or("deleted", |it| &it.status) {
                "available" => return Ok(id),
                "creating" => {}
                status => {
                    let message = printable(&format!("its volume {id} is in state {status}"));
                    return Err(Error::new(ErrorKind::TryAgain, message));
                }
            }
        }
    }

    /// Deletes the volumes of a capsule that is gone. The sweep takes those that are still busy.
    pub async fn release_volumes(&self, resource: &ExternalRef) -> Result<()> {
        for volume in self.volumes.next().await?.iter().filter(|it| it.server().is_none() && it.is_idle()) {
            if volume.mark(&self.provider.name).is_some_and(|mark| mark.goes_with(resource, &volume.id)) {
                self.remove(Service::Volume, VOLUMES, &volume.id).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn loose_volumes(&self, holders: Holders<'_>) -> Result<Vec<ExternalObject>> {
        // Volumes can outlive their label. But a provider without any must not suffer from a broken Cinder.
        let all = match self.provider.has_volumes() {
            true => self.volumes.next().await?,
            false => Calls::within(GLANCE_AT_CINDER, self.volumes.next())
                .await
                .and_then(Result::ok)
                .unwrap_or_default(),
        };
        let listed = |volume: &Volume| {
            let mark = volume.mark(&self.provider.name).filter(|mark| volume.is_loose(mark, holders))?;
            Some(mark.listed(&volume.id, ExternalKind::Attachment(VOLUMES.into())))
        };
        Ok(all.iter().filter_map(listed).collect())
    }

    pub(super) async fn delete_loose_volume(&self, id: &str, resource: &ExternalRef) -> Result<()> {
        let volume = self.fetch::<Volume>(Service::Volume, VOLUMES, id).await?;
        let Some(volume) = volume.filter(|it| it.status != "deleting") else { return Ok(()) };
        ensure_marked(volume.mark(&self.provider.name), resource, id)?;
        if let Some(server) = volume.server() {
            self.ensure_gone(Service::Compute, server).await?;
            if !volume.is_idle() {
                self.detach(id, server).await?;
            }
        }
        self.remove(Service::Volume, VOLUMES, id).await
    }

    /// If Cinder was away when Nova deleted a server, the volume stays attached to it and cannot be deleted.
    async fn detach(&self, volume: &str, server: &str) -> Result<()> {
        let versioned = |call: Call| call.microversion(WITH_ATTACHMENTS.0, WITH_ATTACHMENTS.1);
        let call = Call::get(Service::Volume, &["attachments"]).query("volume_id", volume);
        let mut all: Vec<Value> = list(&self.session, versioned(call), "attachments").await?;
        all.retain(|it| it["volume_id"] == volume);
        if let Some(other) = all.iter().find(|it| it["instance"] != server) {
            return Err(in_use(other["instance"].as_str().unwrap_or("a host")));
        }
        for id in all.iter().filter_map(|it| it["id"].as_str()) {
            tracing::info!("Detaching volume {volume} from server {server}, which is gone");
            let reply =
                self.session.send(versioned(Call::delete(Service::Volume, &["attachments", id]))).await;
            found(reply).map_err(|fault| fault.during(format!("detaching volume {volume}")))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::Devices;
    use super::*;
    use crate::config::tests::launch;

    #[test]
    fn a_volume_is_loose_only_if_its_holder_is_known_to_be_gone_and_nothing_else_has_it() {
        let mark = Mark::new("sky", &launch());
        let none = Devices::default();
        let one =
            Devices { ids: ["s".into()].into(), listed: vec![mark.clone().listed("s", ExternalKind::Node)] };
        for (server, attached_to, listing, expected) in [
            (Some("s"), None, Some(&none), true),
            (Some("s"), Some("s"), Some(&none), true),
            (Some("s"), Some("other"), Some(&none), false),
            (Some("s"), None, Some(&one), false),
            (Some("s"), None, None, false),
            (None, None, Some(&none), true),
            (None, Some("other"), Some(&none), false),
            (None, None, Some(&one), false),
            (None, None, None, false),
        ] {
            let volume = Volume {
                metadata: Tags::from_iter(server.map(|id| (SERVER_KEY.into(), id.into()))),
                attachments: Vec::from_iter(attached_to.map(|id| json!({"server_id": id}))),
                ..Volume::default()
            };
            assert_eq!(
                volume.is_loose(&mark, Holders { servers: listing, capsules: listing }),
                expected,
                "{volume:?}"
            );
        }
    }

    #[test]
    fn a_copy_of_a_volume_has_no_mark() {
        let mut metadata = Mark::new("sky", &launch()).tags();
        metadata.insert(VOLUME_KEY.into(), "original".into());
        let is_marked = |id: &str| {
            Volume { id: id.into(), metadata: metadata.clone(), ..Volume::default() }.mark("sky").is_some()
        };
        assert_eq!(["original", "copy"].map(is_marked), [true, false]);
    }
}
