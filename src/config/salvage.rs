//! Starting on a faulty file, without the labels, hosts, pools or providers that the faults are in.
//!
//! A reload never does so, since it has a whole configuration to fall back on.

use std::collections::BTreeSet;

use slipway_driver::Driver;
use slipway_launcher::Setup;
use slipway_yaml::{Finding, Severity};

use super::files::Texts;

/// The lists within a provider whose items can be done without.
const LISTS: [&str; 5] = ["pools", "labels", "nodes", "cloud-images", "diskimages"];
/// Leaving one part out can show a fault in another, as in a label whose image has gone. A fault in an anchor shows
/// in one of its uses at a time.
const MAX_ROUNDS: usize = 1000;

/// What is sound, with its warnings and the paths of the parts that are left out. `None` if a fault lies outside the providers, or no
/// pool is left.
pub(super) fn sound_part(
    texts: &Texts,
    drivers: &[&dyn Driver],
    environment: &[(String, String)],
) -> Option<(Setup, Vec<Finding>, BTreeSet<String>)> {
    let mut skipped = BTreeSet::new();
    for _ in 0..MAX_ROUNDS {
        let (setup, findings) = texts.parse_noting(drivers, environment, &skipped, &mut Vec::new());
        if let Some(setup) = setup {
            let has_pool = setup.config.providers.values().any(|provider| !provider.pools.is_empty());
            return has_pool.then_some((setup, findings, skipped));
        }
        let known = skipped.len();
        for error in findings.iter().filter(|it| it.severity == Severity::Error) {
            skipped.insert(part_with(error).filter(|_| error.file == texts.main.name)?);
        }
        if skipped.len() == known {
            break;
        }
    }
    None
}

/// The path of the smallest part that holds the fault.
fn part_with(fault: &Finding) -> Option<String> {
    let is_item_of =
        |step: &str, list: &str| step.strip_prefix(list).is_some_and(|rest| rest.starts_with('['));
    let mut steps = fault.path.split('.');
    let provider = steps.next().filter(|step| is_item_of(step, "providers"))?;
    let parts = steps.take_while(|step| LISTS.iter().any(|list| is_item_of(step, list))).take(2);
    Some(Vec::from_iter([provider].into_iter().chain(parts)).join("."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DRIVERS;
    use crate::config::Text;

    /// The labels that are left, when `old` is replaced by `new` in a sound file.
    fn left(old: &str, new: &str) -> Option<String> {
        let label = |name| format!("{{name: {name}, cloud-image: {name}, min-ram: 1, key-name: {name}}}");
        let [a, b, c] = ["a", "b", "c"].map(label);
        let file = format!(
            "labels: [{{name: a}}, {{name: b}}, {{name: c}}, {{name: d}}]\nproviders:\n\
             - {{name: sky, cloud: sky, cloud-images: [{{name: a}}, {{name: b}}, {{name: c, config-drive: no}}],\n   \
                pools: [{{name: one, labels: [{a}, {b}]}}, {{name: two, labels: [{c}]}}]}}\n\
             - {{name: ci, driver: kubernetes, pools: [{{name: ci, labels: [{{name: d, type: namespace}}]}}]}}"
        );
        let texts =
            Texts { main: Text { name: "file".into(), contents: file.replace(old, new) }, secure: None };
        let providers = sound_part(&texts, DRIVERS, &[])?.0.config.providers;
        Some(
            providers
                .values()
                .flat_map(|it| it.pools.values())
                .flat_map(|it| it.labels.keys())
                .map(|it| &**it)
                .collect(),
        )
    }

    #[test]
    fn a_fault_costs_only_the_part_that_it_is_in() {
        let uses = String::from_iter((0..20).map(|number| format!("{{name: p{number}, labels: [*bad]}}, ")));
        let aliased = format!(
            "{{name: p, labels: [&bad {{name: a, cloud-image: a, min-ram: 4O}}]}}, {uses}{{name: two,"
        );
        for (old, new, expected) in [
            ("{name: two,", &*aliased, Some("dabc")),
            ("name: two,", "name: one, max-servers: many,", Some("d")),
            ("key-name: b", "volume-size: 4O", Some("dac")),
            ("name: one,", "name: one, max-servers: many,", Some("dc")),
            ("config-drive: no", "config-drive: maybe", Some("dab")),
            ("cloud: sky,", "cloud: sky, boot-timeout: soon,", Some("d")),
            ("pools: [", "priority: high, pools: [", None),
            ("providers:", "max-hold-age: soon\nproviders:", None),
        ] {
            assert_eq!(left(old, new).as_deref(), expected, "{new}");
        }
    }
}
