//! A label's Kubernetes pod `spec`, for a cloud that runs groups of containers.
//!
//! [`Pod::read`] takes the keys that all such clouds have. A driver then reads its own from the parts' sections, and calls
//! [`Pod::refuse_the_rest`]: a node without a part of its spec is not the one that was asked for.

use slipway_driver::Name;
use slipway_driver::quantity::{self, MIB};
use slipway_yaml::{Field, FromYaml, Section, suggestion};

use crate::keys::one_of;

pub struct Pod {
    pub section: Section,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    /// Only their names have been read.
    pub volumes: Vec<(Name, Section)>,
    pub restart_policy: Option<String>,
}

pub struct Container {
    pub section: Section,
    pub name: Option<String>,
    pub image: Option<String>,
    pub command: Option<Vec<String>>,
    pub args: Option<Vec<String>>,
    pub env: Vec<Variable>,
    pub ports: Vec<Port>,
    pub mounts: Vec<Mount>,
    /// Only its `requests` have been read.
    pub resources: Option<Section>,
    pub requests: Option<Amounts>,
}

pub struct Variable {
    pub section: Section,
    pub name: String,
    pub value: Option<String>,
}

pub struct Port {
    pub section: Section,
    pub number: u16,
    pub protocol: String,
}

pub struct Mount {
    pub section: Section,
    pub volume: Option<String>,
    pub path: Option<String>,
    pub is_read_only: bool,
}

/// A container's requests or limits. A 0 counts as none.
pub struct Amounts {
    pub section: Section,
    pub cores: Option<f64>,
    pub bytes: Option<f64>,
}

impl Pod {
    /// `noun` is what the cloud makes of it, such as "capsule".
    pub fn read(spec: &Section, noun: &str) -> Self {
        let volumes = spec.named("volumes");
        let names = Vec::from_iter(volumes.iter().map(|(name, _)| &**name));
        let group =
            |key| Vec::from_iter(spec.sections(key).into_iter().map(|it| Container::read(it, &names)));
        let (containers, init_containers) = (group("containers"), group("initContainers"));
        if containers.is_empty() {
            spec.error("containers", format!("a {noun} needs at least one container"));
        }
        let restart_policy = one_of(spec, "restartPolicy", &["Always", "OnFailure", "Never"]);
        Self { section: spec.clone(), containers, init_containers, volumes, restart_policy }
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(&self.init_containers)
    }

    /// Makes an error of each key that nobody has read, but for those of volumes. See [`refuse_the_rest`].
    pub fn refuse_the_rest(&self, subject: &str) {
        let parts = self.all_containers().flat_map(|it| {
            let lists = it.env.iter().map(|it| &it.section).chain(it.ports.iter().map(|it| &it.section));
            let lists = lists.chain(it.mounts.iter().map(|it| &it.section));
            lists.chain(it.requests.iter().map(|it| &it.section)).chain(&it.resources).chain([&it.section])
        });
        parts.chain([&self.section]).for_each(|section| _ = refuse_the_rest(section, subject));
    }
}

impl Container {
    fn read(section: Section, volumes: &[&str]) -> Self {
        let variable = |section: Section| Variable {
            name: section.require("name").unwrap_or_default(),
            value: section.get("value"),
            section,
        };
        let port = |section: Section| {
            section.ignore(&["name"]);
            let protocol = one_of(&section, "protocol", &["TCP", "UDP"]).unwrap_or_else(|| "TCP".to_owned());
            Port { number: section.require("containerPort").unwrap_or_default(), protocol, section }
        };
        let resources = section.section("resources");
        Self {
            name: section.get("name"),
            image: section.require("image"),
            command: section.get("command"),
            args: section.get("args"),
            env: section.sections("env").into_iter().map(variable).collect(),
            ports: section.sections("ports").into_iter().map(port).collect(),
            mounts: section.sections("volumeMounts").into_iter().map(|it| Mount::read(it, volumes)).collect(),
            requests: resources.as_ref().and_then(|it| it.section("requests")).map(Amounts::read),
            resources,
            section,
        }
    }
}

impl Mount {
    fn read(section: Section, volumes: &[&str]) -> Self {
        let volume = section.require::<String>("name");
        if let Some(name) = volume.as_ref().filter(|name| !volumes.contains(&name.as_str())) {
            section.error("name", format!("the spec has no volume {name}{}", suggestion(name, volumes)));
        }
        let (path, is_read_only) = (section.require("mountPath"), section.get("readOnly").unwrap_or(false));
        Self { section, volume, path, is_read_only }
    }
}

impl Amounts {
    pub fn read(section: Section) -> Self {
        let amount = |key| section.get::<Quantity>(key).map(|it| it.0).filter(|amount| *amount > 0.0);
        let (cores, bytes) = (amount("cpu"), amount("memory"));
        if bytes.is_some_and(|bytes| bytes < MIB) {
            section.error("memory", "a bare number counts bytes; write a unit, as in 256Mi");
        }
        Self { section, cores, bytes }
    }
}

/// Makes an error of each key that has not been read, and returns whether there was any. `subject` is in the plural, such
/// as "Zun's capsules".
pub fn refuse_the_rest(section: &Section, subject: &str) -> bool {
    let rest = Vec::from_iter(section.keys().into_iter().filter(|key| !section.was_asked_for(key)));
    for key in &rest {
        let lacking = match key.as_str() {
            "configMap" => "ConfigMaps",
            "secret" | "imagePullSecrets" => "Secrets",
            "valueFrom" | "envFrom" => "ConfigMaps, Secrets or other sources of variables",
            "limits" => "limits apart from requests",
            key => key,
        };
        section.error(key, format!("{subject} have no {lacking}"));
    }
    section.ignore_rest();
    !rest.is_empty()
}

struct Quantity(f64);

impl FromYaml for Quantity {
    fn expected() -> String {
        "a quantity, such as 500m or 256Mi".to_owned()
    }

    fn from_yaml(field: &Field) -> Option<Self> {
        quantity::parse(field.text()?).map(Self)
    }
}
