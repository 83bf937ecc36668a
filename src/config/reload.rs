//! Loading the configuration again whenever its files change, or someone asks.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slipway_launcher::Setup;
use slipway_model::time::Time;
use slipway_yaml::Included;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::changes::{self, Change};
use super::files::Texts;
use super::loader::{Loader, Running};

const POLL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(3);
/// A file that is rewritten in place can be seen half written, and half a file may well be valid.
const SETTLE: Duration = Duration::from_millis(100);
/// The most changes of one reload that are logged.
const MAX_LOGGED: usize = 100;

/// The last change to the configuration, or why the file on disk was refused. The launcher has most often taken the file by
/// itself before anyone asks.
pub type Reloaded = Result<LastChange, String>;

#[derive(Clone, Serialize, Deserialize)]
pub struct LastChange {
    /// When it took effect, or else when the launcher started.
    pub since: Time,
    pub changes: Vec<Change>,
}

#[derive(PartialEq)]
struct Seen {
    texts: Result<Texts, String>,
    /// The files that the last load asked for, whether or not it succeeded.
    included: Vec<Included>,
}

impl Seen {
    async fn again(&self, loader: &Loader) -> Self {
        let (files, included) = (loader.files.clone(), self.included.clone());
        let reading = blocking(move || {
            let included = included.iter().map(|file| Included::read(&file.path)).collect();
            Ok(Self { texts: Ok(files.read()?), included })
        });
        reading.await.unwrap_or_else(|error| Self { texts: Err(error), included: Vec::new() })
    }
}

/// Compares the files' contents, not their times, so a swapped symlink and a restored backup both count. Each of the
/// `demands` asks for a reload whether or not they have changed, and is told its outcome.
pub async fn follow(
    loader: Loader,
    (mut running, texts, included): (Running, Texts, Vec<Included>),
    mut demands: mpsc::Receiver<oneshot::Sender<Reloaded>>,
    setups: watch::Sender<Arc<Setup>>,
    refusal: watch::Sender<Option<String>>,
) {
    let (mut last, mut tried) = (Seen { texts: Ok(texts), included }, Instant::now());
    let mut last_change = LastChange { since: Time::now(), changes: Vec::new() };
    loop {
        let demand = match timeout(POLL, demands.recv()).await {
            Ok(None) => return,
            demand => demand.ok().flatten(),
        };
        let seen = last.again(&loader).await;
        // The cause of a refusal may lie in another file, such as a certificate that has yet to arrive.
        let is_repeat = demand.is_none() && seen == last;
        if is_repeat && (refusal.borrow().is_none() || tried.elapsed() < RETRY) {
            continue;
        }
        if demand.is_none() {
            sleep(SETTLE).await;
            if last.again(&loader).await != seen {
                continue;
            }
        }
        let (loader, texts, before) = (loader.clone(), seen.texts.clone(), running.clone());
        let loading = blocking(move || {
            let mut included = Vec::new();
            let outcome = loader.load_again(&texts.map_err(anyhow::Error::msg)?, &before, &mut included);
            let outcome = outcome.map(|new| (changes::between(&before.setup, &new.setup), new));
            Ok((outcome.map_err(|error| format!("{error:#}")), included))
        });
        let (outcome, included) = loading.await.unwrap_or_else(|error| (Err(error), Vec::new()));
        (last, tried) = (Seen { texts: seen.texts, included }, Instant::now());
        match &outcome {
            Ok((changes, new)) => {
                log(changes);
                if !changes.is_empty() {
                    last_change = LastChange { since: Time::now(), changes: changes.clone() };
                }
                running = new.clone();
                setups.send_replace(new.setup.clone());
                refusal.send_replace(None);
            }
            Err(error) if is_repeat && refusal.borrow().as_ref() == Some(error) => {}
            Err(error) => {
                tracing::error!("The old configuration stays in force: {error}");
                refusal.send_replace(Some(error.clone()));
            }
        }
        if let Some(demand) = demand {
            let _ = demand.send(outcome.map(|_| last_change.clone()));
        }
    }
}

fn log(changes: &[Change]) {
    match changes.len() {
        0 => tracing::info!("Reloaded the configuration, which has not changed"),
        count @ ..=MAX_LOGGED => tracing::info!("Reloaded the configuration. Changes: {count}"),
        count => tracing::info!("Reloaded the configuration. Changes: {count}, of which these are the first"),
    }
    changes.iter().take(MAX_LOGGED).for_each(|change| tracing::info!("{change}"));
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, String> {
    let result = tokio::task::spawn_blocking(work).await.map_err(|panic| panic.to_string())?;
    result.map_err(|error| format!("{error:#}"))
}
