use serde_json::json;
use slipway_model::Key;
use slipway_model::time::Time;
use slipway_types::{Error, ErrorKind, ProviderStatus, Resources};

use super::*;
use crate::tests::scene::{Held, Scene};
use crate::{NodeWork, ProviderHealth, RetryState, Step};

const ACME: &str = "tenant-resource-limits: [{tenant-name: acme, max-servers: 1}]";

fn posted(scene: &mut Scene) -> &Scene {
    for (znode, status) in crate::statuses(scene.input()) {
        scene.put(Key::LauncherStatus(znode), json!(status), Held::No, false);
    }
    scene
}

fn text_of(scene: &Scene, id: &str, details: bool) -> String {
    text::explanation(&Fleet::new(&scene.mirror, scene.now, details).explain(&id.into()).unwrap(), scene.now)
}

#[test]
fn a_tenants_limit_comes_with_its_holders_and_the_requests_ahead() {
    let mut scene = Scene::with(ACME, &[("p", ""), ("q", "max-cores: 2")]);
    scene.in_use("1", "a", "acme").in_use("2", "a", "other");
    for id in ["200-1", "200-2", "200-3"] {
        let job = json!({"job_name": "unit\n\u{1b}[2J"});
        scene.request(
            id,
            "b",
            json!({"tenant_name": "acme", "created_time": scene.now, "requestor_data": job}),
        );
    }
    let expected = "\
It waits: tenant acme is full: max-servers is at 1 of 1, and the request needs 1

Request 200-3 for b; tenant acme; job unit\\n\\u{1b}[2J; made 5 min ago
  p/x on us: tenant acme is full: max-servers is at 1 of 1, and the request needs 1; 2 requests are ahead
    held by node 1 (a in p/x), in-use for 5 min
  q/x on us: it can never fit pool q/x: max-cores is 2, and the request needs 4";
    assert_eq!(text_of(posted(scene.after(300)), "200-3", true), expected);
}

/// The daemon's own reasons are the yardstick, so a fact that statuses lack shows here.
#[test]
fn statuses_give_the_reasons_that_the_launcher_itself_has() {
    fn health(scene: &mut Scene, health: ProviderHealth) {
        scene.state.providers.insert("p".into(), health);
    }
    fn only_launch_is_a_spares(scene: &mut Scene, failures: u32) -> &mut Scene {
        scene.config.providers.get_mut("p").unwrap().max_concurrency = Some(1);
        let request = json!({"state": "pending", "requestor": "NodePool:min-ready", "reuse": false});
        let earlier = RetryState { count: failures, ..RetryState::default() };
        scene.request_held("900-0", "a", request, Held::ByUs);
        scene.building("1", Some("900-0"), Some(NodeWork::Launching { earlier, external_id: None }))
    }
    type Case = (&'static str, &'static str, fn(&mut Scene));
    let cases: [Case; 12] = [
        ("pool-limit", "max-cores: 1", |it| _ = it.in_use("1", "a", "t")),
        ("provider-starting", "", |it| health(it, ProviderHealth::Starting)),
        ("backend-unreachable", "", |it| {
            health(it, ProviderHealth::Down { since: it.now, message: "secret".into(), is_overdue: false })
        }),
        ("backend-quota", "", |it| {
            it.report(ProviderStatus {
                limits: Resources::from_iter([("cores", 0)]),
                ..ProviderStatus::default()
            });
        }),
        ("label-unusable", "", |it| {
            let labels = [(("x".into(), "a".into()), Err(Error::new(ErrorKind::TryAgain, "secret")))].into();
            it.report(ProviderStatus { labels, ..ProviderStatus::default() });
        }),
        ("backend-full", "", |it| {
            it.fail(&it.launch_of("a"), Error::new(ErrorKind::NoRoom, "secret"));
        }),
        ("backend-failing", "", |it| {
            (0..3).for_each(|_| _ = it.fail(&it.launch_of("a"), Error::new(ErrorKind::Outage, "secret")));
        }),
        ("no-free-slot", "hosts: [{name: h, labels: a}]", |_| {}),
        ("max-concurrency", "", |it| {
            it.config.providers.get_mut("p").unwrap().max_concurrency = Some(1);
            it.pending("100-0", "a", Held::ByUs).building("1", Some("100-0"), None);
        }),
        ("max-concurrency", "", |it| _ = only_launch_is_a_spares(it, 1).catch_up()),
        ("max-concurrency", "", |it| {
            it.state.boot_times.insert("a".into(), std::time::Duration::from_secs(1));
            only_launch_is_a_spares(it, 0).after(60).catch_up();
        }),
        ("pool-limit", "max-cores: 4", |it| {
            let made = json!({"created_time": it.now});
            it.in_use("1", "a", "t").request("100-0", "b", made).after(30);
        }),
    ];
    for (kind, pool, prepare) in cases {
        let mut scene = Scene::pool(pool);
        prepare(&mut scene);
        let state = scene.request("200-1", "a", json!({})).waits().pop().unwrap();
        let scene = posted(&mut scene);
        let explained = Fleet::new(&scene.mirror, scene.now, true).explain(&"200-1".into()).unwrap();
        assert_eq!((&*explained.kind, format!("200-1 p/x: {}", explained.pools[0].reason)), (kind, state));
        assert!(!text_of(scene, "200-1", false).contains("secret"), "{kind}");
    }
}

#[test]
fn a_launcher_that_cannot_reach_the_backend_does_not_speak_for_one_that_can() {
    let mut scene = Scene::pool("max-servers: 1");
    let pool = json!({"id": "far", "labels": {"a": {}}});
    let facts = json!({"outage": {"since": scene.now, "reason": "no route"}, "pools": {"x": pool}});
    let status = json!({"launcher": "0", "hostname": "far", "providers": {"p": facts}});
    scene.put(Key::LauncherStatus("far".into()), status, Held::No, false);
    scene.slipway_peer("p", json!({"id": "far", "paused": true}));
    scene.in_use("1", "a", "t").request("200-1", "a", json!({}));
    let scene = posted(&mut scene);
    let lines = Fleet::new(&scene.mirror, scene.now, true).explain(&"200-1".into()).unwrap().pools;
    assert_eq!(Vec::from_iter(lines.iter().map(|it| &*it.kind)), ["pool-limit", "backend-unreachable"]);
}

#[test]
fn without_a_launcher_of_ours_the_records_still_tell_something() {
    let mut scene = Scene::with("", &[]);
    scene.request("200-1", "a", json!({})).pending("200-2", "a", Held::No);
    let answer = |scene: &Scene, id| text_of(scene, id, true).lines().next().unwrap().to_owned();
    assert_eq!(answer(&scene, "200-1"), "It waits: no pool is registered, so no launcher is running");
    assert_eq!(answer(&scene, "200-2"), "Its launcher has gone, and no other has taken it over yet");
    assert_eq!(
        answer(scene.peer("n", json!({"paused": true})), "200-1"),
        "It waits for n/x: its launcher has paused it"
    );
}

#[test]
fn the_overview_groups_by_cause_and_quota_shows_use_against_limits() {
    let mut scene = Scene::with(ACME, &[("p", "max-servers: 1")]);
    scene.in_use("1", "b", "acme").request("200-1", "a", json!({}));
    scene.request("200-2", "a", json!({"tenant_name": "acme"})).request(
        "200-3",
        "b",
        json!({"tenant_name": "acme"}),
    );
    let scene = posted(&mut scene);
    let fleet = Fleet::new(&scene.mirror, scene.now, true);
    let expected = "\
3 requests queued, 0 being launched

COUNT  OLDEST  WAITED  LABELS  REASON
2      200-2   0 s     a, b    tenant acme is full: max-servers is at 1 of 1, and the request needs 1
1      200-1   0 s     a       pool p/x is full: max-servers is at 1 of 1, and the request needs 1";
    assert_eq!(text::overview(&fleet.overview(), scene.now), expected);
    let expected = "\
TENANT  QUEUED  SERVERS  CORES  RAM (MiB)  OTHER
acme    2       1 of 1   4      0

POOL  STATE  SERVERS  CORES  RAM (MiB)  OTHER
p/x   up     1 of 1   4      0";
    assert_eq!(text::quota(&fleet.quota(&Default::default())), expected);
}

#[test]
fn a_long_class_is_counted_whole_and_a_locked_request_apart() {
    let mut scene = Scene::pool("max-servers: 1");
    scene.in_use("1", "a", "t").request_held("200-10", "a", json!({}), Held::ByThem);
    for number in 11..40 {
        let made = json!({"created_time": if number == 25 { Time::EPOCH } else { scene.now }});
        scene.request(&format!("200-{number}"), "a", made);
    }
    let scene = posted(&mut scene);
    let fleet = Fleet::new(&scene.mirror, scene.now, true);
    let groups = fleet.overview().groups;
    let groups = Vec::from_iter(groups.iter().map(|it| format!("{} {} {}", it.count, it.kind, it.oldest)));
    assert_eq!(groups, ["29 pool-limit 200-25", "1 locked 200-10"]);
    assert_eq!(fleet.longest_waiting(None, 0..1).rows[0].about.request.to_string(), "200-25");
}

#[test]
fn a_request_without_a_created_time_has_waited_since_its_state_was_written() {
    let mut scene = Scene::pool("max-servers: 1");
    let (now, earlier) = (scene.now, scene.now.before(std::time::Duration::from_secs(60)));
    scene.in_use("1", "a", "t").request("200-1", "a", json!({"created_time": now}));
    scene.request("200-2", "a", json!({"created_time": null, "state_time": earlier}));
    let scene = posted(&mut scene);
    let groups = Fleet::new(&scene.mirror, scene.now, true).overview().groups;
    assert_eq!(groups[0].oldest.to_string(), "200-2");
}

#[test]
fn another_launchers_pool_that_lacks_the_label_is_not_blamed_for_a_failure() {
    let answer = |declined_by: &[&str]| {
        let mut scene = Scene::pool("max-servers: 0");
        scene.peer("m", json!({"supported_labels": ["b"]}));
        if declined_by.contains(&"n") {
            scene.peer("n", json!({}));
        }
        scene.request("200-1", "a", json!({"declined_by": declined_by}));
        let kept = scene.plan().steps.into_iter().find_map(|step| match step {
            Step::Decline { failure, .. } => failure,
            _ => None,
        });
        scene.put(Key::Failure("200-1".into()), json!(kept), Held::No, false);
        let kinds = Vec::from_iter(kept.unwrap().declined.iter().map(|it| it.kind.to_string())).join(" ");
        scene.request("200-1", "a", json!({"declined_by": declined_by, "state": "failed"}));
        (kinds, text_of(&scene, "200-1", true).lines().next().unwrap().to_owned())
    };
    let (kinds, text) = answer(&["m"]);
    assert_eq!(
        (&*kinds, &*text),
        ("missing-label switched-off", "It failed in p/x: the pool is switched off by max-servers 0")
    );
    let (kinds, text) = answer(&["m", "n"]);
    assert_eq!(kinds, "missing-label declined switched-off");
    assert_eq!(text, "It failed in p/x: the pool is switched off by max-servers 0");
}

#[test]
fn a_pool_that_has_just_left_is_still_listed() {
    let mut scene = Scene::with("", &[]);
    let heartbeat = json!({"provider": "p", "pool": "x", "labels": ["a"], "seen": scene.now});
    scene.put(Key::Heartbeat("p:x".into()), heartbeat, Held::No, false);
    let pools = Fleet::new(&scene.mirror, scene.now, true).quota(&Default::default()).pools;
    assert_eq!(
        Vec::from_iter(pools.iter().map(|it| format!("{} {}", it.pool, it.state))),
        ["p/x unregistered"]
    );
}

#[test]
fn a_failure_is_kept_although_a_nodepool_launcher_has_the_last_word() {
    for (their_labels, failed) in [(["b"], true), (["a"], false)] {
        let mut scene = Scene::pool("max-servers: 0");
        scene.peer("n", json!({"supported_labels": their_labels})).request("200-1", "a", json!({}));
        let written = scene.plan().steps.into_iter().find_map(|step| match step {
            Step::Decline { failure, fail, .. } => Some((fail, failure?.failed)),
            _ => None,
        });
        assert_eq!(written, Some((false, failed)));
    }
}
