use slipway_driver::{CallLimits, ExternalRef, NodeInfo, ProviderStatus, ReadyNode};
use slipway_keyscan::{Answer, HostKey};
use slipway_yaml::Severity;
use tokio::net::TcpSocket;

use super::*;
use crate::host::Host;

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBWYULIfdpzXEifwr1ohpyjtUt1nbWkeP7tB/+ZiCnhP";
const OTHER_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIB8z8kbt7PTipmYtP1ieTJVrBgUYGxTznLFvhpYnGH1Q";

/// The provider, and the paths of the warnings.
fn read(text: &str) -> (Provider, Vec<String>) {
    let (provider, findings) = slipway_yaml::read("f", text, |it| Provider::read(&"rack".into(), it));
    let provider = provider.unwrap_or_else(|| panic!("{findings:#?}"));
    let warnings = findings.into_iter().filter(|finding| finding.severity == Severity::Warning);
    (provider, warnings.map(|finding| finding.path).collect())
}

/// The host, and the keys that got a warning.
fn host(keys: &str) -> (Arc<Host>, Vec<String>) {
    let (mut provider, warnings) = read(&format!("pools: [{{name: p, nodes: [{{name: h, {keys}}}]}}]"));
    let warnings = warnings.iter().map(|path| path.replace("pools[0].nodes[0].", "")).collect();
    (provider.hosts.pop_first().unwrap().1, warnings)
}

#[test]
fn labels_are_a_list_or_words() {
    for labels in ["[b, a]", "b a", "' b  a b'"] {
        assert_eq!(host(&format!("labels: {labels}")).0.common.labels, ["b".into(), "a".into()], "{labels}");
    }
}

#[test]
fn the_port_has_two_names() {
    for (keys, port) in [("", 22), ("ssh-port: 23", 23), ("ssh-port: 23, connection-port: '24'", 24)] {
        let (host, warnings) = host(&format!("labels: a, {keys}"));
        assert_eq!((host.id.port, warnings.len()), (port, 0), "{keys}");
    }
}

#[test]
fn a_senseless_number_is_replaced_with_a_warning() {
    for (key, value, slots) in
        [("max-parallel-jobs", "-1", 0), ("max-parallel-jobs", ".inf", 10_000), ("timeout", "0", 1)]
    {
        let (host, warnings) = host(&format!("labels: a, {key}: {value}"));
        assert_eq!((host.common.slots, host.timeout.as_secs(), warnings), (slots, 5, vec![key.to_owned()]));
    }
}

#[test]
fn the_configuration_decides_which_keys_zuul_gets() {
    let answer = Ok(Answer { address: [127, 0, 0, 1].into(), keys: HostKey::find_in(KEY) });
    for (keys, expected, warns) in [
        ("host-key: ''", Some(vec![KEY]), false),
        ("host-key: 'OWN root@h'", Some(vec![KEY]), false),
        (r##"host-key: "# h:22 SSH-2.0\nh OWN\n# OTHER\n""##, Some(vec![KEY]), false),
        ("host-key: OTHER", None, false),
        ("host-key: [OWN, OTHER]", None, false),
        ("host-key: [OWN, ssh-rsa AAAA]", None, true),
        ("host-key: '# OWN'", None, true),
        ("host-key: 'OTHER root@h', host-key-checking: false", Some(vec![OTHER_KEY]), false),
        ("host-key: ssh-new AAAA, host-key-checking: false", Some(vec!["ssh-new AAAA"]), true),
        ("host-key: OTHER, connection-type: winrm", Some(vec![]), false),
    ] {
        let (host, warnings) =
            host(&format!("labels: a, {}", keys.replace("OWN", KEY).replace("OTHER", OTHER_KEY)));
        let given = host
            .judge(&answer, Some(&[KEY.to_owned()]))
            .unwrap()
            .ok()
            .map(|info| info.host_keys.as_ref().unwrap().join("\n"));
        assert_eq!((given, !warnings.is_empty()), (expected.map(|it| it.join("\n")), warns), "{keys}");
    }
}

#[test]
fn a_job_gets_only_the_keys_that_are_pinned_or_remembered() {
    const ECDSA: &str = "ecdsa-sha2-nistp256 AAAAE2VjZHNhLXNoYTItbmlzdHAyNTYAAAAIbmlzdHAyNTYAAABBBIemv+nRVERqAHoFvE3qvjBuaPIWOgP/BlPV6ApiivMsi+bncfrXQsonlyCkgVcF52950sxTaiC32Tz3/ATYuY0=";
    let given = |keys: &str, shown: &[&str], known: Option<&[&str]>| {
        let answer = Ok(Answer { address: [127, 0, 0, 1].into(), keys: HostKey::find_in(&shown.join(" ")) });
        let known = known.map(|known| Vec::from_iter(known.iter().map(|key| key.to_string())));
        match host(&format!("labels: a, {keys}")).0.judge(&answer, known.as_deref()) {
            None => "unknown".to_owned(),
            Some(Ok(info)) => info.host_keys.as_ref().unwrap().join(" "),
            Some(Err(error)) => {
                error.message.contains("`slipway accept-key h`").then_some("stopped").unwrap().to_owned()
            }
        }
    };
    assert_eq!(given(&format!("host-key: {KEY}"), &[KEY, ECDSA], None), KEY);
    assert_eq!(given("", &[KEY], None), "unknown");
    assert_eq!(given("", &[KEY, ECDSA], Some(&[KEY])), KEY);
    assert_eq!(given("", &[KEY], Some(&[KEY, ECDSA])), KEY);
    assert_eq!(given("", &[OTHER_KEY, ECDSA], Some(&[KEY, ECDSA])), "stopped");
    assert_eq!(given("", &[ECDSA], Some(&[KEY])), "stopped");
    assert_eq!(given("accept-changed-host-key: true", &[OTHER_KEY], Some(&[KEY])), OTHER_KEY);
}

#[test]
fn a_repeated_host_replaces_the_earlier_in_any_pool() {
    let (provider, warnings) = read(
        "
        pools:
          - {name: old, nodes: [{name: h, labels: a}, {name: h, labels: b, username: other}]}
          - {name: new, nodes: [{name: h, labels: c}]}
        ",
    );
    assert_eq!(warnings, ["pools[1].nodes[0].name"]);
    for (pool, label) in [("old", "b"), ("new", "c")] {
        let pool = &provider.pools[pool];
        assert_eq!(Vec::from_iter(pool.labels.keys().map(|it| &**it)), [label]);
        assert_eq!(pool.hosts.as_ref().unwrap().ids().count(), 1);
    }
}

#[test]
fn a_label_is_checked_before_use_if_any_of_its_hosts_is_probed() {
    let (provider, _) = read(
        "
        pools:
          - name: p
            nodes:
              - {name: a, labels: mixed}
              - {name: b, labels: [mixed, trusted], host-key-checking: false}
              - {name: c, labels: windows, host-key-checking: false, connection-type: winrm}
        ",
    );
    let checked_before_use =
        ["mixed", "trusted", "windows"].map(|label| provider.pools["p"].labels[label].checked_before_use);
    assert_eq!(checked_before_use, [true, false, true]);
}

async fn status_when(backend: &dyn Backend, condition: impl Fn(&ProviderStatus) -> bool) -> ProviderStatus {
    loop {
        let status = backend.probe().await.unwrap();
        if condition(&status) {
            return status;
        }
        tokio::time::timeout(Duration::from_secs(90), backend.alert()).await.expect("no alert");
    }
}

#[tokio::test]
async fn users_of_one_port_share_its_probes_and_its_fate() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    let entry = format!("name: 127.0.0.1, connection-port: {port}, connection-type: winrm, labels: a");
    let nodes = ["u1", "u2", "u3", "u4"].map(|user| format!("{{{entry}, username: {user}}}")).join(", ");
    let (provider, _) = read(&format!("pools: [{{name: p, nodes: [{nodes}]}}]"));
    let backend = Arc::new(provider).backend(Calls::new(CallLimits::default()));

    let status = status_when(&*backend, |status| !status.labels.is_empty()).await;
    let why = status.labels[&("p".into(), "a".into())].clone().unwrap_err().message;
    assert!(
        why.contains(&format!("u1@127.0.0.1 port {port}: cannot connect: connection refused; ")),
        "{why}"
    );
    assert!(why.ends_with("; and 1 more)"), "{why}");

    let listener = socket.listen(16).unwrap().into_std().unwrap();
    let status = status_when(&*backend, |status| status.labels.is_empty()).await;
    let nodes = Vec::from_iter(status.hosts.into_values().map(|info| ReadyNode {
        resource: ExternalRef { node: "0000000001".into(), pool: "p".into(), ..ExternalRef::default() },
        label: "a".into(),
        info: NodeInfo::clone(&info.unwrap()),
    }));
    let (first, second) = tokio::join!(backend.check(&nodes[0]), backend.check(&nodes[1]));
    assert_eq!((first.as_ref(), second.as_ref()), (Ok(&nodes[0].info), Ok(&nodes[1].info)));
    assert_eq!(listener.incoming().map_while(Result::ok).count(), 2, "one retry and one check");

    drop(listener);
    assert!(backend.check(&nodes[2]).await.is_err());
    assert!(backend.probe().await.unwrap().hosts.values().all(Result::is_err));
}
