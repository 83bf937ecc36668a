//! The top-level `diskimages`. nodepool-builder builds them, but their nodes take three keys from here.

use std::collections::BTreeMap;

use slipway_driver::Name;
use slipway_model::config::DiskImage;
use slipway_yaml::{Names, Section, suggestion};

const BUILDERS_KEYS: &[&str] = &[
    "elements",
    "env-vars",
    "formats",
    "keep-formats",
    "delete-after-upload",
    "release",
    "rebuild-age",
    "build-timeout",
    "dib-cmd",
    "metadata",
];

/// Leaves out those that are only parents.
pub(super) fn read(root: &Section) -> BTreeMap<Name, DiskImage> {
    let all: BTreeMap<_, _> = root.named_by("diskimages", "name", Names::Unique).into_iter().collect();
    let image = |(name, section): (&Name, &Section)| {
        section.ignore(BUILDERS_KEYS);
        let lineage = lineage(name, &all);
        let text = |key| {
            let values = lineage.iter().filter_map(|image| image.get::<String>(key));
            Vec::from_iter(values).into_iter().find(|value| !value.is_empty())
        };
        let image = DiskImage {
            username: text("username").unwrap_or_else(|| "zuul".to_owned()),
            python_path: text("python-path").unwrap_or_else(|| "auto".to_owned()),
            shell_type: text("shell-type"),
            paused: lineage.iter().any(|image| image.get("pause") == Some(true)),
        };
        (section.get("abstract") != Some(true)).then(|| (name.clone(), image))
    };
    all.iter().filter_map(image).collect()
}

/// The image, then its ancestors.
fn lineage<'a>(name: &Name, all: &'a BTreeMap<Name, Section>) -> Vec<&'a Section> {
    const MAX_GENERATIONS: usize = 100;
    let mut lineage = Vec::from_iter(all.get(name));
    while let Some(child) = lineage.last()
        && let Some(parent) = child.get::<Name>("parent").filter(|parent| !parent.is_empty())
    {
        match all.get(&parent) {
            Some(parent) if lineage.len() < MAX_GENERATIONS => lineage.push(parent),
            found => {
                let (place, why) = match found {
                    Some(_) => (lineage[0].ungated(), format!("the parents of {name} form a circle")),
                    None => (
                        (*child).clone(),
                        format!("there is no diskimage {parent}{}", suggestion(&parent, all.keys())),
                    ),
                };
                place.error("parent", why);
                break;
            }
        }
    }
    lineage
}
