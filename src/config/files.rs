//! From the files on disk to a [`Setup`].

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Context;
use slipway_driver::Driver;
use slipway_launcher::Setup;
use slipway_yaml::{Finding, Included, Section};

use super::substitution;
use super::zookeeper::Overrides;

#[derive(Clone, Debug)]
pub struct Files {
    pub main: PathBuf,
    pub secure: Option<PathBuf>,
}

/// What the files held at one moment. It has no `Debug`, since they may hold secrets.
#[derive(Clone, PartialEq, Eq)]
pub struct Texts {
    pub main: Text,
    pub secure: Option<Text>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Text {
    /// What findings call the file.
    pub name: String,
    pub contents: String,
}

impl Files {
    pub fn read(&self) -> anyhow::Result<Texts> {
        let read =
            |path: &PathBuf| Text::read(path).with_context(|| format!("cannot read {}", path.display()));
        Ok(Texts { main: read(&self.main)?, secure: self.secure.as_ref().map(read).transpose()? })
    }
}

impl Texts {
    /// Gives no configuration if any finding is an error. `environment` is in the process's own order.
    pub fn parse(
        &self,
        drivers: &[&dyn Driver],
        environment: &[(String, String)],
    ) -> (Option<Setup>, Vec<Finding>) {
        self.parse_noting(drivers, environment, &BTreeSet::new(), &mut Vec::new())
    }

    /// As [`Self::parse`], without the list items at the `skipped` paths. The files that the main one names are read
    /// now, and noted even if it is faulty.
    pub fn parse_noting(
        &self,
        drivers: &[&dyn Driver],
        environment: &[(String, String)],
        skipped: &BTreeSet<String>,
        included: &mut Vec<Included>,
    ) -> (Option<Setup>, Vec<Finding>) {
        let (access, secure_findings) = match &self.secure {
            Some(secure) => secure.parse(environment, read_secure),
            None => (Some(Overrides::default()), Vec::new()),
        };
        let secure_is_valid = access.is_some();
        let (config, mut findings) = self.main.parse(environment, |root| {
            root.skip(skipped.iter().cloned());
            let config = super::read(root, access.unwrap_or_default(), drivers);
            *included = root.included();
            included.sort_by(|a, b| a.path.cmp(&b.path));
            included.dedup();
            config
        });
        // Nodepool's validator never reads the secure file.
        findings.extend(secure_findings.into_iter().map(|finding| Finding { gated: false, ..finding }));
        (config.filter(|_| secure_is_valid), findings)
    }
}

impl Text {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let contents = slipway_yaml::read_text(path).map_err(anyhow::Error::msg)?;
        Ok(Self { name: path.display().to_string(), contents })
    }

    fn parse<T>(
        &self,
        environment: &[(String, String)],
        reader: impl FnOnce(&Section) -> T,
    ) -> (Option<T>, Vec<Finding>) {
        match substitution::substitute(self, environment) {
            Ok(substituted) => {
                let (value, findings) = slipway_yaml::read(&self.name, &substituted.text, reader);
                (value, substituted.relocate(findings))
            }
            Err(too_large) => (None, vec![too_large]),
        }
    }
}

fn read_secure(root: &Section) -> Overrides {
    root.ignore(&["diskimages"]);
    if root.has("zookeeper-timeout") {
        root.warn("zookeeper-timeout", "ignored; only the main file can set it");
    }
    Overrides::read(root, Overrides::default())
}
