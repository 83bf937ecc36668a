//! nodepool-builder's records of images, builds and uploads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use slipway_types::{Name, ProviderName};

use crate::Document;
use crate::paths::{IMAGES, below_images};
use crate::time::Time;

/// A ready upload of an image to a provider.
#[derive(Clone, Debug, PartialEq)]
pub struct Upload {
    /// The path of the upload's record.
    pub path: String,
    /// The backend's id of the image.
    pub external_id: String,
    /// When the upload became ready.
    pub ready_since: Time,
}

/// The builder's records, with an index of the uploads to boot.
#[derive(Debug, Default)]
pub struct Uploads {
    /// The upload to boot, by image and provider.
    newest: BTreeMap<(Name, ProviderName), Upload>,
    /// All of the records.
    pub tree: Arc<ImageTree>,
}

/// All of the builder's records. Each list is in the order of its paths.
#[derive(Debug, Default)]
pub struct ImageTree {
    /// The images' directories.
    pub images: Vec<ImagePath>,
    /// The records of builds.
    pub builds: Vec<ImageRecord>,
    /// The directories that hold the uploads of one build to one provider. They may be empty.
    pub destinations: Vec<ImagePath>,
    /// The records of uploads.
    pub uploads: Vec<ImageRecord>,
    /// The names of the images whose builds are paused.
    pub paused: BTreeSet<Name>,
    /// The open requests for a build, by the image's name.
    pub build_requests: BTreeMap<Name, BuildRequest>,
}

/// An admin's request for a new build.
#[derive(Clone, Copy, Debug)]
pub struct BuildRequest {
    /// When the request was made.
    pub since: Time,
    /// A builder holds the request's lock.
    pub building: bool,
}

/// `IMAGE/builds/BUILD/providers/PROVIDER/images/UPLOAD` below the root, or a beginning of it. The steps that it
/// lacks are empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImagePath(pub String);

impl ImagePath {
    /// The path of an image's directory.
    pub fn of(image: &str) -> Self {
        Self(format!("{IMAGES}/{image}"))
    }

    /// The image's name.
    pub fn image(&self) -> &str {
        self.step(0)
    }

    /// The build's id.
    pub fn build(&self) -> &str {
        self.step(2)
    }

    /// The provider's name.
    pub fn provider(&self) -> &str {
        self.step(4)
    }

    /// The upload's id.
    pub fn upload(&self) -> &str {
        self.step(6)
    }

    /// The path of the znode that pauses the image's builds.
    pub fn pause(&self) -> String {
        format!("{IMAGES}/{}/pause", self.image())
    }

    /// The path of the znode that asks for a build of the image.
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
    /// The record's path.
    pub path: ImagePath,
    /// The record's JSON.
    pub bytes: Vec<u8>,
    /// The znode's version.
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
    /// The record's keys. `None` if it is empty or malformed.
    pub fn facts(&self) -> Option<ImageFacts> {
        ImageFacts::parse(&self.bytes)
    }
}

impl Uploads {
    /// The image's newest ready upload to the provider.
    pub fn newest(&self, image: &Name, provider: &ProviderName) -> Option<&Upload> {
        self.newest.get(&(image.clone(), provider.clone()))
    }

    /// Keeps the record if it is a ready upload, and the newest so far.
    pub fn consider(&mut self, path: &str, bytes: &[u8]) -> Option<()> {
        let (path, facts) = (ImagePath(path.to_owned()), ImageFacts::parse(bytes)?);
        let key = (Name::from(path.image()), path.provider().into());
        let ready_since = facts.state_time;
        if facts.state == "ready" && self.newest.get(&key).is_none_or(|best| best.ready_since < ready_since) {
            self.newest.insert(key, Upload { path: path.0, external_id: facts.external_id?, ready_since });
        }
        Some(())
    }

    /// Finds the newest ready uploads in the tree.
    pub fn new(tree: ImageTree) -> Self {
        let tree = Arc::new(tree);
        let mut uploads = Self { newest: BTreeMap::new(), tree: tree.clone() };
        for upload in &tree.uploads {
            uploads.consider(&upload.path.0, &upload.bytes);
        }
        uploads
    }
}
