//! What a running driver does for the core: one small trait for each ability.

use std::sync::Arc;

use async_trait::async_trait;
use slipway_types::{
    Connection, Error, ErrorKind, ExternalObject, ExternalRef, Inventory, KnownKeys, LabelName, NodeId,
    NodeInfo, ProviderStatus, Result, Stamp,
};

use crate::launch::LaunchSpec;
use crate::mishap::Mishap;
use crate::preview::Diagnosis;
use crate::progress::Progress;

/// One provider's backend. It returns itself from the accessor of each ability that it has.
///
/// The core owns attempts, their deadlines and back-off, and may drop any future of these traits at any await.
/// Every call to the outside goes through the provider's [`crate::Calls`].
#[async_trait]
pub trait Backend: Send + Sync {
    /// Logs in and learns what only the backend knows. Called before the first launch, once a minute,
    /// and to find out whether an unreachable backend is back. It changes nothing, since a dry run calls it too.
    async fn probe(&self) -> Result<ProviderStatus>;

    /// Waits for the next thing that the backend has noticed by itself. The core has one such call open for
    /// as long as the provider runs.
    async fn alert(&self) -> Alert {
        std::future::pending().await
    }

    /// The ability to make and delete nodes.
    fn launching(&self) -> Option<&dyn Launching> {
        None
    }

    /// The ability to tell whether a ready node is alive.
    fn checking(&self) -> Option<&dyn Checking> {
        None
    }

    /// The ability to fetch a node's credential again.
    fn credentials(&self) -> Option<&dyn Credentials> {
        None
    }

    /// The ability to offer hosts that exist already.
    fn fixed_hosts(&self) -> Option<&dyn FixedHosts> {
        None
    }

    /// The ability to list nodepool-builder's images.
    fn images(&self) -> Option<&dyn Images> {
        None
    }

    /// The ability to tell `slipway doctor` what a launch would lack.
    fn preflight(&self) -> Option<&dyn Preflight> {
        None
    }
}

/// A backend that makes a resource for each node.
#[async_trait]
pub trait Launching: Sync {
    /// What can be said of a node before it exists. It is stored before [`Self::launch`] is called, so an
    /// `external_id` given here lets any launcher clean up after a crash.
    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo;

    /// Makes the node's resource and waits until a job can use it.
    ///
    /// Everything that it makes gets the stamp of the launch's claim. Parts may exist already, after a lost reply or
    /// a launcher's crash: carry on from those that the claim covers. If another has the name, fail with
    /// [`ErrorKind::NameTaken`]. After an error the core calls [`Self::delete`] before any further attempt.
    async fn launch(&self, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo>;

    /// Deletes what the resource's claim covers, at the resource's location, and returns once it uses no quota. It
    /// may be gone already, or never have existed. If it is still there after [`slipway_types::STUCK_AFTER`], fail with
    /// [`ErrorKind::Stuck`].
    async fn delete(&self, resource: &ExternalRef) -> Result<()>;

    /// Every resource that carries this provider's name, whatever its stamp. One on its way out is listed only if that is
    /// [`slipway_types::ExternalObject::stuck`]. The core decides which are leaks. Like a probe, it changes nothing.
    async fn list(&self) -> Result<Inventory>;

    /// Removes debris without a stamp, where the admin has asked for that. Called once a minute, after
    /// [`Self::list`]. Returns how many it removed, by what metrics call them.
    async fn sweep(&self) -> Result<Vec<(&'static str, u64)>> {
        Ok(Vec::new())
    }
}

/// A backend that can tell whether a ready node is alive.
#[async_trait]
pub trait Checking: Sync {
    /// Looks afresh at a ready node, after each probe, when it is suspected, and before a job gets it if its label is
    /// [`slipway_types::Label::checked_before_use`]. Returns what has changed, such as a token or host keys.
    ///
    /// After [`ErrorKind::Outage`] the node is kept for later. After any other error it is deleted.
    async fn check(&self, node: &ReadyNode) -> Result<NodeInfo>;

    /// Whether the backend, asked at the resource's location, says that it is deleted or on its way out. Called for a node
    /// that a job has and a listing lacks, and by `plan` to try new settings. It changes nothing.
    async fn is_deleted(&self, _resource: &ExternalRef) -> Result<bool> {
        Ok(false)
    }
}

/// A backend whose nodes each have a credential, which Zuul wipes from the record after the job.
#[async_trait]
pub trait Credentials: Sync {
    /// The connection that the node's job had, whatever has become of its pod or its label. It changes nothing, and
    /// never gives the launcher's own credential.
    async fn connection_to(&self, resource: &ExternalRef) -> Result<Connection>;
}

/// A backend whose pools have [`slipway_types::Pool::hosts`]. Its probe reports their state.
pub trait FixedHosts {
    /// Gives the backend all host keys that the site remembers. Called often, and with the same `Arc` until they change.
    fn set_known_keys(&self, known: &Arc<KnownKeys>);
}

/// A backend to which nodepool-builder uploads.
#[async_trait]
pub trait Images: Sync {
    /// The images that carry the builder's mark, whether or not it still knows them.
    async fn built_images(&self) -> Result<Vec<BuiltImage>>;

    /// All that the builder has made for this provider's uploads, where nothing else cleans up after it. These carry no
    /// stamp, so only `slipway leaks` deletes them, through [`Launching::delete`].
    async fn artifacts(&self) -> Result<Vec<Artifact>> {
        Ok(Vec::new())
    }
}

/// A backend that can check more than its login.
#[async_trait]
pub trait Preflight: Sync {
    /// Checks what launches will need, and changes nothing. It is given the result of a probe just made, whose
    /// errors it reports with the rest, and a sample launch for each label. The core checks limits.
    async fn diagnose(&self, status: &Result<ProviderStatus>, launches: &[LaunchSpec]) -> Vec<Diagnosis>;
}

/// The abilities as the core calls them, each with the answer of a backend that lacks it.
impl dyn Backend + '_ {
    /// [`Launching::initial_info`].
    pub fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo {
        self.launching().map(|it| it.initial_info(launch)).unwrap_or_default()
    }

    /// [`Launching::launch`].
    pub async fn launch(&self, launch: &LaunchSpec, progress: &Progress) -> Result<NodeInfo> {
        let launching =
            self.launching().ok_or_else(|| Error::new(ErrorKind::Never, "its driver launches no nodes"));
        launching?.launch(launch, progress).await
    }

    /// [`Launching::delete`].
    pub async fn delete(&self, resource: &ExternalRef) -> Result<()> {
        let Some(launching) = self.launching() else { return Ok(()) };
        launching.delete(resource).await
    }

    /// [`Launching::list`].
    pub async fn list(&self) -> Result<Inventory> {
        let Some(launching) = self.launching() else { return Ok(Inventory::default()) };
        launching.list().await
    }

    /// [`Launching::sweep`].
    pub async fn sweep(&self) -> Result<Vec<(&'static str, u64)>> {
        let Some(launching) = self.launching() else { return Ok(Vec::new()) };
        launching.sweep().await
    }

    /// [`Checking::check`].
    pub async fn check(&self, node: &ReadyNode) -> Result<NodeInfo> {
        let Some(checking) = self.checking() else { return Ok(NodeInfo::default()) };
        checking.check(node).await
    }

    /// [`Images::built_images`].
    pub async fn built_images(&self) -> Result<Vec<BuiltImage>> {
        let Some(images) = self.images() else { return Ok(Vec::new()) };
        images.built_images().await
    }

    /// [`Preflight::diagnose`].
    pub async fn diagnose(&self, status: &Result<ProviderStatus>, launches: &[LaunchSpec]) -> Vec<Diagnosis> {
        match (self.preflight(), status) {
            (Some(preflight), _) => preflight.diagnose(status, launches).await,
            (None, Ok(_)) => vec![Diagnosis::ok("login", "the backend accepts it")],
            (None, Err(error)) => vec![Diagnosis::fault("login", error, "check the provider's credentials")],
        }
    }
}

/// A hint to look sooner than usual. A false or a missed one does no harm.
#[derive(Clone, Debug, PartialEq)]
pub enum Alert {
    /// The node may be dead. It is checked if it is spare.
    Suspect(NodeId),
    /// As [`Self::Suspect`], where the backend knows what has happened. If a job has the node, the history records it.
    Mishap {
        /// The node that the resource names.
        node: NodeId,
        /// The resource's stamp. Another site may have a node of the same id.
        stamp: Option<Stamp>,
        /// What has happened.
        mishap: Mishap,
    },
    /// A probe would now give another result.
    Changed,
}

/// An image in the backend that nodepool-builder has uploaded.
#[derive(Clone, Debug, PartialEq)]
pub struct BuiltImage {
    /// The backend's id of the image.
    pub id: String,
    /// The backend's name of the image.
    pub name: Option<String>,
    /// The id of its build, from the builder's mark.
    pub build: String,
    /// The id of its upload, from the builder's mark.
    pub upload: Option<String>,
}

/// An image, a snapshot or a file that belongs to one of nodepool-builder's uploads.
#[derive(Clone, Debug, PartialEq)]
pub struct Artifact {
    /// The resource, as an attachment of no node.
    pub resource: ExternalObject,
    /// The id of its build, from the builder's mark.
    pub build: String,
    /// The id of its upload, from the builder's mark.
    pub upload: String,
}

/// A node that was ready, perhaps under another launcher. Its pool and label are in this backend's configuration.
#[derive(Clone, Debug, PartialEq)]
pub struct ReadyNode {
    /// How to find its resource.
    pub resource: ExternalRef,
    /// The label under which it is checked.
    pub label: LabelName,
    /// What its record says.
    pub info: NodeInfo,
}
