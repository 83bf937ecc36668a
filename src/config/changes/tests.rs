use super::*;
use crate::DRIVERS;
use crate::config::{Text, Texts};

const FILE: &str = "
labels: [{name: lint}, {name: vm}, {name: built}]
diskimages: [{name: noble}]
providers:
- name: k
  driver: kubernetes
  pools:
  - name: ci
    default-label-cpu: 2
    labels: [{name: lint, type: pod, image: one, cpu: 1, labels: {a: b, c: d}, env: [{name: A, value: hush}]}]
- name: sky
  cloud: sky
  diskimages: [{name: noble}]
  cloud-images: [{name: jammy, image-id: old}, {name: unused, image-id: idle}]
  pools:
  - name: main
    labels: [{name: vm, cloud-image: jammy, flavor-name: small}, {name: built, diskimage: noble, min-ram: 1}]
";

fn read(contents: String) -> Setup {
    let (setup, findings) =
        Texts { main: Text { name: "f".into(), contents }, secure: None }.parse(DRIVERS, &[]);
    setup.unwrap_or_else(|| panic!("{findings:?}"))
}

fn after(old: &str, new: &str) -> Vec<Change> {
    assert!(FILE.contains(old), "{old}");
    between(&read(FILE.to_owned()), &read(FILE.replacen(old, new, 1)))
}

#[test]
fn only_what_shapes_a_node_changes_its_recipe() {
    for (old, new, labels) in [
        ("image: one", "image: two", "k/ci/lint"),
        ("type: pod", "type: namespace", "k/ci/lint"),
        ("cpu: 1", "cpu: 1, python-path: /bin/python", "k/ci/lint"),
        ("default-label-cpu: 2", "default-label-memory: 64", "k/ci/lint"),
        ("default-label-cpu: 2", "node-attributes: {zone: east}", "k/ci/lint"),
        ("driver: kubernetes", "driver: kubernetes\n  context: other", "k/ci/lint"),
        ("driver: kubernetes", "driver: openshift", "k/ci/lint"),
        ("flavor-name: small", "flavor-name: large", "sky/main/vm"),
        ("image-id: old", "image-id: new", "sky/main/vm"),
        ("{name: noble}", "{name: noble, username: ci}", "sky/main/built"),
        ("name: main", "name: main\n    networks: [other]", "sky/main/built sky/main/vm"),
        ("name: main", "name: main\n    security-groups: [ssh]", "sky/main/built sky/main/vm"),
        ("cloud: sky", "cloud: sky\n  region-name: Two", "sky/main/built sky/main/vm"),
        ("cpu: 1", "cpu: 1000m, image-pull: IfNotPresent", ""),
        ("a: b, c: d", "c: d, a: b", ""),
        ("default-label-cpu: 2", "default-label-cpu: 4\n    max-servers: 3\n    priority: 1", ""),
        ("driver: kubernetes", "driver: kubernetes\n  launch-timeout: 9\n  max-concurrency: 2", ""),
        ("{name: lint}", "{name: lint, min-ready: 2}", ""),
        ("image-id: idle", "image-id: other", ""),
        ("flavor-name: small", "flavor-name: small, console-log: true", ""),
    ] {
        let changed = after(old, new).into_iter().filter(|it| it.changes_nodes).map(|it| it.name);
        assert_eq!(Vec::from_iter(changed).join(" "), labels, "{new}");
    }
}

#[test]
fn a_change_names_its_part_and_keys_and_shows_no_secret() {
    for (old, new, expected) in [
        ("image: one", "image: two", "Changed label k/ci/lint: image from one to two; its nodes will differ"),
        ("value: hush", "value: secret", "Changed label k/ci/lint: env; its nodes will differ"),
        (
            "name: main",
            "name: main\n    max-servers: 5",
            "Changed pool sky/main: max-servers from unset to 5",
        ),
        ("{name: vm}", "{name: vm, min-ready: 1}", "Changed label vm: min-ready from 0 to 1"),
        (
            "name: ci",
            "name: cd",
            "Added pool k/cd|Added label k/cd/lint|Removed pool k/ci|Removed label k/ci/lint",
        ),
        ("labels:", "# A comment\nlabels:", ""),
    ] {
        assert_eq!(Vec::from_iter(after(old, new).iter().map(Change::to_string)).join("|"), expected);
    }
}

/// Nodes store their recipes, so a change to these would replace every site's spare nodes at its upgrade.
#[test]
fn recipes_stay_the_same_from_release_to_release() {
    let setup = read(FILE.to_owned());
    let recipes = setup
        .pools()
        .flat_map(|(_, pool)| pool.labels.values())
        .map(|label| label.recipe.as_deref().unwrap());
    assert_eq!(Vec::from_iter(recipes), ["37f81ea64a50", "8e582108f28e", "62bd65df8a55"]);
}
