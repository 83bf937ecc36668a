//! A label: what kind of instance it stands for.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Map, Value, json};
use slipway_cloud::keys::text;
use slipway_cloud::tags::Properties;
use slipway_driver::Templates;
use slipway_yaml::Section;

use super::image::{Image, Images};

const STRATEGIES: [&str; 6] = [
    "prioritized",
    "lowest-price",
    "price-capacity-optimized",
    "capacity-optimized",
    "capacity-optimized-prioritized",
    "diversified",
];

#[derive(Debug, Serialize)]
pub struct Label {
    pub image: Image,
    /// One, unless the label is a fleet.
    pub instance_types: Vec<String>,
    /// How a fleet chooses among its types. `None` if the label is no fleet.
    pub strategy: Option<String>,
    pub key_name: String,
    pub is_spot: bool,
    pub has_own_host: bool,
    pub is_ebs_optimized: bool,
    pub volume: Volume,
    pub userdata: Option<String>,
    /// `IamInstanceProfile`, as EC2 takes it.
    pub instance_profile: Option<Value>,
    pub imdsv2: Option<String>,
    pub tags: Properties,
}

/// The root volume. What is left out is as the image has it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Volume {
    pub kind: Option<String>,
    pub gibibytes: Option<u32>,
    pub iops: Option<u32>,
    pub throughput: Option<u32>,
}

impl Label {
    pub(super) fn read(label: &Section, images: &Images, pool_has_zone: bool) -> Self {
        let switch = |key| label.get(key).unwrap_or(false);
        let (is_spot, has_own_host) = (switch("use-spot"), switch("dedicated-host"));
        let (instance_types, strategy) = read_types(label);
        for (is_wrong, why) in [
            (is_spot, "a spot instance cannot have one"),
            (strategy.is_some(), "a fleet cannot have one"),
            (!pool_has_zone, "it needs the pool's availability-zone"),
        ] {
            if has_own_host && is_wrong {
                label.error("dedicated-host", why);
            }
        }
        let suits = |it: &str| it == "lowest-price" || (it == "prioritized") != is_spot;
        if let Some(other) = strategy.as_deref().filter(|it| STRATEGIES.contains(it) && !suits(it)) {
            label.warn("fleet", format!("EC2 has no strategy {other} with use-spot: {is_spot}"));
        }
        let fixed = label.get::<Map<_, _>>("tags").into_iter().flatten();
        Self {
            image: images.of(label),
            key_name: label.require("key-name").unwrap_or_default(),
            is_ebs_optimized: switch("ebs-optimized"),
            volume: Volume {
                kind: text(label, "volume-type"),
                gibibytes: label.get("volume-size"),
                iops: label.get("iops"),
                throughput: label.get("throughput"),
            },
            userdata: text(label, "userdata"),
            instance_profile: label
                .section("iam-instance-profile")
                .and_then(|profile| read_profile(&profile)),
            imdsv2: text(label, "imdsv2")
                .inspect(|it| expect(label, "imdsv2", it, &["required", "optional"])),
            tags: Properties {
                fixed: fixed.map(|(key, value)| (key, slipway_pyformat::to_str(&value))).collect(),
                dynamic: Templates::read(label, "dynamic-tags"),
            },
            instance_types,
            strategy,
            is_spot,
            has_own_host,
        }
    }
}

fn read_types(label: &Section) -> (Vec<String>, Option<String>) {
    match (text(label, "instance-type"), label.section("fleet")) {
        (Some(one), None) => (vec![one], None),
        (one, Some(fleet)) => {
            let (mut types, mut seen): (Vec<String>, _) =
                (fleet.require("instance-types").unwrap_or_default(), BTreeSet::new());
            types.retain(|kind| seen.insert(kind.clone()));
            if one.is_some() || (types.is_empty() && fleet.has("instance-types")) {
                label.error("fleet", "give either instance-type, or a fleet with at least one type");
            }
            let strategy = fleet.require::<String>("allocation-strategy");
            (
                types,
                Some(
                    strategy
                        .inspect(|it| expect(&fleet, "allocation-strategy", it, &STRATEGIES))
                        .unwrap_or_default(),
                ),
            )
        }
        (None, None) => {
            label.error("name", "the label needs either instance-type or fleet");
            (Vec::new(), None)
        }
    }
}

fn read_profile(profile: &Section) -> Option<Value> {
    match (text(profile, "name"), text(profile, "arn")) {
        (Some(name), None) => Some(json!({"Name": name})),
        (None, Some(arn)) => Some(json!({"Arn": arn})),
        _ => {
            profile.error("name", "give either name or arn");
            None
        }
    }
}

fn expect(section: &Section, key: &str, found: &str, choices: &[&str]) {
    if !choices.contains(&found) {
        section.error(key, format!("expected one of {}, found {found:?}", choices.join(", ")));
    }
}
