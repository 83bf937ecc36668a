//! What a driver has to supply for one kind of instance in one cloud.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use slipway_driver::{
    Diagnosis, Error, ExternalObject, ExternalRef, Images, LabelName, LaunchSpec, NodeInfo, PoolName,
    Progress, ProviderName, ReadyNode, Resources, Result, STUCK_AFTER, ZoneName,
};

use crate::mark::{Mark, Tags};
use crate::quota::Quota;

/// The calls of one cloud. None of them waits for an instance to change: [`crate::CloudBackend`] does that.
#[async_trait]
pub trait Cloud: Send + Sync + 'static {
    type Instance: Instance;

    /// What messages call the service, such as "Nova".
    const SERVICE: &'static str;
    /// What messages call an instance, such as "server".
    const NOUN: &'static str;
    /// An instance's id is a name that the launch chooses, and that a stranger may have chosen too.
    const IDS_ARE_NAMES: bool = false;
    /// How long a deletion that works may take.
    const DELETION_TIME: Duration = STUCK_AFTER;

    /// The provider whose name the instances carry.
    fn provider(&self) -> &ProviderName;

    /// The id of the instance that a record names.
    fn instance_id(resource: &ExternalRef) -> Option<&str> {
        resource.text_id()
    }

    /// Whether the cloud may take the node's instance back at any time, so that the last listing cannot vouch for it.
    fn may_be_reclaimed(&self, _node: &ReadyNode) -> bool {
        false
    }

    /// Looks up what the labels name. Called once a minute, and after [`CreateError::Stale`].
    async fn catalog(&self) -> Result<Catalog>;

    /// The project's limits. Called after [`Self::catalog`].
    async fn quota(&self) -> Result<Quota> {
        Ok(Quota::default())
    }

    /// What any instance of the project takes of the [`Self::quota`]. Called after [`Self::catalog`].
    fn cost(&self, _instance: &Self::Instance) -> Resources {
        Resources::default()
    }

    /// What the configuration tells of the node's record, including its connection's type and port.
    fn initial_info(&self, launch: &LaunchSpec) -> NodeInfo;

    /// How long to wait for the node's host keys. `None` if its label does without them.
    fn boot_timeout(&self, launch: &LaunchSpec) -> Option<Duration>;

    /// Asks for an instance with the mark among its tags, and returns its id.
    async fn create(&self, launch: &LaunchSpec, mark: &Mark) -> Result<String, CreateError>;

    /// How the work of [`Self::create`] has gone on after its answer. Asked only once the instance is missing or has failed.
    async fn creation(&self, _id: &str) -> Result<Creation> {
        Ok(Creation::Over)
    }

    /// All of the project's instances, or all that carry the provider's name if [`Self::quota`] counts the rest. Or only those that have changed `since` the time of an earlier [`Page`]. Changes
    /// include deletions. A listing may lack an instance that exists.
    async fn instances(&self, since: Option<Timestamp>) -> Result<Page<Self::Instance>>;

    /// One instance. `None` only if the service itself says that there is none.
    async fn get(&self, id: &str) -> Result<Option<Self::Instance>>;

    /// Gives a running instance whatever else it needs, such as a floating IP. Returns its record, with its addresses
    /// and without host keys.
    async fn connect(
        &self,
        instance: &Self::Instance,
        launch: &LaunchSpec,
        progress: &Progress,
    ) -> Result<NodeInfo>;

    /// Asks for the instance's deletion. It may be gone, or on its way out.
    async fn destroy(&self, instance: &Self::Instance) -> Result<()>;

    /// Asks for the final deletion of an instance that is [`State::SoftDeleted`]. Returns whether to wait for that.
    async fn purge(&self, _id: &str) -> Result<bool> {
        Ok(false)
    }

    /// What was made with an instance, carries its mark, and has outlived it.
    async fn leftovers(&self) -> Result<Vec<ExternalObject>> {
        Ok(Vec::new())
    }

    /// Deletes one of the [`Self::leftovers`].
    async fn destroy_leftover(&self, _leftover: &ExternalRef) -> Result<()> {
        Ok(())
    }

    /// Gives the error of a failed attempt the kind and the scope that its words call for.
    fn classify(&self, error: Error) -> Error {
        error
    }

    /// Logs what may explain why the instance's launch has failed, such as its console.
    async fn log_failure(&self, _id: &str, _launch: &LaunchSpec) {}

    /// What `slipway doctor` should check besides the login and the catalog.
    async fn diagnose(&self) -> Vec<Diagnosis> {
        Vec::new()
    }

    /// The builder's images, if it can upload to this cloud.
    fn images(&self) -> Option<&dyn Images> {
        None
    }
}

/// A server, or the like, as its cloud describes it.
pub trait Instance: Send + Sync + 'static {
    fn id(&self) -> &str;
    fn tags(&self) -> &Tags;
    fn state(&self) -> State;

    /// Whether it comes from a listing that leaves out what its state depends on. [`Cloud::get`] has that.
    fn is_summary(&self) -> bool {
        false
    }

    /// How it has changed since `record` was made, so that no job could reach it, as the rest of a sentence.
    fn change_since(&self, _record: &NodeInfo) -> Option<String> {
        None
    }

    /// Why the cloud itself has ended it, if it has.
    fn why_ended(&self) -> Option<String> {
        None
    }

    /// Whether a deletion now would make the cloud lose track of what it is still making for the instance.
    fn is_unsettled(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// What it lacks, as the rest of a sentence such as "is in state BUILD".
    Starting(String),
    /// It runs and has an address.
    Running,
    /// It will never run. The cloud may store its reason a little later.
    Failed(Option<String>),
    Deleting,
    /// It has left the quota, but keeps its attachments.
    SoftDeleted,
    Deleted,
}

impl State {
    /// Whether it no longer counts as an instance.
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::SoftDeleted | Self::Deleted)
    }

    /// Whether it is gone, or on its way out.
    pub fn is_leaving(&self) -> bool {
        self.is_gone() || *self == Self::Deleting
    }
}

/// What the cloud has for each label, by pool and label.
#[derive(Debug, Default)]
pub struct Catalog {
    /// The cost where the configuration cannot tell it, or why no launch can work.
    pub costs: BTreeMap<(PoolName, LabelName), Result<Resources>>,
    pub zones: BTreeMap<(PoolName, LabelName), Vec<ZoneName>>,
}

/// The answer to [`Cloud::instances`].
pub struct Page<I> {
    pub instances: Vec<I>,
    /// The time of the answer by the cloud's clock. `None` if it cannot list changes.
    pub time: Option<Timestamp>,
}

/// The answer to [`Cloud::creation`].
#[derive(Debug)]
pub enum Creation {
    /// The instance may be yet to show.
    UnderWay,
    Failed(Error),
    /// It has worked, or nothing is known of it.
    Over,
}

/// Why [`Cloud::create`] has no id.
#[derive(Debug)]
pub enum CreateError {
    /// No instance was made.
    Refused(Error),
    /// No instance was made, perhaps because an id from the catalog is out of date.
    Stale(Error),
    /// The cloud may have made one all the same.
    Uncertain(Error),
}

impl From<Error> for CreateError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}
