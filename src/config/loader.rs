//! Loading the configuration for a command, for the launcher's start and for a reload.

use std::collections::BTreeSet;
use std::sync::{Arc, Once};

use anyhow::{Context, anyhow};
use slipway_driver::Driver;
use slipway_launcher::Setup;
use slipway_model::text::printable;
use slipway_yaml::{Finding, Included, Severity};
use slipway_zookeeper::check_settings;

use super::files::{Files, Texts};
use super::{gate, salvage};

#[derive(Clone)]
pub struct Loader {
    pub files: Files,
    pub drivers: &'static [&'static dyn Driver],
    pub environment: Vec<(String, String)>,
}

/// The configuration that is in force.
#[derive(Clone)]
pub struct Running {
    pub setup: Arc<Setup>,
    /// All that was found in its files, the parts that are left out included.
    pub findings: Arc<[Finding]>,
}

impl Loader {
    /// Reads the files for a command, and like the launcher does without the faulty parts of providers. The error lists
    /// all that is wrong, a line each.
    pub fn load(&self) -> anyhow::Result<Setup> {
        let texts = self.files.read()?;
        usable(Some(self.parse(&texts)?), &[], &texts)
    }

    /// As [`Self::load`], for a command that needs none of ZooKeeper's certificates.
    pub fn load_offline(&self) -> anyhow::Result<Setup> {
        self.parse(&self.files.read()?)
    }

    fn parse(&self, texts: &Texts) -> anyhow::Result<Setup> {
        static WARNING: Once = Once::new();
        let (setup, findings) = texts.parse(self.drivers, &self.environment);
        setup.ok_or_else(|| errors(&findings)).or_else(|faults| {
            let Some((setup, ..)) = self.sound_part(texts) else { return Err(faults) };
            WARNING.call_once(|| {
                eprintln!("Going on without the faulty part: {}", printable(&format!("{faults:#}")))
            });
            Ok(setup)
        })
    }

    /// What is left of a file without the faulty parts of its providers, with its warnings and those parts' paths.
    pub fn sound_part(&self, texts: &Texts) -> Option<(Setup, Vec<Finding>, BTreeSet<String>)> {
        salvage::sound_part(texts, self.drivers, &self.environment)
            .filter(|(.., skipped)| !skipped.is_empty())
    }

    /// Does without the faulty parts of providers, and then the second value has the faults. `included` gets the files
    /// that the configuration names.
    pub fn load_at_start(
        &self,
        texts: &Texts,
        included: &mut Vec<Included>,
    ) -> anyhow::Result<(Running, Option<String>)> {
        let (setup, findings) =
            texts.parse_noting(self.drivers, &self.environment, &BTreeSet::new(), included);
        let (setup, faults) = match usable(setup, &findings, texts) {
            Ok(setup) => {
                log(&setup, &findings);
                (setup, None)
            }
            Err(faults) => {
                let Some((setup, remaining, skipped)) = self.sound_part(texts) else {
                    return Err(faults);
                };
                check_settings(&setup.zookeeper).context(texts.main.name.clone())?;
                log(&setup, &remaining);
                tracing::error!(
                    "Starting without {} until the file is mended: {faults:#}",
                    Vec::from_iter(skipped).join(", ")
                );
                (setup, Some(format!("{faults:#}")))
            }
        };
        Ok((Running { setup: Arc::new(setup), findings: findings.into() }, faults))
    }

    /// Takes all of the file or nothing, and no error that the `running` one lacks.
    pub(super) fn load_again(
        &self,
        texts: &Texts,
        running: &Running,
        included: &mut Vec<Included>,
    ) -> anyhow::Result<Running> {
        let (setup, findings) =
            texts.parse_noting(self.drivers, &self.environment, &BTreeSet::new(), included);
        let setup = usable(setup, &findings, texts)?;
        gate::ensure_no_new_error(&running.findings, &findings)?;
        log(&setup, &findings);
        Ok(Running { setup: Arc::new(setup), findings: findings.into() })
    }
}

/// The findings that make a file unusable, a line each.
pub fn errors(findings: &[Finding]) -> anyhow::Error {
    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error);
    anyhow!(Vec::from_iter(errors.map(Finding::to_string)).join("\n"))
}

fn usable(setup: Option<Setup>, findings: &[Finding], texts: &Texts) -> anyhow::Result<Setup> {
    let setup = setup.ok_or_else(|| errors(findings))?;
    check_settings(&setup.zookeeper).context(texts.main.name.clone())?;
    Ok(setup)
}

fn log(setup: &Setup, findings: &[Finding]) {
    for finding in findings {
        match finding.severity {
            Severity::Note => tracing::info!("{finding}"),
            _ if gate::is_error(finding) => tracing::warn!("Ignoring {finding}"),
            _ => tracing::warn!("{finding}"),
        }
    }
    if !setup.left_out.is_empty() {
        let names = Vec::from_iter(setup.left_out.keys().map(|name| name.as_str())).join(", ");
        tracing::warn!("Running without these providers, for lack of their drivers: {names}");
    }
}
