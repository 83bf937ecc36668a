//! Keeps `config/nodepool.schema.json` in step with the readers.

use serde_json::{Map, Value, json};

use super::zookeeper::Overrides;
use crate::DRIVERS;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/nodepool.schema.json");

/// Every mapping of settings outside a provider.
const SAMPLE: &str = "
webapp: {}
history: {}
zookeeper-servers: [{host: a}]
zookeeper-tls: {ca: a}
labels: [{name: a}, {name: b}]
diskimages: [{name: a}]
tenant-resource-limits: [{tenant-name: a}]
";

fn generate() -> Value {
    let record =
        |text: &str| slipway_yaml::schema(text, |root| super::read(root, Overrides::default(), DRIVERS));
    let (mut definitions, mut choices) = (Map::new(), Vec::new());
    for driver in DRIVERS {
        let (name, keys) = (driver.name(), driver.schema_sample().replace('\n', "\n    "));
        let mut schema = record(&format!("{SAMPLE}providers:\n  - name: a\n    driver: {name}\n    {keys}"));
        definitions.insert(name.to_owned(), schema["properties"]["providers"]["items"].take());
        let required = Vec::from_iter((name != super::provider::DEFAULT_DRIVER).then_some("driver"));
        choices.push(json!({
            "if": {"properties": {"driver": {"const": name}}, "required": required},
            "then": {"$ref": format!("#/definitions/{name}")},
        }));
    }
    let drivers = DRIVERS.iter().map(|driver| driver.name()).chain(super::provider::NODEPOOLS_OTHER_DRIVERS);
    let mut schema = record(SAMPLE);
    schema["properties"]["providers"]["items"] = json!({
        "type": "object",
        "required": ["name"],
        "properties": {"driver": {"enum": Vec::from_iter(drivers)}},
        "allOf": choices,
    });
    schema["definitions"] = definitions.into();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "nodepool.yaml, as Slipway reads it".into();
    schema
}

#[test]
fn the_schema_is_in_step() {
    let generated = format!("{:#}\n", generate());
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(FILE, &generated).unwrap();
    }
    let stored = std::fs::read_to_string(FILE).unwrap_or_default();
    assert!(stored == generated, "{FILE} is out of date; run UPDATE_SCHEMA=1 ./dev test unit schema");
}
