use super::*;
use crate::config::Text;

fn check_with(main: &str, secure: Option<&str>, strict: bool) -> String {
    let text = |name: &str, contents: &str| Text { name: name.into(), contents: contents.into() };
    let texts = Texts { main: text("f", main), secure: secure.map(|secure| text("secure", secure)) };
    let (_, findings) = texts.parse(crate::DRIVERS, &[("NODEPOOL_X".into(), "hunter2 hunter3".into())]);
    judge(findings, &texts, strict).iter().map(|verdict| format!("{verdict}\n")).collect()
}

/// The findings, without their snippets.
fn check(main: &str, strict: bool) -> Vec<String> {
    check_with(main, None, strict).lines().filter(|line| !line.starts_with(' ')).map(Into::into).collect()
}

fn pool(driver: &str, keys: &str) -> String {
    format!(
        "labels: [{{name: small}}, {{name: Big_1}}]
diskimages: [{{name: debian}}, {{name: base, abstract: true}}]
providers: [{{name: p, driver: {driver}, pools: [{{{keys}}}]}}]"
    )
}

fn pod(keys: &str) -> String {
    pool(
        "openshift, context: c",
        &format!("name: ci, labels: [{{name: small, type: pod, image: i, {keys}}}]"),
    )
}

fn server(provider: &str, label: &str) -> String {
    pool(&format!("openstack, cloud: c, {provider}"), &format!("name: ci, labels: [{{{label}}}]"))
}

const STOCK: &str = "cloud-images: [{name: stock}]";

#[test]
fn what_nodepools_validator_misses_fails_only_when_strict() {
    let kubernetes = |keys: &str| pool("kubernetes", keys);
    let loads = [
        ("labels: [{name: a}, {name: a}]".to_owned(), "a is repeated"),
        ("providers: [{name: a, driver: ibmvpc}]".to_owned(), "a is left out"),
        ("tenant-resource-limits: [{tenant-name: a, max-server: 1}]".to_owned(), "did you mean max-servers?"),
        (kubernetes("name: My_Pool, labels: []"), "My_Pool is no DNS label"),
        (kubernetes(&format!("name: {}, labels: []", "a".repeat(53))), "use up to 52"),
        (kubernetes("name: ci, labels: [{name: Big_1, type: pod, image: i}]"), "cannot name a container"),
        (kubernetes("name: ci, labels: [{name: Big_1, type: pod, spec: {a: 1}}]"), "cannot name a pod"),
        (
            kubernetes("name: ci, max-ram: 1, labels: [{name: Big_1, type: namespace}]"),
            "no label here has memory",
        ),
        (
            kubernetes(
                "name: ci, max-resources: {seat: 1}, labels: [{name: small, type: namespace, extra-resources: {seats: 1}}]",
            ),
            "did you mean seats?",
        ),
        (pod("cpu: -1"), "expected a number of cores"),
        (pod("dynamic-labels: {a: '{request.id'}"), "not closed"),
        (pod("dynamic-labels: {a: '{request.tenant}'}"), "has no attribute tenant"),
        (pod("dynamic-labels: {a: '{request.requestor_data[job]}'}"), "has no [job]"),
        (pod("image-pull-secrets: [{name: a, other: b}]"), "unknown key"),
        (server(STOCK, "name: small, min-ram: 1, diskimage: debian"), "there is no diskimage debian"),
        (server(STOCK, "name: small, min-ram: 0, cloud-image: stock"), "neither flavor-name nor"),
        (
            server(STOCK, "name: small, min-ram: 1, cloud-image: stock")
                .replace("name: ci", "name: ci, max-volumes: 1"),
            "no label here has a volume",
        ),
    ];
    let refused = [
        ("zookeeper-servers: [{port: 1}]".to_owned(), "host: missing"),
        ("zookeeper-servers: [{host: '%(NODEPOOL_UNSET)'}]".to_owned(), "is not set"),
        ("zookeeper-servers: [{host: a, chroot: b}]".to_owned(), "expected a path"),
        ("zookeeper-tls: {ca: a, cert: b}".to_owned(), "key: missing"),
        ("webapp: {port: 70000}".to_owned(), "is not between"),
        ("tenant-resource-limits: [{max-ram: 1}]".to_owned(), "tenant-name: missing"),
        ("diskimages: [{name: a, parent: a}]".to_owned(), "form a circle"),
        (kubernetes("name: ci, labels: [{name: smal, type: namespace}]"), "did you mean small?"),
        (pool("static", "name: ci, nodes: [{name: h, labels: smal}]"), "did you mean small?"),
        (pool("static", "nodes: []"), "name: missing"),
        (pod("image-pull-secrets: [a]"), "expected a mapping"),
        (server(STOCK, "name: small, min-ram: 1, cloud-image: stok"), "did you mean stock?"),
        (server("diskimages: [{name: base}]", "name: small, min-ram: 1, diskimage: base"), "is abstract"),
    ];
    for (cases, is_refused) in [(&loads[..], false), (&refused[..], true)] {
        for (text, expected) in cases {
            for (strict, severity) in [(false, "warning"), (true, "error")] {
                let found = check(text, strict);
                let [only] = &found[..] else { panic!("{text}: {found:?}") };
                assert!(only.starts_with(severity) && only.contains(expected), "{text}: {only}");
                assert_eq!(
                    only.ends_with("(the launcher refuses this file)"),
                    is_refused && !strict,
                    "{only}"
                );
            }
        }
    }
}

#[test]
fn what_nodepools_validator_catches_fails() {
    for (text, expected) in [
        ("lables: []".to_owned(), "did you mean labels?"),
        ("labels: [{min-ready: 1}]".to_owned(), "name: missing"),
        ("labels:\u{a0}[]\nproviders: []".to_owned(), "no-break space"),
        ("zookeeper-servers: [{host: [a]}]".to_owned(), "expected text"),
        ("diskimages: [{name: a}, {name: a}]".to_owned(), "a is repeated"),
        ("diskimages: [{name: base}, {name: a, parent: bas}]".to_owned(), "did you mean base?"),
        ("providers: [{name: a, driver: kubernets}]".to_owned(), "did you mean kubernetes?"),
        ("providers: [{name: a, context: c}]".to_owned(), "driver: not set, so a is read as an openstack"),
        (pod("memory: 2GB"), "or a quantity such as 512Mi or 2Gi"),
        (pod("spec: {a: 1}"), "has no effect beside spec"),
        (server(STOCK, "name: smal, min-ram: 1, cloud-image: stock"), "did you mean small?"),
        (server(STOCK, "name: small, cloud-image: stock"), "neither flavor-name nor"),
        (server(STOCK, "name: small, min-ram: 1, diskimage: other"), "not in the top-level diskimages"),
        (
            server("diskimages: [{name: debain}]", "name: small, min-ram: 1, diskimage: debain"),
            "mean debian?",
        ),
    ] {
        let found = check(&text, false);
        assert!(found.iter().any(|it| it.starts_with("error") && it.contains(expected)), "{text}: {found:?}");
    }
}

#[test]
fn a_sound_fragment_passes_when_strict() {
    let templates =
        "{a: '{request.requestor_data[job_name]}', b: '{request.labels[1]}{request.created_time:.0f}'}";
    assert_eq!(check(&pod(&format!("dynamic-labels: {templates}")), true), [""; 0]);
}

#[test]
fn snippets_show_the_file_as_written_and_no_secret() {
    let main = "\u{feff}zookeeper-servers:\r\n  - host: %(NODEPOOL_X)\r\n    prot: 1\r\n";
    let expected = r#"warning: f:2:5: zookeeper-servers[0].host: "%(NODEPOOL_X)" is neither a DNS name nor an address (the launcher refuses this file)
    2 |   - host: %(NODEPOOL_X)
      |     ^
error: f:3:5: zookeeper-servers[0].prot: unknown key; did you mean port?
    3 |     prot: 1
      |     ^
warning: secure:1:1: password: unknown key
"#;
    assert_eq!(check_with(main, Some("password: hunter4"), false), expected);
}

#[test]
fn no_line_with_a_secret_is_shown() {
    for main in [
        "labels: [{name: a, pasword: x, password: hunter2}]",
        "labels:\n  - name: a\n    pasword: hunter2",
        "labels: [{name: a, passwd: hunter2}]",
        "labels: [{name: a,'customdata' : hunter2}]",
        "labels:\n  - {name: a, env: [{name: T, secureValue: hunter2}]}",
        "labels:\n  - name: a\n    secret:\n\n      file: hunter2: x",
        "labels:\n  - name: a\n    user-data: \"a\n      hunter2\\q\"",
    ] {
        let report = check_with(main, None, false);
        assert!(report.starts_with("error: f:") && !report.contains("hunter2"), "{report}");
    }
    let report = check_with("labels:\n  - name: a\n    password: x\n    typo: 1", None, false);
    assert!(report.contains("4 |     typo: 1"), "{report}");
}

#[test]
fn a_long_line_is_cut_around_its_column() {
    let Snippet { text, offset } =
        Snippet::new(&format!("{}\u{1b}x{}", "é".repeat(500), "b".repeat(500)), 502);
    assert_eq!((text.chars().count(), &text[2 * (offset - 1)..][..3]), (2 * REACH, " xb"));
}
