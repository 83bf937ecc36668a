use serde_json::json;
use slipway_driver::LaunchSpec;

use super::*;
use crate::requests::preview;

const HEAD: &str = "location: East US\nresource-group: ci\n";

fn read(text: &str) -> (Option<Provider>, Vec<String>) {
    let (provider, findings) =
        slipway_yaml::read("f", &format!("{HEAD}{text}"), |it| Provider::read(&"p".into(), it));
    (provider, findings.into_iter().map(|it| format!("{}: {}", it.path, it.message)).collect())
}

fn group(spec: &str) -> (Option<Provider>, Vec<String>) {
    read(&format!("pools: [{{name: main, labels: [{{name: a, type: container-group, spec: {spec}}}]}}]"))
}

#[test]
fn a_pods_spec_becomes_a_group_with_its_requests_rounded_up_and_two_ports_open() {
    let (provider, findings) = group(
        "{restartPolicy: Never, dnsConfig: {nameservers: [10.0.0.2], searches: [a, b]},
          imageRegistryCredentials: [{server: r, username: u, password: hunter2}],
          volumes: [{name: work, emptyDir: }, {name: keys, secret: {id: sesame}}, {name: src, gitRepo: {repository: g}},
                    {name: share, azureFile: {shareName: s, storageAccountName: n, storageAccountKey: opensesame}}],
          initContainers: [{name: prepare, image: i}],
          containers: [
            {name: db, image: d, ports: [{containerPort: 5432}], env: [{name: P, secureValue: swordfish}, {name: E}],
             resources: {requests: {cpu: 255m, memory: 256Mi}}, readinessProbe: {httpGet: {port: 80, scheme: HTTP}}},
            {name: job, image: j, command: [sshd], args: [-D], ports: [{containerPort: 22}],
             volumeMounts: [{name: work, mountPath: /w}], resources: {limits: {cpu: 300m}},
             livenessProbe: {exec: {command: ['true']}, periodSeconds: 5}}]}",
    );
    assert_eq!(findings, [""; 0]);
    let provider = provider.unwrap();
    let (_, label) = provider.group_labels().next().unwrap();
    let [db, job] = [0, 1].map(|at| &label.properties["containers"][at]["properties"]);
    let tcp = |port| json!({"port": port, "protocol": "TCP"});
    assert_eq!(db["resources"], json!({"requests": {"cpu": 0.26, "memoryInGB": 0.3}}));
    assert_eq!(
        job["resources"],
        json!({"requests": {"cpu": 0.3, "memoryInGB": 1.5}, "limits": {"cpu": 0.3}})
    );
    assert_eq!((&db["ports"], &job["ports"]), (&json!([tcp(5432)]), &json!([tcp(22), tcp(19885)])));
    assert_eq!(label.properties["ipAddress"], json!({"ports": [tcp(22), tcp(19885)]}));
    assert_eq!(job["command"], json!(["sshd", "-D"]));
    assert_eq!(
        db["environmentVariables"],
        json!([{"name": "P", "secureValue": "swordfish"}, {"name": "E", "value": ""}])
    );
    assert_eq!(label.properties["volumes"][1], json!({"name": "keys", "secret": {"id": "c2VzYW1l"}}));
    assert_eq!(
        json!(label.cost),
        json!({"cores": 0.56, "ram": 1717, "instances": 1, "ContainerGroups": 1, "StandardCores": 0.56})
    );

    let shown =
        preview(&provider, &LaunchSpec::sample(&"main".into(), &"a".into())).unwrap()[0].body.to_string();
    for secret in ["hunter2", "sesame", "c2VzYW1l", "opensesame", "swordfish"] {
        assert!(!shown.contains(secret) && provider.secrets().iter().any(|it| it == secret), "{secret}");
    }
}

#[test]
fn what_a_group_cannot_do_is_refused_by_name() {
    for (container, rest, expected) in [
        ("workingDir: /w", "", "workingDir: Azure's container groups have no workingDir"),
        ("securityContext: {privileged: true}", "", "have no securityContext"),
        ("startupProbe: {}", "", "have no startupProbe"),
        (
            "livenessProbe: {tcpSocket: {port: 1}}",
            "",
            "the probes of Azure's container groups have no tcpSocket",
        ),
        ("args: [a]", "", "give command too"),
        ("env: [{name: A, valueFrom: {}}]", "", "have no ConfigMaps, Secrets"),
        ("env: [{name: A, value: a, secureValue: b}]", "", "either value or secureValue"),
        ("ports: [{containerPort: 1}, {containerPort: 1}]", "", "this port is taken"),
        ("resources: {requests: {cpu: 32}}", "", "at most 31 cores and 240 GB"),
        ("resources: {requests: {cpu: 500m}, limits: {cpu: 100m}}", "", "a limit is below its request"),
        ("resources: {limits: {nvidia.com/gpu: 1}}", "", "have no nvidia.com/gpu"),
        ("", "volumes: [{name: v, configMap: {}}]", "have no ConfigMaps"),
        ("", "volumes: [{name: v, secret: {secretName: s}}]", "give each file's name and its text"),
        ("", "volumes: [{name: v, emptyDir: {medium: Memory}}]", "have no medium"),
        ("", "volumes: [{name: V, emptyDir: {}}]", "lower-case letters"),
        ("", "volumes: [{name: v}]", "exactly one of"),
        ("", "imagePullSecrets: [{name: s}]", "use imageRegistryCredentials"),
        ("", "imageRegistryCredentials: [{server: s, username: u}]", "a username and a password"),
        ("", "initContainers: [{name: a, image: i}]", "another container has this name"),
        (
            "",
            "initContainers: [{name: i, image: i, ports: []}]",
            "init containers of Azure's container groups have no ports",
        ),
    ] {
        let (provider, findings) =
            group(&format!("{{containers: [{{name: a, image: a, {container}}}], {rest}}}"));
        assert!(
            provider.is_none() && findings.len() == 1 && findings[0].contains(expected),
            "{expected}: {findings:?}"
        );
    }
}

#[test]
fn a_machines_preview_has_its_image_and_its_addresses_and_no_secret() {
    let label =
        "{name: a, cloud-image: i, hardware-profile: {vm-size: S}, custom-data: sesame, user-data: sesame}";
    let body = |image: &str, pool: &str| {
        let (provider, findings) = read(&format!(
            "network: net\ncloud-images: [{{name: i, username: u, password: sesame, {image}}}]\n\
             pools: [{{name: main, labels: [{label}], {pool}}}]"
        ));
        assert_eq!(findings, [""; 0]);
        let body = preview(&provider.unwrap(), &LaunchSpec::sample(&"main".into(), &"a".into()))
            .unwrap()
            .remove(0)
            .body;
        assert!(!body.to_string().contains("sesame") && !body.to_string().contains("c2VzYW1l"));
        body["properties"].clone()
    };
    for (image, expected) in [
        ("image-id: /x", json!({"id": "/x"})),
        (
            "shared-gallery-image: {gallery-name: g, name: n}",
            json!({"sharedGalleryImageId": "/SharedGalleries/g/Images/n"}),
        ),
        (
            "community-gallery-image: {gallery-name: g, name: n, version: 1.0}",
            json!({"communityGalleryImageId": "/CommunityGalleries/g/Images/n/Versions/1.0"}),
        ),
    ] {
        assert_eq!(body(image, "")["storageProfile"]["imageReference"], expected);
    }
    for (pool, expected) in [
        ("", json!([["IPv4", "IPv4"]])),
        ("public-ipv4: false", json!([["IPv4", null]])),
        ("public-ipv4: false, ipv6: true", json!([["IPv6", null]])),
        ("public-ipv6: true", json!([["IPv4", "IPv4"], ["IPv6", "IPv6"]])),
    ] {
        let nic =
            &body("image-id: /x", pool)["networkProfile"]["networkInterfaceConfigurations"][0]["properties"];
        let versions =
            nic["ipConfigurations"].as_array().unwrap().iter().map(|it| &it["properties"]).map(|it| {
                json!([
                    it["privateIPAddressVersion"],
                    it["publicIPAddressConfiguration"]["properties"]["publicIPAddressVersion"]
                ])
            });
        assert_eq!(serde_json::Value::from_iter(versions), expected, "{pool}");
    }
}

#[test]
fn a_group_that_would_be_public_against_the_file_and_a_tag_that_azure_refuses_are_errors() {
    let label = |keys: &str| {
        format!("{{name: a, type: container-group, spec: {{containers: [{{name: c, image: i}}]}}, {keys}}}")
    };
    for (pool, keys, words) in [
        ("public-ipv4: false", "", "can only be public"),
        ("use-internal-ip: true", "", "can only be public"),
        ("max-cores: 4", "labels: {app.kubernetes.io/name: x}", "in a tag's name"),
        ("max-cores: 4", "dynamic-labels: {a/b: x}", "in a tag's name"),
    ] {
        let (_, findings) = read(&format!("pools: [{{name: main, {pool}, labels: [{}]}}]", label(keys)));
        assert!(findings.len() == 1 && findings[0].contains(words), "{findings:?}");
    }
}

#[test]
fn an_image_that_would_let_no_job_in_gets_a_warning() {
    for (keys, words) in [("", "without key, password"), ("key: /etc/zuul/id_rsa.pub", "not a file's name")] {
        let (provider, findings) =
            read(&format!("cloud-images: [{{name: i, username: u, image-id: /x, {keys}}}]"));
        assert!(provider.is_some() && findings.len() == 1 && findings[0].contains(words), "{findings:?}");
    }
}
