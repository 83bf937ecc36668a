//! A JSON Schema, recorded from what a reader asks for.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Map, Value, json};

use crate::Section;
use crate::report::{Report, Visit, join};

/// The mappings that were read, by path, with `[]` for every index.
type Visits = BTreeMap<String, Vec<Rc<Visit>>>;

/// Describes the keys and types that `reader` asks for while it reads `sample`.
///
/// The sample needs no settings, only each nested mapping, and each choice that decides which keys are read. A
/// mapping that it leaves out may hold anything.
pub fn schema<T>(sample: &str, reader: impl FnOnce(&Section) -> T) -> Value {
    let report = Report::new("");
    crate::run(&report, sample, reader);
    let mut visits = Visits::new();
    for (path, visit) in report.visits() {
        let steps = path.split('[').map(|step| step.find(']').map_or(step, |end| &step[end..]));
        visits.entry(Vec::from_iter(steps).join("[")).or_default().push(visit);
    }
    mapping(&visits, "").unwrap_or_default()
}

/// A key is allowed if any mapping at the path allows it, and required if all require it.
fn mapping(all: &Visits, path: &str) -> Option<Value> {
    let visits = all.get(path)?;
    let mut keys = BTreeMap::<String, (Option<fn() -> Value>, usize)>::new();
    for (key, asked) in visits.iter().flat_map(|visit| visit.known.borrow().clone()) {
        let (schema, times_required) = keys.entry(key).or_default();
        *schema = schema.or(asked.schema);
        *times_required += usize::from(asked.required);
    }
    let property = |key: &str, schema: Option<fn() -> Value>| {
        let path = join(path, key);
        let list = || Some(json!({"type": "array", "items": mapping(all, &format!("{path}[]"))?}));
        mapping(all, &path)
            .or_else(list)
            .or_else(|| schema.map(|schema| schema()))
            .unwrap_or_else(|| json!({}))
    };
    let properties =
        Map::from_iter(keys.iter().map(|(key, (schema, _))| (key.clone(), property(key, *schema))));
    let required = keys.iter().filter(|(_, (_, times))| *times == visits.len()).map(|(key, _)| key);
    Some(json!({
        "type": "object",
        "required": Vec::from_iter(required),
        "additionalProperties": visits.iter().any(|visit| visit.listed.get()),
        "properties": properties,
    }))
}
