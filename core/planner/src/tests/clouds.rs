//! Zones, the builder's uploads, and a backend's own limits.

use std::collections::BTreeSet;

use serde_json::json;
use slipway_types::{Error, ErrorKind, ErrorScope, ProviderStatus, Resources};

use super::scene::{Held, NOTHING, Scene};
use crate::{LaunchedFor, ProviderHealth, Step};

fn probed(pool: &str, status: ProviderStatus) -> Scene {
    let mut scene = Scene::pool(pool);
    scene.state.providers.insert("p".into(), ProviderHealth::Up(status));
    scene
}

fn with_zones_of(a: &[&str], b: &[&str]) -> Scene {
    let entry = |(label, zones): (&str, &[&str])| {
        (("x".into(), label.into()), zones.iter().map(|it| (*it).into()).collect())
    };
    probed("", ProviderStatus { zones: [("a", a), ("b", b)].map(entry).into(), ..ProviderStatus::default() })
}

fn with_zones() -> Scene {
    with_zones_of(&["east", "west"], &["east", "west"])
}

fn zones(scene: &Scene) -> BTreeSet<String> {
    let zone = |step| if let Step::Accept { zone, .. } = step { Some(zone?.to_string()) } else { None };
    scene.plan().steps.into_iter().filter_map(zone).collect()
}

#[test]
fn requests_are_spread_over_the_zones() {
    let mut scene = with_zones();
    scene.request("200-1", "aa", json!({})).request("200-2", "aa", json!({}));
    assert_eq!(zones(&scene), ["east".into(), "west".into()].into());
}

#[test]
fn a_request_gets_a_zone_that_all_of_its_labels_have() {
    for (b, expected) in
        [(&["west", "north"][..], &["west"][..]), (&[], &["east", "west"]), (&["north"], &[])]
    {
        let mut scene = with_zones_of(&["east", "west"], b);
        scene.request("200-1", "ab", json!({})).request("200-2", "ab", json!({}));
        assert_eq!(
            (Vec::from_iter(zones(&scene)), scene.steps().len()),
            (expected.iter().map(|it| it.to_string()).collect(), 2)
        );
    }
}

#[test]
fn a_lack_of_room_holds_up_only_the_launches_in_its_scope() {
    let accepted = |scope| {
        let pools = "[{name: x, labels: [{name: a}, {name: b}]}, {name: y, labels: [{name: c}]}]";
        let mut scene = Scene::with(&format!("providers: [{{name: p, pools: {pools}}}]"), &[]);
        scene.fail(&scene.launch_of("a"), Error::new(ErrorKind::NoRoom, "sold out").with_scope(scope));
        scene.request("200-1", "a", json!({})).request("200-2", "b", json!({})).request(
            "200-3",
            "c",
            json!({}),
        );
        Vec::from_iter(scene.steps().into_iter().filter(|step| step.starts_with("accept")))
    };
    assert_eq!(accepted(ErrorScope::Provider), NOTHING);
    assert_eq!(accepted(ErrorScope::Pool), ["accept 200-3 in p/y: +c"]);
    assert_eq!(accepted(ErrorScope::Label), ["accept 200-2 in p/x: +b", "accept 200-3 in p/y: +c"]);
}

#[test]
fn a_reused_node_fixes_the_zone_and_spares_elsewhere_are_passed_over() {
    for id in ["200-1", "200-2"] {
        let mut scene = with_zones();
        scene.node("1", "a", "ready", Held::No, json!({"az": "west"}));
        scene.node("2", "b", "ready", Held::No, json!({"az": "east"})).request(id, "ab", json!({}));
        assert_eq!(scene.steps(), [format!("accept {id} in p/x: 1 +b")]);
        assert_eq!(zones(&scene), ["west".into()].into());
    }
}

#[test]
fn a_backends_limits_hold_unless_the_pool_ignores_them() {
    let mut scene = probed(
        "",
        ProviderStatus { limits: Resources::from_iter([("cores", 4)]), ..ProviderStatus::default() },
    );
    scene.in_use("1", "a", "t").request("200-1", "b", json!({}));
    let full = "the backend of provider p is full: max-cores is at 1 of 4, and the request needs 4";
    assert_eq!(scene.waits(), [format!("200-1 p/x: {full}")]);
    scene.config.providers.get_mut("p").unwrap().pools.get_mut("x").unwrap().ignores_backend_limits = true;
    assert_eq!(scene.steps(), ["accept 200-1 in p/x: +b"]);
}

#[test]
fn a_diskimage_needs_a_ready_upload_to_this_provider_and_the_newest_counts() {
    let mut scene = Scene::pool("labels: [{name: a, diskimage: noble}]");
    let upload = |scene: &mut Scene, build, provider, state, time| {
        let path = format!("/nodepool/images/noble/builds/{build}/providers/{provider}/images/0000000001");
        let record = json!({"state": state, "state_time": time, "external_id": build});
        scene.mirror.uploads.consider(&path, record.to_string().as_bytes());
    };
    upload(&mut scene, "b1", "q", "ready", 9);
    upload(&mut scene, "b2", "p", "uploading", 9);
    let why = "label a cannot be launched: the builder has no ready upload of noble to this provider";
    assert_eq!(scene.request("200-1", "a", json!({})).steps(), [format!("fail 200-1 [p/x: {why}]")]);
    upload(&mut scene, "b3", "p", "ready", 2);
    upload(&mut scene, "b4", "p", "ready", 1);
    assert_eq!(scene.steps(), ["accept 200-1 in p/x: +a"]);
    assert_eq!(scene.mirror.uploads.newest(&"noble".into(), &"p".into()).unwrap().external_id, "b3");
}

#[test]
fn an_unmetered_label_neither_uses_the_backends_limits_nor_waits_for_them() {
    let status = ProviderStatus { limits: Resources::from_iter([("cores", 1)]), ..ProviderStatus::default() };
    let mut scene = probed("labels: [{name: a}, {name: b, cpu: 4, unmetered: true}]", status);
    scene.in_use("1", "b", "t").request("200-1", "ab", json!({})).request("200-2", "a", json!({}));
    scene.request("200-3", "b", json!({}));
    assert_eq!(scene.steps(), ["accept 200-1 in p/x: +a +b", "accept 200-3 in p/x: +b", "pause p/x"]);
}

#[test]
fn min_ready_asks_only_for_a_label_whose_own_image_is_uploaded() {
    let labels = "labels: [{name: a, diskimage: noble}, {name: b, diskimage: trixie}]";
    let mut scene =
        Scene::with("labels: [{name: a, min-ready: 1}, {name: b, min-ready: 1}]", &[("p", labels)]);
    let record = json!({"state": "ready", "state_time": 1, "external_id": "u"}).to_string();
    let path = "/nodepool/images/trixie/builds/b1/providers/p/images/0000000001";
    scene.mirror.uploads.consider(path, record.as_bytes());
    assert_eq!(scene.steps(), ["top up b"]);
}

/// Opens the breaker for label `a` in the zone.
fn find_no_host(scene: &mut Scene, zone: &str) {
    let launch = LaunchedFor { zone: Some(zone.into()), ..scene.launch_of("a") };
    (0..3).for_each(|_| {
        _ = scene.fail(&launch, Error::new(ErrorKind::Outage, "no host").with_scope(ErrorScope::Zone))
    });
}

#[test]
fn a_zone_whose_launches_fail_is_left_out_and_holds_up_no_other() {
    let mut scene = with_zones();
    find_no_host(&mut scene, "east");
    scene.node("1", "a", "ready", Held::No, json!({"az": "east"}));
    scene.request("200-1", "aa", json!({})).request("200-2", "ab", json!({}));
    assert_eq!((zones(&scene), scene.steps().len()), (["west".into()].into(), 2));
    find_no_host(&mut scene, "west");
    assert_eq!(scene.waits()[0], "200-1 p/x: launches keep failing, so one request at a time tries: no host");
}

#[test]
fn a_fault_is_counted_anew_if_it_went_untested_but_not_for_ever() {
    let mut scene = Scene::pool("");
    scene.request("200-1", "a", json!({}));
    let outcomes = [0; 5].map(|_| {
        let launch = scene.after(700).launch_of("a");
        (0..3).for_each(|_| _ = scene.fail(&launch, Error::new(ErrorKind::Outage, "503")));
        scene.steps().remove(0)
    });
    assert_eq!(outcomes[..4], ["pause p/x"; 4]);
    assert_eq!(
        outcomes[4],
        "fail 200-1 [p/x: launches have kept failing for longer than outage-timeout: 503]"
    );
}
