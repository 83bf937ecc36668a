//! Settings that load, but that a cluster would refuse or that have no effect.

use slipway_driver::{Amount, Resources};
use slipway_yaml::{Section, suggestion};

use super::{Dialect, Label, PodSpec};
use crate::sizes::amounts;

const MAX_DNS_LABEL_LENGTH: usize = 63;
const MAX_DNS_NAME_LENGTH: usize = 253;
/// A node id as it is appended to a name.
const NODE_ID: &str = "-0000000042";

pub(super) fn pool_name(name: &str, pool: &Section, dialect: &Dialect) {
    let suffix = if dialect.shares_namespaces() { "" } else { NODE_ID };
    dns_label(name, suffix, pool, "a namespace");
}

/// Why no node of the pool can be made, if OpenShift keeps its namespaces' names for itself.
pub(super) fn reserved_name(name: &str, pool: &Section, dialect: &Dialect) -> Option<String> {
    let prefix = dialect.reserved_prefixes.iter().find(|prefix| format!("{name}-").starts_with(**prefix))?;
    let why = format!("OpenShift refuses projects whose names start with {prefix}, so rename the pool");
    pool.warn("name", format!("{why}; its requests are declined"));
    Some(why)
}

pub(super) fn label_name(name: &str, section: &Section, label: &Label, dialect: &Dialect) {
    let Some(pod) = &label.pod else { return };
    if matches!(pod.spec, PodSpec::Simple(_)) {
        return dns_label(name, "", section, "a container");
    }
    let pod_name = format!("{name}{}", if dialect.shares_namespaces() { NODE_ID } else { "" });
    if pod_name.len() > MAX_DNS_NAME_LENGTH || !pod_name.split('.').all(is_dns_word) {
        let rule = "use a-z, 0-9, . and -, with a letter or digit at each end";
        section.warn("name", format!("{name} is no DNS name, so it cannot name a pod; {rule}"));
    }
}

fn dns_label(name: &str, suffix: &str, section: &Section, what: &str) {
    let longest = MAX_DNS_LABEL_LENGTH - suffix.len();
    if name.len() > longest || !is_dns_word(&format!("{name}{suffix}")) {
        let rule = format!("use up to {longest} of a-z, 0-9 and -, with a letter or digit at each end");
        section.warn("name", format!("{name} is no DNS label, so it cannot name {what}; {rule}"));
    }
}

fn is_dns_word(word: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    word.starts_with(plain) && word.ends_with(plain) && word.chars().all(|c| plain(c) || c == '-')
}

/// Warns of a provider's or a pool's limits that none of its `labels` counts towards.
pub(super) fn limits<'a>(section: &Section, labels: impl Iterator<Item = &'a Label>) {
    let costs = labels.flat_map(|label| label.cost.iter()).filter(|(_, amount)| *amount != Amount::ZERO);
    let used = Vec::from_iter(costs.map(|(resource, _)| &**resource));
    if used.is_empty() {
        return;
    }
    for (key, resource, setting) in
        [("max-cores", Resources::CORES, "cpu"), ("max-ram", Resources::RAM, "memory")]
    {
        if section.has(key) && !used.contains(&resource) {
            section.warn(key, format!("limits nothing, as no label here has {setting}"));
        }
    }
    for (resource, _) in amounts(section, "max-resources").filter(|(name, _)| !used.contains(&name.as_str()))
    {
        let hint = suggestion(&resource, &used);
        section.warn("max-resources", format!("no label here uses {resource}, so it limits nothing{hint}"));
    }
}
