//! Loading the configuration, and again whenever its files change.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use slipway_driver::Driver;
use slipway_launcher::Setup;
use slipway_yaml::{Finding, Included, Severity};
use slipway_zookeeper::check_settings;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::files::{Files, Texts};
use super::salvage;

const POLL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(3);
/// A file that is rewritten in place can be seen half written, and half a file may well be valid.
const SETTLE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Loader {
    pub files: Files,
    pub drivers: &'static [&'static dyn Driver],
    pub environment: Vec<(String, String)>,
}

impl Loader {
    /// The error lists all that is wrong, a line each. Beside a configuration come its warnings and notes.
    pub fn load(&self, texts: &Texts) -> anyhow::Result<(Setup, Vec<Finding>)> {
        self.load_noting(texts, &mut Vec::new())
    }

    fn load_noting(
        &self,
        texts: &Texts,
        included: &mut Vec<Included>,
    ) -> anyhow::Result<(Setup, Vec<Finding>)> {
        let (config, findings) =
            texts.parse_noting(self.drivers, &self.environment, &BTreeSet::new(), included);
        let errors = findings.iter().filter(|finding| finding.severity == Severity::Error);
        let config =
            config.ok_or_else(|| anyhow!(Vec::from_iter(errors.map(Finding::to_string)).join("\n")))?;
        check_settings(&config.zookeeper).context(texts.main.name.clone())?;
        Ok((config, findings))
    }

    /// As [`Self::load`], and logs the findings. `included` gets the files that the configuration names.
    fn load_aloud(&self, texts: &Texts, included: &mut Vec<Included>) -> anyhow::Result<Arc<Setup>> {
        let (config, findings) = self.load_noting(texts, included)?;
        log(&findings);
        Ok(Arc::new(config))
    }

    /// As [`Self::load_aloud`], and does without faulty parts of providers. Then the second value has the faults.
    pub fn load_at_start(
        &self,
        texts: &Texts,
        included: &mut Vec<Included>,
    ) -> anyhow::Result<(Arc<Setup>, Option<String>)> {
        let faults = match self.load_aloud(texts, included) {
            Ok(setup) => return Ok((setup, None)),
            Err(faults) => faults,
        };
        let Some((setup, findings, skipped)) = salvage::sound_part(texts, self.drivers, &self.environment)
        else {
            return Err(faults);
        };
        check_settings(&setup.config.zookeeper).context(texts.main.name.clone())?;
        log(&findings);
        tracing::error!(
            "Starting without {} until the file is mended: {faults:#}",
            Vec::from_iter(skipped).join(", ")
        );
        Ok((Arc::new(setup), Some(format!("{faults:#}"))))
    }

    async fn read(&self, last: &Seen) -> Seen {
        let (files, included) = (self.files.clone(), last.included.clone());
        let reading = blocking(move || {
            let included = included.iter().map(|file| Included::read(&file.path)).collect();
            Ok(Seen { texts: Ok(files.read()?), included })
        });
        reading.await.unwrap_or_else(|error| Seen { texts: Err(error), included: Vec::new() })
    }
}

fn log(findings: &[Finding]) {
    for finding in findings {
        match finding.severity {
            Severity::Note => tracing::info!("{finding}"),
            _ => tracing::warn!("{finding}"),
        }
    }
}

#[derive(PartialEq)]
struct Seen {
    texts: Result<Texts, String>,
    /// The files that the last load asked for, whether or not it succeeded.
    included: Vec<Included>,
}

/// Compares the files' contents, not their times, so a swapped symlink and a restored backup both count.
/// `now` asks for a reload whether or not they have changed.
pub async fn follow(
    loader: Loader,
    (texts, included): (Texts, Vec<Included>),
    now: Arc<Notify>,
    configs: watch::Sender<Arc<Setup>>,
    refusal: watch::Sender<Option<String>>,
) {
    let (mut last, mut tried) = (Seen { texts: Ok(texts), included }, Instant::now());
    loop {
        let asked = timeout(POLL, now.notified()).await.is_ok();
        let seen = loader.read(&last).await;
        // The cause of a refusal may lie in another file, such as a certificate that has yet to arrive.
        let is_repeat = !asked && seen == last;
        if is_repeat && (refusal.borrow().is_none() || tried.elapsed() < RETRY) {
            continue;
        }
        if !asked {
            sleep(SETTLE).await;
            if loader.read(&last).await != seen {
                continue;
            }
        }
        let (loader, texts) = (loader.clone(), seen.texts.clone());
        let loading = blocking(move || {
            let mut included = Vec::new();
            let outcome = loader.load_aloud(&texts.map_err(anyhow::Error::msg)?, &mut included);
            Ok((outcome.map_err(|error| format!("{error:#}")), included))
        });
        let (outcome, included) = loading.await.unwrap_or_else(|error| (Err(error), Vec::new()));
        (last, tried) = (Seen { texts: seen.texts, included }, Instant::now());
        match outcome {
            Ok(config) => {
                tracing::info!("Reloaded the configuration");
                configs.send_replace(config);
                refusal.send_replace(None);
            }
            Err(error) if is_repeat && refusal.borrow().as_ref() == Some(&error) => {}
            Err(error) => {
                tracing::error!("The old configuration stays in force: {error}");
                refusal.send_replace(Some(error));
            }
        }
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, String> {
    let result = tokio::task::spawn_blocking(work).await.map_err(|panic| panic.to_string())?;
    result.map_err(|error| format!("{error:#}"))
}
