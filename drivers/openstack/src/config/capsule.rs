//! A label with `type: capsule`: its Kubernetes pod `spec`, turned into Zun's template.

use serde::Serialize;
use serde_json::{Map, Value, json};
use slipway_cloud::access::Access;
use slipway_cloud::keys::one_of;
use slipway_cloud::pod::{Container, Pod, refuse_the_rest};
use slipway_cloud::rest::items;
use slipway_cloud::tags::Properties;
use slipway_driver::quantity::MIB;
use slipway_driver::{Amount, LaunchSpec, Resources};
use slipway_yaml::Section;

use super::{VOLUME_GB, VOLUMES};

const SUBJECT: &str = "Zun's capsules";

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
    let pod = Pod::read(spec, "capsule");
    let mounts = Vec::from_iter(pod.all_containers().flat_map(|it| &it.mounts));
    for (name, volume) in &pod.volumes {
        if !mounts.iter().any(|mount| mount.volume.as_deref() == Some(name)) {
            volume.error("name", format!("no container mounts {name}, and Zun refuses such a volume"));
        }
    }
    for mount in mounts.iter().filter(|mount| mount.is_read_only) {
        mount.section.error("readOnly", "Zun mounts every volume for writing");
    }
    let volumes =
        pod.volumes.iter().map(|(name, volume)| json!({"name": name, "cinder": read_volume(volume)}));
    let read = json!({
        "containers": Value::from_iter(pod.containers.iter().map(container)),
        "initContainers": Value::from_iter(pod.init_containers.iter().map(container)),
        "volumes": Vec::from_iter(volumes),
        "restartPolicy": pod.restart_policy,
    });
    pod.refuse_the_rest(SUBJECT);
    without_blanks(read)
}

/// Zun gives containers names of its own. It is not told of their ports, or it would open those to the world.
fn container(container: &Container) -> Value {
    let Container { section, image, command, args, env, mounts, resources, requests, .. } = container;
    // Zun takes cores and whole MiB.
    let requests = requests.as_ref().map(|it| {
        without_blanks(json!({"cpu": it.cores, "memory": it.bytes.map(|bytes| (bytes / MIB).ceil() as u32)}))
    });
    without_blanks(json!({
        "image": image,
        "imagePullPolicy": one_of(section, "imagePullPolicy", &["Always", "IfNotPresent", "Never"]),
        "command": command,
        "args": args,
        "workDir": section.get::<String>("workingDir"),
        "stdin": section.get::<bool>("stdin"),
        "tty": section.get::<bool>("tty"),
        "env": Map::from_iter(env.iter().map(|it| (it.name.clone(), it.value.clone().unwrap_or_default().into()))),
        "volumeMounts": Value::from_iter(mounts.iter().map(|it| json!({"name": it.volume, "mountPath": it.path}))),
        "resources": resources.as_ref().map(|_| without_blanks(json!({"requests": requests}))),
    }))
}

fn read_volume(volume: &Section) -> Value {
    let cinder = volume.section("cinder");
    if !refuse_the_rest(volume, SUBJECT) && cinder.is_none() {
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
    refuse_the_rest(&cinder, SUBJECT);
    read
}

/// Zun refuses some empty values.
fn without_blanks(mut read: Value) -> Value {
    if let Some(map) = read.as_object_mut() {
        map.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    }
    read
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
