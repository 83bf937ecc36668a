//! A label with `type: capsule`: its Kubernetes pod `spec`, turned into Zun's template.

use serde::Serialize;
use serde_json::{Map, Value, json};
use slipway_cloud::access::Access;
use slipway_cloud::tags::Properties;
use slipway_driver::quantity::{self, MIB};
use slipway_driver::{Amount, LaunchSpec, Resources};
use slipway_yaml::{FromYaml, Section};

use super::{VOLUME_GB, VOLUMES};

#[derive(Debug, Serialize)]
pub struct CapsuleLabel {
    /// Zun enforces no quota, so this is all that limits capsules.
    pub cost: Resources,
    pub access: Access,
    /// The volumes that go with the capsule: each one's place in the spec's `volumes`, and its GiB.
    pub new_volumes: Vec<(usize, u64)>,
    spec: Value,
    properties: Properties,
}

impl CapsuleLabel {
    pub fn read(label: &Section) -> Self {
        let spec = label.require::<Section>("spec").map_or(Value::Null, |spec| read_spec(&spec));
        let properties = Properties::read(label, "labels", "dynamic-labels");
        let volumes = items(&spec["volumes"]).map(|volume| &volume["cinder"]).enumerate();
        let removed = volumes.filter(|(_, cinder)| cinder["autoRemove"] == true);
        let new_volumes = removed.filter_map(|(at, cinder)| Some((at, cinder["size"].as_u64()?))).collect();
        Self { cost: cost(&spec), access: Access::read(label), new_volumes, spec, properties }
    }

    pub fn template(&self, provider: &str, launch: &LaunchSpec, volumes: &[String]) -> Value {
        let mut spec = self.spec.clone();
        for ((at, _), id) in self.new_volumes.iter().zip(volumes) {
            spec["volumes"][at]["cinder"] = json!({"volumeID": id});
        }
        let metadata =
            json!({"name": format!("np{}", launch.node), "labels": self.properties.tags(provider, launch)});
        json!({"kind": "capsule", "metadata": metadata, "spec": spec})
    }
}

fn read_spec(spec: &Section) -> Value {
    let volumes = spec.named("volumes");
    let names = Vec::from_iter(volumes.iter().map(|(name, _)| &**name));
    let group = |key| Vec::from_iter(spec.sections(key).iter().map(|it| read_container(it, &names)));
    let (containers, first) = (group("containers"), group("initContainers"));
    if containers.is_empty() {
        spec.error("containers", "a capsule needs at least one container");
    }
    let mounts = containers.iter().chain(&first).flat_map(|container| items(&container["volumeMounts"]));
    let mounted = Vec::from_iter(mounts.filter_map(|mount| mount["name"].as_str()));
    for (name, volume) in volumes.iter().filter(|(name, _)| !mounted.contains(&&**name)) {
        volume.error("name", format!("no container mounts {name}, and Zun refuses such a volume"));
    }
    let volumes = volumes.iter().map(|(name, volume)| json!({"name": name, "cinder": read_volume(volume)}));
    let read = json!({
        "containers": containers,
        "initContainers": first,
        "volumes": Vec::from_iter(volumes),
        "restartPolicy": one_of(spec, "restartPolicy", &["Always", "OnFailure", "Never"]),
    });
    finish(spec, read)
}

fn read_container(container: &Section, volumes: &[&str]) -> Value {
    // Zun gives containers names of its own.
    container.ignore(&["name"]);
    container.sections("ports").iter().for_each(check_port);
    let each =
        |key, read: &dyn Fn(&Section) -> Value| Value::from_iter(container.sections(key).iter().map(read));
    let read = json!({
        "image": container.require::<String>("image"),
        "imagePullPolicy": one_of(container, "imagePullPolicy", &["Always", "IfNotPresent", "Never"]),
        "command": container.get::<Vec<String>>("command"),
        "args": container.get::<Vec<String>>("args"),
        "workDir": container.get::<String>("workingDir"),
        "stdin": container.get::<bool>("stdin"),
        "tty": container.get::<bool>("tty"),
        "env": Map::from_iter(container.sections("env").iter().filter_map(read_variable)),
        "volumeMounts": each("volumeMounts", &|mount| read_mount(mount, volumes)),
        "resources": container.section("resources").map(|resources| read_resources(&resources)),
    });
    finish(container, read)
}

fn read_variable(variable: &Section) -> Option<(String, Value)> {
    let (name, value) = (variable.require("name"), variable.get::<String>("value").unwrap_or_default());
    refuse_the_rest(variable);
    Some((name?, value.into()))
}

/// Checks a container's port, which only informs, as in a pod. Zun is not told of it, or it would open the port to the
/// world.
fn check_port(port: &Section) {
    port.ignore(&["name"]);
    port.require::<u16>("containerPort");
    one_of(port, "protocol", &["TCP", "UDP"]);
    refuse_the_rest(port);
}

fn read_mount(mount: &Section, volumes: &[&str]) -> Value {
    let name = mount.require::<String>("name");
    if let Some(name) = name.as_ref().filter(|name| !volumes.contains(&name.as_str())) {
        mount.error("name", crate::names::unknown("volume", name, "the spec", volumes));
    }
    if mount.get("readOnly") == Some(true) {
        mount.error("readOnly", "Zun mounts every volume for writing");
    }
    finish(mount, json!({"name": name, "mountPath": mount.require::<String>("mountPath")}))
}

/// Zun takes cores and whole MiB, and no 0.
fn read_resources(resources: &Section) -> Value {
    let requests = resources.section("requests").map(|requests| {
        let amount = |key| requests.get::<Quantity>(key).map(|it| it.0).filter(|amount| *amount > 0.0);
        let memory = amount("memory").map(|bytes| (bytes / MIB).ceil() as u32);
        if amount("memory").is_some_and(|bytes| bytes < MIB) {
            requests.error("memory", "a bare number counts bytes; write a unit, as in 256Mi");
        }
        finish(&requests, json!({"cpu": amount("cpu"), "memory": memory}))
    });
    finish(resources, json!({"requests": requests}))
}

fn read_volume(volume: &Section) -> Value {
    let cinder = volume.section("cinder");
    if !refuse_the_rest(volume) && cinder.is_none() {
        volume.error("cinder", "missing; Zun has only Cinder volumes");
    }
    let Some(cinder) = cinder else { return Value::Null };
    let size = cinder.get::<u32>("size").filter(|size| *size > 0);
    let read = match (size, cinder.get::<String>("volumeID")) {
        (Some(size), None) => json!({"size": size, "autoRemove": cinder.get("autoRemove").unwrap_or(true)}),
        (None, Some(id)) => json!({"volumeID": id}),
        _ => {
            cinder.error(
                "size",
                "give either the size in GiB of a new volume, or the volumeID of one that exists",
            );
            Value::Null
        }
    };
    finish(&cinder, read)
}

fn one_of(section: &Section, key: &str, allowed: &[&str]) -> Option<String> {
    let value = section.get::<String>(key)?;
    if !allowed.contains(&value.as_str()) {
        section.error(key, format!("expected one of {}, found {value}", allowed.join(", ")));
    }
    Some(value)
}

/// Ends the reading of a section. Empty values are dropped, since Zun refuses some of them.
fn finish(section: &Section, mut read: Value) -> Value {
    refuse_the_rest(section);
    if let Some(map) = read.as_object_mut() {
        map.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    }
    read
}

/// A capsule without a part of its spec is not the node that was asked for, so a stray key is an error here.
/// Gives whether there was any.
fn refuse_the_rest(section: &Section) -> bool {
    let rest = Vec::from_iter(section.keys().into_iter().filter(|key| !section.was_asked_for(key)));
    for key in &rest {
        let lacking = match key.as_str() {
            "configMap" => "ConfigMaps",
            "secret" | "imagePullSecrets" => "Secrets",
            "valueFrom" | "envFrom" => "ConfigMaps, Secrets or other sources of variables",
            "limits" => "limits apart from requests",
            key => key,
        };
        section.error(key, format!("Zun's capsules have no {lacking}"));
    }
    section.ignore_rest();
    !rest.is_empty()
}

/// A capsule's cost as Zun reckons it: the containers together, or the largest init container if that is more.
fn cost(spec: &Value) -> Resources {
    let need = |resource: &str| {
        let amounts =
            |group| items(&spec[group]).filter_map(|it| it["resources"]["requests"][resource].as_f64());
        Amount::from_f64(amounts("initContainers").fold(amounts("containers").sum(), f64::max))
    };
    let mut cost = Resources::instance(need("cpu"), need("memory"));
    for size in items(&spec["volumes"]).filter_map(|volume| volume["cinder"]["size"].as_i64()) {
        cost += &Resources::from_iter([(VOLUMES, 1), (VOLUME_GB, size)]);
    }
    cost
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

struct Quantity(f64);

impl FromYaml for Quantity {
    fn expected() -> String {
        "a quantity, such as 500m or 256Mi".to_owned()
    }

    fn from_yaml(field: &slipway_yaml::Field) -> Option<Self> {
        quantity::parse(field.text()?).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(spec: &str) -> (Option<CapsuleLabel>, Vec<String>) {
        let (label, findings) = slipway_yaml::read("f", &format!("spec: {spec}"), CapsuleLabel::read);
        (label, findings.into_iter().map(|it| format!("{}: {}", it.path, it.message)).collect())
    }

    #[test]
    fn a_pods_spec_becomes_zuns() {
        let (label, findings) = read(
            "{restartPolicy: Never, volumes: [{name: work, cinder: {size: 5}}],
              initContainers: [{image: i, resources: {requests: {cpu: 2, memory: 100M}}}],
              containers: [
                {name: a, image: a, command: [sleep], args: [60], workingDir: /w,
                 env: [{name: N, value: 010}, {name: E}], ports: [{name: s, containerPort: 22}],
                 volumeMounts: [{name: work, mountPath: /w}], resources: {requests: {cpu: 500m, memory: 256Mi}}},
                {image: b, resources: {requests: {memory: 1Gi}}}, {image: c, resources: {requests: {cpu: 0}}}]}",
        );
        assert_eq!(findings, [""; 0]);
        let label = label.unwrap();
        let expected = json!({
            "restartPolicy": "Never",
            "volumes": [{"name": "work", "cinder": {"size": 5, "autoRemove": true}}],
            "initContainers": [{"image": "i", "resources": {"requests": {"cpu": 2.0, "memory": 96}}}],
            "containers": [
                {"image": "a", "command": ["sleep"], "args": ["60"], "workDir": "/w", "env": {"N": "010", "E": ""},
                 "volumeMounts": [{"name": "work", "mountPath": "/w"}],
                 "resources": {"requests": {"cpu": 0.5, "memory": 256}}},
                {"image": "b", "resources": {"requests": {"memory": 1024}}},
                {"image": "c"},
            ],
        });
        assert_eq!((&label.spec, &label.new_volumes[..]), (&expected, &[(0, 5)][..]));
        assert_eq!(
            json!(label.cost),
            json!({"cores": 2, "instances": 1, "ram": 1280, "volumes": 1, "volume-gb": 5})
        );
    }

    #[test]
    fn what_zun_cannot_do_is_refused_by_name() {
        const MOUNT: &str = "volumeMounts: [{name: v, mountPath: /v}]";
        for (container, rest, expected) in [
            (
                MOUNT,
                "volumes: [{name: v, configMap: {name: c}}]",
                "configMap: Zun's capsules have no ConfigMaps",
            ),
            (MOUNT, "volumes: [{name: v, secret: {}}]", "volumes[0].secret: Zun's capsules have no Secrets"),
            (MOUNT, "volumes: [{name: v, cinder: {}}]", "size: give either the size"),
            (MOUNT, "", "volumeMounts[0].name: "),
            ("", "volumes: [{name: v, cinder: {size: 1}}]", "no container mounts v"),
            (
                "env: [{name: A, valueFrom: {}}]",
                "",
                "env[0].valueFrom: Zun's capsules have no ConfigMaps, Secrets",
            ),
            ("securityContext: {privileged: true}", "", "Zun's capsules have no securityContext"),
            ("resources: {limits: {cpu: 1}}", "", "resources.limits: "),
            ("resources: {requests: {memory: 256}}", "", "a bare number counts bytes"),
            ("resources: {requests: {cpu: half}}", "", "cpu: expected a quantity"),
            ("", "restartPolicy: never", "expected one of Always, OnFailure, Never"),
        ] {
            let (label, findings) = read(&format!("{{containers: [{{image: a, {container}}}], {rest}}}"));
            assert!(label.is_none() && findings.len() == 1 && findings[0].contains(expected), "{findings:?}");
        }
        assert_eq!(read("{containers: []}").1, ["spec.containers: a capsule needs at least one container"]);
    }
}
