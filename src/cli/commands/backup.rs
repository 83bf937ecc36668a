//! `export-image-data` and `import-image-data`. The file maps each znode's path to its content.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, ensure};
use slipway_model::paths::IMAGES;
use slipway_model::{ImagePath, MAX_RECORD_BYTES, Op};
use slipway_zookeeper::Session;

use super::{with_store, znodes};
use crate::cli::snapshot;
use crate::config::Loader;
use crate::observe::tables::python_json;

/// Each number up to an upload's costs a write.
const HIGHEST_UPLOAD: usize = 1_000_000;
const NUMBERS_AT_ONCE: usize = 200;
const ANY_VERSION: i32 = -1;

pub async fn export(loader: &Loader, file: &Path) -> anyhow::Result<()> {
    let tree = snapshot(loader, |store| store.mirror().uploads.tree.clone()).await?;
    let pauses = tree.paused.iter().map(|image| (ImagePath::of(image).pause(), "".into()));
    let records = tree.builds.iter().chain(&tree.uploads);
    let records = records.map(|record| (record.path.0.clone(), String::from_utf8_lossy(&record.bytes)));
    let text = python_json(&BTreeMap::from_iter(records.chain(pauses)));
    let opened = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(file);
    let written = opened.and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", file.display()))
}

pub async fn import(loader: &Loader, file: &Path) -> anyhow::Result<()> {
    let backup = Backup::read(file).with_context(|| format!("cannot import {}", file.display()))?;
    with_store(loader, async |store| backup.restore(store.session()).await).await
}

struct Backup {
    /// A build comes before its uploads.
    records: BTreeMap<String, String>,
    /// The highest upload number in each directory of uploads.
    highest_numbers: BTreeMap<String, usize>,
}

impl Backup {
    /// Checks all of it, so that a bad file changes nothing.
    fn read(file: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(file)?;
        let records: BTreeMap<String, String> = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        let mut highest_numbers = BTreeMap::<String, usize>::new();
        for (path, content) in &records {
            let below = path.strip_prefix(IMAGES).and_then(|rest| rest.strip_prefix('/')).unwrap_or_default();
            let steps = Vec::from_iter(below.split('/'));
            let is_name = |step: &&str| !["", ".", ".."].contains(step) && !step.contains(char::is_control);
            ensure!(steps.iter().all(is_name), "{path} is no path below {IMAGES}");
            ensure!(
                content.len() <= MAX_RECORD_BYTES,
                "{path} is larger than {} KiB",
                MAX_RECORD_BYTES / 1024
            );
            if let [_, "builds", _, "providers", _, "images", name] = steps[..] {
                let number = name.parse().ok().filter(|number| *number <= HIGHEST_UPLOAD);
                let number: usize = number
                    .with_context(|| format!("{path} does not end in a number up to {HIGHEST_UPLOAD}"))?;
                let highest = highest_numbers.entry(parent(path).to_owned()).or_default();
                *highest = number.max(*highest);
            }
        }
        Ok(Self { records, highest_numbers })
    }

    async fn restore(&self, session: &dyn Session) -> anyhow::Result<()> {
        for (directory, highest) in &self.highest_numbers {
            znodes::ensure(session, directory).await?;
            skip_numbers(session, directory, *highest).await?;
        }
        for (path, content) in &self.records {
            znodes::ensure(session, path).await?;
            session
                .write(&[Op::Set { path: path.clone(), bytes: content.clone().into(), version: ANY_VERSION }])
                .await?;
        }
        Ok(())
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(parent, _)| parent)
}

/// ZooKeeper numbers a new upload by the children that its directory has ever had, and the builder's next one
/// must not collide with those restored.
async fn skip_numbers(session: &dyn Session, directory: &str, mut count: usize) -> anyhow::Result<()> {
    let scratch = format!("{directory}/skipped");
    while count > 0 {
        let batch = count.min(NUMBERS_AT_ONCE);
        let ops = Vec::from_iter((0..batch).flat_map(|_| [Op::mkdir(&scratch), Op::delete(&scratch)]));
        session.write(&ops).await?;
        count -= batch;
    }
    Ok(())
}
