//! No record panics its reader, and no edit harms a field that we do not know. `PROPTEST_CASES` runs more.

use std::collections::BTreeMap;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::json;
use slipway_types::{NodeInfo, RequestId};

use super::*;
use crate::time::Time;

const NODE: &str = r#""state": "ready", "state_time": 1.5, "type": ["lint"], "external_id": "ci-7""#;
const REQUEST: &str = r#""state": "requested", "node_types": ["lint"]"#;
/// A sample of what the readers look for.
const KEYS: &str = "allocated_to az connection_port created_time declined_by event_id failed hold_expiration \
    host_keys hostname id labels launcher nodes pool priority provider reason relative_priority report \
    requestor_data resources reuse seen slot tenant_name time username";

/// What stands between the quotes of a string. Python escapes even half of a surrogate pair.
const TEXT: &str =
    r#"([a-z {}:,é]|\\["\\n]|\\u(0000|00e9|d83d|de00)|\\u0000python:NaN|NaN|-?Infinity|static driver){0,5}"#;

/// Any value, in the words of Python's `json.dumps`.
fn python_value() -> impl Strategy<Value = String> {
    let scalar = prop_oneof![
        "null|true|false|NaN|-?Infinity",
        r"-?(0|[1-9][0-9]{0,30})|10{400}|-?[0-9]\.[0-9]{1,16}(e[-+][1-2]?[0-9]{2})?",
        TEXT.prop_map(|text| format!("\"{text}\"")),
        (0..200_usize).prop_map(|depth| format!("{}0{}", "[".repeat(depth), "]".repeat(depth))),
    ];
    scalar.prop_recursive(3, 16, 4, |value| {
        prop_oneof![
            vec(value.clone(), 0..4).prop_map(|items| format!("[{}]", items.join(", "))),
            btree_map(TEXT, value, 0..4).prop_map(|fields| record(r#""x": 0"#, &fields)),
        ]
    })
}

fn record(known: &str, more: &BTreeMap<String, String>) -> String {
    format!(
        "{{{known}{}}}",
        String::from_iter(more.iter().map(|(key, value)| format!(", \"{key}\": {value}")))
    )
}

fn parse<T: Record>(bytes: &[u8]) -> Result<T, String> {
    T::parse("200-1", Document::new(bytes)?)
}

fn edits_of_node(node: &Node) -> Vec<Vec<u8>> {
    let request = parse(format!("{{{REQUEST}}}").as_bytes()).unwrap();
    let info = NodeInfo { hostname: Some("host".into()), ..node.info() };
    let entry = SlotRecord::new(&node.pool_key(), &node.labels, 0, &node.resources, None, &info);
    let drafts = [
        node.edit().state(NodeState::Deleting, Time::EPOCH),
        node.edit().allocate(&RequestId::from("200-1"), &request),
        node.edit().deallocate().in_zone(None),
        node.edit().with_info(&info),
        entry.write_to(node.edit()),
    ];
    drafts.iter().map(|draft| draft.0.to_bytes()).collect()
}

fn edits_of_request(request: &Request) -> Vec<Vec<u8>> {
    let report = serde_json::from_value(json!({"declined": []})).unwrap();
    let mut drafts =
        vec![request.edit(RequestState::Failed, Time::EPOCH).declined_by(&["pool".into()], &report)];
    if request.flaw.is_none() {
        drafts.push(request.edit(RequestState::Pending, Time::EPOCH));
        drafts.push(request.edit(RequestState::Fulfilled, Time::EPOCH).answered_by(&["1".into()], &report));
    }
    drafts.iter().map(|draft| draft.0.to_bytes()).collect()
}

/// Reads `bytes` as each kind of record. What we can read, we can read again after any edit.
fn read_as_anything(bytes: &[u8]) {
    if let Ok(node) = parse::<Node>(bytes) {
        edits_of_node(&node).iter().for_each(|written| drop(parse::<Node>(written).unwrap()));
    }
    if let Ok(request) = parse::<Request>(bytes) {
        let id = RequestId::from("200-1");
        drop((request.facts(&id), request.report(), About::new(&id, &request)));
        edits_of_request(&request).iter().for_each(|written| drop(parse::<Request>(written).unwrap()));
    }
    drop((
        parse::<Registration>(bytes),
        parse::<Heartbeat>(bytes),
        parse::<Owner>(bytes),
        parse::<Drain>(bytes),
    ));
    drop((parse::<Failure>(bytes), parse::<LaunchNote>(bytes), parse::<PublishedStatus>(bytes)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_bytes_panic(bytes in vec(any::<u8>(), 0..40)) {
        read_as_anything(&bytes);
        read_as_anything(&[b"{", &bytes[..]].concat());
    }

    #[test]
    fn no_odd_or_damaged_record_panics(
        known in select(&[NODE, REQUEST][..]),
        odd in btree_map(select(Vec::from_iter(KEYS.split_whitespace().map(String::from))), python_value(), 0..4),
        damage in vec((any::<Index>(), any::<u8>()), 0..3),
    ) {
        let mut bytes = record(known, &odd).into_bytes();
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        read_as_anything(&bytes);
    }

    #[test]
    fn unknown_fields_change_nothing_and_survive_every_edit(unknown in btree_map("x_[a-z]{1,4}", python_value(), 1..4)) {
        let node: Node = parse(record(NODE, &unknown).as_bytes()).unwrap();
        prop_assert_eq!(node.info().external_id, Some("ci-7".into()));
        let request = parse(record(REQUEST, &unknown).as_bytes()).unwrap();
        for written in [edits_of_node(&node), edits_of_request(&request)].concat() {
            let written = String::from_utf8(written).unwrap();
            for (key, value) in &unknown {
                let field = format!("\"{key}\":{value}");
                prop_assert!([",", "}"].iter().any(|end| written.contains(&format!("{field}{end}"))), "{written}");
            }
        }
    }
}
