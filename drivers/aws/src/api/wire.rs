//! The formats of AWS's query protocol: a form on the way there, and XML on the way back.

use serde_json::{Map, Value};
use url::{Url, form_urlencoded};

/// No answer of AWS's nests half as deep.
const MAX_DEPTH: usize = 24;

/// Encodes JSON as fields such as `Filter.1.Name`. A null has no field.
pub fn form(fields: &Value) -> String {
    fn add(form: &mut form_urlencoded::Serializer<String>, name: &str, value: &Value) {
        let below = |part: &dyn std::fmt::Display| {
            if name.is_empty() { part.to_string() } else { format!("{name}.{part}") }
        };
        match value {
            Value::Null => {}
            Value::String(text) => _ = form.append_pair(name, text),
            Value::Array(items) => {
                (1..).zip(items).for_each(|(number, item)| add(form, &below(&number), item))
            }
            Value::Object(fields) => fields.iter().for_each(|(key, field)| add(form, &below(key), field)),
            other => _ = form.append_pair(name, &other.to_string()),
        }
    }
    let mut form = form_urlencoded::Serializer::new(String::new());
    add(&mut form, "", fields);
    form.finish()
}

/// Escapes all that a signature does, so that the URL is signed as it is sent.
pub fn s3_url(endpoint: &Url, path: &[&str], query: &[(&str, Option<&str>)]) -> String {
    let escape = |text: &str| {
        let escaped = String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
        escaped.replace('+', "%20").replace('*', "%2A").replace("%7E", "~")
    };
    let path = Vec::from_iter(path.iter().flat_map(|part| part.split('/')).map(escape)).join("/");
    let query =
        Vec::from_iter(query.iter().filter_map(|(key, value)| Some(format!("{key}={}", escape((*value)?)))));
    format!(
        "{}/{path}{}{}",
        endpoint.as_str().trim_end_matches('/'),
        if query.is_empty() { "" } else { "?" },
        query.join("&")
    )
}

/// Reads XML whose root is called `root`. It gives an object, however empty the root is, and `None` for any other text.
pub fn parse(body: &[u8], root: &str) -> Option<Value> {
    let document = str::from_utf8(body).ok().and_then(|text| roxmltree::Document::parse(text).ok());
    let root = document.as_ref().map(|it| it.root_element()).filter(|it| it.tag_name().name() == root);
    Some(Some(as_json(root?, 0)).filter(Value::is_object).unwrap_or(Map::new().into()))
}

/// An element of `item`s is a list, as is an element that repeats. One without content is null.
fn as_json(element: roxmltree::Node, depth: usize) -> Value {
    let mut children = element.children().filter(|child| child.is_element() && depth < MAX_DEPTH).peekable();
    match children.peek().map(|first| first.tag_name().name()) {
        None => element.text().filter(|text| !text.trim().is_empty()).into(),
        Some("item") => children.map(|item| as_json(item, depth + 1)).collect(),
        Some(_) => {
            let mut fields = Map::new();
            for child in children {
                let (name, value) = (child.tag_name().name(), as_json(child, depth + 1));
                match fields.get_mut(name) {
                    None => _ = fields.insert(name.to_owned(), value),
                    Some(Value::Array(earlier)) => earlier.push(value),
                    Some(first) => *first = Value::Array(vec![first.take(), value]),
                }
            }
            fields.into()
        }
    }
}

/// The items of a list. An element that could repeat, and does not, is a list of one.
pub fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    match list {
        Value::Array(items) => items.iter(),
        Value::Null => [].iter(),
        one => std::slice::from_ref(one).iter(),
    }
}

pub fn take_items(list: &mut Value) -> Vec<Value> {
    if let Value::Array(items) = list.take() { items } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_stays_text_in_a_form_and_in_a_url() {
        let fields = json!({"Tag": [{"Key": "a&Action=x", "Value": null}], "Count": 1, "None": []});
        assert_eq!(form(&fields), "Tag.1.Key=a%26Action%3Dx&Count=1");
        let url = s3_url(
            &Url::parse("https://s3.test").unwrap(),
            &["b", "a b/c?d+~"],
            &[("t", Some("=")), ("u", None)],
        );
        assert_eq!(url, "https://s3.test/b/a%20b/c%3Fd%2B~?t=%3D");
    }

    #[test]
    fn lists_are_found_and_no_other_page_passes_for_an_answer() {
        let xml = b"<R xmlns='x'><set><item><id>a&amp;b</id><none/></item></set><c>1</c><c>2</c><empty> </empty></R>";
        assert_eq!(
            parse(xml, "R"),
            Some(json!({"set": [{"id": "a&b", "none": null}], "c": ["1", "2"], "empty": null}))
        );
        assert_eq!(parse(b"<R>text</R>", "R"), Some(json!({})));
        for page in [&b"<html><body>Log in</body></html>"[..], b"", b"{}", b"\xff"] {
            assert!(parse(page, "R").is_none());
        }
    }
}
