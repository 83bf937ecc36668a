//! What must hold of any plan, in scenes drawn at random.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::json;
use slipway_model::records::NodeState;
use slipway_model::{Key, QueuePosition, Scope};
use slipway_types::Resources;

use super::scene::{Held, Scene};
use crate::queue::Reasons;
use crate::{NodeSource, Plan, Step, plan_with};

const STATES: &[&str] =
    &["ready", "ready", "ready", "in-use", "used", "hold", "building", "deleting", "init"];
const TENANTS: &[Option<&str>] = &[None, Some("acme"), Some("other")];

/// Provider, label, state, locked, tenant, and the number of its request.
type NodeSketch = (&'static str, &'static str, &'static str, bool, Option<&'static str>, Option<usize>);

#[derive(Clone, Debug)]
struct Sketch {
    limits: (u32, u32, u32),
    nodes: Vec<NodeSketch>,
    /// Labels, state, locked, tenant, relative priority.
    requests: Vec<(String, &'static str, bool, Option<&'static str>, u8)>,
    age: u64,
    /// The priority of a Nodepool pool that all requests prefer.
    preferred: Option<i64>,
}

fn sketches() -> impl Strategy<Value = Sketch> {
    let locked = || prop::bool::weighted(0.2);
    let request = prop::option::weighted(0.3, 0..15_usize);
    let node = (
        select(&["p", "q"][..]),
        select(&["a", "b"][..]),
        select(STATES),
        locked(),
        select(TENANTS),
        request,
    );
    let labels = select(&["a", "a", "b", "aa", "ab", "bab", "z"][..]).prop_map(str::to_owned);
    let state = select(&["requested", "requested", "requested", "pending", "fulfilled"][..]);
    let request = (labels, state, locked(), select(TENANTS), 0..3_u8);
    let lists = (prop::collection::vec(node, 0..12), prop::collection::vec(request, 0..12));
    let preferred = prop::option::weighted(0.3, select(&[50, 150][..]));
    ((0..8_u32, 1..20_u32, 1..12_u32), lists, select(&[0, 20, 100][..]), preferred).prop_map(
        |(limits, (nodes, requests), age, preferred)| Sketch { limits, nodes, requests, age, preferred },
    )
}

fn stage(sketch: &Sketch) -> Scene {
    let (servers, cores, tenant) = sketch.limits;
    let tenants = format!("tenant-resource-limits: [{{tenant-name: acme, max-cores: {tenant}}}]");
    let mut scene = Scene::with(
        &tenants,
        &[("p", &format!("max-servers: {servers}")), ("q", &format!("max-cores: {cores}"))],
    );
    let preferred = sketch.preferred.map(|priority| {
        scene.peer("n", json!({"priority": priority}));
        "n"
    });
    let held = |locked: &bool| if *locked { Held::ByThem } else { Held::No };
    for (number, (provider, label, state, locked, tenant, request)) in sketch.nodes.iter().enumerate() {
        let request = request.map(|number| format!("200-{number:02}"));
        let changes = json!({"provider": provider, "tenant_name": tenant, "allocated_to": request});
        scene.node(&number.to_string(), label, state, held(locked), changes);
    }
    for (number, (labels, state, locked, tenant, priority)) in sketch.requests.iter().enumerate() {
        let nodes =
            Vec::from_iter((0..12).step_by(2).filter(|_| *state == "fulfilled").map(|id| id.to_string()));
        let changes = json!({
            "state": state, "tenant_name": tenant, "relative_priority": priority, "nodes": nodes,
            "provider": preferred,
        });
        scene.after(2).request_held(&format!("200-{number:02}"), labels, changes, held(locked));
    }
    scene.after(sketch.age);
    scene
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn nothing_is_touched_twice_or_while_another_has_it(sketch in sketches()) {
        let scene = stage(&sketch);
        let mut touched = BTreeSet::new();
        for key in scene.plan().steps.iter().flat_map(Step::keys) {
            prop_assert!(touched.insert(key.clone()), "{key:?} twice");
            match &key {
                Key::Request(id) => prop_assert!(scene.mirror.requests()[id].lock.is_free()),
                Key::Node(id) => {
                    prop_assert!(scene.mirror.nodes()[id].lock.is_free());
                    let node = scene.mirror.node(id).unwrap();
                    let request = node.allocated_to.as_ref().and_then(|request| scene.mirror.request(request));
                    let promised = request.is_some_and(|request| request.nodes.contains(id));
                    prop_assert!(!(promised && node.state == NodeState::Ready));
                }
                _ => {}
            }
        }
    }

    #[test]
    fn no_limit_is_passed(sketch in sketches()) {
        let scene = stage(&sketch);
        let input = scene.input();
        let mut added = std::collections::BTreeMap::<Scope, Resources>::new();
        for step in scene.plan().steps {
            let tenant = step.request().and_then(|id| scene.mirror.request(id)?.tenant.clone());
            let (pool, sources) = match step {
                Step::Accept { pool, sources, .. } => (Some(pool), sources),
                Step::Fulfil { nodes, .. } => (None, nodes.into_iter().map(NodeSource::Ready).collect()),
                _ => continue,
            };
            for pick in sources {
                let cost = match pick {
                    NodeSource::Launch { label, .. } => {
                        let cost = input.price(pool.as_ref().unwrap(), &label);
                        *added.entry(Scope::Pool(pool.clone().unwrap())).or_default() += &cost;
                        cost
                    }
                    NodeSource::Ready(id) | NodeSource::Building(id) | NodeSource::Booting { node: id, .. } => scene.mirror.node(&id).unwrap().resources.clone(),
                };
                tenant.iter().for_each(|tenant| *added.entry(Scope::Tenant(tenant.clone())).or_default() += &cost);
            }
        }
        for (scope, added) in added {
            let in_scope = |node: &&slipway_model::records::Node| match &scope {
                Scope::Tenant(tenant) => node.tenant.as_ref() == Some(tenant) && !node.is_spare(),
                _ => scope == Scope::Pool(node.pool_key()),
            };
            let mut used = Resources::default();
            let nodes = scene.mirror.nodes().values().filter_map(|entry| entry.record());
            nodes.filter(in_scope).for_each(|node| used += &node.resources);
            prop_assert_eq!(input.limits(&scope).and_then(|limits| limits.shortfall(&used, &added)), None);
        }
    }

    #[test]
    fn each_request_gets_a_step_or_a_reason_or_is_behind_one_like_it(sketch in sketches()) {
        let scene = stage(&sketch);
        let plan = scene.plan();
        let waiting = plan.waiting.unwrap();
        prop_assert!(waiting.iter().all(|wait| !wait.reasons.is_empty()));
        for class in scene.mirror.index().queue.values() {
            let mut behind_a_reason = false;
            for QueuePosition { id, .. } in class.positions.iter().filter(|place| scene.mirror.requests()[&place.id].lock.is_free()) {
                let step = plan.steps.iter().find(|step| step.request() == Some(id));
                let overtakes = behind_a_reason && matches!(step, Some(Step::Accept { .. } | Step::Fulfil { .. }));
                behind_a_reason |= waiting.iter().any(|wait| wait.request == *id);
                prop_assert!(step.is_some() || behind_a_reason, "{id} was forgotten");
                prop_assert!(!overtakes, "{id} passed an earlier request like it");
            }
        }
    }

    #[test]
    fn passing_over_full_pools_changes_nothing(sketch in sketches()) {
        let scene = stage(&sketch);
        let [brief, exact, exhaustive] = [Reasons::Brief, Reasons::Exact, Reasons::Exhaustive].map(|it| plan_with(scene.input(), it));
        let kinds = |plan: &Plan| {
            Vec::from_iter(plan.waiting.iter().flatten().map(|it| (it.request.clone(), it.main().unwrap().1.kind(), it.followers)))
        };
        prop_assert_eq!((&brief.steps, kinds(&brief)), (&exhaustive.steps, kinds(&exhaustive)));
        prop_assert_eq!((exact.steps, exact.waiting), (exhaustive.steps, exhaustive.waiting));
    }

    #[test]
    fn the_indexes_are_empty_once_the_records_are_gone(sketch in sketches()) {
        let mut scene = stage(&sketch);
        let (nodes, requests) = (scene.mirror.nodes().keys(), scene.mirror.requests().keys());
        for key in Vec::from_iter(nodes.map(Key::from).chain(requests.map(Key::from))) {
            scene.put_found(key, &slipway_model::ReadResult::Missing, Held::No);
        }
        prop_assert_eq!(format!("{:?}", scene.mirror.index()), format!("{:?}", Scene::pool("").mirror.index()));
    }
}
