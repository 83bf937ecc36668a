//! Values that are filled from the request, such as `dynamic-labels`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use slipway_pyformat::{Argument, Template};
use slipway_types::RequestFacts;
use slipway_yaml::Section;

use crate::launch::LaunchSpec;

/// The sample request, with all that a template could ask for.
fn fullest_request() -> RequestFacts {
    let mut request = RequestFacts::clone(&LaunchSpec::sample(&"pool".into(), &"label".into()).request);
    request.labels = vec!["label".into(); 100];
    request.requestor_data["span_info"] =
        json!({"name": "NodeRequest", "trace_id": 1, "span_id": 1, "trace_flags": 1, "start_time": 1});
    request
}

/// A mapping of keys to Python format strings with one argument, `request`.
#[derive(Clone, Debug, Default)]
pub struct Templates(BTreeMap<String, (String, Template)>);

/// They serialize as they were written.
impl serde::Serialize for Templates {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, (text, _))| (key, text)))
    }
}

impl Templates {
    /// Leaves out, with a warning, what is no valid template: Nodepool launches without those too.
    pub fn read(section: &Section, key: &str) -> Self {
        let Some(templates) = section.section(key) else { return Self::default() };
        let sample = json!(fullest_request());
        let parse = |key: String| {
            let parsed = match templates.get::<Value>(&key)? {
                Value::String(text) => {
                    Template::parse(&text).map(|it| (text, it)).map_err(|error| error.to_string())
                }
                _ => Err("a template must be text; put it in quotes".to_owned()),
            };
            let (text, template) =
                parsed.map_err(|why| templates.warn(&key, format!("left out: {why}"))).ok()?;
            // It is kept, since Zuul need not be the only requestor.
            if let Err(why) = template.fill(&Argument { name: "request", attributes: &sample }) {
                templates.warn(&key, format!("a request from Zuul cannot fill this: {why}"));
            }
            Some((key, (text, template)))
        };
        Self(templates.keys().into_iter().filter_map(parse).collect())
    }

    /// The keys that have a template.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// A template that does not suit this request is logged and left out, and the launch goes on.
    pub fn fill(&self, request: &RequestFacts) -> BTreeMap<String, String> {
        if self.0.is_empty() {
            return BTreeMap::new();
        }
        let attributes = json!(request);
        let argument = Argument { name: "request", attributes: &attributes };
        let fill = |(key, (_, template)): (&String, &(String, Template))| {
            let text = template.fill(&argument).map_err(|error| tracing::warn!("Leaving out {key}: {error}"));
            Some((key.clone(), text.ok()?))
        };
        self.0.iter().filter_map(fill).collect()
    }
}
