use serde_json::{Value, json};
use slipway_driver::{ErrorKind, ImageUpload, LaunchSpec, Resources, Result};

use super::catalog::{Flavor, Recipe, choose_flavor};
use super::{Server, quota, request};
use crate::config::FlavorWish;
use crate::config::tests::{launch, provider};

fn flavors() -> Vec<Flavor> {
    let table = [("big-ssd", 8192), ("medium-b", 2048), ("medium-a", 2048), ("small-ssd", 512)];
    Vec::from(table.map(|(name, ram)| Flavor { id: format!("id-{name}"), name: name.into(), vcpus: 2, ram }))
}

#[test]
fn the_flavor_is_the_named_one_or_the_smallest_that_suits() {
    let at_least = |ram, containing: &str| FlavorWish::AtLeast { ram, containing: containing.into() };
    let flavors = flavors();
    for (wish, expected) in [
        (FlavorWish::Named("medium-b".into()), Some("medium-b")),
        (FlavorWish::Named("id-big-ssd".into()), Some("big-ssd")),
        (FlavorWish::Named("medium".into()), None),
        (at_least(512, ""), Some("small-ssd")),
        (at_least(513, ""), Some("medium-a")),
        (at_least(513, "ssd"), Some("big-ssd")),
        (at_least(8193, ""), None),
    ] {
        assert_eq!(choose_flavor(&wish, &flavors).ok().map(|flavor| &*flavor.name), expected, "{wish:?}");
    }
}

fn body(pool: &str, label: &str, launch: &LaunchSpec, recipe: &Recipe, minor: Option<u8>) -> Result<Value> {
    let provider = provider(pool, &format!("min-ram: 1, {label}"));
    let (pool, label) = (&provider.pools["p"], provider.server_labels().next().unwrap());
    let body = request::body("sky", launch, pool, label, recipe, minor.map(|minor| (2, minor)))?;
    Ok(body["server"].clone())
}

#[test]
fn a_plain_request_has_nothing_optional() {
    let recipe = Recipe { flavor: "f".into(), image: Some("i".into()), ..Recipe::default() };
    let mut expected = json!({
        "name": "np0000000007", "imageRef": "i", "flavorRef": "f",
        "metadata": {
            "groups": "sky,stock,l",
            "nodepool_node_id": "0000000007", "nodepool_pool_name": "p", "nodepool_provider_name": "sky",
            "slipway_site": "here", "slipway_record": "15",
        },
    });
    assert_eq!(body("", "cloud-image: stock", &launch(), &recipe, None).unwrap(), expected);
    expected["networks"] = json!("auto");
    assert_eq!(body("", "cloud-image: stock", &launch(), &recipe, Some(37)).unwrap(), expected);
}

#[test]
fn a_full_request_has_every_key() {
    let label = "diskimage: built, key-name: k, userdata: hi, boot-from-volume: true, volume-size: 9, \
        volume-type: fast, instance-properties: {groups: own, n: 7, tenant: x, nodepool_node_id: '1', slipway_site: x}, \
        dynamic-instance-properties: {tenant: '{request.tenant_name}', job: '{request.requestor_data[job_name]}'}";
    let recipe =
        Recipe { flavor: "f".into(), interfaces: vec!["n2".into(), "n1".into()], ..Recipe::default() };
    let (path, username, python_path, shell_type) = Default::default();
    let upload = ImageUpload { external_id: "upload".into(), path, username, python_path, shell_type };
    let uploaded = LaunchSpec { zone: Some("z".into()), image: Some(upload), ..launch() };
    let body = |launch, minor| body("security-groups: [web]", label, launch, &recipe, Some(minor));
    let expected = json!({
        "name": "np0000000007", "imageRef": "", "flavorRef": "f", "availability_zone": "z", "key_name": "k",
        "networks": [{"uuid": "n2"}, {"uuid": "n1"}], "security_groups": [{"name": "web"}],
        "user_data": "aGk=", "config_drive": true,
        "block_device_mapping_v2": [{
            "boot_index": 0, "source_type": "image", "uuid": "upload", "destination_type": "volume",
            "volume_size": 9, "volume_type": "fast", "delete_on_termination": true,
        }],
        "metadata": {
            "groups": "own", "n": "7", "tenant": "acme", "job": "j".repeat(255),
            "nodepool_node_id": "0000000007", "nodepool_pool_name": "p", "nodepool_provider_name": "sky",
            "slipway_site": "here", "slipway_record": "15",
        },
    });
    assert_eq!(body(&uploaded, 67).unwrap(), expected);
    assert_eq!(body(&uploaded, 66).unwrap_err().kind, ErrorKind::Never);
    assert_eq!(body(&launch(), 67).unwrap_err().message, "the diskimage built has no ready upload");
}

#[test]
fn a_servers_cost_is_its_own_flavors_or_else_the_listed_ones() {
    for (server, cores, ram) in [
        (json!({"flavor": {"vcpus": 4, "ram": 100}}), 4, 100),
        (json!({"metadata": {"n": 1}, "flavor": {"id": "id-small-ssd"}}), 2, 512),
        (json!({"metadata": null, "addresses": null, "flavor": {"id": "retired"}}), 0, 0),
    ] {
        let server: Server = serde_json::from_value(server).unwrap();
        assert_eq!(
            quota::cost(&server, &flavors()),
            slipway_driver::Resources::instance(cores.into(), ram.into())
        );
    }
}

#[test]
fn a_volume_counts_with_its_servers_unless_it_is_in_transit() {
    let usage = |status| {
        quota::volume_usage(&json!({"size": 2, "status": status, "attachments": [{"server_id": "s"}]}))
    };
    let in_use = usage("in-use").unwrap();
    assert_eq!(json!([in_use.cost, in_use.instances]), json!([{"volumes": 1, "volume-gb": 2}, ["s"]]));
    assert!(usage("creating").is_none());
}

#[test]
fn no_cores_or_ram_beside_a_real_limit_on_servers_means_unknown() {
    let limits =
        |servers, cores| Resources::from_iter([("instances", servers), ("cores", cores), ("ram", 0)]);
    assert_eq!(super::quota::without_unknown(limits(10, 0)), Resources::from_iter([("instances", 10)]));
    assert_eq!(super::quota::without_unknown(limits(0, 8)), limits(0, 8));
}
