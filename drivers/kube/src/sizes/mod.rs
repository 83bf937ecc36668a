//! Amounts of CPU, memory and storage.

pub mod requests;

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use slipway_driver::{Amount, quantity};
use slipway_yaml::Section;

/// Zero means that nothing is requested, or that there is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Sizes {
    pub cpu: Amount,
    /// MiB.
    pub memory: Amount,
    /// MB.
    pub storage: Amount,
}

impl Sizes {
    /// Reads `cpu`, `memory` and `storage` between a prefix and a suffix. An explicit null beats the default.
    pub fn read(section: &Section, (prefix, suffix): (&str, &str), default: Self, flaw: &mut Flaw) -> Self {
        let mut read = |name: &str, unit: Unit, default: Amount| {
            size(section, &format!("{prefix}{name}{suffix}"), unit, flaw).unwrap_or(default)
        };
        Self {
            cpu: read("cpu", Unit::Cores, default.cpu),
            memory: read("memory", Unit::Bytes("MiB", quantity::MIB), default.memory),
            storage: read("storage", Unit::Bytes("MB", quantity::MB), default.storage),
        }
    }

    /// Takes from `other` what is zero here.
    pub fn or(self, other: Self) -> Self {
        let pick = |own: Amount, other: Amount| if own == Amount::ZERO { other } else { own };
        Self {
            cpu: pick(self.cpu, other.cpu),
            memory: pick(self.memory, other.memory),
            storage: pick(self.storage, other.storage),
        }
    }
}

/// Why a label cannot launch. Nodepool loads such a file, so it must cost that label and no more.
#[derive(Clone, Debug, Default)]
pub struct Flaw(pub Option<String>);

impl Flaw {
    pub fn report(&mut self, section: &Section, key: &str, why: &str) {
        section.warn_gated(key, format!("{why}; requests that depend on it are declined"));
        self.0.get_or_insert_with(|| format!("{key}: {why}"));
    }
}

#[derive(Clone, Copy)]
pub enum Unit {
    /// Cores, which may be written in thousandths, as in `500m`.
    Cores,
    /// A plain number counts units of this name and size. A quantity such as `2Gi` is rounded up to them.
    Bytes(&'static str, f64),
    Plain(&'static str),
}

pub fn size(section: &Section, key: &str, unit: Unit, flaw: &mut Flaw) -> Option<Amount> {
    let number = match section.get::<Value>(key) {
        None => return section.has(key).then_some(Amount::ZERO),
        Some(Value::String(text)) => text.parse().ok().or_else(|| match unit {
            Unit::Cores if text.ends_with('m') => quantity::parse(&text),
            // To Kubernetes, `512m` is half a byte.
            Unit::Bytes(_, size) if !text.ends_with(['m', 'u', 'n']) => {
                Some((quantity::parse(&text)? / size).ceil())
            }
            _ => None,
        }),
        Some(value) => value.as_f64(),
    };
    let number = number.filter(|number: &f64| number.is_finite() && *number >= 0.0);
    if number.is_none() {
        let why = match unit {
            Unit::Cores => "expected a number of cores, such as 2, 0.5 or 500m".to_owned(),
            Unit::Bytes(unit, _) => {
                format!("expected a number of {unit}, or a quantity such as 512Mi or 2Gi")
            }
            Unit::Plain(unit) => format!("expected a plain number of {unit}"),
        };
        // Nodepool's validator takes any number, and a boolean as one.
        let passes = matches!(section.get(key), Some(Value::Number(_) | Value::Bool(_)));
        flaw.report(&if passes { section.ungated() } else { section.clone() }, key, &why);
    }
    number.map(Amount::from_f64)
}

pub fn amounts(section: &Section, key: &str) -> impl Iterator<Item = (String, Amount)> + use<> {
    let numbers = section.get::<BTreeMap<String, f64>>(key).unwrap_or_default();
    numbers.into_iter().map(|(resource, number)| (resource, Amount::from_f64(number)))
}
