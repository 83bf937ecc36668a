//! Servers from request to deletion.

use serde_json::{Value, json};
use zookeeper_client::CreateMode;

use super::*;
use crate::harness::now;
use crate::harness::proxy::Mishap;
use crate::harness::sshd::Sshd;

/// One provider and pool, both named after the site, with the image `stock` and no key scan.
pub fn config(provider: &str, pool: &str, labels: &[(&str, &str)]) -> String {
    let names = Vec::from_iter(labels.iter().map(|(name, _)| format!("{{name: {name}}}"))).join(", ");
    let label = |(name, keys): &(&str, &str)| format!("{{<<: *label, name: {name}, {keys}}}");
    let labels = Vec::from_iter(labels.iter().map(label)).join(", ");
    format!(
        "
        x-label: &label {{cloud-image: stock, flavor-name: lab.small}}
        labels: [{names}]
        providers:
          - <<: [{{{provider}}}, {{cloud-images: [{{name: stock, image-name: lab-image}}]}}]
            name: SITE
            pools: [{{<<: {{host-key-checking: false, networks: [lab-net]}}, name: SITE, labels: [{labels}], {pool}}}]
        "
    )
}

/// `None` once it is deleted, which Nova shows a moment before it answers 404.
pub async fn server_of(project: &Project, node: &Value) -> Option<Value> {
    let path = format!("/servers/{}", node["external_id"].as_str().unwrap());
    Some(project.member.get("nova", &path).await?["server"].take()).filter(|it| it["status"] != "DELETED")
}

#[tokio::test]
async fn each_kind_of_server_is_fulfilled_and_leaves_nothing() {
    let (site, project) = site_with_project().await;
    let sshd = Sshd::start(&["ed25519"]).await;
    let host = sshd.on_every_instance();
    project.add_key_pair("ci").await;
    let image = project.member.id_of("glance", "image", "lab-image").await;
    let upload = format!("/nodepool/images/debian/builds/b1/providers/{}/images/0000000001", site.name);
    let record = json!({"state": "ready", "state_time": now(), "external_id": image});
    site.zuul.create(&upload, record.to_string().as_bytes(), CreateMode::Persistent).await;
    let config = "
        diskimages: [{name: debian, username: builder, python-path: /usr/bin/python3}]
        labels: [{name: floating}, {name: built}, {name: private}, {name: volume}]
        providers:
          - name: SITE
            cloud: lab
            region-name: RegionOne
            diskimages: [{name: debian, connection-port: PORT}]
            cloud-images: &images [{name: lab-image, username: cirros, connection-port: PORT}]
            pools:
              - name: main
                networks: [lab-net]
                security-groups: [default]
                labels:
                  - name: floating
                    cloud-image: lab-image
                    min-ram: 1024
                    key-name: ci
                    userdata: '#cloud-config'
                    instance-properties: {team: ci}
                    dynamic-instance-properties: {tenant: '{request.tenant_name}'}
                  - {name: built, diskimage: debian, flavor-name: lab.small}
          - name: SITE-private
            cloud: lab-private
            cloud-images: *images
            pools:
              - name: main
                host-key-checking: false
                labels:
                  - &private {name: private, cloud-image: lab-image, flavor-name: lab.small}
                  - {<<: *private, name: volume, boot-from-volume: true, volume-size: 2}
        ";
    let _launcher = site.start(&config.replace("PORT", &host.port.to_string())).await;
    let (public, private) =
        tokio::join!(site.zuul.get(&["floating", "built"]), site.zuul.get(&["private", "volume"]));

    let node = &public.nodes[0];
    let server = server_of(&project, node).await.unwrap();
    let addresses = project.member.list("neutron", "/floatingips").await;
    let address = addresses.iter().find(|it| it["floating_ip_address"] == node["public_ipv4"]).unwrap();
    let expected = json!({
        "cloud": "lab", "region": "RegionOne", "az": "nova", "host_id": server["hostId"], "image_id": "lab-image",
        "interface_ip": node["public_ipv4"], "private_ipv4": address["fixed_ip_address"], "public_ipv6": "",
        "username": "cirros", "python_path": "auto", "connection_type": "ssh", "connection_port": host.port,
        "host_keys": sshd.keys, "resources": {"instances": 1, "cores": 2, "ram": 2048},
    });
    assert_has(node, &expected);
    let metadata = json!({
        "groups": format!("{},lab-image,floating", site.name), "team": "ci", "tenant": "lab",
        "nodepool_node_id": public.ids[0], "nodepool_pool_name": "main", "nodepool_provider_name": site.name,
        "slipway_site": node["slipway_site"], "slipway_record": record_stamp(node),
    });
    assert_has(
        &server,
        &json!({"name": format!("np{}", public.ids[0]), "key_name": "ci", "metadata": metadata}),
    );
    let built =
        json!({"image_id": upload, "username": "builder", "python_path": "/usr/bin/python3", "az": "nova"});
    assert_has(&public.nodes[1], &built);

    assert_eq!(addresses.len(), 2);
    for node in &private.nodes {
        assert!(node["private_ipv4"].as_str().unwrap().starts_with("127.77."), "{node}");
        assert_has(
            node,
            &json!({"interface_ip": node["private_ipv4"], "public_ipv4": "", "host_keys": [], "region": null}),
        );
    }
    assert_has(&private.nodes[1]["resources"], &json!({"volumes": 1, "volume-gb": 2}));
    let volumes = project.member.list("cinder", "/volumes/detail").await;
    assert_eq!(volumes[0]["attachments"][0]["server_id"], private.nodes[1]["external_id"]);

    for lease in [&public, &private] {
        site.zuul.give_back(lease).await;
    }
    for (id, node) in [&public, &private].into_iter().flat_map(|lease| lease.ids.iter().zip(&lease.nodes)) {
        site.zuul.wait_until_gone(id).await;
        let server = server_of(&project, node).await;
        assert!(server.is_none(), "the record went before its server");
    }
    project.wait_until_empty().await;
}

pub fn record_stamp(node: &Value) -> String {
    format!("{:.0}", node["created_time"].as_f64().unwrap() * 1e6)
}

fn assert_has(record: &Value, expected: &Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&record[key], value, "{key} of {record:#}");
    }
}

#[tokio::test]
async fn an_image_that_is_replaced_under_its_name_is_booted_from_the_next_probe_on() {
    let (site, project, proxy) = site_with_proxy().await;
    let old = project.member.id_of("glance", "image", "lab-image").await;
    // This has the probe made at once, and says nothing against the old image.
    proxy.always("POST", "/servers", || Mishap::Refuse { code: 403, message: "Quota exceeded for cores" });
    let _launcher = site.start(&config("cloud: lab-private", "", &[("small", "")])).await;
    site.zuul.submit(&["small"]).await;
    proxy.wait_for("the old image", |call| call.is("POST", "/servers") && call.body.contains(&old)).await;
    proxy.always("GET", "/images", || {
        Mishap::MutateReply(|reply| reply["images"][0]["id"] = json!("successor"))
    });
    proxy
        .wait_for("the new image", |call| call.is("POST", "/servers") && call.body.contains("successor"))
        .await;
}
