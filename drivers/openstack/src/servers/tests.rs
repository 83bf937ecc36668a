use serde_json::{Value, json};
use slipway_driver::{ErrorKind, Order, Resources, Result};

use super::catalog::{Flavor, Recipe, choose_flavor};
use super::quota::Limits;
use super::request;
use super::roster::Roster;
use crate::config::FlavorWish;
use crate::config::tests::{order, provider};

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

fn body(pool: &str, label: &str, order: &Order, recipe: &Recipe, minor: Option<u8>) -> Result<Value> {
    let provider = provider(pool, &format!("min-ram: 1, {label}"));
    let (pool, label) = (&provider.pools["p"], provider.server_labels().next().unwrap());
    let body = request::body("sky", order, pool, label, recipe, minor.map(|minor| (2, minor)))?;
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
    assert_eq!(body("", "cloud-image: stock", &order(), &recipe, None).unwrap(), expected);
    expected["networks"] = json!("auto");
    assert_eq!(body("", "cloud-image: stock", &order(), &recipe, Some(37)).unwrap(), expected);
}

#[test]
fn a_full_request_has_every_key() {
    let label = "diskimage: built, key-name: k, userdata: hi, boot-from-volume: true, volume-size: 9, \
        volume-type: fast, instance-properties: {groups: own, n: 7, tenant: x, nodepool_node_id: '1', slipway_site: x}, \
        dynamic-instance-properties: {tenant: '{request.tenant_name}', job: '{request.requestor_data[job_name]}'}";
    let recipe =
        Recipe { flavor: "f".into(), interfaces: vec!["n2".into(), "n1".into()], ..Recipe::default() };
    let uploaded = Order { zone: Some("z".into()), image: Some("upload".into()), ..order() };
    let body = |order, minor| body("security-groups: [web]", label, order, &recipe, Some(minor));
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
    assert_eq!(body(&order(), 67).unwrap_err().message, "the diskimage built has no ready upload");
}

#[test]
fn the_limits_are_less_what_others_use() {
    let tags = |provider| json!({"nodepool_provider_name": provider, "nodepool_node_id": "1"});
    let stamped =
        |site| json!({"nodepool_provider_name": "sky", "nodepool_node_id": "1", "slipway_site": site});
    let servers = json!([
        {"id": "ours", "metadata": tags("sky"), "flavor": {"vcpus": 50, "ram": 50}},
        {"id": "theirs", "metadata": tags("sea"), "flavor": {"vcpus": 4, "ram": 100}},
        {"id": "namesake", "metadata": stamped("there")},
        {"id": "stamped", "metadata": stamped("here")},
        {"id": "listed", "metadata": {"n": 1}, "flavor": {"id": "id-small-ssd"}},
        {"id": "unlisted", "metadata": null, "addresses": null, "flavor": {"id": "retired"}},
        {"id": "deleted", "status": "DELETED", "flavor": {"vcpus": 50, "ram": 50}},
    ]);
    let limits = Limits {
        totals: Resources::from_iter([("instances", 10), ("cores", 20), ("ram", 600), ("volume-gb", 100)]),
        volumes: vec![
            json!({"size": 1, "status": "in-use", "attachments": [{"server_id": "ours"}]}),
            json!({"size": 2, "status": "in-use", "attachments": [{"server_id": "theirs"}]}),
            json!({"size": 4, "status": "available", "attachments": []}),
            json!({"size": 8, "status": "creating", "attachments": []}),
        ],
    };
    let left = limits.less_others(
        &Roster::whole(serde_json::from_value(servers).unwrap()),
        &flavors(),
        "sky",
        &["here".into()].into(),
    );
    assert_eq!(json!(left), json!({"instances": 6, "cores": 14, "ram": 0, "volume-gb": 94}));
}
