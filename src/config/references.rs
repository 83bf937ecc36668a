//! Names that one part of the file uses and another has to declare.

use std::collections::{BTreeMap, BTreeSet};

use slipway_driver::{LabelName, Name, ProviderConfig, ProviderName};
use slipway_model::config::{DiskImage, LabelPolicy, Provider};
use slipway_yaml::{Section, suggestion};

/// Every label that a pool offers has to be in the top-level `labels`.
pub(super) fn check_labels(
    provider: &Section,
    config: &ProviderConfig,
    declared: &BTreeMap<LabelName, LabelPolicy>,
) {
    for (pool_name, pool) in provider.named("pools") {
        let Some(offered) = config.pools.get(&*pool_name) else { continue };
        let undeclared: Vec<_> =
            offered.labels.keys().filter(|label| !declared.contains_key(*label)).collect();
        if undeclared.is_empty() {
            continue;
        }
        let entries: BTreeMap<_, _> = listed(&pool, "labels").collect();
        for label in undeclared {
            // A pool of hosts has no entries for its labels.
            let place = entries.get(label.as_str()).unwrap_or(&pool);
            let host = offered.hosts.as_ref().and_then(|hosts| hosts.slots(label).next());
            let whose = host.map(|(host, _)| format!(" of host {}", host.name)).unwrap_or_default();
            let hint = suggestion(label, declared.keys().map(|it| it.as_str()));
            place.error("name", format!("the label {label}{whose} is not in the top-level labels{hint}"));
        }
    }
}

/// What the builder is to upload to a provider, and what its labels boot, has to be in the top-level `diskimages`.
pub(super) fn check_images(root: &Section, provider: &Section, usable: &BTreeMap<Name, DiskImage>) {
    let mut known = BTreeSet::from_iter(listed(root, "diskimages").map(|(name, _)| name));
    for (name, image) in listed(provider, "diskimages").filter(|(name, _)| !usable.contains_key(name)) {
        if known.contains(&name) {
            image.ungated().error("name", format!("{name} is abstract, so it can only be a parent"));
        } else {
            let hint = suggestion(&name, usable.keys());
            image.error("name", format!("{name} is not in the top-level diskimages{hint}"));
        }
    }
    known.extend(listed(provider, "diskimages").map(|(name, _)| name));
    let labels = listed(provider, "pools").flat_map(|(_, pool)| listed(&pool, "labels"));
    for (_, label) in labels.filter(|(_, label)| label.was_asked_for("diskimage")) {
        if let Some(name) = label.get::<Name>("diskimage").filter(|it| !it.is_empty() && !known.contains(it))
        {
            label.warn_gated("diskimage", format!("{name} is not in the top-level diskimages"));
        }
    }
}

/// No chain of `backing-label` may lead back to its start. Its end should be a label that the file knows.
pub(super) fn check_backing_labels(
    root: &Section,
    providers: &BTreeMap<ProviderName, Provider>,
    declared: &BTreeMap<LabelName, LabelPolicy>,
) {
    let backed = |provider: &'_ Provider| provider.pools.values().any(|pool| pool.backing.is_some());
    let mut needs = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (label, backing) in
        providers.values().flat_map(|it| it.pools.values()).flat_map(|it| it.backing.iter().flatten())
    {
        needs.entry(label).or_default().insert(&backing.label);
    }
    let sections = listed(root, "providers").filter(|(name, _)| providers.get(&**name).is_some_and(backed));
    let pools = sections.flat_map(|(_, provider)| listed(&provider, "pools"));
    for (name, label) in pools.flat_map(|(_, pool)| listed(&pool, "labels")) {
        let Some(wanted) = label.get::<LabelName>("backing-label") else { continue };
        if leads_to(&needs, &wanted, &name) {
            label
                .ungated()
                .error("backing-label", format!("{wanted} leads back to {name}, so no job would get a node"));
        } else if !declared.contains_key(&wanted) {
            let hint = suggestion(&wanted, declared.keys().map(|it| it.as_str()));
            label.warn("backing-label", format!("{wanted} is not in the top-level labels{hint}"));
        }
    }
}

fn leads_to(needs: &BTreeMap<&str, BTreeSet<&str>>, from: &str, to: &str) -> bool {
    let (mut reached, mut unread) = (BTreeSet::from([from]), vec![from]);
    while let Some(label) = unread.pop() {
        unread.extend(needs.get(label).into_iter().flatten().filter(|next| reached.insert(next)));
    }
    reached.contains(to)
}

/// A list that has been read already. Asking for any other would hide that its key is stray.
fn listed(section: &Section, key: &str) -> std::vec::IntoIter<(Name, Section)> {
    let entries = if section.was_asked_for(key) { section.named(key) } else { Vec::new() };
    entries.into_iter()
}
