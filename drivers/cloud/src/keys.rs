//! The keys that the providers of several clouds have in common.

use std::time::Duration;

use serde_json::{Map, Value};
use slipway_driver::{Amount, Resources};
use slipway_yaml::Section;

const MIN_RATE: f64 = 0.001;

/// How fast a provider calls, and how long it tries.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The least time between two calls that change something (from `rate`).
    pub gap: Duration,
    pub attempts: u32,
    /// The time for each attempt.
    pub launch_timeout: Duration,
    pub boot_timeout: Duration,
}

impl Timing {
    /// The drivers differ in the defaults of `rate` and of `boot-timeout`.
    pub fn read(provider: &Section, usual_rate: f64, usual_boot_seconds: u64) -> Self {
        let rate = provider.get::<f64>("rate").unwrap_or(usual_rate);
        if rate < MIN_RATE || rate.is_nan() {
            provider.error("rate", format!("must be at least {MIN_RATE} calls a second"));
        }
        let seconds = |key, default| provider.get(key).unwrap_or(Duration::from_secs(default));
        let attempts = provider.get::<i64>("launch-retries").unwrap_or(3);
        Self {
            gap: Duration::from_secs_f64(rate.max(MIN_RATE).recip()),
            attempts: attempts.max(1).try_into().unwrap_or(u32::MAX),
            launch_timeout: seconds("launch-timeout", 3600),
            boot_timeout: seconds("boot-timeout", usual_boot_seconds),
        }
    }
}

/// Empty text counts as none, as it does in Python.
pub fn text(section: &Section, key: &str) -> Option<String> {
    section.get::<String>(key).filter(|text| !text.is_empty())
}

/// An SSH public key's text. A cloud takes any text as one, and only the job's login would fail.
pub fn public_key(section: &Section, key: &str) -> Option<String> {
    let value = text(section, key)?;
    if !value.trim().contains(' ') {
        section.warn(key, "expected a public key's text, such as ssh-ed25519 AAAA..., and not a file's name");
    }
    Some(value)
}

/// The key's value, with an error if it is none of the `allowed` ones.
pub fn one_of(section: &Section, key: &str, allowed: &[&str]) -> Option<String> {
    let value = section.get::<String>(key)?;
    if !allowed.contains(&value.as_str()) {
        section.error(key, format!("expected one of {}, found {value}", allowed.join(", ")));
    }
    Some(value)
}

/// Overlays `limits` with a provider's or a pool's own. The keys of `max-resources` are the cloud's names of quotas.
pub fn limits(section: &Section, mut limits: Resources) -> Resources {
    let usual =
        [("max-servers", Resources::INSTANCES), ("max-cores", Resources::CORES), ("max-ram", Resources::RAM)];
    limits.extend(
        usual.into_iter().filter_map(|(key, name)| Some((name, Amount::from(section.get::<i64>(key)?)))),
    );
    for (code, limit) in section.get::<Map<String, Value>>("max-resources").unwrap_or_default() {
        match limit.as_f64() {
            Some(limit) => limits.extend([(&*code, Amount::from_f64(limit))]),
            None => section.error("max-resources", format!("the limit of {code} must be a number")),
        }
    }
    limits
}
