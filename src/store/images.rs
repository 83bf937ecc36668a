//! nodepool-builder's records. They lie five levels deep and seldom change, so after a change the whole tree is
//! read again.

use std::collections::{BTreeMap, BTreeSet};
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

#[derive(Debug, Default)]
pub struct Uploads {
    /// The upload to boot, by image and provider.
    newest: BTreeMap<(Name, Name), Upload>,
    pub tree: Arc<ImageTree>,
}

/// Each list is in the order of its paths.
#[derive(Debug, Default)]
pub struct ImageTree {
    pub images: Vec<ImagePath>,
    pub builds: Vec<ImageRecord>,
    /// Each has the uploads of one build to one provider, and may be empty.
    pub destinations: Vec<ImagePath>,
    pub uploads: Vec<ImageRecord>,
    /// These two go by the image's name.
    pub paused: BTreeSet<Name>,
    pub build_requests: BTreeMap<Name, BuildRequest>,
}

#[derive(Clone, Copy, Debug)]
pub struct BuildRequest {
    pub since: Time,
    pub building: bool,
}

/// `IMAGE/builds/BUILD/providers/PROVIDER/images/UPLOAD` below the root, or a beginning of it. The steps that it
/// lacks are empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImagePath(pub String);

impl ImagePath {
    pub fn of(image: &str) -> Self {
        Self(format!("{IMAGES}/{image}"))
    }

    pub fn image(&self) -> &str {
        self.step(0)
    }

    pub fn build(&self) -> &str {
        self.step(2)
    }

    pub fn provider(&self) -> &str {
        self.step(4)
    }

    pub fn upload(&self) -> &str {
        self.step(6)
    }

    pub fn pause(&self) -> String {
        format!("{IMAGES}/{}/pause", self.image())
    }

    pub fn build_request(&self) -> String {
        format!("{IMAGES}/{}/request-build", self.image())
    }

    fn step(&self, index: usize) -> &str {
        below_images(&self.0).and_then(|rest| rest.split('/').nth(index)).unwrap_or_default()
    }
}

/// A build or an upload.
#[derive(Debug)]
pub struct ImageRecord {
    pub path: ImagePath,
    pub bytes: Vec<u8>,
    pub version: i32,
}

#[derive(Deserialize)]
pub struct ImageFacts {
    pub state: String,
    pub state_time: Time,
    pub builder: Option<String>,
    /// Joined by commas.
    pub formats: Option<String>,
    pub external_id: Option<String>,
    pub external_name: Option<String>,
}

impl ImageFacts {
    fn parse(bytes: &[u8]) -> Option<Self> {
        Document::new(bytes).and_then(|document| document.view()).ok()
    }
}

impl ImageRecord {
    /// `None` if it is empty or malformed.
    pub fn facts(&self) -> Option<ImageFacts> {
        ImageFacts::parse(&self.bytes)
    }
}

impl Uploads {
    pub fn newest(&self, image: &Name, provider: &Name) -> Option<&Upload> {
        self.newest.get(&(image.clone(), provider.clone()))
    }

    /// Keeps the record if it is a ready upload, and the newest so far.
    pub fn consider(&mut self, path: &str, bytes: &[u8]) -> Option<()> {
        let (path, facts) = (ImagePath(path.to_owned()), ImageFacts::parse(bytes)?);
        let key = (Name::from(path.image()), Name::from(path.provider()));
        let ready_since = facts.state_time;
        if facts.state == "ready" && self.newest.get(&key).is_none_or(|best| best.ready_since < ready_since) {
            self.newest.insert(key, Upload { path: path.0, external_id: facts.external_id?, ready_since });
        }
        Some(())
    }

    pub(super) async fn read(session: Arc<dyn Session>) -> Result<Self, Fault> {
        let tree = Arc::new(ImageTree::read(&*session).await?);
        let mut uploads = Self { newest: BTreeMap::new(), tree: tree.clone() };
        for upload in &tree.uploads {
            uploads.consider(&upload.path.0, &upload.bytes);
        }
        Ok(uploads)
    }
}

impl ImageTree {
    async fn read(session: &dyn Session) -> Result<Self, Fault> {
        let images = children(session, &[ImagePath(IMAGES.to_owned())], "").await?;
        let builds = children(session, &images, "/builds").await?;
        let destinations = children(session, &builds, "/providers").await?;
        let uploads = children(session, &destinations, "/images").await?;
        let markers = |path: fn(&ImagePath) -> String| {
            read_all(session, images.iter().map(path).map(Read::Created).collect())
        };
        let (builds, uploads, pauses, requests) = tokio::try_join!(
            records(session, builds),
            records(session, uploads),
            markers(ImagePath::pause),
            markers(ImagePath::build_request)
        )?;
        let mut tree = Self { builds, destinations, uploads, ..Self::default() };
        for ((image, pause), request) in images.iter().zip(pauses).zip(requests) {
            tree.paused.extend(matches!(pause, Found::Created(_)).then(|| Name::from(image.image())));
            if let Found::Created(since) = request {
                let building = tree.is_building(session, image).await?;
                tree.build_requests.insert(image.image().into(), BuildRequest { since, building });
            }
        }
        Ok(Self { images, ..tree })
    }

    /// A builder holds the image's lock, and has made a build since the lock's directory was made.
    async fn is_building(&self, session: &dyn Session, image: &ImagePath) -> Result<bool, Fault> {
        let lock = format!("{}/builds/{LOCK}", image.0);
        let mut reads = vec![Read::Children(lock.clone()), Read::Created(lock)];
        for build in self.builds.iter().filter(|build| build.path.image() == image.image()) {
            reads.push(Read::Created(build.path.0.clone()));
        }
        Ok(match &read_all(session, reads).await?[..] {
            [Found::Children(holders), Found::Created(locked), builds @ ..] if !holders.is_empty() => {
                builds.iter().any(|build| matches!(build, Found::Created(made) if made >= locked))
            }
            _ => false,
        })
    }
}

/// Whether a change to this znode can change the tree. Of the locks, only an image's own shows in it.
pub(super) fn concerns_images(path: &str) -> bool {
    below_images(path).is_some_and(|rest| !rest.split('/').skip(3).any(|step| step == LOCK))
}

fn below_images(path: &str) -> Option<&str> {
    path.strip_prefix(IMAGES)?.strip_prefix('/')
}

/// What is in the `directory` of each parent.
async fn children(
    session: &dyn Session,
    parents: &[ImagePath],
    directory: &str,
) -> Result<Vec<ImagePath>, Fault> {
    let directories = Vec::from_iter(parents.iter().map(|parent| format!("{}{directory}", parent.0)));
    let listings = read_all(session, directories.iter().cloned().map(Read::Children).collect()).await?;
    let mut paths = Vec::new();
    for (directory, listing) in directories.iter().zip(listings) {
        let Found::Children(names) = listing else { continue };
        let names = names.iter().filter(|name| *name != LOCK || directory == IMAGES);
        paths.extend(names.map(|name| ImagePath(format!("{directory}/{name}"))));
    }
    paths.sort();
    Ok(paths)
}

async fn records(session: &dyn Session, paths: Vec<ImagePath>) -> Result<Vec<ImageRecord>, Fault> {
    let reads = Vec::from_iter(paths.iter().map(|path| Read::Data(path.0.clone())));
    let found = read_all(session, reads).await?;
    let records = paths.into_iter().zip(found).filter_map(|(path, found)| match found {
        Found::Data { bytes, version, .. } => Some(ImageRecord { path, bytes, version }),
        _ => None,
    });
    Ok(records.collect())
}

async fn read_all(session: &dyn Session, reads: Vec<Read>) -> Result<Vec<Found>, Fault> {
    let mut found = Vec::new();
    for batch in reads.chunks(READS_AT_ONCE) {
        found.extend(session.read(batch.to_vec()).await?);
    }
    Ok(found)
}
