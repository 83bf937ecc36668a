//! A cloud in memory, with the quirks of real ones to be switched on.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use slipway_driver::{
    Connection, Error, ErrorKind, ExternalObject, ExternalRef, LaunchSpec, NodeInfo, Progress, ProviderName,
    Resources, Result, lock,
};
use tokio::time::{Instant, sleep};

use crate::addresses::{Address, Routing};
use crate::cloud::{Catalog, Cloud, CreateError, Instance, Page, State};
use crate::mark::{Mark, Tags};
use crate::quota::Quota;

pub const BOOT: Duration = Duration::from_secs(20);
pub const TEARDOWN: Duration = Duration::from_secs(5);
const LATENCY: Duration = Duration::from_millis(50);

/// Clones share their instances.
#[derive(Clone)]
pub struct FakeCloud {
    provider: ProviderName,
    started: Instant,
    project: Arc<Mutex<Project>>,
}

#[derive(Default)]
pub struct Project {
    /// Each instance's tags and its states, with the time from which each holds.
    machines: BTreeMap<String, (Tags, Vec<(Instant, State)>)>,
    /// The name of each call so far.
    pub calls: Vec<&'static str>,
    pub quota: Quota,
    pub leftovers: Vec<ExternalObject>,
    /// The errors of the next creates. An uncertain one makes its instance.
    pub create_errors: VecDeque<CreateError>,
    /// The states through which new instances go, one each [`BOOT`]. Without any, they run.
    pub fate: Vec<State>,
    /// The calls that fail.
    pub broken: Vec<&'static str>,
    pub lists_nothing: bool,
    pub cannot_list_changes: bool,
    pub soft_deletes: bool,
    pub never_deletes: bool,
    pub is_unsettled_while_starting: bool,
}

#[derive(Debug)]
pub struct Machine {
    id: String,
    tags: Tags,
    state: State,
    changed: Instant,
    is_unsettled: bool,
}

impl Instance for Machine {
    fn id(&self) -> &str {
        &self.id
    }

    fn tags(&self) -> &Tags {
        &self.tags
    }

    fn state(&self) -> State {
        self.state.clone()
    }

    fn is_unsettled(&self) -> bool {
        self.is_unsettled
    }
}

impl Project {
    pub fn add(&mut self, tags: Tags) -> String {
        let (id, now) = (format!("i-{}", self.machines.len()), Instant::now());
        let fate = if self.fate.is_empty() { vec![State::Running] } else { self.fate.clone() };
        let states = [State::Starting("is booting".into())].into_iter().chain(fate);
        self.machines.insert(id.clone(), (tags, (0..).map(|step| now + BOOT * step).zip(states).collect()));
        id
    }

    /// The ids of the instances that are not deleted for good.
    pub fn ids(&self) -> Vec<String> {
        self.all().filter(|it| it.state != State::Deleted).map(|it| it.id).collect()
    }

    pub fn count(&self, call: &str) -> usize {
        self.calls.iter().filter(|it| **it == call).count()
    }

    fn all(&self) -> impl Iterator<Item = Machine> {
        self.machines.iter().filter_map(|(id, (tags, states))| {
            let (changed, state) = states.iter().rfind(|(from, _)| *from <= Instant::now())?.clone();
            let is_unsettled = self.is_unsettled_while_starting && matches!(state, State::Starting(_));
            Some(Machine { id: id.clone(), tags: tags.clone(), state, changed, is_unsettled })
        })
    }

    fn tear_down(&mut self, id: &str, end: State) {
        let (now, states) = (Instant::now(), &mut self.machines.get_mut(id).unwrap().1);
        *states = vec![(now, State::Deleting), (now + TEARDOWN, end)];
    }
}

impl FakeCloud {
    pub fn new(provider: &str) -> Self {
        Self { provider: provider.into(), started: Instant::now(), project: Arc::default() }
    }

    pub fn project(&self) -> MutexGuard<'_, Project> {
        lock(&self.project)
    }

    async fn call(&self, name: &'static str) -> Result<MutexGuard<'_, Project>> {
        sleep(LATENCY).await;
        let mut project = self.project();
        project.calls.push(name);
        match project.broken.contains(&name) {
            true => Err(Error::new(ErrorKind::Outage, format!("{name} is broken"))),
            false => Ok(project),
        }
    }

    /// The cloud's clock is decades behind ours.
    fn time(&self, at: Instant) -> Timestamp {
        Timestamp::UNIX_EPOCH + (at - self.started)
    }
}

#[async_trait]
impl Cloud for FakeCloud {
    type Instance = Machine;
    const SERVICE: &'static str = "Fake";
    const NOUN: &'static str = "machine";

    fn provider(&self) -> &ProviderName {
        &self.provider
    }

    async fn catalog(&self) -> Result<Catalog> {
        self.call("catalog").await.map(|_| Catalog::default())
    }

    async fn quota(&self) -> Result<Quota> {
        Ok(self.call("quota").await?.quota.clone())
    }

    fn cost(&self, _: &Machine) -> Resources {
        Resources::instance(2.into(), 100.into())
    }

    fn initial_info(&self, _: &LaunchSpec) -> NodeInfo {
        NodeInfo { connection_port: Some(Connection::Port(22)), ..NodeInfo::default() }
    }

    fn boot_timeout(&self, _: &LaunchSpec) -> Option<Duration> {
        None
    }

    async fn create(&self, _: &LaunchSpec, mark: &Mark) -> Result<String, CreateError> {
        let mut project = self.call("create").await.map_err(CreateError::Uncertain)?;
        match project.create_errors.pop_front() {
            Some(error @ (CreateError::Refused(_) | CreateError::Stale(_))) => Err(error),
            uncertain => {
                let id = project.add(mark.tags());
                uncertain.map_or(Ok(id), Err)
            }
        }
    }

    async fn instances(&self, since: Option<Timestamp>) -> Result<Page<Machine>> {
        let project = self.call("instances").await?;
        let is_listed =
            |it: &Machine| since.map_or(!it.state.is_gone(), |since| since <= self.time(it.changed));
        Ok(Page {
            instances: project.all().filter(|it| is_listed(it) && !project.lists_nothing).collect(),
            time: (!project.cannot_list_changes).then(|| self.time(Instant::now())),
        })
    }

    async fn get(&self, id: &str) -> Result<Option<Machine>> {
        Ok(self.call("get").await?.all().find(|it| it.id == id && it.state != State::Deleted))
    }

    async fn connect(&self, _: &Machine, launch: &LaunchSpec, _: &Progress) -> Result<NodeInfo> {
        drop(self.call("connect").await?);
        let address =
            Address { ip: [10, 9, 0, 1].into(), network: "public".into(), floating: false, mac: None };
        let info = self.initial_info(launch);
        Routing::default().choose(&[address], &[]).record(info)
    }

    async fn destroy(&self, machine: &Machine) -> Result<()> {
        let mut project = self.call("destroy").await?;
        assert!(!project.all().any(|it| it.id == machine.id && it.is_unsettled), "{machine:?} is unsettled");
        let end = match (project.never_deletes, project.soft_deletes) {
            (true, _) => State::Deleting,
            (_, true) => State::SoftDeleted,
            _ => State::Deleted,
        };
        project.tear_down(&machine.id, end);
        Ok(())
    }

    async fn purge(&self, id: &str) -> Result<bool> {
        self.call("purge").await?.tear_down(id, State::Deleted);
        Ok(true)
    }

    async fn leftovers(&self) -> Result<Vec<ExternalObject>> {
        Ok(self.call("leftovers").await?.leftovers.clone())
    }

    async fn destroy_leftover(&self, leftover: &ExternalRef) -> Result<()> {
        self.call("destroy_leftover").await?.leftovers.retain(|it| it.resource() != *leftover);
        Ok(())
    }

    fn classify(&self, error: Error) -> Error {
        if error.message.contains("sold out") { error.with_kind(ErrorKind::NoRoom) } else { error }
    }
}
