use std::sync::Arc;

use slipway_driver::{
    Backend, CallLimits, Calls, Label, LaunchSpec, Part, Pool, PoolName, ProviderConfig, ProviderName,
    Settings,
};
use slipway_model::config::{Server, Tls, ZooKeeper};
use slipway_yaml::MAX_BYTES;

use super::*;

/// A driver whose pools have labels and nothing else.
#[derive(Debug)]
struct Tiny;

impl Driver for Tiny {
    fn name(&self) -> &'static str {
        "tiny"
    }

    fn read(&self, _: &ProviderName, provider: &Section) -> ProviderConfig {
        let pool = |(name, pool): (PoolName, Section)| {
            let labels = pool.named_as("labels").into_iter().map(|(name, _)| (name, Label::default()));
            (name, Pool { labels: labels.collect(), ..Pool::read(&pool, Resources::default()) })
        };
        let pools = provider.named_as("pools").into_iter().map(pool).collect();
        ProviderConfig {
            pools,
            attempts: 1,
            launch_timeout: slipway_driver::LaunchTimeout::EachAttempt(Duration::ZERO),
            settings: Arc::new(Self),
        }
    }

    fn schema_sample(&self) -> &'static str {
        "pools: [{name: a, labels: [{name: a}]}]"
    }
}

impl Settings for Tiny {
    fn backend(self: Arc<Self>, _: Calls) -> Arc<dyn Backend> {
        unreachable!("reading a file makes no backend")
    }

    fn preview(&self, _: &LaunchSpec) -> slipway_driver::Result<Vec<Part>> {
        unreachable!("reading a file previews nothing")
    }
}

fn parse_with(main: &str, secure: Option<&str>, variables: &[(&str, &str)]) -> (Option<Setup>, Vec<String>) {
    let text = |name: &str, contents: &str| Text { name: name.into(), contents: contents.into() };
    let texts = Texts { main: text("main", main), secure: secure.map(|secure| text("secure", secure)) };
    let environment: Vec<_> = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let (config, findings) = texts.parse(&[&Tiny], &environment);
    (config, findings.iter().map(|finding| format!("{} {finding}", finding.severity)).collect())
}

fn parse(main: &str) -> (Option<Setup>, Vec<String>) {
    parse_with(main, None, &[])
}

fn clean(main: &str) -> Setup {
    let (config, findings) = parse(main);
    assert_eq!(findings, [""; 0]);
    config.unwrap()
}

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn server(host: &str, port: u16) -> Server {
    Server { host: host.into(), port }
}

#[test]
fn empty_sections_are_absent_ones() {
    for text in ["{}", "labels:\nproviders:\nzookeeper-tls:", "labels: {}\nzookeeper-tls: {}\nwebapp: {}"] {
        assert_eq!(format!("{:?}", clean(text)), format!("{:?}", Setup::default()), "{text}");
    }
}

#[test]
fn zookeeper_settings() {
    let config = clean(
        "
        zookeeper-servers:
          - {host: zk_1.example., chroot: /ci/}
          - {host: '2001:db8::1', port: '2181', chroot: /ci}
          - {host: '[::1]'}
        zookeeper-tls: {ca: a, cert: b, key: c, verify-hostname: yes}
        zookeeper-timeout: 2.5",
    );
    let expected = ZooKeeper {
        servers: vec![server("zk_1.example.", 2281), server("2001:db8::1", 2181), server("::1", 2281)],
        chroot: Some("/ci".into()),
        tls: Some(Tls { ca: "a".into(), cert: "b".into(), key: "c".into(), verify_hostname: Some(true) }),
        timeout: Duration::from_millis(2500),
    };
    assert_eq!(config.zookeeper, expected);
}

#[test]
fn zero_or_less_switches_a_policy_off() {
    let config = clean(
        "
        max-hold-age: -1
        labels:
          - {name: none, min-ready: -1, max-ready-age: 0}
          - {name: some, min-ready: 2, max-ready-age: 60}",
    );
    assert_eq!((config.max_hold_age, config.labels["none"]), (None, LabelPolicy::default()));
    assert_eq!(
        config.labels["some"],
        LabelPolicy { min_ready: 2, max_ready_age: Some(seconds(60)), ..LabelPolicy::default() }
    );
    assert_eq!(clean("max-hold-age: 5").max_hold_age, Some(seconds(5)));
}

#[test]
fn max_ready_and_its_budget_are_checked() {
    let policy = clean("labels: [{name: a, min-ready: 1, max-ready: 5}]").labels["a"];
    assert_eq!((policy.max_ready, policy.idle_budget), (Some(5), 0.2));
    for (keys, severity, message) in [
        ("min-ready: 3, max-ready: 2", "error", "it is below min-ready, which is 3"),
        ("max-ready: 2, idle-budget: -1", "error", "such as 0.2 for 20%"),
        ("max-ready: 2, idle-budget: 20%", "error", "such as 0.2 for 20%"),
        ("max-ready: 2, idle-budget: 0", "warning", "no spare nodes are kept beyond min-ready"),
        ("max-ready: 2, idle-budget: 20", "warning", "20% is written 0.2"),
        ("idle-budget: 0.1", "warning", "it has no effect without max-ready"),
    ] {
        let (_, findings) = parse(&format!("labels: [{{name: a, {keys}}}]"));
        assert!(
            matches!(&findings[..], [only] if only.starts_with(severity) && only.contains(message)),
            "{findings:?}"
        );
    }
}

#[test]
fn tenant_limits_are_by_resource() {
    let (config, findings) = parse(
        "tenant-resource-limits:
          - {tenant-name: acme, max-servers: 0, cores: 3, max-cores: 2, max-ram: .inf, max-volume-gb: 9, gpu: 1}",
    );
    let expected = Resources::from_iter([("instances", 0), ("cores", 3), ("volume-gb", 9), ("gpu", 1)]);
    assert_eq!(config.unwrap().tenants["acme"], expected);
    assert!(matches!(&findings[..], [only] if only.contains("gpu: no label in this file")), "{findings:?}");
}

#[test]
fn common_provider_keys() {
    let config = clean(
        "
        labels: [{name: small}]
        providers:
          - {name: plain, driver: tiny, max-concurrency: -1}
          - name: tuned
            driver: tiny
            priority: 5
            max-concurrency: 0
            rate-limit: 0.5
            max-calls-in-flight: 4
            call-timeout: 7
            pools: [{name: main, labels: [{name: small}]}]",
    );
    let keys = |name: &str| {
        let provider = &config.providers[name];
        (provider.priority, provider.max_concurrency, config.backends[name].call_limits)
    };
    assert_eq!(keys("plain"), (100, None, CallLimits::default()));
    assert_eq!(
        keys("tuned"),
        (5, Some(0), CallLimits { gap: Some(seconds(2)), in_flight: 4, deadline: Some(seconds(7)) })
    );
    assert!(config.providers["tuned"].pools["main"].labels.contains_key("small"));
}

#[test]
fn a_providers_source_follows_its_meaning() {
    let source = |text| parse(text).0.unwrap().backends["a"].source.clone();
    let plain = source("providers: [{name: a, driver: tiny, priority: 1}]");
    assert_eq!(plain, source("x: &x {priority: 1}\n# moved\nproviders: [{<<: *x, driver: tiny, name: a}]"));
    assert_ne!(plain, source("x: &x {priority: 2}\nproviders: [{<<: *x, driver: tiny, name: a}]"));
}

#[test]
fn a_missing_driver_costs_only_its_provider() {
    let (config, findings) = parse(
        "providers:
- {name: cloud, region-name: east, pools: [{name: main, labels: [{name: undeclared}]}]}
- {name: ours, driver: tiny, rate: 10}",
    );
    assert_eq!(config.unwrap().config.providers.into_keys().collect::<Vec<_>>(), ["ours".into()]);
    let expected = [
        "warning main:2:3: providers[0].driver: there is no driver openstack, only tiny",
        "note main:3:30: providers[1].rate: has no effect, as in Nodepool 11; rate-limit sets the calls a second",
    ];
    assert_eq!(findings, expected);
}

#[test]
fn errors_name_their_place() {
    let cases = [
        ("# nothing yet\n", "1:1: the file is empty"),
        ("zookeeper-servers: [{port: 1}]", "1:21: zookeeper-servers[0].host: missing"),
        (
            "zookeeper-servers: [{host: 'zk:2281'}]",
            "host: \"zk:2281\" is neither a DNS name nor an address; a port",
        ),
        ("zookeeper-servers: [{host: a, chroot: ci}]", "1:31: zookeeper-servers[0].chroot: expected a path"),
        (
            "zookeeper-servers: [{host: a, chroot: /x}, {host: b, chroot: /}]",
            "[1].chroot: an earlier server has /x",
        ),
        ("zookeeper-tls: {ca: a, cert: b}", "1:1: zookeeper-tls.key: missing; expected a path"),
        ("tenant-resource-limits: [{tenant-name: a, gpu: many}]", "[0].gpu: expected a number, found text"),
        ("providers: [{name: a, driver: tiny, rate-limit: 0}]", "rate-limit: must be at least 0.001"),
        ("providers: [{name: a, driver: tiny, max-calls-in-flight: 0}]", "in-flight: must be at least 1"),
        ("providers: [{name: a, driver: tiny, call-timeout: 0}]", "call-timeout: must be at least 1 second"),
        (
            "providers:\n- {name: a, driver: tiny, pools: [{name: b, labels: [\n    {name: c}]}]}",
            "3:6: providers[0].pools[0].labels[0].name: the label c is not in the top-level labels",
        ),
    ];
    for (text, expected) in cases {
        let (config, findings) = parse(text);
        assert!(config.is_none(), "{text}");
        assert!(matches!(&findings[..], [only] if only.contains(expected)), "{text}: {findings:?}");
    }
}

#[test]
fn the_secure_file_replaces_whole_settings() {
    let main =
        "zookeeper-servers: [{host: '<fill in>', chroot: /old}]\nzookeeper-tls: {ca: a, cert: b, key: c}";
    let secure = "zookeeper-servers: [{host: zk}]\nzookeeper-tls: {}\nzookeeper-timeout: 1\ndiskimages: []";
    let (config, findings) = parse_with(main, Some(secure), &[]);
    let tls = Some(Tls { ca: "a".into(), cert: "b".into(), key: "c".into(), verify_hostname: None });
    assert_eq!(
        config.unwrap().zookeeper,
        ZooKeeper { servers: vec![server("zk", 2281)], tls, ..ZooKeeper::default() }
    );
    let expected = [
        "note main:1:1: zookeeper-servers: replaced as a whole by the secure file",
        "warning secure:3:1: zookeeper-timeout: ignored; only the main file can set it",
    ];
    assert_eq!(findings, expected);

    let (config, _) =
        parse_with("zookeeper-tls: {ca: a}", Some("zookeeper-tls: {ca: x, cert: y, key: z}"), &[]);
    assert_eq!(config.unwrap().config.zookeeper.tls.unwrap().ca.to_str(), Some("x"));
}

#[test]
fn the_secure_file_may_be_empty_but_not_wrong() {
    assert!(parse_with("{}", Some(""), &[]).0.is_some());
    let (config, findings) = parse_with("max-hold-age: x", Some("zookeeper-tls: x"), &[]);
    assert_eq!((config.is_some(), findings.len()), (false, 2));
    assert!(parse_with("{}", Some("zookeeper-tls: x"), &[]).0.is_none());
}

#[test]
fn variables_are_replaced_in_order_and_read_as_yaml() {
    let variables =
        [("NODEPOOL_ZK", "[{host: zk, port: %(NODEPOOL_PORT)}]"), ("NODEPOOL_PORT", "010"), ("X", "y")];
    let secure = "zookeeper-servers: %(NODEPOOL_ZK)";
    let config = parse_with("labels: [{name: a%(X)}]", Some(secure), &variables).0.unwrap();
    assert_eq!(config.zookeeper.servers, [server("zk", 8)]);
    assert!(config.labels.contains_key("a%(X)"));
}

#[test]
fn findings_keep_the_lines_as_written() {
    let text = "before: 1\r\nlabels: %(NODEPOOL_LABELS)\r\nafter: 1\r\n";
    let (_, findings) =
        parse_with(text, None, &[("NODEPOOL_LABELS", "\n- name: a\n  inside: 1\n- name: b\n")]);
    let expected = ["1:1: before", "2:9: labels[0].inside", "3:1: after"];
    assert_eq!(findings, expected.map(|place| format!("warning main:{place}: unknown key")));
}

#[test]
fn an_unset_variable_is_named() {
    let unset = "the environment variable NODEPOOL_X is not set";
    let (config, findings) = parse("# %(NODEPOOL_OLD)\nlabels: [{name: '%(NODEPOOL_X)'}] # %(NODEPOOL_OLD)");
    assert!(config.unwrap().labels.contains_key("%(NODEPOOL_X)"));
    assert_eq!(findings, [format!("warning main:2:18: {unset}")]);
    for text in ["max-hold-age: %(NODEPOOL_X)", "zookeeper-servers: [{host: '%(NODEPOOL_X)'}]"] {
        let (_, findings) = parse(text);
        assert!(
            matches!(&findings[..], [only] if only.starts_with("error main:1:") && only.contains(unset)),
            "{findings:?}"
        );
    }
}

#[test]
fn substitution_cannot_pass_the_size_limit() {
    let (many, large) = ("%(NODEPOOL_B)".repeat(1 << 16), "x".repeat(1 << 20));
    let (_, findings) =
        parse_with("a: %(NODEPOOL_A)", None, &[("NODEPOOL_A", &many), ("NODEPOOL_B", &large)]);
    assert_eq!(findings, ["error main:1:4: with %(NODEPOOL_B) replaced, the file is larger than 8 MiB"]);
}

#[test]
fn files_are_compared_by_content_and_refused_with_a_cause() {
    let directory = tempfile::tempdir().unwrap();
    let files = Files { main: directory.path().join("nodepool.yaml"), secure: None };
    let read = |bytes: &[u8]| {
        std::fs::write(&files.main, bytes).unwrap();
        files.read().map_err(|error| format!("{error:#}"))
    };
    assert!(read(b"a: 1") == read(b"a: 1") && read(b"a: 1") != read(b"a: 2"));
    assert!(read(b"\xff\xfea\0").err().unwrap().contains("nodepool.yaml: it is not UTF-8"));
    assert!(read(&vec![b' '; MAX_BYTES + 1]).err().unwrap().ends_with("it is larger than 8 MiB"));
}

#[test]
fn a_diskimage_inherits_what_it_leaves_empty() {
    let config = clean(
        "diskimages:
          - {name: base, abstract: true, username: ci, shell-type: csh, elements: [vm]}
          - {name: debian, parent: base, python-path: /usr/bin/python3, pause: true}
          - {name: trixie, parent: debian, username: '', shell-type: sh}
          - {name: bare}",
    );
    let images = config.diskimages.iter().map(|(name, it)| {
        format!("{name} {} {} {:?} {}", it.username, it.python_path, it.shell_type, it.paused)
    });
    let expected = [
        "bare zuul auto None false",
        "debian ci /usr/bin/python3 Some(\"csh\") true",
        "trixie ci /usr/bin/python3 Some(\"sh\") true",
    ];
    assert_eq!(Vec::from_iter(images), expected);
}

#[test]
fn a_missing_or_circular_parent_is_an_error() {
    let (config, findings) = parse("diskimages:\n- {name: a, parent: a}\n- {name: b, parent: c}");
    assert!(config.is_none());
    assert!(findings[0].ends_with("the parents of a form a circle"), "{findings:?}");
    assert!(findings[1].ends_with("there is no diskimage c"), "{findings:?}");
}
