//! What a running driver does for the core.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    Claim, Diagnosis, HostId, KnownKeys, Listed, Location, Name, NodeId, RequestFacts, Resource, Resources,
    Result,
};

/// One provider's backend.
///
/// The core owns attempts, their deadlines and back-off, and may drop any of these futures at any await.
/// Every call to the outside goes through the provider's [`crate::Calls`].
#[async_trait]
pub trait Backend: Send + Sync {
    /// Logs in and learns what only the backend knows. Called before the first launch, once a minute,
    /// and to find out whether an unreachable backend is back.
    async fn survey(&self) -> Result<Survey>;

    /// What can be said of a node before it exists. It is stored before [`Self::launch`] is called, so an
    /// `external_id` given here lets any launcher clean up after a crash.
    fn foresee(&self, order: &Order) -> Details;

    /// Makes the node's resource and waits until a job can use it.
    ///
    /// Everything that it makes gets the stamp of the order's claim. Parts may exist already, after a lost reply or
    /// a launcher's crash: carry on from those that the claim covers. If another has the name, fail with
    /// [`crate::ErrorKind::NameTaken`]. After an error the core calls [`Self::delete`] before any further attempt.
    async fn launch(&self, order: &Order, progress: &Progress) -> Result<Details>;

    /// Deletes what the resource's claim covers, at the resource's location, and returns once it uses no quota. It
    /// may be gone already, or never have existed.
    async fn delete(&self, resource: &Resource) -> Result<()>;

    /// Every resource that carries this provider's name and is not already on its way out, whatever its stamp.
    /// The core decides which are leaks.
    async fn list(&self) -> Result<Vec<Listed>>;

    /// Removes debris without a stamp, where the admin has asked for that. Called once a minute, after
    /// [`Self::list`]. Gives how many it removed, by what metrics call them.
    async fn tidy(&self) -> Result<Vec<(&'static str, u64)>> {
        Ok(Vec::new())
    }

    /// Looks afresh at a ready node of a [`crate::Label::perishable`] label, just before a job gets it and
    /// when it is suspected. The details are what has changed, such as a token or host keys.
    ///
    /// After [`crate::ErrorKind::Unreachable`] the node is kept for later. After any other error it is deleted.
    async fn check(&self, _node: &ReadyNode) -> Result<Details> {
        Ok(Details::default())
    }

    /// Gives a backend with fixed hosts all keys that the site remembers. Called often, and with the same `Arc`
    /// until they change.
    fn set_known_keys(&self, _known: &Arc<KnownKeys>) {}

    /// The images that carry nodepool-builder's mark, whether or not it still knows them.
    async fn built_images(&self) -> Result<Vec<BuiltImage>> {
        Ok(Vec::new())
    }

    /// Checks what launches will need, and changes nothing. It is given the result of a survey just made, whose
    /// errors it reports with the rest, and a sample order for each label. The core checks limits.
    async fn preflight(&self, survey: &Result<Survey>, _orders: &[Order]) -> Vec<Diagnosis> {
        vec![match survey {
            Ok(_) => Diagnosis::ok("login", "the backend accepts it"),
            Err(error) => Diagnosis::fault("login", error, "check the provider's credentials"),
        }]
    }

    /// Waits for the next thing that the backend has noticed by itself. The core has one such call open for
    /// as long as the provider runs.
    async fn alert(&self) -> Alert {
        std::future::pending().await
    }
}

/// A hint to look sooner than usual. A false or a missed one does no harm.
#[derive(Clone, Debug, PartialEq)]
pub enum Alert {
    /// The node may be dead. It is checked if it is spare.
    Suspect(NodeId),
    /// A survey would now give another result.
    Changed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Survey {
    /// The backend's own limits on all of the provider's pools together, less what others use.
    pub limits: Resources,
    /// By pool and label: the cost where the configuration cannot tell it, or why no launch can work. Requests
    /// wait a while for a label to recover, unless its error is [`crate::ErrorKind::Never`].
    pub labels: BTreeMap<(Name, Name), Result<Resources>>,
    /// By pool. All nodes of a request are in one of these, and a pool without any has no zones.
    pub zones: BTreeMap<Name, Vec<Name>>,
    /// For [`crate::Pool::hosts`]: what goes into the records of a host's slots, or why it should have none.
    /// The records of a host that is left out, as not yet looked at, stay as they are.
    pub hosts: BTreeMap<HostId, Result<Arc<Details>>>,
    /// Keys for the core to remember. Their hosts are left out of `hosts` until it has.
    pub first_seen_keys: KnownKeys,
}

/// One node to launch. `pool` and `label` are in the offer that this backend came from.
#[derive(Clone, Debug)]
pub struct Order {
    pub node: NodeId,
    pub pool: Name,
    pub label: Name,
    pub request: Arc<RequestFacts>,
    pub zone: Option<Name>,
    /// For a [`crate::Label::image`], the backend's id of its newest upload. `None` if that has just vanished.
    pub image: Option<String>,
    /// Another launcher may have begun this launch, so look for its resource before making one.
    pub adopted: bool,
    pub claim: Claim,
    /// What the record says so far. For an adopted launch, it is where the other launcher began it.
    pub location: Location,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BuiltImage {
    pub id: String,
    pub name: Option<String>,
    /// The ids of its build and its upload, from the builder's mark.
    pub build: String,
    pub upload: Option<String>,
}

/// A node that was ready, perhaps under another launcher. Its pool and label are in this backend's offer.
#[derive(Clone, Debug, PartialEq)]
pub struct ReadyNode {
    pub resource: Resource,
    pub label: Name,
    /// As its record has them.
    pub details: Details,
}

/// The driver's part of a node's record. `None` leaves a key as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Details {
    pub external_id: Option<String>,
    pub cloud: Option<String>,
    pub region: Option<String>,
    /// The API server of the cluster that has the node. Zuul wipes the one in `connection_port` after the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_url: Option<String>,
    pub az: Option<String>,
    pub image_id: Option<String>,
    pub host_id: Option<String>,
    pub hostname: Option<String>,
    pub interface_ip: Option<String>,
    pub public_ipv4: Option<String>,
    pub public_ipv6: Option<String>,
    pub private_ipv4: Option<String>,
    pub username: Option<String>,
    /// Each a type, a space and Base64.
    pub host_keys: Option<Vec<String>>,
    pub connection_type: Option<String>,
    pub connection_port: Option<Connection>,
    pub python_path: Option<String>,
    pub shell_type: Option<String>,
}

/// What Zuul finds under `connection_port`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Connection {
    Port(u16),
    /// The executor builds a kubeconfig from this.
    Cluster {
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<String>,
        namespace: String,
        host: String,
        skiptls: bool,
        token: Secret,
        /// Base64 of the PEM.
        #[serde(skip_serializing_if = "Option::is_none")]
        ca_crt: Option<String>,
        user: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pod: Option<String>,
    },
}

/// Text that is stored as it is and never printed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("redacted")
    }
}

/// How a launch tells the core what it is waiting for.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    reason: watch::Sender<String>,
    external_id: watch::Sender<Option<String>>,
}

impl Progress {
    /// Gives the reason in the backend's words. It is logged when it changes, and named if time runs out.
    pub fn waiting(&self, reason: impl Into<String>) {
        let reason = reason.into();
        self.reason.send_if_modified(|last| std::mem::replace(last, reason) != *last);
    }

    pub fn subscribe(&self) -> watch::Receiver<String> {
        self.reason.subscribe()
    }

    /// Has an id that could not be foreseen stored soon. The launcher may crash first, so tag the resource too.
    pub fn created(&self, external_id: impl Into<String>) {
        self.external_id.send_replace(Some(external_id.into()));
    }

    pub fn external_ids(&self) -> watch::Receiver<Option<String>> {
        self.external_id.subscribe()
    }
}
