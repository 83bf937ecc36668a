use slipway_yaml::Severity;

use super::*;

fn read(provider: &str, pool: &str, label: &str) -> (Option<Provider>, Vec<String>) {
    let text = format!(
        "<<: [{{{provider}}}, {{region-name: us-east-1}}]
cloud-images: [{{name: stock, image-id: ami-1, username: admin}}]
diskimages: [{{name: built, shell-type: csh}}]
pools: [{{name: main, labels: [{{name: vm, key-name: zuul, {label}}}], {pool}}}]"
    );
    let (provider, findings) = slipway_yaml::read("f", &text, |root| Provider::read(&"sky".into(), root));
    (provider, findings.into_iter().filter(|it| it.severity != Severity::Note).map(|it| it.message).collect())
}

pub const PLAIN: &str = "cloud-image: stock, instance-type: t3.medium";

pub fn provider(pool: &str, label: &str) -> Provider {
    let (provider, findings) = read("", pool, label);
    assert_eq!(findings, [""; 0]);
    provider.unwrap()
}

#[test]
fn each_contradiction_is_one_error() {
    let host = &format!("{PLAIN}, dedicated-host: true");
    for (provider, pool, label, words) in [
        ("region-name: us-east-1a", "", PLAIN, "expected a region"),
        ("region-name: evil.example/x1", "", PLAIN, "expected a region"),
        ("rate: 0", "", PLAIN, "must be at least"),
        ("", "subnet-id: a, subnet-ids: [b]", PLAIN, "give either this or subnet-id"),
        ("", "", host, "availability-zone"),
        ("", "availability-zone: z", &format!("{host}, use-spot: true"), "a spot instance cannot"),
        ("", "", "cloud-image: stok, instance-type: t", "did you mean"),
        ("", "", "cloud-image: stock", "either instance-type or fleet"),
        (
            "",
            "",
            "cloud-image: stock, fleet: {instance-types: [], allocation-strategy: prioritized}",
            "at least one",
        ),
        (
            "",
            "",
            "cloud-image: stock, fleet: {instance-types: [t], allocation-strategy: diversified}",
            "use-spot: false",
        ),
        ("", "", &format!("{PLAIN}, imdsv2: yes please"), "expected one of required, optional"),
    ] {
        let (_, findings) = read(provider, pool, label);
        assert!(findings.len() == 1 && findings[0].contains(words), "{words}: {findings:?}");
    }
}

#[test]
fn a_providers_limits_and_switches_are_each_pools_defaults() {
    let provider = "max-cores: 8, max-resources: {L-1: 1, L-2: 2}, public-ipv4: false, use-internal-ip: true";
    let pool = "max-servers: 3, max-resources: {L-2: 5}, public-ipv4: false, public-ip-address: true";
    let provider = read(provider, pool, PLAIN).0.unwrap();
    let Pool { common, network, .. } = &provider.pools["main"];
    assert_eq!(common.limits, Resources::from_iter([("cores", 8), ("instances", 3), ("L-1", 1), ("L-2", 5)]));
    assert_eq!([network.public_ipv4, network.use_internal_ip, network.public_ipv6], [true, true, false]);
}
