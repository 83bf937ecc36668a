use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::{Dialect, Provider};

const HEAD: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";

/// A provider whose label `l` has the one manifest `m.yaml`, and the messages of its findings.
fn read(manifest: impl AsRef<[u8]>) -> (Option<Provider>, Vec<String>) {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("m.yaml"), manifest).unwrap();
    let text = "pools: [{name: ci, labels: [{name: l, type: namespace, cpu: 1, manifests: [m.yaml],
                vars: {port: 80, version: '1.10', sizes: {small: 1}}}]}]";
    let (provider, findings) = slipway_yaml::read(dir.path().join("f").to_str().unwrap(), text, |root| {
        Provider::read(&"harbour".into(), root, &Dialect::KUBERNETES)
    });
    (provider, findings.into_iter().map(|finding| finding.message).collect())
}

fn render(manifest: &str, job_name: Value) -> Result<Vec<Value>> {
    let (provider, findings) = read(manifest);
    let provider = provider.unwrap_or_else(|| panic!("{manifest}: {findings:?}"));
    let mut launch = LaunchSpec::sample(&"ci".into(), &"l".into());
    Arc::make_mut(&mut launch.request).requestor_data["job_name"] = job_name;
    let steps = provider.label_of(&launch)?.manifests.render(&launch, "ci-7")?;
    Ok(steps.into_iter().map(|step| step.object).collect())
}

const EVERY_PLACE: &str = r#"{% set job = request.requestor_data.job_name %}
# {{ job }}
data:
  plain: {{ job }}
  double: "{{ job }}"
  single: '{{ job }}'
  flow: [{{ job }}, {a: {{ job }}}]
  joined: {{ "<" ~ job ~ ">" }}
  beside: a {{ job }}{{ job }} b
  filtered: {{ job | upper }}
  quoted: {{ job | tojson }}
  block: |
    {{ job }}
"#;

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
    #[test]
    fn request_text_stays_text(job in r#"(\n|---|: | #|["'{}\[\]&*!|\\]|\{\{ 1 \}\}|z0z|true|1|é|\x00){0,12}"#) {
        let expected = json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {
                "name": "a", "namespace": "ci-7",
                "labels": {"slipway_site": "0".repeat(32), "slipway_record": "1700000000000000"},
            },
            "data": {
                "plain": job, "double": job, "single": job, "flow": [job, {"a": job}],
                "joined": format!("<{job}>"), "beside": format!("a {job}{job} b"), "filtered": job.to_uppercase(),
                "quoted": job, "block": format!("{job}\n"),
            },
        });
        prop_assert_eq!(render(&format!("{HEAD}{EVERY_PLACE}"), json!(job)).unwrap(), [expected]);
    }
}

#[test]
fn a_request_chooses_no_field_and_no_url() {
    let value = format!("{HEAD}data: {{{{ request.requestor_data.job_name }}}}");
    let error = render(&value, json!({"privileged": true})).unwrap_err();
    assert!(error.message.contains("must come unchanged from vars"), "{error}");
    let name = HEAD.replace("name: a", "name: {{ request.requestor_data.job_name }} ");
    let error = render(&name, json!("../secrets/a")).unwrap_err();
    assert_eq!(error.message, r#"m.yaml:1: "../secrets/a" cannot be an object's metadata.name"#);
}

#[test]
fn values_keep_their_types() {
    let body = "data:
  number: {{ vars.port }}
  text: '{{ vars.port }}'
  version: {{ vars.version }}
  flag: {{ vars.port > 1 }}
  mapping: {{ vars.sizes }}
  json: {{ request.labels | tojson }}
  indented: {{ request.labels | tojson(indent=1) }}
  string: {{ vars.port | string }}
  mode: 0600
  at: {{ node.label }}.{{ node.namespace }}:{{ vars.port }}{{ '!' if false }}
{% for key, size in vars.sizes | items %}
  {{ key }}: {{ size }}
{% endfor %}";
    assert_eq!(
        render(&format!("{HEAD}{body}"), json!("")).unwrap()[0]["data"],
        json!({"number": 80, "text": "80", "version": "1.10", "flag": true, "mapping": {"small": 1},
               "json": r#"["l"]"#, "indented": "[\n \"l\"\n]", "string": "80", "mode": 384,
               "at": "l.ci-7:80", "small": 1})
    );
}

#[test]
fn a_file_as_editors_save_it_gives_the_same_objects() {
    let clean = format!("{HEAD}data: &d\n  a: |\n    b\n---\n{}data: &d {{}}\n", HEAD.replace(": a", ": b"));
    let expected = render(&clean, json!("")).unwrap();
    assert_eq!(expected.len(), 2);
    for text in
        [format!("\u{feff}{clean}"), clean.replace('\n', "\r\n"), format!("---\n# a\n---\n{clean}---\n")]
    {
        assert_eq!(render(&text, json!("")).unwrap(), expected, "{text:?}");
    }
    assert_eq!(read(b"\xff\xfea\0").1, ["cannot read m.yaml: it is not UTF-8"]);
}

#[test]
fn a_fault_is_found_when_the_file_is_read_and_names_its_line() {
    let other = |fields: &str| format!("---\n{{apiVersion: v1, {fields}}}");
    let repeated = "data: [&a {{ 'x' * 500000 }}, *a, *a]".to_owned();
    for (body, line, words) in [
        ("a: {{ vars.prot }}".to_owned(), 4, "prot"),
        ("a: {{ request.requestor_data.job }}".to_owned(), 4, "undefined"),
        ("{% if nothing %}{% endif %}".to_owned(), 4, "undefined"),
        ("\n{% if %}".to_owned(), 5, "syntax error"),
        ("{% for n in range(9) %}\na{{ n }}: 1\n{% endfor %}\nb: c: d\ne: f".to_owned(), 7, ""),
        ("{{ request.id }}: a".to_owned(), 1, "a key from {{ }} must come unchanged from vars"),
        ("a: {{ request.id | safe }}".to_owned(), 4, "unknown filter"),
        ("a: {% filter upper %}{{ node.id }}{% endfilter %}".to_owned(), 4, "join text with ~"),
        (
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}".to_owned(),
            4,
            "too much",
        ),
        ("a: {{ 2 ** 100 }}".to_owned(), 4, "JSON cannot hold this"),
        ("a: {{ {none: 1} }}".to_owned(), 4, "JSON cannot hold this"),
        (repeated, 1, "more than 1 MiB"),
        (format!("---\n{HEAD}"), 5, "configmap a is defined twice"),
        ("---\n- a".to_owned(), 5, "must be a mapping"),
        (other("kind: Pod, metadata: {generateName: a}"), 5, "metadata.name is missing"),
        (other("kind: Namespace, metadata: {name: a}"), 5, "belongs to the whole cluster"),
        (other("kind: Pod, metadata: {name: a, namespace: kube-system}"), 5, "is not the node's"),
        (other("kind: Secret, metadata: {name: zuul-worker}"), 5, "choose another name"),
    ] {
        let (provider, findings) = read(format!("{HEAD}{body}"));
        let [only] = &findings[..] else { panic!("{body}: {findings:?}") };
        assert!(provider.is_none() && only.starts_with(&format!("m.yaml:{line}: ")), "{body}: {only}");
        assert!(only.contains(words), "{body}: {only}");
    }
}

#[test]
fn pods_count_towards_the_cost_and_only_the_request_makes_a_node_per_request() {
    let pod = "{containers: [{resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {v.example/gpu: 1}}}]}";
    let object = |kind: &str, spec: &str| format!("{{{kind}, metadata: {{name: a}}, spec: {spec} }}\n---\n");
    let text = object("apiVersion: v1, kind: Pod", pod)
        + &object(
            "apiVersion: apps/v1, kind: Deployment",
            &format!("{{replicas: 3, template: {{spec: {pod}}}}}"),
        )
        + &object(
            "apiVersion: batch/v1, kind: Job",
            &format!("{{parallelism: 9, completions: 2, template: {{spec: {pod}}}}}"),
        );
    let label = |text: &str| read(text).0.unwrap().pools["ci"].common.labels["l"].clone();
    assert_eq!(
        json!(label(&text).cost),
        json!({"instances": 1, "cores": 4, "ram": 6144, "v.example/gpu": 6})
    );
    assert!(!label(&format!("{HEAD}# request\na: {{{{ node.id }}}}")).per_request);
    assert!(label(&format!("{HEAD}{{% if false %}}{{{{ request.id }}}}{{% endif %}}")).per_request);
}

#[test]
fn a_pod_cannot_take_the_name_of_the_labels_own() {
    let (provider, findings) = read("apiVersion: v1\nkind: Pod\nmetadata: {name: l}\n");
    assert!(
        provider.is_none() && findings[0].contains("has the name of the label's own pod"),
        "{findings:?}"
    );
}
