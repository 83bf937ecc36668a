use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::*;

fn findings<T>(text: &str, reader: impl FnOnce(&Section) -> T) -> Vec<String> {
    read("f", text, reader).1.iter().map(|finding| format!("{} {finding}", finding.severity)).collect()
}

/// The value of the key `a`, or the first finding.
fn document<T: FromYaml>(text: &str) -> Result<Option<T>, String> {
    let (value, findings) = read("f", text, |root| {
        root.ignore_rest();
        root.get("a")
    });
    value.ok_or_else(|| findings[0].to_string())
}

fn value<T: FromYaml>(text: &str) -> Result<T, String> {
    document(&format!("a: {text}")).map(Option::unwrap).map_err(|error| error.replace("f:1:1: a: ", ""))
}

#[test]
fn values_are_pyyamls() {
    let cases = [
        ("[yes, No, ON, off, True, FALSE]", json!([true, false, true, false, true, false])),
        ("[y, n, yEs, 'yes', nUll]", json!(["y", "n", "yEs", "yes", "nUll"])),
        ("[~, null, Null, NULL, {b: }]", json!([null, null, null, null, {"b": null}])),
        ("[0, 0600, 0x1f, 0b11, 1_000, +1, -010, 1:30]", json!([0, 384, 31, 3, 1000, 1, -8, 90])),
        (
            "[08, 0o10, 1e3, 1.0e3, 12e4567, 1:60, -.5]",
            json!(["08", "0o10", "1e3", "1.0e3", "12e4567", "1:60", "-.5"]),
        ),
        ("[1.0e+3, .5, 1., 1_0.5, 1:30.5]", json!([1000.0, 0.5, 1.0, 10.5, 90.5])),
        ("[!!str 7, !!int '7', !!float 1, !!bool yEs, !!null x, ! 12]", json!(["7", 7, 1.0, true, null, 12])),
        ("[!!omap [b: 1], !!set {b}, !!binary aGk=]", json!([[["b", 1]], {"b": null}, "hi"])),
        ("{on: 1, 010: 2, ~: 3, '<<': 4}", json!({"true": 1, "8": 2, "null": 3, "<<": 4})),
        ("{b: 1, b: 2}", json!({"b": 2})),
        ("{b: 0, <<: [{b: 1, c: 1}, {c: 2, d: 2}]}", json!({"b": 0, "c": 1, "d": 2})),
        ("{<<: {b: 1, c: 1}, <<: {b: 2}, c: 3}", json!({"b": 2, "c": 3})),
        ("[&x {b: 1}, &y {<<: *x, c: 2}, {<<: *y}]", json!([{"b": 1}, {"b": 1, "c": 2}, {"b": 1, "c": 2}])),
        ("{<<: {b: {c: 1}}, b: {d: 2}}", json!({"b": {"d": 2}})),
        ("|\n  no line break", json!("no line break")),
        ("[\n1,\n2\n]", json!([1, 2])),
    ];
    for (text, expected) in cases {
        assert_eq!(value::<Value>(text), Ok(expected), "{text}");
    }
}

#[test]
fn what_json_lacks_stays_as_written() {
    for text in ["2031-04-05", ".inf", "18446744073709551616"] {
        assert_eq!(value(text), Ok(json!(text)));
    }
}

#[test]
fn a_file_as_editors_save_it() {
    let text = "\u{feff}  a: |\r\n    x\r\n    y\r\n  b: 1\r\n";
    assert_eq!(document(text), Ok(Some(json!("x\ny\n"))));
    assert_eq!(findings(text, |root| root.has("a")), ["warning f:4:3: b: unknown key"]);
}

#[test]
fn bad_documents_name_their_place() {
    let cases = [
        ("a: b: c", "f:1:5: mapping values are not allowed"),
        ("a: 1\n---\nb: 2", "f:3:1: a second document"),
        ("- a", "f:1:1: expected a mapping, found a list"),
        ("a: &x 1\nb: &x 2", "f:2:4: the anchor &x is already defined"),
        ("a: &x [*x]", "f:1:8: this alias is inside"),
        ("a: *x", "unknown anchor"),
        ("a: !vault x", "custom tags are not supported"),
        ("a: !!int x", "cannot be read as !!int"),
        ("a: {<<: [1]}", "f:1:10: << merges mappings, but this is a number"),
        ("a: {<<: {b: 1}, <<: {c: 1}}", "f:1:17: versions of PyYAML disagree on a second <<"),
        ("a: 1\nb: é\u{2028}c: 2", "f:2:5: this is U+2028, an invisible line break"),
        ("a: &b: 1", "an anchor's name takes only"),
        ("a: [?b]", "f:1:5: within brackets, put text that starts with ? or : in quotes"),
        ("a: {{request.id}}", "f:1:5: a key cannot be a mapping"),
    ];
    for (text, expected) in cases {
        let error = document::<Value>(text).unwrap_err();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn limits_count_aliases_as_copies() {
    let chain = |first: &str, links: usize, copies: usize| {
        let link = |n: usize| format!("k{n}: &k{n} [{}]\n", format!("*k{}, ", n - 1).repeat(copies));
        format!("k0: &k0 {first}\n{}", (1..=links).map(link).collect::<String>())
    };
    let nested = |depth| format!("a: {}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(document::<Value>(&nested(MAX_DEPTH - 1)).is_ok());
    assert!(document::<Value>(&chain("x", MAX_DEPTH - 1, 1)).is_ok());
    let cases = [
        (nested(MAX_DEPTH), "64 levels"),
        (nested(100_000), "64 levels"),
        (chain("x", MAX_DEPTH, 1), "64 levels"),
        (chain("x", 30, 10), "1000000 keys and values"),
        (chain(&"x".repeat(10_000), 4, 10), "32 MiB of text"),
        (" ".repeat(MAX_BYTES + 1), "larger than 8 MiB"),
    ];
    for (text, expected) in cases {
        let error = document::<Value>(&text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn types_convert_as_nodepool_uses_them() {
    assert_eq!(value("['010', 2.0, yes, .inf, ' 7 ']"), Ok(vec![10, 2, 1, i64::MAX, 7]));
    assert_eq!(value("[1, '0.5', 1e3]"), Ok(vec![1.0, 0.5, 1000.0]));
    assert_eq!(value("[1.10, 010, no]"), Ok(["1.10", "010", "no"].map(String::from).to_vec()));
    assert_eq!(value("[no, 0, 1, 'true', y]"), Ok(vec![false, false, true, true, true]));
    assert_eq!(
        value("[0.5, 1.0e+300]"),
        Ok(vec![Duration::from_millis(500), Duration::from_secs(u32::MAX.into())])
    );
    assert_eq!(value("{b: 1, c: }"), Ok(BTreeMap::from([("b".to_owned(), 1_u16)])));
    assert_eq!(value("{c: }"), Ok(BTreeMap::from([("c".to_owned(), Value::Null)])));
    assert_eq!(document::<Vec<u16>>("a: {}"), Ok(None));
    let rounded = findings("a: 1.5", |root| assert_eq!(root.get("a"), Some(1_u32)));
    assert_eq!(rounded, ["warning f:1:1: a: expected a whole number, so 1.5 counts as 1"]);
}

#[test]
fn wrong_types_say_why_and_quote_no_secret() {
    assert!(value::<bool>("'false'").unwrap_err().contains("which Nodepool counts as true"));
    assert_eq!(value::<i64>("hunter2").unwrap_err(), "expected a whole number, found text");
    assert_eq!(value::<f64>(".nan").unwrap_err(), "expected a number, found .nan");
    assert_eq!(value::<u16>("65536").unwrap_err(), "65536 is not between 0 and 65535");
    assert_eq!(value::<Duration>("-1").unwrap_err(), "a time cannot be negative");
    assert_eq!(value::<String>("[x]").unwrap_err(), "expected text, found a list");
}

#[test]
fn one_run_reports_everything_in_order() {
    let reader = |root: &Section| {
        root.require::<String>("absent");
        root.get::<Vec<u16>>("ports");
        root.sections("pools").iter().for_each(|pool| assert_eq!(pool.get::<i64>("max-servers"), None));
    };
    let expected = [
        "error f:1:1: absent: missing; expected text",
        "warning f:1:10: pools[0].max_servers: unknown key; did you mean max-servers?",
        "error f:1:27: pools[1]: expected a mapping, found a number",
        "error f:2:9: ports[0]: expected a whole number from 0 to 65535, found text",
        "error f:2:15: ports[2]: -1 is not between 0 and 65535",
        r"warning f:3:1: two\nlines: unknown key",
    ];
    assert_eq!(
        findings("pools: [{max_servers: 1}, 7]\nports: [x, 1, -1]\n\"two\\nlines\": 1", reader),
        expected
    );
}

#[test]
fn a_merged_fault_is_reported_once_where_it_is_written() {
    let text =
        "templates:\n- &small\n  cpu: lots\n  colour: red\nlabels: [{<<: *small}, {<<: *small}, *small]";
    let reader =
        |root: &Section| root.sections("labels").iter().filter_map(|label| label.get::<i64>("cpu")).count();
    let expected = [
        "warning f:1:1: templates: not a setting; it only holds anchors, which work as usual",
        "error f:3:3: labels[0].cpu: expected a whole number, found text",
        "warning f:4:3: labels[0].colour: unknown key",
    ];
    assert_eq!(findings(text, reader), expected);
}

#[test]
fn known_keys_belong_to_a_path() {
    let reader = |root: &Section| {
        root.section("a").unwrap().ignore(&["one"]);
        assert!(root.section("a").unwrap().has("two"));
        root.section("b").unwrap().ignore(&["one"]);
    };
    assert_eq!(findings("a: &x {one: 1, two: }\nb: *x", reader), ["warning f:1:16: b.two: unknown key"]);
}

#[test]
fn a_repeated_name_replaces_the_earlier() {
    let reader = |root: &Section| {
        let size = |(name, item): (_, Section)| format!("{name}={}", item.get::<i64>("size").unwrap());
        assert_eq!(root.named("a").into_iter().map(size).collect::<Vec<_>>(), ["x=3", "y=2"]);
    };
    let text = "a:\n- {name: x, size: 1}\n- {name: y, size: 2}\n- {name: x, size: 3}";
    assert_eq!(findings(text, reader), ["warning f:4:4: a[2].name: x is repeated, and replaces a[0]"]);
}

#[test]
fn a_no_break_space_is_named_as_the_cause() {
    for (text, place) in [
        ("a: 1\nb:\u{a0}2\nc: 3", "error f:2:3"),
        ("a:\n\u{a0} b: 1", "warning f:2:1"),
        ("a: {b: 1, c:\u{a0}2}", "warning f:1:13"),
        ("a:\n  b: \u{a0}x", "warning f:2:6"),
    ] {
        let found = findings(text, Section::ignore_rest);
        assert!(found.iter().any(|it| it.starts_with(&format!("{place}: this is a no-break"))), "{found:?}");
    }
    assert_eq!(findings("# b:\u{a0}c\na: 10\u{a0}km", Section::ignore_rest), [""; 0]);
}

#[test]
fn a_schema_is_what_the_reader_asks_for() {
    let reader = |root: &Section| {
        for (name, item) in root.named("items") {
            item.ignore(&["old"]);
            if &*name == "b" {
                item.require::<Vec<bool>>("flags");
            }
        }
        root.section("free").map(|free| free.keys())
    };
    let item = json!({
        "type": "object", "required": ["name"], "additionalProperties": false,
        "properties": {"flags": {"type": "array", "items": {"type": "boolean"}}, "name": {"type": "string"}, "old": {}},
    });
    let recorded = schema("{items: [{name: a}, {name: b}], free: {}}", reader);
    assert_eq!(recorded["properties"]["items"], json!({"type": "array", "items": item}));
    assert_eq!(recorded["properties"]["free"]["additionalProperties"], true);
}
