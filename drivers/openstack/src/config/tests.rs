use std::sync::Arc;

use serde_json::json;
use slipway_driver::{Claim, Connection, RequestFacts, Stamp};
use slipway_yaml::Severity;

use super::*;

/// The provider unless there was an error, and the paths of all warnings and errors.
fn read(text: &str) -> (Option<Provider>, Vec<String>) {
    let (provider, findings) = slipway_yaml::read("f", text, |root| Provider::read(&"sky".into(), root));
    let faults = findings.into_iter().filter(|finding| finding.severity != Severity::Note);
    (provider, faults.map(|finding| finding.path).collect())
}

fn with_label(pool: &str, label: &str) -> (Option<Provider>, Vec<String>) {
    read(&format!(
        "
        diskimages: [{{name: built, config-drive: true, connection-type: winrm, pause: true}}]
        cloud-images: [{{name: stock, username: debian}}]
        pools: [{{name: p, labels: [{{name: l, {label}}}], {pool}}}]
        "
    ))
}

/// One pool `p` with one label `l`, and the images `built` and `stock`.
pub fn provider(pool: &str, label: &str) -> Provider {
    let (provider, faults) = with_label(pool, label);
    assert_eq!(faults, [""; 0]);
    provider.unwrap()
}

pub fn launch() -> LaunchSpec {
    let request = RequestFacts {
        id: "200-0000000001".into(),
        labels: vec!["l".into()],
        requestor: None,
        requestor_data: json!({"job_name": "j".repeat(300)}),
        relative_priority: 0,
        event_id: None,
        created_time: None,
        tenant_name: Some("acme".into()),
    };
    LaunchSpec {
        slot: None,
        node: "0000000007".into(),
        pool: "p".into(),
        label: "l".into(),
        request: Arc::new(request),
        zone: None,
        image: None,
        adopted: false,
        claim: Claim { stamp: Stamp { site: "here".into(), record: "15".into() }, is_legacy: false },
        location: Default::default(),
    }
}

#[test]
fn defaults_are_those_of_nodepool() {
    let provider = provider("", "cloud-image: stock, flavor-name: small");
    let (pool, label) = provider.label_of(&launch()).unwrap();
    assert_eq!(
        (provider.attempts, provider.boot_timeout.as_secs(), provider.launch_timeout.as_secs()),
        (3, 60, 3600)
    );
    assert!(provider.sweeps_ports);
    assert!(pool.auto_floating_ip && label.host_key_checking && !provider.clean_floating_ips);
    let expected = NodeInfo {
        image_id: Some("stock".into()),
        username: Some("debian".into()),
        python_path: Some("auto".into()),
        connection_type: Some("ssh".into()),
        connection_port: Some(Connection::Port(22)),
        ..NodeInfo::default()
    };
    assert_eq!(provider.initial_info(&launch()), expected);
}

#[test]
fn a_label_overrides_its_pool() {
    let pool = "networks: [a, b], host-key-checking: false, max-cores: 0, max-volumes: 0, max-volume-gb: 80";
    for (keys, networks, checking) in [("", 2, false), ("networks: [], host-key-checking: true", 0, true)] {
        let provider =
            provider(pool, &format!("diskimage: built, min-ram: 1, boot-from-volume: true, {keys}"));
        let (pool, label) = provider.label_of(&launch()).unwrap();
        let server = provider.server_labels().next().unwrap();
        assert_eq!((server.networks.len(), label.host_key_checking), (networks, checking));
        assert_eq!(provider.initial_info(&launch()).connection_port, Some(Connection::Port(5986)));
        assert_eq!(json!(pool.common.limits), json!({"cores": 0, "volume-gb": 80}));
        let common = &pool.common.labels["l"];
        assert_eq!((common.image.as_deref(), common.cost.amount(VOLUME_GB)), (Some("built"), 50.into()));
    }
}

#[test]
fn a_cloud_image_goes_by_its_id_or_else_by_a_name() {
    for (keys, expected) in [
        ("", ImageSource::Lookup("stock".into())),
        ("image-name: other", ImageSource::Lookup("other".into())),
        ("image-id: abc", ImageSource::Id("abc".into())),
        ("image-id: abc, image-name: other", ImageSource::Id("abc".into())),
    ] {
        let pools = "pools: [{name: p, labels: [{name: l, cloud-image: stock, min-ram: 1}]}]";
        let (provider, _) = read(&format!("{{cloud-images: [{{name: stock, {keys}}}], {pools}}}"));
        assert_eq!(provider.unwrap().server_labels().next().unwrap().image.source, expected, "{keys}");
    }
}

#[test]
fn a_file_that_nodepool_loads_is_loaded() {
    for (keys, key, loads) in [
        ("min-ram: 1, key-name: k", "name", true),
        ("cloud-image: stock, userdata: u", "name", true),
        ("min-ram: 1, diskimage: other", "diskimage", true),
        ("min-ram: 1, diskimage: built, cloud-image: stock", "cloud-image", true),
        ("min-ram: 1, diskimage: built, instance-properties: {a: [1]}", "instance-properties", true),
        ("min-ram: 1, cloud-image: other", "cloud-image", false),
    ] {
        let (provider, faults) = with_label("", keys);
        assert_eq!(
            (provider.is_some(), faults),
            (loads, vec![format!("pools[0].labels[0].{key}")]),
            "{keys}"
        );
    }
}
