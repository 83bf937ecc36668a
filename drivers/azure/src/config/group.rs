//! A label with `type: container-group`: its Kubernetes pod `spec`, turned into a container group's properties.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Value, json};
use slipway_cloud::access::Access;
use slipway_cloud::keys::{one_of, text};
use slipway_cloud::pod::{Amounts, Container, Pod, refuse_the_rest};
use slipway_cloud::rest::{items, without_nulls};
use slipway_cloud::tags::Properties;
use slipway_driver::quantity::MIB;
use slipway_driver::{Amount, HIDDEN, Resources};
use slipway_yaml::Section;

// Azure's names for the region's two quotas.
pub const GROUP_COUNT: &str = "ContainerGroups";
pub const GROUP_CORES: &str = "StandardCores";

const SUBJECT: &str = "Azure's container groups";
/// Where a job's live log is read.
const CONSOLE_PORT: u16 = 19885;
const GB: f64 = 1e9;
/// What a container gets that asks for nothing, in cores and bytes. Azure's own tools choose the same.
const DEFAULT_REQUEST: (f64, f64) = (1.0, 1.5 * GB);
const MAX_CONTAINERS: usize = 60;
const MAX_VOLUMES: usize = 20;
const MAX_CORES: f64 = 31.0;
const MAX_GB: f64 = 240.0;

#[derive(Serialize)]
pub struct GroupLabel {
    pub cost: Resources,
    pub access: Access,
    pub tags: Properties,
    /// The group's `properties`, but for its network.
    pub properties: Value,
    /// The same, with [`HIDDEN`] for each secret.
    #[serde(skip)]
    pub shown: Value,
    #[serde(skip)]
    pub secrets: Vec<String>,
}

impl GroupLabel {
    pub(super) fn read(label: &Section) -> Self {
        let (access, mut secrets) = (Access::read(label), Vec::new());
        let pod = label.require::<Section>("spec").map(|spec| Pod::read(&spec, "container group"));
        let properties = pod.as_ref().map(|pod| properties(pod, access.port)).unwrap_or_default();
        let mut shown = properties.clone();
        hide(&mut shown, &mut secrets);
        let (cores, gigabytes) = (requested(&properties, "cpu"), requested(&properties, "memoryInGB"));
        if let Some(pod) = &pod {
            check(pod, cores, gigabytes);
        }
        let mut cost =
            Resources::instance(Amount::from_f64(cores), Amount::from_f64((gigabytes * GB / MIB).ceil()));
        cost += &Self::quota_of(&properties);
        Self {
            cost,
            access,
            tags: super::read_tags(label, "labels", "dynamic-labels"),
            properties,
            shown,
            secrets,
        }
    }

    /// What a group with these properties takes of the region's quota.
    pub fn quota_of(properties: &Value) -> Resources {
        Resources::from_iter([
            (GROUP_COUNT, Amount::from(1)),
            (GROUP_CORES, Amount::from_f64(requested(properties, "cpu"))),
        ])
    }
}

/// Moves each secret of a group's properties to `secrets`, and leaves [`HIDDEN`] in its place.
fn hide(value: &mut Value, secrets: &mut Vec<String>) {
    let take = |secret: &mut Value| std::mem::replace(secret, HIDDEN.into()).as_str().map(str::to_owned);
    if let Value::Array(items) = value {
        items.iter_mut().for_each(|item| hide(item, secrets));
    }
    for (key, value) in value.as_object_mut().into_iter().flatten() {
        match (key.as_str(), value) {
            ("secureValue" | "password" | "storageAccountKey", value) => secrets.extend(take(value)),
            ("secret", Value::Object(files)) => {
                for encoded in files.values_mut().filter_map(take) {
                    // A container may print a file that it was given.
                    secrets.extend(
                        BASE64_STANDARD.decode(&encoded).ok().and_then(|it| String::from_utf8(it).ok()),
                    );
                    secrets.push(encoded);
                }
            }
            (_, value) => hide(value, secrets),
        }
    }
}

fn requested(properties: &Value, resource: &str) -> f64 {
    items(&properties["containers"])
        .filter_map(|it| it["properties"]["resources"]["requests"][resource].as_f64())
        .sum()
}

fn properties(pod: &Pod, connection_port: u16) -> Value {
    let mut containers = Vec::from_iter(pod.containers.iter().map(|it| container(it, false)));
    // The address may list only ports that a container has. The others stay closed to the outside.
    let exposed = BTreeSet::from([connection_port, CONSOLE_PORT]);
    let has = |container: &Container, number| {
        container.ports.iter().any(|it| it.number == number && it.protocol == "TCP")
    };
    let server = pod.containers.iter().position(|it| has(it, connection_port)).unwrap_or_default();
    let port = |number: &u16| json!({"port": number, "protocol": "TCP"});
    if let Some(ports) = containers.get_mut(server).and_then(|it| it["properties"]["ports"].as_array_mut()) {
        ports.extend(
            exposed.iter().filter(|number| !pod.containers.iter().any(|it| has(it, **number))).map(port),
        );
    }
    let registries = pod.section.sections("imageRegistryCredentials");
    without_nulls(json!({
        "osType": "Linux",
        "restartPolicy": pod.restart_policy.as_deref().unwrap_or("Always"),
        "containers": containers,
        "initContainers": Value::from_iter(pod.init_containers.iter().map(|it| container(it, true))),
        "volumes": Value::from_iter(pod.volumes.iter().map(|(name, it)| volume(name, it))),
        "imageRegistryCredentials": Value::from_iter(registries.iter().map(registry)),
        "dnsConfig": pod.section.section("dnsConfig").map(|it| dns(&it)),
        "ipAddress": {"ports": Value::from_iter(exposed.iter().map(port))},
    }))
}

fn container(container: &Container, is_init: bool) -> Value {
    let Container { name, image, command, args, env, ports, mounts, .. } = container;
    let variables = env.iter().map(|it| match it.section.get::<String>("secureValue") {
        Some(secret) => json!({"name": it.name, "secureValue": secret}),
        None => json!({"name": it.name, "value": it.value.as_deref().unwrap_or_default()}),
    });
    let mounts =
        mounts.iter().map(|it| json!({"name": it.volume, "mountPath": it.path, "readOnly": it.is_read_only}));
    let mut properties = json!({
        "image": image,
        "command": command.as_ref().map(|command| Vec::from_iter(command.iter().chain(args.iter().flatten()))),
        "environmentVariables": Value::from_iter(variables),
        "volumeMounts": Value::from_iter(mounts),
    });
    if !is_init {
        properties["ports"] =
            ports.iter().map(|it| json!({"port": it.number, "protocol": it.protocol})).collect();
        properties["resources"] = resources(container);
        for key in ["livenessProbe", "readinessProbe"] {
            properties[key] = container.section.section(key).map(|it| probe(&it)).into();
        }
    }
    json!({"name": name, "properties": properties})
}

/// Azure takes hundredths of a core and tenths of a GB. As in a pod, a limit stands in for a missing request.
fn resources(container: &Container) -> Value {
    let limits = container.resources.as_ref().and_then(|it| it.section("limits")).map(Amounts::read);
    limits.iter().for_each(|it| _ = refuse_the_rest(&it.section, SUBJECT));
    // The small step keeps 0.3 from becoming 0.4.
    let round_up = |amount: f64, steps: f64| (amount * steps - 1e-9).ceil() / steps;
    let amounts = |cores: Option<f64>, bytes: Option<f64>| json!({"cpu": cores.map(|it| round_up(it, 100.0)), "memoryInGB": bytes.map(|it| round_up(it / GB, 10.0))});
    let given = || container.requests.iter().chain(&limits);
    let cores = given().find_map(|it| it.cores).unwrap_or(DEFAULT_REQUEST.0);
    let bytes = given().find_map(|it| it.bytes).unwrap_or(DEFAULT_REQUEST.1);
    if let Some(limits) = &limits
        && (limits.cores.is_some_and(|it| it < cores) || limits.bytes.is_some_and(|it| it < bytes))
    {
        container.section.error("resources", "a limit is below its request");
    }
    json!({"requests": amounts(Some(cores), Some(bytes)), "limits": limits.as_ref().map(|it| amounts(it.cores, it.bytes))})
}

fn probe(probe: &Section) -> Value {
    let times =
        ["initialDelaySeconds", "periodSeconds", "timeoutSeconds", "successThreshold", "failureThreshold"];
    let mut read = Value::from_iter(times.map(|key| (key, probe.get::<u32>(key))));
    let header = |it: &Section| {
        finish(it, json!({"name": it.require::<String>("name"), "value": it.require::<String>("value")}))
    };
    read["exec"] = probe
        .section("exec")
        .map(|it| finish(&it, json!({"command": it.require::<Vec<String>>("command")})))
        .into();
    let http = probe.section("httpGet").map(|it| {
        let scheme = one_of(&it, "scheme", &["HTTP", "HTTPS"]).map(|it| it.to_lowercase());
        let headers = Value::from_iter(it.sections("httpHeaders").iter().map(header));
        finish(&it, json!({"path": text(&it, "path"), "port": it.require::<u16>("port"), "scheme": scheme, "httpHeaders": headers}))
    });
    read["httpGet"] = http.into();
    if !refuse_the_rest(probe, "the probes of Azure's container groups")
        && read["exec"].is_null() == read["httpGet"].is_null()
    {
        probe.error("exec", "a probe needs either exec or httpGet");
    }
    read
}

fn volume(name: &str, volume: &Section) -> Value {
    let required = |section: &Section, key| section.require::<String>(key).unwrap_or_default();
    let share = volume.section("azureFile").map(|it| {
        let key = required(&it, "storageAccountKey");
        let (share, account) = (required(&it, "shareName"), required(&it, "storageAccountName"));
        finish(&it, json!({"shareName": share, "storageAccountName": account, "storageAccountKey": key, "readOnly": it.get::<bool>("readOnly")}))
    });
    let repository = volume.section("gitRepo").map(|it| {
        finish(&it, json!({"repository": required(&it, "repository"), "revision": text(&it, "revision"), "directory": text(&it, "directory")}))
    });
    let files = volume.get::<BTreeMap<String, String>>("secret");
    if files.as_ref().is_some_and(|files| files.contains_key("secretName")) {
        volume.error("secret", format!("{SUBJECT} have no Secrets; give each file's name and its text"));
    }
    let encoded = |(name, text): (String, String)| (name, BASE64_STANDARD.encode(text));
    let kinds = [
        // A pod's `emptyDir:` may have no value at all.
        (
            "emptyDir",
            volume
                .has("emptyDir")
                .then(|| volume.section("emptyDir").map_or(json!({}), |it| finish(&it, json!({})))),
        ),
        ("secret", files.map(|files| files.into_iter().map(encoded).collect())),
        ("azureFile", share),
        ("gitRepo", repository),
    ];
    if !refuse_the_rest(volume, SUBJECT) && kinds.iter().filter(|(_, it)| it.is_some()).count() != 1 {
        volume.error("name", "a volume needs exactly one of emptyDir, secret, azureFile and gitRepo");
    }
    kinds.into_iter().chain([("name", Some(name.into()))]).collect()
}

fn registry(entry: &Section) -> Value {
    let (username, password, identity) =
        (text(entry, "username"), text(entry, "password"), text(entry, "identity"));
    if username.is_some() != password.is_some() || username.is_some() == identity.is_some() {
        entry.error("server", "give either a username and a password, or an identity");
    }
    let server = entry.require::<String>("server");
    finish(entry, json!({"server": server, "username": username, "password": password, "identity": identity}))
}

fn dns(keys: &Section) -> Value {
    let searches = keys.get::<Vec<String>>("searches").map(|names| names.join(" "));
    finish(
        keys,
        json!({"nameServers": keys.require::<Vec<String>>("nameservers"), "searchDomains": searches}),
    )
}

fn finish(section: &Section, read: Value) -> Value {
    refuse_the_rest(section, SUBJECT);
    read
}

/// Refuses what Azure would, and what it cannot do.
fn check(pod: &Pod, cores: f64, gigabytes: f64) {
    let (mut names, mut ports) = (BTreeSet::new(), BTreeSet::new());
    for Container { section, name, command, args, env, .. } in pod.all_containers() {
        check_name(section, name.as_deref().unwrap_or_default());
        if name.is_some() && !names.insert(name) {
            section.error("name", "another container has this name");
        }
        if command.is_none() && args.is_some() {
            section.error(
                "args",
                format!("{SUBJECT} cannot add args to an image's own command; give command too"),
            );
        }
        for variable in env.iter().filter(|it| it.value.is_some() && it.section.has("secureValue")) {
            variable.section.error("value", "give either value or secureValue");
        }
    }
    for port in
        pod.containers.iter().flat_map(|it| &it.ports).filter(|it| !ports.insert((it.number, &it.protocol)))
    {
        port.section.error("containerPort", "the containers share one address, and this port is taken");
    }
    for (section, key) in
        pod.init_containers.iter().flat_map(|it| [(&it.section, "ports"), (&it.section, "resources")])
    {
        if section.keys().iter().any(|it| it == key) {
            section.error(key, format!("the init containers of {SUBJECT} have no {key}"));
        }
    }
    pod.volumes.iter().for_each(|(name, section)| check_name(section, name));
    if pod.section.keys().iter().any(|key| key == "imagePullSecrets") && pod.section.has("imagePullSecrets") {
        pod.section
            .error("imagePullSecrets", format!("{SUBJECT} have no Secrets; use imageRegistryCredentials"));
    }
    for (key, is_over, limit) in [
        ("containers", pod.all_containers().count() > MAX_CONTAINERS, format!("{MAX_CONTAINERS} containers")),
        ("volumes", pod.volumes.len() > MAX_VOLUMES, format!("{MAX_VOLUMES} volumes")),
        ("containers", cores > MAX_CORES || gigabytes > MAX_GB, format!("{MAX_CORES} cores and {MAX_GB} GB")),
    ] {
        if is_over {
            pod.section.error(key, format!("{SUBJECT} have at most {limit}"));
        }
    }
    pod.refuse_the_rest(SUBJECT);
}

fn check_name(section: &Section, name: &str) {
    let is_plain =
        name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    if !is_plain || !(1..=63).contains(&name.len()) || name.starts_with('-') || name.ends_with('-') {
        section.error("name", "expected up to 63 lower-case letters, digits and inner hyphens");
    }
}
