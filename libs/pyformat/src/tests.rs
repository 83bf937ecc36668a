use serde_json::{Value, json};

use super::*;

fn fill(template: &str, attributes: &Value) -> Result<String, Error> {
    Template::parse(template)?.fill(&Argument { name: "r", attributes })
}

fn request() -> Value {
    json!({"id": "200-7", "labels": ["big", "é"], "data": {"job": "lint", "0": 1, "a:b}": 2}, "none": null, "n": 6})
}

#[test]
fn fields_are_pythons() {
    let cases = [
        ("", ""),
        ("{{{r.id}}} }}", "{200-7} }"),
        ("{r.data[job]}/{r.data[a:b}]}", "lint/2"),
        ("{r.labels[1]}{r.labels[0][2]}", "ég"),
        ("{r.labels} {r.labels!a}", r"['big', 'é'] ['big', '\xe9']"),
        ("{r.none} {r.none:} {r.none!s:.2} {r.id!r}", "None None No '200-7'"),
        ("{r.id:*>{r.n}}", "*200-7"),
    ];
    for (template, expected) in cases {
        assert_eq!(fill(template, &request()).as_deref(), Ok(expected), "{template}");
    }
}

#[test]
fn specs_are_pythons() {
    let cases = [
        (json!("abcdef"), ".3", "abc"),
        (json!("é"), "-^4", "-é--"),
        (json!("a"), "03", "a00"),
        (json!(-7), "04d", "-007"),
        (json!(1234), "08,", "0,001,234"),
        (json!(0xabcde), "+#_X", "+0XA_BCDE"),
        (json!(65), "c", "A"),
        (json!(3), ".1f", "3.0"),
        (json!(true), ">2", " 1"),
        (json!(2.5), ".0f", "2"),
        (json!(-0.04), "z.1f", "0.0"),
        (json!(0.125), ".1%", "12.5%"),
        (json!(1e308), "#.0%", "inf%"),
        (json!(1234.5), ",.2f", "1,234.50"),
        (json!(1234.5), ".2E", "1.23E+03"),
        (json!(100.0), "g", "100"),
        (json!(100.0), "#g", "100.000"),
        (json!(100.0), ".3", "1e+02"),
        (json!(100.0), ".4", "100.0"),
    ];
    for (value, spec, expected) in cases {
        assert_eq!(fill(&format!("{{r.v:{spec}}}"), &json!({"v": value})).as_deref(), Ok(expected), "{spec}");
    }
}

#[test]
fn notation_is_pythons() {
    let cases = [
        (
            json!([1.0, -0.0, 1e15, 1e16, 0.0001, 1.5e-5]),
            "[1.0, -0.0, 1000000000000000.0, 1e+16, 0.0001, 1.5e-05]",
        ),
        (json!(1.0 / f64::from(1 << 25)), "2.9802322387695312e-08"),
        (json!({"b": true, "a": [null]}), "{'b': True, 'a': [None]}"),
        (
            json!(["it's", "'\"", "\\\n\u{7f}\u{200b}e\u{301}"]),
            "[\"it's\", '\\'\"', '\\\\\\n\\x7f\\u200be\u{301}']",
        ),
    ];
    for (value, expected) in cases {
        assert_eq!(repr(&value), expected);
    }
}

#[test]
fn what_nothing_could_fill_is_refused_at_once() {
    let cases = [
        "{",
        "}",
        "{}",
        "{0}",
        "{r}",
        "{r.id",
        "{r.id[0}",
        "{r.id[]}",
        "{r.id[0]x}",
        "{r.data.job}",
        "{r.id!x}",
        "{r.id:q}",
        "{r.id:.}",
        "{r.id:{r.n:{r.n}}}",
        "{r.id:1025}",
        "{r.n:.99999999999999999999f}",
    ];
    for template in cases {
        assert!(Template::parse(template).is_err(), "{template}");
    }
}

#[test]
fn what_does_not_suit_the_argument_says_why() {
    let cases = [
        ("{other.id}", "other is unknown; a field starts with r"),
        ("{r.__class__}", "r has no attribute __class__"),
        ("{r.data['job']}", "r.data has no ['job']"),
        ("{r.data[0]}", "r.data has no [0]"),
        ("{r.labels[-1]}", "r.labels has no [-1]"),
        ("{r.none:.8}", "the format \".8\" does not suit None"),
        ("{r.id:d}", "the format \"d\" does not suit text"),
        ("{r.id:{r.n}000}", "a width or precision may be at most 1024"),
        (&"{r.id:1024}".repeat(65), "the result is longer than 64 KiB"),
    ];
    for (template, expected) in cases {
        assert_eq!(fill(template, &request()).unwrap_err().to_string(), expected);
    }
}
