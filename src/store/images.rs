//! What nodepool-builder has uploaded. Its records lie five levels deep and seldom change, so after a change the
//! whole tree is read again.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use slipway_driver::Name;

use super::Document;
use super::paths::IMAGES;
use super::session::{Fault, Found, Read, Session};
use crate::time::Time;

/// Beside builds and uploads, the builder keeps its locks under this name.
const LOCK: &str = "lock";
const READS_AT_ONCE: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Upload {
    pub path: String,
    pub external_id: String,
    pub ready_since: Time,
}

/// The upload to boot, by image and provider.
#[derive(Debug, Default)]
pub struct Uploads(BTreeMap<(Name, Name), Upload>);

impl Uploads {
    pub fn newest(&self, image: &Name, provider: &Name) -> Option<&Upload> {
        self.0.get(&(image.clone(), provider.clone()))
    }

    /// Keeps the record if it is a ready upload, and the newest so far.
    pub fn consider(&mut self, path: &str, bytes: &[u8]) -> Option<()> {
        #[derive(Deserialize)]
        struct Record {
            state: String,
            state_time: Time,
            external_id: String,
        }
        let [image, _, _, _, provider, _, _] = Vec::from_iter(below_images(path)?.split('/'))[..] else {
            return None;
        };
        let record = Document::new(bytes).and_then(|document| document.view::<Record>()).ok()?;
        let key = (Name::from(image), Name::from(provider));
        if record.state == "ready" && self.0.get(&key).is_none_or(|best| best.ready_since < record.state_time)
        {
            let Record { external_id, state_time: ready_since, .. } = record;
            self.0.insert(key, Upload { path: path.to_owned(), external_id, ready_since });
        }
        Some(())
    }

    pub(super) async fn read(session: Arc<dyn Session>) -> Result<Self, Fault> {
        let mut paths = vec![IMAGES.to_owned()];
        for directory in ["", "/builds", "/providers", "/images"] {
            let directories = Vec::from_iter(paths.iter().map(|path| format!("{path}{directory}")));
            let listings = read_all(&*session, &directories, Read::Children).await?;
            paths.clear();
            for (directory, listing) in directories.iter().zip(listings) {
                let Found::Children(names) = listing else { continue };
                paths.extend(
                    names
                        .iter()
                        .filter(|name| *name != LOCK || directory == IMAGES)
                        .map(|name| format!("{directory}/{name}")),
                );
            }
        }
        let mut uploads = Self::default();
        for (path, found) in paths.iter().zip(read_all(&*session, &paths, Read::Data).await?) {
            if let Found::Data { bytes, .. } = found {
                uploads.consider(path, &bytes);
            }
        }
        Ok(uploads)
    }
}

/// Whether a change to this znode can change the uploads.
pub(super) fn concerns_images(path: &str) -> bool {
    below_images(path).is_some_and(|rest| !rest.split('/').skip(1).any(|step| step == LOCK))
}

fn below_images(path: &str) -> Option<&str> {
    path.strip_prefix(IMAGES)?.strip_prefix('/')
}

async fn read_all(
    session: &dyn Session,
    paths: &[String],
    how: fn(String) -> Read,
) -> Result<Vec<Found>, Fault> {
    let mut found = Vec::new();
    for batch in paths.chunks(READS_AT_ONCE) {
        found.extend(session.read(batch.iter().cloned().map(how).collect()).await?);
    }
    Ok(found)
}
