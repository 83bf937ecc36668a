use serde_json::{Value, json};
use slipway_yaml::Severity;

use super::*;

/// A provider named `harbour`, and what there is to say about its text.
pub(crate) fn read(text: &str) -> (Provider, Vec<(Severity, String)>) {
    let (provider, findings) =
        slipway_yaml::read("f", text, |root| Provider::read(&"harbour".into(), root, &Dialect::KUBERNETES));
    let provider = provider.unwrap_or_else(|| panic!("{findings:#?}"));
    (provider, findings.into_iter().map(|finding| (finding.severity, finding.path)).collect())
}

fn cost(provider: &Provider, label: &str) -> Value {
    json!(provider.pools["ci"].common.labels[label].cost)
}

#[test]
fn a_providers_limits_are_each_pools_defaults() {
    let (provider, findings) = read(
        "
        max-servers: 5
        max-cores: 8
        max-ram: 1024
        max-resources: {ephemeral-storage: 100, licences: 2}
        pools:
          - name: plain
          - {name: own, max-servers: 9, max-cores: 0, max-resources: {licences: 1}}
        ",
    );
    assert_eq!(
        json!(provider.pools["plain"].common.limits),
        json!({"instances": 5, "cores": 8, "ram": 1024, "ephemeral-storage": 100, "licences": 2})
    );
    assert_eq!(
        json!(provider.pools["own"].common.limits),
        json!({"instances": 9, "cores": 0, "ram": 1024, "ephemeral-storage": 100, "licences": 1})
    );
    assert_eq!(findings, [(Severity::Note, "max-servers".into())]);
}

#[test]
fn there_is_always_one_attempt() {
    for (text, attempts) in [("{}", 3), ("launch-retries: '5'", 5), ("launch-retries: 0", 1)] {
        assert_eq!(read(text).0.attempts, attempts, "{text}");
    }
}

#[test]
fn every_kind_of_label_costs_its_requests_and_the_pools_defaults() {
    let (provider, findings) = read(
        "
        pools:
          - name: ci
            default-label-cpu: 2
            default-label-memory: 512
            default-label-extra-resources: {licences: 1, seats: 1}
            default-label-extra_resources: {seats: 2}
            labels:
              - {name: bare, type: namespace}
              - {name: custom, type: pod, memory: null, spec: {containers: []}}
              - {name: own, type: pod, image: i, cpu: 0.5, cpu-limit: 4, storage: 10,
                 gpu: 1, gpu-resource: v.example/gpu, extra-resources: {licences: 3}}
              - {name: half-a-gpu-setting, type: pod, image: i, gpu: 1}
        ",
    );
    let defaults = json!({"instances": 1, "cores": 2, "ram": 512, "licences": 1, "seats": 2});
    assert_eq!(cost(&provider, "bare"), defaults);
    assert_eq!(cost(&provider, "half-a-gpu-setting"), defaults);
    assert_eq!(cost(&provider, "custom")["ram"], 0);
    assert_eq!(
        cost(&provider, "own"),
        json!({"instances": 1, "cores": 0.5, "ram": 512, "ephemeral-storage": 10, "v.example/gpu": 1,
               "licences": 3, "seats": 2})
    );
    assert_eq!(findings, [(Severity::Note, "pools[0].default-label-extra-resources".into())]);
}

#[test]
fn a_doubtful_label_loads_with_a_warning() {
    for (keys, key, flawed) in [
        ("type: Namespace, image: i", "type", false),
        ("type: pod, image: i, spec: {containers: []}", "image", false),
        ("type: pod, image: i, labels: {python: 3.10}", "labels", false),
        ("type: pod, image: i, cpu: 2Gi", "cpu", true),
        ("type: pod, spec: {}", "image", true),
        ("type: pod, image: i, memory: 2GB", "memory", true),
        ("type: pod, image: i, memory: 512m", "memory", true),
        ("type: pod, image: i, cpu-limit: -1", "cpu-limit", true),
    ] {
        let (provider, findings) = read(&format!("pools: [{{name: ci, labels: [{{name: l, {keys}}}]}}]"));
        let label = provider.label("ci", "l").unwrap();
        assert_eq!(findings, [(Severity::Warning, format!("pools[0].labels[0].{key}"))], "{keys}");
        assert_eq!((label.pod.is_some(), label.flaw.is_some()), (true, flawed), "{keys}");
    }
}

#[test]
fn a_spec_costs_what_it_requests_unless_the_label_says_otherwise() {
    let cpu = |cores: &str| format!("resources: {{requests: {{cpu: {cores}}}}}");
    let (one, two, sidecar) = (cpu("1"), cpu("2000m"), format!("restartPolicy: Always, {}", cpu("500m")));
    for (keys, spec, cores) in [
        ("", "containers: [{}]".to_owned(), 9.0),
        ("", format!("containers: [{{{one}}}, {{{two}}}]"), 3.0),
        ("cpu: 250m", format!("containers: [{{{one}}}]"), 0.25),
        ("", "containers: [{resources: {limits: {cpu: 4}}}]".to_owned(), 4.0),
        ("", format!("containers: [{{{one}}}], initContainers: [{{{two}}}, {{{two}}}]"), 2.0),
        ("", format!("containers: [{{{one}}}], initContainers: [{{{sidecar}}}]"), 1.5),
        ("", format!("containers: [{{{one}}}], initContainers: [{{{sidecar}}}, {{{two}}}]"), 2.5),
        ("", format!("containers: [{{{one}}}], initContainers: [{{{two}}}, {{{sidecar}}}]"), 2.0),
        ("", format!("containers: [{{{one}}}], {two}"), 2.0),
    ] {
        let label = format!("{{name: l, type: pod, spec: {{{spec}}}, {keys}}}");
        let (provider, _) = read(&format!("pools: [{{name: ci, default-label-cpu: 9, labels: [{label}]}}]"));
        assert_eq!(cost(&provider, "l")["cores"].as_f64(), Some(cores), "{label}");
    }
    let spec = "{containers: [{resources: {requests: {memory: 2Gi, ephemeral-storage: 1G}}}]}";
    let (provider, _) =
        read(&format!("pools: [{{name: ci, labels: [{{name: l, type: pod, spec: {spec}}}]}}]"));
    assert_eq!(
        cost(&provider, "l"),
        json!({"instances": 1, "cores": 0, "ram": 2048, "ephemeral-storage": 1000})
    );
}

#[test]
fn a_bad_launch_timeout_gets_a_warning_and_the_default() {
    for (value, seconds, warnings) in
        [("60", 60, 0), ("'60'", 60, 0), ("null", 300, 0), ("0", 300, 1), ("5m", 300, 1)]
    {
        let (provider, findings) = read(&format!("launch-timeout: {value}"));
        assert_eq!((provider.launch_timeout.as_secs(), findings.len()), (seconds, warnings), "{value}");
    }
}

#[test]
fn memory_and_storage_take_quantities() {
    let cost = |sizes| {
        let (provider, findings) =
            read(&format!("pools: [{{name: ci, labels: [{{name: l, type: pod, image: i, {sizes}}}]}}]"));
        assert_eq!(findings, []);
        provider.label("ci", "l").unwrap().cost.clone()
    };
    assert_eq!(cost("memory: 2Gi, storage: 1.5G"), cost("memory: 2048, storage: 1500"));
    assert_eq!(cost("memory: 1G, storage: 1Mi"), cost("memory: 954, storage: '2'"));
}

#[test]
fn a_pool_whose_projects_openshift_would_refuse_launches_nothing() {
    for (name, is_refused) in
        [("openshift", true), ("kube", true), ("kubernetes-ci", true), ("kubeflow", false)]
    {
        let text = format!("pools: [{{name: {name}, labels: [{{name: l, type: project}}]}}]");
        let (provider, findings) =
            slipway_yaml::read("file", &text, |it| Provider::read(&"p".into(), it, &Dialect::OPENSHIFT));
        assert_eq!(
            (provider.unwrap().label(name, "l").unwrap().flaw.is_some(), findings.len()),
            (is_refused, is_refused.into()),
            "{name}"
        );
    }
}
